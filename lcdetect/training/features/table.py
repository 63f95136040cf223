"""The columns of a precomputed feature matrix as a feature space, quantized once into equal-frequency bins."""

from dataclasses import dataclass

import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.core.threads import map_threaded
from lcdetect.training.features.space import BIN_COUNT, BinnedFeatures

_VALUES_PER_TASK = 1 << 17


@kernel
def _fill_quantile_bins(values: np.ndarray, sorted_values: np.ndarray, edges: np.ndarray, bins: np.ndarray) -> None:
    """Choose each feature's bin edges, and quantize its values.

    A feature with at most BIN_COUNT distinct values gets one bin for each.

    Parameters
    ----------
    values, sorted_values : float32 ndarray of shape (features, samples)
    edges : float64 ndarray of shape (features, BIN_COUNT)
        Filled with infinity. Output: each bin's exclusive upper bound, midway between two consecutive values.
    bins : uint8 ndarray of shape (features, samples)
        Output.
    """
    feature_count, sample_count = values.shape
    for feature in range(feature_count):
        row, row_edges = sorted_values[feature], edges[feature]
        remaining_gaps = 0
        for sample in range(1, sample_count):
            remaining_gaps += row[sample - 1] < row[sample]
        bin_start = 0
        remaining_bins = BIN_COUNT
        for sample in range(1, sample_count):
            if row[sample - 1] < row[sample]:
                is_full = (sample - bin_start) * remaining_bins >= sample_count - bin_start
                if is_full or remaining_gaps < remaining_bins:
                    row_edges[BIN_COUNT - remaining_bins] = (np.float64(row[sample - 1]) + np.float64(row[sample])) / 2
                    bin_start = sample
                    remaining_bins -= 1
                remaining_gaps -= 1
        # A branchless binary search. The inner loop runs over the samples, so that its loads are independent.
        row_values, row_bins = values[feature], bins[feature]
        row_bins[:] = 0
        step = BIN_COUNT // 2
        while step:
            for sample in range(sample_count):
                row_bins[sample] += step * (row_values[sample] >= row_edges[np.uint64(row_bins[sample] + step - 1)])
            step //= 2


def quantize_table(table: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Quantize each row of `table`, finite float32 of shape (features, samples), into at most BIN_COUNT bins.

    Returns
    -------
    bins : uint8 ndarray of shape (features, samples)
    edges : float64 ndarray of shape (features, BIN_COUNT)
        Each bin's exclusive upper bound. It is infinite for the last bin and for unused ones.
    """
    bins = np.empty(table.shape, np.uint8)
    edges = np.full((len(table), BIN_COUNT), np.inf)
    batch_size = max(1, _VALUES_PER_TASK // table.shape[1])

    def quantize_batch(start: int) -> None:
        rows = slice(start, start + batch_size)
        values = np.array(table[rows], order="C")
        _fill_quantile_bins(values, np.sort(values), edges[rows], bins[rows])

    map_threaded(quantize_batch, range(0, len(table), batch_size), threads)
    return bins, edges


@dataclass(frozen=True)
class TableFeatureSpace:
    """The `FeatureSpace` of the `feature_count` rows of a table of shape (features, samples).

    A feature is a row index. For the split search, the table must hold the bins of `quantize_table`.
    """

    feature_count: int
    is_categorical = False

    def sample_features(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw `count` distinct row indices, or all if there are fewer, in ascending order."""
        if count >= self.feature_count:
            return np.arange(self.feature_count)[:, None]
        return np.sort(rng.choice(self.feature_count, count, replace=False))[:, None]

    def perturb_features(self, rng: np.random.Generator, features: np.ndarray) -> np.ndarray:
        """Return `features` unchanged, since rows have no neighbors."""
        return features

    def compute_bins(self, feature_data: np.ndarray, features: np.ndarray) -> BinnedFeatures:
        """Return the rows `features` of `feature_data`, which are already bin indices."""
        return BinnedFeatures(
            self.compute_values(feature_data, features), np.zeros(len(features)), np.ones(len(features))
        )

    def compute_values(self, feature_data: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the rows `features` of `feature_data`."""
        return feature_data[features[:, 0]]
