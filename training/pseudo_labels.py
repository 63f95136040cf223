"""Pseudo-labels from two neural detectors, which fill the gaps in the public labels of the training images."""

import sys
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from lcdetect.io.images import list_images, read_image

sys.path.append(str(Path(__file__).resolve().parent.parent / "pets_eval"))
import networks

# Each dataset's image directory, and the resize factor at which its heads suit the head detector.
SCALE_BY_SUBDIRECTORY = {
    "wider/images": 1.0,
    "clothing/photos": 0.5,
    "penn/PNGImages": 1.5,
    "inria/images": 2.0,
    "imagen/imagen": 1.0,
    "hard-hats/images": 1.0,
    "shanghaitech-a/part_A/train_data/images": 1.5,
    "brt/train/frame": 1.4,
}
_MIN_SCORE = 0.15


class PseudoLabels(NamedTuple):
    """One image's detections. Each field is an (N, 5) array of x, y, w, h in pixels, and score."""

    heads: np.ndarray  # whole heads, by YOLOX-Body-Head-Hand
    bodies: np.ndarray  # bodies, by the same network
    people: np.ndarray  # bodies by Intel's person-detection-0202


def _run_detectors(path: Path, scale: float) -> PseudoLabels:
    """Run both detectors on the image at `path`, which is resized by `scale` for YOLOX only."""
    image = read_image(path, color=True)
    if image.ndim == 2:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    resized = cv2.resize(
        image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA
    )
    rows_by_class = networks.detect_yolox(resized, _MIN_SCORE)
    row_scale = (scale, scale, scale, scale, 1)
    return PseudoLabels(
        rows_by_class["head"] / row_scale,
        rows_by_class["body"] / row_scale,
        networks.detect_intel_bodies(image, 384, _MIN_SCORE),
    )


@cache
def load_pseudo_labels(data_directory: Path, image_subdirectory: str) -> dict[str, PseudoLabels]:
    """Return the pseudo-labels of the images in `image_subdirectory`, by file name.

    The first call runs the detectors and caches their boxes in `data_directory`/model-labelled.
    """
    cache_path = data_directory / "model-labelled" / f"{image_subdirectory.partition('/')[0]}.npz"
    if not cache_path.exists():
        labels_by_name = {
            path.name: _run_detectors(path, SCALE_BY_SUBDIRECTORY[image_subdirectory])
            for path in list_images(data_directory / image_subdirectory)
        }
        arrays = {
            f"{name}/{field_name}": rows
            for name, labels in labels_by_name.items()
            for field_name, rows in labels._asdict().items()
        }
        cache_path.parent.mkdir(exist_ok=True)
        np.savez(cache_path.with_suffix(".partial.npz"), allow_pickle=False, **arrays)
        cache_path.with_suffix(".partial.npz").replace(cache_path)
    fields_by_name: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    with np.load(cache_path) as file:
        for key in file:
            name, _, field_name = key.rpartition("/")
            fields_by_name[name][field_name] = file[key]
    return {name: PseudoLabels(**fields) for name, fields in fields_by_name.items()}
