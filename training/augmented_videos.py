"""Video augmentation: mirrored, downscaled, grayscale and darkened copies of the real videos.

The real videos alone come from too few cameras to fit the tracker's weights reliably.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from cameras import BOX_COLUMNS, Camera
from synthetic_rooms import DIRECTORY_NAME, write_video

from lcdetect.io.drawing import to_bgr
from lcdetect.io.images import rescale_image, to_gray
from lcdetect.io.labels.images import FrameRange
from lcdetect.jobs.frames import FrameReader
from lcdetect.jobs.sources import find_sources

_ROOM_WEIGHT = 0.25  # Sample weight of each of the four copies of a room.
_CRF = 22  # H.264 constant rate factor


class VideoAugmentation(NamedTuple):
    """A transform applied to every frame. `name` is part of the file name, and `gain` multiplies the brightness."""

    name: str
    scale: float = 1.0
    is_mirrored: bool = False
    gain: float = 1.0
    is_grayscale: bool = False

    def transform_image(self, image: np.ndarray) -> np.ndarray:
        """Return an augmented copy of the BGR uint8 `image`."""
        image = cv2.convertScaleAbs(rescale_image(image, self.scale), alpha=self.gain)
        image = to_bgr(to_gray(image)) if self.is_grayscale else image
        cropped = image[: image.shape[0] & ~1, : image.shape[1] & ~1]  # H.264 needs even dimensions.
        return cv2.flip(cropped, 1) if self.is_mirrored else cropped.copy()

    def transform_labels(self, rows: np.ndarray, width: int) -> np.ndarray:
        """Return a copy of the people.csv `rows` for the augmented video, whose frames are `width` pixels wide."""
        rows = rows.copy()
        boxes = rows[:, BOX_COLUMNS]
        boxes *= self.scale
        if self.is_mirrored:
            boxes[:, 0] = width - boxes[:, 0] - boxes[:, 2]
        return rows


_MIRRORED = VideoAugmentation("mirrored", is_mirrored=True)
_ROOM_AUGMENTATIONS = (
    _MIRRORED,
    VideoAugmentation("shrunk", 0.6),
    VideoAugmentation("grey", is_grayscale=True),
    VideoAugmentation("dim", 0.8, True, 0.5),
)


def create_augmented_videos(camera: Camera, data_directory: Path) -> Iterator[Camera]:
    """Yield a Camera for each augmented copy of the video of `camera`.

    A video in rooms/ gets four copies, a synthetic room none, and any other video a mirrored one. The copies are
    cached in `data_directory`/altered-copies.
    """
    if camera.video_path.parent.name == DIRECTORY_NAME:
        return
    is_room = camera.video_path.parent.name == "rooms"
    (source,), _ = find_sources(camera.video_path, as_frames=True)
    for augmentation in _ROOM_AUGMENTATIONS if is_room else (_MIRRORED,):
        video_path = data_directory / "altered-copies" / f"{camera.name}-{augmentation.name}.mp4"
        with closing(FrameReader(source, FrameRange(), in_colour=True)) as reader:
            first_frame: Any = next(reader.frames(0, 1))
            width, height = augmentation.transform_image(first_frame.picture).shape[1::-1]
            if not video_path.exists():
                frames: Any = reader.frames(0, camera.stop_frame)
                images = (augmentation.transform_image(frame.picture) for frame in frames)
                write_video(video_path, images, (width, height), camera.fps or first_frame.rate, _CRF)
        weight = _ROOM_WEIGHT if is_room else 1
        yield camera._replace(
            name=video_path.stem,
            video_path=video_path,
            ground_truth=augmentation.transform_labels(camera.ground_truth, width),
            weight=weight,
        )
