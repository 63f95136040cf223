"""Read Pascal VOC XML and the earlier PASCAL 1.00 text, in the pixel convention of the tool that wrote them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.core.files import MAX_TEXT_BYTES, read_bytes
from lcdetect.io.labels.entries import (
    Annotation,
    ImageEntry,
    compute_bounding_box,
    compute_rotated_bounds,
    corners_to_box,
    parse_image_size,
    parse_number,
)
from lcdetect.io.xml_tree import get_line_number, get_text

Box = Sequence[float]
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TEXT_NAME = re.compile(rb'^\s*Image filename\s*:\s*"(.*)"', re.MULTILINE)
_TEXT_SIZE = re.compile(rb"^\s*Image size[^:\n]*:\s*(\d+) x (\d+)", re.MULTILINE)
_TEXT_BOX = re.compile(rb'Bounding box for object \d+ "([^"]*)"[^:]*:\s*\((.*),(.*)\)\s*-\s*\((.*),(.*)\)')
_TEXT_COUNT = re.compile(rb"^[ \t]*Objects with ground truth\s*:\s*(\d{1,9})", re.MULTILINE)
_TEXT_ZERO_BASED = re.compile(rb"Top left pixel co-ordinates\s*:\s*\(0")


class PixelConvention(NamedTuple):
    """How a tool indexes the pixels of a box.

    Attributes
    ----------
    index_base : int
        The index of the first pixel: 0 or 1.
    is_max_inclusive : bool
        Whether xmax and ymax are the last pixel inside the box, rather than the first outside.
    note : str
        The `ImageEntry.note` for files in this convention.
    """

    index_base: int
    is_max_inclusive: bool
    note: str = ""

    def convert_box(self, box: Box) -> Box:
        """Convert `box`, (xmin, ymin, xmax - xmin, ymax - ymin), to zero-based (x, y, w, h)."""
        x, y, w, h = box
        return x - self.index_base, y - self.index_base, w + self.is_max_inclusive, h + self.is_max_inclusive


_VOC_CONVENTION = PixelConvention(1, True)
_ZERO_BASED_CONVENTION = PixelConvention(0, False, "count pixels from 0")
_ROBOFLOW_CONVENTION = PixelConvention(1, False, "use exclusive xmax and ymax")


def _detect_pixel_convention(root: Element, min_coordinate: float) -> PixelConvention:
    """Infer the convention from the tool's metadata in `root`, and from `min_coordinate`, the smallest xmin or ymin."""
    is_makesense = get_text(root, "source/database") == "Unspecified" and root.find("segmented") is None
    is_cvat = get_text(root, "source/annotation") == get_text(root, "source/image") == "Unknown"
    if min_coordinate < 1 or is_makesense or is_cvat or get_text(root, "owner/name") == "Label Studio":
        return _ZERO_BASED_CONVENTION
    return _ROBOFLOW_CONVENTION if get_text(root, "source/database").startswith("roboflow") else _VOC_CONVENTION


def parse_voc(root: Element, path: Path, problems: ErrorCollector) -> ImageEntry:
    """Parse a Pascal VOC document.

    Parameters
    ----------
    root : Element
        The root element.
    path : Path
        The label file.
    problems : ErrorCollector
        Collects the errors of individual records, so that reading continues.

    Returns
    -------
    ImageEntry
        With zero-based boxes. Difficult objects are marked as ignored.
    """
    # Prefer the label file's name: <filename> goes stale when an image and its labels are renamed.
    entry = ImageEntry(str(path), [name for name in (path.name, get_text(root, "filename")) if name])
    with problems.catch_errors(f"{path}:{get_line_number(root)}"):
        entry.image_size = parse_image_size(get_text(root, "size/width"), get_text(root, "size/height"))
    boxes: dict[Element, Box] = {}
    elements = [element for element in root.iter("object") if get_text(element, "deleted") != "1"]
    for element in elements:
        with problems.catch_errors(f"{path}:{get_line_number(element)}"):
            boxes[element] = _parse_box(element)
    bndbox_elements = {element for element in boxes if element.find("bndbox") is not None}
    convention = _detect_pixel_convention(
        root, min((min(boxes[element][:2]) for element in bndbox_elements), default=1)
    )
    entry.note = convention.note if bndbox_elements else ""
    for element, box in boxes.items():
        with problems.catch_errors(origin := f"{path}:{get_line_number(element)}"):
            is_difficult = get_text(element, "difficult").lower() in ("1", "true")
            box = convention.convert_box(box) if element in bndbox_elements else box
            entry.annotations.append(Annotation(box, origin, get_text(element, "name"), is_difficult))
    return entry


