"""The sliding-window scan for soft cascades of channel features.

A block of two rows of 32 windows starts as one vector, continues one row at a time, and ends with scalar code for the
few remaining windows. Passing windows cluster, so a 2x32 block is fully rejected sooner than a 1x64 row.
A set of lanes is an integer bit mask, with bit i for lane i.
"""

from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.engine.channels.plan import (
    STAGE_COLUMN_COUNT,
    STAGE_DEPTH,
    STAGE_FIRST_LEAF,
    STAGE_FIRST_NODE,
    STAGE_IS_CUMULATIVE,
    STAGE_IS_OBLIVIOUS,
    STAGE_MAX_SPARSE_LANES,
    STAGE_THRESHOLD,
    STAGE_TREE_COUNT,
    ChannelPlan,
    build_channel_plan,
)
from lcdetect.engine.channels.registry import CHANNEL_CONFIGS, ChannelPlanes, fill_channels
from lcdetect.engine.levels import Grid, TileSize
from lcdetect.engine.resample import resample_tile
from lcdetect.engine.scratch import ScratchPool
from lcdetect.engine.simd import count_bits, count_trailing_zeros, load, load_scalar, splat, store, to_bitmask
from lcdetect.engine.tiles import (
    HIT_DTYPE,
    ScanTask,
    TileHits,
    allocate_aligned,
    allocate_tile_hits,
    collect_hits,
    get_active_lanes,
    mark_seed_neighbors,
    record_hit,
    split_into_tiles,
)
from lcdetect.engine.trees import (
    HALF_LANES,
    LANES,
    NODE_ADDED_OFFSET,
    NODE_SIZE,
    NODE_SUBTRACTED_OFFSET,
    NODE_THRESHOLD,
    TreeBatch,
    accumulate_leaves,
)
from lcdetect.model.cascade import Cascade
from lcdetect.model.families import CHANNEL_LEAF_UNIT, CHANNEL_MAX_DEPTH, CHANNEL_PADDING

_ALL_WINDOWS, _LATTICE, _SEED_NEIGHBORS = range(3)  # which of a tile's windows to evaluate
_EVEN_LANES = 0x5555555555555555
_LOW_HALF_MASK = (1 << HALF_LANES) - 1
_TREES_PER_BATCH = 64
_MAX_INT16_SUM = 32767


class _ChannelScratch(NamedTuple):
    """One thread's scratch buffers."""

    planes: ChannelPlanes
    tile_size: TileSize
    node_values: np.ndarray  # (nodes of one tree, LANES) int8: the leaf value that each lane reaches from each node
    lane_sums: np.ndarray  # (LANES,) int16, in leaf units
    current_nodes: np.ndarray  # (_TREES_PER_BATCH,) int64: one window's heap index in each tree
    seed_mask: np.ndarray  # (tile height, tile width) uint8: the windows of the fine scan
    hits: TileHits


class _StageLimits(NamedTuple):
    """How many stages to evaluate, and how many a window must pass to be a hit."""

    stage_count: int
    min_passed_stages: int


class ChannelEngine:
    """Scan pyramid levels with a `cascade` of channel features. Thread-safe."""

    def __init__(self, cascade: Cascade) -> None:
        self._config = CHANNEL_CONFIGS[cascade.family.name]
        self._layout = self._config.create_layout(cascade.size)
        self._plan = build_channel_plan(cascade, self._layout)
        self._scratch_pool = ScratchPool(self._allocate_scratch)
        self.tile_size = self._config.tile_size

    def run(self, task: ScanTask) -> np.ndarray:
        """Scan the windows of `task`, and return the hits as (N,) HIT_DTYPE records."""
        with self._scratch_pool.acquire() as scratch:
            return _scan_level(self._plan, scratch, task)

    def _allocate_scratch(self) -> _ChannelScratch:
        return _ChannelScratch(
            planes=self._config.planes_type.allocate(self._layout),
            tile_size=self.tile_size,
            node_values=allocate_aligned((1 << CHANNEL_MAX_DEPTH, LANES), np.int8),
            lane_sums=allocate_aligned((LANES,), np.int16),
            current_nodes=allocate_aligned((_TREES_PER_BATCH,), np.int64),
            seed_mask=allocate_aligned((self.tile_size.height, self.tile_size.width), np.uint8),
            hits=allocate_tile_hits(self.tile_size),
        )


@inline_kernel
def _get_stage_field(plan: ChannelPlan, stage: int, column: int) -> int:
    """Return the int64 `plan.stages[stage, column]`, where `column` is a STAGE_ constant."""
    return load_scalar(plan.stages, STAGE_COLUMN_COUNT * stage + column)


