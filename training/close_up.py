"""Train close-up, the soft cascade and refiners that `blur` adds for large faces.

Its window excludes the shoulders, and it is trained mostly on strongly augmented images.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import heads
import numpy as np
import recipe
from face_augmentation import StrongFaceAugmenter

import lcdetect
from lcdetect.core.boxes import compute_box_sizes, set_aspect_ratio, to_outer_boxes
from lcdetect.core.threads import resolve_thread_count
from lcdetect.io.images import to_gray
from lcdetect.model.model import Calibration
from lcdetect.model.objects import ObjectClass, Objects
from lcdetect.model.refiner import MAX_DEPTH, CropConfig, RefinerChain, RefinerConfig
from lcdetect.training.data.augmentation import Augmenter
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.progress import ProgressReporter
from lcdetect.training.refiner.fitting import TrainingBudget
from lcdetect.training.refiner.plans import RefinerPlan
from lcdetect.training.refiner.targets import LOOSE_CRITERION, TIGHT_CRITERION
from lcdetect.training.refiner.trainer import RefinerChainTrainer
from lcdetect.training.settings import create_settings

SETTINGS: dict[str, Any] = {
    "window": "object",
    "features": "cells",
    "size": (20, 22),
    "first_scale": 1.5,
    "stages": 13,
    "depth": 6,
    "min_acceptance": 0,
    "hit_rate": 0.98,
    "false_alarm_rate": 0.6,
    "candidates": 256,
    "max_trees": 128,
    "scale_step": 2**0.5,
    "copies": 2,
    "max_per_photo": 12,
    "max_positives": 200_000,
    "stage_negatives": 160_000,
    "holdout": 0.02,
    "second_look": False,
    "fit_to_data": False,
    "look_samples": 450_000,
}
FACE_IN_WINDOW = (0.125, 0.2, 0.75, 0.8)  # x, y, w, h as fractions; the window includes hair and ears.
MIN_FACE_SIZE = 24  # pixels
MIN_LABEL_SIZE = 22  # pixels; smaller faces have too little detail and are ignored
CASCADE_AUGMENTATION_COUNT = 3
MAX_OVERHANG = 0.5
_FACE_ASPECT_RATIO = 15 / 17.6
_FACE_CROP = CropConfig(20, 22, width=1.6, height=1.76, top_offset=0.92)
_HEAD_AND_NECK_CROP = CropConfig(12, 14, width=3.0, height=3.5, top_offset=1.25)
# Each refiner's plan, and its number of augmentations per image.
REFINER_PLANS = (
    (
        RefinerPlan(
            RefinerConfig(
                (CropConfig(14, 14, width=2.0, height=2.0, top_offset=1.0),),
                input_score_weight=0.0,
                min_raw_score=-4.5,
                min_center_distance=0,
                average_with_mirror=False,
            ),
            LOOSE_CRITERION,
            augmentation_factor=1,
            classifier_budget=TrainingBudget(2000, MAX_DEPTH, 0.12, 50_000, True),
            regressor_budget=TrainingBudget(375, MAX_DEPTH, 0.14, 25_000, True),
        ),
        2,
    ),
    (
        RefinerPlan(
            RefinerConfig(
                (_FACE_CROP, _HEAD_AND_NECK_CROP),
                input_score_weight=0.3,
                min_raw_score=-8.0,
                min_center_distance=0,
                average_with_mirror=True,
            ),
            TIGHT_CRITERION,
            augmentation_factor=1,
            classifier_budget=TrainingBudget(7000, MAX_DEPTH, 0.09, 60_000, True),
            regressor_budget=TrainingBudget(625, MAX_DEPTH, 0.12, 25_000, True),
        ),
        8,
    ),
)
AUGMENTER = StrongFaceAugmenter(MIN_FACE_SIZE, allows_flip=True, is_strong=True)


class _CloseUpTrainer(RefinerChainTrainer):
    """A refiner trainer that uses the strong face augmentation."""

    def _create_augmenter(self, model: lcdetect.Model) -> Augmenter:
        return AUGMENTER

    def append_refiner(self, model: lcdetect.Model, plan: RefinerPlan, augmentation_count: int) -> lcdetect.Model:
        """Train one refiner by `plan`, and return `model` with it appended and with the calibration reset."""
        refiners = model.second_look.refiners if model.second_look else ()
        refiner = self._train_refiner(model, plan, len(refiners), augmentation_count)
        return replace(model, second_look=RefinerChain((*refiners, refiner)), calibration=Calibration())


def load_training_images(data_directory: Path) -> list[TrainingImage]:
    """Load the face images and backgrounds from `data_directory`.

    A WIDER image with many faces is repeated, up to 6 times, because each augmentation crops only one region of it. One
    without a face of at least MIN_LABEL_SIZE pixels is omitted.
    """
    images = []
    for image in heads.get_training_split(heads.load_wider_faces(data_directory)):
        ignore = image.ignore | (compute_box_sizes(image.boxes) < MIN_LABEL_SIZE)
        images += [replace(image, ignore=ignore, unlabeled_fraction=0.02)] * min(round(1.3 * (~ignore).sum() ** 0.5), 6)
    images += heads.get_training_split(heads.load_clothing(data_directory))[::2]
    object_images = [
        replace(image, ignore=np.ones(len(image.boxes), bool))
        for image in heads.get_training_split(heads.load_imagen(data_directory))
    ]
    return (
        images
        + object_images
        + [TrainingImage(path, is_labeled=True) for path in heads.list_backgrounds(data_directory)[::2]]
    )


def train_cascade(images: list[TrainingImage], checkpoint: Path, threads: int | None) -> lcdetect.Model:
    """Train the cascade on grayscale augmentations of `images`, and return a model without refiners."""
    rng = np.random.default_rng(0)
    augmented_images = []
    for image in images:
        original_pixels = image.read_pixels(color=True)
        for _ in range(CASCADE_AUGMENTATION_COUNT if (~image.ignore).any() else 1):
            pixels, labels, ignore, _ = AUGMENTER.augment_image(image, original_pixels, rng)
            windows = np.where(
                ignore[:, None], labels, to_outer_boxes(set_aspect_ratio(labels, _FACE_ASPECT_RATIO), FACE_IN_WINDOW)
            )
            is_visible = ((labels[:, :2] < pixels.shape[1::-1]) & (labels[:, :2] + labels[:, 2:] > 0)).all(axis=1)
            augmented_images.append(
                TrainingImage(to_gray(pixels), windows[is_visible], ignore[is_visible], is_labeled=True)
            )
    model = lcdetect.train(augmented_images, **SETTINGS, checkpoint=checkpoint, threads=threads)
    scanning = model.scanning.replace(max_overhang=MAX_OVERHANG, max_skipped_stages=1)
    # With `objects` set, the scan does not suppress nested boxes, which leaves that decision to the refiners.
    return replace(
        model, face=FACE_IN_WINDOW, scanning=scanning, objects=Objects((ObjectClass("", MIN_FACE_SIZE, 100_000),))
    )


def append_refiner(
    model: lcdetect.Model, images: list[TrainingImage], refiner_index: int, threads: int | None
) -> lcdetect.Model:
    """Train refiner `refiner_index` of `REFINER_PLANS` on `images`, and return `model` with it appended."""
    return _CloseUpTrainer(
        images, create_settings(SETTINGS), resolve_thread_count(threads), ProgressReporter(True)
    ).append_refiner(model, *REFINER_PLANS[refiner_index])


def build_model(data_directory: Path, checkpoint: Path, threads: int | None) -> lcdetect.Model:
    """Train the cascade and then each refiner. See `recipe.run_recipe` for the parameters."""
    images = load_training_images(data_directory)
    model = train_cascade(images, checkpoint, threads)
    for refiner_index in range(len(REFINER_PLANS)):
        model = append_refiner(model, images, refiner_index, threads)
    return model


if __name__ == "__main__":
    recipe.run_recipe("close-up", build_model)
