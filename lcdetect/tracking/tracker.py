"""`lcdetect.Tracker`, which answers each frame at once."""

import math
from dataclasses import replace

import numpy as np

from lcdetect.core.boxes import compute_centers
from lcdetect.core.detections import Detections
from lcdetect.core.errors import UsageError
from lcdetect.core.subjects import Subject, infer_subject
from lcdetect.io.images import ImageLike, to_image_array
from lcdetect.scene.weights import UNPROVEN_SCORE
from lcdetect.tracking.appearance import appearances_of, trackable
from lcdetect.tracking.association import Association
from lcdetect.tracking.clock import USUAL_RATE
from lcdetect.tracking.linking import LONGEST_GAP, can_bridge, link, link_measures, link_odds
from lcdetect.tracking.tracklets import Tracklet
from lcdetect.tracking.verdict import track_odds

# A new tracklet is linked as soon as it is clear whom it continues. The log odds that this takes fall as its support
# grows, to far below even: with no future to wait for, a poor match with someone lost is likelier than a newcomer.
_FIRST_ODDS = 0.0
_LAST_ODDS = -4.0
_LAST_SUPPORT = 1.5
_DOUBTFUL_ODDS = -4.0  # With such a candidate, a new id waits until then.
_LEAST_PAIR_ODDS = -1.5  # With no future to look at, a break is hard to mend.
_LEAST_OBSERVATIONS = 2
_LEAST_ODDS = 1.0  # of a new id's verdict


class Tracker:
    """Gives each person an id, from their place, their motion and the colours of their body.

    >>> tracker = Tracker()
    >>> for picture, time in frames:
    ...     people = tracker.update(detector.detect(picture), picture, time)
    ...     print(people.ids, people.boxes)

    A box of `opening_score` opens a track, which gets an id once it has been seen for `confirm_seconds`, weighed by its
    scores. Someone who is lost gets their id back within `lost_seconds`. `rate` serves frames that have no time.
    """

    def __init__(
        self,
        opening_score: float = 0.25,
        confirm_seconds: float = 0.15,
        lost_seconds: float = LONGEST_GAP,
        rate: float = USUAL_RATE,
    ) -> None:
        if not 0 <= opening_score <= 1:
            raise UsageError(f"opening_score must lie in 0..1, not {opening_score}")
        if not (0 <= confirm_seconds < math.inf and 0 <= lost_seconds < math.inf and 0 < rate < math.inf):
            raise UsageError("confirm_seconds and lost_seconds must be at least 0, and rate above 0")
        self._opening_score = opening_score
        self._confirm_seconds = confirm_seconds
        self._lost_seconds = lost_seconds
        self._rate = rate
        self.reset()

    def reset(self) -> None:
        """Forget everyone, and count from 1 again."""
        self.count = 0  # of the ids given
        self.ended: list[Tracklet] = []  # those that the last call gave up
        self._association = Association(self._opening_score, _LEAST_PAIR_ODDS)
        self._subject: Subject | None = None
        self._latest: dict[Tracklet, tuple[Detections, int]] = {}  # the frame and row where each was last seen

    def update(self, found: Detections, picture: ImageLike | None = None, time: float | None = None) -> Detections:
        """The people of the next frame, by rising id. Call it for every frame, with or without detections.

        A score of 0 marks a box that is a guess, for someone who was seen a moment ago. `time` is in seconds. Without
        the `picture`, people who meet are told apart by their motion alone.
        """
        if not isinstance(found, Detections):
            raise UsageError(f"update takes lcdetect.Detections(boxes, scores), not {type(found).__name__}")
        found = found.validate()
        pixels = None if picture is None else to_image_array(picture, color=True)
        self._association.clock.tick(time, self._rate)
        if self._subject is None and len(found):  # It is decided once, so that all lengths stay comparable.
            self._subject = infer_subject(found.boxes, found.subject)
        subject = self._subject or infer_subject(found.boxes, found.subject)
        ranked = found.sort_by_score()
        used = trackable(ranked)
        anchors = subject.compute_anchors(used.boxes)
        classes = None if used.classes is None else used.classes.tolist()
        appearances = appearances_of(pixels, anchors, subject)
        tracklets = self._association.step(anchors, used.scores.clip(max=1), appearances, classes)
        self._latest.update((own, (used, row)) for row, own in enumerate(tracklets) if own)
        self._identify(None if pixels is None else (pixels.shape[1], pixels.shape[0]))
        self._forget()
        is_unconfirmed = np.ones(len(ranked), bool)
        is_unconfirmed[: len(used)] = [not (own and own.id) for own in tracklets]
        return replace(self._people(used, subject), subject=subject.name, unconfirmed=ranked.boxes[is_unconfirmed])

    @property
    def tracks(self) -> list[Tracklet]:
        """Of those who have an id and were not yet given up, by rising id."""
        return sorted((own for own in self._association.tracklets if own.id), key=lambda own: own.id)

    def _identify(self, size: tuple[int, int] | None) -> None:
        """Give new tracklets the ids of those whom they continue, or new ones."""
        association = self._association
        new = [own for own in association.tracklets if not (own.id or own.misses) and own.count >= _LEAST_OBSERVATIONS]
        if not new:
            return
        lost = [own for own in association.tracklets if own.id and own.misses]
        best_odds = np.full(len(new), -np.inf)
        if lost:
            odds = link_odds(link_measures(lost, new, size))
            odds[~can_bridge(lost, new, np.inf)] = -np.inf
            needed = np.interp([own.support for own in new], (0, _LAST_SUPPORT), (_FIRST_ODDS, _LAST_ODDS))
            taken = link(lost, new, np.where(can_bridge(lost, new, self._lost_seconds), odds - needed, 0))
            association.tracklets = [own for own in association.tracklets if own not in taken]
            best_odds = odds[[own not in taken for own in lost]].max(axis=0, initial=-np.inf)
        takes_faint_ones = self._opening_score <= UNPROVEN_SCORE
        for own, best in zip(new, best_odds.tolist(), strict=True):
            needs = max(self._confirm_seconds, _LAST_SUPPORT if best > _DOUBTFUL_ODDS else 0)
            if (
                not own.id
                and own.support >= needs
                and (takes_faint_ones or track_odds(own, goes_on=True) > _LEAST_ODDS)
            ):
                self.count += 1
                own.id = self.count

    def _forget(self) -> None:
        association = self._association
        now = association.clock.now
        kept = []
        self.ended = []
        for own in association.tracklets:
            if own.is_open or own.is_passing or (own.id and now - own.last_time <= self._lost_seconds):
                kept.append(own)
                if own.id:
                    own.forget_before(now)
            elif own.id:
                self.ended.append(own)
        association.tracklets = kept
        self._latest = {own: self._latest[own] for own in kept}

    def _people(self, used: Detections, subject: Subject) -> Detections:
        shown = [own for own in self.tracks if own.is_open or own.is_passing]
        parts = [used[:0]]
        for own in shown:
            frame, row = self._latest[own]
            one = frame[row : row + 1]
            if own.misses:
                shift = np.append(
                    (own.motion.x, own.motion.y) - compute_centers(subject.compute_anchors(one.boxes))[0], (0, 0)
                )
                bodies = None if one.body_boxes is None else one.body_boxes + shift
                one = replace(
                    one, boxes=one.boxes + shift, scores=np.zeros(1), windows=one.windows + shift, body_boxes=bodies
                )
            parts.append(one)
        return replace(Detections.concatenate(parts), ids=np.array([own.id for own in shown], np.int64))
