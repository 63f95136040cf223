"""The date and the time of day of each frame."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from lcdetect.core.errors import UsageError
from lcdetect.io.video.metadata import read_creation_time
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.parts import Stage
from lcdetect.jobs.sources import Joined, Recording, Source, is_live

_YEARS = range(1971, 9000)  # that every system can convert
_WORDS = {
    "began": "clock times are from --began",
    "tag": "clock times are from the recording's tag, which some devices set at the end; --began corrects it",
    "wall clock": "clock times are from this computer's clock",
    None: "there are no clock times, since no tag says when the recording began; --began gives them",
}


def parsed_start(given: datetime | str | None) -> datetime | None:
    if given is None:
        return None
    try:
        start = given if isinstance(given, datetime) else datetime.fromisoformat(given)
    except (TypeError, ValueError):
        start = None
    if start is None or start.year not in _YEARS:
        raise UsageError(
            f"--began must be a date and time, as 2026-03-01T08:30 or 2026-03-01T08:30+01:00, not {given!r}"
        )
    return start


def clock_text(clock: datetime | None) -> str | None:
    return clock.isoformat(timespec="milliseconds") if clock else None


def origin_in_words(origin: str | None) -> str:
    return _WORDS[origin]


class Date(Stage):
    """Clocks are in the zone of `began`, or else in the local one. It tells each origin once."""

    def __init__(self, began: datetime | None, tell: Callable[[str], None] | None) -> None:
        self._began = began
        self._tell = tell
        self._told: set[str | None] = set()

    def start_of(self, source: Source) -> tuple[str | None, datetime | None]:
        """Where its clock comes from, and the time of its frame 0 if that is known beforehand."""
        if self._began:
            return "began", self._began
        start = source.began if isinstance(source, Joined) else None
        if isinstance(source, Recording):
            if is_live(source):
                return "wall clock", None
            start = read_creation_time(Path(str(source.address)))
        return ("tag" if start else None), start

    def __call__(self, source: Source, frames: Iterator[Frame]) -> Iterator[Frame]:
        origin, start = self.start_of(source)
        if self._tell and origin not in self._told:
            self._told.add(origin)
            self._tell(f"{source.name}: {origin_in_words(origin)}")
        zone = self._began.tzinfo if self._began else None
        start = start and start.astimezone(UTC)  # Sums in a local time go wrong when summer time begins.
        for frame in frames:
            clock = start + timedelta(seconds=frame.time) if start and frame.time is not None else frame.clock
            yield frame.but(clock=clock.astimezone(zone)) if clock else frame
