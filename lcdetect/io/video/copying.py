"""Transcoding a video with modified frames. Only its timing, color space and audio are preserved."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from lcdetect.core.outputs import Output
from lcdetect.io.video.audio import AudioCopier
from lcdetect.io.video.color import ColorSpace
from lcdetect.io.video.decoder import DecodedFrame
from lcdetect.io.video.formats import get_video_format
from lcdetect.io.video.reading import VideoReader, require_enabled_video
from lcdetect.io.video.writing import VideoWriter


class VideoTranscoder(ExitStack):
    """A context manager that writes a modified copy of a video. The output is created by `finish`.

    Parameters
    ----------
    source_path : Path
        The original video, from which the color space and the audio are taken.
    output : Output
        The copy. Its suffix selects the format.
    keep_segments : bool
        Whether to keep the segments of an unfinished copy, for `resume_after`.

    Raises
    ------
    DataError
        If the copy cannot be made. The constructor tests all streams.
    """

    def __init__(self, source_path: Path, output: Output, keep_segments: bool = False) -> None:
        super().__init__()
        self._writer = VideoWriter(output)
        self._color_space = ColorSpace()
        self._audio: AudioCopier | None = None
        with closing(VideoReader(source_path)) as video:
            first_frame = next(
                (frame for frame in video.read(range(sys.maxsize)) if isinstance(frame, DecodedFrame)), None
            )
            if first_frame:
                self._color_space = first_frame.color_space
                self._writer.check_encodable(
                    first_frame.get_image(), video.frame_rate, first_frame.pixel_aspect, first_frame.color_space
                )
                if video.start_time is not None:
                    require_enabled_video(source_path)
                    self._audio = AudioCopier(
                        source_path, get_video_format(output.path), video.start_time + first_frame.time
                    )
        self.callback(self._writer.close, keep_segments)

    def resume_after(self, frame_count: int) -> bool:
        """Reuse an earlier run's segments for the first `frame_count` frames; see `VideoWriter.resume_after`.

        Returns False if they are not all available. Writing then starts at frame 0.
        """
        return self._writer.resume_after(frame_count)

    @property
    def is_at_segment_boundary(self) -> bool:
        """Whether every frame written so far is in a closed segment."""
        return self._writer.is_at_segment_boundary

    def write(self, bgr: np.ndarray, time: float, frame_rate: float, pixel_aspect: float) -> None:
        """Encode a frame, as `VideoWriter.write` does. Call it for every readable source frame, from the first."""
        self._writer.write(bgr, frame_rate, time, pixel_aspect, self._color_space)

    def finish(self) -> None:
        """Mux the frames and the source's audio into the output file, and delete the segments."""
        self._writer.finish(self._audio)
