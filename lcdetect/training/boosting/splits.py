"""Histogram-based split search for decision trees.

Each sample has a gradient and a hessian of the loss; for AdaBoost these are its signed weight and its weight. One
pass over the samples sums them into a histogram per feature and node, and a pass over the bins then evaluates every
split. With G and H the sums over a node, a split's gain is ``score(left) + score(right) - score(parent)``:

================= ================================ ================================================================
criterion         score                            meaning
================= ================================ ================================================================
LEAST_SQUARES     ``G**2 / (H + regularization)``  twice the loss decrease of a Newton step (Gentle, LogitBoost)
PURITY            ``-sqrt(H**2 - G**2)``           ``-2 * sqrt(W+ * W-)``, Schapire and Singer's -Z (Real AdaBoost)
MISCLASSIFICATION ``abs(G)``                       correct minus misclassified weight (Discrete AdaBoost)
================= ================================ ================================================================

W+ and W- are the total weights of the node's positives and negatives. `load` and `store` take flat element offsets.
"""

from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.engine.simd import deinterleave, load, load_scalar, maximum, repeat_lanes, store
from lcdetect.training.features.space import BIN_COUNT

LEAST_SQUARES, PURITY, MISCLASSIFICATION = range(3)
CATEGORY_COUNT = 256  # distinct codes of a categorical (LBP) feature
GRADIENT, HESSIAN = range(2)
_FEATURES_PER_PASS = 4  # Independent histograms hide the latency of consecutive additions to one bin.


class SplitProblem(NamedTuple):
    """The inputs of the split search for one level of one tree.

    Attributes
    ----------
    node_indices : uint8 ndarray of shape (samples,)
        Each sample's node within the level.
    node_count : int
    derivatives : float32 ndarray of shape (samples, 2)
        Columns GRADIENT and HESSIAN.
    criterion : int
        LEAST_SQUARES, PURITY or MISCLASSIFICATION.
    regularization : float
        L2 penalty that LEAST_SQUARES adds to each node's hessian, so that a few samples cannot determine a split.
    """

    node_indices: np.ndarray
    node_count: int
    derivatives: np.ndarray
    criterion: int
    regularization: float


@inline_kernel
def _compute_node_score(gradient: float, hessian: float, problem: SplitProblem) -> float:
    """Return the score of a node with the sums `gradient` and `hessian`, as in the module's table."""
    if problem.criterion == LEAST_SQUARES:
        return gradient * gradient / (hessian + problem.regularization)
    if problem.criterion == PURITY:
        return -np.sqrt(max(hessian * hessian - gradient * gradient, 0.0))
    return abs(gradient)


@inline_kernel
def _add_to_bin(histograms: np.ndarray, offset: int, derivatives: Any) -> None:
    """Add the vector `derivatives`, a (gradient, hessian) pair, to the bin at `offset` in `histograms`."""
    store(histograms, offset, load(histograms, offset, 2) + derivatives)


@inline_kernel
def _build_histograms(bins: np.ndarray, first_feature: int, problem: SplitProblem, histograms: np.ndarray) -> None:
    """Overwrite `histograms`, float32 (4, nodes, bins, 2), for the four rows of `bins` from `first_feature` on.

    If fewer than four rows remain, the last one is repeated.
    """
    stride = bins.shape[1]
    last_feature = len(bins) - 1
    row_0 = first_feature * stride
    row_1 = min(first_feature + 1, last_feature) * stride
    row_2 = min(first_feature + 2, last_feature) * stride
    row_3 = min(first_feature + 3, last_feature) * stride
    feature_stride = histograms[0].size
    node_stride = 2 * histograms.shape[2]
    for offset in range(histograms.size):
        store(histograms, offset, 0)
    for sample in range(len(problem.node_indices)):
        node_offset = load_scalar(problem.node_indices, sample) * node_stride
        derivatives = load(problem.derivatives, 2 * sample, 2)
        _add_to_bin(histograms, node_offset + 2 * load_scalar(bins, row_0 + sample), derivatives)
        _add_to_bin(histograms, feature_stride + node_offset + 2 * load_scalar(bins, row_1 + sample), derivatives)
        _add_to_bin(histograms, 2 * feature_stride + node_offset + 2 * load_scalar(bins, row_2 + sample), derivatives)
        _add_to_bin(histograms, 3 * feature_stride + node_offset + 2 * load_scalar(bins, row_3 + sample), derivatives)


