"""The exceptions that the command line reports as a message, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from lcdetect.core.credentials import redact_urls


class _RedactedError(ValueError):
    """An error whose message has the credentials removed from every URL."""

    def __init__(self, message: object = "") -> None:
        super().__init__(redact_urls(str(message)))


class DataError(_RedactedError):
    """Invalid data or a failed operation. The message names the file, the line if there is one, and the cause."""


class UsageError(_RedactedError):
    """An invalid call: an option is out of range, or options conflict."""


def require(condition: object, message: str) -> None:
    """Raise DataError with `message` if `condition` is false."""
    if not condition:
        raise DataError(message)


class ErrorCollector:
    """Collects data errors, so that users can fix them all after one run."""

    MAX_REPORTED_ERRORS = 100

    def __init__(self) -> None:
        self._messages: dict[str, None] = {}

    def add(self, message: str) -> None:
        """Record `message`, ignoring duplicates."""
        self._messages[message] = None

    @contextmanager
    def catch_errors(self, origin: str = "") -> Iterator[None]:
        """Suppress a DataError raised in the block, and record its message prefixed with `origin`."""
        try:
            yield
        except DataError as error:
            self.add(f"{origin}: {error}" if origin else str(error))

    def raise_if_errors(self) -> None:
        """Raise one DataError that lists up to `MAX_REPORTED_ERRORS` recorded messages, if there are any."""
        messages = list(self._messages)
        if len(messages) == 1:
            raise DataError(messages[0])
        if messages:
            lines = [f"{len(messages)} problems:", *messages[: self.MAX_REPORTED_ERRORS]]
            if len(messages) > self.MAX_REPORTED_ERRORS:
                lines.append(f"and {len(messages) - self.MAX_REPORTED_ERRORS} more")
            raise DataError("\n  ".join(lines))
