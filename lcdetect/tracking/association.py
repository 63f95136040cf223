"""From frame to frame: which detection continues which tracklet. One that is lost is closed; linking mends that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.scene.weights import UNPROVEN_SCORE, log_odds_of
from lcdetect.tracking.appearance import FEATURES, PARTS, appearance_distances
from lcdetect.tracking.clock import Clock
from lcdetect.tracking.matching import OUT_OF_REACH, best_pairs
from lcdetect.tracking.motion import BOX_ERROR, DOWN_SHARE, Motion
from lcdetect.tracking.stirring import BLANK, RESIZED, STIRRED, change_between
from lcdetect.tracking.tracklets import APPEARANCE, CENTRE, RIVALRY, SCORE, SIDE, Tracklet

PAIR_MEASURES = ("distance", "far distance", "spread", "size", *PARTS, "faintness", "score change", "score", "bias")

# Lengths are in sides of the anchor, and times in seconds.
_SIZE_ERROR = 0.18  # as a logarithm
_FARTHEST = 8.0**2  # in the filter's variances
_ROUNDING = 0.01  # of a score
_MEMORY = 0.85  # of the size, score and appearance, from one observation to the next
_FREEZING = 1.0  # after a stir
_BLANK_SHARE = 0.5  # of its time for which a box is taken to be frozen, where no picture can tell
_PATIENCE = 0.35
_PASSING_ROOM = 0.9  # Heads so near...
_PASSING_SPEED = 3.0  # ...and at such a speed to each other could swap, so both tracklets are closed.
_LONGEST_PASSING = 1.0
_SETTLED = 0.5  # A tracklet with this support knows its speed.
_ELBOW_ROOM = 1.2  # A spare box so near to a followed head is that head again.
_BODY = (1.8, -1.5, 7.0)  # its half width, top and bottom, from the anchor's centre
_COMPANY_REACH = 10.0  # Someone so far away counts as half.
_TWINS = 1.3  # Boxes so near may be of one head.
_SECONDS_AN_OBSERVATION = (0.03, 0.2)  # the least and the most that one counts for


@dataclass(eq=False)
class Association:
    opening_score: float = 0.15  # of a box that opens a tracklet
    least_odds: float = 0.75  # of a pair, as a logarithm. A wrong one is for ever, and linking mends a break.
    even_score: float = 0.03  # speaks neither for nor against one; it is low, since whoever stands still scores little
    clock: Clock = field(default_factory=Clock)
    tracklets: list[Tracklet] = field(default_factory=list)  # Its owner removes the closed ones that it is done with.

    def step(
        self, anchors: np.ndarray, scores: np.ndarray, appearances: np.ndarray, classes: Sequence[str] | None = None
    ) -> list[Tracklet | None]:
        """Each detection's tracklet, if it has one. Tick the clock first."""
        time = self.clock.now
        followed = self._predicted()
        if not len(scores):
            return []
        colours, snapshots = appearances[:, :FEATURES], appearances[:, FEATURES:]
        observations = _observations(time, *map(np.ascontiguousarray, (anchors, scores, colours)))
        tracklets: list[Tracklet | None] = [None] * len(scores)
        for tracklet, row in self._pairs([own for own in followed if own.is_open], observations, classes):
            self._continue(tracklet, observations[row], snapshots[row])
            tracklets[row] = tracklet
        present = [own.motion for own in followed if own.is_passing or not own.misses]
        for row in np.flatnonzero(scores >= self.opening_score).tolist():
            if tracklets[row] is None and not _is_taken(observations[row], present):
                tracklets[row] = opened = self._open(observations[row], snapshots[row], classes[row] if classes else "")
                opened.company = _company_of(opened, followed)
                present.append(opened.motion)
                for own in followed:  # Else the two would take turns on one head.
                    if own.misses and _is_taken(observations[row], [own.motion]):
                        own.is_open = False
        return tracklets

    def _predicted(self) -> list[Tracklet]:
        """Move on the open and the passing ones, and close those that are lost or have begun to pass."""
        time = self.clock.now
        followed = [own for own in self.tracklets if own.is_open or own.is_passing]
        settled = []
        for own in followed:
            own.motion.predict(self.clock.step)
            own.misses += 1
            unseen = time - own.last_time
            own.is_open = own.is_open and (own.misses < 2 or unseen <= _PATIENCE)
            if (own.is_open and own.support >= _SETTLED) or (own.is_passing and unseen <= _LONGEST_PASSING):
                settled.append(own)
            own.is_passing = False
        if len(settled) > 1:
            motions = np.array([(m.x, m.y, m.across, m.down, m.side) for m in (own.motion for own in settled)])
            apart = (motions[:, None, :4] - motions[:, :4]) ** 2
            areas = np.maximum(motions[:, None, 4], motions[:, 4]) ** 2
            is_near = apart[..., 0] + apart[..., 1] < _PASSING_ROOM**2 * areas
            is_quick = apart[..., 2] + apart[..., 3] > _PASSING_SPEED**2 * areas
            for place in np.flatnonzero((is_near & is_quick).any(axis=1)).tolist():
                settled[place].is_open, settled[place].is_passing = False, True
        return followed

    def _continue(self, tracklet: Tracklet, observation: np.ndarray, snapshot: np.ndarray) -> None:
        self._watch(tracklet, snapshot)
        tracklet.observations = np.concatenate([tracklet.observations, observation[None]])
        tracklet.count += 1
        tracklet.misses = 0
        tracklet.motion.correct(*observation[CENTRE].tolist())
        memory = min(_MEMORY, 1 - 1 / tracklet.count)
        tracklet.motion.side = memory * tracklet.motion.side + (1 - memory) * observation.item(SIDE)
        self._credit(tracklet, observation)
        tracklet.score = memory * tracklet.score + (1 - memory) * observation.item(SCORE)
        tracklet.appearance = memory * tracklet.appearance + (1 - memory) * observation[APPEARANCE]

    def _watch(self, tracklet: Tracklet, snapshot: np.ndarray) -> None:
        change = change_between(tracklet.snapshot, snapshot, tracklet.motion.side)
        if change in (STIRRED, RESIZED):
            tracklet.snapshot = snapshot.copy()
        if change == STIRRED:
            tracklet.alive_until = self.clock.now + _FREEZING
        elif self.clock.now > tracklet.alive_until:
            tracklet.frozen += self._seconds * (_BLANK_SHARE if change == BLANK else 1)

    @property
    def _seconds(self) -> float:
        least, most = _SECONDS_AN_OBSERVATION
        return min(max(self.clock.step, least), most)

    def _open(self, observation: np.ndarray, snapshot: np.ndarray, class_name: str) -> Tracklet:
        x, y = observation[CENTRE].tolist()
        motion = Motion(x, y, observation.item(SIDE))
        score = observation.item(SCORE)
        opened = Tracklet(observation[None], motion, observation[APPEARANCE], score, snapshot.copy(), class_name)
        self._credit(opened, observation)
        self.tracklets.append(opened)
        return opened

    def _credit(self, tracklet: Tracklet, observation: np.ndarray) -> None:
        seconds, score = self._seconds, observation.item(SCORE)
        tracklet.seconds += seconds
        tracklet.rivalry += observation.item(RIVALRY) * seconds
        tracklet.support += (score - self.even_score) * seconds
        tracklet.proof += max(score - UNPROVEN_SCORE - _ROUNDING, 0) * seconds
        tracklet.reach_to(tracklet.motion.x, tracklet.motion.y)

    def _pairs(
        self, tracklets: Sequence[Tracklet], observations: np.ndarray, classes: Sequence[str] | None
    ) -> list[tuple[Tracklet, int]]:
        if not (tracklets and len(observations)):
            return []
        gains = log_odds_of("tracker", "pair", PAIR_MEASURES, self.measures(tracklets, observations)) - self.least_odds
        if classes:
            gains[np.array([[own.class_name] for own in tracklets]) != np.array(classes)] = 0
        return [(tracklets[row], column) for row, column in best_pairs(gains)]

    def measures(self, tracklets: Sequence[Tracklet], observations: np.ndarray) -> np.ndarray:
        """(tracklets, observations, PAIR_MEASURES)"""
        motions = np.array([(m.x, m.y, m.side, m.place_variance) for m in (own.motion for own in tracklets)])
        scores = np.array([own.score for own in tracklets])
        return _measures(motions, scores, np.array([own.appearance for own in tracklets]), observations)


