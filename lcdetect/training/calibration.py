"""Platt scaling: a logistic fit from raw detection scores to probabilities, on held-out images."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from lcdetect.core.threads import map_threaded
from lcdetect.detection.bodies import EstimateBodyBoxes
from lcdetect.detection.crowd.rescan import RescanCrowd
from lcdetect.detection.detector import Detector
from lcdetect.detection.size_smoothing import SmoothBoxSizes
from lcdetect.detection.steps import CalibrateScores, compute_log_scales
from lcdetect.evaluation.matching import FALSE_POSITIVE, IGNORED, MatchedFrame, match_detections
from lcdetect.evaluation.rules import FACE_RULE, OVERLAP_RULE
from lcdetect.model.model import Calibration, Model
from lcdetect.training.data.training_image import TrainingImage

_MAX_IMAGES = 400
_MIN_DETECTIONS_PER_OUTCOME = 10  # true positives, and likewise false positives
_THRESHOLD_RANGE = (0.2, 0.5)  # Within this range, the default threshold gives one false positive per image.
_SLOPE_RANGE = (0.05, 20)
_SIZE_SLOPE_RANGE = (0, 0.5)  # Capped because still images favor large faces more than surveillance video does.
_BIAS_RANGE = (-1000, 1000)
_SIZE_SLOPE_PENALTY = 4  # L2 regularization weight


def fit_calibration(
    model: Model, images: Sequence[TrainingImage], use_size_prior: bool, size_slope: float | None, threads: int
) -> Calibration | None:
    """Fit ``logit = slope * raw_score + size_slope * log_scale + bias``, and select the default threshold.

    Parameters
    ----------
    model : Model
        Model to calibrate. Its current calibration is not applied.
    images : sequence of TrainingImage
        Labeled images that were not used for training. The first `_MAX_IMAGES` are used.
    use_size_prior : bool
        Fit `size_slope`, so that a large window gets a higher probability than a small one with the same raw score.
    size_slope : float or None
        Fixed value of `size_slope`, in logits per unit of log scale. Overrides `use_size_prior`.
    threads : int
        Number of worker threads.

    Returns
    -------
    Calibration or None
        None if there are too few true positives or too few false positives.
    """
    images = images[:_MAX_IMAGES]
    pipeline = (
        Detector(model, threads=1)
        .build_pipeline()
        .exclude_steps(CalibrateScores, SmoothBoxSizes, RescanCrowd, EstimateBodyBoxes)
    )

    def match_image(image: TrainingImage) -> MatchedFrame:
        detections = pipeline.run(image.read_pixels(color=pipeline.needs_color))
        matches = match_detections(
            detections.boxes, detections.scores, image.boxes, image.ignore, OVERLAP_RULE if model.objects else FACE_RULE
        )
        if detections.classes is not None:  # Detections are already sorted by score, so they align with `matches`.
            is_misclassified = (matches.label_indices >= 0) & (
                detections.classes != np.append(image.class_names, "")[matches.label_indices.clip(-1)]
            )
            matches.label_indices[is_misclassified] = FALSE_POSITIVE
        return matches

    frames = map_threaded(match_image, images, threads)
    label_indices = np.concatenate([np.empty(0), *(frame.label_indices for frame in frames)])
    is_counted = label_indices != IGNORED
    is_true_positive = label_indices[is_counted] >= 0
    if min(is_true_positive.sum(), (~is_true_positive).sum()) < _MIN_DETECTIONS_PER_OUTCOME:
        return None
    raw_scores = np.concatenate([frame.scores for frame in frames])[is_counted]
    boxes = np.concatenate([frame.boxes for frame in frames])[is_counted]
    log_scales = compute_log_scales(model, boxes) if use_size_prior or size_slope else np.zeros(len(boxes))
    signs = np.where(is_true_positive, 1, -1)

    def compute_logits(slope: float, size_slope: float, bias: float) -> np.ndarray:
        return slope * raw_scores + size_slope * log_scales + bias

    def compute_loss(weights: np.ndarray) -> float:
        """Return the logistic loss plus L2 penalties toward slope 1 and size slope 0."""
        slope, size_slope, _ = weights
        logistic_loss = np.logaddexp(0, -signs * compute_logits(*weights)).sum()
        return logistic_loss + (slope - 1) ** 2 + _SIZE_SLOPE_PENALTY * size_slope**2

    size_slope_range = _SIZE_SLOPE_RANGE if size_slope is None else (size_slope, size_slope)
    solution = minimize(compute_loss, [1.0, 0.0, 0.0], bounds=[_SLOPE_RANGE, size_slope_range, _BIAS_RANGE])
    slope, size_slope, bias = (round(float(weight), 3) for weight in solution.x)
    false_positive_scores = np.sort(expit(compute_logits(slope, size_slope, bias)[~is_true_positive]))
    threshold = false_positive_scores[-min(len(images), len(false_positive_scores))]
    return Calibration(slope, size_slope, bias, threshold=round(float(np.clip(threshold, *_THRESHOLD_RANGE)), 2))
