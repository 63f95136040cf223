"""Linking tracklets across occlusions: how likely it is that one which ended and one which began are one person."""

from collections.abc import Sequence

import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.scene.weights import log_odds_of
from lcdetect.tracking.appearance import PARTS, appearance_distances
from lcdetect.tracking.matching import best_pairs
from lcdetect.tracking.motion import DOWN_SHARE
from lcdetect.tracking.tracklets import End, Tracklet

LONGEST_GAP = 8.0  # seconds
LINK_MEASURES = (
    *("miss", "far miss"),  # by how much each one's straight path misses the other
    *("way", "haste", "swerve"),  # the distance, the speed that it takes, and the change of velocity
    *("gap", "long gap", "overlap", "size", *PARTS),
    "strangers",  # how unlike this camera's people are: where all wear black, a match proves little
    *("company", "any company"),  # Where nobody else is around, whoever turns up is likely whoever was lost.
    *("exit", "entry"),  # at the frame's edge
    *("glimpse", "faintness", "bias"),  # of the weaker of the two
)
_LONGEST_OVERLAP = 1.2  # A track may linger on a wrong box while its head begins another.
_SHORT_GAP = 1.0  # A longer one needs proof on both sides...
_GAP_A_PROOF = 20.0  # ...for so many seconds each.
# Lengths are in sides of the anchor, and times in seconds.
_PLACE_ERROR = 0.5
_SPEED_ERROR = 1.0
_SPEED_SHARE = 0.3  # of the speed, added to that
_GLIMPSE_SPEED_ERROR = 0.6  # in sides, over the seconds for which a track was seen
_SIZE_ERROR = 0.2
_STRANGERS_DISTANCE = 1.0  # until enough have been seen
_EDGE = 2.5
_LONG_ENOUGH = 3.0  # A tracklet is no glimpse.


def link_odds(measures: np.ndarray) -> np.ndarray:
    """That the two of each pair are one person, against that they are two, as a logarithm."""
    return log_odds_of("tracker", "link", LINK_MEASURES, measures)


def can_bridge(
    earlier: Sequence[Tracklet], later: Sequence[Tracklet], longest_gap: float, needs_proof: bool = True
) -> np.ndarray:
    """(earlier, later): whether they are of one class, and both were seen well enough for the gap between them."""
    gaps = np.array([own.first_time for own in later]) - [[own.last_time] for own in earlier]
    proofs = np.minimum([[own.proof] for own in earlier], [own.proof for own in later]) if needs_proof else np.inf
    is_alike = np.array([[own.class_name] for own in earlier]) == np.array([own.class_name for own in later])
    is_later = np.array([own.last_time for own in later]) > [[own.last_time] for own in earlier]
    is_later &= np.array([own.first_time for own in later]) > [[own.first_time] for own in earlier]
    return (
        is_alike
        & is_later
        & (gaps > -_LONGEST_OVERLAP)
        & (gaps <= np.minimum(longest_gap, _SHORT_GAP + _GAP_A_PROOF * proofs))
    )


def link(earlier: Sequence[Tracklet], later: Sequence[Tracklet], gains: np.ndarray) -> set[Tracklet]:
    """Make the links that gain the most in all. Returns the earlier tracklets that were taken in."""
    pairs = [(earlier[row], later[column]) for row, column in best_pairs(gains)]
    for before, after in sorted(pairs, key=lambda pair: pair[0].last_time):  # so that a chain grows from its start
        after.take_in(before)
    return {before for before, _ in pairs}


def link_measures(earlier: Sequence[Tracklet], later: Sequence[Tracklet], size: tuple[int, int] | None) -> np.ndarray:
    """(earlier, later, LINK_MEASURES). `size` is the frame's."""
    ends = _Ends([own.end(is_last=True) for own in earlier])
    starts = _Ends([own.end(is_last=False) for own in later])
    apart = starts.time - ends.time[:, None]
    gaps = abs(apart)
    side = np.sqrt(ends.side[:, None] * starts.side)[..., None]
    way = (starts.place - ends.place[:, None]) / side
    before, after = ends.velocity[:, None] / side, starts.velocity / side
    miss = (_miss(way, before, ends.seconds[:, None], apart) + _miss(way, after, starts.seconds, apart)) / 2
    looks = _looks(ends.appearance, starts.appearance)
    is_stranger = apart < -_LONGEST_OVERLAP
    strangers = np.median([*looks[is_stranger].mean(axis=1), _STRANGERS_DISTANCE, _STRANGERS_DISTANCE])
    leaves, enters = (
        (np.zeros(1),) * 2 if size is None else (_is_at_the_edge(ends, 1, size), _is_at_the_edge(starts, -1, size))
    )
    seconds = np.minimum([[own.seconds] for own in earlier], [own.seconds for own in later])
    scores = np.minimum([[own.support / own.seconds] for own in earlier], [own.support / own.seconds for own in later])
    company = np.array([own.company for own in later])
    columns = (
        np.log1p(miss),
        np.sqrt(miss),
        np.log1p(_lengths(way)),
        np.log1p(_lengths(way) / (gaps + 0.3)),
        np.log1p(_lengths(after - before)) * np.minimum(seconds, 1),
        np.log(gaps + 0.1),
        gaps,
        apart <= 0,
        np.log1p((np.log(starts.side / ends.side[:, None]) / _SIZE_ERROR) ** 2),
        *np.moveaxis(looks, 2, 0),
        strangers,
        np.log1p(company),
        np.minimum(3 * company, 1),
        leaves[:, None] * np.minimum(gaps, 2),
        enters * np.minimum(gaps, 2),
        -np.log(np.minimum(seconds / _LONG_ENOUGH, 1)),
        -np.log(scores.clip(0.05, 1)),
        1,
    )
    return np.stack(np.broadcast_arrays(*columns), axis=2)


class _Ends:
    """The fields of several Ends, as arrays."""

    def __init__(self, ends: Sequence[End]) -> None:
        self.time, self.place, self.velocity, self.side, self.appearance, self.seconds = map(
            np.array, zip(*ends, strict=True)
        )


@kernel
def _looks(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    distances = np.empty((len(earlier), len(later), len(PARTS)))
    for row in range(len(earlier)):
        for column in range(len(later)):
            appearance_distances(earlier[row], later[column], distances[row, column])
    return distances


def _is_at_the_edge(ends: _Ends, direction: int, size: tuple[int, int]) -> np.ndarray:
    reach = _EDGE * ends.side[:, None]
    ahead = ends.place + np.clip(0.5 * direction * ends.velocity, -reach, reach)
    return (np.minimum(ahead, size - ahead) < reach).any(axis=1)


def _lengths(offsets: np.ndarray) -> np.ndarray:
    return np.hypot(offsets[..., 0], offsets[..., 1] / DOWN_SHARE)


def _miss(way: np.ndarray, velocity: np.ndarray, seconds: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Squared, in units of its usual size."""
    speed_error = _SPEED_ERROR + _SPEED_SHARE * _lengths(velocity) + _GLIMPSE_SPEED_ERROR / (seconds + 0.1)
    return (_lengths(way - velocity * gaps[..., None]) / np.hypot(_PLACE_ERROR, speed_error * gaps)) ** 2
