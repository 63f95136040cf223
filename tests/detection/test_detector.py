import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from strategies import seeds
from synthetic_data import create_random_cascade, load_astronaut, load_gray_astronaut

import lcdetect
from lcdetect.core.boxes import compute_box_sizes, compute_centers, compute_intersection_matrix, compute_iou_matrix
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.pyramid import BoxSizeRange, build_pyramid, compute_image_boxes, compute_window_mask
from lcdetect.detection.voting import compute_raw_scores, merge_windows
from lcdetect.engine.levels import ScanHits
from lcdetect.io.loading import SHIPPED_MODELS
from lcdetect.model.families import FeatureType
from lcdetect.model.model import ScanConfig

FACE_BOX = np.array([[178.0, 68, 92, 104]])  # in the 512 px image


def is_top_box_on_face(detections, image_size, offset=(0, 0)):
    expected_box = FACE_BOX * image_size / 512 - (*offset, 0, 0)
    return len(detections) and compute_iou_matrix(detections.boxes[:1], expected_box)[0, 0] > 0.4


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_shipped_models_detect_face_identically_for_all_input_types_and_thread_counts(name, tmp_path):
    image = load_astronaut()
    cv2.imwrite(str(tmp_path / "a.png"), image)
    color_result = lcdetect.Detector(name, threads=1).detect(image, threshold=0)
    assert is_top_box_on_face(color_result, 256)
    assert color_result.scores[0] > lcdetect.load_model(name).calibration.threshold
    assert (np.diff(color_result.scores) <= 0).all()
    assert 0 <= color_result.scores[-1] <= color_result.scores[0] <= 1
    gray = load_gray_astronaut()
    gray_result = lcdetect.Detector(name, threads=1).detect(gray, threshold=0)
    inputs_by_result = {
        color_result: [tmp_path / "a.png", cv2.cvtColor(image, cv2.COLOR_BGR2BGRA), np.asfortranarray(image)],
        gray_result: [gray.astype(np.uint16) * 257, gray / 255, cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR)],
    }
    for expected, inputs in inputs_by_result.items():
        for image_input in inputs:
            actual = lcdetect.Detector(name, threads=3).detect(image_input, threshold=0)
            assert np.array_equal(actual.boxes, expected.boxes)
            assert np.array_equal(actual.scores, expected.scores)
    assert is_top_box_on_face(gray_result, 256)


@pytest.mark.parametrize("image_size", [1024, 512, 200, 96])
def test_single_face_yields_one_detection(image_size):
    detections = lcdetect.Detector().detect(load_astronaut(image_size))
    assert len(detections) == 1
    assert is_top_box_on_face(detections, image_size)


def test_box_offset_in_window_matches_paper():
    detections = lcdetect.Detector("local-context").detect(load_astronaut(), threshold=0)
    x, y, w, h = detections.windows.T
    assert np.allclose(detections.boxes.T, [x + w / 4, y + h / 10, w / 2, h / 2])


def test_context_models_detect_face_too_small_for_object_centered_model():
    image = load_astronaut(64)
    assert not len(lcdetect.Detector("object-centered").detect(image))
    assert is_top_box_on_face(lcdetect.Detector("local-context").detect(image), 64)
    assert is_top_box_on_face(lcdetect.Detector("small-face").detect(image), 64)


@pytest.mark.parametrize("name", ["local-context", "small-face"])
def test_context_window_may_extend_beyond_image(name):
    detections = lcdetect.Detector(name).detect(load_astronaut()[:96, 84:], threshold=0)
    assert is_top_box_on_face(detections, 256, (84, 0))
    assert detections.windows[0, 0] < 0
    assert detections.boxes.min() >= 0


def test_threshold_only_filters_detections():
    detector = lcdetect.Detector()
    detections = detector.detect(load_astronaut(512), threshold=0)
    assert len(detections) > 5
    assert np.array_equal(detector.detect(load_astronaut(512), detections.scores[3]).boxes, detections.boxes[:4])


def test_size_range_and_mask_restrict_detections():
    detector = lcdetect.Detector()
    assert is_top_box_on_face(detector.detect(load_astronaut(32), min_face=4, threshold=0), 32)
    box_sizes = compute_box_sizes(detector.detect(load_astronaut(512), 0, min_face=15, max_face=40).boxes)
    assert box_sizes.min() >= 15
    assert box_sizes.max() <= 40
    assert is_top_box_on_face(detector.detect(load_astronaut(), mask=np.array([[1, 0], [0, 0]])), 256)
    assert (compute_centers(detector.detect(load_astronaut(), 0, mask=np.array([[0], [1]])).boxes)[:, 1] >= 127).all()


