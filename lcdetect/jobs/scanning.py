"""Detecting through a stretch of one source. A local job and a cluster's workers run the same code."""

import math
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.detections import Detections
from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike
from lcdetect.core.subjects import Subject
from lcdetect.core.threads import map_threaded
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.pipeline import Pipeline
from lcdetect.io.images import correct_pixel_aspect, to_image_array
from lcdetect.io.labels.images import FrameRange
from lcdetect.io.video.planes import Pixels, to_array
from lcdetect.jobs.area import Area
from lcdetect.jobs.frames import Frame, FrameReader
from lcdetect.jobs.headless import count_shapes
from lcdetect.jobs.related import are_unrelated
from lcdetect.jobs.sources import Pictures, Source, is_live, stated_length
from lcdetect.jobs.thinning import ThinningReader
from lcdetect.model.model import Model
from lcdetect.scene.model import SceneModel
from lcdetect.scene.scene import RecordedScene, Scene
from lcdetect.scene.view import SceneView
from lcdetect.tracking.appearance import appearances_of, trackable

_BATCH_FRAMES = 8
_BATCH_PIXELS = 8_000_000
_NO_STEP = -1
_NO_BOXES = np.empty((0, 4))


@dataclass(frozen=True, eq=False)
class ScanPlan:
    """What to do with each source."""

    pipelines: tuple[Pipeline, ...]  # one for each model
    frames: FrameRange
    area: Area
    fixed_camera: bool = False
    pixel_aspect: float | None = None  # in place of what the files say
    rate: float | None = None  # likewise
    wait: float | None = None  # seconds for which a stream may be down
    favours_recall: bool = False  # The scene saves no scanning, and takes nothing for a dummy.
    model_names: tuple[str | None, ...] = ()  # as the user gave them
    files: tuple[PathLike, ...] = ()  # that it was made from, which no output may replace
    for_tracking: bool = False  # Each box's appearance is taken where the picture is, which may be on a worker.
    scan_rate: float | None = None  # the most frames a second that are scanned, of a source that can wait
    ca_file: PathLike | None = None  # certificates that replace the system's trust store for streams

    @property
    def pipeline(self) -> Pipeline:
        """The first, and for most jobs the only one."""
        return self.pipelines[0]

    @property
    def models(self) -> list[tuple[str | None, Model]]:
        return [(name, own.proposer.model) for name, own in zip(self.model_names, self.pipelines, strict=True)]

    @property
    def subject(self) -> Subject:
        return self.pipeline.proposer.model.subject

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(name for pipeline in self.pipelines for name in pipeline.class_names)

    def identity(self) -> dict[str, Any]:
        """All that decides its results, but for the models."""
        return self.pipeline.options | {
            "--start": self.frames.start,
            "--stop": self.frames.stop,
            "--every": self.frames.every,
            **self.area.identity(),
            "--pixel-aspect": self.pixel_aspect,
            "--rate": self.rate,
            "--fixed-camera": self.fixed_camera,
        }


class _Answer(NamedTuple):
    """Of one model, for one frame."""

    found: Detections
    scene: SceneModel | None
    remark: str
    shapes: tuple[int, int] = (0, 0)  # all, and the headless
    blobs: np.ndarray | None = None


