"""Evaluate boosted decision forests on blocks of feature vectors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.engine.simd import cast, load, splat, store
from lcdetect.engine.trees import (
    HALF_LANES,
    LANES,
    MIN_DEPTH,
    MIN_OBLIVIOUS_DEPTH,
    NODE_SIZE,
    TreeBatch,
    accumulate_leaves,
    build_node_table,
)
from lcdetect.model.refiner import MAX_DEPTH, Forest

_MAX_TREES_PER_BATCH = 256  # The sum of this many int8 leaves fits int16.
_BATCH_DTYPE = np.dtype(
    [(name, np.int64) for name in ("forest", "first_node", "first_leaf", "tree_count", "depth", "is_oblivious")]
)


class ForestPlan(NamedTuple):
    """Forests whose trees are stored consecutively, in the layout of `engine.trees`."""

    forest_count: int
    nodes: np.ndarray  # (rows, NODE_SIZE) int32
    leaves: np.ndarray  # flat int8
    tree_batches: np.ndarray  # (batches,) _BATCH_DTYPE: each is up to _MAX_TREES_PER_BATCH trees of one forest


def build_forest_plan(forests: Sequence[Forest]) -> ForestPlan:
    """Compile one or more `forests` for `evaluate_forests`."""
    all_nodes, all_leaves, batches = [], [], []
    first_node = first_leaf = 0
    for forest_index, forest in enumerate(forests):
        depth = max(forest.depth, MIN_OBLIVIOUS_DEPTH if forest.is_oblivious else MIN_DEPTH)
        # Pad shallow trees to the minimum depth: each leaf becomes a subtree of equal leaves.
        leaves = forest.leaves.repeat(1 << depth - forest.depth, axis=1)
        rows_per_tree, root = (depth, 0) if forest.is_oblivious else (1 << depth, 1)
        nodes = np.zeros((len(leaves), rows_per_tree, NODE_SIZE), np.int32)
        nodes[:, root : root + forest.thresholds.shape[1]] = build_node_table(
            forest.feature_indices.astype(np.int32) * LANES, forest.thresholds
        )
        for first_tree in range(0, len(leaves), _MAX_TREES_PER_BATCH):
            tree_count = min(_MAX_TREES_PER_BATCH, len(leaves) - first_tree)
            batches.append((forest_index, first_node, first_leaf, tree_count, depth, forest.is_oblivious))
            first_node += tree_count * rows_per_tree
            first_leaf += tree_count << depth
        all_nodes.append(nodes.reshape(-1, NODE_SIZE))
        all_leaves.append(leaves.ravel())
    return ForestPlan(
        len(forests), np.concatenate(all_nodes), np.concatenate(all_leaves), np.array(batches, _BATCH_DTYPE)
    )


@inline_kernel
def _add_to_totals(totals: np.ndarray, index: int, sums: Any) -> None:
    """Add the int16 vector `sums` to the int32 array `totals`, from flat `index`."""
    store(totals, index, load(totals, index, sums) + cast(sums, np.int32))


@kernel
def evaluate_forests(plan: ForestPlan, blocks: np.ndarray, box_count: int) -> np.ndarray:
    """Sum the leaves of each forest for the first `box_count` candidates.

    Parameters
    ----------
    plan : ForestPlan
    blocks : (blocks, features, LANES) ndarray of uint8
        Features in 0..127. Candidate i is lane i % LANES of block i // LANES.
    box_count : int

    Returns
    -------
    (forests, box_count) ndarray of int32
        Sums of the int8 leaves. Multiply by the `score_unit` or `delta_unit` of the RefinerConfig for predictions.
    """
    totals = np.zeros((plan.forest_count, len(blocks) * LANES), np.int32)
    node_values = np.empty((1 << MAX_DEPTH, LANES), np.int8)
    for first_box in range(0, box_count, LANES):
        for batch in plan.tree_batches:
            base_offset = first_box * blocks.shape[1]
            trees = TreeBatch(
                plan.nodes,
                plan.leaves,
                batch.first_node,
                batch.first_leaf,
                batch.depth,
                blocks,
                base_offset,
                HALF_LANES,
            )
            index = batch.forest * totals.shape[1] + first_box
            if box_count - first_box > HALF_LANES:
                full_sums = accumulate_leaves(
                    splat(np.int16(0), LANES), trees, batch.tree_count, batch.is_oblivious, node_values
                )
                _add_to_totals(totals, index, full_sums)
            else:
                half_sums = accumulate_leaves(
                    splat(np.int16(0), HALF_LANES), trees, batch.tree_count, batch.is_oblivious, node_values
                )
                _add_to_totals(totals, index, half_sums)
    return totals[:, :box_count]
