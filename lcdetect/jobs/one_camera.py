"""Recordings that one camera made in turn: joining them, and noticing them."""

import logging
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path

import cv2
import numpy as np

from lcdetect.core.errors import DataError, UsageError
from lcdetect.io.images import to_gray
from lcdetect.io.video.decoder import DecodedFrame
from lcdetect.io.video.metadata import read_creation_time
from lcdetect.io.video.reading import VideoReader
from lcdetect.jobs.sources import Joined, Recording, Segment, Source

_TAG_SLACK = 2.0  # seconds; most tags have no fractions
_GLIMPSE = (48, 36)
_SAME_VIEW = 0.4  # the most spread of two glimpses' difference, over their own

_log = logging.getLogger(__name__)


def joined(sources: Sequence[Source]) -> tuple[list[Source], list[str]]:
    """One source for all, and a complaint for each recording that has no frame. Each file is read through once."""
    if len(sources) < 2:
        return list(sources), []
    segments: list[Segment] = []
    complaints = []
    began = first_size = previous_tag = None
    passed, seconds = 0, 0.0
    for source in sources:
        if not (isinstance(source, Recording) and isinstance(source.address, Path)):
            raise UsageError(f"--one-camera joins video files, and {source.name} is not one")
        try:
            length, duration, size = _measured(source.address, source.name)
        except (DataError, OSError) as error:
            complaints.append(str(error))
            continue
        first_size = first_size or size
        if size != first_size:
            raise UsageError(
                f"--one-camera: the frames of {source.name} and {segments[0].recording.name} differ in size"
            )
        if tag := read_creation_time(source.address):
            began = began or tag - timedelta(seconds=seconds)
            if (tag - began).total_seconds() > seconds + _TAG_SLACK:  # The camera paused.
                seconds = (tag - began).total_seconds()
            elif previous_tag and tag < previous_tag:
                _log.warning("%s: by its tag it began before the file ahead of it; check their order", source.name)
            previous_tag = tag
        segments.append(Segment(source, passed, length, seconds))
        passed += length
        seconds += duration
    return ([Joined(tuple(segments), began)] if segments else []), complaints


def _measured(path: Path, name: str) -> tuple[int, float, tuple[int, ...]]:
    """Its frames, seconds and shape. A stated length may be an estimate, so only the last frame can tell."""
    with closing(VideoReader(path, name)) as video:
        last = _last_frame(video, (video.declared_frame_count or sys.maxsize) - 1)
        length, rate = video.frame_count, video.frame_rate
    for first in (length - 1, 0):  # Its last frames may be damaged.
        if last is None and length:
            with closing(VideoReader(path, name)) as video:
                last = _last_frame(video, first)
    if last is None:
        raise DataError(f"{name}: holds no frame that can be decoded")
    return length, last.time + (length - last.frame_index) / rate, last.get_image().shape[:2]


def _last_frame(video: VideoReader, first: int) -> DecodedFrame | None:
    last = None
    with suppress(DataError):  # The job meets the fault in its turn.
        for shown in video.read(range(first, sys.maxsize)):
            last = shown if isinstance(shown, DecodedFrame) else last
    return last


class Likeness:
    """Is shown the first picture of each recording, and notes neighbours that have the same view."""

    def __init__(self) -> None:
        self.pair: tuple[str, str] | None = None  # the first such
        self._last: tuple[str, tuple[int, ...], np.ndarray] | None = None

    def see(self, name: str, picture: np.ndarray) -> None:
        glimpse = cv2.resize(to_gray(picture), _GLIMPSE, interpolation=cv2.INTER_AREA).astype(float)
        if self._last and not self.pair:
            last_name, shape, last = self._last
            if shape == picture.shape and _spread(glimpse - last) < _SAME_VIEW * min(_spread(glimpse), _spread(last)):
                self.pair = last_name, name
        self._last = name, picture.shape, glimpse


def _spread(levels: np.ndarray) -> float:
    """The median absolute deviation, which neither passers-by nor a brighter day change much."""
    return float(np.median(abs(levels - np.median(levels))))
