"""The Viola-Jones sliding-window scan for Haar and LBP cascades, vectorized over 16 windows.

A *block* of 16 adjacent windows is evaluated stage by stage while enough of its lanes are active. The remaining
windows are queued for their next stage and later gathered into *packs* of 16 (stream compaction), so that late
stages also run on full vectors. A set of lanes is an integer bit mask, with bit i for lane i.
"""

from typing import Any

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.engine.haar.features import (
    LANES,
    WindowBatch,
    compute_contrast_gain,
    compute_haar_value,
    compute_lbp_code,
    compute_narrow_haar_value,
)
from lcdetect.engine.haar.integral import fill_integral_images
from lcdetect.engine.haar.oblivious import look_up_leaves
from lcdetect.engine.haar.plan import END_OF_QUEUE, IntegralScanPlan, IntegralScanScratch
from lcdetect.engine.levels import TILE_HEIGHT, TILE_WIDTH, Grid, TileSize
from lcdetect.engine.resample import resample_tile
from lcdetect.engine.simd import (
    cast,
    count_bits,
    count_trailing_zeros,
    load,
    load_scalar,
    select,
    shuffle_bytes,
    splat,
    store,
    to_bitmask,
    transpose,
)
from lcdetect.engine.tiles import HIT_DTYPE, ScanTask, collect_hits, get_active_lanes, record_hit, split_into_tiles
from lcdetect.model.families import HAAR_LEAF_UNIT

_OPENCV_MAX_INVERSE_STD = 1 / 10
_EVEN_LANES = 0x5555
_ODD_LANES = 0xAAAA
_NEXT_BLOCK_FIRST_LANE = 1 << LANES
_BIT_MASKS = np.tile(1 << np.arange(8), 2).astype(np.uint8)


@inline_kernel
def _is_in_subset(subsets: np.ndarray, node: int, code: Any) -> Any:
    """Test bit `code` (16 uint8 lanes) of row `node` of `subsets` (nodes, 32) uint8, and return 16 boolean lanes.

    A byte shuffle indexes 16 bytes, so each half of the 256-bit subset is looked up separately.
    """
    byte_index = code >> 3 & 15
    low = shuffle_bytes(load(subsets, 32 * node, LANES), byte_index)
    high = shuffle_bytes(load(subsets, 32 * node + LANES, LANES), byte_index)
    return select(code > 127, high, low) & shuffle_bytes(load(_BIT_MASKS, 0, LANES), code & 7) > 0


@inline_kernel
def _compute_node_value(plan: IntegralScanPlan, windows: WindowBatch, node: int, gain: Any) -> Any:
    """Return the normalized value of the Haar feature of `node`, as 16 float32 lanes."""
    first_rect = load_scalar(plan.rect_starts, node)
    inner_weight = load_scalar(plan.inner_weights, node)
    if inner_weight:
        return compute_narrow_haar_value(windows, inner_weight, first_rect, gain)
    return compute_haar_value(windows, plan.weights, first_rect, load_scalar(plan.rect_starts, node + 1), gain)


@inline_kernel
def _evaluate_node(plan: IntegralScanPlan, windows: WindowBatch, node: int, gain: Any, left: Any, right: Any) -> Any:
    """Return 16 float32 lanes: `left` where a window takes the left branch of `node`, and `right` elsewhere.

    `left` and `right` are float32 scalars or vectors. `gain` is from `compute_contrast_gain`; LBP ignores it.
    """
    if plan.is_lbp:
        return select(_is_in_subset(plan.subsets, node, compute_lbp_code(windows, node)), left, right)
    return select(_compute_node_value(plan, windows, node, gain) < load_scalar(plan.thresholds, node), left, right)


@inline_kernel
def _load_child_values(plan: IntegralScanPlan, scratch: IntegralScanScratch, node: int, branch: int) -> Any:
    """Return the leaf values, 16 float32 lanes, reached through `branch` (0 is left, 1 is right) of `node`."""
    child = load_scalar(plan.children, 2 * node + branch)
    if child > 0:
        return load(scratch.node_values, LANES * child, LANES)
    return splat(load_scalar(plan.leaves, 2 * node + branch), LANES)


