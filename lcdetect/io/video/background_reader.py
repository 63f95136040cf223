"""Reading a live source on a daemon thread, which records arrival times and can be abandoned."""

import queue
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

_POLL_SECONDS = 0.2
_JOIN_TIMEOUT_SECONDS = 1.0


class ReceivedItem(NamedTuple):
    """An item and its arrival time, from `time.monotonic`."""

    time: float
    item: Any


class BackgroundReader:
    """Reads a generator on a thread, since neither a timeout nor Ctrl-C can interrupt a blocked native read.

    Parameters
    ----------
    items : generator
        Consumed and closed by the thread.
    max_queue_size : int
        The thread pauses while this many items are queued.
    """

    def __init__(self, items: Generator[Any, None, None], max_queue_size: int) -> None:
        self._queue: queue.Queue[ReceivedItem | Exception | None] = queue.Queue(max_queue_size)
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._read_items, args=(items,), daemon=True)
        self._thread.start()

    def iter_items(self, idle_timeout: float) -> Iterator[ReceivedItem]:
        """Yield items until the source ends or is idle for `idle_timeout` seconds. Its exceptions are re-raised."""
        idle_since = time.monotonic()
        while time.monotonic() - idle_since < idle_timeout:
            try:
                message = self._queue.get(timeout=_POLL_SECONDS)  # On Windows, Ctrl-C cannot interrupt a wait.
            except queue.Empty:
                continue
            if isinstance(message, Exception):
                raise message
            if message is None:
                return
            yield message
            idle_since = time.monotonic()

    def close(self) -> None:
        """Stop the thread, and wait up to `_JOIN_TIMEOUT_SECONDS` for it. It may still be blocked in a read."""
        self._is_closed.set()
        with suppress(queue.Empty):
            self._queue.get_nowait()
        self._thread.join(_JOIN_TIMEOUT_SECONDS)

    def _read_items(self, items: Generator[Any, None, None]) -> None:
        """Enqueue every item, followed by None or by the exception that ended the source."""
        try:
            with closing(items):
                for item in items:
                    if not self._enqueue(ReceivedItem(time.monotonic(), item)):
                        return
        except Exception as error:
            self._enqueue(error)
        else:
            self._enqueue(None)

    def _enqueue(self, message: ReceivedItem | Exception | None) -> bool:
        """Block until `message` is queued. Return False if the reader is closed first."""
        while not self._is_closed.is_set():
            with suppress(queue.Full):
                self._queue.put(message, timeout=_POLL_SECONDS)
                return True
        return False
