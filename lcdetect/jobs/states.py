"""The state of a job's parts as JSON values, and back. The types are declared, so reading it runs no code."""

import base64
from dataclasses import fields, is_dataclass
from typing import Any

import msgspec
import numpy as np

from lcdetect.core.errors import DataError


def as_json(state: Any) -> Any:
    return msgspec.to_builtins(state, enc_hook=_encoded, str_keys=True)


def from_json(values: Any, kind: type) -> Any:
    """Convert JSON values to a state.

    Parameters
    ----------
    values : JSON values
        As `as_json` returned them.
    kind : type
        The declared type of the state.

    Raises
    ------
    DataError
        If a value has the wrong type, or a field is unknown or missing at any depth, even one that has a default.
    """
    try:
        state: Any = msgspec.convert(values, kind, dec_hook=_decoded, str_keys=True)
    except msgspec.ValidationError as error:
        raise DataError(str(error)) from error
    _check_fields(values, state, "$")
    return state


def _check_fields(stored: Any, decoded: Any, path: str) -> None:
    """Compare `stored` with the fields of `decoded`, since msgspec ignores unknown fields and defaults missing ones."""
    if is_dataclass(decoded) or isinstance(decoded, msgspec.Struct):
        names = {field.name for field in fields(decoded)} if is_dataclass(decoded) else set(decoded.__struct_fields__)
        if unknown := stored.keys() - names:
            raise DataError(f"unknown field `{min(unknown):.60}` at `{path}`")
        if missing := names - stored.keys():
            raise DataError(f"missing field `{min(missing)}` at `{path}`")
        for name, value in stored.items():
            _check_fields(value, getattr(decoded, name), f"{path}.{name}")
    elif isinstance(decoded, dict):
        for (key, value), decoded_value in zip(stored.items(), decoded.values(), strict=False):
            _check_fields(value, decoded_value, f"{path}.{key}")
    elif isinstance(decoded, list | tuple):
        if len(stored) != len(decoded):  # A named tuple can have defaults too.
            raise DataError(f"{len(stored)} fields at `{path}`, expected {len(decoded)}")
        for index, value in enumerate(stored):
            _check_fields(value, decoded[index], f"{path}[{index}]")


def _encoded(value: np.ndarray | np.generic) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return {"dtype": value.dtype.str, "shape": value.shape, "data": base64.b64encode(value.tobytes()).decode()}


class _Array(msgspec.Struct, forbid_unknown_fields=True):
    dtype: str
    shape: list[int]
    data: bytearray


def _decoded(_: type, values: Any) -> np.ndarray:
    """msgspec reports a ValueError or TypeError from here as its own."""
    array = msgspec.convert(values, _Array)
    return np.frombuffer(array.data, np.dtype(array.dtype)).reshape(array.shape)  # It refuses arrays of objects.
