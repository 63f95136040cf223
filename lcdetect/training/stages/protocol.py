"""The interface between the stage loop and the stage trainers (Viola-Jones and soft cascade).

A sample's *stage sum* is its raw score after the last stage so far. The *acceptance rate* is the fraction of all
background windows that pass the cascade.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from lcdetect.model.cascade import Cascade
from lcdetect.training.data.samples import ScoredSamples
from lcdetect.training.features.space import WindowFeatureSpace
from lcdetect.training.settings import Settings
from lcdetect.training.stages.checkpoint import Checkpoint, StageRecord

# Acceptance rate of a finished model. It preserves the high-recall end of the ROC curve, at about ten false positives
# per quarter-PAL frame.
TARGET_ACCEPTANCE_RATE = 6e-4
_COARSE_SCAN_ACCEPTANCE_RATE = 8e-3


class TrainingStopped(Exception):
    """Training cannot continue. The stages trained so far form a usable model."""


@dataclass(frozen=True)
class TrainingContext:
    """The objects that are constant throughout a training run. `report_progress` receives a status line."""

    feature_space: WindowFeatureSpace
    settings: Settings
    threads: int
    report_progress: Callable[[str], None]


class RefillPlan(NamedTuple):
    """Parameters of the hard negative mining before a stage.

    Attributes
    ----------
    requested_count : int
        Negatives to mine. If the total then exceeds the target, the old negatives with the lowest sums are dropped.
    min_stage_sum : float
        Windows with a lower sum are not mined.
    max_mining_passes : float
        Limit on the number of image scans.
    coarse_stage_count : int
        Number of stages in the coarse scan, or 0 for no coarse scan.
    is_sparse : bool
        Whether to skip every second window, which spreads the negatives over more images.
    """

    requested_count: int
    min_stage_sum: float = -math.inf
    max_mining_passes: float = math.inf
    coarse_stage_count: int = 0
    is_sparse: bool = False


class TrainedStage(NamedTuple):
    """A one-stage cascade, and the stage sums of all positives and negatives after it."""

    stage: Cascade
    positive_sums: np.ndarray
    negative_sums: np.ndarray


class TrainedCascade(NamedTuple):
    """The result of cascade training.

    Attributes
    ----------
    cascade : Cascade
    stage_records : list of StageRecord
        One per stage.
    required_stage_count : int
        Stages that a window must pass to be reported. Later stages are optional.
    bias : float
        Offset that makes a raw score an approximate logit, for a model that cannot be calibrated on images.
    """

    cascade: Cascade
    stage_records: list[StageRecord]
    required_stage_count: int
    bias: float


class StageTrainer(Protocol):
    """The steps of cascade training that differ between cascade types.

    Attributes
    ----------
    uses_size_prior : bool
        Whether score calibration may favor large windows.
    """

    uses_size_prior: bool

    def compute_negative_count(self, positive_count: int) -> int:
        """Return the default number of negatives per stage for `positive_count` positives."""

    def plan_refill(self, state: Checkpoint, stage_sums: np.ndarray, target_count: int, image_count: int) -> RefillPlan:
        """Plan the mining before the next stage.

        Parameters
        ----------
        state : Checkpoint
        stage_sums : ndarray of shape (negatives,)
            Sums of the current negatives, which are at least the minimum number for a stage.
        target_count : int
            Number of negatives that a stage should have.
        image_count : int
            Number of images available for mining.
        """

    def train_stage(
        self,
        state: Checkpoint,
        positives: ScoredSamples,
        train_indices: np.ndarray,
        negatives: ScoredSamples,
        rng: np.random.Generator,
    ) -> TrainedStage:
        """Train the next stage and choose its threshold.

        Parameters
        ----------
        state : Checkpoint
        positives, negatives : ScoredSamples
            Samples that pass the cascade so far.
        train_indices : ndarray of int
            The positives to boost on. The returned sums cover all samples.
        rng : Generator
        """

    def finalize_cascade(
        self,
        state: Checkpoint,
        positives: ScoredSamples,
        negatives: ScoredSamples,
        sample_background: Callable[[], np.ndarray],
    ) -> TrainedCascade:
        """Convert the trained stages into the final cascade.

        Parameters
        ----------
        state : Checkpoint
        positives, negatives : ScoredSamples
            Samples that pass all stages.
        sample_background : callable
            Mines and returns an unbiased sample of the background windows that pass all stages.
        """

    def insert_gate(
        self,
        cascade: Cascade,
        stage_index: int,
        accepted_samples: np.ndarray,
        false_positives: ScoredSamples,
        seed: int,
    ) -> Cascade:
        """Insert a gate: stages that reject specific false positives and leave other windows' raw scores unchanged.

        Parameters
        ----------
        cascade : Cascade
        stage_index : int
            Position of the new stages.
        accepted_samples : uint8 ndarray of shape (samples, height, width)
            Patches that the gate should pass.
        false_positives : ScoredSamples
            Patches that it should reject, with their sums before `stage_index`.
        seed : int
        """


def count_coarse_stages(records: list[StageRecord]) -> int:
    """Return the number of stages in the coarse scan: the fewest that reach its acceptance rate, or 0 if none do."""
    return next(
        (count for count, record in enumerate(records, 1) if record.acceptance <= _COARSE_SCAN_ACCEPTANCE_RATE), 0
    )
