"""What differs from the background, and how much of it lies in each part of a person."""

from typing import NamedTuple

import cv2
import numpy as np

from lcdetect.core.box_index import HEIGHT, WIDTH, X, Y
from lcdetect.core.kernels import inline_kernel, kernel

_POINTS = 6  # across and down a part


class Foreground(NamedTuple):
    levels: np.ndarray  # for each cell, from 0 where it is background to 255
    cell: int  # pixels

    @property
    def share(self) -> float:
        return cv2.sumElems(self.levels)[0] / (255 * self.levels.size)

    def around(self, boxes: np.ndarray, parts: np.ndarray) -> np.ndarray:
        """(boxes, parts) in 0..1. A part is left, top, right and bottom, in sides from the box's centre.

        Of a part on the right and its mirror image the lesser counts, since people walk side by side.
        """
        return _means_around(np.ascontiguousarray(boxes), parts, self.levels, self.cell)


@inline_kernel
def place_of(boxes: np.ndarray, box: int, cell: int) -> tuple[float, float, float]:
    """Its centre and side, in cells."""
    width, height = boxes[box, WIDTH], boxes[box, HEIGHT]
    return (boxes[box, X] + width / 2) / cell, (boxes[box, Y] + height / 2) / cell, np.sqrt(width * height) / cell


@inline_kernel
def cell_at(place: float, cells: int) -> int:
    return int(min(max(place, 0.0), cells - 1.0))


@inline_kernel
def _mean_of(levels: np.ndarray, x: float, y: float, across: float, down: float, part: np.ndarray) -> float:
    """`across` and `down` are a side. A body goes on beyond the frame, and what is above or beside it does not."""
    rows, columns = levels.shape
    left, top, right, bottom = part[0], part[1], part[2], part[3]
    is_of_the_body = left < 0 < bottom
    total = 0
    for step_down in range(_POINTS):
        row = y + down * (top + (bottom - top) * (step_down + 0.5) / _POINTS)
        for step_across in range(_POINTS):
            column = x + across * (left + (right - left) * (step_across + 0.5) / _POINTS)
            if is_of_the_body or (row >= 0 and 0 <= column < columns):
                total += levels[cell_at(row, rows), cell_at(column, columns)]
    return total / (255 * _POINTS**2)


@kernel
def _means_around(boxes: np.ndarray, parts: np.ndarray, levels: np.ndarray, cell: int) -> np.ndarray:
    means = np.empty((len(boxes), len(parts)))
    for box in range(len(boxes)):
        x, y, side = place_of(boxes, box, cell)
        for part in range(len(parts)):
            means[box, part] = _mean_of(levels, x, y, side, side, parts[part])
            if parts[part, 0] > 0:
                means[box, part] = min(means[box, part], _mean_of(levels, x, y, -side, side, parts[part]))
    return means
