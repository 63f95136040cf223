"""Compile a Haar or LBP cascade for the scan kernel: rectangles become flat offsets into a tile's integral images.

A *pack* is a copy of the integral images of 16 non-adjacent windows in (corner, window) order, which lets the
kernel evaluate them with the same vector loads as 16 adjacent windows.
"""

from typing import NamedTuple

import numpy as np

from lcdetect.engine.haar.features import LANES
from lcdetect.engine.haar.integral import PLANE_COUNT, CornerIndices, IntegralImageOptions, compute_contrast_corners
from lcdetect.engine.haar.oblivious import NO_LEAF_TABLES, find_oblivious_trees
from lcdetect.engine.haar.rectangles import build_rectangles
from lcdetect.engine.levels import DEFAULT_TILE_SIZE, TILE_HEIGHT, TILE_WIDTH
from lcdetect.engine.tiles import TileHits, allocate_aligned, allocate_tile_hits
from lcdetect.model.cascade import MAX_TREE_NODES, STAGE_TOLERANCE, Cascade
from lcdetect.model.families import Features, FeatureType

END_OF_QUEUE = -1  # terminates a linked list of window positions
_RUN_COPY_COST_LOADS = 1.6  # cost of packing one run of 16 corners of one window, in vector loads
_MAX_SPARSE_LANES = 10


class IntegralScanPlan(NamedTuple):
    """The read-only arrays with which `scan_integral_images` evaluates one cascade at one stride.

    Attributes
    ----------
    patch_size : (width, height) in pixels
    integral_options : IntegralImageOptions
    is_lbp, all_stumps : bool
        Whether the features are LBP, and whether every tree has a single node.
    is_16_bit : bool
        Whether the integral images are uint16 instead of int32.
    max_inverse_std : float
        A Haar window is rejected unless 1 / (its standard deviation in gray levels) is below this.
    offsets, packed_offsets : (rects, 4) or, for LBP, (nodes, 16) ndarray of int32
        Flat corner offsets in a tile's integral images, and in a pack.
    run_sources, run_targets : (runs,) ndarray of int64
        A pack is filled in runs of 16 corners. Their offsets in the integral images, and in the pack.
    contrast_offsets : (8,) ndarray of int64
        Flat offsets of `compute_contrast_corners`.
    rect_starts : (nodes + 1,) ndarray of int64
        Each Haar node's first rectangle.
    weights : (rects,) ndarray of float32
    inner_weights : (nodes,) ndarray of int16
        See `Rectangles`.
    thresholds, children, tree_starts : ndarray
        As in `Cascade`. An oblivious tree has only one node per level.
    leaf_tables : (trees, 64) ndarray of int8
        See `ObliviousTrees`. Empty unless the trees are oblivious.
    subsets : (nodes, 32) ndarray of uint8
        For LBP, one bit per code: set if the code takes the left branch.
    leaves : (nodes, 2) ndarray of float32
        The value of each child, valid where that child is a leaf.
    first_trees, end_trees : (stages,) ndarray of int
        Half-open range of the trees that each stage has to evaluate.
    stage_thresholds : (stages,) ndarray of float64
        With STAGE_TOLERANCE subtracted.
    stage_error_bounds : (stages,) ndarray of float32
        Maximum rounding error of a float32 stage sum. Infinite where the sum itself is needed.
    stage_carries : (stages,) ndarray of bool
        Whether the sum starts from that of the previous stage.
    max_sparse_lanes : (stages,) ndarray of int64
        With at most this many active lanes, packing the windows is cheaper than evaluating them in place.
    """

    patch_size: tuple[int, int]
    integral_options: IntegralImageOptions
    is_lbp: bool
    all_stumps: bool
    is_16_bit: bool
    max_inverse_std: float
    offsets: np.ndarray
    packed_offsets: np.ndarray
    run_sources: np.ndarray
    run_targets: np.ndarray
    contrast_offsets: np.ndarray
    rect_starts: np.ndarray
    weights: np.ndarray
    inner_weights: np.ndarray
    thresholds: np.ndarray
    subsets: np.ndarray
    children: np.ndarray
    leaves: np.ndarray
    leaf_tables: np.ndarray
    tree_starts: np.ndarray
    first_trees: np.ndarray
    end_trees: np.ndarray
    stage_thresholds: np.ndarray
    stage_error_bounds: np.ndarray
    stage_carries: np.ndarray
    max_sparse_lanes: np.ndarray


