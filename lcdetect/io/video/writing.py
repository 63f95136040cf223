"""Writing video with per-frame timestamps, a pixel aspect ratio and color tags."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path

import cv2
import numpy as np

from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.files import PathLike
from lcdetect.core.outputs import Output
from lcdetect.io.output_types import ANNOTATED_VIDEO, SOFTWARE_TAG
from lcdetect.io.video.audio import AudioCopier, interleave_packets
from lcdetect.io.video.color import ColorSpace
from lcdetect.io.video.formats import VIDEO_FORMATS, get_video_format, open_null_container
from lcdetect.io.video.segments import TIME_BASE, FrameEncoder, concatenate_segments, create_segment, open_av_container

WRITABLE_VIDEO_SUFFIXES = set(VIDEO_FORMATS)
_FRAMES_PER_SEGMENT = 250
_MAX_FRAME_TICKS = round(3600 / TIME_BASE)  # MP4 cannot store a frame duration of many hours.
_DEFAULT_COLOR_SPACE = ColorSpace()


def create_video_output(path: PathLike, overwrite: bool) -> Output:
    """Return the `Output` for a video at `path`. Raise UsageError if its suffix is not a writable format."""
    if Path(path).suffix.lower() not in VIDEO_FORMATS:
        raise UsageError(f"{path}: a video's name must end in one of {', '.join(VIDEO_FORMATS)}")
    return Output(path, ANNOTATED_VIDEO, overwrite)


class VideoWriter:
    """Writes a video to `output` in segments, so that an interrupted job can resume.

    All frames are resized to the size of the first, and get its color space.
    """

    def __init__(self, output: Output) -> None:
        self._output = output
        self._format = get_video_format(output.path)
        self._segment_directory = output.get_sidecar_path(".parts")
        self._encoder: FrameEncoder | None = None  # of the open segment
        self._size: tuple[int, int] | None = None
        self._color_space: ColorSpace | None = None  # The first segment's tags apply to the whole video.
        self._frame_count = 0
        self._segment_start_pts = 0
        self._last_frame: tuple[int, np.ndarray] | None = None  # its PTS and image

    def resume_after(self, frame_count: int, is_complete: bool = False) -> bool:
        """Continue after the segments of an earlier run.

        Parameters
        ----------
        frame_count : int
            The number of frames that it wrote.
        is_complete : bool
            Whether its input had ended, so that the last segment may be short.

        Returns
        -------
        bool
            False if segments are missing or incomplete. Writing then starts at frame 0.
        """
        self._frame_count = frame_count
        if (frame_count % _FRAMES_PER_SEGMENT and not is_complete) or not all(
            segment_path.is_file() for segment_path in self._list_segment_paths()
        ):
            self._frame_count = 0
        elif frame_count:
            with _wrap_write_errors(self._output), open_av_container(self._get_segment_path(0)) as first_segment:
                frame = next(first_segment.decode(video=0))
                self._size = frame.width, frame.height
                self._color_space = ColorSpace.from_frame(frame) if self._format.has_timestamps else None
        return self._frame_count == frame_count

    @property
    def is_at_segment_boundary(self) -> bool:
        """Whether every frame written so far is in a closed segment."""
        return self._encoder is None

    def check_encodable(self, bgr: np.ndarray, frame_rate: float, pixel_aspect: float, color_space: ColorSpace) -> None:
        """Raise DataError if frames like `bgr` cannot be encoded. Nothing is written. See `write` for parameters."""
        image = _pad_to_even_size(bgr)
        size = image.shape[1], image.shape[0]
        with _wrap_write_errors(self._output, f" frames of {size[0]}x{size[1]}"):
            encoder = FrameEncoder(
                open_null_container(self._format), self._format.encoder, size, frame_rate, pixel_aspect, color_space
            )
            encoder.write(image, 0)
            encoder.close()

    def write(
        self,
        bgr: np.ndarray,
        frame_rate: float,
        time: float | None = None,
        pixel_aspect: float = 1.0,
        color_space: ColorSpace = _DEFAULT_COLOR_SPACE,
    ) -> None:
        """Encode the next frame.

        Parameters
        ----------
        bgr : ndarray of uint8, shape (height, width, 3)
            Odd sizes are padded to even.
        frame_rate : float
            Nominal frames per second.
        time : float, optional
            In seconds, with any origin: times are shifted so that the video starts with its first frame. By default,
            frames are 1 / `frame_rate` apart.
        pixel_aspect : float
            Pixel width divided by pixel height.
        color_space : ColorSpace
        """
        image = _pad_to_even_size(bgr)
        self._size = self._size or (image.shape[1], image.shape[0])
        self._color_space = color_space = self._color_space or color_space
        if image.shape[1::-1] != self._size:
            image = cv2.resize(image, self._size)
        pts = round((self._frame_count / frame_rate if time is None else time) / TIME_BASE)
        last_pts, last_image = self._last_frame or (pts - 1, image)
        pts = max(pts, last_pts + 1)
        repeat_timestamps = range(last_pts + _MAX_FRAME_TICKS, pts, _MAX_FRAME_TICKS)
        with _wrap_write_errors(self._output):
            if self._encoder is None:
                self._segment_start_pts = repeat_timestamps[0] if repeat_timestamps else pts
                self._output.create_temporary_file(self._get_segment_path(self._frame_count))
                segment = create_segment(self._get_segment_path(self._frame_count), self._segment_start_pts)
                self._encoder = FrameEncoder(
                    segment, self._format.encoder, self._size, frame_rate, pixel_aspect, color_space
                )
            for repeat_pts in repeat_timestamps:
                self._encoder.write(last_image, repeat_pts - self._segment_start_pts)
            self._encoder.write(image, pts - self._segment_start_pts)
            self._last_frame = pts, image
            self._frame_count += 1
            if self._frame_count % _FRAMES_PER_SEGMENT == 0:
                self._close_segment()

    def end_input(self) -> None:
        """Close the last segment, even if it is short. No frame may be written afterward."""
        with _wrap_write_errors(self._output):
            self._close_segment()

    def finish(self, audio: AudioCopier | None = None, keep_segments: bool = False) -> None:
        """Mux the segments and `audio` into the output, unless no frame was written.

        The segments are then deleted, unless `keep_segments`, which lets an interrupted job repeat the call.
        """
        if not self._frame_count:
            return
        video_format = self._format
        with _wrap_write_errors(self._output):
            self._close_segment()
            with (
                self._output.replace_atomically() as temporary_path,
                open_av_container(
                    temporary_path, "w", format=video_format.muxer, options=video_format.options
                ) as container,
            ):
                container.metadata["comment"] = SOFTWARE_TAG
                streams = [
                    concatenate_segments(
                        self._list_segment_paths(),
                        container,
                        video_format.has_timestamps,
                        audio.lead_seconds if audio else 0.0,
                    )
                ]
                streams += [audio.add_streams(container)] if audio else []
                for packet in interleave_packets(streams):
                    container.mux(packet)
        self.close(keep_segments)

    def recover_segments(self, output: Output) -> bool:
        """Concatenate an earlier run's segments into `output`, and return whether there were any.

        Recovery stops at the first unreadable segment, such as one that was open when the process was killed.
        If `output` is written, all segments are deleted, including unreadable ones.
        """
        segment_paths = takewhile(_is_readable, map(self._get_segment_path, count(0, _FRAMES_PER_SEGMENT)))
        writer = VideoWriter(output)
        writer._segment_directory = self._segment_directory
        writer._frame_count = _FRAMES_PER_SEGMENT * len(list(segment_paths))
        writer.finish()
        return writer._frame_count > 0

    def close(self, keep_segments: bool) -> None:
        """Close the open segment, ignoring errors, and delete all segments unless `keep_segments`."""
        with suppress(DataError), _wrap_write_errors(self._output):
            self._close_segment()
        if not keep_segments:
            shutil.rmtree(self._segment_directory, ignore_errors=True)

    def _get_segment_path(self, first_frame_index: int) -> Path:
        return self._segment_directory / f"{first_frame_index}{'.mp4' if self._format.has_timestamps else '.avi'}"

    def _list_segment_paths(self) -> list[Path]:
        return [self._get_segment_path(first_index) for first_index in range(0, self._frame_count, _FRAMES_PER_SEGMENT)]

    def _close_segment(self) -> None:
        if self._encoder is not None:
            encoder, self._encoder = self._encoder, None
            encoder.close()


def _is_readable(segment_path: Path) -> bool:
    """Return whether FFmpeg can open `segment_path` and finds a video stream in it."""
    import av

    with suppress(av.FFmpegError, OSError), open_av_container(segment_path) as container:
        return bool(container.streams.video)
    return False


def _pad_to_even_size(bgr: np.ndarray) -> np.ndarray:
    """Pad `bgr` to an even width and height, which 4:2:0 chroma subsampling requires."""
    return cv2.copyMakeBorder(bgr, 0, len(bgr) % 2, 0, bgr.shape[1] % 2, cv2.BORDER_REPLICATE)


@contextmanager
def _wrap_write_errors(output: Output, detail: str = "") -> Iterator[None]:
    """Convert OS and FFmpeg errors to errors that name `output`. `detail` follows "cannot write"."""
    import av

    with output.wrap_os_errors():
        try:
            yield
        except av.FFmpegError as error:
            raise DataError(f"{output.path}: cannot write{detail}: {error.strerror}") from error
