"""Orienting video frames by their display matrix, as the ffmpeg command does."""

import math
import struct
from typing import Any, NamedTuple

import cv2
import numpy as np

_RIGHT_ANGLE_TOLERANCE_DEGREES = 1
_FLIP_CODES = {(True, False): 1, (False, True): 0, (True, True): -1}


class Orientation(NamedTuple):
    """The transforms from a stored frame to the displayed one, applied in field order.

    Attributes
    ----------
    is_transposed, is_mirrored, is_upside_down : bool
        Transposition, horizontal flip and vertical flip.
    rotation_degrees : float
        Clockwise, for angles that are not a multiple of 90. The corners are cropped.
    """

    is_transposed: bool = False
    is_mirrored: bool = False
    is_upside_down: bool = False
    rotation_degrees: float = 0.0

    @classmethod
    def from_frame(cls, frame: Any) -> "Orientation | None":
        """Return the orientation in the display matrix of `frame`, or None if it has no matrix."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return None
        a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))  # x, y is displayed at a x + c y, b x + d y.
        if a * d == b * c:  # Some recorders leave it at zero.
            return cls()
        degrees = round(math.degrees(math.atan2(b / math.hypot(b, d), a / math.hypot(a, c))))
        if abs(degrees - 90 * round(degrees / 90)) > _RIGHT_ANGLE_TOLERANCE_DEGREES:
            return cls(rotation_degrees=degrees)
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def orient_image(self, stored_image: np.ndarray) -> np.ndarray:
        """Return `stored_image`, of shape (height, width, channels), as displayed, in a contiguous array."""
        image = cv2.transpose(stored_image) if self.is_transposed else stored_image
        if self.is_mirrored or self.is_upside_down:
            image = cv2.flip(image, _FLIP_CODES[self.is_mirrored, self.is_upside_down])
        if self.rotation_degrees:
            height, width = image.shape[:2]
            rotation_matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), -self.rotation_degrees, 1)
            image = cv2.warpAffine(image, rotation_matrix, (width, height))
        return np.ascontiguousarray(image)


class OrientationState:
    """Tracks the current orientation: a codec signals it on one frame, and it applies to those that follow.

    A keyframe without one reverts to the first frame's, so that the result does not depend on where decoding
    restarts.
    """

    def __init__(self) -> None:
        self._first: Orientation | None = None
        self._latest: Orientation | None = None

    def update(self, frame: Any) -> Orientation:
        """Update the state with the next decoded `frame`, and return that frame's orientation."""
        self._latest = (
            Orientation.from_frame(frame) or (self._first if frame.key_frame else self._latest) or Orientation()
        )
        self._first = self._first or self._latest
        return self._latest
