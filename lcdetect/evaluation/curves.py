"""ROC curves (recall against false positives per frame), precision-recall curves and average precision."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lcdetect.evaluation.matching import IGNORED, MatchedFrame


@dataclass(frozen=True, eq=False)
class Curve:
    """The operating points of a detector: one after each detection that is not ignored, by descending score.

    Attributes
    ----------
    scores : (n_detections,) float ndarray
    true_positive_counts, false_positive_counts : (n_detections,) int ndarray
        Cumulative counts.
    label_count : float
        Number of counted labels, that is, those without the ignore flag.
    frame_count : float
        Number of frames, including those without labels.
    """

    scores: np.ndarray
    true_positive_counts: np.ndarray
    false_positive_counts: np.ndarray
    label_count: float
    frame_count: float

    @property
    def recall(self) -> np.ndarray:
        """Fraction of the counted labels that is detected at each point."""
        return self.true_positive_counts / max(self.label_count, 1)

    @property
    def false_alarms(self) -> np.ndarray:
        """False positives per frame at each point."""
        return self.false_positive_counts / self.frame_count

    @property
    def precision(self) -> np.ndarray:
        """Fraction of the detections that are true positives at each point."""
        return self.true_positive_counts / np.maximum(self.true_positive_counts + self.false_positive_counts, 1)

    def recall_at(self, false_alarms: float | np.ndarray) -> np.ndarray:
        """Return the highest recall with at most `false_alarms` false positives per frame, in the argument's shape."""
        return np.concatenate([[0], self.recall])[np.searchsorted(self.false_alarms, false_alarms, side="right")]

    def at_threshold(self, threshold: float) -> tuple[float, float]:
        """Return (false positives per frame, recall) of the detections that score at least `threshold`."""
        count = int((self.scores >= threshold).sum())
        return (float(self.false_alarms[count - 1]), float(self.recall[count - 1])) if count else (0.0, 0.0)

    def compute_average_precision(self) -> float:
        """Return the area under the upper envelope of the precision, as in Pascal VOC since 2010 and WIDER FACE."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(np.diff(self.recall, prepend=0) @ envelope)


def compute_weighted_curves(frames: Sequence[MatchedFrame], frame_weights: np.ndarray) -> Iterator[Curve]:
    """Compute one curve for each weighting of the frames, sorting the detections only once.

    Parameters
    ----------
    frames : sequence of MatchedFrame
    frame_weights : (n_curves, n_frames) int ndarray
        How many times each frame counts, as in a bootstrap resample.

    Yields
    ------
    Curve
        One for each row of `frame_weights`.
    """
    scores = np.concatenate([frame.scores for frame in frames])
    label_indices = np.concatenate([frame.label_indices for frame in frames])
    frame_indices = np.repeat(np.arange(len(frames)), [len(frame.scores) for frame in frames])
    label_counts = np.array([(~frame.ignore).sum() for frame in frames])
    order = np.lexsort((label_indices >= 0, -scores))  # Among equal scores, false positives come first.
    order = order[label_indices[order] != IGNORED]
    scores = scores[order]
    frame_indices = frame_indices[order]
    is_true_positive = label_indices[order] >= 0
    for weights in frame_weights:
        detection_weights = weights[frame_indices]
        true_positive_counts = np.cumsum(np.where(is_true_positive, detection_weights, 0))
        false_positive_counts = np.cumsum(detection_weights) - true_positive_counts
        yield Curve(scores, true_positive_counts, false_positive_counts, label_counts @ weights, weights.sum())


def compute_curve(frames: Sequence[MatchedFrame]) -> Curve:
    """Compute the curve of `frames`, each of which counts once."""
    return next(compute_weighted_curves(frames, np.ones((1, len(frames)), np.int64)))


def compute_mean_average_precision(curves: Sequence[Curve]) -> float:
    """Return the mean average precision of the per-class `curves` that have a counted label, or 0 if none has."""
    return float(np.mean([curve.compute_average_precision() for curve in curves if curve.label_count] or [0]))
