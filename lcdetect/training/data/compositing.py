"""Cut-and-paste synthesis: composite crops onto backgrounds, since refiners and calibration need labeled images.

A seam must not predict an object. So each seam is feathered, and distractors are pasted in the same way as objects.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from lcdetect.core.boxes import to_inner_boxes
from lcdetect.io.drawing import to_bgr
from lcdetect.io.images import rescale_image, to_gray
from lcdetect.training.data.duplicates import get_duplicate_groups
from lcdetect.training.data.object_removal import shuffle_tiles
from lcdetect.training.data.training_image import TrainingImage, has_color

RelativeBox = tuple[float, float, float, float]  # (x, y, width, height) of the object, in fractions of its crop
_CROP_SIZE_RANGE = (32, 120)  # sqrt(width * height) of a pasted crop, in pixels. Crops are never upscaled.
_CROPS_PER_IMAGE_RANGE = (3, 30)
_TARGET_IMAGE_COUNT = 100
_DISTRACTORS_PER_CROP = 0.7
_CELL_TO_CROP_RATIO = 1.5  # size of a grid cell relative to the largest crop
_FEATHER_RANGE = (0.02, 0.2)  # width of the alpha ramp around a crop, relative to the crop's size
_BORDER_MODES = (cv2.BORDER_REPLICATE, cv2.BORDER_REFLECT, cv2.BORDER_WRAP)
_BACKGROUND_SCALE_RANGE = (0.4, 1.0)
_MAX_COLOR_TEST_IMAGES = 20


class _Patch(NamedTuple):
    """A crop and its position in a composite. For a distractor, `pixels` is shuffled or replaced when rendered."""

    pixels: np.ndarray
    left: int
    top: int
    is_distractor: bool


@dataclass(frozen=True, eq=False)
class _CompositeRenderer:
    """Renders a fixed arrangement of patches onto random backgrounds."""

    patches: list[_Patch]
    size: tuple[int, int]
    backgrounds: Sequence[TrainingImage]

    def __call__(self, rng: np.random.Generator) -> np.ndarray:
        """Render onto a new background. The result is grayscale if that is, so color does not predict an object."""
        background = self._sample_background(self.size, rng)
        canvas = to_bgr(background)
        for pixels, left, top, is_distractor in self.patches:
            if is_distractor:
                pixels = (
                    shuffle_tiles(pixels, rng)
                    if rng.random() < 0.5
                    else self._sample_background(pixels.shape[1::-1], rng)
                )
            _blend_patch(canvas, to_bgr(pixels), left, top, rng)
        return canvas if has_color(background) else to_gray(canvas)

    def _sample_background(self, size: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        """Return a random region of a random background, resized to `size` (width, height)."""
        source = self.backgrounds[int(rng.integers(len(self.backgrounds)))].read_pixels(color=True)
        source_size = np.array(source.shape[1::-1])
        region_scale = min(1 / rng.uniform(*_BACKGROUND_SCALE_RANGE), *(source_size / size))
        region_size = np.maximum(np.multiply(size, region_scale), 1).astype(int)
        left, top = rng.integers(source_size - region_size + 1)
        return cv2.resize(source[top : top + region_size[1], left : left + region_size[0]], size)


def is_mostly_grayscale(images: Sequence[TrainingImage]) -> bool:
    """Return whether more than half of an evenly spaced subset of `images` has no color."""
    subset = images[:: 1 + len(images) // _MAX_COLOR_TEST_IMAGES]
    return 2 * sum(has_color(image.read_pixels(color=True)) for image in subset) < len(subset)


def composite_crops(
    crops: Sequence[TrainingImage],
    backgrounds: Sequence[TrainingImage],
    object_region: RelativeBox,
    rng: np.random.Generator,
) -> list[TrainingImage]:
    """Paste `crops` onto random backgrounds to create labeled images.

    Parameters
    ----------
    crops : sequence of TrainingImage
        Unlabeled images of one window each. Consecutive crops go into the same composite, since they often show the
        same object.
    backgrounds : sequence of TrainingImage
        Images without objects.
    object_region : RelativeBox
        The object's box within each crop's `window_region`, which becomes its label.
    rng : numpy.random.Generator

    Returns
    -------
    list of TrainingImage
        Composites with `render_composite` set. Each crop is an object in exactly one of them.
    """
    crops_per_image = int(np.clip(len(crops) // _TARGET_IMAGE_COUNT, *_CROPS_PER_IMAGE_RANGE))
    return [_create_composite(batch, backgrounds, object_region, rng) for batch in _batch_crops(crops, crops_per_image)]


def _batch_crops(crops: Sequence[TrainingImage], max_count: int) -> list[list[TrainingImage]]:
    """Split `crops` into batches of up to `max_count`, so that a split by composite separates no near-duplicates.

    A group of near-duplicates either lies within one batch, or fills several batches that contain no other crop.
    """
    batches: list[list[TrainingImage]] = []
    free_count = 0
    for indices in get_duplicate_groups(crops):
        group = [crops[index] for index in indices]
        if len(group) <= free_count:
            batches[-1] += group
            free_count -= len(group)
        else:
            batches += [group[start : start + max_count] for start in range(0, len(group), max_count)]
            free_count = max_count - len(group)
    return batches


def _create_composite(
    crops: Sequence[TrainingImage],
    backgrounds: Sequence[TrainingImage],
    object_region: RelativeBox,
    rng: np.random.Generator,
) -> TrainingImage:
    """Arrange `crops` and distractors in random cells of a roughly square grid, and render the result."""
    crop_size = np.exp(rng.uniform(*np.log(_CROP_SIZE_RANGE)))
    images = [crop.read_pixels(color=True) for crop in crops]
    images = [rescale_image(image, min(1, crop_size / math.sqrt(image.shape[0] * image.shape[1]))) for image in images]
    images += images[: math.ceil(_DISTRACTORS_PER_CROP * len(crops))]
    sizes = np.array([image.shape[1::-1] for image in images])
    cell_size = (sizes.max(axis=0) + (_CELL_TO_CROP_RATIO - 1) * np.sqrt(sizes.max(axis=0).prod())).astype(int)
    columns = min(math.ceil(math.sqrt(len(images) * cell_size[1] / cell_size[0])), len(images))
    rows = math.ceil(len(images) / columns)
    cells = np.column_stack(np.divmod(rng.permutation(rows * columns)[: len(images)], columns)[::-1])
    corners = cells * cell_size + ((cell_size - sizes) * rng.uniform(0.2, 0.8, sizes.shape)).astype(int)
    patches = [
        _Patch(image, left, top, index >= len(crops))
        for index, (image, (left, top)) in enumerate(zip(images, corners.tolist(), strict=True))
    ]
    renderer = _CompositeRenderer(patches, (int(columns * cell_size[0]), int(rows * cell_size[1])), backgrounds)
    crop_boxes = np.hstack([corners, sizes]).astype(float)
    windows = np.vstack([to_inner_boxes(crop_boxes[[index]], crop.window_region) for index, crop in enumerate(crops)])
    return TrainingImage(
        renderer(rng),
        to_inner_boxes(windows, object_region),
        np.zeros(len(crops), bool),
        is_labeled=True,
        render_composite=renderer,
        duplicate_group=crops[0].duplicate_group,
    )


def _blend_patch(canvas: np.ndarray, patch: np.ndarray, left: int, top: int, rng: np.random.Generator) -> None:
    """Paste `patch` into `canvas` in place, padded by a random border mode and feathered over that padding."""
    height, width = patch.shape[:2]
    feather = max(1, round(rng.uniform(*_FEATHER_RANGE) * math.sqrt(width * height)))
    padded = cv2.copyMakeBorder(
        patch, feather, feather, feather, feather, _BORDER_MODES[rng.integers(len(_BORDER_MODES))]
    )
    ramp_y, ramp_x = (np.minimum(np.arange(length), np.arange(length)[::-1]) / feather for length in padded.shape[:2])
    alpha = np.outer(ramp_y.clip(max=1), ramp_x.clip(max=1)).astype(np.float32) ** 2
    x, y = left - feather, top - feather
    target = canvas[max(y, 0) : y + len(ramp_y), max(x, 0) : x + len(ramp_x)]
    visible = np.s_[max(-y, 0) : max(-y, 0) + target.shape[0], max(-x, 0) : max(-x, 0) + target.shape[1]]
    target[:] = cv2.blendLinear(padded[visible], target, alpha[visible], 1 - alpha[visible])
