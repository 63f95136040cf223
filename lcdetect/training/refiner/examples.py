"""Hard example mining for a refiner: the candidate boxes that the model so far produces on augmented images.

There are more candidates than fit in memory, so each is kept with probability ``min(1, sampling_rate * importance)``.
A positive has importance 1, and a negative's importance is the probability that the model so far assigns to it.
Under strong augmentation, the total importance of each image is limited.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.core.detections import Detections
from lcdetect.core.threads import imap_threaded, map_threaded
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.pipeline import Pipeline
from lcdetect.detection.pyramid import BoxSizeRange
from lcdetect.engine.refiner.features import FeatureExtractor
from lcdetect.engine.scratch import ScratchPool
from lcdetect.model.refiner import RefinerConfig
from lcdetect.training.data.augmentation import AugmentedImage, Augmenter
from lcdetect.training.data.object_augmentation import ObjectAugmenter
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.refiner.store import SampleStore, extract_feature_blocks
from lcdetect.training.refiner.targets import LOOSE_CRITERION, MatchCriterion, Targets, assign_targets
from lcdetect.training.seeds import RandomStream, create_rng

_MAX_AUGMENTATIONS_PER_PASS = 4
_MAX_PILOT_PASSES = 1000
_TARGET_FILL_FRACTION = 0.95
_REGRESSION_ONLY_IMPORTANCE = 0.4  # for a candidate that has a box target but is neither positive nor negative
_MIN_IMPORTANCE = 0.02
_WRONG_SIZE_PROBABILITY = 0.3  # that a jittered box covers only part of an object, or much of its surroundings
_WRONG_SIZE_LOG_RANGE = (0.42, 0.85)  # range of such a box's abs(log(size ratio))
_JITTERED_BOXES_PER_LABEL = 5
_MAX_JITTERED_BOXES_PER_IMAGE = 25
# Heads of this multiple of the minimum box size are rare under strong augmentation, so they get jittered boxes too.
_MIN_LARGE_BOX_RATIO = 2
_JITTER_SIGMAS = (0.14, 0.09)  # for the first refiner and the later ones, relative to the label's size
_JITTERED_BOX_IMPORTANCE = 0.3
_MAX_IMPORTANCE_PER_IMAGE = 60  # keeps a few crowded images from dominating
_BISECTION_ITERATIONS = 30
_CASCADE_LOGIT_OFFSET = 3  # A refiner's raw scores are logits, but the cascade's start at 0.


class RefinerExamples(NamedTuple):
    """The targets and metadata of the samples in a `SampleStore`, with one row per sample.

    Attributes
    ----------
    signs, has_box_target, box_deltas : ndarray
        As in `Targets`.
    class_names : ndarray of str
        Class of the best-matching label, or "" if there is none.
    box_sizes : ndarray
        ``sqrt(width * height)`` of the candidate, in pixels.
    has_approximate_box, unlabeled_fractions : ndarray
        Properties of the sample's `TrainingImage`.
    """

    signs: np.ndarray
    has_box_target: np.ndarray
    box_deltas: np.ndarray
    class_names: np.ndarray
    box_sizes: np.ndarray
    has_approximate_box: np.ndarray
    unlabeled_fractions: np.ndarray


class _Candidates(NamedTuple):
    """The candidate boxes of one augmented image, before sampling."""

    image_context: ImageContext
    boxes: np.ndarray  # (N, 4) as (x, y, w, h) in the augmented image
    targets: Targets
    importance: np.ndarray  # (N,), as the module docstring defines it
    random_draws: np.ndarray  # uniform in [0, 1), compared with the sampling probability


@dataclass(frozen=True, eq=False)
class ExampleCollector:
    """Runs a detection pipeline on augmented training images, and samples its candidates as examples.

    A *mining pass* decodes one image and scans a few augmentations of it.

    Attributes
    ----------
    images_with_counts : sequence of (TrainingImage, int)
        Each image with its number of augmentations.
    pipeline : Pipeline
        The model so far. Its detections must have raw scores.
    augmenter : Augmenter or ObjectAugmenter
    match_criterion : MatchCriterion
        For images with exact boxes. The others use LOOSE_CRITERION.
    seed : tuple of int
        The run's seed and the refiner's index.
    threads : int
    adds_jittered_boxes : bool
        Whether to add randomly perturbed label boxes. A cascade overfits a small dataset, so its own candidates are
        unrealistically accurate.
    """

    images_with_counts: Sequence[tuple[TrainingImage, int]]
    pipeline: Pipeline
    augmenter: Augmenter | ObjectAugmenter
    match_criterion: MatchCriterion
    seed: tuple[int, int]
    threads: int
    adds_jittered_boxes: bool

    def collect_examples(
        self, config: RefinerConfig, capacity: int, report_progress: Callable[[str, float], None]
    ) -> tuple[SampleStore, RefinerExamples]:
        """Run all mining passes in random order, and store the features of a sample of the candidates.

        Parameters
        ----------
        config : RefinerConfig
            Defines the features.
        capacity : int
            Maximum number of examples. Positives and hard negatives are preferred.
        report_progress : callable
            Receives a status line and the completed fraction.

        Returns
        -------
        samples : SampleStore
        examples : RefinerExamples
        """
        seed, refiner_index = self.seed
        pass_order = (
            create_rng(seed, RandomStream.REFINER_ORDER, refiner_index).permutation(len(self._mining_passes)).tolist()
        )
        sampling_rate = self._estimate_sampling_rate(pass_order, capacity)
        extractor_pool = ScratchPool(lambda: FeatureExtractor.from_config(config))

        def sample_examples(image: TrainingImage, candidates: _Candidates) -> tuple[np.ndarray, RefinerExamples]:
            """Draw the importance sample of `candidates`, and return its feature blocks and its examples."""
            is_kept = candidates.random_draws < sampling_rate * candidates.importance
            boxes = candidates.boxes[is_kept]
            with extractor_pool.acquire() as extractor:
                blocks = extract_feature_blocks(extractor, config, candidates.image_context.get_crop_source(), boxes)
            has_approximate_box = np.full(len(boxes), image.has_approximate_boxes)
            unlabeled_fractions = np.full(len(boxes), image.unlabeled_fraction)
            signs, has_box_target, box_deltas, label_indices = (column[is_kept] for column in candidates.targets)
            class_names = np.append(image.class_names, "")[label_indices]
            return blocks, RefinerExamples(
                signs,
                has_box_target,
                box_deltas,
                class_names,
                compute_box_sizes(boxes),
                has_approximate_box,
                unlabeled_fractions,
            )

        def run_mining_pass(mining_pass: int) -> list[tuple[np.ndarray, RefinerExamples]]:
            """Return the result of `sample_examples` for each augmentation of the pass with index `mining_pass`."""
            return [
                sample_examples(self._mining_passes[mining_pass][0], candidates)
                for candidates in self._generate_candidates(mining_pass)
            ]

        samples = SampleStore(capacity, config.feature_count, self.threads)
        batches = []
        total_image_count = sum(augmentation_count for _, augmentation_count in self.images_with_counts)
        with closing(imap_threaded(run_mining_pass, pass_order, self.threads)) as pass_results:
            for blocks, examples in chain.from_iterable(pass_results):
                if samples.add_samples(blocks, len(examples.signs)):
                    batches.append(examples)
                report_progress(
                    f"{len(samples)} candidates from {len(batches)} of {total_image_count} augmented images",
                    len(batches) / total_image_count,
                )
        return samples, RefinerExamples(*map(np.concatenate, zip(*batches, strict=True)))

    @cached_property
    def _mining_passes(self) -> list[tuple[TrainingImage, int]]:
        """The image and the number of augmentations of each mining pass."""
        return [
            (image, min(_MAX_AUGMENTATIONS_PER_PASS, augmentation_count - start))
            for image, augmentation_count in self.images_with_counts
            for start in range(0, augmentation_count, _MAX_AUGMENTATIONS_PER_PASS)
        ]

    def _estimate_sampling_rate(self, pass_order: list[int], capacity: int) -> float:
        """Find by bisection the sampling rate at which the expected number of examples nearly fills `capacity`.

        The estimate uses the first augmentation of a pilot subset of the passes.
        """
        pilot_passes = pass_order[: min(_MAX_PILOT_PASSES, len(pass_order) // 8 + 1)]
        pilot_importances = map_threaded(
            lambda mining_pass: next(self._generate_candidates(mining_pass)).importance, pilot_passes, self.threads
        )
        importance = np.concatenate(pilot_importances)
        augmentation_counts = np.repeat(
            [self._mining_passes[mining_pass][1] for mining_pass in pilot_passes], list(map(len, pilot_importances))
        )
        pilot_capacity = _TARGET_FILL_FRACTION * capacity * len(pilot_passes) / len(pass_order)
        low = 0.0
        high = 1 / _MIN_IMPORTANCE
        for _ in range(_BISECTION_ITERATIONS):
            middle = (low + high) / 2
            if (augmentation_counts * np.minimum(middle * importance, 1)).sum() > pilot_capacity:
                high = middle
            else:
                low = middle
        return high

    @property
    def mining_pass_count(self) -> int:
        """The number of mining passes that cover all augmentations."""
        return len(self._mining_passes)

    def scan_augmented_images(
        self, mining_pass: int
    ) -> Iterator[tuple[TrainingImage, AugmentedImage, ImageContext, Detections]]:
        """Run the pipeline on each augmentation of the pass with index `mining_pass`, deterministically.

        Yields
        ------
        image : TrainingImage
        augmented : AugmentedImage
        image_context : ImageContext
            Holds the augmented pixels.
        detections : Detections
            In the augmented image's coordinates.
        """
        rng = create_rng(self.seed[0], RandomStream.REFINER_AUGMENTATION, self.seed[1], mining_pass)
        image, augmentation_count = self._mining_passes[mining_pass]
        pixels = image.read_with_random_background(rng)
        for _ in range(augmentation_count):
            augmented = self.augmenter.augment_image(image, pixels, rng)
            pipeline, image_context = self.pipeline, ImageContext(augmented.pixels)
            if self.augmenter.is_strong:
                pipeline = replace(
                    pipeline, proposer=replace(pipeline.proposer, size_range=BoxSizeRange(augmented.min_box_size))
                )
            yield image, augmented, image_context, pipeline.apply_steps(pipeline.proposer(image_context), image_context)

    def _generate_candidates(self, mining_pass: int) -> Iterator[_Candidates]:
        """Yield the candidates of each augmented image of `mining_pass`."""
        rng = create_rng(self.seed[0], RandomStream.REFINER_SAMPLING, self.seed[1], mining_pass)
        return (self._create_candidates(*scan_result, rng) for scan_result in self.scan_augmented_images(mining_pass))

    def _create_candidates(
        self,
        image: TrainingImage,
        augmented: AugmentedImage,
        image_context: ImageContext,
        detections: Detections,
        rng: np.random.Generator,
    ) -> _Candidates:
        """Add jittered boxes to `detections` where needed, and assign every box its targets and importance."""
        _, refiner_index = self.seed
        ignore = augmented.ignore
        boxes = detections.boxes
        hardness = expit(detections.scores if refiner_index else detections.scores - _CASCADE_LOGIT_OFFSET)
        if self.adds_jittered_boxes or (self.augmenter.is_strong and not image.has_approximate_boxes):
            needs_jitter = self.adds_jittered_boxes | (
                compute_box_sizes(augmented.labels) >= _MIN_LARGE_BOX_RATIO * self.augmenter.min_box_size
            )
            jittered_boxes = _create_jittered_boxes(
                augmented.labels[~ignore & needs_jitter], image_context.size, refiner_index, rng
            )
            boxes = np.concatenate([boxes, jittered_boxes])
            hardness = np.append(hardness, np.full(len(jittered_boxes), _JITTERED_BOX_IMPORTANCE))
        labels, ignore = (augmented.labels[:0], ignore[:0]) if image.has_distractors else (augmented.labels, ignore)
        targets = assign_targets(
            boxes, labels, ignore, LOOSE_CRITERION if image.has_approximate_boxes else self.match_criterion
        )
        importance = np.select(
            [targets.signs > 0, targets.signs < 0, targets.has_box_target],
            [1, np.maximum(hardness, _MIN_IMPORTANCE), _REGRESSION_ONLY_IMPORTANCE],
        )
        if self.augmenter.is_strong:
            importance *= _MAX_IMPORTANCE_PER_IMAGE / max(importance.sum(), _MAX_IMPORTANCE_PER_IMAGE)
        return _Candidates(image_context, boxes, targets, importance, rng.random(len(boxes)))


def _create_jittered_boxes(
    labels: np.ndarray, image_size: tuple[int, int], refiner_index: int, rng: np.random.Generator
) -> np.ndarray:
    """Return up to _MAX_JITTERED_BOXES_PER_IMAGE randomly shifted and scaled copies of `labels`.

    Boxes are (N, 4) as (x, y, w, h). Labels with a center outside `image_size`, (width, height), are skipped. Refiners
    after the first get less jitter, since their input boxes have already been regressed.
    """
    labels = labels[((compute_centers(labels) > 0) & (compute_centers(labels) < image_size)).all(axis=1)]
    labels = rng.permutation(labels.repeat(_JITTERED_BOXES_PER_LABEL, axis=0))[:_MAX_JITTERED_BOXES_PER_IMAGE]
    sigma = _JITTER_SIGMAS[min(refiner_index, 1)]
    jitter = rng.normal(0, sigma, (len(labels), 3)) * rng.choice((0.5, 1, 2), (len(labels), 1))  # dx, dy, log scale
    has_wrong_size = rng.random(len(labels)) < _WRONG_SIZE_PROBABILITY
    log_ratios = rng.uniform(*_WRONG_SIZE_LOG_RANGE, has_wrong_size.sum())
    jitter[has_wrong_size, 2] = log_ratios * rng.choice((-1, 1), has_wrong_size.sum())
    sizes = labels[:, 2:] * np.exp(jitter[:, 2:])
    return np.hstack([compute_centers(labels) + labels[:, 2:] * jitter[:, :2] - sizes / 2, sizes])
