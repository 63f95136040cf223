"""`lcdetect.detect_video` and `lcdetect.detect_files`. docs/api.md lists their options."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.detections import Detections
from lcdetect.core.errors import UsageError, require
from lcdetect.core.files import PathLike
from lcdetect.core.options import split_options
from lcdetect.detection.options import DetectOptions
from lcdetect.io.drawing import crop_image, draw_detections
from lcdetect.io.labels.images import FrameRange
from lcdetect.io.labels.writing import LABEL_WRITERS
from lcdetect.io.output_types import DETECTIONS
from lcdetect.io.results import COCO, MOT, FrameResult, ResultFormat, add_class_column, get_result_format
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.options import JobOptions, SceneOptions, scan_plan
from lcdetect.jobs.parts import Sink
from lcdetect.jobs.reporting import Reporter
from lcdetect.jobs.runner import Job
from lcdetect.jobs.scanning import ScanPlan, SourceScan
from lcdetect.jobs.sinks.coco_ids import CocoIds
from lcdetect.jobs.sinks.folders import PictureFolder
from lcdetect.jobs.sinks.label_folder import LabelFolder
from lcdetect.jobs.sinks.scene_picture import ScenePicture
from lcdetect.jobs.sinks.tables import STANDARD_OUTPUT, Layout, Table
from lcdetect.jobs.sinks.videos import AnnotatedVideo
from lcdetect.jobs.sources import Inputs, Source, find_sources


class VideoFrame(NamedTuple):
    number: int
    time: float | None  # in seconds; None for pictures that have none
    picture: np.ndarray  # BGR
    detections: Detections


class JobSummary(NamedTuple):
    frames: int
    rows: int
    failures: list[str]  # a message for each input, or stretch of frames, that could not be read


@dataclass(frozen=True)
class DetectOutputs:
    out: PathLike | None = None  # The rows go to standard output without it.
    format: str | None = None
    draw: PathLike | None = None
    crops: PathLike | None = None
    video: PathLike | None = None
    draw_scene: PathLike | None = None
    time: bool = False
    coco_truth: PathLike | None = None
    coco_class: str | None = None


def detect_video(source: Inputs, **options: Any) -> Iterator[VideoFrame]:
    """Each frame of a video, a folder of frames, a camera, a stream or an iterable of pictures, with its detections.

    Damaged frames are passed over, and raised after the last frame.
    """
    plan = scan_plan(*split_options(options, DetectOptions, FrameRange, SceneOptions))
    sources, complaints = find_sources(source, as_frames=True)
    require(not complaints, "\n".join(complaints))
    require(len(sources) < 2, f"{source}: holds {len(sources)} recordings or folders of frames; name one")
    return _video_frames(plan, sources[0]) if sources else iter(())


def _video_frames(plan: ScanPlan, source: Source) -> Iterator[VideoFrame]:
    with closing(SourceScan(plan, source, in_colour=True)) as scan, closing(scan.results(0, None)) as frames:
        report = Reporter([source], plan.frames, is_shown=False)
        for frame in frames:
            report(frame)
            if frame.picture is not None and frame.detections is not None:
                yield VideoFrame(frame.number, frame.time, frame.picture, frame.detections)
    require(not report.failures, "\n".join(report.failures))


def detect_files(inputs: Inputs, out: PathLike | None = None, **options: Any) -> JobSummary:
    """The job of `lcdetect detect`. Rows go to `out`, or to standard output. A broken input is noted and skipped."""
    groups = (DetectOptions, FrameRange, SceneOptions, DetectOutputs, JobOptions)
    detecting, frames, scene, outputs, running = split_options(options | {"out": out}, *groups)
    plan = scan_plan(running.fitted(detecting), frames, scene)
    form = None if outputs.format in LABEL_WRITERS else get_result_format(outputs.format, Path(out or ""), outputs.time)
    as_frames = bool(frames != FrameRange() or scene.fixed_camera or scene.rate or outputs.video or form is MOT)
    plan = replace(plan, files=(*plan.files, *filter(None, [outputs.coco_truth])))
    job = Job("detect", inputs, as_frames, plan, running)
    _check(outputs, form, job.sources, plan)

    classes = plan.class_names
    if outputs.coco_truth:
        ids = CocoIds.from_truth(job.sources, Path(outputs.coco_truth), classes, outputs.coco_class)
    else:
        ids = CocoIds.from_names(job.sources, classes)
    rows = None
    if form:
        layout = _layout(add_class_column(form) if len(classes) > 1 else form, ids)
        rows = Table("rows", "--out", out or STANDARD_OUTPUT, DETECTIONS, layout, running.overwrite)
    results = rows or _label_folder(outputs, job.sources, plan, running)
    sinks: list[Sink] = []
    if outputs.video:
        can_resume = bool(rows and rows.output)
        sinks.append(AnnotatedVideo(outputs.video, frames.every, job.is_live, can_resume, running.overwrite))
    if outputs.draw_scene:
        sinks.append(ScenePicture(outputs.draw_scene, running.overwrite))
    for name, folder, pictures in (("face", outputs.crops, _crops), ("boxes", outputs.draw, _drawing)):
        if folder:
            sinks.append(PictureFolder(name, folder, job.sources, pictures, True, running.overwrite))
    identity = {
        "--time": outputs.time or None,
        "--format": form and form.name,
        "--coco-truth": outputs.coco_truth and ids.digest(),
        "--draw": str(outputs.draw and Path(outputs.draw)),
        "--crops": str(outputs.crops and Path(outputs.crops)),
    }
    job.run([], [*sinks, results], rows, identity)
    return JobSummary(job.place.frames, job.place.rows, job.failures)


def _label_folder(outputs: DetectOutputs, sources: Sequence[Source], plan: ScanPlan, running: JobOptions) -> Sink:
    if not outputs.out or str(outputs.out) == STANDARD_OUTPUT:
        raise UsageError(f"--format {outputs.format} writes a file for each picture: name their folder with --out")
    if outputs.time:
        raise UsageError(f"--time needs CSV or JSON lines: {outputs.format} has no place for it")
    if running.resume:
        raise UsageError("labels need no --resume: the same command keeps those that are written, and adds the rest")
    model = plan.pipeline.proposer.model
    only_name = (model.objects and model.objects.class_names[0]) or model.subject.object_name
    names = [name or only_name for name in plan.class_names]
    return LabelFolder(outputs.out, str(outputs.format), sources, names, running.overwrite)


def _check(outputs: DetectOutputs, form: ResultFormat | None, sources: Sequence[Source], plan: ScanPlan) -> None:
    if form is MOT and len(sources) > 1:
        raise UsageError("MOT text holds one sequence, and there are several inputs")
    if (outputs.coco_truth and form is not COCO) or (outputs.coco_class and not outputs.coco_truth):
        raise UsageError("--coco-class needs --coco-truth, and that needs COCO output, such as --out results.json")
    if outputs.video and len(sources) > 1:
        raise UsageError("--video takes one video or one folder of frames")
    if outputs.draw_scene and (len(sources) > 1 or not plan.fixed_camera):
        raise UsageError("--draw-scene needs --fixed-camera, and one video or one folder of frames")


def _layout(form: ResultFormat, ids: CocoIds) -> Layout:
    def rows(frame: Frame) -> str:
        found = frame.detections
        assert found is not None
        image_id = ids.images.get(frame.name, frame.ordinal)
        return form.format_rows(
            FrameResult(
                frame.name,
                frame.number,
                found.boxes,
                found.scores,
                image_id,
                ids.categories,
                frame.time,
                classes=found.classes,
            )
        )

    return Layout(rows, form.header, form.footer, form.separator)


def _crops(frame: Frame) -> Iterator[tuple[str, np.ndarray]]:
    assert frame.picture is not None and frame.detections is not None
    for place, found in enumerate(frame.detections):
        kind = "" if found.class_name is None else "." + re.sub(r"\W", "_", found.class_name[:20])
        yield f"face-{place}{kind}.png", crop_image(frame.picture, found.box)


def _drawing(frame: Frame) -> Iterator[tuple[str, np.ndarray]]:
    assert frame.picture is not None and frame.detections is not None
    yield "boxes.jpg", draw_detections(frame.picture, frame.detections)
