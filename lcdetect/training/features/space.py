"""The feature space interface, through which tree growing samples, bins and evaluates features."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from lcdetect.model.families import Features

BIN_COUNT = 64  # histogram bins of an ordered feature


class BinnedFeatures(NamedTuple):
    """Feature values quantized into uniform bins.

    Attributes
    ----------
    bins : uint8 ndarray of shape (features, >= samples)
        Bin indices, or the codes of categorical features. Columns beyond the samples are padding.
    starts, widths : ndarray of shape (features,)
        Bin b ends at the value ``start + (b + 1) * width``. The first and last bins include out-of-range values.
    """

    bins: np.ndarray
    starts: np.ndarray
    widths: np.ndarray


class FeatureSpace(Protocol):
    """The set of features that a tree may test.

    A feature is a row of integers that only its space interprets, so `features` is always an integer array of shape
    (features, feature_columns). `feature_data` holds the samples in a layout that the space chooses.
    """

    @property
    def is_categorical(self) -> bool:
        """Whether values are unordered codes, which are tested against a subset instead of a threshold."""

    def sample_features(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw up to `count` random features."""

    def perturb_features(self, rng: np.random.Generator, features: np.ndarray) -> np.ndarray:
        """Return random variants of `features`, slightly moved or resized, for the local search."""

    def compute_bins(self, feature_data: Any, features: np.ndarray) -> BinnedFeatures:
        """Evaluate `features` on all samples in `feature_data`, and quantize the values for the split search."""

    def compute_values(self, feature_data: Any, features: np.ndarray) -> np.ndarray:
        """Evaluate `features` exactly as the detector does, returning an array of shape (features, >= samples)."""


class WindowFeatureSpace(FeatureSpace, Protocol):
    """A feature space over the sliding window of a cascade.

    Attributes
    ----------
    size : tuple of int
        Width and height of the patch, in pixels.
    """

    size: tuple[int, int]

    def extract_features(self, samples: np.ndarray, threads: int) -> Any:
        """Convert patches into `feature_data`, in which a few SIMD operations evaluate one feature on many samples.

        Parameters
        ----------
        samples : uint8 ndarray of shape (samples, height, width)
            Grayscale patches, including the feature family's padding.
        threads : int
        """

    def get_max_samples(self) -> int:
        """Return the default limit on the number of samples per class in one stage."""

    def to_model_features(self, features: np.ndarray) -> Features:
        """Convert `features` to the rectangles, weights and channels that a `Cascade` stores."""
