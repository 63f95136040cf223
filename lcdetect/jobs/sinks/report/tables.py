"""A report's figures as rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lcdetect.io.results import escape_formula, format_csv, round_time
from lcdetect.jobs.places import WHOLE_VIEW, Places
from lcdetect.jobs.sinks.report.heat import Heat
from lcdetect.jobs.sinks.report.intervals import Interval, Intervals


class Figures(NamedTuple):
    """Of one place in one interval. What a place of its kind does not have is None."""

    forward: int | None = None
    backward: int | None = None
    enter: int | None = None
    leave: int | None = None
    mean_occupancy: float | None = None
    most_occupancy: int | None = None
    mean_dwell: float | None = None


def figures_of(interval: Interval, places: Places) -> dict[str, Figures]:
    figures = {}
    for name in (WHOLE_VIEW, *(zone.name for zone in places.zones)):
        tally = interval.of(name)
        exits = tally.events.get("leave", 0)
        figures[name] = Figures(
            enter=tally.events.get("enter", 0),
            leave=exits,
            mean_occupancy=round(tally.person_seconds / interval.seconds, 2) if interval.seconds else 0.0,
            most_occupancy=tally.most_occupancy,
            mean_dwell=round(tally.dwell / exits, 1) if exits else None,
        )
    for line in places.lines:
        events = interval.of(line.name).events
        figures[line.name] = Figures(events.get("forward", 0), events.get("backward", 0))
    return figures


def counts_csv(intervals: Intervals, places: Places) -> str:
    def rows() -> Iterator[tuple[object, ...]]:
        yield "time", "clock", "seconds", "place", *Figures._fields
        for number, interval in intervals.by_number.items():
            clock = intervals.clock_of(number)
            start = round_time(intervals.time_of(number)), clock and clock.isoformat(), round_time(interval.seconds)
            for name, figures in figures_of(interval, places).items():
                yield *start, escape_formula(name), *figures

    return format_csv(rows())


def heat_csv(heat: Heat) -> str:
    width, height = (np.array(heat.size) / heat.seconds.shape[::-1]).tolist()
    cells = [
        [round(value, 3) for value in (column * width, row * height, width, height, float(heat.seconds[row, column]))]
        for row, column in np.argwhere(heat.seconds).tolist()
    ]
    return format_csv([("x", "y", "w", "h", "seconds"), *cells])
