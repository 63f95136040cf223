"""Attentional cascade training (Viola and Jones, 2001), for Haar and LBP features.

Each stage is a separate boosted classifier whose sum starts at zero. After every tree, its threshold is set to pass
``settings.hit_rate`` of the positives, and boosting ends once at most ``settings.false_alarm_rate`` of the negatives
pass. The rates multiply: n stages pass about ``hit_rate**n`` of the objects and ``false_alarm_rate**n`` of the
background. With ``settings.chain``, a stage continues the previous stage's sum (a boosting chain; Xiao et al., 2003).
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from lcdetect.model.cascade import STAGE_TOLERANCE, Cascade, concatenate_cascades
from lcdetect.training.boosting import losses
from lcdetect.training.boosting.booster import Booster
from lcdetect.training.boosting.sampling import find_threshold_for_pass_rate, sample_by_weight
from lcdetect.training.boosting.splits import GRADIENT
from lcdetect.training.boosting.trees import TreeGrower
from lcdetect.training.data.samples import ScoredSamples, evaluate_cascade
from lcdetect.training.seeds import RandomStream, create_rng
from lcdetect.training.settings import Settings, create_settings
from lcdetect.training.stages.assembly import create_stage, insert_stages
from lcdetect.training.stages.checkpoint import Checkpoint
from lcdetect.training.stages.protocol import (
    TARGET_ACCEPTANCE_RATE,
    RefillPlan,
    TrainedCascade,
    TrainedStage,
    TrainingContext,
    TrainingStopped,
)

_MIN_SPLIT_SAMPLES = 6000
_SPLIT_SAMPLES_PER_LEAF = 1500  # With fewer, the last levels of a deep tree overfit.
_MIN_IMAGES_FOR_SPARSE_MINING = 2000  # This many images supply enough negatives even when windows are skipped.
_MIN_NEGATIVES = 2000
_REGULARIZATION = 0.01
_GATE_SETTINGS = create_settings(
    {"features": "haar", "depth": 2, "hit_rate": 0.998, "false_alarm_rate": 0.03, "max_trees": 150, "candidates": 2048}
)


class ClassicCascadeTrainer:
    """The `StageTrainer` for Viola-Jones cascades."""

    uses_size_prior = False  # Detections are ranked as in the paper, regardless of their size.

    def __init__(self, context: TrainingContext) -> None:
        self._context = context

    def compute_negative_count(self, positive_count: int) -> int:
        """Return `positive_count`, subject to a minimum."""
        return max(positive_count, _MIN_NEGATIVES)

    def plan_refill(self, state: Checkpoint, stage_sums: np.ndarray, target_count: int, image_count: int) -> RefillPlan:
        """Plan to reach `target_count` negatives, mining sparsely if `image_count` is large."""
        return RefillPlan(target_count - len(stage_sums), is_sparse=image_count >= _MIN_IMAGES_FOR_SPARSE_MINING)

    def train_stage(
        self,
        state: Checkpoint,
        positives: ScoredSamples,
        train_indices: np.ndarray,
        negatives: ScoredSamples,
        rng: np.random.Generator,
    ) -> TrainedStage:
        """Boost the next stage until it meets its hit rate and false positive rate. See `StageTrainer.train_stage`.

        Raises
        ------
        TrainingStopped
            If the stage rejects no negative.
        """
        settings = self._context.settings
        if settings.chain and state.cascade:
            previous_stage = state.cascade.slice_stages(state.cascade.stage_count - 1, state.cascade.stage_count)
            stage = chain_stages(previous_stage, self._boost_stage(positives[train_indices], negatives, settings, rng))
        else:
            stage = self._boost_stage(
                positives[train_indices].copy_with_zero_sums(), negatives.copy_with_zero_sums(), settings, rng
            )
        _, positive_sums = evaluate_cascade(stage, positives.samples, self._context.threads)
        _, negative_sums = evaluate_cascade(stage, negatives.samples, self._context.threads)
        if (negative_sums >= stage.stage_thresholds[0] - STAGE_TOLERANCE).all():
            raise TrainingStopped(
                f"max_trees={settings.max_trees} trees could not separate any remaining negative from the positives"
            )
        return TrainedStage(stage, positive_sums, negative_sums)

    def finalize_cascade(
        self,
        state: Checkpoint,
        positives: ScoredSamples,
        negatives: ScoredSamples,
        sample_background: Callable[[], np.ndarray],
    ) -> TrainedCascade:
        """Return the cascade unchanged, with the stages below TARGET_ACCEPTANCE_RATE marked as optional."""
        assert state.cascade is not None
        required_count = max(1, sum(record.acceptance >= TARGET_ACCEPTANCE_RATE for record in state.stage_records))
        return TrainedCascade(state.cascade, state.stage_records, required_count, bias=0.0)

    def insert_gate(
        self,
        cascade: Cascade,
        stage_index: int,
        accepted_samples: np.ndarray,
        false_positives: ScoredSamples,
        seed: int,
    ) -> Cascade:
        """Insert one independent stage that rejects `false_positives`. See `StageTrainer.insert_gate`."""
        positives = ScoredSamples(accepted_samples, np.zeros(len(accepted_samples)))
        stage = self._boost_stage(
            positives, false_positives.copy_with_zero_sums(), _GATE_SETTINGS, create_rng(seed, RandomStream.GATE)
        )
        # The last stage determines the raw score, so the gate must precede it.
        return insert_stages(cascade, min(stage_index, cascade.stage_count - 1), [stage])

    def _boost_stage(
        self, positives: ScoredSamples, negatives: ScoredSamples, settings: Settings, rng: np.random.Generator
    ) -> Cascade:
        """Train one stage, starting from the samples' stage sums. Its threshold includes those initial sums."""
        space = self._context.feature_space
        threads = self._context.threads
        samples = np.concatenate([positives.samples, negatives.samples])
        raw_scores = np.concatenate([positives.stage_sums, negatives.stage_sums])
        positive_sums, negative_sums = np.split(raw_scores, [len(positives)])  # The booster updates these in place.
        class_counts = [len(positives), len(negatives)]
        signs = np.repeat([1.0, -1.0], class_counts)
        weights = np.repeat([len(samples) / (2 * count) for count in class_counts], class_counts)
        loss = losses.LOSSES_BY_NAME[settings.boosting](signs, weights)
        # Chained sums are high for both classes, since every sample passed the previous stage.
        bias = losses.fit_exponential_bias(signs, raw_scores, weights)
        split_sample_count = max(_MIN_SPLIT_SAMPLES, _SPLIT_SAMPLES_PER_LEAF << settings.depth)

        def draw_subsample(derivatives: np.ndarray) -> tuple[Any, np.ndarray]:
            weights = abs(derivatives[:, GRADIENT])
            indices, importance_weights = sample_by_weight(weights, split_sample_count, settings.weight_trim, rng)
            return space.extract_features(samples[indices], threads), derivatives[indices] * importance_weights[:, None]

        grower = TreeGrower(space, settings.candidates, settings.depth, _REGULARIZATION, threads)
        booster = Booster(grower, settings.shrinkage, subsample=draw_subsample, bias=bias)
        trees = []
        for tree in booster.generate_trees(space.extract_features(samples, threads), loss, raw_scores, rng):
            trees.append(tree)
            threshold = _find_stage_threshold(positive_sums, negative_sums, settings.hit_rate)
            false_positive_rate = (negative_sums >= threshold - STAGE_TOLERANCE).mean()
            self._context.report_progress(f"{len(trees)} trees, {false_positive_rate:.0%} of negatives pass")
            if false_positive_rate <= settings.false_alarm_rate or len(trees) == settings.max_trees:
                break
        return create_stage(space, trees, threshold, carries_sum=False)


def _find_stage_threshold(positive_sums: np.ndarray, negative_sums: np.ndarray, hit_rate: float) -> float:
    """Return the midpoint between the highest threshold that meets `hit_rate` and the next lower negative.

    The midpoint rejects the same training negatives, and passes more unseen positives.
    """
    max_threshold = find_threshold_for_pass_rate(positive_sums, hit_rate)
    rejected_sums = negative_sums[negative_sums < max_threshold - 2 * STAGE_TOLERANCE]
    return float(np.float32((max_threshold + rejected_sums.max()) / 2 if len(rejected_sums) else max_threshold))


def chain_stages(previous_stage: Cascade, stage: Cascade) -> Cascade:
    """Return `stage` with the trees of `previous_stage` prepended.

    Repeating the trees carries the sum forward even in OpenCV's XML format, where every stage starts at zero.
    """
    return concatenate_cascades([previous_stage, stage]).merge_stages(0, 2)
