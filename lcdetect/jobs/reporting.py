"""What a job says while it runs."""

import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from lcdetect.io.labels.images import FrameRange
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.sources import Source, stated_length

_MOST_SOURCES_MEASURED = 200  # Opening more, only for a progress bar, would take long.

_log = logging.getLogger(__name__)


class Reporter(ExitStack):
    """Call it with every frame. It warns once of each remark, even without `is_shown`."""

    def __init__(self, sources: Sequence[Source], frames: FrameRange, is_shown: bool) -> None:
        super().__init__()
        lengths = (
            [stated_length(source) for source in sources]
            if is_shown and len(sources) <= _MOST_SOURCES_MEASURED
            else [0]
        )
        self.total = sum(map(frames.count_frames, lengths)) if all(lengths) else None
        self._bar = None
        if is_shown and sys.stderr and sys.stderr.isatty():
            from tqdm import tqdm  # It is slow to start, even if it is to draw nothing.

            self._bar = self.enter_context(tqdm(total=self.total, unit=" frames", delay=1, leave=False))
        self._is_shown = is_shown
        self._remarks: set[str] = set()
        self.failures: list[str] = []

    def __call__(self, frame: Frame) -> None:
        if frame.failure:
            self.skipped(frame.failure)
        if frame.step == 0:
            self._remarks.clear()
        if frame.remark and frame.remark not in self._remarks:
            self._remarks.add(frame.remark)
            _log.warning("%s, frame %d: %s", frame.name, frame.number, frame.remark)
        self._advance(1)

    def go_on_after(self, frames: int, failures: Sequence[str]) -> None:
        self._advance(frames)
        self.failures[:0] = failures

    def skipped(self, complaint: str) -> None:
        self.failures.append(complaint)
        self.tell(f"skipped {complaint}")

    def tell(self, line: str) -> None:
        if self._is_shown:
            with suppress(OSError):  # The terminal may have gone, and the job need not.
                (print if self._bar is None else self._bar.write)(line, file=sys.stderr)

    def _advance(self, frames: int) -> None:
        if self._bar is not None:
            self._bar.update(frames)
