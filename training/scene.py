"""Fit the logistic regression that rescores detections from scene features, and write models/scene.json."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from cameras import Camera, load_cameras, read_frames
from logistic import LogisticExamples, fit_logistic_regression, pad_stored_weights, to_weight_dict, write_weights
from room_labels import FRAME_STRIDE

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.detection.detector import Detector
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.neighbor_rescoring import RescoreByNeighbors
from lcdetect.detection.refinement import RefineDetections
from lcdetect.detection.steps import CalibrateScores
from lcdetect.evaluation.matching import IGNORED
from lcdetect.jobs.sources import find_sources, stated_length
from lcdetect.scene.measures import BIAS, MEASURES
from lcdetect.scene.scene import RecordedScene
from lcdetect.scene.view import SceneView

_POSITIVE_FEATURES = ("silhouette", "figure", "sitter", "own look", "child")
WEIGHT_SIGNS = [0 if name == "bias" else 1 if name in _POSITIVE_FEATURES else -1 for name in MEASURES]
L2_PENALTIES = {"fixed camera": 3e-4, "moving camera": 3e-4, "shape": 2e-3}
# The bias is set so that a box at the default threshold, 0.2, is a head with probability 0.4, as without a scene.
_THRESHOLD_LOGIT = np.log(0.2 / 0.8)
_PRECISION_LOGIT_AT_THRESHOLD = np.log(0.4 / 0.6)
_TYPICAL_CERTAINTY = 0.7
_MIN_SCORE = 0.002


def _iter_candidates(camera: Camera) -> Iterator[tuple[int, SceneView, np.ndarray, np.ndarray]]:
    """Yield the frame index, scene view, (N, 4) boxes as (x, y, w, h) and (N,) scores before scene rescoring.

    One in `FRAME_STRIDE` frames is used, or half as many if ``camera.weight`` is not 1. Frames without a scene view are
    skipped.
    """
    pipeline = Detector(threads=1).build_pipeline()
    (source,), _ = find_sources(camera.video_path, as_frames=True)
    read_source_frames = partial(read_frames, source)
    frame_count = camera.stop_frame or stated_length(source)
    scene = RecordedScene(frame_count, read_source_frames)
    for scene.step, pixels, _ in read_source_frames(
        range(0, frame_count, FRAME_STRIDE if camera.weight == 1 else 2 * FRAME_STRIDE)
    ):
        frame_index = scene.step
        if (model := scene.observe(pipeline, [pixels], None)) and (view := model.create_view(pixels)):
            detections = (
                pipeline.bind_scene(model)
                .select_steps(RefineDetections, RescoreByNeighbors, CalibrateScores)
                .detect(ImageContext(pixels, view))
            )
            detections = detections[detections.scores > _MIN_SCORE]
            yield frame_index, view, detections.boxes, detections.scores


def collect_examples(camera: Camera) -> dict[str, LogisticExamples]:
    """Collect the weighted examples of `camera`, by model key in `L2_PENALTIES`.

    The "shape" examples are foreground proposals with no detection nearby. The last feature column is the
    perspective's certainty, relative to its typical value.
    """
    batches: dict[str, list[LogisticExamples]] = defaultdict(list)

    def add_examples(model_key: str, boxes: np.ndarray, person_ids: np.ndarray, offsets: np.ndarray) -> None:
        """Append the non-ignored `boxes` of the current `view` to ``batches[model_key]``, with logit `offsets`."""
        certainties = np.full(len(boxes), view.scene.perspective.certainty - _TYPICAL_CERTAINTY)
        batch = LogisticExamples(
            np.column_stack([view.measures(boxes), certainties]), person_ids >= 0, offsets, np.ones(len(boxes))
        )
        batches[model_key].append(LogisticExamples(*(column[person_ids != IGNORED] for column in batch)))

    for frame_index, view, boxes, scores in _iter_candidates(camera):
        model_key = "fixed camera" if view.scene.is_steady else "moving camera"
        add_examples(
            model_key, boxes, camera.match_person_ids(frame_index, boxes, scores), np.log(scores / (1 - scores))
        )
        proposals = view.proposal_boxes
        distances = np.linalg.norm(compute_centers(proposals)[:, None] - compute_centers(boxes[scores > 0.1]), axis=2)
        proposals = proposals[(distances > compute_box_sizes(proposals)[:, None]).all(axis=1)]
        add_examples(
            "shape",
            proposals,
            camera.match_person_ids(frame_index, proposals, np.ones(len(proposals))),
            np.zeros(len(proposals)),
        )
    examples_by_key = {
        model_key: LogisticExamples.concatenate(model_batches) for model_key, model_batches in batches.items()
    }
    # A camera's total weight grows as the square root of its example count, so that crowds do not dominate.
    return {
        model_key: examples._replace(weights=examples.weights * camera.weight / np.sqrt(len(examples.weights) + 100))
        for model_key, examples in examples_by_key.items()
    }


def fit_weights(examples_by_camera: list[dict[str, LogisticExamples]]) -> dict[str, np.ndarray]:
    """Fit each model's weights, one per scene feature, to the examples of all cameras.

    The detector's logit also gets a coefficient, by which all weights are divided to put them on the detector's scale.
    The perspective's certainty, which indicates whether a camera shows people at all, gets one too. That coefficient is
    discarded, so that the first person to enter an empty room is not penalized.
    """
    weights = {}
    for model_key, l2_penalty in L2_PENALTIES.items():
        examples = LogisticExamples.concatenate(
            [by_key[model_key] for by_key in examples_by_camera if model_key in by_key]
        )
        examples = examples._replace(features=np.column_stack([examples.features, examples.offsets]))
        *coefficients, _, logit_coefficient = fit_logistic_regression(examples, [*WEIGHT_SIGNS, 0, 0], l2_penalty)
        weights[model_key] = np.divide(coefficients, 1 + logit_coefficient)
        weights[model_key][BIAS] += _THRESHOLD_LOGIT - _PRECISION_LOGIT_AT_THRESHOLD / (1 + logit_coefficient)
    return weights


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory of the training datasets")
    with pad_stored_weights("scene"):
        weights = fit_weights([collect_examples(camera) for camera in load_cameras(parser.parse_args().data)])
    write_weights("scene", {model_key: to_weight_dict(MEASURES, values) for model_key, values in weights.items()})
