"""The ScanEngine for Viola-Jones cascades of Haar or LBP features."""

from functools import partial

import numpy as np

from lcdetect.engine.haar.plan import IntegralScanPlan, IntegralScanScratch, allocate_scratch, build_integral_plan
from lcdetect.engine.haar.scan import scan_integral_images
from lcdetect.engine.levels import DEFAULT_TILE_SIZE, ceil_div
from lcdetect.engine.scratch import ScratchPool
from lcdetect.engine.tiles import NO_MASK, ScanTask, allocate_aligned, mark_seed_neighbors
from lcdetect.model.cascade import Cascade


class IntegralImageEngine:
    """Scan pyramid levels with a Haar or LBP `cascade`. Thread-safe."""

    tile_size = DEFAULT_TILE_SIZE

    def __init__(self, cascade: Cascade) -> None:
        self._cascade = cascade
        self._plans_by_stride: dict[int, tuple[IntegralScanPlan, ScratchPool[IntegralScanScratch]]] = {}

    def run(self, task: ScanTask) -> np.ndarray:
        """Scan the windows of `task`, and return the hits as (N,) HIT_DTYPE records."""
        if not task.use_fine_scan and task.stride == 1:
            return self._scan_lattice(task, task.min_passed_stages)
        if task.coarse_stages and task.stride == 1:
            task = task._replace(mask=self._compute_fine_scan_mask(task))
        if task.stride not in self._plans_by_stride:
            plan = build_integral_plan(self._cascade, task.stride)
            self._plans_by_stride[task.stride] = plan, ScratchPool(partial(allocate_scratch, plan))
        plan, scratch_pool = self._plans_by_stride[task.stride]
        with scratch_pool.acquire() as scratch:
            return scan_integral_images(plan, scratch, task)

    def _scan_lattice(self, task: ScanTask, min_passed_stages: int) -> np.ndarray:
        """Scan the windows in even rows and columns.

        This is a separate scan: integral images are cheap to build, and stride 2 needs a different memory layout.
        """
        grid = task.grid
        lattice = grid._replace(columns=ceil_div(grid.columns, 2), rows=ceil_div(grid.rows, 2))
        mask = NO_MASK
        if task.mask.size:
            mask = allocate_aligned((lattice.rows, lattice.columns), np.uint8)
            mask[:] = task.mask[::2, ::2]
        subgrids = (task.subgrids + 1) // 2
        return self.run(
            task._replace(grid=lattice, stride=2, mask=mask, subgrids=subgrids, min_passed_stages=min_passed_stages)
        )

    def _compute_fine_scan_mask(self, task: ScanTask) -> np.ndarray:
        """Run the coarse scan, and return a (rows, columns) uint8 mask of the 3x3 windows around its hits."""
        grid = task.grid
        seeds = self._scan_lattice(task, task.coarse_stages)
        mask = allocate_aligned((grid.rows, grid.columns), np.uint8)
        mark_seed_neighbors(seeds, (grid.left, grid.top), mask)
        if task.mask.size:
            mask[task.mask == 0] = 0
        return mask
