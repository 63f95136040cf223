"""Strong augmentation for faces: rotation, face masks, occlusion, tinting, truncation and extreme close-ups."""

from dataclasses import dataclass

import cv2
import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.detection.shadows import brighten_shadows
from lcdetect.io.images import to_gray
from lcdetect.training.data.augmentation import AugmentedImage, Augmenter, create_rotation_matrix, downsample_by_octaves
from lcdetect.training.data.degradation import degrade_image, draw_face_masks
from lcdetect.training.data.training_image import TrainingImage

_CROP_SIZE = np.array([384, 320])
_FACE_SIZE_RANGE = (1.0, 3.0)  # of the sampled face, in multiples of min_box_size
_MAX_UPSCALE = 1.4
_ANTIALIAS_FACTOR = 0.84  # Downsample by an octave slightly sooner than the default augmenter does.
_UPRIGHT_STD_DEGREES = 7.0
_TILT_PROBABILITY = 0.3
_MAX_TILT_DEGREES = 48.0
_SIDEWAYS_PROBABILITY = 0.08  # The model also scans rotated images, where a sideways person is a negative.
_MASK_PROBABILITY = 0.12  # for upright faces
_OCCLUSION_PROBABILITY = 0.12
_TRUNCATION_PROBABILITY = 0.25
_TRUNCATION_RANGE = (0.1, 0.58)  # of the face's width or height
_CLOSE_UP_PROBABILITY = 0.07
_CLOSE_UP_PADDING_RANGE = (-0.1, 0.5)
_TINT_PROBABILITY = 0.1  # simulates stage lighting or a night camera
_TINT_LOG_STD = 0.3  # of each color channel's gain
_POSTER_PROBABILITY = 0.07
_POSTER_SIZE_RANGE = (0.4, 1.0)  # as fractions of the image's width and height
_MIN_VISIBLE_FRACTION = 0.4  # of a label's area


@dataclass(frozen=True)
class StrongFaceAugmenter(Augmenter):
    """The augmenter of the close-up model and the whole-head refiner."""

    def augment_image(
        self, image: TrainingImage, original_pixels: np.ndarray, rng: np.random.Generator
    ) -> AugmentedImage:
        """Create one random augmentation around one labeled face, or around a random point if there is none.

        Parameters
        ----------
        image : TrainingImage
            Source of the labels.
        original_pixels : ndarray
            Decoded uint8 pixels of `image`, BGR or grayscale.
        rng : Generator
            Source of randomness.

        Returns
        -------
        AugmentedImage
            The crop and its labels. Sideways, too small and mostly truncated faces are marked as ignored.
        """
        usable_indices = np.flatnonzero(~image.ignore)
        is_sideways = rng.random() < (_SIDEWAYS_PROBABILITY if len(usable_indices) else 0.5)
        tilt = (
            rng.uniform(-_MAX_TILT_DEGREES, _MAX_TILT_DEGREES)
            if rng.random() < _TILT_PROBABILITY
            else rng.normal(0, _UPRIGHT_STD_DEGREES)
        )
        angle = np.radians(90 * rng.integers(1, 4) if is_sideways else tilt)
        size = np.array(original_pixels.shape[1::-1])
        face_index = rng.choice(usable_indices) if len(usable_indices) else None
        if face_index is None:
            scale, anchor = min(1, _CROP_SIZE[0] / size.min()) * np.exp(rng.uniform(-0.7, 0.4)), rng.random(2) * size
        else:
            face_size = self.min_box_size * np.exp(rng.uniform(*np.log(_FACE_SIZE_RANGE)))
            scale, anchor = (
                min(face_size / compute_box_sizes(image.boxes)[face_index], _MAX_UPSCALE),
                compute_centers(image.boxes)[face_index],
            )
        pixels, labels = _rotate_and_crop(original_pixels, image.boxes, scale, angle, anchor, rng)
        ignore = image.ignore | is_sideways | (compute_box_sizes(labels) < 0.8 * self.min_box_size)
        if (
            not image.has_approximate_boxes
            and abs(tilt) < 2 * _UPRIGHT_STD_DEGREES
            and rng.random() < _MASK_PROBABILITY
        ):
            pixels = _add_face_masks(pixels, labels[~ignore], rng)
        elif rng.random() < _OCCLUSION_PROBABILITY:
            _occlude_faces(pixels, labels[~ignore], rng)
        pixels = _apply_random_tint(pixels, rng)
        if face_index is not None:
            top_left, bottom_right = _sample_crop_bounds(labels[face_index], np.array(pixels.shape[1::-1]), rng)
            pixels, labels = (
                pixels[top_left[1] : bottom_right[1], top_left[0] : bottom_right[0]].copy(),
                labels - (*top_left, 0, 0),
            )
        visible_sizes = (np.minimum(labels[:, :2] + labels[:, 2:], pixels.shape[1::-1]) - labels[:, :2].clip(0)).clip(0)
        ignore |= visible_sizes.prod(axis=1) < _MIN_VISIBLE_FRACTION * compute_box_sizes(labels) ** 2
        return AugmentedImage(brighten_shadows(degrade_image(pixels, rng)), labels, ignore, self.min_box_size)


