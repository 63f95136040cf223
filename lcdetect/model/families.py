"""Feature families (Haar, LBP, channel pixel differences): their geometry and their constraints on trees."""

from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

from lcdetect.core.errors import require

CHANNEL_COUNT = 18
CHANNEL_PADDING = 8  # A channel pixel depends on input pixels up to this many pixels away.
CHANNEL_MAX_DEPTH = 6  # Channel trees are scanned as complete trees, of 2 ** depth leaves.
CHANNEL_LEAF_UNIT = 1 / 64
HAAR_LEAF_UNIT = 1 / 128  # of a Haar soft cascade. Gentle AdaBoost's leaves are within [-1, 1].
MAX_LEAF_UNITS = 127  # A quantized leaf fits an int8, so a tree's 64 leaves fit one 512-bit SIMD vector.


class FeatureType(IntEnum):
    """Type of a node's feature. The values are stored in `Cascade.kinds`."""

    HAAR = 0  # Weighted sum of up to three upright rectangles, divided by the window's contrast.
    TILTED = 1  # As HAAR, with the rectangles rotated by 45 degrees.
    LBP = 2  # Multi-block local binary pattern. Rectangle 0 is the top-left cell of its 3x3 grid.
    PAIR = 3  # One channel pixel (weight 1) minus another (weight -1, or 0 if unused). Rectangles are 1x1.
    CELL_PAIR = 4  # As PAIR, in channels pooled over cells. Rectangles are 2x2, at even coordinates.


class Features(NamedTuple):
    """N features, each made of up to three weighted rectangles.

    Attributes
    ----------
    kinds : (N,) uint8
        `FeatureType` of each feature.
    rects : (N, 3, 4) int32
        Rectangles as x, y, w, h in patch pixels. An unused rectangle is all zero.
    weights : (N, 3) float32
        Weight of each rectangle.
    channels : (N, 3) uint8
        Index of the channel that each rectangle reads.
    """

    kinds: np.ndarray
    rects: np.ndarray
    weights: np.ndarray
    channels: np.ndarray


class FeaturePolygon(NamedTuple):
    """One weighted region of a feature, for drawing. `corners` are (x, y) in patch pixels."""

    corners: list[tuple[float, float]]
    weight: float
    channel: int | None = None


class FeatureFamily(Protocol):
    """Properties of a set of feature types that one cascade may combine.

    The engine and the trainer each look up their implementation of a family by `name`.

    Attributes
    ----------
    name : str
        Value of the `features` training setting.
    display_name : str
        Name for messages.
    feature_types : tuple of FeatureType
        Feature types that belong to the family.
    padding : int
        Distance beyond the patch, in pixels, up to which the image affects feature values.
    cell_size : int
        Width in pixels of a feature's smallest rectangle, which is also the minimum window stride.
    max_stride : int
        Window stride, in pixels, on pyramid levels that are not scanned densely.
    is_categorical : bool
        Whether a node tests a code for membership in a subset, instead of comparing a value with a threshold.
    max_depth : int or None
        Maximum tree depth, if there is one.
    leaf_unit : float or None
        Quantization step: if set, leaves are integer multiples of it.
    is_opencv_compatible : bool
        Whether OpenCV's cascade classifier supports these features.
    """

    name: str
    display_name: str
    feature_types: tuple[FeatureType, ...]
    padding: int
    cell_size: int
    max_stride: int
    is_categorical: bool
    max_depth: int | None
    leaf_unit: float | None
    is_opencv_compatible: bool

    def validate_features(self, features: Features) -> None:
        """Raise DataError unless the family's kernels can compute `features`."""

    def get_polygons(self, features: Features, feature_index: int) -> list[FeaturePolygon]:
        """Return the regions that row `feature_index` of `features` adds and subtracts."""


class _IntegralImageFamily:
    """Base of the families that read rectangle sums from a grayscale integral image."""

    padding = 0
    cell_size = 1
    max_stride = 2
    max_depth: int | None = None
    leaf_unit: float | None = None
    is_opencv_compatible = True

    def validate_features(self, features: Features) -> None:
        require(not features.channels.any(), "Haar and LBP features read only channel 0")


class _HaarFamily(_IntegralImageFamily):
    """Haar-like features (Viola and Jones), with the tilted rectangles of Lienhart and Maydt."""

    name = "haar"
    display_name = "Haar features"
    feature_types: tuple[FeatureType, ...] = (FeatureType.HAAR, FeatureType.TILTED)
    is_categorical = False

    def get_polygons(self, features: Features, feature_index: int) -> list[FeaturePolygon]:
        get_corners = (
            _get_tilted_corners if features.kinds[feature_index] == FeatureType.TILTED else _get_upright_corners
        )
        terms = zip(features.rects[feature_index].tolist(), features.weights[feature_index].tolist(), strict=True)
        return [FeaturePolygon(get_corners(*rect), weight) for rect, weight in terms if weight]