class IntegralScanScratch(NamedTuple):
    """One thread's scratch buffers. A window's *position* in its tile is row * TILE_WIDTH + column."""

    tile: np.ndarray  # (rows + 2, row_stride) uint8 gray pixels
    integral_images: np.ndarray  # (PLANE_COUNT, rows, row_stride) uint16 or int32
    moments: np.ndarray  # same shape, int32: integral images of pixels and squared pixels
    packed_windows: np.ndarray  # the pack: (corners, LANES), flattened
    lane_positions: np.ndarray  # (LANES,) int64
    lane_offsets: np.ndarray  # (LANES,) int64 flat indices of the packed windows in `integral_images`
    lane_gains: np.ndarray  # (LANES,) float32 variance normalization factors
    lane_sums: np.ndarray  # (LANES,) float64 stage sums
    gains: np.ndarray  # (positions,) float32: `lane_gains` of the queued windows
    sums: np.ndarray  # (positions,) float64: `lane_sums` of the queued windows
    queue_heads: np.ndarray  # (stages,) int64: the first position queued for each stage
    queue_next: np.ndarray  # (positions,) int32: the next position in the same queue
    node_values: np.ndarray  # (MAX_TREE_NODES, LANES) float32: the leaf reached from each node of one tree
    hits: TileHits


def _compute_integral_shape(patch_size: tuple[int, int]) -> tuple[int, int, int]:
    """Return the (planes, rows, row_stride) of one tile's integral images."""
    width, height = patch_size
    alignment = 2 * LANES  # Each half of a deinterleaved row must hold complete vectors.
    return PLANE_COUNT, TILE_HEIGHT + height + 1, TILE_WIDTH + (width + alignment) // alignment * alignment


