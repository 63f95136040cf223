"""A time that always rises, whatever a camera's own clock does."""

import math
from dataclasses import dataclass

from lcdetect.core.errors import UsageError

USUAL_RATE = 25.0  # frames a second
_LEAST_STEP = 1e-3  # seconds


@dataclass
class Clock:
    now: float = 0.0
    step: float = 0.0  # seconds since the frame before
    given: float | None = None  # the last frame's own time

    def tick(self, time: float | None, rate: float = USUAL_RATE) -> float:
        """A clock that is missing, stands still or is reset counts as running on."""
        if time is not None:
            time = as_seconds(time)
        if time is not None and self.given is not None and time - self.given >= _LEAST_STEP:
            self.step = time - self.given
        else:
            self.step = self.step or 1 / rate
        self.given = time
        self.now += self.step
        return self.now


def as_seconds(time: float) -> float:
    try:
        if math.isfinite(time):
            return float(time)
    except TypeError:
        pass
    raise UsageError(f"time must be a number of seconds, not {time!r}")
