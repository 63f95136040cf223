"""Haar feature values and multi-block LBP codes of 16 windows at a time, one window per SIMD lane.

The scan and the trainer share these functions, so their results are bit-identical. Integral images have 16 or 32
bits and wrap around on overflow: the sum of a rectangle is exact as long as that sum fits the dtype.
"""

from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel
from lcdetect.engine.simd import cast, load, load_scalar, select, splat, sqrt

LANES = 16
RECT_CORNER_COUNT = 4
HAAR_CORNER_COUNT = 12  # three rectangles
LBP_CORNER_COUNT = 16  # a 4x4 grid


class WindowBatch(NamedTuple):
    """16 windows whose integral image entries are contiguous, so that one vector load reads a corner of all.

    Attributes
    ----------
    integral_images : ndarray of uint16 or int32
        Indexed as a flat array.
    base_offset : int
        Flat index of the first window's origin.
    offsets : ndarray of int
        The corners of all features, in elements from `base_offset`.
    """

    integral_images: np.ndarray
    base_offset: int
    offsets: np.ndarray


@inline_kernel
def _load_corner(windows: WindowBatch, corner: int) -> Any:
    """Load the entry at `windows.offsets[corner]` of each window: 16 lanes of the integral images' dtype."""
    return load(windows.integral_images, windows.base_offset + load_scalar(windows.offsets, corner), LANES)


@inline_kernel
def _sum_rect(windows: WindowBatch, first_corner: int) -> Any:
    """Sum the rectangle whose four corners start at `first_corner`: 16 lanes of the integral images' dtype."""
    return (
        _load_corner(windows, first_corner)
        - _load_corner(windows, first_corner + 1)
        - _load_corner(windows, first_corner + 2)
        + _load_corner(windows, first_corner + 3)
    )


@inline_kernel
def compute_contrast_gain(windows: WindowBatch, area: int) -> Any:
    """Compute the variance normalization factor of each window.

    Parameters
    ----------
    windows : WindowBatch
        The int32 integral images of pixels and squared pixels, with the offsets of `compute_contrast_corners`.
    area : int
        Number of pixels in the rectangle over which contrast is measured.

    Returns
    -------
    vector of 16 float32
        1 / (area * standard deviation in gray levels). Infinite for a constant window.
    """
    sums = cast(_sum_rect(windows, 0), np.float64)
    squared_sums = cast(cast(_sum_rect(windows, 4), np.uint32), np.float64)
    return cast(splat(np.float64(1), LANES) / sqrt(squared_sums * area - sums * sums), np.float32)


@inline_kernel
def _weight_rect_sum(windows: WindowBatch, weights: np.ndarray, rect: int) -> Any:
    """Return the pixel sum of rectangle `rect` times `weights[rect]`, as 16 float32 lanes."""
    return cast(cast(_sum_rect(windows, RECT_CORNER_COUNT * rect), np.int32), np.float32) * load_scalar(weights, rect)


@inline_kernel
def compute_haar_value(windows: WindowBatch, weights: np.ndarray, first_rect: int, end_rect: int, gain: Any) -> Any:
    """Compute one variance-normalized Haar feature for each window.

    Parameters
    ----------
    windows : WindowBatch
        With four offsets per rectangle.
    weights : (rects,) ndarray of float32
    first_rect, end_rect : int
        Half-open range of the feature's rectangles, which must number at least two.
    gain : vector of 16 float32
        From `compute_contrast_gain`.

    Returns
    -------
    vector of 16 float32
        The weighted sum of the rectangles' pixel sums, times `gain`.
    """
    value = _weight_rect_sum(windows, weights, first_rect) + _weight_rect_sum(windows, weights, first_rect + 1)
    for rect in range(first_rect + 2, end_rect):
        value += _weight_rect_sum(windows, weights, rect)
    return value * gain


@inline_kernel
def compute_narrow_haar_value(windows: WindowBatch, inner_weight: int, first_rect: int, gain: Any) -> Any:
    """Compute `compute_haar_value` in 16-bit integers, with the same result, for a feature whose value fits int16.

    The feature is ``inner_weight * rect[first_rect + 1] - rect[first_rect]``. Intermediate sums may wrap.
    """
    outer_sums = cast(_sum_rect(windows, RECT_CORNER_COUNT * first_rect), np.int16)
    inner_sums = cast(_sum_rect(windows, RECT_CORNER_COUNT * (first_rect + 1)), np.int16)
    return cast(cast(inner_sums * inner_weight - outer_sums, np.int32), np.float32) * gain


@inline_kernel
def _compute_row_differences(windows: WindowBatch, first_corner: int) -> Any:
    """Return the three differences between the four consecutive corners from `first_corner`, each of 16 lanes."""
    second = _load_corner(windows, first_corner + 1)
    third = _load_corner(windows, first_corner + 2)
    return second - _load_corner(windows, first_corner), third - second, _load_corner(windows, first_corner + 3) - third


@inline_kernel
def compute_lbp_code(windows: WindowBatch, node: int) -> Any:
    """Compute one multi-block LBP code, over a grid of 3x3 cells, for each window.

    Parameters
    ----------
    windows : WindowBatch
        With 16 offsets per node: the grid's 4x4 corners in row-major order.
    node : int
        Index of the feature.

    Returns
    -------
    vector of 16 uint8
        One bit per outer cell, set if its sum is at least the center's. Bit 7 is the top left; the order is clockwise.
    """
    first_corner = LBP_CORNER_COUNT * node
    # a to d are the four rows of corners. A cell's sum is the difference along its bottom minus that along its top.
    a0, a1, a2 = _compute_row_differences(windows, first_corner)
    b0, b1, b2 = _compute_row_differences(windows, first_corner + 4)
    c0, c1, c2 = _compute_row_differences(windows, first_corner + 8)
    d0, d1, d2 = _compute_row_differences(windows, first_corner + 12)
    center_sum = c1 - b1
    code = cast(splat(np.int32(0), LANES), center_sum)
    for cell_sum in (b0 - a0, b1 - a1, b2 - a2, c2 - b2, d2 - c2, d1 - c1, d0 - c0, c0 - b0):
        code = code + code - cast(select(cell_sum >= center_sum, np.int32(-1), 0), center_sum)
    return cast(code, np.uint8)
