"""Compile a channel cascade for its scan kernel: complete trees in heap order, with int8 thresholds and leaves."""

from typing import NamedTuple

import numpy as np

from lcdetect.engine.channels.planes import ZERO_CHANNEL, PlaneLayout
from lcdetect.engine.trees import LANES, MIN_DEPTH, MIN_OBLIVIOUS_DEPTH, NODE_SIZE, build_node_table
from lcdetect.model.cascade import STAGE_TOLERANCE, Cascade
from lcdetect.model.families import CHANNEL_LEAF_UNIT

# Columns of `ChannelPlan.stages`.
(
    STAGE_FIRST_NODE,
    STAGE_FIRST_LEAF,
    STAGE_TREE_COUNT,
    STAGE_DEPTH,
    STAGE_IS_OBLIVIOUS,
    STAGE_THRESHOLD,
    STAGE_IS_CUMULATIVE,
    STAGE_MAX_SPARSE_LANES,
) = range(8)
STAGE_COLUMN_COUNT = 8
_MAX_INT16_SUM = 32767
_UNREACHABLE_SUM = 2**40


class ChannelPlan(NamedTuple):
    """A channel cascade whose trees are stored consecutively, in the layout of `engine.trees`.

    Attributes
    ----------
    patch_size : (width, height) in pixels
    nodes : (rows, NODE_SIZE) ndarray of int32
        Node table, with flat offsets into the channel planes.
    leaves : 1-D ndarray of int8
        In leaf units: multiples of CHANNEL_LEAF_UNIT.
    stages : (stages, STAGE_COLUMN_COUNT) ndarray of int64
        STAGE_THRESHOLD is the minimum passing sum in leaf units. With at most STAGE_MAX_SPARSE_LANES active lanes,
        windows are evaluated one at a time, which is then cheaper.
    """

    patch_size: tuple[int, int]
    nodes: np.ndarray
    leaves: np.ndarray
    stages: np.ndarray


def build_channel_plan(cascade: Cascade, layout: PlaneLayout) -> ChannelPlan:
    """Compile `cascade` for channel planes with the memory layout `layout`."""
    node_table = _build_node_rows(cascade, layout)
    stage_starts = cascade.stage_starts
    depths = np.maximum.reduceat(cascade.compute_node_depths(), cascade.tree_starts[stage_starts[:-1]]) + 1
    min_sums = np.ceil((cascade.stage_thresholds - STAGE_TOLERANCE).astype(np.float64) / CHANNEL_LEAF_UNIT)
    stages = np.zeros((cascade.stage_count, STAGE_COLUMN_COUNT), np.int64)
    stages[:, STAGE_THRESHOLD] = np.clip(min_sums, -_UNREACHABLE_SUM, _UNREACHABLE_SUM)
    stages[:, STAGE_IS_CUMULATIVE] = cascade.stage_carries
    stages[:, STAGE_TREE_COUNT] = cascade.stage_sizes
    all_nodes, all_leaves = [], []
    node_count = leaf_count = max_abs_sum = 0
    for index, stage in enumerate(stages):
        nodes, leaves = _to_complete_trees(
            cascade, node_table, np.arange(*stage_starts[index : index + 2]), int(depths[index])
        )
        level_starts = 1 << np.arange(depths[index])
        if depths[index] >= MIN_OBLIVIOUS_DEPTH and (nodes[:, 1:] == nodes[:, level_starts.repeat(level_starts)]).all():
            nodes = nodes[:, level_starts]
            stage[STAGE_IS_OBLIVIOUS] = True
        stage[[STAGE_FIRST_NODE, STAGE_FIRST_LEAF, STAGE_DEPTH]] = node_count, leaf_count, max(depths[index], MIN_DEPTH)
        # The vector path tests every node of a tree, and the scalar path one node per level.
        stage[STAGE_MAX_SPARSE_LANES] = 0 if stage[STAGE_IS_OBLIVIOUS] else nodes.shape[1] // stage[STAGE_DEPTH]
        max_abs_sum += int(abs(leaves.astype(int)).max(axis=1).sum())
        if max_abs_sum >= _MAX_INT16_SUM:  # An int16 lane could overflow, so force the scalar path.
            stage[STAGE_MAX_SPARSE_LANES] = LANES
        all_nodes.append(nodes.reshape(-1, NODE_SIZE))
        all_leaves.append(leaves.ravel())
        node_count += len(all_nodes[-1])
        leaf_count += leaves.size
    return ChannelPlan(
        (cascade.size[0], cascade.size[1]), np.concatenate(all_nodes), np.concatenate(all_leaves), stages
    )


def _build_node_rows(cascade: Cascade, layout: PlaneLayout) -> np.ndarray:
    """Return the (nodes, NODE_SIZE) int32 node table, in the cascade's node order.

    A node tests the difference of two channel pixels, so a single-pixel feature subtracts ZERO_CHANNEL.
    """
    is_used = cascade.weights[:, :2] != 0
    channels = np.where(is_used, cascade.channels[:, :2], ZERO_CHANNEL)
    positions = np.where(is_used[..., None], cascade.rects[:, :2, :2], 0)
    return build_node_table(
        layout.compute_offsets(channels, positions), np.clip(np.ceil(cascade.thresholds), -127, 128) - 1
    )


def _to_complete_trees(
    cascade: Cascade, node_table: np.ndarray, trees: np.ndarray, depth: int
) -> tuple[np.ndarray, np.ndarray]:
    """Pad `trees` to complete trees of `depth`, at least MIN_DEPTH, by copying early leaves to both children.

    `trees` holds tree indices in `cascade`, and `node_table` is from `_build_node_rows`.
    Returns the nodes, (trees, 2 ** depth, NODE_SIZE) int32, and the leaves, (trees, 2 ** depth) int8.
    """
    depth = max(depth, MIN_DEPTH)
    roots = cascade.tree_starts[trees, None]
    nodes = np.zeros((len(trees), 1 << depth, NODE_SIZE), np.int32)
    frontier = np.zeros_like(roots)  # the node or leaf at each position of a level, encoded as in `Cascade.children`
    is_leaf = np.zeros(roots.shape, bool)
    for level in range(depth):
        rows = roots + np.where(is_leaf, 0, frontier)
        nodes[:, 1 << level : 2 << level] = node_table[rows]
        frontier = np.where(is_leaf[..., None], frontier[..., None], cascade.children[rows]).reshape(len(trees), -1)
        is_leaf = frontier <= 0
    return nodes, (cascade.leaves[roots + trees[:, None] - frontier] / CHANNEL_LEAF_UNIT).astype(np.int8)
