"""HOG-like channel features of a group of crops, one crop per SIMD lane.

A cell is 2x2 gray pixels, and a crop has a 1-pixel border for the gradients. Intensity is standardized by the crop's
mean and standard deviation, and gradients are normalized by the local mean magnitude, so only the color planes depend
on exposure. Fine planes have one feature per cell, and coarse planes one per 2x2 cells.

Stored models depend on every constant here, and on the order of the floating-point sums.
A *float plane* is a (rows, columns, GROUP_SIZE) float32 array.
"""

from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.engine.gradients import add_orientation_bins, compute_orientation_bins
from lcdetect.engine.refiner.cropping import GROUP_SIZE, RED_GREEN, YELLOW_BLUE
from lcdetect.engine.simd import cast, load, maximum, minimum, splat, sqrt, store
from lcdetect.engine.trees import LANES
from lcdetect.model.refiner import FINE_PLANE_COUNT

INTENSITY = 0
MAGNITUDE = 1
FIRST_ORIENTATION = 2  # six unsigned orientation bins, 30 degrees apart
FIRST_COLOR = 8  # two planes; these and GLOBAL_MAGNITUDE exist only as coarse planes
GLOBAL_MAGNITUDE = 10  # normalized by the crop's mean magnitude instead of the local one
MIRRORED_PLANE_INDICES = (0, 1, 2, 7, 6, 5, 4, 3, 8, 9, 10)  # each plane's counterpart after a horizontal flip
CELL_FEATURE_COUNT = 10  # the planes that are computed directly from the image
FLOAT_PLANE_COUNT = 3

_MAX_FEATURE_VALUE = 127
_INTENSITY_OFFSET = 64
_INTENSITY_STEPS_PER_STD = 24
_INTENSITY_NOISE_FLOOR = 12  # 3 gray levels in each pixel of a cell
_GRADIENT_NOISE_FLOOR = 128  # a gradient of 2 gray levels
_LOCAL_GAIN = 2500
_GLOBAL_GAIN = 1600
_GLOBAL_MEAN_WEIGHT = 0.25  # of the crop's mean magnitude in the local contrast; limits the gain in flat regions
_RED_GREEN_OFFSET = 56
_YELLOW_BLUE_OFFSET = 60


class CropScratch(NamedTuple):
    """Scratch buffers for one group of crops of rows x columns cells."""

    gray: np.ndarray  # (2 * rows + 2, 2 * columns + 2, GROUP_SIZE) uint8
    cell_features: np.ndarray  # (CELL_FEATURE_COUNT, rows, columns, GROUP_SIZE) int16: per-cell sums and colors
    float_planes: np.ndarray  # (FLOAT_PLANE_COUNT, rows, columns, GROUP_SIZE) float32


class _FeatureOutput(NamedTuple):
    """The destination of one group's features."""

    block: np.ndarray  # (features, LANES) uint8
    start: int  # flat index of the crop's first feature in the group's first lane


@inline_kernel
def _load_gray(gray: np.ndarray, index: int) -> Any:
    """Load one uint8 pixel of each crop from `gray.flat[index]`, as 16 int16 lanes."""
    return cast(load(gray, index, GROUP_SIZE), np.int16)


@inline_kernel
def _compute_pixel_bins(gray: np.ndarray, index: int) -> Any:
    """Return `compute_orientation_bins`, 7 vectors of 16 int16, for the pixel at `gray.flat[index]` of each crop."""
    row_stride = gray.shape[1] * GROUP_SIZE
    dx = _load_gray(gray, index + GROUP_SIZE) - _load_gray(gray, index - GROUP_SIZE)
    return compute_orientation_bins(dx, _load_gray(gray, index + row_stride) - _load_gray(gray, index - row_stride))


@inline_kernel
def _sum_cells(gray: np.ndarray, cell_features: np.ndarray) -> None:
    """Sum intensity, magnitude and orientation bins of uint8 `gray` over each cell, into int16 `cell_features`."""
    _, rows, columns, _ = cell_features.shape
    plane_size = rows * columns * GROUP_SIZE
    row_stride = gray.shape[1] * GROUP_SIZE
    for row in range(rows):
        for column in range(columns):
            corner = (2 * row + 1) * row_stride + (2 * column + 1) * GROUP_SIZE
            intensity = _load_gray(gray, corner)
            bins = _compute_pixel_bins(gray, corner)
            for index in (corner + GROUP_SIZE, corner + row_stride, corner + row_stride + GROUP_SIZE):
                intensity += _load_gray(gray, index)
                bins = add_orientation_bins(bins, _compute_pixel_bins(gray, index))
            offset = (row * columns + column) * GROUP_SIZE
            store(cell_features, INTENSITY * plane_size + offset, intensity)
            for bin_index in range(FINE_PLANE_COUNT - MAGNITUDE):
                store(cell_features, (MAGNITUDE + bin_index) * plane_size + offset, bins[bin_index])