def _rotate_and_crop(
    pixels: np.ndarray, labels: np.ndarray, scale: float, angle: float, anchor: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Scale, rotate by `angle` radians, randomly flip, and crop to at most `_CROP_SIZE` near `anchor`.

    `anchor` is (x, y) in `pixels`, and `labels` is (N, 4) as (x, y, w, h). Return the cropped pixels and the labels,
    each of which is the bounding box of its rotated inscribed ellipse.
    """
    scaled_size = np.array(pixels.shape[1::-1]) * scale
    size = np.minimum(_CROP_SIZE, scaled_size).astype(int).clip(1)
    labels, anchor = labels * scale, anchor * scale
    pixels, downsampling = downsample_by_octaves(pixels, scale * _ANTIALIAS_FACTOR)
    scale *= downsampling
    rotation = create_rotation_matrix(angle) * (rng.choice((-1, 1)), 1)
    center = (anchor + rng.uniform(-0.3, 0.3, 2) * size).clip(size / 2, scaled_size - size / 2)
    shift = size / 2 + anchor - center - rotation @ anchor
    affine_matrix = np.column_stack([rotation * scale, shift + rotation @ (scale / 2, scale / 2) - 0.5])
    pixels = cv2.warpAffine(pixels, affine_matrix, size.tolist(), borderMode=cv2.BORDER_REPLICATE)
    sizes = np.sqrt(labels[:, 2:] ** 2 @ (rotation**2).T)
    return pixels, np.hstack([compute_centers(labels) @ rotation.T + shift - sizes / 2, sizes])


def _add_face_masks(pixels: np.ndarray, faces: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw contoured, elliptical or rectangular surgical masks on `faces`, (N, 4) as (x, y, w, h).

    Return the image. May modify `pixels`.
    """
    mask_type = rng.integers(3)
    if mask_type == 0:
        return draw_face_masks(pixels, faces, rng)
    for x, y, w, h in faces.tolist():
        color = rng.choice(np.vstack([(230, 200, 150), (245, 245, 245), (25, 25, 25), rng.integers(0, 256, 3)]))
        color = (color * rng.uniform(0.75, 1)).tolist()
        top, bottom, half_width = (
            y + h * rng.uniform(0.45, 0.62),
            y + h * rng.uniform(0.9, 1.06),
            w * rng.uniform(0.38, 0.56),
        )
        if mask_type == 1:
            cv2.ellipse(pixels, ((x + w / 2, (top + bottom) / 2), (2 * half_width, bottom - top), 0), color, cv2.FILLED)
        else:
            left, right = round(x + w / 2 - half_width), round(x + w / 2 + half_width)
            cv2.rectangle(pixels, (left, round(top)), (right, round(bottom)), color, cv2.FILLED)
    return pixels


def _occlude_faces(pixels: np.ndarray, faces: np.ndarray, rng: np.random.Generator) -> None:
    """Occlude one edge of each (x, y, w, h) face, in place, with an ellipse copied from elsewhere in `pixels`."""
    occluder_texture = np.roll(pixels, rng.integers(40, 200, 2), (0, 1))
    is_occluded = np.zeros(pixels.shape[:2], np.uint8)
    for center, size in zip(compute_centers(faces), faces[:, 2:], strict=True):
        direction = rng.uniform(0, 2 * np.pi)
        position = center + size * rng.uniform(0.4, 0.7) * (np.cos(direction), np.sin(direction))
        cv2.ellipse(is_occluded, (position.tolist(), (size * rng.uniform(0.6, 1.2, 2)).tolist(), 0), 1, cv2.FILLED)
    pixels[is_occluded > 0] = occluder_texture[is_occluded > 0]


def _apply_random_tint(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Occasionally tint the image, or make one rectangle monochrome like a poster or a screen.

    Both apply to images with and without faces, so neither predicts the label. May modify `pixels`.
    """
    sample = rng.random()
    if pixels.ndim == 2 or sample >= _TINT_PROBABILITY + _POSTER_PROBABILITY:
        return pixels
    tint = np.exp(rng.normal(0, _TINT_LOG_STD, 3))
    tint /= tint.max()
    if sample < _TINT_PROBABILITY:
        return (pixels * tint).astype(np.uint8)
    image_shape = np.array(pixels.shape[:2])
    size = np.ceil(image_shape * rng.uniform(*_POSTER_SIZE_RANGE, 2)).astype(int)
    top, left = rng.integers(image_shape - size + 1)
    poster = pixels[top : top + size[0], left : left + size[1]]
    poster[:] = to_gray(poster)[..., None] * tint ** rng.random()
    return pixels


def _sample_crop_bounds(face: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return random crop corners that truncate `face`, frame it tightly, or keep the entire image.

    `face` is (x, y, w, h), and `size` is the image's (width, height). The result is the integer array ((left, top),
    (right, bottom)).
    """
    image_bounds = np.array([(0, 0), size])
    bounds = image_bounds.astype(float)
    sample = rng.random()
    if sample < _TRUNCATION_PROBABILITY:
        corner_index, axis = rng.integers(2, size=2)
        bounds[corner_index, axis] = face[axis] + face[2 + axis] * abs(corner_index - rng.uniform(*_TRUNCATION_RANGE))
    elif sample < _TRUNCATION_PROBABILITY + _CLOSE_UP_PROBABILITY:
        bounds = face[:2] + face[2:] * ([[0], [1]] + rng.uniform(*_CLOSE_UP_PADDING_RANGE, (2, 2)) * [[-1], [1]])
    corners = np.rint(bounds).clip(0, size).astype(int)
    return corners if (corners[1] - corners[0] >= 8).all() else image_bounds
