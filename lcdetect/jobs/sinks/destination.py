"""The file or directory that `blur` writes. From the start of a run, it holds only that run's finished copies.

A copy is written in a hidden staging directory beside the destination, listed in the manifest, and then renamed.
"""

import errno
import hashlib
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from lcdetect.core.errors import UsageError
from lcdetect.core.formatting import format_count
from lcdetect.core.manifest import compute_digest, read_recorded_type
from lcdetect.core.outputs import Output, copy_permissions, lock_output, retry_on_permission_error
from lcdetect.core.temporary_files import TEMPORARY_NAME, reserve_temporary_path
from lcdetect.io.migrations.release_directory import is_legacy_auxiliary_file
from lcdetect.io.output_types import REDACTED_COPY
from lcdetect.jobs.sinks.manifest import Manifest, ManifestEntry
from lcdetect.jobs.sinks.tables import earlier_name

_MAX_LISTED_FILES = 5

_log = logging.getLogger(__name__)


class Destination:
    """The output of `blur`.

    Parameters
    ----------
    path : Path
        The value of ``--out``.
    is_directory : bool
        Whether `path` is a directory of copies, or the only copy.
    copy_paths : iterable of Path
        The copies that this run will write: paths below `path`, or `path` itself.
    overwrite : bool
        Whether `copy_paths` may name files that lcdetect did not write, or that were modified.
    """

    def __init__(self, path: Path, is_directory: bool, copy_paths: Iterable[Path], overwrite: bool) -> None:
        self.path = path
        self.is_directory = is_directory
        self._absolute_path = Path(os.path.abspath(path))
        self._output = Output(path, REDACTED_COPY, overwrite)
        self.staging_directory = self._absolute_path.with_name(f".{_hash_name(self._absolute_path.name)}.staging")
        self.manifest = Manifest(self._absolute_path)
        self._digests: dict[tuple[Path, int, int, int], str] = {}
        self._listed_entries = set(self.manifest.entries)
        # In a directory, the manifest replaces the records that would be stored beside the copies.
        output_type = REDACTED_COPY._replace(has_signature=self._is_listed) if is_directory else REDACTED_COPY
        self.outputs = {copy: _StagedOutput(copy, output_type, overwrite, destination=self) for copy in copy_paths}

    def validate(self) -> None:
        """Raise if the destination holds a file that the run may neither replace nor remove."""
        for output in self.outputs.values():
            output.validate_path()
        if not self.is_directory:
            return
        with self._output.wrap_os_errors():
            names = [self._get_name(path) for path in self._list_files() if not self._may_remove(path)]
        if names:
            listing = ", ".join(sorted(names)[:_MAX_LISTED_FILES]) + (", ..." if len(names) > _MAX_LISTED_FILES else "")
            raise UsageError(
                f"{self.path}: --out must hold only redacted copies, but has {format_count(len(names), 'file')} "
                f"that blur did not write or that changed since: {listing}. "
                "Move those away, or choose another directory"
            )

    def lock(self) -> AbstractContextManager[None]:
        """Return a context manager that excludes other runs from the destination."""
        return lock_output(self.staging_directory.with_suffix(".lock"), self.path)

    def has_copies(self, run_id: str, copy_count: int) -> bool:
        """Return whether the run `run_id` was the last to write here, and its first `copy_count` copies are intact."""
        entries = self.manifest.entries[:copy_count]
        return self.manifest.run_id == run_id and len(entries) == copy_count and all(map(self._is_intact, entries))

    def is_copy_at(self, index: int, path: Path) -> bool:
        """Return whether the manifest's entry `index` is the copy `path`, and that is intact."""
        entries = self.manifest.entries[index : index + 1]
        return any(entry.name == self._get_name(path) and self._is_intact(entry) for entry in entries)

    def roll_back(self, run_id: str, copy_count: int) -> None:
        """Remove all files except the manifest's first `copy_count`, and assign the destination to `run_id`.

        A copy that this run will write again is deleted. Any other cannot be recreated, so it is moved to a new
        directory beside the destination.
        """
        self.validate()
        kept_entries = self.manifest.entries[:copy_count]
        kept_paths = {self._get_path(entry) for entry in kept_entries}
        with self._output.wrap_os_errors():
            self._create_directory(self.staging_directory)
            if self.is_directory:
                self._clear_directory(kept_paths)
            elif (
                not kept_paths
                and self._output.resolved_path.is_file()
                and self._is_unmodified_copy(self._output.resolved_path)
            ):
                self._save_permissions(self.path)
                retry_on_permission_error(self._output.resolved_path.unlink)
            self.manifest.rewrite(run_id, kept_entries)

    def publish(self, finished_path: Path, output: Output) -> None:
        """Add the complete file `finished_path` to the manifest, and move it to the path of `output`."""
        entry = ManifestEntry(self._get_name(Path(output.path)), compute_digest(finished_path))
        self.manifest.append(entry)
        try:
            _move_atomically(finished_path, output.resolved_path)
        except OSError:
            self.manifest.rewrite(self.manifest.run_id, self.manifest.entries[:-1])
            raise

    def clean_up(self) -> None:
        """Remove the staging directory, and the subdirectories that got no copy. It is idempotent."""
        shutil.rmtree(self.staging_directory, ignore_errors=True)
        _remove_empty_directories(self._get_subdirectories(self.outputs))

    def get_staging_path(self, path: Path, suffix: str) -> Path:
        """Return a path in the staging directory that is unique to the copy `path` and to `suffix`."""
        return self.staging_directory / f"{_hash_name(self._get_name(path))}{suffix}"

    def _clear_directory(self, kept_paths: set[Path]) -> None:
        paths = [path for path in self._list_files() if path not in kept_paths]
        auxiliary_paths = set(filter(_is_auxiliary_file, paths))
        archive_directory = earlier_name(self._absolute_path)
        for path in (path for path in paths if path not in auxiliary_paths):
            if path in self.outputs and not path.is_symlink():
                self._save_permissions(path)
            if path in self.outputs and (_is_empty_file(path) or self._is_unmodified_copy(path)):
                retry_on_permission_error(path.unlink)
                continue
            if not archive_directory.exists():
                self._create_directory(archive_directory)
                _log.warning("%s: files that are not from this run are moved to %s", self.path, archive_directory)
            archived_path = archive_directory / self._get_name(path)
            archived_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, archived_path)
        for path in auxiliary_paths:  # Last, because the records of version 0.3.0 identify the copies above.
            retry_on_permission_error(path.unlink)
        _remove_empty_directories(self._get_subdirectories(paths) - self._get_subdirectories(self.outputs))

    def _create_directory(self, directory: Path) -> None:
        """Create `directory` with the group and mode of the destination, so that it exposes no more than that."""
        if not directory.exists():
            directory.mkdir(parents=True)
            if self.path.is_dir():
                copy_permissions(self.path, directory)
                directory.chmod(directory.stat().st_mode | 0o700)

    def _save_permissions(self, path: Path) -> None:
        """Keep the owner and mode of `path` on an empty file, for the copy that will replace it."""
        placeholder = self.get_staging_path(path, ".permissions")
        placeholder.unlink(missing_ok=True)
        placeholder.touch()
        copy_permissions(path, placeholder)

    def _list_files(self) -> list[Path]:
        return list(_walk_files(self.path)) if self.path.is_dir() else []

    def _get_subdirectories(self, paths: Iterable[Path]) -> set[Path]:
        return {self.path / parent for path in paths for parent in path.relative_to(self.path).parents[:-1]}

    def _get_name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def _get_path(self, entry: ManifestEntry) -> Path:
        return self.path / entry.name

    def _may_remove(self, path: Path) -> bool:
        if path in self.outputs and (self._output.overwrite or _is_empty_file(path)):
            return True
        return _is_auxiliary_file(path) or self._is_unmodified_copy(path)

    def _is_unmodified_copy(self, path: Path) -> bool:
        if not _is_regular_file(path):
            return False
        return (self.is_directory and self._is_listed(path)) or read_recorded_type(path) == REDACTED_COPY.name

    def _is_listed(self, path: Path) -> bool:
        """Return whether the manifest listed the content of `path` under that name when the run began."""
        path, root = path.resolve(), self.path.resolve()
        if not path.is_relative_to(root):
            return False
        return (path.relative_to(root).as_posix(), self._get_digest(path)) in self._listed_entries

    def _is_intact(self, entry: ManifestEntry) -> bool:
        with suppress(OSError):
            path = self._get_path(entry).resolve()
            return path.is_file() and self._get_digest(path) == entry.digest
        return False

    def _get_digest(self, path: Path) -> str:
        status = path.stat()
        key = path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if key not in self._digests:
            self._digests[key] = compute_digest(path)
        return self._digests[key]


