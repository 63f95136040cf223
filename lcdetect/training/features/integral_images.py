"""Haar-like and LBP features of training samples, evaluated on integral images (summed-area tables).

Samples are interleaved in *packs* of 16, so one SIMD load reads the same corner of 16 integral images.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.core.threads import map_threaded
from lcdetect.engine.haar.features import (
    LANES,
    WindowBatch,
    compute_contrast_gain,
    compute_haar_value,
    compute_lbp_code,
)
from lcdetect.engine.haar.integral import (
    PLANE_COUNT,
    TILTED_PLANE,
    IntegralImageOptions,
    compute_contrast_corners,
    compute_corner_indices,
    fill_integral_images,
)
from lcdetect.engine.levels import ceil_div
from lcdetect.engine.simd import cast, load, maximum, minimum, splat, store, transpose
from lcdetect.engine.tiles import allocate_aligned, compute_row_stride
from lcdetect.model.families import Features
from lcdetect.training.features.haar_pool import FeaturePool
from lcdetect.training.features.space import BIN_COUNT, BinnedFeatures

_BIN_RANGE_SIGMAS = 2.5  # The bins cover the mean plus or minus this many standard deviations.
_MAX_STATISTICS_PACKS = 8  # packs from which a feature's mean and variance are estimated
_MIN_VARIANCE = 1e-10
_PACKS_PER_TASK = 64
_MAX_INTEGRAL_IMAGE_BYTES = 600 << 20  # for all samples of one stage


class PackedIntegralImages(NamedTuple):
    """The integral images of training samples, with one sample per SIMD lane.

    Attributes
    ----------
    integral_images : int32 ndarray of shape (packs, planes, height + 1, width + 1, 16)
        The upright plane, followed by the tilted plane if the pool needs it.
    gains : float32 ndarray of shape (packs, 16)
        Variance normalization factors, ``1 / (area * standard deviation)``.
    """

    integral_images: np.ndarray
    gains: np.ndarray


@kernel
def _fill_packs(
    samples: np.ndarray, start: int, stop: int, packs: PackedIntegralImages, contrast_offsets: np.ndarray
) -> None:
    """Compute the integral images and gains of the packs in ``range(start, stop)``.

    A pack's samples are stacked vertically into one image, whose integral image is then transposed into lanes.

    Parameters
    ----------
    samples : uint8 ndarray of shape (samples, height, width)
        The last sample is repeated to fill the last pack.
    start, stop : int
    packs : PackedIntegralImages
        Output.
    contrast_offsets : integer ndarray
        Flat offsets of the corners of the rectangle over which the variance is measured.
    """
    sample_count, height, width = samples.shape
    plane_count = packs.integral_images.shape[1]
    stride = (width + LANES) // LANES * LANES
    tile = np.zeros((LANES * height + 2, stride), np.uint8)
    integrals = np.zeros((2 * PLANE_COUNT, LANES * height + 2, stride), np.int32)
    transposed = np.empty((2 * PLANE_COUNT, height + 1, stride, LANES), np.int32)
    options = IntegralImageOptions(has_tilted=plane_count > TILTED_PLANE, has_moments=True, is_deinterleaved=False)
    sample_offsets = np.arange(LANES) * height * stride
    for pack in range(start, stop):
        for lane in range(LANES):
            sample = samples[min(pack * LANES + lane, sample_count - 1)]
            for y in range(height):
                for x in range(width):
                    tile[1 + lane * height + y, x] = sample[y, x]
        fill_integral_images(tile, width, LANES * height, integrals[:PLANE_COUNT], integrals[PLANE_COUNT:], options)
        for plane in range(2 * PLANE_COUNT):
            for offset in range(0, (height + 1) * stride, LANES):
                target_offset = (plane * (height + 1) * stride + offset) * LANES
                transpose(integrals, plane * integrals[0].size + offset, sample_offsets, transposed, target_offset)
        gain = compute_contrast_gain(
            WindowBatch(transposed, PLANE_COUNT * transposed[0].size, contrast_offsets), (width - 2) * (height - 2)
        )
        store(packs.gains, pack * LANES, gain)
        for row in range(plane_count * (height + 1)):
            for x in range(width + 1):
                corner = (pack * plane_count * (height + 1) + row) * (width + 1) + x
                store(packs.integral_images, corner * LANES, load(transposed, (row * stride + x) * LANES, LANES))


@kernel
def _compute_corner_offsets(coefficients: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Compute the flat offsets of features' rectangle corners within a pack.

    Parameters
    ----------
    coefficients : int32 ndarray of shape (prototypes, 5, corners)
        The constant term, and the coefficients of x, y, cell width and cell height.
    features : int64 ndarray of shape (features, 5)

    Returns
    -------
    int32 ndarray of shape (features, corners)
    """
    offsets = np.empty((len(features), coefficients.shape[2]), np.int32)
    for feature in range(len(features)):
        prototype_coefficients = coefficients[features[feature, 0]]
        for corner in range(coefficients.shape[2]):
            offset = prototype_coefficients[0, corner]
            for column in range(1, features.shape[1]):
                offset += prototype_coefficients[column, corner] * features[feature, column]
            offsets[feature, corner] = offset
    return offsets


