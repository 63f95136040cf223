"""Read WIDER FACE text: an image name, a box count, then one line per box with six flags or a score."""

import re
from pathlib import Path

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.io.labels.entries import (
    Annotation,
    ImageEntry,
    is_numeric,
    parse_integer,
    parse_number,
    read_text_lines,
    split_fields,
)

WIDER_ATTRIBUTES = ("blur", "expression", "illumination", "invalid", "occlusion", "pose")


def is_count_line(line: str) -> bool:
    """Return whether `line` is a single non-negative integer."""
    return bool(re.fullmatch(r"[0-9]+", line))


def read_wider(path: Path, problems: ErrorCollector) -> list[ImageEntry]:
    """Return one entry per image of the WIDER labels or predictions at `path`, adding errors to `problems`."""
    lines = list(read_text_lines(path))
    block_starts: list[int] = []
    for index in range(len(lines) - 1):
        if is_count_line(lines[index + 1][1]) and not (block_starts and block_starts[-1] == index - 1):
            block_starts.append(index)
    if not block_starts:
        raise DataError(f"{path}:1: no image's name followed by a count, as WIDER's format has")
    for origin, line in lines[: block_starts[0]]:
        if is_numeric(line) and len(split_fields(line)) >= 4:
            problems.add(f"{origin}: the box has no image name and count above it")
    entries = []
    for start, end in zip(block_starts, [*block_starts[1:], len(lines)], strict=True):
        origin, name = lines[start]
        rows = lines[start + 2 : end]
        entries.append(entry := ImageEntry(origin, [name.strip('"')]))
        with problems.catch_errors(lines[start + 1][0]):
            box_count = parse_integer(lines[start + 1][1], "the count")
            if box_count == 0 and len(rows) == 1 and is_numeric(rows[0][1]) and not re.search("[1-9]", rows[0][1]):
                continue  # WIDER writes a row of zeros for an image without boxes.
            if box_count != len(rows):
                raise DataError(f"the count is {box_count}, but {len(rows)} lines follow")
        for origin, line in rows:
            with problems.catch_errors(origin):
                entry.annotations.append(
                    _create_annotation(
                        [parse_number(text) for text in split_fields(line)], origin, len(entry.annotations)
                    )
                )
    return entries


def _create_annotation(values: list[float], origin: str, row_index: int) -> Annotation:
    """Convert the `values` of one box line: x, y, w, h, and optionally a score or the six `WIDER_ATTRIBUTES`.

    `row_index`, the index of the box in its image, is stored as "row". An "invalid" box is marked as ignored.
    """
    if len(values) not in (4, 5, 10):
        raise DataError(f"{len(values)} numbers, not x y w h with a score or six flags")
    attributes = dict(zip(WIDER_ATTRIBUTES if len(values) == 10 else ["score"], values[4:], strict=False))
    attributes["row"] = row_index  # The subset files (easy, medium, hard) refer to boxes by this index.
    box = [*values[:2], max(values[2], 0), max(values[3], 0)]  # The official files have a few negative sizes.
    return Annotation(box, origin, ignore=bool(attributes.get("invalid")), attributes=attributes)
