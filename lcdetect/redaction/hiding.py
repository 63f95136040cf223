"""`lcdetect.hide`: which pixels go, and what takes their place."""

import cv2
import numpy as np

from lcdetect.core.detections import Detections
from lcdetect.core.errors import UsageError
from lcdetect.core.subjects import infer_subject
from lcdetect.io.images import ImageLike, to_image_array

# What a cover adds at the left, top, right and bottom, in its box's width and height: a profile's nose, hair and chin.
_MARGINS = np.array([0.45, 0.4, 0.45, 0.3])
FITTED_MARGINS = np.array([0.22, 0.25, 0.22, 0.18])  # where large boxes were fitted to their whole heads
_LEAST_MARGINS = np.array([11.0, 7.0, 11.0, 8.0])  # in pixels, since small boxes are less exact
_UNSEEN_MARGIN = 0.15  # more on each side, where a box's place is a guess
_ROUNDING = 1e-6
_RIM = 2  # pixels around a cover, which give its colour
_GREY = (128, 128, 128)


def hide(picture: ImageLike, found: Detections) -> np.ndarray:
    """A copy of the picture with each box, and the head around it, painted over in a flat colour.

    A tracker's result also has those hidden who have no id yet.
    """
    if not isinstance(found, Detections):
        raise UsageError(f"hide takes lcdetect.Detections(boxes, scores), not {type(found).__name__}")
    found = found.validate()
    boxes = found.boxes if found.unconfirmed is None else np.vstack([found.boxes, found.unconfirmed])
    is_unseen = np.zeros(len(boxes), bool)
    if found.ids is not None:
        is_unseen[: len(found)] = found.scores == 0
    anchors = infer_subject(boxes, found.subject).compute_anchors(boxes)
    return hidden(to_image_array(picture, color=True), np.vstack([boxes, covers_of(anchors, is_unseen)]))


def covers_of(boxes: np.ndarray, is_unseen: np.ndarray | bool = False, shares: np.ndarray = _MARGINS) -> np.ndarray:
    """The boxes to hide, for these faces or objects."""
    sizes = np.tile(boxes[:, 2:], 2)
    margins = np.maximum(shares * sizes, _LEAST_MARGINS) + _UNSEEN_MARGIN * np.reshape(is_unseen, (-1, 1)) * sizes
    return np.hstack([boxes[:, :2] - margins[:, :2], boxes[:, 2:] + margins[:, :2] + margins[:, 2:]])


def in_whole_pixels(covers: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Rounded outwards, and cut to a picture of `size`. One that lies outside it becomes flat."""
    starts = np.floor(covers[:, :2] + _ROUNDING).clip(0, size)
    ends = np.ceil(covers[:, :2] + covers[:, 2:] - _ROUNDING).clip(0, size)
    return np.hstack([starts, ends - starts])


def covered_pixels(covers: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    is_covered = np.zeros(size[::-1], bool)
    for x, y, w, h in in_whole_pixels(covers, size).astype(int).tolist():
        is_covered[y : y + h, x : x + w] = True
    return is_covered


def hidden(picture: np.ndarray, covers: np.ndarray) -> np.ndarray:
    """A copy with the covers in flat colours from around them, so that nothing of a head is left to recover.

    Covers that touch share one colour.
    """
    copy = picture.copy()
    height, width = picture.shape[:2]
    boxes = in_whole_pixels(covers, (width, height)).astype(int)
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])[boxes[:, 2:].all(axis=1)]
    if not len(corners):
        return copy
    is_open = (~covered_pixels(covers, (width, height))).view(np.uint8)
    patches = _patches_of(corners)
    for patch in np.unique(patches):
        own = corners[patches == patch]
        (left, top), (right, bottom) = (own[:, :2].min(axis=0) - _RIM).clip(0), own[:, 2:].max(axis=0) + _RIM
        around = np.s_[top:bottom, left:right]
        colour = cv2.mean(picture[around], is_open[around]) if is_open[around].any() else _GREY
        for left, top, right, bottom in own.tolist():
            cv2.rectangle(copy, (left, top), (right - 1, bottom - 1), colour, cv2.FILLED)
    return copy


def _patches_of(corners: np.ndarray) -> np.ndarray:
    """A number for each box, which those that touch share. They are drawn with one cell between any two edges."""
    columns, rows = (np.unique(corners[:, axis::2], return_inverse=True)[1].reshape(-1, 2) for axis in (0, 1))
    cells = np.zeros((rows.max(), columns.max()), np.uint8)
    for (left, right), (top, bottom) in zip(columns.tolist(), rows.tolist(), strict=True):
        cells[top:bottom, left:right] = 1
    return cv2.connectedComponents(cells)[1][rows[:, 0], columns[:, 0]]
