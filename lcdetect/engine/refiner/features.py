"""Feature extraction for the refiner: from boxes in an image to vectors of 7-bit channel features."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lcdetect.core.box_index import HEIGHT, WIDTH, X, Y
from lcdetect.core.kernels import kernel
from lcdetect.engine.refiner.cropping import (
    GROUP_SIZE,
    CropSource,
    extract_color_crops,
    extract_gray_crops,
    transpose_to_lanes,
)
from lcdetect.engine.refiner.planes import (
    CELL_FEATURE_COUNT,
    FIRST_COLOR,
    FLOAT_PLANE_COUNT,
    MIRRORED_PLANE_INDICES,
    CropScratch,
    fill_features,
)
from lcdetect.engine.resample import ROW_PADDING_BYTES
from lcdetect.engine.tiles import allocate_aligned, compute_row_stride
from lcdetect.engine.trees import LANES
from lcdetect.model.refiner import (
    COARSE_PLANE_COUNT,
    FINE_PLANE_COUNT,
    FIRST_CROP_FEATURE_INDEX,
    SIZE_FEATURE_INDEX,
    RefinerConfig,
)

_MIN_BOX_SIZE_PIXELS = 5  # the box size at which the size feature is 0
_SIZE_STEPS_PER_OCTAVE = 24
_CROP_DTYPE = np.dtype(
    [
        *((name, np.int64) for name in ("columns", "rows", "feature_count")),
        *((name, np.float64) for name in ("width", "height", "top_offset")),
    ]
)


class FeaturePlane(NamedTuple):
    """The location of one row-major plane in a feature vector."""

    first_feature: int
    columns: int
    rows: int
    plane_index: int  # among the crop's fine planes, or among its coarse planes


def iter_feature_planes(config: RefinerConfig) -> Iterator[FeaturePlane]:
    """Yield the planes of `config` in feature order: for each crop, the fine planes and then the coarse ones."""
    first_feature = FIRST_CROP_FEATURE_INDEX
    for crop in config.crops:
        for plane_count, step in ((FINE_PLANE_COUNT, 1), (COARSE_PLANE_COUNT, 2)):
            for plane_index in range(plane_count):
                yield (plane := FeaturePlane(first_feature, crop.columns // step, crop.rows // step, plane_index))
                first_feature += plane.columns * plane.rows


def compute_mirror_indices(config: RefinerConfig) -> np.ndarray:
    """Return the (config.feature_count,) permutation that maps features to those of the horizontally flipped image."""
    segments = [np.arange(FIRST_CROP_FEATURE_INDEX)]
    for plane in iter_feature_planes(config):
        plane_size = plane.columns * plane.rows
        start = plane.first_feature + (MIRRORED_PLANE_INDICES[plane.plane_index] - plane.plane_index) * plane_size
        segments.append(np.arange(start, start + plane_size).reshape(plane.rows, plane.columns)[:, ::-1].ravel())
    return np.concatenate(segments)


class FeatureExtractor(NamedTuple):
    """A refiner's crop geometry, and one thread's scratch buffers.

    Attributes
    ----------
    crops : (crops,) ndarray of _CROP_DTYPE
        The fields of each CropConfig.
    size_features, gray_crops, color_crops : ndarray of uint8, uint8 and int16
        One row for each of LANES candidates, filled by `extract_crops`.
    gray, cell_features, float_planes : 1-D ndarray of uint8, int16 and float32
        Storage for the CropScratch of one group, sized for the largest crop.
    """

    crops: np.ndarray
    size_features: np.ndarray
    gray_crops: np.ndarray
    color_crops: np.ndarray
    gray: np.ndarray
    cell_features: np.ndarray
    float_planes: np.ndarray

    @classmethod
    def from_config(cls, config: RefinerConfig) -> "FeatureExtractor":
        """Allocate an extractor for the crops of `config`."""
        crops = np.array(
            [tuple(getattr(crop, name) for name in _CROP_DTYPE.names or ()) for crop in config.crops], _CROP_DTYPE
        )
        cell_counts = [(crop.columns + 1) * (crop.rows + 1) for crop in config.crops]  # including the border
        plane_size = max(cell_counts) * GROUP_SIZE
        return cls(
            crops,
            size_features=np.zeros(LANES, np.uint8),
            gray_crops=allocate_aligned(
                (LANES, compute_row_stride(4 * sum(cell_counts) + ROW_PADDING_BYTES)), np.uint8
            ),
            color_crops=allocate_aligned((LANES, 2 * sum(cell_counts)), np.int16),
            gray=allocate_aligned((4 * plane_size,), np.uint8),
            cell_features=allocate_aligned((CELL_FEATURE_COUNT * plane_size,), np.int16),
            float_planes=allocate_aligned((FLOAT_PLANE_COUNT * plane_size,), np.float32),
        )


@kernel
def extract_crops(extractor: FeatureExtractor, source: CropSource, boxes: np.ndarray, first_lane: int) -> None:
    """Store the size feature (the quantized log of the box size) and the crops of each box in `extractor`.

    Parameters
    ----------
    extractor : FeatureExtractor
    source : CropSource
    boxes : (N, 4) ndarray of float64
        x, y, width and height in image pixels. `first_lane` + N must not exceed LANES.
    first_lane : int
        The lane of the first box, so that candidates of several images can share a block.
    """
    box_sizes = np.empty(len(boxes))
    for lane in range(len(boxes)):
        box_sizes[lane] = np.sqrt(boxes[lane, WIDTH] * boxes[lane, HEIGHT])
        extractor.size_features[first_lane + lane] = min(
            max(_SIZE_STEPS_PER_OCTAVE * np.log2(box_sizes[lane] / _MIN_BOX_SIZE_PIXELS), 0), 127
        )
    rects = np.empty((len(boxes), 4))
    first_cell = np.int64(0)
    for crop in extractor.crops:
        for lane in range(len(boxes)):
            rects[lane, X] = boxes[lane, X] + boxes[lane, WIDTH] / 2 - box_sizes[lane] * (crop.width / 2)
            rects[lane, Y] = boxes[lane, Y] + boxes[lane, HEIGHT] / 2 - box_sizes[lane] * crop.top_offset
            rects[lane, WIDTH] = box_sizes[lane] * crop.width
            rects[lane, HEIGHT] = box_sizes[lane] * crop.height
        rows, columns = crop.rows, crop.columns
        extract_gray_crops(
            source.octaves, rects, (2 * rows + 2, 2 * columns + 2), extractor.gray_crops[first_lane:], 4 * first_cell
        )
        extract_color_crops(source.bgr, rects, (rows, columns), extractor.color_crops[first_lane:], 2 * first_cell)
        first_cell += (rows + 1) * (columns + 1)


@kernel
def extract_features(extractor: FeatureExtractor, box_count: int, block: np.ndarray) -> None:
    """Compute the features of the crops that `extract_crops` stored.

    Parameters
    ----------
    extractor : FeatureExtractor
    box_count : int
        Number of lanes to compute, at most LANES. The other lanes of `block` are undefined.
    block : (features, LANES) ndarray of uint8
        Output in 0..127. Row ZERO_FEATURE_INDEX is not written, and must already be zero.
    """
    for lane in range(box_count):
        block[SIZE_FEATURE_INDEX, lane] = extractor.size_features[lane]
    first_cell = np.int64(0)
    first_feature = FIRST_CROP_FEATURE_INDEX
    for crop in extractor.crops:
        rows, columns = crop.rows, crop.columns
        plane_size = rows * columns * GROUP_SIZE
        scratch = CropScratch(
            extractor.gray[: 4 * (rows + 1) * (columns + 1) * GROUP_SIZE].reshape(
                2 * rows + 2, 2 * columns + 2, GROUP_SIZE
            ),
            extractor.cell_features[: CELL_FEATURE_COUNT * plane_size].reshape(
                CELL_FEATURE_COUNT, rows, columns, GROUP_SIZE
            ),
            extractor.float_planes[: FLOAT_PLANE_COUNT * plane_size].reshape(
                FLOAT_PLANE_COUNT, rows, columns, GROUP_SIZE
            ),
        )
        for first_lane in range(0, box_count, GROUP_SIZE):
            transpose_to_lanes(extractor.gray_crops[first_lane:], 4 * first_cell, scratch.gray)
            transpose_to_lanes(extractor.color_crops[first_lane:], 2 * first_cell, scratch.cell_features[FIRST_COLOR:])
            fill_features(scratch, block, first_feature * LANES + first_lane)
        first_cell += (rows + 1) * (columns + 1)
        first_feature += crop.feature_count
