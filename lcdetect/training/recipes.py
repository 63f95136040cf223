"""Named sets of training settings, which `train` and `experiment` accept in place of a recipe file."""

import os
from typing import Any

from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike
from lcdetect.training.settings import read_recipe

# pets_eval/README.md gives the reason for each departure from the paper.
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {"features": "haar", "stages": 21, "max_positives": 960, "stage_negatives": 1232, "copies": 1},
    "shipped": {
        "features": "haar",
        "chain": True,
        "depth": 4,
        "shrinkage": 0.5,
        "weight_trim": 1.0,
        "stages": 12,
        "hit_rate": 0.985,
        "false_alarm_rate": 0.5,
        "max_trees": 300,
        "candidates": 100,
        "scale_step": 1.26,
        "size_slope": 0.3,
    },
}


def load_recipe(recipe: PathLike) -> dict[str, Any]:
    """Return the settings of a named recipe or a recipe file, without defaults.

    Parameters
    ----------
    recipe : str or path
        A key of `RECIPES`, or a TOML file. A key has priority; use ./name for a file of the same name.

    Raises
    ------
    DataError
        If `recipe` is neither a key nor a valid file.
    """
    if isinstance(recipe, str) and recipe in RECIPES:
        return dict(RECIPES[recipe])
    if not os.path.exists(recipe):
        raise DataError(f"{recipe}: no such file, and not one of the named recipes ({', '.join(RECIPES)})")
    return read_recipe(recipe)
