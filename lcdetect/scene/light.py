"""Undoing a change of exposure or of white balance."""

import cv2
import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.scene.cells import BLACK, NO_CHROMA

_STEP = 8  # The change is measured at every so many cells.
_PIVOT = BLACK - 8  # A gain leaves this luma as it is. It lies below black, so that dark cells have a ratio too.
_UNIT = 256  # of a gain
_MOST_GAIN = 8
_UNNOTICED_GAIN = 0.015


@inline_kernel
def _median_bin(counts: np.ndarray) -> int:
    half = 0
    for count in counts:
        half += count
    below = 0
    for place in range(len(counts)):
        below += 2 * counts[place]
        if below > half:
            return place
    return 0


@kernel
def _change(wanted: np.ndarray, given: np.ndarray) -> tuple[float, int, int]:
    """The median gain from `given` to `wanted`, and what each chroma lacks after it."""
    _, rows, columns = wanted.shape
    gains = np.zeros(_MOST_GAIN * _UNIT, np.int32)
    for row in range(0, rows, _STEP):
        for column in range(0, columns, _STEP):
            ratio = max(wanted[0, row, column] - _PIVOT, 1) / max(given[0, row, column] - _PIVOT, 1)
            gains[min(int(_UNIT * ratio + 0.5), len(gains) - 1)] += 1
    gain = max(_median_bin(gains) / _UNIT, 1 / _MOST_GAIN)
    lacks = np.zeros((2, 2 * NO_CHROMA), np.int32)
    for plane in range(1, 3):
        for row in range(0, rows, _STEP):
            for column in range(0, columns, _STEP):
                lack = wanted[plane, row, column] - gain * (given[plane, row, column] - NO_CHROMA)
                lacks[plane - 1, min(max(int(lack + 0.5), 0), 255)] += 1
    return gain, _median_bin(lacks[0]) - NO_CHROMA, _median_bin(lacks[1]) - NO_CHROMA


def in_the_light_of(reference: np.ndarray, cells: np.ndarray) -> np.ndarray:
    gain, *lacks = _change(reference, cells)
    if abs(gain - 1) < _UNNOTICED_GAIN and abs(lacks[0]) + abs(lacks[1]) < 2:
        return cells
    relit = np.empty_like(cells)
    for plane, target, pivot, lack in zip(cells, relit, (_PIVOT, NO_CHROMA, NO_CHROMA), (0, *lacks), strict=True):
        cv2.addWeighted(plane, gain, plane, 0, pivot * (1 - gain) + lack, target)
    return relit
