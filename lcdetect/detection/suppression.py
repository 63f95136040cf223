"""Greedy suppression of overlapping boxes: NMS, Soft-NMS and score-size-specific NMS (Geng and others, 2021)."""

import heapq
from typing import NamedTuple

import numpy as np

from lcdetect.core.box_index import (
    BoxIndex,
    build_box_index,
    compute_area,
    compute_intersection_area,
    compute_iou,
    find_intersecting_boxes,
)
from lcdetect.core.errors import UsageError
from lcdetect.core.kernels import kernel

DEFAULT_SOFT_NMS_DELTA = 0.5


class SuppressionRule(NamedTuple):
    """When and how a box is suppressed by a higher-scoring box that intersects it.

    Attributes
    ----------
    iou_limit, consistency_limit : float
        It is suppressed if the IoU, or the area consistency (intersection over the smaller area), reaches its limit.
    score_limit : float
        A suppressed box is removed if its score is below this.
    delta : float
        Otherwise its score is multiplied by exp(-IoU ** 2 / delta).
    """

    iou_limit: float = 0.3
    consistency_limit: float = np.inf
    score_limit: float = np.inf
    delta: float = DEFAULT_SOFT_NMS_DELTA

    def validate_limits(self) -> None:
        """Raise UsageError if a field is out of range."""
        if not (0 <= self.iou_limit <= 1 and self.consistency_limit > 0 and self.score_limit >= 0 and self.delta > 0):
            raise UsageError(
                f"iou_limit must be in 0..1, score_limit non-negative, and consistency_limit and delta positive: {self}"
            )


SUPPRESSION_RULES = {
    "nms": SuppressionRule(),
    "soft-nms": SuppressionRule(iou_limit=0.0, score_limit=0.0),
    "s3nms": SuppressionRule(consistency_limit=0.9, score_limit=0.5),
}


def get_suppression_rule(name: str) -> SuppressionRule:
    """Return the rule called `name` in SUPPRESSION_RULES, or raise UsageError."""
    if name not in SUPPRESSION_RULES:
        raise UsageError(f"merge must be one of {', '.join(SUPPRESSION_RULES)}, not {name!r}")
    return SUPPRESSION_RULES[name]


@kernel
def _suppress_greedily(index: BoxIndex, scores: np.ndarray, order: np.ndarray, rule: SuppressionRule) -> np.ndarray:
    """Visit the boxes by descending score. A box whose score has decayed is requeued lazily, in a heap.

    Parameters
    ----------
    index : BoxIndex
    scores : ndarray of shape (N,), float64
        Decayed in place.
    order : ndarray of shape (N,), int64
        Box indices by descending initial score.
    rule : SuppressionRule

    Returns
    -------
    ndarray of shape (K,), int64
        Indices of the kept boxes, by descending final score.
    """
    boxes = index.boxes
    initial_scores = scores[order]
    uses_only_iou = rule.iou_limit > 0 and rule.consistency_limit > 1
    max_size_ratio = 1 / rule.iou_limit if uses_only_iou else np.inf
    heap = [(np.inf, np.int64(-1))]  # (-score, box index), with a sentinel that is never popped
    is_processed = np.zeros(len(boxes), np.bool_)
    neighbors = np.empty(len(boxes), np.int64)
    kept_indices = np.empty(len(boxes), np.int64)
    kept_count = 0
    cursor = 0
    while cursor < len(order) or len(heap) > 1:
        if cursor < len(order) and initial_scores[cursor] >= -heap[0][0]:
            score = initial_scores[cursor]
            best = order[cursor]
            cursor += 1
        else:
            negated_score, best = heapq.heappop(heap)
            score = -negated_score
        if is_processed[best]:
            continue
        if scores[best] < score:
            heapq.heappush(heap, (-scores[best], best))
            continue
        is_processed[best] = True
        kept_indices[kept_count] = best
        kept_count += 1
        for other in neighbors[: find_intersecting_boxes(index, best, max_size_ratio, is_processed, neighbors)]:
            iou = compute_iou(boxes, best, other)
            consistency = compute_intersection_area(boxes, best, other) / min(
                compute_area(boxes, best), compute_area(boxes, other)
            )
            if iou >= rule.iou_limit or consistency >= rule.consistency_limit:
                if scores[other] >= rule.score_limit:
                    scores[other] *= np.exp(-iou * iou / rule.delta)
                else:
                    is_processed[other] = True
    return kept_indices[:kept_count]


def suppress_boxes(boxes: np.ndarray, scores: np.ndarray, rule: SuppressionRule) -> tuple[np.ndarray, np.ndarray]:
    """Suppress overlapping boxes greedily.

    Parameters
    ----------
    boxes : ndarray of shape (N, 4)
        x, y, w, h, finite and of positive size.
    scores : ndarray of shape (N,)
    rule : SuppressionRule

    Returns
    -------
    indices : ndarray of shape (K,), int64
        The kept boxes, by descending new score.
    scores : ndarray of shape (K,), float64
        Their new scores.
    """
    rule.validate_limits()
    if not len(boxes):
        return np.empty(0, np.int64), np.empty(0)
    # In the order of the spatial index, neighbors in the image are also neighbors in memory.
    index = build_box_index(boxes)
    spatial_order = index.order
    positions = np.empty(len(boxes), np.int64)
    positions[spatial_order] = np.arange(len(boxes))
    sorted_index = index._replace(boxes=index.boxes[spatial_order], order=np.arange(len(boxes)))
    new_scores = scores[spatial_order].astype(np.float64)
    score_order = positions[np.argsort(-scores, kind="stable")]
    kept_indices = _suppress_greedily(sorted_index, new_scores, score_order, SuppressionRule(*map(float, rule)))
    return spatial_order[kept_indices], new_scores[kept_indices]
