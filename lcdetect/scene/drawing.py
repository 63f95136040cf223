"""A picture of what was learnt."""

import cv2
import numpy as np

from lcdetect.io.drawing import FACE_COLOR, draw_box, draw_caption
from lcdetect.scene.cells import as_bgr
from lcdetect.scene.model import SceneModel

_STILL_COLOUR = (60, 60, 255)
_SITTER_COLOUR = (0, 220, 255)
_SIZES = np.geomspace(0.5, 2, 25)  # around the middle of a row's range
_LEAST_LIKELIHOOD = 0.3
_COLUMNS = 12


def draw_scene(scene: SceneModel) -> np.ndarray:
    """The background, with a head's size in green, who stays and stirs in yellow, and what never moves in red."""
    canvas = cv2.resize(as_bgr(scene.background.cells), scene.size, interpolation=cv2.INTER_CUBIC)
    width, height = scene.size
    y = 0.0
    while y < height:
        least, most = scene.perspective.sizes_at(np.array([y]))[0]
        if not least:
            y += 2
            continue
        tried = np.sqrt(least * most) * _SIZES
        for x in (np.arange(_COLUMNS) + 0.5) * width / _COLUMNS:
            likelihoods = scene.perspective.likelihoods(np.column_stack([x - tried / 2, y - tried / 2, tried, tried]))
            if likelihoods.max() > _LEAST_LIKELIHOOD:
                radius = np.clip(tried[likelihoods.argmax()], least, most) / 2
                cv2.circle(canvas, (round(x), round(y)), round(radius), FACE_COLOR, 1, cv2.LINE_AA)
        y += max(1.5 * np.sqrt(least * most), height / 40)
    for boxes, colour in ((scene.sitters, _SITTER_COLOUR), (scene.dummies, _STILL_COLOUR)):
        for box in boxes:
            draw_box(canvas, box, colour)
    draw_caption(canvas, "green: a head's size; yellow: stirs; red: never moves", 0, height)
    return canvas
