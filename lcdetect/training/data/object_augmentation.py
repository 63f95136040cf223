"""Data augmentation for generic objects: random scale, stretch, rotation, flip, crop, saturation, blur and lighting.

The photometric changes are mild, since such a model runs on images that resemble its training set.
"""

from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np

from lcdetect.core.boxes import clip_boxes, compute_box_sizes, compute_centers
from lcdetect.training.data.augmentation import AugmentedImage, create_rotation_matrix, downsample_by_octaves
from lcdetect.training.data.degradation import apply_random_blur_and_lighting
from lcdetect.training.data.oriented_boxes import compute_bounding_sizes
from lcdetect.training.data.rotation import RotationPolicy
from lcdetect.training.data.training_image import TrainingImage

_SCALE_RANGE = (0.45, 1.15)
_MIN_DOWNSCALED_SIZE_RATIO = 1.25  # smallest label after downscaling, in multiples of `min_box_size`
_MAX_SCALE_RANGE_RATIO = 0.7  # min_scale / max_scale
_LOG_ASPECT_STD = 0.08
# An augmented image is cropped to the larger of these two sizes.
CROP_SIZE_IN_MIN_BOXES = 24
_CROP_SIZE_IN_LARGEST_LABELS = 2.5
_CROP_AROUND_LABEL_PROBABILITY = 0.7
_MIN_LABEL_SIZE_RATIO = 0.6  # Labels below this fraction of `min_box_size` are ignored.
_MIN_VISIBLE_FRACTION = 0.7  # Labels with less of their area inside the crop are ignored.
_LOG_SATURATION_STD = 0.25


@dataclass(frozen=True)
class ObjectAugmenter:
    """The counterpart of `Augmenter` for generic objects.

    Attributes
    ----------
    min_box_size : float
        Smallest box size to detect, as sqrt(width * height) in pixels.
    allows_flip : bool
        Whether to flip half of the images horizontally.
    rotation_policy : RotationPolicy
    """

    min_box_size: float
    allows_flip: bool
    rotation_policy: RotationPolicy
    is_strong: ClassVar[bool] = False

    def augment_image(
        self, image: TrainingImage, original_pixels: np.ndarray, rng: np.random.Generator
    ) -> AugmentedImage:
        """Create one randomly transformed crop of `image`.

        Parameters
        ----------
        image : TrainingImage
            Provides the labels. If it has `oriented_boxes`, the labels are refitted to the rotated objects.
        original_pixels : (H, W) or (H, W, 3) uint8 ndarray
            The decoded `image`. It is not modified, so several augmentations can share it.
        rng : numpy.random.Generator
        """
        scale = self._sample_scale(image, rng)
        quarter_turns, tilt = self.rotation_policy.sample_rotation(rng)
        axis_scales = scale * np.exp(rng.normal(0, _LOG_ASPECT_STD) * np.array([0.5, -0.5]))
        if self.allows_flip and rng.random() < 0.5:
            axis_scales[0] *= -1
        angle = quarter_turns * np.pi / 2 + tilt
        linear = axis_scales[:, None] * create_rotation_matrix(angle)
        original_size = np.array(original_pixels.shape[1::-1])
        label_sizes = image.boxes[:, 2:][:, :: -1 if quarter_turns % 2 else 1]
        if image.oriented_boxes is not None:
            label_sizes = compute_bounding_sizes(image.oriented_boxes, angle)
        label_sizes = label_sizes * abs(axis_scales)

        # Choose the crop. Centers are relative to the center of the warped image.
        warped_size = original_size[:: -1 if quarter_turns % 2 else 1] * abs(axis_scales)
        max_crop_size = max(
            CROP_SIZE_IN_MIN_BOXES * self.min_box_size,
            _CROP_SIZE_IN_LARGEST_LABELS * label_sizes[~image.ignore].max(initial=0),
        )
        crop_size = np.maximum(np.rint(np.minimum(warped_size, max_crop_size)), 1).astype(int)
        label_centers = (compute_centers(image.boxes) - original_size / 2) @ linear.T
        max_offset = np.maximum(warped_size - crop_size, 0) / 2
        crop_center = rng.uniform(-max_offset, max_offset)
        if not image.ignore.all() and rng.random() < _CROP_AROUND_LABEL_PROBABILITY:
            target = rng.choice(label_centers[~image.ignore]) + rng.uniform(-0.3, 0.3, 2) * crop_size
            crop_center = np.where(
                max_offset > 0, target if image.oriented_boxes is not None else target.clip(-max_offset, max_offset), 0
            )

        pixels, factor = downsample_by_octaves(original_pixels, scale)
        shift = crop_size / 2 - crop_center - linear @ original_size / 2
        # OpenCV has pixel centers at integer coordinates, whereas boxes have pixel edges there.
        warp = np.column_stack([linear * factor, shift + linear @ (factor / 2, factor / 2) - 0.5])
        pixels = cv2.warpAffine(pixels, warp, crop_size.tolist(), borderMode=cv2.BORDER_REPLICATE)
        labels = np.hstack([label_centers - crop_center + (crop_size - label_sizes) / 2, label_sizes])
        visible_areas = compute_box_sizes(clip_boxes(labels, crop_size)) ** 2
        is_truncated = visible_areas < _MIN_VISIBLE_FRACTION * compute_box_sizes(labels) ** 2
        ignore = image.ignore | is_truncated | (compute_box_sizes(labels) < _MIN_LABEL_SIZE_RATIO * self.min_box_size)
        labels = np.where(ignore[:, None], labels, clip_boxes(labels, crop_size))
        return AugmentedImage(
            apply_random_blur_and_lighting(_randomize_saturation(pixels, rng), rng), labels, ignore, self.min_box_size
        )

    def _sample_scale(self, image: TrainingImage, rng: np.random.Generator) -> float:
        """Sample a log-uniform scale, so that large objects also serve as small ones while all remain detectable."""
        min_scale, max_scale = _SCALE_RANGE
        if image.ignore.all():
            min_scale = _MAX_SCALE_RANGE_RATIO * max_scale
        else:
            min_label_size = compute_box_sizes(image.boxes[~image.ignore]).min()
            min_scale = max(min_scale, _MIN_DOWNSCALED_SIZE_RATIO * self.min_box_size / min_label_size)
        return float(np.exp(rng.uniform(np.log(min(min_scale, _MAX_SCALE_RANGE_RATIO * max_scale)), np.log(max_scale))))


def _randomize_saturation(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if pixels.ndim == 2:
        return pixels
    saturation = np.exp(rng.normal(0, _LOG_SATURATION_STD))
    return cv2.transform(pixels, saturation * np.eye(3) + (1 - saturation) / 3)
