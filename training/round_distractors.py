"""Hard negatives with drawn rings, discs and balls, so that a round outline alone is not detected as a head."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from lcdetect.io.images import read_image, write_image

_IMAGE_SIZE = (480, 360)
_RADIUS_RANGE = (5, 26)  # pixels
_BLUR_PROBABILITY = 0.4  # of blurring away all detail of a background


def write_round_distractor_images(backgrounds: Sequence[Path], output_directory: Path) -> list[Path]:
    """Write a copy of each of `backgrounds`, with round shapes, to `output_directory`. Return the paths."""
    rng = np.random.default_rng(1)
    paths = [output_directory / f"round-{index}.jpg" for index in range(len(backgrounds))]
    for background, path in zip(backgrounds, paths, strict=True):
        image = cv2.resize(read_image(background, color=True), _IMAGE_SIZE, interpolation=cv2.INTER_AREA)
        if image.ndim == 2:
            image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
        if rng.random() < _BLUR_PROBABILITY:
            image = cv2.blur(image, (61, 61))
        for _ in range(rng.integers(2, 5)):
            _draw_distractor_group(image, rng)
        write_image(path, image)
    return paths


def _draw_distractor_group(image: np.ndarray, rng: np.random.Generator) -> None:
    """Draw similar round shapes on `image` in place, scattered or in a grid, like lamps, plates, wheels or fruit."""
    base_radius = np.exp(rng.uniform(*np.log(_RADIUS_RANGE)))
    color = rng.uniform(10, 240) * np.exp(rng.normal(0, 0.35, 3))
    rim_color = rng.uniform(0, 255) * np.exp(rng.normal(0, 0.4, 3))
    opacity, rim_width, shading = rng.choice((0, 0.5, 1, 1)), rng.uniform(0.08, 0.3), rng.uniform(0, 0.5)
    has_rim = not opacity or rng.random() < 0.4
    centers = rng.uniform(0, 1, (rng.integers(2, 10), 2)) * _IMAGE_SIZE
    if rng.random() < 0.4:
        centers = centers[0] + np.indices((4, 3)).reshape(2, -1).T * base_radius * rng.uniform(2.2, 4, 2)
    rows, columns = np.indices(image.shape[:2], np.float32)
    for x, y in centers:
        radii = base_radius * np.exp(rng.normal(0, 0.08, 2))
        dx, dy = (columns - x) / radii[0], (rows - y) / radii[1]
        is_near = (abs(dx) < 1.2) & (abs(dy) < 1.2)
        dx, dy = dx[is_near, None], dy[is_near, None]
        distances, pixels = np.hypot(dx, dy), image[is_near].astype(float)
        shaded_color = color * (1 + shading * (0.6 - np.hypot(dx + 0.3, dy + 0.4)))
        pixels += opacity * ((1 - distances) * base_radius + 0.5).clip(0, 1) * (shaded_color - pixels)
        if has_rim:
            pixels += ((rim_width / 2 - abs(distances - 0.95)) * base_radius + 0.5).clip(0, 1) * (rim_color - pixels)
        image[is_near] = pixels.clip(0, 255)
