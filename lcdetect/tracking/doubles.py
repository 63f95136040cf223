"""A faint head's box jumps between the hair, the collar and what is behind them, so two tracks may take turns on it."""

from collections.abc import Callable, Sequence

import numpy as np

from lcdetect.tracking.tracklets import CENTRE, SIDE, TIME, Tracklet

_LEAST_SUPPORT = 0.15
_FAINT = 0.3  # as a mean score. Clear heads that take turns are two, of which one hides the other.
_MOST_TOGETHER = 0.5  # of the rarer one's observations, while both last
_NEAR = 2.5  # sides


def merge_doubles(tracklets: Sequence[Tracklet], is_new: Callable[[Tracklet], bool]) -> set[Tracklet]:
    """Of a new track and an earlier one on the same head, that which lasts longer stays. Returns the others."""
    tracks = sorted((own for own in tracklets if own.support >= _LEAST_SUPPORT), key=lambda own: own.first_time)
    merged: set[Tracklet] = set()
    for place, later in enumerate(tracks):
        for earlier in tracks[:place] if is_new(later) else ():
            shorter = earlier if earlier.last_time < later.last_time else later
            if earlier not in merged and not shorter.is_open and _take_turns(earlier, later):
                if shorter is earlier:
                    later.take_in(earlier)
                merged.add(shorter)
                break
    return merged


def _take_turns(earlier: Tracklet, later: Tracklet) -> bool:
    start, end = later.first_time, min(earlier.last_time, later.last_time)
    if end <= start or min(own.support / own.seconds for own in (earlier, later)) > _FAINT:
        return False
    both = earlier.observations, later.observations
    first, second = (own[(own[:, TIME] >= start) & (own[:, TIME] <= end), TIME] for own in both)
    times = np.union1d(first, second)
    if len(first) + len(second) - len(times) > _MOST_TOGETHER * min(len(first), len(second)):
        return False
    paths = np.array([[np.interp(times, own[:, TIME], column) for column in own[:, CENTRE].T] for own in both])
    return bool(np.median(np.hypot(*(paths[0] - paths[1]))) < _NEAR * np.median(later.observations[:, SIDE]))
