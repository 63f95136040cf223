"""What a scene measures of a box. Its evidence is their sum under fitted weights."""

import numpy as np

from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.scene.foreground import cell_at, place_of
from lcdetect.scene.own_look import patches_of
from lcdetect.scene.still_places import SAME_PLACE

PARTS = np.array(
    [
        (-0.5, -0.5, 0.5, 0.5),
        (-1, 1, 1, 4),
        (-0.8, 4.5, 0.8, 7),
        (-0.7, -2.2, 0.7, -1.1),
        (1.1, -0.9, 1.9, 0.3),
        (2.2, 1.5, 3.4, 4),
    ]
)
HEAD, TORSO, LEGS, ABOVE, BESIDE, FLANKS = range(len(PARTS))
IDEAL = np.array([1.0, 1, 1, 0, 0, 0])  # their foreground, for someone who walks alone

MEASURES = (
    # How far each part's foreground is from the ideal, as far as this camera's own people keep to that.
    *("bare head", "bare torso", "bare legs", "above", "beside", "flanks"),
    "silhouette",  # all at once: a head on a torso, with nothing above or beside it
    "figure",  # The box is where a blob of a standing person's shape has its head.
    "cut",  # The frame's top hides what is above it.
    "likeness",  # of the frame to the background, around the box
    "ghost",  # The outline is in the background, and not in the frame.
    "sitter",  # The box is in a still place that stirs.
    "dummy",  # The same, in one that does not.
    "own look",  # by the template of this camera's people
    "untrodden",  # No head was seen near it.
    "odd size",  # by the perspective
    "child",  # an odd size on a silhouette
    "bias",
)
SILHOUETTE, FIGURE, CUT, LIKENESS, GHOST, SITTER, DUMMY = range(len(PARTS), len(PARTS) + 7)
OWN_LOOK, UNTRODDEN, ODD_SIZE, CHILD, BIAS = range(DUMMY + 1, len(MEASURES))
_PATCH_POINTS = 9
_PATCH_REACH = 1.0  # sides
_MOST_OWN_LOOK = 3.0
_PATH = (6.0, 2.0)  # sides across and down, within which a head counts as near
_TRODDEN = (0.5, 4.5)  # heads: what no head counts as, and how many are enough
_FLAT = 4.0  # the variance that noise gives a bare wall


@inline_kernel
def _compared(luma: np.ndarray, usual: np.ndarray, x: float, y: float, side: float) -> tuple[float, float]:
    """The correlation of the frame with the background, and the logarithm of the ratio of their contrasts."""
    rows, columns = luma.shape
    now_sum = then_sum = now_squares = then_squares = products = 0.0
    for step_down in range(_PATCH_POINTS):
        row = cell_at(y + _PATCH_REACH * side * (2 * step_down / (_PATCH_POINTS - 1) - 1), rows)
        for step_across in range(_PATCH_POINTS):
            column = cell_at(x + _PATCH_REACH * side * (2 * step_across / (_PATCH_POINTS - 1) - 1), columns)
            now, then = float(luma[row, column]), float(usual[row, column])
            now_sum += now
            then_sum += then
            now_squares += now * now
            then_squares += then * then
            products += now * then
    count = _PATCH_POINTS**2
    now_variance = now_squares / count - (now_sum / count) ** 2 + _FLAT
    then_variance = then_squares / count - (then_sum / count) ** 2 + _FLAT
    covariance = products / count - now_sum * then_sum / count**2 + _FLAT
    return covariance / np.sqrt(now_variance * then_variance), np.log(now_variance / then_variance) / 2


@inline_kernel
def _untrodden(heads: np.ndarray, cell: int, x: float, y: float, side: float) -> float:
    near = _TRODDEN[0]
    for head in range(len(heads)):
        own_x, own_y, _ = place_of(heads, head, cell)
        distance = ((x - own_x) / (_PATH[0] * side)) ** 2 + ((y - own_y) / (_PATH[1] * side)) ** 2
        near += max(1 - distance / 6, 0) ** 3  # a bell that is quicker than Gauss's
    return np.log(_TRODDEN[1] / min(near, _TRODDEN[1]))


@kernel
def lie_at(boxes: np.ndarray, places: np.ndarray, reach: float) -> np.ndarray:
    """Whether each box is within so many sides of one of the places, and about as large."""
    is_there = np.zeros(len(boxes), np.bool_)
    for box in range(len(boxes)):
        x, y, side = place_of(boxes, box, 1)
        for place in range(len(places)):
            own_x, own_y, own_side = place_of(places, place, 1)
            is_there[box] |= max(abs(x - own_x), abs(y - own_y)) + abs(side - own_side) / 2 < reach * own_side
    return is_there


@kernel
def measured(
    boxes: np.ndarray,
    size_odds: np.ndarray,
    certainty: float,
    parts: np.ndarray,
    cells: np.ndarray,
    usual: np.ndarray,
    cell: int,
    template: np.ndarray,
    heads: np.ndarray,
    trust: np.ndarray,
    figures: np.ndarray,
    sitters: np.ndarray,
    dummies: np.ndarray,
) -> np.ndarray:
    """(boxes, MEASURES). `size_odds`, `certainty` and `heads` are the perspective's."""
    measures = np.zeros((len(boxes), len(MEASURES)))
    patches = patches_of(boxes, cells, cell)
    is_a_figure = lie_at(boxes, figures, 1.0)
    is_a_sitter = lie_at(boxes, sitters, SAME_PLACE)
    is_a_dummy = lie_at(boxes, dummies, SAME_PLACE)
    for box in range(len(boxes)):
        own, around = measures[box], parts[box]
        x, y, side = place_of(boxes, box, cell)
        for part in range(len(PARTS)):
            own[part] = trust[part] * abs(around[part] - IDEAL[part])
        if trust[TORSO]:
            own[SILHOUETTE] = around[HEAD] * around[TORSO] * (1 - around[ABOVE]) * (1 - around[BESIDE])
            own[CUT] = around[HEAD] * min(max(1.6 - y / side, 0), 1)
        if usual.size:
            correlation, contrast = _compared(cells[0], usual, x, y, side)
            own[LIKENESS] = max(correlation, 0) ** 2
            own[GHOST] = min(max(-contrast, 0), 2)
        own[FIGURE] = is_a_figure[box]
        own[SITTER] = is_a_sitter[box] * own[LIKENESS]
        own[DUMMY] = is_a_dummy[box] * own[LIKENESS]
        for feature in range(len(template)):
            own[OWN_LOOK] += patches[box, feature] * template[feature]
        own[OWN_LOOK] = min(max(own[OWN_LOOK], -_MOST_OWN_LOOK), _MOST_OWN_LOOK)
        own[UNTRODDEN] = certainty * _untrodden(heads, cell, x, y, side)
        own[ODD_SIZE] = -size_odds[box]
        own[CHILD] = own[ODD_SIZE] * own[SILHOUETTE]
        own[BIAS] = 1
    return measures
