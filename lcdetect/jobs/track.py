"""`lcdetect.track`. docs/api.md lists its options."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import astuple, dataclass, field, fields, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from lcdetect.core.errors import UsageError, require
from lcdetect.core.files import PathLike
from lcdetect.core.options import DEFAULT_SCAN_RATE_FPS, split_options
from lcdetect.counting import Line, Zone
from lcdetect.detection.options import DetectOptions
from lcdetect.io.labels.images import FrameRange
from lcdetect.io.output_types import EVENTS, PEOPLE, TRACKS
from lcdetect.io.results import (
    MOT,
    TRACK_COLUMNS,
    FrameResult,
    escape_formula,
    format_csv,
    get_track_format,
    round_time,
)
from lcdetect.jobs.frames import Frame, FrameReader, Person
from lcdetect.jobs.one_camera import Likeness
from lcdetect.jobs.options import JobOptions, SceneOptions, scan_plan
from lcdetect.jobs.parts import Sink
from lcdetect.jobs.places import Places
from lcdetect.jobs.runner import Job
from lcdetect.jobs.scanning import ScanPlan
from lcdetect.jobs.sinks.folders import PictureFolder
from lcdetect.jobs.sinks.report.sink import Report
from lcdetect.jobs.sinks.tables import STANDARD_OUTPUT, Layout, Table
from lcdetect.jobs.sinks.track_drawing import TrackVideo
from lcdetect.jobs.sources import Inputs, Joined, Recording, Source, is_live
from lcdetect.jobs.stages.counting import Count, Visits
from lcdetect.jobs.stages.dating import Date, clock_text, parsed_start
from lcdetect.jobs.stages.pace import JudgePace
from lcdetect.jobs.stages.plausibility import LEAST_RATE, CheckPlausibility
from lcdetect.jobs.stages.tracking import Follow
from lcdetect.tracking.appearance import LEAST_SCORE

EVENT_COLUMNS = ("image", "frame", "time", "clock", "id", "place", "event")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrackOptions:
    out: PathLike | None = None  # "-" is standard output
    format: str | None = None
    line: Line | Sequence[Any] | Mapping[str, Any] | str | None = None  # one, several, or several by name
    zone: Zone | Sequence[Any] | Mapping[str, Any] | str | None = None
    one_camera: bool = False
    began: datetime | str | None = None
    events: PathLike | None = None
    report: PathLike | None = None
    people: PathLike | None = None
    best: PathLike | None = None
    video: PathLike | None = None
    scan_rate: float = DEFAULT_SCAN_RATE_FPS

    def __post_init__(self) -> None:
        if not LEAST_RATE <= self.scan_rate < math.inf:
            raise UsageError(f"--scan-rate must be at least {LEAST_RATE} frames a second, not {self.scan_rate}")


@dataclass
class Tracks:
    """What `track` found. It keeps `frames`, `people` and `events` only where no file takes the rows."""

    count: int = 0  # of people
    crossings: dict[str, int] = field(default_factory=dict)  # of all lines, by direction
    lines: dict[str, dict[str, int]] = field(default_factory=dict)  # by name and direction
    zones: dict[str, Visits] = field(default_factory=dict)
    clock: str | None = None  # where the first source's is from: "began", "tag" or "wall clock"
    warnings: list[str] = field(default_factory=list)  # why the counts may be wrong
    failures: list[str] = field(default_factory=list)
    people: list[Person] = field(default_factory=list, repr=False)
    events: list[dict[str, Any]] = field(default_factory=list, repr=False)  # under EVENT_COLUMNS
    frames: list[FrameResult] = field(default_factory=list, repr=False)

    def to_dict(self) -> dict[str, list[Any]]:
        """The command's columns, for `pandas.DataFrame`."""
        rows = [row for frame in self.frames for row in frame.to_track_rows()]
        return {name: [row[place] for row in rows] for place, name in enumerate(TRACK_COLUMNS)}


