"""Cost-based selection of the default threshold: recall against the false positive rate on unrelated images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from lcdetect.core.threads import map_threaded
from lcdetect.detection.detector import Detector
from lcdetect.evaluation.matching import FALSE_POSITIVE, match_detections
from lcdetect.evaluation.rules import OVERLAP_RULE
from lcdetect.model.model import Model
from lcdetect.training.data.training_image import TrainingImage

_MAX_IMAGES = 40
_MAX_THRESHOLD = 0.9
_FALSE_POSITIVE_COST = 12  # cost of a detection in an unrelated image, relative to one error in a labeled image
_ACCEPTABLE_FALSE_POSITIVE_RATE = 0.04  # fraction of unrelated images with a detection; lower rates gain nothing
_TYPICAL_IMAGE_PIXELS = 500 * 375
_MAX_NEGATIVES_PER_IMAGE = 5  # Above this, one high-scoring synthetic negative would determine the threshold.
_MIN_RETAINED_FRACTION = 1 / 3  # of the true positives at the initial threshold
_RECALL_LOSS_PER_LOGIT = 0.06  # assumed fraction of true positives lost, which a few images may not reveal
_TRAINING_OPTIMISM_LOGITS = 2.5  # amount by which training objects outscore new objects
_SMOOTHING_LOGITS = 0.3  # scale of the logistic kernel around each score, needed because scores are few


@dataclass(frozen=True, eq=False)
class FalsePositiveProfile:
    """A model's false positive rate on unrelated images as a function of the threshold.

    Attributes
    ----------
    max_scores : (N,) ndarray of float
        Highest detection score in each synthetic negative, or 0 if it has no detections.
    negatives_per_image : float
        Number of synthetic negatives whose total area equals that of a typical image.
    """

    max_scores: np.ndarray
    negatives_per_image: float

    @classmethod
    def from_model(
        cls, model: Model, synthetic_negatives: Sequence[TrainingImage], scale: float, threads: int
    ) -> "FalsePositiveProfile":
        """Run `model` on `synthetic_negatives`. Both are at `scale` times the resolution of the user's images."""
        pipeline = Detector(model, threads=1).build_pipeline()

        def compute_score_and_area(image: TrainingImage) -> tuple[float, float]:
            pixels = image.read_pixels(color=True)
            return pipeline.run(pixels).scores.max(initial=0), math.prod(pixels.shape[:2]) / scale**2

        scores, areas = np.array(map_threaded(compute_score_and_area, synthetic_negatives, threads)).T
        return cls(scores, float(np.clip(_TYPICAL_IMAGE_PIXELS / areas.mean(), 1, _MAX_NEGATIVES_PER_IMAGE)))

    def compute_rates(self, thresholds: np.ndarray) -> np.ndarray:
        """Estimate the fraction of unrelated images with at least one detection, at each of the (T,) `thresholds`."""
        rates_per_negative = _count_scores_above(self.max_scores, thresholds) / len(self.max_scores)
        return 1 - (1 - rates_per_negative) ** self.negatives_per_image

    def find_threshold(self, max_rate: float) -> float:
        """Return the lowest threshold, in steps of 0.01, whose rate is at most `max_rate`, or 0.99 if there is none."""
        thresholds = np.arange(1, 100) / 100
        return float(thresholds[self.compute_rates(thresholds) <= max_rate].min(initial=thresholds[-1]))


def _count_scores_above(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Count the `scores` above each threshold, with a sigmoid in logit space instead of a step."""
    return expit((logit(scores)[:, None] - logit(thresholds)) / _SMOOTHING_LOGITS).sum(axis=0)


def raise_threshold_for_false_positive_rate(
    model: Model,
    labeled_images: Sequence[TrainingImage],
    is_held_out: bool,
    profile: FalsePositiveProfile,
    threads: int,
) -> Model:
    """Raise the default threshold to minimize the errors on labeled images plus the cost of unrelated detections.

    With one object per image, a low false positive rate dominates the cost. With dozens, the lost recall does.

    Parameters
    ----------
    model : Model
        Calibrated model.
    labeled_images : sequence of TrainingImage
        Images on which errors are counted. At most `_MAX_IMAGES` evenly spaced ones are used.
    is_held_out : bool
        Whether the images are real (not composited) and were not used for training. If not, the scores of true
        positives are lowered by `_TRAINING_OPTIMISM_LOGITS`.
    profile : FalsePositiveProfile
        The model's false positive rate on unrelated images.
    threads : int
        Number of worker threads.

    Returns
    -------
    Model
        Copy of `model` with the new threshold, which is at most `_MAX_THRESHOLD`.
    """
    pipeline = Detector(model, threads=1).build_pipeline()
    images = labeled_images[:: 1 + len(labeled_images) // _MAX_IMAGES]

    def split_scores(image: TrainingImage) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores of the true positives and of the false positives in `image`."""
        detections = pipeline.run(image.read_pixels(color=True))
        matches = match_detections(detections.boxes, detections.scores, image.boxes, image.ignore, OVERLAP_RULE)
        return matches.scores[matches.label_indices >= 0], matches.scores[matches.label_indices == FALSE_POSITIVE]

    true_scores, false_scores = map(np.concatenate, zip(*map_threaded(split_scores, images, threads), strict=True))
    thresholds = np.arange(model.calibration.threshold, _MAX_THRESHOLD + 0.005, 0.01)
    true_positive_counts = _count_scores_above(
        true_scores if is_held_out else expit(logit(true_scores) - _TRAINING_OPTIMISM_LOGITS), thresholds
    )
    costs = (_count_scores_above(false_scores, thresholds) - true_positive_counts) / len(images)
    costs += _FALSE_POSITIVE_COST * np.maximum(profile.compute_rates(thresholds), _ACCEPTABLE_FALSE_POSITIVE_RATE)
    costs += _RECALL_LOSS_PER_LOGIT * true_positive_counts[0] / len(images) * logit(thresholds)
    costs[true_positive_counts < _MIN_RETAINED_FRACTION * true_positive_counts[0]] = np.inf
    return replace(model, calibration=model.calibration.replace(threshold=round(float(thresholds[costs.argmin()]), 2)))
