"""Records of the files that lcdetect wrote, for formats that cannot hold a signature.

The hidden directory `.lcdetect` next to an output NAME has a file NAME.record with its size, digest and output type.
Version 0.3.0 named that file NAME. Such a record is read, and removed when its output is replaced.
"""

import errno
import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from lcdetect.core.temporary_files import reserve_temporary_path

MANIFEST_DIRECTORY = ".lcdetect"
_MAX_RECORD_BYTES = 1024
_MAX_NAME_BYTES = 240  # File systems allow 255, including the suffix.


def read_recorded_type(output_path: Path) -> str | None:
    """Return the recorded output type name of `output_path`, or None unless its size and digest match a record."""
    size = str(output_path.stat().st_size)
    types_by_digest = {
        digest: type_name for recorded_size, digest, type_name in _read_entries(output_path) if recorded_size == size
    }
    return types_by_digest.get(compute_digest(output_path)) if types_by_digest else None


def record_output(output_path: Path, temporary_path: Path, type_name: str) -> None:
    """Record the content of `temporary_path` as the output `output_path` of type `type_name`.

    Call it before renaming `temporary_path`. The previous entry is kept, in case the rename never happens.
    """
    entries = [
        *_read_entries(output_path)[-1:],
        [str(temporary_path.stat().st_size), compute_digest(temporary_path), type_name],
    ]
    with suppress(OSError):  # The output is still written, but replacing it will need --overwrite.
        write_record_file(get_record_path(output_path), "".join(" ".join(entry) + "\n" for entry in entries))
        _get_legacy_record_path(output_path).unlink(missing_ok=True)


def get_record_path(output: Path, suffix: str = ".record") -> Path:
    """Return the path `.lcdetect/NAME<suffix>` next to `output`. NAME is its file name, or a hash of a long one."""
    encoded_name = os.fsencode(output.name)
    name = output.name if len(encoded_name) <= _MAX_NAME_BYTES else hashlib.sha256(encoded_name).hexdigest()
    return output.parent / MANIFEST_DIRECTORY / f"{name}{suffix}"


def write_record_file(path: Path, text: str) -> None:
    """Atomically write `text` to a path from `get_record_path`. Raise OSError on failure."""
    directory = path.parent
    if not directory.exists():
        directory.mkdir(exist_ok=True)
        shutil.copymode(directory.parent, directory)  # Whoever may write outputs here may record them.
    if directory.is_symlink():
        raise OSError(errno.ELOOP, f"{directory} is a symbolic link")
    with reserve_temporary_path(directory) as temporary:
        temporary.write_text(text, "utf-8")
        temporary.replace(path)


def compute_digest(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_legacy_record_path(output: Path) -> Path:
    return output.parent / MANIFEST_DIRECTORY / output.name


def _read_entries(output: Path) -> list[list[str]]:
    """Return the [size, digest, type name] entries recorded for `output`, oldest first."""
    entries = []
    for path in (_get_legacy_record_path(output), get_record_path(output)):
        with suppress(OSError):
            if path.is_file():
                with path.open(encoding="utf-8", errors="replace") as file:
                    entries += [line.split(" ", 2) for line in file.read(_MAX_RECORD_BYTES).splitlines()]
    return [entry for entry in entries if len(entry) == 3]