def track(inputs: Inputs, out: PathLike | None = None, **options: Any) -> Tracks:
    """Give each person in each recording, or in an iterable of pictures, an id. A broken input is noted and skipped."""
    groups = (DetectOptions, FrameRange, SceneOptions, TrackOptions, JobOptions)
    detecting, frames, scene, own, running = split_options({"fixed_camera": True} | options | {"out": out}, *groups)
    places = Places.of(own.line, own.zone)
    began = parsed_start(own.began)
    if own.events and not places.all:
        raise UsageError("--events needs a --line or a --zone")
    if str(own.events) == str(out) == STANDARD_OUTPUT:
        raise UsageError("--events and the rows cannot both go to standard output; give --out a file")
    if detecting.threshold is None:
        detecting = replace(detecting, threshold=LEAST_SCORE)
    plan = replace(scan_plan(running.fitted(detecting), frames, scene), for_tracking=True, scan_rate=own.scan_rate)
    if len(plan.class_names) > 1:
        raise UsageError("track takes one model, of one class")
    form = get_track_format(own.format, Path(out) if out else None)
    job = Job("track", inputs, True, plan, running, own.one_camera)
    if form is MOT and (len(job.sources) > 1 or isinstance(job.sources[0], Joined)):
        raise UsageError("MOT text takes one video or one folder of frames, and there are several")
    hints = _survey(job.sources, plan, places, own)

    check = CheckPlausibility(places)
    date = Date(began, job.report.tell if own.events or own.report or began else None)
    count = Count(places)
    tracks = Tracks(clock=date.start_of(job.sources[0])[0])
    overwrite = running.overwrite
    layout = Layout(lambda frame: "".join(map(form.format_rows, _results(frame))), form.header)
    rows = Table("rows", "--out", out, TRACKS, layout, overwrite) if out else None
    sinks: list[Sink] = []
    if own.video:
        sinks.append(TrackVideo(own.video, frames.every, job.is_live, bool(rows and rows.output), overwrite, count))
    if own.best:
        sinks.append(PictureFolder("person", own.best, job.sources, _portraits, False, overwrite))
    if own.people:
        sinks.append(Table("people", "--people", own.people, PEOPLE, _people_layout(bool(places.lines)), overwrite))
    if own.events:
        sinks.append(Table("events", "--events", own.events, EVENTS, _events_layout(), overwrite))
    if own.report:
        sinks.append(Report(own.report, frames, count, tracks.clock, lambda: check.warnings + job.failures, overwrite))
    identity = {"--format": form.name, "--one-camera": own.one_camera, "--began": str(began)} | places.identity()
    identity["--scan-rate"] = own.scan_rate
    identity |= {f"--{name}": str(getattr(own, name)) for name in ("people", "best", "video", "events", "report")}
    stages = [JudgePace(plan), check, Follow(takes_portraits=bool(own.best)), date, count]
    job.run(stages, [*sinks, rows or _Keep(tracks)], rows, identity)

    require(job.place.frames, "\n".join(job.failures))
    tracks.count = count.state.people
    tracks.zones = count.state.visits
    tracks.warnings = hints + check.warnings
    tracks.failures = job.failures
    for line in count.state.places.lines:
        tracks.lines[line.name] = dict(zip(line.directions, (line.forward, line.backward), strict=True))
        for direction, crossings in tracks.lines[line.name].items():
            tracks.crossings[direction] = tracks.crossings.get(direction, 0) + crossings
    return tracks


def _survey(sources: Sequence[Source], plan: ScanPlan, places: Places, own: TrackOptions) -> list[str]:
    """Refuse what the sources' first frames rule out, before anything is written. Returns the warnings that it gave."""
    for_one = [f"--{name}" for name in ("began", "report", "video") if getattr(own, name)]
    if for_one and len(sources) > 1:
        raise UsageError(
            f"{for_one[0]} takes one video or one folder of frames, and there are several; "
            "add --one-camera if one camera recorded them in turn"
        )
    likeness = Likeness()
    for source in sources:
        if is_live(source):
            continue
        with closing(FrameReader(source, FrameRange(), in_colour=False)) as reader:
            first = next(reader.frames(0, 1), None)
        if first is None or first.picture is None:
            continue
        places.refuse_outside(source.name, (first.picture.shape[1], first.picture.shape[0]))
        if first.time is None and not plan.rate and (own.began or own.report):
            raise UsageError(f"{source.name}: its frames have no times, which {for_one[0]} needs; add --rate")
        if isinstance(source, Recording):
            likeness.see(source.name, first.picture)
    if not likeness.pair:
        return []
    hint = (
        f"{' and '.join(likeness.pair)} look like one camera's. Whoever is in both is counted twice; "
        "add --one-camera if one follows the other"
    )
    _log.warning("%s", hint)
    return [hint]


class _Keep(Sink):
    def __init__(self, tracks: Tracks) -> None:
        self._tracks = tracks

    def write(self, source: Source, frame: Frame) -> None:
        self._tracks.frames += _results(frame)
        self._tracks.events += [dict(zip(EVENT_COLUMNS, row, strict=True)) for row in _event_rows(frame)]
        self._tracks.people += [own.person for own in frame.departures if own.person]


def _event_rows(frame: Frame) -> list[tuple[Any, ...]]:
    return [
        (frame.name, frame.number, round_time(frame.time), clock_text(frame.clock), own.id, own.place, own.event)
        for own in frame.events
    ]


def _events_layout() -> Layout:
    def rows(frame: Frame) -> str:
        return format_csv(
            [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in _event_rows(frame)
        )

    return Layout(rows, format_csv([EVENT_COLUMNS]))


def _results(frame: Frame) -> Iterator[FrameResult]:
    if (people := frame.people) is not None:
        yield FrameResult(frame.name, frame.number, people.boxes, people.scores, time=frame.time, ids=people.ids)


def _people_layout(has_line: bool) -> Layout:
    def cells(person: Person) -> list[object]:
        name, number, first_frame, last_frame, first_time, last_time, *crossings = astuple(person)
        times = map(round_time, (first_time, last_time))
        return [escape_formula(name), number, first_frame, last_frame, *times, *(crossings if has_line else ("", ""))]

    head = format_csv([[field.name for field in fields(Person)]])
    return Layout(lambda frame: format_csv(cells(own.person) for own in frame.departures if own.person), head)


def _portraits(frame: Frame) -> Iterator[tuple[str, np.ndarray]]:
    return ((f"person-{own.id}.png", own.portrait) for own in frame.departures if own.portrait is not None)
