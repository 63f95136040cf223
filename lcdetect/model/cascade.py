"""A boosted cascade (Viola-Jones or soft cascade) stored as flat, read-only arrays.

The constructor validates every index and rectangle, because the kernels do not check bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lcdetect.core.errors import DataError, require
from lcdetect.core.sections import Section
from lcdetect.core.validation import Record
from lcdetect.model.families import (
    MAX_LEAF_UNITS,
    FeatureFamily,
    Features,
    FeatureType,
    get_feature_family,
    is_inside_patch,
)

MIN_PATCH_SIZE = 3
MAX_PATCH_SIZE = 256  # A window's sum of squares must fit 32 bits: 254 * 254 * 255 ** 2 does.
MAX_STAGES = 4096
MAX_NODES = 1_000_000
MAX_TREE_NODES = 1023
STAGE_TOLERANCE = np.float32(1e-5)  # Subtracted from each stage threshold, as in OpenCV.
DEFAULT_MIN_CONTRAST = 2.0  # standard deviation, in gray levels

# Maps each array's name, which is also its stored key, to its dtype and the shape of one row.
ARRAY_SCHEMA: dict[str, tuple[type, tuple[int, ...]]] = {
    "kinds": (np.uint8, ()),
    "rects": (np.int32, (3, 4)),
    "weights": (np.float32, (3,)),
    "channels": (np.uint8, (3,)),
    "thresholds": (np.float32, ()),
    "subsets": (np.uint32, (8,)),
    "children": (np.int32, (2,)),
    "leaves": (np.float32, ()),
    "tree_sizes": (np.int32, ()),
    "stage_sizes": (np.int32, ()),
    "stage_thresholds": (np.float32, ()),
    "stage_carries": (np.bool_, ()),
}
_PER_STAGE_ARRAYS = ("stage_sizes", "stage_thresholds", "stage_carries")


class _CascadeHeader(Record, frozen=True, rename={"min_contrast": "least_contrast"}):
    """The non-array values of the "cascade" section. `rename` maps field names to stored keys."""

    size: tuple[int, int]
    min_contrast: float = DEFAULT_MIN_CONTRAST


@dataclass(frozen=True, eq=False)
class Cascade:
    """A sequence of boosted stages, each a sum of decision trees, that rejects most windows early.

    A stage adds up one leaf per tree and rejects the window if the sum is below its threshold minus
    `STAGE_TOLERANCE`. In a Viola-Jones cascade each sum starts at zero. In a soft cascade it continues from the
    previous stage's sum.

    Stages, trees and nodes are stored consecutively, and every node holds its own feature. A window takes a node's
    left child if the feature value is below the threshold or, for LBP, if the code's bit is set in the node's subset.

    Attributes
    ----------
    size : (int, int)
        Width and height, in pixels, of the patch that features may read.
    kinds, rects, weights, channels : ndarray
        One feature per node; see `Features`.
    thresholds : (nodes,) float32
        Split threshold of each node.
    subsets : (nodes, 8) uint32
        For LBP, the 256-bit set of codes that go left. Shape (0, 8) for other families.
    children : (nodes, 2) int32
        Left and right child, relative to the tree. A positive value is a later node; any other is leaf `-child`.
    leaves : (nodes + trees,) float32
        Leaf values. A tree of n nodes has n + 1 leaves.
    tree_sizes : (trees,) int32
        Number of nodes in each tree.
    stage_sizes : (stages,) int32
        Number of trees in each stage.
    stage_thresholds : (stages,) float32
        Rejection threshold of each stage.
    stage_carries : (stages,) bool
        Whether the stage's sum starts from the previous stage's sum instead of zero.
    min_contrast : float
        A Haar cascade rejects windows whose standard deviation, in gray levels, does not exceed this.

    Raises
    ------
    DataError
        If the arrays are inconsistent, a tree is malformed, or a feature lies outside the patch.
    """

    size: tuple[int, int]
    kinds: np.ndarray
    rects: np.ndarray
    weights: np.ndarray
    channels: np.ndarray
    thresholds: np.ndarray
    subsets: np.ndarray
    children: np.ndarray
    leaves: np.ndarray
    tree_sizes: np.ndarray
    stage_sizes: np.ndarray
    stage_thresholds: np.ndarray
    stage_carries: np.ndarray
    min_contrast: float = DEFAULT_MIN_CONTRAST

    def __post_init__(self) -> None:
        for name, (dtype, row_shape) in ARRAY_SCHEMA.items():
            with np.errstate(over="ignore", invalid="ignore"):
                array: np.ndarray = np.array(getattr(self, name), dtype, order="C")
            require(
                array.ndim == len(row_shape) + 1 and array.shape[1:] == row_shape,
                f"{name} has shape {array.shape}, but its rows must have shape {row_shape}",
            )
            require(array.dtype.kind != "f" or np.isfinite(array).all(), f"{name} contains NaN or infinity")
            array.setflags(write=False)
            object.__setattr__(self, name, array)
        require(1 <= self.min_contrast <= 128, f"least_contrast must be from 1 to 128, not {self.min_contrast}")
        _validate_counts(self)
        _validate_trees(self)
        _validate_features(self)

    @classmethod
    def from_section(cls, section: Section) -> "Cascade":
        """Create a cascade from the "cascade" section of a model file."""
        arrays = {name: section.get_array(name, dtype) for name, (dtype, _) in ARRAY_SCHEMA.items()}
        header = section.to_record(_CascadeHeader)
        return cls(header.size, min_contrast=header.min_contrast, **arrays)

    def to_section(self) -> Section:
        """Convert to the "cascade" section of a model file."""
        values = _CascadeHeader(self.size, self.min_contrast).to_dict()
        # Omit the default, because an interrupted job identifies its model by a hash of these values.
        if self.min_contrast == DEFAULT_MIN_CONTRAST:
            del values["least_contrast"]
        return Section(values, self.to_arrays())

    @property
    def stage_count(self) -> int:
        """Number of stages."""
        return len(self.stage_sizes)

    @cached_property
    def family(self) -> FeatureFamily:
        """Feature family, which all nodes share."""
        return get_feature_family(self.kinds[0])

    @property
    def features(self) -> Features:
        """Features of all nodes, one row per node."""
        return Features(self.kinds, self.rects, self.weights, self.channels)

    @property
    def is_classic(self) -> bool:
        """Whether OpenCV's XML format can represent this cascade: Haar or LBP features, and no carried sums."""
        return self.family.is_opencv_compatible and not self.stage_carries[1:].any()

    @property
    def tree_starts(self) -> np.ndarray:
        """(trees + 1,) index of each tree's first node. Tree t's first leaf is `tree_starts[t] + t`."""
        return _compute_offsets(self.tree_sizes)

    @property
    def stage_starts(self) -> np.ndarray:
        """(stages + 1,) index of each stage's first tree."""
        return _compute_offsets(self.stage_sizes)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays of `ARRAY_SCHEMA` by name, without copying."""
        return {name: getattr(self, name) for name in ARRAY_SCHEMA}

    def slice_stages(self, start: int, stop: int) -> "Cascade":
        """Return a new cascade of the stages from `start` up to, but not including, `stop`."""
        start_tree, stop_tree = self.stage_starts[[start, stop]]
        start_node, stop_node = self.tree_starts[[start_tree, stop_tree]]
        row_slices = dict.fromkeys(ARRAY_SCHEMA, slice(start_node, stop_node)) | dict.fromkeys(
            _PER_STAGE_ARRAYS, slice(start, stop)
        )
        row_slices["tree_sizes"] = slice(start_tree, stop_tree)
        row_slices["leaves"] = slice(start_node + start_tree, stop_node + stop_tree)
        arrays = {name: array[row_slices[name]] for name, array in self.to_arrays().items()}
        return Cascade(self.size, min_contrast=self.min_contrast, **arrays)

    def merge_stages(self, start: int, stop: int) -> "Cascade":
        """Return one stage with all trees of the stages `start` to `stop` - 1, and the last one's threshold."""
        stages = self.slice_stages(start, stop)
        return replace(
            stages,
            stage_sizes=stages.stage_sizes.sum(keepdims=True),
            stage_thresholds=stages.stage_thresholds[-1:],
            stage_carries=np.zeros(1, bool),
        )

    def to_classic(self) -> "Cascade":
        """Return an equivalent cascade in which every stage starts from zero, as in OpenCV's XML format.

        A stage that carries a sum repeats the trees that contributed to it.
        """
        if not self.stage_carries[1:].any():
            return self
        first_stages = np.maximum.accumulate(np.where(self.stage_carries, 0, np.arange(self.stage_count)))
        return concatenate_cascades([self.merge_stages(first, last + 1) for last, first in enumerate(first_stages)])

    def compute_node_depths(self) -> np.ndarray:
        """Compute the (nodes,) int64 depth of each node, breadth first. A root has depth 0."""
        roots = np.repeat(self.tree_starts[:-1], self.tree_sizes)
        depths = np.zeros(len(self.kinds), np.int64)
        level_nodes = self.tree_starts[:-1]
        depth = 0
        while len(level_nodes):
            depths[level_nodes] = depth
            children = self.children[level_nodes]
            level_nodes = (children + roots[level_nodes, None])[children > 0]
            depth += 1
        return depths


