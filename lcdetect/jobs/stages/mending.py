"""What the user has decided about the covers, and the painting of them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lcdetect.core.detections import Detections
from lcdetect.jobs.cover_validation import NO_ID
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.given_covers import Paths
from lcdetect.jobs.parts import Stage
from lcdetect.jobs.reporting import Reporter
from lcdetect.jobs.sources import Pictures, Source
from lcdetect.redaction.hiding import hidden, in_whole_pixels

GIVEN = "given"
REGION = "region"


def _covers(boxes: np.ndarray, ids: np.ndarray, why: str, size: tuple[int, int]) -> Detections:
    """Without those that lie outside the picture."""
    boxes = in_whole_pixels(boxes, size)
    covers = Detections(boxes, np.ones(len(boxes)), boxes, np.full(len(boxes), why), ids)
    return covers[boxes[:, 2:].min(axis=1) > 0]


class CoverAsGiven(Stage):
    def __init__(self, by_source: Mapping[Source, Paths]) -> None:
        self._by_source = by_source

    def __call__(self, source: Source, frames: Iterator[Frame]) -> Iterator[Frame]:
        paths = self._by_source[source]
        for frame in frames:
            yield replace(frame, covers=_covers(*paths.at(frame.step), GIVEN, frame.size))


@dataclass
class _State:
    kept: list[int] = field(default_factory=list)  # those that were met


class Paint(Stage):
    """The last stage, so that no sink sees a face. A kept id loses only its own covers, and others may pass over it."""

    name = "paint"
    state: _State

    def __init__(self, keep: Collection[int], regions: Sequence[Sequence[float]], report: Reporter) -> None:
        self.state = _State()
        self._keep = list(keep)
        self._regions = np.reshape(regions, (-1, 4))
        self._report = report

    def __call__(self, source: Source, frames: Iterator[Frame]) -> Iterator[Frame]:
        for frame in frames:
            assert frame.picture is not None and frame.covers is not None and frame.covers.ids is not None
            regions = _covers(self._regions, np.full(len(self._regions), NO_ID), REGION, frame.size)
            if len(regions) < len(self._regions):
                self._report.skipped("{}: it is {}x{}, and a --region lies outside it".format(frame.name, *frame.size))
                if isinstance(source, Pictures):
                    continue
                for _ in frames:  # The earlier stages reset their state only at the end of a source.
                    pass
                return
            is_kept = np.isin(frame.covers.ids, self._keep)
            self.state.kept = sorted({*self.state.kept, *frame.covers.ids[is_kept].tolist()})
            covers = Detections.concatenate([frame.covers[~is_kept], regions])
            yield replace(frame, picture=hidden(frame.picture, covers.boxes), covers=covers)
