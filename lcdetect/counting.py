"""`lcdetect.Line` and `lcdetect.Zone`: who crosses, who enters and who leaves."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from lcdetect.core.detections import Detections
from lcdetect.core.errors import UsageError
from lcdetect.tracking.clock import Clock

_CLEAR = 0.5  # sides; a box must get so far past a border to have changed sides, so that swaying is not counted
_LINE_MEMORY = 30.0  # seconds; it is longer than any tracker's, and keeps a stream's memory flat


class Event(NamedTuple):
    time: float | None  # as it was given
    id: int
    place: str  # the line's or zone's name
    event: str  # "forward", "backward", "enter" or "leave"


class _Side(NamedTuple):
    """Where someone was last clear of a line, and when they were last seen."""

    past: float
    along: float
    seen: float


@dataclass(eq=False)
class Line:
    """Counts the boxes whose centres cross between its two ends.

    Forward is to the right across a steep line, and down across a flat one, whichever end is named first.

    >>> door = Line(384, 0, 384, 576)
    >>> events = door.update(people, time)
    >>> door.forward, door.backward
    """

    x1: float
    y1: float
    x2: float
    y2: float
    name: str = "line"
    _: KW_ONLY
    forward: int = 0
    backward: int = 0
    clock: Clock = field(default_factory=Clock, repr=False)
    sides: dict[int, _Side] = field(default_factory=dict, repr=False)  # by id

    def __post_init__(self) -> None:
        (self.x1, self.y1), (self.x2, self.y2) = _points([(self.x1, self.y1), (self.x2, self.y2)], "a line").tolist()
        if self.length < 1:
            raise UsageError("a line is X1,Y1,X2,Y2, and its two ends must differ")

    @property
    def points(self) -> np.ndarray:
        return np.array([(self.x1, self.y1), (self.x2, self.y2)])

    @property
    def length(self) -> float:
        return math.hypot(self.x2 - self.x1, self.y2 - self.y1)

    @property
    def is_steep(self) -> bool:
        return abs(self.y2 - self.y1) >= abs(self.x2 - self.x1)

    @property
    def directions(self) -> tuple[str, str]:
        """What forward and backward are in the picture."""
        return ("right", "left") if self.is_steep else ("down", "up")

    def update(self, people: Detections, time: float | None = None) -> list[Event]:
        """The crossings of the next frame. `people` come from any tracker."""
        now = self.clock.tick(time)
        events = []
        for number, x, y, side in _tracked(people):
            past, along = self._place_of(x, y)
            before = self.sides.get(number, _Side(0.0, 0.0, now))
            if abs(past) < _CLEAR * side:
                self.sides[number] = before._replace(seen=now)
                continue
            self.sides[number] = _Side(past, along, now)
            if past * before.past >= 0:
                continue
            if 0 <= before.along + (along - before.along) * before.past / (before.past - past) <= 1:
                self.forward += past > 0
                self.backward += past < 0
                events.append(Event(time, number, self.name, "forward" if past > 0 else "backward"))
        self.sides = {number: own for number, own in self.sides.items() if now - own.seen <= _LINE_MEMORY}
        return events

    def _place_of(self, x: float, y: float) -> tuple[float, float]:
        """The pixels past the line, forward; and the way along it, from 0 to 1."""
        length = self.length
        across = (self.x2 - self.x1) / length
        down = (self.y2 - self.y1) / length
        past = (x - self.x1) * down - (y - self.y1) * across
        sign = math.copysign(1, down if self.is_steep else -across)
        return sign * past, ((x - self.x1) * across + (y - self.y1) * down) / length


@dataclass(eq=False)
class Zone:
    """Knows whose boxes have their centres in a polygon. Whoever is not seen for `patience` seconds has left.

    >>> queue = Zone([(0, 0), (200, 0), (200, 100), (0, 100)])
    >>> events = queue.update(people, time)
    >>> queue.occupancy
    """

    points: np.ndarray  # (corners, 2)
    name: str = "zone"
    patience: float = 2.0
    _: KW_ONLY
    clock: Clock = field(default_factory=Clock, repr=False)
    inside: dict[int, float] = field(default_factory=dict, repr=False)  # by id, when each was last seen

    def __post_init__(self) -> None:
        self.points = _points(self.points, "a zone").astype(np.float32)
        if len(self.points) < 3 or cv2.contourArea(self.points) < 1:
            raise UsageError("a zone needs three or more corners, in order around an area")
        if not 0 <= self.patience < math.inf:
            raise UsageError(f"patience must be at least 0 seconds, not {self.patience}")

    @property
    def ids(self) -> list[int]:
        return sorted(self.inside)

    @property
    def occupancy(self) -> int:
        return len(self.inside)

    def update(self, people: Detections, time: float | None = None) -> list[Event]:
        """The entries and exits of the next frame. `people` come from any tracker."""
        now = self.clock.tick(time)
        deepest = cv2.contourArea(self.points) / cv2.arcLength(self.points, True) / 2  # A narrow zone can be entered.
        events = []
        for number, x, y, side in _tracked(people):
            depth = cv2.pointPolygonTest(self.points, (x, y), True)
            if number not in self.inside:
                if depth >= min(_CLEAR * side, deepest):
                    self.inside[number] = now
                    events.append(Event(time, number, self.name, "enter"))
            elif depth > -_CLEAR * side:
                self.inside[number] = now
            else:
                self.inside[number] = -math.inf
        gone = [number for number, seen in self.inside.items() if now - seen > self.patience]
        return events + self.release(gone, time)

    def release(self, ids: Iterable[int], time: float | None = None) -> list[Event]:
        """The exits of those who are inside, and whose tracks are known to have ended."""
        gone = [number for number in ids if self.inside.pop(number, None) is not None]
        return [Event(time, number, self.name, "leave") for number in gone]


def _points(given: ArrayLike, what: str) -> np.ndarray:
    try:
        points = np.array(given, np.float64)
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.ndim != 2 or points.shape[1] != 2 or not (abs(points) < 1e9).all():
        raise UsageError(f"{what} takes points of x and y in pixels, not {given!r:.100}")
    return points


def _tracked(people: Detections) -> Iterator[tuple[int, float, float, float]]:
    """Each one's id, centre and side. Other trackers give -1 to those who have no id yet."""
    if isinstance(people, Detections):
        people = people.validate()
    if not isinstance(people, Detections) or (people.ids is None and len(people)):
        raise UsageError("counting needs Detections with ids: pass them through a Tracker first")
    if people.ids is not None:
        for number, (x, y, w, h) in zip(people.ids.tolist(), people.boxes.tolist(), strict=True):
            if number >= 0:
                yield number, x + w / 2, y + h / 2, math.sqrt(w * h)
