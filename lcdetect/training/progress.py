"""Progress reporting on standard error, with an estimate of the remaining time."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

_REDRAW_INTERVAL_SECONDS = 0.2
_LOG_INTERVAL_SECONDS = 30
# The remaining time is estimated once either of these is reached.
_MIN_WORK_FRACTION_FOR_ESTIMATE = 0.05
_MAX_SECONDS_WITHOUT_ESTIMATE = 40


class ProgressReporter:
    """Shows a progress bar on a terminal, and otherwise writes periodic log lines.

    Work is measured in arbitrary units that are proportional to time.

    Parameters
    ----------
    is_enabled : bool
        If False, nothing is written.
    """

    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        self._is_redirected = not sys.stderr.isatty()
        self._bar: tqdm | None = None
        self._start_time = self._last_report_time = time.monotonic()
        self._total_work = self._completed_work = self._step_work = 0.0
        self._timing_points: list[tuple[float, float]] = []  # (time, completed work) at the start and after one step
        self._has_estimate = False

    def log_message(self, message: str) -> None:
        """Write `message` as a line, above the progress bar if there is one."""
        if self._is_enabled and self._is_redirected:
            print(message, file=sys.stderr, flush=True)
        elif self._is_enabled:
            tqdm.write(message, file=sys.stderr)

    def start(self, completed_work: float, total_work: float) -> None:
        """Start timing a run of `total_work`, of which `completed_work` was done before it resumed."""
        self.close()
        self._start_time = time.monotonic()
        self._completed_work = completed_work
        self._total_work = total_work
        self._timing_points = [(self._start_time, completed_work)]
        if self._is_enabled and not self._is_redirected:
            self._bar = tqdm(total=1, bar_format="{bar:20}| {desc}", leave=False, file=sys.stderr)

    def set_remaining_work(self, remaining_work: float) -> None:
        """Replace the planned total with the completed work plus `remaining_work`."""
        self._total_work = self._completed_work + remaining_work

    @contextmanager
    def track_step(self, step_work: float) -> Iterator[None]:
        """Run the block as a step, and add `step_work` to the completed work if it succeeds."""
        self._step_work = step_work
        try:
            yield
        finally:
            self._step_work = 0.0
        self._completed_work += step_work
        self._timing_points = [*self._timing_points, (time.monotonic(), self._completed_work)][:2]

    def set_status(self, status: str, step_fraction: float = 0.0) -> None:
        """Report `status`, at a limited rate. `step_fraction` is the completed fraction of the current step."""
        if not (self._is_enabled and self._total_work):
            return
        now = time.monotonic()
        completed_work = min(self._completed_work + step_fraction * self._step_work, self._total_work)
        remaining_seconds = self._estimate_remaining_seconds(now, completed_work)
        is_first_estimate = remaining_seconds is not None and not self._has_estimate
        interval = _LOG_INTERVAL_SECONDS if self._is_redirected else _REDRAW_INTERVAL_SECONDS
        if is_first_estimate or now - self._last_report_time > interval:
            self._last_report_time = now
            self._has_estimate |= is_first_estimate
            fraction = completed_work / self._total_work
            timing = f"{tqdm.format_interval(now - self._start_time)} elapsed"
            if remaining_seconds is not None:
                timing = f"{fraction:.0%}, {timing}, about {tqdm.format_interval(remaining_seconds)} left"
            if self._bar is None:
                self.log_message(f"{timing}, {status}")
            else:
                self._bar.n = fraction
                self._bar.set_description_str(f"{timing}, {status}")

    def _estimate_remaining_seconds(self, now: float, completed_work: float) -> float | None:
        """Extrapolate the rate of work, or return None if too little has been timed.

        The first step may include kernel compilation, so it is excluded once enough later work has been timed.
        """
        for point_time, point_work in reversed(self._timing_points):
            if completed_work - point_work >= _MIN_WORK_FRACTION_FOR_ESTIMATE * self._total_work or (
                completed_work > point_work and now - point_time > _MAX_SECONDS_WITHOUT_ESTIMATE
            ):
                return (self._total_work - completed_work) * (now - point_time) / (completed_work - point_work)
        return None

    def close(self) -> None:
        """Remove the progress bar."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None