@inline_kernel
def _sum_window_leaves(plan: ChannelPlan, scratch: _ChannelScratch, stage: int, base_offset: int) -> int:
    """Sum the trees of `stage`, in leaf units, for the window at flat index `base_offset` of the channels.

    A batch of trees descends one level at a time, so that their independent loads overlap.
    """
    channels = scratch.planes.channels
    depth = _get_stage_field(plan, stage, STAGE_DEPTH)
    is_oblivious = _get_stage_field(plan, stage, STAGE_IS_OBLIVIOUS)
    rows_per_tree = depth if is_oblivious else 1 << depth
    total = 0
    for first_tree in range(0, _get_stage_field(plan, stage, STAGE_TREE_COUNT), _TREES_PER_BATCH):
        tree_count = min(_get_stage_field(plan, stage, STAGE_TREE_COUNT) - first_tree, _TREES_PER_BATCH)
        for tree in range(tree_count):
            store(scratch.current_nodes, tree, 1)
        for level in range(depth):
            first_row = _get_stage_field(plan, stage, STAGE_FIRST_NODE) + first_tree * rows_per_tree
            for tree in range(tree_count):
                node = load_scalar(scratch.current_nodes, tree)
                row = NODE_SIZE * (first_row + (level if is_oblivious else node))
                added = np.int64(load_scalar(channels, base_offset + load_scalar(plan.nodes, row + NODE_ADDED_OFFSET)))
                subtracted = np.int64(
                    load_scalar(channels, base_offset + load_scalar(plan.nodes, row + NODE_SUBTRACTED_OFFSET))
                )
                is_right = added - subtracted > np.int8(load_scalar(plan.nodes, row + NODE_THRESHOLD))
                store(scratch.current_nodes, tree, 2 * node + np.int64(is_right))  # A branch here would mispredict.
                first_row += rows_per_tree
        for tree in range(tree_count):
            # The heap indices of a tree's leaves start at 2 ** depth, hence the - 1.
            leaf_offset = _get_stage_field(plan, stage, STAGE_FIRST_LEAF) + (first_tree + tree - 1 << depth)
            total += load_scalar(plan.leaves, leaf_offset + load_scalar(scratch.current_nodes, tree))
    return total


@inline_kernel
def _evaluate_stage(
    plan: ChannelPlan, scratch: _ChannelScratch, stage: int, base_offset: int, half_stride: int, sums: Any
) -> tuple[Any, int]:
    """Evaluate `stage` on a vector of windows, and return their new sums and the bit mask of the lanes that pass.

    Parameters
    ----------
    base_offset, half_stride : int
        Flat index of lane 0 in the channels, and bytes from there to lane HALF_LANES.
    sums : vector of LANES or HALF_LANES int16
        The sums after the previous stage, in leaf units.
    """
    if not _get_stage_field(plan, stage, STAGE_IS_CUMULATIVE):
        sums = splat(np.int16(0), sums)
    trees = TreeBatch(
        plan.nodes,
        plan.leaves,
        _get_stage_field(plan, stage, STAGE_FIRST_NODE),
        _get_stage_field(plan, stage, STAGE_FIRST_LEAF),
        _get_stage_field(plan, stage, STAGE_DEPTH),
        scratch.planes.channels,
        base_offset,
        half_stride,
    )
    sums = accumulate_leaves(
        sums,
        trees,
        _get_stage_field(plan, stage, STAGE_TREE_COUNT),
        _get_stage_field(plan, stage, STAGE_IS_OBLIVIOUS),
        scratch.node_values,
    )
    threshold = min(max(_get_stage_field(plan, stage, STAGE_THRESHOLD), -_MAX_INT16_SUM), _MAX_INT16_SUM)
    return sums, to_bitmask(sums >= threshold)


@inline_kernel
def _evaluate_window(
    plan: ChannelPlan, scratch: _ChannelScratch, base_offset: int, total: int, stage: int, stage_count: int
) -> tuple[int, int]:
    """Evaluate stages `stage` to `stage_count` - 1 on one window, stopping at the first that rejects it.

    `base_offset` is the window's flat index in the channels, and `total` its sum after the previous stage.
    Returns the number of passed stages and the last sum, both int64. Sums are in leaf units.
    """
    while stage < stage_count:
        total = _sum_window_leaves(plan, scratch, stage, base_offset) + (
            total if _get_stage_field(plan, stage, STAGE_IS_CUMULATIVE) else 0
        )
        if total < _get_stage_field(plan, stage, STAGE_THRESHOLD):
            break
        stage += 1
    return stage, total


