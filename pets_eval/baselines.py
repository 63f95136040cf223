"""Wrap the baseline detectors, OpenCV cascades and neural networks, as functions that `lcdetect.evaluate` accepts."""

import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import networks
import numpy as np

from lcdetect.core.boxes import to_inner_boxes
from lcdetect.engine.simd.target import TARGET

DetectFunction = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # BGR image -> (x, y, w, h) boxes, scores
OPENCV_CASCADE_DIRECTORY = Path(cv2.data.haarcascades)  # type: ignore[attr-defined]
RESULTS_DIRECTORY = Path(__file__).resolve().parent / "results"
cv2.setNumThreads(1)


def get_machine_description() -> str:
    """Return the CPU model, the SIMD target of the kernels, the core count and the OpenCV version, in one line."""
    cpuinfo_path = Path("/proc/cpuinfo")
    lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
    cpu_names = [line.partition(":")[2].strip() for line in lines if "model name" in line]
    cpu_name = cpu_names[0] if cpu_names else platform.machine()
    return f"{cpu_name}, kernels for {TARGET.name}, {os.cpu_count()} cores, cv2 {cv2.__version__}"


def format_markdown_table(rows: list[list[str]]) -> str:
    """Return `rows` of cell texts as a Markdown table. The first row is the header."""
    return "".join(f"| {' | '.join(row)} |\n" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def create_neighbor_count_detector(classifier: Any, face_region: tuple[float, ...]) -> DetectFunction:
    """Wrap a cascade, at scale factor 1.1, so that a detection's score is twice the number of its grouped windows.

    Parameters
    ----------
    classifier : CascadeClassifier
        OpenCV's or lcdetect's.
    face_region : (x, y, w, h)
        The face within the cascade's window, in fractions of the window.
    """

    def detect(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raw_windows = np.reshape(classifier.detectMultiScale(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), 1.1, 0), (-1, 4))
        # Duplicate the windows, since groupRectangles discards groups of one.
        windows, votes = cv2.groupRectangles(raw_windows.tolist() * 2, 1, 0.2)
        return to_inner_boxes(np.reshape(windows, (-1, 4)).astype(float), face_region), np.ravel(votes).astype(float)

    return detect


def to_detect_function(predict_rows: Callable[[np.ndarray], np.ndarray]) -> DetectFunction:
    """Wrap `predict_rows`, which maps a BGR image to rows of x, y, w, h and score. Empty boxes are removed."""

    def detect(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = predict_rows(image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
        rows = rows[(rows[:, 2:4] > 0).all(axis=1)]
        return rows[:, :4], rows[:, 4]

    return detect


def create_yunet_detector(iou_threshold: float = 0.3) -> DetectFunction:
    """Wrap YuNet. An `iou_threshold` of 1 disables non-maximum suppression."""
    return to_detect_function(lambda image: networks.detect_yunet(image, iou_threshold=iou_threshold))


def create_intel_detector(input_size: int) -> DetectFunction:
    """Wrap Intel's person detector, with a square input of `input_size` pixels and its bodies converted to heads."""
    return to_detect_function(
        lambda image: networks.estimate_heads_from_bodies(networks.detect_intel_bodies(image, input_size))
    )


def create_yolox_head_detector() -> DetectFunction:
    """Wrap the head class of YOLOX-Body-Head-Hand."""
    return to_detect_function(lambda image: networks.detect_yolox(image)["head"])
