"""Training of the context forest, which rescores a detection from its neighbors by boosting on its raw score."""

from itertools import islice

import numpy as np

from lcdetect.core.threads import map_threaded
from lcdetect.detection.neighbor_rescoring import extract_context_features, to_feature_blocks
from lcdetect.engine.trees import LANES
from lcdetect.evaluation.matching import IGNORED, match_detections
from lcdetect.model.refiner import CONTEXT_FEATURE_COUNT, CONTEXT_LEAF_UNIT, Forest
from lcdetect.training.boosting.booster import Booster
from lcdetect.training.boosting.losses import PositiveUnlabeledLoss
from lcdetect.training.boosting.trees import TreeGrower
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.features.pairs import PixelPairSpace, allocate_pixel_table
from lcdetect.training.refiner.examples import ExampleCollector
from lcdetect.training.refiner.fitting import to_forest

_TREE_COUNT = 200
_DEPTH = 4
_SHRINKAGE = 0.1
_CANDIDATE_COUNT = 16
_REGULARIZATION = 30.0
_MIN_RAW_SCORE = -5  # Detections with lower scores are never reported.
_MAX_WEIGHT_PER_IMAGE = 20  # limits the total weight of a crowded image's detections


class _ContextFeatureSpace(PixelPairSpace):
    """The `FeatureSpace` of the context features, each of which is tested as a single pixel."""

    def sample_features(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return (count, 2) pixel pairs, cycling through a random permutation of all context features.

        The second pixel of each pair is pixel 0, which is always zero.
        """
        return np.column_stack([np.resize(1 + rng.permutation(CONTEXT_FEATURE_COUNT), count), np.zeros(count, int)])

    def perturb_features(self, rng: np.random.Generator, features: np.ndarray) -> np.ndarray:
        """Return only the first of `features`, unchanged: context features have no neighbors to search."""
        return features[:1]


def fit_context_forest(collector: ExampleCollector, rng: np.random.Generator) -> Forest:
    """Fit oblivious trees whose sum is added to each detection's raw score.

    Parameters
    ----------
    collector : ExampleCollector
        Its pipeline supplies the detections and the raw scores from which boosting starts.
    rng : Generator

    Returns
    -------
    Forest
        With leaves in units of CONTEXT_LEAF_UNIT.
    """

    def extract_examples(mining_pass: int) -> list[np.ndarray]:
        """Return the result of `_create_example_rows` for each augmented image of the pass with index `mining_pass`."""
        batches = []
        for image, augmented, _, detections in collector.scan_augmented_images(mining_pass):
            detections = detections.sort_by_score()
            label_indices = match_detections(
                detections.boxes, detections.scores, augmented.labels, augmented.ignore
            ).label_indices
            features = (
                to_feature_blocks(extract_context_features(detections))
                .transpose(0, 2, 1)
                .reshape(-1, 1 + CONTEXT_FEATURE_COUNT)[: len(detections)]
            )
            is_kept = (label_indices != IGNORED) & (detections.scores > _MIN_RAW_SCORE)
            is_positive = (label_indices >= 0) & (not image.has_distractors)
            batches.append(
                _create_example_rows(image, features[is_kept], detections.scores[is_kept], is_positive[is_kept])
            )
        return batches

    batches_by_pass = map_threaded(extract_examples, range(collector.mining_pass_count), collector.threads)
    raw_scores, signs, weights, unlabeled_fractions, *features = np.vstack(
        [rows for batches in batches_by_pass for rows in batches]
    ).T
    table = allocate_pixel_table(len(features), len(signs) + LANES)
    table[:, : len(signs)] = features
    grower = TreeGrower(_ContextFeatureSpace(), _CANDIDATE_COUNT, _DEPTH, _REGULARIZATION, threads=1, is_oblivious=True)
    loss = PositiveUnlabeledLoss(signs, weights, unlabeled_fractions)
    trees = Booster(grower, _SHRINKAGE, CONTEXT_LEAF_UNIT).generate_trees(table, loss, raw_scores.copy(), rng)
    return to_forest(list(islice(trees, _TREE_COUNT)), CONTEXT_LEAF_UNIT)


def _create_example_rows(
    image: TrainingImage, features: np.ndarray, raw_scores: np.ndarray, is_positive: np.ndarray
) -> np.ndarray:
    """Return one row per detection: raw score, sign, weight, unlabeled fraction, and then its features.

    `features` has shape (N, F) and the result (N, 4 + F). The sign is +1 where `is_positive`, and otherwise -1. The
    weights of one image sum to at most _MAX_WEIGHT_PER_IMAGE.
    """
    weight = _MAX_WEIGHT_PER_IMAGE / max(len(raw_scores), _MAX_WEIGHT_PER_IMAGE)
    image_columns = np.broadcast_to((weight, image.unlabeled_fraction), (len(raw_scores), 2))
    return np.column_stack([raw_scores, np.where(is_positive, 1, -1), image_columns, features])
