"""Image pyramid geometry: the sliding-window grid of each level, and its mapping to image coordinates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.kernels import kernel
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.regions import ScanRegion
from lcdetect.engine.levels import Grid, PyramidLevel, ceil_div
from lcdetect.engine.simd import load_scalar, store
from lcdetect.model.model import Model

MAX_UPSCALE_FACTOR = 16
MAX_LEVEL_PIXELS = 1_000_000_000
_RELATIVE_SIZE_TOLERANCE = 1e-9
_MASK_CHUNK_COLUMNS = 32  # window positions that are skipped together where the mask is zero


class BoxSizeRange(NamedTuple):
    """The box sizes, sqrt(w * h) in image pixels, to detect. None selects the model's default."""

    min_size: float | None = None
    max_size: float | None = None

    def apply_model_defaults(self, model: Model) -> "BoxSizeRange":
        """Return a copy with each None replaced by the size limit that `model` was trained on, if it stores one.

        The model's maximum is extended by half a scale step, and is not used if it is below the minimum.
        """
        if model.objects is None:
            return self
        min_size = self.min_size or model.objects.min_size
        model_max_size = model.objects.max_size * model.scanning.scale_step**0.5
        return BoxSizeRange(min_size, self.max_size or (model_max_size if model_max_size >= min_size else None))

    def validate_sizes(self, model: Model) -> None:
        """Raise UsageError if the range is empty, or needs more upscaling than `model` allows."""
        min_size = model.smallest_face if self.min_size is None else self.min_size
        limit = min(model.smallest_face, model.base_box_size * model.scanning.first_scale) / MAX_UPSCALE_FACTOR
        if not limit <= min_size < math.inf:
            raise UsageError(f"min_face={min_size} must be finite and at least {limit:.2g} px")
        if self.max_size is not None and not self.max_size >= min_size:
            raise UsageError(f"max_face={self.max_size:g} is below the smallest box size, min_face={min_size:.3g}")


def compute_box_in_patch(model: Model) -> np.ndarray:
    """Compute the object's box, (4,) float64 as x, y, w, h, in the pixels of the patch that `model` reads."""
    left, top, _, _ = model.margin
    (width, height), (x, y, w, h) = model.window_size, model.face
    return np.array([left + width * x, top + height * y, width * w, height * h], np.float64)


def build_pyramid(
    model: Model, image: ImageContext, size_range: BoxSizeRange, regions: Sequence[ScanRegion] | None = None
) -> list[PyramidLevel]:
    """List the levels to scan, with every window whose box is inside the image up to the model's `max_overhang`.

    Parameters
    ----------
    model : Model
    image : ImageContext
    size_range : BoxSizeRange
    regions : sequence of ScanRegion, optional
        Keep only the windows in these regions.

    Returns
    -------
    list of PyramidLevel
        From the finest to the coarsest. No level is resampled yet.

    Raises
    ------
    DataError
        If the first level exceeds MAX_LEVEL_PIXELS.
    """
    size_range = size_range.apply_model_defaults(model)
    scale = first_scale = (
        model.compute_first_scale(image.size)
        if size_range.min_size is None
        else size_range.min_size / model.base_box_size
    )
    if math.prod(image.compute_level_size(scale)) > MAX_LEVEL_PIXELS:
        raise DataError(
            f"min_face={scale * model.base_box_size:.3g} would upscale the {image.width}x{image.height} image beyond "
            f"{MAX_LEVEL_PIXELS // 10**6} megapixels"
        )
    x, y, w, h = compute_box_in_patch(model).tolist()
    family = model.cascade.family
    overhang_x, overhang_y = model.scanning.max_overhang * w, model.scanning.max_overhang * h
    left = -math.floor(x + overhang_x)
    top = -math.floor(y + overhang_y)
    levels = []
    max_size = size_range.max_size or math.inf
    if regions is not None:  # The first level also serves the regions whose sizes are all below it.
        max_size = min(
            max_size, max(scale * model.base_box_size, *(region.max_size for region in regions)) if regions else 0
        )
    while (box_size := scale * model.base_box_size) <= max_size * (1 + _RELATIVE_SIZE_TOLERANCE):
        width, height = image.compute_level_size(scale)
        columns = math.floor(width - x - w + overhang_x) - left + 1
        rows = math.floor(height - y - h + overhang_y) - top + 1
        if min(columns, rows) < 1 or scale > max(image.size):
            break
        stride = family.max_stride if max(scale, 1) < model.scanning.min_dense_scale else family.cell_size
        grid = Grid(left, top, ceil_div(columns, stride), ceil_div(rows, stride))
        subgrids: tuple[Grid, ...] = ()
        if regions is not None:
            level_regions = [
                region
                for region in regions
                if region.min_size <= box_size * model.scanning.scale_step**0.5
                and (box_size <= region.max_size or scale == first_scale)
            ]
            image_strides = (stride * image.width / width, stride * image.height / height)
            first_center = ((left + x + w / 2) / stride, (top + y + h / 2) / stride)
            subgrids = _compute_subgrids(level_regions, image_strides, first_center, grid)
        if regions is None or subgrids:
            levels.append(PyramidLevel(image.get_octave_for_scale(scale), (width, height), grid, stride, subgrids))
        scale *= model.scanning.scale_step
    return levels


