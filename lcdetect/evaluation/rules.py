"""Matching rules, which decide whether a detection matches a face, body, point or object label.

Boxes are x, y, w, h in pixels, and the size of a box is sqrt(w * h). docs/evaluation.md specifies each rule.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Protocol

import numpy as np
from scipy.spatial import KDTree

from lcdetect.core.boxes import BODY_HEIGHT_IN_BOX_SIZES, compute_box_sizes, compute_centers
from lcdetect.core.errors import UsageError
from lcdetect.io.labels.images import LabelledImage

NO_MATCH = -np.inf
POINT_RADIUS_RATIO = 0.75  # Match radius over the size of the detected face: about the radius of the head.
_MIN_IOU = 0.5
_MAX_FACE_HEIGHT_TO_WIDTH = 1.55  # WIDER FACE's labels have 1.28.
_MIN_BODY_HEIGHT_TO_WIDTH = 1.8
_RADIUS_TOLERANCE_FACTOR = 1 + 1e-9  # so that rounding errors lose no pair on the boundary

IndexPairs = tuple[np.ndarray, np.ndarray]


class MatchRule(Protocol):
    """A similarity between detections and labels, with a spatial query that avoids testing every pair."""

    name: str

    def find_candidate_pairs(self, boxes: np.ndarray, labels: np.ndarray) -> IndexPairs:
        """Find a superset of the matching pairs.

        Parameters
        ----------
        boxes : (n_detections, 4) float ndarray
        labels : (n_labels, 4) float ndarray

        Returns
        -------
        box_indices, label_indices : (n_pairs,) int64 ndarray
        """

    def compute_similarity(self, boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Compute the similarity of `boxes[i]` and `labels[i]` for each i.

        Parameters
        ----------
        boxes, labels : (n_pairs, 4) float ndarray

        Returns
        -------
        (n_pairs,) float ndarray
            Higher for a better match, and NO_MATCH for a pair that the rule rejects.
        """


def _find_points_in_disks(points: np.ndarray, centers: np.ndarray, radii: np.ndarray) -> IndexPairs:
    """Return (point indices, disk indices) of all pairs in which the disk contains the point, using a k-d tree."""
    points_by_disk = KDTree(points).query_ball_point(centers, radii * _RADIUS_TOLERANCE_FACTOR)
    point_indices = np.fromiter(chain.from_iterable(points_by_disk), np.int64)
    return point_indices, np.repeat(np.arange(len(centers)), list(map(len, points_by_disk)))