def _parse_box(element: Element) -> Box:
    """Return the bounds (x, y, w, h) of an `<object>`, before any `PixelConvention` is applied.

    Its shape is a bndbox, a polygon (MIT LabelMe, as CVAT exports it) or a rotated box (roLabelImg).
    """
    if element.find("bndbox") is None:
        if points := element.findall("polygon/pt"):
            return compute_bounding_box(
                [(parse_number(get_text(point, "x"), "x"), parse_number(get_text(point, "y"), "y")) for point in points]
            )
        if element.find("robndbox") is None:
            raise DataError("the object has no bndbox")
        return compute_rotated_bounds(
            *(parse_number(get_text(element, f"robndbox/{tag}"), tag) for tag in ("cx", "cy", "w", "h", "angle"))
        )
    return corners_to_box(*(parse_number(get_text(element, f"bndbox/{tag}"), tag) for tag in _CORNERS))


def is_pascal_text(prefix: bytes) -> bool:
    """Return whether `prefix`, the first bytes of a file, is PASCAL 1.00 text."""
    return bool(_TEXT_NAME.search(prefix.replace(b"\r", b"\n").removeprefix(b"\xef\xbb\xbf")))


def _is_box_line(line: bytes) -> bool:
    """Return whether a PASCAL 1.00 `line` appears to state a box, even a malformed one, and is not a comment."""
    return (b"Bounding box" in line or b"Xmin" in line) and not line.lstrip().startswith(b"#")


def read_pascal_text(path: Path, problems: ErrorCollector) -> list[ImageEntry] | None:
    """Return a list with the single entry of the PASCAL 1.00 file at `path`, or None for another format.

    INRIA Person and Penn-Fudan use this format. It is parsed as bytes, since INRIA's comments are in Latin-1.
    """
    lines = read_bytes(path, MAX_TEXT_BYTES).removeprefix(b"\xef\xbb\xbf").splitlines()
    content = b"\n".join(lines)
    if not (name_match := _TEXT_NAME.search(content)):
        return None
    name = os.fsdecode(name_match[1]).replace("\\", "/")
    entry = ImageEntry(str(path), [path.name, "/".join(name.split("/")[-2:]), name])
    if size_match := _TEXT_SIZE.search(content):
        entry.image_size = parse_image_size(size_match[1].decode(), size_match[2].decode())
    box_lines = {line_number: line for line_number, line in enumerate(lines, 1) if _is_box_line(line)}
    if (count_match := _TEXT_COUNT.search(content)) and int(count_match[1]) > len(box_lines):
        line_number = content.count(b"\n", 0, count_match.start()) + 1
        raise DataError(f"{path}:{line_number}: states {int(count_match[1])} objects, but has {len(box_lines)} boxes")
    raw_annotations = []
    for line_number, line in box_lines.items():
        with problems.catch_errors(origin := f"{path}:{line_number}"):
            if not (box_match := _TEXT_BOX.search(line[:300])):
                raise DataError("expected a name in quotes, and (Xmin, Ymin) - (Xmax, Ymax)")
            label, *corners = map(os.fsdecode, box_match.groups())
            raw_annotations.append(Annotation(corners_to_box(*map(parse_number, corners, _CORNERS)), origin, label))
    is_zero_based = _TEXT_ZERO_BASED.search(content) or any(
        min(annotation.box[:2]) < 1 for annotation in raw_annotations
    )
    convention = _ZERO_BASED_CONVENTION._replace(is_max_inclusive=True) if is_zero_based else _VOC_CONVENTION
    entry.note = convention.note
    entry.annotations = [
        Annotation(convention.convert_box(annotation.box), annotation.origin, annotation.label)
        for annotation in raw_annotations
    ]
    return [entry]
