"""State which claims of the local-context paper hold on the evaluated data, using paired bootstrap intervals."""

from collections.abc import Sequence

import numpy as np

from lcdetect.evaluation.bootstrap import assign_bootstrap_blocks, compute_interval
from lcdetect.evaluation.comparisons import RecallComparison, format_difference_interval, select_comparison_rate
from lcdetect.evaluation.report import Evaluation

CONTEXT_NAME = "local-context"
LIENHART_NAME = "Lienhart's frontal"
OBJECT_CENTERED_NAME = "object-centered"
CONTROL_NAME = "object-centered, enlarged"
_PAPER_SPEEDUP = 15
_MIN_SIGNIFICANT_BLOCK_COUNT = 5  # With fewer blocks, the bootstrap interval is too narrow; with one, its width is 0.
_OUTCOME_BY_SIGN = {1: "higher", -1: "lower", 0: "not significantly different"}


def summarize_findings(evaluation: Evaluation) -> list[str]:
    """Test the paper's three claims, and compare the local-context model with both object-centered baselines.

    Parameters
    ----------
    evaluation : Evaluation
        Results of CONTEXT_NAME, LIENHART_NAME, OBJECT_CENTERED_NAME and CONTROL_NAME, in that order and each at the
        same scales. Of its false positive rates, the one closest to the paper's is used.

    Returns
    -------
    list of str
        A heading, then five lines of the form "Conclusion: claim. Evidence." They use the names of the results.
    """
    lienhart, object_centered, enlarged = evaluation.comparisons
    context_name = lienhart[0].result.name
    lienhart_name, object_name, enlarged_name = (group[0].baseline.name for group in evaluation.comparisons)
    block_count = len(np.unique(assign_bootstrap_blocks(evaluation.ground_truth)))
    findings = {
        f"the paper's claim that {context_name} has a higher recall than {lienhart_name}": (
            _assess_recall(lienhart, block_count)
        ),
        f"the paper's claim that the gain over {lienhart_name} increases at lower resolution": (
            _assess_resolution_effect(lienhart, block_count)
        ),
        f"the paper's claim that {context_name} is {_PAPER_SPEEDUP} times as fast as {lienhart_name} at equal recall": (
            _assess_speed(lienhart)
        ),
        f"{context_name} has a higher recall than {object_name}, which was trained on the same images": (
            _assess_recall(object_centered, block_count)
        ),
        f"{context_name} has a higher recall than {enlarged_name}, which upscales the frames to detect equally small "
        "faces": _assess_recall(enlarged, block_count),
    }
    heading = (
        f"Findings at a false positive rate of {select_comparison_rate(evaluation.false_positive_rates):g} per frame. "
        "A difference is significant if its 95% interval excludes 0."
    )
    return [heading, *(f"{conclusion}: {claim}. {evidence}." for claim, (conclusion, evidence) in findings.items())]


def _get_significant_sign(differences: np.ndarray) -> int:
    """Return 1 or -1 if the 95% interval of `differences` is above or below 0, and 0 if it contains 0."""
    low, high = compute_interval(differences)
    return int(low > 0) - int(high < 0)


def _format_recalls(comparison: RecallComparison) -> str:
    return f"at scale {comparison.result.scale:g} ({comparison.recall:.1%} against {comparison.baseline_recall:.1%})"


def _assess_recall(comparisons: Sequence[RecallComparison], block_count: int) -> tuple[str, str]:
    """Return (conclusion, evidence) for the claim that the recall exceeds the baseline's at every scale."""
    if block_count < _MIN_SIGNIFICANT_BLOCK_COUNT:
        return "Inconclusive", f"Too few images to test the recall {'; '.join(map(_format_recalls, comparisons))}"
    signs = [_get_significant_sign(comparison.differences) for comparison in comparisons]
    outcomes = [
        f"{_OUTCOME_BY_SIGN[sign]} {_format_recalls(comparison)}"
        for sign, comparison in zip(signs, comparisons, strict=True)
    ]
    return _select_conclusion(signs), f"Its recall is {'; '.join(outcomes)}"


def _select_conclusion(signs: Sequence[int]) -> str:
    """Return the conclusion for a claim that all differences are positive, from their significant `signs`."""
    if 1 in signs:
        return "Holds" if min(signs) == 1 else "Holds at some scales only"
    return "Does not hold" if -1 in signs else "Inconclusive"


def _assess_resolution_effect(comparisons: Sequence[RecallComparison], block_count: int) -> tuple[str, str]:
    """Return (conclusion, evidence) for the claim of a gain that is larger at the smallest scale than the largest."""
    if len(comparisons) < 2:
        return "Not tested", "This needs at least two --scales"
    smallest, *_, largest = sorted(comparisons, key=lambda comparison: comparison.result.scale)
    changes = smallest.differences - largest.differences
    evidence = (
        f"The difference in recall is {100 * largest.differences[0]:+.1f} percentage points at scale "
        f"{largest.result.scale:g} and {100 * smallest.differences[0]:+.1f} at scale {smallest.result.scale:g}"
    )
    if block_count < _MIN_SIGNIFICANT_BLOCK_COUNT:
        return "Inconclusive", f"{evidence}, on too few images to test the change"
    # A deficit that decreases is not a gain that increases.
    sign = min(_get_significant_sign(changes), _get_significant_sign(smallest.differences))
    return (
        _select_conclusion([sign]),
        f"{evidence} (95% interval of the change: {format_difference_interval(changes)})",
    )


def _assess_speed(comparisons: Sequence[RecallComparison]) -> tuple[str, str]:
    """Return (conclusion, evidence) for the paper's speedup at equal recall.

    As in the paper, the baseline runs at the largest scale, and local context at its fastest scale that reaches the
    baseline's recall.
    """
    largest = max(comparisons, key=lambda comparison: comparison.result.scale)
    baseline, baseline_recall, context_name = largest.baseline, largest.baseline_recall, largest.result.name
    if not baseline_recall:
        return "Not tested", f"{baseline.name} has zero recall"
    candidates = [
        (comparison.result.mean_milliseconds or 0, comparison.result.scale, comparison.recall)
        for comparison in comparisons
        if comparison.recall >= baseline_recall
    ]
    if not candidates:
        return "Does not hold", f"At no scale does {context_name} reach that recall of {baseline_recall:.1%}"
    (context_ms, scale, recall), baseline_ms = min(candidates), baseline.mean_milliseconds
    if not context_ms or not baseline_ms:
        return "Not tested", "Stored predictions have no detection times"
    speedup = baseline_ms / context_ms
    evidence = (
        f"It is {speedup:.1f} times as fast: {context_ms:.1f} ms per frame for {recall:.1%} at scale {scale:g}, "
        f"against {baseline_ms:.1f} ms for {baseline_recall:.1%} at scale {baseline.scale:g}"
    )
    if speedup >= _PAPER_SPEEDUP:
        return "Holds", evidence
    if len(comparisons) < 2:
        return "Not tested", f"{evidence}. The paper's speedup comes from downscaling, which needs a second scale"
    return "Does not hold", f"{evidence}. The paper measured this without a limit on sizes, as --sizes all does"
