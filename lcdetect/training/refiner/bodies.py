"""Training of the bounding box regressor that predicts a person's body box from a head box."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.core.subjects import HEADS
from lcdetect.core.threads import imap_threaded
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.refinement import compute_box_deltas
from lcdetect.engine.refiner.features import FeatureExtractor
from lcdetect.model.refiner import MAX_DEPTH, CropConfig, RefinerConfig, RefinerModel
from lcdetect.training.data.augmentation import Augmenter
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.features.crops import CropFeatureSpace
from lcdetect.training.refiner.fitting import EMPTY_FOREST, ForestFitter, TrainingBudget, create_box_regression_tasks
from lcdetect.training.refiner.store import SampleStore, extract_feature_blocks
from lcdetect.training.seeds import RandomStream, create_rng

_REFINER_CONFIG = RefinerConfig(
    (CropConfig(10, 20, width=5.5, height=11, top_offset=1.5),),
    input_score_weight=1,
    min_raw_score=-1e6,
    min_center_distance=0,
    average_with_mirror=False,
)
_TRAINING_BUDGET = TrainingBudget(400, MAX_DEPTH, 0.1, 25_000, is_oblivious=True)
_AUGMENTATIONS_PER_IMAGE = 6
_JITTER_SIGMA = 0.1  # simulates the error in a refined head's position and log size


def fit_body_refiner(
    images: Sequence[TrainingImage],
    augmenter: Augmenter,
    seed: int,
    threads: int,
    report_progress: Callable[[str, float], None],
) -> RefinerModel:
    """Fit boosted trees that correct the fixed-proportion body box estimated from a head.

    Parameters
    ----------
    images : sequence of TrainingImage
        Each must have `body_boxes`, with NaN rows for heads without a labeled body.
    augmenter : Augmenter
    seed, threads : int
    report_progress : callable
        Receives a status line and the completed fraction.

    Returns
    -------
    RefinerModel
        With four box delta forests and an empty classifier.
    """

    def extract_examples(image_index: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the feature blocks and body box deltas of jittered heads, for each augmentation of one image."""
        image, rng = images[image_index], create_rng(seed, RandomStream.BODY_AUGMENTATION, image_index)
        assert image.body_boxes is not None
        has_body = ~np.isnan(image.body_boxes[:, 0])
        body_count = int(has_body.sum())
        # Append the bodies as ignored labels, so that the augmenter transforms them along with the heads.
        boxes = np.vstack([image.boxes[has_body], image.body_boxes[has_body]])
        image_with_bodies = replace(image, boxes=boxes, ignore=np.arange(2 * body_count) >= body_count)
        pixels, extractor = image.read_pixels(color=True), FeatureExtractor.from_config(_REFINER_CONFIG)
        batches = []
        for _ in range(_AUGMENTATIONS_PER_IMAGE):
            augmented = augmenter.augment_image(image_with_bodies, pixels, rng)
            heads, bodies = (box_group[~augmented.ignore[:body_count]] for box_group in np.split(augmented.labels, 2))
            jitter = rng.normal(0, _JITTER_SIGMA, (len(heads), 3))
            sizes = heads[:, 2:] * np.exp(jitter[:, 2:])
            heads = np.hstack(
                [compute_centers(heads) + compute_box_sizes(heads)[:, None] * jitter[:, :2] - sizes / 2, sizes]
            )
            blocks = extract_feature_blocks(
                extractor, _REFINER_CONFIG, ImageContext(augmented.pixels).get_crop_source(), heads
            )
            batches.append((blocks, compute_box_deltas(HEADS.estimate_body_boxes(heads), bodies)))
        return batches

    object_count = sum(
        int((~np.isnan(image.body_boxes[:, 0])).sum()) for image in images if image.body_boxes is not None
    )
    samples = SampleStore(_AUGMENTATIONS_PER_IMAGE * object_count, _REFINER_CONFIG.feature_count, threads)
    delta_batches = []
    for batches in imap_threaded(extract_examples, range(len(images)), threads):
        for blocks, box_deltas in batches:
            samples.add_samples(blocks, len(box_deltas))
            delta_batches.append(box_deltas)
        report_progress(f"{len(samples)} bodies", 0.0)
    tasks = create_box_regression_tasks(
        np.vstack(delta_batches), np.ones(len(samples)), _TRAINING_BUDGET, _REFINER_CONFIG.delta_unit, object_count
    )
    fitter = ForestFitter(
        samples, CropFeatureSpace(_REFINER_CONFIG, use_size_feature=False), threads, report_progress, None
    )
    rng = create_rng(seed, RandomStream.BODY_TREES)
    return RefinerModel(_REFINER_CONFIG, (EMPTY_FOREST,), tuple(fitter.fit(task, rng)[0] for task in tasks))
