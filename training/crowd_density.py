"""Fit the built-in density estimators, which regress the number of heads that each detected box represents."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import heads
import numpy as np
from recipe import MODELS_DIRECTORY
from scipy.io import loadmat
from scipy.optimize import minimize

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.core.detections import Detections
from lcdetect.detection.crowd.counter import (
    BUILT_IN_FACES,
    BUILT_IN_HEADS,
    WEIGHTS_FILENAME,
    HeadCounter,
    estimate_head_counts,
    extract_polynomial_features,
)
from lcdetect.io.images import list_images, read_image, rescale_image
from lcdetect.training.data.training_image import TrainingImage

SPARSE_FACE_COUNT, CROWD_FACE_COUNT, PACKED_FACE_COUNT = 10, 25, 120  # thresholds, in faces per image
CROWD_FACE_SIZE = 11  # pixels; typical of a dense crowd
# The detector counts its own training images no better than others, so they are used here too.
IMAGE_STRIDE_BY_SOURCE = {
    "part B": 2,
    "part A": 2,
    "WIDER, shrunk": 6,
    "WIDER": 1,
    "few": 40,
    "classroom": 5,
    "nobody": 25,
}
_SHARED_SOURCE_WEIGHTS = {"WIDER, shrunk": 1, "WIDER": 1.3, "few": 3, "nobody": 3}
# Sample weight of each source, per estimator. WIDER's labels keep the head estimator from counting clutter.
SOURCE_WEIGHTS = {
    BUILT_IN_HEADS: _SHARED_SOURCE_WEIGHTS | {"WIDER, packed": 1.3, "part B": 5, "part A": 2.5, "classroom": 2},
    BUILT_IN_FACES: _SHARED_SOURCE_WEIGHTS | {"WIDER, packed": 4},
}
_GRID_SIZE = 3  # Counts are fitted in a grid of this many blocks per axis, and for the entire image.
_IMAGE_LOSS_WEIGHT = 4  # Weight of the entire image's error relative to a block's.
_LOSS_SMOOTHING_HEADS = 2  # The absolute error is smoothed below this many heads.
_L2_PENALTY = 10
_FOLD_COUNT = 5


class CountingImage(NamedTuple):
    """The name of an image's `source` dataset, its uint8 `pixels`, and its (N, 2) labeled head centers as x, y."""

    source: str
    pixels: np.ndarray
    points: np.ndarray


class CountingExample(NamedTuple):
    """One image's regression inputs and targets.

    Attributes
    ----------
    source : str
        Key into the source weights.
    scores : (N,) ndarray
        Score of each detected box.
    features : (N, F) ndarray
        Polynomial features of each box.
    block_indices : (N,) ndarray
        Grid block that contains each box's center.
    true_counts : (blocks,) ndarray
        Number of labeled heads in each block.
    """

    source: str
    scores: np.ndarray
    features: np.ndarray
    block_indices: np.ndarray
    true_counts: np.ndarray


