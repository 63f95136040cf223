"""Where heads spent their time, over a picture of the scene in which nobody can be recognised."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.core.detections import Detections
from lcdetect.io.images import to_gray
from lcdetect.redaction.hiding import hide

_CELLS = 96  # along the frame's longer side
_CELLS_A_HEAD = 3  # at most, in the backdrop
_MOST_SAMPLES = 16


@dataclass
class Heat:
    size: tuple[int, int]  # of the frame
    seconds: np.ndarray  # by cell
    samples: list[np.ndarray] = field(default_factory=list)  # spread evenly over the frames so far
    stride: int = 8  # frames from one sample to the next
    frames: int = 0
    largest_head: float = 1.0

    @classmethod
    def over(cls, size: tuple[int, int]) -> "Heat":
        columns, rows = (max(1, round(side * _CELLS / max(size))) for side in size)
        return cls(size, np.zeros((rows, columns)))

    @property
    def wants_sample(self) -> bool:
        return self.frames % self.stride == 0

    def add(self, people: Detections, size: tuple[int, int], seconds: float) -> None:
        cells = np.array(self.seconds.shape[::-1])
        columns, rows = np.clip(compute_centers(people.boxes) / size * cells, 0, cells - 1).astype(int).T
        np.add.at(self.seconds, (rows, columns), seconds)
        self.largest_head = float(compute_box_sizes(people.boxes).max(initial=self.largest_head))
        self.frames += 1

    def sample(self, picture: np.ndarray, people: Detections) -> None:
        hidden = to_gray(hide(picture, people))
        self.samples.append(cv2.resize(hidden, self.seconds.shape[::-1], interpolation=cv2.INTER_AREA))
        if len(self.samples) > _MOST_SAMPLES:
            self.samples = self.samples[::2]
            self.stride *= 2

    def backdrop(self) -> np.ndarray:
        """The median drops whoever moves, and the coarse cells are for a head that stays and was missed."""
        median = np.median(self.samples, axis=0) if self.samples else np.full(self.seconds.shape, 128)
        shrink = min(1, _CELLS_A_HEAD * max(self.size) / _CELLS / self.largest_head)
        columns, rows = (max(1, round(side * shrink)) for side in median.shape[::-1])
        return cv2.resize(median.astype(np.uint8), (columns, rows), interpolation=cv2.INTER_AREA)
