"""Counts by interval. Intervals grow with the footage, so a week takes no more memory than an hour."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone

_LENGTHS = (5, 15, 60, 300, 900, 3600, 6 * 3600, 24 * 3600)  # seconds; each divides the next
_MOST_INTERVALS = 200


@dataclass
class Tally:
    """Of one place in one interval."""

    events: dict[str, int] = field(default_factory=dict)
    person_seconds: float = 0.0
    most_occupancy: int = 0
    dwell: float = 0.0  # the seconds of the visits that ended

    def count(self, event: str, times: int = 1) -> None:
        self.events[event] = self.events.get(event, 0) + times

    def occupy(self, people: int, seconds: float) -> None:
        self.person_seconds += people * seconds
        self.most_occupancy = max(self.most_occupancy, people)

    def add(self, other: "Tally") -> None:
        for event, times in other.events.items():
            self.count(event, times)
        self.person_seconds += other.person_seconds
        self.most_occupancy = max(self.most_occupancy, other.most_occupancy)
        self.dwell += other.dwell


@dataclass
class Interval:
    seconds: float = 0.0  # of footage in it
    tallies: dict[str, Tally] = field(default_factory=dict)  # by place

    def of(self, place: str) -> Tally:
        return self.tallies.setdefault(place, Tally())

    def add(self, other: "Interval") -> None:
        self.seconds += other.seconds
        for place, tally in other.tallies.items():
            self.of(place).add(tally)


@dataclass
class Intervals:
    """With a clock they begin at round times of day, in the first frame's zone."""

    length: int = _LENGTHS[0]
    origin: float = 0.0  # of time 0, in seconds after the zone's own 1970
    utc_offset: float | None = None  # seconds; None without a clock
    by_number: dict[int, Interval] = field(default_factory=dict)  # only those that have footage

    def at(self, time: float, clock: datetime | None) -> Interval:
        if clock and not self.by_number:
            self.utc_offset = (clock.utcoffset() or timedelta()).total_seconds()
            self.origin = round(clock.timestamp() + self.utc_offset - time, 3)
        while self._number_of(time) - next(iter(self.by_number), self._number_of(time)) >= _MOST_INTERVALS:
            if self.length == _LENGTHS[-1]:
                break
            self._lengthen()
        return self.by_number.setdefault(self._number_of(time), Interval())

    def time_of(self, number: int) -> float:
        """The first interval may begin before the footage does."""
        return number * self.length - self.origin

    def clock_of(self, number: int) -> datetime | None:
        if self.utc_offset is None:
            return None
        start = datetime.fromtimestamp(number * self.length - self.utc_offset, UTC)
        return start.astimezone(timezone(timedelta(seconds=self.utc_offset)))

    def total(self) -> Interval:
        total = Interval()
        for interval in self.by_number.values():
            total.add(interval)
        return total

    def _number_of(self, time: float) -> int:
        return int(round(self.origin + time, 3) // self.length)

    def _lengthen(self) -> None:
        longer = _LENGTHS[_LENGTHS.index(self.length) + 1]
        shorter, self.by_number = self.by_number, {}
        for number, interval in shorter.items():
            self.by_number.setdefault(number * self.length // longer, Interval()).add(interval)
        self.length = longer
