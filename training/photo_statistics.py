"""Fit the color palettes (Gaussian mixture) and textons (k-means) from which synthetic negatives are generated."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pseudo_labels import load_pseudo_labels
from recipe import MODELS_DIRECTORY
from scipy.cluster.vq import kmeans2

from lcdetect.io.drawing import to_bgr
from lcdetect.io.images import list_images, read_image, to_gray
from lcdetect.training.data.image_statistics import STATISTICS_FILENAME, TEXTON_SIZE, compute_palette

_MIN_PERSON_SCORE = 0.35
_CROPS_PER_IMAGE = 6
_CROP_FRACTION_RANGE = (0.35, 1.0)  # of the image's shorter dimension
_CROP_SIZE_RANGE = (96, 192)  # pixels, after resizing
_PATCHES_PER_CROP = 25
_MIN_PATCH_STD = 4  # gray levels; flatter patches are only noise
_TEXTON_COUNT = 512
_WHITENING_EXPONENT = 0.35  # Partial whitening makes the clusters follow fine detail too.
_TEXTON_PEAK = 40
_GAUSSIAN_COUNT = 24
_PRINCIPAL_AXIS_COUNT = 10
_CHROMA_WEIGHT = 3  # relative to luminance, when clustering palettes


def list_source_images(data_directory: Path) -> list[Path]:
    """List every second house and object image without people. The rest are held out to measure false positives."""
    pseudo_labels = load_pseudo_labels(data_directory, "imagen/imagen")
    object_paths = list_images(data_directory / "imagen/imagen")[::2]
    object_paths = [
        path for path in object_paths if not (pseudo_labels[path.name].people[:, 4] > _MIN_PERSON_SCORE).any()
    ]
    return list_images(data_directory / "houses")[::2] + object_paths


def sample_crops(path: Path, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield random square BGR crops of the image at `path`, each downscaled to a random size."""
    image = to_bgr(read_image(path, color=True))
    for _ in range(_CROPS_PER_IMAGE):
        crop_size = int(min(image.shape[:2]) * rng.uniform(*_CROP_FRACTION_RANGE))
        top, left = rng.integers(np.subtract(image.shape[:2], crop_size) + 1)
        output_size = 2 * [min(int(rng.integers(*_CROP_SIZE_RANGE)), crop_size)]
        yield cv2.resize(
            image[top : top + crop_size, left : left + crop_size], output_size, interpolation=cv2.INTER_AREA
        )


def sample_patches(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (N, TEXTON_SIZE, TEXTON_SIZE) random grayscale patches of the square `crop`."""
    windows = sliding_window_view(to_gray(crop), (TEXTON_SIZE, TEXTON_SIZE))
    rows, columns = rng.integers(len(windows), size=(2, _PATCHES_PER_CROP))
    return windows[rows, columns]


def fit_textons(patches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Cluster `patches` and their mirror images by spherical k-means, and return the means as integer patches.

    `patches` is (N, TEXTON_SIZE, TEXTON_SIZE). The result has at most `_TEXTON_COUNT` patches of that size, each with a
    mean of about 0 and a peak magnitude of `_TEXTON_PEAK`.
    """
    vectors = np.concatenate([patches, patches[:, :, ::-1]]).reshape(-1, TEXTON_SIZE**2).astype(np.float32)
    vectors = vectors[vectors.std(axis=1) > _MIN_PATCH_STD]
    vectors = (vectors - vectors.mean(axis=1, keepdims=True)) / (vectors.std(axis=1, keepdims=True) + _MIN_PATCH_STD)
    variances, axes = np.linalg.eigh(np.cov(vectors.T))
    whitened = vectors @ (axes * (variances + 0.05) ** -_WHITENING_EXPONENT).astype(np.float32)
    centroids = whitened[rng.permutation(len(vectors))[:_TEXTON_COUNT]]
    for _ in range(10):
        centroids /= np.linalg.norm(centroids, axis=1, keepdims=True)
        clusters = (whitened @ centroids.T).argmax(axis=1)
        centroids = np.array([whitened[clusters == cluster].mean(axis=0) for cluster in np.unique(clusters)])
    means = np.array([vectors[clusters == cluster].mean(axis=0) for cluster in np.unique(clusters)])
    means *= _TEXTON_PEAK / abs(means).max(axis=1, keepdims=True)
    return np.rint(means).astype(int).reshape(-1, TEXTON_SIZE, TEXTON_SIZE)


def fit_palettes(palettes: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Cluster the (N, D) `palettes` by k-means, and fit a low-rank Gaussian to each cluster that is large enough.

    Return the clusters' sizes, means, and principal axes scaled by their standard deviations, under their stored keys.
    """
    luminance_count = palettes.shape[1] // 3 - 1
    weights = np.where(np.arange(palettes.shape[1]) < luminance_count, 1, _CHROMA_WEIGHT)
    _, clusters = kmeans2(palettes * weights, _GAUSSIAN_COUNT, iter=30, minit="++", seed=rng)
    groups = [
        group
        for cluster in range(_GAUSSIAN_COUNT)
        if len(group := palettes[clusters == cluster]) > 2 * _PRINCIPAL_AXIS_COUNT
    ]
    eigendecompositions = [np.linalg.eigh(np.cov(group.T)) for group in groups]
    return {
        "palette_shares": np.array(list(map(len, groups))),
        "palette_means": np.round([group.mean(axis=0) for group in groups], 1),
        "palette_axes": np.round(
            [
                (axes[:, -_PRINCIPAL_AXIS_COUNT:] * variances[-_PRINCIPAL_AXIS_COUNT:] ** 0.5).T
                for variances, axes in eigendecompositions
            ],
            1,
        ),
    }


def main(data_directory: Path) -> None:
    """Fit the statistics to the images in `data_directory`, and write them to models/."""
    rng = np.random.default_rng(0)
    image_paths = list_source_images(data_directory)
    crops = [crop for path in image_paths for crop in sample_crops(path, rng)]
    statistics = fit_palettes(np.array(list(map(compute_palette, crops))), rng)
    statistics["textons"] = fit_textons(np.concatenate([sample_patches(crop, rng) for crop in crops]), rng)
    text = json.dumps({name: array.tolist() for name, array in statistics.items()}, separators=(",", ":"))
    (MODELS_DIRECTORY / STATISTICS_FILENAME).write_text(text + "\n")
    print(f"wrote {MODELS_DIRECTORY / STATISTICS_FILENAME}, from {len(image_paths)} images")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory of the training datasets, as for small_face.py")
    main(parser.parse_args().data)
