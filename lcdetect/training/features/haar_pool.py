"""Pools of Haar-like features (Viola and Jones, 2001; Lienhart and Maydt, 2002) and multi-block LBP features.

A feature is the integer row (prototype index, x, y, cell width, cell height), with lengths in pixels.
"""

from typing import NamedTuple

import numpy as np

from lcdetect.model.families import Features, FeatureType, is_inside_patch

CellRectangle = tuple[int, int, int, int]  # x, y, w, h in cells
_EMPTY_RECTANGLE: CellRectangle = (0, 0, 0, 0)
_PERTURBATION_PROBABILITY = 0.7


class Prototype(NamedTuple):
    """A feature's pattern on a grid of `columns` x `rows` cells, independent of position and scale.

    The full grid has weight -1. The inner rectangles have the weight that gives a constant image the value zero.
    """

    feature_type: FeatureType
    columns: int
    rows: int
    inner_rectangle: CellRectangle = _EMPTY_RECTANGLE
    second_inner_rectangle: CellRectangle = _EMPTY_RECTANGLE


_EDGES = [(2, 1, (1, 0, 1, 1)), (1, 2, (0, 1, 1, 1))]
_THIN_LINES = [(3, 1, (1, 0, 1, 1)), (1, 3, (0, 1, 1, 1))]
_WIDE_LINES = [(4, 1, (1, 0, 2, 1)), (1, 4, (0, 1, 1, 2))]
_CENTER_SURROUND = [(3, 3, (1, 1, 1, 1))]
_LIENHART_SHAPES = _EDGES + _THIN_LINES + _WIDE_LINES + _CENTER_SURROUND
_UPRIGHT = [Prototype(FeatureType.HAAR, *shape) for shape in _LIENHART_SHAPES]
_TILTED = [Prototype(FeatureType.TILTED, *shape) for shape in _LIENHART_SHAPES]
_CHECKERBOARD = [Prototype(FeatureType.HAAR, 2, 2, (0, 0, 1, 1), (1, 1, 1, 1))]
PROTOTYPES_BY_POOL = {
    "extended": _UPRIGHT + _TILTED,  # Lienhart and Maydt's 14 prototypes
    "basic": _UPRIGHT[:4] + _CHECKERBOARD,  # basic, core and all are OpenCV's modes
    "core": _UPRIGHT + _CHECKERBOARD,
    "all": _UPRIGHT + _CHECKERBOARD + _TILTED[:6],
    "lbp": [Prototype(FeatureType.LBP, 3, 3)],
}


