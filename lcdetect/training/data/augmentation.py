"""Data augmentation for faces and heads: random scale, rotation, flip, truncation and camera degradation."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.model.model import MAX_SMALL_IMAGE_UPSCALE
from lcdetect.training.data.degradation import degrade_image, draw_face_masks
from lcdetect.training.data.training_image import TrainingImage

_MAX_IMAGE_PIXELS = 500_000
_MAX_UPSCALED_IMAGE_PIXELS = 150_000  # for an image that the scan upscales
_MAX_SCALE = 1.2
# The median label size after augmentation, in multiples of the minimum detectable box size.
_MEDIAN_SIZE_RANGE = (1.1, 8.0)
_UPSCALED_MEDIAN_SIZE_RANGE = (1.1, 3.2)
_UPSCALE_PROBABILITY = 0.3
_MAX_SCALE_RANGE_RATIO = 0.65  # min_scale / max_scale
_MIN_BILINEAR_SCALE = 0.42  # Bilinear interpolation aliases below this scale.
_ANGLE_STD_DEGREES = 7.0
_STRONG_ANGLE_MIXTURE = {0.0: 0.4, 8.0: 0.52, 25.0: 0.08}  # standard deviation in degrees -> probability
_TRUNCATION_PROBABILITY = 0.2
_BORDER_GAP_RANGE = (-0.4, 0.5)  # from a label to the new image border, in label widths or heights
_FACE_MASK_PROBABILITY = 0.08
_MIN_LABEL_SIZE_RATIO = 0.6  # Labels below this fraction of the minimum detectable box size are ignored.
_MIN_VISIBLE_FRACTION = 0.5  # Labels with less of their area inside the image are ignored.


class AugmentedImage(NamedTuple):
    """A randomly transformed training image with its transformed labels.

    Attributes
    ----------
    pixels : (H, W) or (H, W, 3) uint8 ndarray
        Grayscale or BGR image.
    labels : (N, 4) ndarray
        Boxes as (x, y, width, height), in the order of the source image's labels.
    ignore : (N,) bool ndarray
        True for labels that were already ignored, or are now too small or mostly outside the image.
    min_box_size : float
        Smallest box size, sqrt(width * height) in pixels, to scan this image for.
    """

    pixels: np.ndarray
    labels: np.ndarray
    ignore: np.ndarray
    min_box_size: float


@dataclass(frozen=True)
class Augmenter:
    """Simulates how other cameras might have captured a training image of faces or heads.

    Attributes
    ----------
    min_box_size : float
        Smallest box size, in pixels, that the scan detects without upscaling.
    allows_flip : bool
        Whether to flip half of the images horizontally.
    is_strong : bool
        Whether to also produce tiny, strongly tilted, masked and truncated faces.
    """

    min_box_size: float
    allows_flip: bool
    is_strong: bool = False

    def augment_image(
        self, image: TrainingImage, original_pixels: np.ndarray, rng: np.random.Generator
    ) -> AugmentedImage:
        """Create one random augmentation of `image`.

        Parameters
        ----------
        image : TrainingImage
            Provides the labels.
        original_pixels : (H, W) or (H, W, 3) uint8 ndarray
            The decoded `image`. It is not modified, so several augmentations can share it.
        rng : numpy.random.Generator
        """
        height, width = original_pixels.shape[:2]
        scale, min_box_size = self.sample_scale(image, width * height, rng)
        pixels, labels = self._warp_image(original_pixels, image.boxes, scale, rng)
        if self.is_strong and not image.has_approximate_boxes and rng.random() < _FACE_MASK_PROBABILITY:
            pixels = draw_face_masks(pixels, labels[~image.ignore], rng)
        ignore = image.ignore | (compute_box_sizes(labels) < _MIN_LABEL_SIZE_RATIO * min_box_size)
        if self.is_strong:
            if not ignore.all() and rng.random() < _TRUNCATION_PROBABILITY:
                (left, top), (right, bottom) = sample_truncation_bounds(
                    rng.choice(labels[~ignore]), pixels.shape[1::-1], rng
                )
                pixels, labels = pixels[top:bottom, left:right].copy(), labels - (left, top, 0, 0)
            bottom_right = np.minimum(labels[:, :2] + labels[:, 2:], pixels.shape[1::-1])
            visible_areas = (bottom_right - labels[:, :2].clip(0)).clip(0).prod(axis=1)
            ignore |= visible_areas < _MIN_VISIBLE_FRACTION * compute_box_sizes(labels) ** 2
        return AugmentedImage(degrade_image(pixels, rng), labels, ignore, min_box_size)

    def sample_scale(self, image: TrainingImage, area: int, rng: np.random.Generator) -> tuple[float, float]:
        """Sample a log-uniform resize factor that brings the median label near the minimum detectable size.

        Parameters
        ----------
        image : TrainingImage
        area : int
            Pixel count of `image`.
        rng : numpy.random.Generator

        Returns
        -------
        scale : float
            Augmented size divided by original size.
        min_box_size : float
            Smallest box size to scan for, in pixels. If it is below `self.min_box_size`, the scan upscales the image.
        """
        min_box_size, median_size_range, max_pixels = self.min_box_size, _MEDIAN_SIZE_RANGE, _MAX_IMAGE_PIXELS
        if self.is_strong and rng.random() < _UPSCALE_PROBABILITY:
            min_box_size, median_size_range, max_pixels = (
                min_box_size / MAX_SMALL_IMAGE_UPSCALE,
                _UPSCALED_MEDIAN_SIZE_RANGE,
                _MAX_UPSCALED_IMAGE_PIXELS,
            )
        max_scale = min(_MAX_SCALE, (max_pixels / area) ** 0.5)
        min_scale = _MAX_SCALE_RANGE_RATIO * max_scale
        if not image.ignore.all():
            relative_median_size = np.median(compute_box_sizes(image.boxes[~image.ignore])) / min_box_size
            max_scale = min(max_scale, median_size_range[1] / relative_median_size)
            min_scale = min(_MAX_SCALE_RANGE_RATIO * max_scale, median_size_range[0] / relative_median_size)
        return float(np.exp(rng.uniform(np.log(min_scale), np.log(max_scale)))), min_box_size

    def sample_angle(self, rng: np.random.Generator) -> float:
        """Sample an in-plane rotation angle, in radians."""
        std_degrees = (
            rng.choice(list(_STRONG_ANGLE_MIXTURE), p=list(_STRONG_ANGLE_MIXTURE.values()))
            if self.is_strong
            else _ANGLE_STD_DEGREES
        )
        return np.radians(rng.normal(0, std_degrees))

    def _warp_image(
        self, pixels: np.ndarray, labels: np.ndarray, scale: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Scale, rotate and optionally flip `pixels` and `labels`.

        A single affine warp interpolates only once, which keeps the result as sharp as a camera frame.
        """
        size = np.maximum(np.rint(np.multiply(pixels.shape[1::-1], scale)), 1).astype(int)
        labels = labels * scale
        pixels, downsample_factor = downsample_by_octaves(pixels, scale)
        scale *= downsample_factor
        rotation = create_rotation_matrix(self.sample_angle(rng))
        if self.allows_flip and rng.random() < 0.5:
            rotation[:, 0] *= -1
        shift = size / 2 - rotation @ size / 2
        # OpenCV has pixel centers at integer coordinates, whereas boxes have pixel edges there.
        warp = np.column_stack([rotation * scale, shift + rotation @ (scale / 2, scale / 2) - 0.5])
        pixels = cv2.warpAffine(pixels, warp, size.tolist(), borderMode=cv2.BORDER_REPLICATE)
        return pixels, np.hstack([compute_centers(labels) @ rotation.T + shift - labels[:, 2:] / 2, labels[:, 2:]])


