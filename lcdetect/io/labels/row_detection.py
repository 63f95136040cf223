"""Predicates that distinguish CSV data rows from titles, comments and file names, so that no row is skipped."""

import re
from pathlib import PurePosixPath

from lcdetect.io.images import IMAGE_SUFFIXES
from lcdetect.io.video.reading import VIDEO_SUFFIXES

_DELIMITER = re.compile(r"[,;|\t\r\n]")
_TOKEN = re.compile(r'[^,;|\s"]+')
_NUMBER = re.compile(r"[-+\u2212]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_FILE_SUFFIX = re.compile(r"\.[a-z0-9]?[a-z][a-z0-9]{0,3}$", re.IGNORECASE)
_MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


def count_numeric_fields(text: str) -> int:
    """Count the fields of `text` that are numbers, splitting at every delimiter except spaces."""
    return sum(bool(_NUMBER.fullmatch(field.strip(' "'))) for field in _DELIMITER.split(text))


def is_data_row(line: str, coordinate_count: int) -> bool:
    """Return whether `line` is a data row with any delimiter, rather than a title or a comment.

    Parameters
    ----------
    line : str
        One line of the file, not yet split.
    coordinate_count : int
        The number of coordinates in a row: 4 for boxes, 2 for points. One coordinate of a box may be non-numeric.
    """
    min_number_count = max(2, coordinate_count - 1)
    if count_numeric_fields(line) >= min_number_count:
        return True
    tokens = _TOKEN.findall(line)
    words = [token for token in tokens if not _NUMBER.fullmatch(token)]
    number_count = len(tokens) - len(words)
    if not words:
        return number_count >= 2
    if number_count >= coordinate_count and any(_get_suffix(word) in _MEDIA_SUFFIXES for word in words):
        return True
    # A row without a box. A video's name alone is a title, since a video's row has a frame.
    return len(words) == 1 and _get_suffix(words[0]) in (_MEDIA_SUFFIXES if number_count else IMAGE_SUFFIXES)


def is_unsplit_row(cell: str, coordinate_count: int) -> bool:
    """Return whether `cell` holds a whole row with `coordinate_count` coordinates, rather than a file name."""
    if _FILE_SUFFIX.search(cell):
        return False
    number_count = sum(bool(_NUMBER.fullmatch(token)) for token in _TOKEN.findall(cell))
    return max(number_count, len(_DELIMITER.findall(cell))) >= coordinate_count


def _get_suffix(file_name: str) -> str:
    return PurePosixPath(file_name).suffix.lower()
