"""Gradient channel features at full resolution. All but HIGH_PASS are smoothed over 3x3, the pooled ones over 7x7.

Gradients are normalized by their local mean magnitude, which makes all channels except GRAY insensitive to exposure.
Stored models depend on every constant here.
"""

from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.engine.channels.planes import (
    FIRST_ORIENTATION,
    FIRST_POOLED,
    GRADIENT_X,
    GRADIENT_Y,
    GRAY,
    HIGH_PASS,
    MAGNITUDE,
    MAX_CHANNEL_VALUE,
    MID_CHANNEL_VALUE,
    PlaneLayout,
    blur_121,
    blur_horizontally,
    store_channel,
)
from lcdetect.engine.simd import INT16_LANES, absolute, cast, load, maximum, minimum, splat, store
from lcdetect.engine.tiles import allocate_aligned
from lcdetect.model.families import CHANNEL_COUNT, CHANNEL_PADDING

_BLUR_LANES = 64
_AREA_PIXELS = 81  # Contrast and mean intensity are measured over 9x9 pixels.
_NOISE_FLOOR = 5 * _AREA_PIXELS  # a gradient of 5 gray levels
_GRADIENT_GAIN = 36 * _AREA_PIXELS  # maps the local mean magnitude to 36
_HIGH_PASS_GAIN = 0.75 / _AREA_PIXELS
_FIXED_POINT_ONE = 128
_COS_30 = 111  # in units of 1 / _FIXED_POINT_ONE
_SIN_30 = 64


class PixelPlanes(NamedTuple):
    """The input, output and scratch buffers of `fill_pixel_channels`. Every plane is (rows, row_stride)."""

    tile: np.ndarray  # uint8: the gray input
    channels: np.ndarray  # CHANNEL_COUNT + 1 uint8 planes in 0..127; the last stays zero
    gradient_magnitudes: np.ndarray  # int16 gray levels
    gradient_sums: np.ndarray  # int16, over 3x3 pixels
    intensity_sums: np.ndarray  # int16, over 3x3 pixels

    @classmethod
    def allocate(cls, layout: PlaneLayout) -> "PixelPlanes":
        """Allocate zeroed, aligned buffers for `layout`."""
        shape = layout.rows, layout.row_stride
        return cls(
            tile=allocate_aligned(shape, np.uint8),
            channels=allocate_aligned((CHANNEL_COUNT + 1, *shape), np.uint8),
            gradient_magnitudes=allocate_aligned(shape, np.int16),
            gradient_sums=allocate_aligned(shape, np.int16),
            intensity_sums=allocate_aligned(shape, np.int16),
        )


@inline_kernel
def _load_gray(tile: np.ndarray, index: int) -> Any:
    """Load uint8 pixels from `tile.flat[index]` as an int16 vector."""
    return cast(load(tile, index, INT16_LANES), np.int16)


@inline_kernel
def _compute_gradient(tile: np.ndarray, index: int, step: int) -> Any:
    """Return int16 central differences in gray levels from flat `index`. `step` is 1 for x, the row stride for y."""
    return _load_gray(tile, index + step) - _load_gray(tile, index - step)


@inline_kernel
def _sum_three_taps(plane: np.ndarray, index: int, step: int) -> Any:
    """Return the int16 vector sum of `plane` at the flat indices `index` and `index` +/- `step`."""
    return (
        load(plane, index - step, INT16_LANES)
        + load(plane, index, INT16_LANES)
        + load(plane, index + step, INT16_LANES)
    )


@inline_kernel
def _sum_nine_taps(plane: np.ndarray, index: int, step: int) -> Any:
    """Return the int16 vector sum of 3x3 taps of a 2-D `plane`, `step` pixels apart and centered on flat `index`."""
    row_step = step * plane.shape[1]
    above = _sum_three_taps(plane, index - row_step, step)
    return above + _sum_three_taps(plane, index, step) + _sum_three_taps(plane, index + row_step, step)


@inline_kernel
def _apply_gain(value: Any, gain: Any) -> Any:
    """Multiply int16 lanes `value` by float32 lanes `gain`, clip to -127..127, and truncate to int16."""
    clipped = maximum(minimum(cast(value, np.float32) * gain, MAX_CHANNEL_VALUE), -MAX_CHANNEL_VALUE)
    return cast(cast(clipped, np.int32), np.int16)


@inline_kernel
def _store_gradient_channels(channels: np.ndarray, index: int, dx: Any, dy: Any) -> None:
    """Store gradient, magnitude and orientation channels at `index` in each plane, from int16 lanes in -127..127."""
    store_channel(channels, GRADIENT_X, index, (dx >> 1) + MID_CHANNEL_VALUE)
    store_channel(channels, GRADIENT_Y, index, (dy >> 1) + MID_CHANNEL_VALUE)
    projections = (  # onto 0, 30, ..., 150 degrees
        absolute(dx * _FIXED_POINT_ONE),
        absolute(dx * _COS_30 + dy * _SIN_30),
        absolute(dx * _SIN_30 + dy * _COS_30),
        absolute(dy * _FIXED_POINT_ONE),
        absolute(dx * _SIN_30 - dy * _COS_30),
        absolute(dx * _COS_30 - dy * _SIN_30),
    )
    magnitude = maximum(
        maximum(maximum(projections[0], projections[1]), maximum(projections[2], projections[3])),
        maximum(projections[4], projections[5]),
    )
    store_channel(channels, MAGNITUDE, index, magnitude >> 7)
    cutoff = magnitude - (magnitude >> 2)  # A bin's response falls to zero at acos(3/4) = 41 degrees from its center.
    for bin_index in range(6):
        store_channel(channels, FIRST_ORIENTATION + bin_index, index, (projections[bin_index] - cutoff) >> 5)


