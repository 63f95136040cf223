"""Evaluate a linear model on blocks of feature vectors, as an integer matrix product."""

import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.engine.simd import cast, interleave, load, multiply_pairs, repeat_lanes, splat, store
from lcdetect.engine.trees import HALF_LANES, LANES


@kernel
def evaluate_linear_model(weights: np.ndarray, blocks: np.ndarray, box_count: int) -> np.ndarray:
    """Multiply `weights` by the feature vectors of the first `box_count` candidates, two features at a time.

    Parameters
    ----------
    weights : (outputs, features) ndarray of int16
    blocks : (blocks, features, LANES) ndarray of uint8
        Candidate i is lane i % LANES of block i // LANES.
    box_count : int

    Returns
    -------
    (outputs, box_count) ndarray of int32
        In the units of `weights`, without the bias.
    """
    output_count, feature_count = weights.shape
    totals = np.empty((output_count, len(blocks) * LANES), np.int32)
    for first_box in range(0, box_count, HALF_LANES):
        base_offset = first_box // LANES * feature_count * LANES + first_box % LANES
        for output in range(output_count):
            sums = splat(np.int32(0), HALF_LANES)
            for feature in range(0, feature_count - 1, 2):
                index = base_offset + feature * LANES
                pairs = cast(
                    interleave(load(blocks, index, HALF_LANES), load(blocks, index + LANES, HALF_LANES)), np.int16
                )
                sums += multiply_pairs(pairs, repeat_lanes(load(weights, output * feature_count + feature, 2), pairs))
            if feature_count & 1:
                last_features = cast(load(blocks, base_offset + (feature_count - 1) * LANES, HALF_LANES), np.int32)
                sums += last_features * weights[output, feature_count - 1]
            store(totals, output * totals.shape[1] + first_box, sums)
    return totals[:, :box_count]