@inline_kernel
def _find_best_split(histogram: np.ndarray, bin_order: np.ndarray, problem: SplitProblem) -> tuple[float, int]:
    """Find the prefix of `bin_order` that is the best left child for one node's `histogram` of shape (bins, 2).

    Returns the gain, and the last index into `bin_order` that goes left. Empty bins cause consecutive splits to tie;
    the middle one is chosen.
    """
    total_gradient = 0.0
    total_hessian = 0.0
    for index in range(len(bin_order)):
        total_gradient += load_scalar(histogram, 2 * index + GRADIENT)
        total_hessian += load_scalar(histogram, 2 * index + HESSIAN)
    parent_score = _compute_node_score(total_gradient, total_hessian, problem)
    best_score = parent_score
    first_best_index = 0
    last_best_index = 0
    left_gradient = 0.0
    left_hessian = 0.0
    for index in range(len(bin_order) - 1):
        left_gradient += load_scalar(histogram, 2 * load_scalar(bin_order, index) + GRADIENT)
        left_hessian += load_scalar(histogram, 2 * load_scalar(bin_order, index) + HESSIAN)
        left_score = _compute_node_score(left_gradient, left_hessian, problem)
        right_score = _compute_node_score(total_gradient - left_gradient, total_hessian - left_hessian, problem)
        score = left_score + right_score
        if score > best_score:
            best_score = score
            first_best_index = index
            last_best_index = index
        elif score == best_score and last_best_index == index - 1:
            last_best_index = index
    return best_score - parent_score, (first_best_index + last_best_index) // 2


@inline_kernel
def _compute_least_squares_scores(sums: Any, regularization: float) -> Any:
    """Return ``G**2 / (H + regularization)`` for each pair in `sums`, a vector of interleaved (G, H) pairs."""
    gradients = deinterleave(sums, GRADIENT)
    return gradients * gradients / (maximum(deinterleave(sums, HESSIAN), 0) + regularization)


@inline_kernel
def _accumulate_split_scores(histogram: np.ndarray, regularization: float, scores: np.ndarray) -> None:
    """Add to ``scores[b]`` the least-squares score of splitting one node after bin b, for every b.

    `histogram`, of shape (BIN_COUNT, 2), is overwritten with its cumulative sums.
    """
    total = load(histogram, 0, 2)
    for offset in range(2, 2 * BIN_COUNT, 2):
        total += load(histogram, offset, 2)
        store(histogram, offset, total)
    for first_bin in range(0, BIN_COUNT, 8):
        left_sums = load(histogram, 2 * first_bin, 16)
        left_scores = _compute_least_squares_scores(left_sums, regularization)
        right_scores = _compute_least_squares_scores(repeat_lanes(total, left_sums) - left_sums, regularization)
        store(scores, first_bin, load(scores, first_bin, 8) + (left_scores + right_scores))


@kernel
def find_ordered_splits(bins: np.ndarray, problem: SplitProblem) -> tuple[np.ndarray, np.ndarray]:
    """Find the best threshold of each ordered feature in each node.

    Parameters
    ----------
    bins : uint8 ndarray of shape (features, >= samples)
        Bin indices below BIN_COUNT.
    problem : SplitProblem

    Returns
    -------
    gains : float64 ndarray of shape (features, nodes)
    split_bins : int64 ndarray of shape (features, nodes)
        The last bin that goes to the left child.
    """
    gains = np.empty((len(bins), problem.node_count))
    split_bins = np.empty((len(bins), problem.node_count), np.int64)
    histograms = np.empty((_FEATURES_PER_PASS, problem.node_count, BIN_COUNT, 2), np.float32)
    bin_order = np.arange(BIN_COUNT)
    for first_feature in range(0, len(bins), _FEATURES_PER_PASS):
        _build_histograms(bins, first_feature, problem, histograms)
        for feature in range(first_feature, min(first_feature + _FEATURES_PER_PASS, len(bins))):
            for node in range(problem.node_count):
                gains[feature, node], split_bins[feature, node] = _find_best_split(
                    histograms[feature - first_feature, node], bin_order, problem
                )
    return gains, split_bins


