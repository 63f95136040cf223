"""A look that judges large boxes again, whichever model found them, and fits each to its whole head."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from lcdetect.core.archive import read_archive
from lcdetect.core.boxes import compute_box_sizes
from lcdetect.core.detections import Detections
from lcdetect.core.files import PathLike
from lcdetect.core.sections import parse_header, parse_sections, write_sections
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.intersections import find_intersecting_pairs
from lcdetect.detection.refinement import apply_box_deltas
from lcdetect.engine.refiner.refiner import Refiner
from lcdetect.io.loading import MAX_FILE_BYTES, get_shipped_file_path
from lcdetect.model.refiner import RefinerConfig, RefinerModel

HEAD_REFINER_FILENAME = "whole-head.lcd"
# Its boxes are of a face's size, so that they pass for any other. This is where one lies in its head.
FACE_BOX_IN_HEAD = (0.19, 0.24, 0.62, 0.68)
MIN_LARGE_BOX_SIZE = 17  # pixels
MIN_HEAD_SCORE = 0.008
MIN_FACE_RAW_SCORE = -3.5
_FORMAT = "lcdetect look"
_SECTION = "look"
_HOPELESS = -2.0  # the look's sum
_LONGEST_MOVE = 1.0  # in sides, or as a logarithm
_SAME_HEAD = 0.35  # IoU
_TEMPERATURE = 3.0  # of the weights with which the boxes of one head are averaged
_DEVIATIONS = 1.2


class HeadCandidates(NamedTuple):
    """A row for each supposed head, with the best that each judge said of it, or -inf if it said nothing."""

    boxes: np.ndarray
    looks: np.ndarray  # this look's sums
    faces: np.ndarray  # the margins of the model of close-ups
    heads: np.ndarray  # the log odds of the user's model
    turns: np.ndarray  # a number for each way up in which they were found; 0 is upright

    @classmethod
    def joined(cls, parts: Sequence["HeadCandidates"]) -> "HeadCandidates":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def write_refiner(path: PathLike, look: RefinerModel) -> None:
    write_sections(path, _FORMAT, {_SECTION: look.to_section()})


@cache
def _shipped_judge() -> Refiner:
    header, arrays = read_archive(get_shipped_file_path(HEAD_REFINER_FILENAME).read_bytes(), MAX_FILE_BYTES)
    section = parse_sections(parse_header(header, _FORMAT), arrays, (_SECTION,))[_SECTION]
    return Refiner(RefinerModel.from_section(section, 0, section.to_record(RefinerConfig)))


def find_head_candidates(picture: ImageContext, heads: Detections, faces: Detections, turn: int) -> HeadCandidates:
    """From heads with scores, and faces with margins."""
    heads = heads[(heads.scores >= MIN_HEAD_SCORE) & (compute_box_sizes(heads.boxes) >= MIN_LARGE_BOX_SIZE)]
    faces = faces[faces.scores >= MIN_FACE_RAW_SCORE]
    boxes, looks = _judged(picture, np.vstack([faces.boxes, heads.boxes]))
    is_worth_more = looks >= _HOPELESS
    # The look is surer of a box that it has moved.
    boxes[is_worth_more], again = _judged(picture, boxes[is_worth_more])
    looks[is_worth_more] = (looks[is_worth_more] + again) / 2
    votes = np.full((len(boxes), 3), -np.inf)
    votes[:, 0] = looks
    votes[: len(faces), 1] = faces.scores
    votes[len(faces) :, 2] = np.log(heads.scores) - np.log1p(-heads.scores)
    order = np.argsort(-looks, kind="stable")
    boxes, votes = boxes[order], votes[order]
    leaders, groups = np.unique(_leaders(boxes), return_inverse=True)
    best = np.full((len(leaders), 3), -np.inf)
    np.maximum.at(best, groups, votes)
    boxes = _joined(boxes, groups, np.exp((votes[:, 0] - best[groups, 0]) / _TEMPERATURE))
    return HeadCandidates(boxes, best[:, 0], best[:, 1], best[:, 2], np.full(len(leaders), turn))


def _joined(boxes: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each group's mean box, with each edge moved outwards as far as its boxes disagree."""

    def means_of(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(groups, weights * own) / np.bincount(groups, weights) for own in rows.T])

    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    means = means_of(corners)
    corners = means + _DEVIATIONS * np.sqrt(means_of((corners - means[groups]) ** 2)) * (-1, -1, 1, 1)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def _judged(picture: ImageContext, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    answers = _shipped_judge()(picture.get_crop_source(), boxes)
    return apply_box_deltas(boxes, answers[:, 1:].clip(-_LONGEST_MOVE, _LONGEST_MOVE)), answers[:, 0]


def _leaders(ranked: np.ndarray) -> np.ndarray:
    """For each of boxes that are best first, the best one that agrees with it and follows no other."""
    better, worse, shared = find_intersecting_pairs(ranked)
    areas = compute_box_sizes(ranked) ** 2
    agree = shared >= _SAME_HEAD * (areas[better] + areas[worse] - shared)
    leaders = list(range(len(ranked)))
    for leader, other in zip(better[agree].tolist(), worse[agree].tolist(), strict=True):
        if leaders[leader] == leader and leaders[other] == other:
            leaders[other] = leader
    return np.array(leaders, int)
