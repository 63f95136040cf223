"""Reading and listing files."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from lcdetect.core.errors import DataError

PathLike = str | os.PathLike[str]
MAX_TEXT_BYTES = 1 << 30
_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def read_bytes(path: PathLike, max_bytes: int) -> bytes:
    """Return the content of `path`. Raise DataError if it is unreadable or larger than `max_bytes`."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            content = b"" if size > max_bytes else file.read(size or max_bytes + 1)
    except OSError as error:
        raise DataError(f"{path}: cannot read: {error.strerror or error}") from error
    if max(size, len(content)) > max_bytes:
        raise DataError(f"{path}: larger than the limit of {max_bytes >> 20} MB")
    return content


def get_file_identity(path: PathLike) -> tuple[int, int] | str:
    """Return a key that is equal for all paths to the same file.

    It is the device and inode, or the real path on file systems that report inode 0 for every file.
    """
    status = os.stat(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(os.path.realpath(path))


def read_text(path: PathLike) -> str:
    """Return the UTF-8 text of `path` without a byte order mark. Raise DataError for any other content."""
    try:
        text = read_bytes(path, MAX_TEXT_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}:{line}: not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise DataError(f"{path}: not UTF-8 text (it contains NUL bytes); save it as UTF-8")
    return text


def list_files(directory: PathLike, suffixes: Collection[str] | None = None) -> list[Path]:
    """List files recursively, following symbolic links and skipping hidden entries and system directories.

    Parameters
    ----------
    directory : path-like
        The root directory. If it does not exist, the result is empty.
    suffixes : collection of str, optional
        Lowercase extensions to include, with their dots. By default, all files.

    Returns
    -------
    list of Path
        In natural sort order (2 before 10).
    """

    def raise_read_error(error: OSError) -> None:
        raise DataError(f"{error.filename}: cannot read the directory: {error.strerror}") from error

    paths = []
    visited_directories = set()
    for parent, subdirectories, names in os.walk(
        directory, onerror=raise_read_error if os.path.isdir(directory) else None, followlinks=True
    ):
        if (identity := get_file_identity(parent)) in visited_directories:  # A symbolic link may point to an ancestor.
            subdirectories.clear()
            continue
        visited_directories.add(identity)
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and name not in _SYSTEM_DIRECTORIES
        )
        paths += [
            Path(parent, name)
            for name in names
            if not name.startswith(".") and (suffixes is None or os.path.splitext(name)[1].lower() in suffixes)
        ]
    return sorted(paths, key=_get_natural_sort_key)


def _get_natural_sort_key(path: Path) -> tuple[list[str], str]:
    """Return a sort key under which runs of digits compare as numbers, so that 2 precedes 10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), component) for component in path.parts], str(path)
