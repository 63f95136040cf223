"""Box voting: merge the many boxes on one object into their weighted mean, with one raw score."""

from typing import NamedTuple

import numpy as np

from lcdetect.core.box_index import (
    BoxIndex,
    build_box_index,
    compute_area,
    compute_center_distance,
    compute_intersection_area,
    compute_iou,
    find_intersecting_boxes,
)
from lcdetect.core.kernels import inline_kernel, kernel
from lcdetect.engine.levels import ScanHits
from lcdetect.model.model import Model

_MIN_FACE_VOTE_IOU = 0.35
_MIN_OBJECT_VOTE_IOU = 0.45
NO_NESTING_RATIO = 1.0  # As `max_inner_ratio` or `max_outer_ratio`, it disables the removal of nested boxes.
_MIN_NESTED_FRACTION = 0.7  # of the smaller box's area
_MIN_NESTED_AREA_RATIO = 1.8  # larger over smaller
_SOFTMAX_TEMPERATURE = 2.0  # of the weights with which a group's boxes are averaged


class GroupingConfig(NamedTuple):
    """Which boxes vote with a group's leader, the best remaining box, and which are dropped as its duplicates.

    Attributes
    ----------
    min_iou : float
        Boxes with at least this IoU with the leader vote on the group's box and raw score.
    vote_count : int
        The group's raw score is the mean of this many of its best votes.
    missing_vote_score : float
        Replaces each missing vote, and is a lower bound on the others.
    max_inner_ratio : float
        A box nested in the leader is dropped if the leader's size is less than this many times its size.
    max_outer_ratio : float
        A box around the leader is dropped if its size is less than this many times the leader's.
    min_center_distance : float
        An intersecting box within those ratios is also dropped if the centers are closer than this, in units of the
        larger box's size.
    """

    min_iou: float
    vote_count: int = 1
    missing_vote_score: float = -np.inf
    max_inner_ratio: float = 3.0
    max_outer_ratio: float = 3.0
    min_center_distance: float = 0.0


def compute_raw_scores(model: Model, hits: ScanHits) -> np.ndarray:
    """Compute raw scores that rank windows by the number of stages passed, then by the last evaluated stage's sum.

    Parameters
    ----------
    model : Model
    hits : ScanHits
        N windows.

    Returns
    -------
    ndarray of shape (N,)
        For a window that passes every stage, its sum minus the last threshold, at least 0. For one that stops k stages
        short, a value between -k and 1 - k, which is higher the closer its sum was to the threshold.
    """
    stage_count = model.cascade.stage_count
    excess = hits.stage_sums - model.cascade.stage_thresholds[np.minimum(hits.passed_stages, stage_count - 1)]
    return np.where(
        hits.passed_stages == stage_count,
        np.maximum(excess, 0),
        hits.passed_stages - stage_count + 1 / (1 + abs(excess)),
    )


@inline_kernel
def _is_duplicate(boxes: np.ndarray, leader: int, other: int, config: GroupingConfig) -> bool:
    """Return whether box `other` lies inside, around or so close to box `leader` that it is the same object."""
    min_area = min(compute_area(boxes, leader), compute_area(boxes, other))
    max_area = max(compute_area(boxes, leader), compute_area(boxes, other))
    max_size_ratio = config.max_inner_ratio if compute_area(boxes, other) < max_area else config.max_outer_ratio
    if max_area >= max_size_ratio**2 * min_area:
        return False
    is_nested = (
        max_area > _MIN_NESTED_AREA_RATIO * min_area
        and compute_intersection_area(boxes, leader, other) >= _MIN_NESTED_FRACTION * min_area
    )
    return is_nested or compute_center_distance(boxes, leader, other) < config.min_center_distance * np.sqrt(max_area)