@dataclass(frozen=True)
class _StagedOutput(Output):
    """An output whose temporary files and video parts are in the staging directory of `destination`."""

    destination: Destination = field(kw_only=True)

    def get_sidecar_path(self, suffix: str) -> Path:
        if not self.destination.is_directory:
            return super().get_sidecar_path(suffix)
        return self.destination.get_staging_path(Path(self.path), suffix)

    @property
    def temporary_directory(self) -> Path:
        return self.destination.staging_directory

    @property
    def permission_source(self) -> Path:
        placeholder = self.destination.get_staging_path(Path(self.path), ".permissions")
        return self.resolved_path if self.resolved_path.exists() else placeholder

    def move_to_target(self, path: Path) -> None:
        self.destination.publish(path, self)


def _hash_name(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def _walk_files(directory: Path) -> Iterator[Path]:
    """Yield all entries below `directory` except directories. Symbolic links are yielded, and not followed."""
    for path in directory.iterdir():
        if path.is_symlink() or not path.is_dir():
            yield path
        elif path.name != "lost+found" or os.access(path, os.R_OK):  # Only root can list it, at a mount point.
            yield from _walk_files(path)


def _is_regular_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _is_empty_file(path: Path) -> bool:
    return _is_regular_file(path) and not path.stat().st_size


def _is_auxiliary_file(path: Path) -> bool:
    return _is_regular_file(path) and (bool(TEMPORARY_NAME.fullmatch(path.name)) or is_legacy_auxiliary_file(path))


def _remove_empty_directories(directories: set[Path]) -> None:
    for directory in sorted(directories, reverse=True):  # children before their parents
        with suppress(OSError):
            directory.rmdir()


def _move_atomically(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        retry_on_permission_error(lambda: source.replace(target))
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # The destination is on another file system than its parent, such as a container's volume.
        with reserve_temporary_path(target.parent, ".tmp") as temporary:
            with source.open("rb") as source_file, temporary.open("wb") as file:
                copy_permissions(source, temporary)
                shutil.copyfileobj(source_file, file)
                file.flush()
                os.fsync(file.fileno())
            retry_on_permission_error(lambda: temporary.replace(target))
