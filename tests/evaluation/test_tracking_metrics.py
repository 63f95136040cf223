"""IDF1 and identity switches, against motmetrics."""

from pathlib import Path

import motmetrics
import numpy as np
import pytest

from lcdetect import LabelledImage
from lcdetect.evaluation.matching import match_detections
from lcdetect.evaluation.rules import FACE_RULE, OVERLAP_RULE
from lcdetect.evaluation.tracking_metrics import compute_tracking_metrics


def compute_metrics(frames, rule=OVERLAP_RULE, ignored_ids=()):
    """Score `frames`, each of which is (person ids, label boxes, track ids, boxes by descending score)."""
    ground_truth, matched_frames = [], []
    for index, (person_ids, labels, _, boxes) in enumerate(frames):
        ignore = np.isin(person_ids, ignored_ids)
        ground_truth.append(LabelledImage(Path("v.avi"), index, attributes={"id": np.array(person_ids)}))
        matched_frames.append(match_detections(boxes, np.ones(len(boxes)), labels, ignore, rule))
    return compute_tracking_metrics(ground_truth, matched_frames, [np.array(frame[2]) for frame in frames], rule)


def create_boxes(*lefts):
    return np.array([[left, 50.0, 50, 120] for left in lefts])


def generate_crowded_frames(seed):
    """Yield frames of five overlapping people, with jitter, gaps, spurious tracks, and swapped and new track ids."""
    rng = np.random.default_rng(seed)
    positions, track_ids = rng.uniform(0, 40, (7, 2)), np.arange(7)
    for index in range(30):
        positions += rng.normal(0, 2, (7, 2))
        if rng.random() < 0.15:
            track_ids = rng.permutation(track_ids)
        if rng.random() < 0.15:
            track_ids[rng.integers(7)] = 100 + index
        labels = np.hstack([positions, np.full((7, 2), 40.0)])
        boxes = labels + rng.normal(0, 3, (7, 4))
        people, tracks = rng.permutation(5)[: rng.integers(6)], rng.permutation(7)[: rng.integers(8)]
        yield people, labels[people], track_ids[tracks], boxes[tracks]


def compute_iou_distances(labels, boxes):
    ious = motmetrics.distances.boxiou(labels[:, None], boxes[None])
    return np.where(ious >= 0.5, 1 - ious, np.nan)


def compute_face_distances(labels, boxes):
    label_centers, centers = (array[:, :2] + array[:, 2:] / 2 for array in (labels, boxes))
    distances = np.linalg.norm(label_centers[:, None] - centers[None], axis=2)
    return np.where(distances <= 20, distances, np.nan)


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize(
    ("rule", "compute_distances"), [(OVERLAP_RULE, compute_iou_distances), (FACE_RULE, compute_face_distances)]
)
def test_metrics_agree_with_motmetrics_on_random_scenes(seed, rule, compute_distances):
    frames = list(generate_crowded_frames(seed))
    accumulator = motmetrics.MOTAccumulator(auto_id=True)
    for person_ids, labels, track_ids, boxes in frames:
        accumulator.update(person_ids, track_ids, compute_distances(labels, boxes))
    expected = motmetrics.metrics.create().compute(accumulator, metrics=["idf1", "num_switches"]).iloc[0]
    metrics = compute_metrics(frames, rule)
    assert metrics.id_switch_count == expected["num_switches"]
    assert metrics.idf1 == pytest.approx(expected["idf1"])


@pytest.mark.parametrize("ignored_ids", [[], [1], [2]])
def test_jitter_between_neighbors_is_not_a_switch(ignored_ids):
    frames = [([1, 2], create_boxes(10, 22), [2, 1], create_boxes(22 - jitter, 10 + jitter)) for jitter in (0, 8, 0)]
    frames.insert(0, ([1, 2], create_boxes(10, 200), [2, 1], create_boxes(200, 10)))
    metrics = compute_metrics(frames, ignored_ids=ignored_ids)
    assert metrics.id_switch_count == 0
    assert metrics.idf1 == 1


def test_repeated_track_id_in_one_frame_is_a_false_positive():
    assert compute_metrics([([1], create_boxes(10), [7, 7], create_boxes(10, 11))]).idf1 == pytest.approx(2 / 3)
