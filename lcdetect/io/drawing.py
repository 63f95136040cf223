"""Draw boxes, captions and contact sheets. Boxes are (x, y, width, height) in pixels, and colors are BGR."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from lcdetect.core.detections import Detections

FACE_COLOR = (60, 230, 60)
WINDOW_COLOR = (0, 190, 255)
_MAX_CAPTION_COUNT = 60
_TILE_GAP_PIXELS = 2


def to_bgr(image: np.ndarray) -> np.ndarray:
    """Return a BGR copy of a grayscale or BGR `image`."""
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image.copy()


def draw_box(canvas: np.ndarray, box: Sequence[float] | np.ndarray, color: Sequence[int], thickness: int = 1) -> None:
    """Draw the outline of `box`, (x, y, w, h), on `canvas` in place, in BGR `color` and `thickness` pixels wide."""
    x, y, w, h = box
    cv2.rectangle(canvas, (round(x), round(y)), (round(x + w) - 1, round(y + h) - 1), color, thickness)


def draw_caption(canvas: np.ndarray, text: str, x: float, y: float, font_scale: float = 0.4) -> None:
    """Draw `text` on `canvas` in place, white on black, with its lower left corner at (`x`, `y`).

    The caption is shifted if it would cross the left, right or top border. `font_scale` is as in `cv2.putText`.
    """
    text = text.encode("utf-8", "replace").decode()  # OpenCV crashes on the surrogates of a non-UTF-8 file name.
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, font_scale, 1)
    x = max(0, min(round(x), canvas.shape[1] - width))
    y = max(round(y), height + 2)
    cv2.rectangle(canvas, (x, y - height - 2), (x + width, y), (0, 0, 0), cv2.FILLED)
    cv2.putText(canvas, text, (x, y - 2), cv2.FONT_HERSHEY_SIMPLEX, font_scale, (255, 255, 255), 1, cv2.LINE_AA)


def draw_detections(image: np.ndarray, detections: Detections) -> np.ndarray:
    """Return a BGR copy of `image` with the boxes of `detections` in green and their scan windows in amber.

    Windows and score captions are omitted if there are more than 60 detections and they have no class names.
    """
    canvas = to_bgr(image)
    thickness = 1 + min(canvas.shape[:2]) // 1000
    names = [""] * len(detections) if detections.classes is None else [f" {name}" for name in detections.classes]
    for (box, score, window), name in zip(detections[::-1], names[::-1], strict=True):
        if len(detections) <= _MAX_CAPTION_COUNT or name:
            draw_box(canvas, window, WINDOW_COLOR, thickness)
            draw_caption(canvas, f"{score:.2f}{name}", window[0], window[1] - 1, 0.33 * thickness)
        draw_box(canvas, box, FACE_COLOR, thickness)
    return canvas


def crop_image(image: np.ndarray, box: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return a copy of the pixels of `image` in `box`, (x, y, w, h) rounded to integers and at least 1x1.

    Pixels outside the image replicate its edge.
    """
    x, y, w, h = box
    rows = np.arange(round(y), max(round(y + h), round(y) + 1)).clip(0, image.shape[0] - 1)
    columns = np.arange(round(x), max(round(x + w), round(x) + 1)).clip(0, image.shape[1] - 1)
    return image[rows[:, None], columns]


def upscale_image(image: np.ndarray, factor: int) -> np.ndarray:
    """Enlarge `image` by `factor` with nearest-neighbor interpolation."""
    return image.repeat(factor, axis=0).repeat(factor, axis=1)


def create_contact_sheet(tiles: Sequence[np.ndarray] | np.ndarray, column_count: int | None = None) -> np.ndarray:
    """Arrange images in a row-major grid with white gaps.

    Parameters
    ----------
    tiles : sequence of uint8 ndarray of shape (height, width[, channels])
        At least one image, all of the same shape.
    column_count : int, optional
        Maximum number of columns. The default gives an aspect ratio of about 3:2.

    Returns
    -------
    uint8 ndarray of shape (sheet_height, sheet_width[, channels])
    """
    height, width = tiles[0].shape[:2]
    column_count = min(len(tiles), column_count or int(np.ceil(np.sqrt(1.5 * len(tiles) * height / width))))
    row_count = math.ceil(len(tiles) / column_count)
    gap = _TILE_GAP_PIXELS
    shape = (row_count * (height + gap) + gap, column_count * (width + gap) + gap, *tiles[0].shape[2:])
    sheet = np.full(shape, 255, np.uint8)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, column_count)
        y = gap + row * (height + gap)
        x = gap + column * (width + gap)
        sheet[y : y + height, x : x + width] = tile
    return sheet
