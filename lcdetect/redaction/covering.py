"""What to hide in each frame. A miss is a leak, but a wall of covers destroys the evidence.

Covers come from the tracker's people, and from *strays*: heads that it does not follow, since they are faint, brief or
lost. An id's covers have no gaps, so a table of them can be drawn again as it is.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers, compute_intersection_matrix
from lcdetect.core.detections import Detections
from lcdetect.redaction.hiding import FITTED_MARGINS, covers_of, in_whole_pixels
from lcdetect.redaction.holding import Template
from lcdetect.redaction.identities import Identity, check_identities

SEEN, HELD, GUESSED = "seen", "held", "guessed"  # why a cover is there
# Lengths are in sides of a face, and times in seconds.
_SAME_HEAD = 0.7
_SAME_SIZE = 2.0
_STRAY_STEP = 1.2  # from one of a stray's boxes to the next
_CONFIRMED = 0.3  # the sum of a stray's scores...
_EVEN_SCORE = 0.06  # ...each less this, but for the first
_COVER_COSTS = ((16, 32), (1, 2))  # by its side in pixels, a box's score counts for so much less
_LONG_FOLLOWED = 8.0  # the same sum, for a person in footage rather than in a burst of photos
_PATIENCE = 0.3  # for which a stray is remembered...
_HELD_PATIENCE = 2.0  # ...or one that was held, since someone may be passing before it
_TEMPLATE_SCORE = 0.1
_HOLD_SCORE = 0.3  # Only a head that has reached this is held.
# A false box's template is the background, which would match for ever. So a hold lasts this long for each unit of the
# sum of scores, and less for a box that is more than this share of the picture.
_HOLD_SECONDS = 100.0
_CHEAP_HOLD = 0.03
_LONGEST_PASSING = 1.5


@dataclass(eq=False)
class _Head:
    box: np.ndarray
    time: float  # when it was last seen or held
    alone_time: float  # when it was last anywhere but behind a head that is seen
    identity: Identity = field(default_factory=Identity)
    score: float = 0.0  # in this frame
    why: str = SEEN
    best_score: float = 0.0
    score_sum: float = 0.0
    was_held: bool = False
    hold_until: float = 0.0
    template: Template | None = None

    @property
    def is_confirmed(self) -> bool:
        return self.score_sum >= _CONFIRMED or self.best_score >= _HOLD_SCORE

    def see(self, box: np.ndarray, score: float, picture: np.ndarray, time: float) -> None:
        self.box, self.score, self.why, self.time, self.was_held = box, score, SEEN, time, False
        self.best_score = max(self.best_score, score)
        worth = score / np.interp(compute_box_sizes(box[None])[0], *_COVER_COSTS)
        self.score_sum += worth - _EVEN_SCORE * (self.score_sum > 0)
        share = box[2] * box[3] / (picture.shape[0] * picture.shape[1])
        self.hold_until = time + _HOLD_SECONDS * self.score_sum / max(share / _CHEAP_HOLD, 1) ** 2
        if self.best_score >= _HOLD_SCORE and (score >= _TEMPLATE_SCORE or not self.template):
            self.template = Template.of(picture, box)
        elif self.template:
            self.template.box = box

    def miss(self, picture: np.ndarray, time: float) -> None:
        self.score, self.why = 0.0, GUESSED
        if self.template and time <= self.hold_until and self.template.follow(picture):
            self.box, self.why, self.time, self.was_held = self.template.box, HELD, time, True


_Parts = dict[_Head, list[np.ndarray]]  # each head, with the covers that its own must hold


@dataclass(eq=False)
class Covering:
    """It is given each frame in turn. No id is used twice, even after `cut`."""

    last_id: int = 0
    people: dict[int, _Head] = field(default_factory=dict)  # by the tracker's id
    strays: list[_Head] = field(default_factory=list)

    def update(
        self, found: Detections, people: Detections, picture: np.ndarray, time: float, confirms: bool
    ) -> Detections:
        """Covers in whole pixels, whose classes say why. With `confirms`, a faint box waits for more in its place."""
        parts = self._follow(people, picture, time)
        spare = _shared_out(found, parts)
        seen = _boxes_of(head for head in parts if head.why == SEEN)
        _drop_doubles(parts, seen, time)
        strays = self._stray(spare, seen, picture, time)
        is_inside = _lie_within(_boxes_of(strays), _covers(seen))
        for (head, covers), has_a_host in zip(strays.items(), is_inside.tolist(), strict=True):
            # A confirmed head within another's cover gets its own too, which stays if the other is kept.
            if head.is_confirmed or (head.why == SEEN and not (confirms or has_a_host)):
                parts[head] = covers
            else:
                head.identity.id = 0
        return self._numbered(parts, picture, time)

    @property
    def has_followed_for_long(self) -> bool:
        return any(head.score_sum >= _LONG_FOLLOWED for head in self.people.values())

    def list_templates(self) -> list[Template]:
        """Return the template of every head that has one."""
        return [head.template for head in (*self.people.values(), *self.strays) if head.template]

    def release(self, ids: Iterable[int]) -> None:
        """The tracker has let these go. Whoever is held stays covered."""
        gone = [self.people.pop(number) for number in ids if number in self.people]
        self.strays += [head for head in gone if head.was_held]

    def cut(self) -> None:
        """The next picture is unrelated."""
        self.strays.clear()

    def _follow(self, people: Detections, picture: np.ndarray, time: float) -> _Parts:
        parts = {}
        for person, cover in zip(people, _covers(people.boxes, people.scores == 0), strict=True):
            assert person.id is not None
            head = self.people.setdefault(person.id, _Head(person.box, time, time))
            parts[head] = [cover]
            if person.score:
                head.see(person.box, person.score, picture, time)
                continue
            head.box = person.box
            head.miss(picture, time)
            if head.why == HELD:
                parts[head] = list(_covers(np.array([head.box, person.box])))
        return parts

    def _stray(self, found: Detections, seen: np.ndarray, picture: np.ndarray, time: float) -> _Parts:
        """`seen` are the tracker's people, who take over from a stray."""
        earlier = self.strays
        boxes = _boxes_of(earlier)
        owners = _nearest(found.boxes, boxes, _STRAY_STEP)
        parts: _Parts = {}
        for (box, score, _), owner, cover in zip(found, owners.tolist(), _covers(found.boxes), strict=True):
            head = earlier[owner] if owner >= 0 and earlier[owner] not in parts else _Head(box, time, time)
            head.see(box, score, picture, time)
            parts[head] = [cover]
        for head, taker in zip(earlier, _nearest(boxes, seen, _SAME_HEAD).tolist(), strict=True):
            if head not in parts and taker < 0:
                head.miss(picture, time)
                if time - head.time <= (_HELD_PATIENCE if head.was_held else _PATIENCE):
                    parts[head] = list(_covers(head.box[None], head.why == GUESSED))
        self.strays = list(parts)
        return parts

    def _numbered(self, parts: _Parts, picture: np.ndarray, time: float) -> Detections:
        """A cover for each head. The id of one that has left the picture ends."""
        someone = [head for head in parts if head.best_score >= _HOLD_SCORE]
        is_seen = [head.why != GUESSED for head in someone]
        check_identities([head.identity for head in someone], _boxes_of(someone), is_seen, picture, time)
        covers = np.reshape([_around(np.array(own)) for own in parts.values()], (-1, 4))
        covers = in_whole_pixels(covers, (picture.shape[1], picture.shape[0]))
        are_inside = covers[:, 2:].min(axis=1) > 0
        for head, is_inside in zip(parts, are_inside, strict=True):
            if not is_inside:
                head.identity.id = 0
            elif not head.identity.id:
                head.identity.id = self.last_id = self.last_id + 1
        scores, whys = np.array([head.score for head in parts]), np.array([head.why for head in parts], str)
        ids = np.array([head.identity.id for head in parts], np.int64)
        return Detections(covers, scores, covers, whys, ids)[are_inside]


