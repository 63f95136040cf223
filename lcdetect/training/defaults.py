"""Rules that select a setting's default from the model type and the dataset size. `Settings` holds the values."""

from dataclasses import dataclass
from typing import Any, get_type_hints

import numpy as np

_ANCHOR_OBJECT_COUNTS = (20, 1000, 30_000)


@dataclass(frozen=True)
class ByObjectCount:
    """A value that depends on the number of labeled objects, by log-log interpolation between three anchors.

    Attributes
    ----------
    value_at_20, value_at_1000, value_at_30000 : float
        Values at these object counts. The value is constant outside this range.
    digits : int or None
        Decimal places to round to. None rounds to an int.
    """

    value_at_20: float
    value_at_1000: float
    value_at_30000: float
    digits: int | None = None

    def interpolate_value(self, object_count: float) -> Any:
        """Return the rounded value for `object_count` objects."""
        anchor_values = [self.value_at_20, self.value_at_1000, self.value_at_30000]
        log_value = np.interp(np.log(object_count), np.log(_ANCHOR_OBJECT_COUNTS), np.log(anchor_values))
        return round(float(np.exp(log_value)), self.digits)


@dataclass(frozen=True)
class Default:
    """Defaults of one setting. The last field that applies and is not None takes precedence.

    Attributes
    ----------
    base
        Value when no other field applies.
    channels
        Value for channel features.
    refiners
        Value for a model with refiners. Its scan only generates proposals, so it may have fewer stages and larger
        scale steps.
    fitted
        Value or `ByObjectCount` when the settings are fitted to the data.
    """

    base: Any
    channels: Any = None
    refiners: Any = None
    fitted: Any = None

    def resolve_value(self, is_channels: bool, has_refiners: bool, object_count: float | None) -> Any:
        """Return the default that applies. `object_count` is None unless the settings are fitted to the data."""
        if object_count and self.fitted is not None:
            return (
                self.fitted.interpolate_value(object_count) if isinstance(self.fitted, ByObjectCount) else self.fitted
            )
        if has_refiners and self.refiners is not None:
            return self.refiners
        return self.channels if is_channels and self.channels is not None else self.base


def get_field_defaults(record_type: type) -> dict[str, Default]:
    """Return the `Default` in the ``Annotated`` metadata of each field of `record_type`, by field name."""
    return {
        name: annotation
        for name, hint in get_type_hints(record_type, include_extras=True).items()
        for annotation in getattr(hint, "__metadata__", ())
        if isinstance(annotation, Default)
    }