@inline_kernel
def _accumulate_stage(
    sums: Any, plan: IntegralScanPlan, scratch: IntegralScanScratch, windows: WindowBatch, stage: int
) -> Any:
    """Return `sums` (16 float32 or float64 lanes) plus the leaf values of the trees of `stage`."""
    gain = load(scratch.lane_gains, 0, LANES)
    trees = range(load_scalar(plan.first_trees, stage), load_scalar(plan.end_trees, stage))
    if plan.all_stumps:
        for tree in trees:
            leaf = _evaluate_node(
                plan, windows, tree, gain, load_scalar(plan.leaves, 2 * tree), load_scalar(plan.leaves, 2 * tree + 1)
            )
            sums += cast(leaf, sums)
        return sums
    for tree in trees:  # Bottom-up: each node stores the leaf value that each lane would reach from it.
        root = load_scalar(plan.tree_starts, tree)
        for node in range(load_scalar(plan.tree_starts, tree + 1) - 1, root - 1, -1):
            leaf = _evaluate_node(
                plan,
                windows,
                node,
                gain,
                _load_child_values(plan, scratch, node, 0),
                _load_child_values(plan, scratch, node, 1),
            )
            store(scratch.node_values, LANES * (node - root), leaf)
        sums += cast(load(scratch.node_values, 0, LANES), sums)
    return sums


@inline_kernel
def _sum_oblivious_trees(plan: IntegralScanPlan, scratch: IntegralScanScratch, windows: WindowBatch, stage: int) -> Any:
    """Return the sum of the leaf values of the oblivious trees of `stage`, as 16 float64 lanes. It is exact."""
    gain = load(scratch.lane_gains, 0, LANES)
    unit_sums = splat(np.int32(0), LANES)
    for tree in range(load_scalar(plan.first_trees, stage), load_scalar(plan.end_trees, stage)):
        root, end = load_scalar(plan.tree_starts, tree), load_scalar(plan.tree_starts, tree + 1)
        leaf_indices = splat(np.int32(0), LANES)
        for node in range(root, end):
            goes_left = _compute_node_value(plan, windows, node, gain) < load_scalar(plan.thresholds, node)
            leaf_indices = leaf_indices + leaf_indices - select(goes_left, np.int32(-1), 0)
        unit_sums += cast(look_up_leaves(plan.leaf_tables, tree, end - root, leaf_indices), np.int32)
    return cast(unit_sums, np.float64) * HAAR_LEAF_UNIT


@inline_kernel
def _find_rejected_lanes(
    plan: IntegralScanPlan, scratch: IntegralScanScratch, task: ScanTask, windows: WindowBatch, stage: int, active: int
) -> int:
    """Evaluate `stage`, and return the bit mask of the `active` lanes that it rejects.

    OpenCV accumulates in float64. Where only the decision is needed, float32 is tried first, and is accepted if
    every active lane is further from the threshold than the rounding error bound, as is nearly always the case.
    Sums that are reported, or carried to the next stage, are stored in `scratch.lane_sums`.
    """
    error_bound = load_scalar(plan.stage_error_bounds, stage)
    if stage < task.min_passed_stages and error_bound < np.inf:
        float32_sums = _accumulate_stage(splat(np.float32(0), LANES), plan, scratch, windows, stage)
        differences = float32_sums - load_scalar(plan.stage_thresholds, stage)
        rejected = active & to_bitmask(differences < -error_bound)
        if rejected | active & to_bitmask(differences > error_bound) == active:
            return rejected
    sums = load(scratch.lane_sums, 0, LANES) if plan.stage_carries[stage] else splat(np.float64(0), LANES)
    if len(plan.leaf_tables):
        sums += _sum_oblivious_trees(plan, scratch, windows, stage)
    else:
        sums = _accumulate_stage(sums, plan, scratch, windows, stage)
    store(scratch.lane_sums, 0, sums)
    return active & to_bitmask(sums < load_scalar(plan.stage_thresholds, stage))


@inline_kernel
def _find_skipped_lanes(rejected: int, skip_first: int) -> int:
    """Return the bit mask of the windows that OpenCV skips. Bit 16 is lane 0 of the next block.

    OpenCV skips the window after one that stage 0 rejects: in a run of `rejected` lanes, every second one.
    `skip_first` is 1 if the previous block causes lane 0 to be skipped, else 0.
    """
    rejected &= ~skip_first
    even_run_starts = rejected & ~(rejected << 1) & _EVEN_LANES
    in_even_runs = rejected & ~(rejected + even_run_starts)  # The carry clears each run that starts at an even lane.
    in_odd_runs = rejected & ~in_even_runs
    return (
        skip_first | ((in_even_runs << 1) & _ODD_LANES) | ((in_odd_runs << 1) & (_EVEN_LANES | _NEXT_BLOCK_FIRST_LANE))
    )


