"""The empty scene, and how much a frame differs from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.core.kernels import kernel
from lcdetect.engine.simd import load_scalar, store
from lcdetect.io.video.planes import YuvPlanes
from lcdetect.scene.cells import BLACK
from lcdetect.scene.foreground import Foreground
from lcdetect.scene.light import in_the_light_of

_LEAST_TOLERANCE = 3  # grey levels
_CONTRAST_TOLERANCE = 0.12  # of the background's standard deviation
_SHADE_TOLERANCE = 0.07  # of a cell's luma: soft shadows, and what one gain cannot undo
_NOISE_TOLERANCE = 4  # times a cell's lower quartile of differences, which passers-by do not raise...
_MOST_TOLERANCE = 2.5  # ...up to this many times the frame's usual tolerance
_RAMP = 2  # A cell is wholly foreground at so many tolerances beyond its own.
_GLANCE_STEP = 4  # rows of cells
_GLANCE_RAMP = 0.35
_GLANCE_CHANGES = 2  # pairs of neighbouring cells
_FULL_WEIGHT = 200  # of a cell in which nobody was seen
_COVERED_SHARE = 0.1  # of that: two samples of the empty place outweigh the rest
_COVERING_SCORE = 0.12


@dataclass(frozen=True, eq=False)
class Background:
    cells: np.ndarray
    tolerances: np.ndarray  # for each cell, the difference that noise or leaves may make
    ramp: float  # grey levels
    halvings: int

    @classmethod
    def of(cls, samples: Sequence[np.ndarray], weights: Sequence[np.ndarray], halvings: int) -> "Background":
        """The weighted median of the samples' cells, which are in one light."""
        stacked = np.array(weights)
        cells = np.array([_quantiles(np.array([own[plane] for own in samples]), stacked, 2) for plane in range(3)])
        quartiles = _quantiles(np.array([difference(cells, sample) for sample in samples]), stacked, 4)
        usual = max(
            _LEAST_TOLERANCE,
            _CONTRAST_TOLERANCE * cv2.meanStdDev(cells[0])[1].item(),
            _NOISE_TOLERANCE * float(np.median(quartiles[::8, ::8])),
        )
        noise = cv2.convertScaleAbs(quartiles, alpha=_NOISE_TOLERANCE)
        shade = cv2.convertScaleAbs(cells[0], alpha=_SHADE_TOLERANCE, beta=-_SHADE_TOLERANCE * BLACK)
        tolerances = np.maximum(noise, shade).clip(min(255, round(usual)), min(255, round(_MOST_TOLERANCE * usual)))
        return cls(cells, tolerances, _RAMP * usual, halvings)

    def foreground(self, cells: np.ndarray) -> Foreground:
        excess = cv2.subtract(difference(self.cells, in_the_light_of(self.cells, cells)), self.tolerances)
        return Foreground(cv2.convertScaleAbs(excess, alpha=255 / self.ramp), 1 << self.halvings)

    def is_all_of(self, planes: YuvPlanes) -> bool:
        """By a glance at a few rows of the luma, which anything of a person's height crosses."""
        luma = planes.plane_arrays[0]
        return _is_unchanged(luma, self.cells[0], self.tolerances, round(_GLANCE_RAMP * self.ramp), self.halvings)


@kernel
def _is_unchanged(luma: np.ndarray, usual: np.ndarray, tolerances: np.ndarray, slack: int, halvings: int) -> bool:
    rows, columns = usual.shape
    cell = 1 << halvings
    if luma.shape[0] < rows * cell or luma.shape[1] < columns * cell:
        return False
    sums = np.empty(columns * cell, np.uint32)
    changed = 0
    for row in range(_GLANCE_STEP // 2, rows, _GLANCE_STEP):
        sums[:] = 0
        for line in range(row * cell, (row + 1) * cell):
            pixels = luma[line]
            for column in range(len(sums)):
                store(sums, column, load_scalar(sums, column) + load_scalar(pixels, column))
        was_changed = False
        for column in range(columns):
            total = 0
            for pixel in range(column * cell, (column + 1) * cell):
                total += load_scalar(sums, pixel)
            is_changed = abs((total >> 2 * halvings) - usual[row, column]) > tolerances[row, column] + slack
            changed += is_changed and was_changed
            was_changed = is_changed
        if changed >= _GLANCE_CHANGES:
            return False
    return True


def difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    columns = first.shape[2]
    luma, blue, red = cv2.absdiff(first.reshape(-1, columns), second.reshape(-1, columns)).reshape(first.shape)
    return cv2.max(luma, cv2.add(blue, red))


def emptiness(shape: tuple[int, ...], boxes: np.ndarray, scores: np.ndarray, extent: Sequence[float]) -> np.ndarray:
    """A sample's weights, which keep people out of the background. `boxes` are in cells, and `extent` is what each
    hides: left, top, right and bottom, in sides from its centre.
    """
    weights = np.full(shape, _FULL_WEIGHT, np.uint8)
    corners = (
        np.rint(np.tile(compute_centers(boxes), 2) + compute_box_sizes(boxes)[:, None] * extent).clip(0).astype(int)
    )
    shares = _COVERED_SHARE ** np.minimum(scores / _COVERING_SCORE, 1)
    for (left, top, right, bottom), share in zip(corners.tolist(), shares.tolist(), strict=True):
        if (hidden := weights[top:bottom, left:right]).size:
            hidden[:] = cv2.convertScaleAbs(hidden, alpha=share, beta=1 - share)
    return weights


@kernel
def _quantiles(values: np.ndarray, weights: np.ndarray, parts: int) -> np.ndarray:
    """For each cell of (samples, rows, columns), the highest value with at most 1 / `parts` of the weight below it.

    It is found a bit at a time, so that a whole row runs in vectors.
    """
    samples, rows, columns = values.shape
    found = np.zeros((rows, columns), np.uint8)
    allowed = np.empty(columns, np.uint16)
    below = np.empty(columns, np.uint16)
    for row in range(rows):
        own = found[row]
        allowed[:] = 0
        for sample in range(samples):
            row_weights = weights[sample, row]
            for column in range(columns):
                store(allowed, column, load_scalar(allowed, column) + load_scalar(row_weights, column))
        for column in range(columns):
            store(allowed, column, np.float32(load_scalar(allowed, column)) * np.float32(1 / parts))
        for bit in range(7, -1, -1):
            step = np.uint8(1 << bit)
            below[:] = 0
            for sample in range(samples):
                row_values, row_weights = values[sample, row], weights[sample, row]
                for column in range(columns):
                    is_below = load_scalar(row_values, column) < np.uint8(load_scalar(own, column) | step)
                    store(
                        below,
                        column,
                        load_scalar(below, column) + np.uint8(is_below) * load_scalar(row_weights, column),
                    )
            for column in range(columns):
                store(
                    own,
                    column,
                    load_scalar(own, column)
                    | np.uint8(load_scalar(below, column) <= load_scalar(allowed, column)) * step,
                )
    return found
