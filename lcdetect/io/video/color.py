"""Color space conversion between decoded frames and BGR.

As in the ffmpeg command, a frame is converted to BGR with its own matrix and range, and keeps its primaries and
transfer function. A copy is converted back with the same matrix and carries the same tags, so that every player
displays it like the source.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

# The codes of ITU-T H.273.
_BT_709 = 1
_UNSPECIFIED = 2
_BT_601 = 5
_BT_2020 = 9
_BT_2020_CONSTANT_LUMINANCE = 10
_CONVERTIBLE_MATRICES = {_BT_709, _UNSPECIFIED, 4, _BT_601, 6, 7, _BT_2020}
_RESERVED_CODES = (0, 3)
_WIDE_PRIMARIES = {_BT_2020, 11, 12}  # 11 and 12 are DCI-P3 and Display P3.
_HDR_TRANSFERS = {16, 18}  # PQ and HLG
_LIMITED_RANGE = 1
_FULL_RANGE = 2


class ColorSpace(NamedTuple):
    """The ITU-T H.273 codes for matrix coefficients, color primaries and transfer function.

    The default is for still images. It specifies a matrix, since players otherwise guess one from the frame size.
    """

    matrix: int = _BT_601
    primaries: int = _UNSPECIFIED
    transfer: int = _UNSPECIFIED

    @classmethod
    def from_frame(cls, frame: Any) -> "ColorSpace":
        """Return the color space of a decoded `frame`, with BT.601 for RGB and for unsupported matrices."""
        matrix = _BT_2020 if frame.colorspace == _BT_2020_CONSTANT_LUMINANCE else frame.colorspace
        if matrix not in _CONVERTIBLE_MATRICES or frame.format.is_rgb or frame.format.has_palette:
            matrix = _BT_601
        tags = (_UNSPECIFIED if tag in _RESERVED_CODES else tag for tag in (frame.color_primaries, frame.color_trc))
        return cls(matrix, *tags)


class ColorConverter:
    """Converts between FFmpeg frames and BGR, reusing FFmpeg's conversion tables across frames."""

    def __init__(self) -> None:
        from av.video.reformatter import Interpolation, VideoReformatter

        self._reformatter = VideoReformatter()
        self._lock = threading.Lock()  # A frame is converted by the first thread that needs its image.
        self._tone_mapper = VideoReformatter()
        # The default fast rounding would darken every copy slightly.
        self._output_interpolation = Interpolation.BILINEAR | Interpolation.ACCURATE_RND
        self._high_depth_interpolation = Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INT

    def to_bgr(self, frame: Any, color_space: ColorSpace) -> np.ndarray:
        """Return the av.VideoFrame `frame` as a BGR image, uint8 of shape (height, width, 3).

        An unsupported matrix in `frame.colorspace` is overwritten with `color_space.matrix`.
        """
        if frame.colorspace not in _CONVERTIBLE_MATRICES and not frame.format.is_rgb:
            frame.colorspace = color_space.matrix
        interpolation = self._high_depth_interpolation if frame.format.components[0].bits > 8 else None
        with self._lock:
            return self._reformatter.reformat(
                frame, format="bgr24", interpolation=interpolation, threads=1
            ).to_ndarray()

    def to_av_frame(self, bgr: Any, color_space: ColorSpace, codec: Any) -> Any:
        """Return `bgr` as an av.VideoFrame in the pixel format, matrix and range of the encoder `codec`.

        Parameters
        ----------
        bgr : ndarray of uint8, shape (height, width, 3)
        color_space : ColorSpace
            Of `bgr`. For JPEG, HDR and wide-gamut colors are mapped to BT.709.
        codec : av.VideoCodecContext
            An encoder that `set_color_tags` has configured.
        """
        import av

        frame = av.VideoFrame.from_ndarray(bgr, format="bgr24")
        if _is_jpeg(codec) and (color_space.primaries in _WIDE_PRIMARIES or color_space.transfer in _HDR_TRANSFERS):
            frame.color_primaries, frame.color_trc = color_space.primaries, color_space.transfer
            frame = self._tone_mapper.reformat(frame, dst_color_primaries=_BT_709, dst_color_trc=_BT_709, threads=1)
        return self._reformatter.reformat(
            frame,
            format=codec.pix_fmt,
            dst_colorspace=_BT_601 if codec.colorspace in (_UNSPECIFIED, 6) else codec.colorspace,
            dst_color_range=codec.color_range,
            interpolation=self._output_interpolation,
            threads=1,
        )


def set_color_tags(codec: Any, color_space: ColorSpace) -> None:
    """Tag the encoder `codec` with `color_space`. JPEG cannot store tags, so its pixels are converted instead."""
    codec.colorspace, codec.color_primaries, codec.color_trc = ColorSpace() if _is_jpeg(codec) else color_space
    codec.color_range = _FULL_RANGE if _is_jpeg(codec) else _LIMITED_RANGE


def _is_jpeg(codec: Any) -> bool:
    return bool(codec.name == "mjpeg")
