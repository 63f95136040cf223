"""The fitted weights of a scene and of a tracker. `training/scene.py` and `training/tracker.py` write them."""

import json
from collections.abc import Sequence
from functools import cache

import numpy as np

from lcdetect.core.errors import require
from lcdetect.io.loading import get_shipped_file_path

UNPROVEN_SCORE = 0.21  # the most that a scene gives what never moves, or a shape alone. A track needs more.


@cache
def fitted_weights(recipe: str, judged: str, names: Sequence[str]) -> np.ndarray:
    """Load the weights of one logistic model from `models/{recipe}.json`.

    Parameters
    ----------
    recipe : str
        The stem of the file name.
    judged : str
        The key of the model in that file.
    names : tuple of str
        The names of the model's features.

    Returns
    -------
    (len(names),) float64 ndarray
        The weights, in the order of `names`.

    Raises
    ------
    DataError
        If a feature has no stored weight, or a stored weight has no feature.
    """
    path = get_shipped_file_path(f"{recipe}.json")
    stored = json.loads(path.read_bytes()).get(judged, {})
    missing_names = [name for name in names if name not in stored]
    unused_names = [name for name in stored if name not in names]
    advice = f"reinstall lcdetect, or refit with training/{recipe.replace('-', '_')}.py"
    require(not missing_names, f"{path}: {judged!r} has no weight for the features {missing_names}; {advice}")
    require(not unused_names, f"{path}: {judged!r} has the weights {unused_names}, which no feature uses; {advice}")
    return np.array([stored[name] for name in names], np.float64)


def log_odds_of(recipe: str, judged: str, names: Sequence[str], measures: np.ndarray) -> np.ndarray:
    """The last axis of `measures` runs over their names. A matrix product would give other bits on other processors."""
    return (measures * fitted_weights(recipe, judged, names)).sum(axis=-1)
