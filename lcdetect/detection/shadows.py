"""Local illumination normalization. Feature responses scale with brightness, so dim faces need a gain."""

import cv2
import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.engine.levels import to_read_only
from lcdetect.io.images import to_gray

_TARGET_BRIGHTNESS = 110  # Gray levels above black. Regions at least this bright have gain 1.
_MAX_GAIN = 4
_GAIN_FRACTION_BITS = 6
_MIN_CELL_PIXELS = 8
_MAX_CELLS_PER_AXIS = 75  # Of a square image. With more, the eyes of a large face would be treated as shadows.
_BLUR_SIGMA_CELLS = 3.0


def brighten_shadows(pixels: np.ndarray) -> np.ndarray:
    """Subtract the darkest gray level, and amplify each region according to its smoothed local maximum.

    Parameters
    ----------
    pixels : ndarray of shape (height, width) or (height, width, 3), uint8

    Returns
    -------
    ndarray
        A new image of the same shape and dtype, with less haze and brighter shadows.
    """
    gray = to_gray(pixels)
    size = gray.shape[::-1]
    black_level = int(gray.min())
    cell_size = max(_MIN_CELL_PIXELS, gray.size**0.5 / _MAX_CELLS_PER_AXIS)
    cells = cv2.resize(gray, [max(round(length / cell_size), 1) for length in size], interpolation=cv2.INTER_AREA)
    local_maxima = cv2.dilate(cells, np.ones((3, 3), np.uint8)).astype(np.float32)
    illumination = cv2.GaussianBlur(local_maxima, (0, 0), _BLUR_SIGMA_CELLS) - black_level
    gains = _TARGET_BRIGHTNESS / illumination.clip(_TARGET_BRIGHTNESS / _MAX_GAIN, _TARGET_BRIGHTNESS)
    buffer = cv2.resize(np.rint((gains - 1) * (1 << _GAIN_FRACTION_BITS)).astype(np.uint8), size)
    if pixels.ndim == 3:
        buffer = cv2.cvtColor(buffer, cv2.COLOR_GRAY2BGR)
    _apply_gains(to_read_only(pixels.ravel()), black_level, buffer.ravel())
    return buffer


@kernel
def _apply_gains(values: np.ndarray, black_level: int, extra_gains: np.ndarray) -> None:
    """Compute `(values - black_level) * gain`, saturated to 0..255.

    Parameters
    ----------
    values : ndarray of shape (N,), uint8
    black_level : int
    extra_gains : ndarray of shape (N,), uint8
        On entry, gain - 1 in fixed point with _GAIN_FRACTION_BITS. Overwritten with the result.
    """
    for index in range(len(values)):
        level = np.uint16(max(np.int16(values[index] - black_level), np.int16(0)))
        extra_gains[index] = min(
            np.uint16(level + (np.uint16(level * extra_gains[index]) >> _GAIN_FRACTION_BITS)), np.uint16(255)
        )
