"""Convert images of any bit depth to uint8, by bit shift or percentile contrast stretching."""

import numpy as np

from lcdetect.core.errors import DataError

_BIT_DEPTHS = (8, 10, 12, 14, 16, 32)  # Sensors store 10, 12 or 14 bits in 16-bit files.
_OUTLIER_PERCENT = 0.5  # Excludes hot pixels, highlights and timestamp overlays from the range.
_MAX_SAMPLE_COUNT = 1 << 18
_MAX_NORMALIZED_VALUE = 1.5  # A float image whose 99.5th percentile is below this has the range 0..1.
_MIN_GRAY_LEVELS = 32


def to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Convert `pixels`, of shape (height, width[, channels]), to uint8. A uint8 array is returned without a copy.

    Values are scaled from the smallest common bit depth that holds the 99.5th percentile, or from 0..1 for normalized
    floats. If that would leave fewer than 32 gray levels, the range between the 0.5th and 99.5th percentiles is
    stretched to 0..255 instead, except for integers that already fit 8 bits.

    Raises
    ------
    DataError
        If the dtype is not real-valued, or a value is not finite or is below -0.5.
    """
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "buif" or not np.isfinite(pixels.max()) or pixels.min() < -0.5:
        raise DataError(f"pixels must be finite, non-negative numbers (dtype {pixels.dtype})")
    stride = 1 + int((pixels.size / _MAX_SAMPLE_COUNT) ** 0.5)
    sample = pixels[::stride, ::stride].astype(np.float64)
    low, high = np.percentile(sample, [_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT])
    is_normalized = pixels.dtype.kind in "bf" and high < _MAX_NORMALIZED_VALUE
    step = 1 / 255 if is_normalized else 2 ** (next((bits for bits in _BIT_DEPTHS if high < 2**bits), 64) - 8)
    is_8_bit_integer = step == 1 and pixels.dtype.kind != "f"
    if 0 < high - low < _MIN_GRAY_LEVELS * step and not is_8_bit_integer:
        levels = np.rint((pixels - np.float32(low)) * np.float32(255 / (high - low)))
    else:
        levels = np.rint(pixels * np.float32(255)) if is_normalized else pixels // step
    return levels.clip(0, 255).astype(np.uint8)
