"""Matching rules, recall, average precision, and the outputs of `lcdetect eval`."""

import csv
import json
import os
import re
import shutil
import subprocess

import cv2
import numpy as np
import pytest
from hypothesis import given
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.io import savemat
from strategies import scored_boxes
from synthetic_data import load_astronaut

from lcdetect.evaluation.bootstrap import bootstrap_recall
from lcdetect.evaluation.curves import compute_curve
from lcdetect.evaluation.matching import FALSE_POSITIVE, IGNORED, match_detections
from lcdetect.evaluation.rules import BODY_RULE, FACE_RULE, OVERLAP_RULE, POINT_RULE


def match_lists(boxes, scores, labels, ignore=None, rule=FACE_RULE):
    """Call `match_detections` with lists instead of arrays."""
    boxes, labels = (np.array(rows, float).reshape(-1, 4) for rows in (boxes, labels))
    return match_detections(
        boxes, np.array(scores, float), labels, np.array(ignore or [False] * len(labels), bool), rule
    )


def test_face_rule_assigns_nearest_unmatched_label_by_descending_score():
    labels, ignore = [[0, 0, 20, 20], [8, 0, 20, 20], [100, 0, 20, 20]], [False, False, True]
    boxes = [
        [6, 0, 20, 20],
        [7, 0, 20, 20],
        [7, 0, 20, 20],
        [100, 0, 20, 20],
        [101, 0, 20, 20],
        [89, -11, 42, 42],
        [111, 0, 20, 20],
    ]
    label_indices = match_lists(boxes, range(7, 0, -1), labels, ignore).label_indices
    assert label_indices.tolist() == [1, 0, FALSE_POSITIVE, IGNORED, IGNORED, FALSE_POSITIVE, FALSE_POSITIVE]


def test_body_rule_requires_head_sized_box_at_top_of_body():
    body = [[100, 100, 30, 96]]  # The vertical axis is at x = 115, and a head center may be 16 px from it.
    accepted = [(115, 108, 10), (130.9, 108, 10), (115, 94.1, 10), (115, 123.9, 10), (115, 108, 5.4), (115, 108, 23.9)]
    rejected = [(131.1, 108, 10), (115, 93.9, 10), (115, 124.1, 10), (115, 108, 5.3), (115, 108, 24.1)]
    for x, y, size in accepted + rejected:
        (label_index,) = match_lists([x - size / 2, y - size / 2, size, size], [1], body, rule=BODY_RULE).label_indices
        assert label_index == (0 if (x, y, size) in accepted else FALSE_POSITIVE)


def test_point_rule_radius_is_three_quarters_of_detection_size():
    point = [[49.5, 49.5, 1, 1]]
    assert match_lists([[40, 54.9, 20, 20]], [1], point, rule=POINT_RULE).label_indices.tolist() == [0]
    assert match_lists([[40, 55.1, 20, 20]], [1], point, rule=POINT_RULE).label_indices.tolist() == [FALSE_POSITIVE]


@pytest.mark.parametrize("rule", [FACE_RULE, BODY_RULE, POINT_RULE, OVERLAP_RULE], ids=lambda rule: rule.name)
@given(scored_boxes(max_count=60), scored_boxes(max_count=60))
def test_matching_equals_brute_force(rule, detections, ground_truth):
    labels, ignore = ground_truth[0], ground_truth[1] < 0.2
    frame = match_detections(*detections, labels, ignore, rule)
    is_available = ~ignore
    for box, label_index in zip(frame.boxes, frame.label_indices, strict=True):
        similarities = rule.compute_similarity(np.tile(box, (len(labels), 1)), labels)
        if np.isfinite(similarities[is_available]).any():
            assert label_index == np.where(is_available, similarities, -np.inf).argmax()
            is_available[label_index] = False
        else:
            assert label_index == (IGNORED if np.isfinite(similarities[ignore]).any() else FALSE_POSITIVE)