def create_rotation_matrix(angle: float) -> np.ndarray:
    """Return the (2, 2) matrix that rotates by `angle` radians, clockwise in image coordinates."""
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def downsample_by_octaves(pixels: np.ndarray, scale: float) -> tuple[np.ndarray, int]:
    """Halve an image until bilinear interpolation can reach `scale` without aliasing.

    Parameters
    ----------
    pixels : (H, W) or (H, W, 3) ndarray
    scale : float
        Target size divided by the size of `pixels`.

    Returns
    -------
    pixels : ndarray
        The downsampled image.
    downsample_factor : int
        A power of 2. The scale that remains to be applied is ``scale * downsample_factor``.
    """
    downsample_factor = 1
    while scale * downsample_factor < _MIN_BILINEAR_SCALE and min(pixels.shape[:2]) > 1:
        rows, columns = pixels.shape[0] // 2, pixels.shape[1] // 2
        pixels = cv2.resize(pixels[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
        downsample_factor *= 2
    return pixels, downsample_factor


def sample_truncation_bounds(label: np.ndarray, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Sample crop bounds that move one image border so that it runs through or beside `label`.

    Parameters
    ----------
    label : (4,) ndarray
        Box as (x, y, width, height).
    size : tuple of int
        Image (width, height).
    rng : numpy.random.Generator

    Returns
    -------
    (2, 2) int ndarray
        ``[[left, top], [right, bottom]]``. The full image, if the sampled border lies outside it.
    """
    bounds = np.array([(0, 0), size])
    corner, axis = rng.integers(2, size=2)
    position = label[axis] + label[2 + axis] * (corner + rng.uniform(*_BORDER_GAP_RANGE) * (1 if corner else -1))
    if 1 <= position < size[axis]:
        bounds[corner, axis] = position
    return bounds
