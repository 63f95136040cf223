"""Where someone whose head was lost has gone.

Their blob of foreground stays in view while they stoop, turn away, or stand with their head above the frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.tracking.tracklets import CENTRE, SIDE, TIME, Tracklet

_TIME, _LEFT, _TOP, _RIGHT, _BOTTOM = range(5)
_UPPER_BODY = (1.0, 4.0)  # sides to either side of the head, and down
_SPEED = 4.0  # sides a second by which a blob may have moved, beyond overlapping itself
_EDGE = 2.0  # sides
_LONGEST_STEP = 0.6  # seconds without any blob
_ONE_PERSON = 50.0  # square sides; a larger blob may hold several


@dataclass(eq=False)
class Trails:
    blobs: np.ndarray = field(default_factory=lambda: np.empty((0, 5)))  # rows of time and corners, in order

    def add(self, time: float, boxes: np.ndarray) -> None:
        if len(boxes):
            rows = np.empty((len(boxes), 5))
            rows[:, _TIME], rows[:, _LEFT:_RIGHT], rows[:, _RIGHT:] = time, boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
            self.blobs = np.concatenate([self.blobs, rows])

    def forget_before(self, time: float) -> None:
        self.blobs = self.blobs[np.searchsorted(self.blobs[:, _TIME], time) :]

    def chances(self, earlier: Sequence[Tracklet], later: Sequence[Tracklet], size: tuple[int, int]) -> np.ndarray:
        """(earlier, later): that the one's last blob became the other's first, and holds nobody else."""
        ends = np.array([own.observations[-1] for own in earlier])
        starts = np.array([own.observations[0] for own in later])
        return _chances(self.blobs, ends, starts) * _is_within(ends, size)[:, None] * _is_within(starts, size)


def _is_within(observations: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """At the frame's sides and foot, one person may leave a blob as another enters it."""
    x, y = observations[:, CENTRE].T
    return np.minimum(np.minimum(x, size[0] - x), size[1] - y) > _EDGE * observations[:, SIDE]


@inline_kernel
def _shared(blob: np.ndarray, left: float, top: float, right: float, bottom: float) -> float:
    across = min(blob[_RIGHT], right) - max(blob[_LEFT], left)
    return max(across, 0) * max(min(blob[_BOTTOM], bottom) - max(blob[_TOP], top), 0)


@kernel
def _blob_of(blobs: np.ndarray, observation: np.ndarray) -> int:
    """The one that covers most of its upper body at its time, or -1."""
    x, y, side = observation[1], observation[2], observation[SIDE]
    best, most = -1, 0.0
    for row in range(len(blobs)):
        if blobs[row, _TIME] == observation[TIME]:
            area = _shared(
                blobs[row], x - _UPPER_BODY[0] * side, y, x + _UPPER_BODY[0] * side, y + _UPPER_BODY[1] * side
            )
            if area > most:
                best, most = row, area
    return best


@inline_kernel
def _next_frame(blobs: np.ndarray, row: int) -> int:
    end = row
    while end < len(blobs) and blobs[end, _TIME] == blobs[row, _TIME]:
        end += 1
    return end


@kernel
def _spread(blobs: np.ndarray, first: int, side: float) -> np.ndarray:
    """Each blob's chance to hold whoever was in the first. It passes from frame to frame by the areas they share."""
    chances = np.zeros(len(blobs))
    chances[first] = 1
    start, middle = first, _next_frame(blobs, first)
    while middle < len(blobs) and blobs[middle, _TIME] - blobs[start, _TIME] <= _LONGEST_STEP:
        step = blobs[middle, _TIME] - blobs[start, _TIME]
        end, reach, total = _next_frame(blobs, middle), _SPEED * side * step, 0.0
        for before in range(start, middle):
            if chances[before]:
                left, top, right, bottom = blobs[before, _LEFT:]
                share = chances[before] / ((right - left) * (bottom - top))
                for after in range(middle, end):
                    passed = share * _shared(blobs[after], left - reach, top, right + reach, bottom)
                    chances[after] += passed
                    total += passed
        if not total:
            break
        for after in range(middle, end):
            chances[after] /= total
        start, middle = middle, end
    return chances


@kernel
def _chances(blobs: np.ndarray, ends: np.ndarray, starts: np.ndarray) -> np.ndarray:
    chances = np.zeros((len(ends), len(starts)))
    arrivals = [_blob_of(blobs, start) for start in starts]
    for row in range(len(ends)):
        first = _blob_of(blobs, ends[row])
        if first >= 0:
            by_blob = _spread(blobs, first, ends[row, SIDE])
            for column, last in enumerate(arrivals):
                if last >= 0 and starts[column, TIME] > ends[row, TIME]:
                    area = (blobs[last, _RIGHT] - blobs[last, _LEFT]) * (blobs[last, _BOTTOM] - blobs[last, _TOP])
                    chances[row, column] = by_blob[last] * min(1, _ONE_PERSON * starts[column, SIDE] ** 2 / area)
    return chances
