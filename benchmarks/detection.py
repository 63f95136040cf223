"""Time `detectMultiScale` in lcdetect and in cv2 on the same cascades, after checking that the raw boxes are equal."""

from functools import partial
from typing import Any

import cv2
import numpy as np
from common import (
    OPENCV_CASCADE_DIRECTORY,
    get_data_path,
    get_machine_description,
    measure_best_times,
    read_pets_frames,
)

import lcdetect


def detect_boxes(classifier: Any, frames: list[np.ndarray], min_neighbors: int = 3) -> list[list[list[int]]]:
    """Return each frame's sorted (x, y, w, h) boxes from `classifier.detectMultiScale`, at scale factor 1.1."""
    return [
        sorted(np.reshape(classifier.detectMultiScale(frame, 1.1, min_neighbors), (-1, 4)).tolist()) for frame in frames
    ]


def main() -> None:
    """Print a Markdown table of milliseconds per frame, and the speedups. Exit if the raw boxes differ."""
    cv2.setNumThreads(1)
    cascade_paths = [
        OPENCV_CASCADE_DIRECTORY / f"haarcascade_{name}.xml"
        for name in ("frontalface_default", "frontalface_alt2", "upperbody")
    ]
    cascade_paths.append(get_data_path("opencv/cascades/lbp_frontalface_improved.xml"))
    pets_frames = read_pets_frames(3)
    print(get_machine_description())
    print("| cascade | frame | cv2, ms | lcdetect, ms | ratio | two threads against one |\n|---|---|---|---|---|---|")
    speedups = []
    for frames in (pets_frames, [cv2.resize(pets_frames[0], (1920, 1080))]):
        for path in cascade_paths:
            classifiers = [
                cv2.CascadeClassifier(str(path)),
                *(lcdetect.CascadeClassifier(path, threads=threads) for threads in (1, 2)),
            ]
            if detect_boxes(classifiers[0], frames, 0) != detect_boxes(classifiers[1], frames, 0):
                raise SystemExit(f"{path.name}: the raw boxes of cv2 and lcdetect differ")
            cv2_ms, one_thread_ms, two_thread_ms = np.divide(
                measure_best_times(
                    *(partial(detect_boxes, classifier, frames) for classifier in classifiers), rounds=3
                ),
                len(frames) / 1000,
            )
            speedups.append(cv2_ms / one_thread_ms)
            size = "{1}x{0}".format(*frames[0].shape)
            print(
                f"| {path.stem.removeprefix('haarcascade_')} | {size} | {cv2_ms:.0f} | "
                f"{one_thread_ms:.1f} | {cv2_ms / one_thread_ms:.1f} | {one_thread_ms / two_thread_ms:.2f} |"
            )
    print(f"\nGeometric mean: {np.exp(np.log(speedups).mean()):.1f}")
    detectors = [lcdetect.Detector(cascade_paths[0], threads=threads) for threads in (1, 2)]
    cv2_classifier = cv2.CascadeClassifier(str(cascade_paths[0]))
    cv2_seconds, one_thread_seconds, two_thread_seconds = measure_best_times(
        partial(cv2_classifier.detectMultiScale, pets_frames[0]),
        *(partial(detector.detect, pets_frames[0]) for detector in detectors),
        rounds=9,
    )
    print(
        f"Detector on frontalface_default: {cv2_seconds / one_thread_seconds:.1f} times as fast as cv2; "
        f"two threads are {one_thread_seconds / two_thread_seconds:.2f} times as fast as one"
    )


if __name__ == "__main__":
    main()
