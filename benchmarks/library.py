"""Compare `lcdetect.haar` with scikit-image, and `GentleBoostClassifier` with scikit-learn's AdaBoost on stumps.

Times are the minimum CPU time of interleaved calls on one thread. The data ships with scikit-image.
The exit status is 1 if one of the first two ratios is below the target.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from skimage.data import lfw_subset
from skimage.feature import haar_like_feature
from skimage.transform import integral_image
from skimage.util import img_as_ubyte
from sklearn.ensemble import AdaBoostClassifier
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from lcdetect import GentleBoostClassifier, haar

TARGET_RATIO = 20
ROUND_COUNT = 2
WINDOW_SIZE = 20
EXTRACTION_WINDOW_COUNT = 16
FACE_COUNT = 100
CENTER_OFFSET = [(2, 2)]
SHIFTED_OFFSETS = [(x, y) for x in (0, 2, 4) for y in (0, 2, 4)]
TREE_COUNT = 50


def measure_ratio(task: str, run_lcdetect: Callable[[], Any], run_peer: Callable[[], Any]) -> float:
    """Print the CPU times of both functions for `task`, and return the peer's divided by lcdetect's."""
    run_lcdetect()  # loads the kernels
    seconds = np.empty((ROUND_COUNT, 2))
    for round_index in range(ROUND_COUNT):
        for index, function in enumerate((run_lcdetect, run_peer)):
            start_time = time.process_time()
            function()
            seconds[round_index, index] = time.process_time() - start_time
    lcdetect_seconds, peer_seconds = seconds.min(axis=0)
    ratio = peer_seconds / lcdetect_seconds
    print(f"{task}: lcdetect {1000 * lcdetect_seconds:.0f} ms, peer {1000 * peer_seconds:.0f} ms, ratio {ratio:.1f}")
    return ratio


def compare_extraction(windows: np.ndarray) -> float:
    """Time the path from `windows` to all values of Viola and Jones's five prototypes, including the enumeration."""
    size = (WINDOW_SIZE, WINDOW_SIZE)
    return measure_ratio(
        f"{len(haar.enumerate_features(size, 'basic'))} features of {len(windows)} windows, against scikit-image",
        lambda: haar.evaluate_features(windows, haar.enumerate_features(size, "basic"), threads=1),
        lambda: [haar_like_feature(integral_image(window), 0, 0, *size) for window in windows],
    )


def crop_windows(images: np.ndarray, offsets: list[tuple[int, int]]) -> np.ndarray:
    """Concatenate the windows of all `images` at each (x, y) of `offsets`."""
    return np.concatenate([images[:, y : y + WINDOW_SIZE, x : x + WINDOW_SIZE] for x, y in offsets])


def compare_boosting(images: np.ndarray, offsets: list[tuple[int, int]], feature_count: int) -> float:
    """Time `fit` on random Haar features of the windows at `offsets`, and print the accuracies on held-out images."""
    features = haar.enumerate_features((WINDOW_SIZE, WINDOW_SIZE))
    indices = np.random.default_rng(0).choice(len(features), feature_count, replace=False)
    labels = np.arange(len(images)) < FACE_COUNT
    splits = train_test_split(np.arange(len(images)), stratify=labels, random_state=0)
    train_values, test_values = (
        haar.evaluate_features(crop_windows(images[split], offsets), features[indices]) for split in splits
    )
    train_labels, test_labels = (np.tile(labels[split], len(offsets)) for split in splits)
    classifier = GentleBoostClassifier(TREE_COUNT, threads=1)
    peer = AdaBoostClassifier(n_estimators=TREE_COUNT, random_state=0)
    ratio = measure_ratio(
        f"{TREE_COUNT} stumps on {len(train_values)} samples of {len(indices)} features, against scikit-learn",
        lambda: classifier.fit(train_values, train_labels),
        lambda: peer.fit(train_values, train_labels),
    )
    accuracy, peer_accuracy = (estimator.score(test_values, test_labels) for estimator in (classifier, peer))
    print(f"  held-out accuracy: lcdetect {accuracy:.2f}, peer {peer_accuracy:.2f} ({len(peer.estimators_)} stumps)")
    return ratio


def main() -> int:
    """Run the comparisons, and return the exit status."""
    images = img_as_ubyte(lfw_subset())
    with threadpool_limits(1):
        ratios = [
            compare_extraction(crop_windows(images[:EXTRACTION_WINDOW_COUNT], CENTER_OFFSET)),
            compare_boosting(images, SHIFTED_OFFSETS, feature_count=200),
        ]
        compare_boosting(images, CENTER_OFFSET, feature_count=1000)  # The scan over 64 bins dominates at this size.
    return int(min(ratios) < TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
