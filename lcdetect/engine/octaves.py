"""A mipmap: a gray image and its successive 2x reductions (octaves) in one array, which a kernel can index."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.engine.levels import Grid, to_read_only
from lcdetect.engine.resample import ROW_PADDING_BYTES, Raster, resample_tile


class Octaves(NamedTuple):
    """All octaves of an image, from full resolution down to a single pixel."""

    pixels: np.ndarray  # flat uint8, read-only
    layout: np.ndarray  # (octaves, 3) int64: start index in `pixels`, width and height

    def get_image(self, octave_index: int) -> np.ndarray:
        """Return a (height, width) uint8 view of an octave. An `octave_index` past the end gives the last one."""
        start, width, height = self.layout[min(octave_index, len(self.layout) - 1)].tolist()
        return self.pixels[start : start + width * height].reshape(height, width)


@kernel  # An inline kernel has no reference counting, so it must not return an array.
def get_raster(octaves: Octaves, octave_index: int) -> Raster:
    """Return an octave as a uint8 Raster, without copying. An `octave_index` past the end gives the last one."""
    row = min(octave_index, len(octaves.layout) - 1)
    return Raster(octaves.pixels, octaves.layout[row, 0], octaves.layout[row, 1], octaves.layout[row, 2])


@lru_cache(maxsize=16)
def _compute_layout(width: int, height: int) -> np.ndarray:
    """Return `Octaves.layout` for an image of `width` x `height` pixels. Odd sizes are rounded up when halved."""
    layout = [(0, width, height)]
    while width * height > 1:
        start = layout[-1][0] + width * height
        width, height = (width + 1) // 2, (height + 1) // 2
        layout.append((start, width, height))
    return np.array(layout, np.int64)


@kernel
def _fill_octaves(octaves: Octaves, writable_pixels: np.ndarray) -> None:
    """Fill each octave after the first by 2x downsampling. `writable_pixels` aliases the read-only `octaves.pixels`."""
    for octave_index in range(1, len(octaves.layout)):
        _, start, width, height = get_raster(octaves, octave_index - 1)
        previous = octaves.pixels[start : start + width * height].reshape(height, width)
        _, start, width, height = get_raster(octaves, octave_index)
        resample_tile(previous, (width, height), Grid(0, 0, width, height), writable_pixels[start:], width)


def build_octaves(image: np.ndarray) -> Octaves:
    """Build the gray octaves of a uint8 `image`, either (height, width) gray or (height, width, 3) BGR."""
    height, width = image.shape[:2]
    layout = _compute_layout(width, height)
    pixels = np.empty(layout[-1, 0] + 1 + ROW_PADDING_BYTES, np.uint8)
    gray = pixels[: width * height].reshape(height, width)
    if image.ndim == 3:
        cv2.cvtColor(image, cv2.COLOR_BGR2GRAY, gray)
    else:
        gray[:] = image
    octaves = Octaves(to_read_only(pixels), layout)
    _fill_octaves(octaves, pixels)
    return octaves
