"""Refiner inference: boosted forests and a linear model predict scores and box deltas of candidates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.engine.refiner.cropping import CropSource
from lcdetect.engine.refiner.features import FeatureExtractor, compute_mirror_indices, extract_crops, extract_features
from lcdetect.engine.refiner.forests import ForestPlan, build_forest_plan, evaluate_forests
from lcdetect.engine.refiner.linear import evaluate_linear_model
from lcdetect.engine.scratch import ScratchPool
from lcdetect.engine.tiles import allocate_aligned
from lcdetect.engine.trees import LANES
from lcdetect.model.refiner import LinearModel, RefinerModel

_MIRROR_DELTA_SIGNS = (-1, 1, 1, 1)  # A horizontal flip negates the x delta.


@kernel
def _evaluate_block(
    extractor: FeatureExtractor, blocks: np.ndarray, plan: ForestPlan, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Compute the features of the N crops in `extractor`, and evaluate the forests and the linear model on them.

    Parameters
    ----------
    blocks : (1, features, LANES) ndarray of uint8
        Scratch buffer for the features.
    weights : (outputs, features) ndarray of int16
    sums : (N, forests + outputs) ndarray of float64
        Output: the forests' sums in leaf units, then the linear model's in the units of `weights`.
    """
    box_count = len(sums)
    extract_features(extractor, box_count, blocks[0])
    forest_sums = evaluate_forests(plan, blocks, box_count)
    linear_sums = evaluate_linear_model(weights, blocks, box_count)
    for lane in range(box_count):
        for column in range(plan.forest_count):
            sums[lane, column] = forest_sums[column, lane]
        for column in range(len(weights)):
            sums[lane, plan.forest_count + column] = linear_sums[column, lane]


class Refiner:
    """Predicts scores and box deltas of candidate detections with the RefinerModel `model`. Thread-safe."""

    def __init__(self, model: RefinerModel) -> None:
        self.model = model
        config = model.config
        forests = model.forests
        self._scratch_pool = ScratchPool(
            lambda: (FeatureExtractor.from_config(config), allocate_aligned((1, config.feature_count, LANES), np.uint8))
        )
        self._leaf_units = np.array(
            [config.score_unit] * len(model.score_forests) + [config.delta_unit] * len(model.box_regressors)
        )
        self._mirror_signs = np.array([1] * len(model.score_forests) + list(_MIRROR_DELTA_SIGNS))
        self._linear_model = model.linear_model
        if config.average_with_mirror:
            mirror_indices = compute_mirror_indices(config)
            forests += tuple(
                replace(forest, feature_indices=mirror_indices[forest.feature_indices]) for forest in forests
            )
            if model.linear_model:  # The mean of two linear predictions is the prediction of the mean weights.
                weights, scales = model.linear_model.weights.astype(np.int32), model.linear_model.scales
                mean_weights = (weights + self._mirror_signs[:, None] * weights[:, mirror_indices]) / 2
                biases = scales[:, 1] * (1 + self._mirror_signs) / 2
                self._linear_model = LinearModel.from_weights(
                    list(zip(mean_weights * scales[:, :1], biases, strict=True))
                )
        self._plan = build_forest_plan(forests)
        self._weights = np.array(
            self._linear_model.weights if self._linear_model else np.empty((0, 0)), np.int16, order="C"
        )

    def __reduce__(self) -> tuple[type, tuple[RefinerModel]]:
        return Refiner, (self.model,)  # Pickled scratch buffers would lose their alignment.

    def __call__(self, source: CropSource, boxes: np.ndarray) -> np.ndarray:
        """Predict scores and box deltas for the `boxes` of one image, `source`; see `predict_batch`."""
        return self.predict_batch([(source, boxes)])

    def predict_batch(self, batch: Sequence[tuple[CropSource, np.ndarray]]) -> np.ndarray:
        """Predict scores and box deltas for several images at once, which fills more SIMD lanes than one image.

        Parameters
        ----------
        batch : sequence of (CropSource, (N, 4) ndarray)
            Each image and its boxes, as x, y, width and height in pixels.

        Returns
        -------
        (total boxes, score forests + 4) ndarray of float64
            The raw scores, then the box deltas in the order of BOX_DELTA_NAMES.
        """
        sums = self._compute_sums(batch)
        output_count = len(self._leaf_units)
        predictions = sums[:, :output_count]
        if self.model.config.average_with_mirror:
            predictions = (predictions + sums[:, output_count : 2 * output_count] * self._mirror_signs) / 2
        predictions = predictions * self._leaf_units
        if self._linear_model:
            weight_units, biases = self._linear_model.scales.T
            predictions += sums[:, -output_count:] * weight_units + biases
        return predictions

    def _compute_sums(self, batch: Sequence[tuple[CropSource, np.ndarray]]) -> np.ndarray:
        """Return the `sums` of `_evaluate_block` for all boxes of `batch`, filling blocks across image boundaries."""
        sums = np.empty((sum(len(boxes) for _, boxes in batch), self._plan.forest_count + len(self._weights)))
        first_row = lane_count = 0
        with self._scratch_pool.acquire() as (extractor, blocks):
            for source, boxes in batch:
                remaining = np.ascontiguousarray(boxes, np.float64)
                while chunk_size := min(len(remaining), LANES - lane_count):
                    extract_crops(extractor, source, remaining[:chunk_size], lane_count)
                    remaining, lane_count = remaining[chunk_size:], lane_count + chunk_size
                    if lane_count == LANES or first_row + lane_count == len(sums):
                        _evaluate_block(
                            extractor, blocks, self._plan, self._weights, sums[first_row : first_row + lane_count]
                        )
                        first_row, lane_count = first_row + lane_count, 0
        return sums
