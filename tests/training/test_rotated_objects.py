"""Objects at arbitrary angles: oriented boxes, inferring the rotation mode from labels, and detection."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from strategies import seeds
from synthetic_data import create_texture

import lcdetect
from lcdetect.core.boxes import compute_iou_matrix
from lcdetect.training.data.object_augmentation import ObjectAugmenter
from lcdetect.training.data.orientation import has_arbitrary_orientation
from lcdetect.training.data.oriented_boxes import compute_bounding_sizes, estimate_oriented_boxes
from lcdetect.training.data.rotation import RotationPolicy
from lcdetect.training.data.symmetries import is_rotation_invariant
from lcdetect.training.data.training_image import TrainingImage


def draw_cars(rng, angles_degrees):
    """Return a labeled aerial image of a row of bright cars with dark roofs, one for each angle."""
    pixels, boxes = cv2.GaussianBlur(create_texture(rng, 80 * len(angles_degrees), 90), (0, 0), 2) // 3, []
    for index, angle in enumerate(angles_degrees):
        center = (80 * index + rng.uniform(35, 45), rng.uniform(35, 55))
        corners = cv2.boxPoints((center, (46, 16), angle))
        cv2.fillConvexPoly(pixels, corners.round().astype(int), 255)
        cv2.fillConvexPoly(pixels, cv2.boxPoints((center, (18, 10), angle)).round().astype(int), 120)
        boxes.append([*corners.min(axis=0), *np.ptp(corners, axis=0)])
    return TrainingImage(pixels, np.array(boxes, float), np.zeros(len(boxes), bool), is_labeled=True)


@settings(max_examples=10, deadline=None)
@given(seeds)
def test_labels_fit_their_objects_after_rotation_augmentation(seed):
    rng = np.random.default_rng(seed)
    *_, image = estimate_oriented_boxes([draw_cars(rng, [0, 90, 0]), draw_cars(rng, [rng.uniform(0, 180)])])
    assert compute_bounding_sizes(image.oriented_boxes) == pytest.approx(image.boxes[:, 2:], rel=0.02)
    augmented = ObjectAugmenter(20, True, RotationPolicy("any")).augment_image(image, image.read_pixels(), rng)
    _, car_mask = cv2.threshold(augmented.pixels, 0, 1, cv2.THRESH_OTSU)
    assert compute_iou_matrix(np.array([cv2.boundingRect(car_mask)], float), augmented.labels) > 0.65


def test_arbitrary_orientation_is_inferred_only_for_rotated_objects(sign_dataset):
    rng = np.random.default_rng(0)
    assert has_arbitrary_orientation([draw_cars(rng, [0, 2, -3, angle]) for angle in (90, 45, 130, 85, 60)])
    assert not has_arbitrary_orientation([draw_cars(rng, rng.normal(0, 8, 4)) for _ in range(8)])
    assert not has_arbitrary_orientation(
        [TrainingImage(image.path, image.boxes, image.ignore) for image in lcdetect.read_labels(sign_dataset.train)]
    )


@pytest.mark.parametrize("angles_degrees", [(45, 40, 48), (45, 135, 130)])
def test_objects_that_are_all_diagonal_get_elongated_oriented_boxes(angles_degrees):
    rng = np.random.default_rng(0)
    images = [draw_cars(rng, angles_degrees) for _ in range(3)]
    assert has_arbitrary_orientation(images)
    length, width = compute_bounding_sizes(estimate_oriented_boxes(images)[0].oriented_boxes, -np.pi / 4)[0]
    assert length > 2 * width


def draw_disks(rng, has_arrow):
    pixels = create_texture(rng, 160, 60) // 4
    for x in (30, 80, 130):
        cv2.circle(pixels, (x, 30), 20, 230, -1)
        if has_arrow:
            cv2.arrowedLine(pixels, (x, 40), (x, 20), 0, 2, tipLength=0.4)
    return TrainingImage(pixels, np.array([(x - 21, 9, 43, 43.0) for x in (30, 80, 130)]), np.zeros(3, bool))


def test_plain_disks_are_rotation_invariant_but_arrows_and_random_textures_are_not():
    rng = np.random.default_rng(0)
    assert is_rotation_invariant([draw_disks(rng, has_arrow=False) for _ in range(8)])
    assert not is_rotation_invariant([draw_disks(rng, has_arrow=True) for _ in range(8)])
    assert not is_rotation_invariant(
        [replace(draw_disks(rng, False), source=create_texture(rng, 160, 60)) for _ in range(8)]
    )


def test_objects_are_detected_at_angles_absent_from_the_training_set(capsys, few_synthetic_negatives):
    rng = np.random.default_rng(1)
    images = [draw_cars(rng, [0, 0, 90]) for _ in range(5)]
    model = lcdetect.train(images, window="object", look_views=16, stage_negatives=2000, copies=30)
    assert model.settings["turn"] == "any"
    assert "trained at any angle" in capsys.readouterr().err
    test_image = draw_cars(rng, [30, 45, 65, 120, 140])
    detections = lcdetect.Detector(model).detect(test_image.source)
    assert len(detections) == 5
    assert (compute_iou_matrix(test_image.boxes, detections.boxes).max(axis=1) > 0.6).all()
    with pytest.raises(lcdetect.UsageError, match="turn needs --window object"):
        lcdetect.train(images, turn="any")