def test_eval_rejects_rule_that_is_incompatible_with_labels(run_cli, tmp_path):
    for name, text in {
        "bodies": "image,x,y,w,h\na.png,100,100,30,96\n",
        "faces": "image,x,y,w,h\na.png,110,102,10,12\n",
        "points": "image,x,y\na.png,116,109\n",
        "face_predictions": "image,x,y,w,h,score\na.png,110,102,10,12,0.9\n",
        "body_predictions": "image,x,y,w,h,score\na.png,101,101,30,96,0.9\n",
    }.items():
        (tmp_path / f"{name}.csv").write_text(text)

    def run_eval(labels, *flags, predictions="face_predictions"):
        return run_cli(
            "eval", "--truth", tmp_path / f"{labels}.csv", "--predictions", tmp_path / f"{predictions}.csv", *flags
        )

    for result in (
        run_eval("bodies", "--match", "body"),
        run_eval("points"),
        run_eval("faces"),
        run_eval("bodies", predictions="body_predictions"),
    ):
        assert result.stdout.split()[-4:] == ["100.0", "100.0", "100.0", "1.000"]
    for result, expected_hint in [
        (run_eval("bodies"), "--match body"),
        (run_eval("points", "--match", "face"), "--match point"),
    ]:
        assert result.exit_code == 2
        assert expected_hint in result.stderr
        assert not result.stdout
    explicit_rule_result = run_eval("faces", "--match", "body")
    assert explicit_rule_result.exit_code == 0
    assert "--match face" in explicit_rule_result.stderr


def test_score_ties_rank_false_positives_first_and_empty_frames_count():
    frame = match_lists([[0, 0, 9, 9], [50, 0, 9, 9], [90, 0, 9, 9]], [0.5] * 3, [[0, 0, 9, 9]])
    assert compute_curve([frame]).recall_at(np.array([1, 2])).tolist() == [0, 1]
    assert compute_curve([frame, match_lists([], [], [])]).recall_at(1) == 1


def test_bootstrap_interval_approximates_binomial_interval():
    frames = [match_lists([[0, 0, 9, 9]] * (index % 2), [1] * (index % 2), [[0, 0, 9, 9]]) for index in range(100)]
    interval = bootstrap_recall(frames, np.arange(len(frames)), np.array([1.0]))
    assert interval.ravel() == pytest.approx([0.4, 0.6], abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_average_precision_agrees_with_pycocotools(seed):
    rng, frames, annotations, results = np.random.default_rng(seed), [], [], []
    for image_id in range(10):
        labels = np.hstack([rng.uniform(0, 200, (20, 2)), rng.uniform(15, 40, (20, 2))])
        boxes, scores = abs(labels[rng.integers(20, size=40)] + rng.normal(0, 3, (40, 4))), rng.random(40)
        frames.append(match_lists(boxes, scores, labels, rule=OVERLAP_RULE))
        fields = {"image_id": image_id, "category_id": 1, "area": 1, "iscrowd": 0}
        annotations += [
            fields | {"bbox": box, "id": 1 + 20 * image_id + index} for index, box in enumerate(labels.tolist())
        ]
        results += [fields | {"bbox": box, "score": score} for box, score in zip(boxes.tolist(), scores, strict=True)]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image_id} for image_id in range(10)],
        "annotations": annotations,
        "categories": [{"id": 1}],
    }
    coco.createIndex()
    reference = COCOeval(coco, coco.loadRes(results), "bbox")
    reference.params.iouThrs, reference.params.recThrs = np.array([0.5]), (np.arange(2000) + 0.5) / 2000
    reference.evaluate()
    reference.accumulate()
    expected = reference.eval["precision"][0, :, 0, 0, -1].mean()
    assert compute_curve(frames).compute_average_precision() == pytest.approx(expected, abs=1e-6)


def read_summary(report_directory):
    return list(csv.DictReader((report_directory / "summary.csv").read_text().splitlines()))


