"""Connected patches of foreground. They say where to scan, and one of a person's shape suggests a head."""

import cv2
import numpy as np

from lcdetect.core.boxes import BODY_HEIGHT_IN_BOX_SIZES
from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.scene.cells import halved
from lcdetect.scene.foreground import Foreground

# The columns of a blob, in the picture's pixels. The first four are its box.
FACE = slice(4, 8)  # where it would be, if the blob is shaped like one standing person; else zeros
FACE_WIDTH = 6
IS_SLIM = 8  # so that no child can be beside or before that person
NO_BLOBS = np.empty((0, 9))

_LEAST_LEVEL = 90
_LEAST_HEIGHT = 3  # halved cells; lower ones are noise, wires and the edges of shadows
_BRIDGE = np.ones((3, 1), np.uint8)  # joins a head to its body over a collar of the background's colour
_UPPER_BODY = 0.7  # of the height. Its shape is judged, since a shadow widens the rest.
_BODY_SHAPES = (1.9, 6.0)  # height over width
_SLIM = 2.5
_LEAST_FILL = 0.45
_LEAST_BODY_CELLS = 10
_FACE = (0.88, 1.13)  # its width and height, in sides
_HAIR = 0.15  # sides above the face


def blobs_of(foreground: Foreground) -> np.ndarray:
    _, is_set = cv2.threshold(halved(foreground.levels), _LEAST_LEVEL, 1, cv2.THRESH_BINARY)
    if cv2.countNonZero(is_set) < _LEAST_HEIGHT:
        return NO_BLOBS
    return _blobs(cv2.morphologyEx(is_set, cv2.MORPH_CLOSE, _BRIDGE), 2 * foreground.cell)


@inline_kernel
def _flood(is_set: np.ndarray, members: np.ndarray) -> int:
    """From the first of `members`, rows of x and y, gather and clear all that touch. Returns their number."""
    rows, columns = is_set.shape
    is_set[members[0, 1], members[0, 0]] = 0
    count = 1
    done = 0
    while done < count:
        x, y = members[done, 0], members[done, 1]
        done += 1
        for row in range(max(y - 1, 0), min(y + 2, rows)):
            for column in range(max(x - 1, 0), min(x + 2, columns)):
                if is_set[row, column]:
                    is_set[row, column] = 0
                    members[count, 0], members[count, 1] = column, row
                    count += 1
    return count


@inline_kernel
def _part_above(members: np.ndarray, count: int, end: int) -> tuple[int, int, int, int]:
    """Of the members above a row: the left, the width, the bottom, and their number."""
    left, right, bottom, area = members[0, 0], members[0, 0], members[0, 1], 0
    for member in range(count):
        x, y = members[member, 0], members[member, 1]
        if y < end:
            left, right, bottom, area = min(left, x), max(right, x), max(bottom, y), area + 1
    return left, right + 1 - left, bottom + 1, area


@kernel
def _blobs(is_set: np.ndarray, cell: int) -> np.ndarray:
    rows, columns = is_set.shape
    members = np.empty((is_set.size, 2), np.int64)
    blobs = np.empty(((rows + 1) // (_LEAST_HEIGHT + 1) * (columns + 1) // 2 + columns, IS_SLIM + 1))
    found = 0
    for top in range(rows):
        for column in range(columns):
            if not is_set[top, column]:
                continue
            members[0, 0], members[0, 1] = column, top
            count = _flood(is_set, members)
            left, width, bottom, _ = _part_above(members, count, rows)
            height = bottom - top
            if height < _LEAST_HEIGHT or found == len(blobs):
                continue
            blob = blobs[found]
            found += 1
            blob[:] = 0
            blob[0], blob[1], blob[2], blob[3] = cell * left, cell * top, cell * width, cell * height
            upper = round(_UPPER_BODY * height)
            _, shoulders, _, area = _part_above(members, count, top + upper)
            shape = height / shoulders
            is_upright = _BODY_SHAPES[0] < shape < _BODY_SHAPES[1] and area >= _LEAST_FILL * upper * shoulders
            if is_upright and height >= _LEAST_BODY_CELLS and top > 0:
                side = height / BODY_HEIGHT_IN_BOX_SIZES
                head_left, head_width, _, _ = _part_above(members, count, top + round(side))
                blob[4], blob[5] = cell * (head_left + (head_width - _FACE[0] * side) / 2), cell * (top + _HAIR * side)
                blob[6], blob[7] = cell * _FACE[0] * side, cell * _FACE[1] * side
                blob[IS_SLIM] = shape >= _SLIM and bottom < rows
    return blobs[:found]
