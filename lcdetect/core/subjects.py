"""Geometry and defaults that depend on whether boxes contain heads, full bodies or other objects."""

from dataclasses import dataclass

import numpy as np

from lcdetect.core.boxes import BODY_HEIGHT_IN_BOX_SIZES, compute_box_sizes, compute_centers

RelativeRegion = tuple[float, float, float, float]  # left, top, right and bottom, in anchor sizes from its center
_FACE_CENTER_OFFSET = 0.7  # face box sizes, from the top of the head to the face's center
_BODY_WIDTH = 3.0  # face box sizes
_TORSO_AND_LEG_REGIONS = (
    (-0.8, 1.0, 0.8, 2.3),  # chest
    (-0.75, 2.3, 0.75, 3.8),  # waist
    (-0.6, 4.3, 0.6, 6.3),  # legs
)
_HORIZONTAL_BANDS = ((-0.4, -0.45, 0.4, -0.15), (-0.4, -0.15, 0.4, 0.15), (-0.4, 0.15, 0.4, 0.45))
_WALKING_SPEED = 5.5  # face box sizes per second
_MIN_BODY_HEIGHT_TO_WIDTH = 1.7  # height over width: a face's is about 1.3, and a standing person's 2.5


@dataclass(frozen=True)
class Subject:
    """What a box contains. The base class is for objects whose box encloses them entirely.

    Attributes
    ----------
    name : str
        Key in `SUBJECTS`.
    object_name : str
        Singular noun for the content of a box.
    appearance_regions : tuple of RelativeRegion
        Regions whose colors distinguish individuals.
    is_upright : bool
        Whether a box is the top of an upright figure whose silhouette a fixed camera can see.
    default_speed : float or None
        Typical speed of the subject, in anchor sizes per second.
    close_up_model : str or None
        Name of a bundled model that detects the subject when the image shows little context around it.
    """

    name: str
    object_name: str
    appearance_regions: tuple[RelativeRegion, ...]
    is_upright: bool = False
    default_speed: float | None = None
    close_up_model: str | None = None

    def compute_anchors(self, boxes: np.ndarray) -> np.ndarray:
        """Return the (N, 4) anchor boxes of the (N, 4) `boxes`, both as (x, y, w, h) in pixels.

        A tracker follows the anchor, and uses its size as the unit of length. For people, it is the face box.
        """
        return boxes

    def estimate_body_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return the (N, 4) full-body boxes for the (N, 4) `boxes`, both as (x, y, w, h) in pixels."""
        return boxes


class _Heads(Subject):
    def estimate_body_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Extend the face `boxes` to the proportions of standing adults."""
        face_size = compute_box_sizes(boxes)[:, None]
        return np.hstack(
            [
                compute_centers(boxes) - face_size * (_BODY_WIDTH / 2, _FACE_CENTER_OFFSET),
                face_size * (_BODY_WIDTH, BODY_HEIGHT_IN_BOX_SIZES),
            ]
        )


class _Bodies(Subject):
    def compute_anchors(self, boxes: np.ndarray) -> np.ndarray:
        """Estimate square face boxes from the full-body `boxes`, with the proportions of standing adults."""
        face_size = boxes[:, 3:] / BODY_HEIGHT_IN_BOX_SIZES
        return np.hstack(
            [
                boxes[:, :1] + (boxes[:, 2:3] - face_size) / 2,
                boxes[:, 1:2] + (_FACE_CENTER_OFFSET - 0.5) * face_size,
                face_size,
                face_size,
            ]
        )


HEADS = _Heads(
    "heads", "face", _TORSO_AND_LEG_REGIONS, is_upright=True, default_speed=_WALKING_SPEED, close_up_model="close-up"
)
BODIES = _Bodies("bodies", "person", _TORSO_AND_LEG_REGIONS, default_speed=_WALKING_SPEED)
OBJECTS = Subject("objects", "object", _HORIZONTAL_BANDS)
SUBJECTS = {subject.name: subject for subject in (HEADS, BODIES, OBJECTS)}


def infer_subject(boxes: np.ndarray, name: str | None) -> Subject:
    """Return ``SUBJECTS[name]``, or infer the subject from the (N, 4) `boxes`, as (x, y, w, h), if `name` is None.

    Inference assumes people: `BODIES` if the median ratio of height to width is at least `_MIN_BODY_HEIGHT_TO_WIDTH`,
    otherwise `HEADS`.
    """
    if name:
        return SUBJECTS[name]
    return BODIES if len(boxes) and np.median(boxes[:, 3] / boxes[:, 2]) >= _MIN_BODY_HEIGHT_TO_WIDTH else HEADS
