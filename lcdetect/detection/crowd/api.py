"""The co-occurrence prior and the NMS variants (Geng and others, 2021) on a caller's arrays, with validation."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lcdetect.core.detection_fields import convert_array, convert_boxes
from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.validation import validate_record
from lcdetect.detection.crowd.density import to_density_map
from lcdetect.detection.crowd.prior import CooccurrenceConfig, apply_cooccurrence_prior
from lcdetect.detection.suppression import DEFAULT_SOFT_NMS_DELTA, SuppressionRule, get_suppression_rule, suppress_boxes

ScoredBoxes = tuple[np.ndarray, np.ndarray]
ImageSize = tuple[int, ...]


def _validate_scored_boxes(boxes: ArrayLike, scores: ArrayLike) -> ScoredBoxes:
    """Convert to (N, 4) boxes and (N,) float64 scores in 0..1, or raise DataError."""
    boxes = convert_boxes("boxes", boxes)
    scores = convert_array("scores", scores, np.float64).ravel()
    if len(scores) != len(boxes):
        raise DataError(f"there are {len(boxes)} boxes but {len(scores)} scores")
    if (is_invalid := ~((scores >= 0) & (scores <= 1))).any():
        raise DataError(f"scores[{is_invalid.argmax()}] is {scores[is_invalid.argmax()]}, not a number in 0..1")
    return boxes, scores


def _suppress_by_rule(boxes: ArrayLike, scores: ArrayLike, rule: SuppressionRule) -> ScoredBoxes:
    """Validate `boxes` and `scores`, and return the boxes that `rule` keeps with their new scores, as `s3nms` does."""
    boxes, scores = _validate_scored_boxes(boxes, scores)
    kept_indices, scores = suppress_boxes(boxes, scores, rule)
    return boxes[kept_indices], scores


def suppress_by_rule_name(boxes: ArrayLike, scores: ArrayLike, rule_name: str) -> ScoredBoxes:
    """Suppress (N, 4) `boxes` with (N,) `scores` by `rule_name`: "nms", "soft-nms" or "s3nms".

    The arrays and the result are as in `s3nms`.
    """
    return _suppress_by_rule(boxes, scores, get_suppression_rule(rule_name))


def nms(boxes: ArrayLike, scores: ArrayLike, iou_limit: float = 0.3) -> ScoredBoxes:
    """Remove every box whose IoU with a kept, higher-scoring box reaches `iou_limit`. Arrays are as in `s3nms`."""
    return _suppress_by_rule(boxes, scores, SuppressionRule(iou_limit))


def soft_nms(boxes: ArrayLike, scores: ArrayLike, delta: float = DEFAULT_SOFT_NMS_DELTA) -> ScoredBoxes:
    """Apply Gaussian Soft-NMS: multiply each score by exp(-IoU ** 2 / `delta`) per higher-scoring box.

    No box is removed. The arrays and the result are as in `s3nms`.
    """
    return _suppress_by_rule(boxes, scores, SuppressionRule(iou_limit=0, score_limit=0, delta=delta))


def s3nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_limit: float = 0.3,
    score_limit: float = 0.5,
    consistency_limit: float = 0.9,
    delta: float = DEFAULT_SOFT_NMS_DELTA,
) -> ScoredBoxes:
    """Apply score-size-specific NMS (Geng and others, 2021, algorithm 2).

    Parameters
    ----------
    boxes : array_like of shape (N, 4)
        x, y, w, h.
    scores : array_like of shape (N,)
        In 0..1.
    iou_limit, consistency_limit : float
        A box is suppressed if its IoU, or intersection over the smaller area, with a better box reaches the limit.
    score_limit : float
        A suppressed box is removed if its score is below this.
    delta : float
        Otherwise its score is multiplied by exp(-IoU ** 2 / delta), as in Soft-NMS.

    Returns
    -------
    boxes, scores : ndarray of shapes (K, 4) and (K,), float64
        In descending order of the new scores.
    """
    return _suppress_by_rule(boxes, scores, SuppressionRule(iou_limit, consistency_limit, score_limit, delta))


def cooccurrence(
    boxes: ArrayLike, scores: ArrayLike, density: ArrayLike, size: ImageSize | None = None, **choices: Any
) -> ScoredBoxes:
    """In dense regions, raise the scores of boxes whose size matches the confident boxes nearby (algorithm 1).

    Parameters
    ----------
    boxes : array_like of shape (N, 4)
        x, y, w, h.
    scores : array_like of shape (N,)
        In 0..1.
    density : array_like of shape (rows, columns)
        A map that sums to the number of faces. It is stretched over the image.
    size : (width, height), optional
        Of the image. Defaults to the map's.
    **choices
        Fields of `CooccurrenceConfig`.

    Returns
    -------
    boxes, scores : ndarray of shapes (N, 4) and (N,), float64
        In the input's order.
    """
    boxes, scores = _validate_scored_boxes(boxes, scores)
    density = to_density_map(density)
    if size is not None and not (len(size) == 2 and min(size) > 0):
        raise UsageError(f"size={size} must be the image's (width, height), both positive")
    try:
        config = validate_record(CooccurrenceConfig(**choices).to_dict(), CooccurrenceConfig)
    except DataError as error:
        raise UsageError(f"invalid co-occurrence parameter: {error}") from error
    return boxes, apply_cooccurrence_prior(boxes, scores, density, size or density.shape[::-1], config)


def refine(
    boxes: ArrayLike, scores: ArrayLike, density: ArrayLike, size: ImageSize | None = None, merge: str = "s3nms"
) -> ScoredBoxes:
    """Apply `cooccurrence`, then the suppression rule `merge`: "nms", "soft-nms" or "s3nms".

    The other parameters are those of `cooccurrence`. Return the kept (K, 4) boxes and their (K,) new scores, in
    descending order of score.
    """
    return suppress_by_rule_name(*cooccurrence(boxes, scores, density, size), merge)
