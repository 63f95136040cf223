"""JSON parsing and validation shared by the label readers."""

import json
from pathlib import Path
from typing import Any

from lcdetect.core.errors import DataError
from lcdetect.core.files import read_text


def read_json(path: Path) -> Any:
    """Parse the JSON file at `path`, or raise a DataError that names the file and, if known, the line."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise DataError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
    except (RecursionError, ValueError) as error:
        raise DataError(f"{path}: cannot be read as JSON: {str(error).removeprefix(str(path))}") from error


def validate_records(value: Any, name: str, path: Path) -> list[dict[str, Any]]:
    """Return `value` as a list of JSON objects (empty for null), or raise a DataError naming `path` and `name`."""
    records = value or []
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise DataError(f"{path}: {name} is not a list of objects")
    return records
