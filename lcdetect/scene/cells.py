"""A frame in *cells* of a few pixels: (3, rows, columns) of luma and chroma, as a video's decoder gives them."""

import math

import cv2
import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.engine.simd import load_scalar, store
from lcdetect.io.drawing import to_bgr
from lcdetect.io.video.planes import Pixels, YuvPlanes

BLACK = 16
NO_CHROMA = 128
_USUAL_CELLS = 400  # along the side of a square of the frame's area
_FROM_BGR = np.array(  # BT.601
    [(0.0979, 0.5041, 0.2568, BLACK), (0.4392, -0.291, -0.1482, NO_CHROMA), (-0.0714, -0.3678, 0.4392, NO_CHROMA)]
)


def halvings_for(size: tuple[int, int], smallest_face: float) -> int:
    """A face spans at least two cells."""
    wanted = math.ceil(math.log2(math.sqrt(size[0] * size[1]) / _USUAL_CELLS))
    return max(1, min(wanted, round(math.log2(smallest_face / 2))))


def halved(pixels: np.ndarray, times: int = 1) -> np.ndarray:
    for _ in range(times):
        rows, columns = max(1, pixels.shape[0] // 2), max(1, pixels.shape[1] // 2)
        pixels = cv2.resize(pixels[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
    return pixels


def cells_of(pixels: Pixels, halvings: int) -> np.ndarray:
    if not isinstance(pixels, YuvPlanes):
        return np.array(cv2.split(cv2.transform(to_bgr(halved(pixels, halvings)), _FROM_BGR)))
    cells = _from_planes(*pixels.plane_arrays, pixels.shape[1] // 2)
    return cells if halvings == 1 else np.array([halved(plane, halvings - 1) for plane in cells])


@kernel
def _from_planes(luma: np.ndarray, blue: np.ndarray, red: np.ndarray, columns: int) -> np.ndarray:
    cells = np.empty((3, len(luma) // 2, columns), np.uint8)
    for row in range(len(luma) // 2):
        upper, lower, target = luma[2 * row], luma[2 * row + 1], cells[0, row]
        for column in range(columns):
            left, right = 2 * column, 2 * column + 1
            store(
                target,
                column,
                (
                    load_scalar(upper, left)
                    + load_scalar(upper, right)
                    + load_scalar(lower, left)
                    + load_scalar(lower, right)
                    + 2
                )
                >> 2,
            )
        for plane, chroma in enumerate((blue[row], red[row]), 1):
            target = cells[plane, row]
            for column in range(columns):
                store(target, column, load_scalar(chroma, column))
    return cells


def as_bgr(cells: np.ndarray) -> np.ndarray:
    return cv2.transform(cv2.merge(list(cells)), np.linalg.inv(np.vstack([_FROM_BGR, (0, 0, 0, 1)]))[:3])
