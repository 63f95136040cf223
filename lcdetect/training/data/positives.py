"""Extract positive samples from crops and labeled images, with mirroring and random affine jitter."""

from collections.abc import Sequence

import cv2
import numpy as np

from lcdetect.core.boxes import compute_box_sizes, to_inner_boxes
from lcdetect.core.threads import map_threaded
from lcdetect.detection.image_context import ImageContext
from lcdetect.training.data.augmentation import Augmenter, create_rotation_matrix, sample_truncation_bounds
from lcdetect.training.data.degradation import degrade_image
from lcdetect.training.data.layout import SampleLayout
from lcdetect.training.data.oriented_boxes import compute_bounding_sizes
from lcdetect.training.data.rotation import RotationPolicy
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.seeds import RandomStream, create_rng
from lcdetect.training.settings import Settings

MAX_UPSCALE_FACTOR = 1.25  # A label that needs more upscaling has too little detail to train on.
_MAX_SHIFT_STRIDES = 0.6  # The scan's nearest window is up to half a stride off an object.
_MIN_OBJECT_SIZE_RATIO = 0.9  # of a downscaled object, relative to the minimum detectable box size
_TRUNCATION_PROBABILITY = 0.12
_MAX_LOG_STRETCH = 0.04  # of the width and the height, independently
_MAX_TILT_RADIANS = np.radians(8)


def find_usable_labels(image: TrainingImage, layout: SampleLayout, max_count: int | None = None) -> np.ndarray:
    """Find the labels that are not ignored and are tall enough to become samples.

    Parameters
    ----------
    image : TrainingImage
    layout : SampleLayout
    max_count : int, optional
        Keep only this many of the tallest, so that a few crowded images do not dominate the training set.

    Returns
    -------
    (N,) int ndarray
        Ascending indices into `image.boxes`.
    """
    heights = layout.compute_object_boxes(image.boxes)[:, 3]
    indices = np.flatnonzero(~image.ignore & (heights * MAX_UPSCALE_FACTOR >= layout.object_size[1]))
    return indices[np.sort(np.argsort(-heights[indices], kind="stable")[:max_count])]


def count_objects(image: TrainingImage, layout: SampleLayout, max_count: int | None = None) -> int:
    """Count the usable labels of `image`, up to `max_count`. An unlabeled image is a crop of one window, so 1."""
    return len(find_usable_labels(image, layout, max_count)) if image.is_labeled else 1


def extract_positives(
    images: Sequence[TrainingImage], layout: SampleLayout, settings: Settings, copy_count: int, threads: int
) -> np.ndarray:
    """Extract grayscale samples of every usable object.

    Parameters
    ----------
    images : sequence of TrainingImage
        Labeled images and crops.
    layout : SampleLayout
    settings : Settings
        Provides `mirror`, `max_per_photo`, `hard_views` and `seed`.
    copy_count : int
        Samples per object, all but the first jittered. `settings.mirror` adds as many mirrored samples.
    threads : int

    Returns
    -------
    (N, height, width) uint8 ndarray
        Ordered by copy, then mirroring, then object. So the first rows show each object once, unmodified.
    """
    mirror_options = (False, True) if settings.mirror else (False,)
    variants = [(copy > 0, is_mirrored) for copy in range(copy_count) for is_mirrored in mirror_options]
    offsets = np.cumsum([0, *(count_objects(image, layout, settings.max_per_photo) for image in images)])
    object_count = offsets[-1]
    samples = layout.allocate_samples(len(variants) * object_count)
    augmenter = layout.create_strong_augmenter(settings)

    def extract_from_image(image_index: int) -> None:
        image = images[image_index]
        context = ImageContext(image.read_pixels())
        rng = create_rng(settings.seed, RandomStream.JITTER, image_index)
        label_indices = find_usable_labels(image, layout, settings.max_per_photo)
        if image.is_labeled:
            windows = layout.compute_windows(image.boxes[label_indices])
            border_mode = cv2.BORDER_REPLICATE  # as in a scan
        else:
            windows = to_inner_boxes(np.array([[0.0, 0.0, *context.size]]), image.window_region)
            border_mode = cv2.BORDER_REFLECT_101  # resembles a crop's missing surroundings more closely
        variant_contexts = [
            _downscale_and_degrade(context, image, windows, layout, augmenter, rng)
            if augmenter and is_jittered
            else context
            for is_jittered, _ in variants
        ]
        oriented_boxes = [None] * len(windows) if image.oriented_boxes is None else image.oriented_boxes[label_indices]
        for object_index, (window, oriented_box) in enumerate(
            zip(windows, oriented_boxes, strict=True), offsets[image_index]
        ):
            for variant_index, (is_jittered, is_mirrored) in enumerate(variants):
                warp = _create_warp(window, layout, is_mirrored, rng if is_jittered else None, augmenter)
                if is_jittered and layout.rotation_policy.mode != "none":
                    warp = _rotate_warp(warp, window, oriented_box, layout.rotation_policy, rng)
                sample = _apply_warp(
                    variant_contexts[variant_index], context.size, warp, layout.sample_size, border_mode
                )
                if augmenter and is_jittered and rng.random() < _TRUNCATION_PROBABILITY:
                    sample = _truncate_sample(sample, layout, rng)
                samples[variant_index * object_count + object_index] = sample

    map_threaded(extract_from_image, np.flatnonzero(np.diff(offsets)).tolist(), threads)
    return samples


