"""Branch-free SIMD evaluation of decision trees that threshold the difference of two features, one sample per lane.

Every node is tested, and each lane selects its leaf. A *complete* tree of depth d occupies 2 ** d rows of the node
table in heap order: row 1 is the root, and row n has the children 2n and 2n + 1. An *oblivious* tree applies the
same test to all nodes of a level, so it occupies only d rows.

A `lanes` parameter is any vector of the required lane count; its values are ignored.
"""

from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel
from lcdetect.engine.simd import (
    cast,
    load,
    load_rows,
    load_scalar,
    repeat_lanes,
    select,
    shuffle_bytes,
    splat,
    store,
    view,
)

LANES = 64
HALF_LANES = LANES // 2  # the vector width when few lanes are active
MIN_DEPTH = 3  # The last three levels of a complete tree are unrolled, and stay in registers.
MIN_OBLIVIOUS_DEPTH = 4  # The last four levels of an oblivious tree index 16 leaves with one byte shuffle.
# Node table columns: the offsets of the two features, and the largest difference that takes the left branch.
NODE_ADDED_OFFSET, NODE_SUBTRACTED_OFFSET, NODE_THRESHOLD = range(3)
NODE_SIZE = 3
_LEAVES_PER_GROUP = 1 << MIN_OBLIVIOUS_DEPTH


class TreeBatch(NamedTuple):
    """Consecutively stored trees of one type and depth, and the features that they read."""

    nodes: np.ndarray  # (rows, NODE_SIZE) int32, from `build_node_table`
    leaves: np.ndarray  # flat int8
    first_node: int  # the first tree's first row in `nodes`
    first_leaf: int  # its first index in `leaves`
    depth: int
    features: np.ndarray  # uint8 in 0..127, so that a difference fits int8
    base_offset: int  # the flat index in `features` to which node offsets are relative
    half_stride: int  # elements from lane 0 to lane HALF_LANES


