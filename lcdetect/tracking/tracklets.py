"""The detections that are taken to be of one person, and the path through them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.tracking.motion import Motion
from lcdetect.tracking.patch_origin import PatchOrigin

# The columns of an observation, which is a detection as a tracklet keeps it.
TIME = 0
CENTRE = slice(1, 3)
SIZE = slice(3, 5)
SIDE = 5
SCORE = 6
RIVALRY = 7
APPEARANCE = slice(8, None)

_END_SECONDS = 1.0  # of observations that give the place and speed at an end
_SLOWING = 0.02  # in square seconds: it holds back the speed of a few observations
_END_OBSERVATIONS = 80  # that give the appearance at an end
_SMOOTHING_SECONDS = 0.12
_SIZE_SMOOTHING_SECONDS = 1.0
_LEAST_WEIGHT = 0.1  # of an observation, to which its score adds


class End(NamedTuple):
    time: float
    place: np.ndarray
    velocity: np.ndarray
    side: float
    appearance: np.ndarray
    seconds: float  # of observations behind it


@dataclass(eq=False)
class Tracklet:
    observations: np.ndarray  # in order; old ones are forgotten
    motion: Motion
    appearance: np.ndarray  # These two are running means.
    score: float
    snapshot: np.ndarray  # from its last stir
    class_name: str = ""
    support: float = 0.0  # how long it was seen, weighed by how well, in seconds
    proof: float = 0.0  # the same, for scores that neither a shape alone nor a dummy gets
    seconds: float = 0.0  # unweighed
    rivalry: float = 0.0  # the same, while it lay on the head or body of a better box
    frozen: float = 0.0  # the same, while it did not stir
    alive_until: float = 0.0  # by its last stir
    reach: tuple[float, float, float, float] = (1e18, 1e18, -1e18, -1e18)  # corners around its path
    company: float = 0.0  # how many others were around when it began
    count: int = 1  # of all its observations
    misses: int = 0  # frames since the last
    is_open: bool = True  # It is followed from frame to frame.
    is_passing: bool = False  # It was closed as it passed another, and goes straight on for a moment.
    id: int = 0  # 0 until it is reported
    portrait: np.ndarray | None = None  # the best picture so far
    portrait_quality: float = -1.0
    snapshot_origin: PatchOrigin | None = None  # set by a job that can read the frame again

    @property
    def first_time(self) -> float:
        return self.observations.item(0, TIME)

    @property
    def last_time(self) -> float:
        return self.observations.item(-1, TIME)

    def reach_to(self, x: float, y: float) -> None:
        left, top, right, bottom = self.reach
        self.reach = min(left, x), min(top, y), max(right, x), max(bottom, y)

    def take_in(self, earlier: "Tracklet") -> None:
        """Become the continuation of one that has ended. Where the two overlap in time, this one holds."""
        before = earlier.observations[earlier.observations[:, TIME] < self.first_time]
        self.observations = np.concatenate([before, self.observations])
        self.support += earlier.support
        self.proof += earlier.proof
        self.seconds += earlier.seconds
        self.rivalry += earlier.rivalry
        self.frozen += earlier.frozen
        self.reach_to(*earlier.reach[:2])
        self.reach_to(*earlier.reach[2:])
        self.count += earlier.count
        self.company = earlier.company
        self.id = earlier.id
        if earlier.portrait_quality >= self.portrait_quality:
            self.portrait, self.portrait_quality = earlier.portrait, earlier.portrait_quality

    def forget_before(self, time: float) -> None:
        first = int(np.searchsorted(self.observations[:, TIME], time))
        self.observations = self.observations[max(0, first - _END_OBSERVATIONS) :]

    def end(self, is_last: bool) -> End:
        """Where it was and how it moved when first or last seen, from a straight line through the observations near."""
        near = self.observations[::-1][:_END_OBSERVATIONS] if is_last else self.observations[:_END_OBSERVATIONS]
        place, velocity, side = _line_through(np.ascontiguousarray(near))
        ranked = np.sort(near[:, APPEARANCE], axis=0)
        appearance = (ranked[(len(near) - 1) // 2] + ranked[len(near) // 2]) / 2  # NumPy's median takes far longer.
        return End(near[0, TIME], place, velocity, side, appearance, abs(near[-1, TIME] - near[0, TIME]))

    def path(self, times: np.ndarray) -> np.ndarray:
        """Smoothed boxes at these times. Past an end it goes straight on."""
        seen = self.observations[:, TIME]
        scores = self.observations[:, SCORE]

        def smoothed(columns: slice, seconds: float) -> np.ndarray:
            weights = (scores + _LEAST_WEIGHT) * np.exp(-0.5 * ((seen[:, None] - seen) / seconds) ** 2)
            means = weights @ self.observations[:, columns] / weights.sum(axis=1, keepdims=True)
            return np.column_stack([np.interp(times, seen, column) for column in means.T])

        places = smoothed(CENTRE, _SMOOTHING_SECONDS)
        for is_last, is_past in ((False, times < seen[0]), (True, times > seen[-1])):
            if is_past.any():
                end = self.end(is_last)
                places[is_past] += (times[is_past, None] - end.time) * end.velocity
        sizes = smoothed(SIZE, _SIZE_SMOOTHING_SECONDS)
        return np.hstack([places - sizes / 2, sizes])

    def scores_at(self, times: np.ndarray) -> np.ndarray:
        """0 where it was not seen."""
        nearest = self.observations[
            np.searchsorted(self.observations[:, TIME], times).clip(0, len(self.observations) - 1)
        ]
        return np.where(nearest[:, TIME] == times, nearest[:, SCORE], 0)


@kernel
def _line_through(near: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The place, velocity and side at the first observation, to which the later ones count less and less."""
    reach = max(_END_SECONDS, 1.5 * abs(near[min(1, len(near) - 1), TIME] - near[0, TIME]))
    weights = offsets = squares = size_weights = log_sides = 0.0
    place, velocity = np.zeros(2), np.zeros(2)
    for own in near:
        offset, trust = own[TIME] - near[0, TIME], own[SCORE] + _LEAST_WEIGHT
        weight = trust * max(1 - abs(offset) / reach, 0)
        weights, offsets, squares = weights + weight, offsets + weight * offset, squares + weight * offset**2
        for axis in range(2):
            place[axis] += weight * own[TIME + 1 + axis]
            velocity[axis] += weight * offset * own[TIME + 1 + axis]
        size_weights += trust / (1 + abs(offset))
        log_sides += trust / (1 + abs(offset)) * np.log(own[SIDE])
    spread = squares - offsets**2 / weights + _SLOWING * _LEAST_WEIGHT
    for axis in range(2):
        velocity[axis] = (velocity[axis] - place[axis] * offsets / weights) / spread
        place[axis] = (place[axis] - velocity[axis] * offsets) / weights
    return place, velocity, np.exp(log_sides / size_weights)
