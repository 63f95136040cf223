"""Read OpenCV's lists: info.dat (`path n`, then n times `x y w h`) and bg.txt (one path per line)."""

import os
from pathlib import Path

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.io.labels.entries import Annotation, ImageEntry, is_numeric, parse_number, read_text_lines


def split_info_line(line: str) -> tuple[str, list[str]] | None:
    """Split an info.dat `line` into its image path, which may contain spaces, and the x y w h tokens of its boxes.

    Return None if the line has no box count that matches the number of coordinates.
    """
    tokens = line.split()
    trailing_number_count = next(
        (index for index, token in enumerate(reversed(tokens)) if not is_numeric(token)), len(tokens) - 1
    )
    for box_count in range((trailing_number_count - 1) // 4, -1, -1):
        if tokens[-4 * box_count - 1] == str(box_count) and (box_count or trailing_number_count < 5):
            return line.rsplit(maxsplit=4 * box_count + 1)[0].strip('"'), tokens[len(tokens) - 4 * box_count :]
    return None


def read_info(path: Path, problems: ErrorCollector) -> list[ImageEntry]:
    """Return one entry per image of the info.dat file at `path`, adding invalid lines to `problems`."""
    entries: dict[str, ImageEntry] = {}
    for origin, line in read_text_lines(path):
        with problems.catch_errors(origin):
            if not (parsed_line := split_info_line(line)):
                raise DataError("expected an image's path, a box count, and x y w h for each box")
            name, tokens = parsed_line
            entry = entries.setdefault(name, ImageEntry(origin, [name]))
            values = [parse_number(token) for token in tokens]
            entry.annotations += [Annotation(values[start : start + 4], origin) for start in range(0, len(values), 4)]
    return list(entries.values())


def read_image_list(path: Path, problems: ErrorCollector) -> list[Path]:
    """Return the images listed in `path`, adding missing ones to `problems`.

    Relative paths are resolved against the directory of `path`, then against the working directory.
    """
    image_paths = []
    for origin, line in read_text_lines(path):
        path_variants = dict.fromkeys([line.strip('"'), line.strip('"').replace("\\", "/")])
        candidates = (directory / variant for directory in (path.parent, Path()) for variant in path_variants)
        if image_path := next(filter(os.path.isfile, candidates), None):
            image_paths.append(image_path)
        else:
            problems.add(f"{origin}: no image {line[:200]} relative to the list file or the working directory")
    return image_paths
