"""Train the two Viola-Jones Haar cascades, local-context and object-centered.

Both use the same images and settings, so that comparing them isolates the effect of the window.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import heads
from captions import write_captioned_images
from haar_images import (
    create_truncated_crops,
    downscale_to_face_height,
    load_training_images,
    load_validation_images,
    write_cleaned_copies,
)
from round_distractors import write_round_distractor_images
from small_face import CAPTION_STRIDE

import lcdetect
from lcdetect.core.threads import resolve_thread_count
from lcdetect.evaluation.findings import CONTEXT_NAME, OBJECT_CENTERED_NAME
from lcdetect.model.model import Model
from lcdetect.training.calibration import fit_calibration
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.experiment import WINDOW_SETTINGS
from lcdetect.training.recipes import RECIPES

SAMPLING_SETTINGS: dict[str, Any] = {
    "copies": 4,
    "max_per_photo": 16,
    "max_positives": 80_000,
    "stage_negatives": 80_000,
    "mined_share": 0.35,
    "holdout": 0.03,
}
FACE_HEIGHTS = {CONTEXT_NAME: 10, OBJECT_CENTERED_NAME: 24}  # pixels, in the window
# These were chosen on street/, PETS 2009 below frame 400, and the held-out images.
SCAN_SETTINGS = {
    "scale_step": 1.19,
    "vote_count": 16,
    "optional_stages": 2,
    "max_skipped_stages": 1,
    "coarse_stages": 9,
}
FIRST_SCALES = {CONTEXT_NAME: 0.75, OBJECT_CENTERED_NAME: 1.0}  # local-context detects faces from 7.5 px.
# As in OpenCV. Features are divided by the contrast, which amplifies noise in grass or walls into false positives.
MIN_CONTRAST = 10.0
CALIBRATION_IMAGE_STRIDE = 3


def train_cascade(
    name: str, images: list[TrainingImage], data_directory: Path, temporary_directory: Path, **options: Any
) -> Model:
    """Train the model `name` on `images`, their truncated crops, and negatives. `options` go to `lcdetect.train`."""
    backgrounds = heads.list_backgrounds(data_directory)
    distractors = write_captioned_images(
        backgrounds[::CAPTION_STRIDE], temporary_directory
    ) + write_round_distractor_images(backgrounds[1::CAPTION_STRIDE], temporary_directory)
    negatives = [
        *backgrounds[::2],
        *distractors,
        *downscale_to_face_height(FACE_HEIGHTS[name], images, temporary_directory),
    ]
    settings = RECIPES["shipped"] | SAMPLING_SETTINGS | WINDOW_SETTINGS[name]
    return lcdetect.train(images + create_truncated_crops(images), negatives, **options, **settings)


def tune_and_calibrate(name: str, model: Model, validation_images: list[TrainingImage], threads: int | None) -> Model:
    """Apply the tuned scan settings to the model `name`, and refit its calibration on `validation_images`.

    A smaller scale step gives each head more votes. Skipping the last stage at coarse octaves keeps a large head whose
    ear would otherwise score higher than it.
    """
    model = replace(
        model,
        cascade=replace(model.cascade, min_contrast=MIN_CONTRAST),
        scanning=model.scanning.replace(first_scale=FIRST_SCALES[name], **SCAN_SETTINGS),
    )
    calibration = fit_calibration(
        model, validation_images, False, model.calibration.size_slope, resolve_thread_count(threads)
    )
    assert calibration is not None
    return replace(model, calibration=calibration)


def build_model(name: str, data_directory: Path, checkpoint: Path, threads: int | None) -> Model:
    """Train and calibrate the model `name`. See `recipe.run_recipe` for the other parameters."""
    with tempfile.TemporaryDirectory() as directory_name:
        temporary_directory = Path(directory_name)
        images = write_cleaned_copies(load_training_images(data_directory, temporary_directory), temporary_directory)
        model = train_cascade(name, images, data_directory, temporary_directory, checkpoint=checkpoint, threads=threads)
        validation_images = write_cleaned_copies(
            load_validation_images(data_directory)[::CALIBRATION_IMAGE_STRIDE], temporary_directory
        )
        return tune_and_calibrate(name, model, validation_images, threads)
