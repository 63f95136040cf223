"""Test the split search against brute-force references, and training's feature values against the detector's."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from strategies import seeds
from synthetic_data import create_texture

from lcdetect.engine.haar.integral import compute_corner_indices
from lcdetect.model.families import CELLS, CHANNEL_PADDING, CHANNELS
from lcdetect.training.boosting import losses
from lcdetect.training.boosting.sampling import find_threshold_for_pass_rate, sample_by_weight
from lcdetect.training.boosting.splits import (
    BIN_COUNT,
    LEAST_SQUARES,
    MISCLASSIFICATION,
    PURITY,
    SplitProblem,
    find_categorical_splits,
    find_oblivious_splits,
    find_ordered_splits,
)
from lcdetect.training.boosting.trees import Tree, TreeGrower
from lcdetect.training.data.samples import evaluate_cascade
from lcdetect.training.features.channels import ChannelFeatureSpace
from lcdetect.training.features.integral_images import HaarFeatureSpace, LbpFeatureSpace
from lcdetect.training.stages.assembly import create_stage

FEATURE_SPACE_FACTORIES = {
    "extended": lambda: HaarFeatureSpace("extended", (14, 10)),
    "basic": lambda: HaarFeatureSpace("basic", (14, 10)),
    "lbp": lambda: LbpFeatureSpace((14, 10)),
    "pairs": lambda: ChannelFeatureSpace(CHANNELS, (14, 10)),
    "cells": lambda: ChannelFeatureSpace(CELLS, (14, 10)),
}


def compute_impurity(sign_dataset, weights, criterion):
    if not len(sign_dataset):
        return 0
    positive_weight, negative_weight = weights[sign_dataset > 0].sum(), weights[sign_dataset < 0].sum()
    impurities = {
        LEAST_SQUARES: weights @ (sign_dataset - np.average(sign_dataset, weights=weights)) ** 2,
        PURITY: 2 * np.sqrt(positive_weight * negative_weight),
        MISCLASSIFICATION: 2 * min(positive_weight, negative_weight),
    }
    return impurities[criterion]


def compute_gain(goes_left, sign_dataset, weights, criterion):
    child_impurity = sum(
        compute_impurity(sign_dataset[mask], weights[mask], criterion) for mask in (goes_left, ~goes_left)
    )
    return compute_impurity(sign_dataset, weights, criterion) - child_impurity


def create_split_inputs(seed, bin_count):
    """Return 300 samples in two nodes, with six features of which the first predicts the sign."""
    rng = np.random.default_rng(seed)
    bins = rng.integers(0, bin_count, (6, 300), np.uint8)
    node_indices = rng.integers(0, 2, 300, np.uint8)
    signs = np.where(bins[0] / bin_count + rng.random(300) > 1, 1.0, -1.0)
    weights = rng.random(300)
    return bins, node_indices, signs, weights, np.float32([signs * weights, weights]).T.copy()


@pytest.mark.parametrize("criterion", [LEAST_SQUARES, PURITY, MISCLASSIFICATION])
@settings(max_examples=4)
@given(seeds)
def test_ordered_splits_match_exhaustive_search(criterion, seed):
    bins, node_indices, signs, weights, derivatives = create_split_inputs(seed, BIN_COUNT)
    gains, split_bins = find_ordered_splits(bins, SplitProblem(node_indices, 2, derivatives, criterion, 1e-9))
    for feature, node in np.ndindex(gains.shape):
        in_node = node_indices == node
        reference_gains = [
            compute_gain(bins[feature, in_node] <= last_left_bin, signs[in_node], weights[in_node], criterion)
            for last_left_bin in range(BIN_COUNT)
        ]
        expected_gain = pytest.approx(max(reference_gains), abs=2e-3)
        assert gains[feature, node] == expected_gain
        assert reference_gains[split_bins[feature, node]] == expected_gain


@settings(max_examples=4)
@given(seeds)
def test_oblivious_splits_match_exhaustive_search_over_all_nodes(seed):
    bins, node_indices, signs, weights, derivatives = create_split_inputs(seed, BIN_COUNT)
    gains, split_bins = find_oblivious_splits(bins, SplitProblem(node_indices, 2, derivatives, LEAST_SQUARES, 1e-3))
    for feature_bins, (gain,), (split_bin,) in zip(bins, gains, split_bins, strict=True):
        reference_gains = [
            sum(
                compute_gain(feature_bins[in_node] <= last_left_bin, signs[in_node], weights[in_node], LEAST_SQUARES)
                for in_node in (node_indices == 0, node_indices == 1)
            )
            for last_left_bin in range(BIN_COUNT)
        ]
        expected_gain = pytest.approx(max(reference_gains), abs=0.02)
        assert gain == expected_gain
        assert reference_gains[split_bin] == expected_gain


@settings(max_examples=4)
@given(seeds)
def test_categorical_splits_match_exhaustive_subset_search(seed):
    codes, node_indices, signs, weights, derivatives = create_split_inputs(seed, 6)
    codes = codes * np.uint8(50)
    gains, subsets = find_categorical_splits(codes, SplitProblem(node_indices, 2, derivatives, LEAST_SQUARES, 1e-9))
    for feature, node in np.ndindex(gains.shape):
        in_node = node_indices == node
        node_codes = codes[feature, in_node]
        max_gain = max(
            compute_gain(np.array(subset)[node_codes // 50], signs[in_node], weights[in_node], LEAST_SQUARES)
            for subset in itertools.product([False, True], repeat=6)
        )
        goes_left = (subsets[feature, node][node_codes >> 5] >> (node_codes & 31)) & 1 == 1
        expected_gain = pytest.approx(max_gain, abs=1e-3)
        assert gains[feature, node] == expected_gain
        assert compute_gain(goes_left, signs[in_node], weights[in_node], LEAST_SQUARES) == expected_gain


def create_feature_data(space_name):
    rng = np.random.default_rng(0)
    padding = 2 * CHANNEL_PADDING if space_name in ("pairs", "cells") else 0
    samples = np.array([create_texture(rng, 14 + padding, 10 + padding) for _ in range(150)])
    space = FEATURE_SPACE_FACTORIES[space_name]()
    return rng, space, samples, space.extract_features(samples, 2)


@pytest.mark.parametrize("space_name", ["extended", "pairs"])
def test_bins_equal_quantized_feature_values(space_name):
    rng, space, samples, feature_data = create_feature_data(space_name)
    features = space.perturb_features(rng, space.sample_features(rng, 50))
    bins, starts, widths = space.compute_bins(feature_data, features)
    values = space.compute_values(feature_data, features)[:, : len(samples)]
    expected_bins = np.clip((values - starts[:, None]) // widths[:, None], 0, BIN_COUNT - 1)
    assert (bins[:, : len(samples)] == expected_bins).mean() > 0.999
    assert expected_bins.std() > 5


@pytest.mark.parametrize("space_name", FEATURE_SPACE_FACTORIES)
def test_training_and_detection_compute_equal_raw_scores(space_name):
    rng, space, samples, feature_data = create_feature_data(space_name)
    raw_scores = np.zeros(len(samples))
    trees = []
    for depth in (1, 2, 5):
        derivatives = losses.GentleAdaBoost(rng.choice([-1.0, 1.0], len(samples))).compute_derivatives(raw_scores)
        grower = TreeGrower(
            space, candidate_count=64, depth=depth, regularization=0.01, threads=2, is_oblivious=space_name == "cells"
        )
        levels, leaf_indices = grower.grow_tree(feature_data, derivatives, LEAST_SQUARES, rng)
        assert np.array_equal(leaf_indices, grower.compute_leaf_indices(levels, feature_data, len(samples)))
        tree = Tree(levels, rng.integers(-60, 60, 2**depth) / 64)
        raw_scores += tree.leaves[leaf_indices]
        trees.append(tree)
    passed_stage_counts, detector_scores = evaluate_cascade(create_stage(space, trees, 0.0, False), samples, 2)
    assert np.array_equal(detector_scores, raw_scores)
    assert np.array_equal(passed_stage_counts, raw_scores >= 0)
    assert len(set(raw_scores)) > 8


@pytest.mark.parametrize(
    ("loss_name", "expected"), [("gentle", 0.5), ("real", np.log(3) / 2), ("discrete", np.log(3) / 2), ("logit", 1.0)]
)
def test_leaf_values_match_each_boosting_formula(loss_name, expected):
    signs = np.repeat([1.0, -1.0, 1.0, -1.0], [3000, 1000, 1000, 3000])
    leaf_indices = np.repeat([0, 1], 4000)
    loss = losses.LOSSES_BY_NAME[loss_name](signs)
    gradients, hessians = losses.sum_derivatives_by_leaf(leaf_indices, 2, loss.compute_derivatives(np.zeros(8000)))
    assert loss.compute_leaf_values(gradients, hessians, 0) == pytest.approx([expected, -expected], abs=1e-3)


def test_sample_by_weight_is_unbiased_and_trims_lowest_weights():
    rng = np.random.default_rng(0)
    weights = rng.exponential(1, 50_000) ** 3
    indices, importance_weights = sample_by_weight(weights, 2000, 1.0, rng)
    assert len(indices) == pytest.approx(2000, rel=0.1)
    assert weights[indices] @ importance_weights == pytest.approx(weights.sum(), rel=0.05)

    indices, importance_weights = sample_by_weight(weights, 10**6, 0.95, rng)
    assert weights[indices].sum() == pytest.approx(0.95 * weights.sum(), rel=1e-3)
    assert (importance_weights == 1).all()


def test_threshold_is_highest_that_meets_pass_rate():
    assert find_threshold_for_pass_rate(np.arange(1000.0), 0.995) == 5


@pytest.mark.parametrize(
    "space", [HaarFeatureSpace("extended", (13, 9)), HaarFeatureSpace("all", (8, 20)), LbpFeatureSpace((12, 15))]
)
def test_corner_offsets_match_stored_rectangles(space):
    features = space.sample_features(np.random.default_rng(0), 500)
    planes, ys, xs = compute_corner_indices(space.to_model_features(features))
    width, height = space.size
    assert np.array_equal(space._compute_offsets(features), 16 * ((planes * (height + 1) + ys) * (width + 1) + xs))
