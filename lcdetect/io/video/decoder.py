"""The decoding interface shared by files, streams and cameras, and the FFmpeg input container."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from datetime import datetime
from typing import Any, BinaryIO, NamedTuple, Protocol

import numpy as np

from lcdetect.core.errors import DataError
from lcdetect.io.images import MAX_PIXELS
from lcdetect.io.video.alpha import (
    WebmAlphaDecoder,
    composite_on_white,
    extract_alpha,
    has_alpha,
    may_have_unused_alpha,
)
from lcdetect.io.video.color import ColorConverter, ColorSpace
from lcdetect.io.video.cropping import CropMargins
from lcdetect.io.video.disabled_tracks import find_disabled_streams
from lcdetect.io.video.orientation import OrientationState
from lcdetect.io.video.planes import YuvPlanes

DEFAULT_FRAME_RATE = 25.0  # frames per second, for sources that declare none
_MAX_FRAME_RATE = 1000
_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg would render a text file as a video.


class AccessDeniedError(DataError):
    """A server rejected the user name or the password."""


class DecodedFrame(NamedTuple):
    """A decoded frame, whose conversion to BGR is deferred because most skipped frames never need it.

    Attributes
    ----------
    frame_index : int
        Zero-based. Frames that are lost to damage are counted.
    time : float
        In seconds since the first frame.
    get_image : callable
        Returns the upright BGR image, uint8 of shape (height, width, 3).
    pixel_aspect : float
        Pixel width divided by pixel height.
    color_space : ColorSpace
    planes : YuvPlanes or None
        The decoder's planes, if they need no cropping, rotation or compositing.
    capture_time : datetime or None
        For live sources, by this computer's clock.
    """

    frame_index: int
    time: float
    get_image: Callable[[], np.ndarray]
    pixel_aspect: float = 1.0
    color_space: ColorSpace = ColorSpace()
    planes: YuvPlanes | None = None
    capture_time: datetime | None = None


class Decoder(Protocol):
    """A sequential source of frames for `VideoReader`.

    Attributes
    ----------
    frame_rate : float
        Frames per second.
    declared_frame_count : int or None
        According to the source's header.
    requested_index : int
        Index of the next frame that `VideoReader` needs, which it sets. Earlier frames may be skipped.
    frame_count : int
        The number of frames so far, including lost ones. Final once `iter_frames` has ended.
    """

    frame_rate: float
    declared_frame_count: int | None
    requested_index: int
    frame_count: int

    def iter_frames(self) -> Generator[DecodedFrame, None, None]:
        """Yield frames in index order. A missing index at or after `requested_index` is a lost frame."""

    def check_complete(self) -> None:
        """Raise DataError if the source ended prematurely."""

    def close(self) -> None:
        """Release the source."""


def sanitize_frame_rate(frame_rate: Any) -> float:
    """Return `frame_rate` as a float, or `DEFAULT_FRAME_RATE` if it is missing or implausible."""
    return float(frame_rate) if frame_rate and 0 < frame_rate < _MAX_FRAME_RATE else DEFAULT_FRAME_RATE


class InputContainer:
    """A file or URL opened by FFmpeg, and its main video stream.

    Parameters
    ----------
    source : binary file or str
        An open file or a URL.
    error_message : str
        The message of any error. For a URL, the cause is appended.
    **options
        Passed to `av.open`.

    Attributes
    ----------
    av_container, stream, codec
        PyAV's container, the main video stream, and that stream's codec context.
    disabled_streams : set of int
        Indices of the audio and video streams that the container marks as disabled.
    frame_rate : float
        Frames per second.
    time_base : float
        Seconds per timestamp tick of `stream`.
    resources : ExitStack
        Closed by `close`, after the container.

    Raises
    ------
    DataError
        If `source` cannot be opened, has no video, or has frames larger than `MAX_PIXELS`.
    """

    def __init__(self, source: BinaryIO | str, error_message: str, **options: Any) -> None:
        import av  # after cv2: the other order is reported to hang cv2.imshow

        self.resources = ExitStack()  # closed after the container
        try:
            self.av_container: Any = av.open(source, **options)
        except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):  # `from None`: its text has the password.
            raise AccessDeniedError(f"{error_message}: the user or the password is refused") from None
        except (av.FFmpegError, OSError, ValueError) as error:
            cause = "timed out" if isinstance(error, av.ExitError) else getattr(error, "strerror", None)
            raise DataError(
                f"{error_message}: {cause}" if cause and isinstance(source, str) else error_message
            ) from None
        self.disabled_streams = find_disabled_streams(self.av_container, None if isinstance(source, str) else source)
        self.stream = self._select_video_stream()
        self.codec: Any = self.stream and self.stream.codec_context
        self.format_name: str = self.av_container.format.name
        if not self._is_video() or self.codec.width * self.codec.height > MAX_PIXELS:
            self.close()
            raise DataError(error_message)
        # Without "unaligned", FFmpeg keeps much of a left margin that the codec crops.
        self.codec.options = {"max_pixels": str(MAX_PIXELS), "flags": "+unaligned"}
        self.frame_rate = sanitize_frame_rate(self.stream.guessed_rate or self.stream.average_rate)
        self.time_base = float(self.stream.time_base)  # in seconds
        self._pixel_aspect = float(self.stream.sample_aspect_ratio or 1)
        self._crop_margins = CropMargins.from_stream(self.stream)
        self._orientation_state = OrientationState()
        self._converter = ColorConverter()
        self._alpha_decoder = WebmAlphaDecoder(self.codec.name) if self.codec.name in ("vp8", "vp9") else None

    def _select_video_stream(self) -> Any:
        """Return FFmpeg's best video stream, or the first enabled one if that is disabled or cover art.

        Falls back to the best stream if none qualifies. Returns None if there is no video stream.
        """
        from av.stream import Disposition

        best = self.av_container.streams.best("video")
        candidates = (
            stream
            for stream in (best, *self.av_container.streams.video)
            if stream
            and stream.index not in self.disabled_streams
            and not stream.disposition & Disposition.attached_pic
        )
        return next(candidates, best)

    def _is_video(self) -> bool:
        """Return whether the selected stream is a video, rather than cover art or rendered text."""
        from av.stream import Disposition

        if self.codec is None or self.format_name in _TEXT_FORMATS:
            return False
        return not self.stream.disposition & Disposition.attached_pic

    def has_flag(self, name: str) -> bool:
        """Return whether the format has the flag `name`: "ts_discont" (allows discontinuities) or "no_timestamps"."""
        import av

        return bool(self.av_container.format.flags & av.format.Flags[name].value)

    def decode_packet(self, packet: Any) -> list[Any] | None:
        """Return the frames that `packet` completes, or None if it is damaged. `packet=None` flushes the decoder."""
        import av

        with suppress(av.FFmpegError):
            frames = self.codec.decode(packet)
            if self._alpha_decoder:
                self._alpha_decoder.attach_alpha(packet, frames)
            return frames
        return None

    def wrap_frame(
        self, frame: Any, frame_index: int, time: float, uses_alpha: Callable[[], bool] = lambda: False
    ) -> DecodedFrame:
        """Wrap an FFmpeg frame in a `DecodedFrame`. Transparent pixels become white, as in still images.

        Call it for every decoded frame in order, because an orientation applies to subsequent frames too.

        Parameters
        ----------
        frame : av.VideoFrame
        frame_index : int
        time : float
            In seconds since the first frame.
        uses_alpha : callable
            Returns whether any frame of the video has a nonzero alpha. Called only for a frame whose alpha is 0
            throughout, which is either erased or has an unused alpha channel.
        """
        orientation, color_space = self._orientation_state.update(frame), ColorSpace.from_frame(frame)
        pixel_aspect = 1 / self._pixel_aspect if orientation.is_transposed else self._pixel_aspect

        def get_image() -> np.ndarray:
            bgr = self._converter.to_bgr(frame, color_space)
            if has_alpha(frame):
                alpha = extract_alpha(frame)
                if alpha.any() or not may_have_unused_alpha(frame) or uses_alpha():
                    bgr = composite_on_white(bgr, alpha)
            return orientation.orient_image(self._crop_margins.crop_image(bgr))

        can_use_planes = (
            not (any(orientation) or any(self._crop_margins))
            and YuvPlanes.supports_frame(frame)
            and frame.opaque is None
        )
        return DecodedFrame(
            frame_index,
            time,
            get_image,
            pixel_aspect,
            color_space,
            YuvPlanes(frame, get_image) if can_use_planes else None,
        )

    def close(self) -> None:
        """Close the container, and then `resources`."""
        with self.resources:
            self.av_container.close()
