"""Block bootstrap: 95% percentile intervals for recall and average precision.

Neighboring frames of a video are correlated, so they are resampled in blocks. The seed is fixed.
"""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from lcdetect.evaluation.curves import compute_mean_average_precision, compute_weighted_curves
from lcdetect.evaluation.matching import MatchedFrame
from lcdetect.io.labels.images import LabelledImage

RESAMPLE_COUNT = 200
_MAX_BLOCK_FRAMES = 100  # A few seconds: about as long as one person stays hard or easy to detect.
_MIN_BLOCK_COUNT = 5  # A short recording gets shorter blocks, so that it has about this many.
_INTERVAL_PERCENTILES = (2.5, 97.5)


def assign_bootstrap_blocks(ground_truth: Sequence[LabelledImage]) -> np.ndarray:
    """Return the block index of each image, as an int64 array of shape (n_frames,).

    A block is a run of consecutive frames of one recording, or a single still image.
    """

    def get_recording_key(image: LabelledImage) -> object:
        if image.frame is not None:
            return image.path
        return image.path.parent if image.sequence_index is not None else image

    blocks: list[int] = []
    for _, recording in groupby(ground_truth, get_recording_key):
        frame_indices = np.array([image.frame or image.sequence_index or 0 for image in recording])
        block_length = min(_MAX_BLOCK_FRAMES, math.ceil((np.ptp(frame_indices) + 1) / _MIN_BLOCK_COUNT))
        _, recording_blocks = np.unique((frame_indices - frame_indices.min()) // block_length, return_inverse=True)
        blocks += (recording_blocks + (blocks[-1] + 1 if blocks else 0)).tolist()
    return np.array(blocks, np.int64)


def _draw_frame_weights(blocks: np.ndarray) -> np.ndarray:
    """Return each frame's multiplicity, (1 + RESAMPLE_COUNT, n_frames): ones, then each resample of the blocks."""
    _, block_indices = np.unique(blocks, return_inverse=True)
    block_count = block_indices.max() + 1
    probabilities = np.full(block_count, 1 / block_count)
    resamples = np.random.default_rng(0).multinomial(block_count, probabilities, RESAMPLE_COUNT)
    return np.vstack([np.ones(block_count, np.int64), resamples])[:, block_indices]


def compute_interval(values: np.ndarray) -> np.ndarray:
    """Compute the 95% percentile interval of a statistic, extended where necessary to contain its estimate.

    Recall at a false positive rate is a step function, so the percentiles alone can exclude the estimate.

    Parameters
    ----------
    values : (1 + RESAMPLE_COUNT, ...) float ndarray
        The statistic on the original frames, then on each resample.

    Returns
    -------
    (2, ...) float64 ndarray
        Lower and upper bounds.
    """
    low, high = np.percentile(values[1:], _INTERVAL_PERCENTILES, axis=0)
    return np.array([np.minimum(low, values[0]), np.maximum(high, values[0])])


def resample_recall(
    frames: Sequence[MatchedFrame], blocks: np.ndarray, false_positive_rates: float | np.ndarray
) -> np.ndarray:
    """Compute the recall on the original frames and on each resample. Equal `blocks` give equal, paired resamples.

    Parameters
    ----------
    frames : sequence of MatchedFrame
    blocks : (n_frames,) int ndarray
        Block index of each frame.
    false_positive_rates : float or (n_rates,) ndarray
        False positives per frame.

    Returns
    -------
    (1 + RESAMPLE_COUNT,) or (1 + RESAMPLE_COUNT, n_rates) float64 ndarray
        In 0..1. Index 0 is the recall on the original frames.
    """
    curves = compute_weighted_curves(frames, _draw_frame_weights(blocks))
    return np.array([curve.recall_at(false_positive_rates) for curve in curves])


def bootstrap_recall(
    frames: Sequence[MatchedFrame], blocks: np.ndarray, false_positive_rates: np.ndarray
) -> np.ndarray:
    """Compute the 95% interval of the recall at each false positive rate.

    Parameters
    ----------
    frames : sequence of MatchedFrame
    blocks : (n_frames,) int ndarray
        Block index of each frame, from `assign_bootstrap_blocks`.
    false_positive_rates : (n_rates,) ndarray
        False positives per frame.

    Returns
    -------
    (2, n_rates) float64 ndarray
        Lower and upper bounds, in 0..1.
    """
    return compute_interval(resample_recall(frames, blocks, false_positive_rates))


def bootstrap_average_precision(frames_by_class: Sequence[Sequence[MatchedFrame]], blocks: np.ndarray) -> np.ndarray:
    """Compute the 95% interval of the mean average precision.

    Parameters
    ----------
    frames_by_class : sequence of sequences of MatchedFrame
        The same frames, matched for each class. A class without labels in a resample is omitted from its mean.
    blocks : (n_frames,) int ndarray
        Block index of each frame.

    Returns
    -------
    (2,) float64 ndarray
        Lower and upper bound, in 0..1.
    """
    resamples = zip(
        *(compute_weighted_curves(frames, _draw_frame_weights(blocks)) for frames in frames_by_class), strict=True
    )
    return compute_interval(np.array([compute_mean_average_precision(curves) for curves in resamples]))
