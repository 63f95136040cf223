"""Greedy matching of detections to labels by descending score, with ignored labels and COCO's crowd regions."""

from dataclasses import dataclass

import numpy as np

from lcdetect.core.boxes import compute_intersection_matrix
from lcdetect.evaluation.rules import FACE_RULE, NO_MATCH, MatchRule

# Values of MatchedFrame.label_indices for a detection that is not a true positive.
FALSE_POSITIVE = -1
IGNORED = -2


@dataclass(frozen=True, eq=False)
class MatchedFrame:
    """The detections of one frame, by descending score, and its labels. Boxes are x, y, w, h in pixels.

    Attributes
    ----------
    boxes : (n_detections, 4) float ndarray
    scores : (n_detections,) float ndarray
    label_indices : (n_detections,) int ndarray
        Index of the label that each detection matches, or FALSE_POSITIVE, or IGNORED.
    label_boxes, ignore, crowd_boxes
        As passed to `match_detections`.
    """

    boxes: np.ndarray
    scores: np.ndarray
    label_indices: np.ndarray
    label_boxes: np.ndarray
    ignore: np.ndarray
    crowd_boxes: np.ndarray | None = None


def match_detections(
    boxes: np.ndarray,
    scores: np.ndarray,
    label_boxes: np.ndarray,
    ignore: np.ndarray,
    rule: MatchRule = FACE_RULE,
    crowd_boxes: np.ndarray | None = None,
) -> MatchedFrame:
    """Match the detections of one frame to its labels, one to one.

    In order of descending score, each detection is assigned the most similar counted label that is still unmatched
    and that `rule` accepts. A detection without one is IGNORED if `rule` accepts an ignored label for it, or if at
    least half of its area lies in one crowd box. Otherwise it is a FALSE_POSITIVE.

    Parameters
    ----------
    boxes : (n_detections, 4) float ndarray
        x, y, w, h in pixels, in any order.
    scores : (n_detections,) float ndarray
    label_boxes : (n_labels, 4) float ndarray
    ignore : (n_labels,) bool ndarray
        True for labels that need not be detected. The others are the *counted* labels.
    rule : MatchRule
    crowd_boxes : (n_crowds, 4) float ndarray, optional
        Regions whose objects are not labeled individually.

    Returns
    -------
    MatchedFrame
    """
    order = np.argsort(-scores, kind="stable")
    boxes = boxes[order]
    assignments = np.full(len(boxes), FALSE_POSITIVE)
    if len(boxes) and len(label_boxes):
        box_indices, label_indices = rule.find_candidate_pairs(boxes, label_boxes)
        similarities = rule.compute_similarity(boxes[box_indices], label_boxes[label_indices])
        pairs = np.lexsort((label_indices, -similarities, box_indices))
        pairs = pairs[similarities[pairs] > NO_MATCH]
        assignments[box_indices[pairs][ignore[label_indices[pairs]]]] = IGNORED
        is_available = ~ignore
        for box_index, label_index in zip(box_indices[pairs].tolist(), label_indices[pairs].tolist(), strict=True):
            if is_available[label_index] and assignments[box_index] < 0:
                assignments[box_index] = label_index
                is_available[label_index] = False
    if crowd_boxes is not None and len(crowd_boxes):
        areas = boxes[:, 2:].prod(axis=1)
        is_in_crowd = (2 * compute_intersection_matrix(boxes, crowd_boxes) >= areas[:, None]).any(axis=1)
        assignments[is_in_crowd & (assignments == FALSE_POSITIVE)] = IGNORED
    return MatchedFrame(boxes, scores[order], assignments, label_boxes, ignore, crowd_boxes)
