"""Select a detector's worst false positives and false negatives, and render their thumbnails for the report."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.evaluation.matching import FALSE_POSITIVE
from lcdetect.evaluation.scoring import DetectorResult
from lcdetect.io.drawing import crop_image, draw_box
from lcdetect.io.images import IMAGE_SUFFIXES, encode_image, rescale_image
from lcdetect.io.labels.images import LabelledImage, iter_with_pixels
from lcdetect.io.video.reading import VIDEO_SUFFIXES

_MAX_EXAMPLES = 16
_MAX_EXAMPLES_PER_FRAME = 3
_THUMBNAIL_PIXELS = 120
_CONTEXT_CROP_RATIO = 3  # Crop size over box size: a small box is recognizable only from its context.
_MAX_CONTEXT_BOX_PIXELS = 40  # That context stops growing at this box size.
_MIN_CROP_RATIO = 1.25  # Crop size over the longer side of the box.
_MIN_CROP_PIXELS = 24  # This matters for point labels.
_MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
_RED = (60, 60, 255)
_YELLOW = (0, 220, 255)


@dataclass(eq=False)
class ErrorExample:
    """One false positive, or one label that was missed or detected with a low score.

    Attributes
    ----------
    image : LabelledImage
    scale : float
        Scale at which the detector ran.
    box : (4,) ndarray
        x, y, w, h in pixels of the original image.
    score : float or None
        None for a label that is not detected at any threshold.
    color : tuple of int
        BGR color of the drawn box.
    jpeg : bytes
        Encoded thumbnail; empty until `attach_thumbnails` sets it.
    """

    image: LabelledImage
    scale: float
    box: np.ndarray
    score: float | None
    color: tuple[int, int, int]
    jpeg: bytes = b""


def find_worst_errors(
    ground_truth: Sequence[LabelledImage], result: DetectorResult
) -> tuple[list[ErrorExample], list[ErrorExample]]:
    """Select the worst errors of `result` on `ground_truth`, with only a few from any one frame.

    Returns
    -------
    false_positives : list of ErrorExample
        By descending score.
    misses : list of ErrorExample
        Undetected labels by descending area, then detected labels by ascending score.
    """
    false_positives = []
    misses = []
    for image, frame in zip(ground_truth, result.frames, strict=True):
        for index in np.flatnonzero(frame.label_indices == FALSE_POSITIVE)[:_MAX_EXAMPLES_PER_FRAME]:
            false_positives.append(
                ErrorExample(image, result.scale, frame.boxes[index], float(frame.scores[index]), _RED)
            )
        score_by_label = dict(zip(frame.label_indices.tolist(), frame.scores.tolist(), strict=True))
        counted_indices = np.flatnonzero(~frame.ignore).tolist()
        label_examples = [
            ErrorExample(image, result.scale, frame.label_boxes[index], score_by_label.get(index), _YELLOW)
            for index in counted_indices
        ]
        misses += heapq.nsmallest(_MAX_EXAMPLES_PER_FRAME, label_examples, _get_miss_sort_key)
    worst_false_positives = heapq.nlargest(_MAX_EXAMPLES, false_positives, lambda example: example.score or 0)
    return worst_false_positives, heapq.nsmallest(_MAX_EXAMPLES, misses, _get_miss_sort_key)


def _get_miss_sort_key(example: ErrorExample) -> tuple[bool, float]:
    """Order undetected labels first, by descending area, and then detected ones by ascending score."""
    if example.score is None:
        return False, -example.box[2:].prod()
    return True, example.score


def attach_thumbnails(ground_truth: Sequence[LabelledImage], examples: Sequence[ErrorExample]) -> None:
    """Set the `jpeg` of each of `examples`, decoding each image once, in the order of `ground_truth`.

    Predictions can be scored without the image files, so an example whose file is missing gets no thumbnail.
    """
    examples_by_image = defaultdict(list)
    for example in examples:
        examples_by_image[example.image].append(example)
    required_images = (image for image in ground_truth if image in examples_by_image)
    readable_images = [
        image for image in required_images if image.path.suffix.lower() in _MEDIA_SUFFIXES and image.path.is_file()
    ]
    for image, pixels in iter_with_pixels(readable_images, color=True):
        for example in examples_by_image[image]:
            example.jpeg = encode_image(_render_thumbnail(rescale_image(pixels, example.scale), example), ".jpg")


def _render_thumbnail(scaled_image: np.ndarray, example: ErrorExample) -> np.ndarray:
    """Crop a square around the example from `scaled_image`, which is at `example.scale`, and draw its box."""
    box = example.box[None] * example.scale
    context_size = _CONTEXT_CROP_RATIO * min(compute_box_sizes(box)[0], _MAX_CONTEXT_BOX_PIXELS)
    crop_size = max(context_size, _MIN_CROP_RATIO * box[0, 2:].max(), _MIN_CROP_PIXELS)
    crop_size = round(min(crop_size, 2 * max(scaled_image.shape)))
    left, top = np.rint(compute_centers(box)[0] - crop_size / 2)
    crop = crop_image(scaled_image, (left, top, crop_size, crop_size))
    thumbnail = cv2.resize(crop, (_THUMBNAIL_PIXELS, _THUMBNAIL_PIXELS), interpolation=cv2.INTER_AREA)
    draw_box(thumbnail, (box[0] - (left, top, 0, 0)) * _THUMBNAIL_PIXELS / crop_size, example.color)
    return thumbnail