@kernel
def find_oblivious_splits(bins: np.ndarray, problem: SplitProblem) -> tuple[np.ndarray, np.ndarray]:
    """Find the best threshold of each ordered feature when all nodes of the level share it (an oblivious tree).

    Parameters
    ----------
    bins : uint8 ndarray of shape (features, >= samples)
        Bin indices below BIN_COUNT.
    problem : SplitProblem
        Its criterion is ignored: this search always uses LEAST_SQUARES.

    Returns
    -------
    gains : float64 ndarray of shape (features, 1)
        Summed over the nodes.
    split_bins : int64 ndarray of shape (features, 1)
        The last bin that goes to the left child.
    """
    gains = np.empty((len(bins), 1))
    split_bins = np.empty((len(bins), 1), np.int64)
    histograms = np.empty((_FEATURES_PER_PASS, problem.node_count, BIN_COUNT, 2), np.float32)
    scores = np.empty(BIN_COUNT, np.float32)
    for first_feature in range(0, len(bins), _FEATURES_PER_PASS):
        _build_histograms(bins, first_feature, problem, histograms)
        for feature in range(first_feature, min(first_feature + _FEATURES_PER_PASS, len(bins))):
            scores[:] = 0
            for node in range(problem.node_count):
                _accumulate_split_scores(histograms[feature - first_feature, node], problem.regularization, scores)
            split_bins[feature, 0] = np.argmax(scores[:-1])
            # A split after the last bin sends every sample left, so scores[-1] is the parents' score.
            gains[feature, 0] = scores[split_bins[feature, 0]] - scores[-1]
    return gains, split_bins


@kernel
def find_categorical_splits(codes: np.ndarray, problem: SplitProblem) -> tuple[np.ndarray, np.ndarray]:
    """Find the best subset of codes of each categorical feature in each node.

    The optimal subset is a prefix of the codes sorted by G / H (Fisher, 1958; Breiman et al., 1984), so a linear
    search replaces one over 2**256 subsets.

    Parameters
    ----------
    codes : uint8 ndarray of shape (features, >= samples)
    problem : SplitProblem

    Returns
    -------
    gains : float64 ndarray of shape (features, nodes)
    subsets : uint32 ndarray of shape (features, nodes, 8)
        Bit sets of the codes that go left: code c is bit ``c % 32`` of word ``c // 32``.
    """
    gains = np.empty((len(codes), problem.node_count))
    subsets = np.zeros((len(codes), problem.node_count, CATEGORY_COUNT // 32), np.uint32)
    histograms = np.empty((_FEATURES_PER_PASS, problem.node_count, CATEGORY_COUNT, 2), np.float32)
    mean_gradients = np.empty(CATEGORY_COUNT)
    for first_feature in range(0, len(codes), _FEATURES_PER_PASS):
        _build_histograms(codes, first_feature, problem, histograms)
        for feature in range(first_feature, min(first_feature + _FEATURES_PER_PASS, len(codes))):
            for node in range(problem.node_count):
                histogram = histograms[feature - first_feature, node]
                for code in range(CATEGORY_COUNT):  # A code without samples sorts first, with the negatives.
                    hessian = histogram[code, HESSIAN]
                    mean_gradients[code] = histogram[code, GRADIENT] / hessian if hessian > 0 else -np.inf
                code_order = np.argsort(mean_gradients)
                gains[feature, node], last_left_index = _find_best_split(histogram, code_order, problem)
                for code in code_order[: last_left_index + 1]:
                    subsets[feature, node, code >> 5] |= np.uint32(1 << (code & 31))
    return gains, subsets
