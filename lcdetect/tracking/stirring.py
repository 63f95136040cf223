"""Whether a followed head moves at all. Its box cannot say: that of a bottle jitters as much as a sitter's.

A *snapshot* is a row: a pitch, a first column and row, and then a patch's grey levels. Its points lie on a lattice of
that pitch over the whole frame, so that two snapshots of one place share their points, wherever their boxes lay.
"""

import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.scene.foreground import place_of
from lcdetect.scene.shifts import least_stir, shift_between

_PITCH, _COLUMN, _ROW, _PATCH = range(4)
_POINTS = 12  # across and down
_POINTS_A_SIDE = 7
_MOST_OFFSET = 3  # points
_MOST_TAPS = 4  # across and down, that are averaged into a point
STILL, BLANK, STIRRED, RESIZED = range(4)


@kernel
def snapshots_of(picture: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Of a picture with one channel or three, of which green stands in for grey."""
    height, width, channels = picture.shape
    snapshots = np.zeros((len(anchors), _PATCH + _POINTS**2))
    for number in range(len(anchors)):
        x, y, side = place_of(anchors, number, 1)
        pitch = 1 << int(min(max(np.log2(side / _POINTS_A_SIDE) + 0.5, 0), 16))
        left, top = int(np.rint(x / pitch)) - _POINTS // 2, int(np.rint(y / pitch)) - _POINTS // 2
        taps = min(pitch, _MOST_TAPS)
        own = snapshots[number]
        own[_PITCH], own[_COLUMN], own[_ROW] = pitch, left, top
        for down in range(_POINTS * taps):
            row = min(max(top * pitch + down * pitch // taps, 0), height - 1)
            for across in range(_POINTS * taps):
                column = min(max(left * pitch + across * pitch // taps, 0), width - 1)
                own[_PATCH + down // taps * _POINTS + across // taps] += picture[row, column, channels // 2] / taps**2
    return snapshots


@kernel
def change_between(before: np.ndarray, after: np.ndarray, side: float) -> int:
    """BLANK: the box has hardly moved, and the patch shows nothing. RESIZED: the two cannot be compared."""
    if before[_PITCH] != after[_PITCH]:
        return RESIZED
    across, down = int(after[_COLUMN] - before[_COLUMN]), int(after[_ROW] - before[_ROW])
    if max(abs(across), abs(down)) > _MOST_OFFSET:
        return STIRRED
    is_blank = True
    for level in after[_PATCH:]:
        is_blank &= level == after[_PATCH]
    if is_blank:
        return BLANK
    shift = shift_between(_shared(before, across, down), _shared(after, -across, -down))
    return STILL if np.hypot(shift[0], shift[1]) <= least_stir(side / after[_PITCH]) else STIRRED


@kernel
def _shared(snapshot: np.ndarray, across: int, down: int) -> np.ndarray:
    """The part of its patch that another has too, which lies so many points away."""
    patch = snapshot[_PATCH:].reshape(_POINTS, _POINTS)
    return patch[max(down, 0) : _POINTS + min(down, 0), max(across, 0) : _POINTS + min(across, 0)]
