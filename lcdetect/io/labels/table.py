"""Read labels or predictions from CSV as spreadsheets save it: boxes, corners, eye positions or points."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.core.files import read_text
from lcdetect.io.images import IMAGE_SUFFIXES
from lcdetect.io.labels.entries import (
    Annotation,
    ImageEntry,
    corners_to_box,
    parse_image_size,
    parse_integer,
    parse_number,
    parse_track_id,
    reject_ambiguous_separators,
)
from lcdetect.io.labels.formula_escaping import unescape_formulas
from lcdetect.io.labels.row_detection import count_numeric_fields, is_data_row, is_unsplit_row

_COLUMN_ALIASES = {
    "image": "image imagename imagepath imagefile img file filename filepath path picture photo",
    "frame": "frame framenumber frameno frameid frameindex",
    "x": "x left bboxx bbleft xmin x1",
    "y": "y top bboxy bbtop ymin y1",
    "w": "w width bboxwidth bboxw bbwidth",
    "h": "h height bboxheight bboxh bbheight",
    "right": "xmax x2 right",
    "bottom": "ymax y2 bottom",
    "centre_x": "cx xc xcenter xcentre centerx centrex",
    "centre_y": "cy yc ycenter ycentre centery centrey",
    "x3": "x3",
    "left_eye_x": "lefteyex leftx",
    "left_eye_y": "lefteyey lefty",
    "right_eye_x": "righteyex rightx",
    "right_eye_y": "righteyey righty",
    "ignore": "ignore ignored difficult iscrowd",
    "class": "class classname label labelname category",
    "score": "score confidence conf",
    "image_width": "imagewidth imgwidth",
    "image_height": "imageheight imgheight",
    "id": "id",
    "track": "track trackid personid",
}
_COLUMNS_BY_ALIAS = {alias: column for column, aliases in _COLUMN_ALIASES.items() for alias in aliases.split()}
_COLUMNS_BY_X0_Y0_ALIAS = _COLUMNS_BY_ALIAS | {"x0": "x", "y0": "y", "x1": "right", "y1": "bottom"}
_HEADER_DECORATION = re.compile(r"\((?!cent(er|re)\)).*\)|\[(?!cent(er|re)]).*]|[^a-z0-9]")  # such as a unit
_CENTER_SIZE = ("centre_x", "centre_y", "w", "h")
_CORNERS = ("x", "y", "right", "bottom")
_EYES = ("left_eye_x", "left_eye_y", "right_eye_x", "right_eye_y")
_POINT = ("x", "y")
# Corners take precedence: in a table that has them, width and height are the image size.
_BOX_LAYOUTS = (_CORNERS, ("x", "y", "w", "h"), _CENTER_SIZE, _EYES)
_BOOLEANS_BY_TEXT = dict.fromkeys(("1", "true", "yes", "y", "t", "x", "wahr", "vrai"), True)
_BOOLEANS_BY_TEXT |= dict.fromkeys(("0", "false", "no", "n", "f", "", "falsch", "faux"), False)
_MAX_TITLE_LINES = 50
DATA_FRAME_PATH = Path("DataFrame")  # the file name in messages; resolves images in the working directory


def estimate_face_box(x1: float, y1: float, x2: float, y2: float) -> tuple[float, float, float, float]:
    """Estimate a face box (x, y, w, h) from the eye positions (`x1`, `y1`) and (`x2`, `y2`).

    The box is a square of 2.5 eye distances, with the eyes' midpoint at 0.5 of its width and 0.4 of its height.
    """
    box_size = 2.5 * math.hypot(x2 - x1, y2 - y1)
    return (x1 + x2) / 2 - box_size / 2, (y1 + y2) / 2 - 0.4 * box_size, box_size, box_size


def _normalize_columns(cells: list[str]) -> list[str]:
    """Map header `cells` to canonical column names, or to "" if unknown.

    x1 is the left edge in a header with x2, and the right edge in one with x0. A center without a size is a point.
    """
    aliases = [_HEADER_DECORATION.sub("", cell[:100].lower()) for cell in cells]
    columns_by_alias = (
        _COLUMNS_BY_X0_Y0_ALIAS if {"x0", "y0"} <= set(aliases) and not {"x", "y"} & set(aliases) else _COLUMNS_BY_ALIAS
    )
    columns = [columns_by_alias.get(alias, "") for alias in aliases]
    return columns if {"x", "w"} & set(columns) else [column.removeprefix("centre_") for column in columns]


def _find_coordinate_columns(columns: list[str]) -> tuple[str, ...]:
    """Return the first of `_BOX_LAYOUTS` that `columns` contains, otherwise `_POINT` or an empty tuple.

    An incomplete box does not count as a point.
    """
    for coordinate_columns in _BOX_LAYOUTS:
        if set(coordinate_columns) <= set(columns):
            return coordinate_columns
    return _POINT if {"x", "y", "w", "h", "right", "bottom"} & set(columns) == set(_POINT) else ()


class Header(NamedTuple):
    """The header row of a table.

    Attributes
    ----------
    line_index : int
        Zero-based line index.
    separator : str
        The field delimiter.
    columns : list of str
        Canonical column names; "" for an unknown column.
    """

    line_index: int
    separator: str
    columns: list[str]


def find_header(text: str) -> Header | None:
    """Return the first row that names coordinate columns, within a million characters of the CSV `text`, or None.

    The search stops after 50 non-numeric lines. Data rows above the header, as in a sorted table, do not count.
    """
    title_line_count = 0
    for index, line in enumerate(io.StringIO(text[:1_000_000], newline=None)):
        if count_numeric_fields(line) < len(_POINT):
            title_line_count += 1
        elif index >= _MAX_TITLE_LINES:
            continue
        if title_line_count > _MAX_TITLE_LINES:
            break
        for separator in ",;\t| ":
            columns = _normalize_columns(_split_line(line, separator))
            if _find_coordinate_columns(columns):
                return Header(index, separator, columns)
    return None


def _split_line(line: str, separator: str) -> list[str]:
    """Split one CSV `line` at `separator` into stripped cells, reading at most 100,000 characters."""
    cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _iter_rows(path: Path, text: str, header: Header) -> Iterator[tuple[str, list[str]]]:
    """Yield the "file:line" at which each row begins, and its cells. Above the header, only data rows are yielded."""
    lines = io.StringIO(text.rstrip("\x1a"), newline="")
    for line_number, line in enumerate(islice(lines, header.line_index), 1):
        cells = _split_line(line, header.separator)
        if line.startswith("# "):
            continue
        if is_data_row(line, len(_find_coordinate_columns(header.columns))) or _is_row_without_box(
            cells, header.columns
        ):
            yield f"{path}:{line_number}", cells
    next(lines)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    first_line_number = line_number = header.line_index + 2
    try:
        for cells in reader:
            yield f"{path}:{line_number}", [cell.strip() for cell in cells]
            line_number = first_line_number + reader.line_num
    except csv.Error as error:
        raise DataError(f"{path}:{line_number}: {error}") from error


def _is_row_without_box(cells: list[str], columns: list[str]) -> bool:
    """Return whether `cells` is a frame index or an image file name, and an empty cell for each coordinate."""
    row = dict(zip(columns, cells, strict=False))
    if any(row.get(column) != "" for column in _find_coordinate_columns(columns)):
        return False
    return row.get("frame", "").isdecimal() or Path(row.get("image", "")).suffix.lower() in IMAGE_SUFFIXES


def _validate_cells(cells: list[str], header: Header, coordinate_count: int) -> None:
    """Raise DataError if the row `cells` has more values than `header` has columns, or whole rows inside one cell."""
    for cell in cells:
        if ("\n" in cell or "\r" in cell) and any(
            count_numeric_fields(line) >= coordinate_count for line in cell.splitlines()[1:]
        ):
            raise DataError('a quote (") is not closed, so the following rows are part of one cell')
    values = list(filter(None, cells))
    if len(values) == 1 and is_unsplit_row(values[0], coordinate_count):
        raise DataError(
            f"the row {values[0][:80]!r} is a single cell; separate its values with {header.separator!r}, "
            "as in the header"
        )
    if any(cells[len(header.columns) :]):
        raise DataError(f"{len(cells)} values under {len(header.columns)} columns")


def is_data_frame(value: object) -> bool:
    """Return whether `value` behaves like a pandas DataFrame, without importing pandas."""
    return hasattr(value, "to_csv") and hasattr(value, "columns")


def read_data_frame(table: Any, problems: ErrorCollector) -> list[ImageEntry]:
    """Return one entry per image or frame of the DataFrame `table`, which has the columns of a CSV file.

    Invalid rows are added to `problems`, with the header counted as line 1.
    """
    has_named_index = any(table.index.names)
    return _parse_table(table.to_csv(index=has_named_index), DATA_FRAME_PATH, problems)


def read_table(path: Path, problems: ErrorCollector, requires_box: bool = False) -> list[ImageEntry]:
    """Read a CSV file.

    Parameters
    ----------
    path : Path
        The label file.
    problems : ErrorCollector
        Collects the errors of individual records, so that reading continues.
    requires_box : bool
        Whether a row without a box is an error, rather than an image without objects.

    Returns
    -------
    list of ImageEntry
        One per image or frame.
    """
    text = read_text(path)
    reject_ambiguous_separators(path, text)
    return _parse_table(text, path, problems, requires_box)


def _parse_table(text: str, path: Path, problems: ErrorCollector, requires_box: bool = False) -> list[ImageEntry]:
    """Validate the header of the CSV `text`, and return one entry per image or frame. See `read_table`."""
    if not (header := find_header(text)):
        raise DataError(f"{path}:1: no header with image or frame, and x,y,w,h or xmin,ymin,xmax,ymax, eyes or x,y")
    header_index, _, columns = header
    coordinate_columns = _find_coordinate_columns(columns)
    if not {"image", "frame"} & set(columns):
        raise DataError(f"{path}:{header_index + 1}: the header has no image or frame column")
    if coordinate_columns is _CORNERS and "x3" in columns:
        raise DataError(
            f"{path}:{header_index + 1}: the columns describe a polygon; specify its box as xmin,ymin,xmax,ymax"
        )
    if duplicate_columns := [
        column for column in columns if column not in ("", "id", "track") and columns.count(column) > 1
    ]:
        raise DataError(f"{path}:{header_index + 1}: two columns give {duplicate_columns[0]}")
    entries: dict[tuple[str, int | None], ImageEntry] = {}
    for origin, cells in _iter_rows(path, text, header):
        if not any(cells) or _is_comment(cells, len(coordinate_columns)) or _normalize_columns(cells) == columns:
            continue
        with problems.catch_errors(origin):
            _validate_cells(cells, header, len(coordinate_columns))
            row = dict(zip(columns, cells + [""] * len(columns), strict=False))
            name = unescape_formulas(row.get("image", ""))
            frame_index = parse_integer(row["frame"], "frame") if row.get("frame") else None
            if not name and frame_index is None:
                raise DataError("the row has no image or frame")
            entry = entries.setdefault((name, frame_index), ImageEntry(origin, [name] if name else [], frame_index))
            entry.image_size = parse_image_size(row.get("image_width"), row.get("image_height")) or entry.image_size
            if any(row[column] for column in coordinate_columns):
                entry.annotations.append(_parse_annotation(row, coordinate_columns, origin))
            elif requires_box:
                raise DataError("the row has no box; give its coordinates, or delete it")
    return list(entries.values())


def _is_comment(cells: list[str], coordinate_count: int) -> bool:
    """Return whether `cells` is a comment: only the first cell is filled, and it starts with "#".

    Since a file name may start with "#", a cell with `coordinate_count` or more numbers must start with "# ".
    """
    if not cells[0].startswith("#") or any(cells[1:]):
        return False
    return cells[0].startswith("# ") or count_numeric_fields(cells[0]) < coordinate_count


def _parse_annotation(row: dict[str, str], coordinate_columns: tuple[str, ...], origin: str) -> Annotation:
    """Convert `row`, cells by column name, to an annotation with an (x, y, w, h) box.

    Eye positions become an estimated face box, and a point becomes a centered 1x1 box.
    """
    box: Sequence[float] = [parse_number(row[column], column) for column in coordinate_columns]
    if coordinate_columns is _CORNERS:
        box = corners_to_box(*box)
    elif coordinate_columns is _CENTER_SIZE:
        box = (box[0] - box[2] / 2, box[1] - box[3] / 2, box[2], box[3])
    elif coordinate_columns is _EYES:
        box = estimate_face_box(*box)
    elif coordinate_columns is _POINT:
        box = (box[0] - 0.5, box[1] - 0.5, 1, 1)
    flag = re.sub(r"(?<=\d)[.,]0+$", "", row.get("ignore", "").lower())
    if flag not in _BOOLEANS_BY_TEXT:
        raise DataError(f"ignore is {flag[:40]!r}, not 0 or 1")
    attributes = {"score": parse_number(row["score"], "score")} if "score" in row else {}
    if "id" in row or "track" in row:
        attributes |= parse_track_id(row.get("track", row.get("id")))
    if coordinate_columns is _POINT:
        attributes["point"] = 1
    return Annotation(box, origin, unescape_formulas(row.get("class", "")), _BOOLEANS_BY_TEXT[flag], attributes)
