"""Pixel difference features on a table of 7-bit pixels with shape (pixels, samples).

A feature is a pair of pixel indices (a, b), whose value is ``table[a] - table[b]``. Pixel 0 is always zero, so the
feature (a, 0) is the single pixel a.
"""

import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.engine.simd import cast, load, maximum, minimum, store
from lcdetect.engine.tiles import allocate_aligned, compute_row_stride
from lcdetect.training.features.space import BIN_COUNT, BinnedFeatures

_LANE_COUNT = 64
_BIN_WIDTH = 2  # The bins cover 0..127 for a single pixel, and -64..63 for a difference.


def allocate_pixel_table(pixel_count: int, sample_count: int) -> np.ndarray:
    """Allocate a uint8 table of shape (pixel_count, >= sample_count), with rows padded to full SIMD vectors."""
    return allocate_aligned((pixel_count, compute_row_stride(sample_count)), np.uint8)


@kernel
def _compute_pair_bins(table: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Quantize pixel differences.

    Parameters
    ----------
    table : uint8 ndarray of shape (pixels, stride)
    features : integer ndarray of shape (features, 2)

    Returns
    -------
    uint8 ndarray of shape (features, stride)
    """
    stride = table.shape[1]
    bins = np.empty((len(features), stride), np.uint8)
    for feature in range(len(features)):
        first_row = features[feature, 0] * stride
        second_row = features[feature, 1] * stride
        zero_bin = BIN_COUNT // 2 if second_row else 0
        for sample in range(0, stride, _LANE_COUNT):
            differences = load(table, first_row + sample, _LANE_COUNT) - load(table, second_row + sample, _LANE_COUNT)
            bin_indices = minimum(maximum((cast(differences, np.int8) >> 1) + zero_bin, 0), BIN_COUNT - 1)
            store(bins, feature * stride + sample, cast(bin_indices, np.uint8))
    return bins


class PixelPairSpace:
    """Base class of pixel difference feature spaces. Subclasses define the pixels, and how pairs are sampled."""

    is_categorical = False

    def compute_bins(self, feature_data: np.ndarray, features: np.ndarray) -> BinnedFeatures:
        """Quantize the values of `features` on the pixel table `feature_data` into fixed bins."""
        starts = np.where(features[:, 1], -_BIN_WIDTH * BIN_COUNT // 2, 0)
        return BinnedFeatures(_compute_pair_bins(feature_data, features), starts, np.full(len(features), _BIN_WIDTH))

    def compute_values(self, feature_data: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the values of `features` on the pixel table `feature_data`, as int8 (features, >= samples)."""
        return (feature_data[features[:, 0]] - feature_data[features[:, 1]]).view(np.int8)
