"""Group near-duplicate images, such as copies that are re-encoded, resized, mirrored or changed in brightness.

Candidate pairs come from locality-sensitive hashing by random hyperplanes (Charikar, 2002). Each image is compared
with a fixed number of neighbors in each sorted hash table, so time and memory grow about linearly with the image count.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lcdetect.core.boxes import clip_boxes, compute_centers
from lcdetect.training.data.training_image import Fingerprint, TrainingImage

_THUMBNAIL_SIZE = 16
_HIGH_PASS_SIGMA = 2  # thumbnail pixels. Without the filter, unrelated images with the same gradient correlate.
_MIN_CORRELATION = 0.97
_MAX_LABEL_SHIFT = 0.1  # in label sizes. Frames of a fixed camera are distinct if their objects have moved further.
_MAX_FINGERPRINT_LABELS = 16
_HASH_TABLE_COUNT = 16
_HASH_BIT_COUNT = 32
_NEIGHBOR_COUNT = 4


def compute_fingerprint(gray: np.ndarray, boxes: np.ndarray) -> Fingerprint:
    """Summarize an image for `assign_duplicate_groups`.

    Parameters
    ----------
    gray : (height, width) uint8 ndarray
    boxes : (N, 4) ndarray
        Labels as (x, y, width, height) in pixels. If there are none, the object is the entire image.
    """
    width, height = gray.shape[::-1]
    image_thumbnail = _create_thumbnail(gray)
    if not len(boxes):
        return Fingerprint(np.stack([image_thumbnail] * 2), np.array([0.0, 0, 0, 0]), np.ones(2))
    boxes = clip_boxes(boxes, (width, height))
    largest_boxes = boxes[np.argsort(-boxes[:, 2:].prod(axis=1), kind="stable")[:_MAX_FINGERPRINT_LABELS]]
    object_thumbnails = [
        _create_thumbnail(gray[int(y) : int(np.ceil(y + h)), int(x) : int(np.ceil(x + w))])
        for x, y, w, h in largest_boxes
    ]
    centers = compute_centers(boxes) / (width, height) - 0.5
    return Fingerprint(
        np.stack([image_thumbnail, _normalize(np.sum(object_thumbnails, axis=0))]),
        np.concatenate([centers.mean(axis=0), centers.std(axis=0)]),
        boxes[:, 2:].mean(axis=0) / (width, height),
    )


def _create_thumbnail(gray: np.ndarray) -> np.ndarray:
    """Return a high-pass filtered float32 thumbnail with unit norm, or zeros if `gray` is uniform."""
    thumbnail = cv2.resize(gray, (_THUMBNAIL_SIZE,) * 2, interpolation=cv2.INTER_AREA).astype(np.float32)
    thumbnail -= thumbnail.mean()
    return _normalize(thumbnail - cv2.GaussianBlur(thumbnail, (0, 0), _HIGH_PASS_SIGMA))


def _normalize(thumbnail: np.ndarray) -> np.ndarray:
    return thumbnail / (np.linalg.norm(thumbnail) or np.float32(1))


def assign_duplicate_groups(images: Sequence[TrainingImage]) -> list[TrainingImage]:
    """Return `images`, with `duplicate_group` set on each that has a near-duplicate among them.

    Two images are near-duplicates if both of their thumbnails correlate and their labels coincide, with or without
    mirroring. A group is a connected component of that relation. Every image must have a `fingerprint`.
    """
    if len(images) < 2:
        return list(images)
    pairs = _find_duplicate_pairs([image.fingerprint for image in images if image.fingerprint])
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(images),) * 2)
    _, groups = connected_components(graph, directed=False)
    group_sizes = np.bincount(groups)
    return [
        replace(image, duplicate_group=int(group)) if group_sizes[group] > 1 else image
        for image, group in zip(images, groups, strict=True)
    ]


def _find_duplicate_pairs(fingerprints: Sequence[Fingerprint]) -> np.ndarray:
    """Return a (2, pair_count) int32 array of indices into `fingerprints`. A pair may be repeated."""
    thumbnails, label_moments, label_sizes = map(np.array, zip(*fingerprints, strict=True))
    # The second half of each array describes the mirrored images.
    vectors = np.concatenate([thumbnails, thumbnails[..., ::-1]]).reshape(2 * len(fingerprints), 2, -1)
    label_moments = np.concatenate([label_moments, label_moments * (-1, 1, 1, 1)])
    tolerances = _MAX_LABEL_SHIFT * np.tile(label_sizes, (2, 2))
    flat_vectors = vectors.reshape(len(vectors), -1)
    centered_vectors = flat_vectors - flat_vectors.mean(axis=0)  # Aligned objects would otherwise share most hash bits.
    rng = np.random.default_rng(0)  # The groups do not depend on the training seed.
    pairs = []
    for _ in range(_HASH_TABLE_COUNT):
        hyperplanes = rng.standard_normal((flat_vectors.shape[1], _HASH_BIT_COUNT), np.float32)
        order = np.lexsort((centered_vectors @ hyperplanes > 0).T)
        sorted_vectors = vectors[order]
        for offset in range(1, _NEIGHBOR_COUNT + 1):
            correlations = np.einsum("nij,nij->ni", sorted_vectors[:-offset], sorted_vectors[offset:])
            positions = np.flatnonzero((correlations >= _MIN_CORRELATION).all(axis=1))
            first, second = order[positions], order[positions + offset]
            labels_coincide = (abs(label_moments[first] - label_moments[second]) <= tolerances[first]).all(axis=1)
            pairs.append(np.array([first, second], np.int32)[:, labels_coincide] % len(fingerprints))
    return np.hstack(pairs)


def get_duplicate_groups(images: Sequence[TrainingImage]) -> list[list[int]]:
    """Partition the indices of `images` by `duplicate_group`, in order of first occurrence."""
    indices_by_group: dict[int, list[int]] = {}
    for index, image in enumerate(images):
        key = -1 - index if image.duplicate_group is None else image.duplicate_group
        indices_by_group.setdefault(key, []).append(index)
    return list(indices_by_group.values())
