"""Hard negatives with overlaid text, like camera timestamps: digits and round letters resemble small heads."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from lcdetect.io.images import read_image, write_image

CHARACTERS = list("0123456789" * 2 + "00889:-/ ABCDEGOPQRSaegmo")
FONT_COUNT = 5  # OpenCV's Hershey fonts 0 to 4
WHITE = (255, 255, 255)
BLACK = (0, 0, 0)


def write_captioned_images(backgrounds: Sequence[Path], output_directory: Path) -> list[Path]:
    """Write a copy of each of `backgrounds`, with 3 to 8 lines of text, to `output_directory`. Return the paths."""
    rng = np.random.default_rng(0)
    paths = [output_directory / f"captioned-{index}.jpg" for index in range(len(backgrounds))]
    for background, path in zip(backgrounds, paths, strict=True):
        image = read_image(background, color=True)
        for _ in range(rng.integers(3, 9)):
            _draw_random_text(image, rng)
        write_image(path, image)
    return paths


def _draw_random_text(image: np.ndarray, rng: np.random.Generator) -> None:
    """Draw one line of random characters on `image` in place, sometimes with an outline in the inverse color."""
    text = "".join(rng.choice(CHARACTERS, rng.integers(3, 20)))
    height, width = image.shape[:2]
    text_arguments = (
        text,
        (int(rng.integers(width)), int(rng.integers(height))),
        int(rng.integers(FONT_COUNT)),
        rng.uniform(0.4, 1.6),
    )
    color = [WHITE, WHITE, WHITE, BLACK, tuple(rng.integers(0, 256, 3).tolist())][rng.integers(5)]
    thickness = int(rng.integers(1, 3))
    if rng.random() < 0.4:
        cv2.putText(image, *text_arguments, tuple(255 - value for value in color), thickness + 2, cv2.LINE_AA)
    cv2.putText(image, *text_arguments, color, thickness, cv2.LINE_AA)
