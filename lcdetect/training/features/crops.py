"""Pixel difference features on the feature planes of a refiner's crops."""

import numpy as np

from lcdetect.engine.refiner.features import iter_feature_planes
from lcdetect.engine.refiner.planes import INTENSITY, MAGNITUDE
from lcdetect.model.refiner import (
    FINE_PLANE_COUNT,
    FIRST_CROP_FEATURE_INDEX,
    SIZE_FEATURE_INDEX,
    ZERO_FEATURE_INDEX,
    RefinerConfig,
)
from lcdetect.training.features.pairs import PixelPairSpace

_INTENSITY_PLANE_WEIGHT = 2  # sampling weight relative to other planes of the same size
# Columns have a triangular distribution, which favors the center and extends this many crop widths past each edge.
_TRIANGLE_PADDING = 0.15
_PAIR_PROBABILITY = 0.8
_CROSS_PLANE_PROBABILITY = 0.3  # for pairs that start in a gradient plane
_SAME_POSITION_PROBABILITY = 0.4  # for cross-plane pairs
_NEARBY_PROBABILITY = 0.6
_NEARBY_SIGMA_DIVISOR = 8  # A nearby pixel's offset has the standard deviation crop width / this.
_PERTURBATION_PROBABILITY = 0.7


class CropFeatureSpace(PixelPairSpace):
    """The `FeatureSpace` of a refiner.

    Parameters
    ----------
    config : RefinerConfig
        Defines the crops, and thus the pixels.
    use_size_feature : bool
        Whether trees may test the candidate's box size, which indicates how much detail the crop can have.
    """

    def __init__(self, config: RefinerConfig, use_size_feature: bool) -> None:
        self._use_size_feature = use_size_feature
        planes = list(iter_feature_planes(config))
        self._first_pixels = np.array([plane.first_feature for plane in planes])
        self._grid_sizes = np.array([(plane.columns, plane.rows) for plane in planes])
        self._plane_types = np.array([plane.plane_index for plane in planes])
        plane_weights = np.sqrt(self._grid_sizes.prod(axis=1)) * np.where(
            self._plane_types == INTENSITY, _INTENSITY_PLANE_WEIGHT, 1
        )
        self._plane_probabilities = plane_weights / plane_weights.sum()

    def sample_features(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw `count` pairs of pixel indices. With `use_size_feature`, the first is always the box size."""
        planes = rng.choice(len(self._plane_probabilities), count, p=self._plane_probabilities)
        grid_sizes = self._grid_sizes[planes]
        relative_positions = np.column_stack(
            [rng.triangular(-_TRIANGLE_PADDING, 0.5, 1 + _TRIANGLE_PADDING, count), rng.random(count)]
        )
        positions = np.floor(relative_positions * grid_sizes)

        plane_types = self._plane_types[planes]
        is_cross_plane = (
            (plane_types >= MAGNITUDE)
            & (plane_types < FINE_PLANE_COUNT)
            & (rng.random(count) < _CROSS_PLANE_PROBABILITY)
        )
        second_planes = np.where(
            is_cross_plane, planes - plane_types + rng.integers(MAGNITUDE, FINE_PLANE_COUNT, count), planes
        )
        nearby_positions = positions + rng.normal(0, 1, (count, 2)) * grid_sizes[:, :1] / _NEARBY_SIGMA_DIVISOR
        uniform_positions = np.floor(rng.random((count, 2)) * grid_sizes)
        second_positions = np.where(rng.random((count, 1)) < _NEARBY_PROBABILITY, nearby_positions, uniform_positions)
        is_same_position = is_cross_plane & (rng.random(count) < _SAME_POSITION_PROBABILITY)
        second_positions[is_same_position] = positions[is_same_position]

        second_pixels = np.where(
            rng.random(count) < _PAIR_PROBABILITY,
            self._find_nearest_pixels(second_planes, second_positions),
            ZERO_FEATURE_INDEX,
        )
        features = np.column_stack([self._find_nearest_pixels(planes, positions), second_pixels])
        if self._use_size_feature:
            features[0] = SIZE_FEATURE_INDEX, ZERO_FEATURE_INDEX
        return features

    def perturb_features(self, rng: np.random.Generator, features: np.ndarray) -> np.ndarray:
        """Shift most crop pixels of `features` by about one cell. The zero and size features are unchanged."""
        pixels = features.ravel()
        planes = np.maximum(np.searchsorted(self._first_pixels, pixels, side="right") - 1, 0)
        rows, columns = np.divmod(pixels - self._first_pixels[planes], self._grid_sizes[planes, 0])
        shifts = np.where(
            rng.random((len(pixels), 1)) < _PERTURBATION_PROBABILITY, rng.normal(0, 1, (len(pixels), 2)), 0
        )
        perturbed = self._find_nearest_pixels(planes, np.column_stack([columns, rows]) + shifts)
        return np.where(pixels >= FIRST_CROP_FEATURE_INDEX, perturbed, pixels).reshape(features.shape)

    def _find_nearest_pixels(self, planes: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the index of the pixel nearest to each (column, row) in `positions`, in the corresponding plane."""
        columns, rows = np.clip(np.rint(positions).astype(np.int64), 0, self._grid_sizes[planes] - 1).T
        return self._first_pixels[planes] + rows * self._grid_sizes[planes, 0] + columns
