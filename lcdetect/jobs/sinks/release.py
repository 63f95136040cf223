"""A folder of `blur`'s copies is for release, so pictures that show faces stay out of it, whichever comes first."""

import os
from pathlib import Path

from lcdetect.core.errors import UsageError
from lcdetect.core.files import PathLike

COVERS_ENDING = ".covers.csv"
DRAWN_ENDING = ".drawn.csv"  # in its place, when that table is the job's input


def has_covers_table(output: PathLike) -> bool:
    """Return whether the table that `blur` writes beside `output` exists. The user may have edited it."""
    return any(os.path.isfile(f"{os.path.abspath(output)}{suffix}") for suffix in (COVERS_ENDING, DRAWN_ENDING))


def find_release_directory(path: PathLike) -> Path | None:
    """Return the output directory of `blur` that is or contains `path`, or None."""
    for absolute_path in (Path(os.path.abspath(path)), Path(os.path.realpath(path))):
        for directory in (absolute_path, *absolute_path.parents):
            if os.path.isdir(directory) and has_covers_table(directory):
                return directory
    return None


def refuse_inside_a_release(output: PathLike) -> None:
    if directory := find_release_directory(output):
        raise UsageError(f"{output}: would show faces among the copies in {directory}; choose another place")
