"""A source's frames, in the range that a job wants.

A *step* counts the frames that are looked at: step n of a source is its frame start + n * every.
"""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.detections import Detections
from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike
from lcdetect.counting import Event
from lcdetect.io.drawing import to_bgr
from lcdetect.io.images import read_image, to_gray, to_image_array
from lcdetect.io.labels.images import FrameRange
from lcdetect.io.video.color import ColorSpace
from lcdetect.io.video.decoder import DEFAULT_FRAME_RATE
from lcdetect.io.video.planes import YuvPlanes
from lcdetect.io.video.reading import LostFrames, VideoReader
from lcdetect.jobs.sources import Joined, Pictures, Recording, Source
from lcdetect.jobs.supplied import Supplied
from lcdetect.scene.model import SceneModel
from lcdetect.tracking.clock import as_seconds

_OF_PICTURES = ColorSpace()


@dataclass
class Person:
    """A row of `--people`. The times are None for a folder of frames without a rate."""

    image: str
    id: int
    first_frame: int
    last_frame: int
    first_time: float | None
    last_time: float | None
    forward: int = 0
    backward: int = 0


class Departure(NamedTuple):
    """Of someone who will not be seen again."""

    id: int
    portrait: np.ndarray | None
    person: Person | None = None  # once counted


class Doubt(NamedTuple):
    """About a frame's covers."""

    weight: float  # in 0..1
    reason: str
    box: np.ndarray | None = None  # the whole frame without it


@dataclass(frozen=True, eq=False)
class Frame:
    step: int
    name: str
    number: int
    picture: np.ndarray | None = None
    detections: Detections | None = None
    failure: str | None = None  # The picture, or the frames up to this one, are skipped.
    is_last: bool = False  # The failure ends the source.
    time: float | None = None  # in seconds; pictures have none
    planes: YuvPlanes | None = None  # in place of the picture, from a reader that defers, until it is scanned
    is_scanned: bool = True  # If not, it has no detections, and a tracker fills it in.
    rate: float = DEFAULT_FRAME_RATE
    pixel_aspect: float = 1.0
    colour: ColorSpace = _OF_PICTURES
    scene: SceneModel | None = None  # that it was weighed in
    remark: str = ""  # why a fixed camera's scene was of little or no use
    size: tuple[int, int] = (0, 0)  # of the picture, which may have been let go
    ordinal: int = 0  # among the job's frames and failures, from 1
    passed: int = 0  # frames in the files that this one's is joined to, before it
    blobs: np.ndarray | None = None  # the foreground's boxes, where people are tracked
    shapes: int = 0  # those of them that could be a person
    headless_shapes: int = 0
    clock: datetime | None = None  # A live frame comes with one.
    # Stages add the rest.
    appearances: np.ndarray | None = None  # of the trackable detections
    people: Detections | None = None
    departures: tuple[Departure, ...] = ()
    events: tuple[Event, ...] = ()
    dwells: tuple[float | None, ...] = ()  # for each event that is an exit, the visit's seconds
    occupancy: tuple[int, ...] = ()  # of each zone
    covers: Detections | None = None  # in whole pixels; an id of -1 for those of no track
    doubts: tuple[Doubt, ...] = ()

    def but(self, **changes: Any) -> "Frame":
        """As `dataclasses.replace`, which would take a tenth of an empty scene's time."""
        changed = object.__new__(Frame)
        vars(changed).update(vars(self), **changes)
        return changed

    @property
    def seconds(self) -> float:
        """Its time, or else a guess from the rate."""
        return self.number / self.rate if self.time is None else self.time


