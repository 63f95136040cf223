"""Boosting losses: LogitBoost, Discrete, Real and Gentle AdaBoost, positive-unlabeled logistic loss and Huber loss.

The first four are treated as in Friedman, Hastie and Tibshirani, "Additive Logistic Regression" (2000).
A loss object holds its samples' targets and weights. The formulas use these symbols:

====== ==========================================================================================
y      a sample's sign: +1 for a positive, -1 for a negative
c      its fixed weight
F      its raw score, the sum of the trees so far
g, h   its gradient -dL/dF and hessian d2L/dF2. "Gradient" always means this *negative* gradient.
G, H   the sums of g and h over a leaf, whose Newton step is therefore G / H
W+, W- for AdaBoost, the weights of a leaf's positives and negatives: (H + G) / 2 and (H - G) / 2
====== ==========================================================================================
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logsumexp

from lcdetect.training.boosting.splits import GRADIENT, HESSIAN, LEAST_SQUARES, MISCLASSIFICATION, PURITY

_MAX_NEWTON_STEP = 2.0
_MAX_LOGIT = 30  # The sigmoid is within 1e-13 of 0 or 1 beyond this magnitude.


class Loss(Protocol):
    """The parts of a boosting algorithm that depend on the loss function."""

    @property
    def criterion(self) -> int:
        """The split criterion: LEAST_SQUARES, PURITY or MISCLASSIFICATION."""

    def compute_derivatives(self, raw_scores: np.ndarray) -> np.ndarray:
        """Compute each sample's negative gradient and hessian.

        Parameters
        ----------
        raw_scores : ndarray of shape (samples,)

        Returns
        -------
        ndarray of shape (samples, 2)
            Columns GRADIENT and HESSIAN, multiplied by the sample weights.
        """

    def compute_leaf_values(self, gradients: np.ndarray, hessians: np.ndarray, regularization: float) -> np.ndarray:
        """Compute the leaf values of one tree, before shrinkage.

        Parameters
        ----------
        gradients, hessians : ndarray of shape (leaves,)
            The sums G and H over each leaf's samples.
        regularization : float
            L2 penalty on the leaf values. Real and Discrete AdaBoost ignore it.

        Returns
        -------
        ndarray of shape (leaves,)
        """


class _NewtonLoss:
    """Base class of losses whose trees take one regularized Newton step per leaf."""

    criterion = LEAST_SQUARES

    def compute_leaf_values(self, gradients: np.ndarray, hessians: np.ndarray, regularization: float) -> np.ndarray:
        """Return ``G / (H + regularization)``, clipped because the step diverges as H approaches 0."""
        return np.clip(gradients / (hessians + regularization), -_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)


@dataclass(frozen=True, eq=False)
class _BinaryClassificationLoss(_NewtonLoss):
    """Base class that holds each sample's sign y and weight c."""

    signs: np.ndarray
    weights: np.ndarray | float = 1.0


class LogitBoost(_BinaryClassificationLoss):
    """LogitBoost: Newton steps on the logistic loss ``L = c * log(1 + exp(-y * F))``.

    F estimates the logit of the positive class (the paper's F is half of it). Since ``abs(g) <= c``, a mislabeled
    sample has bounded influence, unlike in AdaBoost.
    """

    def compute_derivatives(self, raw_scores: np.ndarray) -> np.ndarray:
        """Return ``g = c * y * e`` and ``h = c * e * (1 - e)``, with the error probability ``e = sigmoid(-y * F)``."""
        errors = expit(-self.signs * raw_scores)
        return np.stack([self.weights * self.signs * errors, self.weights * errors * (1 - errors)], axis=1)


class GentleAdaBoost(_BinaryClassificationLoss):
    """Gentle AdaBoost: Newton steps on the exponential loss ``L = c * exp(-y * F)``.

    A leaf's value is the weighted mean of its signs, ``(W+ - W-) / (W+ + W- + regularization)``, so it is in [-1, 1].
    """

    def compute_derivatives(self, raw_scores: np.ndarray) -> np.ndarray:
        """Return ``g = y * w`` and ``h = w``, with AdaBoost's weights ``w = c * exp(-y * F)`` scaled to a mean of 1."""
        exponents = -self.signs * raw_scores
        weights = self.weights * np.exp(exponents - exponents.max())  # The shift prevents overflow.
        weights *= len(weights) / weights.sum()
        return np.stack([self.signs * weights, weights], axis=1)


class RealAdaBoost(GentleAdaBoost):
    """Real AdaBoost (Schapire and Singer, 1999): each leaf minimizes its exponential loss in closed form."""

    criterion = PURITY

    def compute_leaf_values(self, gradients: np.ndarray, hessians: np.ndarray, regularization: float) -> np.ndarray:
        """Return ``log((W+ + 0.5) / (W- + 0.5)) / 2``. The smoothing terms keep a pure leaf's value finite."""
        return 0.5 * np.log((hessians + gradients + 1) / (hessians - gradients + 1))


