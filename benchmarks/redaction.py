"""Compare `blur` with deface: the heads that stay visible, the fraction of pixels that is redacted, and CPU time.

Requires `onnx`, `ffmpeg` and `pip install --no-deps deface imageio-ffmpeg`. Without --no-deps, deface would replace
the OpenCV wheel.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import perturbed_images
from common import build_lcdetect_command, get_data_path, get_machine_description, measure_cpu_seconds

import lcdetect
from lcdetect.core.boxes import compute_box_sizes, compute_intersection_matrix
from lcdetect.io.labels.images import iter_with_pixels
from lcdetect.redaction.hiding import covered_pixels

CAMERAS = {
    "PETS 2009": "pets2009/vtest.avi",
    "street": "street/frames",
    "station": "station/station.mp4",
    "crossing": "crossing/frames",
}
FIRST_TEST_FRAME = 400  # of PETS 2009
MIN_REDACTED_FRACTION = 0.8  # A face or head box with less coverage counts as visible.
TIMED_FRAME_COUNT = "200"
DEFACE_FRAME_STEP = 20  # deface processes frames independently, so a sample is enough.
# Limit onnxruntime to one thread, since idle threads would spin and inflate deface's CPU time.
SINGLE_THREAD_SCRIPT = """
import functools, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
onnxruntime.InferenceSession = functools.partial(onnxruntime.InferenceSession, sess_options=options)
"""
DEFACE_COMMAND = [sys.executable, "-c", SINGLE_THREAD_SCRIPT + "from deface.deface import main; main()"]


@cache
def _load_centerface() -> Any:
    """Load deface's face detector, on one thread."""
    exec(SINGLE_THREAD_SCRIPT, {})
    from deface.centerface import CenterFace

    return CenterFace(backend="onnxrt")


def compute_deface_mask(image: np.ndarray) -> np.ndarray:
    """Return the bool mask of deface's defaults for a BGR `image`: ellipses of 1.6 times each box, from score 0.2."""
    mask = np.zeros(image.shape[:2], np.uint8)
    for left, top, right, bottom, _ in _load_centerface()(image[..., ::-1].copy(), threshold=0.2)[0].tolist():
        ellipse = ((left + right) / 2, (top + bottom) / 2), (1.6 * (right - left), 1.6 * (bottom - top)), 0
        cv2.ellipse(mask, ellipse, 1, cv2.FILLED)
    return mask > 0


def compute_redaction_boxes(source: Path) -> dict[int, np.ndarray]:
    """Run `blur` on `source`, and return an (n, 5) array of x, y, w, h and track id for each frame index.

    `source` is a video or a directory of images. The result is a defaultdict: a frame without boxes has shape (0, 5).
    """
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, source.name)
        lcdetect.blur(source, output_path, threads=1)
        table = pd.read_csv(f"{output_path}.covers.csv")
    boxes_by_frame = {frame_index: rows[[*"xywh", "id"]].to_numpy() for frame_index, rows in table.groupby("frame")}
    return defaultdict(lambda: np.empty((0, 5)), boxes_by_frame)


def score_masks(masks_and_heads: Iterable[tuple[np.ndarray, np.ndarray]]) -> str:
    """Return two Markdown cells: the heads that stay visible, and the mean percentage of redacted pixels.

    Each item is one image's (H, W) bool redaction mask and its (n, 4) head boxes as (x, y, w, h). A head is visible if
    less than MIN_REDACTED_FRACTION of it is redacted.
    """
    are_visible, redacted_fractions = [], []
    for mask, heads in masks_and_heads:
        redacted_fractions.append(mask.mean())
        for left, top, right, bottom in np.rint(np.hstack([heads[:, :2], heads[:, :2] + heads[:, 2:]])).clip(0):
            head_mask = mask[int(top) : int(bottom), int(left) : int(right)]
            are_visible.append(head_mask.size and head_mask.mean() < MIN_REDACTED_FRACTION)
    visible_cell = f"{sum(are_visible)} of {len(are_visible)}, {100 * np.mean(are_visible):.1f}%"
    return f"{visible_cell} | {100 * np.mean(redacted_fractions):.1f}"


def estimate_head_boxes(image: lcdetect.LabelledImage) -> np.ndarray:
    """Return (n, 4) head boxes as (x, y, w, h) for the non-ignored body labels of `image`.

    A head is a square of size h / 10 on the body's vertical axis, with its top h / 30 below the body's.
    """
    x, y, w, h = image.boxes[~image.ignore].T
    return np.column_stack([x + w / 2 - h / 20, y + h / 30, h / 10, h / 10])


def score_keep_leaks(boxes_by_frame: dict[int, np.ndarray], labels: list[lcdetect.LabelledImage]) -> str:
    """Return a table cell with how often `--keep ID` would expose a second person.

    `boxes_by_frame` is from `compute_redaction_boxes`, and `labels` has the bodies and person ids of every frame. A
    track's intended person is the one whom only that track redacts in the most frames.
    """
    exposed_frames: dict[int, Counter[int]] = defaultdict(Counter)  # by track id and person id
    for frame_index, image in enumerate(labels):
        heads = estimate_head_boxes(image)
        boxes = boxes_by_frame[frame_index]
        coverage = compute_intersection_matrix(heads, boxes[:, :4]) / compute_box_sizes(heads)[:, None] ** 2
        other_coverage = coverage.sum(axis=1, keepdims=True) - coverage
        for head_index, box_index in np.argwhere((coverage >= MIN_REDACTED_FRACTION) & (other_coverage < 0.5)):
            exposed_frames[boxes[box_index, 4]][image.attributes["id"][~image.ignore][head_index]] += 1
    leak_counts = [counts.total() - max(counts.values()) for counts in exposed_frames.values()]
    return f"{np.count_nonzero(leak_counts)} of {len(leak_counts)} ids, in {sum(leak_counts)} frames"