def _covers(boxes: np.ndarray, is_unseen: np.ndarray | bool = False) -> np.ndarray:
    return covers_of(boxes, is_unseen, FITTED_MARGINS)


def _boxes_of(heads: Iterable[_Head]) -> np.ndarray:
    return np.reshape([head.box for head in heads], (-1, 4))


def _shared_out(found: Detections, parts: _Parts) -> Detections:
    """Each box on a person's head adds to their cover. The rest are returned; one on a mere guess may be another's."""
    heads = [head for head in parts if head.why != GUESSED]
    owners = _nearest(found.boxes, _boxes_of(heads), _SAME_HEAD)
    for owner, cover in zip(owners.tolist(), _covers(found.boxes), strict=True):
        if owner >= 0:
            parts[heads[owner]].append(cover)
    return found[owners < 0]


def _drop_doubles(parts: _Parts, seen: np.ndarray, time: float) -> None:
    """Two tracks of one person would both have to be kept, so one that stays behind another goes."""
    for head, double in zip(list(parts), _nearest(_boxes_of(parts), seen, _SAME_HEAD).tolist(), strict=True):
        if head.why == SEEN or double < 0:
            head.alone_time = time
        elif time - head.alone_time > _LONGEST_PASSING:
            head.identity.id = 0
            del parts[head]


def _lie_within(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    return compute_intersection_matrix(boxes, others).max(axis=1, initial=0) > 0.99 * compute_box_sizes(boxes) ** 2


def _nearest(boxes: np.ndarray, others: np.ndarray, reach: float) -> np.ndarray:
    """For each box, the nearest other of about its size within `reach`, or -1."""
    if not (len(boxes) and len(others)):
        return np.full(len(boxes), -1)
    own_sides, other_sides = compute_box_sizes(boxes)[:, None], compute_box_sizes(others)
    larger, smaller = np.maximum(own_sides, other_sides), np.minimum(own_sides, other_sides)
    distances = np.linalg.norm(compute_centers(boxes)[:, None] - compute_centers(others), axis=2) / larger
    distances[larger >= _SAME_SIZE * smaller] = np.inf
    return np.where(distances.min(axis=1) < reach, distances.argmin(axis=1), -1)


def _around(boxes: np.ndarray) -> np.ndarray:
    if len(boxes) == 1:
        return boxes[0]
    start = boxes[:, :2].min(axis=0)
    return np.append(start, (boxes[:, :2] + boxes[:, 2:]).max(axis=0) - start)
