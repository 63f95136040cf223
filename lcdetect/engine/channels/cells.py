"""Aggregated channel features (Dollar's ACF) over cells of 2x2 pixels: a quarter of the memory and of the windows.

Gradients are normalized by their mean magnitude over 5x5 cells, which makes all channels except GRAY insensitive to
exposure. Stored models depend on every constant here.
"""

from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.engine.channels.planes import (
    FIRST_POOLED,
    GRADIENT_X,
    GRADIENT_Y,
    GRAY,
    HIGH_PASS,
    MAGNITUDE,
    MID_CHANNEL_VALUE,
    PlaneLayout,
    blur_121,
    blur_horizontally,
    store_channel,
)
from lcdetect.engine.gradients import add_orientation_bins, compute_orientation_bins
from lcdetect.engine.simd import INT8_LANES, INT16_LANES, cast, load, multiply_high, splat, store, view
from lcdetect.engine.tiles import allocate_aligned
from lcdetect.model.families import CHANNEL_COUNT

_RADIUS_CELLS = 2  # of the neighborhood over which contrast and mean intensity are measured
_AREA_CELLS = 25  # of that neighborhood
_RING_BUFFER_ROWS = 8
_CONTRAST = HIGH_PASS  # In `sums`, this plane holds MAGNITUDE scaled down so that the sum of 25 cells fits int16.
_CONTRAST_SHIFT = 5  # That sum is then 50 times the mean gradient magnitude.
_NOISE_FLOOR = 5 * 50  # a gradient of 5 gray levels
_GAIN = 36 * 50 * 2**16 / 64  # Maps the local mean magnitude to 36. A cell's MAGNITUDE sum is 64 times its mean.


class CellPlanes(NamedTuple):
    """The input, output and scratch buffers of `fill_cell_channels`.

    Attributes
    ----------
    tile : (2 * rows, 2 * row_stride) ndarray of uint8
        The gray input.
    channels : (CHANNEL_COUNT + 1, rows, row_stride) ndarray of uint8
        The output, in 0..127. The last plane stays zero.
    sums : (_RING_BUFFER_ROWS + 1, FIRST_POOLED, row_stride) ndarray of int16
        A ring buffer of per-cell sums. The extra row holds vertical sums over five cells.
    """

    tile: np.ndarray
    channels: np.ndarray
    sums: np.ndarray

    @classmethod
    def allocate(cls, layout: PlaneLayout) -> "CellPlanes":
        """Allocate zeroed, aligned buffers for `layout`."""
        _, rows, row_stride = layout
        return cls(
            allocate_aligned((2 * rows, 2 * row_stride), np.uint8),
            allocate_aligned((CHANNEL_COUNT + 1, rows, row_stride), np.uint8),
            allocate_aligned((_RING_BUFFER_ROWS + 1, FIRST_POOLED, row_stride), np.int16),
        )


@inline_kernel
def _load_even_pixels(tile: np.ndarray, index: int) -> Any:
    """Load every second uint8 pixel from `tile.flat[index]`, one per cell, as an int16 vector."""
    return view(load(tile, index, INT8_LANES), np.int16) & 255


@inline_kernel
def _get_ring_offset(planes: CellPlanes, row: int) -> int:
    """Return the flat index of cell row `row` in the ring buffer `planes.sums`."""
    return (row & (_RING_BUFFER_ROWS - 1)) * FIRST_POOLED * planes.sums.shape[2]


@inline_kernel
def _compute_gradient(tile: np.ndarray, index: int) -> Any:
    """Return central differences (dx, dy), int16 vectors in gray levels, at every second pixel from flat `index`."""
    row_stride = tile.shape[1]
    return _load_even_pixels(tile, index + 1) - _load_even_pixels(tile, index - 1), _load_even_pixels(
        tile, index + row_stride
    ) - _load_even_pixels(tile, index - row_stride)


@inline_kernel
def _sum_cells(planes: CellPlanes, row: int, columns: int) -> None:
    """Sum intensity, gradients and orientation bins over each of `columns` cells of `row`, into int16 `planes.sums`."""
    tile = planes.tile
    row_stride = planes.sums.shape[2]
    for x in range(0, columns, INT16_LANES):
        upper = 4 * row * row_stride + 2 * x
        lower = upper + 2 * row_stride
        target = _get_ring_offset(planes, row) + x
        dx_sum, dy_sum = _compute_gradient(tile, upper)
        bins = compute_orientation_bins(dx_sum, dy_sum)
        intensity = _load_even_pixels(tile, upper)
        for index in (upper + 1, lower, lower + 1):
            dx, dy = _compute_gradient(tile, index)
            bins = add_orientation_bins(bins, compute_orientation_bins(dx, dy))
            dx_sum += dx
            dy_sum += dy
            intensity += _load_even_pixels(tile, index)
        store(planes.sums, target + _CONTRAST * row_stride, bins[0] >> _CONTRAST_SHIFT)
        store(planes.sums, target + GRAY * row_stride, intensity)
        store(planes.sums, target + GRADIENT_X * row_stride, dx_sum)
        store(planes.sums, target + GRADIENT_Y * row_stride, dy_sum)
        for bin_index in range(FIRST_POOLED - MAGNITUDE):
            store(planes.sums, target + (MAGNITUDE + bin_index) * row_stride, bins[bin_index])


