"""Read COCO JSON: ground truth and detection results."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.io.labels.entries import (
    Annotation,
    ImageEntry,
    compute_bounding_box,
    compute_rotated_bounds,
    parse_image_size,
    parse_integer,
    parse_number,
    parse_track_id,
)
from lcdetect.io.labels.json_parsing import read_json, validate_records


def read_coco(path: Path, problems: ErrorCollector) -> list[ImageEntry] | None:
    """Return one entry per image of the COCO ground truth at `path`, or None for any other JSON document."""
    document = read_json(path)
    if not isinstance(document, dict) or "images" not in document:
        return None
    class_names = {
        _normalize_id(category.get("id")): str(category.get("name") or category.get("id")).strip()
        for category in validate_records(document.get("categories"), "categories", path)
    }
    entries: dict[str, ImageEntry] = {}
    for index, image in enumerate(validate_records(document["images"], "images", path)):
        with problems.catch_errors(origin := f"{path}: images[{index}]"):
            name = image.get("file_name") or image.get("coco_url")
            if not isinstance(name, str) or "id" not in image or _normalize_id(image["id"]) in entries:
                raise DataError("the image needs a file_name and a unique id")
            entries[_normalize_id(image["id"])] = entry = ImageEntry(
                origin, [name], image_id=_normalize_id(image["id"])
            )
            entry.image_size = parse_image_size(image.get("width"), image.get("height"))
    for index, record in enumerate(validate_records(document.get("annotations"), "annotations", path)):
        with problems.catch_errors(origin := f"{path}: annotations[{index}]"):
            image_id = _normalize_id(record.get("image_id"))
            if image_id not in entries:
                raise DataError(f"its image_id {image_id[:40]} is not among the images")
            if record.get("keypoints") and not (record.get("bbox") or record.get("segmentation")):
                entries[image_id].skipped_shape_count += 1
            else:
                entries[image_id].annotations.append(_parse_annotation(record, origin, class_names))
    return list(entries.values())


def _parse_annotation(record: dict[str, Any], origin: str, class_names: dict[str, str]) -> Annotation:
    """Convert a COCO annotation `record`, including the `attributes` that CVAT adds.

    CVAT sets iscrowd on every mask, and writes the bbox of a rotated box without its rotation.
    """
    cvat_attributes = record["attributes"] if isinstance(record.get("attributes"), dict) else {}
    is_cvat_mask = "occluded" in cvat_attributes and isinstance(record.get("segmentation"), dict)
    is_crowd = _parse_flag(cvat_attributes.get("is_crowd") if is_cvat_mask else record.get("iscrowd"))
    x, y, w, h = box = _parse_box(record)
    if cvat_attributes.get("rotation") and not record.get("segmentation") and min(w, h) >= 0:
        box = compute_rotated_bounds(
            x + w / 2, y + h / 2, w, h, math.radians(parse_number(str(cvat_attributes["rotation"]), "rotation"))
        )
    attributes: dict[str, float] = {"crowd": 1} if is_crowd else {}
    attributes |= parse_track_id(str(cvat_attributes["track_id"])) if "track_id" in cvat_attributes else {}
    category_id = _normalize_id(record.get("category_id", ""))
    return Annotation(
        box,
        origin,
        class_names.get(category_id, category_id),
        is_crowd or _parse_flag(record.get("ignore")),
        attributes,
        class_id=category_id,
    )


def read_coco_results(path: Path, problems: ErrorCollector) -> list[ImageEntry]:
    """Return one entry per image or frame of the COCO results at `path`.

    The `file_name` and `frame` keys, which lcdetect writes, take precedence over `image_id`.
    """
    entries: dict[tuple[str, str, int | None], ImageEntry] = {}
    for index, record in enumerate(validate_records(read_json(path), "the file", path)):
        with problems.catch_errors(origin := f"{path}: [{index}]"):
            name = str(record.get("file_name") or "")
            frame_index = parse_integer(str(record["frame"]), "frame") if "frame" in record else None
            image_id = _normalize_id(record.get("image_id"))
            entry = ImageEntry(origin, [name], frame_index) if name else ImageEntry(origin, image_id=image_id)
            score = {"score": parse_number(str(record["score"]), "score")} if "score" in record else {}
            annotation = Annotation(
                _parse_box(record), origin, attributes=score, class_id=_normalize_id(record.get("category_id", ""))
            )
            entries.setdefault((name, image_id, frame_index if name else None), entry).annotations.append(annotation)
    return list(entries.values())


def _normalize_id(value: Any) -> str:
    """Convert an ID to a string. An integral float loses its fraction, since pandas writes 3.0 for 3."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parse_box(record: dict[str, Any]) -> Sequence[float]:
    """Return the (x, y, w, h) bbox of `record` or, if that is missing or all zeros, the bounds of its polygons."""
    box, polygons = record.get("bbox"), record.get("segmentation")
    has_bbox = isinstance(box, list) and any(box)
    if not has_bbox and isinstance(polygons, list) and all(isinstance(polygon, list) for polygon in polygons):
        values = [parse_number(str(value)) for polygon in polygons for value in polygon]
        if values and len(values) % 2 == 0:
            return compute_bounding_box(list(zip(values[::2], values[1::2], strict=True)))
    if not isinstance(box, list) or len(box) != 4:
        raise DataError("its bbox is not a list of x, y, w, h")
    return [parse_number(str(value)) for value in box]


def _parse_flag(flag: Any) -> bool:
    """Return whether `flag` is 1, 1.0 or true, as a JSON value or as text."""
    return str(flag).lower() in ("1", "1.0", "true")
