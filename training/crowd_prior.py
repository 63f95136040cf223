"""Measure the average precision of the crowd steps on held-out WIDER crowds, varying one parameter at a time."""

import argparse
from pathlib import Path
from typing import Any

import heads
from crowd_density import downscale_to_crowd_face_size, select_crowd_images
from pseudo_labels import networks

import lcdetect
from lcdetect.detection.crowd.prior import CooccurrenceConfig, apply_cooccurrence_prior
from lcdetect.detection.suppression import SUPPRESSION_RULES, suppress_boxes
from lcdetect.evaluation.curves import compute_curve
from lcdetect.evaluation.matching import match_detections
from lcdetect.evaluation.rules import OVERLAP_RULE

PARAMETER_VALUES: dict[str, list[Any]] = {
    "by_area": [False, True],
    "blocks": [(8,), (2, 4, 8)],
    "min_total_count": [0, 40],
    "gain": [1, 100],
}


def main() -> None:
    """Print a Markdown table of average precision for small-face and YuNet."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory of the training datasets, as for small_face.py")
    arguments = parser.parse_args()
    detector, estimate_density = lcdetect.Detector(), lcdetect.crowd.density_source()
    cases = []
    for image in select_crowd_images(heads.get_validation_split(heads.load_wider_faces(arguments.data))):
        pixels, labels = downscale_to_crowd_face_size(image)
        candidates, yunet_rows = detector.candidates(pixels), networks.detect_yunet(pixels, iou_threshold=1.0)
        unsuppressed = (candidates.boxes, candidates.scores), (yunet_rows[:, :4], yunet_rows[:, -1])
        cases.append((unsuppressed, estimate_density(pixels), pixels, labels, image.ignore))

    def print_row(name: str, prior: CooccurrenceConfig | None, merge: str) -> None:
        """Print both detectors' average precision with the optional `prior` and the suppression rule `merge`."""
        average_precisions = []
        for detector_index in range(2):
            matches = []
            for unsuppressed, density, pixels, labels, ignore in cases:
                boxes, scores = unsuppressed[detector_index]
                scores = (
                    apply_cooccurrence_prior(boxes, scores, density, pixels.shape[1::-1], prior) if prior else scores
                )
                kept_indices, scores = suppress_boxes(boxes, scores, SUPPRESSION_RULES[merge])
                matches.append(match_detections(boxes[kept_indices], scores, labels, ignore, OVERLAP_RULE))
            average_precisions.append(f"{compute_curve(matches).compute_average_precision():.3f}")
        print(f"| {name} | {' | '.join(average_precisions)} |", flush=True)

    print(f"{len(cases)} images\n\n| steps | small-face, AP | YuNet, AP |\n|---|---|---|")
    for merge in SUPPRESSION_RULES:
        print_row(merge, None, merge)
    for name, values in PARAMETER_VALUES.items():
        for value in values:
            print_row(f"prior and s3nms, {name} {value}", CooccurrenceConfig(**{name: value}), "s3nms")
    crowd_detector = lcdetect.Detector(crowd=True)
    results = [(crowd_detector.detect(pixels, 0), labels, ignore) for _, _, pixels, labels, ignore in cases]
    curve = compute_curve(
        [
            match_detections(detections.boxes, detections.scores, labels, ignore, OVERLAP_RULE)
            for detections, labels, ignore in results
        ]
    )
    print(f"| --crowd | {curve.compute_average_precision():.3f} | |")


if __name__ == "__main__":
    main()