def build_node_table(offsets: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Build the node rows that `accumulate_leaves` reads.

    Parameters
    ----------
    offsets : (..., 2) ndarray of int
        Flat offsets of the added and the subtracted feature.
    thresholds : (...) ndarray
        The largest difference that takes the left branch. Must fit int8.

    Returns
    -------
    (..., NODE_SIZE) ndarray of int32
        The threshold is replicated in all four bytes, since a load can broadcast 32 bits at no cost, but not 8.
    """
    replicated_thresholds = thresholds.astype(np.int8)[..., None].repeat(4, axis=-1).view(np.int32)
    return np.concatenate([offsets.astype(np.int32), replicated_thresholds], axis=-1)


@inline_kernel
def _is_right_branch(tree: TreeBatch, node: int, lanes: Any) -> Any:
    """Return a boolean vector: whether each lane's int8 feature difference exceeds the threshold of row `node`."""
    row_start = NODE_SIZE * (tree.first_node + node)
    added = load_rows(
        tree.features,
        tree.base_offset + load_scalar(tree.nodes, row_start + NODE_ADDED_OFFSET),
        HALF_LANES,
        tree.half_stride,
        lanes,
    )
    subtracted = load_rows(
        tree.features,
        tree.base_offset + load_scalar(tree.nodes, row_start + NODE_SUBTRACTED_OFFSET),
        HALF_LANES,
        tree.half_stride,
        lanes,
    )
    return cast(added - subtracted, np.int8) > repeat_lanes(
        view(load(tree.nodes, row_start + NODE_THRESHOLD, 1), np.int8), lanes
    )


@inline_kernel
def _evaluate_one_level(tree: TreeBatch, node: int, lanes: Any) -> Any:
    """Return the int8 leaf value that each lane reaches from `node`, whose children are leaves."""
    leaf = tree.first_leaf + 2 * node - (1 << tree.depth)
    return select(
        _is_right_branch(tree, node, lanes), load_scalar(tree.leaves, leaf + 1), load_scalar(tree.leaves, leaf)
    )


@inline_kernel
def _evaluate_two_levels(tree: TreeBatch, node: int, lanes: Any) -> Any:
    """Return the int8 leaf value that each lane reaches from `node`, two levels above the leaves."""
    right = _evaluate_one_level(tree, 2 * node + 1, lanes)
    return select(_is_right_branch(tree, node, lanes), right, _evaluate_one_level(tree, 2 * node, lanes))


@inline_kernel
def _evaluate_three_levels(tree: TreeBatch, node: int, lanes: Any) -> Any:
    """Return the int8 leaf value that each lane reaches from `node`, three levels above the leaves."""
    right = _evaluate_two_levels(tree, 2 * node + 1, lanes)
    return select(_is_right_branch(tree, node, lanes), right, _evaluate_two_levels(tree, 2 * node, lanes))


@inline_kernel
def _evaluate_complete_tree(tree: TreeBatch, node_values: np.ndarray, lanes: Any) -> Any:
    """Return each lane's int8 leaf value in the first tree of the batch, a complete tree.

    Bottom-up, each node stores the value that each lane would reach from it in `node_values` (nodes, LANES) int8.
    """
    first_subtree_root = 1 << (tree.depth - MIN_DEPTH)
    for node in range(first_subtree_root, 2 * first_subtree_root):
        store(node_values, LANES * node, _evaluate_three_levels(tree, node, lanes))
    for node in range(first_subtree_root - 1, 0, -1):
        left = load(node_values, LANES * 2 * node, lanes)
        right = load(node_values, LANES * (2 * node + 1), lanes)
        store(node_values, LANES * node, select(_is_right_branch(tree, node, lanes), right, left))
    return load(node_values, LANES, lanes)


@inline_kernel
def _gather_leaves(tree: TreeBatch, group: int, indices: Any) -> Any:
    """Return the int8 leaf values 16 * `group` + `indices`, where `indices` is an int8 vector in 0..15."""
    group_leaves = load(tree.leaves, tree.first_leaf + _LEAVES_PER_GROUP * group, _LEAVES_PER_GROUP)
    return shuffle_bytes(repeat_lanes(group_leaves, indices), indices)


@inline_kernel
def _evaluate_oblivious_tree(tree: TreeBatch, lanes: Any) -> Any:
    """Return each lane's int8 leaf value in the first tree of the batch, an oblivious tree of depth 4 to 6.

    The last four tests form an index into a group of 16 leaves, and the tests before them select the group.
    """
    upper_levels = tree.depth - MIN_OBLIVIOUS_DEPTH
    indices = splat(np.int8(0), lanes)
    for level in range(MIN_OBLIVIOUS_DEPTH):
        indices = indices + indices - select(_is_right_branch(tree, upper_levels + level, lanes), np.int8(-1), 0)
    leaves = _gather_leaves(tree, 0, indices)
    if upper_levels > 0:
        is_odd_group = _is_right_branch(tree, upper_levels - 1, lanes)
        leaves = select(is_odd_group, _gather_leaves(tree, 1, indices), leaves)
        if upper_levels > 1:
            right_leaves = select(is_odd_group, _gather_leaves(tree, 3, indices), _gather_leaves(tree, 2, indices))
            leaves = select(_is_right_branch(tree, 0, lanes), right_leaves, leaves)
    return leaves


@inline_kernel
def _advance_batch(trees: TreeBatch, node_count: int, leaf_count: int) -> TreeBatch:
    """Return the batch that starts `node_count` node rows and `leaf_count` leaves after `trees`."""
    first_node, first_leaf = trees.first_node + node_count, trees.first_leaf + leaf_count
    return TreeBatch(
        trees.nodes,
        trees.leaves,
        first_node,
        first_leaf,
        trees.depth,
        trees.features,
        trees.base_offset,
        trees.half_stride,
    )


@inline_kernel
def accumulate_leaves(sums: Any, trees: TreeBatch, tree_count: int, is_oblivious: bool, node_values: np.ndarray) -> Any:
    """Add the leaf values that each lane reaches in the first `tree_count` trees of a batch.

    Parameters
    ----------
    sums : vector of LANES or HALF_LANES int16
        Initial sums of int8 leaf values. The caller must prevent overflow.
    trees : TreeBatch
    tree_count : int
    is_oblivious : bool
        Whether the trees are stored as oblivious or as complete trees.
    node_values : (>= 2 ** depth, LANES) ndarray of int8
        Scratch buffer.

    Returns
    -------
    vector of int16
        The new sums.
    """
    if is_oblivious:
        for tree_index in range(tree_count):
            tree = _advance_batch(trees, tree_index * trees.depth, tree_index << trees.depth)
            sums += cast(_evaluate_oblivious_tree(tree, sums), np.int16)
    else:
        for tree_index in range(tree_count):
            offset = tree_index << trees.depth
            sums += cast(_evaluate_complete_tree(_advance_batch(trees, offset, offset), node_values, sums), np.int16)
    return sums
