"""Intermediate records that every label reader returns, and shared line and number parsers."""

import csv
import io
import math
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lcdetect.core.errors import DataError
from lcdetect.core.files import read_text

MAX_COORDINATE = 1e7
MAX_FRAME_INDEX = 10**8
_SIZE_HEADER = re.compile(r"\b(w|width)\W+(h|height)\b", re.IGNORECASE)
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # excludes spreadsheet errors such as #DIV/0!


@dataclass(frozen=True)
class Annotation:
    """One labeled or predicted object, as the label file states it.

    Attributes
    ----------
    box : sequence of float
        (x, y, w, h), in pixels, or in fractions of the image size if `ImageEntry.is_normalized`.
    origin : str
        "file:line", for error messages.
    label : str
        Class name in Unicode NFC, or empty.
    ignore : bool
        Whether training and evaluation ignore the object.
    attributes : dict of str to float
        Optional values, such as a prediction's "score", the track "id", and "point" if `box` stands for a point.
    class_id : str
        COCO category ID, by which COCO results refer to a class.
    """

    box: Sequence[float]
    origin: str
    label: str = ""
    ignore: bool = False
    attributes: dict[str, float] = field(default_factory=dict)
    class_id: str = ""

    def __post_init__(self) -> None:
        """Normalize `label`. Raise DataError if `box` is not finite, is out of range or has a negative size."""
        object.__setattr__(self, "label", unicodedata.normalize("NFC", self.label))
        if not all(abs(value) < MAX_COORDINATE for value in self.box):
            raise DataError(f"the box {list(self.box)} is not finite, or is far outside any image")
        if min(self.box[2:]) < 0:
            raise DataError(f"the box {list(self.box)} has a negative width or height")


@dataclass
class ImageEntry:
    """One image or frame, as the label file refers to it.

    Attributes
    ----------
    origin : str
        "file:line", for error messages.
    image_names : sequence of str
        Candidate names or paths of the image, in order of preference.
    frame_index : int or None
        Zero-based frame index.
    annotations : list of Annotation
        The objects in the image.
    image_size : tuple of float or None
        (width, height) in pixels, as recorded by the labeling tool.
    is_normalized : bool
        Whether boxes are fractions of the image size.
    image_id : str or None
        COCO image ID, by which COCO results refer to an image.
    split : str or None
        Split name, if one file holds several splits.
    annotated_frames : range or None
        All frame indices of the CVAT task, with or without objects, if the file states them.
    skipped_shape_count : int
        Number of shapes, such as points and lines, that the reader skipped because they are not objects.
    note : str
        How the file was interpreted, for `LabelSet.summary`. Completes the phrase "3 of the files ...".
    """

    origin: str
    image_names: Sequence[str] = ()
    frame_index: int | None = None
    annotations: list[Annotation] = field(default_factory=list)
    image_size: tuple[float, float] | None = None
    is_normalized: bool = False
    image_id: str | None = None
    split: str | None = None
    annotated_frames: range | None = None
    skipped_shape_count: int = 0
    note: str = ""


