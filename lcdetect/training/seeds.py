"""Independent random streams, so that a seed gives the same model at any thread count and after resuming."""

from enum import IntEnum

import numpy as np


class RandomStream(IntEnum):
    """Identifier of each use of randomness. Resuming a checkpoint depends on these values, so they must not change."""

    HOLDOUT = 0
    JITTER = 1
    MINING_ORDER = 2
    MINING_AUGMENTATION = 3
    MINING_PASS = 4
    STAGE = 5
    PROTOTYPES = 6
    MINED_IMAGES = 7
    SYNTHETIC_POSITIVES = 8
    GATE = 9
    REFINER_ORDER = 10
    REFINER_AUGMENTATION = 11
    REFINER_TREES = 12
    RANDOM_SHAPES = 13
    LABEL_SUBSAMPLING = 14
    CALIBRATION = 15
    BODY_AUGMENTATION = 16
    BODY_TREES = 17
    REFINER_SAMPLING = 18
    SYNTHETIC_NEGATIVES = 40
    COMPOSITING = 41


def create_rng(seed: int, stream: RandomStream, *indices: int) -> np.random.Generator:
    """Return the generator for `seed`, `stream` and the `indices` of an item, such as a stage or an image."""
    return np.random.default_rng([seed, stream, *indices])
