"""The list of the files that one run of `blur` has written, stored outside its output directory."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from lcdetect.core.manifest import get_record_path, write_record_file

_VERSION = 1


class ManifestEntry(NamedTuple):
    name: str  # POSIX path relative to the output directory
    digest: str  # SHA-256 of the content


class Manifest:
    """A JSON Lines file: a header, then one entry for each file in the order of writing.

    Parameters
    ----------
    output_path : Path
        The output file or directory. A missing or unreadable manifest has no entries and an empty `run_id`.
    """

    def __init__(self, output_path: Path) -> None:
        self.path = get_record_path(output_path, ".blur-manifest")
        self.run_id = ""
        self.entries: list[ManifestEntry] = []
        # A kill can truncate the last line. The entries before it are valid.
        with suppress(OSError, ValueError, TypeError, KeyError, msgspec.ValidationError), self.path.open("rb") as lines:
            header = json.loads(lines.readline())
            if header["version"] == _VERSION:
                self.run_id = str(header["run_id"])
                for line in lines:
                    self.entries.append(msgspec.convert(json.loads(line), ManifestEntry))

    def rewrite(self, run_id: str, entries: list[ManifestEntry]) -> None:
        """Atomically replace the whole manifest."""
        rows = [{"version": _VERSION, "run_id": run_id}, *entries]
        write_record_file(self.path, "".join(f"{json.dumps(row)}\n" for row in rows))
        self.run_id, self.entries = run_id, entries

    def append(self, entry: ManifestEntry) -> None:
        """Add `entry`, and flush it to the disk."""
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"{json.dumps(entry)}\n")
            file.flush()
            os.fsync(file.fileno())
        self.entries.append(entry)
