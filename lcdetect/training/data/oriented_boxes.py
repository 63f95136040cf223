"""Estimate oriented boxes from axis-aligned labels, so that a label still fits its object after a rotation.

An object is modeled as a rounded rectangle with the elongation of its class's most elongated labels. A label that is
closer to square than those then contains an object that lies toward one of its diagonals.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from lcdetect.io.drawing import crop_image
from lcdetect.training.data.training_image import TrainingImage

# Columns of an oriented box. ANGLE is in radians, clockwise from the x axis. The others are in pixels, and LENGTH and
# WIDTH measure only the straight edges.
ANGLE, LENGTH, WIDTH, CORNER_DIAMETER = range(4)
_ELONGATION_PERCENTILE = 85  # Labels at least this elongated are assumed to be aligned with their object.
_ROUNDNESS_BY_ELONGATION = ((1.3, 1.8), (1.0, 0.5))  # np.interp points: a compact object is a disk
_CANDIDATE_ANGLES_RADIANS = np.radians(np.linspace(0, 45, 16))
_PATCH_SIZE_PIXELS = 16
_MAX_IMAGES = 60
_MAX_SQUARE_ELONGATION = 1.5
_MIN_DIAGONAL_OBJECTS = 4
# A class is diagonal if its median diagonality reaches _MIN_DIAGONALITY + _DIAGONALITY_NOISE / sqrt(object count).
_MIN_DIAGONALITY = 0.14  # People and animals have about 0.1, and diagonal cars 0.2 to 0.35.
_DIAGONALITY_NOISE = 0.2
_MIN_DIAGONAL_ELONGATION = 2.2  # assumed for a diagonal class; suits vehicles


def compute_bounding_sizes(oriented_boxes: np.ndarray, rotation_radians: float = 0.0) -> np.ndarray:
    """Compute the size of the axis-aligned box around each oriented box.

    Parameters
    ----------
    oriented_boxes : (N, 4) ndarray
        Columns ANGLE, LENGTH, WIDTH and CORNER_DIAMETER.
    rotation_radians : float
        Clockwise rotation of the image, applied first.

    Returns
    -------
    (N, 2) ndarray
        (width, height) in pixels.
    """
    cos, sin = (
        abs(np.cos(oriented_boxes[:, ANGLE] + rotation_radians)),
        abs(np.sin(oriented_boxes[:, ANGLE] + rotation_radians)),
    )
    length, width, corner_diameter = oriented_boxes[:, LENGTH:].T
    return np.column_stack([length * cos + width * sin, length * sin + width * cos]) + corner_diameter[:, None]


def estimate_oriented_boxes(images: Sequence[TrainingImage]) -> list[TrainingImage]:
    """Return copies of `images` whose `oriented_boxes` has one row for each label."""
    names = np.concatenate([image.class_names[~image.ignore] for image in images])
    elongations = _compute_elongations(np.concatenate([image.boxes[~image.ignore] for image in images]))
    elongation_by_class = {
        name: np.percentile(elongations[names == name], _ELONGATION_PERCENTILE) for name in set(names.tolist())
    }
    elongation_by_class |= {
        name: max(elongation_by_class[name], _MIN_DIAGONAL_ELONGATION) for name in find_diagonal_classes(images)
    }

    def add_oriented_boxes(image: TrainingImage) -> TrainingImage:
        gray = image.read_pixels()
        rows = [
            _fit_oriented_box(gray, box, elongation_by_class.get(name, 1.0))
            for box, name in zip(image.boxes, image.class_names.tolist(), strict=True)
        ]
        return replace(image, oriented_boxes=np.reshape(rows, (-1, 4)))

    return list(map(add_oriented_boxes, images))


def find_diagonal_classes(images: Sequence[TrainingImage]) -> list[str]:
    """Return the classes in `images` whose objects mostly lie along a box diagonal, which hides their elongation."""
    diagonalities = defaultdict(list)
    for image in images[:: 1 + len(images) // _MAX_IMAGES]:
        gray = image.read_pixels()
        for box, name in zip(image.boxes[~image.ignore], image.class_names[~image.ignore].tolist(), strict=True):
            is_square = _compute_elongations(box[None])[0] < _MAX_SQUARE_ELONGATION
            diagonalities[name].append(abs(_compute_diagonality(gray, box)) if is_square else 0)
    return [
        name
        for name, values in diagonalities.items()
        if len(values) >= _MIN_DIAGONAL_OBJECTS
        and np.median(values) >= _MIN_DIAGONALITY + _DIAGONALITY_NOISE / np.sqrt(len(values))
    ]


def _compute_elongations(boxes: np.ndarray) -> np.ndarray:
    """Return each box's longer edge divided by its shorter edge."""
    return boxes[:, 2:].max(axis=1) / boxes[:, 2:].min(axis=1)


def _fit_oriented_box(gray: np.ndarray, box: np.ndarray, class_elongation: float) -> np.ndarray:
    """Return the (4,) oriented box whose axis-aligned bounds have the size of `box`."""
    box_elongation = float(_compute_elongations(box[None])[0])
    roundness = float(np.interp(class_elongation, *_ROUNDNESS_BY_ELONGATION))
    elongation = box_elongation if roundness == 1 else max(class_elongation, box_elongation)
    dimensions = np.array([elongation - roundness, 1 - roundness, roundness])
    candidates = np.column_stack([_CANDIDATE_ANGLES_RADIANS, np.tile(dimensions, (len(_CANDIDATE_ANGLES_RADIANS), 1))])
    long_edges, short_edges = compute_bounding_sizes(candidates).T
    angle = float(np.interp(-box_elongation, -long_edges / short_edges, _CANDIDATE_ANGLES_RADIANS))
    dimensions *= box[2:].max() / np.interp(angle, _CANDIDATE_ANGLES_RADIANS, long_edges)
    if box[3] > box[2]:
        angle = np.pi / 2 - angle
    return np.array([angle if _compute_diagonality(gray, box) > 0 else -angle, *dimensions])


def _compute_diagonality(gray: np.ndarray, box: np.ndarray) -> float:
    """Return how diagonal the edges in `box` are: 1 if all descend to the right, and -1 if all ascend.

    Most edges of an elongated object are parallel to its axis.
    """
    crop = crop_image(gray, np.append(box[:2], np.maximum(box[2:], 1)))
    patch = cv2.resize(crop, (_PATCH_SIZE_PIXELS, _PATCH_SIZE_PIXELS), interpolation=cv2.INTER_AREA)
    dy, dx = np.gradient(patch.astype(np.float32))
    magnitudes = np.hypot(dy, dx) + 1
    return float(-2 * (dy * dx / magnitudes).sum() / magnitudes.sum())