@kernel
def _observations(time: float, anchors: np.ndarray, scores: np.ndarray, appearances: np.ndarray) -> np.ndarray:
    observations = np.zeros((len(scores), RIVALRY + 1 + appearances.shape[1]))
    for row in range(len(scores)):
        own = observations[row]
        x, y, w, h = anchors[row, 0], anchors[row, 1], anchors[row, 2], anchors[row, 3]
        own[0], own[1], own[2], own[3], own[4] = time, x + w / 2, y + h / 2, w, h
        own[SIDE], own[SCORE] = np.sqrt(w * h), scores[row]
        for feature in range(appearances.shape[1]):
            own[RIVALRY + 1 + feature] = appearances[row, feature]
    for own in observations:
        for other in observations:
            across, down = (own[1] - other[1]) / other[SIDE], (own[2] - other[2]) / other[SIDE]
            if other[SCORE] > own[SCORE] and abs(across) < _BODY[0] and _BODY[1] < down < _BODY[2]:
                is_a_twin = np.hypot(across, down) < _TWINS
                own[RIVALRY] = max(own[RIVALRY], 1.0 if is_a_twin else other[SCORE] - own[SCORE])
    return observations


@kernel
def _measures(motions: np.ndarray, scores: np.ndarray, appearances: np.ndarray, observations: np.ndarray) -> np.ndarray:
    measures = np.zeros((len(motions), len(observations), len(PAIR_MEASURES)))
    for own in range(len(motions)):
        x, y, side, variance = motions[own, 0], motions[own, 1], motions[own, 2], motions[own, 3]
        across, down = variance + BOX_ERROR**2, variance * DOWN_SHARE**2 + BOX_ERROR**2
        for row in range(len(observations)):
            seen, pair = observations[row], measures[own, row]
            distance = ((seen[1] - x) ** 2 / across + (seen[2] - y) ** 2 / down) / side**2
            if distance > _FARTHEST:
                pair[:2] = OUT_OF_REACH
                continue
            pair[0], pair[1] = np.log1p(distance), np.sqrt(distance)
            pair[2] = np.log(across * down / BOX_ERROR**4) / 2
            pair[3] = np.log1p((np.log(seen[SIDE] / side) / _SIZE_ERROR) ** 2)
            appearance_distances(appearances[own], seen[RIVALRY + 1 :], pair[4:])
            usual, score = np.log(max(scores[own], 0.01)), np.log(max(seen[SCORE], 0.01))
            pair[-4], pair[-3], pair[-2], pair[-1] = -usual, abs(score - usual), score, 1
    return measures


def _company_of(opened: Tracklet, followed: Sequence[Tracklet]) -> float:
    x, y, reach = opened.motion.x, opened.motion.y, _COMPANY_REACH * opened.motion.side
    others = (own.motion for own in followed if not own.misses and own.support >= _SETTLED)
    return sum(1 / (1 + (math.hypot(own.x - x, own.y - y) / reach) ** 2) for own in others)


def _is_taken(observation: np.ndarray, present: Sequence[Motion]) -> bool:
    x, y = observation[CENTRE].tolist()
    return any(math.hypot(own.x - x, own.y - y) < _ELBOW_ROOM * own.side for own in present)
