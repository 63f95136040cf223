"""Strong augmentation (tiny, tilted and truncated heads), and end-to-end training with it on synthetic people."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import seeds
from synthetic_data import create_cluttered_image

import lcdetect
from lcdetect.core.boxes import compute_box_sizes, compute_centers, compute_iou_matrix
from lcdetect.core.subjects import HEADS
from lcdetect.evaluation.matching import match_detections
from lcdetect.training.data.augmentation import Augmenter
from lcdetect.training.data.training_image import TrainingImage


@given(seeds, st.booleans())
def test_augmented_label_stays_centered_on_its_object(seed, is_strong):
    rng = np.random.default_rng(seed)
    pixels, (x, y) = np.zeros((301, 403), np.uint8), rng.integers(110, 170, 2)
    pixels[y : y + 40, x : x + 40] = 255
    image = TrainingImage(pixels, np.array([[x, y, 40.0, 40]]), np.zeros(1, bool), has_approximate_boxes=True)
    augmented = Augmenter(8, allows_flip=True, is_strong=is_strong).augment_image(image, pixels, rng)
    (left, top, w, h), (height, width) = augmented.labels[0], augmented.pixels.shape
    assert not augmented.ignore[0]
    assert compute_box_sizes(augmented.labels)[0] >= augmented.min_box_size
    if min(left, top, width - left - w, height - top - h) > w / 3:
        weights = (augmented.pixels - augmented.pixels.max() / 2 - augmented.pixels.min() / 2).clip(0)
        centroid = np.array([np.average(indices + 0.5, weights=weights) for indices in np.indices(weights.shape)[::-1]])
        assert abs(centroid - compute_centers(augmented.labels)[0]).max() < 0.6


def generate_people_images(seed, image_count):
    """Yield labeled images of three people, each with a round head and a short or long body."""
    rng = np.random.default_rng(seed)
    for _ in range(image_count):
        pixels, faces, bodies = create_cluttered_image(rng, 200, 170), [], []
        for center_x in (35, 100, 165):
            size, x, y = int(rng.integers(10, 17)), center_x + int(rng.integers(-8, 9)), int(rng.integers(15, 35))
            bodies.append([x - 1.5 * size, y - 0.7 * size, 3 * size, rng.choice((4, 8)) * size])
            body_bottom = int(sum(bodies[-1][1::2]))
            cv2.rectangle(pixels, (x - size * 3 // 2, y + size), (x + size * 3 // 2, body_bottom), 20, -1)
            cv2.circle(pixels, (x, y), round(0.7 * size), 10, -1)
            cv2.circle(pixels, (x, y + 1), round(0.45 * size), 230, -1)
            faces.append([x - size / 2, y - size / 2, size, size])
        yield TrainingImage(pixels, np.array(faces), np.zeros(3, bool), is_labeled=True, body_boxes=np.array(bodies))


@pytest.mark.slow
def test_cell_model_with_strong_augmentation_detects_tiny_and_truncated_heads_and_regresses_bodies(tmp_path):
    settings = {
        "features": "cells",
        "hard_views": True,
        "fit_to_data": False,
        "size": "18x18",
        "stages": 7,
        "copies": 6,
    }
    settings |= {"false_alarm_rate": 0.3, "stage_negatives": 4000, "candidates": 32, "look_trees": 150, "look_views": 2}
    lcdetect.train(list(generate_people_images(0, 70)), progress=False, **settings).save(tmp_path / "model")
    detector = lcdetect.Detector(tmp_path / "model")
    assert detector.model.context
    assert detector.model.second_look.refiners[0].score_forests[0].is_oblivious
    full_size_hits, tiny_hits, truncated_hits, regressed_ious, default_ious = [], [], [], [], []
    for image in generate_people_images(1, 10):
        detections = detector.detect(image.source)
        label_indices = match_detections(detections.boxes, detections.scores, image.boxes, image.ignore).label_indices
        is_matched = label_indices >= 0
        full_size_hits.append(is_matched.sum())
        default_bodies = HEADS.estimate_body_boxes(detections.boxes)
        for ious, bodies in ((regressed_ious, detections.bodies), (default_ious, default_bodies)):
            ious += list(np.diag(compute_iou_matrix(bodies[is_matched], image.body_boxes[label_indices[is_matched]])))

        detections = detector.detect(cv2.resize(image.source, None, fx=0.4, fy=0.4, interpolation=cv2.INTER_AREA))
        matches = match_detections(detections.boxes / 0.4, detections.scores, image.boxes, image.ignore)
        tiny_hits.append((matches.label_indices >= 0).sum())

        x, _, w, _ = image.boxes[2]
        detections = detector.detect(image.source[:, : round(x + 0.8 * w)])
        matches = match_detections(detections.boxes, detections.scores, image.boxes, image.ignore)
        truncated_hits.append(2 in matches.label_indices)
    assert sum(full_size_hits) >= 28
    assert sum(tiny_hits) >= 24
    assert sum(truncated_hits) >= 7
    assert np.mean(regressed_ious) > np.mean(default_ious) + 0.1


def test_strong_augmentation_is_rejected_for_object_window():
    with pytest.raises(lcdetect.UsageError, match="context window"):
        lcdetect.train(list(generate_people_images(0, 1)), window="object", hard_views=True)
