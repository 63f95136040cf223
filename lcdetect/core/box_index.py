"""A hierarchical grid index, which makes box merging and non-maximum suppression scale with the box count.

Boxes are grouped into power-of-two size classes. Each class has a grid whose cells are at least as large as its
largest box, and boxes are sorted by the cell of their top left corner.

The pairwise helpers take `boxes`, float64 (N, 4) as x, y, w, h in pixels, and row indices into it.
"""

import math
from typing import NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel

X, Y, WIDTH, HEIGHT = range(4)  # a box's columns
_MAX_CELLS_PER_AXIS = 1 << 24  # so that a size class, a row and a column fit in one int64 key
_MAX_EXPONENT = 1100  # base 2; exceeds that of any float64


class BoxIndex(NamedTuple):
    """Boxes sorted by grid cell.

    Attributes
    ----------
    boxes : ndarray of float64, shape (N, 4)
        x, y, w, h in pixels, in the original order.
    keys : ndarray of int64, shape (N,)
        Sorted cell keys, each packing a size class, a row and a column.
    order : ndarray of int64, shape (N,)
        The row of `boxes` for each key.
    cell_sizes : ndarray of float64, shape (class_count,)
        Cell size of each size class in pixels, ascending.
    origin : tuple of float
        x and y of the top left corner of all grids.
    """

    boxes: np.ndarray
    keys: np.ndarray
    order: np.ndarray
    cell_sizes: np.ndarray
    origin: tuple[float, float]


def build_box_index(boxes: np.ndarray) -> BoxIndex:
    """Index a copy of `boxes`, (N, 4) as x, y, w, h. They must be finite and of positive size, and N at least 1."""
    boxes = np.array(boxes, np.float64, order="C")
    keys, cell_sizes, origin = _compute_cell_keys(boxes)
    order = np.argsort(keys, kind="stable")
    return BoxIndex(boxes, keys[order], order, cell_sizes, origin)


@kernel
def _compute_cell_keys(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple[float, float]]:
    """Return the unsorted `keys`, the `cell_sizes` and the `origin` of the `BoxIndex` of float64 (N, 4) `boxes`."""
    left = top = np.inf
    right = bottom = -np.inf
    for box_index in range(len(boxes)):
        left, right = min(left, boxes[box_index, X]), max(right, boxes[box_index, X])
        top, bottom = min(top, boxes[box_index, Y]), max(bottom, boxes[box_index, Y])
    min_cell_size = max(right - left, bottom - top) / (_MAX_CELLS_PER_AXIS - 1)
    exponents = np.empty(len(boxes), np.int64)
    min_exponent, max_exponent = _MAX_EXPONENT, -_MAX_EXPONENT
    for box_index in range(len(boxes)):
        exponents[box_index] = math.ceil(
            math.log2(max(boxes[box_index, WIDTH], boxes[box_index, HEIGHT], min_cell_size))
        )
        min_exponent, max_exponent = min(min_exponent, exponents[box_index]), max(max_exponent, exponents[box_index])
    # Indexed by exponent - min_exponent: first a flag for each exponent in use, then its size class.
    classes = np.zeros(max_exponent - min_exponent + 1, np.int64)
    for exponent in exponents:
        classes[exponent - min_exponent] = 1
    cell_sizes = np.empty(len(classes))
    class_count = 0
    for bin_index in range(len(classes)):
        if classes[bin_index]:
            classes[bin_index] = class_count
            cell_sizes[class_count] = 2.0 ** float(bin_index + min_exponent)
            class_count += 1
    keys = np.empty(len(boxes), np.int64)
    for box_index in range(len(boxes)):
        size_class = classes[exponents[box_index] - min_exponent]
        row = _compute_cell_index(boxes[box_index, Y] - top, cell_sizes[size_class])
        column = _compute_cell_index(boxes[box_index, X] - left, cell_sizes[size_class])
        keys[box_index] = (size_class * _MAX_CELLS_PER_AXIS + row) * _MAX_CELLS_PER_AXIS + column
    return keys, cell_sizes[:class_count], (left, top)


@inline_kernel
def _compute_overlap_length(boxes: np.ndarray, first: int, second: int, start_column: int, size_column: int) -> float:
    """Return the overlap in pixels of two rows of `boxes` along one axis: columns X and WIDTH, or Y and HEIGHT."""
    end = min(
        boxes[first, start_column] + boxes[first, size_column], boxes[second, start_column] + boxes[second, size_column]
    )
    return max(end - max(boxes[first, start_column], boxes[second, start_column]), 0.0)


