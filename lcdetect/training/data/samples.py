"""Store extracted samples with their scores, and evaluate a cascade on them with the scanner used for detection."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from lcdetect.core.threads import map_threaded
from lcdetect.engine.levels import TILE_WIDTH, Grid, PyramidLevel, ceil_div
from lcdetect.engine.scanner import Scanner
from lcdetect.model.cascade import Cascade

LOW_CONTRAST = -1  # replaces the count of passed stages for a sample below the cascade's minimum contrast
_BATCH_SIZE = 1024


@dataclass(frozen=True, eq=False)
class ScoredSamples:
    """Samples with their scores. Indexing and concatenation apply to every field, including those of subclasses.

    Attributes
    ----------
    samples : (N, height, width) uint8 ndarray
    stage_sums : (N,) ndarray
        Each sample's score at the last stage trained so far.
    """

    samples: np.ndarray
    stage_sums: np.ndarray

    def __len__(self) -> int:
        return len(self.stage_sums)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        """Concatenate a non-empty list of `batches`."""
        return cls(*(np.concatenate([getattr(batch, field.name) for batch in batches]) for field in fields(cls)))

    def copy_with_zero_sums(self) -> "ScoredSamples":
        """Return the same `samples` array with `stage_sums` of zero."""
        return ScoredSamples(self.samples, np.zeros(len(self)))


def evaluate_cascade(cascade: Cascade, samples: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Evaluate `cascade` on each sample, by tiling the samples into a mosaic and scanning one window per tile.

    Parameters
    ----------
    cascade : Cascade
    samples : (N, height, width) uint8 ndarray
        Patches with the padding of the cascade's feature family.
    threads : int

    Returns
    -------
    passed_stages : (N,) int ndarray
        Number of stages that each sample passes, or `LOW_CONTRAST`.
    stage_sums : (N,) float64 ndarray
        Score at the last evaluated stage, or 0 for a low-contrast sample.
    """
    scanner = Scanner(cascade)
    padding = cascade.family.padding
    _, height, width = samples.shape
    stride = cascade.family.cell_size
    column_count = ceil_div(TILE_WIDTH, width)
    passed_stages = np.full(len(samples), LOW_CONTRAST)
    stage_sums = np.zeros(len(samples))

    def evaluate_batch(start: int) -> None:
        batch = samples[start : start + _BATCH_SIZE]
        row_count = ceil_div(len(batch), column_count)
        rows, columns = np.divmod(np.arange(len(batch)), column_count)
        mosaic = np.zeros((row_count, height, column_count, width), np.uint8)
        mosaic[rows, :, columns] = batch
        grid = Grid(padding, padding, (column_count - 1) * width // stride + 1, (row_count - 1) * height // stride + 1)
        mask = np.zeros((grid.rows, grid.columns), np.uint8)
        mask[rows * height // stride, columns * width // stride] = 1
        level = PyramidLevel(
            mosaic.reshape(row_count * height, -1), (column_count * width, row_count * height), grid, stride
        )
        hits = scanner.scan(level, min_passed_stages=0, mask=mask)
        hit_columns, hit_rows = ((hits.corners - padding) // (width, height)).T
        sample_indices = start + hit_rows * column_count + hit_columns
        passed_stages[sample_indices] = hits.passed_stages
        stage_sums[sample_indices] = hits.stage_sums

    map_threaded(evaluate_batch, range(0, len(samples), _BATCH_SIZE), threads)
    return passed_stages, stage_sums
