"""Gentle AdaBoost on a precomputed feature matrix."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from lcdetect.training.boosting.booster import Booster
from lcdetect.training.boosting.losses import GentleAdaBoost
from lcdetect.training.boosting.trees import Splits, Tree, TreeGrower
from lcdetect.training.features.table import TableFeatureSpace, quantize_table

_REGULARIZATION = 0.01  # in units of the mean sample weight; it keeps an empty leaf's value finite


def fit_trees(
    values: np.ndarray, signs: np.ndarray, tree_count: int, depth: int, shrinkage: float, threads: int
) -> list[Tree]:
    """Fit boosted trees, searching every feature at every node.

    Parameters
    ----------
    values : float32 ndarray of shape (samples, features)
        Finite.
    signs : ndarray of shape (samples,)
        +1 for a positive, -1 for a negative.
    tree_count, depth, shrinkage, threads
        See `Booster` and `TreeGrower`.

    Returns
    -------
    list of Tree
        Their features are column indices, and their thresholds are in the units of `values`.
    """
    bins, edges = quantize_table(values.T, threads)
    space = TableFeatureSpace(len(bins))
    is_oblivious = depth == 1  # A stump is also an oblivious tree, whose split search is vectorized.
    grower = TreeGrower(space, len(bins), depth, _REGULARIZATION, threads, is_oblivious, local_search_rounds=0)
    trees = Booster(grower, shrinkage).generate_trees(
        bins, GentleAdaBoost(signs), np.zeros(len(signs)), np.random.default_rng(0)
    )

    def convert_thresholds(splits: Splits) -> Splits:
        """Replace the index of the first bin that goes right by its lower edge."""
        return splits._replace(tests=edges[splits.features[:, 0], splits.tests.astype(np.int64) - 1])

    return [Tree(list(map(convert_thresholds, tree.levels)), tree.leaves) for tree in islice(trees, tree_count)]


def iter_raw_scores(trees: Sequence[Tree], values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the (samples,) raw scores of `values`, of shape (samples, features), after each of `trees`."""
    sample_count, feature_count = values.shape
    grower = TreeGrower(TableFeatureSpace(feature_count), feature_count, len(trees[0].levels), _REGULARIZATION, 1)
    raw_scores = np.zeros(sample_count)
    for tree in trees:
        raw_scores = raw_scores + tree.leaves[grower.compute_leaf_indices(tree.levels, values.T, sample_count)]
        yield raw_scores
