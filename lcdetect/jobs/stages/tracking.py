"""Giving frames their people: in hindsight where the source can wait, and else at once."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from lcdetect.engine.levels import to_read_only
from lcdetect.jobs.frames import Departure, Frame
from lcdetect.jobs.parts import PixelLoader, Stage
from lcdetect.jobs.related import glimpse_of, is_another_view
from lcdetect.jobs.sources import Pictures, Source, is_live
from lcdetect.tracking.appearance import trackable
from lcdetect.tracking.hindsight import Answer, Hindsight
from lcdetect.tracking.linking import LONGEST_GAP
from lcdetect.tracking.patch_origin import PatchOrigin
from lcdetect.tracking.portraits import offer_portraits
from lcdetect.tracking.stirring import snapshots_of
from lcdetect.tracking.tracker import Tracker
from lcdetect.tracking.tracklets import Tracklet


@dataclass
class _State:
    hindsight: Hindsight
    waiting: list[Frame] = field(default_factory=list)  # for their answers
    ready: list[Frame] = field(default_factory=list)
    glimpse: np.ndarray | None = None  # of the last picture
    glimpse_step: int | None = None  # of that image


class Follow(Stage):
    """With `stops_at_cuts`, no track runs on from one of a folder's pictures to an unrelated one."""

    name = "tracks"
    state: _State

    def __init__(
        self, hindsight: Callable[[], Hindsight] = Hindsight, takes_portraits: bool = False, stops_at_cuts: bool = False
    ) -> None:
        self._hindsight = hindsight
        self._takes_portraits = takes_portraits
        self._stops_at_cuts = stops_at_cuts
        self.state = _State(hindsight())

    def needs_pictures(self, source: Source) -> bool:
        return self._takes_portraits or (self._stops_at_cuts and isinstance(source, Pictures))

    def __call__(self, source: Source, frames: Iterator[Frame]) -> Iterator[Frame]:
        return self._at_once(frames) if is_live(source) else self._in_hindsight(source, frames)

    def export_state(self) -> _State:
        state, association = self.state, self.state.hindsight.association
        association = replace(association, tracklets=list(map(_strip_snapshot, association.tracklets)))
        glimpse = state.glimpse if state.glimpse_step is None else None
        return replace(state, hindsight=replace(state.hindsight, association=association), glimpse=glimpse)

    def list_pixel_loaders(self) -> list[PixelLoader]:
        loaders: list[PixelLoader] = [
            (tracklet.snapshot_origin.step, partial(_load_snapshot, tracklet, tracklet.snapshot_origin.box))
            for tracklet in self.state.hindsight.association.tracklets
            if tracklet.is_open and tracklet.snapshot_origin
        ]
        if self.state.glimpse_step is not None:
            loaders.append((self.state.glimpse_step, self._load_glimpse))
        return loaders

    def _load_glimpse(self, image: np.ndarray) -> None:
        self.state.glimpse = glimpse_of(image)

    def _at_once(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        tracker = Tracker()
        frame = None
        for frame in frames:
            assert frame.detections is not None
            people = tracker.update(frame.detections, frame.picture, frame.seconds)
            if self._takes_portraits and frame.picture is not None:
                tracks = {own.id: own for own in tracker.tracks if not own.misses}
                offer_portraits(frame.picture, people, [tracks.get(number) for number in people.to_dict()["id"]])
            yield frame.but(people=people, departures=_departures(tracker.ended))
        if frame:  # Only now is it known that the others have left. With no people, sinks do not write it twice.
            yield frame.but(people=None, departures=_departures(tracker.tracks))

    def _in_hindsight(self, source: Source, frames: Iterator[Frame]) -> Iterator[Frame]:
        state = self.state
        yield from self._ready()  # of a job that is resumed
        for frame in frames:
            if self._stops_at_cuts and isinstance(source, Pictures) and self._is_a_cut(frame):
                self._finish()
            elif state.waiting and _has_paused(state.waiting[-1], frame):
                ended = state.hindsight
                self._finish()
                state.hindsight.last_id = ended.last_id
            self._add(frame)
            yield from self._ready()
        self._finish()
        state.glimpse = state.glimpse_step = None
        yield from self._ready()

    def _add(self, frame: Frame) -> None:
        assert frame.detections is not None and frame.appearances is not None
        hindsight = self.state.hindsight
        self.state.waiting.append(frame.but(picture=None, scene=None, blobs=None, appearances=None))
        if not frame.is_scanned:
            hindsight.pass_over(frame.seconds)
            return
        found = trackable(frame.detections)
        hindsight.association.clock.tick(frame.seconds, frame.rate)
        snapshots = {tracklet: tracklet.snapshot for tracklet in hindsight.association.tracklets if tracklet.is_open}
        tracklets = hindsight.association.step(found.boxes, found.scores, frame.appearances)
        for tracklet, box in zip(tracklets, found.boxes, strict=True):
            if tracklet and tracklet.snapshot is not snapshots.get(tracklet):
                tracklet.snapshot_origin = PatchOrigin(frame.step, box)
        if self._takes_portraits and frame.picture is not None:
            offer_portraits(frame.picture, found, tracklets)
        self._take(hindsight.settle(frame.size, frame.blobs))

    def _finish(self) -> None:
        self._take(self.state.hindsight.finish())
        self.state.hindsight = self._hindsight()

    def _take(self, answers: list[Answer]) -> None:
        state = self.state
        for frame, answer in zip(state.waiting, answers, strict=False):
            state.ready.append(frame.but(people=answer.people, departures=_departures(answer.ended)))
        del state.waiting[: len(answers)]

    def _ready(self) -> Iterator[Frame]:
        while self.state.ready:
            yield self.state.ready.pop(0)

    def _is_a_cut(self, frame: Frame) -> bool:
        assert frame.picture is not None
        before = self.state.glimpse
        self.state.glimpse, self.state.glimpse_step = glimpse_of(frame.picture), frame.step
        return before is not None and is_another_view(before, self.state.glimpse)


def _strip_snapshot(tracklet: Tracklet) -> Tracklet:
    """Return `tracklet` without its snapshot, if that can be read again or is unused because the tracklet is closed."""
    return replace(tracklet, snapshot=np.empty(0)) if tracklet.snapshot_origin or not tracklet.is_open else tracklet


def _load_snapshot(tracklet: Tracklet, box: np.ndarray, image: np.ndarray) -> None:
    tracklet.snapshot = snapshots_of(to_read_only(np.atleast_3d(image)), box[None])[0]


def _has_paused(before: Frame, frame: Frame) -> bool:
    """Between two joined files, and for so long that nobody can be followed across."""
    return frame.passed != before.passed and frame.seconds - before.seconds > LONGEST_GAP


def _departures(ended: Iterable[Tracklet]) -> tuple[Departure, ...]:
    return tuple(Departure(own.id, own.portrait) for own in ended)
