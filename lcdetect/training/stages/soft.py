"""Soft cascade training (Bourdev and Brandt, 2005), with LogitBoost or, for Haar features, any boosting variant.

The whole cascade is one boosted sum. Each stage adds a fixed number of trees to the sum of the earlier stages, and
rejects a window whose cumulative sum is below the stage's threshold. Unlike in a Viola-Jones cascade, no evidence is
discarded between stages. Training has three phases:

1. *Rejecting* stages lower the acceptance rate to TARGET_ACCEPTANCE_RATE.
2. *Accept-all* stages reject nothing and only improve the sum, on progressively harder negatives.
3. Finalization merges the accept-all stages into at most three optional *tail* stages, and sets their thresholds.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lcdetect.model.cascade import Cascade
from lcdetect.model.families import CHANNEL_LEAF_UNIT, HAAR_LEAF_UNIT
from lcdetect.training.boosting.booster import Booster
from lcdetect.training.boosting.losses import LOSSES_BY_NAME, fit_exponential_bias, fit_logit_bias
from lcdetect.training.boosting.sampling import find_threshold_for_pass_rate, sample_by_gradient
from lcdetect.training.boosting.splits import GRADIENT
from lcdetect.training.boosting.trees import TreeGrower
from lcdetect.training.data.samples import ScoredSamples, evaluate_cascade
from lcdetect.training.seeds import RandomStream, create_rng
from lcdetect.training.settings import Settings
from lcdetect.training.stages.assembly import ACCEPT_ALL_THRESHOLD, create_stage, insert_stages
from lcdetect.training.stages.checkpoint import Checkpoint
from lcdetect.training.stages.protocol import (
    TARGET_ACCEPTANCE_RATE,
    RefillPlan,
    TrainedCascade,
    TrainedStage,
    TrainingContext,
    count_coarse_stages,
)

_MAX_SPLIT_SAMPLES = 60_000
_MAX_REGULARIZATION = 8.0
_SAMPLES_PER_REGULARIZATION_UNIT = 2000
_MIN_NEGATIVES = 20_000
_REPLACED_NEGATIVE_FRACTION = 1 / 6  # Before each accept-all stage, harder negatives replace the lowest-scoring ones.
_IMAGES_PER_MINING_PASS = 5  # Mining for one stage scans at most a fifth of the images...
_MIN_MINING_PASS_LIMIT = 100  # ...or this many, if that is more.
_ACCEPTANCE_UNDERSHOOT = 0.9  # The last rejecting stage aims at this multiple of TARGET_ACCEPTANCE_RATE.
_TAIL_END_FRACTIONS = (1 / 8, 3 / 8, 1)  # where the tail stages end, as fractions of the accept-all stages
_TAIL_FALSE_POSITIVE_RATE = 0.5
_TAIL_HIT_RATE = 0.99
_MAX_TAIL_POSITIVES = 5000
_MAX_CLASS_GAP = 8  # between the sums of hard positives and hard negatives, when estimating the decision boundary
_MIN_TIED_PASS_RATE = 0.85  # If more negatives pass, they are assumed to be tied at the threshold.
_TIE_BREAK_FRACTION = 0.05  # of the distance to the positives; more would withhold hard negatives from the refiners
_GATE_HIT_RATE = 0.998


class _StageConfig(NamedTuple):
    """The boosting hyperparameters of one stage."""

    tree_count: int
    depth: int
    shrinkage: float
    candidate_count: int
    is_oblivious: bool = False


_GATE_CONFIG = _StageConfig(tree_count=160, depth=4, shrinkage=0.35, candidate_count=192)


def _create_stage_config(stage_index: int, settings: Settings) -> _StageConfig:
    """Return a stage's hyperparameters.

    Early stages run on every window, so they have few, shallow trees and a high learning rate.
    """
    shrinkage = max(settings.shrinkage, 0.6 * 0.88**stage_index)
    is_oblivious = settings.features != "channels"
    if is_oblivious:  # Oblivious trees are much cheaper to evaluate, so their number and depth grow faster.
        tree_count, depth = 4 * 2 ** (max(stage_index - 1, 0) // 2), 4 + stage_index // 2
    else:
        tree_count, depth = 4 * 2 ** (stage_index // 3), 3 + stage_index // 6
    return _StageConfig(
        min(settings.max_trees, tree_count), min(settings.depth, depth), shrinkage, settings.candidates, is_oblivious
    )


def _is_in_rejecting_phase(state: Checkpoint) -> bool:
    """Return whether the next stage gets a rejection threshold.

    The phase never resumes after an accept-all stage: only hard negatives remain, which would bias the threshold.
    """
    has_accept_all_stage = state.cascade is not None and state.cascade.stage_thresholds[-1] == ACCEPT_ALL_THRESHOLD
    return state.acceptance > TARGET_ACCEPTANCE_RATE and not has_accept_all_stage


class SoftCascadeTrainer:
    """The `StageTrainer` for soft cascades of channel or Haar features."""

    uses_size_prior = True

    def __init__(self, context: TrainingContext) -> None:
        self._context = context

    def compute_negative_count(self, positive_count: int) -> int:
        """Return twice `positive_count`, subject to a minimum."""
        return max(2 * positive_count, _MIN_NEGATIVES)

    def plan_refill(self, state: Checkpoint, stage_sums: np.ndarray, target_count: int, image_count: int) -> RefillPlan:
        """Plan to reach `target_count` negatives and, before an accept-all stage, to replace the lowest-scoring."""
        requested_count = target_count - len(stage_sums)
        min_stage_sum = -math.inf
        if not _is_in_rejecting_phase(state):
            requested_count = max(requested_count, round(target_count * _REPLACED_NEGATIVE_FRACTION))
            if excess_count := len(stage_sums) + requested_count - target_count:
                min_stage_sum = float(np.sort(stage_sums)[excess_count])
        return RefillPlan(
            requested_count,
            min_stage_sum,
            max(image_count // _IMAGES_PER_MINING_PASS, _MIN_MINING_PASS_LIMIT),
            count_coarse_stages(state.stage_records),
        )

    def train_stage(
        self,
        state: Checkpoint,
        positives: ScoredSamples,
        train_indices: np.ndarray,
        negatives: ScoredSamples,
        rng: np.random.Generator,
    ) -> TrainedStage:
        """Boost the next stage from the samples' cumulative sums. See `StageTrainer.train_stage`.

        A rejecting stage gets the highest threshold that passes at least ``settings.hit_rate`` of the positives and
        at least ``settings.false_alarm_rate`` of the negatives. It passes more negatives if the acceptance rate would
        otherwise fall far below its target.
        """
        settings = self._context.settings
        # Indexing copies the patches, so skip it when all positives are used.
        train_positives = positives if len(train_indices) == len(positives) else positives[train_indices]
        config = _create_stage_config(len(state.stage_records), settings)
        stage = self._boost_stage(train_positives, negatives, config, rng)
        positive_sums = positives.stage_sums + self._compute_sums(stage, positives.samples)
        negative_sums = negatives.stage_sums + self._compute_sums(stage, negatives.samples)
        if _is_in_rejecting_phase(state):
            pass_rate = max(
                settings.false_alarm_rate, _ACCEPTANCE_UNDERSHOOT * TARGET_ACCEPTANCE_RATE / state.acceptance
            )
            threshold = min(
                find_threshold_for_pass_rate(positive_sums, settings.hit_rate),
                find_threshold_for_pass_rate(negative_sums, pass_rate),
            )
            if settings.fit_to_data and (negative_sums >= threshold).mean() > max(pass_rate, _MIN_TIED_PASS_RATE):
                # Very easy negatives all reach the same leaves and tie at the threshold. Unless it is raised above
                # the tie, no stage rejects anything.
                threshold += _TIE_BREAK_FRACTION * max(
                    find_threshold_for_pass_rate(positive_sums, _TAIL_HIT_RATE) - threshold, 0
                )
            stage = replace(stage, stage_thresholds=np.array([threshold]))
        return TrainedStage(stage, positive_sums, negative_sums)

    def finalize_cascade(
        self,
        state: Checkpoint,
        positives: ScoredSamples,
        negatives: ScoredSamples,
        sample_background: Callable[[], np.ndarray],
    ) -> TrainedCascade:
        """Merge the accept-all stages into tail stages, and estimate the bias. See `StageTrainer.finalize_cascade`."""
        assert state.cascade is not None
        cascade = state.cascade
        records = state.stage_records
        rejecting_count = int((cascade.stage_thresholds != ACCEPT_ALL_THRESHOLD).sum())
        if rejecting_count < cascade.stage_count:
            ends = np.ceil(rejecting_count + np.multiply(_TAIL_END_FRACTIONS, cascade.stage_count - rejecting_count))
            boundaries = [*range(rejecting_count + 1), *np.unique(ends).astype(int).tolist()]
            positive_subsample = positives.samples[:: 1 + len(positives) // _MAX_TAIL_POSITIVES]
            tail_thresholds = self._compute_tail_thresholds(
                cascade, boundaries[rejecting_count + 1 :], positive_subsample, sample_background()
            )
            cascade = replace(
                cascade,
                stage_sizes=np.diff(cascade.stage_starts[boundaries]),
                stage_thresholds=np.append(cascade.stage_thresholds[:rejecting_count], tail_thresholds),
                stage_carries=np.ones(len(boundaries) - 1, bool),
            )
            records = [records[end - 1] for end in boundaries[1:]]
        decision_boundary = _estimate_decision_boundary(positives.stage_sums, negatives.stage_sums)
        bias = float(cascade.stage_thresholds[-1]) - decision_boundary
        return TrainedCascade(cascade, records, rejecting_count, round(bias, 3))

    def _compute_tail_thresholds(
        self, cascade: Cascade, stage_ends: list[int], positives: np.ndarray, background: np.ndarray
    ) -> list[float]:
        """Return a threshold for the sum at each of `stage_ends` that stops half of the remaining background.

        A threshold is lowered if it would miss _TAIL_HIT_RATE. Stopped windows are still reported, with a low score.
        """
        thresholds = []
        for end in stage_ends:
            prefix = cascade.slice_stages(0, end)
            background_sums = self._compute_sums(prefix, background)
            threshold = find_threshold_for_pass_rate(self._compute_sums(prefix, positives), _TAIL_HIT_RATE)
            if len(background):
                threshold = min(threshold, find_threshold_for_pass_rate(background_sums, _TAIL_FALSE_POSITIVE_RATE))
            thresholds.append(threshold)
            background = background[background_sums >= threshold]
        return thresholds

    def insert_gate(
        self,
        cascade: Cascade,
        stage_index: int,
        accepted_samples: np.ndarray,
        false_positives: ScoredSamples,
        seed: int,
    ) -> Cascade:
        """Insert a gate stage, and a stage with negated leaves that restores the sum. See `StageTrainer.insert_gate`.

        The gate adds to the cumulative sum, so it must cancel each false positive's excess over the previous
        threshold. Accepted samples are assumed to have no excess, which is the worst case.
        """
        previous_threshold = float(cascade.stage_thresholds[stage_index - 1])
        negatives = ScoredSamples(false_positives.samples, false_positives.stage_sums - previous_threshold)
        stage = self._boost_stage(
            ScoredSamples(accepted_samples, np.zeros(len(accepted_samples))),
            negatives,
            _GATE_CONFIG._replace(is_oblivious=self._context.settings.soft_cascade),
            create_rng(seed, RandomStream.GATE),
        )
        accepted_sums = self._compute_sums(stage, accepted_samples)
        threshold = previous_threshold + find_threshold_for_pass_rate(accepted_sums, _GATE_HIT_RATE)
        gate = replace(stage, stage_thresholds=np.array([threshold]))
        inverse_gate = replace(stage, leaves=-stage.leaves, stage_thresholds=np.array([previous_threshold]))
        return insert_stages(cascade, stage_index, [gate, inverse_gate])

    def _compute_sums(self, cascade: Cascade, samples: np.ndarray) -> np.ndarray:
        """Return each sample's sum at the last stage of `cascade` that it reaches."""
        _, sums = evaluate_cascade(cascade, samples, self._context.threads)
        return sums

    def _boost_stage(
        self, positives: ScoredSamples, negatives: ScoredSamples, config: _StageConfig, rng: np.random.Generator
    ) -> Cascade:
        """Train one accept-all stage, on a single importance sample of both classes."""
        context = self._context
        signs = np.repeat([1.0, -1.0], [len(positives), len(negatives)])
        raw_scores = np.concatenate([positives.stage_sums, negatives.stage_sums])
        loss_type = LOSSES_BY_NAME[context.settings.boosting]
        fit_bias = fit_logit_bias if context.settings.boosting == "logit" else fit_exponential_bias
        raw_scores += fit_bias(signs, raw_scores)
        gradients = loss_type(signs).compute_derivatives(raw_scores)[:, GRADIENT]
        indices, weights = sample_by_gradient(gradients, _MAX_SPLIT_SAMPLES, context.settings.weight_trim, rng)
        is_positive = indices < len(positives)
        samples = np.concatenate(
            [positives.samples[indices[is_positive]], negatives.samples[indices[~is_positive] - len(positives)]]
        )
        regularization = min(_MAX_REGULARIZATION, len(indices) / _SAMPLES_PER_REGULARIZATION_UNIT)
        grower = TreeGrower(
            context.feature_space,
            config.candidate_count,
            config.depth,
            regularization,
            context.threads,
            config.is_oblivious,
        )
        leaf_unit = HAAR_LEAF_UNIT if context.settings.soft_cascade else CHANNEL_LEAF_UNIT
        tree_iterator = Booster(grower, config.shrinkage, leaf_unit).generate_trees(
            context.feature_space.extract_features(samples, context.threads),
            loss_type(signs[indices], weights),
            raw_scores[indices],
            rng,
        )
        trees = []
        for tree_index in range(config.tree_count):
            trees.append(next(tree_iterator))
            context.report_progress(f"{tree_index + 1} of {config.tree_count} trees")
        return create_stage(context.feature_space, trees, ACCEPT_ALL_THRESHOLD, carries_sum=True)


def _estimate_decision_boundary(positive_sums: np.ndarray, negative_sums: np.ndarray) -> float:
    """Estimate the sum whose logit is 0: midway between the negatives' 99th and the positives' 10th percentile."""
    negative_sum = find_threshold_for_pass_rate(negative_sums, 0.01) if len(negative_sums) else -math.inf
    positive_sum = find_threshold_for_pass_rate(positive_sums, 0.9)
    clipped_negative_sum = float(np.clip(negative_sum, positive_sum - _MAX_CLASS_GAP, positive_sum + _MAX_CLASS_GAP))
    return (positive_sum + clipped_negative_sum) / 2