class SourceScan:
    """Without `in_colour`, a frame in which nothing was found may have no picture."""

    def __init__(self, plan: ScanPlan, source: Source, in_colour: bool, base: Path = Path()) -> None:
        self._plan = plan
        self._source = source
        self._base = base
        self._keeps_pictures = in_colour
        in_colour |= plan.fixed_camera or plan.for_tracking or any(own.needs_color for own in plan.pipelines)
        defers = plan.fixed_camera or plan.for_tracking
        reader = FrameReader(source, plan.frames, in_colour, base, plan.wait, defers, plan.ca_file)
        self._reader = ThinningReader(reader, plan.rate, None if is_live(source) else plan.scan_rate)
        self._scenes: list[Scene | None] = [None] * len(plan.pipelines)
        if plan.fixed_camera and not (plan.favours_recall and are_unrelated(source, base)):
            steps = plan.frames.count_frames(stated_length(source, base))
            self._scenes = [Scene() if is_live(source) else RecordedScene(steps, self._samples) for _ in plan.pipelines]
        self.next_step = 0

    def results(self, first: int, stop: int | None) -> Generator[Frame, None, None]:
        """Steps `first` to `stop` - 1, or to the end, the same as if all before them had been run."""
        with closing(self._batches(self._reader.frames(first, stop))) as batches:
            for batch in batches:
                for _, alike in groupby(batch, self._kind):
                    for frame in self._scanned(list(alike)):
                        yield frame
                        if frame.is_last:
                            self.next_step = _NO_STEP
                            return
        self.next_step = _NO_STEP if stop is None else stop

    def _batches(self, frames: Iterator[Frame]) -> Generator[list[Frame], None, None]:
        """With a thread to spare, the next is decoded while this one is scanned. A live one might never come."""
        if self._plan.pipeline.proposer.threads == 1 or is_live(self._source):
            yield from iter(lambda: self._batch(frames), [])
            return
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(self._batch, frames)
            while batch := coming.result():
                coming = pool.submit(self._batch, frames)
                yield batch

    def _batch(self, frames: Iterator[Frame]) -> list[Frame]:
        """A live frame does not wait for others."""
        batch = []
        scanned = pixels = 0
        for frame in frames:
            batch.append(frame)
            pixels += 0 if frame.failure else math.prod(_size_of(frame))
            scanned += frame.is_scanned
            if scanned == _BATCH_FRAMES or pixels >= _BATCH_PIXELS or is_live(self._source):
                break
        return batch

    def _kind(self, frame: Frame) -> object:
        """Frames of one kind share their mask and their scene."""
        if frame.failure:
            return frame.step
        return _size_of(frame), [scene and scene.period_of(frame.step) for scene in self._scenes]

    def _scanned(self, frames: list[Frame]) -> list[Frame]:
        if frames[0].failure:
            return frames
        try:
            models = zip(self._plan.pipelines, self._scenes, strict=True)
            by_model = [self._detected(frames, pipeline, scene) for pipeline, scene in models]
            return [self._completed(frame, answers) for frame, *answers in zip(frames, *by_model, strict=True)]
        except (DataError, MemoryError) as error:  # Its cause is the frames' size.
            cause = "out of memory" if isinstance(error, MemoryError) else error
            is_last = not isinstance(self._source, Pictures)
            return [frame.but(planes=None, failure=f"{frame.name}: {cause}", is_last=is_last) for frame in frames]

    def _detected(self, frames: list[Frame], pipeline: Pipeline, scene: Scene | None) -> list[_Answer]:
        width, height = _size_of(frames[0])
        mask = self._plan.area.mask_for(width, height)
        true_shapes = [self._true_shape(frame) for frame in frames]
        model = None
        if scene:
            scene.step = frames[0].step
            model = scene.observe(pipeline, true_shapes, mask)
        if model:
            model = model.scanning_all() if self._plan.favours_recall else model
            pipeline = pipeline.bind_scene(model)

        # Where there are enough frames, each thread takes whole ones.
        scanned = [pixels for pixels, frame in zip(true_shapes, frames, strict=True) if frame.is_scanned]
        threads = pipeline.proposer.threads if len(scanned) >= pipeline.proposer.threads else 1
        shares = [
            scanned[len(scanned) * own // threads : len(scanned) * (own + 1) // threads] for own in range(threads)
        ]
        by_share = map_threaded(
            lambda share: self._answers(share, pipeline, model, mask, (width, height)), shares, threads
        )
        answers = chain.from_iterable(by_share)
        passed_over = _Answer(_nothing_found(pipeline), model, "")
        return [next(answers) if frame.is_scanned else passed_over for frame in frames]

    def _answers(
        self,
        true_shapes: Sequence[Pixels],
        pipeline: Pipeline,
        scene: SceneModel | None,
        mask: np.ndarray | None,
        size: tuple[int, int],
    ) -> list[_Answer]:
        answers = [_Answer(_nothing_found(pipeline), scene, "")] * len(true_shapes)
        views = {
            place: scene.create_view(pixels) if scene else None
            for place, pixels in enumerate(true_shapes)
            if not (scene and scene.shows_nothing(pixels))
        }
        views = {place: view for place, view in views.items() if not (view and view.is_empty)}
        pictures = [
            ImageContext(to_image_array(to_array(true_shapes[own]), pipeline.needs_color), views[own]) for own in views
        ]
        for (place, view), picture, judged in zip(
            views.items(), pictures, pipeline.detect_batch(pictures, mask), strict=True
        ):
            found = pipeline.filter_by_threshold(judged)
            stretch = size[0] / picture.width, size[1] / picture.height
            shapes, blobs = (0, 0), None
            if view and self._plan.for_tracking:
                shapes, blobs = count_shapes(view, found), view.blobs[:, :4] * (*stretch, *stretch)
            if picture.size != size:
                found = found.scale_boxes(*stretch)
            answers[place] = _Answer(found, scene, _remark(scene, view), shapes, blobs)
        return answers

    def _completed(self, frame: Frame, answers: Sequence[_Answer]) -> Frame:
        plan = self._plan
        found, scene, remark, (shapes, headless), blobs = answers[0]
        if len(answers) > 1:
            found = Detections.concatenate([own.found for own in answers]).sort_by_score()
        picture = frame.picture
        if frame.planes and (self._keeps_pictures or len(found)):
            picture = frame.planes.to_bgr()
        changes: dict[str, Any] = {"picture": picture, "planes": None, "detections": found, "size": _size_of(frame)}
        if plan.fixed_camera and not plan.favours_recall and (scene or not is_live(self._source)):
            changes["remark"] = remark
        if plan.for_tracking and not is_live(self._source):  # A live one's tracker has the picture.
            changes["appearances"] = appearances_of(picture, trackable(found).boxes, plan.subject)
        return frame.but(scene=scene, blobs=blobs, shapes=shapes, headless_shapes=headless, **changes)

    def _true_shape(self, frame: Frame) -> Pixels:
        aspect = self._plan.pixel_aspect or frame.pixel_aspect
        return _pixels_of(frame) if aspect == 1 else correct_pixel_aspect(to_array(_pixels_of(frame)), aspect)

    def _samples(self, steps: range) -> Iterator[tuple[int, Pixels, np.ndarray | None]]:
        numbers = self._plan.frames.indices[steps.start : steps.stop : steps.step]
        if not numbers:
            return
        wanted = FrameRange(numbers[0], numbers[-1] + 1, numbers.step)
        with closing(FrameReader(self._source, wanted, in_colour=True, base=self._base, defers=True)) as reader:
            for frame in reader.frames(0, None):
                if not frame.failure:
                    with suppress(DataError):  # The frame's own scan reports it.
                        yield steps[frame.step], self._true_shape(frame), self._plan.area.mask_for(*_size_of(frame))

    def close(self) -> None:
        self._reader.close()


def _pixels_of(frame: Frame) -> Pixels:
    pixels = frame.planes or frame.picture
    assert pixels is not None
    return pixels


def _size_of(frame: Frame) -> tuple[int, int]:
    height, width = _pixels_of(frame).shape[:2]
    return width, height


def _nothing_found(pipeline: Pipeline) -> Detections:
    classes = np.empty(0, str) if any(pipeline.class_names) else None
    return Detections(_NO_BOXES, np.empty(0), _NO_BOXES, classes, subject=pipeline.proposer.model.subject.name)


def _remark(scene: SceneModel | None, view: SceneView | None) -> str:
    if scene is None:
        return "there are too few frames to learn the scene from; while that lasts, they get a plain scan"
    if view is None:
        return "the view is unlike the scene, since the camera or the light changed; such frames get a plain scan"
    return "" if scene.is_steady else "the camera seems to move; while that lasts, no background is learnt"
