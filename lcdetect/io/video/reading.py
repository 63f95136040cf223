"""Reading frames from video files, cameras and streams."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike
from lcdetect.io.video.camera import CameraConnection
from lcdetect.io.video.decoder import DecodedFrame, Decoder, InputContainer
from lcdetect.io.video.file_decoder import FileDecoder
from lcdetect.io.video.live import LiveDecoder, open_with_retry
from lcdetect.io.video.multipage import MultipageDecoder, is_multipage_image
from lcdetect.io.video.streams import StreamConnection, is_finite_stream, open_stream

VIDEO_SUFFIXES = {
    *(".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".wmv", ".asf", ".flv", ".3gp", ".3g2", ".ogv", ".f4v", ".mjpg", ".mjpeg", ".dav", ".dv", ".y4m"),
    *(".h264", ".264", ".avc", ".h265", ".265", ".hevc", ".m1v", ".m2v", ".m2t", ".vob", ".mxf", ".ivf"),
}
_NO_PROTOCOLS = {"protocol_whitelist": "none"}  # A playlist must not open other files or hosts.


def is_video(path: PathLike) -> bool:
    """Return whether `path` has a video suffix."""
    return Path(path).suffix.lower() in VIDEO_SUFFIXES


class LostFrames(NamedTuple):
    """The indices of requested frames that are missing because of damage."""

    indices: range

    def __str__(self) -> str:
        first, last = self.indices[0], self.indices[-1]
        return f"frame {first} is damaged" if first == last else f"frames {first} to {last} are damaged"


class VideoReader:
    """Reads the frames of a file, stream or camera, forward only.

    Parameters
    ----------
    source : Path, str or int
        A file's path, a stream's URL or a camera's index.
    name : str, optional
        The source's name in messages.
    reconnect_timeout : float, optional
        How many seconds a stream or camera may be unavailable, including at the start. By default it must be
        available at the start, and later outages may last `live.RECONNECT_TIMEOUT_SECONDS`.
    ca_file : path, optional
        Certificates to verify a TLS server against, in place of the system's trust store.

    Attributes
    ----------
    position : int
        The lowest frame index that can still be read.
    frame_rate : float
        Frames per second.
    declared_frame_count : int or None
        According to the source's header.
    """

    def __init__(
        self,
        source: Path | str | int,
        name: str | None = None,
        reconnect_timeout: float | None = None,
        ca_file: PathLike | None = None,
    ) -> None:
        self.name = name or str(source)
        self.position = 0
        self._decoder = _open_decoder(source, self.name, reconnect_timeout, ca_file)
        self._frames = self._decoder.iter_frames()
        self._latest_frame: DecodedFrame | None = None
        self.frame_rate = self._decoder.frame_rate
        self.declared_frame_count = self._decoder.declared_frame_count

    @property
    def frame_count(self) -> int:
        """The number of frames so far, which is the total once a read has reached the end."""
        return self._decoder.frame_count

    @property
    def start_time(self) -> float | None:
        """The time of frame 0 on a file's clock, in seconds, once a frame has been read. None for other sources."""
        return self._decoder.start_time if isinstance(self._decoder, FileDecoder) else None

    def read(self, indices: range) -> Iterator[DecodedFrame | LostFrames]:
        """Yield a `DecodedFrame` for each of the increasing `indices`, or `LostFrames` for a run of damaged ones.

        Raises
        ------
        DataError
            After the last frame, if the source ends prematurely.
        """
        while indices:
            frame = self._advance_to(indices[0])
            lost_indices = range(
                indices.start, min(frame.frame_index if frame else self.frame_count, indices.stop), indices.step
            )
            if lost_indices:
                indices = indices[len(lost_indices) :]
                yield LostFrames(lost_indices)
            elif frame:
                indices = indices[1:]
                yield frame
            else:
                return self._decoder.check_complete()

    def iter_frames(self, start: int = 0, stop: int | None = None, every: int = 1) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the frames of `range(start, stop, every)`, treating a lost frame as an error.

        Yields
        ------
        frame_index : int
        image : ndarray of uint8, shape (height, width, 3)
            BGR.

        Raises
        ------
        DataError
            If a requested frame is damaged, or the source ends prematurely.
        """
        for frame in self.read(range(start, sys.maxsize if stop is None else stop, every)):
            if isinstance(frame, LostFrames):
                raise DataError(f"{self.name}: {frame}")
            yield frame.frame_index, frame.get_image()

    def _advance_to(self, frame_index: int) -> DecodedFrame | None:
        """Return the first intact frame at or after `frame_index`, or None at the end."""
        self._decoder.requested_index = self.position = frame_index
        if self._latest_frame is None or self._latest_frame.frame_index < frame_index:
            self._latest_frame = next((frame for frame in self._frames if frame.frame_index >= frame_index), None)
        return self._latest_frame

    def close(self) -> None:
        """Stop decoding, and release the source."""
        self._frames.close()
        self._decoder.close()


@contextmanager
def open_video_file(path: Path) -> Iterator[InputContainer]:
    """Open the video at `path` for the duration of a `with` block. Raise DataError if it is not a video."""
    with closing(_open_file_container(path, str(path))) as container:
        yield container


def _open_file_container(path: Path, name: str) -> InputContainer:
    """Open `path` through a file object, because FFmpeg interprets "%d" and "rtsp:" in file names."""
    with ExitStack() as resources:
        file = resources.enter_context(path.open("rb"))
        container = InputContainer(file, f"{name}: not an image or video, or damaged", container_options=_NO_PROTOCOLS)
        container.resources.push(resources.pop_all())
    return container


def require_enabled_video(path: Path) -> None:
    """Raise DataError if every video track of `path` is disabled: a copy would show video that players hide."""
    with open_video_file(path) as container:
        if container.stream.index in container.disabled_streams:
            raise DataError(f"{path}: its video track (stream {container.stream.index}) is disabled; enable it first")


def has_video_stream(path: Path) -> bool:
    """Return whether the content of `path` is a video, regardless of its suffix."""
    with suppress(DataError, OSError), open_video_file(path) as container:
        return bool(container.codec.width)
    return False


def iter_keyframe_indices(path: Path) -> Iterator[int]:
    """Yield the frame indices of `path` at which decoding can start. Errors are left for its reader to report."""
    with suppress(DataError, OSError), closing(_open_decoder(path, str(path))) as decoder:
        if isinstance(decoder, FileDecoder):
            yield from decoder.iter_keyframe_indices()


def read_first_frame(path: Path) -> DecodedFrame | None:
    """Return the first intact frame of the video at `path`, or None if all are lost.

    Raises DataError if the file cannot be opened, or ends prematurely before an intact frame.
    """
    with closing(VideoReader(path)) as video:
        return next((frame for frame in video.read(range(sys.maxsize)) if isinstance(frame, DecodedFrame)), None)


def read_pixel_aspect(path: Path) -> float:
    """Return the pixel aspect ratio (width / height) of the first frame of `path`, or 1 if there is none."""
    first = read_first_frame(path)
    return first.pixel_aspect if first else 1.0


def read_frame_size(path: Path) -> tuple[int, int]:
    """Return the (width, height) of the upright first frame of `path`, without pixel aspect correction."""
    if (first := read_first_frame(path)) is None:
        raise DataError(f"{path}: contains no frame that can be decoded")
    height, width = first.get_image().shape[:2]
    return width, height


def _open_decoder(
    source: Path | str | int, name: str, reconnect_timeout: float | None = None, ca_file: PathLike | None = None
) -> Decoder:
    """Open the decoder that suits `source`: a camera index, a URL or a path."""
    if isinstance(source, int):
        return LiveDecoder(
            open_with_retry(reconnect_timeout, lambda: CameraConnection(source, name)),
            name,
            reconnect_timeout,
            datetime.now(UTC),
        )
    if isinstance(source, str):
        # Opening takes seconds, and the frames received meanwhile are kept.
        start_time, container = open_with_retry(
            reconnect_timeout, lambda: (datetime.now(UTC), open_stream(source, name, ca_file, probe_frame_rate=False))
        )
        if not is_finite_stream(container):
            return LiveDecoder(StreamConnection(container, source, name, ca_file), name, reconnect_timeout, start_time)
        container.close()
        return FileDecoder(lambda: open_stream(source, name, ca_file), name)
    if not source.is_file():
        raise DataError(f"{name}: no such file")
    if not is_video(source) and is_multipage_image(source):
        return MultipageDecoder(source)
    return FileDecoder(lambda: _open_file_container(source, name), name)
