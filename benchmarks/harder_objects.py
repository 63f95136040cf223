"""Benchmark `train --window object` on pedestrians and aerial cars: AP, training time and false positives.

    python benchmarks/harder_objects.py DATA [CASE ...]

The directory DATA contains `penn` (Penn-Fudan), `aerial` (split by flight into `train` and `test`), `houses` and
`imagen`. All other training options have their defaults.
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import build_lcdetect_command, measure_cpu_seconds
from unrelated_images import count_images_with_detections, list_unrelated_images

import lcdetect
from lcdetect.core.boxes import orient_boxes
from lcdetect.evaluation.matching import FALSE_POSITIVE, match_detections
from lcdetect.evaluation.rules import OVERLAP_RULE
from lcdetect.io.drawing import crop_image
from lcdetect.io.images import list_images, read_image, write_image
from lcdetect.io.labels.images import LabelledImage
from lcdetect.io.results import format_csv

EXIF_ROTATE_CLOCKWISE = 6
Images = Sequence[LabelledImage]


def write_label_csv(images: Images, path: Path) -> Path:
    """Write the labels of `images` to `path`, and return it. An image without labels gets a row without a box."""
    rows = [(image.path.absolute(), *box) for image in images for box in image.boxes.tolist() or [[""] * 4]]
    path.write_text(format_csv([("image", "x", "y", "w", "h"), *rows]))
    return path


def write_crops(images: Images, output_directory: Path) -> Path:
    """Write a crop of each label of `images` to `output_directory`, and return that directory."""
    for image in images:
        pixels = read_image(image.path, color=True)
        for index, box in enumerate(image.boxes):
            write_image(output_directory / f"{image.path.stem}-{index}.png", crop_image(pixels, box))
    return output_directory


def write_rotated_copy(image: LabelledImage, output_directory: Path) -> LabelledImage:
    """Write `image` rotated by 90 degrees clockwise to `output_directory`, and return the copy with its labels."""
    pixels = read_image(image.path, color=True)
    path = output_directory / f"{image.path.stem}.bmp"
    write_image(path, np.ascontiguousarray(np.rot90(pixels, -1)))
    return replace(image, path=path, boxes=orient_boxes(image.boxes, pixels.shape[1::-1], EXIF_ROTATE_CLOCKWISE))


def evaluate_default_threshold(model_path: Path, images: Images) -> str:
    """Return the table cell "threshold: recall, false positives per image" for the model's default threshold."""
    detector = lcdetect.Detector(model_path, threads=1)
    label_indices = []
    for image in images:
        detections = detector.detect(image.path)
        frame = match_detections(detections.boxes, detections.scores, image.boxes, image.ignore, OVERLAP_RULE)
        label_indices += frame.label_indices.tolist()
    recall = sum(index >= 0 for index in label_indices) / sum((~image.ignore).sum() for image in images)
    false_positive_rate = label_indices.count(FALSE_POSITIVE) / len(images)
    return f"{detector.build_pipeline().threshold}: {recall:.0%}, {false_positive_rate:.2f}"


def main(data_directory: Path, case_names: Sequence[str], work_directory: Path) -> None:
    """Train and evaluate each of `case_names`, or every case if it is empty, and print a table row for each.

    Labels, crops and models are written to `work_directory`.
    """
    people = lcdetect.read_labels(data_directory / "penn", classes=["all"])
    train_people = [image for index, image in enumerate(people) if index % 3]
    train_cars, test_cars = (
        lcdetect.read_labels(data_directory / "aerial" / split, classes=["car"]) for split in ("train", "test")
    )
    house_paths = list_images(data_directory / "houses")
    negatives_path = work_directory / "houses.txt"
    negatives_path.write_text("".join(f"{path.absolute()}\n" for path in house_paths[::2]))
    unrelated_paths = list_unrelated_images(data_directory)
    labels_path = work_directory / "labels.csv"
    # Each function writes its training data, and returns the arguments that follow --positives.
    cases: dict[str, Callable[[], list[object]]] = {
        "penn": lambda: [write_label_csv(train_people, labels_path)],
        "penn-crops": lambda: [write_crops(train_people, work_directory / "crops"), "--negatives", negatives_path],
        "aerial-6": lambda: [write_label_csv(train_cars[::15], labels_path)],
        "aerial": lambda: [write_label_csv(train_cars, labels_path)],
    }
    print(
        "| set | AP | threshold: recall, false alarms a photo | training, s | "
        f"of {len(unrelated_paths)} unrelated photos |"
    )
    print("|---|---|---|---|---|")
    for name in case_names or cases:
        model_path = work_directory / f"{name}.lcd"
        arguments = ["train", "--positives", *cases[name](), "--window", "object", "--threads", 1, "--out", model_path]
        seconds = measure_cpu_seconds(build_lcdetect_command(*arguments))
        test_sets = [people[::3] if name.startswith("penn") else test_cars]
        if name == "aerial-6":
            test_sets.append([write_rotated_copy(image, work_directory) for image in test_cars])
        average_precisions = (lcdetect.evaluate(images, model_path, threads=1).table[0]["AP"] for images in test_sets)
        ap_cell = "; rotated, ".join(f"{value:.3f}" for value in average_precisions)
        threshold_cell = evaluate_default_threshold(model_path, test_sets[0])
        unrelated_count = count_images_with_detections(model_path, unrelated_paths)
        print(f"| {name} | {ap_cell} | {threshold_cell} | {seconds:.0f} | {unrelated_count} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), sys.argv[2:], Path(directory))
