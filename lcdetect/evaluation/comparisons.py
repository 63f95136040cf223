"""Paired comparisons of two detectors' recall on the same frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lcdetect.evaluation.bootstrap import compute_interval, resample_recall
from lcdetect.evaluation.scoring import DetectorResult

_PAPER_FALSE_POSITIVES_PER_FRAME = 5.0


@dataclass(frozen=True, eq=False)
class RecallComparison:
    """The recall of a detector and of a baseline, at one scale and one false positive rate.

    Attributes
    ----------
    result, baseline : DetectorResult
    recall, baseline_recall : float
        In 0..1.
    differences : (1 + RESAMPLE_COUNT,) float64 ndarray
        `recall` minus `baseline_recall`: on the original frames, then on each paired bootstrap resample.
    """

    result: DetectorResult
    baseline: DetectorResult
    recall: float
    baseline_recall: float
    differences: np.ndarray

    def format_cells(self) -> list[str]:
        """Format the scale, both recalls in percent, and their difference and its 95% interval in percentage points."""
        return [
            f"{self.result.scale:g}",
            f"{self.recall:.1%}",
            f"{self.baseline_recall:.1%}",
            f"{100 * self.differences[0]:+.1f}",
            format_difference_interval(self.differences),
        ]


def format_difference_interval(differences: np.ndarray) -> str:
    """Format the 95% interval of `differences`, laid out as in RecallComparison, in percentage points."""
    low, high = 100 * compute_interval(differences)
    return f"{low:+.1f} to {high:+.1f}"


def select_comparison_rate(false_positive_rates: Sequence[float]) -> float:
    """Return the element of `false_positive_rates` that is closest to the paper's 5 false positives per frame."""
    return min(false_positive_rates, key=lambda rate: abs(rate - _PAPER_FALSE_POSITIVES_PER_FRAME))


def compare_with_baselines(
    results: Sequence[DetectorResult], blocks: np.ndarray, false_positive_rate: float
) -> list[list[RecallComparison]]:
    """Compare the first detector of `results` with each other one, at every scale and for every class that they share.

    Parameters
    ----------
    results : sequence of DetectorResult
    blocks : (n_frames,) int ndarray
        Bootstrap block index of each frame.
    false_positive_rate : float
        False positives per frame.

    Returns
    -------
    list of lists of RecallComparison
        One list for each baseline and class, in the order of `results`, with one comparison for each scale.
    """
    references = {
        (result.scale, result.class_name): (result, resample_recall(result.frames, blocks, false_positive_rate))
        for result in results
        if result.detector_name == results[0].detector_name
    }
    comparisons_by_baseline: dict[str, list[RecallComparison]] = {}
    for baseline in results:
        key = (baseline.scale, baseline.class_name)
        if baseline.detector_name != results[0].detector_name and key in references:
            result, recalls = references[key]
            baseline_recalls = resample_recall(baseline.frames, blocks, false_positive_rate)
            comparisons_by_baseline.setdefault(baseline.name, []).append(
                RecallComparison(result, baseline, recalls[0], baseline_recalls[0], recalls - baseline_recalls)
            )
    return list(comparisons_by_baseline.values())
