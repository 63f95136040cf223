"""The lines and zones that a user names."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import cv2
import numpy as np

from lcdetect.core.errors import UsageError
from lcdetect.counting import Line, Zone
from lcdetect.jobs.area import four_numbers

WHOLE_VIEW = "whole view"  # the place in a report that is the frame itself
_MOST_PLACES = 100
_PATIENCE = 1.5  # seconds, so that a stream's exit is written within two
_FARTHEST = 1 << 20  # pixels; OpenCV draws no further


@dataclass
class Places:
    lines: list[Line]
    zones: list[Zone]

    @classmethod
    def of(cls, lines: Any, zones: Any) -> "Places":
        """Each is one, a list, or a mapping from names. A user's own objects are copied, and so do not count."""
        places = cls(
            [_line(name, shape) for name, shape in _named(lines, "line", depth=1)],
            [_zone(name, shape) for name, shape in _named(zones, "zone", depth=2)],
        )
        if len(places.all) > _MOST_PLACES:
            raise UsageError(f"at most {_MOST_PLACES} lines and zones can be counted, not {len(places.all)}")
        name, uses = Counter([WHOLE_VIEW, *(place.name for place in places.all)]).most_common(1)[0]
        if uses > 1:
            raise UsageError(f"each line and zone needs a name of its own, and {name!r} is taken")
        return places

    @property
    def all(self) -> list[Line | Zone]:
        return [*self.lines, *self.zones]

    def identity(self) -> dict[str, Any]:
        return {
            "--line": [(line.name, line.points.tolist()) for line in self.lines],
            "--zone": [(zone.name, zone.points.tolist(), zone.patience) for zone in self.zones],
        }

    def refuse_outside(self, source_name: str, size: tuple[int, int]) -> None:
        for place in self.all:
            covered = np.zeros(size[::-1], np.uint8)
            cv2.fillPoly(covered, [whole_pixels(place)], [1])
            kind = "--line" if isinstance(place, Line) else "--zone"
            if not covered.any():
                raise UsageError(f"{source_name}: it is {size[0]}x{size[1]}, and {kind} {place.name!r} lies outside it")
            if abs(place.points).max() <= 1:
                raise UsageError(f"{kind} {place.name!r} must be given in pixels, and not in shares of the frame")


def whole_pixels(place: Line | Zone) -> np.ndarray:
    return np.clip(place.points, -_FARTHEST, _FARTHEST).round().astype(np.int32)


def _named(given: Any, kind: str, depth: int) -> list[tuple[str, Any]]:
    """`depth` is how deeply the numbers of a single shape may be nested."""
    if given is None:
        return []
    if isinstance(given, Mapping):
        return [(str(name), shape) for name, shape in given.items()]
    shapes = [given] if _is_one(given, depth) else list(given)
    named = []
    for number, shape in enumerate(shapes, 1):
        name = ""
        if isinstance(shape, str):
            name, _, shape = shape.rpartition("=")
        elif isinstance(shape, Line | Zone) and shape.name != kind:
            name = str(shape.name)
        named.append((name.strip() or (kind if len(shapes) == 1 else f"{kind}{number}"), shape))
    return named


def _is_one(given: Any, depth: int) -> bool:
    if not _is_a_list(given):
        return True
    if not len(given):
        return False
    first = given[0]
    return isinstance(first, Real) or (depth > 1 and _is_a_list(first) and len(first) == 2)


def _is_a_list(given: Any) -> bool:
    return isinstance(given, Sequence | np.ndarray) and not isinstance(given, str)


def _line(name: str, shape: Any) -> Line:
    ends = shape.points.ravel().tolist() if isinstance(shape, Line) else shape
    x1, y1, x2, y2 = four_numbers(ends, "--line", "[NAME=]X1,Y1,X2,Y2")
    return Line(x1, y1, x2, y2, name)


def _zone(name: str, shape: Any) -> Zone:
    if isinstance(shape, Zone):
        return Zone(shape.points, name, shape.patience)
    try:
        points = np.array(shape.split(",") if isinstance(shape, str) else shape, float).reshape(-1, 2)
    except (TypeError, ValueError):
        raise UsageError(f"--zone must be corners in pixels, [NAME=]X1,Y1,X2,Y2,X3,Y3..., not {shape!r:.100}") from None
    return Zone(points, name, _PATIENCE)
