"""A scikit-learn estimator for the trainer's Gentle AdaBoost. No other module imports scikit-learn."""

from collections import deque
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.threads import resolve_thread_count
from lcdetect.training.boosting.table import fit_trees, iter_raw_scores

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError('GentleBoostClassifier requires scikit-learn: pip install "scikit-learn>=1.6"') from error

_MAX_DEPTH = 8


class GentleBoostClassifier(ClassifierMixin, BaseEstimator):
    """Gentle AdaBoost (Friedman, Hastie and Tibshirani, 2000) for two classes.

    Features are converted to float32 and quantized into at most 64 equal-frequency bins. Fitting is deterministic.

    Parameters
    ----------
    n_estimators : int
        Number of trees.
    max_depth : int
        Levels per tree, from 1 (stumps) to 8.
    learning_rate : float
        Factor on every leaf value, above 0 and at most 1.
    threads : int, optional
        Threads for `fit`; by default one per core. It never changes the result.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
    n_features_in_ : int
    selected_features_ : ndarray of int
        The distinct columns that the trees test, in order of first use.
    feature_importances_ : ndarray of shape (n_features_in_,)
        The fraction of all splits that test each column.

    Examples
    --------
    >>> GentleBoostClassifier().fit([[0], [1], [2], [3]], [0, 0, 1, 1]).predict([[0.5], [2.5]])
    array([0, 1])
    """

    def __init__(
        self, n_estimators: int = 50, *, max_depth: int = 1, learning_rate: float = 1.0, threads: int | None = None
    ) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.threads = threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to the finite values `X`, of shape (samples, features), and the labels `y`, of shape (samples,)."""
        self._validate_parameters()
        values, labels = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(labels)
        classes, class_indices = np.unique(labels, return_inverse=True)
        if len(classes) == 1:
            raise DataError(f"y has 1 class, {classes[0]}, but 2 are required")
        if len(classes) > 2:
            raise DataError(
                f"Only binary classification is supported. y has {len(classes)} classes: use OneVsRestClassifier"
            )
        self.classes_ = classes
        signs = 2.0 * class_indices - 1
        threads = resolve_thread_count(self.threads)
        self._trees = fit_trees(values, signs, self.n_estimators, self.max_depth, self.learning_rate, threads)
        columns = np.concatenate(
            [splits.features[splits.is_split, 0] for tree in self._trees for splits in tree.levels]
        )
        self.selected_features_ = columns[np.sort(np.unique(columns, return_index=True)[1])]
        self.feature_importances_ = np.bincount(columns, minlength=values.shape[1]) / len(columns)
        return self

    def staged_decision_function(self, X: ArrayLike) -> Iterator[np.ndarray]:
        """Iterate over the `decision_function` of `X` after each tree."""
        check_is_fitted(self, "classes_")
        return iter_raw_scores(self._trees, validate_data(self, X, dtype=np.float32, reset=False))

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the sum of the trees for each row of `X`. It estimates half the logit of ``classes_[1]``."""
        return deque(self.staged_decision_function(X), maxlen=1).pop()

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the (samples, 2) probabilities of `classes_` for the rows of `X`."""
        return expit(np.outer(self.decision_function(X), (-2, 2)))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the more probable class for each row of `X`."""
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(int)]

    def _validate_parameters(self) -> None:
        n_estimators, max_depth, learning_rate = self.n_estimators, self.max_depth, self.learning_rate
        if not isinstance(n_estimators, int | Integral) or n_estimators < 1:
            raise UsageError(f"n_estimators must be an integer of at least 1, not {n_estimators!r}")
        if not isinstance(max_depth, int | Integral) or not 1 <= max_depth <= _MAX_DEPTH:
            raise UsageError(f"max_depth must be an integer from 1 to {_MAX_DEPTH}, not {max_depth!r}")
        if not isinstance(learning_rate, float | Real) or not 0 < learning_rate <= 1:
            raise UsageError(f"learning_rate must be above 0 and at most 1, not {learning_rate!r}")
