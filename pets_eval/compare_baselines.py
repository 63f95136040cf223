"""Compare the shipped models with neural detectors and OpenCV's cascades, in recall and time, in one run."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from baselines import (
    OPENCV_CASCADE_DIRECTORY,
    RESULTS_DIRECTORY,
    create_intel_detector,
    create_neighbor_count_detector,
    create_yolox_head_detector,
    create_yunet_detector,
    format_markdown_table,
    get_machine_description,
)
from matplotlib.figure import Figure
from networks import get_data_path

import lcdetect
from lcdetect.evaluation.plots import render_figure
from lcdetect.evaluation.scoring import DetectorResult
from lcdetect.io.loading import SHIPPED_MODELS
from lcdetect.model.model import RELATIVE_BOX_BY_WINDOW

FIRST_TEST_FRAME = 400  # Earlier frames of PETS 2009 are validation data.
FRAME_STEP_BY_CAMERA = {"pets2009": 10, "station": 15, "street": 5, "crossing": 4}
GRAYSCALE_NAME = "small-face, on grey copies"


def compute_recalls(results: Sequence[DetectorResult]) -> np.ndarray:
    """Return the recall of each result in %, at 1 false positive per frame."""
    return np.array([100 * result.roc.recall_at(1) for result in results])


def render_chart(names: Sequence[str], milliseconds: np.ndarray, recalls: np.ndarray) -> bytes:
    """Return a PNG scatter plot of the detectors' `recalls`, in %, against their `milliseconds` per frame.

    Both arrays have one value for each of `names`. The detector `GRAYSCALE_NAME` is omitted.
    """
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    panel = figure.subplots()
    for name, point in zip(names, zip(milliseconds, recalls, strict=True), strict=True):
        if name != GRAYSCALE_NAME:
            panel.plot(*point, "o", color="C2" if name in SHIPPED_MODELS else "C7", clip_on=False)
            is_below = name.endswith(("256", "512")) or name == "YuNet"
            panel.annotate(name, point, xytext=(0, -14 if is_below else 7), textcoords="offset points", ha="center")
    panel.set(xlabel="ms per PETS frame, on one core", ylabel="recall at 1 false positive per frame, %", ylim=(0, 108))
    ticks = [10, 20, 50, 100, 200]
    panel.set(xscale="log", xlim=(0.7 * milliseconds.min(), 1.4 * milliseconds.max()))
    panel.set_xticks(ticks, map(str, ticks))
    panel.set_title(f"Mean of crossing and PETS 2009 from frame {FIRST_TEST_FRAME}; lcdetect in green")
    panel.grid(alpha=0.3)
    return render_figure(figure)


def create_detectors() -> dict[str, Any]:
    """Return the single-threaded detectors by name, in the order of the table's rows."""
    shipped = {name: lcdetect.Detector(name, threads=1) for name in SHIPPED_MODELS}
    detectors: dict[str, Any] = {"small-face": shipped["small-face"]}
    detectors[GRAYSCALE_NAME] = lambda image: shipped["small-face"].detect(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), 0)
    detectors |= {f"Intel's at {input_size}": create_intel_detector(input_size) for input_size in (512, 384, 256)}
    detectors |= {"YOLOX heads": create_yolox_head_detector(), "YuNet": create_yunet_detector()} | shipped
    cascades = {
        "frontalface_alt2": (OPENCV_CASCADE_DIRECTORY / "haarcascade_frontalface_alt2.xml", "object"),
        "mcs_upperbody": (get_data_path("opencv/cascades/mcs_upperbody.xml"), "context"),
    }
    for name, (xml_path, window) in cascades.items():
        detectors[name] = create_neighbor_count_detector(
            lcdetect.CascadeClassifier(xml_path, threads=1), RELATIVE_BOX_BY_WINDOW[window]
        )
    return detectors


def main() -> None:
    """Print the Markdown table of recalls and times, and write the chart rivals.png to RESULTS_DIRECTORY."""
    detectors = create_detectors()

    def evaluate_camera(name: str, **options: Any) -> Sequence[DetectorResult]:
        """Return the results of all detectors on the camera `name`. `options` are passed to `lcdetect.evaluate`."""
        directory = get_data_path("data") / name
        frames = directory / "frames" if (directory / "frames").is_dir() else None
        labels_path = directory / "people.csv"
        return lcdetect.evaluate(
            labels_path,
            detectors,
            match="body",
            every=FRAME_STEP_BY_CAMERA[name],
            frames=frames,
            sizes="all",
            **options,
        ).results

    # With two scales, the results alternate between the full and the reduced scale.
    results_by_camera = {name: evaluate_camera(name, scales=(1, 0.5)) for name in FRAME_STEP_BY_CAMERA}
    indoor_results = lcdetect.evaluate(
        get_data_path("data/indoor/faces.csv"), detectors, scales=(1, 0.25), sizes="all"
    ).results
    pets_test_recalls = compute_recalls(evaluate_camera("pets2009", start=FIRST_TEST_FRAME))
    columns = {name: compute_recalls(results[::2]) for name, results in results_by_camera.items()}
    columns[f"PETS from {FIRST_TEST_FRAME}"] = pets_test_recalls
    columns |= {f"{name}, half": compute_recalls(results[1::2]) for name, results in results_by_camera.items()}
    columns |= {
        "indoor": compute_recalls(indoor_results[::2]),
        "indoor, quarter": compute_recalls(indoor_results[1::2]),
    }
    columns["ms"] = np.array([result.mean_milliseconds for result in results_by_camera["pets2009"][::2]])
    rows = [[name, *(f"{column[index]:.1f}" for column in columns.values())] for index, name in enumerate(detectors)]
    (RESULTS_DIRECTORY / "rivals.png").write_bytes(
        render_chart(list(detectors), columns["ms"], (pets_test_recalls + columns["crossing"]) / 2)
    )
    print(f"Recall in %, at 1 false positive per frame. One thread; {get_machine_description()}.\n")
    print(format_markdown_table([["detector", *columns], *rows]))


if __name__ == "__main__":
    main()
