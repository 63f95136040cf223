"""Whoever sits still sways by a part of a pixel. The shift of a whole patch shows that, since noise averages out."""

import numpy as np

from lcdetect.core.kernels import kernel

_LEAST_CORRELATION = 0.8  # With less, a patch shows a passer-by, or a large move.
_STIR = (0.015, 0.11)


@kernel
def least_stir(side: float) -> float:
    """A smaller shift of a head of this side is noise. Both are in the patch's pixels."""
    return max(_STIR[0] * side, _STIR[1])


@kernel
def shift_between(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """Across and down, by Lucas and Kanade's method, in any light. NaN if the patches show different things."""
    rows, columns = before.shape
    count = max(rows - 2, 0) * max(columns - 2, 0)
    sums = np.zeros(4)
    products = np.zeros((4, 4))
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            across = (float(before[row, column - 1]) - before[row, column + 1]) / 2
            down = (float(before[row - 1, column]) - before[row + 1, column]) / 2
            terms = (float(before[row, column]), across, down, float(after[row, column]))
            for first in range(4):
                sums[first] += terms[first]
                for second in range(4):
                    products[first, second] += terms[first] * terms[second]
    for first in range(4):
        for second in range(4):
            products[first, second] += (first == second) - sums[first] * sums[second] / count
    if not products[0, 3] > _LEAST_CORRELATION * np.sqrt(products[0, 0] * products[3, 3]):
        return np.nan, np.nan
    for pivot in range(3):  # The least squares of `after` on the other three, by Gauss and Jordan.
        for row in range(3):
            factor = (row != pivot) * products[row, pivot] / products[pivot, pivot]
            for column in range(4):
                products[row, column] -= factor * products[pivot, column]
    gain = max(products[0, 3] / products[0, 0], 0.1)
    return products[1, 3] / products[1, 1] / gain, products[2, 3] / products[2, 2] / gain