def _compute_center_distances(boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.linalg.norm(compute_centers(boxes) - compute_centers(labels), axis=1)


class _FaceRule:
    """The centers are at most half the label's size apart, and the sizes differ by at most a factor of 2."""

    name = "face"

    def find_candidate_pairs(self, boxes: np.ndarray, labels: np.ndarray) -> IndexPairs:
        return _find_points_in_disks(compute_centers(boxes), compute_centers(labels), compute_box_sizes(labels) / 2)

    def compute_similarity(self, boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        distances = _compute_center_distances(boxes, labels)
        size_ratios = compute_box_sizes(boxes) / compute_box_sizes(labels)
        is_match = (distances <= compute_box_sizes(labels) / 2) & (size_ratios >= 1 / 2) & (size_ratios <= 2)
        return np.where(is_match, -distances, NO_MATCH)


class _BodyRule:
    """The label is a full body, and the detection has the position and size of its head."""

    name = "body"

    def find_candidate_pairs(self, boxes: np.ndarray, labels: np.ndarray) -> IndexPairs:
        _, _, w, h = labels.T
        radii = np.hypot(np.maximum(w / 2, h / 6), h / 6)
        return _find_points_in_disks(compute_centers(boxes), self._estimate_head_centers(labels), radii)

    def compute_similarity(self, boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        _, top, w, h = labels.T
        offsets = compute_centers(boxes) - self._estimate_head_centers(labels)
        dy_from_top = compute_centers(boxes)[:, 1] - top
        is_on_axis = abs(offsets[:, 0]) <= np.maximum(w / 2, h / 6)
        is_at_top = (dy_from_top >= -h / 16) & (dy_from_top <= h / 4)
        is_head_sized = (compute_box_sizes(boxes) >= h / 18) & (compute_box_sizes(boxes) <= h / 4)
        return np.where(is_on_axis & is_at_top & is_head_sized, -np.linalg.norm(offsets, axis=1), NO_MATCH)

    @staticmethod
    def _estimate_head_centers(bodies: np.ndarray) -> np.ndarray:
        """Return the point on each body's vertical axis that lies h / 12 below its top."""
        return bodies[:, :2] + bodies[:, 2:] / (2, 12)


class _PointRule:
    """The label is a point, within POINT_RADIUS_RATIO times the detection's size of the detection's center."""

    name = "point"

    def find_candidate_pairs(self, boxes: np.ndarray, labels: np.ndarray) -> IndexPairs:
        label_indices, box_indices = _find_points_in_disks(
            compute_centers(labels), compute_centers(boxes), POINT_RADIUS_RATIO * compute_box_sizes(boxes)
        )
        return box_indices, label_indices

    def compute_similarity(self, boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        distances = _compute_center_distances(boxes, labels)
        return np.where(distances <= POINT_RADIUS_RATIO * compute_box_sizes(boxes), -distances, NO_MATCH)


class _OverlapRule:
    """The intersection over union is at least 0.5, as in Pascal VOC."""

    name = "IoU 0.5"

    def find_candidate_pairs(self, boxes: np.ndarray, labels: np.ndarray) -> IndexPairs:
        """Query each label's circumscribed disk: at an IoU of 0.5, each box contains the other's center."""
        radii = np.linalg.norm(labels[:, 2:], axis=1) / 2
        return _find_points_in_disks(compute_centers(boxes), compute_centers(labels), radii)

    def compute_similarity(self, boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        bottom_right = np.minimum(boxes[:, :2] + boxes[:, 2:], labels[:, :2] + labels[:, 2:])
        intersections = np.maximum(bottom_right - np.maximum(boxes[:, :2], labels[:, :2]), 0).prod(axis=1)
        ious = intersections / (boxes[:, 2:].prod(axis=1) + labels[:, 2:].prod(axis=1) - intersections)
        return np.where(ious >= _MIN_IOU, ious, NO_MATCH)


FACE_RULE: MatchRule = _FaceRule()
BODY_RULE: MatchRule = _BodyRule()
POINT_RULE: MatchRule = _PointRule()
OVERLAP_RULE: MatchRule = _OverlapRule()
_RULE_BY_NAME = {"face": FACE_RULE, "overlap": OVERLAP_RULE, "body": BODY_RULE, "point": POINT_RULE}


def compute_label_sizes(ground_truth: Sequence[LabelledImage], rule: MatchRule) -> np.ndarray:
    """Return the expected detection size of each counted label in pixels, as a 1-D array.

    Under BODY_RULE, this is the face size estimated from the body height. Under POINT_RULE, the array is empty.
    """
    labels = np.concatenate([image.boxes[~image.ignore] for image in ground_truth])
    if rule is POINT_RULE:
        return np.empty(0)
    return labels[:, 3] / BODY_HEIGHT_IN_BOX_SIZES if rule is BODY_RULE else compute_box_sizes(labels)


def get_precision_rule(rule: MatchRule) -> MatchRule:
    """Return the rule for average precision: OVERLAP_RULE for FACE_RULE, and otherwise `rule` itself.

    Body and point labels do not outline the detected object, so an IoU with them is meaningless.
    """
    return OVERLAP_RULE if rule is FACE_RULE else rule


def select_match_rule(
    name: str | None, ground_truth: Sequence[LabelledImage], detects_objects: bool = False
) -> MatchRule:
    """Return the rule called `name`, or the default for the labels and the detectors.

    Parameters
    ----------
    name : {"face", "overlap", "body", "point"} or None
    ground_truth : sequence of LabelledImage
        Point labels require POINT_RULE.
    detects_objects : bool
        Whether every detector was trained on entire objects. The default is then OVERLAP_RULE instead of FACE_RULE.

    Raises
    ------
    UsageError
        If `name` is unknown, or needs boxes and the labels are points.
    """
    if name is not None and name not in _RULE_BY_NAME:
        raise UsageError(f"match must be one of {', '.join(_RULE_BY_NAME)}, not {name!r}")
    if any(image.has_points for image in ground_truth):
        if name not in (None, POINT_RULE.name):
            raise UsageError(f"--match {name} requires box labels, but the labels are points: use --match point")
        return POINT_RULE
    return _RULE_BY_NAME[name] if name else OVERLAP_RULE if detects_objects else FACE_RULE


def get_body_aspect_warning(ground_truth: Sequence[LabelledImage]) -> str | None:
    """Return a warning against BODY_RULE if the labels have the aspect ratio of faces, and otherwise None."""
    ratio = _compute_median_height_to_width([image.boxes[~image.ignore] for image in ground_truth])
    if ratio > _MAX_FACE_HEIGHT_TO_WIDTH:
        return None
    return f"the median height/width of the labels is {ratio:.1f}, too low for --match body; did you mean --match face?"


def reject_face_body_mismatch(detector_name: str, boxes: Sequence[np.ndarray], labels: Sequence[np.ndarray]) -> None:
    """Guard the default FACE_RULE against scoring head detections on body labels.

    Tall labels need not be bodies, so BODY_RULE must also match more labels than FACE_RULE does.

    Parameters
    ----------
    detector_name : str
        For the error message.
    boxes, labels : sequence of (n, 4) float ndarray
        The detections and the counted labels of each frame.

    Raises
    ------
    UsageError
        If the detections appear to be heads and the labels bodies.
    """
    label_ratio = _compute_median_height_to_width(labels)
    # "not <=" is also true for NaN, which means that there is no detection.
    if (
        label_ratio < _MIN_BODY_HEIGHT_TO_WIDTH
        or not _compute_median_height_to_width(boxes) <= _MAX_FACE_HEIGHT_TO_WIDTH
    ):
        return
    if _count_matchable_labels(BODY_RULE, boxes, labels) > _count_matchable_labels(FACE_RULE, boxes, labels):
        raise UsageError(
            f"the labels appear to be bodies (median height/width {label_ratio:.1f}), and the detections of "
            f"{detector_name} their heads: use --match body, or --match overlap if both mark the same object"
        )


def _count_matchable_labels(rule: MatchRule, boxes: Sequence[np.ndarray], labels: Sequence[np.ndarray]) -> int:
    """Count the labels, over all frames, for which `rule` accepts at least one detection."""
    count = 0
    for frame_boxes, frame_labels in zip(boxes, labels, strict=True):
        if len(frame_boxes) and len(frame_labels):
            box_indices, label_indices = rule.find_candidate_pairs(frame_boxes, frame_labels)
            similarities = rule.compute_similarity(frame_boxes[box_indices], frame_labels[label_indices])
            count += len(set(label_indices[similarities > NO_MATCH]))
    return count


def _compute_median_height_to_width(boxes: Sequence[np.ndarray]) -> float:
    """Return the median of h / w over the boxes of all frames, or NaN if there are none."""
    _, _, widths, heights = np.concatenate(boxes).T
    return float(np.median(heights / widths)) if len(widths) else np.nan
