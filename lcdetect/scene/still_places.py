"""Places where a head is found again and again in the background: someone who sits, or something that never moves."""

from collections.abc import Sequence

import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.scene.shifts import least_stir, shift_between

SAME_PLACE = 0.4  # sides
_REACH = 0.8  # sides around a box's centre that are compared
_LEAST_REACH = 3  # cells
_LEAST_CLEAR_SHARE = 0.5
_LANDMARKS = (0.15, 0.5, 0.85)  # of the width and the height
_LANDMARK_REACH = 16
_BRIEF_SHARE = 0.35  # of the least stir, where the samples span only a moment, in which anyone can keep fairly still
_STIRRING_SHARE = 0.25  # of the samples


def places_of(boxes: np.ndarray, is_still: np.ndarray) -> np.ndarray:
    """For each box, the first still one in its place. A moving box is alone."""
    places = np.arange(len(boxes))
    box_centres = compute_centers(boxes)
    box_sides = compute_box_sizes(boxes)
    waiting = np.flatnonzero(is_still)
    while len(waiting):
        first = waiting[0]
        distances = (
            abs(box_centres[waiting] - box_centres[first]).max(axis=1) + abs(box_sides[waiting] - box_sides[first]) / 2
        )
        is_here = distances < SAME_PLACE * box_sides[first]
        places[waiting[is_here]] = first
        waiting = waiting[~is_here]
    return places


def never_move(boxes: np.ndarray, usual: np.ndarray, lumas: Sequence[np.ndarray], is_brief: bool = False) -> np.ndarray:
    """The boxes are in cells, and `usual` is the background's luma."""
    if not len(boxes):
        return np.zeros(0, bool)
    shake = _shake(usual, lumas)
    are_still = []
    for (x, y), side in zip(compute_centers(boxes).tolist(), compute_box_sizes(boxes).tolist(), strict=True):
        shifts = _shifts(usual, lumas, x, y, max(_REACH * side, _LEAST_REACH)) - shake
        shifts = shifts[~np.isnan(shifts[:, 0])]
        is_still = len(shifts) >= _LEAST_CLEAR_SHARE * len(lumas)
        if is_still:
            # What was pushed once is at its usual place or at its last; a sitter is often at neither.
            places = np.broadcast_arrays(np.median(shifts, axis=0), np.roll(shifts, 1, axis=0))
            moves = np.linalg.norm(shifts - places, axis=2).min(axis=0)
            is_still = np.mean(moves > least_stir(side) * (_BRIEF_SHARE if is_brief else 1)) < _STIRRING_SHARE
        are_still.append(is_still)
    return np.array(are_still)


def _shake(usual: np.ndarray, lumas: Sequence[np.ndarray]) -> np.ndarray:
    """(samples, 2): the camera's own shift, from patches all over the frame."""
    rows, columns = usual.shape
    shifts = [_shifts(usual, lumas, x * columns, y * rows, _LANDMARK_REACH) for x in _LANDMARKS for y in _LANDMARKS]
    return np.median(np.nan_to_num(shifts), axis=0)


def _shifts(usual: np.ndarray, lumas: Sequence[np.ndarray], x: float, y: float, reach: float) -> np.ndarray:
    """(samples, 2): each one's against the background."""
    patch = tuple(slice(max(round(centre - reach - 1), 0), round(centre + reach + 1)) for centre in (y, x))
    return np.array([shift_between(usual[patch], luma[patch]) for luma in lumas])
