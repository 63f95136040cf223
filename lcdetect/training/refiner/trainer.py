"""Training of a refiner chain: cascaded classification and bounding box regression on a cascade's candidates.

Each refiner is trained on the boxes that the cascade and the earlier refiners output.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from lcdetect.core.errors import require
from lcdetect.detection.detector import Detector
from lcdetect.detection.refinement import RefineDetections
from lcdetect.model.model import Model
from lcdetect.model.refiner import Forest, LinearModel, RefinerChain, RefinerModel
from lcdetect.training.boosting.losses import PositiveUnlabeledLoss
from lcdetect.training.data.augmentation import Augmenter
from lcdetect.training.data.object_augmentation import ObjectAugmenter
from lcdetect.training.data.rotation import RotationPolicy
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.features.crops import CropFeatureSpace
from lcdetect.training.progress import ProgressReporter
from lcdetect.training.refiner.bodies import fit_body_refiner
from lcdetect.training.refiner.context import fit_context_forest
from lcdetect.training.refiner.examples import ExampleCollector, RefinerExamples
from lcdetect.training.refiner.fitting import FittingTask, ForestFitter, create_box_regression_tasks
from lcdetect.training.refiner.linear import compute_pixel_gains
from lcdetect.training.refiner.plans import STRATEGIES_BY_SUBJECT, RefinerPlan, create_plans_for_pasted_crops
from lcdetect.training.seeds import RandomStream, create_rng
from lcdetect.training.settings import Settings

_MAX_SAMPLE_BYTES = 5 << 30
_TARGET_AUGMENTED_OBJECTS = 20_000  # Small datasets get more augmentations per image, to approach this total.
_AUGMENTATION_COUNT_RANGE = (3, 12)  # per image
_MIN_POSITIVES = 20
_APPROXIMATE_BOX_WEIGHT = 0.15  # in box regression
_UNIT_WEIGHT_SIZE_RATIO = 1.25  # Boxes above this multiple of the minimum box size get a weight above 1.
_CLASS_SIZE_TOLERANCE = 1.2  # factor by which a class's size range is widened
_MINING_TIME_FRACTION = 0.7  # of one refiner's training time
_BACKGROUND_AUGMENTATION_RATIO = 0.7  # approximate limit on augmented backgrounds per augmented labeled image


@dataclass(frozen=True, eq=False)
class RefinerChainTrainer:
    """Trains the refiners of a model, one after another.

    Attributes
    ----------
    images : sequence of TrainingImage
        Labeled images and backgrounds.
    settings : Settings
    threads : int
    progress : ProgressReporter
    synthetic_negatives : sequence of TrainingImage
        Each is augmented at most once per refiner.
    rotation_policy : RotationPolicy
    is_original_scale : bool
        Whether the images were not downscaled, in which case box size is a meaningful feature.
    training_budget : float
        The amount of `progress` that all refiners together account for.
    """

    images: Sequence[TrainingImage]
    settings: Settings
    threads: int
    progress: ProgressReporter
    synthetic_negatives: Sequence[TrainingImage] = ()
    rotation_policy: RotationPolicy = field(default_factory=RotationPolicy)
    is_original_scale: bool = False
    training_budget: float = 1.0

    def add_refiners(self, model: Model) -> Model:
        """Return a copy of `model` with a newly trained `second_look`.

        With ``settings.hard_views``, it also gets a context forest and, if any image has body boxes, a body refiner.
        The cascade's raw score is not a feature of the refiners, because it is optimistic on the training images.

        Raises
        ------
        DataError
            If the cascade detects too few labeled objects, or none of some class.
        """
        augmentation_count = self.settings.look_views or int(
            np.clip(_TARGET_AUGMENTED_OBJECTS // self._object_count, *_AUGMENTATION_COUNT_RANGE)
        )
        strategy = STRATEGIES_BY_SUBJECT[model.subject]
        has_composites = any(image.render_composite for image in self.images)
        create_plans = create_plans_for_pasted_crops if has_composites else strategy.create_plans
        plans = create_plans(model, self.settings)
        augmentation_factors = np.array([plan.augmentation_factor for plan in plans])
        refiners: tuple[RefinerModel, ...] = ()
        for plan, step_budget in zip(
            plans, self.training_budget * augmentation_factors / augmentation_factors.sum(), strict=True
        ):
            partial_model = replace(model, second_look=RefinerChain(refiners) if refiners else None)
            with self.progress.track_step(step_budget):
                scaled_count = max(1, round(plan.augmentation_factor * augmentation_count))
                refiners += (self._train_refiner(partial_model, plan, len(refiners), scaled_count),)
        if not self.settings.hard_views:
            return replace(model, second_look=RefinerChain(refiners, strategy.neighbor_weight))
        model = replace(model, second_look=RefinerChain(refiners))
        return replace(
            model, context=self._train_context_forest(model, plans[0]), body_refiner=self._train_body_refiner(model)
        )

    def _train_context_forest(self, model: Model, plan: RefinerPlan) -> Forest:
        """Fit the forest that rescores the refined detections of `model` from their neighbors."""
        self.progress.set_status("context forest")
        assert model.second_look
        refiner_index = len(model.second_look.refiners)
        rng = create_rng(self.settings.seed, RandomStream.REFINER_TREES, refiner_index)
        return fit_context_forest(self._create_collector(model, plan, refiner_index, augmentation_count=1), rng)

    def _train_body_refiner(self, model: Model) -> RefinerModel | None:
        """Fit the head-to-body box regressor, or return None if no image has body boxes."""
        images = [image for image in self.images if image.body_boxes is not None]
        if not images:
            return None
        augmenter = Augmenter(model.smallest_face, self.settings.mirror)
        return fit_body_refiner(images, augmenter, self.settings.seed, self.threads, self.progress.set_status)

    def _create_augmenter(self, model: Model) -> Augmenter | ObjectAugmenter:
        """Create the augmenter for the subject of `model`."""
        if STRATEGIES_BY_SUBJECT[model.subject].preserves_color:
            return ObjectAugmenter(model.smallest_face, self.settings.mirror, self.rotation_policy)
        return Augmenter(model.smallest_face, self.settings.mirror, is_strong=self.settings.hard_views)

    @property
    def _object_count(self) -> int:
        """The number of labels that are not ignored."""
        return sum(int((~image.ignore).sum()) for image in self.images)

    def _train_refiner(
        self, model: Model, plan: RefinerPlan, refiner_index: int, augmentation_count: int
    ) -> RefinerModel:
        """Mine examples with `model`, and fit one refiner's classification and box regression forests.

        `model` holds the `refiner_index` earlier refiners, and `augmentation_count` is per image. Raise DataError if
        there are fewer than _MIN_POSITIVES positive candidates, or none of some class.
        """

        def report_progress(status: str, fraction: float) -> None:
            self.progress.set_status(f"refiner {refiner_index + 1}: {status}", fraction)

        samples, examples = self._create_collector(model, plan, refiner_index, augmentation_count).collect_examples(
            plan.config,
            min(self.settings.look_samples, _MAX_SAMPLE_BYTES // plan.config.feature_count),
            lambda status, fraction: report_progress(status, _MINING_TIME_FRACTION * fraction),
        )
        positive_count = int((examples.signs > 0).sum())
        negative_count = int((examples.signs < 0).sum())
        self.progress.log_message(
            f"refiner {refiner_index + 1}: {positive_count} positive and {negative_count} negative candidates "
            f"from {augmentation_count} augmentations per image"
        )
        require(
            positive_count >= _MIN_POSITIVES,
            f"the cascade detects too few labeled objects to train the refiners: "
            f"{positive_count} positive candidates, but at least {_MIN_POSITIVES} are required",
        )

        space = CropFeatureSpace(
            plan.config,
            use_size_feature=STRATEGIES_BY_SUBJECT[model.subject].use_size_feature or self.is_original_scale,
        )
        gains = compute_pixel_gains(plan.config) if self.settings.fit_to_data else None
        rng = create_rng(self.settings.seed, RandomStream.REFINER_TREES, refiner_index)
        classification_tasks = self._create_classification_tasks(model, plan, examples)
        tasks = [*classification_tasks, *self._create_regression_tasks(plan, examples)]
        cumulative_tree_counts = np.cumsum([0, *(task.training_budget.tree_count for task in tasks)])
        progress_boundaries = (
            _MINING_TIME_FRACTION + (1 - _MINING_TIME_FRACTION) * cumulative_tree_counts / cumulative_tree_counts[-1]
        )
        results = []
        for task, progress_range in zip(tasks, pairwise(progress_boundaries), strict=True):

            def report_task_progress(
                status: str, fraction: float, progress_range: tuple[float, float] = progress_range
            ) -> None:
                report_progress(status, float(np.interp(fraction, (0, 1), progress_range)))

            results.append(ForestFitter(samples, space, self.threads, report_task_progress, gains).fit(task, rng))
        forests, templates = zip(*results, strict=True)
        linear_model = LinearModel.from_weights(templates) if self.settings.fit_to_data else None
        return RefinerModel(
            plan.config, forests[: len(classification_tasks)], forests[len(classification_tasks) :], linear_model
        )

    def _create_collector(
        self, model: Model, plan: RefinerPlan, refiner_index: int, augmentation_count: int
    ) -> ExampleCollector:
        """Select the images for one refiner, and create the collector that runs `model` on them.

        `augmentation_count` is per image. Synthetic negatives get one augmentation each, and a plan with an
        `augmentation_factor` below 1 uses only half of them.
        """
        images = self.images
        if plan.exact_labels_only:
            images = [image.faces_only or image for image in images]
            images = [replace(image, unlabeled_fraction=0) for image in images if not image.has_approximate_boxes]
        images_with_counts = [(image, augmentation_count) for image in images]
        if self.settings.fit_to_data:
            images_with_counts = _subsample_backgrounds(images, augmentation_count, refiner_index)
        synthetic_negatives = (
            self.synthetic_negatives[refiner_index % 2 :: 2]
            if plan.augmentation_factor < 1
            else self.synthetic_negatives
        )
        return ExampleCollector(
            images_with_counts + [(image, 1) for image in synthetic_negatives],
            Detector(model, threads=1).build_pipeline().select_steps(RefineDetections),
            self._create_augmenter(model),
            plan.match_criterion,
            (self.settings.seed, refiner_index),
            self.threads,
            adds_jittered_boxes=bool(self.settings.fit_to_data),
        )

    def _create_classification_tasks(
        self, model: Model, plan: RefinerPlan, examples: RefinerExamples
    ) -> list[FittingTask]:
        """Create one classification task, or one per class for a multiclass plan and a model with several classes.

        A class's negatives are limited to boxes within its size range. Raise DataError if a class has no positive.
        """
        weights = np.where(examples.signs == 0, 0.0, 1.0)
        relative_sizes = examples.box_sizes / (_UNIT_WEIGHT_SIZE_RATIO * model.smallest_face)
        weights *= np.clip(relative_sizes, 1, STRATEGIES_BY_SUBJECT[model.subject].max_size_weight)

        def create_task(signs: np.ndarray, weights: np.ndarray, object_count: int) -> FittingTask:
            def create_loss(indices: np.ndarray, sample_weights: np.ndarray) -> PositiveUnlabeledLoss:
                return PositiveUnlabeledLoss(signs[indices], sample_weights, examples.unlabeled_fractions[indices])

            return FittingTask(
                create_loss, weights, plan.classifier_budget, plan.config.score_unit, object_count, signs > 0
            )

        if not (plan.is_multiclass and model.class_count > 1):
            return [create_task(examples.signs, weights, self._object_count)]
        assert model.objects is not None
        tasks = []
        for object_class in model.objects.classes:
            is_class_member = examples.class_names == object_class.name
            is_in_size_range = (examples.box_sizes > object_class.min_size / _CLASS_SIZE_TOLERANCE) & (
                examples.box_sizes < object_class.max_size * _CLASS_SIZE_TOLERANCE
            )
            signs = np.where(is_class_member | (examples.signs == 0), examples.signs, -1)
            require(
                (signs > 0).any(),
                f"the cascade detects no object of class {object_class.name}; label more examples of it",
            )
            object_count = sum(
                int((~image.ignore & (image.class_names == object_class.name)).sum()) for image in self.images
            )
            tasks.append(create_task(signs, weights * (is_in_size_range | (signs > 0)), object_count))
        return tasks

    def _create_regression_tasks(self, plan: RefinerPlan, examples: RefinerExamples) -> list[FittingTask]:
        """Create the four box regression tasks, with a lower weight for approximate boxes."""
        weights = np.where(
            examples.has_box_target, np.where(examples.has_approximate_box, _APPROXIMATE_BOX_WEIGHT, 1), 0
        )
        return create_box_regression_tasks(
            examples.box_deltas, weights, plan.regressor_budget, plan.config.delta_unit, self._object_count
        )


def _subsample_backgrounds(
    images: Sequence[TrainingImage], augmentation_count: int, refiner_index: int
) -> list[tuple[TrainingImage, int]]:
    """Pair each image with its number of augmentations, limiting the total for backgrounds.

    If there are too many backgrounds for one augmentation each, `refiner_index` selects a different subset.
    """
    labeled_images = [(image, augmentation_count) for image in images if not image.ignore.all()]
    backgrounds = [image for image in images if image.ignore.all()]
    count_per_background = (
        _BACKGROUND_AUGMENTATION_RATIO * augmentation_count * len(labeled_images) / max(len(backgrounds), 1)
    )
    step = math.ceil(1 / count_per_background)
    return labeled_images + [
        (image, int(np.clip(round(count_per_background), 1, augmentation_count)))
        for image in backgrounds[refiner_index % step :: step]
    ]
