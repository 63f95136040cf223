"""The keyword options of the public calls."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from lcdetect.core.errors import UsageError

DEFAULT_SCAN_RATE_FPS = 5.0  # for `track`; defined here because the CLI needs it before it imports any job


def split_options(options: Mapping[str, Any], *option_classes: Any) -> list[Any]:
    """Distribute keyword arguments among dataclasses by field name.

    Parameters
    ----------
    options : mapping
        Keyword arguments of a public call.
    *option_classes : dataclass types
        Each receives the options that name its fields.

    Returns
    -------
    list
        One instance of each class, in order.

    Raises
    ------
    UsageError
        If an option is not a field of any class.
    """
    names_per_class = [[field.name for field in fields(option_class)] for option_class in option_classes]
    known_names = [name for field_names in names_per_class for name in field_names]
    if unknown_names := [name for name in options if name not in known_names]:
        raise UsageError(
            f"there is no option called {unknown_names[0]}; the options are {', '.join(sorted(known_names))}"
        )
    return [
        option_class(**{name: options[name] for name in field_names if name in options})
        for option_class, field_names in zip(option_classes, names_per_class, strict=True)
    ]