@inline_kernel
def compute_intersection_area(boxes: np.ndarray, first: int, second: int) -> float:
    """Return the intersection area of the rows `first` and `second` of `boxes`, in square pixels."""
    return _compute_overlap_length(boxes, first, second, X, WIDTH) * _compute_overlap_length(
        boxes, first, second, Y, HEIGHT
    )


@inline_kernel
def compute_area(boxes: np.ndarray, box_index: int) -> float:
    """Return the area of the row `box_index` of `boxes`, in square pixels."""
    return boxes[box_index, WIDTH] * boxes[box_index, HEIGHT]


@inline_kernel
def compute_iou(boxes: np.ndarray, first: int, second: int) -> float:
    """Return the intersection over union of the rows `first` and `second` of `boxes`."""
    intersection = compute_intersection_area(boxes, first, second)
    return intersection / (compute_area(boxes, first) + compute_area(boxes, second) - intersection)


@inline_kernel
def compute_center_distance(boxes: np.ndarray, first: int, second: int) -> float:
    """Return the Euclidean distance between the centers of the rows `first` and `second` of `boxes`, in pixels."""
    dx = boxes[first, X] - boxes[second, X] + (boxes[first, WIDTH] - boxes[second, WIDTH]) / 2
    dy = boxes[first, Y] - boxes[second, Y] + (boxes[first, HEIGHT] - boxes[second, HEIGHT]) / 2
    return np.sqrt(dx * dx + dy * dy)


@inline_kernel
def _bisect_left(keys: np.ndarray, key: int) -> int:
    """Return the index of the first element of the sorted `keys` that is not less than `key`."""
    low = 0
    high = len(keys)
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@inline_kernel
def _compute_cell_index(distance: float, cell_size: float) -> int:
    """Return the row or column at `distance` pixels from the origin, clamped to the grid."""
    return int(min(max(distance / cell_size, 0.0), _MAX_CELLS_PER_AXIS - 1.0))


@kernel
def find_intersecting_boxes(
    index: BoxIndex, query_index: int, max_size_ratio: float, is_processed: np.ndarray, out_indices: np.ndarray
) -> int:
    """Find the other unprocessed boxes that intersect a query box.

    Parameters
    ----------
    index : BoxIndex
        The N boxes to search.
    query_index : int
        Row of the query box in `index.boxes`.
    max_size_ratio : float
        Boxes whose longer side differs from the query's by more than this factor may be omitted.
    is_processed : ndarray of bool, shape (N,)
        Boxes to skip.
    out_indices : ndarray of int, shape (N,)
        Receives the rows of the intersecting boxes.

    Returns
    -------
    int
        The number of entries written to `out_indices`.
    """
    boxes = index.boxes
    keys = index.keys
    x = boxes[query_index, X] - index.origin[0]
    y = boxes[query_index, Y] - index.origin[1]
    query_size = max(boxes[query_index, WIDTH], boxes[query_index, HEIGHT])
    count = 0
    for size_class in range(len(index.cell_sizes)):
        cell_size = index.cell_sizes[size_class]
        are_too_small = cell_size * max_size_ratio < query_size
        are_too_large = size_class > 0 and cell_size > 2 * max_size_ratio * query_size
        if are_too_small or are_too_large:
            continue
        first_column = _compute_cell_index(x - cell_size, cell_size)
        last_column = _compute_cell_index(x + boxes[query_index, WIDTH], cell_size)
        row = size_class * _MAX_CELLS_PER_AXIS + _compute_cell_index(y - cell_size, cell_size)
        last_row = size_class * _MAX_CELLS_PER_AXIS + _compute_cell_index(y + boxes[query_index, HEIGHT], cell_size)
        while row <= last_row:
            key_index = _bisect_left(keys, row * _MAX_CELLS_PER_AXIS + first_column)
            while key_index < len(keys) and keys[key_index] <= row * _MAX_CELLS_PER_AXIS + last_column:
                other_index = index.order[key_index]
                if (
                    not is_processed[other_index]
                    and other_index != query_index
                    and compute_intersection_area(boxes, query_index, other_index) > 0
                ):
                    out_indices[count] = other_index
                    count += 1
                key_index += 1
            if key_index == len(keys):
                break
            row = max(row + 1, keys[key_index] // _MAX_CELLS_PER_AXIS)  # Skip empty rows.
    return count
