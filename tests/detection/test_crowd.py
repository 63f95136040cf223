import cv2
import numpy as np
import onnx
import pytest
from hypothesis import given
from onnx import TensorProto, helper
from strategies import scored_boxes
from synthetic_data import load_astronaut

import lcdetect
from lcdetect import crowd
from lcdetect.core.box_index import build_box_index, find_intersecting_boxes
from lcdetect.core.boxes import compute_box_sizes, compute_intersection_matrix, compute_iou_matrix
from lcdetect.detection.crowd.counter import BUILT_IN_FACES, HeadCounter
from lcdetect.detection.crowd.gaussians import compute_sigmas
from lcdetect.detection.crowd.rescan import RescanCrowd

CROWD_FUNCTIONS = [
    crowd.nms,
    crowd.soft_nms,
    crowd.s3nms,
    lambda boxes, scores: crowd.refine(boxes, scores, np.ones((9, 9))),
]


def suppress_reference(boxes, scores, iou_limit, consistency_limit, score_limit):
    scores, remaining, kept_indices = scores.copy(), list(range(len(boxes))), []
    iou, areas = compute_iou_matrix(boxes, boxes), boxes[:, 2] * boxes[:, 3]
    consistency = compute_intersection_matrix(boxes, boxes) / np.minimum.outer(areas, areas)
    while remaining:
        kept_indices.append(best := max(remaining, key=scores.__getitem__))
        remaining.remove(best)
        is_suppressed = (iou[best] >= iou_limit) | (consistency[best] >= consistency_limit)
        for other in [index for index in remaining if is_suppressed[index]]:
            if scores[other] >= score_limit:
                scores[other] *= np.exp(-(iou[best, other] ** 2) / 0.5)
            else:
                remaining.remove(other)
    return boxes[kept_indices], scores[kept_indices]


@pytest.mark.parametrize(
    ("suppress", "limits"), [(crowd.nms, (0.3, 9, 9)), (crowd.soft_nms, (0, 9, 0)), (crowd.s3nms, (0.3, 0.9, 0.5))]
)
@given(scored_boxes(max_count=120))
def test_suppression_matches_reference(suppress, limits, boxes_and_scores):
    boxes, scores = suppress(*boxes_and_scores)
    expected_boxes, expected_scores = suppress_reference(*boxes_and_scores, *limits)
    assert np.array_equal(boxes, expected_boxes)
    assert np.allclose(scores, expected_scores)


@given(scored_boxes())
def test_box_index_finds_all_intersections_despite_extreme_boxes(boxes_and_scores):
    boxes = np.vstack([boxes_and_scores[0], [1e9, 1e9, 1e-3, 1e-3], [-1e6, -1e6, 1e7, 1e7]])
    index = build_box_index(boxes)
    neighbors = np.empty(len(boxes), np.int64)
    areas = compute_intersection_matrix(boxes, boxes)
    for box in range(len(boxes)):
        neighbor_count = find_intersecting_boxes(index, box, np.inf, np.zeros(len(boxes), bool), neighbors)
        assert {box, *neighbors[:neighbor_count]} == set(np.flatnonzero(areas[box]))


@pytest.mark.parametrize("function", CROWD_FUNCTIONS)
def test_empty_input_returns_empty_arrays_and_invalid_input_raises(function):
    assert [array.shape for array in function([], [])] == [(0, 4), (0,)]
    for boxes, scores, message in [
        ([[0, 0, 0, 5]], [0.5], "zero or negative size"),
        ([[0, np.nan, 5, 5]], [0.5], "NaN"),
        ([[0, 0, 5, 5]], [1.5], "not a number in 0..1"),
        ([[0, 0, 5, 5]], [np.nan], "not a number in 0..1"),
        ([[0, 0, 5, 5]], [0.1, 0.2], "1 boxes but 2 scores"),
        ([[0, 0, 5]], [0.5], "shape"),
        ([[0, 0, 1e300, 1e300]], [0.5], "too large"),
    ]:
        with pytest.raises(lcdetect.DataError, match=message):
            function(boxes, scores)


