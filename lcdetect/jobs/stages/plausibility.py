"""Saying when the counts cannot be right."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field

from lcdetect.jobs.frames import Frame
from lcdetect.jobs.parts import Stage
from lcdetect.jobs.places import Places
from lcdetect.jobs.sources import Source, is_live

LEAST_RATE = 2  # frames a second
_LONGEST_STEP = 1.02 / LEAST_RATE  # seconds, with room for rounded timestamps
_MOST_HEADLESS = 2 / 3  # of the moving shapes
_LEAST_SHAPES = 30
_LIVE_STEPS = 20  # A stream has no end to wait for, so it is judged after so many steps...
_LIVE_SHAPES = 1000  # ...and shapes.

_log = logging.getLogger(__name__)


@dataclass
class _Evidence:
    last_time: float | None = None
    steps: int = 0
    long_steps: int = 0
    shapes: int = 0
    headless: int = 0


@dataclass
class _State:
    evidence: _Evidence = field(default_factory=_Evidence)  # of the current source
    warnings: dict[str, str] = field(default_factory=dict)  # the first for each cause


class CheckPlausibility(Stage):
    name = "plausibility"
    state: _State

    def __init__(self, places: Places) -> None:
        self.state = _State()
        self._places = places

    @property
    def warnings(self) -> list[str]:
        return list(self.state.warnings.values())

    def __call__(self, source: Source, frames: Iterator[Frame]) -> Iterator[Frame]:
        evidence = self.state.evidence
        for frame in frames:
            if evidence.last_time is None:  # A stream's size is known only now.
                self._places.refuse_outside(source.name, frame.size)
            else:
                evidence.steps += 1
                evidence.long_steps += frame.seconds - evidence.last_time > _LONGEST_STEP
            evidence.last_time = frame.seconds
            evidence.shapes += frame.shapes
            evidence.headless += frame.headless_shapes
            if is_live(source):
                self._judge(source, _LIVE_STEPS, _LIVE_SHAPES)
            yield frame
        self._judge(source, 1, _LEAST_SHAPES)
        self.state.evidence = _Evidence()

    def _judge(self, source: Source, least_steps: int, least_shapes: int) -> None:
        evidence = self.state.evidence
        if evidence.steps >= least_steps and 2 * evidence.long_steps > evidence.steps:
            self._warn(
                "rate",
                f"{source.name}: fewer than {LEAST_RATE} frames a second are looked at, so walkers cannot be "
                "followed and the counts will be wrong",
            )
        if evidence.shapes >= least_shapes and evidence.headless > _MOST_HEADLESS * evidence.shapes:
            self._warn(
                "heads",
                f"{source.name}: {evidence.headless / evidence.shapes:.0%} of the moving shapes have no head. If they "
                "are people, as under a camera that looks straight down, the counts are too low",
            )

    def _warn(self, cause: str, warning: str) -> None:
        if cause not in self.state.warnings:
            self.state.warnings[cause] = warning
            _log.warning("%s", warning)
