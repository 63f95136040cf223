"""Cache blocking and other code that the scan kernels share: tasks, tiles, masks, coarse-to-fine seeds and hits."""

import math
from typing import NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.engine.levels import Grid, TileSize
from lcdetect.engine.simd import load, to_bitmask

CACHE_LINE_BYTES = 64
MASK_LANES = 64  # mask elements per vector load
NO_MASK = np.zeros((0, 0), np.uint8)  # enables every window
HIT_DTYPE = np.dtype([("x", np.int64), ("y", np.int64), ("stages", np.int64), ("sum", np.float64)])
_PAGE_BYTES = 4096
_TRIM_STEP_COLUMNS = 16  # A masked tile is trimmed in steps of this many columns.


class ScanTask(NamedTuple):
    """The arguments of one scan kernel call.

    Attributes
    ----------
    source, level_size, grid, stride
        As in `PyramidLevel`; `source` is from `to_read_only`.
    mask : (rows, columns) ndarray of uint8
        From `allocate_aligned`, and non-zero at the windows to evaluate; or NO_MASK.
    subgrids : (N, 4) ndarray of int64
        Disjoint Grids of the windows to evaluate, each starting at an even row and column.
    min_passed_stages : int
        Windows that pass at least this many stages are hits.
    coarse_stages, use_fine_scan
        As in `Scanner.scan`.
    emulate_opencv : bool
        As in `Scanner`.
    """

    source: np.ndarray
    level_size: tuple[int, int]
    grid: Grid
    stride: int
    mask: np.ndarray
    subgrids: np.ndarray
    min_passed_stages: int
    coarse_stages: int
    use_fine_scan: bool
    emulate_opencv: bool


class TileHits(NamedTuple):
    """The hit buffer of one tile, with capacity for all of its windows."""

    records: np.ndarray  # (capacity,) HIT_DTYPE, where x and y are the column and row in the tile
    hit_count: np.ndarray  # (1,) int64, an array so that kernels can update it


def allocate_aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Allocate zeros of `shape` and `dtype`, aligned to a cache line and padded by a page for vector over-reads."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(byte_count + CACHE_LINE_BYTES + _PAGE_BYTES, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    return memory[start : start + byte_count].view(dtype).reshape(shape)


def compute_row_stride(byte_count: int) -> int:
    """Round `byte_count` up to the bytes of an odd number of cache lines, which spreads rows over all cache sets."""
    return (byte_count + CACHE_LINE_BYTES - 1) // CACHE_LINE_BYTES * CACHE_LINE_BYTES | CACHE_LINE_BYTES


def allocate_tile_hits(tile_size: TileSize) -> TileHits:
    """Allocate an empty hit buffer for tiles of `tile_size`."""
    return TileHits(np.empty(tile_size.width * tile_size.height, HIT_DTYPE), np.zeros(1, np.int64))


@kernel
def split_into_tiles(task: ScanTask, tile_size: TileSize) -> list[Grid]:
    """Split `task.subgrids` into tiles of at most `tile_size` level pixels.

    Returns
    -------
    list of Grid
        In columns and rows of `task.grid`, row-major within each subgrid. Tiles are trimmed to `task.mask`, and
        empty ones are omitted.
    """
    tile_columns = tile_size.width // task.stride
    tiles = []
    for bounds in task.subgrids:
        subgrid = Grid(bounds[0], bounds[1], bounds[2], bounds[3])
        right = subgrid.left + subgrid.columns
        bottom = subgrid.top + subgrid.rows
        vertical_tile_count = (subgrid.rows * task.stride + tile_size.height - 1) // tile_size.height
        tile_rows = (subgrid.rows + vertical_tile_count - 1) // vertical_tile_count
        for top in range(subgrid.top, bottom, tile_rows):
            for left in range(subgrid.left, right, tile_columns):
                tile = Grid(left, top, min(tile_columns, right - left), min(tile_rows, bottom - top))
                if task.mask.size:
                    tile = _trim_to_mask(tile, task.mask)
                if tile.columns > 0:
                    tiles.append(tile)
    return tiles


