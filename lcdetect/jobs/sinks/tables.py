"""Rows of text. They grow in OUT.partial, which takes the name OUT when the job ends."""

import logging
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import BinaryIO

from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.files import PathLike
from lcdetect.core.outputs import Output, OutputType, retry_on_permission_error
from lcdetect.io.results import encode_text
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.parts import Sink
from lcdetect.jobs.sources import Source

STANDARD_OUTPUT = "-"
_CHUNK = 1 << 20

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    rows: Callable[[Frame], str]
    head: str = ""
    tail: str = ""
    separator: str = ""  # Every row begins with it, and the file's first must not.


@dataclass
class TableState:
    size: int = 0  # bytes that are sound
    checksum: int | None = 0  # of those, where it is known


class Table(Sink):
    """Standard output, a pipe or a device gets each row at once, and has no `output`."""

    state: TableState

    def __init__(
        self, name: str, option: str, path: PathLike, kind: OutputType, layout: Layout, overwrite: bool
    ) -> None:
        if os.path.isdir(path):
            raise UsageError(f"{path}: is a folder; {option} names a file")
        is_stream = str(path) == STANDARD_OUTPUT or (os.path.exists(path) and not os.path.isfile(path))
        self.name = name
        self.output = None if is_stream else Output(path, kind, overwrite)
        self.state = TableState()
        self._option = option
        self._path = path
        self._layout = layout
        self._file: BinaryIO | None = None

    @property
    def outputs(self) -> Mapping[str, Output]:
        return {self._option: self.output} if self.output else {}

    @property
    def unfinished(self) -> Path | None:
        if self.output is None:
            return None
        path = self.output.resolved_path if os.path.islink(self._path) else Path(self._path)
        return path.with_name(f"{path.name}.partial")

    def can_go_on(self, source: Source | None) -> bool:
        if not (self.output and self.unfinished):
            return False
        path = (
            self.unfinished if self.unfinished.exists() else self.output.resolved_path
        )  # `finish` may have renamed it.
        if not (path.is_file() and 0 <= self.state.size <= path.stat().st_size):
            return False
        if self.state.checksum is None:
            return path == self.unfinished
        return self.state.checksum == _checksum_of(path, self.state.size)

    def open(self, is_resumed: bool) -> None:
        partial = self.unfinished
        with self._writing():
            if self.output and partial:
                if not is_resumed:
                    self._set_aside(partial)
                elif not partial.exists():
                    temporary = self.output.get_sidecar_path(".restored")
                    self.output.create_temporary_file(temporary)
                    shutil.copyfile(self.output.resolved_path, temporary)
                    temporary.replace(partial)
                self.output.create_temporary_file(partial)
                self._file = partial.open("ab", buffering=0)
                self._file.truncate(self.state.size)
                if self.state.checksum is None:
                    self.state.checksum = _checksum_of(partial, self.state.size)
            elif str(self._path) == STANDARD_OUTPUT:
                self._file = sys.stdout.buffer
            else:
                self._file = open(self._path, "wb")  # noqa: SIM115 (`close` does)
        if not is_resumed:
            self.add(self._layout.head)

    def _set_aside(self, partial: Path) -> None:
        """The rows of a run that will not be finished."""
        head = encode_text(self._layout.head)
        if partial.exists() and (partial.stat().st_size > len(head) or not head.startswith(partial.read_bytes())):
            kept = earlier_name(partial.with_suffix(""))
            partial.rename(kept)
            _log.warning("%s: the rows of an earlier run that stopped are kept as %s", partial, kept)

    def write(self, source: Source, frame: Frame) -> None:
        text = self._layout.rows(frame)
        if self.state.size == len(self._layout.head):
            text = text.removeprefix(self._layout.separator)
        self.add(text)

    def add(self, text: str) -> None:
        assert self._file is not None
        content = encode_text(text)
        with self._writing():
            try:
                written = 0
                while written < len(content):  # A disk that fills takes only a part.
                    written += self._file.write(content[written:])
                self._file.flush()
            except OSError:
                if self.output:
                    self._file.truncate(self.state.size)
                raise
        self.state.size += len(content)
        if self.state.checksum is not None:
            self.state.checksum = zlib.crc32(content, self.state.checksum)

    def flush(self) -> None:
        if self.output and self._file:
            with self._writing():
                os.fsync(self._file.fileno())

    def finish(self) -> None:
        state_without_tail = replace(self.state)  # A repeated `finish` truncates to it, and adds the tail again.
        self.add(self._layout.tail)
        self.state = state_without_tail
        self.close()
        if self.output and self.unfinished:
            with self._writing():
                self.output.commit_file(self.unfinished)

    def discard(self) -> None:
        if partial := self.unfinished:
            self.close()
            with self._writing():
                retry_on_permission_error(lambda: partial.unlink(missing_ok=True))
        else:
            self.finish()

    def close(self) -> None:
        if self._file and str(self._path) != STANDARD_OUTPUT:
            with suppress(OSError):  # The write that failed has been reported.
                self._file.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            name = "standard output" if str(self._path) == STANDARD_OUTPUT else self._path
            raise DataError(f"{name}: cannot write: {error.strerror or error}") from error


def _checksum_of(path: Path, size: int) -> int:
    checksum = 0
    with path.open("rb") as file:
        for start in range(0, size, _CHUNK):
            checksum = zlib.crc32(file.read(min(_CHUNK, size - start)), checksum)
    return checksum


def earlier_name(path: Path) -> Path:
    """One that is free, for what an earlier run left."""
    names = (path.with_name(f"{path.stem}.earlier-{number}{path.suffix}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))