class DiscreteAdaBoost(GentleAdaBoost):
    """Discrete AdaBoost (Freund and Schapire, 1997): each tree votes +1 or -1, with one weight alpha."""

    criterion = MISCLASSIFICATION

    def compute_leaf_values(self, gradients: np.ndarray, hessians: np.ndarray, regularization: float) -> np.ndarray:
        """Return each leaf's majority sign times ``alpha = log((1 - error) / error) / 2``.

        `error` is the tree's weighted error rate, so alpha is the arctanh of the edge ``1 - 2 * error``.
        Adding 1 to the total weight keeps alpha finite for a tree without errors.
        """
        edge = abs(gradients).sum() / (hessians.sum() + 1)
        return np.where(gradients > 0, 1, -1) * np.arctanh(edge)


@dataclass(frozen=True, eq=False)
class PositiveUnlabeledLoss(_NewtonLoss):
    """Logistic loss for positive-unlabeled learning, where some objects lack a label and appear as negatives.

    With ``p = sigmoid(F)``, a negative's target t is the posterior probability that it is an unlabeled object,
    ``t = u * p / (1 - p + u * p)``, as in the E step of expectation maximization. A negative with a very high score
    therefore stops lowering the scores. A positive's target is 1. With u = 0 this is `LogitBoost`.

    Attributes
    ----------
    signs, weights : ndarray of shape (samples,)
        y and c.
    unlabeled_fractions : ndarray of shape (samples,)
        u, the fraction of objects that have no label in each sample's image.
    """

    signs: np.ndarray
    weights: np.ndarray
    unlabeled_fractions: np.ndarray

    def compute_derivatives(self, raw_scores: np.ndarray) -> np.ndarray:
        """Return ``g = c * (t - p)`` and ``h = c * p * (1 - p)``."""
        probabilities = expit(raw_scores.clip(-_MAX_LOGIT, _MAX_LOGIT))
        unlabeled_probabilities = self.unlabeled_fractions * probabilities
        targets = np.where(self.signs > 0, 1, unlabeled_probabilities / (1 - probabilities + unlabeled_probabilities))
        return np.stack([targets - probabilities, probabilities * (1 - probabilities)], axis=1) * self.weights[:, None]


@dataclass(frozen=True, eq=False)
class HuberLoss(_NewtonLoss):
    """Huber regression loss: quadratic for residuals up to `delta`, and linear beyond, which limits outliers.

    Attributes
    ----------
    targets, weights : ndarray of shape (samples,)
    delta : float
        In the units of the targets.
    """

    targets: np.ndarray
    weights: np.ndarray
    delta: float

    def compute_derivatives(self, raw_scores: np.ndarray) -> np.ndarray:
        """Return ``g = c * clip(target - F, -delta, delta)`` and ``h = c``, an upper bound on the true hessian."""
        residuals = np.clip(self.targets - raw_scores, -self.delta, self.delta)
        return np.stack([self.weights * residuals, self.weights], axis=1)


LOSSES_BY_NAME: dict[str, type[GentleAdaBoost | LogitBoost]] = {
    "gentle": GentleAdaBoost,
    "discrete": DiscreteAdaBoost,
    "real": RealAdaBoost,
    "logit": LogitBoost,
}


def sum_derivatives_by_leaf(
    leaf_indices: np.ndarray, leaf_count: int, derivatives: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sum the gradients and hessians of the samples in each leaf.

    Parameters
    ----------
    leaf_indices : ndarray of shape (samples,)
        Each sample's leaf, in ``range(leaf_count)``.
    leaf_count : int
    derivatives : ndarray of shape (samples, 2)

    Returns
    -------
    gradients, hessians : ndarray of shape (leaf_count,)
    """
    gradients = np.bincount(leaf_indices, derivatives[:, GRADIENT], leaf_count)
    hessians = np.bincount(leaf_indices, derivatives[:, HESSIAN], leaf_count)
    return gradients, hessians


def fit_exponential_bias(signs: np.ndarray, raw_scores: np.ndarray, weights: np.ndarray | float = 1.0) -> float:
    """Find the constant that minimizes the exponential loss when added to every raw score.

    Parameters
    ----------
    signs, raw_scores : ndarray of shape (samples,)
        Both signs must occur.
    weights : ndarray of shape (samples,) or float
        The fixed weights c.

    Returns
    -------
    float
        ``log(W+ / W-) / 2``, which gives the two classes equal total weight.
    """
    is_positive, weights = signs > 0, np.broadcast_to(weights, signs.shape)
    log_positive_weight = logsumexp(-raw_scores[is_positive], b=weights[is_positive])
    return float(log_positive_weight - logsumexp(raw_scores[~is_positive], b=weights[~is_positive])) / 2


def fit_logit_bias(signs: np.ndarray, raw_scores: np.ndarray) -> float:
    """Find the constant that minimizes the logistic loss when added to every raw score.

    The class ratio changes as negatives are rejected and mined, which shifts the logits by a constant.

    Parameters
    ----------
    signs, raw_scores : ndarray of shape (samples,)
        Both signs must occur.

    Returns
    -------
    float
        The root b of the total gradient ``sum(y * sigmoid(-y * (F + b)))``, by Brent's method.
    """
    max_bias = float(abs(raw_scores).max()) + _MAX_LOGIT
    return brentq(lambda bias: (signs * expit(-signs * (raw_scores + bias))).sum(), -max_bias, max_bias, xtol=1e-3)
