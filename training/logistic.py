"""Sign-constrained logistic regression for the scene, tracker and large-face weights in models/*.json."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from recipe import MODELS_DIRECTORY
from scipy.optimize import minimize
from scipy.special import expit

from lcdetect.detection.large_box_rescoring import FEATURE_NAMES as LARGE_FACE_FEATURE_NAMES
from lcdetect.scene.measures import MEASURES as SCENE_FEATURE_NAMES
from lcdetect.scene.weights import fitted_weights
from lcdetect.tracking.association import PAIR_MEASURES
from lcdetect.tracking.linking import LINK_MEASURES
from lcdetect.tracking.verdict import TRACK_MEASURES

# By recipe, then by the key of the logistic model in models/{recipe}.json.
FEATURE_NAMES: dict[str, dict[str, Sequence[str]]] = {
    "scene": dict.fromkeys(("fixed camera", "moving camera", "shape"), SCENE_FEATURE_NAMES),
    "tracker": {"pair": PAIR_MEASURES, "link": LINK_MEASURES, "track": TRACK_MEASURES},
    "large-faces": {"whole head": LARGE_FACE_FEATURE_NAMES},
}


class LogisticExamples(NamedTuple):
    """Weighted examples for logistic regression.

    Attributes
    ----------
    features : (N, F) ndarray
        Feature vectors.
    is_positive : (N,) bool ndarray
        Labels.
    offsets : (N,) ndarray
        Fixed logits, added to the linear model's output.
    weights : (N,) ndarray
        Sample weights, on any scale.
    """

    features: np.ndarray
    is_positive: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray

    @classmethod
    def concatenate(cls, batches: Sequence["LogisticExamples"]) -> "LogisticExamples":
        """Concatenate `batches` along the example axis."""
        return cls(*map(np.concatenate, zip(*batches, strict=True)))


def fit_logistic_regression(examples: LogisticExamples, signs: Sequence[int], l2_penalty: float) -> np.ndarray:
    """Fit an L2-regularized logistic regression with sign constraints, using L-BFGS-B.

    Parameters
    ----------
    examples : LogisticExamples
        Training examples with F features.
    signs : sequence of int
        Per feature, 1 for a non-negative coefficient, -1 for a non-positive one, or 0 for no constraint.
        There are too few cameras to determine the signs from the data.
    l2_penalty : float
        Regularization strength, relative to the weighted mean log loss.

    Returns
    -------
    (F,) float64 ndarray
        Coefficients.
    """
    features, is_positive, offsets, weights = examples
    weights = weights / weights.sum()

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = offsets + features @ coefficients
        losses = np.logaddexp(0, np.where(is_positive, -logits, logits))
        gradient = (weights * (expit(logits) - is_positive)) @ features
        return weights @ losses + l2_penalty * coefficients @ coefficients / 2, gradient + l2_penalty * coefficients

    bounds = [(0 if sign > 0 else None, 0 if sign < 0 else None) for sign in signs]
    return minimize(
        compute_loss_and_gradient, np.zeros(len(signs)), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12
    ).x


def to_weight_dict(names: Sequence[str], weights: np.ndarray) -> dict[str, float]:
    """Map the feature `names` to their `weights`, rounded to two decimals."""
    rounded_weights = [round(weight, 2) + 0.0 for weight in weights.tolist()]  # Adding zero turns -0.0 into 0.0.
    return dict(zip(names, rounded_weights, strict=True))


def write_weights(recipe_name: str, weights: Mapping[str, Mapping[str, float]]) -> None:
    """Write `models/{recipe_name}.json` with a weight for every feature, using 0 where `weights` has none.

    `weights` is indexed by model key and feature name, as in FEATURE_NAMES. The cache of `fitted_weights` is cleared.
    """
    complete_weights = {
        key: {name: weights.get(key, {}).get(name, 0.0) for name in names}
        for key, names in FEATURE_NAMES[recipe_name].items()
    }
    (MODELS_DIRECTORY / f"{recipe_name}.json").write_text(json.dumps(complete_weights, indent=2) + "\n")
    fitted_weights.cache_clear()


@contextmanager
def pad_stored_weights(recipe: str) -> Iterator[None]:
    """Give new features the weight 0 and drop unused weights, while a recipe collects its examples.

    `models/{recipe}.json` is restored on exit, so that an interrupted recipe leaves no unfitted weight in it.
    """
    path = MODELS_DIRECTORY / f"{recipe}.json"
    original_content = path.read_bytes()
    try:
        write_weights(recipe, json.loads(original_content))
        yield
    finally:
        path.write_bytes(original_content)
        fitted_weights.cache_clear()
