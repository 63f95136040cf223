"""Weight trimming and importance sampling for the split search, and score thresholds by quantile."""

import numpy as np

_WEIGHT_SMOOTHING = 0.1  # fraction of the mean weight that is added to every weight
_ROUNDING_TOLERANCE = 1e-9


def sample_by_weight(
    weights: np.ndarray, max_samples: int, weight_trim: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Trim the lowest weights, then draw samples with probability proportional to weight (Poisson sampling).

    Weight trimming is from Friedman, Hastie and Tibshirani (2000). If more than `max_samples` samples remain, each is
    drawn independently with probability ``min(1, scale * weight)``.

    Parameters
    ----------
    weights : ndarray of shape (samples,)
        Non-negative.
    max_samples : int
        Upper bound on the expected number of drawn samples.
    weight_trim : float
        Fraction of the total weight to keep. The lowest weights, which sum to the remainder, are never drawn.
    rng : Generator

    Returns
    -------
    indices : ndarray of shape (drawn,)
        In ascending order.
    importance_weights : ndarray of shape (drawn,)
        Inverse inclusion probabilities. Multiplying by them gives unbiased sums over the untrimmed samples.
    """
    sorted_weights = np.sort(weights)
    cumulative = np.cumsum(sorted_weights)
    first_kept = min(int(np.searchsorted(cumulative, (1 - weight_trim) * cumulative[-1])), len(weights) - 1)
    probabilities = (weights >= sorted_weights[first_kept]).astype(np.float64)
    if probabilities.sum() > max_samples:
        # The k highest weights get probability 1, and the others divide max_samples - k in proportion to weight.
        # Use the smallest k for which no other probability exceeds 1.
        capped_counts = np.arange(max_samples)
        uncapped_totals = np.maximum(cumulative[-1 - capped_counts], np.finfo(float).tiny * max_samples)
        scales = (max_samples - capped_counts) / uncapped_totals
        scale = scales[np.argmax(scales * sorted_weights[-1 - capped_counts] <= 1)]
        probabilities = np.minimum(probabilities * weights * scale, 1)
    indices = np.flatnonzero(rng.random(len(weights)) < probabilities)
    return indices, 1 / probabilities[indices]


def sample_by_gradient(
    gradients: np.ndarray, max_samples: int, weight_trim: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Call `sample_by_weight` with the smoothed magnitudes of `gradients`, of shape (samples,), as weights.

    One draw serves many trees, during which the gradients change. Smoothing oversamples the small gradients, which
    may grow in the meantime.
    """
    weights = abs(gradients)
    return sample_by_weight(weights + _WEIGHT_SMOOTHING * weights.mean(), max_samples, weight_trim, rng)


def find_threshold_for_pass_rate(scores: np.ndarray, pass_rate: float) -> float:
    """Return the highest threshold for which ``mean(scores >= threshold) >= pass_rate``, with `pass_rate` in (0, 1]."""
    return float(np.sort(scores)[int((1 - pass_rate) * len(scores) + _ROUNDING_TOLERANCE)])
