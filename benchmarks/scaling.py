"""Measure the cost of ten times the pixels, boxes, samples or backgrounds, of startup, and of a 51-megapixel image."""

import os
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from common import (
    OPENCV_CASCADE_DIRECTORY,
    build_lcdetect_command,
    get_data_path,
    measure_best_times,
    measure_time_and_memory,
    read_pets_frames,
)

import lcdetect
from lcdetect.io.drawing import crop_image
from lcdetect.io.images import list_images
from lcdetect.io.labels.images import iter_with_pixels
from lcdetect.io.vec import write_vec


def benchmark_detection() -> None:
    """Print how detection time scales with the pixel count, and non-maximum suppression with the box count."""
    frame = read_pets_frames(1)[0]
    classifier = lcdetect.CascadeClassifier(OPENCV_CASCADE_DIRECTORY / "haarcascade_frontalface_default.xml", threads=1)
    for name, detect in (
        ("small-face", lcdetect.Detector(threads=1).detect),
        ("frontalface_default", classifier.detectMultiScale),
    ):
        base_seconds, seconds = measure_best_times(
            partial(detect, np.tile(frame, (2, 2))), partial(detect, np.tile(frame, (5, 8))), rounds=3
        )
        print(f"{name}: ten times the pixels cost {seconds / base_seconds:.1f} times the time")
    rng = np.random.default_rng(0)
    boxes_and_scores = [
        (np.hstack([rng.uniform(0, 10 * count**0.5, (count, 2)), rng.uniform(8, 30, (count, 2))]), rng.random(count))
        for count in (10**4, 10**5)
    ]
    for suppress in (lcdetect.crowd.nms, lcdetect.crowd.soft_nms, lcdetect.crowd.s3nms):
        base_seconds, seconds = measure_best_times(*(partial(suppress, *arguments) for arguments in boxes_and_scores))
        print(f"{suppress.__name__}: 100,000 boxes take {seconds:.2f} s, {seconds / base_seconds:.1f} times 10,000")


def benchmark_training(work_directory: Path) -> None:
    """Print how the time and peak memory of `traincascade` scale with the number of samples and of backgrounds."""
    images = iter_with_pixels(lcdetect.read_labels(get_data_path("data/wider-train"))[::2])
    faces = [
        cv2.resize(crop_image(gray, box), (20, 20)) for image, gray in images for box in image.boxes if box[3] >= 20
    ]
    vec_path, list_path = work_directory / "faces.vec", work_directory / "bg.txt"
    write_vec(vec_path, np.array(faces))
    background_paths = list_images(get_data_path("data/backgrounds"))

    def measure_training(sample_count: int, background_count: int) -> tuple[float, float]:
        """Run `traincascade` for four stages, and return (wall-clock seconds, peak MB)."""
        list_path.write_text("".join(f"{path}\n" for path in background_paths[:background_count]))
        flags = (
            f"-numPos {sample_count} -numNeg {sample_count} -numStages 4 -w 20 -h 20 "
            "-maxWeakCount 25 -maxFalseAlarmRate 0.01"
        )
        path_arguments = ["-data", tempfile.mkdtemp(dir=work_directory), "-vec", vec_path, "-bg", list_path]
        command = build_lcdetect_command("traincascade", *path_arguments, *flags.split())
        return measure_time_and_memory(command, work_directory / "log")

    measure_training(500, 120)  # Warm up: the first run may compile kernels.
    base_seconds, base_megabytes = measure_training(500, 120)
    costs = (("samples", measure_training(5000, 120)), ("backgrounds", measure_training(500, 1200)))
    for name, (seconds, megabytes) in costs:
        print(
            f"ten times the {name}: {seconds / base_seconds:.1f} times the time, "
            f"{megabytes / base_megabytes:.2f} times the memory"
        )


def benchmark_commands(work_directory: Path) -> None:
    """Print the time and peak memory of `--help`, and of `detect` on a small and on a very large image."""
    frame = cv2.imread(os.fspath(get_data_path("data/pets2000/0800.jpg")))
    assert frame is not None
    cv2.imwrite(os.fspath(work_directory / "large.jpg"), np.tile(frame, (11, 11, 1)))
    commands: dict[str, list[object]] = {
        "--help": ["--help"],
        "one frame": ["detect", get_data_path("data/pets2000/0800.jpg")],
        "a 51-megapixel image": ["detect", work_directory / "large.jpg"],
    }
    for name, arguments in commands.items():
        seconds, megabytes = min(
            measure_time_and_memory(build_lcdetect_command(*arguments), work_directory / "log") for _ in range(3)
        )
        print(f"{name}: {seconds:.2f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        benchmark_commands(Path(directory))  # First, since a child process inherits its parent's peak memory.
        benchmark_training(Path(directory))
    benchmark_detection()
