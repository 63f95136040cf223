"""Contextual rescoring of heads: those in one image row have similar sizes, and none lies on another's body.

Distances are in box sizes, sqrt(w * h), of the neighbor.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from lcdetect.core.box_index import HEIGHT, WIDTH, X, Y
from lcdetect.core.detections import Detections
from lcdetect.core.kernels import kernel
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.steps import PipelineStep
from lcdetect.engine.refiner.forests import ForestPlan, evaluate_forests
from lcdetect.engine.trees import LANES
from lcdetect.model.refiner import CONTEXT_FEATURE_COUNT, CONTEXT_LEAF_UNIT

_HALF_WEIGHT_RAW_SCORE = 1.5  # A neighbor with this raw score has weight 0.5.
_MIN_NEIGHBOR_RAW_SCORE = 0.0
_MAX_NEIGHBORS = 48  # per box: those adjacent in the order of center y. The limit keeps the cost linear.
_LOG_SIZE_STD = 0.25  # among the heads of one row
_LOG_SIZE_STD_PER_DY = 0.02  # Perspective adds this, in quadrature, per unit of vertical distance.
_HALF_WEIGHT_DY = 12  # A neighbor at this vertical distance has half its weight.
_PRIOR_LOG_SIZE_RANGE = 3.0  # Without neighbors, the log size is uniform over a range of this width.
_PRIOR_WEIGHT = 0.3  # That prior counts as this many neighbors.
_BODY_HALF_WIDTH, _BODY_TOP, _BODY_BOTTOM = 1.8, 0.5, 8.0  # from the center of the face
_MAX_NEAREST_DISTANCE = 6.0

# Feature columns. Stored models depend on their order and on their 7-bit quantization.
SIZE_LOGIT_INDEX = 0  # log likelihood ratio of the box's size, with and without its neighbors
_MEAN_LOG_SIZE_RATIO, _MEAN_DY = 1, 2  # weighted means over the neighbors
_NEIGHBOR_DENSITY = 3  # log(1 + weighted neighbor count)
_BODY_PROBABILITY, _BODY_DY, _BODY_LOG_SIZE_RATIO = 4, 5, 6  # of the best higher-scoring head whose body holds the box
# Of the nearest higher-scoring head:
_NEAREST_DISTANCE, _NEAREST_DY, _NEAREST_LOG_SIZE_RATIO, _NEAREST_SCORE_GAP = 7, 8, 9, 10
_LOG_SIZE = 11
_QUANTIZATION_SCALES = np.array([14.0, 26, 6, 30, 127, 15, 30, 20, 14, 30, 10, 26])
_QUANTIZATION_OFFSETS = np.array([80.0, 64, 64, 0, 0, 0, 64, 0, 64, 64, 0, -26])


@kernel
def _compute_features(
    boxes: np.ndarray, raw_scores: np.ndarray, neighbors: np.ndarray, row_ranks: np.ndarray
) -> np.ndarray:
    """Compute the context features of every box.

    Parameters
    ----------
    boxes : ndarray of shape (N, 4), float64
        x, y, w, h in image pixels.
    raw_scores : ndarray of shape (N,), float64
    neighbors : ndarray of shape (M,), int64
        Indices of the confident boxes, sorted by the y of their centers.
    row_ranks : ndarray of shape (N,), int64
        Number of `neighbors` above each box.

    Returns
    -------
    ndarray of shape (N, CONTEXT_FEATURE_COUNT), float64
        The columns are `SIZE_LOGIT_INDEX` to `_LOG_SIZE`.
    """
    features = np.zeros((len(boxes), CONTEXT_FEATURE_COUNT))
    center_x, center_y = np.empty(len(boxes)), np.empty(len(boxes))
    sizes, log_sizes, probabilities = np.empty(len(boxes)), np.empty(len(boxes)), np.empty(len(boxes))
    for box in range(len(boxes)):
        center_x[box] = boxes[box, X] + boxes[box, WIDTH] / 2
        center_y[box] = boxes[box, Y] + boxes[box, HEIGHT] / 2
        sizes[box] = np.sqrt(boxes[box, WIDTH] * boxes[box, HEIGHT])
        log_sizes[box] = np.log(sizes[box])
        probabilities[box] = 1 / (1 + np.exp(_HALF_WEIGHT_RAW_SCORE - raw_scores[box]))
    neighbor_count = min(_MAX_NEIGHBORS, len(neighbors))
    for box in range(len(boxes)):
        row = features[box]
        start = min(max(row_ranks[box] - neighbor_count // 2, 0), len(neighbors) - neighbor_count)
        likelihood, total_weight, total_probability = _PRIOR_WEIGHT, _PRIOR_WEIGHT, _PRIOR_WEIGHT
        row[_NEAREST_DISTANCE] = _MAX_NEAREST_DISTANCE
        for other in neighbors[start : start + neighbor_count]:
            if other == box:
                continue
            dx = (center_x[box] - center_x[other]) / sizes[other]
            dy = (center_y[box] - center_y[other]) / sizes[other]
            log_ratio = log_sizes[box] - log_sizes[other]
            weight = float(probabilities[other]) / (1 + (dy / _HALF_WEIGHT_DY) ** 2)
            variance = _LOG_SIZE_STD**2 + (_LOG_SIZE_STD_PER_DY * dy) ** 2
            likelihood += (
                weight
                * _PRIOR_LOG_SIZE_RANGE
                * math.exp(-(log_ratio**2) / (2 * variance))
                / math.sqrt(2 * np.pi * variance)
            )
            total_weight += weight
            total_probability += float(probabilities[other])
            row[_MEAN_LOG_SIZE_RATIO] += probabilities[other] * log_ratio
            row[_MEAN_DY] += probabilities[other] * dy
            if raw_scores[other] <= raw_scores[box]:
                continue
            is_on_body = abs(dx) < _BODY_HALF_WIDTH and _BODY_TOP < dy < _BODY_BOTTOM
            if is_on_body and probabilities[other] > row[_BODY_PROBABILITY]:
                row[_BODY_PROBABILITY], row[_BODY_DY], row[_BODY_LOG_SIZE_RATIO] = probabilities[other], dy, log_ratio
            distance = np.sqrt(dx**2 + dy**2)
            if distance < row[_NEAREST_DISTANCE]:
                row[_NEAREST_DISTANCE], row[_NEAREST_DY], row[_NEAREST_LOG_SIZE_RATIO] = distance, dy, log_ratio
                row[_NEAREST_SCORE_GAP] = raw_scores[other] - raw_scores[box]
        row[SIZE_LOGIT_INDEX] = np.log(likelihood / total_weight)
        row[_MEAN_LOG_SIZE_RATIO] /= total_probability
        row[_MEAN_DY] /= total_probability
        row[_NEIGHBOR_DENSITY] = np.log(1 + total_probability - _PRIOR_WEIGHT)
        row[_LOG_SIZE] = log_sizes[box]
    return features


def extract_context_features(detections: Detections) -> np.ndarray:
    """Extract (N, CONTEXT_FEATURE_COUNT) float64 features from N `detections` with raw scores."""
    boxes, raw_scores = np.ascontiguousarray(detections.boxes), np.ascontiguousarray(detections.scores)
    neighbors = np.flatnonzero(raw_scores >= _MIN_NEIGHBOR_RAW_SCORE)
    center_y = boxes[:, Y] + boxes[:, HEIGHT] / 2
    neighbors = neighbors[center_y[neighbors].argsort(kind="stable")]
    return _compute_features(boxes, raw_scores, neighbors, center_y[neighbors].searchsorted(center_y))


@kernel
def to_feature_blocks(features: np.ndarray) -> np.ndarray:
    """Quantize context features to 7 bits, in the layout that `evaluate_forests` reads.

    Parameters
    ----------
    features : ndarray of shape (N, CONTEXT_FEATURE_COUNT), float64

    Returns
    -------
    ndarray of shape (ceil(N / LANES), 1 + CONTEXT_FEATURE_COUNT, LANES), uint8
        One box per lane. Feature 0 is always zero.
    """
    blocks = np.zeros(((len(features) + LANES - 1) // LANES, 1 + CONTEXT_FEATURE_COUNT, LANES), np.uint8)
    for box in range(len(features)):
        for column in range(CONTEXT_FEATURE_COUNT):
            value = features[box, column] * _QUANTIZATION_SCALES[column] + _QUANTIZATION_OFFSETS[column]
            blocks[box // LANES, 1 + column, box % LANES] = min(max(value, 0), 127)
    return blocks


@dataclass(frozen=True, eq=False)
class RescoreByNeighbors(PipelineStep):
    """Add the evidence of neighboring detections to each raw score.

    Attributes
    ----------
    size_weight : float
        Weight of the log likelihood ratio of the box's size.
    forest : ForestPlan or None
        Boosted trees on the context features, whose sum is added too.
    """

    size_weight: float
    forest: ForestPlan | None = None
    needs_color = False

    def apply(self, detections: Detections, image: ImageContext) -> Detections:
        """Return `detections` with new raw scores. `image` is unused."""
        features = extract_context_features(detections)
        raw_scores = detections.scores + self.size_weight * features[:, SIZE_LOGIT_INDEX]
        if self.forest:
            raw_scores += (
                CONTEXT_LEAF_UNIT * evaluate_forests(self.forest, to_feature_blocks(features), len(detections))[0]
            )
        return replace(detections, scores=raw_scores)
