"""Merge the entries of one image or frame into a `LabelledImage` with boxes in pixel coordinates."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.boxes import EXIF_TRANSPOSED, orient_boxes
from lcdetect.core.errors import DataError
from lcdetect.io.images import read_size_and_orientation
from lcdetect.io.labels.entries import Annotation, ImageEntry
from lcdetect.io.labels.images import LabelledImage
from lcdetect.io.labels.label_set import DUPLICATE_REASON
from lcdetect.io.video.reading import is_video

_MAX_ASPECT_RATIO_ERROR = 0.02


class ImageLocation(NamedTuple):
    """The file, and the frame, to which an entry refers.

    Attributes
    ----------
    path : Path
        An image or video file.
    frame_index : int or None
        Zero-based frame index, if `path` is a video.
    sequence_index : int or None
        Frame index, if `path` belongs to an image sequence.
    """

    path: Path
    frame_index: int | None = None
    sequence_index: int | None = None


def deduplicate_annotations(
    location: ImageLocation, entries: Sequence[ImageEntry], skipped_counts: Counter[str]
) -> list[Annotation]:
    """Return the annotations of `entries` without duplicates and zero-size boxes.

    In a frame, equal boxes with different track IDs are kept, since one person may pass another. In a still image, an
    ID only numbers the rows. Equal points are always kept, as published crowd counts include them.

    Parameters
    ----------
    location : ImageLocation
        The image or frame that all `entries` describe.
    entries : sequence of ImageEntry
        The entries to merge.
    skipped_counts : Counter
        Dropped annotations by reason; updated in place.
    """
    is_frame = location.frame_index is not None or location.sequence_index is not None
    unique_annotations: dict[tuple[Any, ...], Annotation] = {}
    for row_index, annotation in enumerate(annotation for entry in entries for annotation in entry.annotations):
        identity = row_index if "point" in annotation.attributes else is_frame and annotation.attributes.get("id")
        key = *annotation.box, annotation.label.casefold(), annotation.ignore, identity
        if min(annotation.box[2:]) <= 0:
            skipped_counts["of zero size"] += 1
        elif unique_annotations.setdefault(key, annotation) is not annotation:
            skipped_counts[DUPLICATE_REASON] += 1
    return list(unique_annotations.values())


def build_labeled_image(
    location: ImageLocation,
    first_entry: ImageEntry,
    annotations: list[Annotation],
    require_image: bool,
    get_frame_size: Callable[[Path], tuple[int, int]],
) -> LabelledImage:
    """Convert `annotations` to arrays in the image's pixel coordinates, after EXIF orientation.

    Parameters
    ----------
    location : ImageLocation
        The image or frame.
    first_entry : ImageEntry
        Supplies the origin, the image ID, and the coordinate system of the boxes.
    annotations : list of Annotation
        The annotations. A missing attribute becomes 0.
    require_image : bool
        If False, pixel boxes of a missing image are used without rescaling.
    get_frame_size : callable
        Returns the (width, height) of a video.

    Returns
    -------
    LabelledImage
        With float64 boxes of shape (N, 4), as (x, y, w, h).
    """
    image_path = location.path

    def read_geometry() -> tuple[tuple[int, int], int]:
        """Return the upright (width, height) and the EXIF orientation, which is 1 for a video."""
        return (
            read_size_and_orientation(image_path) if location.frame_index is None else (get_frame_size(image_path), 1)
        )

    boxes = np.array([annotation.box for annotation in annotations], np.float64).reshape(-1, 4)
    is_readable = require_image or (image_path.is_file() and (location.frame_index is None or is_video(image_path)))
    if first_entry.is_normalized:
        boxes *= np.tile(read_geometry()[0], 2)
    elif first_entry.image_size and min(first_entry.image_size) > 0 and is_readable:
        boxes = _fit_boxes_to_image(boxes, first_entry.image_size, image_path, *read_geometry())
    attribute_names = {name for annotation in annotations for name in annotation.attributes}
    attributes = {
        name: np.array([annotation.attributes.get(name, 0.0) for annotation in annotations]) for name in attribute_names
    }
    ignore = np.array([annotation.ignore for annotation in annotations], bool)
    classes = (
        np.array([annotation.label.casefold() for annotation in annotations])
        if any(annotation.label for annotation in annotations)
        else None
    )
    return LabelledImage(
        image_path,
        location.frame_index,
        boxes,
        ignore,
        first_entry.origin,
        attributes,
        location.sequence_index,
        first_entry.image_id,
        classes,
    )


def _fit_boxes_to_image(
    boxes: np.ndarray,
    declared_size: tuple[float, float],
    image_path: Path,
    actual_size: tuple[int, int],
    orientation: int,
) -> np.ndarray:
    """Map the (N, 4) `boxes`, as (x, y, w, h), from the labels' `declared_size` to the image's `actual_size`.

    Sizes are (width, height). Boxes are reoriented if the labeling tool ignored the EXIF `orientation`, and otherwise
    rescaled. DataError is raised if the aspect ratios differ by more than 2%.
    """
    if declared_size == actual_size:
        return boxes
    if orientation in EXIF_TRANSPOSED and declared_size == actual_size[::-1]:
        return orient_boxes(boxes, actual_size[::-1], orientation)
    scale_x, scale_y = np.divide(actual_size, declared_size)
    if abs(scale_x / scale_y - 1) > _MAX_ASPECT_RATIO_ERROR:
        raise DataError(
            f"the labels state an image size of {declared_size[0]:g}x{declared_size[1]:g} pixels, "
            f"but {image_path} is {actual_size[0]}x{actual_size[1]}"
        )
    return boxes * (scale_x, scale_y, scale_x, scale_y)
