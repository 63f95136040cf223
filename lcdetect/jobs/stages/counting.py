"""Who passed and when, which lines they crossed, and how long they stayed in each zone."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from lcdetect.counting import Event
from lcdetect.jobs.frames import Frame, Person
from lcdetect.jobs.parts import Stage
from lcdetect.jobs.places import Places
from lcdetect.jobs.sources import Joined, Source


@dataclass
class Visits:
    """To one zone. Times are in seconds, and None for frames without times."""

    count: int = 0
    most_occupancy: int = 0
    total_dwell: float | None = None
    longest_dwell: float | None = None

    @property
    def mean_dwell(self) -> float | None:
        return None if self.total_dwell is None else self.total_dwell / self.count


@dataclass
class Counts:
    places: Places
    visits: dict[str, Visits]  # by zone
    entered: dict[str, dict[int, float | None]]  # by zone and id, when each of those inside came
    people: int = 0  # in all sources
    present: dict[int, Person] = field(default_factory=dict)  # by id
    passed: dict[int, int] = field(default_factory=dict)  # by id, the frames before the file of their first frame


class Count(Stage):
    name = "counts"
    state: Counts

    def __init__(self, places: Places) -> None:
        names = [zone.name for zone in places.zones]
        self.state = Counts(places, {name: Visits() for name in names}, {name: {} for name in names})

    def __call__(self, source: Source, frames: Iterator[Frame]) -> Iterator[Frame]:
        state = self.state
        for frame in frames:
            events = [] if frame.people is None else self._see(source, frame)
            for zone in state.places.zones:
                visits = state.visits[zone.name]
                visits.most_occupancy = max(visits.most_occupancy, zone.occupancy)
            occupancy = tuple(zone.occupancy for zone in state.places.zones)
            for zone in state.places.zones:
                events += zone.release([own.id for own in frame.departures], frame.time)
            dwells = tuple(map(self._note, events))
            departures = tuple(own._replace(person=self._forget(own.id)) for own in frame.departures)
            yield frame.but(departures=departures, events=tuple(events), dwells=dwells, occupancy=occupancy)
        state.present.clear()
        state.passed.clear()
        for line in state.places.lines:  # The next source has its own ids.
            line.sides.clear()

    def _see(self, source: Source, frame: Frame) -> list[Event]:
        state = self.state
        assert frame.people is not None and frame.people.ids is not None
        name = frame.name if isinstance(source, Joined) else source.name
        for number in frame.people.ids.tolist():
            if number not in state.present:
                state.present[number] = Person(name, number, frame.number, frame.number, frame.time, frame.time)
                state.passed[number] = frame.passed
                state.people += 1
            state.present[number].last_frame = frame.number + frame.passed - state.passed[number]
            state.present[number].last_time = frame.time
        return [event for place in state.places.all for event in place.update(frame.people, frame.time)]

    def _note(self, event: Event) -> float | None:
        """For an exit, returns the seconds from the entry until they were last seen."""
        state = self.state
        person = state.present[event.id]
        person.forward += event.event == "forward"
        person.backward += event.event == "backward"
        if event.event == "enter":
            state.entered[event.place][event.id] = event.time
            state.visits[event.place].count += 1
        if event.event != "leave":
            return None
        entered = state.entered[event.place].pop(event.id)
        if entered is None or person.last_time is None:
            return None
        dwell = person.last_time - entered
        visits = state.visits[event.place]
        visits.total_dwell = (visits.total_dwell or 0) + dwell
        visits.longest_dwell = max(visits.longest_dwell or 0, dwell)
        return dwell

    def _forget(self, number: int) -> Person:
        del self.state.passed[number]
        return self.state.present.pop(number)