class FeaturePool:
    """All positions and scales of a set of prototypes that fit in a patch.

    There may be millions, so features are computed from their index and never enumerated.

    Parameters
    ----------
    name : str
        A key of PROTOTYPES_BY_POOL.
    size : tuple of int
        Width and height of the patch, in pixels.

    Attributes
    ----------
    has_tilted : bool
        Whether any prototype is rotated by 45 degrees.
    weights : float32 ndarray of shape (prototypes, 3)
        Each prototype's rectangle weights.
    """

    def __init__(self, name: str, size: tuple[int, int]) -> None:
        prototypes = PROTOTYPES_BY_POOL[name]
        self.size = size
        self._feature_types = np.array([prototype.feature_type for prototype in prototypes])
        self.has_tilted = bool((self._feature_types == FeatureType.TILTED).any())
        self._cell_rectangles = np.array([_list_rectangles(prototype) for prototype in prototypes])
        self.weights = np.array([_compute_weights(prototype) for prototype in prototypes], np.float32)

        # A shape is (prototype index, cell width, cell height). It fits at column_counts x row_counts positions.
        shapes = np.indices((len(prototypes), max(size), max(size))).reshape(3, -1).T + np.array([0, 1, 1])
        cell_counts = np.array([(prototype.columns, prototype.rows) for prototype in prototypes])
        w, h = (cell_counts[shapes[:, 0]] * shapes[:, 1:]).T
        is_tilted = self._feature_types[shapes[:, 0]] == FeatureType.TILTED
        column_counts = size[0] + 1 - np.where(is_tilted, w + h, w)
        row_counts = size[1] + 1 - np.where(is_tilted, w + h, h)
        is_inside = (column_counts > 0) & (row_counts > 0)
        self._shapes = shapes[is_inside]
        self._column_counts = column_counts[is_inside]
        self._min_x = np.where(is_tilted, h, 0)[is_inside]
        self._first_indices = np.concatenate([[0], np.cumsum((column_counts * row_counts)[is_inside])])

    def __len__(self) -> int:
        return int(self._first_indices[-1])

    def sample_features(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw `count` distinct features uniformly, or all if there are fewer, as an array of shape (features, 5)."""
        return self._decode_indices(np.sort(rng.choice(len(self), min(count, len(self)), replace=False)))

    def get_model_features(self, indices: np.ndarray) -> Features:
        """Return the weighted rectangles of the features at `indices`, each in ``range(len(self))``."""
        return self.to_model_features(self._decode_indices(indices))

    def _decode_indices(self, indices: np.ndarray) -> np.ndarray:
        """Return the features at `indices`, as an array of shape (features, 5)."""
        shape_indices = np.searchsorted(self._first_indices, indices, side="right") - 1
        y, x = np.divmod(indices - self._first_indices[shape_indices], self._column_counts[shape_indices])
        return np.column_stack(
            [self._shapes[shape_indices, 0], x + self._min_x[shape_indices], y, self._shapes[shape_indices, 1:]]
        )

    def perturb_features(self, rng: np.random.Generator, features: np.ndarray) -> np.ndarray:
        """Change the positions and cell sizes of `features` by up to one pixel. Invalid results keep the original."""
        steps = rng.integers(-1, 2, features.shape)
        steps[rng.random(features.shape) >= _PERTURBATION_PROBABILITY] = 0
        steps[:, 0] = 0
        perturbed = features + steps
        is_valid = is_inside_patch(self.to_model_features(perturbed), self.size) & (perturbed[:, 3:] > 0).all(axis=1)
        return np.where(is_valid[:, None], perturbed, features)

    def to_model_features(self, features: np.ndarray) -> Features:
        """Convert `features` to weighted rectangles in patch pixels. A tilted feature's axes are the diagonals."""
        prototypes, x, y = features[:, 0], features[:, 1:2], features[:, 2:3]
        feature_types = self._feature_types[prototypes]
        cell_x, cell_y, w, h = np.moveaxis(
            self._cell_rectangles[prototypes] * np.tile(features[:, 3:], 2)[:, None], -1, 0
        )
        is_tilted = (feature_types == FeatureType.TILTED)[:, None]
        left = x + np.where(is_tilted, cell_x - cell_y, cell_x)
        top = y + np.where(is_tilted, cell_x + cell_y, cell_y)
        rects = np.stack([left, top, w, h], axis=-1)
        rects[w == 0] = 0
        return Features(feature_types, rects, self.weights[prototypes], np.zeros((len(features), 3), np.uint8))


def _list_rectangles(prototype: Prototype) -> list[CellRectangle]:
    """Return a prototype's three rectangles, in cells. An LBP feature is stored as its top-left cell."""
    if prototype.feature_type == FeatureType.LBP:
        return [(0, 0, 1, 1), _EMPTY_RECTANGLE, _EMPTY_RECTANGLE]
    return [(0, 0, prototype.columns, prototype.rows), prototype.inner_rectangle, prototype.second_inner_rectangle]


def _compute_weights(prototype: Prototype) -> list[float]:
    """Return the weights of a prototype's three rectangles, with 0 for unused ones."""
    if prototype.feature_type == FeatureType.LBP:
        return [0, 0, 0]
    areas = [w * h for _, _, w, h in (prototype.inner_rectangle, prototype.second_inner_rectangle)]
    return [-1, *(prototype.columns * prototype.rows / sum(areas) if area else 0 for area in areas)]
