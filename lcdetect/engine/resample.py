"""Separable bilinear resampling of one tile at a time, so that no complete pyramid level is ever stored.

The result equals OpenCV's INTER_LINEAR_EXACT, with fixed-point weights in units of 1/256.
"""

from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.engine.levels import Grid
from lcdetect.engine.simd import cast, load, load_runs, load_scalar, multiply_pairs, shuffle_bytes, store, view

ROW_PADDING_BYTES = 64  # Vector stores may write this many bytes past the end of a row.
_SOURCE_LANES = 32
_OUTPUT_LANES = 16  # Each lane interpolates a pair of source pixels.
_QUAD_SIZE = 4  # A quad is this many output pixels, whose source pairs one byte shuffle selects.
_QUAD_SPAN_PIXELS = 8  # source pixels that are loaded for one quad
_WEIGHT_ONE = 256
_INT16_BIAS = 1 << 15  # subtracted from an interpolated row, because the multiply-add instruction takes signed words
_UNBIAS_AND_ROUND = _INT16_BIAS * _WEIGHT_ONE + _WEIGHT_ONE * _WEIGHT_ONE // 2


class Raster(NamedTuple):
    """A row-major uint8 gray image of `width` x `height` pixels that begins at `pixels.flat[start]`."""

    pixels: np.ndarray
    start: int
    width: int
    height: int


class AxisMapping(NamedTuple):
    """The mapping from output pixels to source pixels along one axis."""

    origin: float  # source coordinate of the leading edge of output pixel 0
    step: float  # source pixels per output pixel
    size: int  # Output pixels outside 0..size - 1 replicate the edge.


class ResampleScratch(NamedTuple):
    """Scratch buffers of `resample_raster`. The first three are flat tables, indexed by output column."""

    source_columns: np.ndarray  # uint32: the left source column of the pair, relative to the first one that is read
    shuffle_indices: np.ndarray  # 4 uint8 per column: the pair's byte indices, relative to the start of its quad
    weights: np.ndarray  # 2 int16 per column: the pair's weights, in 1/256
    quad_starts: np.ndarray  # uint32: every fourth element of `source_columns`
    row_buffers: np.ndarray  # (2, > source width) int16: a double buffer of vertically interpolated rows


