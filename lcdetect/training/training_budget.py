"""Scaling of model size and training time to the number of labeled objects and the cost of a scan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lcdetect.training.data.crops import composite_crop_sources
from lcdetect.training.data.dataset import Dataset, TrainingSources, prepare_dataset
from lcdetect.training.data.inputs import SizedImage
from lcdetect.training.data.label_statistics import (
    compute_object_statistics,
    compute_training_scale,
    downscale_images,
    remove_size_limits,
)
from lcdetect.training.data.layout import SampleLayout, create_layout
from lcdetect.training.data.object_augmentation import CROP_SIZE_IN_MIN_BOXES
from lcdetect.training.data.orientation import has_arbitrary_orientation
from lcdetect.training.data.oriented_boxes import estimate_oriented_boxes
from lcdetect.training.data.symmetries import is_mirror_asymmetric, is_rotation_invariant
from lcdetect.training.defaults import ByObjectCount
from lcdetect.training.families import TRAINING_METHODS
from lcdetect.training.settings import DEFAULTS, Settings, create_settings

# Augmented images for refiner training, by window type. With the object window, each is a crop of a large image.
_TOTAL_AUGMENTATIONS = {"context": ByObjectCount(90, 700, 12_000), "object": ByObjectCount(200, 1400, 8000)}
_AUGMENTATIONS_PER_IMAGE_RANGE = {"context": (2, 40), "object": (2, 120)}
_SYNTHETIC_NEGATIVE_COUNT = ByObjectCount(240, 600, 900)
# Refiners are more accurate than the cascade, so small images use a higher acceptance to reach this count.
_TARGET_ACCEPTED_WINDOWS_PER_IMAGE = 1500
_MIN_ACCEPTANCE_RANGE = (2e-3, 4e-2)
# Work is the windows per augmented image times the objects per image. Below the reference value, the refiners get more
# augmentations, trees and samples.
_REFERENCE_WORK = 2_000_000
_BUDGET_SCALE_RANGE = (0.7, 2.2)


def create_dataset_and_settings(
    sources: TrainingSources, overrides: Mapping[str, Any], threads: int
) -> tuple[Dataset, Settings]:
    """Prepare the dataset, and with `fit_to_data` derive the default settings from it.

    Parameters
    ----------
    sources : TrainingSources
        Positive and negative images.
    overrides : mapping
        Settings that the user specified. They take precedence over derived values.
    threads : int
        Number of worker threads.

    Returns
    -------
    dataset : Dataset
        Training data, downscaled by ``dataset.scale``.
    settings : Settings
        Final settings.
    """
    settings = create_settings(overrides)
    method = TRAINING_METHODS[settings.features]
    from_crops = sources.has_crops
    if from_crops and settings.second_look:
        sources = composite_crop_sources(sources, settings)
    if from_crops or settings.one_class or settings.window == "context" or not settings.fit_to_data:
        sources = replace(
            sources,
            positives=[source._replace(image=replace(source.image, classes=None)) for source in sources.positives],
        )
    images = [image for image, *_ in sources.positives]
    if not settings.fit_to_data or all(image.ignore.all() for image in images):
        layout = create_layout(settings, sources.aspect_ratio, sources.has_crops, method.fits_label_shape)
        return prepare_dataset(sources, layout, settings, method.target_positive_count, threads), settings

    _, class_counts = np.unique(
        np.concatenate([image.class_names[~image.ignore] for image in images]), return_counts=True
    )
    object_count = float(np.exp(np.log(class_counts).mean()))  # geometric mean over the classes
    settings = create_settings(overrides, object_count)
    objects = None
    scale = 1.0
    if settings.window == "object":  # A context model must detect heads of any size, regardless of the labels' sizes.
        objects = (
            remove_size_limits(compute_object_statistics(images)) if from_crops else compute_object_statistics(images)
        )
        scale = compute_training_scale(objects)
        objects = objects.scale_sizes(scale)
    positives, negatives = (downscale_images(group, scale, threads) for group in (sources.positives, sources.negatives))
    if objects:
        positives, settings = _infer_symmetries(positives, settings, overrides)
    layout = create_layout(settings, sources.aspect_ratio, False, method.fits_label_shape, objects)
    budget_settings = _compute_budget_settings(positives, layout, settings, object_count)
    settings = settings.replace(**{name: value for name, value in budget_settings.items() if name not in overrides})
    target_positive_count = DEFAULTS["max_positives"].fitted.interpolate_value(object_count)
    dataset = prepare_dataset(
        TrainingSources(positives, negatives, sources.problems), layout, settings, target_positive_count, threads
    )
    synthetic_negative_count = _SYNTHETIC_NEGATIVE_COUNT.interpolate_value(object_count)
    return replace(dataset, synthetic_negative_count=synthetic_negative_count, scale=scale), settings


def _infer_symmetries(
    positives: list[SizedImage], settings: Settings, overrides: Mapping[str, Any]
) -> tuple[list[SizedImage], Settings]:
    """Infer `mirror` and `turn` from the labels, unless overridden. With ``turn="any"``, estimate oriented boxes."""
    images = [image for image, *_ in positives]
    if "mirror" not in overrides and is_mirror_asymmetric(images):
        settings = settings.replace(mirror=False)
    if "turn" not in overrides and has_arbitrary_orientation(images):
        settings = settings.replace(turn="any")
    elif "turn" not in overrides and settings.mirror and is_rotation_invariant(images):
        settings = settings.replace(turn="quarter")
    if settings.turn == "any":
        positives = [
            source._replace(image=image)
            for source, image in zip(positives, estimate_oriented_boxes(images), strict=True)
        ]
    return positives, settings


def _compute_budget_settings(
    positives: Sequence[SizedImage], layout: SampleLayout, settings: Settings, object_count: float
) -> dict[str, Any]:
    """Return the settings that depend on the cost of scanning one image."""
    budget_settings: dict[str, Any] = {}
    budget_scale = 1.0
    if layout.objects:
        # The median image area, in units of the smallest object's area.
        area = np.median([width * height for _, (width, height), _ in positives]) / layout.objects.min_size**2
        windows_per_area = np.prod(layout.object_size) / (1 - layout.scanning.scale_step**-2)  # over all scales
        work = windows_per_area * min(area, CROP_SIZE_IN_MIN_BOXES**2) * object_count / len(positives)
        if not any(image.render_composite for image, *_ in positives):  # Composited crops gain little from more.
            budget_scale = float(np.clip(np.sqrt(_REFERENCE_WORK / work), *_BUDGET_SCALE_RANGE))
        budget_settings = {
            name: round(budget_scale * getattr(settings, name)) for name in ("look_trees", "look_samples")
        }
        acceptance = _TARGET_ACCEPTED_WINDOWS_PER_IMAGE / (windows_per_area * area)
        budget_settings["min_acceptance"] = round(float(np.clip(acceptance, *_MIN_ACCEPTANCE_RANGE)), 4)
    per_image_count = round(
        budget_scale * _TOTAL_AUGMENTATIONS[settings.window].interpolate_value(object_count) / len(positives)
    )
    per_image_range = _AUGMENTATIONS_PER_IMAGE_RANGE[settings.window]
    return budget_settings | {"look_views": int(np.clip(per_image_count, *per_image_range))}
