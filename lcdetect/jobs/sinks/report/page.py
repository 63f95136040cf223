"""The report as one HTML file. Users' names are set by the browser alone, and never reach a chart."""

import base64
import io
from collections.abc import Sequence
from datetime import timedelta
from importlib import resources

import cv2
import jinja2
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from lcdetect import __version__
from lcdetect.jobs.places import WHOLE_VIEW, Places
from lcdetect.jobs.sinks.report.heat import Heat
from lcdetect.jobs.sinks.report.intervals import Intervals
from lcdetect.jobs.sinks.report.tables import figures_of

_COLOURS = ("#1f6fb2", "#e8912d")
_MAP_SIDE = 768
_HEAT_BLUR = 0.9  # cells


def page(title: str, intervals: Intervals, heat: Heat, places: Places, clock: str, warnings: Sequence[str]) -> str:
    rows = [figures_of(interval, places) for interval in intervals.by_number.values()]
    charts = {}
    for name in (WHOLE_VIEW, *(zone.name for zone in places.zones)):
        own = [row[name] for row in rows]
        most, mean = [row.most_occupancy for row in own], [row.mean_occupancy for row in own]
        charts[name] = _chart(intervals, {"most at once": most, "mean": mean}, "people present")
    for line in places.lines:
        crossings = [row[line.name].forward for row in rows], [row[line.name].backward for row in rows]
        charts[line.name] = _chart(intervals, dict(zip(line.directions, crossings, strict=True)), "crossings")
    total = intervals.total()
    first_clock = intervals.clock_of(next(iter(intervals.by_number)))
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, finalize=lambda own: "-" if own is None else own
    )
    return environment.from_string(template).render(
        title=title,
        version=__version__,
        warnings=warnings,
        clock=clock,
        first_clock=first_clock,
        footage=timedelta(seconds=round(total.seconds)),
        interval=timedelta(seconds=intervals.length),
        places=places,
        whole_view=WHOLE_VIEW,
        totals=figures_of(total, places),
        rows=[(_label(intervals, number), row) for number, row in zip(intervals.by_number, rows, strict=True)],
        charts=charts,
        size=heat.size,
        heat_map=_heat_map(heat),
    )


def _label(intervals: Intervals, number: int) -> str:
    clock = intervals.clock_of(number)
    if clock is None:
        return str(timedelta(seconds=intervals.time_of(number)))
    return clock.strftime("%H:%M:%S" if intervals.length < 60 else "%d %b %H:%M")


def _chart(intervals: Intervals, series: dict[str, Sequence[float | None]], unit: str) -> str:
    figure = Figure(figsize=(9, 2.2), layout="constrained")
    axes = figure.subplots()
    starts = np.array(list(intervals.by_number))
    first = int(starts[0])
    for place, (label, values) in enumerate(series.items()):
        lefts = starts - first + 0.08 + 0.42 * place
        axes.bar(lefts, np.array(values, float), 0.42, align="edge", label=label, color=_COLOURS[place])
    axes.set(xlim=(0, starts[-1] - first + 1), ylim=(0, max(1, axes.get_ylim()[1])), ylabel=unit)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda number, _: _label(intervals, first + round(number))))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130)
    return base64.b64encode(content.getvalue()).decode()


def _heat_map(heat: Heat) -> str:
    size = [max(1, round(side * _MAP_SIDE / max(heat.size))) for side in heat.size]
    backdrop = cv2.resize(heat.backdrop(), size, interpolation=cv2.INTER_CUBIC)[..., None]
    seconds = cv2.resize(cv2.GaussianBlur(heat.seconds, (0, 0), _HEAT_BLUR), size)
    levels = np.sqrt(seconds / (seconds.max() or 1))  # so that a path shows beside a seat
    colours = 255 * colormaps["inferno"](0.25 + 0.75 * levels)[..., 2::-1]
    opacity = np.minimum(3 * levels, 0.85)[..., None]
    blended = (opacity * colours + (1 - opacity) * backdrop).astype(np.uint8)
    return base64.b64encode(cv2.imencode(".png", blended)[1].tobytes()).decode()