def _compute_subgrids(
    regions: Sequence[ScanRegion], image_strides: tuple[float, float], first_center: tuple[float, float], grid: Grid
) -> tuple[Grid, ...]:
    """Convert `regions` to rectangles of cells of `grid`, with their edges rounded to even indices.

    `image_strides` is the (x, y) distance between windows in image pixels, and `first_center` is the center of the
    first window's box, in those strides.
    """
    scale_x, scale_y = (0.5 / stride for stride in image_strides)
    offset_x, offset_y = ((0.5 - center) / 2 for center in first_center)
    subgrids = []
    for region in regions:
        left = max(2 * round(region.left * scale_x + offset_x), 0)
        right = min(2 * round(region.right * scale_x + offset_x), grid.columns)
        top = max(2 * round(region.top * scale_y + offset_y), 0)
        bottom = min(2 * round(region.bottom * scale_y + offset_y), grid.rows)
        if left < right and top < bottom:
            subgrids.append(Grid(left, top, right - left, bottom - top))
    return tuple(subgrids)


def compute_image_boxes(model: Model, image: ImageContext, level_sizes: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Convert patch positions on pyramid levels to object boxes in the image.

    Parameters
    ----------
    model : Model
    image : ImageContext
    level_sizes : ndarray of shape (N, 2) or (2,)
        Width and height of each patch's level.
    corners : ndarray of shape (N, 2)
        x, y of each patch's top-left corner, in level pixels.

    Returns
    -------
    ndarray of shape (N, 4), float64
        x, y, w, h in image pixels.
    """
    box_in_patch = compute_box_in_patch(model)
    scales = image.size / level_sizes
    boxes = np.empty((len(corners), 4))
    boxes[:, :2], boxes[:, 2:] = (corners + box_in_patch[:2]) * scales, box_in_patch[2:] * scales
    return boxes


@kernel
def _sample_mask(mask: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return `mask[rows][:, columns]` for a uint8 mask and ascending uint32 `columns`, skipping all-zero chunks."""
    samples = np.zeros((len(rows), len(columns)), np.uint8)
    for row in range(len(rows)):
        source = mask[rows[row]]
        target = samples[row]
        for start in range(0, len(columns), _MASK_CHUNK_COLUMNS):
            end = min(start + _MASK_CHUNK_COLUMNS, len(columns))
            has_nonzero = np.uint8(0)
            for column in range(columns[start], columns[end - 1] + np.uint32(1)):
                has_nonzero |= load_scalar(source, column)
            if has_nonzero:
                for column in range(start, end):
                    store(target, column, load_scalar(source, load_scalar(columns, column)))
    return samples


def compute_window_mask(model: Model, level: PyramidLevel, mask: np.ndarray) -> np.ndarray:
    """Sample an image mask at the center of each window's object box.

    Parameters
    ----------
    model : Model
    level : PyramidLevel
    mask : ndarray of shape (rows, columns), uint8
        Stretched over the image.

    Returns
    -------
    ndarray of shape (level.grid.rows, level.grid.columns), uint8
        Nonzero for the windows to scan.
    """
    x, y, w, h = compute_box_in_patch(model).tolist()

    def compute_mask_indices(first_center: float, count: int, mask_size: int, level_size: int) -> np.ndarray:
        centers = (first_center + np.arange(count) * level.stride) * mask_size / level_size
        return centers.clip(0, mask_size - 1).astype(np.uint32)

    columns = compute_mask_indices(level.grid.left + x + w / 2, level.grid.columns, mask.shape[1], level.size[0])
    rows = compute_mask_indices(level.grid.top + y + h / 2, level.grid.rows, mask.shape[0], level.size[1])
    return _sample_mask(mask, rows, columns)
