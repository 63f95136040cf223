"""Test whether flips and 90-degree rotations are valid augmentations, by correlating objects with their class mean.

A letter or a left arrow is not invariant to flips. A cell under a microscope is invariant to rotations.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import cv2
import numpy as np

from lcdetect.io.drawing import crop_image
from lcdetect.training.data.label_statistics import get_class_names
from lcdetect.training.data.training_image import TrainingImage

_PATCH_SIZE_PIXELS = 16
_MAX_IMAGES = 60
_MIN_IMAGES = 5  # The objects of one image share their lighting, and fewer images may agree by chance.
_MAX_OBJECTS_PER_IMAGE = 8
_MAX_SQUARE_ASPECT_RATIO = 1.2
# "Degraded" objects are those whose similarity to the class mean falls under a transform, and the "drop" is the
# relative fall of the mean similarity.
_MIN_FLIP_DEGRADED_FRACTION = 0.95
_MIN_FLIP_SIMILARITY_DROP = 0.2
_MAX_ROTATION_DEGRADED_FRACTION = 0.85
_MAX_ROTATION_SIMILARITY_DROP = 0.1
_MIN_SIMILARITY = 0.15  # Less similar objects reveal no orientation, even if they have one.


def is_mirror_asymmetric(images: Sequence[TrainingImage]) -> bool:
    """Return whether, in any class of `images`, the objects are asymmetric and nearly all have the same handedness."""
    for descriptors_by_image in _iter_class_descriptors(images):
        if len(descriptors_by_image) >= _MIN_IMAGES:
            original, flipped = _compute_similarities(descriptors_by_image, partial(np.flip, axis=2))
            is_consistent = (original > flipped).mean() >= _MIN_FLIP_DEGRADED_FRACTION
            if is_consistent and flipped.sum() < (1 - _MIN_FLIP_SIMILARITY_DROP) * original.sum():
                return True
    return False


def is_rotation_invariant(images: Sequence[TrainingImage]) -> bool:
    """Return whether the labels of `images` are nearly square, and every class is invariant to right-angle rotation."""
    widths, heights = np.concatenate([image.boxes[~image.ignore, 2:] for image in images]).T
    is_square = 1 / _MAX_SQUARE_ASPECT_RATIO < np.median(widths / heights) < _MAX_SQUARE_ASPECT_RATIO
    return is_square and all(map(_is_class_rotation_invariant, _iter_class_descriptors(images)))


def _is_class_rotation_invariant(descriptors_by_image: Sequence[np.ndarray]) -> bool:
    """Return whether the objects resemble their mean, and about equally after rotations by 90 and 180 degrees."""
    if len(descriptors_by_image) < _MIN_IMAGES:
        return False
    for quarter_turns in (1, 2):
        original, rotated = _compute_similarities(descriptors_by_image, partial(np.rot90, k=quarter_turns, axes=(1, 2)))
        if rotated.mean() < max((1 - _MAX_ROTATION_SIMILARITY_DROP) * original.mean(), _MIN_SIMILARITY):
            return False
        # A small but consistent drop reveals a small oriented detail, such as an arrow in a large ring.
        if (original > rotated).mean() > _MAX_ROTATION_DEGRADED_FRACTION:
            return False
    return True


def _iter_class_descriptors(images: Sequence[TrainingImage]) -> Iterator[list[np.ndarray]]:
    """For each class, yield one array of descriptors per image, for a subset of the images that contain the class."""
    for name in get_class_names(images):
        groups = [
            (image, image.boxes[~image.ignore & (image.class_names == name)][:_MAX_OBJECTS_PER_IMAGE])
            for image in images
        ]
        groups = [(image, boxes) for image, boxes in groups if len(boxes)]
        yield [
            _compute_descriptors(image.read_pixels(), boxes)
            for image, boxes in groups[:: 1 + len(groups) // _MAX_IMAGES]
        ]


def _compute_descriptors(gray: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return normalized (N, 16, 16, 2) descriptors: a high-pass patch, and the gradient magnitude.

    The gradient magnitude is similar on light and dark backgrounds.
    """
    descriptors = []
    for box in boxes:
        patch = cv2.resize(
            crop_image(gray, box), (_PATCH_SIZE_PIXELS, _PATCH_SIZE_PIXELS), interpolation=cv2.INTER_AREA
        ).astype(np.float32)
        magnitude = np.hypot(*np.gradient(patch))
        channels = np.dstack([patch - cv2.GaussianBlur(patch, (0, 0), 2), magnitude - magnitude.mean()])
        descriptors.append(channels / (np.linalg.norm(channels) + 1))
    return np.array(descriptors)


def _compute_similarities(
    descriptors_by_image: Sequence[np.ndarray], transform: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return the (2, N) dot products of each object with the other images' mean, before and after `transform`."""
    all_descriptors = np.concatenate(descriptors_by_image)
    total = all_descriptors.sum(axis=0)
    similarities = []
    for descriptors in descriptors_by_image:
        leave_one_out_mean = (total - descriptors.sum(axis=0)) / (len(all_descriptors) - len(descriptors))
        similarities.append(np.tensordot([descriptors, transform(descriptors)], leave_one_out_mean, 3))
    return np.hstack(similarities)
