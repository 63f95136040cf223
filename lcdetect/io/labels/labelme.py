"""Read LabelMe JSON: one file per image."""

import math
from pathlib import Path
from typing import Any

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.io.labels.entries import Annotation, ImageEntry, compute_bounding_box, parse_image_size, parse_number
from lcdetect.io.labels.json_parsing import read_json, validate_records

_ZERO_AREA_SHAPES = ("line", "linestrip", "point", "points")  # landmarks or guides, not objects


def read_labelme(path: Path, problems: ErrorCollector) -> list[ImageEntry] | None:
    """Return a list with the single entry of the LabelMe file at `path`, or None for any other JSON document."""
    document = read_json(path)
    if not isinstance(document, dict) or "shapes" not in document:
        return None
    entry = ImageEntry(str(path), [path.name, *filter(None, [str(document.get("imagePath") or "")])])
    with problems.catch_errors(str(path)):
        entry.image_size = parse_image_size(document.get("imageWidth"), document.get("imageHeight"))
    for index, shape in enumerate(validate_records(document["shapes"], "shapes", path)):
        with problems.catch_errors(origin := f"{path}: shapes[{index}]"):
            if shape.get("shape_type") in _ZERO_AREA_SHAPES:
                entry.skipped_shape_count += 1
            else:
                label = str(shape.get("label") or "").strip()
                entry.annotations.append(
                    Annotation(_parse_box(shape), origin, label, ignore=shape.get("difficult") is True)
                )
    return [entry]


def _parse_box(shape: dict[str, Any]) -> tuple[float, float, float, float]:
    """Return the bounding box (x, y, w, h) of `shape`. A circle is stored as its center and a perimeter point."""
    raw_points = shape.get("points")
    if (
        not isinstance(raw_points, list)
        or len(raw_points) < 2
        or any(not isinstance(point, list) or len(point) != 2 for point in raw_points)
    ):
        raise DataError("its points are not two or more pairs of x, y")
    points = [(parse_number(str(x)), parse_number(str(y))) for x, y in raw_points]
    if shape.get("shape_type") != "circle":
        return compute_bounding_box(points)
    (x, y), radius = points[0], math.dist(*points[:2])
    return x - radius, y - radius, 2 * radius, 2 * radius
