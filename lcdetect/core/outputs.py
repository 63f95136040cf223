"""Atomic output files. By default only files that lcdetect wrote are replaced, and their permissions are kept."""

import errno
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.files import PathLike, get_file_identity
from lcdetect.core.manifest import read_recorded_type, record_output
from lcdetect.core.temporary_files import remove_stale_temporary_files, reserve_temporary_path, try_lock

MAX_STEM_CHARS = 50  # taken from an output's name for a derived file name; each may need 4 of the 255 bytes
_RETRY_DELAYS_SECONDS = (0.01, 0.03, 0.1, 0.3, 1.0, 2.0)
_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)


class OutputType(NamedTuple):
    """The type of an output file. Without `overwrite`, an output replaces only a file of the same type.

    Attributes
    ----------
    name : str
        Appears in messages and is stored in manifest records.
    has_signature : callable or None
        Tests whether a file contains this type's signature. If None, a manifest record identifies the file.
    """

    name: str
    has_signature: Callable[[Path], bool] | None = None


@dataclass(frozen=True)
class Output:
    """A file to write.

    Attributes
    ----------
    path : path-like
        The path as the user gave it.
    output_type : OutputType
        The type of the content.
    overwrite : bool
        If false, an existing file must be empty or of the same `output_type`.
    """

    path: PathLike
    output_type: OutputType
    overwrite: bool = False

    @property
    def resolved_path(self) -> Path:
        """The real path, so that a symbolic link is followed rather than replaced."""
        return Path(os.path.realpath(self.path))

    @property
    def temporary_directory(self) -> Path:
        """The directory in which the content is written before it is moved to `resolved_path`."""
        return self.resolved_path.parent

    @property
    def permission_source(self) -> Path:
        """The file whose owner and mode the output gets, if it exists."""
        return self.resolved_path

    def get_sidecar_path(self, suffix: str) -> Path:
        """Return the path `.NAME<suffix>` next to the output. NAME is the last `MAX_STEM_CHARS` of its file name."""
        return self.resolved_path.with_name(f".{self.resolved_path.name[-MAX_STEM_CHARS:]}{suffix}")

    def validate_path(self) -> None:
        """Raise DataError if the path exists and is not a regular file, or UsageError if it needs `overwrite`."""
        target = self.resolved_path
        if not target.exists():
            return
        if not target.is_file():
            description = "a directory" if target.is_dir() else "not a regular file"
            raise DataError(f"{self.path}: cannot write: it is {description}")
        if self.overwrite or not target.stat().st_size:
            return
        existing_type = self._detect_existing_type()
        if existing_type != self.output_type.name:
            cause = (
                f"holds {existing_type} from lcdetect, not {self.output_type.name}"
                if existing_type
                else f"exists, and is not {self.output_type.name} as lcdetect wrote it here"
            )
            raise UsageError(f"{self.path}: {cause}; choose another name, or add --overwrite")

    def _detect_existing_type(self) -> str | None:
        """Return the output type name of the existing file, or None if it is not recognized."""
        with suppress(DataError, OSError):
            if self.output_type.has_signature and self.output_type.has_signature(self.resolved_path):
                return self.output_type.name
            return read_recorded_type(self.resolved_path)
        return None

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Validate the path before a long job, and lock out other processes until the block ends.

        Also remove the stale temporary files in `temporary_directory`. Raise DataError if another run holds the lock.
        """
        self.validate_path()
        with lock_output(self.get_sidecar_path(".lock"), self.path):
            remove_stale_temporary_files(self.temporary_directory)
            yield

    def create_temporary_file(self, path: Path) -> None:
        """Create the empty file `path` with the mode of the file it will replace, plus owner read and write."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        if self.permission_source.exists():
            shutil.copymode(self.permission_source, path)
            path.chmod(path.stat().st_mode | 0o600)

    def commit_file(self, path: Path) -> None:
        """Flush the complete file `path` to disk, record it if it has no signature, and rename it to the output.

        If `permission_source` exists, the output gets its mode and, where permitted, its owner.
        """
        self.validate_path()
        with path.open("rb+") as file:
            os.fsync(file.fileno())
        if self.permission_source.exists():
            copy_permissions(self.permission_source, path)
        if not self.output_type.has_signature:
            record_output(self.resolved_path, path, self.output_type.name)
        self.move_to_target(path)

    def move_to_target(self, path: Path) -> None:
        """Atomically rename the complete file `path` to `resolved_path`."""
        retry_on_permission_error(lambda: path.replace(self.resolved_path))

    @contextmanager
    def replace_atomically(self) -> Iterator[Path]:
        """Yield a temporary path with the same suffix, which becomes the output if the block succeeds."""
        self.validate_path()
        with self.wrap_os_errors():
            self.temporary_directory.mkdir(parents=True, exist_ok=True)
            with reserve_temporary_path(self.temporary_directory, self.resolved_path.suffix) as temporary:
                self.create_temporary_file(temporary)
                yield temporary
                self.commit_file(temporary)

    def write(self, content: bytes) -> None:
        """Atomically replace the output with `content`."""
        with self.replace_atomically() as temporary:
            temporary.write_bytes(content)

    def wrap_os_errors(self) -> AbstractContextManager[None]:
        """Return a context manager that converts OSError, except BrokenPipeError, to DataError with the path."""
        return _convert_os_errors(self.path)


