"""When a cover's id must end. The user may leave an id visible, so it must never pass from one person to another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.core.subjects import HEADS
from lcdetect.tracking.appearance import colours_of

# Lengths are in sides of a face, and times in seconds.
_MEETING = 1.2  # Heads so near can swap their tracks...
_GAP = 0.3  # ...and so can one that is unseen for so long.
_LONGEST_DOUBT = 1.0  # The verdict waits while two hide each other, since their clothes are then mixed.
_EDGE = 1.5  # So near to it, one person may leave and another enter...
_WIDEST_EDGE = 0.05  # ...but a large head is never far from it. This is a share of the picture.
_GAP_AT_THE_EDGE = 0.15
_STRIDE = 0.3  # A head that leaves the line of its last stride, within the next...
_SWERVE = 1.5  # ...by so much, may be a neighbour's to which its track has leapt.
_CROWD = 3  # rivals, among whom clothes are too hidden to prove anything
_MEMORY = 1.0  # of the clothes
_RIVALS_REACH = 3.0
_CLEAR_LEAD = 1.15  # the ratio by which an id's clothes must suit its own head better than a rival's
_OTHER_CLOTHES = 1.3  # a distance; that between two pictures of one person is about 0.3


@dataclass(eq=False)
class Identity:
    id: int = 0  # 0 while it has no cover, or is to get a new id
    clothes: np.ndarray | None = None  # their running mean, while there was no doubt
    seen_time: float = 0.0
    doubt_time: float | None = None  # since when it may be someone else
    is_lost: bool = False  # Its guesses have an id of their own.
    path: list[tuple[float, ...]] = field(default_factory=list)  # time, x and y, over two strides

    def has_swerved(self, time: float, middle: np.ndarray, side: float) -> bool:
        """It notes the place too."""
        self.path.append((time, *middle.tolist()))
        while len(self.path) > 1 and self.path[1][0] <= time - 2 * _STRIDE:
            del self.path[0]
        if len(self.path) < 3:
            return False
        (first_time, *first), (half_time, *half) = self.path[0], self.path[len(self.path) // 2]
        ahead = (time - half_time) / max(half_time - first_time, _STRIDE / 2)
        expected = [own + ahead * (own - before) for own, before in zip(half, first, strict=True)]
        if math.dist(expected, self.path[-1][1:]) < _SWERVE * side:
            return False
        self.path.clear()
        return True

    def miss(self, time: float, is_meeting: bool, is_at_the_edge: bool) -> None:
        unseen = time - self.seen_time
        if not self.is_lost and (
            (is_at_the_edge and unseen > _GAP_AT_THE_EDGE) or (is_meeting and unseen > _LONGEST_DOUBT)
        ):
            self.id, self.is_lost = 0, True

    def see(self, time: float, is_meeting: bool, clothes: np.ndarray, rivals: np.ndarray) -> None:
        """`rivals` are the clothes of those nearby."""
        unseen, self.seen_time = time - self.seen_time, time
        if self.is_lost:
            self.id, self.is_lost = 0, False
        if self.clothes is None or not self.id:
            self.clothes, self.doubt_time = clothes, None
        elif self.doubt_time is None and (is_meeting or unseen > _GAP):
            self.doubt_time = time - unseen
        if self.doubt_time is None:
            self.clothes = self.clothes + min(unseen / _MEMORY, 1) * (clothes - self.clothes)
        elif not is_meeting or time - self.doubt_time > _LONGEST_DOUBT:
            own, *others = np.log1p((np.vstack([clothes, rivals]) - self.clothes) ** 2).mean(axis=1).tolist()
            if len(others) >= _CROWD or own > _OTHER_CLOTHES or any(_CLEAR_LEAD * own >= other for other in others):
                self.id, self.clothes = 0, clothes
            self.doubt_time = None


def check_identities(
    identities: Sequence[Identity], boxes: np.ndarray, is_seen: Sequence[bool], picture: np.ndarray, time: float
) -> None:
    """An id ends where it leaps among others, and after a meeting or a gap unless the clothes vouch for it."""
    clothes = colours_of(picture, boxes, HEADS)
    middles, box_sides = compute_centers(boxes), compute_box_sizes(boxes)[:, None]
    apart = np.linalg.norm(middles[:, None] - middles, axis=2) / box_sides
    np.fill_diagonal(apart, np.inf)
    are_meeting = (apart < _MEETING).any(axis=1).tolist()
    size = np.array(picture.shape[1::-1])
    rooms = np.minimum(middles, size - middles) - box_sides / 2
    are_at_the_edge = (rooms < np.minimum(_EDGE * box_sides, _WIDEST_EDGE * size)).any(axis=1).tolist()
    for place, own in enumerate(identities):
        if is_seen[place]:
            rivals = clothes[apart[place] < _RIVALS_REACH]
            if own.has_swerved(time, middles[place], box_sides[place, 0]) and len(rivals):
                own.id = 0
            own.see(time, are_meeting[place], clothes[place], rivals)
        else:
            own.miss(time, are_meeting[place], are_at_the_edge[place])
