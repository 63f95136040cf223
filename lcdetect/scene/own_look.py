"""How this camera's own people and false alarms look: a linear template, fitted to the scores of the samples' boxes.

A head that the detector doubts is often one that it was sure of a moment before, and a lamp is the same lamp all day.
"""

from collections.abc import Sequence

import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.scene.cells import NO_CHROMA
from lcdetect.scene.foreground import cell_at, place_of

_ACROSS = np.linspace(-1.3, 1.3, 7)  # sides from a box's centre
_DOWN = np.linspace(-1.4, 2.5, 10)
_POINTS = len(_ACROSS) * len(_DOWN)
_FEATURES = 3 * _POINTS + 2  # luma at an even contrast, and chroma; then the mean luma, and a constant
_LEAST_CONTRAST = 8  # grey levels
_CHROMA_UNIT = 8
_LUMA_UNIT = 40
_MOST_LOG_ODDS = 3
_RIDGE = (200, 0.5)  # so much, and so much more for each box
_ROUNDING = 12  # bits, so that the last ones of a matrix product do not show
NO_TEMPLATE = np.zeros(_FEATURES)


@kernel
def patches_of(boxes: np.ndarray, cells: np.ndarray, cell: int) -> np.ndarray:
    _, rows, columns = cells.shape
    patches = np.empty((len(boxes), _FEATURES))
    for box in range(len(boxes)):
        patch = patches[box]
        x, y, side = place_of(boxes, box, cell)
        total = squares = 0.0
        for point in range(_POINTS):
            row = cell_at(y + side * _DOWN[point // len(_ACROSS)], rows)
            column = cell_at(x + side * _ACROSS[point % len(_ACROSS)], columns)
            patch[point] = cells[0, row, column]
            total += patch[point]
            squares += patch[point] ** 2
            for plane in range(1, 3):
                patch[plane * _POINTS + point] = (float(cells[plane, row, column]) - NO_CHROMA) / _CHROMA_UNIT
        mean = total / _POINTS
        contrast = np.sqrt(max(squares / _POINTS - mean**2, 0)) + _LEAST_CONTRAST
        for point in range(_POINTS):
            patch[point] = (patch[point] - mean) / contrast
        patch[-2], patch[-1] = mean / _LUMA_UNIT, 1
    return patches


def template_of(patches: Sequence[np.ndarray], scores: np.ndarray) -> np.ndarray:
    """By ridge regression. It gives a patch log odds against the samples' usual box."""
    joined = np.concatenate(patches)
    mean = joined.mean(axis=0)
    joined -= mean
    log_odds = np.log((scores + 1e-9) / (1 + 1e-9 - scores)).clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    ridge = (_RIDGE[0] + _RIDGE[1] * len(joined)) * np.eye(_FEATURES)
    template = np.linalg.solve(joined.T @ joined + ridge, joined.T @ (log_odds - log_odds.mean()))
    template[-1] = -mean @ template
    return np.rint(template * 2**_ROUNDING) / 2**_ROUNDING
