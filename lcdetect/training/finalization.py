"""The steps after cascade training: refiner training, score calibration and selection of the default threshold."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from lcdetect.model.model import Calibration, Model
from lcdetect.training.calibration import fit_calibration
from lcdetect.training.data.dataset import Dataset
from lcdetect.training.data.synthetic_negatives import SyntheticNegativeGenerator
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.false_positive_rate import FalsePositiveProfile, raise_threshold_for_false_positive_rate
from lcdetect.training.progress import ProgressReporter
from lcdetect.training.refiner.trainer import RefinerChainTrainer
from lcdetect.training.settings import Settings

# Size prior, in logits per unit of log scale. Small windows outnumber large ones, but small objects do not. The
# imbalance is greater for models trained on crops, which scan every size.
_DEFAULT_SIZE_SLOPE = 0.5
_CROPS_SIZE_SLOPE = 1.0
_CROPS_THRESHOLD = 0.5  # Composited crops contain too little background to justify a lower threshold.
_VALIDATION_SYNTHETIC_NEGATIVE_COUNT = 200


@dataclass(frozen=True, eq=False)
class ModelFinalizer:
    """Turns a trained cascade into a complete model. Call the methods in the order of their definition.

    Attributes
    ----------
    dataset : Dataset
        Data that the cascade was trained on.
    settings : Settings
        Training settings.
    threads : int
        Number of worker threads.
    progress : ProgressReporter
        Receiver of status updates.
    """

    dataset: Dataset
    settings: Settings
    threads: int
    progress: ProgressReporter

    def add_refiners(self, model: Model, training_budget: float) -> Model:
        """Train the refiner chain of `model`, and reset its calibration.

        The refiners' raw scores approximate logits. Their trees use the box size as a feature if the training images
        show objects at their original size. Otherwise a single-class object model gets a size prior in its calibration.
        `training_budget` is the amount of progress work that this step accounts for.
        """
        dataset = self.dataset
        synthetic_negatives = self._generate_synthetic_negatives(range(dataset.synthetic_negative_count))
        is_original_size = dataset.scale == 1 and not dataset.has_crops
        trainer = RefinerChainTrainer(
            dataset.training_images,
            self.settings,
            self.threads,
            self.progress,
            synthetic_negatives,
            dataset.layout.rotation_policy,
            is_original_size,
            training_budget,
        )
        calibration = Calibration()
        if model.objects and model.class_count == 1 and not is_original_size:
            size_slope = self.settings.size_slope
            if size_slope is None:
                size_slope = _CROPS_SIZE_SLOPE if dataset.has_crops else _DEFAULT_SIZE_SLOPE
            bias = -size_slope * math.log(dataset.median_box_size / model.base_box_size)
            calibration = Calibration(size_slope=size_slope, bias=round(bias, 3))
        return replace(trainer.add_refiners(model), calibration=calibration)

    def calibrate_scores(self, model: Model, use_size_prior: bool) -> Model:
        """Fit the calibration of `model` on held-out data, or keep it if there are too few detections.

        `use_size_prior` is passed to `fit_calibration`, unless the model has refiners.
        """
        self.progress.set_status("calibrating")
        images = self.dataset.held_out_images or self.dataset.composite_images
        size_slope = model.calibration.size_slope or self.settings.size_slope
        calibration = fit_calibration(model, images, use_size_prior and not model.second_look, size_slope, self.threads)
        if calibration and model.objects and self.dataset.has_crops:
            calibration = calibration.replace(threshold=_CROPS_THRESHOLD)
        history = {**model.history, "calibrated": calibration is not None}
        return replace(model, calibration=calibration or model.calibration, history=history)

    def adjust_threshold(self, model: Model) -> tuple[Model, FalsePositiveProfile | None]:
        """Raise the default threshold of `model` to limit false positives on unseen synthetic negatives.

        Returns the new model and its false positive profile, or `model` and None if ``model.objects`` is None.
        """
        dataset = self.dataset
        if not model.objects:
            return model, None
        first_index = dataset.synthetic_negative_count
        validation_negatives = self._generate_synthetic_negatives(
            range(first_index, first_index + _VALIDATION_SYNTHETIC_NEGATIVE_COUNT)
        )
        profile = FalsePositiveProfile.from_model(model, validation_negatives, dataset.scale, self.threads)
        images = dataset.held_out_images or dataset.labeled_images
        is_held_out = bool(dataset.held_out_images) and not dataset.has_crops
        return raise_threshold_for_false_positive_rate(model, images, is_held_out, profile, self.threads), profile

    def restore_original_scale(self, model: Model) -> Model:
        """Convert the object sizes and size prior of `model` from the downscaled training images to the originals."""
        bias = model.calibration.bias + model.calibration.size_slope * math.log(self.dataset.scale)
        objects = model.objects and model.objects.scale_sizes(1 / self.dataset.scale)
        return replace(model, objects=objects, calibration=model.calibration.replace(bias=round(bias, 3)))

    def _generate_synthetic_negatives(self, indices: range) -> list[TrainingImage]:
        return [self._negative_generator.generate_image(index) for index in indices]

    @cached_property
    def _negative_generator(self) -> SyntheticNegativeGenerator:
        return SyntheticNegativeGenerator(self.dataset.training_images, self.settings.seed)