def _downscale_and_degrade(
    context: ImageContext,
    image: TrainingImage,
    windows: np.ndarray,
    layout: SampleLayout,
    augmenter: Augmenter,
    rng: np.random.Generator,
) -> ImageContext:
    """Return a degraded copy of the image, at a random scale at which the objects in `windows` remain detectable."""
    scale, min_box_size = augmenter.sample_scale(image, context.width * context.height, rng)
    min_object_size = compute_box_sizes(to_inner_boxes(windows, layout.object_region)).min()
    scale = min(max(scale, _MIN_OBJECT_SIZE_RATIO * min_box_size / min_object_size), 1)
    size = context.compute_level_size(1 / scale)
    pixels = cv2.resize(context.get_octave_for_scale(max(0.5 / scale, 1)), size, interpolation=cv2.INTER_AREA)
    return ImageContext(degrade_image(pixels, rng))


def _truncate_sample(sample: np.ndarray, layout: SampleLayout, rng: np.random.Generator) -> np.ndarray:
    """Simulate an image border through or beside the object, replicating the border pixels as a scan does."""
    width, height = layout.sample_size
    box = to_inner_boxes(np.array([[*layout.window_origin, *layout.window_size]], float), layout.object_region)[0]
    (left, top), (right, bottom) = sample_truncation_bounds(box, layout.sample_size, rng).tolist()
    return cv2.copyMakeBorder(
        sample[top:bottom, left:right], top, height - bottom, left, width - right, cv2.BORDER_REPLICATE
    )


def _create_warp(
    window: np.ndarray,
    layout: SampleLayout,
    is_mirrored: bool,
    rng: np.random.Generator | None,
    augmenter: Augmenter | None,
) -> np.ndarray:
    """Return the (2, 3) affine map from sample to image coordinates, with pixel edges at integers.

    Unless `rng` is None, it includes a random shift, tilt and stretch about the object's center.
    """
    shift = np.zeros(2)
    angle = 0.0
    stretch = np.ones(2)
    if rng is not None:
        shift = rng.uniform(-_MAX_SHIFT_STRIDES, _MAX_SHIFT_STRIDES, 2) * layout.family.cell_size
        angle = (
            augmenter.sample_angle(rng)
            if augmenter
            else rng.triangular(-_MAX_TILT_RADIANS, 0, _MAX_TILT_RADIANS) * layout.rotation_policy.tilt_factor
        )
        scale = layout.scanning.scale_step ** rng.uniform(-0.5, 0.5)
        stretch = scale * np.exp(rng.uniform(-_MAX_LOG_STRETCH, _MAX_LOG_STRETCH, 2))
    linear = (
        (window[2:] / layout.window_size)[:, None]
        * create_rotation_matrix(angle)
        * stretch
        * (-1 if is_mirrored else 1, 1)
    )
    relative_center = np.add(layout.object_region[:2], np.divide(layout.object_region[2:], 2))
    center_in_sample = layout.window_origin + relative_center * layout.window_size + shift
    center_in_image = window[:2] + relative_center * window[2:]
    return np.column_stack([linear, center_in_image - linear @ center_in_sample])


def _rotate_warp(
    warp: np.ndarray,
    window: np.ndarray,
    oriented_box: np.ndarray | None,
    rotation_policy: RotationPolicy,
    rng: np.random.Generator,
) -> np.ndarray:
    """Add a random rotation about the center of `window`, rescaled to match the rotated object's bounding box.

    Without an `oriented_box`, the angle is a multiple of 90 degrees.
    """
    quarter_turns, tilt = rotation_policy.sample_rotation(rng)
    angle = quarter_turns * np.pi / 2 + (0 if oriented_box is None else tilt)
    scale = (
        1
        if oriented_box is None
        else np.sqrt(
            compute_bounding_sizes(oriented_box[None], angle).prod() / compute_bounding_sizes(oriented_box[None]).prod()
        )
    )
    center = window[:2] + window[2:] / 2
    rotated_warp = scale * create_rotation_matrix(-angle) @ warp
    rotated_warp[:, 2] += center - scale * create_rotation_matrix(-angle) @ center
    return rotated_warp


def _apply_warp(
    context: ImageContext,
    original_size: tuple[int, int],
    warp: np.ndarray,
    sample_size: tuple[int, int],
    border_mode: int,
) -> np.ndarray:
    """Resample one sample from the octave of `context` that suits the scale of `warp`.

    `warp` maps to an image of `original_size` (width, height), of which `context` may be a downscaled copy.
    """
    source = context.get_octave_for_scale(
        float(np.sqrt(abs(np.linalg.det(warp[:, :2])))) * (context.width / original_size[0])
    )
    warp = warp * [[source.shape[1] / original_size[0]], [source.shape[0] / original_size[1]]]
    pixel_center_warp = np.column_stack([warp[:, :2], warp @ (0.5, 0.5, 1) - 0.5])
    return cv2.warpAffine(
        source, pixel_center_warp, sample_size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=border_mode
    )
