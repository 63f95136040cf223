"""An annotated video. It is written in parts, and a job can stop only between two."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lcdetect.core.files import PathLike
from lcdetect.core.outputs import Output
from lcdetect.io.drawing import draw_detections
from lcdetect.io.video.writing import VideoWriter, create_video_output
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.parts import Sink
from lcdetect.jobs.sinks.release import refuse_inside_a_release
from lcdetect.jobs.sinks.tables import earlier_name
from lcdetect.jobs.sources import Source

_log = logging.getLogger(__name__)


@dataclass
class VideoState:
    frames: int = 0
    is_complete: bool = False  # The source has ended, and the last part is closed.


class AnnotatedVideo(Sink):
    """With each frame's detections."""

    name = "video"

    def __init__(self, path: PathLike, every: int, is_live: bool, can_resume: bool, overwrite: bool) -> None:
        refuse_inside_a_release(path)
        self.state = VideoState()
        self._output = create_video_output(path, overwrite)
        self._writer = VideoWriter(self._output)
        self._every = every
        self._is_live = is_live
        self._keeps_parts = is_live or can_resume

    def needs_pictures(self, source: Source) -> bool:
        return True

    @property
    def outputs(self) -> Mapping[str, Output]:
        return {"--video": self._output}

    def can_go_on(self, source: Source | None) -> bool:
        return VideoWriter(self._output).resume_after(self.state.frames, self.state.is_complete)

    def open(self, is_resumed: bool) -> None:
        kept = earlier_name(Path(self._output.path))
        if self._is_live and self._writer.recover_segments(
            replace(self._output, path=kept)
        ):  # They cannot be taken again.
            _log.warning("%s: the video of an earlier run that stopped is kept as %s", self._output.path, kept)
        if not is_resumed:
            self._writer.close(keep_segments=False)
        self._writer.resume_after(self.state.frames, self.state.is_complete)

    def write(self, source: Source, frame: Frame) -> None:
        if (drawn := self.drawn(frame)) is not None:
            self._writer.write(drawn, frame.rate / self._every, frame.time, frame.pixel_aspect, frame.colour)
            self.state.frames += 1

    def drawn(self, frame: Frame) -> np.ndarray | None:
        assert frame.picture is not None and frame.detections is not None
        return draw_detections(frame.picture, frame.detections)

    @property
    def can_stop_here(self) -> bool:
        return self._writer.is_at_segment_boundary

    def end(self, source: Source) -> None:
        self._writer.end_input()
        self.state.is_complete = True

    def finish(self) -> None:
        self._writer.finish(keep_segments=not self._is_live)  # The next live job would salvage them as a duplicate.

    def clean_up(self) -> None:
        self.discard()

    def discard(self) -> None:
        self._writer.close(keep_segments=False)

    def close(self) -> None:
        self._writer.close(self._keeps_parts)
