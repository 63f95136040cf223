"""Training hyperparameters with their defaults and validation. A recipe file holds the same names in TOML."""

import tomllib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np

from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.files import PathLike, read_bytes
from lcdetect.core.validation import Record, limit_range, validate_record
from lcdetect.engine.haar.oblivious import MAX_DEPTH as MAX_OBLIVIOUS_DEPTH
from lcdetect.model.cascade import DEFAULT_MIN_CONTRAST, MAX_PATCH_SIZE, MAX_STAGES
from lcdetect.model.families import CHANNEL_MAX_DEPTH
from lcdetect.model.model import FirstScale, ScaleStep
from lcdetect.training.defaults import ByObjectCount, Default, get_field_defaults

_MIN_WINDOW_SIZE_PIXELS = 6
_MAX_RECIPE_BYTES = 1 << 20
_SampleCount = Annotated[int, limit_range(1, 2_000_000)]
_Fraction = Annotated[float, limit_range(0, 1)]


class Settings(Record, frozen=True, omit_defaults=True):
    """All hyperparameters that affect a trained model. Create an instance with `create_settings`.

    docs/training.md describes each field. None means that the trainer selects the value from the data. `features`,
    `second_look` and `fit_to_data` have no `Default`, because theirs are inferred from the other settings.

    A new setting goes last, with a field default that gives the earlier behavior. That value is omitted from stored
    files, so older checkpoints open unchanged.
    """

    window: Annotated[Literal["context", "object"], Default("context")]
    size: Annotated[tuple[int, int] | None, Default(None)]
    features: Literal["haar", "lbp", "channels", "cells"]
    pool: Annotated[Literal["extended", "basic", "core", "all"], Default("extended")]
    boosting: Annotated[Literal["gentle", "discrete", "real", "logit"], Default("gentle", channels="logit")]
    stages: Annotated[int, limit_range(1, MAX_STAGES), Default(20, channels=24, fitted=12)]
    hit_rate: Annotated[float, limit_range(0.01, 1), Default(0.995, channels=0.95)]
    false_alarm_rate: Annotated[
        float, limit_range(0.001, 0.999), Default(0.5, channels=0.6, fitted=ByObjectCount(0.55, 0.62, 0.6, digits=2))
    ]
    depth: Annotated[int, limit_range(1, CHANNEL_MAX_DEPTH), Default(1, channels=5, fitted=ByObjectCount(3, 4, 5))]
    max_trees: Annotated[int, limit_range(1, 10_000), Default(200, channels=64, fitted=ByObjectCount(8, 20, 32))]
    chain: Annotated[bool, Default(False)]
    weight_trim: Annotated[float, limit_range(0.01, 1), Default(0.99, channels=1.0)]
    max_positives: Annotated[_SampleCount | None, Default(None, fitted=ByObjectCount(4000, 8000, 100_000))]
    stage_negatives: Annotated[_SampleCount | None, Default(None, fitted=ByObjectCount(8000, 12_000, 150_000))]
    mirror: Annotated[bool, Default(True)]
    turn: Annotated[Literal["none", "quarter", "any"], Default("none")]
    copies: Annotated[Annotated[int, limit_range(1, 100)] | None, Default(None)]
    holdout: Annotated[float, limit_range(0, 0.5), Default(0.1)]
    mined_share: Annotated[_Fraction, Default(1.0)]
    candidates: Annotated[
        int, limit_range(16, 10_000_000), Default(4096, channels=384, fitted=ByObjectCount(64, 96, 256))
    ]
    min_acceptance: Annotated[_Fraction, Default(0.0, refiners=5e-3, fitted=2e-3)]
    margin: Annotated[bool, Default(False, channels=True)]
    first_scale: Annotated[FirstScale, Default(1.0)]
    scale_step: Annotated[ScaleStep, Default(1.1, channels=1.19, refiners=1.41, fitted=1.26)]
    pairs: Annotated[bool, Default(True)]
    shrinkage: Annotated[float, limit_range(0.001, 1), Default(1.0, channels=0.15)]
    max_per_photo: Annotated[_SampleCount | None, Default(None)]
    hard_views: Annotated[bool, Default(False)]
    second_look: bool
    look_views: Annotated[Annotated[int, limit_range(1, 1000)] | None, Default(None)]
    look_trees: Annotated[int, limit_range(30, 20_000), Default(2000, fitted=ByObjectCount(100, 1000, 2000))]
    look_samples: Annotated[_SampleCount, Default(900_000, fitted=ByObjectCount(12_000, 40_000, 600_000))]
    fit_to_data: bool
    one_class: Annotated[bool, Default(False)]
    size_slope: Annotated[Annotated[float, limit_range(0, 10)] | None, Default(None)]
    seed: Annotated[int, limit_range(0, 2**63 - 1), Default(0)]
    soft_cascade: Annotated[bool, Default(False)] = False
    min_contrast: Annotated[float, limit_range(1, 128), Default(DEFAULT_MIN_CONTRAST)] = DEFAULT_MIN_CONTRAST


