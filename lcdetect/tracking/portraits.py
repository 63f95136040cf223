"""Choosing each person's best picture: large, clearly a head, inside the frame, and with nobody else in it."""

from collections.abc import Sequence

import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers, compute_intersection_matrix
from lcdetect.core.detections import Detections
from lcdetect.io.drawing import crop_image
from lcdetect.tracking.tracklets import Tracklet

_ROOM = 1.6  # times the window
_LIKELY = 0.3
_CROWDING_COST = 0.5


def offer_portraits(picture: np.ndarray, found: Detections, tracklets: Sequence[Tracklet | None]) -> None:
    """`tracklets` has each detection's. A tracklet keeps the picture if it is its best so far."""
    sizes = _ROOM * found.windows[:, 2:]
    frames = np.hstack([compute_centers(found.windows) - sizes / 2, sizes])
    inside = compute_intersection_matrix(frames, np.array([[0, 0, picture.shape[1], picture.shape[0]]]))[
        :, 0
    ] / sizes.prod(axis=1)
    others = (
        compute_intersection_matrix(frames, found.boxes)
        / compute_box_sizes(found.boxes) ** 2
        * (found.scores > _LIKELY)
    )
    np.fill_diagonal(others, 0)
    qualities = compute_box_sizes(found.boxes) * found.scores**2 * inside**2 / (1 + _CROWDING_COST * others.sum(axis=1))
    for tracklet, frame, quality in zip(tracklets, frames, qualities.tolist(), strict=True):
        if tracklet and quality > tracklet.portrait_quality:
            tracklet.portrait, tracklet.portrait_quality = crop_image(picture, frame), quality
