"""Time the paper's recipe in lcdetect and opencv_traincascade, with the same .vec and backgrounds, on two threads."""

import argparse
import shutil
from pathlib import Path

import cv2
import numpy as np
from common import build_lcdetect_command, get_data_path, measure_time_and_memory

import lcdetect
from lcdetect.io.drawing import crop_image
from lcdetect.io.images import list_images, read_image
from lcdetect.io.labels.reading import read_labels
from lcdetect.io.vec import write_vec
from lcdetect.model.model import RELATIVE_BOX_BY_WINDOW, Model, ScanConfig

COMPARED_STAGE_COUNT = 10
POSITIVE_COUNT = 1100  # opencv_traincascade needs more than the 960 of one stage, to replace the rejected ones.


def write_inputs(work_directory: Path) -> None:
    """Write positives.vec and bg.txt to `work_directory`.

    The positives are context windows that lie inside their image, around unoccluded WIDER faces of typical pose,
    without heavy blur, and at least 20 px high.
    """
    faces = [
        (image.path, box)
        for image in read_labels(get_data_path("data/wider-train"))
        for index, box in enumerate(image.boxes)
        if box[3] >= 20 and image.attributes["blur"][index] < 2
        if not any(image.attributes[flag][index] for flag in ("invalid", "occlusion", "pose"))
    ]
    samples: list[np.ndarray] = []
    for face_index in np.random.default_rng(0).permutation(len(faces)):
        path, (x, y, w, h) = faces[face_index]
        gray = read_image(path)
        left = round(x + w / 2 - h)
        top = round(y - h / 5)
        if min(left, top, gray.shape[1] - left - 2 * h, gray.shape[0] - top - 2 * h) >= 0:
            samples.append(
                cv2.resize(crop_image(gray, (left, top, 2 * h, 2 * h)), (20, 20), interpolation=cv2.INTER_AREA)
            )
        if len(samples) == POSITIVE_COUNT:
            break
    write_vec(work_directory / "positives.vec", np.array(samples))
    (work_directory / "bg.txt").write_text(
        "".join(f"{path}\n" for path in sorted(list_images(get_data_path("data/backgrounds"))))
    )


def train_cascade(command: list[str], work_directory: Path, run_name: str, stage_count: int) -> tuple[float, float]:
    """Train with `command` into the emptied subdirectory `run_name`, and return (seconds, peak MB)."""
    output_directory = work_directory / run_name
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir()
    flags = f"-numPos 960 -numNeg 1232 -numStages {stage_count} -w 20 -h 20 -mode ALL -numThreads 2"
    flags += " -precalcValBufSize 4096 -precalcIdxBufSize 4096"
    vec_path, list_path = work_directory / "positives.vec", work_directory / "bg.txt"
    path_arguments = ["-data", str(output_directory), "-vec", str(vec_path), "-bg", str(list_path)]
    return measure_time_and_memory([*command, *path_arguments, *flags.split()], work_directory / f"{run_name}.log")


def measure_recall(xml_path: Path) -> float:
    """Return a cascade's recall in %, on indoor/ at scale 0.25 and 5 false positives per frame."""
    model = Model(
        lcdetect.load_model(xml_path).cascade, RELATIVE_BOX_BY_WINDOW["context"], scanning=ScanConfig(optional_stages=1)
    )
    return lcdetect.evaluate(get_data_path("data/indoor/faces.csv"), model, scales=[0.25]).table[0]["recall@5"]


def main() -> None:
    """Print both trainers' time and recall. OpenCV's trainer runs only if the work directory lacks its result."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "work_directory", type=Path, help="scratch directory, which caches opencv_traincascade's result"
    )
    parser.add_argument("--old-tool", default="opencv_traincascade")
    arguments = parser.parse_args()
    work_directory = arguments.work_directory.resolve()
    lcdetect_command = build_lcdetect_command("traincascade")
    opencv_seconds_path = work_directory / "old.seconds"
    if not opencv_seconds_path.exists():
        write_inputs(work_directory)
        opencv_seconds, _ = train_cascade([arguments.old_tool], work_directory, "old", COMPARED_STAGE_COUNT)
        opencv_seconds_path.write_text(str(opencv_seconds))
    train_cascade(lcdetect_command, work_directory, "ours", 2)  # Compile the kernels.
    opencv_seconds = float(opencv_seconds_path.read_text())
    seconds, megabytes = train_cascade(lcdetect_command, work_directory, "ours", COMPARED_STAGE_COUNT)
    print(f"{COMPARED_STAGE_COUNT} stages: OpenCV {opencv_seconds:.0f} s, lcdetect {seconds:.1f} s, {megabytes:.0f} MB")
    print(f"ratio: {opencv_seconds / seconds:.0f}")
    seconds, megabytes = train_cascade(lcdetect_command, work_directory, "whole", 21)
    full_stage_count = (work_directory / "whole.log").read_text().count("1232 negatives,")
    print(f"all 21 stages: {seconds:.0f} s, {megabytes:.0f} MB, {full_stage_count} stages with all 1232 negatives")
    recalls = (measure_recall(work_directory / run_name / "cascade.xml") for run_name in ("old", "ours"))
    print("recall: OpenCV {:.1f}%, lcdetect {:.1f}%".format(*recalls))


if __name__ == "__main__":
    main()
