"""Storage of candidates' features in the detector's block layout, so that its kernels can evaluate them.

A *pixel* is one uint8 feature of a sample's crops.
*Blocks* are uint8 arrays of shape (blocks, pixels, LANES). Sample s is lane ``s % LANES`` of block ``s // LANES``.
"""

import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.core.threads import map_threaded
from lcdetect.engine.levels import ceil_div
from lcdetect.engine.refiner.cropping import CropSource
from lcdetect.engine.refiner.features import FeatureExtractor, extract_crops, extract_features
from lcdetect.engine.refiner.forests import build_forest_plan, evaluate_forests
from lcdetect.engine.refiner.linear import evaluate_linear_model
from lcdetect.engine.simd import load_scalar, store
from lcdetect.engine.tiles import allocate_aligned
from lcdetect.engine.trees import LANES
from lcdetect.model.refiner import Forest, LinearModel, RefinerConfig
from lcdetect.training.features.pairs import allocate_pixel_table

_PIXELS_PER_CHUNK = 256  # This many pixels of a block fit in the L1 cache.
_BLOCKS_PER_TASK = 256


@kernel
def _copy_lanes(source: np.ndarray, count: int, blocks: np.ndarray, start: int) -> None:
    """Copy the first `count` samples of the blocks `source` into `blocks`, beginning at sample index `start`."""
    pixel_count = blocks.shape[1]
    for first_pixel in range(0, pixel_count, _PIXELS_PER_CHUNK):
        for sample in range(count):
            source_offset = sample // LANES * pixel_count * LANES + sample % LANES
            target_offset = (start + sample) // LANES * pixel_count * LANES + (start + sample) % LANES
            for pixel in range(first_pixel, min(first_pixel + _PIXELS_PER_CHUNK, pixel_count)):
                store(blocks, target_offset + pixel * LANES, load_scalar(source, source_offset + pixel * LANES))


@kernel
def _gather_samples(blocks: np.ndarray, sample_offsets: np.ndarray, first_pixel: int, table: np.ndarray) -> None:
    """Copy one chunk of pixels of selected samples from blocks into a pixel table.

    Parameters
    ----------
    blocks : uint8 ndarray of shape (blocks, pixels, LANES)
    sample_offsets : integer ndarray of shape (samples,)
        Flat offset of each sample's pixel 0 in `blocks`.
    first_pixel : int
        Start of the chunk.
    table : uint8 ndarray of shape (pixels, >= samples)
        Output.
    """
    for start in range(0, len(sample_offsets), LANES):
        end = min(start + LANES, len(sample_offsets))
        for pixel in range(first_pixel, min(first_pixel + _PIXELS_PER_CHUNK, len(table))):
            for sample in range(start, end):
                store(
                    table,
                    pixel * table.shape[1] + sample,
                    load_scalar(blocks, load_scalar(sample_offsets, sample) + pixel * LANES),
                )


def _allocate_blocks(count: int, pixel_count: int) -> np.ndarray:
    """Allocate aligned uint8 blocks of shape (ceil(count / LANES), pixel_count, LANES), for `count` samples."""
    return allocate_aligned((ceil_div(count, LANES), pixel_count, LANES), np.uint8)


def extract_feature_blocks(
    extractor: FeatureExtractor, config: RefinerConfig, source: CropSource, boxes: np.ndarray
) -> np.ndarray:
    """Compute a refiner's features for boxes in one image.

    Parameters
    ----------
    extractor : FeatureExtractor
        Created from `config`; its scratch buffers are overwritten.
    config : RefinerConfig
    source : CropSource
        The image.
    boxes : ndarray of shape (boxes, 4)
        As (x, y, w, h) in pixels.

    Returns
    -------
    uint8 ndarray of shape (ceil(boxes / LANES), config.feature_count, LANES)
    """
    blocks = _allocate_blocks(len(boxes), config.feature_count)
    for block_index, block in enumerate(blocks):
        block_boxes = boxes[block_index * LANES :][:LANES]
        extract_crops(extractor, source, block_boxes, 0)
        extract_features(extractor, len(block_boxes), block)
    return blocks


class SampleStore:
    """An append-only store for up to `capacity` samples of `pixel_count` features each.

    Physical memory is committed only as the store fills.
    """

    def __init__(self, capacity: int, pixel_count: int, threads: int) -> None:
        self._blocks = _allocate_blocks(capacity, pixel_count)
        self._capacity = capacity
        self._threads = threads
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add_samples(self, blocks: np.ndarray, count: int) -> bool:
        """Append the first `count` samples of `blocks`. Return False, and add none, if they exceed the capacity."""
        if self._count + count > self._capacity:
            return False
        _copy_lanes(blocks, count, self._blocks, self._count)
        self._count += count
        return True

    def gather_pixel_table(self, sample_indices: np.ndarray) -> np.ndarray:
        """Return the samples at `sample_indices` as a uint8 table (pixels, >= samples), for the split search."""
        pixel_count = self._blocks.shape[1]
        table = allocate_pixel_table(pixel_count, len(sample_indices))
        sample_offsets = sample_indices // LANES * pixel_count * LANES + sample_indices % LANES
        chunk_starts = range(0, pixel_count, _PIXELS_PER_CHUNK)
        map_threaded(
            lambda first_pixel: _gather_samples(self._blocks, sample_offsets, first_pixel, table),
            chunk_starts,
            self._threads,
        )
        return table

    def evaluate_forest(self, forest: Forest) -> np.ndarray:
        """Return the sum of `forest` for every sample, in leaf units, with shape (samples,)."""
        plan = build_forest_plan([forest])
        used_blocks = self._blocks[: ceil_div(self._count, LANES)]
        batches = [
            used_blocks[start : start + _BLOCKS_PER_TASK] for start in range(0, len(used_blocks), _BLOCKS_PER_TASK)
        ]
        return np.concatenate(
            map_threaded(lambda batch: evaluate_forests(plan, batch, LANES * len(batch))[0], batches, self._threads)
        )[: self._count]

    def evaluate_template(self, template: LinearModel) -> np.ndarray:
        """Return the prediction of the single-output `template` for every sample, with shape (samples,)."""
        ((unit, bias),) = template.scales
        return (
            evaluate_linear_model(template.weights, self._blocks[: ceil_div(self._count, LANES)], self._count)[0] * unit
            + bias
        )
