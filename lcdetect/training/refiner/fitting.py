"""Gradient boosting of one refiner output, a class score or a box delta, optionally on top of a linear model.

The linear model (the *template*) is fitted first, and the forest is boosted from its predictions. There are too many
samples for the split search, so each group of trees is grown on a new importance sample.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from lcdetect.model.refiner import Forest, LinearModel
from lcdetect.training.boosting.booster import Booster
from lcdetect.training.boosting.losses import HuberLoss, Loss
from lcdetect.training.boosting.sampling import sample_by_gradient, sample_by_weight
from lcdetect.training.boosting.splits import GRADIENT, HESSIAN
from lcdetect.training.boosting.trees import Tree, TreeGrower
from lcdetect.training.features.crops import CropFeatureSpace
from lcdetect.training.refiner.linear import fit_linear_template
from lcdetect.training.refiner.store import SampleStore

# Few candidate features are evaluated: randomized splits average out label noise better than optimal ones.
_CANDIDATE_COUNTS = {False: 64, True: 32}  # This and _TREES_PER_SUBSAMPLE are keyed by is_oblivious.
_TREES_PER_SUBSAMPLE = {False: 50, True: 125}
_INITIAL_SHRINKAGE = 0.25
_SHRINKAGE_DECAY = 0.7  # per subsample, down to the budget's shrinkage
_REGULARIZATION_DIVISOR = 500  # The L2 penalty on leaves is the total hessian divided by this.
_ALWAYS_LEFT_THRESHOLD = 127  # No int8 value exceeds it.
_SAMPLES_PER_TREE = 60  # limits the tree count for small datasets
_MIN_TREE_LIMIT = 250
_SAMPLES_PER_LEAF = 300  # limits the depth for small datasets
_MIN_DEPTH = 2
_MIN_OBJECTS_FOR_REGRESSION_TREES = 100
EMPTY_FOREST = Forest(np.zeros((1, 1, 2), np.uint16), np.zeros((1, 1), np.int8), np.zeros((1, 2), np.int8))
_TEMPLATE_SHRINKAGE = 0.8  # scales a classification template, leaving a residual for the trees
_HUBER_DELTA = 0.2  # Larger box residuals are often label errors.
_EXTRA_POSITIVE_SAMPLING_WEIGHT = 2
# Pairs of values for (regression, classification):
_MAX_TEMPLATE_SAMPLES = (4000, 12_000)
_L2_PENALTIES = (2500.0, 5.0)  # per unit of sample weight per object
_ITERATION_COUNTS = ((2, 8), (7, 7))  # (Newton steps, conjugate gradient iterations)


class TrainingBudget(NamedTuple):
    """The size and learning rate of one forest.

    Attributes
    ----------
    tree_count, depth : int
    shrinkage : float
        Final learning rate. The first trees use a higher one.
    split_sample_count : int
        Expected size of each importance sample.
    is_oblivious : bool
        Whether all nodes of a level share one test.
    """

    tree_count: int
    depth: int
    shrinkage: float
    split_sample_count: int
    is_oblivious: bool = False


LossFactory = Callable[[np.ndarray, np.ndarray], Loss]  # (sample indices, their weights) -> their loss


class FittingTask(NamedTuple):
    """The learning problem for one output of a refiner.

    Attributes
    ----------
    create_loss : LossFactory
    weights : ndarray of shape (samples,)
        Samples of weight 0 are excluded.
    training_budget : TrainingBudget
        An upper limit, which is reduced for small datasets.
    leaf_unit : float
        Quantization step of the leaf values.
    object_count : int
        Number of distinct labeled objects from which the samples derive.
    is_positive : bool ndarray of shape (samples,), or None
        The class of each sample, or None for a regression task.
    """

    create_loss: LossFactory
    weights: np.ndarray
    training_budget: TrainingBudget
    leaf_unit: float
    object_count: int
    is_positive: np.ndarray | None = None


def create_box_regression_tasks(
    box_deltas: np.ndarray, weights: np.ndarray, training_budget: TrainingBudget, leaf_unit: float, object_count: int
) -> list[FittingTask]:
    """Create one Huber regression task per column of `box_deltas`, which has shape (samples, 4).

    The other parameters become the fields of each `FittingTask`.
    """

    def create_loss_factory(targets: np.ndarray) -> LossFactory:
        return lambda indices, sample_weights: HuberLoss(targets[indices], sample_weights, _HUBER_DELTA)

    return [
        FittingTask(create_loss_factory(targets), weights, training_budget, leaf_unit, object_count)
        for targets in box_deltas.T
    ]


@dataclass(frozen=True, eq=False)
class ForestFitter:
    """Fits refiner outputs to the samples in a store.

    Attributes
    ----------
    samples : SampleStore
    feature_space : CropFeatureSpace
    threads : int
    report_progress : callable
        Receives a status line and the completed fraction.
    pixel_gains : ndarray of shape (pixels,), or None
        The result of `compute_pixel_gains`, or None to fit no template.
    """

    samples: SampleStore
    feature_space: CropFeatureSpace
    threads: int
    report_progress: Callable[[str, float], None]
    pixel_gains: np.ndarray | None

    def fit(self, task: FittingTask, rng: np.random.Generator) -> tuple[Forest, tuple[np.ndarray, float]]:
        """Fit the template, if any, and then the forest for `task`.

        Returns
        -------
        forest : Forest
            EMPTY_FOREST for a regression task that has a template and too few objects for trees.
        template : tuple of (ndarray of shape (pixels,), float)
            Weights and bias. Without a template, the weights are empty.
        """
        raw_scores = np.zeros(len(self.samples))
        budget = _limit_budget(task.training_budget, int(np.count_nonzero(task.weights)))
        if self.pixel_gains is None:
            return self._fit_forest(task, budget, raw_scores, rng), (np.empty(0), 0.0)
        weights, bias = self._fit_template(task, self.pixel_gains, rng)
        if task.object_count < _MIN_OBJECTS_FOR_REGRESSION_TREES and task.is_positive is None:
            return EMPTY_FOREST, (weights, bias)
        if task.is_positive is not None:
            weights, bias = _TEMPLATE_SHRINKAGE * weights, _TEMPLATE_SHRINKAGE * bias
        raw_scores += self.samples.evaluate_template(LinearModel.from_weights([(weights, bias)]))
        return self._fit_forest(task, budget, raw_scores, rng), (weights, bias)

    def _fit_template(self, task: FittingTask, gains: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """Fit a linear model on a random subsample, and return its weights, of shape (pixels,), and its bias.

        `gains` is from `compute_pixel_gains`. The L2 penalty scales with the sample weight per object, so that more
        augmentations do not weaken it.
        """
        self.report_progress("linear template", 0.0)
        is_classification = task.is_positive is not None
        weights = task.weights
        sampling_weights = (weights > 0) * (
            1.0 if task.is_positive is None else 1 + _EXTRA_POSITIVE_SAMPLING_WEIGHT * task.is_positive
        )
        indices, importance_weights = sample_by_weight(
            sampling_weights, _MAX_TEMPLATE_SAMPLES[is_classification], 1.0, rng
        )
        indices, importance_weights = indices[weights[indices] > 0], importance_weights[weights[indices] > 0]
        total_weight = weights.sum() if task.is_positive is None else weights[task.is_positive].sum()
        weight_per_object = total_weight / task.object_count
        loss = task.create_loss(indices, weights[indices] * importance_weights)
        return fit_linear_template(
            self.samples.gather_pixel_table(indices),
            len(indices),
            gains,
            loss,
            _L2_PENALTIES[is_classification] * weight_per_object,
            _ITERATION_COUNTS[is_classification],
        )

    def _fit_forest(
        self, task: FittingTask, budget: TrainingBudget, raw_scores: np.ndarray, rng: np.random.Generator
    ) -> Forest:
        """Boost trees from the initial `raw_scores` of all samples, which are updated in place.

        `budget` is used in place of ``task.training_budget``.
        """
        create_loss, weights, _, leaf_unit, _, _ = task
        indices = np.flatnonzero(weights)
        trees: list[Tree] = []
        trees_per_subsample = _TREES_PER_SUBSAMPLE[budget.is_oblivious]
        while len(trees) < budget.tree_count:
            self.report_progress(f"{len(trees)} of {budget.tree_count} trees", len(trees) / budget.tree_count)
            derivatives = create_loss(indices, weights[indices]).compute_derivatives(raw_scores[indices])
            drawn_indices, importance_weights = sample_by_gradient(
                derivatives[:, GRADIENT], budget.split_sample_count, 1.0, rng
            )
            regularization = float(derivatives[:, HESSIAN].sum()) / _REGULARIZATION_DIVISOR
            grower = TreeGrower(
                self.feature_space,
                _CANDIDATE_COUNTS[budget.is_oblivious],
                budget.depth,
                regularization,
                self.threads,
                budget.is_oblivious,
            )
            shrinkage = max(
                budget.shrinkage, _INITIAL_SHRINKAGE * _SHRINKAGE_DECAY ** (len(trees) / trees_per_subsample)
            )
            subsample_indices = indices[drawn_indices]
            tree_iterator = Booster(grower, shrinkage, leaf_unit).generate_trees(
                self.samples.gather_pixel_table(subsample_indices),
                create_loss(subsample_indices, weights[subsample_indices] * importance_weights),
                raw_scores[subsample_indices],
                rng,
            )
            new_trees = list(islice(tree_iterator, min(trees_per_subsample, budget.tree_count - len(trees))))
            raw_scores += leaf_unit * self.samples.evaluate_forest(to_forest(new_trees, leaf_unit))
            trees += new_trees
        return to_forest(trees, leaf_unit)


def _limit_budget(budget: TrainingBudget, sample_count: int) -> TrainingBudget:
    """Reduce the tree count and depth of `budget` to what `sample_count` samples support."""
    depth = int(np.clip(np.log2(sample_count / _SAMPLES_PER_LEAF), _MIN_DEPTH, budget.depth))
    return budget._replace(
        tree_count=min(budget.tree_count, max(_MIN_TREE_LIMIT, sample_count // _SAMPLES_PER_TREE)), depth=depth
    )


def to_forest(trees: Sequence[Tree], leaf_unit: float) -> Forest:
    """Convert trees to the quantized arrays of a `Forest`.

    Thresholds are decremented, since training tests ``value >= threshold`` and a `Forest` ``value > threshold``.

    Parameters
    ----------
    trees : sequence of Tree
        Of equal depth, on pixel difference features.
    leaf_unit : float
        The leaf value that is stored as 1. Leaves are rounded to int8 multiples of it.
    """
    tree_splits = [tree.concatenate_levels() for tree in trees]
    return Forest(
        feature_indices=np.array([splits.features for splits in tree_splits], np.uint16),
        thresholds=np.array(
            [np.where(splits.is_split, splits.tests - 1, _ALWAYS_LEFT_THRESHOLD) for splits in tree_splits], np.int8
        ),
        leaves=np.rint([tree.leaves / leaf_unit for tree in trees]).astype(np.int8),
    )
