"""Gathers a report's figures frame by frame, and writes its files when the job ends."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lcdetect.core.errors import UsageError
from lcdetect.core.files import PathLike
from lcdetect.core.outputs import Output
from lcdetect.io.labels.images import FrameRange
from lcdetect.io.output_types import TRACKING_REPORT
from lcdetect.io.results import encode_text
from lcdetect.jobs.frames import Frame, FrameReader
from lcdetect.jobs.parts import Sink
from lcdetect.jobs.places import WHOLE_VIEW
from lcdetect.jobs.sinks.report.heat import Heat
from lcdetect.jobs.sinks.report.intervals import Intervals
from lcdetect.jobs.sinks.report.tables import counts_csv, heat_csv
from lcdetect.jobs.sources import Source, files_of
from lcdetect.jobs.stages.counting import Count
from lcdetect.jobs.stages.dating import origin_in_words

_FILES = ("counts.csv", "heat.csv", "index.html")
_LEAST_PAUSE = 5.0  # seconds; a longer step is time that was not recorded
_MOST_WARNINGS = 20


@dataclass
class _State:
    intervals: Intervals = field(default_factory=Intervals)
    heat: Heat | None = None
    title: str = ""
    last_time: float | None = None
    people: int = 0  # that have been tallied


class Report(Sink):
    """Of one source. `clock` is the origin of its clock times."""

    name = "report"
    state: _State

    def __init__(
        self,
        folder: PathLike,
        wanted: FrameRange,
        count: Count,
        clock: str | None,
        warnings: Callable[[], list[str]],
        overwrite: bool,
    ) -> None:
        if os.path.exists(folder) and not os.path.isdir(folder):
            raise UsageError(f"{folder}: is a file; --report names a folder")
        self.state = _State()
        self._files = {name: Output(Path(folder, name), TRACKING_REPORT, overwrite) for name in _FILES}
        self._wanted = wanted
        self._count = count
        self._clock = clock
        self._warnings = warnings
        self._reader: FrameReader | None = None

    @property
    def outputs(self) -> Mapping[str, Output]:
        return {f"--report's {name}": output for name, output in self._files.items()}

    def write(self, source: Source, frame: Frame) -> None:
        if frame.time is None:
            raise UsageError(f"{source.name}: its frames have no times, which --report needs; add --rate")
        state, counts = self.state, self._count.state
        interval = state.intervals.at(frame.time, frame.clock)
        view = interval.of(WHOLE_VIEW)
        view.count("enter", counts.people - state.people)
        state.people = counts.people
        for departure in frame.departures:
            assert departure.person is not None
            view.count("leave")
            view.dwell += (departure.person.last_time or 0) - (departure.person.first_time or 0)
        for event, dwell in zip(frame.events, frame.dwells, strict=True):
            interval.of(event.place).count(event.event)
            interval.of(event.place).dwell += dwell or 0
        if frame.people is None:
            return
        seconds = self._seconds_of(frame)
        state.last_time = frame.time
        interval.seconds += seconds
        view.occupy(len(frame.people), seconds)
        for zone, occupancy in zip(counts.places.zones, frame.occupancy, strict=True):
            interval.of(zone.name).occupy(occupancy, seconds)
        if state.heat is None:
            state.heat = Heat.over(frame.size)
            state.title = Path(source.name).resolve().name if files_of(source) else source.name
        if state.heat.wants_sample and (picture := self._picture_of(source, frame)) is not None:
            state.heat.sample(picture, frame.people)
        state.heat.add(frame.people, frame.size, seconds)

    def _seconds_of(self, frame: Frame) -> float:
        """That it stands for."""
        usual = self._wanted.every / frame.rate
        step = usual if self.state.last_time is None else frame.seconds - self.state.last_time
        return step if 0 <= step <= usual + _LEAST_PAUSE else usual

    def _picture_of(self, source: Source, frame: Frame) -> np.ndarray | None:
        """Few are needed, so they are read again singly."""
        if frame.picture is not None:
            return frame.picture
        self._reader = self._reader or FrameReader(source, self._wanted, in_colour=True)
        read = next(self._reader.frames(frame.step, frame.step + 1), None)
        return read.picture if read else None

    def finish(self) -> None:
        from lcdetect.jobs.sinks.report.page import page  # Matplotlib is slow to load.

        state, places = self.state, self._count.state.places
        if state.heat is None:
            return
        warnings = self._warnings()
        if (more := len(warnings) - _MOST_WARNINGS) > 0:
            warnings = [*warnings[:_MOST_WARNINGS], f"...and {more} more"]
        html = page(state.title, state.intervals, state.heat, places, origin_in_words(self._clock), warnings)
        contents = (
            encode_text(counts_csv(state.intervals, places)),
            encode_text(heat_csv(state.heat)),
            html.encode(errors="replace"),
        )
        for output, content in zip(self._files.values(), contents, strict=True):
            output.write(content)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
