from pathlib import Path

import numpy as np
import pytest
import reference_kernels
from hypothesis import given
from strategies import scored_boxes, seeds
from synthetic_data import create_random_forest

from lcdetect import Detections, Detector, load_model
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.neighbor_rescoring import RescoreByNeighbors, extract_context_features, to_feature_blocks
from lcdetect.detection.refinement import RefineDetections, apply_box_deltas, compute_box_deltas
from lcdetect.detection.size_smoothing import SmoothBoxSizes
from lcdetect.engine.refiner.forests import build_forest_plan
from lcdetect.training.boosting.losses import LogitBoost, PositiveUnlabeledLoss
from lcdetect.training.refiner.targets import TIGHT_CRITERION, assign_targets

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def create_refine_step(threads=None):
    pipeline = Detector(STORED_DIRECTORY / "heads-2.lcd", threads=threads).build_pipeline()
    (step,) = pipeline.select_steps(RefineDetections).steps
    return step


@given(scored_boxes())
def test_box_deltas_round_trip(boxes_and_scores):
    boxes, _ = boxes_and_scores
    targets = boxes[::-1]
    assert np.allclose(apply_box_deltas(boxes, compute_box_deltas(boxes, targets)), targets)


@pytest.mark.parametrize(
    ("other_box", "is_kept"),
    [
        ([115, 128, 10, 10], False),  # on the mouth
        ([100, 118, 40, 40], False),  # a second box, lower on the head
        ([90, 90, 60, 60], False),  # around the head
        ([128, 100, 40, 40], True),  # an overlapping neighbor
        ([60, 60, 130, 130], True),  # a much larger face, of which the higher-scoring box may be an eye
        ([141, 110, 10, 10], True),  # a distant head next to it
    ],
)
def test_grouping_drops_duplicates_and_keeps_neighbors(other_box, is_kept):
    candidates = np.array([[100.0, 100, 40, 40], other_box]), np.array([[3.0], [2.0]])
    boxes = create_refine_step()._build_detections(*candidates, ImageContext(np.zeros((300, 300), np.uint8))).boxes
    assert len(boxes) == (2 if is_kept else 1)
    assert boxes[0].tolist() == [100, 100, 40, 40]


@pytest.mark.parametrize("threads", [1, 3])
def test_batch_refinement_matches_single_image_refinement(threads):
    rng = np.random.default_rng(0)
    step = create_refine_step(threads)
    box_counts = (5, 0, 70, 17, 1)
    images = [ImageContext(rng.integers(0, 256, (90, 120, 3)[: 2 + count % 2], np.uint8)) for count in box_counts]
    candidates = [Detections(rng.uniform(8, 70, (count, 4)), rng.normal(30, 1, count)) for count in box_counts]
    batch_results = [detections.to_dict() for detections in step.apply_batch(candidates, images)]
    assert batch_results == [detections.to_dict() for detections in map(step.apply, candidates, images)]
    assert batch_results[3]["score"]


def test_confident_neighbors_raise_scores_of_similar_sizes_and_lower_others():
    def compute_score_changes(boxes, raw_scores):
        boxes, raw_scores = np.array(boxes, float), np.array(raw_scores, float)
        return RescoreByNeighbors(1.0).apply(Detections(boxes, raw_scores, boxes), None).scores - raw_scores

    crowd = [[x, 100, 10, 10] for x in range(0, 2000, 20)]
    weak_boxes = [[5, 110, 10, 10], [5, 90, 40, 40], [5, 700, 40, 40]]
    same_size, too_large, near_camera = compute_score_changes(crowd + weak_boxes, [5] * 100 + [-1] * 3)[-3:]
    assert same_size > 1
    assert too_large < -3
    assert near_camera > -1
    assert compute_score_changes([[0, 0, 9, 9]], [5]).tolist() == [0]
    assert not compute_score_changes(weak_boxes, [-1] * 3).any()


@given(seeds)
def test_context_features_and_forest_match_reference(seed):
    rng = np.random.default_rng(seed)
    boxes, raw_scores = np.hstack([rng.uniform(0, 200, (70, 2)), rng.uniform(5, 30, (70, 2))]), rng.normal(-1, 3, 70)
    detections, forest = Detections(boxes, raw_scores), create_random_forest(rng, 13, oblivious=True)
    features = extract_context_features(detections)
    assert np.allclose(features, reference_kernels.extract_context_features(boxes, raw_scores))
    score_changes = RescoreByNeighbors(0, build_forest_plan([forest])).apply(detections, None).scores - raw_scores
    expected = reference_kernels.evaluate_forest(forest, to_feature_blocks(features)[1, :, 2]) / 256
    assert score_changes[66] == pytest.approx(expected)


@given(seeds)
def test_size_smoothing_matches_reference_and_reduces_noise(seed):
    rng = np.random.default_rng(seed)
    centers, sizes, scores = rng.uniform(30, 130, (60, 2)), 10 * np.exp(rng.normal(0, 0.15, 60)), rng.random(60)
    detections = Detections(np.column_stack([centers - sizes[:, None] / 2, sizes, sizes]), scores)
    image = ImageContext(np.zeros((160, 160), np.uint8))
    boxes = SmoothBoxSizes(load_model("local-context")).apply(detections, image).boxes
    log_ratios = np.log(sizes / sizes[:, None])
    distances = np.linalg.norm(centers - centers[:, None], axis=2) / sizes[:, None]
    weights = (scores >= 0.1) * (scores / (1 + (distances / 6) ** 2)) ** 2 * np.exp(-0.5 * (log_ratios / 0.35) ** 2)
    np.fill_diagonal(weights, 3 * (scores + 0.1))
    assert np.allclose(boxes[:, 2], sizes * np.exp(np.average(log_ratios, 1, weights)))
    assert np.allclose(boxes[:, :2] + boxes[:, 2:] / 2, centers)
    assert boxes[:, 2].std() < 0.7 * sizes.std()


def test_candidates_are_assigned_positive_negative_or_ignored():
    labels, is_ignored = np.array([[100.0, 100, 20, 20], [200, 0, 100, 100]]), np.array([False, True])
    boxes = [[102, 101, 21, 21], [110, 100, 20, 20], [106, 112, 6, 6], [130, 100, 20, 20], [220, 20, 20, 20]]
    targets = assign_targets(np.array(boxes, float), labels, is_ignored, TIGHT_CRITERION)
    assert targets.signs.tolist() == [1, 0, -1, -1, 0]
    assert targets.has_box_target.tolist() == [True, True, False, False, False]
    assert targets.box_deltas[1].tolist() == [-0.5, 0, 0, 0]


def test_positive_unlabeled_loss_attenuates_gradient_of_high_scoring_negative():
    signs, sums = np.array([1.0, -1, -1]), np.array([1.0, -3, 8])
    baseline = LogitBoost(signs).compute_derivatives(sums)
    assert np.allclose(PositiveUnlabeledLoss(signs, np.ones(3), np.zeros(3)).compute_derivatives(sums), baseline)
    derivatives = PositiveUnlabeledLoss(signs, np.ones(3), np.full(3, 0.15)).compute_derivatives(sums)
    positive_ratio, easy_negative_ratio, hard_negative_ratio = derivatives[:, 0] / baseline[:, 0]
    assert positive_ratio == pytest.approx(1)
    assert easy_negative_ratio > 0.8
    assert hard_negative_ratio < 0.01
