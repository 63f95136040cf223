"""The input and output of a sliding-window scan: image pyramid levels and hits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_BAND_PIXELS = 150_000  # work per thread job: large enough to amortize the call, small enough for load balancing


class TileSize(NamedTuple):
    """The size in level pixels of a tile, a region that is scanned at once so that it stays in the CPU cache.

    It bounds the windows' top left corners; their patches extend past its right and bottom edges.
    """

    width: int
    height: int


TILE_WIDTH = 256
TILE_HEIGHT = 128
DEFAULT_TILE_SIZE = TileSize(TILE_WIDTH, TILE_HEIGHT)


class Grid(NamedTuple):
    """A rectangle of `columns` x `rows` windows or pixels, the first of which is at (`left`, `top`)."""

    left: int
    top: int
    columns: int
    rows: int


@dataclass(frozen=True, eq=False)
class PyramidLevel:
    """A grid of windows on a resized image. Windows may extend past the border, where edge pixels are replicated.

    Attributes
    ----------
    source : (height, width) ndarray of uint8
        The contiguous gray image before resizing.
    size : (width, height)
        The size in pixels to which `source` is resized.
    grid : Grid
        The windows. Its origin is in level pixels.
    stride : int
        Distance between windows in level pixels.
    subgrids : tuple of Grid
        If not empty, only these columns and rows of `grid` are scanned; see `ScanTask`.
    """

    source: np.ndarray
    size: tuple[int, int]
    grid: Grid
    stride: int = 1
    subgrids: tuple[Grid, ...] = ()

    def select_subgrid(self, subgrid: Grid) -> "PyramidLevel":
        """Return a level with only the windows of `subgrid`, given in columns and rows and clipped to the grid."""
        grid = Grid(
            left=self.grid.left + subgrid.left * self.stride,
            top=self.grid.top + subgrid.top * self.stride,
            columns=min(subgrid.columns, self.grid.columns - subgrid.left),
            rows=min(subgrid.rows, self.grid.rows - subgrid.top),
        )
        return PyramidLevel(self.source, self.size, grid, self.stride)

    def split_into_bands(self, tile_size: TileSize) -> list["PyramidLevel"]:
        """Split the windows into horizontal bands of similar height, one per thread job, sized for `tile_size`.

        A level with `subgrids` is not split.
        """
        columns = self.grid.columns
        tile_rows_per_band = max(1, _BAND_PIXELS // (tile_size.height * columns * self.stride))
        band_count = ceil_div(self.grid.rows, tile_rows_per_band * tile_size.height // self.stride)
        if band_count == 1 or self.subgrids:
            return [self]
        height = ceil_div(self.grid.rows, band_count)
        return [self.select_subgrid(Grid(0, top, columns, height)) for top in range(0, self.grid.rows, height)]


@dataclass(frozen=True, eq=False)
class ScanHits:
    """The windows that a scan reports.

    Attributes
    ----------
    corners : (N, 2) ndarray of int64
        x and y of each patch's top left corner, in level pixels.
    passed_stages : (N,) ndarray of int64
        Number of stages that each window passed.
    stage_sums : (N,) ndarray of float64
        The sum of leaf values at the last stage that was evaluated.
    """

    corners: np.ndarray
    passed_stages: np.ndarray
    stage_sums: np.ndarray

    def __len__(self) -> int:
        return len(self.stage_sums)

    def __getitem__(self, index: np.ndarray) -> "ScanHits":
        return ScanHits(self.corners[index], self.passed_stages[index], self.stage_sums[index])

    @classmethod
    def concatenate(cls, batches: Sequence["ScanHits"]) -> "ScanHits":
        """Concatenate zero or more `batches` in order."""
        return cls(
            np.concatenate([np.empty((0, 2), np.int64), *(batch.corners for batch in batches)]),
            np.concatenate([np.empty(0, np.int64), *(batch.passed_stages for batch in batches)]),
            np.concatenate([np.empty(0), *(batch.stage_sums for batch in batches)]),
        )


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide `dividend` by `divisor`, rounding up."""
    return -(-dividend // divisor)


def to_read_only(image: np.ndarray) -> np.ndarray:
    """Return `image` as a read-only, C-contiguous uint8 array, copying only if necessary.

    Numba compiles a kernel once per array type, so all images are converted to this one type.
    """
    read_only = np.ascontiguousarray(image, np.uint8).view()
    read_only.setflags(write=False)
    return read_only
