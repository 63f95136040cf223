"""Refiners: boosted forests, with an optional linear model, that rescore candidates and regress their boxes.

A refiner reads one feature vector of 7-bit values per candidate: a constant zero, the box size, and then each crop's
fine planes followed by its coarse planes. A *box size* is sqrt(w * h).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Annotated

import msgspec
import numpy as np

from lcdetect.core.errors import require
from lcdetect.core.sections import Section
from lcdetect.core.validation import Record, limit_range

# Layout of the feature vector.
ZERO_FEATURE_INDEX = 0
SIZE_FEATURE_INDEX = 1
FIRST_CROP_FEATURE_INDEX = 2
FINE_PLANE_COUNT = 8  # Luminance, gradient magnitude and six orientations, with one value per cell.
# The fine planes, two color differences, and gradient magnitude relative to the crop's, with one value per 2x2 cells.
COARSE_PLANE_COUNT = 11
MAX_DEPTH = 6
MAX_FEATURES = 1 << 16
MAX_TREES = 100_000
CONTEXT_FEATURE_COUNT = 12  # Features of a box's neighbors. In `Model.context` they follow ZERO_FEATURE_INDEX.
CONTEXT_LEAF_UNIT = 1 / 256
_MAX_WEIGHT_L1_NORM = 1 << 23  # Per output, so that the dot product with a feature vector fits 32 bits.
# The center's offset in box sizes, then the logarithms of the new width and height divided by the box size.
BOX_DELTA_NAMES = ("x", "y", "width", "height")

_CellCount = Annotated[int, msgspec.Meta(ge=4, le=64, multiple_of=2)]
_RelativeLength = Annotated[float, limit_range(0.05, 64)]
_RawScore = Annotated[float, limit_range(-1e6, 1e6)]
_QuantizationStep = Annotated[float, limit_range(1e-6, 1)]


class CropConfig(Record, frozen=True, rename={"top_offset": "above"}):
    """A grid of cells, centered horizontally on a candidate. `rename` maps field names to stored keys.

    Attributes
    ----------
    columns, rows : int
        Number of cells; both are even.
    width, height : float
        Extent of the crop, in box sizes.
    top_offset : float
        Distance from the top of the crop to the candidate's center, in box sizes.
    """

    columns: _CellCount
    rows: _CellCount
    width: _RelativeLength
    height: _RelativeLength
    top_offset: _RelativeLength

    @property
    def feature_count(self) -> int:
        """Number of values that this crop contributes to the feature vector."""
        cell_count = self.columns * self.rows
        return FINE_PLANE_COUNT * cell_count + COARSE_PLANE_COUNT * cell_count // 4


class RefinerConfig(
    Record,
    frozen=True,
    rename={
        "input_score_weight": "carried",
        "min_raw_score": "floor",
        "min_center_distance": "spacing",
        "average_with_mirror": "mirrored",
        "min_forest_sum": "least_sum",
        "delta_unit": "move_unit",
    },
):
    """A refiner's settings, without its fitted parameters. `rename` maps field names to stored keys.

    Attributes
    ----------
    crops : tuple of CropConfig
        Regions from which features are extracted.
    input_score_weight : float
        Fraction of the incoming raw score that is added to the forest's sum.
    min_raw_score : float
        Candidates whose new raw score is below this are dropped.
    min_center_distance : float
        Boxes whose centers are closer than this many box sizes count as one object.
    average_with_mirror : bool
        Also predict on the horizontally flipped crops, and average the two predictions.
    min_forest_sum : float
        Lower bound to which the forest's sum is clipped.
    score_unit, delta_unit : float
        Quantization steps of the leaves of the score forests and of the box regressors.
    """

    crops: Annotated[tuple[CropConfig, ...], msgspec.Meta(min_length=1, max_length=8)]
    input_score_weight: Annotated[float, limit_range(0, 1)]
    min_raw_score: _RawScore
    min_center_distance: Annotated[float, limit_range(0, 2)]
    average_with_mirror: bool
    min_forest_sum: _RawScore = -1e6
    score_unit: _QuantizationStep = 1 / 256
    delta_unit: _QuantizationStep = 1 / 2048

    @property
    def feature_count(self) -> int:
        """Length of the feature vector."""
        return FIRST_CROP_FEATURE_INDEX + sum(crop.feature_count for crop in self.crops)


@dataclass(frozen=True, eq=False)
class Forest:
    """An additive ensemble of decision trees of equal depth, with quantized leaves.

    A sample takes a node's right child if its first feature minus its second exceeds the threshold. In a complete
    tree, node n has the children 2n + 1 and 2n + 2. An oblivious tree has one node per level.

    Attributes
    ----------
    feature_indices : (trees, nodes, 2) uint16
        The two features that each node compares.
    thresholds : (trees, nodes) int8
        Split threshold of each node.
    leaves : (trees, 2 ** depth) int8
        Leaf values, in steps of `RefinerConfig.score_unit`, `RefinerConfig.delta_unit` or `CONTEXT_LEAF_UNIT`.
    """

    feature_indices: np.ndarray
    thresholds: np.ndarray
    leaves: np.ndarray

    def __post_init__(self) -> None:
        require(self.leaves.ndim == 2, f"a forest's leaves must be 2-D, not of shape {self.leaves.shape}")
        tree_count, leaf_count = self.leaves.shape
        require(1 <= tree_count <= MAX_TREES, f"a forest has {tree_count} trees: there must be 1 to {MAX_TREES}")
        require(
            leaf_count in 2 ** np.arange(1, MAX_DEPTH + 1),
            f"a forest has {leaf_count} leaves per tree: trees must be complete, with 1 to {MAX_DEPTH} levels",
        )
        has_valid_node_count = self.thresholds.shape in ((tree_count, leaf_count - 1), (tree_count, self.depth))
        require(
            has_valid_node_count and self.feature_indices.shape == (*self.thresholds.shape, 2),
            f"a forest's thresholds {self.thresholds.shape} and feature indices {self.feature_indices.shape}"
            f" do not match its leaves {self.leaves.shape}",
        )

    @property
    def depth(self) -> int:
        """Number of splits from the root to a leaf."""
        return self.leaves.shape[1].bit_length() - 1

    @property
    def is_oblivious(self) -> bool:
        """Whether all nodes of a level share one split. False at depth 1, where both layouts are the same."""
        return self.thresholds.shape[1] < self.leaves.shape[1] - 1

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the arrays by their stored keys, which start with `prefix`."""
        return {
            f"{prefix}.pixels": self.feature_indices,
            f"{prefix}.limits": self.thresholds,
            f"{prefix}.leaves": self.leaves,
        }

    @classmethod
    def from_section(cls, section: Section, prefix: str) -> "Forest":
        """Create a forest from the arrays of `section` whose keys start with `prefix`."""
        return cls(
            section.get_array(f"{prefix}.pixels", np.uint16),
            section.get_array(f"{prefix}.limits", np.int8),
            section.get_array(f"{prefix}.leaves", np.int8),
        )


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A quantized linear function of the feature vector for each refiner output, added to that output's forest.

    Attributes
    ----------
    weights : (outputs, features) int16
        Quantized weights, in the order of `RefinerModel.forests`.
    scales : (outputs, 2) float64
        For each output, the quantization step of its weights and its bias.
    """

    weights: np.ndarray
    scales: np.ndarray

    def __post_init__(self) -> None:
        require(
            self.weights.ndim == 2 and self.scales.shape == (len(self.weights), 2),
            f"a linear model needs weights (N, features) and scales (N, 2),"
            f" not {self.weights.shape} and {self.scales.shape}",
        )
        require(
            (abs(self.scales) < 1e6).all(), "a linear model's scale and bias must be finite and below 1e6 in magnitude"
        )
        require(
            abs(self.weights.astype(int)).sum(axis=1).max(initial=0) <= _MAX_WEIGHT_L1_NORM,
            f"a linear model could overflow: the L1 norm of its weights exceeds {_MAX_WEIGHT_L1_NORM}",
        )

    @classmethod
    def from_weights(cls, weights_and_biases: Sequence[tuple[np.ndarray, float]]) -> "LinearModel":
        """Create a model from one pair of (features,) float weights and a bias per output.

        The weights are quantized to int16, with a step at which the dot product cannot overflow 32 bits.
        """
        weights, biases = map(np.array, zip(*weights_and_biases, strict=True))
        steps = (
            np.maximum(abs(weights).max(axis=1) / 30_000, abs(weights).sum(axis=1) / (_MAX_WEIGHT_L1_NORM / 2)) + 1e-30
        )
        return cls(np.rint(weights / steps[:, None]).astype(np.int16), np.column_stack([steps, biases]))


@dataclass(frozen=True, eq=False)
class RefinerModel:
    """One refiner: it predicts a raw score and box deltas for each candidate.

    Attributes
    ----------
    config : RefinerConfig
        Crop geometry and scoring settings.
    score_forests : tuple of Forest
        A single forest, or one per class.
    box_regressors : tuple of Forest
        One forest for each of `BOX_DELTA_NAMES`.
    linear_model : LinearModel or None
        Linear terms that are added to the forests' outputs.
    """

    config: RefinerConfig
    score_forests: tuple[Forest, ...]
    box_regressors: tuple[Forest, ...]
    linear_model: LinearModel | None = None

    def __post_init__(self) -> None:
        require(
            self.config.feature_count <= MAX_FEATURES,
            f"a refiner's crops have {self.config.feature_count} features: the limit is {MAX_FEATURES}",
        )
        require(
            len(self.box_regressors) == len(BOX_DELTA_NAMES),
            f"a refiner must have {len(BOX_DELTA_NAMES)} box regressors, not {len(self.box_regressors)}",
        )
        for forest in self.forests:
            require(
                forest.feature_indices.max() < self.config.feature_count,
                f"a tree reads a feature outside its crops: the index must be below {self.config.feature_count}",
            )
        expected_shape = len(self.forests), self.config.feature_count
        require(
            self.linear_model is None or self.linear_model.weights.shape == expected_shape,
            f"a refiner's linear model must have weights of shape {expected_shape}",
        )

    @property
    def forests(self) -> tuple[Forest, ...]:
        """All forests in output order: scores, then box deltas."""
        return self.score_forests + self.box_regressors

    def to_arrays(self, refiner_index: int) -> dict[str, np.ndarray]:
        """Return the arrays by their stored keys, which start with `refiner_index`."""
        arrays: dict[str, np.ndarray] = {}
        for prefix, forest in zip(
            _get_forest_prefixes(refiner_index, len(self.score_forests)), self.forests, strict=True
        ):
            arrays |= forest.to_arrays(prefix)
        if self.linear_model:
            arrays |= {
                f"{refiner_index}.template.weights": self.linear_model.weights,
                f"{refiner_index}.template.scales": self.linear_model.scales,
            }
        return arrays

    def to_section(self) -> Section:
        """Convert a refiner that is not in a chain to an optional file section."""
        return Section(self.config.to_dict(), self.to_arrays(0), required=False)

    @classmethod
    def from_section(cls, section: Section, refiner_index: int, config: RefinerConfig) -> "RefinerModel":
        """Create a refiner with `config` from the arrays of `section` whose keys start with `refiner_index`."""
        score_forest_count = next(
            index for index in count(1) if f"{refiner_index}.score{index}.leaves" not in section.arrays
        )
        forests = tuple(
            Forest.from_section(section, prefix) for prefix in _get_forest_prefixes(refiner_index, score_forest_count)
        )
        linear_model = None
        if (prefix := f"{refiner_index}.template") + ".weights" in section.arrays:
            linear_model = LinearModel(
                section.get_array(f"{prefix}.weights", np.int16), section.get_array(f"{prefix}.scales", np.float64)
            )
        return cls(config, forests[:score_forest_count], forests[score_forest_count:], linear_model)


def _get_forest_prefixes(refiner_index: int, score_forest_count: int) -> list[str]:
    """Return the stored key prefix of each forest: "0.score", "0.score1", ..., "0.x", and so on."""
    return [
        f"{refiner_index}.{name}"
        for name in (*(f"score{index or ''}" for index in range(score_forest_count)), *BOX_DELTA_NAMES)
    ]


class _ChainHeader(Record, frozen=True, rename={"refiners": "looks", "neighbor_weight": "neighbour_weight"}):
    """The non-array values of the "second_look" section. `rename` maps field names to stored keys."""

    refiners: Annotated[tuple[RefinerConfig, ...], msgspec.Meta(min_length=1, max_length=8)]
    neighbor_weight: Annotated[float, limit_range(0, 10)] = 0.0


@dataclass(frozen=True, eq=False)
class RefinerChain:
    """Cascaded refinement: each refiner receives the boxes that the previous one kept and regressed.

    Attributes
    ----------
    refiners : tuple of RefinerModel
        Refiners, in the order in which they run.
    neighbor_weight : float
        Weight of the evidence that a box has the same size as its high-confidence neighbors.
    """

    refiners: tuple[RefinerModel, ...]
    neighbor_weight: float = 0.0

    def to_section(self) -> Section:
        """Convert to the "second_look" section of a model file."""
        arrays = {
            name: array
            for index, refiner in enumerate(self.refiners)
            for name, array in refiner.to_arrays(index).items()
        }
        return Section(
            _ChainHeader(tuple(refiner.config for refiner in self.refiners), self.neighbor_weight).to_dict(), arrays
        )

    @classmethod
    def from_section(cls, section: Section) -> "RefinerChain":
        """Create a chain from the "second_look" section of a model file."""
        header = section.to_record(_ChainHeader)
        return cls(
            tuple(RefinerModel.from_section(section, index, config) for index, config in enumerate(header.refiners)),
            header.neighbor_weight,
        )
