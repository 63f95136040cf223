"""The review's thumbnails. They can show a missed face, so a job stores their geometry and renders them at its end."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers, compute_intersection_matrix
from lcdetect.io.drawing import WINDOW_COLOR, draw_box, to_bgr
from lcdetect.io.labels.images import FrameRange
from lcdetect.jobs.frames import Frame, FrameReader
from lcdetect.jobs.sources import Pictures, Recording
from lcdetect.redaction.hiding import hidden

TILE = (208, 156)
_VIEW = 6  # sides of the box, from top to bottom
_BOX_ROW = 0.35  # of the tile's height; the clothes below tell who it is
_ALIASING_ZOOM = 0.35
_QUALITY = (cv2.IMWRITE_JPEG_QUALITY, 70)
_PLACEHOLDER_LEVEL = 128


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """A reference to a crop of a redacted frame. Boxes are x, y, width and height, in the frame's pixels."""

    file_name: str  # of the input
    is_video: bool
    frame_index: int  # 0 for an image
    frame_size: tuple[int, int]
    box: np.ndarray | None  # shape (4,): the subject, or None for the whole frame
    redaction_boxes: np.ndarray  # shape (N, 4): those that overlap the crop

    @classmethod
    def from_frame(cls, frame: Frame, box: np.ndarray | None) -> "Thumbnail":
        """Describe the crop around `box` in `frame`, which has its covers."""
        assert frame.covers is not None
        crop_box, _ = _compute_crop(frame.size, box)
        overlaps_crop = compute_intersection_matrix(crop_box[None].astype(float), frame.covers.boxes)[0] > 0
        is_video = frame.time is not None
        frame_index = frame.number if is_video else 0
        return cls(frame.name, is_video, frame_index, frame.size, box, frame.covers.boxes[overlaps_crop])


def render_thumbnails(thumbnails: Iterable[Thumbnail]) -> Iterator[tuple[Thumbnail, np.ndarray]]:
    """Read each frame that `thumbnails` refer to once, and render them.

    Yields
    ------
    thumbnail : Thumbnail
    jpeg : ndarray of uint8
        The encoded crop, at most `TILE` in size. It is plain grey if the input can no longer be read.
    """
    ordered = sorted(thumbnails, key=lambda thumbnail: (thumbnail.file_name, thumbnail.frame_index))
    for (name, is_video), of_file in groupby(ordered, lambda thumbnail: (thumbnail.file_name, thumbnail.is_video)):
        source = Recording(Path(name), name) if is_video else Pictures((Path(name),), are_frames=False)
        with closing(FrameReader(source, FrameRange(), in_colour=True)) as reader:
            for frame_index, of_frame in groupby(of_file, lambda thumbnail: thumbnail.frame_index):
                frame = next(reader.frames(frame_index, frame_index + 1), None)
                for thumbnail in of_frame:
                    tile = _draw_tile(thumbnail, frame.picture if frame else None)
                    yield thumbnail, cv2.imencode(".jpg", tile, _QUALITY)[1]


def _compute_crop(frame_size: tuple[int, int], box: np.ndarray | None) -> tuple[np.ndarray, float]:
    """Return the integer box of the crop around `box`, and the scale from the frame to the tile."""
    size = np.array(frame_size)
    zoom = min(TILE / size)
    corner = np.zeros(2)
    if box is not None:
        zoom = max(zoom, TILE[1] / (_VIEW * float(compute_box_sizes(box[None])[0])))
        corner = compute_centers(box[None])[0] - np.multiply(TILE, (0.5, _BOX_ROW)) / zoom
    extent = np.minimum(np.ceil(np.divide(TILE, zoom)), size).astype(int)
    return np.append(corner.clip(0, size - extent).astype(int), extent), zoom


def _draw_tile(thumbnail: Thumbnail, image: np.ndarray | None) -> np.ndarray:
    if image is None or image.shape[1::-1] != thumbnail.frame_size:
        return np.full((*TILE[::-1], 3), _PLACEHOLDER_LEVEL, np.uint8)
    crop_box, zoom = _compute_crop(thumbnail.frame_size, thumbnail.box)
    left, top, crop_width, crop_height = crop_box.tolist()
    offset = (left, top, 0, 0)
    crop = hidden(image[top : top + crop_height, left : left + crop_width], thumbnail.redaction_boxes - offset)
    width, height = np.rint(crop_box[2:] * zoom).clip(1, TILE).astype(int).tolist()
    if zoom < _ALIASING_ZOOM:  # From twice the size, the last step averages whole pixels, and that is quick.
        crop = cv2.resize(crop, (2 * width, 2 * height))
    tile = to_bgr(cv2.resize(crop, (width, height)))
    if thumbnail.box is not None:
        draw_box(tile, zoom * (thumbnail.box - offset), WINDOW_COLOR, 2)
    return tile
