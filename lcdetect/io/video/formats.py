"""The output video formats: H.264, which browsers play, and Motion JPEG in AVI."""

import os
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from lcdetect.core.files import PathLike

_FAST_START_OPTIONS = {"movflags": "+faststart"}  # Lets a browser start playback during the download.


class EncoderConfig(NamedTuple):
    """FFmpeg's encoder name, pixel format and encoder options."""

    codec: str
    pixel_format: str
    options: dict[str, str]


class VideoFormat(NamedTuple):
    """An output container format and its video encoder.

    Attributes
    ----------
    muxer : str
        FFmpeg's name for the format.
    encoder : EncoderConfig
    audio_codecs : tuple of str
        Glob patterns of the codecs that players support in it. FFmpeg would mux more.
    options : dict
        Muxer options.
    has_timestamps : bool
        False for AVI, which has only fixed-duration frame slots.
    has_default_flags : bool
        Whether it can mark the default audio track.
    """

    muxer: str
    encoder: EncoderConfig
    audio_codecs: tuple[str, ...]
    options: dict[str, str]
    has_timestamps: bool = True
    has_default_flags: bool = True

    def supports_audio_codec(self, audio_codec: str) -> bool:
        """Return whether a track in `audio_codec` can be copied without transcoding."""
        return any(fnmatch(audio_codec, pattern) for pattern in self.audio_codecs)


_H264 = EncoderConfig("libx264", "yuv420p", {"crf": "20", "preset": "veryfast"})
_MOTION_JPEG = EncoderConfig("mjpeg", "yuvj420p", {"qmax": "4"})
VIDEO_FORMATS = {
    ".mp4": VideoFormat("mp4", _H264, ("aac", "mp3", "ac3", "eac3", "alac", "flac", "opus"), _FAST_START_OPTIONS),
    ".m4v": VideoFormat("ipod", _H264, ("aac", "ac3", "alac"), _FAST_START_OPTIONS),
    ".mov": VideoFormat("mov", _H264, ("aac", "ac3", "eac3", "alac", "pcm_*"), _FAST_START_OPTIONS),
    ".mkv": VideoFormat("matroska", _H264, ("?*",), {}),
    ".avi": VideoFormat(
        "avi", _MOTION_JPEG, ("mp2", "mp3", "pcm_*"), {}, has_timestamps=False, has_default_flags=False
    ),
}


def get_video_format(path: PathLike) -> VideoFormat:
    """Return the format for the suffix of `path`, which must be in `VIDEO_FORMATS`."""
    return VIDEO_FORMATS[Path(path).suffix.lower()]


def open_null_container(video_format: VideoFormat) -> Any:
    """Open an output container that validates streams as `video_format` does, but discards its data."""
    import av

    return av.open(f"file:{os.devnull}", "w", format=video_format.muxer)
