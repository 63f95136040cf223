"""Channel features: single pixels of a window's feature channels, as in ACF, and differences of two such pixels."""

from collections.abc import Sequence

import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.core.threads import map_threaded
from lcdetect.engine.channels.planes import FIRST_POOLED, GRAY, HIGH_PASS, ZERO_CHANNEL
from lcdetect.engine.channels.registry import CHANNEL_CONFIGS, ChannelPlanes, fill_channels
from lcdetect.engine.simd import load_scalar, store
from lcdetect.model.families import CHANNEL_COUNT, FeatureFamily, Features
from lcdetect.training.features.pairs import PixelPairSpace, allocate_pixel_table

_SAMPLES_PER_TASK = 4096
_MAX_SAMPLES = 300_000
_REFERENCE_SIZE_CELLS = 32  # Grid steps are multiplied by the patch size over this, rounded.
# In pixels, for the unsmoothed, smoothed and pooled channels:
_GRID_STEPS = (1, 2, 3)
_FILTER_RADII = (1, 3, 5)  # radius of the gray pixels on which a channel pixel depends
_PAIR_PROBABILITY = 0.8
_CROSS_CHANNEL_PROBABILITY = 0.25
_NEARBY_PROBABILITY = 0.5
_NEARBY_SIGMA_DIVISOR = 10  # A nearby pixel's offset has the standard deviation patch size / this.
_PERTURBATION_PROBABILITY = 0.7


