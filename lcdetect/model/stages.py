"""Read-only views of a cascade's stages and features, for inspection from Python."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lcdetect.model.cascade import Cascade
from lcdetect.model.families import Features, FeatureType

_BATCH_SIZE = 2048
# Keyed by the outer rectangle's width and height in units of the second rectangle's, and whether they are concentric.
_PROTOTYPE_NAMES: dict[tuple[float, float, bool], str] = {
    (2, 1, False): "edge_x",
    (1, 2, False): "edge_y",
    (3, 1, True): "line_x",
    (1, 3, True): "line_y",
    (2, 1, True): "wide_line_x",
    (1, 2, True): "wide_line_y",
    (3, 3, True): "center_surround",
    (2, 2, False): "checkerboard",
}


@dataclass(frozen=True)
class Feature:
    """A weighted sum of rectangles, or a multi-block LBP feature.

    Attributes
    ----------
    feature_type : FeatureType
    rectangles : tuple of (x, y, w, h)
        In patch pixels. For a tilted rectangle, (x, y) is the top corner in the rotated integral image, w runs down
        and right, and h down and left. An LBP feature has one rectangle: the top-left cell of its 3x3 grid.
    weights : tuple of float
        One per rectangle.
    channels : tuple of int
        The channel that each rectangle reads; 0 for Haar and LBP features.
    patch_size : (width, height)
        Size in pixels of the patch that the feature is defined on.
    """

    feature_type: FeatureType
    rectangles: tuple[tuple[int, ...], ...]
    weights: tuple[float, ...]
    channels: tuple[int, ...]
    patch_size: tuple[int, int]

    @property
    def is_tilted(self) -> bool:
        """Whether the rectangles are rotated by 45 degrees."""
        return self.feature_type == FeatureType.TILTED

    @property
    def prototype(self) -> str:
        """Name of the pattern, such as "edge_x" or "tilted_line_y"; "other" for a Haar pattern outside the pools."""
        if self.feature_type not in (FeatureType.HAAR, FeatureType.TILTED):
            return self.feature_type.name.lower()
        if len(self.rectangles) < 2 or 0 in self.rectangles[1][2:]:
            return "other"
        (x, y, w, h), (inner_x, inner_y, inner_w, inner_h) = self.rectangles[:2]
        dx, dy = inner_x - x, inner_y - y
        doubled_offset = (dy + dx, dy - dx) if self.is_tilted else (2 * dx, 2 * dy)  # along the feature's axes
        name = _PROTOTYPE_NAMES.get((w / inner_w, h / inner_h, doubled_offset == (w - inner_w, h - inner_h)))
        if name is None or len(self.rectangles) != (3 if name == "checkerboard" else 2):
            return "other"
        return f"tilted_{name}" if self.is_tilted else name


class FeatureSequence(Sequence[Feature]):
    """A lazy sequence of `Feature`. A slice, an index array or a boolean mask selects another such sequence.

    Parameters
    ----------
    get_rows : callable
        Maps an int64 array of indices to their `Features`.
    indices : range or int64 ndarray
        The argument of `get_rows` for each element.
    patch_size : (width, height)
        In pixels.
    """

    def __init__(
        self, get_rows: Callable[[np.ndarray], Features], indices: range | np.ndarray, patch_size: tuple[int, int]
    ) -> None:
        self._get_rows = get_rows
        self._indices = indices
        self.patch_size = patch_size

    @classmethod
    def from_features(cls, features: Sequence[Feature], patch_size: tuple[int, int]) -> "FeatureSequence":
        """Pack the individual `features`, which are defined on a patch of `patch_size`."""
        count = len(features)
        rows = Features(
            np.array([feature.feature_type for feature in features], np.uint8),
            np.zeros((count, 3, 4), np.int32),
            np.zeros((count, 3), np.float32),
            np.zeros((count, 3), np.uint8),
        )
        for index, feature in enumerate(features):
            slots = index, slice(len(feature.rectangles))
            rows.rects[slots] = feature.rectangles
            rows.weights[slots] = feature.weights
            rows.channels[slots] = feature.channels
        return cls(partial(_select_rows, rows), range(count), patch_size)

    def __len__(self) -> int:
        return len(self._indices)

    def __repr__(self) -> str:
        return "<{} features of a {}x{} patch>".format(len(self), *self.patch_size)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer):
            return next(iter(FeatureSequence(self._get_rows, np.array([self._indices[key]]), self.patch_size)))
        indices = self._indices[key] if isinstance(key, slice) else _to_array(self._indices)[key]
        return FeatureSequence(self._get_rows, indices, self.patch_size)

    def __iter__(self) -> Iterator[Feature]:
        for batch in self.split_into_batches():
            for kind, rectangles, weights, channels in zip(*(array.tolist() for array in batch.to_rows()), strict=True):
                count = 3 if weights[2] else 2 if weights[1] else 1
                yield Feature(
                    FeatureType(kind),
                    tuple(map(tuple, rectangles[:count])),
                    tuple(weights[:count]),
                    tuple(channels[:count]),
                    self.patch_size,
                )

    def split_into_batches(self) -> list["FeatureSequence"]:
        """Split into consecutive sequences that are small enough to convert with `to_rows`."""
        return [self[start : start + _BATCH_SIZE] for start in range(0, len(self), _BATCH_SIZE)]

    def to_rows(self) -> Features:
        """Convert to arrays with one row per feature."""
        return self._get_rows(_to_array(self._indices))


@dataclass(frozen=True, eq=False)
class Stage:
    """One stage of a cascade.

    Attributes
    ----------
    threshold : float
        A window whose sum of leaves is below this is rejected.
    tree_count : int
    features : FeatureSequence
        The distinct features that the stage's trees test, in order of first use.
    carries_sum : bool
        Whether the sum continues from the previous stage's, as in a soft cascade.
    """

    threshold: float
    tree_count: int
    features: FeatureSequence
    carries_sum: bool


def list_stages(cascade: Cascade) -> tuple[Stage, ...]:
    """Return a `Stage` for each stage of `cascade`."""
    get_rows = partial(_select_rows, cascade.features)
    node_starts = cascade.tree_starts[cascade.stage_starts]
    feature_keys = np.column_stack([array.reshape(len(array), -1) for array in cascade.features])
    stages = []
    for index in range(cascade.stage_count):
        start, stop = node_starts[index : index + 2]
        _, first_uses = np.unique(feature_keys[start:stop], axis=0, return_index=True)
        stages.append(
            Stage(
                threshold=float(cascade.stage_thresholds[index]),
                tree_count=int(cascade.stage_sizes[index]),
                features=FeatureSequence(get_rows, start + np.sort(first_uses), cascade.size),
                carries_sum=index > 0 and bool(cascade.stage_carries[index]),
            )
        )
    return tuple(stages)


def _select_rows(features: Features, indices: np.ndarray) -> Features:
    return Features(*(array[indices] for array in features))


def _to_array(indices: range | np.ndarray) -> np.ndarray:
    return np.arange(indices.start, indices.stop, indices.step) if isinstance(indices, range) else indices
