"""OpenCV's groupRectangles by union-find over a spatial index: the same results in linear instead of quadratic time."""

import numpy as np

from lcdetect.core.box_index import HEIGHT, WIDTH, BoxIndex, X, Y, build_box_index, find_intersecting_boxes
from lcdetect.core.kernels import inline_kernel, kernel

_RELATIVE_TOLERANCE = 0.2  # groupRectangles' `eps`, as a fraction of the box size
_MIN_STRONG_VOTES = 3  # A group with fewer windows is suppressed by any group that contains it.


@inline_kernel
def _find_root(parents: np.ndarray, index: int) -> int:
    """Return the root of `index` in the (N,) union-find forest `parents`, with path halving."""
    while parents[index] != index:
        parents[index] = parents[parents[index]]
        index = parents[index]
    return index


@inline_kernel
def _are_similar(boxes: np.ndarray, a: int, b: int) -> bool:
    """Return whether all four edges of rows `a` and `b` of the (N, 4) `boxes` agree within the tolerance."""
    max_offset = (
        _RELATIVE_TOLERANCE * (min(boxes[a, WIDTH], boxes[b, WIDTH]) + min(boxes[a, HEIGHT], boxes[b, HEIGHT])) * 0.5
    )
    left = boxes[a, X] - boxes[b, X]
    top = boxes[a, Y] - boxes[b, Y]
    right = left + boxes[a, WIDTH] - boxes[b, WIDTH]
    bottom = top + boxes[a, HEIGHT] - boxes[b, HEIGHT]
    return max(abs(left), abs(top), abs(right), abs(bottom)) <= max_offset


@kernel
def _label_components(boxes: np.ndarray, corner_index: BoxIndex) -> np.ndarray:
    """Find the connected components of the similarity graph by union-find.

    Parameters
    ----------
    boxes : (N, 4) ndarray of float64
        Windows as x, y, w, h.
    corner_index : BoxIndex
        Spatial index of a small square at the top-left corner of each window.

    Returns
    -------
    (N,) ndarray of int64
        Lowest window index in the component of each window.
    """
    parents = np.arange(len(boxes))
    candidates = np.empty(len(boxes), np.int64)
    is_processed = np.zeros(len(boxes), np.bool_)
    for index in range(len(boxes)):
        is_processed[index] = True
        for candidate in candidates[: find_intersecting_boxes(corner_index, index, 2.0, is_processed, candidates)]:
            if _are_similar(boxes, index, candidate):
                root = _find_root(parents, index)
                candidate_root = _find_root(parents, candidate)
                parents[max(root, candidate_root)] = min(root, candidate_root)
    for index in range(len(boxes)):
        parents[index] = _find_root(parents, index)
    return parents


@kernel
def _find_suppressed_groups(boxes: np.ndarray, expanded_index: BoxIndex, votes: np.ndarray) -> np.ndarray:
    """Find the groups that are suppressed by another group whose expanded box contains them.

    The inner group is suppressed if it has fewer than `_MIN_STRONG_VOTES` votes, or if the outer group has more than
    both that constant and the inner group.

    Parameters
    ----------
    boxes : (N, 4) ndarray of float64
        Mean box of each group as x, y, w, h.
    expanded_index : BoxIndex
        Spatial index of `boxes`, expanded by the tolerance at every edge.
    votes : (N,) ndarray of int64
        Number of windows in each group.

    Returns
    -------
    (N,) ndarray of bool
        True for each suppressed group.
    """
    is_suppressed = np.zeros(len(boxes), np.bool_)
    candidates = np.empty(len(boxes), np.int64)
    is_excluded = np.zeros(len(boxes), np.bool_)
    for inner in range(len(boxes)):
        for outer in candidates[: find_intersecting_boxes(expanded_index, inner, np.inf, is_excluded, candidates)]:
            is_outvoted = votes[outer] > max(_MIN_STRONG_VOTES, votes[inner]) or votes[inner] < _MIN_STRONG_VOTES
            if is_outvoted and _contains_box(expanded_index.boxes[outer], boxes[inner]):
                is_suppressed[inner] = True
    return is_suppressed


@inline_kernel
def _contains_box(outer: np.ndarray, inner: np.ndarray) -> bool:
    """Return whether the box `outer` contains the box `inner`. Both are x, y, w, h."""
    contains_x = outer[X] <= inner[X] and inner[X] + inner[WIDTH] <= outer[X] + outer[WIDTH]
    return contains_x and outer[Y] <= inner[Y] and inner[Y] + inner[HEIGHT] <= outer[Y] + outer[HEIGHT]


def group_windows(
    windows: np.ndarray, weights: np.ndarray, min_neighbors: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge similar windows as cv2.groupRectangles does.

    Parameters
    ----------
    windows : (N, 4) ndarray
        Integer-valued boxes as x, y, w, h in pixels.
    weights : (N,) ndarray of float
        Score of each window.
    min_neighbors : int
        A group needs more than this number of windows. If not positive, the windows are returned without grouping.

    Returns
    -------
    boxes : (K, 4) ndarray
        Rounded mean box of each group, as x, y, w, h. As in OpenCV, weak groups inside another are omitted.
    votes : (K,) ndarray of int64
        Number of windows in each group.
    max_weights : (K,) ndarray of float
        Highest weight in each group.
    """
    if min_neighbors <= 0 or not len(windows):
        return windows, np.ones(len(windows), np.int64), weights
    windows = windows.astype(np.float64)
    # Similar windows have nearby top-left corners, so only a small square at each corner is indexed.
    max_offsets = _RELATIVE_TOLERANCE * windows[:, 2:].mean(axis=1, keepdims=True) + 1
    corner_index = build_box_index(np.hstack([windows[:, :2], max_offsets, max_offsets]))
    _, group_ids, votes = np.unique(_label_components(windows, corner_index), return_inverse=True, return_counts=True)
    box_sums = np.stack([np.bincount(group_ids, column) for column in windows.T], axis=1).astype(np.float32)
    boxes = np.rint(box_sums * (np.float32(1) / votes.astype(np.float32))[:, None]).astype(np.float64)
    max_weights = np.full(len(votes), -np.inf)
    np.maximum.at(max_weights, group_ids, weights)
    kept_ids = np.flatnonzero(votes > min_neighbors)
    if len(kept_ids):
        padding = np.rint(boxes[kept_ids, 2:] * _RELATIVE_TOLERANCE)
        expanded_index = build_box_index(boxes[kept_ids] + np.hstack([-padding, 2 * padding]))
        kept_ids = kept_ids[~_find_suppressed_groups(boxes[kept_ids], expanded_index, votes[kept_ids])]
    return boxes[kept_ids].astype(np.int64), votes[kept_ids], max_weights[kept_ids]
