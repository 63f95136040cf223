"""Ctrl-C and its kin wait until a job is between two frames, so that no output is left half written."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

_ENDINGS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))
_ECHO_SECONDS = 1.0  # One request often comes as several signals.


class HeldSignals:
    """It holds back only those that Python handles. A second request, some time after the first, is not held."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._waiting: int | None = None
        self._first_time: float | None = None
        self._is_open = False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _ENDINGS:
                if callable(signal.getsignal(number)):
                    self._handlers[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    @property
    def is_waiting(self) -> bool:
        return self._waiting is not None

    @contextmanager
    def let_through(self) -> Iterator[None]:
        self._is_open = True
        try:
            self.deliver()
            yield
        finally:
            self._is_open = False

    def deliver(self) -> None:
        if self._waiting is not None:
            number, self._waiting = self._waiting, None
            self._handlers[number](number, None)

    def _receive(self, number: int, _: object) -> None:
        now = time.monotonic()
        is_repeated = self._first_time is not None
        if self._first_time is not None and now - self._first_time < _ECHO_SECONDS:
            return
        self._first_time = now
        self._waiting = number
        if self._is_open or is_repeated:
            self.deliver()