def build_integral_plan(cascade: Cascade, stride: int) -> IntegralScanPlan:
    """Compile a Haar or LBP `cascade` for windows that are `stride` (1 or 2) pixels apart."""
    width, height = cascade.size
    _, rows, row_stride = _compute_integral_shape(cascade.size)

    def to_flat_offsets(corners: CornerIndices) -> np.ndarray:
        return (
            (corners.planes * rows + corners.ys) * row_stride
            + corners.xs % stride * (row_stride // 2)
            + corners.xs // stride
        )

    has_tilted = bool((cascade.kinds == FeatureType.TILTED).any())
    is_lbp = cascade.family.is_categorical
    window_corners = CornerIndices(*np.indices((2 if has_tilted else 1, height + 1, width + 1)))
    window_offsets = np.sort(to_flat_offsets(window_corners), axis=None)
    run_starts = np.flatnonzero(window_offsets % row_stride % (row_stride // stride) % LANES == 0)
    oblivious_trees = find_oblivious_trees(cascade)
    nodes, tree_starts, leaf_tables = oblivious_trees or (slice(None), cascade.tree_starts, NO_LEAF_TABLES)
    rectangles = build_rectangles(Features(*(array[nodes] for array in cascade.features)))
    offsets = to_flat_offsets(rectangles.corners)

    first_leaves = (cascade.tree_starts[:-1] + np.arange(len(cascade.tree_sizes))).repeat(cascade.tree_sizes)
    leaves = cascade.leaves[first_leaves[:, None] - np.minimum(cascade.children, 0)]
    repeated_counts = _count_repeated_trees(cascade)
    first_trees = cascade.stage_starts[:-1] + repeated_counts
    end_trees = cascade.stage_starts[1:]
    load_counts = (tree_starts[end_trees] - tree_starts[first_trees]) * (16 if is_lbp else 12)
    thresholds = (cascade.stage_thresholds - STAGE_TOLERANCE).astype(np.float64)
    is_cumulative = cascade.stage_carries | (repeated_counts > 0)
    needs_exact_sum = is_cumulative | np.append(is_cumulative[1:], True) | (oblivious_trees is not None)
    packing_cost = _RUN_COPY_COST_LOADS * len(run_starts)
    return IntegralScanPlan(
        patch_size=(width, height),
        integral_options=IntegralImageOptions(
            has_tilted=has_tilted, has_moments=not is_lbp, is_deinterleaved=stride == 2
        ),
        is_lbp=is_lbp,
        all_stumps=bool((cascade.tree_sizes == 1).all()),
        is_16_bit=rectangles.fits_16_bits,
        max_inverse_std=1 / cascade.min_contrast,
        offsets=offsets.astype(np.int32),
        packed_offsets=(np.searchsorted(window_offsets, offsets) * LANES).astype(np.int32),
        run_sources=window_offsets[run_starts],
        run_targets=run_starts * LANES,
        contrast_offsets=to_flat_offsets(compute_contrast_corners(cascade.size)),
        rect_starts=rectangles.node_starts,
        weights=rectangles.weights,
        inner_weights=rectangles.inner_weights,
        thresholds=cascade.thresholds[nodes].copy(),
        subsets=cascade.subsets.view(np.uint8),
        children=cascade.children,
        leaves=leaves,
        leaf_tables=leaf_tables,
        tree_starts=tree_starts,
        first_trees=first_trees,
        end_trees=end_trees,
        stage_thresholds=thresholds,
        stage_error_bounds=np.where(needs_exact_sum, np.inf, _compute_error_bounds(cascade)).astype(np.float32),
        stage_carries=is_cumulative,
        max_sparse_lanes=np.minimum(load_counts / packing_cost, _MAX_SPARSE_LANES).astype(np.int64),
    )


def _compute_error_bounds(cascade: Cascade) -> np.ndarray:
    """Bound each stage's float32 rounding error, (stages,): half an ULP of the largest possible sum per addition."""
    max_leaves = np.maximum.reduceat(abs(cascade.leaves), cascade.tree_starts[:-1] + np.arange(len(cascade.tree_sizes)))
    max_sums = np.add.reduceat(max_leaves.astype(np.float64), cascade.stage_starts[:-1]) + abs(cascade.stage_thresholds)
    return (cascade.stage_sizes + 2) * max_sums * 2.0**-24


def _count_repeated_trees(cascade: Cascade) -> np.ndarray:
    """Count, as (stages,) int64, the leading trees of each stage that are a complete copy of the previous stage.

    The scan skips these trees and starts from the previous stage's sum.
    """
    first_trees = cascade.stage_starts
    first_nodes = cascade.tree_starts[first_trees]
    node_arrays = [
        getattr(cascade, name) for name in ("kinds", "rects", "weights", "thresholds", "subsets", "children")
    ]
    arrays = [(cascade.tree_sizes, first_trees), (cascade.leaves, first_nodes + first_trees)]
    arrays += [(array, first_nodes) for array in node_arrays]

    def repeats_previous_stage(array: np.ndarray, starts: np.ndarray, stage: int) -> bool:
        previous = array[starts[stage - 1] : starts[stage]]
        return np.array_equal(previous, array[starts[stage] :][: len(previous)])

    repeated_counts = np.zeros(cascade.stage_count, np.int64)
    for stage in range(1, cascade.stage_count):
        is_long_enough = cascade.stage_sizes[stage] >= cascade.stage_sizes[stage - 1]
        both_start_at_zero = not cascade.stage_carries[stage - 1 : stage + 1].any()
        if (
            is_long_enough
            and both_start_at_zero
            and all(repeats_previous_stage(array, starts, stage) for array, starts in arrays)
        ):
            repeated_counts[stage] = cascade.stage_sizes[stage - 1]
    return repeated_counts


def allocate_scratch(plan: IntegralScanPlan) -> IntegralScanScratch:
    """Allocate the buffers that one thread needs to scan with `plan`."""
    shape = _compute_integral_shape(plan.patch_size)
    _, rows, row_stride = shape
    dtype = np.uint16 if plan.is_16_bit else np.int32
    position_count = TILE_WIDTH * TILE_HEIGHT
    return IntegralScanScratch(
        tile=allocate_aligned((rows + 2, row_stride), np.uint8),
        integral_images=allocate_aligned(shape, dtype),
        moments=allocate_aligned(shape, np.int32),
        packed_windows=allocate_aligned((int(plan.run_targets[-1]) + LANES * LANES,), dtype),
        lane_positions=np.zeros(LANES, np.int64),
        lane_offsets=np.zeros(LANES, np.int64),
        lane_gains=allocate_aligned((LANES,), np.float32),
        lane_sums=allocate_aligned((LANES,), np.float64),
        gains=np.zeros(position_count, np.float32),
        sums=np.zeros(position_count),
        queue_heads=np.full(len(plan.stage_thresholds), END_OF_QUEUE),
        queue_next=np.zeros(position_count, np.int32),
        node_values=allocate_aligned((MAX_TREE_NODES, LANES), np.float32),
        hits=allocate_tile_hits(DEFAULT_TILE_SIZE),
    )
