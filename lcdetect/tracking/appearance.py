"""What tells one person from another: the colours of the body under the head. Faces are never compared."""

import numpy as np

from lcdetect.core.detections import Detections
from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.core.subjects import Subject
from lcdetect.engine.levels import to_read_only
from lcdetect.scene.foreground import cell_at, place_of
from lcdetect.tracking.stirring import snapshots_of

LEAST_SCORE = 0.04  # Such a box can continue a tracklet, though not open one.
_MOST_BOXES = 1000  # in one frame
PARTS = ("hair", "chest", "waist", "legs")  # the box itself, and its subject's three
_ITSELF = (-0.4, -0.6, 0.4, 0.3)
_POINTS = 7  # across and down each part
_STEPS = np.linspace(0, 1, _POINTS)
_LEVELS = np.linspace(0, 1, 256)
_LINEAR = np.where(_LEVELS > 0.04045, ((_LEVELS + 0.055) / 1.055) ** 2.4, _LEVELS / 12.92).round(6)  # sRGB's curve
_ROOT_STEPS = 4096
_LIGHTS = np.linspace(0, 1, _ROOT_STEPS + 1)
_ROOTS = np.where(_LIGHTS > 0.008856, np.cbrt(_LIGHTS), 7.787 * _LIGHTS + 0.137932).round(6)  # CIELAB's
_DARK = 25.0  # added to lightness before its logarithm
# How much one person's values differ between two frames: two quartiles of log lightness, then a and b.
_SPREADS = np.array([0.2, 0.3, 3.0, 3.5])
FEATURES = len(PARTS) * len(_SPREADS)
_UNKNOWN_DISTANCE = 0.3
_NO_PICTURE = np.zeros((1, 1), np.uint8)


def trackable(ranked: Detections) -> Detections:
    """Of detections that are best first, those that are worth describing and following."""
    return ranked if not len(ranked) else ranked[: min(_MOST_BOXES, int((ranked.scores >= LEAST_SCORE).sum()))]


def appearances_of(picture: np.ndarray | None, anchors: np.ndarray, subject: Subject) -> np.ndarray:
    """For each anchor, its colours and then its snapshot."""
    snapshots = snapshots_of(_with_channels(_NO_PICTURE if picture is None else picture), np.ascontiguousarray(anchors))
    return np.concatenate([colours_of(picture, anchors, subject), snapshots], axis=1)


def colours_of(picture: np.ndarray | None, anchors: np.ndarray, subject: Subject) -> np.ndarray:
    """(anchors, FEATURES), in units of their usual change. Without a picture they are NaN."""
    if picture is None:
        return np.full((len(anchors), FEATURES), np.nan)
    parts = np.array([_ITSELF, *subject.appearance_regions])
    return _colours(_with_channels(picture), np.ascontiguousarray(anchors, np.float64), parts)


def _with_channels(picture: np.ndarray) -> np.ndarray:
    return to_read_only(picture).reshape(*picture.shape[:2], -1)


@inline_kernel
def _count_lab(picture: np.ndarray, row: int, column: int, counts: np.ndarray) -> None:
    """As OpenCV's 8-bit CIELAB, whose tables take longer to build than a whole recording's points take here."""
    last = picture.shape[2] - 1
    blue, green = _LINEAR[picture[row, column, 0]], _LINEAR[picture[row, column, last // 2]]
    red = _LINEAR[picture[row, column, last]]
    x = _ROOTS[int(_ROOT_STEPS * (0.4339 * red + 0.3762 * green + 0.1898 * blue) + 0.5)]
    y = _ROOTS[int(_ROOT_STEPS * (0.2126 * red + 0.7151 * green + 0.0722 * blue) + 0.5)]
    z = _ROOTS[int(_ROOT_STEPS * (0.0177 * red + 0.1095 * green + 0.8727 * blue) + 0.5)]
    counts[0, int(2.55 * (116 * y - 16) + 0.5)] += 1
    counts[1, int(500 * (x - y) + 128.5)] += 1
    counts[2, int(200 * (y - z) + 128.5)] += 1


@inline_kernel
def _quartile(counts: np.ndarray, which: int) -> int:
    level, reached = 0, counts[0]
    while reached <= which * _POINTS**2 // 4:
        level += 1
        reached += counts[level]
    return level


@kernel
def _colours(picture: np.ndarray, anchors: np.ndarray, parts: np.ndarray) -> np.ndarray:
    height, width, _ = picture.shape
    colours = np.empty((len(anchors), FEATURES))
    for number in range(len(anchors)):
        x, y, side = place_of(anchors, number, 1)
        for part in range(len(parts)):
            left, top, right, bottom = parts[part, 0], parts[part, 1], parts[part, 2], parts[part, 3]
            counts = np.zeros((3, 256), np.uint8)
            for down in _STEPS:
                row = cell_at(y + side * (top + (bottom - top) * down), height)
                for across in _STEPS:
                    _count_lab(picture, row, cell_at(x + side * (left + (right - left) * across), width), counts)
            own = colours[number, part * len(_SPREADS) :]
            own[0], own[1] = np.log(_quartile(counts[0], 1) + _DARK), np.log(_quartile(counts[0], 3) + _DARK)
            own[2], own[3] = _quartile(counts[1], 2), _quartile(counts[2], 2)
            for feature in range(len(_SPREADS)):
                own[feature] /= _SPREADS[feature]
    return colours


@inline_kernel
def appearance_distances(first: np.ndarray, second: np.ndarray, distances: np.ndarray) -> None:
    """One for each part: about 0.3 for one person and 1 for two. One odd value cannot outweigh the rest."""
    for part in range(len(PARTS)):
        product = 1.0
        for feature in range(part * len(_SPREADS), (part + 1) * len(_SPREADS)):
            product *= 1 + (first[feature] - second[feature]) ** 2
        distances[part] = _UNKNOWN_DISTANCE if np.isnan(product) else np.log(product) / len(_SPREADS)
