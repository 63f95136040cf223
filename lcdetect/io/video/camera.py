"""Capture frames from a local camera with OpenCV."""

from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np

from lcdetect.core.errors import DataError
from lcdetect.io.video import live
from lcdetect.io.video.background_reader import BackgroundReader
from lcdetect.io.video.clock import LiveClock
from lcdetect.io.video.decoder import DecodedFrame, sanitize_frame_rate

_MAX_QUEUED_FRAMES = 8


class CameraConnection:
    """A `live.Connection` to the camera with OpenCV's device `index`, called `name` in messages.

    Raises
    ------
    DataError
        If the camera cannot be opened.
    """

    is_last = False

    def __init__(self, index: int, name: str) -> None:
        self._index = index
        self._name = name
        capture = cv2.VideoCapture(index)
        if not capture.isOpened():
            raise DataError(f"{name}: cannot open it")
        self.frame_rate = sanitize_frame_rate(capture.get(cv2.CAP_PROP_FPS))
        self._reader = BackgroundReader(_iter_images(capture), _MAX_QUEUED_FRAMES)

    def iter_frames(self, clock: LiveClock) -> Iterator[DecodedFrame]:
        """Yield frames, timed on `clock` by their arrival, until the camera fails or stalls.

        Every `frame_index` is 0, since `LiveDecoder` assigns the indices.
        """
        for arrival_time, image in self._reader.iter_items(live.STALL_TIMEOUT_SECONDS):
            yield DecodedFrame(0, clock.compute_time(None, arrival_time, self.frame_rate), partial(np.asarray, image))

    def reconnect(self) -> "CameraConnection":
        """Open the same camera again."""
        return CameraConnection(self._index, self._name)

    def close(self) -> None:
        """Stop the reader thread, which releases the camera."""
        self._reader.close()


def _iter_images(capture: Any) -> Generator[np.ndarray, None, None]:
    """Yield the BGR images of the `cv2.VideoCapture` until a read fails. Release `capture` on exit."""
    try:
        while (image := capture.read()[1]) is not None:
            yield image
    finally:
        capture.release()
