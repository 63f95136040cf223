"""Extract the candidates' crops, with edge replication, and transpose a group of them to one crop per SIMD lane."""

from typing import NamedTuple

import numpy as np

from lcdetect.core.box_index import HEIGHT, WIDTH, X, Y
from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.engine.levels import Grid
from lcdetect.engine.octaves import Octaves, get_raster
from lcdetect.engine.resample import AxisMapping, allocate_resample_scratch, resample_raster
from lcdetect.engine.simd import load_scalar, store, transpose

GROUP_SIZE = 16  # candidates per group, whose float planes together fit the L1 cache
RED_GREEN, YELLOW_BLUE = range(2)
NO_COLOR = np.zeros((0, 0, 3), np.uint8)
NO_COLOR.flags.writeable = False
_BLUE, _GREEN, _RED = range(3)
_OCTAVE_BIAS = 0.36  # A crop is sampled from an octave whose pixels are at most 2 ** 0.36 = 1.28 crop pixels wide.


class CropSource(NamedTuple):
    """The representations of one image from which crops are sampled."""

    octaves: Octaves
    bgr: np.ndarray  # (height, width, 3) uint8, or NO_COLOR


@inline_kernel
def _find_nearest_pixel(start: float, length: float, cell_count: int, cell_index: int, size: int) -> int:
    """Return the pixel index at the center of cell `cell_index` along one axis, clipped to 0..size - 1.

    `cell_count` cells span `length` pixels from the coordinate `start`.
    """
    return int(min(max(start + (cell_index + 0.5) * length / cell_count, 0.0), size - 1.0))


@kernel
def extract_gray_crops(
    octaves: Octaves, rects: np.ndarray, shape: tuple[int, int], crops: np.ndarray, start: int
) -> None:
    """Resample each rectangle bilinearly from the octave that matches its scale.

    Parameters
    ----------
    octaves : Octaves
    rects : (N, 4) ndarray of float64
        x, y, width and height in image pixels.
    shape : (rows, columns)
        Crop size, including a 1-pixel border that lies outside the rectangle.
    crops : (>= N, length) ndarray of uint8
        Output, one flattened crop per row. Each needs ROW_PADDING_BYTES of padding after it.
    start : int
        Index in each row of `crops` at which the crop begins.
    """
    rows, columns = shape
    image = get_raster(octaves, 0)
    scratch = allocate_resample_scratch(columns, image.width)
    for lane in range(len(rects)):
        step_x = rects[lane, WIDTH] / (columns - 2)
        step_y = rects[lane, HEIGHT] / (rows - 2)
        source = get_raster(octaves, int(max(np.floor(np.log2(step_x * step_y) / 2 + _OCTAVE_BIAS), 0)))
        scale_x = source.width / image.width
        scale_y = source.height / image.height
        x_axis = AxisMapping(
            (rects[lane, X] - step_x) * scale_x, (rects[lane, WIDTH] + 2 * step_x) * scale_x / columns, columns
        )
        y_axis = AxisMapping(
            (rects[lane, Y] - step_y) * scale_y, (rects[lane, HEIGHT] + 2 * step_y) * scale_y / rows, rows
        )
        resample_raster(source, (x_axis, y_axis), Grid(0, 0, columns, rows), scratch, crops[lane], start, columns)


@kernel
def extract_color_crops(
    bgr: np.ndarray, rects: np.ndarray, shape: tuple[int, int], crops: np.ndarray, start: int
) -> None:
    """Sample two opponent color planes, R - G and R + G - 2B, at the pixel nearest to each cell's center.

    Parameters
    ----------
    bgr : (height, width, 3) ndarray of uint8
        Or NO_COLOR, which gives zeros.
    rects : (N, 4) ndarray of float64
        x, y, width and height in image pixels.
    shape : (rows, columns)
        Crop size in cells.
    crops : (>= N, length) ndarray of int16
        Output, one flattened (2, rows, columns) crop per row.
    start : int
        Index in each row of `crops` at which the crop begins.
    """
    rows, columns = shape
    height, width, _ = bgr.shape
    column_offsets = np.empty(columns, np.int64)
    for lane in range(len(rects)):
        crop = crops[lane]
        if not bgr.size:
            for index in range(2 * rows * columns):
                store(crop, start + index, 0)
            continue
        for column in range(columns):
            column_offsets[column] = 3 * _find_nearest_pixel(rects[lane, X], rects[lane, WIDTH], columns, column, width)
        for row in range(rows):
            row_offset = 3 * width * _find_nearest_pixel(rects[lane, Y], rects[lane, HEIGHT], rows, row, height)
            for column in range(columns):
                pixel = row_offset + load_scalar(column_offsets, column)
                blue = np.int64(load_scalar(bgr, pixel + _BLUE))
                green = np.int64(load_scalar(bgr, pixel + _GREEN))
                red = np.int64(load_scalar(bgr, pixel + _RED))
                store(crop, start + (RED_GREEN * rows + row) * columns + column, red - green)
                store(crop, start + (YELLOW_BLUE * rows + row) * columns + column, red + green - 2 * blue)


@kernel
def transpose_to_lanes(crops: np.ndarray, start: int, lanes: np.ndarray) -> None:
    """Transpose the first GROUP_SIZE crops, so that one vector holds the same pixel of each.

    Parameters
    ----------
    crops : (>= GROUP_SIZE, length) ndarray of uint8 or int16
    start : int
        Index in each row of `crops` at which the crop begins.
    lanes : (..., GROUP_SIZE) ndarray, same dtype
        Output. Its leading dimensions are the shape of a crop.
    """
    pixel_count = lanes.size // GROUP_SIZE
    starts = np.empty(GROUP_SIZE, np.int64)
    for lane in range(GROUP_SIZE):
        starts[lane] = lane * crops.shape[1] + start
    for pixel in range(0, pixel_count - pixel_count % GROUP_SIZE, GROUP_SIZE):
        transpose(crops, pixel, starts, lanes, pixel * GROUP_SIZE)
    for pixel in range(pixel_count - pixel_count % GROUP_SIZE, pixel_count):
        for lane in range(GROUP_SIZE):
            store(lanes, pixel * GROUP_SIZE + lane, load_scalar(crops, starts[lane] + pixel))