def benchmark_cameras(include_deface: bool) -> None:
    """Print table rows for each of CAMERAS: the cells of `score_masks` per tool, and that of `score_keep_leaks`."""
    for name, relative_path in CAMERAS.items():
        video_path = get_data_path("data") / relative_path
        boxes_by_frame = compute_redaction_boxes(video_path)
        all_labels = lcdetect.read_labels(video_path.with_name("people.csv"), video_path)
        size = next(iter(iter_with_pixels(all_labels)))[1].shape[1::-1]
        for start in (0, FIRST_TEST_FRAME) if name == "PETS 2009" else (0,):
            labels = all_labels[start:]
            blur_cells = score_masks(
                (covered_pixels(boxes_by_frame[frame_index][:, :4], size), estimate_head_boxes(image))
                for frame_index, image in enumerate(labels, start)
            )
            sample = iter_with_pixels(labels[::DEFACE_FRAME_STEP], color=True)
            deface_cells = (
                score_masks((compute_deface_mask(pixels), estimate_head_boxes(image)) for image, pixels in sample)
                if include_deface
                else ""
            )
            print(f"| {name}{f', from frame {start}' if start else ''} | {blur_cells} | {deface_cells} |", flush=True)
        print(f"| {name}: --keep uncovers another | {score_keep_leaks(boxes_by_frame, all_labels)} | | | |", flush=True)


def benchmark_images(cases: list[perturbed_images.Case], include_deface: bool) -> None:
    """Print a table row for each perturbation of `cases`, with the cells of `score_masks` per tool."""
    for perturbation in perturbed_images.PERTURBATIONS:
        perturbed_cases = perturbed_images.perturb_cases(cases, perturbation)
        with tempfile.TemporaryDirectory() as directory:
            for index, case in enumerate(perturbed_cases):
                cv2.imwrite(f"{directory}/{index}.bmp", case.image)
            boxes_by_frame = compute_redaction_boxes(Path(directory))
        blur_cells = score_masks(
            (covered_pixels(boxes_by_frame[index][:, :4], case.image.shape[1::-1]), case.faces)
            for index, case in enumerate(perturbed_cases)
        )
        deface_cells = (
            score_masks((compute_deface_mask(case.image), case.faces) for case in perturbed_cases)
            if include_deface
            else ""
        )
        print(f"| photos: faces {perturbation} | {blur_cells} | {deface_cells} |", flush=True)


def benchmark_cpu_time() -> None:
    """Print the CPU time of `blur` and deface, including startup and encoding, on a video and on still images."""
    print(f"\n{get_machine_description()}\n| CPU seconds | blur | deface | ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        image_directory = work_directory / "indoor"  # a copy, since deface writes beside its inputs
        image_directory.mkdir()
        for image in lcdetect.read_labels(get_data_path("data/indoor/faces.csv")):
            (image_directory / image.path.name).write_bytes(image.path.read_bytes())
        video_path, clip_path = get_data_path("data") / CAMERAS["PETS 2009"], work_directory / "pets.avi"
        subprocess.run(
            ["ffmpeg", "-v", "error", "-i", video_path, "-frames", TIMED_FRAME_COUNT, "-c", "copy", clip_path],
            check=True,
        )
        for source, deface_output in ((clip_path, work_directory / "deface.mp4"), (image_directory, None)):
            blur_output = work_directory / ("blur.mp4" if deface_output else "blur")
            blur_command = build_lcdetect_command("blur", source, "--out", blur_output, "--threads", 1)
            measure_cpu_seconds(blur_command)  # Warm up: the first run may compile kernels.
            blur_seconds = measure_cpu_seconds(blur_command)
            output_arguments = ["--output", str(deface_output)] if deface_output else []
            deface_seconds = measure_cpu_seconds([*DEFACE_COMMAND, str(source), *output_arguments])
            speedup = deface_seconds / blur_seconds
            print(f"| {source.name} | {blur_seconds:.1f} | {deface_seconds:.1f} | {speedup:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("cameras", "photos", "time"))
    parser.add_argument("--no-peer", action="store_true", help="skip deface in the accuracy table")
    parser.add_argument("--kept-back", type=Path, metavar="DATA", help="use WIDER's held-out images instead of indoor/")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    if arguments.only != "time":
        print(
            "| | blur leaves visible | and paints, % | deface leaves visible | and paints, % |\n|---|---|---|---|---|"
        )
    if arguments.only in (None, "cameras"):
        benchmark_cameras(not arguments.no_peer)
    if arguments.only in (None, "photos"):
        benchmark_images(
            perturbed_images.load_validation_cases(arguments.kept_back)
            if arguments.kept_back
            else perturbed_images.load_indoor_cases(),
            not arguments.no_peer,
        )
    if arguments.only in (None, "time"):
        benchmark_cpu_time()
