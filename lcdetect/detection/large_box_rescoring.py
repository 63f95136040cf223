"""What is measured of a large box. Under fitted weights, that gives the odds that it is worth its cover."""

import numpy as np

from lcdetect.core.boxes import clip_boxes, compute_box_sizes, compute_centers
from lcdetect.core.detections import Detections
from lcdetect.detection.head_refinement import MIN_FACE_RAW_SCORE, MIN_HEAD_SCORE, HeadCandidates
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.intersections import find_intersecting_pairs

_OF_ANY_PICTURE = (
    *("look", "doubt"),  # the look's sum, and the same again where it is negative
    *("face", "face doubt"),  # the margin of the model of close-ups, where it is positive and where negative
    "head",  # by the user's model
    "askew",  # It lies another way up than the picture's clearest head.
    *("size", "share"),  # in pixels, and of the picture
    "cut",  # by a photo's edge. In footage, its track covers a face that is leaving.
    "wall",  # It is large, and the picture has a clearer head.
    "row",  # A sure head of its size is at its height.
    "body",  # It lies on the body of a far smaller head.
    "rival",  # how much it has in common with a better box
    "bias",
)
_IN_FOOTAGE = (
    "footage",  # It shows a face many times, and a track holds a false cover.
    "large in footage",
    "scene",  # its evidence
    "background",  # The box shows what is always there.
)
FEATURE_NAMES = _OF_ANY_PICTURE + _IN_FOOTAGE
# The log odds that footage can take, by the lesser of a box's two margins: a clear face is hidden however still it is.
_MOST_AGAINST = ((2, 3), (2.5, 1.5))
# The looks know faces best, and a head may be turned away. So they take no more than this from its own log odds.
_DOUBT_BY_SIDE = ((50, 200), (0, 1.7))
_DOUBT_IN_A_PHOTO = 0.8  # more, since no scene has weighed it
_MOST_MARGIN = 6.0
_SURE = 1.5  # the look's sum
_MOST_SURE = 100
_USUAL_SIDE = 40  # pixels
_USUAL_SHARE = 0.1  # of the picture's side
_LARGEST_WALL = 1.5  # as a logarithm
_CLEAR = 3.0  # the look's sum
_ROW = (1.2, 0.35)  # in sides up or down, and as the logarithm of the sides' ratio
_LIKELY_HEAD = 0.2  # score
_BODY = (2.0, 9.0)  # in its head's sides: to either side, and down
_LARGER = ((1.3, 2.5), (0, 1))  # by the ratio of the sides
_MOSTLY = 0.8  # of a box's area
_WHOLLY_CUT = 0.2  # of a box's area, outside the picture
_CUT_GROWTH = 0.25


def rescore_large_boxes(
    found: HeadCandidates, heads: Detections, picture: ImageContext, weights: np.ndarray
) -> Detections:
    """Best first, and without those that lie within better ones. `heads` are all that the user's model found."""
    scores = np.exp(-np.logaddexp(0, -_log_odds_of(found, heads, picture, weights)))
    ranked = Detections(found.boxes, scores, found.boxes)[scores >= MIN_HEAD_SCORE].sort_by_score()
    _, worse, shared = find_intersecting_pairs(ranked.boxes)
    kept = np.delete(np.arange(len(ranked)), worse[shared >= _MOSTLY * compute_box_sizes(ranked.boxes[worse]) ** 2])
    boxes = _grown_where_cut(ranked.boxes[kept], picture.size)
    return Detections(boxes, ranked.scores[kept], boxes)


def _log_odds_of(found: HeadCandidates, heads: Detections, picture: ImageContext, weights: np.ndarray) -> np.ndarray:
    own, of_footage = np.split(
        extract_large_box_features(found, heads, picture) * weights, [len(_OF_ANY_PICTURE)], axis=1
    )
    doubts = np.interp(compute_box_sizes(found.boxes), *_DOUBT_BY_SIDE) + (
        0 if picture.scene_view else _DOUBT_IN_A_PHOTO
    )
    most_against = np.interp(np.minimum(found.looks, found.faces), *_MOST_AGAINST)
    return np.maximum(own.sum(axis=1) + of_footage.sum(axis=1).clip(-most_against), found.heads - doubts)