@inline_kernel
def _insert_top_score(top_scores: np.ndarray, score: float) -> None:
    """Insert `score` into the descending array `top_scores` in place, and discard the lowest value."""
    for rank in range(len(top_scores)):
        lower_score = min(top_scores[rank], score)
        top_scores[rank] = max(top_scores[rank], score)
        score = lower_score


@kernel
def _vote_boxes(index: BoxIndex, raw_scores: np.ndarray, config: GroupingConfig) -> tuple[np.ndarray, np.ndarray]:
    """Implement `merge_box_groups` for the boxes of `index`, which are sorted by descending (N,) `raw_scores`."""
    boxes = index.boxes
    is_assigned = np.zeros(len(boxes), np.bool_)
    neighbors = np.empty(len(boxes), np.int64)
    top_scores = np.empty(config.vote_count)
    group_boxes = np.zeros((len(boxes), 4))
    group_scores = np.zeros(len(boxes))
    group_count = 0
    for leader in range(len(boxes)):
        if is_assigned[leader]:
            continue
        neighbor_count = find_intersecting_boxes(
            index,
            leader,
            max(config.max_inner_ratio, config.max_outer_ratio, 1 / config.min_iou),
            is_assigned,
            neighbors,
        )
        neighbors[neighbor_count] = leader
        top_scores[:] = config.missing_vote_score
        total_weight = 0.0
        for other in neighbors[: neighbor_count + 1]:
            if compute_iou(boxes, leader, other) >= config.min_iou:
                is_assigned[other] = True
                weight = np.exp((raw_scores[other] - raw_scores[leader]) / _SOFTMAX_TEMPERATURE)
                total_weight += weight
                for column in range(4):
                    group_boxes[group_count, column] += weight * boxes[other, column]
                _insert_top_score(top_scores, raw_scores[other])
            elif _is_duplicate(boxes, leader, other, config):
                is_assigned[other] = True
        for column in range(4):
            group_boxes[group_count, column] /= total_weight
        for score in top_scores:
            group_scores[group_count] += score
        group_scores[group_count] /= config.vote_count
        group_count += 1
    return group_boxes[:group_count], group_scores[:group_count]


def merge_box_groups(
    boxes: np.ndarray, raw_scores: np.ndarray, config: GroupingConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Group boxes greedily around the best remaining one, and merge each group.

    Parameters
    ----------
    boxes : ndarray of shape (N, 4)
        x, y, w, h.
    raw_scores : ndarray of shape (N,)
    config : GroupingConfig

    Returns
    -------
    boxes : ndarray of shape (groups, 4), float64
        Each group's mean box, weighted by a softmax of the raw scores.
    raw_scores : ndarray of shape (groups,), float64
        The mean of each group's `config.vote_count` best votes.
    """
    if not len(boxes):
        return boxes, raw_scores
    order = np.lexsort((*boxes.T, -raw_scores))  # Coordinates break ties, so that the scan order does not matter.
    return _vote_boxes(build_box_index(boxes[order]), raw_scores[order], config)


def merge_windows(
    model: Model, boxes: np.ndarray, raw_scores: np.ndarray, vote_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the windows that a scan with `model` accepted into candidates, by `merge_box_groups`.

    A group of fewer than `vote_count` windows gets the lowest accepted raw score for each missing vote, so an
    isolated window scores low. The arrays and the result are as in `merge_box_groups`.
    """
    config = GroupingConfig(_MIN_FACE_VOTE_IOU, vote_count, -float(model.scanning.optional_stages))
    if model.objects:  # The refiners decide between nested boxes.
        config = config._replace(
            min_iou=_MIN_OBJECT_VOTE_IOU, max_inner_ratio=NO_NESTING_RATIO, max_outer_ratio=NO_NESTING_RATIO
        )
    if model.scanning.max_skipped_stages:  # A large head may have passed fewer stages than a window on its ear.
        config = config._replace(max_outer_ratio=NO_NESTING_RATIO)
    return merge_box_groups(boxes, raw_scores, config)
