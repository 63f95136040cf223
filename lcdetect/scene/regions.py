"""Where in a frame, and at which sizes, a scan is worth its time."""

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.scene.blobs import FACE_WIDTH, IS_SLIM

ROW_STEP = 8  # of the table of sizes
_LEFT, _TOP, _RIGHT, _BOTTOM, _LEAST, _MOST = range(6)  # as in a Region
_ONE_PERSON = 0.25  # A slim blob whose face is so likely by the perspective holds no other head...
_FACE_ROOM = (1.0, 1.4)  # ...and its own lies within so many sides, and within this factor of its size.
_FURTHER_DOWN = 1.0  # sides, since something that moves above a head makes its blob taller
_STILL_ROOM = (0.55, 1.6)
_LEGS = 2  # of the largest sides, at the foot of a blob in which no head can be
_MOST_LEGS = 0.45  # of its height
_BODY = 7  # A blob may be someone nearer than any so far, with a face this many times lower...
_BUST = 2  # ...or, if the frame cuts it, this many times smaller.


@inline_kernel
def _around_face(region: np.ndarray, x: float, y: float, w: float, h: float, room: tuple[float, float]) -> None:
    side = np.sqrt(w * h)
    region[_LEFT], region[_RIGHT] = x + w / 2 - room[0] * side, x + w / 2 + room[0] * side
    region[_TOP], region[_BOTTOM] = y + h / 2 - room[0] * side, y + h / 2 + room[0] * side
    region[_LEAST], region[_MOST] = side / room[1], side * room[1]


@kernel
def regions_of(
    blobs: np.ndarray,
    face_likelihoods: np.ndarray,
    watched: np.ndarray,
    row_sizes: np.ndarray,
    largest: float,
    size: tuple[int, int],
    cell: int,
    stands: bool,
) -> np.ndarray:
    """Rows as in a Region. `largest` is the perspective's, or infinite, and `cell` is a blob's."""
    regions = np.empty((len(blobs) + len(watched), 6))
    for place in range(len(watched)):
        x, y, w, h = watched[place, 0], watched[place, 1], watched[place, 2], watched[place, 3]
        _around_face(regions[len(blobs) + place], x, y, w, h, _STILL_ROOM)
    figures = 0
    for number in range(len(blobs)):
        blob, region = blobs[number], regions[number]
        if blob[FACE_WIDTH]:
            figures += 1
            if blob[IS_SLIM] and face_likelihoods[figures - 1] > _ONE_PERSON:
                _around_face(region, blob[4], blob[5], blob[6], blob[7], _FACE_ROOM)
                region[_BOTTOM] += _FURTHER_DOWN * np.sqrt(blob[6] * blob[7])
                continue
        left, top, width, height = blob[0], blob[1], blob[2], blob[3]
        least, most = np.inf, 0.0
        for row in range(int(top) // ROW_STEP, min(int(top + height / 2) // ROW_STEP + 1, len(row_sizes))):
            least, most = min(least, row_sizes[row, 0]), max(most, row_sizes[row, 1])
        most = min(most, max(width, height) + cell)
        legs = 0.0
        if stands:
            shows_feet = top + height + cell <= size[1]
            is_cut = left <= 0 or left + width + cell > size[0] or not shows_feet
            most = max(min(most, largest), min(width, height) / _BUST if is_cut else height / _BODY)
            legs = shows_feet * min(_LEGS * most, _MOST_LEGS * height)
        region[_LEFT], region[_RIGHT] = left - cell / 2, left + width + cell / 2
        region[_TOP], region[_BOTTOM] = top - cell, top + height - legs
        region[_LEAST], region[_MOST] = least, most
    return merged(regions)


@inline_kernel
def _overlap(first: np.ndarray, second: np.ndarray) -> bool:
    is_across = first[_LEFT] < second[_RIGHT] and second[_LEFT] < first[_RIGHT]
    return is_across and first[_TOP] < second[_BOTTOM] and second[_TOP] < first[_BOTTOM]


@kernel
def merged(regions: np.ndarray) -> np.ndarray:
    """Regions that cover the given ones and do not overlap, so that no window votes twice. It works in place."""
    apart = 0
    for number in range(len(regions)):
        region = regions[number]
        other = 0
        while other < apart:
            if not _overlap(region, regions[other]):
                other += 1
                continue
            apart -= 1
            for column in range(6):
                is_a_start = column in (_LEFT, _TOP, _LEAST)
                both = region[column], regions[other, column]
                region[column] = min(both) if is_a_start else max(both)
                regions[other, column] = regions[apart, column]
            other = 0
        for column in range(6):
            regions[apart, column] = region[column]
        apart += 1
    return regions[:apart]