def test_score_agrees_with_detect():
    detector = lcdetect.Detector()
    detections = detector.detect(load_astronaut(100))
    assert detector.score(load_astronaut(100), detections.boxes) == pytest.approx(detections.scores, abs=0.1)
    assert detector.score(load_astronaut(), []).shape == (0,)


@pytest.mark.parametrize(
    "image", [None, np.zeros((0, 5)), np.zeros((9, 9, 2)), np.full((30, 30), np.nan), "missing.png"]
)
def test_invalid_image_raises_data_error(image):
    with pytest.raises(lcdetect.DataError):
        lcdetect.Detector().detect(image)


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 2), (9, 9)])
def test_tiny_and_narrow_images_yield_no_detections(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    for name in SHIPPED_MODELS:
        assert len(lcdetect.Detector(name).detect(image)) == 0


def create_toy_model(**scan_options):
    return lcdetect.Model(
        create_random_cascade(np.random.default_rng(0), FeatureType.HAAR, (12, 12), [1, 1, 1]),
        scanning=ScanConfig(**scan_options),
    )


def test_raw_scores_rank_by_passed_stages_then_by_stage_sum():
    hits = ScanHits(np.zeros((7, 2)), np.array([3, 3, 2, 2, 1, 1, 0]), np.array([2, 0, -0.1, -50, -0.001, -3, -0.1]))
    assert (np.diff(compute_raw_scores(create_toy_model(), hits)) < 0).all()


@given(seeds)
def test_box_voting_matches_reference(seed):
    rng = np.random.default_rng(seed)
    boxes = np.hstack([rng.uniform(0, 150, (600, 2)), np.exp(rng.uniform(2, 4.5, (600, 1))) * (1, 1)])
    raw_scores, areas = rng.uniform(-1, 5, 600), boxes[:, 2] ** 2
    is_unassigned, expected = np.ones(600, bool), []
    for leader in np.argsort(-raw_scores):
        if is_unassigned[leader]:
            is_member = is_unassigned & (compute_iou_matrix(boxes[[leader]], boxes)[0] >= 0.35)
            min_areas, max_areas = np.minimum(areas, areas[leader]), np.maximum(areas, areas[leader])
            is_nested = (
                (max_areas / min_areas > 1.8)
                & (max_areas / min_areas < 9)
                & (compute_intersection_matrix(boxes[[leader]], boxes)[0] >= 0.7 * min_areas)
            )
            is_unassigned &= ~is_member & ~is_nested
            box = np.average(boxes[is_member], axis=0, weights=np.exp(raw_scores[is_member] / 2))
            expected.append([*box, np.sort([-1] * 4 + list(raw_scores[is_member]))[-4:].mean()])
    actual = merge_windows(create_toy_model(optional_stages=1), boxes, raw_scores, vote_count=4)
    assert np.allclose(np.column_stack(actual), expected)


def test_window_mask_is_sampled_at_box_centers():
    model, image = create_toy_model(min_dense_scale=2.0), ImageContext(np.zeros((70, 90), np.uint8))
    mask = np.random.default_rng(0).integers(0, 2, (11, 13), np.uint8)
    for level in build_pyramid(model, image, BoxSizeRange()):
        left, top, columns, rows = level.grid
        corners = np.indices((rows, columns))[::-1].reshape(2, -1).T * level.stride + (left, top)
        centers = compute_centers(compute_image_boxes(model, image, np.array(level.size), corners))
        x, y = (centers * (13 / 90, 11 / 70) + 1e-9).astype(int).T
        assert np.array_equal(compute_window_mask(model, level, mask).ravel(), mask[y, x])


def test_cli_imports_no_numeric_libraries_and_detector_imports_no_training_modules():
    code = (
        "import sys, lcdetect.cli.main, lcdetect.cli.detect; assert not {'numba', 'numpy', 'cv2'} & set(sys.modules);"
        "lcdetect.Detector(); assert not [name for name in sys.modules if name.startswith('lcdetect.training')]"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_demo_and_inspect_commands_print_results_and_draw_features(run_cli, tmp_path):
    _, *rows = map(str.split, run_cli("demo", "--out", tmp_path / "demo.png").stdout.splitlines())
    assert rows == [["object-centered", *"1100"], ["local-context", *"1111"], ["small-face", *"1111"]]
    for name in SHIPPED_MODELS:
        result = run_cli("inspect", name, "--draw", tmp_path / "features.png")
        assert "held-out hits" in result.stdout
        assert cv2.imread(str(tmp_path / "features.png")).std() > 20
