"""Prototypes of the positives: k-means cluster averages in which no single object is identifiable."""

import numpy as np

MIN_CLUSTER_SIZE = 20
_TARGET_CLUSTER_SIZE = 60
_MAX_CLUSTERS = 96
_MAX_CLUSTERED_SAMPLES = 20_000
_KMEANS_ITERATIONS = 4


def compute_prototypes(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Cluster samples by k-means, and average each cluster of at least `MIN_CLUSTER_SIZE` members.

    Only integer values are multiplied, so the result is the same on every machine.

    Parameters
    ----------
    samples : (N, height, width) ndarray of uint8
        One sample per object.
    rng : numpy.random.Generator
        Source of the subsample and of the initial centers.

    Returns
    -------
    (K, height, width) ndarray of uint8, or None
        None if N is below `MIN_CLUSTER_SIZE`, since an average of fewer could reveal an object.
    """
    if len(samples) < MIN_CLUSTER_SIZE:
        return None
    subsample = samples[np.sort(rng.permutation(len(samples))[:_MAX_CLUSTERED_SAMPLES])]
    pixels = subsample.reshape(len(subsample), -1).astype(np.float64)
    vectors = pixels - np.rint(pixels.mean(axis=1, keepdims=True))
    cluster_count = int(np.clip(len(vectors) // _TARGET_CLUSTER_SIZE, 1, _MAX_CLUSTERS))
    centers = vectors[rng.permutation(len(vectors))[:cluster_count]]
    for _ in range(_KMEANS_ITERATIONS):
        assignments = (2 * vectors @ centers.T - (centers**2).sum(axis=1)).argmax(axis=1)
        masks = [assignments == cluster for cluster in np.flatnonzero(np.bincount(assignments) >= MIN_CLUSTER_SIZE)]
        centers = np.rint([vectors[mask].mean(axis=0) for mask in masks])
    return np.rint([subsample[mask].mean(axis=0) for mask in masks]).astype(np.uint8)
