"""Read YOLO text: one file per image, with rows of normalized `class cx cy w h`, or of polygons."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.io.labels.entries import (
    Annotation,
    ImageEntry,
    corners_to_box,
    parse_integer,
    parse_number,
    read_numeric_rows,
)
from lcdetect.io.labels.yolo_datasets import find_dataset_config, read_dataset_config

_MIN_LANDMARK_VALUES = 10  # a box and three points; eight values are the corners of a rotated box
_MAX_LANDMARK_OFFSET = 0.6  # from the box center, as a fraction of the box size
_MIN_LANDMARK_SPAN = 0.2  # along each axis, as a fraction of the box size
_VISIBILITIES = {0, 1, 2}  # keypoint flags: unlabeled, occluded, visible


class _Row(NamedTuple):
    """A parsed row. `values` holds the numbers after the class index."""

    entry: ImageEntry
    origin: str
    label: str
    values: list[float]


def read_yolo(files: Sequence[Path], problems: ErrorCollector, config_path: Path | None) -> list[ImageEntry]:
    """Read YOLO label files together, since it takes all their rows to distinguish landmarks from polygons.

    Parameters
    ----------
    files : sequence of Path
        The label files.
    problems : ErrorCollector
        Collects the errors of individual records, so that reading continues.
    config_path : Path or None
        The data.yaml or obj.data. If None, one is searched for near each file.

    Returns
    -------
    list of ImageEntry
        One per file, with boxes as (x, y, w, h) in fractions of the image size; (x, y) is the top left corner.
    """
    get_config = cache(
        lambda directory: read_dataset_config(config_path) if config_path else find_dataset_config(directory)
    )
    entries = []
    rows = []
    has_landmarks = has_polygons = False
    for file in files:
        class_names = get_config(file.parent).class_names
        has_landmarks |= get_config(file.parent).has_landmarks
        has_polygons |= get_config(file.parent).has_polygons
        with problems.catch_errors():
            entry = ImageEntry(str(file), [file.name], is_normalized=True)
            for origin, fields in read_numeric_rows(file):
                with problems.catch_errors(origin):
                    class_index = parse_integer(fields[0], "the class")
                    rows.append(
                        _Row(
                            entry,
                            origin,
                            class_names.get(class_index, str(class_index)),
                            list(map(parse_number, fields[1:])),
                        )
                    )
            entries.append(entry)
    if not (has_landmarks or has_polygons):
        has_landmarks = _are_landmarks([row for row in rows if len(row.values) > 5])
    extra_values = [
        row.values[-1] for row in rows if len(row.values) == 5 or (len(row.values) == 9 and not has_landmarks)
    ]
    extra_attribute = (
        "id" if max(extra_values, default=0) > 1 and all(value.is_integer() for value in extra_values) else "score"
    )
    for row in rows:
        with problems.catch_errors(row.origin):
            row.entry.annotations.append(_create_annotation(row, has_landmarks, extra_attribute))
    return entries


def _are_landmarks(rows: list[_Row]) -> bool:
    """Return whether `rows` are boxes with landmarks, rather than polygons.

    That requires the same number of landmarks in every row, spread over the box or flagged as absent. DataError is
    raised if rows of equal length disagree.
    """
    if len({len(row.values) for row in rows}) != 1:
        return False
    if len(rows[0].values) < _MIN_LANDMARK_VALUES:
        return len(rows[0].values) == 7 and all(row.values[-1] in _VISIBILITIES for row in rows)
    values = np.array([row.values for row in rows])
    points = values[:, 4:]
    has_visibilities = points.shape[1] % 3 == 0 and set(points[:, 2::3].ravel()) <= _VISIBILITIES
    if has_visibilities or (points == -1).any():
        return True
    if points.shape[1] % 2:
        return points.shape[1] % 3 == 0
    offsets = (points.reshape(len(rows), -1, 2) - values[:, None, :2]) / np.maximum(values[:, None, 2:4], 1e-9)
    are_inside = (abs(offsets) <= _MAX_LANDMARK_OFFSET).all(axis=(1, 2))
    surround_center = (offsets.min(axis=1) < 0).all(axis=1) & (offsets.max(axis=1) > 0).all(axis=1)
    are_spread = (np.ptp(offsets, axis=1) >= _MIN_LANDMARK_SPAN).all(axis=1)
    are_absent = ~points.any(axis=1)
    is_landmark_row = (are_inside & surround_center & are_spread) | are_absent
    if is_landmark_row.any() and not is_landmark_row.all():
        raise DataError(
            f"{rows[is_landmark_row.argmax()].origin} looks like a box with landmarks, "
            f"and {rows[is_landmark_row.argmin()].origin} like a "
            f"polygon; add a data.yaml next to them, with `names` and either `kpt_shape: "
            f"[{points.shape[1] // 2}, 2]` or `task: segment`"
        )
    return bool(is_landmark_row.all())


def _create_annotation(row: _Row, has_landmarks: bool, extra_attribute: str) -> Annotation:
    """Convert the box or polygon of `row` to an annotation with a normalized (x, y, w, h) box, dropping landmarks.

    A single value after a box or four corners is stored as `extra_attribute`: "score" or "id".
    """
    has_extra = len(row.values) == 5 or (len(row.values) == 9 and not has_landmarks)
    values = row.values[:-1] if has_extra else row.values
    if len(values) == 4 or (has_landmarks and len(values) > 5):
        x, y, w, h = values[:4]
        box = (x - w / 2, y - h / 2, w, h)
    elif len(values) >= 6 and len(values) % 2 == 0:
        box = corners_to_box(min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    else:
        raise DataError(f"{len(values) + 1} numbers, not YOLO's class cx cy w h")
    if max(map(abs, box)) > 2:
        raise DataError("YOLO's boxes are fractions of the image, but these look like pixels")
    return Annotation(box, row.origin, row.label, attributes={extra_attribute: row.values[-1]} if has_extra else {})