def test_prior_boosts_only_boxes_of_matching_size_in_dense_regions():
    faces = np.array([[x, y, 10, 10] for x in range(0, 100, 14) for y in range(0, 100, 14)], float)
    weak_boxes = [[40, 40, 10.3, 10.3], [40, 40, 20, 20], [900, 900, 10, 10]]
    boxes = np.vstack([weak_boxes, faces, [[920, 900, 10, 10]]])
    scores = np.r_[[0.3] * 3, np.linspace(0.5, 1, 64), 0.8]
    _, new_scores = crowd.cooccurrence(boxes, scores, crowd.density_from_boxes(boxes[3:], (999, 999)), (999, 999))
    assert 0.45 < new_scores[0] <= 0.6
    assert new_scores[[1, 2, -1]].tolist() == [0.3, 0.3, 0.8]
    assert new_scores.max() <= 1
    assert new_scores[-2] > new_scores[10] > 0.8
    assert np.array_equal(crowd.cooccurrence(boxes[:9], scores[:9], np.zeros((9, 9)), (500, 500))[1], scores[:9])


def test_ground_truth_density_sums_to_box_count_and_sigmas_adapt_to_spacing():
    boxes = np.array([[0, 0, 20, 20], [30, 0, 20, 20], [0, 30, 20, 20], [30, 30, 20, 20], [290, 190, 20, 20]], float)
    assert crowd.density_from_boxes(boxes, (301, 203)).sum() == pytest.approx(5)
    assert compute_sigmas(boxes) == pytest.approx([0.1 * (60 + 30 * 2**0.5)] * 4 + [20])


def test_built_in_estimator_distinguishes_crowd_from_empty_image():
    estimate_density = crowd.density_source()
    head = load_astronaut(64)[2:30, 16:40]
    assert 50 < estimate_density(np.tile(head, (10, 12, 1))).sum() < 240
    assert estimate_density(np.full((280, 288), 128, np.uint8)).sum() < 2


@pytest.mark.parametrize("score", [0.1, 0.3, 0.6])
def test_low_confidence_boxes_count_in_dense_crowd_and_faces_are_fewer_than_heads(monkeypatch, score):
    boxes = np.array([(10 * column, 10 * row, 6, 7) for column in range(40) for row in range(30)], float)
    monkeypatch.setattr(HeadCounter, "detect_heads", lambda *_: lcdetect.Detections(boxes, np.full(len(boxes), score)))
    image = np.zeros((300, 400), np.uint8)
    head_count, face_count = (crowd.density_source(name)(image).sum() for name in (None, BUILT_IN_FACES))
    assert 0 < face_count < head_count
    assert score * len(boxes) / 2 < head_count < 3 * len(boxes)


@pytest.fixture
def network_path(tmp_path):
    """An ONNX graph that averages the normalized red channel over 8x8 cells."""
    weights = np.zeros((1, 3, 8, 8), np.float32)
    weights[0, 0] = 1 / 64
    graph = helper.make_graph(
        [helper.make_node("Conv", ["in", "w"], ["out"], kernel_shape=[8, 8], strides=[8, 8])],
        "density",
        [helper.make_tensor_value_info("in", TensorProto.FLOAT, [1, 3, "h", "w"])],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, [1, 1, "rows", "columns"])],
        [onnx.numpy_helper.from_array(weights, "w")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def test_network_and_saved_map_give_same_count_and_corrupt_files_are_rejected(run_cli, network_path, tmp_path):
    image_path, map_path = tmp_path / "red.png", tmp_path / "m.npy"
    cv2.imwrite(str(image_path), np.full((64, 80, 3), (0, 0, 255), np.uint8))
    result = run_cli("density", image_path, "--density", network_path, "--out", map_path, "--draw", tmp_path / "m.png")
    assert float(result.stdout) == pytest.approx(80 * (1 - 0.485) / 0.229, abs=0.1)
    assert (tmp_path / "m.png").exists()
    assert run_cli("density", image_path, "--density", map_path).stdout == result.stdout
    network_path.write_bytes(b"not a graph")
    np.save(map_path, np.array([print], object))
    for path in (network_path, map_path):
        result = run_cli("density", image_path, "--density", path)
        assert result.exit_code == 1
        assert path.name in result.stderr


def test_crowd_option_preserves_isolated_face(run_cli, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), load_astronaut())
    default_row, crowd_row = (
        run_cli("detect", tmp_path, *flags).stdout.splitlines()[1].split(",") for flags in ([], ["--crowd"])
    )
    assert default_row[:6] == crowd_row[:6]
    assert float(crowd_row[6]) > 0.9


