"""Bilateral filtering of box sizes: nearby heads have similar sizes, so averaging reduces the noise in each."""

from dataclasses import dataclass, replace

import numpy as np

from lcdetect.core.box_index import HEIGHT, WIDTH, X, Y, compute_area, compute_center_distance
from lcdetect.core.boxes import clip_boxes, to_outer_boxes
from lcdetect.core.detections import Detections
from lcdetect.core.kernels import kernel
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.steps import PipelineStep
from lcdetect.model.model import Model

_MIN_NEIGHBOR_SCORE = 0.1
_MAX_NEIGHBORS = 128  # per box: those adjacent in the order of center y. The limit keeps the cost linear.
_LOG_SIZE_SIGMA = 0.35  # of the Gaussian weight on the difference of log sizes
_RADIUS_BOX_SIZES = 6
_SELF_WEIGHT = 3


@kernel
def _smooth_sizes(boxes: np.ndarray, scores: np.ndarray, neighbors: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Scale each box about its center to the weighted mean log size of itself and its neighbors.

    Parameters
    ----------
    boxes : ndarray of shape (N, 4), float64
        x, y, w, h in image pixels.
    scores : ndarray of shape (N,), float64
        In 0..1.
    neighbors : ndarray of shape (M,), int64
        Indices of the confident boxes, sorted by the y of their centers.
    starts : ndarray of shape (N,), int64
        Where each box's slice of `neighbors` begins.

    Returns
    -------
    ndarray of shape (N, 4), float64
    """
    smoothed_boxes = np.empty_like(boxes)
    log_sizes = np.empty(len(boxes))
    for box in range(len(boxes)):
        log_sizes[box] = np.log(compute_area(boxes, box)) / 2
    for box in range(len(boxes)):
        radius = _RADIUS_BOX_SIZES * np.exp(log_sizes[box])
        total_weight = _SELF_WEIGHT * (scores[box] + _MIN_NEIGHBOR_SCORE)
        weighted_sum = 0.0
        for other in neighbors[starts[box] : starts[box] + _MAX_NEIGHBORS]:
            if other != box:
                log_ratio = log_sizes[other] - log_sizes[box]
                proximity = scores[other] / (1 + (compute_center_distance(boxes, box, other) / radius) ** 2)
                weight = proximity**2 * np.exp(-0.5 * (log_ratio / _LOG_SIZE_SIGMA) ** 2)
                total_weight += weight
                weighted_sum += weight * log_ratio
        for origin, extent in ((X, WIDTH), (Y, HEIGHT)):
            smoothed_boxes[box, extent] = boxes[box, extent] * np.exp(weighted_sum / total_weight)
            smoothed_boxes[box, origin] = boxes[box, origin] + (boxes[box, extent] - smoothed_boxes[box, extent]) / 2
    return smoothed_boxes


@dataclass(frozen=True, eq=False)
class SmoothBoxSizes(PipelineStep):
    """Move each box's size toward those of nearby confident boxes of similar size. Scores must be calibrated."""

    model: Model
    needs_color = False

    def apply(self, detections: Detections, image: ImageContext) -> Detections:
        """Return `detections` with smoothed boxes, clipped to `image`."""
        center_y = detections.boxes[:, Y] + detections.boxes[:, HEIGHT] / 2
        neighbors = np.flatnonzero(detections.scores >= _MIN_NEIGHBOR_SCORE)
        neighbors = neighbors[center_y[neighbors].argsort(kind="stable")]
        ends = np.minimum(center_y[neighbors].searchsorted(center_y) + _MAX_NEIGHBORS // 2, len(neighbors))
        starts = np.maximum(ends - _MAX_NEIGHBORS, 0)
        boxes = clip_boxes(_smooth_sizes(detections.boxes, detections.scores, neighbors, starts), image.size)
        return replace(detections, boxes=boxes, windows=to_outer_boxes(boxes, self.model.face))
