"""The cascade training loop with hard negative mining (bootstrapping).

Each iteration mines background windows that the current cascade accepts, boosts a stage to separate them from the
positives, and discards the samples that the new stage rejects.
"""

from dataclasses import replace

import numpy as np

from lcdetect.core.errors import DataError
from lcdetect.model.cascade import STAGE_TOLERANCE, Cascade, concatenate_cascades
from lcdetect.training.data.dataset import Dataset
from lcdetect.training.data.mining import ORIENTATION_COUNT, HardNegativeMiner, MiningRequest, NegativeSamples
from lcdetect.training.data.samples import ScoredSamples, evaluate_cascade
from lcdetect.training.seeds import RandomStream, create_rng
from lcdetect.training.stages.assembly import create_accept_all_cascade
from lcdetect.training.stages.checkpoint import Checkpoint, StageRecord
from lcdetect.training.stages.protocol import RefillPlan, StageTrainer, TrainedCascade, TrainingContext, TrainingStopped

_MIN_FIRST_STAGE_NEGATIVES = 10
_MIN_STAGE_NEGATIVES = 50  # or a tenth of the target count, if that is more
_MIN_MINING_PASSES_BEFORE_ABORT = 200
_BACKGROUND_SAMPLE_SIZE = 5000
_MAX_BACKGROUND_MINING_PASSES = 200
_MIN_BACKGROUND_SAMPLE_SIZE = 100


