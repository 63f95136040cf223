"""Alpha decoding and compositing for video. Editors keep the colors of erased pixels, which must not reappear."""

from typing import Any

import cv2
import numpy as np

_OPAQUE = 255
_BLOCK_ADDITIONAL = "matroska_block_additional"
_ALPHA_BLOCK_ID = (1).to_bytes(8, "big")


class WebmAlphaDecoder:
    """Decodes the alpha of VP8 and VP9, a second bitstream in the packets' side data that FFmpeg's decoders ignore."""

    def __init__(self, codec_name: str) -> None:
        import av

        self._codec: Any = av.CodecContext.create(codec_name, "r")

    def attach_alpha(self, packet: Any, frames: list[Any]) -> None:
        """Store the alpha of `packet`, a uint8 array of shape (height, width), in `opaque` of its decoded `frames`.

        Raises `av.FFmpegError` if the alpha bitstream is damaged.
        """
        import av

        if packet is None or not packet.has_sidedata(_BLOCK_ADDITIONAL):
            return
        block = bytes(packet.get_sidedata(_BLOCK_ADDITIONAL))
        if block.startswith(_ALPHA_BLOCK_ID):
            alpha_frames = self._codec.decode(av.Packet(block.removeprefix(_ALPHA_BLOCK_ID)))
            for frame, alpha_frame in zip(frames, alpha_frames, strict=False):  # These codecs have no frame delay.
                luma = alpha_frame.planes[0]
                rows = np.ndarray((luma.height, luma.line_size), np.uint8, memoryview(luma))
                frame.opaque = cv2.resize(rows[:, : luma.width], (frame.width, frame.height))


def has_alpha(frame: Any) -> bool:
    """Return whether the decoded `frame` has an alpha plane, or a palette, which can hold transparent colors."""
    pixel_format = frame.format
    if frame.opaque is not None or pixel_format.has_palette:
        return True
    return any(component.is_alpha for component in pixel_format.components)


def extract_alpha(frame: Any) -> np.ndarray:
    """Return the alpha of a `frame` that `has_alpha`, as a uint8 array of shape (height, width)."""
    from av.video.reformatter import VideoReformatter

    if frame.opaque is not None:
        return frame.opaque
    return VideoReformatter().reformat(frame, format="bgra", threads=1).to_ndarray()[..., 3]


def may_have_unused_alpha(frame: Any) -> bool:
    """Return whether `frame` is packed RGB, whose alpha byte may be unused: screen recorders leave it at 0."""
    return bool(frame.format.is_rgb and not frame.format.is_planar and not frame.format.has_palette)


def composite_on_white(bgr: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return `bgr`, uint8 of shape (height, width, 3), blended over white by `alpha`, uint8 of (height, width)."""
    return cv2.bitwise_not(cv2.multiply(cv2.bitwise_not(bgr), cv2.merge([alpha] * 3), scale=1 / _OPAQUE))