@kernel
def allocate_resample_scratch(column_count: int, source_width: int) -> ResampleScratch:
    """Allocate buffers to resample rows of up to `source_width` pixels to up to `column_count` pixels."""
    capacity = column_count + 2 * _OUTPUT_LANES
    return ResampleScratch(
        np.empty(capacity, np.uint32),
        np.empty(4 * capacity, np.uint8),
        np.empty(2 * capacity, np.int16),
        np.empty(capacity // _QUAD_SIZE, np.uint32),
        np.empty((2, source_width + ROW_PADDING_BYTES), np.int16),
    )


@inline_kernel
def _map_to_source(position: int, axis: AxisMapping, source_size: int) -> tuple[int, int]:
    """Return the index of the first of two source pixels for output pixel `position`, and the second one's weight.

    The weight is in 1/256, and is 0 where the index is clipped to the `source_size` pixels.
    """
    center = axis.step * (min(max(position, 0), axis.size - 1) + 0.5) - 0.5 + axis.origin
    index = int(np.floor(center))
    if index < 0 or index >= source_size - 1:
        return min(max(index, 0), source_size - 1), 0
    return index, int(np.rint(_WEIGHT_ONE * (center - index)))


@inline_kernel
def _fill_column_tables(
    rect: Grid, x_axis: AxisMapping, source_width: int, scratch: ResampleScratch
) -> tuple[int, int, bool]:
    """Fill the per-column tables of `scratch` for the output pixels `rect`.

    Returns
    -------
    first_column, span : int
        The first source column, and the number of source columns that are read.
    can_shuffle : bool
        Whether the source pairs of every quad lie within _QUAD_SPAN_PIXELS.
    """
    first_column, _ = _map_to_source(rect.left, x_axis, source_width)
    source_column = quad_start = first_column
    can_shuffle = True
    for column in range(rect.columns):
        source_column, weight = _map_to_source(rect.left + column, x_axis, source_width)
        if column % _QUAD_SIZE == 0:
            quad_start = source_column
            store(scratch.quad_starts, column // _QUAD_SIZE, quad_start - first_column)
        can_shuffle &= source_column - quad_start < _QUAD_SPAN_PIXELS - 1
        store(scratch.source_columns, column, source_column - first_column)
        store(scratch.weights, 2 * column, _WEIGHT_ONE - weight)
        store(scratch.weights, 2 * column + 1, weight)
        for byte in range(4):
            store(scratch.shuffle_indices, 4 * column + byte, 2 * (source_column - quad_start) + byte)
    for column in range(rect.columns, (rect.columns + _OUTPUT_LANES - 1) // _OUTPUT_LANES * _OUTPUT_LANES):
        store(scratch.source_columns, column, 0)
        store(scratch.quad_starts, (column + _QUAD_SIZE - 1) // _QUAD_SIZE, 0)
    return first_column, min(source_column + 2, source_width) - first_column, can_shuffle


@inline_kernel
def _interpolate_vertically(
    source: Raster, upper_start: int, span: int, weight: int, row_buffers: np.ndarray, buffer_start: int
) -> None:
    """Interpolate `span` pixels from flat index `upper_start` with the row below, whose `weight` is in 1/256.

    Writes int16 values, in 1/256 gray levels minus _INT16_BIAS, from `row_buffers.flat[buffer_start]`.
    """
    pixels = source.pixels
    lower_start = upper_start + source.width if weight else upper_start
    required_vectors = (span + _SOURCE_LANES - 1) // _SOURCE_LANES
    readable_vectors = (pixels.size - lower_start) // _SOURCE_LANES  # Never read past the caller's image.
    vector_end = min(required_vectors, readable_vectors) * _SOURCE_LANES
    for x in range(0, vector_end, _SOURCE_LANES):
        above = cast(load(pixels, upper_start + x, _SOURCE_LANES), np.int16)
        below = cast(load(pixels, lower_start + x, _SOURCE_LANES), np.int16)
        store(row_buffers, buffer_start + x, above * (_WEIGHT_ONE - weight) + below * weight - _INT16_BIAS)
    for x in range(vector_end, span):
        store(
            row_buffers,
            buffer_start + x,
            load_scalar(pixels, upper_start + x) * (_WEIGHT_ONE - weight)
            + load_scalar(pixels, lower_start + x) * weight
            - _INT16_BIAS,
        )


@inline_kernel
def _interpolate_pairs(pairs: Any, scratch: ResampleScratch, column: int) -> Any:
    """Reduce 16 `pairs` (32 int16 lanes) of row buffer values to the 16 uint8 output pixels from `column`."""
    weighted_sums = multiply_pairs(pairs, load(scratch.weights, 2 * column, pairs))
    return cast((weighted_sums + _UNBIAS_AND_ROUND) >> 16, np.uint8)


@inline_kernel
def _interpolate_horizontally(
    scratch: ResampleScratch, buffer_start: int, columns: int, can_shuffle: bool, tile: np.ndarray, start: int
) -> None:
    """Resample the row at `scratch.row_buffers.flat[buffer_start]` to `columns` uint8 pixels at `tile.flat[start]`.

    With `can_shuffle`, one load serves a quad. Otherwise each source pair is loaded separately.
    """
    if can_shuffle:
        for column in range(0, columns, _OUTPUT_LANES):
            spans = view(
                load_runs(
                    scratch.row_buffers, buffer_start, scratch.quad_starts, column >> 2, _QUAD_SIZE, _QUAD_SPAN_PIXELS
                ),
                np.uint8,
            )
            pairs = view(shuffle_bytes(spans, load(scratch.shuffle_indices, 4 * column, spans)), np.int16)
            store(tile, start + column, _interpolate_pairs(pairs, scratch, column))
    else:
        for column in range(0, columns, _OUTPUT_LANES):
            pairs = load_runs(scratch.row_buffers, buffer_start, scratch.source_columns, column, _OUTPUT_LANES, 2)
            store(tile, start + column, _interpolate_pairs(pairs, scratch, column))


@inline_kernel
def resample_raster(
    source: Raster,
    axes: tuple[AxisMapping, AxisMapping],
    rect: Grid,
    scratch: ResampleScratch,
    tile: np.ndarray,
    start: int,
    row_stride: int,
) -> None:
    """Write one rectangle of a bilinearly resampled image.

    Parameters
    ----------
    source : Raster
    axes : (x, y) of AxisMapping
    rect : Grid
        The output pixels to compute.
    scratch : ResampleScratch
        Allocated for at least `rect.columns` and `source.width`.
    tile : ndarray of uint8
        Output. It needs ROW_PADDING_BYTES of padding after the last row.
    start, row_stride : int
        Flat index of the first output pixel in `tile`, and bytes per row.
    """
    x_axis, y_axis = axes
    first_column, span, can_shuffle = _fill_column_tables(rect, x_axis, source.width, scratch)
    buffer_size = scratch.row_buffers.shape[1]
    # The vertical pass runs one row ahead of the horizontal pass, so that its stores complete before they are read.
    for row in range(rect.rows + 1):
        if row < rect.rows:
            source_row, weight = _map_to_source(rect.top + row, y_axis, source.height)
            upper_start = source.start + source_row * source.width + first_column
            _interpolate_vertically(source, upper_start, span, weight, scratch.row_buffers, (row & 1) * buffer_size)
        if row > 0:
            _interpolate_horizontally(
                scratch, (~row & 1) * buffer_size, rect.columns, can_shuffle, tile, start + (row - 1) * row_stride
            )


@kernel
def resample_tile(
    source: np.ndarray, level_size: tuple[int, int], rect: Grid, tile: np.ndarray, row_stride: int
) -> None:
    """Write one rectangle of a pyramid level. The scale factors are rounded as in OpenCV.

    Parameters
    ----------
    source : (height, width) ndarray of uint8
    level_size : (width, height)
        The size in pixels to which `source` is resized.
    rect : Grid
        The level pixels to compute. Those outside the level replicate its edge.
    tile : ndarray of uint8
        Output, from flat index 0. It needs ROW_PADDING_BYTES of padding after the last row.
    row_stride : int
        Bytes per row of `tile`.
    """
    height, width = source.shape
    x_axis = AxisMapping(0.0, 1 / (level_size[0] / width), level_size[0])
    y_axis = AxisMapping(0.0, 1 / (level_size[1] / height), level_size[1])
    scratch = allocate_resample_scratch(rect.columns, width)
    resample_raster(Raster(source, 0, width, height), (x_axis, y_axis), rect, scratch, tile, 0, row_stride)


@kernel
def extract_patches(
    source: np.ndarray, level_size: tuple[int, int], corners: np.ndarray, patch_size: tuple[int, int]
) -> np.ndarray:
    """Extract patches of a pyramid level, bit-identical to the pixels that a scan of that level reads.

    Parameters
    ----------
    source : 2-D ndarray of uint8
    level_size, patch_size : (width, height) in level pixels
    corners : (N, 2) ndarray of int64
        x and y of each patch's top left corner, in level pixels.

    Returns
    -------
    (N, height, width) ndarray of uint8
    """
    width, height = patch_size
    pixels = np.empty(len(corners) * width * height + ROW_PADDING_BYTES, np.uint8)
    for index in range(len(corners)):
        rect = Grid(corners[index, 0], corners[index, 1], width, height)
        resample_tile(source, level_size, rect, pixels[index * width * height :], width)
    return pixels[:-ROW_PADDING_BYTES].reshape(len(corners), height, width)
