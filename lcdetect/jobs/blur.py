"""`lcdetect.blur`. docs/api.md lists its options."""

import hashlib
import numbers
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.detections import Detections
from lcdetect.core.errors import DataError, UsageError, require
from lcdetect.core.files import PathLike
from lcdetect.core.formatting import format_count
from lcdetect.core.options import split_options
from lcdetect.core.outputs import Output, reject_duplicate_outputs, reject_overwriting_inputs
from lcdetect.detection.bodies import EstimateBodyBoxes
from lcdetect.detection.large_box_rescoring import FEATURE_NAMES
from lcdetect.detection.large_faces import DetectLargeFaces
from lcdetect.detection.options import DetectOptions
from lcdetect.detection.pipeline import Pipeline
from lcdetect.detection.proposals import ProposalGenerator
from lcdetect.io.images import create_image_output
from lcdetect.io.labels.entries import parse_track_id
from lcdetect.io.labels.images import FrameRange
from lcdetect.io.loading import DEFAULT_MODEL, get_shipped_file_path, load_model
from lcdetect.io.output_types import REDACTION_BOXES
from lcdetect.io.results import escape_formula, format_csv, round_time
from lcdetect.jobs.area import Area
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.given_covers import NO_ID, read_covers
from lcdetect.jobs.options import JobOptions, SceneOptions, scan_plan
from lcdetect.jobs.parts import Stage
from lcdetect.jobs.runner import Job
from lcdetect.jobs.scanning import ScanPlan
from lcdetect.jobs.sinks.copies import Copies, copies_of
from lcdetect.jobs.sinks.release import COVERS_ENDING, DRAWN_ENDING, has_covers_table, refuse_inside_a_release
from lcdetect.jobs.sinks.review.page import PAGE_SUFFIXES, Page
from lcdetect.jobs.sinks.review.sink import Review
from lcdetect.jobs.sinks.tables import Layout, Table
from lcdetect.jobs.stages.covering import DOUBTFUL_SHARE, THRESHOLD, Cover, overrunning_hindsight
from lcdetect.jobs.stages.mending import CoverAsGiven, Paint
from lcdetect.jobs.stages.pace import JudgePace
from lcdetect.jobs.stages.rereading import Reread
from lcdetect.jobs.stages.tracking import Follow
from lcdetect.scene.weights import fitted_weights

_COVER_COLUMNS = "image,frame,id,x,y,w,h,time,why\n"


@dataclass(frozen=True)
class BlurOptions:
    covers: PathLike | None = None
    keep: int | str | Collection[int | str] | None = None
    region: Any = ()  # x, y, w, h, or several such
    review: PathLike | None = None
    pixel_aspect: float | None = None

    @property
    def kept_ids(self) -> list[int]:
        given: Any = () if self.keep is None else self.keep
        given = [given] if isinstance(given, str | numbers.Real) else list(given)
        ids = [float(parse_track_id(str(own).strip())["id"]) for own in given]
        if not all(number >= 0 and number.is_integer() for number in ids):
            raise UsageError(f"--keep takes ids from the table of covers, not {', '.join(map(str, given))}")
        return sorted(set(map(int, ids)))

    @property
    def regions(self) -> list[Any]:
        given: Any = () if self.region is None else self.region
        is_one = isinstance(given, str | numbers.Real) or (len(given) and isinstance(given[0], numbers.Real))
        return [Area.of(None, own).region for own in ([given] if is_one else given)]


class _Summary(NamedTuple):
    frames: int
    covers: int
    review: Path
    failures: list[str]  # a message for each input, or stretch of frames, that is missing from the copy


class BlurSummary(_Summary):
    """It unpacks as frames, covers, review and failures."""

    uncovered: int = 0  # photos and frames with no cover, but for regions
    tally: str = ""  # that in words


def blur(source: PathLike, out: PathLike, **options: Any) -> BlurSummary:
    """Write a copy of a video, a photo or a folder with every head hidden that was found. A detector can miss."""
    with ExitStack() as validation:
        validation.enter_context(_report_unchanged_output(out))
        return _run_job(source, out, options, on_start=validation.close)


@contextmanager
def _report_unchanged_output(out: PathLike) -> Iterator[None]:
    """Add to an error that `out` still holds an earlier run's copies. A rejected command removes nothing."""
    try:
        yield
    except (DataError, UsageError) as error:
        if not (isinstance(out, str | os.PathLike) and os.path.exists(out) and has_covers_table(out)):
            raise
        raise type(error)(f"{error}. {out} is unchanged, and still holds the output of an earlier run") from error


