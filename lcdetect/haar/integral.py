"""Upright and rotated integral images of a complete image."""

import numpy as np
from numpy.typing import ArrayLike

from lcdetect.engine.haar.features import LANES
from lcdetect.engine.haar.integral import (
    PLANE_COUNT,
    SUM_PLANE,
    TILTED_PLANE,
    IntegralImageOptions,
    fill_integral_images,
)
from lcdetect.haar.validation import validate_pixels


def compute_integral_image(image: ArrayLike) -> np.ndarray:
    """Compute the summed-area table of an image, as `cv2.integral3` lays it out.

    Parameters
    ----------
    image : uint8 array of shape (height, width)

    Returns
    -------
    int64 ndarray of shape (height + 1, width + 1)
        Entry (y, x) is ``image[:y, :x].sum()``.

    Examples
    --------
    >>> compute_integral_image(np.ones((2, 3), np.uint8))[-1]
    array([0, 2, 4, 6])
    """
    pixels = validate_pixels("image", image, ("height", "width"))
    return _unwrap_sums(_compute_planes(pixels, has_tilted=False)[SUM_PLANE, :, : pixels.shape[1] + 1])


def compute_rotated_integral_image(image: ArrayLike) -> np.ndarray:
    """Compute the 45-degree summed-area table of Lienhart and Maydt (2002), as `cv2.integral3` lays it out.

    Parameters
    ----------
    image : uint8 array of shape (height, width)

    Returns
    -------
    int64 ndarray of shape (height + 1, width + 1)
        Entry (y, x) is the sum of the triangle that widens upward from pixel (y - 1, x - 1).
    """
    pixels = validate_pixels("image", image, ("height", "width"))
    height, width = pixels.shape
    planes = _compute_planes(pixels, has_tilted=True)
    # The kernel's entry (y, x) omits the first x + y - row_stride rows, which cancel in the sum of any rectangle.
    omitted_row_counts = np.add.outer(np.arange(height + 1), np.arange(width + 1) - planes.shape[2])
    omitted_sums = planes[SUM_PLANE, :, width].take(omitted_row_counts, mode="clip")
    return _unwrap_sums(planes[TILTED_PLANE, :, : width + 1] + omitted_sums)


def _compute_planes(pixels: np.ndarray, has_tilted: bool) -> np.ndarray:
    """Return the kernel's int32 integral images of `pixels`, of shape (PLANE_COUNT, height + 1, row_stride)."""
    height, width = pixels.shape
    row_stride = (width + LANES) // LANES * LANES
    tile = np.zeros((height + 2, row_stride), np.uint8)
    tile[1:-1, :width] = pixels
    planes = np.empty((PLANE_COUNT, height + 1, row_stride), np.int32)
    unused_moments = np.empty((PLANE_COUNT, 1, row_stride), np.int32)
    options = IntegralImageOptions(has_tilted=has_tilted, has_moments=False, is_deinterleaved=False)
    fill_integral_images(tile, width, height, planes, unused_moments, options)
    return planes


def _unwrap_sums(table: np.ndarray) -> np.ndarray:
    """Convert an int32 `table` to int64, undoing overflow: the differences of consecutive rows are exact."""
    if 255 * table.size <= np.iinfo(np.int32).max:
        return table.astype(np.int64)
    return np.diff(table, axis=0, prepend=np.int32(0)).cumsum(axis=0, dtype=np.int64)
