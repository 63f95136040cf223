"""Validation and conversion of the fields of `Detections`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lcdetect.core.boxes import to_box_array
from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.subjects import SUBJECTS

_MAX_MAGNITUDE = 1e12  # of a coordinate or a score; its inverse is the minimum width and height


def convert_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a `Detections` as new, validated arrays.

    Parameters
    ----------
    fields : mapping
        All fields by name. Any may be None except `boxes`, `scores` and `windows`.

    Returns
    -------
    dict
        Boxes as C-contiguous float64 (N, 4), `scores` as float64 (N,), `ids` as int64 (N,), `classes` as str (N,).
        Array fields that are None are omitted.
    """
    boxes = convert_boxes("boxes", fields["boxes"])
    box_count = len(boxes)
    converted = {"boxes": boxes, "scores": _convert_scores(fields["scores"], box_count), "windows": boxes}
    if fields["windows"] is not fields["boxes"]:
        converted["windows"] = convert_boxes("windows", fields["windows"], box_count)
    if fields["body_boxes"] is not None:
        converted["body_boxes"] = convert_boxes("body_boxes", fields["body_boxes"], box_count)
    if fields["unconfirmed"] is not None:
        converted["unconfirmed"] = convert_boxes("unconfirmed", fields["unconfirmed"])
    if fields["classes"] is not None:
        converted["classes"] = _convert_column("classes", fields["classes"], np.str_, box_count)
    if fields["ids"] is not None:
        converted["ids"] = _convert_ids(fields["ids"], box_count)
    subject = fields["subject"]
    if subject is not None and not (isinstance(subject, str) and subject in SUBJECTS):
        raise UsageError(f"subject must be one of {', '.join(SUBJECTS)}, not {subject!r}")
    return converted | {"subject": subject}


def convert_array(name: str, values: Any, dtype: type) -> np.ndarray:
    """Return `values` as a new C-contiguous array of `dtype`, or raise a DataError that names the parameter `name`."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("complex numbers are not supported")
        return np.array(values, dtype, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{name} cannot be converted to an array of {np.dtype(dtype).name}: {error}") from error


def convert_boxes(name: str, values: Any, box_count: int | None = None) -> np.ndarray:
    """Return `values` as new float64 (N, 4) boxes, as (x, y, w, h), or raise a DataError that names `name`.

    The checks are those of `to_box_array`. N must equal `box_count`, unless that is None.
    """
    boxes = convert_array(name, values, np.float64)
    has_rows = boxes.ndim == 2 and boxes.shape[1] == 4 and len(boxes) > 0
    # Two reductions accept valid boxes. The slower `to_box_array` handles other shapes, and names an invalid row.
    if not (has_rows and abs(boxes).max() <= _MAX_MAGNITUDE and boxes[:, 2:].min() >= 1 / _MAX_MAGNITUDE):
        try:
            boxes = to_box_array(boxes)
        except DataError as error:
            raise DataError(f"{name}: {error}") from error
    if box_count not in (None, len(boxes)):
        raise DataError(f"{name} must hold a row for each of the {box_count} boxes, not {len(boxes)} rows")
    return boxes


def _convert_column(name: str, values: Any, dtype: type, box_count: int) -> np.ndarray:
    """Return `values` as a new (box_count,) array of `dtype`, or raise a DataError that names `name`."""
    column = convert_array(name, values, dtype)
    if column.size != box_count:
        raise DataError(f"{name} must hold one value for each of the {box_count} boxes, not {column.size} values")
    return column.reshape(box_count)


def _convert_scores(values: Any, box_count: int) -> np.ndarray:
    """Return `values` as (box_count,) float64. Raise DataError for NaN or a magnitude above `_MAX_MAGNITUDE`."""
    scores = _convert_column("scores", values, np.float64, box_count)
    if not (is_valid := abs(scores) <= _MAX_MAGNITUDE).all():
        index = is_valid.argmin()
        raise DataError(f"scores[{index}] is NaN, infinite or beyond {_MAX_MAGNITUDE:g}: {scores[index]}")
    return scores


def _convert_ids(values: Any, box_count: int) -> np.ndarray:
    """Return `values` as (box_count,) int64. Raise DataError for a value that is fractional or out of range."""
    if not (isinstance(values, np.ndarray) and values.dtype.kind == "i"):
        numbers = _convert_column("ids", values, np.float64, box_count)
        if not (is_valid := (abs(numbers) < 2.0**63) & (numbers == numbers.round())).all():
            index = is_valid.argmin()
            raise DataError(f"ids[{index}] must be a 64-bit integer, not {numbers[index]}")
    return _convert_column("ids", values, np.int64, box_count)