DEFAULTS = get_field_defaults(Settings)
# Settings that have only one valid value in a feature family.
_FIXED_SETTINGS_BY_FAMILY: dict[str, dict[str, Any]] = {
    "haar": {"margin": False},
    "lbp": {"margin": False},
    "channels": {"boosting": "logit"},
    "cells": {"boosting": "logit"},
}
UNUSED_SETTINGS_BY_FAMILY = {
    "haar": ("pairs",),
    "lbp": ("pairs", "pool", "soft_cascade", "min_contrast"),
    "channels": ("chain", "pool", "soft_cascade", "min_contrast"),
    "cells": ("chain", "pool", "soft_cascade", "min_contrast"),
}
_CHANNEL_FAMILIES = ("channels", "cells")


def _infer_model_type(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `features`, `second_look` and `fit_to_data`.

    The default is channel features with refiners, fitted to the data, unless `overrides` implies another model type.
    """
    is_haar = any(name in overrides for name in ("boosting", *UNUSED_SETTINGS_BY_FAMILY["channels"]))
    features = overrides.get("features", "haar" if is_haar else "channels")
    second_look = overrides.get("second_look", features in _CHANNEL_FAMILIES)
    fit_to_data = overrides.get("fit_to_data", features in _CHANNEL_FAMILIES and second_look)
    return {"features": features, "second_look": second_look, "fit_to_data": fit_to_data}


def create_settings(options: Mapping[str, Any], object_count: float | None = None) -> Settings:
    """Complete `options` with defaults, and validate the result.

    Parameters
    ----------
    options : mapping
        Values by setting name. `size` may be a (width, height) pair or a string such as "20x20".
    object_count : float, optional
        Typical number of labels per class. If provided, the defaults are those fitted to the data.

    Returns
    -------
    Settings

    Raises
    ------
    UsageError
        If a name is unknown, a value is invalid, or settings conflict.
    """
    overrides = {name: value.item() if isinstance(value, np.generic) else value for name, value in options.items()}
    if overrides.get("size") is not None:
        overrides["size"] = _parse_window_size(overrides["size"])
    model_type = _infer_model_type(overrides)
    is_channels = model_type["features"] in _CHANNEL_FAMILIES
    defaults = {
        name: default.resolve_value(is_channels, model_type["second_look"] is True, object_count)
        for name, default in DEFAULTS.items()
    }
    try:
        settings = validate_record(defaults | model_type | overrides, Settings)
    except DataError as error:
        raise UsageError(str(error)) from error
    for name, value in _FIXED_SETTINGS_BY_FAMILY[settings.features].items():
        if getattr(settings, name) != value:
            raise UsageError(f"with {settings.features} features, {name} must be {str(value).lower()}")
    for name in UNUSED_SETTINGS_BY_FAMILY[settings.features]:
        if getattr(settings, name) != DEFAULTS[name].base:
            raise UsageError(f"{name} has no effect with {settings.features} features; omit it")
    if settings.soft_cascade and (settings.chain or not 2 <= settings.depth <= MAX_OBLIVIOUS_DEPTH):
        raise UsageError(
            f"soft_cascade needs chain = false and a depth from 2 to {MAX_OBLIVIOUS_DEPTH}, "
            f"not chain = {str(settings.chain).lower()} and depth = {settings.depth}"
        )
    if settings.fit_to_data and not (settings.second_look and settings.features in _CHANNEL_FAMILIES):
        raise UsageError("fit_to_data needs channels or cells features, and second_look = true")
    if settings.turn != "none" and not (settings.fit_to_data and settings.window == "object"):
        raise UsageError("turn needs --window object, and the default features with second_look and fit_to_data")
    if settings.hard_views and not (settings.second_look and settings.window == "context"):
        raise UsageError("hard_views needs the context window, and second_look = true")
    return settings


def read_recipe(path: PathLike) -> dict[str, Any]:
    """Return the settings in the TOML file `path`, without defaults. Raise `DataError` if they are invalid."""
    try:
        options = tomllib.loads(read_bytes(path, _MAX_RECIPE_BYTES).decode("utf-8-sig"))
        create_settings(options)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, UsageError, RecursionError) as error:
        raise DataError(f"{path}: not a valid recipe: {error}") from error
    return options


def _parse_window_size(size: Any) -> tuple[int, int]:
    """Convert a pair or a "WIDTHxHEIGHT" string to a validated (width, height)."""
    try:
        width, height = map(int, size.lower().split("x") if isinstance(size, str) else size)
    except (TypeError, ValueError):
        raise UsageError(f"size must be a width and a height, such as 20x20, not {size!r}") from None
    if not (min(width, height) >= _MIN_WINDOW_SIZE_PIXELS and max(width, height) <= MAX_PATCH_SIZE):
        raise UsageError(
            f"size must be from {_MIN_WINDOW_SIZE_PIXELS} to {MAX_PATCH_SIZE} pixels in width and height, "
            f"not {width}x{height}"
        )
    return width, height