@inline_kernel
def _evaluate_block(
    plan: ChannelPlan, scratch: _ChannelScratch, column: int, rows: tuple[int, int], active: int, limits: _StageLimits
) -> None:
    """Evaluate 32 windows from `column` in each of two `rows` of the tile, and record the hits in `scratch.hits`.

    `active` is a 64-bit mask of the windows to evaluate: the low half for `rows[0]`, the high half for `rows[1]`.
    """
    row_stride = scratch.planes.channels.shape[2]
    sums = splat(np.int16(0), LANES)
    block_stage = 0
    while block_stage < limits.min_passed_stages and active & _LOW_HALF_MASK and active >> HALF_LANES:
        if count_bits(active) <= _get_stage_field(plan, block_stage, STAGE_MAX_SPARSE_LANES):
            break
        sums, passing_lanes = _evaluate_stage(
            plan, scratch, block_stage, rows[0] * row_stride + column, (rows[1] - rows[0]) * row_stride, sums
        )
        active &= passing_lanes
        block_stage += 1
    store(scratch.lane_sums, 0, sums)
    for half, row in enumerate(rows):
        base_offset = row * row_stride + column
        lanes = active >> HALF_LANES * half & _LOW_HALF_MASK
        row_sums = load(scratch.lane_sums, HALF_LANES * half, HALF_LANES)
        stage = block_stage
        while stage < limits.min_passed_stages and 2 * count_bits(lanes) > _get_stage_field(
            plan, stage, STAGE_MAX_SPARSE_LANES
        ):
            row_sums, passing_lanes = _evaluate_stage(plan, scratch, stage, base_offset, row_stride, row_sums)
            lanes &= passing_lanes
            stage += 1
        store(scratch.lane_sums, 0, row_sums)
        while lanes:
            lane = count_trailing_zeros(lanes)
            lanes &= lanes - 1
            passed_stages, total = _evaluate_window(
                plan,
                scratch,
                base_offset + lane,
                np.int64(load_scalar(scratch.lane_sums, lane)),
                stage,
                limits.stage_count,
            )
            if passed_stages >= limits.min_passed_stages:
                record_hit(scratch.hits, column + lane, row, passed_stages, total * CHANNEL_LEAF_UNIT)


@inline_kernel
def _select_lanes(scratch: _ChannelScratch, task: ScanTask, tile: Grid, mode: int, column: int, row: int) -> int:
    """Return the bit mask of the 32 windows from (`column`, `row`) of `tile` that `task.mask` and `mode` select."""
    if row >= tile.rows:
        return 0
    lanes = get_active_lanes(task.mask, tile.top + row, tile.left + column, min(HALF_LANES, tile.columns - column))
    if mode == _LATTICE:
        stagger = (tile.top + row) >> 1 & 1
        lanes &= _EVEN_LANES << stagger
    elif mode == _SEED_NEIGHBORS:
        lanes &= get_active_lanes(scratch.seed_mask, row, column, HALF_LANES)
    return lanes


@kernel
def _scan_tile(plan: ChannelPlan, scratch: _ChannelScratch, task: ScanTask, tile: Grid, mode: int) -> None:
    """Evaluate the windows of `tile` on the channels in `scratch.planes`, and append the hits to `scratch.hits`.

    `mode` is _ALL_WINDOWS, _SEED_NEIGHBORS or _LATTICE: every second window of the even rows, staggered by one column.
    If a fine scan follows, _LATTICE evaluates only `task.coarse_stages` stages, and its hits are the seeds.
    """
    limits = _StageLimits(len(plan.stages), task.min_passed_stages)
    first_row, row_step = (tile.top & 1, 2) if mode == _LATTICE else (0, 1)
    if mode == _LATTICE and task.use_fine_scan:
        limits = _StageLimits(task.coarse_stages, task.coarse_stages)
    for row in range(first_row, tile.rows, 2 * row_step):
        for column in range(0, tile.columns, HALF_LANES):
            active = _select_lanes(scratch, task, tile, mode, column, row)
            active |= _select_lanes(scratch, task, tile, mode, column, row + row_step) << HALF_LANES
            if active:
                _evaluate_block(plan, scratch, column, (row, row + row_step), active, limits)


@kernel
def _scan_level(plan: ChannelPlan, scratch: _ChannelScratch, task: ScanTask) -> np.ndarray:
    """Scan a pyramid level tile by tile: resample, compute the channels, and evaluate the windows.

    Returns
    -------
    (N,) ndarray of HIT_DTYPE
        The windows that pass at least `task.min_passed_stages` stages, unsorted, with x and y in level pixels.
    """
    records = np.empty(0, HIT_DTYPE)
    record_count = np.int64(0)
    for tile in split_into_tiles(task, scratch.tile_size):
        region = Grid(
            task.grid.left + tile.left * task.stride - CHANNEL_PADDING,
            task.grid.top + tile.top * task.stride - CHANNEL_PADDING,
            (tile.columns - 1) * task.stride + plan.patch_size[0] + 2 * CHANNEL_PADDING,
            (tile.rows - 1) * task.stride + plan.patch_size[1] + 2 * CHANNEL_PADDING,
        )
        resample_tile(task.source, task.level_size, region, scratch.planes.tile.ravel(), scratch.planes.tile.shape[1])
        fill_channels(scratch.planes, region.columns, region.rows)
        if task.stride > 1 or (task.use_fine_scan and not task.coarse_stages):  # Stride > 1 needs no lattice.
            _scan_tile(plan, scratch, task, tile, np.int64(_ALL_WINDOWS))
        elif not task.use_fine_scan:
            _scan_tile(plan, scratch, task, tile, np.int64(_LATTICE))
        else:  # Run the coarse and the fine scan per tile, so that its channels are computed only once.
            _scan_tile(plan, scratch, task, tile, np.int64(_LATTICE))
            mark_seed_neighbors(scratch.hits.records[: scratch.hits.hit_count[0]], (0, 0), scratch.seed_mask)
            scratch.hits.hit_count[0] = 0
            _scan_tile(plan, scratch, task, tile, np.int64(_SEED_NEIGHBORS))
        records, record_count = collect_hits(scratch.hits, task, tile, records, record_count)
    return records[:record_count]
