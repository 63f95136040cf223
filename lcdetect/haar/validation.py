"""Validation of the arguments of `lcdetect.haar`."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from lcdetect.core.errors import require
from lcdetect.model.stages import Feature, FeatureSequence


def validate_pixels(name: str, pixels: ArrayLike, axes: tuple[str, ...]) -> np.ndarray:
    """Return the argument `name` as an array. Raise DataError unless it is uint8, with one dimension per `axes`."""
    array = np.asarray(pixels)
    require(array.ndim == len(axes), f"{name} must be grayscale, of shape ({', '.join(axes)}), not {array.shape}")
    require(
        array.dtype == np.uint8,
        f"{name} must have dtype uint8, not {array.dtype}; skimage.util.img_as_ubyte converts floats from 0 to 1",
    )
    return array


def to_feature_sequence(features: Iterable[Feature]) -> FeatureSequence:
    """Return `features` as a FeatureSequence. Raise DataError unless they have one patch size."""
    if isinstance(features, FeatureSequence):
        return features
    require(not isinstance(features, Feature), "features must be a sequence, not a single feature: pass [feature]")
    feature_list = list(features)
    require(feature_list, "features is empty")
    patch_sizes = sorted({feature.patch_size for feature in feature_list})
    require(len(patch_sizes) == 1, f"features must have one patch_size, not {patch_sizes}")
    return FeatureSequence.from_features(feature_list, patch_sizes[0])