class StageLoop:
    """Adds stages to a cascade, and holds the samples that pass it.

    The samples are reconstructed from the dataset and the checkpoint, so a resumed run produces the same model.

    Parameters
    ----------
    dataset : Dataset
    context : TrainingContext
    trainer : StageTrainer
    state : Checkpoint
        A new or resumed training state, which is updated in place.

    Raises
    ------
    DataError
        If no positive has enough contrast to be scanned.
    """

    def __init__(self, dataset: Dataset, context: TrainingContext, trainer: StageTrainer, state: Checkpoint) -> None:
        self.state = state
        self._dataset = dataset
        self._context = context
        self._trainer = trainer
        settings = context.settings
        self._miner = HardNegativeMiner(
            dataset.backgrounds,
            dataset.layout,
            settings.seed,
            context.threads,
            augmenter=dataset.layout.create_strong_augmenter(settings),
        )
        self._positives = self._select_accepted(dataset.positives)
        if not len(self._positives):
            raise DataError(
                f"every positive is flat: its standard deviation is at most min_contrast={settings.min_contrast:g}"
            )
        max_samples = context.feature_space.get_max_samples()
        self._max_positives = settings.max_positives or max_samples
        self._target_negative_count = settings.stage_negatives or min(
            trainer.compute_negative_count(len(dataset.positives)), max_samples
        )
        samples = self._miner.extract_samples(self._get_cascade(), state.window_locations)
        _, sums = evaluate_cascade(self._get_cascade(), samples, context.threads)
        self._negatives = NegativeSamples(samples, sums, state.window_locations)

    def add_stage(self) -> None:
        """Mine negatives, train one stage, append it to `state`, and drop the samples that it rejects.

        Raises
        ------
        TrainingStopped
            If too few negatives remain, ``settings.min_acceptance`` is reached, or the classes cannot be separated.
        """
        state = self.state
        self._refill_negatives()
        rng = create_rng(self._context.settings.seed, RandomStream.STAGE, len(state.stage_records))
        train_indices = np.sort(rng.permutation(len(self._positives))[: self._max_positives])
        result = self._trainer.train_stage(state, self._positives, train_indices, self._negatives, rng)

        threshold = result.stage.stage_thresholds[0] - STAGE_TOLERANCE
        is_hit = result.positive_sums >= threshold
        is_false_positive = result.negative_sums >= threshold
        self._positives = replace(self._positives, stage_sums=result.positive_sums)[is_hit]
        self._negatives = replace(self._negatives, stage_sums=result.negative_sums)[is_false_positive]

        stage = replace(result.stage, min_contrast=self._context.settings.min_contrast)
        state.cascade = concatenate_cascades([state.cascade, stage]) if state.cascade else stage
        state.window_locations = self._negatives.window_locations
        state.acceptance *= max(float(is_false_positive.mean()), 1 / len(is_false_positive))
        held_out = self._dataset.held_out_samples
        record = StageRecord(
            positives=len(train_indices),
            negatives=len(is_false_positive),
            hit_rate=float(is_hit[train_indices].mean()),
            false_alarm_rate=float(is_false_positive.mean()),
            acceptance=state.acceptance,
            held_out_hit_rate=len(self._select_accepted(held_out)) / len(held_out) if len(held_out) else None,
        )
        state.stage_records.append(record)

    def finalize_cascade(self) -> TrainedCascade:
        """Return the final cascade made from the stages so far."""
        return self._trainer.finalize_cascade(self.state, self._positives, self._negatives, self._sample_background)

    def _get_cascade(self) -> Cascade:
        """Return the current cascade, or an accept-all cascade before the first stage."""
        context = self._context
        return self.state.cascade or replace(
            create_accept_all_cascade(context.feature_space), min_contrast=context.settings.min_contrast
        )

    def _select_accepted(self, samples: np.ndarray) -> ScoredSamples:
        """Return the samples that pass every current stage, with their sums."""
        cascade = self._get_cascade()
        passed_stage_counts, sums = evaluate_cascade(cascade, samples, self._context.threads)
        return ScoredSamples(samples, sums)[passed_stage_counts == cascade.stage_count]

    def _refill_negatives(self) -> None:
        """Mine the negatives for the next stage, or raise TrainingStopped if there should be no next stage."""
        state = self.state
        target_count = self._target_negative_count
        min_count = _MIN_FIRST_STAGE_NEGATIVES
        if state.stage_records:
            min_count = min(target_count, max(_MIN_STAGE_NEGATIVES, target_count // 10))
        plan = RefillPlan(target_count - len(self._negatives))
        if len(self._negatives) >= min_count:
            plan = self._trainer.plan_refill(state, self._negatives.stage_sums, target_count, len(self._miner.images))
        if plan.requested_count:
            self._mine_negatives(plan, min_count)
        if len(self._negatives) < min_count:
            raise TrainingStopped(
                f"the backgrounds ran out of negatives: with mirroring and rotation, they gave {len(self._negatives)} "
                f"of the {target_count} that a stage needs; add background images to train more stages"
            )
        if state.stage_records and state.acceptance <= self._context.settings.min_acceptance:
            raise TrainingStopped(
                f"the acceptance rate of background windows, {state.acceptance:.2g}, "
                f"has reached min_acceptance={self._context.settings.min_acceptance:g}"
            )

    def _mine_negatives(self, plan: RefillPlan, min_count: int) -> None:
        """Mine as `plan` specifies, aborting if all images in all orientations would give fewer than `min_count`."""
        state = self.state
        negatives = self._negatives
        image_count = len(self._miner.images)

        def should_stop(mined_count: int, pass_count: int) -> bool:
            self._context.report_progress(
                f"{mined_count} of {plan.requested_count} new negatives from {pass_count} images"
            )
            expected_count = len(negatives) + mined_count * ORIENTATION_COUNT * image_count / pass_count
            should_abort = (
                pass_count >= max(image_count, _MIN_MINING_PASSES_BEFORE_ABORT) and expected_count < min_count
            )
            return should_abort or pass_count >= plan.max_mining_passes

        request = MiningRequest(
            plan.requested_count,
            state.next_mining_pass,
            state.acceptance,
            plan.min_stage_sum,
            plan.coarse_stage_count,
            plan.is_sparse,
        )
        result = self._miner.mine_negatives(self._get_cascade(), request, should_stop)
        excess_count = len(negatives) + len(result.negatives) - self._target_negative_count
        if excess_count > 0:
            negatives = negatives[np.sort(np.argsort(negatives.stage_sums, kind="stable")[excess_count:])]
        self._negatives = NegativeSamples.concatenate([negatives, result.negatives])
        state.next_mining_pass = result.next_mining_pass
        state.acceptance = result.acceptance

    def _sample_background(self) -> np.ndarray:
        """Mine an unbiased sample of accepted background windows.

        The current negatives may be only the hardest, so they are returned only if mining yields too few.
        """
        request = MiningRequest(_BACKGROUND_SAMPLE_SIZE, self.state.next_mining_pass, self.state.acceptance)
        negatives = self._miner.mine_negatives(
            self._get_cascade(), request, lambda _, pass_count: pass_count >= _MAX_BACKGROUND_MINING_PASSES
        ).negatives
        return negatives.samples if len(negatives) > _MIN_BACKGROUND_SAMPLE_SIZE else self._negatives.samples