class _LbpFamily(_IntegralImageFamily):
    """Multi-block LBP: an 8-bit code that compares the center cell of a 3x3 grid with its neighbors."""

    name = "lbp"
    display_name = "LBP features"
    feature_types: tuple[FeatureType, ...] = (FeatureType.LBP,)
    is_categorical = True

    def get_polygons(self, features: Features, feature_index: int) -> list[FeaturePolygon]:
        x, y, w, h = features.rects[feature_index, 0].tolist()
        return [
            FeaturePolygon(_get_upright_corners(x, y, 3 * w, 3 * h), -1),
            FeaturePolygon(_get_upright_corners(x + w, y + h, w, h), 1),
        ]


class _ChannelFamily:
    """Differences of two pixels of precomputed feature channels."""

    name = "channels"
    display_name = "channel features"
    feature_types: tuple[FeatureType, ...] = (FeatureType.PAIR,)
    padding = CHANNEL_PADDING
    cell_size = 1
    max_stride = 1
    is_categorical = False
    max_depth: int | None = CHANNEL_MAX_DEPTH
    leaf_unit: float | None = CHANNEL_LEAF_UNIT
    is_opencv_compatible = False

    def validate_features(self, features: Features) -> None:
        first_weights, second_weights, third_weights = features.weights.T
        require(
            features.channels.max() < CHANNEL_COUNT,
            f"a feature reads channel {features.channels.max()}, but there are only {CHANNEL_COUNT} channels",
        )
        require(
            ((first_weights == 1) & np.isin(second_weights, (0, -1)) & (third_weights == 0)).all(),
            "a pair feature's weights must be (1, -1, 0) or (1, 0, 0)",
        )
        require(
            (features.rects[:, :2, 2:] == self.cell_size).all(),
            f"a pair feature's rectangles must be {self.cell_size}x{self.cell_size} pixels",
        )
        require(
            not (features.rects % self.cell_size).any(),
            f"a pair feature's coordinates must be multiples of the cell size {self.cell_size}",
        )

    def get_polygons(self, features: Features, feature_index: int) -> list[FeaturePolygon]:
        terms = zip(
            features.rects[feature_index].tolist(),
            features.weights[feature_index],
            features.channels[feature_index].tolist(),
            strict=True,
        )
        return [
            FeaturePolygon(_get_upright_corners(*rect), weight, channel) for rect, weight, channel in terms if weight
        ]


class _CellFamily(_ChannelFamily):
    """Differences of two 2x2 cells of pooled feature channels."""

    name = "cells"
    display_name = "pooled channel features"
    feature_types: tuple[FeatureType, ...] = (FeatureType.CELL_PAIR,)
    cell_size = 2
    max_stride = 2


HAAR: FeatureFamily = _HaarFamily()
LBP: FeatureFamily = _LbpFamily()
CHANNELS: FeatureFamily = _ChannelFamily()
CELLS: FeatureFamily = _CellFamily()
FAMILIES = {family.name: family for family in (HAAR, LBP, CHANNELS, CELLS)}


def get_feature_family(feature_type: int) -> FeatureFamily:
    """Return the family that `feature_type`, a `FeatureType` value, belongs to."""
    return next(family for family in FAMILIES.values() if feature_type in family.feature_types)


def is_inside_patch(features: Features, patch_size: tuple[int, int]) -> np.ndarray:
    """Return an (N,) bool mask of the `features` that lie entirely inside `patch_size` (width, height)."""
    x, y, w, h = np.array(features.rects.T, np.int64, order="C")  # NumPy is slow along a short last axis.
    is_tilted = features.kinds == FeatureType.TILTED
    cells_per_axis = np.where(features.kinds == FeatureType.LBP, 3, 1)
    left = np.where(is_tilted, x - h, x)
    right = x + cells_per_axis * w
    bottom = np.where(is_tilted, y + w + h, y + cells_per_axis * h)
    is_inside = (left >= 0) & (y >= 0) & (right <= patch_size[0]) & (bottom <= patch_size[1])
    return (is_inside & (w >= 0) & (h >= 0)).all(axis=0)


def _get_upright_corners(x: float, y: float, w: float, h: float) -> list[tuple[float, float]]:
    return [(x, y), (x + w, y), (x + w, y + h), (x, y + h)]


def _get_tilted_corners(x: float, y: float, w: float, h: float) -> list[tuple[float, float]]:
    """Return the corners of a rectangle rotated by 45 degrees about its top corner (x, y)."""
    x -= 0.5
    y -= 0.5
    return [(x, y), (x + w, y + w), (x + w - h, y + w + h), (x - h, y + h)]
