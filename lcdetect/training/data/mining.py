"""Hard negative mining (bootstrapping): scan backgrounds with the current cascade and collect its false positives.

A mining pass scans one background. Each epoch takes all backgrounds in a new random order, with another flip, rotation
and pyramid scale. A pass depends only on its index and the seed, so the result is the same at any thread count, and a
checkpoint stores only each negative's window location.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lcdetect.core.boxes import (
    EXIF_FLIPPED_X,
    EXIF_FLIPPED_Y,
    EXIF_MIRRORED,
    EXIF_TRANSPOSED,
    compute_intersection_matrix,
    compute_iou_matrix,
    orient_boxes,
)
from lcdetect.core.threads import imap_threaded, map_threaded
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.pyramid import BoxSizeRange, build_pyramid, compute_image_boxes
from lcdetect.engine.levels import Grid, PyramidLevel, ScanHits, ceil_div
from lcdetect.engine.resample import extract_patches
from lcdetect.engine.scanner import Scanner
from lcdetect.model.cascade import Cascade
from lcdetect.model.model import NEVER_DENSE_SCALE, Model
from lcdetect.training.data.augmentation import Augmenter
from lcdetect.training.data.layout import SampleLayout
from lcdetect.training.data.samples import ScoredSamples
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.seeds import RandomStream, create_rng

ORIENTATION_COUNT = 8  # EXIF orientations. After this many epochs, a stage has exhausted the backgrounds.
MINING_PASS_COLUMN, LEVEL_COLUMN, CORNER_COLUMNS = 0, 1, slice(2, 4)  # columns of a window location
LOCATION_COLUMN_COUNT = 4
_MAX_LABEL_IOU = 0.1  # of a negative with any label
_MAX_IGNORED_FRACTION = 0.7  # of a negative's area that lies inside one ignored region
_MAX_PAIRS_PER_BATCH = 200_000  # (window, label) pairs
# While the acceptance rate is high, a few random blocks of windows are scanned instead of the full image.
_BLOCK_COLUMNS = 64
_BLOCK_ROWS = 32
_OVERSAMPLING_FACTOR = 8  # The blocks are expected to yield this many times an image's quota.
# A full scan is preferred if it costs less than this many times the blocks, and its quota is multiplied by the same.
_FULL_SCAN_FACTOR = 4
# A request is divided among _MIN_IMAGE_COUNT + requested_count // _NEGATIVES_PER_EXTRA_IMAGE images.
_MIN_IMAGE_COUNT = 200
_NEGATIVES_PER_EXTRA_IMAGE = 400
_EXTRA_CANDIDATE_COUNT = 2000  # hits tested against the labels, beyond the oversampled quota


@dataclass(frozen=True, eq=False)
class NegativeSamples(ScoredSamples):
    """Mined samples, with the locations from which they can be extracted again.

    Attributes
    ----------
    window_locations : (N, LOCATION_COLUMN_COUNT) int64 ndarray
        Mining pass, pyramid level index, and (x, y) of the patch's top-left corner in that level.
    """

    window_locations: np.ndarray


class MiningRequest(NamedTuple):
    """The parameters of one call to `HardNegativeMiner.mine_negatives`.

    Attributes
    ----------
    requested_count : int
        Maximum number of negatives to return.
    first_mining_pass : int
        Index of the pass to start at.
    acceptance : float
        Estimated fraction of background windows that pass the cascade. It determines how many blocks are scanned.
    min_stage_sum : float
        Windows with a lower final stage sum are skipped.
    coarse_stage_count : int
        Number of leading stages that the coarse scan evaluates.
    is_sparse : bool
        Whether to scan only every second window. Adjacent windows are similar, so fewer windows from more images are
        more informative.
    """

    requested_count: int
    first_mining_pass: int
    acceptance: float
    min_stage_sum: float = -math.inf
    coarse_stage_count: int = 0
    is_sparse: bool = False


class MiningResult(NamedTuple):
    """The result of a `MiningRequest`.

    Attributes
    ----------
    negatives : NegativeSamples
    next_mining_pass : int
        Index of the first unused pass.
    acceptance : float
        Fraction of the scanned windows that were false positives.
    """

    negatives: NegativeSamples
    next_mining_pass: int
    acceptance: float


class _MiningImage(NamedTuple):
    """The augmented background of one mining pass, with its pyramid and transformed labels."""

    context: ImageContext
    levels: list[PyramidLevel]
    labels: np.ndarray
    ignore: np.ndarray


class _PassResult(NamedTuple):
    """The negatives and window counts of one mining pass."""

    negatives: NegativeSamples
    false_positive_count: int  # extrapolated from the hits that were tested against the labels
    window_count: int


@lru_cache(maxsize=4)
def _get_image_order(seed: int, epoch: int, image_count: int) -> np.ndarray:
    """Return the permutation of the backgrounds for `epoch`."""
    return create_rng(seed, RandomStream.MINING_ORDER, epoch).permutation(image_count)


@dataclass(frozen=True, eq=False)
class HardNegativeMiner:
    """Collects the background windows that a cascade accepts.

    Attributes
    ----------
    images : sequence of TrainingImage
        The backgrounds. Windows that overlap their labels are excluded.
    layout : SampleLayout
    seed : int
    threads : int
    rotates_images : bool
        Whether successive epochs flip the images and rotate them by multiples of 90 degrees.
    augmenter : Augmenter or None
        Applied to the image of each pass.
    """

    images: Sequence[TrainingImage]
    layout: SampleLayout
    seed: int
    threads: int
    rotates_images: bool = True
    augmenter: Augmenter | None = None

    def mine_negatives(
        self, cascade: Cascade, request: MiningRequest, should_stop: Callable[[int, int], bool]
    ) -> MiningResult:
        """Collect false positives of `cascade`, with a quota per image so that they come from many images.

        Parameters
        ----------
        cascade : Cascade
        request : MiningRequest
        should_stop : callable
            Called after each pass as ``should_stop(negative_count, pass_count)``. Returns True to stop early.

        Returns
        -------
        MiningResult
            Has fewer than `request.requested_count` negatives if mining stopped early or ran `ORIENTATION_COUNT`
            passes per image.
        """
        model = self.layout.create_model(cascade)
        if request.is_sparse:
            model = replace(model, scanning=model.scanning.replace(min_dense_scale=NEVER_DENSE_SCALE))
        scanner = Scanner(cascade)
        image_count = min(len(self.images), _MIN_IMAGE_COUNT + request.requested_count // _NEGATIVES_PER_EXTRA_IMAGE)
        quota = ceil_div(request.requested_count, image_count)
        passes = range(request.first_mining_pass, request.first_mining_pass + ORIENTATION_COUNT * len(self.images))
        batches = []
        negative_count = false_positive_count = window_count = 0
        results = imap_threaded(
            lambda mining_pass: self._run_pass(model, scanner, mining_pass, quota, request), passes, self.threads
        )
        with closing(results):
            for result in results:
                batches.append(result.negatives[: request.requested_count - negative_count])
                negative_count += len(batches[-1])
                false_positive_count += result.false_positive_count
                window_count += result.window_count
                if should_stop(negative_count, len(batches)) or negative_count == request.requested_count:
                    break
        return MiningResult(
            NegativeSamples.concatenate(batches),
            request.first_mining_pass + len(batches),
            false_positive_count / max(window_count, 1),
        )

    def extract_samples(self, cascade: Cascade, window_locations: np.ndarray) -> np.ndarray:
        """Extract previously mined samples again, without scanning.

        Parameters
        ----------
        cascade : Cascade
            Determines the pyramid's geometry. It is not evaluated.
        window_locations : (N, LOCATION_COLUMN_COUNT) int ndarray
            See `NegativeSamples`.

        Returns
        -------
        (N, height, width) uint8 ndarray
        """
        model = self.layout.create_model(cascade)
        samples = self.layout.allocate_samples(len(window_locations))
        order = np.argsort(window_locations[:, MINING_PASS_COLUMN], kind="stable")
        indices_by_pass = np.split(order, np.flatnonzero(np.diff(window_locations[order, MINING_PASS_COLUMN])) + 1)

        def extract_pass(indices: np.ndarray) -> None:
            image = self._prepare_image(model, int(window_locations[indices[0], MINING_PASS_COLUMN]))
            samples[indices] = self._extract_windows(image, window_locations[indices])

        map_threaded(extract_pass, filter(len, indices_by_pass), self.threads)
        return samples

    def _prepare_image(self, model: Model, mining_pass: int) -> _MiningImage:
        """Read, augment and orient the background of `mining_pass`, and build its pyramid."""
        epoch, position = divmod(mining_pass, len(self.images))
        image = self.images[_get_image_order(self.seed, epoch, len(self.images))[position]]
        rng = create_rng(self.seed, RandomStream.MINING_AUGMENTATION, mining_pass)
        gray, boxes, ignore, min_box_size = image.read_pixels(), image.boxes, image.ignore, model.smallest_face
        if self.augmenter:
            gray, boxes, ignore, min_box_size = self.augmenter.augment_image(image, gray, rng)
        orientation = 1
        if self.rotates_images:
            # Upright people supply the hardest negatives, so images of upright objects are only mirrored.
            is_upright = len(image.boxes) and self.layout.rotation_policy.mode == "none"
            orientation += epoch % (EXIF_MIRRORED if is_upright else ORIENTATION_COUNT)
        labels = np.where(ignore[:, None], boxes, self.layout.compute_object_boxes(boxes))
        labels = orient_boxes(labels, gray.shape[::-1], orientation)
        context = ImageContext(_orient_image(gray, orientation))
        scale_phase = rng.random() if epoch else 0
        size_range = BoxSizeRange(min_size=min_box_size * model.scanning.scale_step**scale_phase)
        return _MiningImage(context, build_pyramid(model, context, size_range), labels, ignore)

    def _run_pass(
        self, model: Model, scanner: Scanner, mining_pass: int, quota: int, request: MiningRequest
    ) -> _PassResult:
        """Scan one background, or random blocks of it, and sample its quota of false positives."""
        image = self._prepare_image(model, mining_pass)
        rng = create_rng(self.seed, RandomStream.MINING_PASS, mining_pass)
        hits_per_block = max(request.acceptance, 1e-12) * (_BLOCK_COLUMNS * _BLOCK_ROWS)
        regions = _sample_blocks(image.levels, math.ceil(_OVERSAMPLING_FACTOR * quota / hits_per_block), rng)
        if not regions:
            regions = [
                (level_index, band)
                for level_index, level in enumerate(image.levels)
                for band in scanner.split_into_bands(level)
            ]
            quota *= _FULL_SCAN_FACTOR
        hits_by_region = [
            scanner.scan(region, model.cascade.stage_count, None, request.coarse_stage_count) for _, region in regions
        ]
        hits = ScanHits.concatenate(hits_by_region)
        level_indices = np.repeat(
            [level_index for level_index, _ in regions], [len(region_hits) for region_hits in hits_by_region]
        )
        locations = np.column_stack([np.full(len(hits), mining_pass), level_indices, hits.corners]).astype(np.int64)

        indices = np.lexsort((*hits.corners.T, level_indices))  # makes the result independent of the scan order
        indices = indices[hits.stage_sums[indices] >= request.min_stage_sum]
        candidates = indices[rng.permutation(len(indices))[: _OVERSAMPLING_FACTOR * quota + _EXTRA_CANDIDATE_COUNT]]
        false_positives = candidates[_is_background(model, image, locations[candidates])]
        selected = false_positives[:quota]
        samples = self._extract_windows(image, locations[selected])
        return _PassResult(
            NegativeSamples(samples, hits.stage_sums[selected], locations[selected]),
            false_positive_count=(
                round(len(hits) * len(false_positives) / len(candidates)) if len(candidates) else len(hits)
            ),
            window_count=sum(region.grid.columns * region.grid.rows for _, region in regions),
        )

    def _extract_windows(self, image: _MiningImage, locations: np.ndarray) -> np.ndarray:
        """Return the (N, height, width) samples at the window `locations` of `image`."""
        samples = self.layout.allocate_samples(len(locations))
        for level_index in np.unique(locations[:, LEVEL_COLUMN]):
            level = image.levels[level_index]
            is_in_level = locations[:, LEVEL_COLUMN] == level_index
            corners = np.ascontiguousarray(locations[is_in_level, CORNER_COLUMNS] - self.layout.family.padding)
            samples[is_in_level] = extract_patches(level.source, level.size, corners, self.layout.sample_size)
        return samples


def _orient_image(gray: np.ndarray, orientation: int) -> np.ndarray:
    """Flip and transpose `gray` according to the EXIF `orientation` (1 to 8)."""
    if orientation in EXIF_FLIPPED_X:
        gray = gray[:, ::-1]
    if orientation in EXIF_FLIPPED_Y:
        gray = gray[::-1]
    return np.ascontiguousarray(gray.T if orientation in EXIF_TRANSPOSED else gray)


def _is_background(model: Model, image: _MiningImage, locations: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the window `locations` that are valid negatives.

    A window on a labeled object is a negative if its position or scale is far off. One in an ignored region is not.
    """
    if not len(image.labels) or not len(locations):
        return np.ones(len(locations), bool)
    level_sizes = np.array([level.size for level in image.levels])[locations[:, LEVEL_COLUMN]]
    boxes = compute_image_boxes(model, image.context, level_sizes, locations[:, CORNER_COLUMNS])
    masks = []
    for batch in np.array_split(boxes, ceil_div(len(boxes) * len(image.labels), _MAX_PAIRS_PER_BATCH)):
        ignored_areas = compute_intersection_matrix(batch, image.labels[image.ignore]).max(axis=1, initial=0)
        ignored_fractions = ignored_areas / batch[:, 2:].prod(axis=1)
        label_ious = compute_iou_matrix(batch, image.labels).max(axis=1)
        masks.append((label_ious <= _MAX_LABEL_IOU) & (ignored_fractions < _MAX_IGNORED_FRACTION))
    return np.concatenate(masks)


def _sample_blocks(
    levels: list[PyramidLevel], block_count: int, rng: np.random.Generator
) -> list[tuple[int, PyramidLevel]]:
    """Return `block_count` distinct (level index, block) pairs, or none if a full scan would cost little more."""
    column_counts = [ceil_div(level.grid.columns, _BLOCK_COLUMNS) for level in levels]
    row_counts = [ceil_div(level.grid.rows, _BLOCK_ROWS) for level in levels]
    level_ends = np.cumsum(np.multiply(column_counts, row_counts))
    if not levels or _FULL_SCAN_FACTOR * block_count > level_ends[-1]:
        return []
    blocks = []
    for block_index in np.sort(rng.choice(level_ends[-1], block_count, replace=False)).tolist():
        level_index = int(np.searchsorted(level_ends, block_index, side="right"))
        row, column = divmod(int(level_ends[level_index]) - 1 - block_index, column_counts[level_index])
        subgrid = Grid(column * _BLOCK_COLUMNS, row * _BLOCK_ROWS, _BLOCK_COLUMNS, _BLOCK_ROWS)
        blocks.append((level_index, levels[level_index].select_subgrid(subgrid)))
    return blocks