def concatenate_cascades(cascades: Sequence[Cascade]) -> Cascade:
    """Concatenate the stages of `cascades`, keeping the first `size` and the largest `min_contrast`."""
    arrays = {name: np.concatenate([getattr(cascade, name) for cascade in cascades]) for name in ARRAY_SCHEMA}
    return Cascade(cascades[0].size, min_contrast=max(cascade.min_contrast for cascade in cascades), **arrays)


def _compute_offsets(sizes: np.ndarray) -> np.ndarray:
    """Return the start offset of each of the consecutive blocks of `sizes`, followed by their total."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def _validate_counts(cascade: Cascade) -> None:
    """Raise DataError unless the patch size and counts are within limits and all array lengths agree."""
    width, height = cascade.size
    require(
        min(width, height) >= MIN_PATCH_SIZE,
        f"a {width}x{height} window is too small: width and height must be at least {MIN_PATCH_SIZE}",
    )
    require(
        max(width, height) <= MAX_PATCH_SIZE,
        f"a {width}x{height} window is too large: width and height must be at most {MAX_PATCH_SIZE}",
    )
    node_count = len(cascade.kinds)
    tree_count = len(cascade.tree_sizes)
    stage_count = cascade.stage_count
    require(1 <= stage_count <= MAX_STAGES, f"the cascade has {stage_count} stages: there must be 1 to {MAX_STAGES}")
    require(node_count <= MAX_NODES, f"the cascade has {node_count} nodes: the limit is {MAX_NODES}")
    require((cascade.stage_sizes > 0).all(), "a stage has no trees")
    require((cascade.tree_sizes > 0).all(), "a tree has no nodes")
    require((cascade.tree_sizes <= MAX_TREE_NODES).all(), f"a tree has more than {MAX_TREE_NODES} nodes")
    require(cascade.stage_starts[-1] == tree_count, f"stage_sizes do not add up to the {tree_count} trees")
    require(cascade.tree_starts[-1] == node_count, f"tree_sizes do not add up to the {node_count} nodes")
    require(cascade.kinds.max() <= max(FeatureType), "a feature is of an unknown kind")
    expected_rows = dict.fromkeys(ARRAY_SCHEMA, node_count) | dict.fromkeys(_PER_STAGE_ARRAYS, stage_count)
    expected_rows["tree_sizes"] = tree_count
    expected_rows["leaves"] = node_count + tree_count
    expected_rows["subsets"] = node_count if cascade.family.is_categorical else 0
    for name, array in cascade.to_arrays().items():
        require(len(array) == expected_rows[name], f"{name} has {len(array)} rows, not {expected_rows[name]}")


def _validate_trees(cascade: Cascade) -> None:
    """Raise DataError unless `children` describes valid trees within the family's depth and leaf limits."""
    roots = np.repeat(cascade.tree_starts[:-1], cascade.tree_sizes)[:, None]
    tree_sizes = np.repeat(cascade.tree_sizes, cascade.tree_sizes)[:, None]
    indices_in_tree = np.arange(len(roots))[:, None] - roots
    children = cascade.children.astype(np.int64)
    is_node = children > 0
    require(
        (~is_node | (children > indices_in_tree)).all(),
        "a tree is cyclic: a node points to itself or to an earlier node",
    )
    require(np.where(is_node, children < tree_sizes, -children <= tree_sizes).all(), "a node points outside its tree")
    parent_counts = np.bincount((children + roots)[is_node], minlength=len(roots))
    require(
        (parent_counts == np.where(indices_in_tree[:, 0] > 0, 1, 0)).all(),
        "a non-root node does not have exactly one parent",
    )
    family = cascade.family
    if family.max_depth is not None:
        require(
            cascade.compute_node_depths().max() < family.max_depth, f"a tree is deeper than {family.max_depth} levels"
        )
    if family.leaf_unit is not None:
        quantized_leaves = cascade.leaves.astype(np.float64) / family.leaf_unit
        require(
            ((quantized_leaves == quantized_leaves.round()) & (abs(quantized_leaves) <= MAX_LEAF_UNITS)).all(),
            f"a leaf is not {family.leaf_unit} times an integer from -{MAX_LEAF_UNITS} to {MAX_LEAF_UNITS}",
        )


def _validate_features(cascade: Cascade) -> None:
    """Raise DataError unless all features belong to one family and lie inside the patch."""
    require(
        np.isin(cascade.kinds, cascade.family.feature_types).all(), "Haar, LBP and channel features cannot be mixed"
    )
    width, height = cascade.size
    is_inside = is_inside_patch(cascade.features, (width, height))
    if not is_inside.all():
        message = f"the feature of node {is_inside.argmin()} reaches outside the {width}x{height} window"
        if is_inside_patch(cascade.features, (height, width)).all():
            message += f"; width and height look exchanged, since all fit {height}x{width}"
        raise DataError(message)
    require(
        width % cascade.family.cell_size == height % cascade.family.cell_size == 0,
        f"the window size {width}x{height} must be a multiple of the cell size {cascade.family.cell_size}",
    )
    cascade.family.validate_features(cascade.features)