@inline_kernel
def _load_cell(cell_features: np.ndarray, plane: int, offset: int) -> Any:
    """Load one int16 cell of each crop from `cell_features[plane].flat[offset]`, as 16 float32 lanes."""
    return cast(
        load(cell_features, plane * (cell_features.size // CELL_FEATURE_COUNT) + offset, GROUP_SIZE), np.float32
    )


@inline_kernel
def _sum_121(before: Any, middle: Any, after: Any) -> Any:
    """Return `before` + 2 * `middle` + `after` for float32 vectors."""
    return before + after + middle + middle


@inline_kernel
def _filter_horizontally(plane: np.ndarray, index: int, left: int, right: int) -> Any:
    """Return the [1, 2, 1] sum, 16 float32 lanes, at flat `index`. `left` and `right` are the neighbors' offsets."""
    return _sum_121(
        load(plane, index + left, GROUP_SIZE), load(plane, index, GROUP_SIZE), load(plane, index + right, GROUP_SIZE)
    )


@inline_kernel
def _blur_plane(source: np.ndarray, target: np.ndarray) -> None:
    """Filter the float plane `source` into `target` with a separable [1, 2, 1] / 4 kernel, replicating the edge."""
    rows, columns, _ = source.shape
    row_stride = columns * GROUP_SIZE
    for column in range(columns):
        left = -GROUP_SIZE if column > 0 else 0
        right = GROUP_SIZE if column < columns - 1 else 0
        index = column * GROUP_SIZE
        above = middle = _filter_horizontally(source, index, left, right)
        for _ in range(rows - 1):
            below = _filter_horizontally(source, index + row_stride, left, right)
            store(target, index, _sum_121(above, middle, below) * (1 / 16))
            above = middle
            middle = below
            index += row_stride
        store(target, index, _sum_121(above, middle, middle) * (1 / 16))


@inline_kernel
def _store_feature(output: _FeatureOutput, feature: int, plane: int, values: Any) -> None:
    """Quantize 16 float32 `values` of `plane` to 0..127, and store them as the crop's feature with index `feature`.

    Gradients are square-root companded, which gives small magnitudes more of the 7 bits.
    """
    if plane == FIRST_COLOR + RED_GREEN:
        values = values + _RED_GREEN_OFFSET
    elif plane == FIRST_COLOR + YELLOW_BLUE:
        values = values * 0.5 + _YELLOW_BLUE_OFFSET
    elif plane != INTENSITY:
        values = sqrt(values * 2)
    clipped = minimum(maximum(cast(values, np.int32), 0), _MAX_FEATURE_VALUE)
    store(output.block, output.start + feature * LANES, cast(clipped, np.uint8))


@inline_kernel
def _store_fine_plane(values: np.ndarray, plane: int, output: _FeatureOutput) -> None:
    """Store the float plane `values` as the uint8 fine plane with index `plane`."""
    cell_count = values.size // GROUP_SIZE
    for cell in range(cell_count):
        _store_feature(output, plane * cell_count + cell, plane, load(values, cell * GROUP_SIZE, GROUP_SIZE))


@inline_kernel
def _store_coarse_plane(values: np.ndarray, blurred: np.ndarray, plane: int, output: _FeatureOutput) -> None:
    """Blur the float plane `values` into `blurred`, and store its 2x2 means as the uint8 coarse plane `plane`."""
    _blur_plane(values, blurred)
    rows, columns, _ = values.shape
    row_stride = columns * GROUP_SIZE
    feature = (4 * FINE_PLANE_COUNT + plane) * rows * columns // 4
    for row in range(0, rows, 2):
        for index in range(row * row_stride, (row + 1) * row_stride, 2 * GROUP_SIZE):
            upper = load(blurred, index, GROUP_SIZE) + load(blurred, index + GROUP_SIZE, GROUP_SIZE)
            lower = load(blurred, index + row_stride, GROUP_SIZE) + load(
                blurred, index + row_stride + GROUP_SIZE, GROUP_SIZE
            )
            _store_feature(output, feature, plane, (upper + lower) * 0.25)
            feature += 1


@inline_kernel
def _store_intensity_planes(
    cell_features: np.ndarray, values: np.ndarray, buffer: np.ndarray, output: _FeatureOutput
) -> None:
    """Standardize the int16 intensity sums, and store their fine plane (unblurred) and their coarse plane.

    `values` and `buffer` are float planes, used as scratch.
    """
    total = squared_total = splat(np.float32(0), GROUP_SIZE)
    for offset in range(0, values.size, GROUP_SIZE):
        intensity = _load_cell(cell_features, INTENSITY, offset)
        total += intensity
        squared_total += intensity * intensity
    cell_count = values.size // GROUP_SIZE
    mean = total / cell_count
    std = sqrt(maximum(squared_total / cell_count - mean * mean, 0))
    gain = splat(np.float32(_INTENSITY_STEPS_PER_STD), GROUP_SIZE) / (std + _INTENSITY_NOISE_FLOOR)
    for offset in range(0, values.size, GROUP_SIZE):
        store(values, offset, (_load_cell(cell_features, INTENSITY, offset) - mean) * gain + _INTENSITY_OFFSET)
    _store_fine_plane(values, INTENSITY, output)
    _store_coarse_plane(values, buffer, INTENSITY, output)


@inline_kernel
def _store_gradient_planes(
    cell_features: np.ndarray, values: np.ndarray, buffer: np.ndarray, gains: np.ndarray, output: _FeatureOutput
) -> None:
    """Normalize the int16 magnitude and orientation sums, and store their fine and coarse planes and GLOBAL_MAGNITUDE.

    `values`, `buffer` and `gains` are float planes, used as scratch.
    """
    total = splat(np.float32(0), GROUP_SIZE)
    for offset in range(0, values.size, GROUP_SIZE):
        magnitude = _load_cell(cell_features, MAGNITUDE, offset)
        store(values, offset, magnitude)
        total += magnitude
    mean = total / (values.size // GROUP_SIZE)
    _blur_plane(values, gains)
    _blur_plane(gains, buffer)
    _blur_plane(buffer, gains)
    global_gain = splat(np.float32(_GLOBAL_GAIN), GROUP_SIZE) / (mean + _GRADIENT_NOISE_FLOOR)
    min_contrast = mean * _GLOBAL_MEAN_WEIGHT + _GRADIENT_NOISE_FLOOR
    for offset in range(0, values.size, GROUP_SIZE):
        store(
            gains, offset, splat(np.float32(_LOCAL_GAIN), GROUP_SIZE) / (load(gains, offset, GROUP_SIZE) + min_contrast)
        )
        store(values, offset, load(values, offset, GROUP_SIZE) * global_gain)
    _store_coarse_plane(values, buffer, GLOBAL_MAGNITUDE, output)
    for plane in range(MAGNITUDE, FINE_PLANE_COUNT):
        for offset in range(0, values.size, GROUP_SIZE):
            store(values, offset, _load_cell(cell_features, plane, offset) * load(gains, offset, GROUP_SIZE))
        _blur_plane(values, buffer)
        _store_fine_plane(buffer, plane, output)
        _store_coarse_plane(buffer, values, plane, output)


@kernel
def fill_features(scratch: CropScratch, block: np.ndarray, start: int) -> None:
    """Compute the fine and coarse planes of one group of crops.

    Parameters
    ----------
    scratch : CropScratch
        With the input in `gray` and `cell_features[FIRST_COLOR:]`.
    block : (features, LANES) ndarray of uint8
        Output in 0..127.
    start : int
        Flat index in `block` of the crop's first feature in the group's first lane.
    """
    output = _FeatureOutput(block, start)
    values, buffer, gains = scratch.float_planes[0], scratch.float_planes[1], scratch.float_planes[2]
    _sum_cells(scratch.gray, scratch.cell_features)
    _store_intensity_planes(scratch.cell_features, values, buffer, output)
    _store_gradient_planes(scratch.cell_features, values, buffer, gains, output)
    for plane in range(FIRST_COLOR, CELL_FEATURE_COUNT):
        for offset in range(0, values.size, GROUP_SIZE):
            store(values, offset, _load_cell(scratch.cell_features, plane, offset))
        _store_coarse_plane(values, buffer, plane, output)
