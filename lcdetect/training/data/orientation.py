"""Detect whether objects occur at arbitrary in-plane angles, as cars do in aerial images.

If they do, their oriented-gradient descriptors become more similar once the objects are aligned.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from lcdetect.core.boxes import compute_centers
from lcdetect.training.data.augmentation import create_rotation_matrix
from lcdetect.training.data.label_statistics import get_class_names, subsample_labels
from lcdetect.training.data.oriented_boxes import ANGLE, estimate_oriented_boxes, find_diagonal_classes
from lcdetect.training.data.training_image import TrainingImage

_MAX_IMAGES = 60
_MAX_OBJECTS_PER_CLASS = 300
_CANDIDATE_AXES_RADIANS = np.radians(np.arange(0, 180, 15))
_MIN_OFF_AXIS_RADIANS = np.radians(32)
_MIN_OFF_AXIS_COUNT = 4
_MIN_OFF_AXIS_FRACTION = 0.03
_CELLS_PER_AXIS = 4
_CELL_SIZE_PIXELS = 6
_CONTEXT_SCALE = 1.15  # size of the descriptor's patch, relative to the box's longer edge
_MIN_CORRELATION_GAIN = 0.35  # Alignment gains 0.4 to 0.75 for aerial cars, and up to 0.25 for animals.


def has_arbitrary_orientation(images: Sequence[TrainingImage]) -> bool:
    """Return whether the objects of any class in `images` occur at arbitrary angles.

    A mostly diagonal class counts too, since few objects have a diagonal as their only orientation.
    """
    return bool(find_diagonal_classes(images)) or any(
        aligned - unaligned >= _MIN_CORRELATION_GAIN for unaligned, aligned in compute_alignment_similarities(images)
    )


def compute_alignment_similarities(images: Sequence[TrainingImage]) -> list[tuple[float, float]]:
    """Measure how similar the objects off their class's dominant axis are to those on it, in a subset of `images`.

    Returns
    -------
    list of (float, float)
        For each class, the mean correlation of the descriptors before and after alignment. (0, 0) if too few objects
        are off the axis.
    """
    images = [image for image in images if not image.ignore.all()]
    images = subsample_labels(
        images[:: 1 + len(images) // _MAX_IMAGES], _MAX_OBJECTS_PER_CLASS, np.random.default_rng(0)
    )
    images = estimate_oriented_boxes(images)
    return [_compute_class_similarities(images, name) for name in get_class_names(images)]


def _compute_class_similarities(images: Sequence[TrainingImage], class_name: str) -> tuple[float, float]:
    """Return the (unaligned, aligned) correlation of one class's off-axis objects with its mean on-axis object."""
    oriented_boxes = [
        oriented_box
        for image in images
        if image.oriented_boxes is not None
        for oriented_box in image.oriented_boxes[_get_class_mask(image, class_name)]
    ]
    angles = np.array(oriented_boxes)[:, ANGLE]
    off_axis_masks = abs(np.sin(_CANDIDATE_AXES_RADIANS[:, None] - angles)) > np.sin(_MIN_OFF_AXIS_RADIANS)
    axis_index = off_axis_masks.sum(axis=1).argmin()
    is_off_axis, dominant_angle = off_axis_masks[axis_index], _CANDIDATE_AXES_RADIANS[axis_index]
    if is_off_axis.sum() < max(_MIN_OFF_AXIS_COUNT, _MIN_OFF_AXIS_FRACTION * len(angles)):
        return 0.0, 0.0
    angle_iterator = iter(angles)
    descriptor_pairs = []
    for image in images:
        gray = image.read_pixels()
        descriptor_pairs += [
            [_compute_descriptor(gray, box, dominant_angle), _compute_descriptor(gray, box, next(angle_iterator))]
            for box in image.boxes[_get_class_mask(image, class_name)]
        ]
    template = np.array(descriptor_pairs)[~is_off_axis, 1].mean(axis=0)
    off_axis_means = np.array(descriptor_pairs)[is_off_axis].mean(axis=0)
    unaligned, aligned = off_axis_means @ template / (np.linalg.norm(template) + 1e-9)
    return unaligned, aligned


def _get_class_mask(image: TrainingImage, class_name: str) -> np.ndarray:
    """Return a boolean mask of the labels of `class_name` that are not ignored."""
    return ~image.ignore & (image.class_names == class_name)


def _compute_descriptor(gray: np.ndarray, box: np.ndarray, angle: float) -> np.ndarray:
    """Return a HOG-like unit vector for `box`, in a patch rotated so that `angle` (radians) points along the x axis."""
    size = _CELLS_PER_AXIS * _CELL_SIZE_PIXELS
    linear = create_rotation_matrix(angle) * _CONTEXT_SCALE * box[2:].max() / (2 * size)
    warp = np.column_stack([linear, compute_centers(box[None])[0] - linear @ (size, size)])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    patch = cv2.warpAffine(gray, warp, (2 * size, 2 * size), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    dy, dx = np.gradient(cv2.resize(patch, (size, size), interpolation=cv2.INTER_AREA).astype(np.float32))
    magnitudes = abs(np.dstack([dx, dy, (dx + dy) / 2**0.5, (dx - dy) / 2**0.5]))
    cells = cv2.resize(magnitudes, (_CELLS_PER_AXIS, _CELLS_PER_AXIS), interpolation=cv2.INTER_AREA)
    cells = (cells + cells[::-1, ::-1]).ravel()  # The angle is only known modulo 180 degrees.
    return (cells - cells.mean()) / (np.linalg.norm(cells - cells.mean()) + 1e-3)
