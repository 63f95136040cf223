"""Moving shapes that belong to no head. Many of them mean that people are being missed."""

import numpy as np

from lcdetect.core.boxes import BODY_HEIGHT_IN_BOX_SIZES
from lcdetect.core.detections import Detections
from lcdetect.core.kernels import kernel
from lcdetect.scene.foreground import place_of
from lcdetect.scene.view import SceneView

_LEAST_AREA = 0.002  # of the frame
_CLEAR_HEAD = 0.25  # a score that a shape alone does not reach
_REACH = 2.5  # sides to the left and right of a head, where arms and shadows make shapes of their own


def count_shapes(view: SceneView, found: Detections) -> tuple[int, int]:
    """All, and those that touch nobody. One that the frame's top cuts may have its head above it, and is left out."""
    width, height = view.scene.size
    return _count(view.blobs, found.boxes[found.scores >= _CLEAR_HEAD], _LEAST_AREA * width * height)


@kernel
def _count(blobs: np.ndarray, heads: np.ndarray, least_area: float) -> tuple[int, int]:
    shapes = headless = 0
    for blob in blobs:
        left, top, width, height = blob[0], blob[1], blob[2], blob[3]
        if top > 0 and width * height >= least_area:
            has_a_head = False
            for head in range(len(heads)):
                x, y, side = place_of(heads, head, 1)
                is_across = left - _REACH * side <= x <= left + width + _REACH * side
                has_a_head |= is_across and top - BODY_HEIGHT_IN_BOX_SIZES * side <= y <= top + height
            shapes += 1
            headless += not has_a_head
    return shapes, headless