@contextmanager
def _convert_os_errors(output_path: PathLike) -> Iterator[None]:
    """Convert an OSError in the block, except BrokenPipeError, to a DataError that names `output_path`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DataError(f"{output_path}: cannot write: {error.strerror or error}") from error


@contextmanager
def lock_output(lock_path: Path, output_path: PathLike) -> Iterator[None]:
    """Hold the lock file `lock_path`. Raise a DataError that names `output_path` if another run holds it."""
    with ExitStack() as stack:
        with _convert_os_errors(output_path):
            lock_path.parent.mkdir(parents=True, exist_ok=True)
            if not stack.enter_context(try_lock(lock_path)):
                raise DataError(f"{output_path}: another run of lcdetect is writing it")
        yield


def copy_permissions(source: Path, target: Path) -> None:
    """Give `target` the mode of `source` and, where that is permitted, its owner and group."""
    status = source.stat()
    with suppress(OSError, AttributeError):  # Only root may change the owner, and Windows has no owners.
        os.chown(target, status.st_uid, status.st_gid)
    shutil.copymode(source, target)


def retry_on_permission_error(operation: Callable[[], object]) -> None:
    """Call `operation`, retrying with backoff on PermissionError.

    On Windows a file cannot be replaced or removed while a virus scanner or an indexer has it open.
    """
    for delay_seconds in _RETRY_DELAYS_SECONDS:
        try:
            operation()
            return
        except PermissionError:
            time.sleep(delay_seconds)
    operation()


def is_disk_error(error: BaseException | None) -> bool:
    """Return whether `error` or one of its causes is a disk failure that would also affect the next file."""
    return error is not None and (getattr(error, "errno", None) in _DISK_ERRNOS or is_disk_error(error.__cause__))


def reject_overwriting_inputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike]) -> None:
    """Raise UsageError if one of `outputs` is the same file as one of `inputs`. No option overrides this."""
    existing = {get_file_identity(output): output for output in outputs if output and os.path.exists(output)}
    if existing:
        for source in inputs:
            if os.path.exists(source) and (output := existing.get(get_file_identity(source))):
                raise UsageError(f"{output}: writing it would overwrite the input {source}")


def reject_duplicate_outputs(paths_by_option: Mapping[str, PathLike | None]) -> None:
    """Raise UsageError if two options in `paths_by_option` name the same file."""
    options: dict[str, str] = {}
    for option, path in paths_by_option.items():
        if path and (other_option := options.setdefault(os.path.realpath(path), option)) != option:
            raise UsageError(f"{option} and {other_option} name the same file")


def read_first_bytes(path: Path, byte_count: int = 1 << 16) -> bytes:
    """Return up to `byte_count` bytes from the start of `path`."""
    with path.open("rb") as file:
        return file.read(byte_count)


def read_last_bytes(path: Path, byte_count: int) -> bytes:
    """Return up to `byte_count` bytes from the end of `path`."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - byte_count))
        return file.read()
