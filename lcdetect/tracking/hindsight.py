"""Linking in hindsight, for footage that can wait. Frames are answered some seconds late, so memory stays flat."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lcdetect.core.detections import Detections
from lcdetect.tracking.association import Association
from lcdetect.tracking.doubles import merge_doubles
from lcdetect.tracking.linking import LONGEST_GAP, can_bridge, link, link_measures, link_odds
from lcdetect.tracking.tracklets import Tracklet
from lcdetect.tracking.trails import Trails
from lcdetect.tracking.verdict import track_odds

_LOOK_AHEAD = 4.0  # seconds of a new tracklet that are seen before it is linked
_BATCH_SECONDS = 6.0
_LEAST_TRACK_ODDS = 0.5


class _Round(NamedTuple):
    longest_gap: float
    least_odds: float  # of its links, as a logarithm
    least_support: float  # of the tracklets that take part
    most_company: float = np.inf  # of the later one
    least_trail: float = 0.0  # the chance that they lie in one blob. Such a link needs no proof.


# Short gaps come first, so that long ones are judged on whole tracks. In the last two, whoever turns up alone just as
# someone is lost, or in the blob in which someone was lost, is that person, however their clothes now look.
_ROUNDS = (
    _Round(0.7, 1.0, -np.inf),
    _Round(1.5, 0.0, 0.05),
    _Round(3.5, -1.0, 0.15),
    _Round(LONGEST_GAP, -2.0, 0.25),
    _Round(0.7, -3.5, 0.05, most_company=0.2),
    _Round(LONGEST_GAP, -8.0, 0.05, least_trail=0.5),
)


class Answer(NamedTuple):
    people: Detections  # by rising id, with smoothed boxes; a score of 0 marks a bridged gap
    ended: list[Tracklet]  # those that will not be seen again


@dataclass(eq=False)
class Hindsight:
    """Call `settle` after each step of its association, `pass_over` for a frame without one, and `finish` last.

    Each frame gets one answer, in order.
    """

    association: Association = field(default_factory=Association)
    least_support: float | None = None  # of a track that is reported, in place of the fitted verdict
    least_observations: int = 3
    overrun: float = 0.0  # seconds by which paths go on past both ends
    last_id: int = 0
    times: list[tuple[float, float]] = field(default_factory=list)  # of each frame that waits: its step's, and its own
    answered: float = 0.0  # the time of the last step that does not
    size: tuple[int, int] = (0, 0)
    trails: Trails = field(default_factory=Trails)

    def settle(self, size: tuple[int, int], blobs: np.ndarray | None = None) -> list[Answer]:
        """`blobs` are the boxes of the frame's foreground, if it has a scene."""
        now = self.association.clock.now
        if blobs is not None:
            self.trails.add(now, blobs)
        self.times.append((now, now))
        self.size = size
        delay = _LOOK_AHEAD + LONGEST_GAP
        if now - self.times[0][0] < delay + _BATCH_SECONDS:
            return []
        self._link(now - _LOOK_AHEAD)
        return self._answers(now - delay)

    def pass_over(self, time: float) -> None:
        """The frame shows the people of the last step, where they are by its own time."""
        clock = self.association.clock
        self.times.append((clock.now, clock.now + max(time - (clock.given or 0), 0)))

    def finish(self) -> list[Answer]:
        for tracklet in self.association.tracklets:
            tracklet.is_open = False
        self._link(np.inf)
        return self._answers(np.inf) if self.times else []

    def _link(self, until: float) -> None:
        """Close the gaps that begin after the last answer and end by `until`."""

        def is_new(tracklet: Tracklet) -> bool:
            return not tracklet.id and self.answered < tracklet.first_time <= until

        for own in _ROUNDS:
            self._remove(self._linked(own, is_new))
        self._remove(merge_doubles(self.association.tracklets, is_new))

    def _linked(self, rule: _Round, is_new: Callable[[Tracklet], bool]) -> set[Tracklet]:
        able = [own for own in self.association.tracklets if own.support >= rule.least_support]
        earlier = [own for own in able if not own.is_open and own.last_time >= self.answered]
        later = [own for own in able if is_new(own) and own.company <= rule.most_company]
        if not (earlier and later):
            return set()
        longest_gap = min(rule.longest_gap + 2 * self.association.clock.step, LONGEST_GAP)
        can = can_bridge(earlier, later, longest_gap, needs_proof=not rule.least_trail)
        if rule.least_trail:
            can &= self.trails.chances(earlier, later, self.size) >= rule.least_trail
        if not can.any():
            return set()
        return link(earlier, later, np.where(can, link_odds(self.measures(earlier, later)) - rule.least_odds, 0))

    def _remove(self, tracklets: set[Tracklet]) -> None:
        self.association.tracklets = [own for own in self.association.tracklets if own not in tracklets]

    def measures(self, earlier: list[Tracklet], later: list[Tracklet]) -> np.ndarray:
        return link_measures(earlier, later, self.size)

    def is_real(self, track: Tracklet) -> bool:
        if track.count < self.least_observations:
            return False
        if self.least_support is None:
            return track_odds(track) > _LEAST_TRACK_ODDS
        return track.support >= self.least_support

    def _answers(self, until: float) -> list[Answer]:
        steps, times = np.transpose([own for own in self.times if own[0] <= until])
        del self.times[: len(times)]
        self.answered = float(steps[-1])
        self.trails.forget_before(self.answered)
        tracklets = self.association.tracklets
        self._give_ids()
        gone = {
            own
            for own in tracklets
            if until == np.inf or (not own.is_open and own.last_time + self.overrun < self.answered)
        }
        rows: list[list[tuple[int, np.ndarray, float]]] = [[] for _ in times]
        ended: list[list[Tracklet]] = [[] for _ in times]
        for own in sorted((own for own in tracklets if own.id), key=lambda own: own.id):
            places = np.flatnonzero((steps >= own.first_time - self.overrun) & (steps <= own.last_time + self.overrun))
            boxes, scores = own.path(times[places]), own.scores_at(steps[places])
            for place, box, score in zip(places.tolist(), boxes, scores, strict=True):
                rows[place].append((own.id, box, score))
            if own in gone:
                ended[places[-1] if len(places) else 0].append(own)
        self._remove(gone)
        for own in self.association.tracklets:
            own.forget_before(self.answered)
        return [Answer(_people(own), last) for own, last in zip(rows, ended, strict=True)]

    def _give_ids(self) -> None:
        for own in sorted(self.association.tracklets, key=lambda own: own.first_time):
            if not own.id and own.first_time - self.overrun <= self.answered and self.is_real(own):
                self.last_id += 1
                own.id = self.last_id


def _people(rows: list[tuple[int, np.ndarray, float]]) -> Detections:
    boxes = np.array([box for _, box, _ in rows]).reshape(-1, 4)
    ids = np.array([number for number, _, _ in rows], np.int64)
    return Detections(boxes, np.array([score for _, _, score in rows]), boxes, ids=ids)
