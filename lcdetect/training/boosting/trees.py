"""Level-wise decision tree growing, with random feature candidates followed by local search.

A feature space may hold millions of features, too many to evaluate at each node. Each level therefore evaluates a
random sample, and then small perturbations of the best features so far.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.threads import map_threaded
from lcdetect.training.boosting.splits import (
    SplitProblem,
    find_categorical_splits,
    find_oblivious_splits,
    find_ordered_splits,
)
from lcdetect.training.features.space import FeatureSpace

_MAX_PERTURBATIONS_PER_ROUND = 512  # over all nodes of a level
_MIN_PERTURBATIONS_PER_NODE = 4
_PERTURBATIONS_PER_FEATURE = 16
_MAX_BATCH_BYTES = 1 << 20  # A batch's bins stay in the CPU cache between binning and histogram building.
_MIN_BATCH_FEATURES = 32
_MIN_RELATIVE_GAIN = 1e-6  # as a multiple of the regularization


class Splits(NamedTuple):
    """Split tests, with one row per node, or a single row for a level of an oblivious tree.

    Attributes
    ----------
    features : ndarray of shape (nodes, feature_columns)
    tests : ndarray of shape (nodes,) or (nodes, 8)
        Thresholds, where ``value >= threshold`` goes right; or bit sets of the categorical codes that go left.
    is_split : bool ndarray of shape (nodes,)
        False for a node that sends every sample left.
    """

    features: np.ndarray
    tests: np.ndarray
    is_split: np.ndarray


@dataclass(frozen=True, eq=False)
class Tree:
    """A complete binary decision tree.

    Attributes
    ----------
    levels : list of Splits
        One per level, starting at the root.
    leaves : ndarray of shape (2**depth,)
        Leaf values, from left to right.
    """

    levels: list[Splits]
    leaves: np.ndarray

    def to_heap_order(self) -> Splits:
        """Return one row per node, where row 1 is the root and row n has the children 2n and 2n + 1.

        Row 0 is padding. The single row of an oblivious level is repeated for each of its nodes.
        """
        levels = [
            [column.repeat((1 << level) // len(column), axis=0) for column in splits]
            for level, splits in enumerate(self.levels)
        ]
        return Splits(*(np.concatenate([column[0], *column]) for column in zip(*levels, strict=True)))

    def concatenate_levels(self) -> Splits:
        """Return the rows of all levels, root first. An oblivious level contributes one row."""
        return Splits(*map(np.concatenate, zip(*self.levels, strict=True)))


class _CandidateSplits(NamedTuple):
    """Candidate features, each with its best test and that test's gain in every node."""

    features: np.ndarray  # (features, feature_columns)
    gains: np.ndarray  # (features, nodes)
    tests: np.ndarray  # (features, nodes) thresholds, or (features, nodes, 8) subsets


