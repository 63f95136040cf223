"""Fill the kernel cache by running every job type on small synthetic inputs.

A kernel is compiled for the types of its arguments, and only a real call gives those reliably.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
from skimage.data import astronaut

import lcdetect
from lcdetect.core.kernel_cache import require_writable_cache
from lcdetect.core.kernel_process import compile_in_background
from lcdetect.io.loading import SHIPPED_MODELS
from lcdetect.training.boosting.table import fit_trees

_FRAME_SIZE = (256, 128)
_FRAME_RATE = 5
_PERSON_SIZE = 96
_TRAINING_IMAGE_COUNT = 16
_COMMON_SETTINGS = {"size": "18x18", "stages": 2, "copies": 8, "stage_negatives": 400, "candidates": 32}
_REFINER_SETTINGS = {"look_views": 2, "look_trees": 30, "look_samples": 2000}
_TRAINING_SETTINGS: tuple[dict[str, Any], ...] = (
    {"features": "cells", "fit_to_data": False, "hard_views": True, **_REFINER_SETTINGS},
    {"features": "channels", "window": "object", **_REFINER_SETTINGS},
    {"features": "haar"},
    {"features": "lbp"},
)
# One stump that accepts every window. Its rectangles' size decides whether integral images have 16 or 32 bits.
_CASCADE_XML = """<?xml version="1.0"?>
<opencv_storage><cascade>
<stageType>BOOST</stageType><featureType>HAAR</featureType><height>40</height><width>40</width>
<stages><_><stageThreshold>0</stageThreshold><weakClassifiers><_>
<internalNodes>0 -1 0 0</internalNodes><leafValues>1 1</leafValues>
</_></weakClassifiers></_></stages>
<features><_><rects><_>0 0 {size} {size} -1</_><_>1 1 {size} {size} 1</_></rects></_></features>
</cascade></opencv_storage>
"""


def fill_kernel_cache() -> None:
    """Compile every kernel that detection, tracking, redaction, evaluation, training and the library call.

    Raises
    ------
    DataError
        If no cache directory is writable.
    """
    with require_writable_cache():
        with compile_in_background(run_training_jobs), TemporaryDirectory() as directory:
            _run_opencv_cascades(Path(directory))
            _run_image_jobs(Path(directory))
            _run_video_jobs(Path(directory))
        run_training_jobs()
        _run_library_jobs()


def _load_person(size: int) -> np.ndarray:
    return cv2.resize(cv2.cvtColor(astronaut(), cv2.COLOR_RGB2BGR), (size, size), interpolation=cv2.INTER_AREA)


def _generate_background(seed: int) -> np.ndarray:
    noise = np.random.default_rng(seed).integers(40, 216, (16, 32, 3), np.uint8)
    return cv2.resize(noise, _FRAME_SIZE, interpolation=cv2.INTER_CUBIC)


def _write_labeled_images(directory: Path, count: int) -> Path:
    """Write images with one face in each, and return the path of their labels."""
    person = _load_person(_FRAME_SIZE[1])
    rows = ["image,x,y,w,h"]
    for index in range(count):
        image, left = _generate_background(index), 7 * index
        image[:, left : left + len(person)] = person
        (directory / f"{index}.png").write_bytes(cv2.imencode(".png", image)[1].tobytes())
        rows.append(f"{index}.png,{left + 44},18,24,24")
    labels_path = directory / "labels.csv"
    labels_path.write_text("\n".join(rows) + "\n")
    return labels_path


def _run_opencv_cascades(directory: Path) -> None:
    image = _load_person(48)
    for size in (4, 36):
        path = directory / f"{size}.xml"
        path.write_text(_CASCADE_XML.format(size=size))
        lcdetect.CascadeClassifier(path).detectMultiScale(image)
        lcdetect.Detector(path).detect(image)


def _run_image_jobs(directory: Path) -> None:
    image = _load_person(_PERSON_SIZE)
    for model in SHIPPED_MODELS:
        detector = lcdetect.Detector(model)
        detector.detect(image, mask=np.ones((2, 2), np.uint8))
        detector.detect(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))
    lcdetect.Detector(crowd=True).detect(image)
    lcdetect.evaluate(_write_labeled_images(directory, 2), SHIPPED_MODELS[0])
    lcdetect.blur(directory / "0.png", directory / "redacted.png")


def _generate_frames() -> Iterator[np.ndarray]:
    """Yield frames in which a person walks, stops, leaves and returns, to cover the tracker and scene model."""
    background, person = _generate_background(0), _load_person(_PERSON_SIZE)
    walk = list(range(0, _FRAME_SIZE[0] - _PERSON_SIZE, 8))
    absence = [None] * 10
    for left in [*absence, *walk, *[walk[-1]] * 30, *absence, *walk[::-1], *absence, *walk, *absence]:
        frame = background.copy()
        if left is not None:
            frame[16 : 16 + _PERSON_SIZE, left : left + _PERSON_SIZE] = person
        yield frame


def _run_video_jobs(directory: Path) -> None:
    video_path = directory / "video.avi"
    writer = cv2.VideoWriter(str(video_path), cv2.VideoWriter.fourcc(*"MJPG"), _FRAME_RATE, _FRAME_SIZE)
    for frame in _generate_frames():
        writer.write(frame)
    writer.release()
    lcdetect.track(video_path, line=(128, 0, 128, 127))
    lcdetect.track(list(_generate_frames()), rate=_FRAME_RATE)
    lcdetect.blur(video_path, directory / "redacted.mp4")


def _run_library_jobs() -> None:
    windows = np.random.default_rng(0).integers(0, 256, (4, 6, 6), np.uint8)
    lcdetect.haar.compute_rotated_integral_image(windows[0])
    values = lcdetect.haar.evaluate_features(windows, lcdetect.haar.enumerate_features((6, 6)))
    fit_trees(values, np.array([-1.0, -1.0, 1.0, 1.0]), tree_count=1, depth=1, shrinkage=1.0, threads=1)


def run_training_jobs() -> None:
    """Train a tiny model of each feature family."""
    with TemporaryDirectory() as directory:
        labels_path = _write_labeled_images(Path(directory), _TRAINING_IMAGE_COUNT)
        for settings in _TRAINING_SETTINGS:
            lcdetect.train(labels_path, progress=False, **_COMMON_SETTINGS, **settings)
