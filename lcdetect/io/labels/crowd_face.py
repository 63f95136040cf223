"""Read Crowd Face text labels: one file per image, with rows of `x,y,w,h` in pixels."""

from pathlib import Path

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.io.labels.entries import Annotation, ImageEntry, parse_number, read_numeric_rows


def read_crowd_face(path: Path, problems: ErrorCollector) -> list[ImageEntry]:
    """Return a list with the single entry of the file at `path`, adding invalid rows to `problems`."""
    entry = ImageEntry(str(path), [path.name])
    for origin, fields in read_numeric_rows(path):
        with problems.catch_errors(origin):
            if len(fields) != 4:
                raise DataError(f"{len(fields)} numbers, expected 4: x,y,w,h")
            entry.annotations.append(Annotation([parse_number(text) for text in fields], origin))
    return [entry]
