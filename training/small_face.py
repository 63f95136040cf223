"""Train small-face, the default model: a soft cascade on pooled channels from head to waist, with refiners."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import heads
import recipe
from captions import write_captioned_images
from cutouts import write_composite_images
from round_distractors import write_round_distractor_images

import lcdetect
from lcdetect.training.data.training_image import TrainingImage

SETTINGS: dict[str, Any] = {
    "features": "cells",
    "size": (18, 18),  # The face in this window is 8 px.
    "stages": 13,
    "depth": 6,
    "min_acceptance": 0,
    "false_alarm_rate": 0.62,
    "candidates": 256,
    "max_trees": 128,
    "scale_step": 2**0.5,
    "copies": 4,
    "max_per_photo": 20,
    "max_positives": 500_000,
    "stage_negatives": 300_000,
    "holdout": 0.02,
    "hard_views": True,
    "second_look": True,
    "fit_to_data": False,
    "look_views": 3,
    "look_trees": 7500,
}
CAPTION_STRIDE = 4  # Of every four backgrounds, one gets captions and another gets round distractors.
COMPOSITE_IMAGE_COUNT = 1200
# These were chosen on street/, station/, rooms/, PETS 2009 below frame 400, and the held-out images.
STAGE_THRESHOLD_OFFSETS = (1.8, 1.8, 1.7, 1.5, 1.2, 0.9, 0.7, 0.4)  # added to the first stages' thresholds
NEIGHBOR_WEIGHT = 0.3
SIZE_SLOPE = 0.5
BIAS_SHIFT = -0.2
THRESHOLD = 0.2


def load_training_data(data_directory: Path, temporary_directory: Path) -> tuple[list[TrainingImage], list[Path]]:
    """Return the labeled images and the background paths. Synthetic images are written to `temporary_directory`."""
    images = [image for load in heads.DATASET_LOADERS for image in heads.get_training_split(load(data_directory))]
    backgrounds = heads.list_backgrounds(data_directory)
    empty_image_paths = [image.source for image in images if not len(image.boxes) and isinstance(image.source, Path)]
    images += write_composite_images(
        data_directory, backgrounds + empty_image_paths, COMPOSITE_IMAGE_COUNT, temporary_directory
    )
    distractors = write_captioned_images(
        backgrounds[::CAPTION_STRIDE], temporary_directory
    ) + write_round_distractor_images(backgrounds[1::CAPTION_STRIDE], temporary_directory)
    return images, backgrounds + distractors


def build_model(data_directory: Path, checkpoint: Path, threads: int | None) -> lcdetect.Model:
    """Train and tune the model. See `recipe.run_recipe` for the parameters."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        model = lcdetect.train(
            *load_training_data(data_directory, Path(temporary_directory)),
            **SETTINGS,
            checkpoint=checkpoint,
            threads=threads,
        )
    return apply_tuned_settings(model)


def apply_tuned_settings(model: lcdetect.Model) -> lcdetect.Model:
    """Return `model` with the tuned stage thresholds, neighbor weight and calibration.

    Windows that barely pass the first stages rarely pass the last, so the first thresholds can be raised.
    """
    assert model.second_look
    thresholds = model.cascade.stage_thresholds.copy()
    thresholds[: len(STAGE_THRESHOLD_OFFSETS)] += STAGE_THRESHOLD_OFFSETS
    bias = round(model.calibration.bias + BIAS_SHIFT, 3)
    return replace(
        model,
        cascade=replace(model.cascade, stage_thresholds=thresholds),
        second_look=replace(model.second_look, neighbor_weight=NEIGHBOR_WEIGHT),
        calibration=model.calibration.replace(size_slope=SIZE_SLOPE, bias=bias, threshold=THRESHOLD),
    )


if __name__ == "__main__":
    recipe.run_recipe("small-face", build_model)
