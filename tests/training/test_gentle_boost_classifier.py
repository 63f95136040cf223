"""Tests of `GentleBoostClassifier`."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from lcdetect import GentleBoostClassifier, UsageError
from lcdetect.training.features.table import quantize_table


@parametrize_with_checks([GentleBoostClassifier(), GentleBoostClassifier(10, max_depth=3)])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("max_depth", [1, 2])
def test_scores_match_gentle_adaboost_on_scikit_learn_trees(max_depth):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 40, (2000, 7))
    signs = np.where(values[:, 2] + values[:, 5] + rng.normal(0, 20, 2000) > 39, 1, -1)
    expected = np.zeros(2000)
    for scores in GentleBoostClassifier(4, max_depth=max_depth).fit(values, signs).staged_decision_function(values):
        tree = DecisionTreeRegressor(max_depth=max_depth).fit(values, signs, np.exp(-signs * expected))
        expected += tree.predict(values)
        np.testing.assert_allclose(scores, expected, atol=0.01)


def test_rare_value_of_a_feature_is_separated():
    values = np.zeros((1000, 3))
    values[:2, 1] = 1e-20
    classifier = GentleBoostClassifier(1).fit(values, values[:, 1] > 0)
    assert classifier.score(values, values[:, 1] > 0) == 1
    assert classifier.selected_features_.tolist() == [1]
    assert classifier.feature_importances_.tolist() == [0, 1, 0]


def test_bins_have_equal_frequency_and_agree_with_edges():
    table = np.random.default_rng(0).lognormal(0, 5, (1, 640)).astype(np.float32)
    (bins,), (edges,) = quantize_table(table, threads=1)
    assert np.bincount(bins).tolist() == [10] * 64
    np.testing.assert_array_equal(bins, np.searchsorted(edges, table[0], side="right"))


def test_thread_count_does_not_change_scores():
    values = np.random.default_rng(0).normal(size=(300, 500))
    labels = values[:, :9].sum(axis=1) > 0
    scores = [GentleBoostClassifier(5, threads=count).fit(values, labels).decision_function(values) for count in (1, 3)]
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize(
    ("name", "value"), [("n_estimators", 0), ("max_depth", 9), ("learning_rate", 0), ("threads", 0)]
)
def test_invalid_parameter_raises_usage_error(name, value):
    with pytest.raises(UsageError, match=f"{name} must .* not {value}"):
        GentleBoostClassifier(**{name: value}).fit([[0], [1]], [0, 1])
