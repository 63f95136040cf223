"""A folder of frames has no timestamps, so its rate is judged by how far the heads walk from one frame to the next."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.io.video.decoder import DEFAULT_FRAME_RATE
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.parts import Stage
from lcdetect.jobs.related import are_unrelated
from lcdetect.jobs.scanning import ScanPlan, SourceScan
from lcdetect.jobs.sources import Source, is_live, stated_length

_GLIMPSES = 12  # of three frames each
_LEAST_SCORE = 0.25
_MOST_HEADS = 100
_LONGEST_STEP = 6.0  # sides
_SWERVE = 0.4  # sides by which a walker's second step may differ from the first...
_SWERVE_SHARE = 0.25  # ...and this share of the step
_LEAST_WALKS = 8
_LEAST_WALKING_SHARE = 0.25  # of the heads; in unrelated photos a few line up by chance
_STANDING = 0.25  # of the quickest tenth's stride
_BRISK_PERCENT = 70  # of those who move; the others may walk towards the camera

_log = logging.getLogger(__name__)


class JudgePace(Stage):
    """It sets the frames' rate, which is too rough to give them times."""

    def __init__(self, plan: ScanPlan) -> None:
        self._plan = plan

    def __call__(self, source: Source, frames: Iterator[Frame]) -> Iterator[Frame]:
        rate = None
        for frame in frames:
            if frame.time is not None or is_live(source):
                yield frame
                continue
            if rate is None:
                rate = _judged_rate(self._plan, source)
                if rate < DEFAULT_FRAME_RATE:
                    _log.warning("%s: by the people's pace, these are about %g frames a second", source.name, rate)
            yield frame.but(rate=rate)


def _judged_rate(plan: ScanPlan, source: Source) -> float:
    """Frames a second. It is the usual rate of video unless heads are seen to move faster than that allows."""
    steps = plan.frames.count_frames(stated_length(source))
    speed = plan.subject.default_speed
    if steps < _LEAST_WALKS or speed is None or are_unrelated(source):
        return DEFAULT_FRAME_RATE
    strides: list[float] = []
    count = 0
    with closing(SourceScan(replace(plan, fixed_camera=False, for_tracking=False), source, in_colour=False)) as scan:
        for first in np.unique(np.linspace(0, steps - 3, _GLIMPSES).astype(int)).tolist():
            found = [frame.detections for frame in scan.results(first, first + 3)]
            heads = [own.boxes[own.scores >= _LEAST_SCORE][:_MOST_HEADS] for own in found if own is not None]
            if len(heads) == 3 and all(map(len, heads)):
                strides += _strides(heads)
                count += len(heads[1])
    if len(strides) < max(_LEAST_WALKS, _LEAST_WALKING_SHARE * count):
        return DEFAULT_FRAME_RATE
    least = _STANDING * np.percentile(strides, 90)
    stride = float(np.percentile([own for own in strides if own >= least], _BRISK_PERCENT)) / plan.frames.every
    return round(speed / max(stride, speed / DEFAULT_FRAME_RATE), 1)


def _nearest(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return others[np.linalg.norm(points[:, None] - others, axis=2).argmin(axis=1)]


def _strides(heads: Sequence[np.ndarray]) -> list[float]:
    """In sides a frame, for each head of the middle frame whose nearest before and after lie on one straight walk."""
    before, now, after = map(compute_centers, heads)
    own_sides = compute_box_sizes(heads[1])[:, None]
    first = (now - _nearest(now, before)) / own_sides
    second = (_nearest(now, after) - now) / own_sides
    strides = np.linalg.norm(first + second, axis=1) / 2
    is_straight = np.linalg.norm(second - first, axis=1) < _SWERVE + _SWERVE_SHARE * strides
    return strides[is_straight & (strides < _LONGEST_STEP)].tolist()
