"""Generate synthetic negatives from dead leaves, random shapes and texture synthesis, to cover unseen backgrounds."""

from collections.abc import Sequence

import cv2
import numpy as np

from lcdetect.core.boxes import clip_boxes, compute_centers
from lcdetect.io.drawing import crop_image, to_bgr
from lcdetect.io.images import to_gray
from lcdetect.training.data.dead_leaves import (
    blend_polygon,
    draw_dead_leaves,
    generate_blob_polygon,
    generate_quadrilateral,
    sample_texture,
)
from lcdetect.training.data.image_statistics import load_image_statistics
from lcdetect.training.data.object_removal import remove_objects
from lcdetect.training.data.random_shapes import draw_random_shapes
from lcdetect.training.data.training_image import TrainingImage, has_color
from lcdetect.training.seeds import RandomStream, create_rng

_MAX_TEXTURE_SOURCES = 64
_MAX_LAYOUTS = 100
_RENDER_SIZE = 192  # pixels. A larger negative is upscaled from this size.
_CROP_SIZE_IN_LABELS = 2.5  # A negative is at least this many times a label's size, unless the source image is smaller.
_MAX_DISTRACTORS = 5
_TEXTON_PROBABILITY = 0.35
_RANDOM_SHAPES_PROBABILITY = 0.35  # if the scene is not made of textons
_RECOLOR_PROBABILITY = 0.7  # likewise
_MIN_GRAYSCALE_PROBABILITY = 0.15
_DISTRACTOR_SHAPES_PROBABILITY = 0.6  # that a negative has a shape drawn in each distractor box
_PLAIN_BACKGROUND_PROBABILITY = 0.7  # if it has those shapes
_QUADRILATERAL_PROBABILITY = 0.3  # for each of those shapes


class SyntheticNegativeGenerator:
    """Generates an unlimited, reproducible sequence of images without the object.

    Each copies the layout of a labeled image, with distractors in place of its objects. So a model cannot learn that
    any salient or image-filling shape is an object.

    Parameters
    ----------
    images : sequence of TrainingImage
        They supply layouts and, with their objects removed, textures. At least one label must not be ignored.
    seed : int
    """

    def __init__(self, images: Sequence[TrainingImage], seed: int) -> None:
        rng = create_rng(seed, RandomStream.SYNTHETIC_NEGATIVES)
        subset = [images[index] for index in rng.permutation(len(images))[:_MAX_TEXTURE_SOURCES]]
        self._texture_sources = [to_bgr(remove_objects(image.original or image, rng)) for image in subset]
        color_fraction = float(np.mean(list(map(_has_color_anywhere, subset))))
        self._grayscale_probability = max(_MIN_GRAYSCALE_PROBABILITY, 1 - color_fraction)
        labeled_images = [image for image in images if not image.ignore.all()]
        self._layouts = [
            (np.array(image.read_pixels().shape[::-1]), image.boxes[~image.ignore])
            for image in labeled_images[:: 1 + len(labeled_images) // _MAX_LAYOUTS]
        ]
        self._seed = seed

    def generate_image(self, image_index: int) -> TrainingImage:
        """Generate the negative at `image_index` in the sequence. Its `boxes` are the distractors.

        Negatives are grayscale at least as often as the source images, so that color does not predict a negative.
        """
        rng = create_rng(self._seed, RandomStream.SYNTHETIC_NEGATIVES, image_index)
        size, labels = self._layouts[rng.integers(len(self._layouts))]
        size, distractors = _crop_layout(size, labels, rng)
        scale = max(1.0, size.max() / _RENDER_SIZE)
        width, height = np.ceil(size / scale).astype(int)
        has_shapes = rng.random() < _DISTRACTOR_SHAPES_PROBABILITY
        background = (
            self._generate_plain_background(rng)
            if has_shapes and rng.random() < _PLAIN_BACKGROUND_PROBABILITY
            else self._generate_scene(rng)
        )
        canvas = background[:height, :width].copy()
        if has_shapes:
            texture = self._generate_scene(rng)
            for box in distractors / scale:
                blend_polygon(
                    canvas, _generate_polygon_in_box(box, rng), lambda size: _sample_patch(texture, size, rng)
                )
        pixels = to_gray(canvas) if rng.random() < self._grayscale_probability else canvas
        return TrainingImage(pixels, distractors, np.zeros(len(distractors), bool), scale=scale, has_distractors=True)

    def _generate_scene(self, rng: np.random.Generator) -> np.ndarray:
        """Return a square BGR image of textons, random shapes or dead leaves."""
        statistics = load_image_statistics()
        if rng.random() < _TEXTON_PROBABILITY:
            return statistics.synthesize_image(_RENDER_SIZE, rng)
        if rng.random() < _RANDOM_SHAPES_PROBABILITY:
            pixels = draw_random_shapes(self._seed, int(rng.integers(1 << 30)))
        else:
            pixels = draw_dead_leaves(self._texture_sources, _RENDER_SIZE, rng)
        return statistics.recolor_image(pixels, rng) if rng.random() < _RECOLOR_PROBABILITY else pixels

    def _generate_plain_background(self, rng: np.random.Generator) -> np.ndarray:
        """Return a square, blurred BGR texture that is blended partly or fully with one of its colors."""
        background = cv2.blur(sample_texture(self._texture_sources, (_RENDER_SIZE, _RENDER_SIZE), rng), (3, 3))
        if rng.random() < _RECOLOR_PROBABILITY:
            background = load_image_statistics().recolor_image(background, rng)
        alpha = min(rng.uniform(0, 1.2), 1)
        color = background[rng.integers(_RENDER_SIZE), rng.integers(_RENDER_SIZE)]
        return cv2.transform(background, np.column_stack([(1 - alpha) * np.eye(3), alpha * color]))


def _has_color_anywhere(image: TrainingImage) -> bool:
    """Return whether `image` has color, either overall or within one of its boxes."""
    pixels = image.read_pixels(color=True)
    return has_color(pixels) or any(
        has_color(crop_image(pixels, box)) for box in clip_boxes(image.boxes, pixels.shape[1::-1])
    )


def _crop_layout(image_size: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Choose a crop around a random label. Return its size, and up to 5 labels centered in it, in its coordinates."""
    labels = rng.permutation(clip_boxes(labels, tuple(image_size)))
    crop_size = np.minimum(image_size, max(_RENDER_SIZE, _CROP_SIZE_IN_LABELS * labels[0, 2:].max()))
    corner = (compute_centers(labels)[0] - rng.uniform(0.3, 0.7, 2) * crop_size).clip(0, image_size - crop_size)
    labels[:, :2] -= corner
    is_inside = ((compute_centers(labels) > 0) & (compute_centers(labels) < crop_size)).all(axis=1)
    return crop_size, labels[is_inside][:_MAX_DISTRACTORS]


def _generate_polygon_in_box(box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the (N, 2) vertices of a random polygon whose bounding box is `box`."""
    polygon = (generate_quadrilateral if rng.random() < _QUADRILATERAL_PROBABILITY else generate_blob_polygon)(rng)
    return box[:2] + box[2:] * (polygon - polygon.min(axis=0)) / np.ptp(polygon, axis=0)


def _sample_patch(texture: np.ndarray, size: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Return a random region of `texture`, downscaled at random to `size` so that a small patch also has detail."""
    region_size = (np.array(size) * (_RENDER_SIZE / max(size)) ** rng.random()).astype(int)
    left, top = rng.integers(_RENDER_SIZE - region_size + 1)
    region = texture[top : top + region_size[1], left : left + region_size[0]]
    return cv2.resize(region, size, interpolation=cv2.INTER_AREA)