def downscale_to_crowd_face_size(image: TrainingImage) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels and (x, y, w, h) boxes of `image`, scaled to a median face of at most `CROWD_FACE_SIZE`."""
    original = image.read_pixels(color=True)
    downscaled = rescale_image(original, min(1, CROWD_FACE_SIZE / float(np.median(compute_box_sizes(image.boxes)))))
    return downscaled, image.boxes * len(downscaled) / len(original)


def select_crowd_images(images: list[TrainingImage]) -> list[TrainingImage]:
    """Return the `images` that have at least `CROWD_FACE_COUNT` labels."""
    return [image for image in images if len(image.boxes) >= CROWD_FACE_COUNT]


def load_counting_images(data_directory: Path) -> Iterator[CountingImage]:
    """Yield a subsample of each source dataset in `data_directory`, from dense crowds to empty backgrounds."""
    for source, images in (
        ("part B", heads.load_shanghaitech(data_directory)),
        ("classroom", heads.load_classroom(data_directory)),
    ):
        for image in images[:: IMAGE_STRIDE_BY_SOURCE[source]]:
            yield CountingImage(source, image.read_pixels(color=True), compute_centers(image.boxes))
    part_a = data_directory / "shanghaitech-a/part_A/train_data"
    for path in list_images(part_a / "images")[:: IMAGE_STRIDE_BY_SOURCE["part A"]]:
        points = loadmat(part_a / f"ground-truth/GT_{path.stem}.mat")["image_info"][0, 0][0, 0][0]
        yield CountingImage("part A", read_image(path, color=True), points.astype(float))
    wider = heads.load_wider_faces(data_directory)
    for image in select_crowd_images(wider)[:: IMAGE_STRIDE_BY_SOURCE["WIDER, shrunk"]]:
        pixels, boxes = downscale_to_crowd_face_size(image)
        yield CountingImage("WIDER, shrunk", pixels, compute_centers(boxes))
    sparse_images = [image for image in wider if len(image.boxes) < SPARSE_FACE_COUNT]
    for source, images in (("WIDER", select_crowd_images(wider)), ("few", sparse_images)):
        for image in images[:: IMAGE_STRIDE_BY_SOURCE[source]]:
            is_packed = len(image.boxes) > PACKED_FACE_COUNT
            yield CountingImage(
                "WIDER, packed" if is_packed else source, image.read_pixels(color=True), compute_centers(image.boxes)
            )
    for path in heads.list_backgrounds(data_directory)[:: IMAGE_STRIDE_BY_SOURCE["nobody"]]:
        yield CountingImage("nobody", read_image(path, color=True), np.empty((0, 2)))


def compute_block_indices(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the row-major grid block index of each of the (N, 2) x, y `points`, in an image of array `shape`."""
    columns, rows = (points * _GRID_SIZE // shape[1::-1]).clip(0, _GRID_SIZE - 1).astype(int).T
    return rows * _GRID_SIZE + columns


def create_example(source: str, detections: Detections, points: np.ndarray, shape: tuple[int, ...]) -> CountingExample:
    """Create the example for an image of array shape `shape` from its `detections` and labeled head `points`."""
    true_counts = np.bincount(compute_block_indices(points, shape), minlength=_GRID_SIZE**2)
    return CountingExample(
        source,
        detections.scores,
        extract_polynomial_features(detections),
        compute_block_indices(compute_centers(detections.boxes), shape),
        true_counts,
    )


def fit_weights(examples: list[CountingExample], source_weights: dict[str, float]) -> np.ndarray:
    """Fit an estimator by L-BFGS, minimizing the smoothed absolute count errors with an L2 penalty.

    The error of each block and of each entire image is divided by sqrt(true count + 10).

    Parameters
    ----------
    examples : list of CountingExample
        Training examples.
    source_weights : dict
        Sample weight by `CountingExample.source`.

    Returns
    -------
    (F,) ndarray
        Feature weights for `estimate_head_counts`.
    """
    scores = np.concatenate([example.scores for example in examples])
    features = np.concatenate([example.features for example in examples])
    block_indices = np.concatenate(
        [index * _GRID_SIZE**2 + example.block_indices for index, example in enumerate(examples)]
    )
    true_counts = np.array([example.true_counts for example in examples])
    example_weights = np.array([[source_weights[example.source]] for example in examples])
    block_scales = example_weights / np.sqrt(true_counts + 10)
    image_scales = _IMAGE_LOSS_WEIGHT * example_weights / np.sqrt(true_counts.sum(axis=1, keepdims=True) + 10)

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss and its gradient with respect to `weights`."""
        box_counts = estimate_head_counts(scores, features, weights)
        block_errors = np.bincount(block_indices, box_counts, true_counts.size).reshape(true_counts.shape) - true_counts
        total, gradients = _L2_PENALTY * weights @ weights, np.zeros(true_counts.shape)
        for errors, scales in ((block_errors, block_scales), (block_errors.sum(axis=1, keepdims=True), image_scales)):
            smoothed_errors = np.hypot(errors, _LOSS_SMOOTHING_HEADS)
            total += (scales * smoothed_errors).sum()
            gradients += scales * errors / smoothed_errors
        return total, (gradients.ravel()[block_indices] * box_counts) @ features + 2 * _L2_PENALTY * weights

    return minimize(compute_loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B").x


def cross_validate(examples: list[CountingExample], source_weights: dict[str, float]) -> None:
    """Print the k-fold mean absolute error and bias of the counts, per source of `examples`."""
    errors = defaultdict(list)
    for fold in range(_FOLD_COUNT):
        weights = fit_weights(
            [example for index, example in enumerate(examples) if index % _FOLD_COUNT != fold], source_weights
        )
        for example in examples[fold::_FOLD_COUNT]:
            errors[example.source].append(
                estimate_head_counts(example.scores, example.features, weights).sum() - example.true_counts.sum()
            )
    for source, source_errors in errors.items():
        print(
            f"  {source}: {len(source_errors)} images,"
            f" error {np.abs(source_errors).mean():.1f}, bias {np.mean(source_errors):+.1f}"
        )


def main() -> None:
    """Cross-validate and fit both estimators, and write their weights to models/."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory of the training datasets, as for small_face.py")
    counter = HeadCounter(None)
    examples = [
        create_example(source, counter.detect_heads(pixels), points, pixels.shape)
        for source, pixels, points in load_counting_images(parser.parse_args().data)
    ]
    weights = {}
    for name, source_weights in SOURCE_WEIGHTS.items():
        selected = [example for example in examples if example.source in source_weights]
        print(f"{name}, cross-validated:")
        cross_validate(selected, source_weights)
        weights[name] = fit_weights(selected, source_weights).round(4).tolist()
    (MODELS_DIRECTORY / WEIGHTS_FILENAME).write_text(json.dumps(weights) + "\n")
    print(f"wrote {MODELS_DIRECTORY / WEIGHTS_FILENAME}")


if __name__ == "__main__":
    main()
