"""Whether a track is someone to count."""

import math

import numpy as np

from lcdetect.scene.weights import log_odds_of
from lcdetect.tracking.tracklets import Tracklet

TRACK_MEASURES = ("seconds", "proof", "mean score", "travel", "frozen", "fixture", "rivalry", "bias")
_LONG_ENOUGH = 4.0  # seconds. To stay for longer proves nothing: a lamp does.
_FAR_ENOUGH = 12.0  # sides
_LEAST_WALK = 4.0
_SITTER_FROZEN = 0.5  # of the time; compression hides a small sway


def track_measures(track: Tracklet, goes_on: bool = False) -> np.ndarray:
    left, top, right, bottom = track.reach
    travel = math.hypot(right - left, bottom - top) / track.motion.side
    seconds = _LONG_ENOUGH if goes_on else min(track.seconds, _LONG_ENOUGH)
    frozen = track.frozen / track.seconds
    return np.array(
        [
            math.log(seconds),
            math.log(0.02 + track.proof / track.seconds),
            track.support / track.seconds,
            math.log(0.5 + min(travel, _FAR_ENOUGH)),
            frozen * (1 - track.support / track.seconds),  # A clear head may be asleep, but came from somewhere.
            max(frozen - _SITTER_FROZEN, 0) / (1 - _SITTER_FROZEN) * max(1 - travel / _LEAST_WALK, 0),
            track.rivalry / track.seconds,
            1,
        ]
    )


def track_odds(track: Tracklet, goes_on: bool = False) -> float:
    """As a logarithm. Neither a shape alone nor something that never moves has any.

    With `goes_on`, a young track is taken to go on as it began.
    """
    if not track.proof:
        return -math.inf
    return float(log_odds_of("tracker", "track", TRACK_MEASURES, track_measures(track, goes_on)))