@inline_kernel
def _record_hits(scratch: IntegralScanScratch, lanes: int, passed_stages: int) -> None:
    """Append the windows in the bit mask `lanes` to `scratch.hits`, with their float64 `scratch.lane_sums`."""
    while lanes:
        lane = count_trailing_zeros(lanes)
        lanes &= lanes - 1
        row, column = divmod(load_scalar(scratch.lane_positions, lane), TILE_WIDTH)
        record_hit(scratch.hits, column, row, passed_stages, load_scalar(scratch.lane_sums, lane))


@inline_kernel
def _enqueue_windows(scratch: IntegralScanScratch, lanes: int, stage: int) -> None:
    """Push the windows in the bit mask `lanes` onto the queue of `stage`, saving their gains and sums by position."""
    while lanes:
        lane = count_trailing_zeros(lanes)
        lanes &= lanes - 1
        position = load_scalar(scratch.lane_positions, lane)
        store(scratch.gains, position, load_scalar(scratch.lane_gains, lane))
        store(scratch.sums, position, load_scalar(scratch.lane_sums, lane))
        store(scratch.queue_next, position, load_scalar(scratch.queue_heads, stage))
        store(scratch.queue_heads, stage, position)


@inline_kernel
def _pack_windows(plan: IntegralScanPlan, scratch: IntegralScanScratch, stage: int, stride: int) -> int:
    """Move up to 16 windows from the queue of `stage` to `scratch.packed_windows`, and return their lanes' bit mask.

    `stride` is the distance between windows in pixels.
    """
    lane = 0
    while lane < LANES and scratch.queue_heads[stage] != END_OF_QUEUE:
        position = scratch.queue_heads[stage]
        scratch.queue_heads[stage] = scratch.queue_next[position]
        row, column = divmod(position, TILE_WIDTH)
        scratch.lane_positions[lane] = position
        scratch.lane_offsets[lane] = row * stride * scratch.integral_images.shape[2] + column
        scratch.lane_gains[lane] = scratch.gains[position]
        scratch.lane_sums[lane] = scratch.sums[position]
        lane += 1
    for run in range(len(plan.run_sources)):
        transpose(
            scratch.integral_images,
            load_scalar(plan.run_sources, run),
            scratch.lane_offsets,
            scratch.packed_windows,
            load_scalar(plan.run_targets, run),
        )
    return (1 << lane) - 1


@inline_kernel
def _evaluate_pack(plan: IntegralScanPlan, scratch: IntegralScanScratch, task: ScanTask, first_stage: int) -> None:
    """Evaluate up to 16 windows from the queue of `first_stage`, and record the hits in `scratch.hits`.

    When few lanes remain active and other queued windows could share a pack with them, they are queued again.
    """
    active = _pack_windows(plan, scratch, first_stage, task.stride)
    windows = WindowBatch(scratch.packed_windows, 0, plan.packed_offsets)
    stage_count = len(scratch.queue_heads)
    for stage in range(first_stage, stage_count):
        has_queued = scratch.queue_heads[first_stage] != END_OF_QUEUE or scratch.queue_heads[stage] != END_OF_QUEUE
        if stage > first_stage and has_queued and 2 * count_bits(active) <= plan.max_sparse_lanes[stage]:
            _enqueue_windows(scratch, active, stage)
            return
        rejected = _find_rejected_lanes(plan, scratch, task, windows, stage, active)
        if stage >= task.min_passed_stages:
            _record_hits(scratch, rejected, stage)
        active ^= rejected
        if not active:
            return
    _record_hits(scratch, active, stage_count)