def test_wider_predictions_are_scored_by_subset_without_image_files(run_cli, tmp_path):
    def create_cell_array(*items):
        array = np.empty((len(items), 1), object)
        for index, item in enumerate(items):
            array[index, 0] = item
        return array

    flags = " 0 0 0 0 0 0\n"
    (tmp_path / "gt.txt").write_text(f"1--a/p.jpg\n3\n0 0 0 0{flags}0 0 40 40{flags}90 0 8 8{flags}")
    (tmp_path / "predictions/1--a").mkdir(parents=True)
    (tmp_path / "predictions/1--a/p.txt").write_text("p\n2\n1 1 40 40 0.9\n50 50 9 9 0.2\n")
    for name, rows in [("easy", [[2]]), ("hard", [[2], [3]])]:
        file_list = create_cell_array(create_cell_array("p"))
        gt_list = create_cell_array(create_cell_array(np.array(rows)))
        savemat(tmp_path / f"wider_{name}_val.mat", {"file_list": file_list, "gt_list": gt_list})
    inputs = ["--truth", tmp_path / "gt.txt", "--predictions", tmp_path / "predictions", "--subsets", tmp_path]
    result = run_cli("eval", *inputs, "--out", tmp_path / "out")
    assert result.exit_code == 0
    (row,) = read_summary(tmp_path / "out")
    assert row["AP"] == "0.500"
    assert row["AP easy"] == "1.000"
    assert row["AP hard"] == "0.500"


@pytest.fixture(scope="module")
def report_directory(run_cli, tmp_path_factory):
    """A report on a model at two scales and on its CSV output, with file names that need escaping."""
    directory, image_name = tmp_path_factory.mktemp("report"), "<img src=x onerror=document.title=1>.png"
    predictions_path = directory / "=$_csv$.csv"
    cv2.imwrite(str(directory / image_name), load_astronaut())
    cv2.imwrite(str(directory / "unlisted.png"), load_astronaut()[120:])
    (directory / "truth.csv").write_text(f"image,x,y,w,h\n{image_name},89,34,46,52\n{image_name},200,200,20,20\n")
    assert run_cli("detect", directory, "--threshold", 0, "--out", predictions_path).exit_code == 0
    inputs = ["--truth", directory / "truth.csv", "--model", "small-face", "--predictions", predictions_path]
    result = run_cli("eval", *inputs, "--unlisted", "empty", "--scales", "1,0.25", "--out", directory / "out")
    assert "2 frames, 2 labels" in result.stderr
    return directory / "out"


def test_model_and_its_csv_output_have_equal_scores(report_directory):
    model_row, quarter_scale_row, csv_row = read_summary(report_directory)
    assert model_row["recall@5"] == csv_row["recall@5"] == "50.0"
    assert model_row["AP"] == csv_row["AP"] == "0.500"
    assert quarter_scale_row["scale"] == "0.25"
    assert quarter_scale_row["recall@1"] == "50.0"


def test_report_escapes_file_names_and_is_self_contained(report_directory):
    assert read_summary(report_directory)[-1]["model"] == "'=$_csv$.csv"
    page = (report_directory / "report.html").read_text()
    assert "<img src=x" not in page
    assert "&lt;img src=x" in page
    urls = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(urls) > 8
    assert all(url.startswith("data:") or (report_directory / url).is_file() for url in urls)


@pytest.mark.slow
def test_report_images_render_in_browser(report_directory, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    # The Content-Security-Policy forbids scripts, so a copy without it reports the widths of the decoded images.
    script = (
        "<script>onload = () => document.title = JSON.stringify([...document.images].map(i => i.naturalWidth))</script>"
    )
    (tmp_path / "page.html").write_text(
        (report_directory / "report.html").read_text().replace("Content-Security-Policy", "x") + script
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run"
    flags += " --disable-background-networking --disable-component-update --disable-sync"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        (tmp_path / "page.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    widths = json.loads(page.split("<title>")[1].split("</title>")[0])
    assert len(widths) > 8
    assert min(widths) >= 120