@inline_kernel
def _evaluate_haar_on_pack(
    packs: PackedIntegralImages, pack: int, offsets: np.ndarray, weights: np.ndarray, feature: int
) -> Any:
    """Return a 16-lane vector of the normalized values on `pack` of row `feature` of `offsets` and `weights`."""
    windows = WindowBatch(packs.integral_images, pack * packs.integral_images[0].size, offsets)
    rectangle_stop = 3 * feature + 2 + (weights[feature, 2] != 0)
    return compute_haar_value(windows, weights, 3 * feature, rectangle_stop, load(packs.gains, pack * LANES, LANES))


@kernel
def _compute_haar_values(packs: PackedIntegralImages, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Evaluate variance-normalized Haar features on all samples.

    Parameters
    ----------
    packs : PackedIntegralImages
    offsets : int32 ndarray of shape (features, corners)
    weights : float32 ndarray of shape (features, 3)

    Returns
    -------
    float32 ndarray of shape (features, 16 * packs)
    """
    values = np.empty((len(offsets), packs.gains.size), np.float32)
    for pack in range(len(packs.gains)):
        for feature in range(len(offsets)):
            store(
                values,
                feature * values.shape[1] + pack * LANES,
                _evaluate_haar_on_pack(packs, pack, offsets, weights, feature),
            )
    return values


@kernel
def _compute_haar_bins(
    packs: PackedIntegralImages, offsets: np.ndarray, weights: np.ndarray, bins: np.ndarray
) -> BinnedFeatures:
    """Evaluate Haar features, and quantize each into uniform bins centered on its estimated mean.

    Parameters
    ----------
    packs : PackedIntegralImages
    offsets : int32 ndarray of shape (features, corners)
    weights : float32 ndarray of shape (features, 3)
    bins : uint8 ndarray of shape (features, >= 16 * packs)
        Output, which is also returned in the result.
    """
    pack_count = len(packs.gains)
    probe_count = min(pack_count, _MAX_STATISTICS_PACKS)
    starts = np.empty(len(offsets), np.float32)
    widths = np.empty(len(offsets), np.float32)
    scales = np.empty(len(offsets), np.float32)
    moments = np.empty((2, LANES), np.float32)
    for feature in range(len(offsets)):
        sums = splat(np.float32(0), LANES)
        squared_sums = splat(np.float32(0), LANES)
        for probe in range(probe_count):
            value = _evaluate_haar_on_pack(packs, probe * pack_count // probe_count, offsets, weights, feature)
            sums += value
            squared_sums += value * value
        store(moments, 0, sums)
        store(moments, LANES, squared_sums)
        mean = moments[0].sum() / (probe_count * LANES)
        half_range = _BIN_RANGE_SIGMAS * np.sqrt(
            max(moments[1].sum() / (probe_count * LANES) - mean * mean, _MIN_VARIANCE)
        )
        starts[feature] = mean - half_range
        widths[feature] = 2 * half_range / BIN_COUNT
        scales[feature] = BIN_COUNT / (2 * half_range)
    for pack in range(pack_count):
        for feature in range(len(offsets)):
            bin_position = (_evaluate_haar_on_pack(packs, pack, offsets, weights, feature) - starts[feature]) * scales[
                feature
            ]
            clipped = cast(minimum(maximum(bin_position, 0), BIN_COUNT - 1), np.int32)
            store(bins, feature * bins.shape[1] + pack * LANES, cast(clipped, np.uint8))
    return BinnedFeatures(bins, starts, widths)


@kernel
def _compute_lbp_codes(packs: PackedIntegralImages, offsets: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Compute the 8-bit codes of multi-block LBP features on all samples.

    Parameters
    ----------
    packs : PackedIntegralImages
    offsets : int32 ndarray of shape (features, corners)
    codes : uint8 ndarray of shape (features, >= 16 * packs)
        Output, which is also returned.
    """
    for pack in range(len(packs.gains)):
        windows = WindowBatch(packs.integral_images, pack * packs.integral_images[0].size, offsets)
        for feature in range(len(offsets)):
            store(codes, feature * codes.shape[1] + pack * LANES, compute_lbp_code(windows, feature))
    return codes


def pack_integral_images(samples: np.ndarray, has_tilted: bool, threads: int) -> PackedIntegralImages:
    """Compute the integral images and gains of `samples`, uint8 of shape (samples, height, width)."""
    sample_count, height, width = samples.shape
    pack_count = ceil_div(sample_count, LANES)
    packs = PackedIntegralImages(
        allocate_aligned((pack_count, 2 if has_tilted else 1, height + 1, width + 1, LANES), np.int32),
        allocate_aligned((pack_count, LANES), np.float32),
    )
    planes, ys, xs = compute_contrast_corners((width, height))
    stride = (width + LANES) // LANES * LANES
    contrast_offsets = ((planes * (height + 1) + ys) * stride + xs) * LANES

    def fill_batch(start: int) -> None:
        _fill_packs(samples, start, min(start + _PACKS_PER_TASK, pack_count), packs, contrast_offsets)

    map_threaded(fill_batch, range(0, pack_count, _PACKS_PER_TASK), threads)
    return packs


def evaluate_haar_features(packs: PackedIntegralImages, features: Features) -> np.ndarray:
    """Return the values of Haar `features`, which must lie inside the samples, as float32 (features, >= samples)."""
    offsets = _compute_pack_offsets(features, *packs.integral_images.shape[2:4])
    return _compute_haar_values(packs, np.ascontiguousarray(offsets, np.int32), features.weights)


def _compute_pack_offsets(features: Features, rows: int, columns: int) -> np.ndarray:
    """Return the flat (features, corners) offsets within a pack whose planes have `rows` and `columns`."""
    planes, ys, xs = compute_corner_indices(features)
    return ((planes * rows + ys) * columns + xs) * LANES


class _IntegralImageSpace(FeaturePool):
    """Base class of the feature spaces that are evaluated on integral images."""

    def get_max_samples(self) -> int:
        """Return the number of samples per class whose integral images fit in the memory limit."""
        return _MAX_INTEGRAL_IMAGE_BYTES // (2 * np.dtype(np.int32).itemsize * int(np.prod(self._integral_image_shape)))

    @property
    def _integral_image_shape(self) -> tuple[int, int, int]:
        """The shape (planes, rows, columns) of one sample's integral images."""
        width, height = self.size
        return 2 if self.has_tilted else 1, height + 1, width + 1

    def extract_features(self, samples: np.ndarray, threads: int) -> PackedIntegralImages:
        """Compute the integral images and gains of `samples`, uint8 of shape (samples, height, width)."""
        return pack_integral_images(samples, self.has_tilted, threads)

    @cached_property
    def _offset_coefficients(self) -> np.ndarray:
        """The coefficients for `_compute_corner_offsets`, of shape (prototypes, 5, corners).

        A corner's offset is affine in the feature's x, y, cell width and cell height, so finite differences give them.
        """
        probes = np.vstack([np.ones(4, int), 1 + np.eye(4, dtype=int)])
        features = np.array([(prototype, *probe) for prototype in range(len(self.weights)) for probe in probes])
        offsets = _compute_pack_offsets(self.to_model_features(features), *self._integral_image_shape[1:])
        offsets = offsets.reshape(len(self.weights), len(probes), -1)
        slopes = offsets[:, 1:] - offsets[:, :1]
        return np.concatenate([offsets[:, :1] - slopes.sum(axis=1, keepdims=True), slopes], axis=1).astype(np.int32)

    def _compute_offsets(self, features: np.ndarray) -> np.ndarray:
        """Return the flat corner offsets of `features` within a pack, as int32 (features, corners)."""
        return _compute_corner_offsets(self._offset_coefficients, np.ascontiguousarray(features, np.int64))


def _allocate_bins(packs: PackedIntegralImages, features: np.ndarray) -> np.ndarray:
    """Allocate a uint8 array with a row per feature and a column per sample, padded for SIMD."""
    return np.empty((len(features), compute_row_stride(packs.gains.size)), np.uint8)


class HaarFeatureSpace(_IntegralImageSpace):
    """The `WindowFeatureSpace` of Haar-like features. See `FeaturePool` for the parameters."""

    is_categorical = False

    def compute_bins(self, feature_data: PackedIntegralImages, features: np.ndarray) -> BinnedFeatures:
        """Quantize the values of `features` on `feature_data`, with a bin range estimated per feature."""
        return _compute_haar_bins(
            feature_data,
            self._compute_offsets(features),
            self.weights[features[:, 0]],
            _allocate_bins(feature_data, features),
        )

    def compute_values(self, feature_data: PackedIntegralImages, features: np.ndarray) -> np.ndarray:
        """Return the values of `features` on `feature_data`, as float32 (features, >= samples)."""
        return _compute_haar_values(feature_data, self._compute_offsets(features), self.weights[features[:, 0]])


class LbpFeatureSpace(_IntegralImageSpace):
    """The `WindowFeatureSpace` of multi-block local binary patterns (Liao et al., 2007) in a patch of `size`."""

    is_categorical = True

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__("lbp", size)

    def compute_bins(self, feature_data: PackedIntegralImages, features: np.ndarray) -> BinnedFeatures:
        """Return the codes of `features` on `feature_data`, which are already bin indices."""
        return BinnedFeatures(
            self.compute_values(feature_data, features), np.zeros(len(features)), np.ones(len(features))
        )

    def compute_values(self, feature_data: PackedIntegralImages, features: np.ndarray) -> np.ndarray:
        """Return the codes of `features` on `feature_data`, as uint8 (features, >= samples)."""
        return _compute_lbp_codes(feature_data, self._compute_offsets(features), _allocate_bins(feature_data, features))