@dataclass(frozen=True)
class TreeGrower:
    """Greedy search for the splits of a tree. Leaf values are left to the loss.

    Attributes
    ----------
    feature_space : FeatureSpace
    candidate_count : int
        Number of random features evaluated per level, before the local search.
    depth : int
        Number of levels; at most 8, since node indices are uint8.
    regularization : float
        L2 penalty on leaf values, in units of the hessian.
    threads : int
    is_oblivious : bool
        Whether all nodes of a level share one feature and threshold.
    local_search_rounds : int
        Number of times that the best features are perturbed.
    """

    feature_space: FeatureSpace
    candidate_count: int
    depth: int
    regularization: float
    threads: int
    is_oblivious: bool = False
    local_search_rounds: int = 2

    def grow_tree(
        self, feature_data: Any, derivatives: np.ndarray, criterion: int, rng: np.random.Generator
    ) -> tuple[list[Splits], np.ndarray]:
        """Choose the splits of one tree, level by level.

        The root and oblivious levels are always split. Any other node needs a split parent and a non-negligible gain.

        Parameters
        ----------
        feature_data : Any
            The samples, in the layout of `feature_space`.
        derivatives : ndarray of shape (samples, 2)
            Each sample's gradient and hessian.
        criterion : int
            LEAST_SQUARES, PURITY or MISCLASSIFICATION.
        rng : Generator

        Returns
        -------
        levels : list of Splits
        leaf_indices : uint8 ndarray of shape (samples,)
        """
        derivatives = np.ascontiguousarray(derivatives, np.float32)
        node_indices = np.zeros(len(derivatives), np.uint8)
        levels: list[Splits] = []
        for level in range(self.depth):
            problem = SplitProblem(node_indices, 1 << level, derivatives, criterion, self.regularization)
            best = self._find_best_splits(feature_data, problem, rng)
            is_split = np.ones(len(best.gains), bool)
            if levels and not self.is_oblivious:
                is_split = (best.gains > _MIN_RELATIVE_GAIN * self.regularization) & levels[-1].is_split.repeat(2)
            levels.append(Splits(best.features, best.tests, is_split))
            node_indices = self._apply_splits(feature_data, node_indices, levels[-1])
        return levels, node_indices

    def compute_leaf_indices(self, levels: list[Splits], feature_data: Any, sample_count: int) -> np.ndarray:
        """Return the leaf of `levels` that each sample in `feature_data` reaches, as uint8 (sample_count,)."""
        node_indices = np.zeros(sample_count, np.uint8)
        for splits in levels:
            node_indices = self._apply_splits(feature_data, node_indices, splits)
        return node_indices

    def _find_best_splits(self, feature_data: Any, problem: SplitProblem, rng: np.random.Generator) -> _CandidateSplits:
        """Return the best feature, gain and test, in one row per node or one row for an oblivious level."""
        split_count = 1 if self.is_oblivious else problem.node_count
        random_features = self.feature_space.sample_features(rng, self.candidate_count)
        candidates = self._evaluate_features(feature_data, problem, random_features)
        perturbations_per_node = max(
            _MIN_PERTURBATIONS_PER_NODE, min(self.candidate_count // 3, _MAX_PERTURBATIONS_PER_ROUND) // split_count
        )
        for _ in range(self.local_search_rounds):
            top_rows = _find_top_rows(candidates.gains, max(1, perturbations_per_node // _PERTURBATIONS_PER_FEATURE))
            top_features = candidates.features[np.resize(top_rows, perturbations_per_node * split_count)]
            perturbed = self.feature_space.perturb_features(rng, top_features)
            candidates = _concatenate_splits([candidates, self._evaluate_features(feature_data, problem, perturbed)])
        best_rows = candidates.gains.argmax(axis=0)
        nodes = np.arange(split_count)
        return _CandidateSplits(
            candidates.features[best_rows], candidates.gains[best_rows, nodes], candidates.tests[best_rows, nodes]
        )

    def _evaluate_features(self, feature_data: Any, problem: SplitProblem, features: np.ndarray) -> _CandidateSplits:
        """Find the best test of each of `features` in each node, in parallel batches."""

        def evaluate_batch(batch: np.ndarray) -> _CandidateSplits:
            binned = self.feature_space.compute_bins(feature_data, batch)
            if self.feature_space.is_categorical:
                return _CandidateSplits(batch, *find_categorical_splits(binned.bins, problem))
            find_splits = find_oblivious_splits if self.is_oblivious else find_ordered_splits
            gains, split_bins = find_splits(binned.bins, problem)
            thresholds = binned.starts[:, None] + (split_bins + 1) * binned.widths[:, None]
            return _CandidateSplits(batch, gains, thresholds.astype(np.float32))

        batch_size = max(_MIN_BATCH_FEATURES, min(_MAX_BATCH_BYTES // len(problem.node_indices), len(features) // 2))
        batches = [features[start : start + batch_size] for start in range(0, len(features), batch_size)]
        return _concatenate_splits(map_threaded(evaluate_batch, batches, self.threads))

    def _apply_splits(self, feature_data: Any, node_indices: np.ndarray, splits: Splits) -> np.ndarray:
        """Return each sample's node in the next level: 2n if it goes left from node n, otherwise 2n + 1."""
        node_values = self.feature_space.compute_values(feature_data, splits.features)
        if self.is_oblivious:
            return 2 * node_indices + (node_values[0, : len(node_indices)] >= splits.tests[0])
        values = node_values.ravel().take(node_indices * np.int64(node_values.shape[1]) + np.arange(len(node_indices)))
        if self.feature_space.is_categorical:
            goes_right = (splits.tests[node_indices, values >> 5] >> (values & 31)) & 1 == 0
        else:
            goes_right = values >= splits.tests.take(node_indices)
        return 2 * node_indices + (goes_right & splits.is_split.take(node_indices))


def _find_top_rows(gains: np.ndarray, count: int) -> np.ndarray:
    """Return the row indices of the `count` highest gains in each column, best first, with shape (count, nodes).

    Only rows that reach some column's top `count` are sorted.
    """
    min_gains = np.partition(gains, -min(count, len(gains)), axis=0)[-min(count, len(gains))]
    rows = np.flatnonzero((gains >= min_gains).any(axis=1))
    return rows[np.argsort(-gains[rows], axis=0, kind="stable")[:count]]


def _concatenate_splits(batches: list[_CandidateSplits]) -> _CandidateSplits:
    return _CandidateSplits(*(np.concatenate(column) for column in zip(*batches, strict=True)))
