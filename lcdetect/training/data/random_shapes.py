"""Procedural negatives: a dead leaves model of solid-color shapes, lines and text."""

import cv2
import numpy as np

from lcdetect.io.drawing import to_bgr
from lcdetect.io.images import to_gray
from lcdetect.training.seeds import RandomStream, create_rng

_IMAGE_SIZE = 192
_SHAPE_COUNT_RANGE = (8, 500)
_MIN_RADIUS_RANGE = (2, 10)  # pixels
_PALETTE_SIZE = 12
_STRONG_NOISE_PROBABILITY = 0.25  # imitates foliage or gravel
_GRAYSCALE_PROBABILITY = 0.15
_CHARACTERS = list("ABCDEFGHKMNOPQRSTWXZabcdeghmnorstuy0123456789 ")
_ELLIPSE, _RECTANGLE, _TRIANGLE, _LINE, _TEXT = range(5)


def draw_random_shapes(seed: int, image_index: int) -> np.ndarray:
    """Return a (192, 192, 3) uint8 BGR image of random shapes that depends only on `seed` and `image_index`."""
    rng = create_rng(seed, RandomStream.RANDOM_SHAPES, image_index)
    shape_count = int(np.exp(rng.uniform(*np.log(_SHAPE_COUNT_RANGE))))
    palette = (
        rng.uniform(0, 255, (_PALETTE_SIZE, 1))
        + rng.normal(0, rng.uniform(5, 70), (_PALETTE_SIZE, 3))
        + rng.normal(0, 15, 3)
    )
    base_colors = palette[rng.integers(_PALETTE_SIZE, size=shape_count)]
    colors = (base_colors + rng.normal(0, 12, (shape_count, 1))).clip(0, 255).tolist()
    radii = np.minimum(rng.uniform(*_MIN_RADIUS_RANGE) / rng.random(shape_count) ** 0.7, _IMAGE_SIZE)
    half_sizes = np.maximum(radii[:, None] * np.exp(rng.normal(0, 0.5, (shape_count, 2))), 1).astype(int).tolist()
    centers = rng.integers(_IMAGE_SIZE, size=(shape_count, 2)).tolist()
    shape_types = rng.choice(5, shape_count, p=rng.dirichlet([2, 2, 1, 1, 0.3])).tolist()
    canvas = np.full((_IMAGE_SIZE, _IMAGE_SIZE, 3), palette[0].clip(0, 255), np.uint8)
    for shape_type, (x, y), (w, h), color in zip(shape_types, centers, half_sizes, colors, strict=True):
        if shape_type == _ELLIPSE:
            cv2.ellipse(canvas, (x, y), (w, h), rng.uniform(0, 180), 0, 360, color, cv2.FILLED)
        elif shape_type == _RECTANGLE:
            cv2.rectangle(canvas, (x - w, y - h), (x + w, y + h), color, cv2.FILLED if w % 3 else 1 + h // 8)
        elif shape_type == _TRIANGLE:
            cv2.fillConvexPoly(canvas, rng.normal((x, y), (w, h), (3, 2)).astype(np.int32), color)
        elif shape_type == _LINE:
            dx, dy = rng.normal(0, 2 * w, 2).astype(int).tolist()
            cv2.line(canvas, (x - dx, y - dy), (x + dx, y + dy), color, 1 + h // 8)
        else:
            text = "".join(rng.choice(_CHARACTERS, 4))
            cv2.putText(canvas, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, min(h, 40) / 12, color)
    return _simulate_camera(canvas, rng)


def _simulate_camera(canvas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add blur and multi-scale noise, and blend with a constant color, which often gives an overexposed image."""
    pixels = cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.5, 1.5)).astype(np.float32)
    mean_noise_std = 15 if rng.random() < _STRONG_NOISE_PROBABILITY else 5
    for grid_size in (3, 8, 20, 48, _IMAGE_SIZE // 2):
        noise = rng.normal(0, rng.exponential(mean_noise_std), (grid_size, grid_size)).astype(np.float32)
        pixels += cv2.resize(noise, (_IMAGE_SIZE, _IMAGE_SIZE), interpolation=cv2.INTER_CUBIC)[..., None]
    contrast = rng.uniform(0.25, 1.2)
    haze_color = rng.uniform(0, 300) + rng.normal(0, 15, 3)
    image = (contrast * pixels + (1 - contrast) * haze_color).clip(0, 255).astype(np.uint8)
    return to_bgr(to_gray(image)) if rng.random() < _GRAYSCALE_PROBABILITY else image
