"""The append-only list of files that a job's sinks have completed, kept beside its progress file.

It can hold millions of lines, so the progress file, which is rewritten at every save, stores only its valid length.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from lcdetect.core.errors import DataError
from lcdetect.core.outputs import Output, retry_on_permission_error


class WrittenFile(NamedTuple):
    """A completed file. `name` is what the sink passed to `Sink.record_file`, as bytes; `size` is in bytes."""

    sink_name: str
    name: bytes
    size: int


class Manifest:
    """The list, as JSON lines in a hidden file beside `progress_output`. `size` is its valid length in bytes."""

    def __init__(self, progress_output: Output) -> None:
        self.size = 0
        self._output = progress_output
        self._path = progress_output.get_sidecar_path(".files")

    def read_files(self, size: int) -> list[WrittenFile]:
        """Return the latest entry of each file in the first `size` bytes, after which `append_files` continues."""
        try:
            content = self._path.read_bytes()[:size] if size else b""
            if len(content) < size:
                raise ValueError(f"it has {len(content)} bytes, expected {size}")
            files = msgspec.json.Decoder(WrittenFile).decode_lines(content)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise DataError(
                f"{self._path}: cannot read the list of completed files ({error}); "
                f"restore it, or delete {self._output.path} to start again"
            ) from error
        self.size = size
        return list({(file.sink_name, file.name): file for file in files}.values())

    def append_files(self, files: Sequence[WrittenFile]) -> None:
        """Write `files` after the valid length, replacing whatever a killed run left there."""
        if not files:
            return
        content = msgspec.json.Encoder().encode_lines(files)
        with self._output.wrap_os_errors(), self._path.open("ab") as stream:
            stream.truncate(self.size)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        self.size += len(content)

    def remove_file(self) -> None:
        """Delete the list, if it exists."""
        with self._output.wrap_os_errors():
            retry_on_permission_error(lambda: self._path.unlink(missing_ok=True))
        self.size = 0