def _run_job(source: PathLike, out: PathLike, options: dict[str, Any], on_start: Callable[[], None]) -> BlurSummary:
    detecting, own, running = split_options(options, DetectOptions, BlurOptions, JobOptions)
    if not isinstance(source, str | os.PathLike | int):
        raise UsageError("blur takes the name of one file or folder; `lcdetect.hide` takes pictures")
    kept, regions = own.kept_ids, own.regions
    if own.covers is None:
        plan = _covering_plan(running.fitted(detecting), own.pixel_aspect)
    else:
        plan = _reading_plan(detecting, own.covers)
    job = Job("blur", source, True, plan, running)
    if job.is_live:
        raise UsageError("blur takes files, which it reads twice; record the camera or stream first")

    destination, by_input = copies_of(Path(source), job.sources, Path(out), running.overwrite)
    named = Path(os.path.abspath(out) if Path(out).name in ("", "..") else out)
    reject_overwriting_inputs([copy.path for copy in by_input.values()], plan.files)
    table = _table_beside(named, own.covers)
    rows = Table(
        "rows", "the table of covers", table, REDACTION_BOXES, Layout(_cover_rows, _COVER_COLUMNS), running.overwrite
    )
    page = Page(
        _review_path(own.review, named, by_input),
        Path(out),
        {file: Path(copy.path) for file, copy in by_input.items()},
        Path(own.covers or table).name,
        kept,
        has_detected=own.covers is None,
    )
    review = Review(page.path, running.overwrite, lambda entries: page.content(entries, tally(), job.failures))
    copies = Copies(destination, by_input, job.report, on_start)
    paint = Paint(kept, regions, job.report)

    def tally() -> str:
        return f"{review.state.uncovered} of {format_count(review.state.frames, 'picture')} got no cover"

    identity = {"--keep": kept, "--region": regions, "--covers": None, "the given --threshold": detecting.threshold}
    if own.covers is None:
        stages: list[Stage] = [JudgePace(plan), Follow(overrunning_hindsight, stops_at_cuts=True)]
        stages += [Reread(plan.frames, job.report), Cover(detecting.threshold)]
    else:
        stages = [_as_given(own.covers, job, kept)]
        identity["--covers"] = hashlib.sha256(Path(own.covers).read_bytes()).hexdigest()
    job.run([*stages, paint], [copies, review, rows], rows, identity)
    require(copies.state.frames, "\n".join(job.failures))
    if unknown := sorted(set(kept) - set(paint.state.kept)):
        raise UsageError(f"--keep {unknown[0]}: no cover has that id, so {out} was written without keeping it")
    done = BlurSummary(copies.state.frames, copies.state.covers, page.path, job.failures)
    done.uncovered, done.tally = review.state.uncovered, tally()
    return done


def _covering_plan(detecting: DetectOptions, pixel_aspect: float | None) -> ScanPlan:
    """Its threshold is lower than the one for hiding, for the doubts."""
    threshold = THRESHOLD if detecting.threshold is None else detecting.threshold
    scene = SceneOptions(fixed_camera=True, pixel_aspect=pixel_aspect)
    plan = scan_plan(replace(detecting, threshold=threshold), FrameRange(), scene)

    def thorough(pipeline: Pipeline) -> Pipeline:
        pipeline = replace(pipeline.exclude_steps(EstimateBodyBoxes), threshold=DOUBTFUL_SHARE * threshold)
        step = large_faces_step(pipeline)
        return replace(pipeline, steps=(*pipeline.steps, step), brightens_shadows=True) if step else pipeline

    return replace(plan, pipelines=tuple(map(thorough, plan.pipelines)), favours_recall=True, for_tracking=True)


def large_faces_step(pipeline: Pipeline) -> DetectLargeFaces | None:
    if not (name := pipeline.proposer.model.subject.close_up_model):
        return None
    weights = fitted_weights("large-faces", "whole head", FEATURE_NAMES)
    return DetectLargeFaces.of(pipeline, load_model(get_shipped_file_path(f"{name}.lcd")), weights)


class _ProposeNothing(ProposalGenerator):
    def __call__(self, *_: Any) -> Detections:  # type: ignore[override]
        return Detections(np.empty((0, 4)), np.empty(0))


def _reading_plan(detecting: DetectOptions, covers: PathLike) -> ScanPlan:
    """One that reads the frames, and finds nothing in them."""
    usual = DetectOptions(threads=detecting.threads)
    for name in (field.name for field in fields(usual)):
        if getattr(detecting, name) not in (getattr(usual, name), (DEFAULT_MODEL,)):
            raise UsageError(f"--covers takes the place of detecting, so --{name.replace('_', '-')} has no use")
    plan = scan_plan(usual, FrameRange(), SceneOptions())
    pipeline = replace(plan.pipeline, proposer=_ProposeNothing(**vars(plan.pipeline.proposer)), steps=())
    return replace(plan, pipelines=(pipeline,), files=(covers,))


def _as_given(covers: PathLike, job: Job, kept: Sequence[int]) -> CoverAsGiven:
    by_source = read_covers(covers, job.sources)
    for number in kept:
        holders = [source.name for source, paths in by_source.items() if number in paths.ids]
        if not holders:
            raise UsageError(f"--keep {number}: {covers} has no such id")
        if len(holders) > 1:
            raise UsageError(
                f"--keep {number}: {covers} has that id in {holders[0]} and in {holders[1]}, for people who may "
                "differ; delete the one person's rows instead"
            )
    return CoverAsGiven(by_source)


def _table_beside(out: Path, given: PathLike | None) -> str:
    """A table that was edited where it lay stays as the user left it."""
    table = f"{out}{COVERS_ENDING}"
    is_given = given and os.path.exists(table) and os.path.samefile(table, given)
    return f"{out}{DRAWN_ENDING}" if is_given else table


def _review_path(given: PathLike | None, out: Path, by_input: Mapping[Path, Output]) -> Path:
    path = Path(given or os.path.abspath(f"{out}.review.html"))
    reject_duplicate_outputs({f"the copy of {file}": copy.path for file, copy in by_input.items()} | {"--review": path})
    if path.resolve().is_relative_to(out.resolve()):
        raise UsageError(
            f"{path}: would lie among the copies in {out}, and be released with them; choose another place"
        )
    refuse_inside_a_release(path)
    if path.suffix.lower() not in PAGE_SUFFIXES:
        try:
            create_image_output(path)
        except UsageError:
            raise UsageError(f"{path}: --review names a page, .html, or a picture of the worst doubts") from None
    return path


def _cover_rows(frame: Frame) -> str:
    assert frame.covers is not None
    name, time = escape_formula(frame.name), round_time(frame.time)
    return format_csv(
        (name, frame.number, "" if own.id == NO_ID else own.id, *own.box.astype(int).tolist(), time, own.class_name)
        for own in frame.covers
    )
