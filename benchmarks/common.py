"""Helpers for the benchmarks: measure time and memory, and read the external data sets."""

import compileall
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

import lcdetect
from lcdetect.io.images import to_gray
from lcdetect.io.video.reading import VideoReader

sys.path.append(str(Path(__file__).resolve().parent.parent / "pets_eval"))
import networks
from baselines import OPENCV_CASCADE_DIRECTORY, get_machine_description
from networks import get_data_path

__all__ = ["OPENCV_CASCADE_DIRECTORY", "get_data_path", "get_machine_description", "networks"]


def read_pets_frames(count: int, color: bool = False) -> list[np.ndarray]:
    """Return `count` frames of PETS 2009, 100 frames apart, in BGR if `color` and otherwise in grayscale."""
    with closing(VideoReader(get_data_path("data/pets2009/vtest.avi"))) as video:
        return [frame if color else to_gray(frame) for _, frame in video.iter_frames(0, 100 * count, 100)]


def measure_best_times(*functions: Callable[[], object], rounds: int = 5) -> list[float]:
    """Return the minimum wall-clock seconds of each of `functions` over `rounds` calls.

    The calls are interleaved, so that changes in system load affect all functions equally.
    """
    min_seconds = [np.inf] * len(functions)
    for _ in range(rounds):
        for index, function in enumerate(functions):
            start_time = time.perf_counter()
            function()
            min_seconds[index] = min(min_seconds[index], time.perf_counter() - start_time)
    return min_seconds


def measure_time_and_memory(command: list[str], log_path: Path) -> tuple[float, float]:
    """Run `command` with its output in `log_path`, and return (wall-clock seconds, peak MB). Exit if it fails."""
    start_time = time.perf_counter()
    with log_path.open("w") as file:
        redirects = [(os.POSIX_SPAWN_DUP2, file.fileno(), stream) for stream in (1, 2)]
        _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ, file_actions=redirects), 0)
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{log_path.read_text()[-2000:]}")
    return time.perf_counter() - start_time, usage.ru_maxrss / 1024


def measure_cpu_seconds(command: list[str]) -> float:
    """Run `command`, which must succeed, and return its user plus system CPU time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def build_lcdetect_command(*arguments: object) -> list[str]:
    """Return the command line of `lcdetect` with `arguments`, after byte-compiling the package as pip does."""
    compileall.compile_dir(Path(lcdetect.__file__).parent, quiet=1)
    return [sys.executable, "-m", "lcdetect", *map(str, arguments)]
