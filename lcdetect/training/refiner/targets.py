"""Target assignment: each candidate's class sign and box regression target, from the ground-truth boxes.

Boxes are rows (x, y, width, height) in pixels. A box's size is ``sqrt(width * height)``.
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.spatial.distance import cdist

from lcdetect.core.boxes import compute_box_sizes, compute_centers, compute_intersection_matrix, compute_iou_matrix
from lcdetect.detection.refinement import compute_box_deltas

_MAX_PAIRS_PER_BATCH = 1 << 20
_SIZE_ERROR_WEIGHT = 0.7  # relative to the center distance, when choosing a candidate's label
_MAX_IGNORED_OVERLAP = 0.7  # A candidate with this fraction of its area in an ignored label is not a negative.
_MIN_REGRESSION_IOU = 0.3


class CandidateMatches(NamedTuple):
    """The result of matching candidates to labels. Every array has shape (candidates,).

    Attributes
    ----------
    label_indices : ndarray of int
        The best-matching label.
    is_positive, has_box_target : ndarray of bool
        Whether the candidate is close enough to that label to be a positive, and to be a regression example.
    is_near_label : ndarray of bool
        Whether it is too close to some label to be a negative.
    """

    label_indices: np.ndarray
    is_positive: np.ndarray
    has_box_target: np.ndarray
    is_near_label: np.ndarray


class MatchCriterion(Protocol):
    """A rule that matches candidate boxes to ground-truth boxes."""

    def match_boxes(self, boxes: np.ndarray, labels: np.ndarray) -> CandidateMatches:
        """Match `boxes`, of shape (candidates, 4), to `labels`, of shape (labels, 4) and not empty."""


class DistanceCriterion(NamedTuple):
    """Matching by center distance and size ratio, for heads, whose labels' aspect ratios are uninformative.

    Attributes
    ----------
    max_distance : float
        Limit on a positive's center distance, as a multiple of the label's size.
    max_log_size_ratio : float
        Limit on a positive's ``abs(log(box size / label size))``.
    """

    max_distance: float
    max_log_size_ratio: float

    def match_boxes(self, boxes: np.ndarray, labels: np.ndarray) -> CandidateMatches:
        """Match each of `boxes` to the one of `labels` with the lowest weighted sum of distance and size error."""
        distances = cdist(compute_centers(boxes), compute_centers(labels)) / compute_box_sizes(labels)
        size_errors = abs(np.log(compute_box_sizes(boxes))[:, None] - np.log(compute_box_sizes(labels)))
        label_indices = (distances + _SIZE_ERROR_WEIGHT * size_errors).argmin(axis=1)
        assigned = np.arange(len(boxes)), label_indices
        is_match, is_regressable, is_near = (
            (distances < criterion.max_distance) & (size_errors < criterion.max_log_size_ratio)
            for criterion in (self, _REGRESSION_CRITERION, _NEAR_LABEL_CRITERION)
        )
        return CandidateMatches(label_indices, is_match[assigned], is_regressable[assigned], is_near.any(axis=1))


LOOSE_CRITERION = DistanceCriterion(0.45, 0.5)
TIGHT_CRITERION = DistanceCriterion(0.3, 0.3)
_NEAR_LABEL_CRITERION = DistanceCriterion(0.6, 0.72)
_REGRESSION_CRITERION = DistanceCriterion(0.65, 0.7)


class IouCriterion(NamedTuple):
    """Matching by intersection over union.

    A candidate is positive from `positive_iou` up, negative below `negative_iou`, and neither in between.
    """

    positive_iou: float
    negative_iou: float

    def match_boxes(self, boxes: np.ndarray, labels: np.ndarray) -> CandidateMatches:
        """Match each of `boxes` to the one of `labels` with the highest IoU."""
        iou_matrix = compute_iou_matrix(boxes, labels)
        max_iou = iou_matrix.max(axis=1)
        return CandidateMatches(
            iou_matrix.argmax(axis=1),
            max_iou >= self.positive_iou,
            max_iou >= _MIN_REGRESSION_IOU,
            max_iou >= self.negative_iou,
        )


class Targets(NamedTuple):
    """The training targets of candidates.

    Attributes
    ----------
    signs : ndarray of shape (candidates,)
        +1 for a positive, -1 for a negative, and 0 for a candidate that is excluded from classification.
    has_box_target : bool ndarray of shape (candidates,)
        Whether the candidate is a box regression example.
    box_deltas : ndarray of shape (candidates, 4)
        The deltas that map it onto its label: dx, dy, log width and log height, all relative to its size.
    label_indices : ndarray of shape (candidates,)
        Its label's index, or -1 if the image has no labels.
    """

    signs: np.ndarray
    has_box_target: np.ndarray
    box_deltas: np.ndarray
    label_indices: np.ndarray


def assign_targets(
    boxes: np.ndarray, labels: np.ndarray, ignore: np.ndarray, match_criterion: MatchCriterion
) -> Targets:
    """Assign classification and regression targets to the candidates of one image.

    Parameters
    ----------
    boxes : ndarray of shape (candidates, 4)
    labels : ndarray of shape (labels, 4)
    ignore : bool ndarray of shape (labels,)
        Labels that yield no positives or box targets. Candidates near or mostly inside them are not negatives.
    match_criterion : MatchCriterion
    """
    box_count = len(boxes)
    if not len(labels) or not box_count:
        return Targets(
            np.full(box_count, -1.0), np.zeros(box_count, bool), np.zeros((box_count, 4)), np.full(box_count, -1)
        )
    batch_size = max(1, _MAX_PAIRS_PER_BATCH // len(labels))
    batches = [
        _assign_batch_targets(boxes[start : start + batch_size], labels, ignore, match_criterion)
        for start in range(0, box_count, batch_size)
    ]
    return Targets(*map(np.concatenate, zip(*batches, strict=True)))


def _assign_batch_targets(
    boxes: np.ndarray, labels: np.ndarray, ignore: np.ndarray, match_criterion: MatchCriterion
) -> Targets:
    """Implement `assign_targets` for a non-empty batch of `boxes` and at least one label."""
    label_indices, is_positive, has_box_target, is_near_label = match_criterion.match_boxes(boxes, labels)
    is_inside_ignored = (
        compute_intersection_matrix(boxes, labels[ignore]).max(axis=1, initial=0)
        >= _MAX_IGNORED_OVERLAP * compute_box_sizes(boxes) ** 2
    )
    signs = np.select([is_positive & ~ignore[label_indices], is_near_label | is_inside_ignored], [1.0, 0.0], -1.0)
    return Targets(
        signs, has_box_target & ~ignore[label_indices], compute_box_deltas(boxes, labels[label_indices]), label_indices
    )
