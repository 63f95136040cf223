"""Giving frames their covers, and their doubts about what is left open."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_intersection_matrix
from lcdetect.core.detections import Detections
from lcdetect.jobs.frames import Doubt, Frame
from lcdetect.jobs.parts import PixelLoader, Stage
from lcdetect.jobs.sources import Source
from lcdetect.redaction.covering import Covering
from lcdetect.redaction.hiding import covers_of
from lcdetect.redaction.holding import Template
from lcdetect.tracking.hindsight import Hindsight
from lcdetect.tracking.patch_origin import PatchOrigin

THRESHOLD = 0.05
DOUBTFUL_SHARE = 0.5  # Boxes from this share of the threshold on are doubts, where they are left open.
_OVERRUN = 1.0  # seconds for which a track is covered beyond both ends
_LEAST_RATE = 5  # frames a second, at which a head's next box is near its last
_MOSTLY = 0.8  # of a box's area
_EVEN_DOUBT = 0.05  # A box of this score weighs a half.


def overrunning_hindsight() -> Hindsight:
    return Hindsight(overrun=_OVERRUN)


class Cover(Stage):
    """With a `threshold` of the user's, every box from it on is hidden, even one that nothing confirms."""

    name = "covers"
    state: Covering

    def __init__(self, threshold: float | None) -> None:
        self.state = Covering()
        self._threshold = THRESHOLD if threshold is None else threshold
        self._may_drop = threshold is None

    def __call__(self, source: Source, frames: Iterator[Frame]) -> Iterator[Frame]:
        for frame in frames:
            yield self._covered(frame)
        self.state.people.clear()
        self.state.cut()

    def export_state(self) -> Covering:
        state = deepcopy(self.state)
        for template in state.list_templates():
            if template.origin:
                template.pixels = np.empty(0, np.uint8)
        return state

    def list_pixel_loaders(self) -> list[PixelLoader]:
        return [
            (template.origin.step, partial(_load_template, template, template.origin.box))
            for template in self.state.list_templates()
            if template.origin
        ]

    def _covered(self, frame: Frame) -> Frame:
        found, people = frame.detections, frame.people
        assert found is not None and people is not None and frame.picture is not None
        if frame.time is None and not self.state.people:  # Only people who stay show that a folder is footage.
            self.state.cut()
        is_footage = frame.time is not None or self.state.has_followed_for_long
        confirms = self._may_drop and is_footage and frame.rate >= _LEAST_RATE
        likely = found[found.scores >= self._threshold]
        previous_templates = set(self.state.list_templates())
        covers = self.state.update(likely, people, frame.picture, frame.seconds, confirms)
        for template in set(self.state.list_templates()) - previous_templates:
            template.origin = PatchOrigin(frame.step, template.box)
        self.state.release(own.id for own in frame.departures)
        return replace(frame, covers=covers, doubts=tuple(_left_open(likely if confirms else found, covers)))


def _load_template(template: Template, box: np.ndarray, image: np.ndarray) -> None:
    template.pixels = Template.of(image, box).pixels


def _left_open(found: Detections, covers: Detections) -> Iterator[Doubt]:
    bare = found[
        compute_intersection_matrix(found.boxes, covers.boxes).sum(axis=1)
        < _MOSTLY * compute_box_sizes(found.boxes) ** 2
    ]
    for score, box in zip(bare.scores.tolist(), covers_of(bare.boxes), strict=True):
        yield Doubt(score / (score + _EVEN_DOUBT), "perhaps a head, left open", box)
