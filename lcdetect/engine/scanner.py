"""The sliding-window scanner: the single entry point to the scan kernels, for both detection and training."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from lcdetect.engine.channels.scan import ChannelEngine
from lcdetect.engine.haar.engine import IntegralImageEngine
from lcdetect.engine.levels import Grid, PyramidLevel, ScanHits, TileSize, to_read_only
from lcdetect.engine.tiles import NO_MASK, ScanTask, allocate_aligned
from lcdetect.model.cascade import Cascade


class ScanEngine(Protocol):
    """The scan implementation of a feature family. Must be thread-safe."""

    tile_size: TileSize

    def run(self, task: ScanTask) -> np.ndarray:
        """Scan the windows of `task`, and return the hits as (N,) HIT_DTYPE records."""


_ENGINES_BY_FAMILY: dict[str, Callable[[Cascade], ScanEngine]] = {
    "haar": IntegralImageEngine,
    "lbp": IntegralImageEngine,
    "channels": ChannelEngine,
    "cells": ChannelEngine,
}


class Scanner:
    """Evaluate one cascade on pyramid levels. Thread-safe.

    Parameters
    ----------
    cascade : Cascade
    emulate_opencv : bool
        Follow cv2.CascadeClassifier: reject Haar windows with a standard deviation of at most 10 gray levels, and
        skip the window after one that stage 0 rejects.
    """

    def __init__(self, cascade: Cascade, emulate_opencv: bool = False) -> None:
        self.cascade = cascade
        self._emulate_opencv = emulate_opencv
        self._engine = _ENGINES_BY_FAMILY[cascade.family.name](cascade)

    def __reduce__(self) -> tuple[type, tuple[Cascade, bool]]:
        return Scanner, (self.cascade, self._emulate_opencv)  # Pickled scratch buffers would lose their alignment.

    def split_into_bands(self, level: PyramidLevel) -> list[PyramidLevel]:
        """Split `level` into horizontal bands that threads can scan independently."""
        return level.split_into_bands(self._engine.tile_size)

    def scan(
        self,
        level: PyramidLevel,
        min_passed_stages: int,
        mask: np.ndarray | None = None,
        coarse_stages: int = 0,
        use_fine_scan: bool = True,
    ) -> ScanHits:
        """Find the windows of `level` that pass at least `min_passed_stages` stages.

        Parameters
        ----------
        level : PyramidLevel
        min_passed_stages : int
            Clipped to the number of stages.
        mask : (rows, columns) ndarray, optional
            Non-zero at the windows to evaluate.
        coarse_stages : int
            If positive, scan coarse-to-fine: evaluate this many stages on a lattice of one window in four, then
            scan only the 3x3 windows around each one that passes. Applies at stride 1 only.
        use_fine_scan : bool
            If False, scan only that lattice. Applies at stride 1 only.

        Returns
        -------
        ScanHits
            Unsorted.

        Raises
        ------
        ValueError
            If the cascade does not support `level.stride`, or `mask` or a subgrid does not fit `level.grid`.
        """
        shape = (level.grid.rows, level.grid.columns)
        if min(*shape, *level.size, *level.source.shape) < 1:
            return ScanHits.concatenate([])
        family = self.cascade.family
        if not family.cell_size <= level.stride <= family.max_stride:
            raise ValueError(
                f"stride={level.stride} must be from {family.cell_size} to {family.max_stride} for {family.name}"
            )
        aligned_mask = NO_MASK
        if mask is not None:
            if mask.shape != shape:
                raise ValueError(f"mask.shape={mask.shape} must equal the grid shape {shape}")
            aligned_mask = allocate_aligned(shape, np.uint8)
            aligned_mask[:] = mask
        subgrids = level.subgrids or (Grid(0, 0, *shape[::-1]),)
        for left, top, columns, rows in subgrids:
            if not (0 <= left < left + columns <= shape[1] and 0 <= top < top + rows <= shape[0]):
                raise ValueError(
                    f"subgrid ({left=}, {top=}, {columns=}, {rows=}) must be non-empty and fit the grid shape {shape}"
                )
        stage_count = self.cascade.stage_count
        task = ScanTask(
            source=to_read_only(level.source),
            level_size=level.size,
            grid=level.grid,
            stride=level.stride,
            mask=aligned_mask,
            subgrids=np.array(subgrids, np.int64),
            min_passed_stages=min(min_passed_stages, stage_count),
            coarse_stages=min(coarse_stages, stage_count),
            use_fine_scan=use_fine_scan,
            emulate_opencv=self._emulate_opencv,
        )
        records = self._engine.run(task)
        corners = np.empty((len(records), 2), np.int64)
        corners[:, 0] = records["x"]
        corners[:, 1] = records["y"]
        return ScanHits(corners, records["stages"], records["sum"])
