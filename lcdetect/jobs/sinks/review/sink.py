"""Gathering the review. Finished entries wait in a hidden file, so the job's state stays small."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_intersection_matrix, compute_iou_matrix
from lcdetect.core.outputs import Output
from lcdetect.io.migrations.progress import migrate_review_entry
from lcdetect.io.output_types import REVIEW_PAGE
from lcdetect.jobs.frames import Doubt, Frame
from lcdetect.jobs.given_covers import NO_ID
from lcdetect.jobs.parts import Sink
from lcdetect.jobs.sinks.review.entries import Entry
from lcdetect.jobs.sinks.review.thumbnails import render_thumbnails
from lcdetect.jobs.sinks.tables import Layout, Table, TableState
from lcdetect.jobs.sources import Source
from lcdetect.jobs.stages.mending import REGION
from lcdetect.jobs.states import as_json, from_json
from lcdetect.redaction.covering import GUESSED

_NO_COVER = "nothing is covered"
_ENDS = "its cover ends inside the picture"
_BEGINS = "its cover begins inside the picture"
_GUESS = "hidden by a guess"
# Weights, which rank the doubts. Those about an id are multiplied by its best score.
_BARE_PHOTO = 0.9
_BARE_FRAME = 0.05
_ENDS_WEIGHT = 0.8
_BEGINS_WEIGHT = 0.7
_GUESS_A_SECOND = 0.2
_MOST_GUESS = 0.6
_LEAST_GUESS_SECONDS = 0.5
_EDGE = 0.5  # of a cover's side
_TAKEN_OVER = 0.4  # of its area
_SAME_PLACE = 0.2  # IoU
_MEMORY_SECONDS = 5.0  # A doubt that comes back so soon to one place is the same.


@dataclass
class _Track:
    entry: Entry
    beginning: Entry | None  # a doubt, which is weighed when the track has ended
    seen_seconds: float
    guess: Entry | None = None


@dataclass
class _State:
    spool: TableState = field(default_factory=TableState)
    tracks: dict[int, _Track] = field(default_factory=dict)
    doubts: list[Entry] = field(default_factory=list)  # that may go on
    has_begun: bool = False  # this source
    frames: int = 0
    uncovered: int = 0  # frames with no cover but --region


class _Spool(Table):
    @property
    def unfinished(self) -> Path:
        return Output(self._path, REVIEW_PAGE).get_sidecar_path(".entries")


class Review(Sink):
    """`render` gives the file's content from all entries."""

    name = "review"
    state: _State

    def __init__(self, path: Path, overwrite: bool, render: Callable[[list[Entry]], bytes]) -> None:
        self.state = _State()
        self._output = Output(path, REVIEW_PAGE, overwrite)
        self._render = render
        self._table = _Spool("", "--review", path, REVIEW_PAGE, Layout(lambda _: ""), overwrite)

    @property
    def _spool(self) -> _Spool:
        self._table.state = self.state.spool
        return self._table

    @property
    def outputs(self) -> Mapping[str, Output]:
        return {"--review": self._output}

    def can_go_on(self, source: Source | None) -> bool:
        return self._spool.unfinished.exists() and self._spool.can_go_on(source)

    def open(self, is_resumed: bool) -> None:
        if not is_resumed:
            with self._output.wrap_os_errors():
                self._spool.unfinished.unlink(missing_ok=True)
        self._spool.open(is_resumed)

    def write(self, source: Source, frame: Frame) -> None:
        assert frame.covers is not None and frame.covers.classes is not None
        state = self.state
        doubts = list(frame.doubts)
        state.frames += 1
        if (frame.covers.classes == REGION).all():
            state.uncovered += 1
            if frame.time is None:
                self._add(Entry.of(frame, _NO_COVER, None, _BARE_PHOTO, None))
            else:
                doubts.append(Doubt(_BARE_FRAME, _NO_COVER))
        if frame.time is None and not state.tracks.keys() & set(frame.covers.to_dict()["id"]):
            self.end(source)  # Nobody stays, so it may be an unrelated photo.
        self._note_doubts(frame, doubts)
        self._note_tracks(frame)
        state.has_begun = True

    def _note_doubts(self, frame: Frame, doubts: list[Doubt]) -> None:
        going_on = self.state.doubts
        for weight, reason, box in doubts:
            alike = [own for own in going_on if own.reason == reason]
            if alike and box is not None:
                shared = compute_iou_matrix(box[None], np.array([own.box for own in alike]))[0]
                alike = [alike[shared.argmax()]] if shared.max() >= _SAME_PLACE else []
            if alike:
                alike[0].extend(frame, weight, box)
            else:
                going_on.append(Entry.of(frame, reason, None, weight, box))
        self.state.doubts = []
        for own in going_on:
            if frame.seconds - own.last_seconds > (0 if own.box is None else _MEMORY_SECONDS):
                self._add(own)
            else:
                self.state.doubts.append(own)

    def _note_tracks(self, frame: Frame) -> None:
        assert frame.covers is not None
        tracks = self.state.tracks
        earlier = np.reshape([own.entry.box for own in tracks.values()], (-1, 4))
        present = {NO_ID}
        for cover in frame.covers:
            if cover.id is None or cover.id in present:
                continue
            present.add(cover.id)
            if cover.id not in tracks:
                entry = Entry.of(frame, "", cover.id, cover.score, cover.box)
                is_sudden = self.state.has_begun and _is_sudden(cover.box, earlier, frame.size)
                tracks[cover.id] = _Track(entry, replace(entry, reason=_BEGINS) if is_sudden else None, frame.seconds)
            track = tracks[cover.id]
            track.entry.extend(frame, cover.score, cover.box)
            unseen = frame.seconds - track.seen_seconds
            if cover.class_name != GUESSED:
                self._end_guess(track)
                track.seen_seconds = frame.seconds
            elif unseen >= _LEAST_GUESS_SECONDS:
                weight = min(_GUESS_A_SECOND * unseen, _MOST_GUESS) * track.entry.weight
                track.guess = track.guess or Entry.of(frame, _GUESS, cover.id, weight, cover.box)
                track.guess.extend(frame, weight, cover.box)
        for number in sorted(tracks.keys() - present):
            entry = tracks[number].entry
            assert entry.box is not None
            if _is_sudden(entry.box, frame.covers.boxes, frame.size):
                self._add(Entry.of(frame, _ENDS, number, _ENDS_WEIGHT * entry.weight, entry.box))
            self._end_track(tracks.pop(number))

    def _end_guess(self, track: _Track) -> None:
        if track.guess:
            self._add(track.guess)
        track.guess = None

    def _end_track(self, track: _Track) -> None:
        self._end_guess(track)
        if track.beginning:
            self._add(replace(track.beginning, weight=_BEGINS_WEIGHT * track.entry.weight))
        self._add(track.entry)

    def _add(self, entry: Entry) -> None:
        self._spool.add(json.dumps(as_json(entry)) + "\n")

    def flush(self) -> None:
        self._spool.flush()

    def end(self, source: Source) -> None:
        for track in self.state.tracks.values():
            self._end_track(track)
        for doubt in self.state.doubts:
            self._add(doubt)
        self.state.tracks, self.state.doubts, self.state.has_begun = {}, [], False

    def finish(self) -> None:
        with self._output.wrap_os_errors(), self._spool.unfinished.open() as lines:
            entries = [from_json(migrate_review_entry(json.loads(line)), Entry) for line in lines]
        tiles = dict(render_thumbnails(entry.thumbnail for entry in entries if entry.thumbnail))
        for entry in entries:
            if entry.thumbnail:
                entry.tile = tiles[entry.thumbnail]
        if self.state.frames:
            self._output.write(self._render(entries))

    def clean_up(self) -> None:
        self.discard()

    def discard(self) -> None:
        self._spool.discard()

    def close(self) -> None:
        self._spool.close()


def _is_sudden(box: np.ndarray, others: np.ndarray, size: tuple[int, int]) -> bool:
    """Whether a cover that begins or ends here is neither at the edge, nor takes turns with another."""
    side = compute_box_sizes(box[None])[0]
    is_at_the_edge = min(*box[:2], *(size - box[:2] - box[2:])) <= _EDGE * side
    return not (
        is_at_the_edge or compute_intersection_matrix(box[None], others).max(initial=0) >= _TAKEN_OVER * side**2
    )
