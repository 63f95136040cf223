"""Read and write OpenCV's .vec files of positive samples."""

import math
import struct

import numpy as np

from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike, read_bytes
from lcdetect.core.outputs import Output
from lcdetect.io.output_types import VEC_SAMPLES

MAX_VEC_BYTES = 2 << 30
_HEADER = struct.Struct("<iihh")  # Sample count, pixels per sample and two unused fields.


def read_vec(path: PathLike, size: tuple[int, int] | None = None) -> np.ndarray:
    """Read the samples of a .vec file.

    Parameters
    ----------
    path : path
    size : (int, int), optional
        Width and height of a sample in pixels. The file stores only their product; the default is a square.

    Returns
    -------
    uint8 ndarray of shape (samples, height, width)

    Raises
    ------
    DataError
        If the file is invalid, empty or truncated, or does not match `size`.
    """
    content = read_bytes(path, MAX_VEC_BYTES)
    pixel_count = _HEADER.unpack_from(content)[1] if len(content) >= _HEADER.size else 0
    # The header's sample count is unreliable. Each sample is one padding byte followed by int16 pixels.
    sample_count = (len(content) - _HEADER.size) // (1 + 2 * pixel_count) if pixel_count > 0 else 0
    if sample_count <= 0:
        raise DataError(f"{path}: not a .vec file, or one with no samples")
    if (len(content) - _HEADER.size) % (1 + 2 * pixel_count):
        raise DataError(f"{path}: truncated in sample {sample_count + 1}, or not a .vec file")
    if size is None and math.isqrt(pixel_count) ** 2 != pixel_count:
        raise DataError(f"{path}: its samples have {pixel_count} pixels and are not square; specify the window size")
    width, height = size or (math.isqrt(pixel_count),) * 2
    if width * height != pixel_count:
        raise DataError(
            f"{path}: its samples have {pixel_count} pixels, but the {width}x{height} window has {width * height}"
        )
    samples = np.ndarray((sample_count, pixel_count), "<i2", content, _HEADER.size + 1, (1 + 2 * pixel_count, 2))
    if samples.min() < 0 or samples.max() > 255:
        raise DataError(f"{path}: damaged: it contains pixel values outside 0..255")
    return samples.astype(np.uint8).reshape(sample_count, height, width)


def create_vec_output(path: PathLike, overwrite: bool = False) -> Output:
    """Return the `Output` for a .vec file at `path`."""
    return Output(path, VEC_SAMPLES, overwrite)


def write_vec(path: PathLike, samples: np.ndarray, overwrite: bool = False) -> None:
    """Write `samples`, uint8 of shape (samples, height, width), to `path`. See `Output` for `overwrite`."""
    sample_count, height, width = samples.shape
    body = b"".join(b"\0" + sample.astype("<i2").tobytes() for sample in samples)
    create_vec_output(path, overwrite).write(_HEADER.pack(sample_count, height * width, 0, 0) + body)
