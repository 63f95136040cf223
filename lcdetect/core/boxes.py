"""Box geometry. Boxes are float64 (N, 4) arrays of x, y, w, h, in pixels of the input image."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from lcdetect.core.errors import DataError

# The EXIF orientations that apply each transform to an image. Flips come before the transposition.
EXIF_FLIPPED_X = (2, 3, 7, 8)
EXIF_FLIPPED_Y = (3, 4, 6, 7)
EXIF_TRANSPOSED = (5, 6, 7, 8)
EXIF_MIRRORED = 2
BODY_HEIGHT_IN_BOX_SIZES = 8.5  # a standing person's height, in face box sizes
_MAX_MAGNITUDE = 1e12  # pixels; its inverse is the minimum size, so that areas neither overflow nor underflow


def to_box_array(boxes: ArrayLike) -> np.ndarray:
    """Return `boxes`, rows of (x, y, w, h) or a single such row, as a new float64 (N, 4) array.

    Raise DataError unless all values are finite and at most 1e12 in magnitude, and w and h are at least 1e-12.
    """
    try:
        array = np.array(boxes, np.float64, ndmin=2, order="C")
    except (TypeError, ValueError) as error:
        raise DataError(f"boxes must be rows of four numbers x, y, w, h: {error}") from error
    if array.size == 0:
        return np.empty((0, 4))
    if array.ndim != 2 or array.shape[1] != 4:
        raise DataError(f"boxes must have shape (N, 4), as x, y, w, h, not {array.shape}")
    for is_invalid, cause in (
        (~np.isfinite(array).all(axis=1), "holds NaN or infinity"),
        ((array[:, 2:] <= 0).any(axis=1), "has a zero or negative size"),
        (
            (abs(array) > _MAX_MAGNITUDE).any(axis=1) | (array[:, 2:] < 1 / _MAX_MAGNITUDE).any(axis=1),
            "is too large or too small",
        ),
    ):
        if is_invalid.any():
            raise DataError(f"box {is_invalid.argmax()} {cause}: {array[is_invalid.argmax()].tolist()}")
    return array


def compute_centers(boxes: np.ndarray) -> np.ndarray:
    """Return the (N, 2) centers, as (x, y), of the (N, 4) `boxes`, as (x, y, w, h)."""
    return boxes[:, :2] + boxes[:, 2:] / 2


def compute_box_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return the (N,) sizes, defined as sqrt(w * h), of the (N, 4) `boxes`, as (x, y, w, h)."""
    return np.sqrt(boxes[:, 2] * boxes[:, 3])


def compute_intersection_matrix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection areas of the (x, y, w, h) boxes `first` (N, 4) and `second` (M, 4)."""
    a, b = first[:, None], second[None]
    overlaps = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    return np.maximum(overlaps[..., 0], 0) * np.maximum(overlaps[..., 1], 0)


def compute_iou_matrix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection over union of the (x, y, w, h) boxes `first` (N, 4) and `second` (M, 4)."""
    intersections = compute_intersection_matrix(first, second)
    return intersections / (first[:, 2:].prod(axis=1)[:, None] + second[:, 2:].prod(axis=1) - intersections)


def to_inner_boxes(windows: np.ndarray, relative_box: Sequence[float]) -> np.ndarray:
    """Return the box at `relative_box` (x, y, w, h as fractions of the window) in each of the (N, 4) `windows`."""
    return np.hstack([windows[:, :2] + windows[:, 2:] * relative_box[:2], windows[:, 2:] * relative_box[2:]])


def to_outer_boxes(boxes: np.ndarray, relative_box: Sequence[float]) -> np.ndarray:
    """Return the (N, 4) windows in which the (N, 4) `boxes` lie at `relative_box`: the inverse of `to_inner_boxes`."""
    size = boxes[:, 2:] / relative_box[2:]
    return np.concatenate([boxes[:, :2] - size * relative_box[:2], size], axis=1)


def clip_boxes(boxes: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    """Return the (N, 4) `boxes`, as (x, y, w, h), clipped to an image of `image_size` (width, height).

    No box is dropped: each keeps a width and height of at least one pixel, even if it lies outside the image.
    """
    starts = np.minimum(np.maximum(boxes[:, :2], 0), (image_size[0] - 1, image_size[1] - 1))
    ends = np.minimum(np.maximum(boxes[:, :2] + boxes[:, 2:], starts + 1), image_size)
    return np.concatenate([starts, ends - starts], axis=1)


def set_aspect_ratio(boxes: np.ndarray, aspect_ratio: float) -> np.ndarray:
    """Return new (x, y, w, h) boxes with the centers and heights of `boxes`, and w / h equal to `aspect_ratio`."""
    size = boxes[:, 3:] * (aspect_ratio, 1)
    return np.hstack([compute_centers(boxes) - size / 2, size])


def orient_boxes(boxes: np.ndarray, image_size: Sequence[int], orientation: int) -> np.ndarray:
    """Transform boxes as an EXIF orientation transforms their image.

    Parameters
    ----------
    boxes : ndarray, shape (N, 4)
        x, y, w, h in pixels of the untransformed image.
    image_size : sequence of int
        Width and height of the untransformed image.
    orientation : int
        EXIF orientation, 1 to 8.

    Returns
    -------
    ndarray, shape (N, 4)
        Boxes in the transformed image.
    """
    x, y, w, h = boxes.T
    if orientation in EXIF_FLIPPED_X:
        x = image_size[0] - x - w
    if orientation in EXIF_FLIPPED_Y:
        y = image_size[1] - y - h
    return np.stack([y, x, h, w] if orientation in EXIF_TRANSPOSED else [x, y, w, h], axis=1)
