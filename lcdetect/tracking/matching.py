"""Choosing pairs. SciPy's solver takes longer to import than this one takes for a whole recording."""

import numpy as np

from lcdetect.core.kernels import kernel

OUT_OF_REACH = 1e6  # as a distance, which any fitted weight turns into a refusal
_FREE = -1


def best_pairs(gains: np.ndarray) -> list[tuple[int, int]]:
    """The rows and columns that gain the most in all, each at most once."""
    if gains.shape[0] > gains.shape[1]:
        return sorted((row, column) for column, row in best_pairs(gains.T))
    rows = _cheapest_rows(np.ascontiguousarray(np.where(gains > 0, -gains, 0.0))).tolist()
    return sorted((row, column) for column, row in enumerate(rows) if row != _FREE and gains[row, column] > 0)


@kernel
def _cheapest_rows(costs: np.ndarray) -> np.ndarray:
    """Each column's row, by the Hungarian method: every row in turn takes the shortest path to a free column."""
    rows, columns = costs.shape
    row_prices, column_prices = np.zeros(rows), np.zeros(columns + 1)
    row_of = np.empty(columns + 1, np.int64)  # A last, made-up column holds the row that is being placed.
    row_of[:] = _FREE
    came_from = np.empty(columns, np.int64)
    distances = np.empty(columns)
    is_reached = np.empty(columns + 1, np.bool_)
    for placed in range(rows):
        row_of[columns] = placed
        distances[:] = np.inf
        is_reached[:] = False
        column = columns
        while row_of[column] != _FREE:
            is_reached[column] = True
            row, nearest = row_of[column], _FREE
            for other in range(columns):
                if not is_reached[other]:
                    distance = costs[row, other] - row_prices[row] - column_prices[other]
                    if not distance >= distances[other]:
                        distances[other], came_from[other] = distance, column
                    if nearest == _FREE or distances[other] < distances[nearest]:
                        nearest = other
            least = distances[nearest]
            for other in range(columns + 1):
                if is_reached[other]:
                    row_prices[row_of[other]] += least
                    column_prices[other] -= least
                else:
                    distances[other] -= least
            column = nearest
        while column != columns:
            row_of[column] = row_of[came_from[column]]
            column = came_from[column]
    return row_of[:columns]
