"""Compare `train --window object` with dlib's HOG trainer, on one core: AP, training time and detection time.

    python benchmarks/objects.py DATA

The directory DATA contains `houses` and `imagen`. The script requires the `benchmarks` extra, and uses lcdetect's
default training options. dlib takes minutes for each class of blood cell, so it is stopped after DLIB_MAX_SECONDS.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import dlib
import numpy as np
from common import build_lcdetect_command, get_data_path, measure_cpu_seconds
from unrelated_images import count_images_with_detections, list_unrelated_images

import lcdetect
from lcdetect.core.boxes import compute_box_sizes, compute_iou_matrix, set_aspect_ratio
from lcdetect.io.images import read_image, rescale_image

FACE_SPLITS = get_data_path("data/few-faces/training.xml"), get_data_path("data/few-faces/testing.xml")
CELL_SPLITS = (
    get_data_path("data/blood-cells/ImageSets/Main/trainval.txt"),
    get_data_path("data/blood-cells/ImageSets/Main/test.txt"),
)
# Training labels, test labels and classes.
DATASETS = {"few-faces": (*FACE_SPLITS, []), **{name: (*CELL_SPLITS, [name]) for name in ("WBC", "Platelets", "RBC")}}
DLIB_MAX_SECONDS = 45
DLIB_MAX_TOTAL_PIXELS = 90_000_000  # dlib keeps all training images in memory.
DLIB_WINDOW_PIXELS = 80


def train_lcdetect(labels_path: Path, classes: list[str], model_path: Path) -> float:
    """Train `model_path` on the labels of `classes` (all if empty), and return the entire command's CPU seconds."""
    arguments = ["train", "--positives", labels_path, "--window", "object", "--threads", 1, "--out", model_path]
    return measure_cpu_seconds(build_lcdetect_command(*arguments, *(f"--class={name}" for name in classes)))


def train_dlib(labels_path: Path, classes: list[str]) -> tuple[float, Callable[[np.ndarray], object]]:
    """Train dlib's detector, and return the CPU seconds and a function from a BGR image to (boxes, scores).

    The images are upscaled so that small objects fill dlib's window. dlib rejects unusual aspect ratios and
    overlapping labels, so the boxes are made square, and very small or overlapping ones are removed.
    """
    images = [image for image in lcdetect.read_labels(labels_path, classes=classes) if len(image.boxes)]
    boxes = np.concatenate([image.boxes for image in images])
    min_size = np.percentile(compute_box_sizes(boxes), 5)
    scale = max(1, DLIB_WINDOW_PIXELS / min_size)
    images = images[: int(DLIB_MAX_TOTAL_PIXELS / (scale**2 * read_image(images[0].path).size))]
    rectangles = []
    for image in images:
        squares = set_aspect_ratio(image.boxes[image.boxes[:, 3] > 0.85 * min_size], 1.0)
        is_kept = np.tril(compute_iou_matrix(squares, squares), -1).max(axis=1, initial=0) < 0.3
        rectangles.append(
            [dlib.rectangle(*map(round, (x, y, x + w, y + h))) for x, y, w, h in scale * squares[is_kept]]
        )

    def to_scaled_rgb(bgr: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(rescale_image(bgr, scale), cv2.COLOR_BGR2RGB)

    options = dlib.simple_object_detector_training_options()
    options.add_left_right_image_flips = True
    options.C = 5  # as in dlib's example
    options.num_threads = 1
    options.upsample_limit = 0
    options.max_runtime_seconds = DLIB_MAX_SECONDS
    rgb_images = [to_scaled_rgb(read_image(image.path, color=True)) for image in images]
    start_time = time.process_time()
    detector = dlib.train_simple_object_detector(rgb_images, rectangles, options)

    def detect(bgr: np.ndarray) -> tuple[np.ndarray, list[float]]:
        """Return the (N, 4) boxes as (x, y, w, h) in pixels of `bgr`, and their scores, from -0.7 up."""
        detections, scores, _ = dlib.simple_object_detector.run_multiple([detector], to_scaled_rgb(bgr), 0, -0.7)
        scaled_boxes = [(box.left(), box.top(), box.width(), box.height()) for box in detections]
        return np.reshape(scaled_boxes, (-1, 4)) / scale, scores

    return time.process_time() - start_time, detect


def main(unrelated_paths: list[Path], model_path: Path) -> None:
    """Print a table row for each of DATASETS, and one for a single model of all three cell classes.

    `model_path` is overwritten by each training run. False positives are counted on the images `unrelated_paths`.
    """
    cv2.setNumThreads(1)
    print(
        "| set | AP, ours / dlib | training, s | scan, ms | ratio | "
        f"of {len(unrelated_paths)} unrelated photos with a box |"
    )
    print("|---|---|---|---|---|---|")
    train_lcdetect(FACE_SPLITS[0], [], model_path)  # Compile the kernels.
    for name, (train_path, test_path, classes) in DATASETS.items():
        seconds = train_lcdetect(train_path, classes, model_path)
        dlib_seconds, detect_with_dlib = train_dlib(train_path, classes)
        row, dlib_row = lcdetect.evaluate(test_path, [model_path, detect_with_dlib], classes=classes, threads=1).table
        speed_cells = (
            f"{row['ms/frame']:.1f} / {dlib_row['ms/frame']:.1f} | {dlib_row['ms/frame'] / row['ms/frame']:.1f}"
        )
        cells = f"{row['AP']:.3f} / {dlib_row['AP']:.3f} | {seconds:.0f} / {dlib_seconds:.0f} | {speed_cells}"
        print(f"| {name} | {cells} | {count_images_with_detections(model_path, unrelated_paths)} |", flush=True)
    seconds = train_lcdetect(CELL_SPLITS[0], list(DATASETS)[1:], model_path)
    table = lcdetect.evaluate(CELL_SPLITS[1], model_path, threads=1).table
    ap_cell = ", ".join(f"{row['model'].split()[-1]} {row['AP']:.3f}" for row in table)
    cells = f"{ap_cell} | {seconds:.0f} | {table[0]['ms/frame']:.1f}"
    print(f"| all three cells | {cells} | | {count_images_with_detections(model_path, unrelated_paths)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(list_unrelated_images(Path(sys.argv[1])), Path(directory, "model.lcd"))
