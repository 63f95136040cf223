"""The size of a head in each place. Heads above one floor obey y = horizon + rise * side + roll * x."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.core.kernels import kernel

# From a camera a little below the heads, past one at eye level, to one that looks straight down.
_RISES = 20 * np.tan(np.linspace(-0.3, 1.55, 24))
_ROLLS = (0.0, -0.15, 0.15)
_ROLL_COST = 1.5  # as a log likelihood
_HEIGHT_SPREAD = 0.6  # of a head above the floor, in its sides
_SIZE_SPREAD = 0.16  # of a side, as a share
_MOST_HEADS = 160
_HORIZONS_TRIED = 24
_STRAY_LIKELIHOOD = 0.05  # of a head that is off the line, in fitting
_MOST_WEIGHT = 25  # The same few people are seen again and again, so more heads do not prove more.
_HALF_SURE_WEIGHT = 2.5
_LEAST_ODDS = 0.02  # of a line that is kept, against the best
_STRAY_ODDS = 0.02
_NEAR_ROWS = 5  # sides
_SIZE_ROOM = (0.55, 1.45)  # around the sizes that were seen


@dataclass(frozen=True, eq=False)
class Perspective:
    """Several lines, as far as the heads leave it open."""

    lines: np.ndarray  # (lines, 3): horizon, rise and roll
    odds: np.ndarray  # (lines,) adding up to 1
    certainty: float  # in 0..1
    heads: np.ndarray  # the boxes that agree with it

    @classmethod
    def fitted(cls, boxes: np.ndarray, weights: np.ndarray) -> "Perspective":
        best = np.argsort(-weights, kind="stable")[:_MOST_HEADS]
        boxes = boxes[best]
        weights = weights[best] * min(1, _MOST_WEIGHT / max(weights[best].sum(), 1))
        if not len(boxes):
            return cls(np.zeros((1, 3)), np.ones(1), 0.0, boxes)
        rises, rolls = (grid.ravel() for grid in np.meshgrid(_RISES, _ROLLS))
        through_origin = np.column_stack([np.zeros(len(rises)), rises, rolls])
        offsets, spreads = _offsets(through_origin, boxes)
        horizons = offsets[:_HORIZONS_TRIED]  # Each line is tried through each of the best heads.
        likelihoods = np.exp(-0.5 * ((offsets - horizons[:, None]) / spreads).astype(np.float32) ** 2)
        fits = (np.log(_STRAY_LIKELIHOOD + likelihoods) * weights[:, None]).sum(axis=1) - _ROLL_COST * (rolls != 0)
        lines = np.column_stack([horizons[fits.argmax(axis=0), np.arange(len(rises))], rises, rolls])
        odds = np.exp(fits.max(axis=0) - fits.max())
        is_kept = odds >= _LEAST_ODDS
        unsure = cls(lines[is_kept], odds[is_kept] / odds[is_kept].sum(), 0.0, boxes)
        agrees = unsure.likelihoods(boxes) > 2 * _STRAY_LIKELIHOOD
        support = float(weights[agrees].sum())
        certainty = support / (support + _HALF_SURE_WEIGHT) * min(1.0, 1.25 * support / weights.sum()) ** 2
        return cls(unsure.lines, unsure.odds, certainty, boxes[agrees])

    @property
    def is_sure(self) -> bool:
        return self.certainty > 0.5

    @cached_property
    def largest(self) -> float:
        """The most side worth a scan in any row."""
        return float(_SIZE_ROOM[1] * compute_box_sizes(self.heads).max()) if self.is_sure else np.inf

    def likelihoods(self, boxes: np.ndarray) -> np.ndarray:
        """1 for a box of just the size that its place calls for."""
        return _likelihoods(self.lines, self.odds, np.ascontiguousarray(boxes))

    def log_odds(self, boxes: np.ndarray) -> np.ndarray:
        """Of each box's size, from 0 down."""
        return self.certainty * np.log(_STRAY_ODDS + (1 - _STRAY_ODDS) * self.likelihoods(boxes))

    def sizes_at(self, rows: np.ndarray) -> np.ndarray:
        """(rows, 2): the least and most side worth a scan. Any is, in rows where too few heads were seen."""
        head_sides = compute_box_sizes(self.heads)
        is_near = abs(rows[:, None] - compute_centers(self.heads)[:, 1]) < _NEAR_ROWS * head_sides
        seen = np.column_stack(
            [
                np.where(is_near, head_sides, np.inf).min(axis=1, initial=np.inf),
                np.where(is_near, head_sides, 0).max(axis=1, initial=0),
            ]
        )
        is_known = (is_near.sum(axis=1) >= 3) & self.is_sure
        return np.where(is_known[:, None], seen * _SIZE_ROOM, (0, np.inf))


@kernel
def _likelihoods(lines: np.ndarray, odds: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    likelihoods = np.zeros(len(boxes))
    for line in range(len(lines)):
        horizon, rise, roll = lines[line, 0], lines[line, 1], lines[line, 2]
        spread = np.hypot(_HEIGHT_SPREAD, _SIZE_SPREAD * rise)
        for box in range(len(boxes)):
            x, y, w, h = boxes[box, 0], boxes[box, 1], boxes[box, 2], boxes[box, 3]
            side = np.sqrt(w * h)
            offset = y + h / 2 - horizon - rise * side - roll * (x + w / 2)
            likelihoods[box] += odds[line] * np.exp(-0.5 * (offset / (side * spread)) ** 2)
    return likelihoods


def _offsets(lines: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(boxes, lines): how far below each line a box lies, and how far a head usually does."""
    horizons, rises, rolls = lines.T
    x, y = compute_centers(boxes).T[..., None]
    box_sides = compute_box_sizes(boxes)[:, None]
    return y - horizons - rises * box_sides - rolls * x, box_sides * np.hypot(_HEIGHT_SPREAD, _SIZE_SPREAD * rises)
