"""Hyperparameters of the refiner chains for heads and for other objects.

A chain is coarse to fine: a cheap refiner prunes and centers the candidates, and the later ones use finer crops.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lcdetect.core.subjects import HEADS, OBJECTS
from lcdetect.model.families import CELLS
from lcdetect.model.model import Model
from lcdetect.model.refiner import MAX_DEPTH, CropConfig, RefinerConfig
from lcdetect.training.refiner.fitting import TrainingBudget
from lcdetect.training.refiner.targets import LOOSE_CRITERION, TIGHT_CRITERION, IouCriterion, MatchCriterion
from lcdetect.training.settings import Settings

_HEAD_AND_SHOULDERS = CropConfig(12, 16, width=3.0, height=4.0, top_offset=1.25)
_UPPER_BODY = CropConfig(16, 24, width=4.0, height=6.0, top_offset=1.25)
_HEAD = CropConfig(16, 16, width=2.0, height=2.0, top_offset=1.0)
_HEAD_AND_NECK = CropConfig(12, 14, width=3.0, height=3.5, top_offset=1.25)
_FACE = CropConfig(18, 20, width=1.62, height=1.8, top_offset=0.95)
# Each crop's (grid_size, scale), for _create_crop_config.
_OBJECT_CROPS = ((12, 2.0), (16, 1.6), (22, 1.3), (10, 2.4))
_PASTED_CROPS = ((12, 1.3), (16, 1.15), (22, 1.05), (8, 1.05))


class RefinerPlan(NamedTuple):
    """How to train one refiner.

    Attributes
    ----------
    config : RefinerConfig
    match_criterion : MatchCriterion
        Determines which candidates are positives.
    augmentation_factor : float
        Multiplies the number of augmentations per image.
    classifier_budget, regressor_budget : TrainingBudget
        For each classification forest, and for each of the four box delta forests.
    exact_labels_only : bool
        Whether to use only images with exact boxes, and treat every unlabeled object in them as a negative.
    is_multiclass : bool
        Whether a model with several classes gets one classification forest per class.
    """

    config: RefinerConfig
    match_criterion: MatchCriterion
    augmentation_factor: float
    classifier_budget: TrainingBudget
    regressor_budget: TrainingBudget
    exact_labels_only: bool = False
    is_multiclass: bool = False


class RefinerStrategy(NamedTuple):
    """How to train the refiner chain for one subject.

    Attributes
    ----------
    create_plans : callable
        Returns one plan per refiner, in order.
    neighbor_weight : float
        The chain's weight for neighbor rescoring, in a model without a context forest.
    use_size_feature : bool
        Whether trees may test a candidate's box size.
    max_size_weight : float
        Upper limit on the sample weight, which grows with the box size.
    preserves_color : bool
        Whether augmentation must keep the images' colors.
    """

    create_plans: Callable[[Model, Settings], list[RefinerPlan]]
    neighbor_weight: float
    use_size_feature: bool
    max_size_weight: float
    preserves_color: bool


def _create_head_plans(model: Model, settings: Settings) -> list[RefinerPlan]:
    """Plan two refiners that classify a head with its upper body, and a third for the face.

    A visible face is evidence for a head, but a head may face away, so `min_forest_sum` limits the third's penalty.
    """
    tree_count = settings.look_trees
    is_oblivious = settings.features == CELLS.name

    def create_budget(tree_fraction: float, shrinkage: float, split_sample_count: int) -> TrainingBudget:
        """Return the budget for a forest with `tree_fraction` of `tree_count` trees, of maximum depth."""
        return TrainingBudget(int(tree_fraction * tree_count), MAX_DEPTH, shrinkage, split_sample_count, is_oblivious)

    coarse_plan = RefinerPlan(
        RefinerConfig(
            (_HEAD_AND_SHOULDERS,),
            input_score_weight=0.5,
            min_raw_score=-3.0,
            min_center_distance=0.0,
            average_with_mirror=False,
        ),
        LOOSE_CRITERION,
        augmentation_factor=0.3,
        classifier_budget=create_budget(1 / 3, 0.12, 50_000),
        regressor_budget=create_budget(1 / 20, 0.14, 25_000),
    )
    fine_plan = RefinerPlan(
        RefinerConfig(
            (_UPPER_BODY, _HEAD),
            input_score_weight=0.5,
            min_raw_score=-4.5,
            min_center_distance=0.0,
            average_with_mirror=settings.mirror,
        ),
        TIGHT_CRITERION,
        augmentation_factor=1.0,
        classifier_budget=create_budget(1, 0.08, 60_000),
        regressor_budget=create_budget(1 / 15, 0.12, 25_000),
    )
    face_plan = RefinerPlan(
        fine_plan.config.replace(
            crops=(_FACE, _HEAD_AND_NECK),
            input_score_weight=1.0,
            min_forest_sum=-1.8,
            min_raw_score=-12.0,
            min_center_distance=0.6,
        ),
        TIGHT_CRITERION,
        augmentation_factor=2.0,
        classifier_budget=create_budget(2 / 3, 0.08, 50_000),
        regressor_budget=create_budget(1 / 7, 0.1, 35_000),
        exact_labels_only=True,
    )
    return [coarse_plan, fine_plan, face_plan]


def _create_object_plans(model: Model, settings: Settings) -> list[RefinerPlan]:
    """Plan three refiners. The last also has a wide crop, which distinguishes an object from a part of one."""
    return _create_iou_plans([_create_crop_config(model, *crop_spec) for crop_spec in _OBJECT_CROPS], settings)


def create_plans_for_pasted_crops(model: Model, settings: Settings) -> list[RefinerPlan]:
    """Plan three refiners with tight crops, since the surroundings of a composited object are synthetic."""
    return _create_iou_plans([_create_crop_config(model, *crop_spec) for crop_spec in _PASTED_CROPS], settings)


def _create_iou_plans(crops: list[CropConfig], settings: Settings) -> list[RefinerPlan]:
    """Plan three refiners with IoU matching: one each for the first two `crops`, and one for the remaining crops."""
    tree_count = settings.look_trees
    regressor_budget = TrainingBudget(tree_count // 10, 4, 0.15, 5_000)
    coarse_plan = RefinerPlan(
        RefinerConfig(
            (crops[0],), input_score_weight=1.0, min_raw_score=-7.0, min_center_distance=0.0, average_with_mirror=False
        ),
        IouCriterion(positive_iou=0.55, negative_iou=0.35),
        augmentation_factor=0.5,
        classifier_budget=TrainingBudget(tree_count // 4, 4, 0.12, 12_000),
        regressor_budget=regressor_budget,
    )
    intermediate_plan = coarse_plan._replace(
        config=coarse_plan.config.replace(
            crops=(crops[1],), input_score_weight=0.5, average_with_mirror=settings.mirror
        ),
        match_criterion=IouCriterion(positive_iou=0.65, negative_iou=0.4),
    )
    fine_plan = RefinerPlan(
        intermediate_plan.config.replace(crops=tuple(crops[2:]), min_raw_score=-12.0),
        IouCriterion(positive_iou=0.6, negative_iou=0.45),
        augmentation_factor=1.0,
        classifier_budget=TrainingBudget(tree_count, 5, 0.08, 12_000),
        regressor_budget=regressor_budget,
        is_multiclass=True,
    )
    return [coarse_plan, intermediate_plan, fine_plan]


def _create_crop_config(model: Model, grid_size: int, scale: float) -> CropConfig:
    """Return a crop that is `scale` times the window, with its aspect ratio and about ``grid_size**2`` cells.

    The crop is centered on the window. Its column and row counts are even, from 4 to 64.
    """
    width, height = np.divide(model.window_size, model.base_box_size).tolist()
    sqrt_aspect_ratio = (width / height) ** 0.5
    columns, rows = (
        int(np.clip(2 * round(grid_size * extent / 2), 4, 64)) for extent in (sqrt_aspect_ratio, 1 / sqrt_aspect_ratio)
    )
    _, relative_top, _, relative_height = model.face
    return CropConfig(
        columns, rows, scale * width, scale * height, (relative_top + relative_height / 2 + (scale - 1) / 2) * height
    )


STRATEGIES_BY_SUBJECT = {
    # Heads have a nearly constant physical size. Large ones are rare and more detailed, so they get more weight.
    HEADS: RefinerStrategy(
        _create_head_plans, neighbor_weight=1.0, use_size_feature=True, max_size_weight=2.5, preserves_color=False
    ),
    OBJECTS: RefinerStrategy(
        _create_object_plans, neighbor_weight=0.0, use_size_feature=False, max_size_weight=1.0, preserves_color=True
    ),
}