class FrameReader:
    """Keeps a recording open between calls, so that going on costs nothing. `base` anchors relative paths.

    With `defers`, a video's frames have planes in place of pictures where they can.
    """

    def __init__(
        self,
        source: Source,
        wanted: FrameRange,
        in_colour: bool,
        base: Path = Path(),
        wait: float | None = None,
        defers: bool = False,
        ca_file: PathLike | None = None,
    ) -> None:
        self._defers = defers
        self._wait = wait
        self._ca_file = ca_file
        self._source = source
        self._wanted = wanted
        self._in_colour = in_colour
        self._base = base
        self._video: VideoReader | None = None
        self._opened: Recording | None = None

    def frames(self, first: int, stop: int | None) -> Iterator[Frame]:
        """Steps `first` to `stop` - 1, or to the end."""
        numbers = self._wanted.indices[first:stop]
        if isinstance(self._source, Pictures):
            return self._pictures(self._source, numbers, first)
        if isinstance(self._source, Supplied):
            return self._supplied(self._source, numbers, first)
        if isinstance(self._source, Joined):
            return self._joined(self._source, numbers, first)
        return self._recorded(self._source, numbers, first)

    def _joined(self, source: Joined, numbers: range, first: int) -> Iterator[Frame]:
        """`numbers` run through all the files, and each frame keeps the number that it has in its own."""
        segments = source.segments
        for segment in segments[bisect_right(segments, numbers.start, key=lambda own: own.passed) - 1 :]:
            if segment.passed >= numbers.stop:
                return
            skipped = bisect_left(numbers, segment.passed)
            own = numbers[skipped:]
            # Reading past a file's end finds out whether it was cut short.
            stop = sys.maxsize if numbers.stop >= segment.passed + segment.length else numbers.stop - segment.passed
            if own and own.start < segment.passed + segment.length:
                local = range(own.start - segment.passed, stop, own.step)
                for frame in self._recorded(segment.recording, local, first + skipped):
                    if frame.is_last:  # Only this file ends, and the failure takes no step from the next.
                        end = first + bisect_left(numbers, segment.passed + segment.length)
                        frame = frame.but(step=end - 1, is_last=False)
                    time = None if frame.time is None else segment.start + frame.time
                    yield frame.but(time=time, passed=segment.passed)

    def _pictures(self, source: Pictures, places: range, first: int) -> Iterator[Frame]:
        for step, place in enumerate(range(places.start, min(places.stop, len(source.paths)), places.step), first):
            name = str(source.paths[place])
            number = place if source.are_frames else 0
            try:
                yield Frame(step, name, number, read_image(self._base / name, self._in_colour))
            except DataError as error:
                yield Frame(step, name, number, failure=str(error).replace(str(self._base / name), name))

    def _supplied(self, source: Supplied, numbers: range, first: int) -> Iterator[Frame]:
        for step, (number, picture, time) in enumerate(source.numbered(numbers), first):
            try:
                pixels = to_image_array(picture, self._in_colour)
            except DataError as error:
                yield Frame(step, source.name, number, failure=f"{source.name}, frame {number}: {error}")
            else:
                pixels = to_bgr(pixels) if self._in_colour and pixels.ndim == 2 else pixels
                yield Frame(step, source.name, number, pixels, time=None if time is None else as_seconds(time))

    def _recorded(self, source: Recording, numbers: range, step: int) -> Iterator[Frame]:
        if not numbers:
            return
        try:
            if self._video is None or self._opened != source or self._video.position > numbers.start:
                self.close()
                self._opened = source
                address = self._base / source.address if isinstance(source.address, Path) else source.address
                self._video = VideoReader(address, source.name, self._wait, self._ca_file)
            for shown in self._video.read(numbers):
                if isinstance(shown, LostFrames):
                    step += len(shown.indices)
                    yield Frame(step - 1, source.name, shown.indices[-1], failure=f"{source.name}: {shown}")
                    continue
                planes = shown.planes if self._defers else None
                yield Frame(
                    step,
                    source.name,
                    shown.frame_index,
                    None if planes else shown.get_image() if self._in_colour else to_gray(shown.get_image()),
                    time=shown.time,
                    planes=planes,
                    rate=self._video.frame_rate,
                    pixel_aspect=shown.pixel_aspect,
                    colour=shown.color_space,
                    clock=shown.capture_time,
                )
                step += 1
        except (DataError, OSError) as error:
            yield Frame(step, source.name, 0, failure=str(error), is_last=True)

    def close(self) -> None:
        if self._video is not None:
            self._video.close()
            self._video = None