def read_text_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield ("file:line", text) for each line of `path`, except blank lines and # comments.

    Whitespace, commas and semicolons are stripped from both ends of the text.
    """
    for line_number, line in enumerate(io.StringIO(read_text(path), newline=None), 1):
        line = line.strip().strip(",;\x1a").strip()
        if line and not _COMMENT.match(line):
            yield f"{path}:{line_number}", line


def split_fields(line: str) -> list[str]:
    """Split a `line` of numbers into fields at semicolons, pipes, commas or whitespace, in that order of preference.

    Commas count as decimal separators if the line has three or more whitespace-separated tokens, and no comma is next
    to whitespace.
    """
    separator = next((candidate for candidate in ";|" if candidate in line), None)
    if not separator and "," in line and (len(line.split()) < 3 or re.search(r",\s|\s,", line)):
        separator = ","
    if not separator:
        return line.replace('"', "").split()
    return [field.strip() for field in next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))]


def reject_ambiguous_separators(path: Path, text: str) -> None:
    """Raise DataError if a number in `text`, the content of `path`, may contain a thousands separator.

    This applies to 1.234 between semicolons, and to 1,234 between tabs, quotes or pipes, unless another number in the
    file shows that the character is a decimal separator.
    """
    for separator, delimiters in ((r"\.", ";"), (",", '\t"|')):
        field_start = rf"(?:^|(?<=[\r{delimiters}]))"
        field_end = rf"(?=[\r{delimiters}]|$)"
        grouped_number = rf"-?[1-9]\d{{0,2}}{separator}\d{{3}}{field_end}"
        ambiguous = (
            re.search(field_start + grouped_number, text, re.MULTILINE)
            if any(map(text.__contains__, delimiters))
            else None
        )
        if ambiguous and not re.search(
            rf"{field_start}(?!{grouped_number})-?\d+{separator}\d+{field_end}", text, re.MULTILINE
        ):
            line_number = text.count("\n", 0, ambiguous.start()) + 1
            raise DataError(
                f"{path}:{line_number}: {ambiguous[0]} may have a thousands separator or a decimal separator; "
                "remove the separator, or append a 0"
            )


def parse_number(text: str, field_name: str = "a value") -> float:
    """Parse `text` as a finite float with a decimal point or comma, or raise a DataError naming `field_name`."""
    try:
        value = float(text.strip().replace(",", ".").replace("\u2212", "-").replace("_", "?"))
    except ValueError:
        raise DataError(f"{field_name} is {text[:40]!r}, not a number") from None
    if not math.isfinite(value):
        raise DataError(f"{field_name} is {text[:40]!r}, not a finite number")
    return value


def parse_integer(text: str, field_name: str, min_value: int = 0) -> int:
    """Parse `text` as an integer in [`min_value`, MAX_FRAME_INDEX], or raise a DataError naming `field_name`."""
    value = parse_number(text, field_name)
    if not (value.is_integer() and min_value <= value <= MAX_FRAME_INDEX):
        raise DataError(f"{field_name} is {text[:40]!r}, not an integer from {min_value} to {MAX_FRAME_INDEX:,}")
    return int(value)


def parse_track_id(text: str | None) -> dict[str, float]:
    """Return the attribute dict {"id": track ID}. The ID is -1 for empty `text`, and the CRC-32 of a non-number."""
    try:
        return {"id": parse_number(text or "-1")}
    except DataError:
        return {"id": zlib.crc32(ascii(text).encode())}


def is_numeric(line: str) -> bool:
    """Return whether `line` has a digit, and consists only of number characters and delimiters."""
    return bool(re.fullmatch(r'[-+\d.eE\s,;|"]+', line)) and any(map(str.isdigit, line))


def read_numeric_rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield ("file:line", fields as strings) for each row of `path`, from the first numeric row on.

    Raise DataError if the file has text but no numeric row, unless it ends in a header with width and height.
    """
    reject_ambiguous_separators(path, read_text(path))
    in_data_rows = False
    lines = list(read_text_lines(path))
    for origin, line in lines:
        in_data_rows = in_data_rows or is_numeric(line) or sum(map(is_numeric, split_fields(line))) > 2
        if in_data_rows:
            yield origin, split_fields(line)
    if lines and not in_data_rows and not _SIZE_HEADER.search(lines[-1][1][:1000]):
        raise DataError(f"{lines[-1][0]}: expected a row of numbers, and the file has none")


def compute_bounding_box(points: Sequence[tuple[float, float]]) -> tuple[float, float, float, float]:
    """Return the axis-aligned bounding box (x, y, w, h) of the (x, y) `points`."""
    xs, ys = zip(*points, strict=True)
    return corners_to_box(min(xs), min(ys), max(xs), max(ys))


def compute_rotated_bounds(
    center_x: float, center_y: float, width: float, height: float, angle: float
) -> tuple[float, float, float, float]:
    """Return the axis-aligned bounds (x, y, w, h) of a box rotated about its center by `angle` radians."""
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    w, h = width * cos + height * sin, width * sin + height * cos
    return center_x - w / 2, center_y - h / 2, w, h


def parse_image_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Parse `width` and `height` as floats, or return None if either is missing."""
    return (parse_number(str(width), "width"), parse_number(str(height), "height")) if width and height else None


def reject_normalized_boxes(entries: Sequence[ImageEntry]) -> None:
    """Raise DataError if `entries` has boxes that should be in pixels, but none has a value above 1.

    Such boxes are probably fractions of the image size. Normalized entries and zero-size boxes are not checked.
    """
    annotations = [
        annotation
        for entry in entries
        if not entry.is_normalized
        for annotation in entry.annotations
        if min(annotation.box[2:]) > 0
    ]
    if annotations and all(max(annotation.box) <= 1 for annotation in annotations):
        raise DataError(f"{annotations[0].origin}: the boxes look like fractions of the image, and must be in pixels")


def corners_to_box(left: float, top: float, right: float, bottom: float) -> tuple[float, float, float, float]:
    """Convert corners to (x, y, w, h). They may be swapped, since tools save them in drag order."""
    return min(left, right), min(top, bottom), abs(right - left), abs(bottom - top)