@inline_kernel
def _trim_to_mask(tile: Grid, mask: np.ndarray) -> Grid:
    """Return `tile` shrunk to the non-zero elements of the 2-D uint8 `mask`. Without any, its size is negative."""
    end = tile.left + tile.columns
    left = end
    right = tile.left
    top = tile.top + tile.rows
    bottom = tile.top
    for y in range(tile.top, tile.top + tile.rows):
        for x in range(tile.left, end, _TRIM_STEP_COLUMNS):
            lane_count = min(_TRIM_STEP_COLUMNS, end - x)
            if get_active_lanes(mask, y, x, lane_count):
                left = min(left, x)
                right = max(right, x + lane_count)
                top = min(top, y)
                bottom = y + 1
    return Grid(left, top, right - left, bottom - top)


@inline_kernel
def get_active_lanes(mask: np.ndarray, row: int, column: int, lane_count: int) -> int:
    """Return a bit mask whose bit i is set if `mask[row, column + i]` is non-zero.

    Parameters
    ----------
    mask : (rows, columns) ndarray of uint8
        From `allocate_aligned`, as the load may pass its end; or NO_MASK, which sets every bit.
    row, column : int
    lane_count : int
        Number of bits, from 1 to MASK_LANES.
    """
    lanes = -1 if lane_count == MASK_LANES else (1 << lane_count) - 1
    if mask.size:
        lanes &= to_bitmask(load(mask, row * mask.shape[1] + column, MASK_LANES) > 0)
    return lanes


@kernel
def mark_seed_neighbors(seeds: np.ndarray, origin: tuple[int, int], mask: np.ndarray) -> None:
    """Build the mask of the fine scan: the 3x3 windows around each hit of the coarse scan.

    Parameters
    ----------
    seeds : (N,) ndarray of HIT_DTYPE
        The lattice windows that passed the coarse stages.
    origin : (x, y)
        The position of `mask[0, 0]` in the coordinates of `seeds`.
    mask : (rows, columns) ndarray of uint8
        Output: 1 around the seeds and 0 elsewhere.
    """
    mask[:] = 0
    for seed in seeds:
        column = seed.x - origin[0]
        row = seed.y - origin[1]
        for y in range(max(row - 1, 0), min(row + 2, mask.shape[0])):
            for x in range(max(column - 1, 0), min(column + 2, mask.shape[1])):
                mask[y, x] = 1


@inline_kernel
def record_hit(hits: TileHits, column: int, row: int, passed_stages: int, stage_sum: float) -> None:
    """Append the window at (`column`, `row`) of the tile to `hits`, with its `passed_stages` and last `stage_sum`."""
    hit = hits.records[hits.hit_count[0]]
    hit.x = column
    hit.y = row
    hit.stages = passed_stages
    hit.sum = stage_sum
    hits.hit_count[0] += 1


@kernel
def collect_hits(
    hits: TileHits, task: ScanTask, tile: Grid, records: np.ndarray, record_count: int
) -> tuple[np.ndarray, int]:
    """Append the `hits` of `tile` to `records[:record_count]` with x and y in level pixels, and clear `hits`.

    Returns
    -------
    records : (capacity,) ndarray of HIT_DTYPE
        The argument, or a larger copy if it was full.
    record_count : int
        The new number of valid records.
    """
    if record_count + hits.hit_count[0] > len(records):
        resized_records = np.empty(2 * (record_count + hits.hit_count[0]), HIT_DTYPE)
        for index in range(record_count):
            resized_records[index] = records[index]
        records = resized_records
    for hit in hits.records[: hits.hit_count[0]]:
        hit.x = task.grid.left + (tile.left + hit.x) * task.stride
        hit.y = task.grid.top + (tile.top + hit.y) * task.stride
        records[record_count] = hit
        record_count += 1
    hits.hit_count[0] = 0
    return records, record_count
