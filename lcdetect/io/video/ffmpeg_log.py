"""Capturing FFmpeg's log, which holds information that PyAV exposes in no other way."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

LogRecord = tuple[int, str, str]  # level, component name, message


class _SharedLogging:
    """A reference-counted context manager that keeps FFmpeg's process-wide log level at INFO while it is in use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._user_count = 0
        self._cleanup = ExitStack()

    def __enter__(self) -> None:
        from av import logging

        with self._lock:
            if not self._user_count:
                # Records of other threads may contain a URL with a password, and are discarded.
                self._cleanup.enter_context(logging.Capture(local=False))
                self._cleanup.callback(logging.set_level, logging.get_level())
                self._cleanup.callback(logging.set_skip_repeated, logging.get_skip_repeated())
                logging.set_skip_repeated(False)
                logging.set_level(logging.INFO)
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._cleanup.close()


_SHARED_LOGGING = _SharedLogging()


@contextmanager
def capture_log() -> Iterator[list[LogRecord]]:
    """Yield a list that collects the records, up to level INFO, that FFmpeg logs on the calling thread."""
    from av import logging

    with _SHARED_LOGGING, logging.Capture(local=True) as records:
        yield records