@inline_kernel
def _sum_vertically(planes: CellPlanes, channel: int, row: int, columns: int) -> int:
    """Sum `channel` over the five cell rows around `row`, and return the int16 result's flat index in `planes.sums`."""
    row_stride = planes.sums.shape[2]
    target = (_RING_BUFFER_ROWS * FIRST_POOLED + channel) * row_stride
    for x in range(0, columns, INT16_LANES):
        total = splat(np.int16(0), INT16_LANES)
        for offset in range(-_RADIUS_CELLS, _RADIUS_CELLS + 1):
            total += load(planes.sums, _get_ring_offset(planes, row + offset) + channel * row_stride + x, INT16_LANES)
        store(planes.sums, target + x, total)
    return target


@inline_kernel
def _sum_horizontally(sums: np.ndarray, index: int) -> Any:
    """Return the int16 vector of centered five-element sums of `sums`, from flat `index`."""
    total = splat(np.int16(0), INT16_LANES)
    for offset in range(-_RADIUS_CELLS, _RADIUS_CELLS + 1):
        total += load(sums, index + offset, INT16_LANES)
    return total


@inline_kernel
def _normalize_row(planes: CellPlanes, row: int, columns: int) -> None:
    """Write the uint8 channels before FIRST_POOLED for `columns` cells of `row`, normalized by the local contrast."""
    sums, channels = planes.sums, planes.channels
    row_stride = sums.shape[2]
    contrast_start = _sum_vertically(planes, _CONTRAST, row, columns)
    intensity_start = _sum_vertically(planes, GRAY, row, columns)
    for x in range(0, columns, INT16_LANES):
        source = _get_ring_offset(planes, row) + x
        target = row * row_stride + x
        contrast = cast(_sum_horizontally(sums, contrast_start + x) + _NOISE_FLOOR, np.float32)
        gain = cast(cast(splat(np.float32(_GAIN), INT16_LANES) / contrast, np.int32), np.int16)
        intensity = load(sums, source + GRAY * row_stride, INT16_LANES)
        store_channel(channels, GRAY, target, intensity >> 3)
        high_pass = intensity * _AREA_CELLS - _sum_horizontally(sums, intensity_start + x)
        store_channel(channels, HIGH_PASS, target, (multiply_high(high_pass, gain) >> 1) + MID_CHANNEL_VALUE)
        for channel in range(GRADIENT_X, MAGNITUDE):
            gradient = load(sums, source + channel * row_stride, INT16_LANES)
            store_channel(channels, channel, target, multiply_high(gradient << 3, gain) + MID_CHANNEL_VALUE)
        for channel in range(MAGNITUDE, FIRST_POOLED):
            magnitude = load(sums, source + channel * row_stride, INT16_LANES)
            store_channel(channels, channel, target, multiply_high(magnitude, gain))


@inline_kernel
def _pool_row(channels: np.ndarray, row: int, columns: int) -> None:
    """Blur magnitude and orientations over 3x3 cells into the pooled channels, for `columns` cells of `row`."""
    _, rows, row_stride = channels.shape
    for channel in range(MAGNITUDE, FIRST_POOLED):
        start = (channel * rows + row) * row_stride
        for index in range(start, start + columns, 64):
            above = blur_horizontally(channels, index - row_stride, 1)
            pooled = blur_121(
                above, blur_horizontally(channels, index, 1), blur_horizontally(channels, index + row_stride, 1)
            )
            store(channels, index + (FIRST_POOLED - MAGNITUDE) * rows * row_stride, pooled)


@kernel
def fill_cell_channels(planes: CellPlanes, width: int, height: int) -> None:
    """Compute `planes.channels`, uint8 in 0..127, from the top left `width` x `height` pixels of `planes.tile`.

    Cells within CHANNEL_PADDING pixels of the border of that region are undefined.
    """
    columns = width // 2
    for row in range(1, height // 2 - 1):  # Each step lags the previous one by a few rows, which are still cached.
        _sum_cells(planes, row, columns)
        if row > 2 * _RADIUS_CELLS:
            _normalize_row(planes, row - _RADIUS_CELLS, columns)
        if row > 2 * _RADIUS_CELLS + 2:
            _pool_row(planes.channels, row - _RADIUS_CELLS - 1, columns)