@kernel
def _gather_pixels(
    samples: np.ndarray, sample_range: tuple[int, int], planes: ChannelPlanes, offsets: np.ndarray, table: np.ndarray
) -> None:
    """Compute the channels of patches with the detector's kernel, and copy selected pixels into a table.

    The patches are packed into a tile as a mosaic, so that one call computes the channels of many.

    Parameters
    ----------
    samples : uint8 ndarray of shape (samples, height, width)
    sample_range : tuple of int
        Start and stop indices of the samples to process.
    planes : ChannelPlanes
        Scratch buffers.
    offsets : integer ndarray of shape (pixels,)
        Flat offsets into ``planes.channels``, relative to a patch's top-left corner.
    table : uint8 ndarray of shape (pixels, >= samples)
        Output.
    """
    _, height, width = samples.shape
    tile_rows, stride = planes.tile.shape
    cell_size = stride // planes.channels.shape[2]
    patches_per_row = stride // width
    patch_offsets = np.empty(patches_per_row * (tile_rows // height), np.int64)
    for start in range(sample_range[0], sample_range[1], len(patch_offsets)):
        count = min(len(patch_offsets), sample_range[1] - start)
        for index in range(count):
            top, left = index // patches_per_row * height, index % patches_per_row * width
            patch_offsets[index] = (top * planes.channels.shape[2] + left) // cell_size
            for y in range(height):
                source_offset = ((start + index) * height + y) * width
                for x in range(width):
                    store(planes.tile, (top + y) * stride + left + x, load_scalar(samples, source_offset + x))
        fill_channels(planes, patches_per_row * width, (count + patches_per_row - 1) // patches_per_row * height)
        for pixel in range(len(offsets)):
            offset = offsets[pixel]
            table_offset = pixel * table.shape[1] + start
            for index in range(count):
                store(
                    table,
                    table_offset + index,
                    load_scalar(planes.channels, load_scalar(patch_offsets, index) + offset),
                )


class ChannelFeatureSpace(PixelPairSpace):
    """The `WindowFeatureSpace` of channel pixels and their differences.

    Each channel is sampled on a regular grid, which is coarser for smoother channels and larger patches.

    Parameters
    ----------
    family : FeatureFamily
    size : tuple of int
        Width and height of the patch, in pixels.
    use_pairs : bool
        If False, every feature is a single pixel.
    exclude_border : bool
        Whether to omit pixels whose filter support extends beyond the patch.
    """

    def __init__(
        self, family: FeatureFamily, size: tuple[int, int], use_pairs: bool = True, exclude_border: bool = False
    ) -> None:
        self.size = size
        self._family = family
        self._channel_config = CHANNEL_CONFIGS[family.name]
        self._pair_probability = _PAIR_PROBABILITY if use_pairs else 0
        cell_size = family.cell_size
        step_multiplier = max(1, round(np.sqrt(size[0] * size[1]) / cell_size / _REFERENCE_SIZE_CELLS))
        steps = step_multiplier * _expand_to_channels(_GRID_STEPS if cell_size == 1 else (1, 1, 1))
        spans = np.array(size) // cell_size - 1
        insets = np.minimum(
            -(-_expand_to_channels(_FILTER_RADII if exclude_border else (0, 0, 0))[:, None] // cell_size), spans // 2
        )
        step_counts, remainders = np.divmod(spans - 2 * insets, steps[:, None])
        self._grid_steps = cell_size * steps
        self._grid_sizes = step_counts + 1  # (channels, 2): columns, rows
        self._grid_origins = cell_size * (insets + remainders // 2)
        pixel_counts = self._grid_sizes.prod(axis=1)
        self._first_pixels = 1 + np.cumsum(pixel_counts) - pixel_counts
        self._channels = np.concatenate([[ZERO_CHANNEL], np.repeat(np.arange(CHANNEL_COUNT), pixel_counts)])
        channels = self._channels[1:]
        rows, columns = np.divmod(
            np.arange(1, len(self._channels)) - self._first_pixels[channels], self._grid_sizes[channels, 0]
        )
        positions = np.column_stack([columns, rows]) * self._grid_steps[channels, None] + self._grid_origins[channels]
        self._positions = np.vstack([(0, 0), positions])

    def get_max_samples(self) -> int:
        """Return the default limit on the number of samples per class."""
        return _MAX_SAMPLES

    def extract_features(self, samples: np.ndarray, threads: int) -> np.ndarray:
        """Return the channel pixels of `samples` as a uint8 table of shape (pixels, >= samples)."""
        table = allocate_pixel_table(len(self._channels), len(samples))
        layout = self._channel_config.create_layout(self.size)
        offsets = layout.compute_offsets(self._channels, self._positions)

        def gather_batch(start: int) -> None:
            sample_range = (start, min(start + _SAMPLES_PER_TASK, len(samples)))
            _gather_pixels(samples, sample_range, self._channel_config.planes_type.allocate(layout), offsets, table)

        map_threaded(gather_batch, range(0, len(samples), _SAMPLES_PER_TASK), threads)
        return table

    def sample_features(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw `count` pairs of pixel indices.

        Most pairs use one channel. In half of them the second pixel is near the first; otherwise it is uniform.
        """
        first_pixels = rng.integers(1, len(self._channels), count)
        is_cross_channel = (rng.random(count) < _CROSS_CHANNEL_PROBABILITY) & (self._channels[first_pixels] > GRAY)
        channels = np.where(
            is_cross_channel, rng.integers(GRAY + 1, CHANNEL_COUNT, count), self._channels[first_pixels]
        )
        nearby_positions = self._positions[first_pixels] + rng.normal(
            0, max(self.size) / _NEARBY_SIGMA_DIVISOR, (count, 2)
        )
        positions = np.where(
            rng.random((count, 1)) < _NEARBY_PROBABILITY, nearby_positions, rng.random((count, 2)) * self.size
        )
        second_pixels = np.where(
            rng.random(count) < self._pair_probability, self._find_nearest_pixels(channels, positions), 0
        )
        return np.stack([first_pixels, second_pixels], axis=1)

    def perturb_features(self, rng: np.random.Generator, features: np.ndarray) -> np.ndarray:
        """Shift most pixels of `features` by about one grid step within their channels. Pixel 0 is unchanged."""
        pixels = features.ravel()
        channels = np.minimum(self._channels[pixels], CHANNEL_COUNT - 1)
        shifts = rng.normal(0, 1, (len(pixels), 2)) * self._grid_steps[channels, None]
        shifts = np.where(rng.random((len(pixels), 1)) < _PERTURBATION_PROBABILITY, shifts, 0)
        perturbed = self._find_nearest_pixels(channels, self._positions[pixels] + shifts).reshape(features.shape)
        return np.where(features > 0, perturbed, 0)

    def _find_nearest_pixels(self, channels: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the index of the grid pixel nearest to each (x, y) in `positions`, in the corresponding channel."""
        grid_positions = np.rint((positions - self._grid_origins[channels]) / self._grid_steps[channels, None]).astype(
            np.int64
        )
        columns, rows = np.clip(grid_positions, 0, self._grid_sizes[channels] - 1).T
        return self._first_pixels[channels] + rows * self._grid_sizes[channels, 0] + columns

    def to_model_features(self, features: np.ndarray) -> Features:
        """Convert each of `features` to one-cell rectangles with the weights +1 and -1."""
        is_used = features > 0
        rects = np.zeros((len(features), 3, 4))
        rects[:, :2, :2] = self._positions[features]
        rects[:, :2, 2:] = self._family.cell_size
        third_rectangle_padding = ((0, 0), (0, 1))
        weights = np.pad(np.where(is_used, (1, -1), 0), third_rectangle_padding)
        channels = np.pad(np.where(is_used, self._channels[features], 0), third_rectangle_padding)
        return Features(np.full(len(features), self._family.feature_types[0]), rects, weights, channels)


def _expand_to_channels(group_values: Sequence[int]) -> np.ndarray:
    """Expand three values, for the unsmoothed, smoothed and pooled channels, to one value per channel."""
    return np.repeat(group_values, [GRAY - HIGH_PASS, FIRST_POOLED - GRAY, CHANNEL_COUNT - FIRST_POOLED])