def test_refine_output_format_matches_input_format(run_cli, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), load_astronaut())
    csv_path = tmp_path / "raw.csv"
    csv_path.write_text("image;x;y;w;h;score\na.png;0;0;20;20;0,8\na.png;0;0;20;10;0,6\na.png;1;1;4;4;0,4\n")
    assert run_cli("refine", csv_path).stdout.splitlines()[1:] == [
        "a.png,0,0.0,0.0,20.0,20.0,0.8",
        f"a.png,0,0.0,0.0,20.0,10.0,{0.6 * np.exp(-0.5):.7g}",
    ]
    (tmp_path / "raw/event").mkdir(parents=True)
    (tmp_path / "raw/event/a.txt").write_text("a\n2\n0 0 20 20 0.8\n0 0 20 10 0.6\n")
    result = run_cli("refine", tmp_path / "raw", "--frames", tmp_path, "--merge", "nms", "--out", tmp_path / "new")
    assert result.exit_code == 0
    assert (tmp_path / "new/event/a.txt").read_text() == "a\n1\n0.00 0.00 20.00 20.00 0.8\n"
    assert run_cli("refine", csv_path, "--out", csv_path).exit_code == 2
    csv_path.write_text("image,x,y,w,h,score\na.png,0,0,20,20,7\n")
    assert "raw.csv:2: the score 7 is not in 0..1" in run_cli("refine", csv_path).stderr


def test_only_dense_crowds_are_rescanned_by_default():
    pipeline = lcdetect.Detector().build_pipeline()

    def is_rescanned(image):
        single_scan = pipeline.exclude_steps(RescanCrowd).run(image)
        return not np.array_equal(pipeline.run(image).boxes, single_scan.boxes)

    crowd_image = np.tile(load_astronaut(50), (10, 10, 1))
    assert is_rescanned(crowd_image)
    assert 100 <= len(lcdetect.Detector().detect(crowd_image, 0.5)) <= 110
    assert not is_rescanned(crowd_image[:250])
    assert not is_rescanned(np.pad(crowd_image, [(0, 1500), (0, 1500), (0, 0)]))


def test_crowd_option_rescans_only_crowds_of_small_heads():
    default_detector, crowd_detector = lcdetect.Detector(), lcdetect.Detector(crowd=True)
    crowd_image, single_face = np.tile(load_astronaut(50), (5, 6, 1)), load_astronaut()
    before, after = default_detector.detect(crowd_image, 0.5), crowd_detector.detect(crowd_image, 0.5)
    assert 30 <= len(after) <= 33
    assert compute_box_sizes(after.boxes[:30]).std() < compute_box_sizes(before.boxes[:30]).std()
    assert np.array_equal(default_detector.detect(single_face).boxes, crowd_detector.detect(single_face).boxes)
    assert 30 <= crowd.density_source()(crowd_image).sum() <= 50  # Small heads also represent occluded ones.
    assert crowd.density_source()(single_face).sum() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("prior_option", ["--prior", "--no-prior"])
def test_refine_preserves_classes_and_suppresses_within_each(run_cli, tmp_path, prior_option):
    cv2.imwrite(str(tmp_path / "a.png"), load_astronaut())
    rows = [
        "50.0,50.0,40.0,40.0,0.9,head",
        "52.0,50.0,40.0,40.0,0.8,Helmet",
        "9.0,9.0,9.0,9.0,0.4,",
        "51,50,40,40,0.3,head",
    ]
    (tmp_path / "raw.csv").write_text("image,frame,x,y,w,h,score,class\n" + "".join(f"a.png,0,{row}\n" for row in rows))
    result = run_cli("refine", tmp_path / "raw.csv", prior_option, "--merge", "nms")
    assert result.stdout.splitlines() == ["image,frame,x,y,w,h,score,class", *(f"a.png,0,{row}" for row in rows[:3])]
