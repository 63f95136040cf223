"""Access to a decoded frame's YUV planes. Most frames of a fixed camera are unchanged, and never need BGR."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

_PIXEL_FORMATS = ("yuv420p", "yuvj420p")


class YuvPlanes:
    """A YUV 4:2:0 frame: 8-bit luma, and two chroma planes of half its width and height.

    Parameters
    ----------
    frame : av.VideoFrame
        Must satisfy `supports_frame`.
    convert_to_bgr : callable
        Returns the frame's BGR image.
    """

    def __init__(self, frame: Any, convert_to_bgr: Callable[[], np.ndarray]) -> None:
        self.shape = frame.height, frame.width, 3  # as in BGR
        self._frame = frame
        self._convert_to_bgr = convert_to_bgr
        self._bgr: np.ndarray | None = None

    @staticmethod
    def supports_frame(frame: Any) -> bool:
        """Return whether `frame` is 8-bit YUV 4:2:0, and at least 2x2 pixels."""
        return frame.format.name in _PIXEL_FORMATS and min(frame.width, frame.height) > 1

    @cached_property
    def plane_arrays(self) -> list[np.ndarray]:
        """The Y, U and V planes, as read-only uint8 views of the decoder's memory. Rows may include padding."""
        return [
            np.ndarray((plane.height, plane.line_size), np.uint8, memoryview(plane).toreadonly())
            for plane in self._frame.planes
        ]

    def to_bgr(self) -> np.ndarray:
        """Return the BGR image, uint8 of shape (height, width, 3). It is converted once and cached."""
        if self._bgr is None:
            self._bgr = self._convert_to_bgr()
        return self._bgr


Pixels = np.ndarray | YuvPlanes


def to_array(pixels: Pixels) -> np.ndarray:
    """Return `pixels` as an array, converting `YuvPlanes` to BGR."""
    return pixels.to_bgr() if isinstance(pixels, YuvPlanes) else pixels
