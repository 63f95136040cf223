"""Reproduce tables I and II of the dense-faces paper: the co-occurrence prior and S3NMS, on three detectors."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import networks
import numpy as np
from baselines import (
    RESULTS_DIRECTORY,
    DetectFunction,
    create_yunet_detector,
    format_markdown_table,
    to_detect_function,
)
from networks import get_data_path

import lcdetect
from lcdetect import LabelledImage, crowd
from lcdetect.evaluation.curves import Curve, compute_curve
from lcdetect.evaluation.matching import MatchedFrame, match_detections
from lcdetect.evaluation.plots import plot_precision_recall, render_figure
from lcdetect.evaluation.rules import FACE_RULE, OVERLAP_RULE, MatchRule
from lcdetect.io.labels.images import FrameRange, iter_with_pixels

MIN_FACE_PIXELS = 5
INTEL_INPUT_SIZES = {"crowd-face": 1024, "station": 512}
STATION_FRAME_STEP = 15
NMS_METHODS = {"NMS": crowd.nms, "Soft-NMS": crowd.soft_nms, "S3NMS": crowd.s3nms}
Curves = dict[tuple[str, str, str], Curve]  # by detector, prior and NMS method


def run_ablation(
    ground_truth: Sequence[LabelledImage], detectors: Mapping[str, tuple[DetectFunction, MatchRule]]
) -> Curves:
    """Compute a curve for each combination of prior and NMS method, from the raw boxes of each of `detectors`.

    `detectors` maps a name to a function that applies no NMS, and the rule that matches its boxes to `ground_truth`.
    """
    estimate_density = crowd.density_source()
    frames: dict[tuple[str, str, str], list[MatchedFrame]] = defaultdict(list)
    for image, pixels in iter_with_pixels(ground_truth, color=True):
        size = pixels.shape[1::-1]
        estimated_density, label_density = estimate_density(pixels), crowd.density_from_boxes(image.boxes, size)
        for name, (detect, rule) in detectors.items():
            candidates = detect(pixels)
            candidates_by_prior = {
                "none": candidates,
                "built-in density": crowd.cooccurrence(*candidates, estimated_density, size),
                "the same, with sizes as areas": crowd.cooccurrence(*candidates, estimated_density, size, by_area=True),
                "density from labels": crowd.cooccurrence(*candidates, label_density, size),
            }
            for prior, rescored_candidates in candidates_by_prior.items():
                for method, suppress in NMS_METHODS.items():
                    frames[name, prior, method].append(
                        match_detections(*suppress(*rescored_candidates), image.boxes, image.ignore, rule)
                    )
    return {key: compute_curve(matched_frames) for key, matched_frames in frames.items()}


def format_ap_table(curves: Curves) -> str:
    """Format average precision in Markdown, with a row for each detector and prior, and a column for each NMS."""
    rows = [["detector", "prior", *NMS_METHODS]]
    for name, prior in dict.fromkeys(key[:2] for key in curves):
        rows.append(
            [name, prior, *(f"{curves[name, prior, method].compute_average_precision():.3f}" for method in NMS_METHODS)]
        )
    return format_markdown_table(rows)


def create_raw_body_detector(dataset: str) -> DetectFunction:
    """Wrap Intel's person detector without non-maximum suppression, at the input size for `dataset`."""
    return to_detect_function(
        lambda image: networks.detect_intel_bodies(image, INTEL_INPUT_SIZES[dataset], is_raw=True)
    )


def evaluate_crowd_face(ground_truth: Sequence[LabelledImage]) -> Curves:
    """Run the ablation on Crowd Face with small-face, YuNet and Intel's person detector."""
    detector = lcdetect.Detector()

    def detect_candidates(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the boxes and scores of small-face before non-maximum suppression."""
        candidates = detector.candidates(image, MIN_FACE_PIXELS)
        return candidates.boxes, candidates.scores

    detect_intel_heads = to_detect_function(
        lambda image: networks.estimate_heads_from_bodies(
            np.column_stack(create_raw_body_detector("crowd-face")(image))
        )
    )
    return run_ablation(
        ground_truth,
        {
            "small-face": (detect_candidates, OVERLAP_RULE),
            "YuNet": (create_yunet_detector(1.0), OVERLAP_RULE),
            "Intel's": (detect_intel_heads, FACE_RULE),
        },
    )


def main() -> None:
    """Run the ablations, print the report, and write crowd-face.md and crowd-face.png to RESULTS_DIRECTORY."""
    face_labels = lcdetect.read_labels(get_data_path("data/crowd-face"))
    curves = evaluate_crowd_face(face_labels)
    body_labels = FrameRange(every=STATION_FRAME_STEP).select_images(
        lcdetect.read_labels(get_data_path("data/station/people.csv"))
    )
    station_curves = run_ablation(body_labels, {"Intel's": (create_raw_body_detector("station"), OVERLAP_RULE)})
    detectors = {"no option": lcdetect.Detector(), "`--crowd`": lcdetect.Detector(crowd=True)}
    option_rows = [[row["model"], f"{row['AP']:.3f}"] for row in lcdetect.evaluate(face_labels, detectors).table]
    text = f"""# The steps for crowds
Written by `python pets_eval/crowd_face.py`. All figures are average precision, at IoU 0.5 unless stated.

## Crowd Face
small-face runs with `--min-face {MIN_FACE_PIXELS}`. \
Intel's person detector runs at {INTEL_INPUT_SIZES["crowd-face"]} px. \
Its bodies are converted to heads, which are too imprecise for an IoU, and so are matched by center distance.

{format_ap_table(curves)}
![Precision and recall](crowd-face.png)

{format_markdown_table([["small-face with", "AP"], *option_rows])}
## Whole bodies in a crowded hall
Intel's detector at {INTEL_INPUT_SIZES["station"]} px, on every {STATION_FRAME_STEP}th frame of station/.

{format_ap_table(station_curves)}"""
    groups = {
        name: {"NMS": curves[name, "none", "NMS"], "prior and S3NMS": curves[name, "built-in density", "S3NMS"]}
        for name in ("small-face", "YuNet")
    }
    (RESULTS_DIRECTORY / "crowd-face.md").write_bytes(text.encode())
    (RESULTS_DIRECTORY / "crowd-face.png").write_bytes(render_figure(plot_precision_recall(groups, OVERLAP_RULE.name)))
    print(text)


if __name__ == "__main__":
    main()
