"""Giving frames their pictures back, where a cluster scanned them or a stage held them."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from lcdetect.io.labels.images import FrameRange
from lcdetect.jobs.frames import Frame, FrameReader
from lcdetect.jobs.parts import Stage
from lcdetect.jobs.reporting import Reporter
from lcdetect.jobs.sources import Source


class Reread(Stage):
    def __init__(self, wanted: FrameRange, report: Reporter) -> None:
        self._wanted = wanted
        self._report = report

    def __call__(self, source: Source, frames: Iterator[Frame]) -> Iterator[Frame]:
        failed = None
        with closing(FrameReader(source, self._wanted, in_colour=True)) as reader:
            for frame in frames:
                if frame.picture is not None:
                    yield frame
                    continue
                read = next(reader.frames(frame.step, frame.step + 1), None)
                if read and read.picture is not None and read.picture.shape[1::-1] == frame.size:
                    yield replace(frame, picture=read.picture)
                elif frame.name != failed:
                    failed = frame.name
                    self._report.skipped(f"{frame.name}: changed while it was being read")
