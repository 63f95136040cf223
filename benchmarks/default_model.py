"""Time the default model against Intel's person detector and YuNet, on color frames of PETS 2009."""

import time
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from common import get_data_path, get_machine_description, measure_best_times, networks, read_pets_frames

import lcdetect

FRAME_SIZES = [(768, 576), (384, 288), (1920, 1080), (3840, 2160)]
INTEL_INPUT_SIZE = 384  # At this size, Intel's detector is as accurate as the default model.


def detect_in_frames(detect: Callable[[np.ndarray], object], frames: list[np.ndarray]) -> None:
    """Call `detect` on each frame, and discard the detections."""
    for frame in frames:
        detect(frame)


def create_frames(size: tuple[int, int]) -> list[np.ndarray]:
    """Return BGR frames of `size` (width, height). Larger ones are tiled, to keep the size and density of people."""
    frames = read_pets_frames(8 if size[0] < 1000 else 2, color=True)
    if size[0] < 768:
        return [cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in frames]
    return [np.ascontiguousarray(np.tile(frame, (4, 5, 1))[: size[1], : size[0]]) for frame in frames]


def benchmark_single_frames() -> None:
    """Print each detector's milliseconds per frame, at each of FRAME_SIZES."""
    print("| frame | Intel's, ms | YuNet, ms | ours, ms | against Intel's | against YuNet | two threads against one |")
    print("|---" * 7 + "|")
    detectors = [
        partial(networks.detect_intel_bodies, input_size=INTEL_INPUT_SIZE),
        partial(networks.detect_yunet, min_score=0.6),
    ]
    detectors += [partial(lcdetect.Detector(threads=threads).detect) for threads in (1, 2)]
    for size in FRAME_SIZES:
        frames = create_frames(size)
        seconds = measure_best_times(
            *(partial(detect_in_frames, detect, frames) for detect in detectors), rounds=15 if len(frames) > 2 else 4
        )
        intel_ms, yunet_ms, one_thread_ms, two_thread_ms = np.divide(seconds, len(frames) / 1000)
        print(
            f"| {size[0]}x{size[1]} | {intel_ms:.1f} | {yunet_ms:.1f} | {one_thread_ms:.1f} | "
            f"{intel_ms / one_thread_ms:.2f} | {yunet_ms / one_thread_ms:.2f} | {one_thread_ms / two_thread_ms:.2f} |"
        )


def benchmark_video() -> None:
    """Print the time of `detect_video` on the full video, and the speedup from a second thread."""

    def measure_seconds(threads: int) -> float:
        """Return the wall-clock seconds that `detect_video` takes on `threads` threads."""
        start_time = time.perf_counter()
        for _ in lcdetect.detect_video(get_data_path("data/pets2009/vtest.avi"), threads=threads):
            pass
        return time.perf_counter() - start_time

    one_thread_seconds, two_thread_seconds = np.min(
        [[measure_seconds(threads) for threads in (1, 2)] for _ in range(3)], axis=0
    )
    speedup = one_thread_seconds / two_thread_seconds
    print(f"\nFull video, with decoding: {one_thread_seconds:.1f} s on one thread; {speedup:.2f} times as fast on two")


if __name__ == "__main__":
    print(get_machine_description())
    benchmark_single_frames()
    benchmark_video()
