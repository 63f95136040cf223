"""Estimate classes, size ranges and the NMS threshold from the labels, and choose the scale to train at."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_iou_matrix
from lcdetect.core.errors import require
from lcdetect.core.threads import map_threaded
from lcdetect.model.objects import MAX_CLASSES, UNBOUNDED_BOX_SIZE, ObjectClass, Objects
from lcdetect.training.data.inputs import SizedImage
from lcdetect.training.data.training_image import TrainingImage

_OUTLIER_PERCENT = 1  # trimmed at each end of the size distribution: labeling errors and truncated objects
# The size range is padded, in log space, by _LOG_SIZE_PADDING + _LOG_SIZE_UNCERTAINTY / sqrt(image count) at its lower
# end, and by twice that at its upper end.
_LOG_SIZE_PADDING = 0.12
_LOG_SIZE_UNCERTAINTY = 0.7
_NMS_IOU_RANGE = (0.3, 0.6)
_NMS_IOU_PADDING = 0.1
_SOFT_NMS_DELTA = 0.25
_GROUPING_IOU = 0.68
_UNLIMITED_SIZE_RANGE = (24.0, UNBOUNDED_BOX_SIZE)
_MAX_COMPARED_LABELS = 500  # per image
_TRAINING_MIN_BOX_PIXELS = 34  # size of the smallest object after downscaling. The refiners resolve no more.
_MIN_BACKGROUND_PIXELS = 256  # shorter edge of a downscaled unlabeled image
_MAX_CACHE_BYTES = 1 << 30


def get_class_names(images: Sequence[TrainingImage]) -> list[str]:
    """Return the sorted class names of the labels in `images` that are not ignored.

    Raises
    ------
    DataError
        If there are more than `MAX_CLASSES`, or only some labels have a class.
    """
    names = sorted({name for image in images for name in image.class_names[~image.ignore].tolist()})
    require(len(names) <= MAX_CLASSES, f"there are {len(names)} classes, and the limit is {MAX_CLASSES}")
    require(len(names) < 2 or all(names), "some labels have a class and others have none")
    return names


def compute_object_statistics(images: Sequence[TrainingImage]) -> Objects:
    """Estimate each class's size range, and an NMS threshold above the IoU of nearly all neighboring labels.

    Parameters
    ----------
    images : sequence of TrainingImage
        Must contain at least one label that is not ignored.
    """
    classes = []
    neighbor_ious = []
    for name in get_class_names(images):
        boxes_by_image = [image.boxes[~image.ignore & (image.class_names == name)] for image in images]
        boxes_by_image = [boxes for boxes in boxes_by_image if len(boxes)]
        min_size, max_size = np.percentile(
            compute_box_sizes(np.concatenate(boxes_by_image)), [_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT]
        )
        padding = np.exp(_LOG_SIZE_PADDING + _LOG_SIZE_UNCERTAINTY / np.sqrt(len(boxes_by_image)))
        classes.append(
            ObjectClass(name[:200], max(float(min_size / padding), 1.0), float(max_size * padding * padding))
        )
        for boxes in (boxes[:_MAX_COMPARED_LABELS] for boxes in boxes_by_image):
            neighbor_ious.append((compute_iou_matrix(boxes, boxes) - np.eye(len(boxes))).max(axis=1))
    nms_iou = np.clip(np.percentile(np.concatenate(neighbor_ious), 98) + _NMS_IOU_PADDING, *_NMS_IOU_RANGE)
    objects = Objects(tuple(classes), round(float(nms_iou), 2), _SOFT_NMS_DELTA, _GROUPING_IOU, max_outer_ratio=1.0)
    return objects.scale_sizes(1)  # This rounds the sizes.


def remove_size_limits(objects: Objects) -> Objects:
    """Widen each class's size range in `objects`. Crops are often resized, so they do not indicate object sizes."""
    min_size, max_size = _UNLIMITED_SIZE_RANGE
    return objects.replace(
        classes=tuple(
            object_class.replace(min_size=min(object_class.min_size, min_size), max_size=max_size)
            for object_class in objects.classes
        )
    )


def compute_training_scale(objects: Objects) -> float:
    """Return the resize factor, at most 1, that reduces `objects.min_size` to the resolution of the refiners."""
    return min(1.0, _TRAINING_MIN_BOX_PIXELS / objects.min_size)


def downscale_images(images: Sequence[SizedImage], scale: float, threads: int) -> list[SizedImage]:
    """Downscale images with their labels. Each is read many times, so cache the pixels if all fit in 1 GiB.

    Parameters
    ----------
    images : sequence of SizedImage
    scale : float
        Resize factor, at most 1. Unlabeled images are not reduced below a shorter edge of 256 pixels.
    threads : int

    Returns
    -------
    list of SizedImage
        Copies that keep the input's checksum, and refer to the input image as `original`.
    """
    copies = []
    for image, size, checksum in images:
        image_scale = scale if image.is_labeled else min(1.0, max(scale, _MIN_BACKGROUND_PIXELS / min(size)))
        width, height = (max(1, round(length * image_scale)) for length in size)
        boxes = image.boxes * np.tile(np.divide((width, height), size), 2)
        downscaled = replace(image, boxes=boxes, scale=image.scale * image_scale, original=image)
        copies.append(SizedImage(downscaled, (width, height), checksum))
    if 3 * sum(width * height for _, (width, height), _ in copies) > _MAX_CACHE_BYTES:
        return copies

    def cache_pixels(copy: SizedImage) -> SizedImage:
        return copy._replace(image=replace(copy.image, source=copy.image.read_pixels(color=True), scale=1.0))

    return map_threaded(cache_pixels, copies, threads)


def subsample_labels(
    images: Sequence[TrainingImage], max_per_class: int, rng: np.random.Generator
) -> list[TrainingImage]:
    """Balance classes: return copies of `images` with all but about `max_per_class` labels of each class ignored."""
    names, counts = np.unique(
        np.concatenate([image.class_names[~image.ignore] for image in images]), return_counts=True
    )
    probability_by_class = dict(zip(names.tolist(), max_per_class / counts, strict=True))
    probabilities_by_image = (
        [probability_by_class.get(name, 1) for name in image.class_names.tolist()] for image in images
    )
    return [
        replace(image, ignore=image.ignore | (rng.random(len(keep_probabilities)) >= keep_probabilities))
        for image, keep_probabilities in zip(images, probabilities_by_image, strict=True)
    ]
