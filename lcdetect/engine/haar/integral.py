"""Upright and 45-degree integral images (summed-area tables), and the indices of a feature's corners in them.

Entries wrap around on overflow, so only their differences are meaningful. These are exact for any rectangle inside
the tile whose sum fits the dtype.
"""

from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.engine.haar.features import HAAR_CORNER_COUNT, LANES, LBP_CORNER_COUNT
from lcdetect.engine.simd import broadcast_last, cast, compute_prefix_sum, deinterleave, load, splat, store
from lcdetect.model.families import Features, FeatureType

SUM_PLANE, TILTED_PLANE = range(2)  # planes of `integral_images`, which features read
SQUARED_SUM_PLANE = 1  # follows SUM_PLANE in `moments`, which give the contrast and always have 32 bits
PLANE_COUNT = 2


class IntegralImageOptions(NamedTuple):
    """Which integral images to fill in addition to SUM_PLANE, and in which layout.

    Attributes
    ----------
    has_tilted : bool
        Fill TILTED_PLANE.
    has_moments : bool
        Fill the 32-bit integral images of pixels and squared pixels.
    is_deinterleaved : bool
        Store each row's even columns before its odd columns, so that windows at stride 2 are contiguous.
    """

    has_tilted: bool
    has_moments: bool
    is_deinterleaved: bool


class CornerIndices(NamedTuple):
    """Plane, row and column of integral image entries relative to a window: integer arrays of one shape."""

    planes: np.ndarray
    ys: np.ndarray
    xs: np.ndarray


@inline_kernel
def _store_entries(integral_images: np.ndarray, row: int, x: int, is_deinterleaved: bool, entries: Any) -> None:
    """Store 16 int32 `entries` from column `x` of (planes, rows, row_stride) images. `row` counts across planes."""
    row_stride = integral_images.shape[2]
    entries = cast(entries, integral_images)
    if is_deinterleaved:
        store(integral_images, row * row_stride + (x >> 1), deinterleave(entries, 0))
        store(integral_images, row * row_stride + ((x + row_stride) >> 1), deinterleave(entries, 1))
    else:
        store(integral_images, row * row_stride + x, entries)


@kernel
def fill_integral_images(
    tile: np.ndarray,
    columns: int,
    rows: int,
    integral_images: np.ndarray,
    moments: np.ndarray,
    options: IntegralImageOptions,
) -> None:
    """Compute the integral images of a tile in one pass, 16 columns at a time.

    Parameters
    ----------
    tile : (> rows, row_stride) ndarray of uint8
        Gray pixels. The image starts in row 1, so that the byte before its first pixel is readable.
        `row_stride` is a multiple of 16 greater than `columns`.
    columns, rows : int
        Image size in pixels.
    integral_images : (PLANE_COUNT, > rows, row_stride) ndarray of uint16 or int32
        Output: SUM_PLANE and, with `options.has_tilted`, TILTED_PLANE.
    moments : ndarray of int32, same shape
        Output with `options.has_moments`: SUM_PLANE and SQUARED_SUM_PLANE.
    options : IntegralImageOptions
    """
    _, plane_rows, row_stride = integral_images.shape
    sums_above = np.zeros(row_stride, np.int32)
    squares_above = np.zeros(row_stride, np.int32)
    # The rows' prefix sums, accumulated along each diagonal. Their difference is the tilted integral image.
    antidiagonal_sums = np.zeros(row_stride + rows + 1, np.int32)
    diagonal_sums = np.zeros(row_stride + rows + 1, np.int32)
    integral_images[:, 0] = 0
    moments[:, 0] = 0
    for y in range(1, rows + 1):
        sum_carry = splat(np.int32(0), LANES)
        square_carry = splat(np.int32(0), LANES)
        for x in range(0, columns + 1, LANES):
            pixels = cast(load(tile, y * row_stride + x, LANES), np.int32)
            lane_prefix = compute_prefix_sum(pixels)
            row_prefix = sum_carry + lane_prefix - pixels  # exclusive: the sum of the pixels to the left
            sum_carry += broadcast_last(lane_prefix)
            sums = load(sums_above, x, LANES) + row_prefix
            store(sums_above, x, sums)
            _store_entries(integral_images, y, x, options.is_deinterleaved, sums)
            if options.has_tilted:
                left_pixels = cast(load(tile, y * row_stride + x - 1, LANES), np.int32)
                right = load(antidiagonal_sums, x + y, LANES) + row_prefix
                left = load(diagonal_sums, x + rows - y, LANES) + row_prefix - left_pixels
                store(antidiagonal_sums, x + y, right)
                store(diagonal_sums, x + rows - y, left)
                _store_entries(
                    integral_images, TILTED_PLANE * plane_rows + y, x, options.is_deinterleaved, right - left
                )
            if options.has_moments:
                _store_entries(moments, y, x, options.is_deinterleaved, sums)
                squares = pixels * pixels
                lane_prefix = compute_prefix_sum(squares)
                sums = load(squares_above, x, LANES) + square_carry + lane_prefix - squares
                square_carry += broadcast_last(lane_prefix)
                store(squares_above, x, sums)
                _store_entries(moments, SQUARED_SUM_PLANE * plane_rows + y, x, options.is_deinterleaved, sums)


def compute_corner_indices(features: Features) -> CornerIndices:
    """Compute the integral image entries that each of N Haar or LBP `features` reads.

    Returns
    -------
    CornerIndices
        For Haar features (N, 12): four per rectangle, whose sum is entry 0 - entry 1 - entry 2 + entry 3.
        For LBP features (N, 16): the 4x4 corners of the grid in row-major order.
    """
    x, y, w, h = np.moveaxis(features.rects.astype(np.int64), -1, 0)
    if len(features.kinds) and features.kinds[0] == FeatureType.LBP:
        grid_rows, grid_columns = np.divmod(np.arange(LBP_CORNER_COUNT), 4)
        ys = y[:, :1] + grid_rows * h[:, :1]
        return CornerIndices(np.full_like(ys, SUM_PLANE), ys, x[:, :1] + grid_columns * w[:, :1])
    is_tilted = (features.kinds == FeatureType.TILTED)[:, None]
    y_shift = np.where(is_tilted, w, 0)  # A tilted rectangle's top edge runs down-right, and its left edge down-left.
    x_shift = np.where(is_tilted, h, 0)
    ys = np.stack([y, y + h, y + y_shift, y + h + y_shift], axis=2).reshape(-1, HAAR_CORNER_COUNT)
    xs = np.stack([x, x - x_shift, x + w, x + w - x_shift], axis=2).reshape(-1, HAAR_CORNER_COUNT)
    return CornerIndices(np.broadcast_to(np.where(is_tilted, TILTED_PLANE, SUM_PLANE), ys.shape), ys, xs)


def compute_contrast_corners(patch_size: tuple[int, int]) -> CornerIndices:
    """Compute the corners of the region used for variance normalization: the window without a 1-pixel border.

    Parameters
    ----------
    patch_size : (width, height) in pixels

    Returns
    -------
    CornerIndices of shape (8,)
        Four entries in SUM_PLANE, then four in SQUARED_SUM_PLANE.
    """
    right = patch_size[0] - 1
    bottom = patch_size[1] - 1
    return CornerIndices(
        np.repeat([SUM_PLANE, SQUARED_SUM_PLANE], 4), np.tile([1, bottom], 4), np.tile([1, 1, right, right], 2)
    )
