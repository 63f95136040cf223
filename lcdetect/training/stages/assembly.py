"""Conversion of trained trees into the flat arrays of a `Cascade`."""

from collections.abc import Sequence

import numpy as np

from lcdetect.model.cascade import Cascade, concatenate_cascades
from lcdetect.training.boosting.trees import Splits, Tree
from lcdetect.training.features.space import WindowFeatureSpace

ACCEPT_ALL_THRESHOLD = -1e6  # a stage threshold below any possible sum
_SUBSET_WORD_COUNT = 8


def create_stage(
    feature_space: WindowFeatureSpace, trees: Sequence[Tree], threshold: float, carries_sum: bool
) -> Cascade:
    """Create a one-stage cascade from trees, omitting the nodes that are not split.

    In the result's `children`, a positive entry is a node index within the tree. Any other is a negated leaf index.

    Parameters
    ----------
    feature_space : WindowFeatureSpace
        The space to which the trees' features belong.
    trees : sequence of Tree
    threshold : float
        Minimum sum that passes the stage.
    carries_sum : bool
        Whether the stage adds to the previous stage's sum, as in a soft cascade, instead of starting at zero.
    """
    features = []
    tests = []
    children: list[int] = []
    leaves: list[float] = []
    for tree in trees:
        heap = tree.to_heap_order()
        split_nodes = (np.flatnonzero(heap.is_split[1:]) + 1).tolist()
        features.append(heap.features[split_nodes])
        tests.append(heap.tests[split_nodes])
        first_leaf = len(leaves)
        for child in (2 * node + branch for node in split_nodes for branch in range(2)):
            if child in split_nodes:
                children.append(split_nodes.index(child))
            else:
                children.append(first_leaf - len(leaves))
                leaves.append(_get_leftmost_leaf(tree, child))
    all_tests = np.concatenate(tests)
    return Cascade(
        feature_space.size,
        **feature_space.to_model_features(np.concatenate(features))._asdict(),
        thresholds=np.zeros(len(all_tests)) if feature_space.is_categorical else all_tests,
        subsets=all_tests if feature_space.is_categorical else np.empty((0, _SUBSET_WORD_COUNT)),
        children=np.reshape(children, (-1, 2)),
        leaves=np.array(leaves),
        tree_sizes=np.array([len(tree_features) for tree_features in features]),
        stage_sizes=np.array([len(trees)]),
        stage_thresholds=np.array([threshold]),
        stage_carries=np.array([carries_sum]),
    )


def _get_leftmost_leaf(tree: Tree, node: int) -> float:
    """Return the value of the leftmost leaf below the heap index `node`, where an unsplit node sends all samples."""
    while node < len(tree.leaves):
        node *= 2
    return tree.leaves[node - len(tree.leaves)]


def create_accept_all_cascade(feature_space: WindowFeatureSpace) -> Cascade:
    """Create a cascade that accepts every window except flat ones, for mining before the first stage."""
    tests = np.zeros((1, _SUBSET_WORD_COUNT) if feature_space.is_categorical else 1)
    root = Splits(feature_space.sample_features(np.random.default_rng(0), 1), tests, np.ones(1, bool))
    return create_stage(feature_space, [Tree([root], np.zeros(2, np.float32))], 0.0, carries_sum=False)


def insert_stages(cascade: Cascade, stage_index: int, stages: Sequence[Cascade]) -> Cascade:
    """Return a copy of `cascade` with `stages` inserted before the stage at `stage_index`."""
    prefix = [cascade.slice_stages(0, stage_index)] if stage_index else []
    suffix = [cascade.slice_stages(stage_index, cascade.stage_count)] if stage_index < cascade.stage_count else []
    return concatenate_cascades([*prefix, *stages, *suffix])