def _grown_where_cut(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Half a face is hard to place."""
    sizes = boxes[:, 2:] * (1 + _CUT_GROWTH * compute_truncation(boxes, size)[:, None])
    return np.hstack([compute_centers(boxes) - sizes / 2, sizes])


def compute_truncation(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """In 0..1."""
    return ((1 - (compute_box_sizes(clip_boxes(boxes, size)) / compute_box_sizes(boxes)) ** 2) / _WHOLLY_CUT).clip(0, 1)


def compute_best_head_confidence(found: HeadCandidates) -> float:
    """Of the picture's best head, in 0..1."""
    return min(found.looks.max(initial=0) / _CLEAR, 1)


def extract_large_box_features(found: HeadCandidates, heads: Detections, picture: ImageContext) -> np.ndarray:
    """(candidates, MEASURES)"""
    boxes, looks = found.boxes, found.looks
    order = np.argsort(-looks, kind="stable")
    sure = order[looks[order] >= _SURE][:_MOST_SURE]
    shares = np.log(compute_box_sizes(boxes) / (_USUAL_SHARE * np.sqrt(picture.width * picture.height)))
    view = picture.scene_view
    columns = (
        looks.clip(max=_MOST_MARGIN),
        looks.clip(max=0),
        found.faces.clip(0, _MOST_MARGIN),
        found.faces.clip(MIN_FACE_RAW_SCORE, 0),
        (found.heads.clip(max=_MOST_MARGIN) - np.log(MIN_HEAD_SCORE)).clip(0),
        found.turns != (found.turns[sure[0]] if len(sure) else 0),
        np.log(compute_box_sizes(boxes) / _USUAL_SIDE).clip(-1, 1),
        shares,
        0 if view else compute_truncation(boxes, picture.size),
        shares.clip(0, _LARGEST_WALL) * compute_best_head_confidence(found) * (looks < looks.max(initial=0)),
        _are_in_a_row(boxes, sure),
        _on_bodies(boxes, heads),
        _rivalries(boxes, looks, order),
        1.0,
        *(
            (1, shares.clip(0), view.compute_logit_offsets(boxes), view.compute_background_similarity(boxes))
            if view
            else (0,) * len(_IN_FOOTAGE)
        ),
    )
    return np.column_stack(np.broadcast_arrays(*columns))


def _are_in_a_row(boxes: np.ndarray, sure: np.ndarray) -> np.ndarray:
    rows, box_sides = compute_centers(boxes)[:, 1], compute_box_sizes(boxes)
    is_level = abs(rows[:, None] - rows[sure]) < _ROW[0] * box_sides[sure]
    is_alike = abs(np.log(box_sides[:, None] / box_sides[sure])) < _ROW[1]
    return (is_level & is_alike & (np.arange(len(boxes))[:, None] != sure)).any(axis=1)


def _on_bodies(boxes: np.ndarray, heads: Detections) -> np.ndarray:
    """In 0..1, by the head's score and by how much larger the box is."""
    heads = heads[heads.scores >= _LIKELY_HEAD].sort_by_score()[:_MOST_SURE]
    head_sides = compute_box_sizes(heads.boxes)
    across, down = np.moveaxis(compute_centers(boxes)[:, None] - compute_centers(heads.boxes), 2, 0) / head_sides
    is_on_it = (abs(across) < _BODY[0]) & (down > 1) & (down < _BODY[1])
    return (is_on_it * heads.scores * np.interp(compute_box_sizes(boxes)[:, None] / head_sides, *_LARGER)).max(
        axis=1, initial=0
    )


def _rivalries(boxes: np.ndarray, looks: np.ndarray, order: np.ndarray) -> np.ndarray:
    """As a share of the smaller of the two. Only a rival that is likely a head counts."""
    earlier, later, shared = find_intersecting_pairs(boxes[order])
    better, worse = order[earlier], order[later]
    shares = shared / np.minimum(compute_box_sizes(boxes[better]), compute_box_sizes(boxes[worse])) ** 2
    rivalries = np.zeros(len(boxes))
    np.maximum.at(rivalries, worse, shares * (looks[better] > 0))
    return rivalries
