"""Intersecting pairs of boxes, from a spatial index. A dense matrix would not fit in memory for a large image."""

from typing import NamedTuple

import numpy as np

from lcdetect.core.box_index import BoxIndex, build_box_index, compute_intersection_area, find_intersecting_boxes
from lcdetect.core.kernels import kernel


class IntersectingPairs(NamedTuple):
    """Three (pairs,) arrays that list each pair once, with first < second, in ascending order of `first_indices`."""

    first_indices: np.ndarray
    second_indices: np.ndarray
    intersection_areas: np.ndarray


def find_intersecting_pairs(boxes: np.ndarray) -> IntersectingPairs:
    """Find the pairs of `boxes`, (N, 4) as x, y, w, h, whose intersection has a positive area."""
    rows = np.reshape(_collect_pairs(build_box_index(boxes)) if len(boxes) else (), (-1, 3))
    return IntersectingPairs(rows[:, 0].astype(int), rows[:, 1].astype(int), rows[:, 2])


@kernel
def _collect_pairs(index: BoxIndex) -> list[tuple[float, float, float]]:
    """Return (first index, second index, intersection area) for each intersecting pair in `index`."""
    box_count = len(index.boxes)
    is_processed = np.zeros(box_count, np.bool_)
    neighbors = np.empty(box_count, np.int64)
    rows = []
    for box in range(box_count):
        is_processed[box] = True
        for other in neighbors[: find_intersecting_boxes(index, box, np.inf, is_processed, neighbors)]:
            rows.append((float(box), float(other), compute_intersection_area(index.boxes, box, other)))
    return rows
