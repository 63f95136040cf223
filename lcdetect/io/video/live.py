"""Decoding live sources: frames are indexed in order of arrival, and dropped connections are reopened."""

import logging
import time
from collections.abc import Callable, Generator, Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Protocol, TypeVar

from lcdetect.core.errors import DataError
from lcdetect.io.video.clock import LiveClock
from lcdetect.io.video.decoder import AccessDeniedError, DecodedFrame
from lcdetect.io.video.tls import CertificateError

RECONNECT_TIMEOUT_SECONDS = 30  # the default
STALL_TIMEOUT_SECONDS = 10
_MIN_RETRY_DELAY_SECONDS = 1
_MAX_RETRY_DELAY_SECONDS = 10
_log = logging.getLogger(__name__)
_SourceT = TypeVar("_SourceT")


class Connection(Protocol):
    """One connection to a camera or a live stream.

    Attributes
    ----------
    frame_rate : float
        Frames per second.
    is_last : bool
        Whether the source has announced that it ends with this connection.
    """

    frame_rate: float
    is_last: bool

    def iter_frames(self, clock: LiveClock) -> Iterator[DecodedFrame]:
        """Yield frames timed by `clock` until the connection drops or stalls. `LiveDecoder` sets their indices."""

    def reconnect(self) -> "Connection":
        """Open a new connection to the same source. Raise DataError if it is unavailable."""

    def close(self) -> None:
        """Close the connection."""


def _iter_attempts(deadline: float) -> Iterator[None]:
    """Sleep and yield once per attempt, with a growing delay: at least once, and until the monotonic `deadline`."""
    start_time = time.monotonic()
    while True:
        delay = min(max(_MIN_RETRY_DELAY_SECONDS, (time.monotonic() - start_time) / 30), _MAX_RETRY_DELAY_SECONDS)
        time.sleep(delay)
        yield
        if time.monotonic() >= deadline:
            return


def open_with_retry(timeout: float | None, open_source: Callable[[], _SourceT]) -> _SourceT:
    """Return `open_source()`, retrying after a DataError for up to `timeout` seconds.

    With a `timeout` of None or 0 there is no retry, since an initial failure is more often a wrong URL than an
    outage. Authentication and certificate errors are never retried.
    """
    attempts = _iter_attempts(time.monotonic() + timeout) if timeout else iter(())
    has_warned = False
    while True:
        try:
            return open_source()
        except (AccessDeniedError, CertificateError):  # Cameras lock the account after repeated wrong passwords.
            raise
        except DataError as error:
            if timeout and not has_warned:
                has_warned = True
                _log.warning(f"{error}; trying again for up to {timeout:g} s")
            if next(attempts, False) is False:
                raise


class LiveDecoder:
    """A `Decoder` for cameras and live streams, which reconnects after an outage.

    Parameters
    ----------
    connection : Connection
        The initial connection.
    name : str
        The source's name in messages.
    reconnect_timeout : float or None
        Decoding ends after this many seconds without a frame. None means `RECONNECT_TIMEOUT_SECONDS`.
    start_time : datetime
        The approximate capture time of the first frame, timezone-aware.
    """

    def __init__(
        self, connection: Connection, name: str, reconnect_timeout: float | None, start_time: datetime
    ) -> None:
        self._start_time = start_time
        self._connection = connection
        self._name = name
        self._reconnect_timeout = RECONNECT_TIMEOUT_SECONDS if reconnect_timeout is None else reconnect_timeout
        self._clock = LiveClock()
        self._certificate_error: CertificateError | None = None  # of the latest attempt to reconnect
        self.frame_rate = connection.frame_rate
        self.declared_frame_count: int | None = None
        self.requested_index = 0
        self.frame_count = 0

    def iter_frames(self) -> Generator[DecodedFrame, None, None]:
        """Yield frames with consecutive indices and their capture times, across reconnections."""
        frames: Iterator[DecodedFrame] | None = self._connection.iter_frames(self._clock)
        last_time = 0.0
        while frames is not None:
            last_arrival = time.monotonic()
            for frame in frames:
                self.frame_count += 1
                elapsed = timedelta(seconds=frame.time)
                self._start_time = min(
                    self._start_time, datetime.now(UTC) - elapsed
                )  # A server may begin with older frames.
                yield frame._replace(frame_index=self.frame_count - 1, capture_time=self._start_time + elapsed)
                last_arrival, last_time = time.monotonic(), frame.time
            frames = self._reconnect(last_arrival, last_time)

    def _reconnect(self, last_arrival: float, last_time: float) -> Iterator[DecodedFrame] | None:
        """Reconnect until a connection delivers a frame, and return its frames; None on timeout or end of stream.

        The timeout runs from `last_arrival`, the `time.monotonic` value at the last frame. `last_time` is that
        frame's time in seconds, for logging the gap.
        """
        has_warned = has_logged_certificate = False
        for _ in _iter_attempts(last_arrival + self._reconnect_timeout) if self._reconnect_timeout else ():
            if self._connection.is_last:
                break
            self._connection.close()
            self._certificate_error = None
            try:
                self._connection = self._connection.reconnect()
                frames = self._connection.iter_frames(self._clock)
                if first_frame := next(frames, None):
                    _log.warning(f"{self._name}: reconnected after a gap of {first_frame.time - last_time:.1f} s")
                    return chain([first_frame], frames)
            except CertificateError as error:  # A camera may present a temporary certificate while it restarts.
                self._certificate_error = error
            except DataError:
                pass
            if not has_warned and not self._connection.is_last:
                has_warned = True
                _log.warning(
                    f"{self._name}: dropped after {self.frame_count} frames; "
                    f"waiting for up to {self._reconnect_timeout:g} s"
                )
            if self._certificate_error and not has_logged_certificate:
                has_logged_certificate = True
                _log.warning(str(self._certificate_error))
        return None

    def check_complete(self) -> None:
        """Raise DataError unless the source announced its end."""
        if self._certificate_error:
            raise self._certificate_error
        if not self._connection.is_last:
            raise DataError(
                f"{self._name}: stopped after {self.frame_count} frames, "
                f"and could not reconnect within {self._reconnect_timeout:g} s"
            )

    def close(self) -> None:
        """Close the current connection."""
        self._connection.close()
