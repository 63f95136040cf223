"""The memory layout of a tile's channels. Values have 7 bits, so that the difference of two fits int8."""

from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel
from lcdetect.engine.levels import TileSize
from lcdetect.engine.simd import average, cast, load, maximum, minimum, store
from lcdetect.engine.tiles import compute_row_stride
from lcdetect.model.families import CHANNEL_COUNT, CHANNEL_PADDING

HIGH_PASS = 0  # (gray - local mean) / local contrast
GRAY = 1
GRADIENT_X = 2
GRADIENT_Y = 3
MAGNITUDE = 4
FIRST_ORIENTATION = 5  # six unsigned orientation bins, 30 degrees apart
FIRST_POOLED = 11  # magnitude and orientations again, with wider smoothing
ZERO_CHANNEL = CHANNEL_COUNT  # a plane of zeros, the second operand of a single-pixel feature
MAX_CHANNEL_VALUE = 127
MID_CHANNEL_VALUE = 64


class PlaneLayout(NamedTuple):
    """The dimensions of one channel plane."""

    cell_size: int  # level pixels per channel pixel, along each axis
    rows: int
    row_stride: int  # in bytes, a multiple of 64

    @classmethod
    def from_patch_size(cls, patch_size: tuple[int, int], cell_size: int, tile_size: TileSize) -> "PlaneLayout":
        """Return a layout for the patches of all windows in a tile, plus CHANNEL_PADDING at each edge.

        `patch_size` (width, height), `cell_size` and `tile_size` are in level pixels.
        """
        width, height = (
            (tile_length + patch_length + 2 * CHANNEL_PADDING) // cell_size
            for tile_length, patch_length in zip(tile_size, patch_size, strict=True)
        )
        return cls(cell_size, height | 1, compute_row_stride(width))

    def compute_offsets(self, channels: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Compute the flat offsets of channel pixels from the top left corner of a patch's padding.

        Parameters
        ----------
        channels : (...) ndarray of int
            Channel indices.
        positions : (..., 2) ndarray of int
            x and y in the patch, in level pixels.

        Returns
        -------
        (...) ndarray of int64
        """
        xs, ys = np.moveaxis((positions + CHANNEL_PADDING) // self.cell_size, -1, 0)
        return (channels.astype(np.int64) * self.rows + ys) * self.row_stride + xs


@inline_kernel
def store_channel(channels: np.ndarray, channel: int, index: int, value: Any) -> None:
    """Clip the int16 vector `value` to 0..127, and store it as uint8 from `channels[channel].flat[index]`."""
    plane_start = channel * channels.shape[1] * channels.shape[2]
    store(channels, plane_start + index, cast(maximum(minimum(value, MAX_CHANNEL_VALUE), 0), np.uint8))


@inline_kernel
def blur_121(before: Any, middle: Any, after: Any) -> Any:
    """Return (`before` + 2 * `middle` + `after`) / 4 for uint8 vectors, as two averages that each round up."""
    return average(average(before, after), middle)


@inline_kernel
def blur_horizontally(channels: np.ndarray, index: int, step: int) -> Any:
    """Return 64 uint8 pixels from `channels.flat[index]`, filtered by [1, 2, 1] / 4 with taps `step` pixels apart."""
    return blur_121(load(channels, index - step, 64), load(channels, index, 64), load(channels, index + step, 64))
