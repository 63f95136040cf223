"""Registry of the feature space and stage trainer of each feature family."""

from collections.abc import Callable
from dataclasses import dataclass

from lcdetect.training.data.layout import SampleLayout
from lcdetect.training.features.channels import ChannelFeatureSpace
from lcdetect.training.features.integral_images import HaarFeatureSpace, LbpFeatureSpace
from lcdetect.training.features.space import WindowFeatureSpace
from lcdetect.training.settings import Settings
from lcdetect.training.stages.classic import ClassicCascadeTrainer
from lcdetect.training.stages.protocol import StageTrainer, TrainingContext
from lcdetect.training.stages.soft import SoftCascadeTrainer


@dataclass(frozen=True)
class TrainingMethod:
    """The components that train one feature family.

    Attributes
    ----------
    create_feature_space : callable
        Factory of the candidate features of a window.
    create_stage_trainer : callable
        Factory of the stage trainer, for a classic or a soft cascade.
    target_positive_count : int
        Number of positive samples to reach by adding jittered copies.
    fits_label_shape : bool
        Whether the reported box is narrowed to the labels' aspect ratio. Classic cascades keep the paper's box.
    """

    create_feature_space: Callable[[SampleLayout, Settings], WindowFeatureSpace]
    create_stage_trainer: Callable[[TrainingContext], StageTrainer]
    target_positive_count: int
    fits_label_shape: bool


def _create_channel_space(layout: SampleLayout, settings: Settings) -> ChannelFeatureSpace:
    return ChannelFeatureSpace(layout.family, layout.patch_size, settings.pairs, exclude_border=layout.from_crops)


def _create_haar_trainer(context: TrainingContext) -> StageTrainer:
    return SoftCascadeTrainer(context) if context.settings.soft_cascade else ClassicCascadeTrainer(context)


TRAINING_METHODS = {
    "haar": TrainingMethod(
        lambda layout, settings: HaarFeatureSpace(settings.pool, layout.patch_size), _create_haar_trainer, 4000, False
    ),
    "lbp": TrainingMethod(lambda layout, _: LbpFeatureSpace(layout.patch_size), ClassicCascadeTrainer, 4000, False),
    "channels": TrainingMethod(_create_channel_space, SoftCascadeTrainer, 150_000, fits_label_shape=True),
    "cells": TrainingMethod(_create_channel_space, SoftCascadeTrainer, 150_000, fits_label_shape=True),
}
