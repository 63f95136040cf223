"""Format-independent labeled images, pixel loading, and frame range selection."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np

from lcdetect.core.errors import DataError, UsageError
from lcdetect.io.images import read_image, to_gray
from lcdetect.io.video.reading import VideoReader

_WIDER_HEAVY_OCCLUSION = 2  # value of the occlusion flag


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """One image or video frame, and its N labels.

    Attributes
    ----------
    path : Path
        An image, or a video if `frame` is set.
    frame : int or None
        Zero-based frame index in the video.
    boxes : ndarray of shape (N, 4)
        (x, y, w, h) in pixels, after EXIF orientation.
    ignore : ndarray of shape (N,), bool
        Labels that count as neither false negatives nor, if detected, false positives.
    origin : str
        "file:line", for error messages.
    attributes : dict of str to ndarray of shape (N,)
        Per-label values, such as WIDER's "blur".
    sequence_index : int or None
        The frame index in the labels, if `path` belongs to an image sequence.
    image_id : str or None
        COCO image ID.
    classes : ndarray of shape (N,) or None
        Lower-case class names, if the labels have any.
    """

    path: Path
    frame: int | None = None
    boxes: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    ignore: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    origin: str = ""
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    sequence_index: int | None = None
    image_id: str | None = None
    classes: np.ndarray | None = None

    @property
    def has_points(self) -> bool:
        """Whether the labels are points, each stored as the center of a 1x1 box."""
        return "point" in self.attributes

    @property
    def ignore_in_training(self) -> np.ndarray:
        """Boolean mask of shape (N,) of the ignored and the heavily occluded labels."""
        return self.ignore | (self.attributes.get("occlusion", np.zeros(len(self.boxes))) >= _WIDER_HEAVY_OCCLUSION)

    @property
    def name(self) -> str:
        """The file name and, for a video, the frame index."""
        return self.path.name if self.frame is None else f"{self.path.name}, frame {self.frame}"


def count_labels(images: Iterable[LabelledImage]) -> int:
    """Count the labels in `images` that are not ignored."""
    return sum(int((~image.ignore).sum()) for image in images)


def iter_with_pixels(
    images: Iterable[LabelledImage], color: bool = False
) -> Iterator[tuple[LabelledImage, np.ndarray]]:
    """Yield each labeled image with its decoded pixels.

    Parameters
    ----------
    images : iterable of LabelledImage
        Consecutive frames of one video are sorted by index and decoded in one pass.
    color : bool
        Whether to decode to BGR instead of grayscale.

    Yields
    ------
    image : LabelledImage
        An element of `images`.
    pixels : ndarray of shape (H, W) or (H, W, 3), uint8
        Its pixels.
    """
    for (path, is_still), group in groupby(images, lambda image: (image.path, image.frame is None)):
        if is_still:
            yield from ((image, read_image(path, color)) for image in group)
            continue
        with closing(VideoReader(path)) as video:
            for image in sorted(group, key=lambda image: image.frame or 0):
                frame_index = image.frame or 0
                decoded = next(video.iter_frames(frame_index, frame_index + 1), None)
                if decoded is None:
                    raise DataError(
                        f"{image.origin}: frame {frame_index} is beyond the {video.frame_count} frames of {path}"
                    )
                yield image, decoded[1] if color else to_gray(decoded[1])


@dataclass(frozen=True)
class FrameRange:
    """The zero-based frame indices `range(start, stop, every)`; `stop=None` means no upper bound."""

    start: int = 0
    stop: int | None = None
    every: int = 1

    def __post_init__(self) -> None:
        if self.start < 0 or self.every < 1:
            raise UsageError(f"--start ({self.start}) must be at least 0, and --every ({self.every}) at least 1")
        if self.stop is not None and self.stop <= self.start:
            raise UsageError(f"--stop ({self.stop}) must be above --start ({self.start})")

    @property
    def indices(self) -> range:
        """The selected frame indices."""
        return range(self.start, sys.maxsize if self.stop is None else self.stop, self.every)

    def count_frames(self, total_frames: int) -> int:
        """Count the selected frames in a video of `total_frames` frames."""
        return len(range(self.start, min(total_frames, self.indices.stop), self.every))

    def select_images(self, images: Sequence[LabelledImage]) -> list[LabelledImage]:
        """Return the `images` whose frame index is in this range. One without a frame index uses its list index."""
        selected = []
        for position, image in enumerate(images):
            frame_index = image.sequence_index if image.frame is None else image.frame
            if (position if frame_index is None else frame_index) in self.indices:
                selected.append(image)
        return selected
