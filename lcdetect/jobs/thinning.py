"""Which frames a tracker has scanned. People move so little between video frames that a few a second will do."""

import math
from collections.abc import Iterator

from lcdetect.jobs.frames import Frame, FrameReader

_ROUNDING = 0.02  # of a tick, since timestamps are often rounded to a millisecond


class ThinningReader:
    """A clock ticks `scan_rate` times a second, and the first frame after each tick is scanned.

    So is a frame without a time. `rate` gives the frames their times, in place of the source's own.
    """

    def __init__(self, reader: FrameReader, rate: float | None, scan_rate: float | None) -> None:
        self._reader = reader
        self._rate = rate
        self._scan_rate = scan_rate
        self._next_step = 0
        self._tick: int | None = None  # of the frame before

    def frames(self, first: int, stop: int | None) -> Iterator[Frame]:
        """Steps `first` to `stop` - 1, or to the end, the same as if all before them had been read."""
        looks_back = bool(self._scan_rate and first and first != self._next_step)
        for frame in self._reader.frames(first - looks_back, stop):
            if self._rate and not frame.failure:
                frame = frame.but(time=(frame.passed + frame.number) / self._rate, rate=self._rate)
            before, self._tick = self._tick if frame.step else None, self._tick_of(frame)
            self._next_step = frame.step + 1
            if frame.step >= first or frame.is_last:
                yield frame.but(is_scanned=False) if before is not None and before == self._tick else frame

    def close(self) -> None:
        self._reader.close()

    def _tick_of(self, frame: Frame) -> int | None:
        if frame.failure or frame.time is None or not self._scan_rate:
            return None
        return math.floor(frame.time * self._scan_rate + _ROUNDING)