@inline_kernel
def _evaluate_block(
    plan: IntegralScanPlan, scratch: IntegralScanScratch, task: ScanTask, base_offset: int, active: int, skip_first: int
) -> int:
    """Evaluate 16 adjacent windows in place until few are active, then queue those. Hits go to `scratch.hits`.

    Parameters
    ----------
    base_offset : int
        Flat index of the first window in `scratch.integral_images`.
    active : int
        Bit mask of the lanes to evaluate.
    skip_first : int
        1 if OpenCV would skip lane 0, else 0.

    Returns
    -------
    int
        `skip_first` for the next block.
    """
    windows = WindowBatch(scratch.integral_images, base_offset, plan.offsets)
    stage_count = len(scratch.queue_heads)
    store(scratch.lane_sums, 0, splat(np.float64(0), LANES))
    for stage in range(stage_count):
        if stage and count_bits(active) <= load_scalar(plan.max_sparse_lanes, stage):
            _enqueue_windows(scratch, active, stage)
            return skip_first
        rejected = _find_rejected_lanes(plan, scratch, task, windows, stage, active)
        if stage == 0 and task.emulate_opencv:
            skipped = _find_skipped_lanes(rejected, skip_first)
            active &= ~skipped
            rejected &= ~skipped
            skip_first = skipped >> LANES
        if stage >= task.min_passed_stages:
            _record_hits(scratch, rejected, stage)
        active ^= rejected
    _record_hits(scratch, active, stage_count)
    return skip_first


@inline_kernel
def _find_lanes_with_contrast(
    plan: IntegralScanPlan, scratch: IntegralScanScratch, task: ScanTask, base_offset: int
) -> int:
    """Return the bit mask of the 16 windows at flat index `base_offset` whose standard deviation is high enough.

    The limit is the cascade's `min_contrast`, or 10 gray levels with `task.emulate_opencv`.
    Also stores 1 / (area * standard deviation) in `scratch.lane_gains`, as float32.
    """
    area = (plan.patch_size[0] - 2) * (plan.patch_size[1] - 2)
    gain = compute_contrast_gain(WindowBatch(scratch.moments, base_offset, plan.contrast_offsets), area)
    store(scratch.lane_gains, 0, gain)
    return to_bitmask(
        cast(gain, np.float64) * area < (_OPENCV_MAX_INVERSE_STD if task.emulate_opencv else plan.max_inverse_std)
    )


@kernel
def scan_integral_images(plan: IntegralScanPlan, scratch: IntegralScanScratch, task: ScanTask) -> np.ndarray:
    """Scan a pyramid level tile by tile: resample, build integral images, evaluate blocks, then drain the queues.

    Parameters
    ----------
    plan : IntegralScanPlan
        Built for `task.stride`.
    scratch : IntegralScanScratch
        From `allocate_scratch(plan)`, and not in use by another thread.
    task : ScanTask

    Returns
    -------
    (N,) ndarray of HIT_DTYPE
        The windows that pass at least `task.min_passed_stages` stages, unsorted, with x and y in level pixels.
    """
    stride = task.stride
    row_stride = scratch.integral_images.shape[2]
    skip_first_by_row = np.zeros(task.grid.rows, np.int64)  # carried from each tile to its right neighbor
    lane_indices = np.arange(LANES)
    records = np.empty(0, HIT_DTYPE)
    record_count = np.int64(0)
    for tile in split_into_tiles(task, TileSize(TILE_WIDTH, TILE_HEIGHT)):
        region = Grid(
            task.grid.left + tile.left * stride,
            task.grid.top + tile.top * stride,
            (tile.columns - 1) * stride + plan.patch_size[0],
            (tile.rows - 1) * stride + plan.patch_size[1],
        )
        resample_tile(task.source, task.level_size, region, scratch.tile.ravel()[row_stride:], row_stride)
        fill_integral_images(
            scratch.tile, region.columns, region.rows, scratch.integral_images, scratch.moments, plan.integral_options
        )
        for row in range(tile.rows):
            skip_first = skip_first_by_row[tile.top + row]
            for column in range(0, tile.columns, LANES):
                active = get_active_lanes(
                    task.mask, tile.top + row, tile.left + column, min(LANES, tile.columns - column)
                )
                base_offset = row * stride * row_stride + column
                if active and not plan.is_lbp:
                    active &= _find_lanes_with_contrast(plan, scratch, task, base_offset)
                if active:
                    store(scratch.lane_positions, 0, load(lane_indices, 0, LANES) + (row * TILE_WIDTH + column))
                    skip_first = _evaluate_block(plan, scratch, task, base_offset, active, skip_first)
                else:
                    skip_first = 0
            skip_first_by_row[tile.top + row] = skip_first
        for stage in range(len(scratch.queue_heads)):
            while scratch.queue_heads[stage] != END_OF_QUEUE:
                _evaluate_pack(plan, scratch, task, stage)
        records, record_count = collect_hits(scratch.hits, task, tile, records, record_count)
    return records[:record_count]