@inline_kernel
def _fill_local_sums(planes: PixelPlanes, columns: int, rows: int) -> None:
    """Fill the int16 gradient magnitudes and 3x3 sums of `planes`, for `columns` x `rows` pixels of its tile."""
    tile = planes.tile
    row_stride = tile.shape[1]
    for y in range(1, rows - 1):
        for index in range(y * row_stride, y * row_stride + columns, INT16_LANES):
            abs_dx = absolute(_compute_gradient(tile, index, 1))
            abs_dy = absolute(_compute_gradient(tile, index, row_stride))
            # Alpha max plus beta min: max + 3/8 * min is within 7% of the Euclidean norm.
            store(planes.gradient_magnitudes, index, maximum(abs_dx, abs_dy) + (minimum(abs_dx, abs_dy) * 3 >> 3))
    for y in range(2, rows - 2):
        for index in range(y * row_stride, y * row_stride + columns, INT16_LANES):
            store(planes.gradient_sums, index, _sum_nine_taps(planes.gradient_magnitudes, index, 1))
            intensity = splat(np.int16(0), INT16_LANES)
            for center in (index - row_stride, index, index + row_stride):
                intensity += _load_gray(tile, center - 1) + _load_gray(tile, center) + _load_gray(tile, center + 1)
            store(planes.intensity_sums, index, intensity)


@inline_kernel
def _fill_unsmoothed_channels(planes: PixelPlanes, columns: int, rows: int) -> None:
    """Fill the uint8 channels before FIRST_POOLED for `columns` x `rows` pixels, without smoothing.

    All except HIGH_PASS are stored one row down and one column right; `_smooth_channel` shifts them back in place.
    """
    tile = planes.tile
    row_stride = tile.shape[1]
    for y in range(5, rows - 5):
        for index in range(y * row_stride, y * row_stride + columns, INT16_LANES):
            contrast = cast(_sum_nine_taps(planes.gradient_sums, index, 3) + _NOISE_FLOOR, np.float32)
            gain = splat(np.float32(_GRADIENT_GAIN), INT16_LANES) / contrast
            gray = _load_gray(tile, index)
            high_pass = gray * _AREA_PIXELS - _sum_nine_taps(planes.intensity_sums, index, 3)
            store_channel(
                planes.channels, HIGH_PASS, index, _apply_gain(high_pass, gain * _HIGH_PASS_GAIN) + MID_CHANNEL_VALUE
            )
            shifted_index = index + row_stride + 1
            store_channel(planes.channels, GRAY, shifted_index, gray >> 1)
            dx = _apply_gain(_compute_gradient(tile, index, 1), gain)
            dy = _apply_gain(_compute_gradient(tile, index, row_stride), gain)
            _store_gradient_channels(planes.channels, shifted_index, dx, dy)


@inline_kernel
def _smooth_channel(channels: np.ndarray, source: int, target: int, step: int, columns: int, rows: int) -> None:
    """Apply a separable [1, 2, 1] filter, with taps `step` pixels apart, to `columns` x `rows` uint8 pixels.

    `source` and `target` are flat indices in `channels` (planes, rows, row_stride). To filter in place, `target`
    must be one row and one column before `source`.
    """
    row_stride = channels.shape[2]
    for x in range(0, columns, _BLUR_LANES):
        for phase in range(step):
            above = blur_horizontally(channels, source + (phase - step) * row_stride + x, step)
            middle = blur_horizontally(channels, source + phase * row_stride + x, step)
            for y in range(phase, rows, step):
                below = blur_horizontally(channels, source + (y + step) * row_stride + x, step)
                store(channels, target + y * row_stride + x, blur_121(above, middle, below))
                above = middle
                middle = below


@kernel
def fill_pixel_channels(planes: PixelPlanes, columns: int, rows: int) -> None:
    """Compute `planes.channels`, uint8 in 0..127, from the top left `columns` x `rows` pixels of `planes.tile`.

    Pixels within CHANNEL_PADDING of the border of that region are undefined.
    """
    _fill_local_sums(planes, columns, rows)
    _fill_unsmoothed_channels(planes, columns, rows)
    row_stride = planes.tile.shape[1]
    plane_size = planes.tile.size
    first_row = CHANNEL_PADDING - 2  # Pooling reads two rows beyond its output.
    for channel in range(GRAY, FIRST_POOLED):
        start = channel * plane_size + first_row * row_stride
        _smooth_channel(planes.channels, start + row_stride + 1, start, 1, columns, rows - 2 * first_row)
        if channel >= MAGNITUDE:
            start = channel * plane_size + CHANNEL_PADDING * row_stride
            pooled_start = start + (FIRST_POOLED - MAGNITUDE) * plane_size
            _smooth_channel(planes.channels, start, pooled_start, 2, columns, rows - 2 * CHANNEL_PADDING)
