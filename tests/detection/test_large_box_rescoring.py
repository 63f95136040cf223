"""Which large boxes are redacted. Each test compares inputs that differ in one piece of evidence."""

from types import SimpleNamespace

import numpy as np
import pytest

from lcdetect.core.detections import Detections
from lcdetect.detection.head_refinement import HeadCandidates
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.large_box_rescoring import FEATURE_NAMES, rescore_large_boxes
from lcdetect.jobs.stages.covering import THRESHOLD
from lcdetect.scene.weights import fitted_weights

NOT_DETECTED = -np.inf
IMAGE_SHAPE = (480, 640)


def create_scene_view(logit_offset, background_similarity):
    return SimpleNamespace(
        compute_logit_offsets=lambda boxes: logit_offset,
        compute_background_similarity=lambda boxes: background_similarity,
    )


FOREGROUND_VIEW = create_scene_view(0.0, 0.0)


def create_candidate(size, refiner_score, face_score=NOT_DETECTED, head_logit=NOT_DETECTED, x=100, y=100):
    return x, y, size, size, refiner_score, face_score, head_logit


def rescore_candidates(candidates, view=None, head_boxes=()):
    rows = np.array(candidates, float)
    return rescore_large_boxes(
        HeadCandidates(rows[:, :4], *rows[:, 4:].T, np.zeros(len(rows))),
        Detections(np.reshape(head_boxes, (-1, 4)), [0.9] * len(head_boxes)),
        ImageContext(np.zeros(IMAGE_SHAPE, np.uint8), view),
        fitted_weights("large-faces", "whole head", FEATURE_NAMES),
    )


def compute_score(candidate, view=None, other_candidates=(), head_boxes=()):
    """Return the new score of `candidate`, or 0 if it is dropped."""
    detections = rescore_candidates([candidate, *other_candidates], view, head_boxes)
    return detections.scores[detections.boxes[:, 0] == candidate[0]].max(initial=0)


@pytest.mark.parametrize("logit_offset", [-3.0, -100.0])
def test_background_evidence_rejects_low_confidence_box_but_not_confident_face(logit_offset):
    background_view = create_scene_view(logit_offset, 1.0)
    low_confidence_box = create_candidate(200, 0, face_score=1)
    assert compute_score(low_confidence_box) > THRESHOLD
    assert compute_score(low_confidence_box, background_view) < THRESHOLD
    assert compute_score(create_candidate(200, 3, face_score=4), background_view) > 0.3


def test_score_decreases_with_negative_scene_evidence():
    candidate = create_candidate(80, 1, face_score=1)
    scores = [compute_score(candidate, create_scene_view(offset, 0.0)) for offset in (0.0, -0.5, -1.0)]
    assert scores[0] > scores[1] > scores[2]


def test_low_confidence_large_box_is_rejected_when_image_has_confident_head():
    large_box = create_candidate(200, -1, face_score=0)
    confident_head = create_candidate(40, 5, face_score=6, head_logit=3, x=500, y=9)
    assert compute_score(large_box) > THRESHOLD
    assert compute_score(large_box, other_candidates=[confident_head]) < THRESHOLD


def test_box_on_a_body_is_penalized_but_confident_face_is_still_redacted():
    head_above, head_elsewhere = [(130, 60, 20, 20)], [(400, 60, 20, 20)]
    low_confidence_box, confident_face = create_candidate(80, 1, face_score=1), create_candidate(80, 3, face_score=4)
    score_on_body = compute_score(low_confidence_box, FOREGROUND_VIEW, head_boxes=head_above)
    assert score_on_body < 0.7 * compute_score(low_confidence_box, FOREGROUND_VIEW, head_boxes=head_elsewhere)
    assert compute_score(confident_face, FOREGROUND_VIEW, head_boxes=head_above) > 2 * THRESHOLD


@pytest.mark.parametrize("view", [FOREGROUND_VIEW, None], ids=["video", "image"])
def test_back_of_head_is_redacted_on_head_evidence_alone(view):
    assert compute_score(create_candidate(25, -4), view) < THRESHOLD
    score = compute_score(create_candidate(25, -4, head_logit=0), view)
    assert score > THRESHOLD
    assert compute_score(create_candidate(25, -40, head_logit=0), view) == pytest.approx(score)
    assert compute_score(create_candidate(25, -4, head_logit=2), view) > score


def test_head_evidence_alone_counts_less_in_still_images_and_for_large_boxes():
    small_head, large_head = (create_candidate(size, -40, head_logit=0) for size in (25, 200))
    score = compute_score(small_head, FOREGROUND_VIEW)
    assert compute_score(small_head) < score
    assert compute_score(large_head, FOREGROUND_VIEW) < score


@pytest.mark.parametrize(("x", "expected_count"), [(150, 1), (400, 2)], ids=["inside", "outside"])
def test_box_inside_higher_scoring_box_is_suppressed(x, expected_count):
    face = create_candidate(200, 6, face_score=6, head_logit=6)
    weaker_head = create_candidate(40, 0, head_logit=0, x=x, y=150)
    assert len(rescore_candidates([face, weaker_head])) == expected_count


def test_only_boxes_truncated_by_image_border_are_enlarged():
    inner_box, truncated_box = (
        rescore_candidates([create_candidate(100, 5, face_score=5, x=x)]).boxes[0] for x in (100, -40)
    )
    assert inner_box == pytest.approx([100, 100, 100, 100])
    assert (truncated_box[2:] > 100).all()
