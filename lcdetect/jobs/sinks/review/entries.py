"""What the review lists: an id or a doubt, over a stretch of one input."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lcdetect.jobs.frames import Frame
from lcdetect.jobs.sinks.review.thumbnails import Thumbnail


class Moment(NamedTuple):
    image: str
    frame: int
    time: float | None

    @classmethod
    def of(cls, frame: Frame) -> "Moment":
        return cls(frame.name, frame.number, frame.time)


@dataclass
class Entry:
    reason: str  # of a doubt; empty for an id
    id: int | None
    first: Moment
    last: Moment
    last_seconds: float
    weight: float  # of a doubt, in 0..1; for an id, its best score
    box: np.ndarray | None  # the latest
    thumbnail: Thumbnail | None  # of the frame with the highest weight; None if `tile` is already rendered
    tile: np.ndarray | None = None  # the JPEG of `thumbnail`, rendered only for the page

    @classmethod
    def of(cls, frame: Frame, reason: str, number: int | None, weight: float, box: np.ndarray | None) -> "Entry":
        moment = Moment.of(frame)
        return cls(reason, number, moment, moment, frame.seconds, weight, box, Thumbnail.from_frame(frame, box))

    def extend(self, frame: Frame, weight: float, box: np.ndarray | None) -> None:
        if weight > 1.2 * self.weight:  # Smaller gains are not worth a new picture.
            self.weight, self.thumbnail, self.tile = weight, Thumbnail.from_frame(frame, box), None
        self.last, self.last_seconds, self.box = Moment.of(frame), frame.seconds, box
