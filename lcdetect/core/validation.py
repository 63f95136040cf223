"""Checking settings and file headers against their declared types, with msgspec."""

import difflib
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from lcdetect.core.errors import DataError

RecordT = TypeVar("RecordT", bound="Record")


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable struct with declared types and ranges. A missing field takes its default.

    A subclass's `rename=` maps field names to the keys in stored files.
    """

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values, under their stored keys."""
        return msgspec.json.decode(msgspec.json.encode(self, enc_hook=lambda scalar: scalar.item()))

    def replace(self: RecordT, **changes: Any) -> RecordT:
        """Return a copy with the fields in `changes` replaced. Their types and ranges are not checked."""
        return msgspec.structs.replace(self, **changes)


def limit_range(min_value: float, max_value: float) -> msgspec.Meta:
    """Return an annotation that limits a field to the range from `min_value` to `max_value`, inclusive."""
    return msgspec.Meta(ge=min_value, le=max_value)


def validate_record(values: Any, record_type: type[RecordT]) -> RecordT:
    """Convert `values` to a `record_type`, or raise a DataError that names the first invalid field."""
    try:
        return msgspec.convert(values, record_type)
    except msgspec.ValidationError as error:
        raise DataError(_describe_invalid_field(values, record_type) or str(error)) from error


def _describe_invalid_field(values: Any, record_type: type[Record]) -> str | None:
    """Describe the first invalid field with its allowed values or the closest valid name, which msgspec omits.

    Return None if there is nothing to add to msgspec's message.
    """
    types = {field.encode_name: field.type for field in msgspec.structs.fields(record_type)}
    for name, value in values.items() if isinstance(values, dict) else ():
        if name not in types:
            close_matches = difflib.get_close_matches(str(name), types, 1)
            return f"there is no setting called {name}" + (
                f"; did you mean {close_matches[0]}?" if close_matches else ""
            )
        try:
            msgspec.convert(value, types[name])
        except msgspec.ValidationError:
            allowed = _describe_allowed_values(inspect.type_info(types[name]))
            return f"{name} must be {allowed}, not {value!r:.60}" if allowed else None
    return None


def _describe_allowed_values(type_info: inspect.Type) -> str | None:
    """Describe the values of a literal, boolean or bounded numeric `type_info`. Return None for other types.

    A union is described by its first member.
    """
    match type_info:
        case inspect.UnionType():
            return _describe_allowed_values(type_info.types[0])
        case inspect.LiteralType():
            return f"one of {', '.join(map(str, type_info.values))}"
        case inspect.BoolType():
            return "true or false"
        case inspect.IntType() if type_info.le is not None:
            return f"an integer from {type_info.ge} to {type_info.le}"
        case inspect.FloatType() if type_info.le is not None:
            return f"a number from {type_info.ge:g} to {type_info.le:g}"
    return None
