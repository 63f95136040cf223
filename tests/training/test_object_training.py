"""The default trainer on synthetic objects: small datasets, multiple classes, and its reports."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from strategies import seeds
from synthetic_data import create_cluttered_image, create_sign_image, draw_sign, load_astronaut, write_images

import lcdetect
from lcdetect.core.boxes import compute_iou_matrix
from lcdetect.training.boosting.losses import HuberLoss
from lcdetect.training.data.random_shapes import draw_random_shapes
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.features.pairs import allocate_pixel_table
from lcdetect.training.refiner.linear import fit_linear_template
from lcdetect.training.settings import create_settings
from lcdetect.training.stages.checkpoint import read_checkpoint


def write_two_class_dataset(directory, image_count, seed):
    """Write images with one sign and one smaller green cross each, and return the path of the labels."""
    rng = np.random.default_rng(seed)
    rows = ["image,x,y,w,h,class"]
    images = []
    for index in range(image_count):
        gray = create_cluttered_image(rng, 240, 160)
        sign_size = int(rng.integers(60, 80))
        radius = int(rng.integers(13, 18))
        box = [int(rng.integers(40)), int(rng.integers(80)), sign_size, sign_size]
        draw_sign(gray, box, rng)
        images.append(cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR))
        x, y = int(rng.integers(150, 220)), int(rng.integers(20, 140))
        cv2.drawMarker(images[-1], (x, y), (30, 90, 20), cv2.MARKER_CROSS, 2 * radius - 6, 7)
        rows += [
            f"{index}.png,{','.join(map(str, box))},Sign",
            f"{index}.png,{x - radius},{y - radius},{2 * radius},{2 * radius},=cross",
        ]
    (write_images(directory, images) / "labels.csv").write_text("\n".join(rows))
    return directory / "labels.csv"


class TrainingRun(NamedTuple):
    model_path: Path
    test_labels: Path
    stderr: str


@pytest.fixture(scope="module")
def two_class_run(run_cli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("shapes")
    labels = write_two_class_dataset(directory / "train", 20, 0)
    (directory / "quick.toml").write_text("look_views = 10\nlook_trees = 120")
    args = ["--window=object", "--class=sign", "--class==cross", "--recipe", directory / "quick.toml"]
    result = run_cli("train", "--positives", labels, *args, "--out", directory / "m")
    assert result.exit_code == 0, result.stderr
    return TrainingRun(directory / "m", write_two_class_dataset(directory / "test", 12, 1), result.stderr)


def test_two_classes_get_separate_size_ranges_and_metrics(two_class_run):
    model_path, test_labels, stderr = two_class_run
    assert "training report, on held-out images" in stderr
    assert "sign: AP" in stderr
    assert "false positive rate 1.000" not in stderr
    assert re.search(r"AP [.\d]+ \(likely 0\.[0-6]", stderr)
    assert "synthetic negative images get a false positive" in stderr
    cross, sign = lcdetect.load_model(model_path).objects.classes
    assert 15 < cross.min_size < 26
    assert 34 < cross.max_size < sign.min_size + 25
    assert 40 < sign.min_size < 60
    assert 79 < sign.max_size < 150
    table = lcdetect.evaluate(test_labels, model_path).table
    assert [row["model"] for row in table] == ["m: =cross", "m: sign"]
    assert min(row["AP"] for row in table) > 0.9
    assert [row["model"] for row in lcdetect.evaluate(test_labels, model_path, classes=["sign"]).table] == ["m: sign"]


def test_every_output_format_includes_the_class(run_cli, two_class_run, tmp_path):
    model_path, test_labels, _ = two_class_run
    args = ["detect", test_labels.parent, "--model", model_path]
    for name in ("a.csv", "a.jsonl", "a.json") * 2:
        assert "objects in 12 frames" in run_cli(*args, "--out", tmp_path / name, "--crops", tmp_path / "crops").stderr
    rows = pd.read_csv(tmp_path / "a.csv")
    assert list(rows)[-2:] == ["score", "class"]
    assert set(rows["class"]) == {"sign", "'=cross"}
    is_sign = list(rows["class"] == "sign")
    assert list(pd.read_json(tmp_path / "a.jsonl", lines=True)["class"] == "sign") == is_sign
    assert [row["category_id"] == 2 for row in json.loads((tmp_path / "a.json").read_text())] == is_sign
    assert len(list((tmp_path / "crops").glob("*.sign.png"))) == sum(is_sign)
    table = lcdetect.evaluate(test_labels, predictions=tmp_path / "a.csv", classes=["sign", "=cross"]).table
    assert len(table) == 2
    assert min(row["AP"] for row in table) > 0.8
    assert run_cli(*args, "--format", "mot").exit_code == 2
    assert "--features haar" in run_cli("export", model_path, tmp_path / "x.xml").stderr


def test_false_positives_on_unrelated_images_are_rare_and_max_face_extends_the_size_range(two_class_run):
    detector = lcdetect.Detector(two_class_run.model_path)
    assert sum(len(detector.detect(draw_random_shapes(7, index))) > 0 for index in range(120)) <= 9
    upscaled = cv2.resize(cv2.imread(str(two_class_run.test_labels.with_name("0.png"))), None, fx=4, fy=4)
    assert (detector.detect(upscaled, max_face=400).of_class("sign").boxes[:, 2] > 200).any()
    assert not (detector.detect(upscaled).boxes[:, 2] > 200).any()


def test_four_images_train_a_model_whose_report_is_marked_optimistic(sign_dataset, capsys, few_synthetic_negatives):
    model = lcdetect.train(lcdetect.read_labels(sign_dataset.train)[:4], window="object")
    assert lcdetect.evaluate(sign_dataset.test, model).table[0]["AP"] > 0.9
    assert "optimistic" in capsys.readouterr().err


@pytest.fixture(scope="module")
def sign_crops():
    rng = np.random.default_rng(7)
    scenes = (create_sign_image(rng) for _ in range(60))
    return [image[y : y + h, x : x + w] for image, boxes in scenes for x, y, w, h in boxes]


def test_model_trained_on_crops_has_refiners_and_detects_any_size(sign_dataset, sign_crops, few_synthetic_negatives):
    options = {"copies": 4, "stage_negatives": 2000, "look_views": 4, "progress": False}
    model = lcdetect.train(sign_crops, sign_dataset.backgrounds, window="object", **options)
    assert model.second_look
    assert lcdetect.evaluate(sign_dataset.test, model).table[0]["AP"] > 0.9
    image, boxes = create_sign_image(np.random.default_rng(0))
    detections = lcdetect.Detector(model).detect(cv2.resize(image, None, fx=6, fy=6))
    assert (compute_iou_matrix(6.0 * np.array(boxes), detections.boxes).max(axis=1) > 0.6).all()


def test_crops_without_head_and_shoulders_cause_a_warning(sign_dataset, sign_crops):
    assert "crops do not look like head" in lcdetect.check_data(sign_crops[:12], sign_dataset.backgrounds, copies=1)
    head_crops = [load_astronaut()[22 + offset : 122 + offset, 62:162] for offset in range(6)]
    assert "warning" not in lcdetect.check_data(head_crops, sign_dataset.backgrounds, copies=1)


def test_class_all_and_one_class_select_every_class(run_cli, two_class_run):
    args = ["train", "--positives", two_class_run.test_labels, "--window", "object", "--check"]
    assert "or --class all" in run_cli(*args).stderr
    for option in ("--class=all", "--one-class"):
        assert "class =cross, sign; 24 labels" in run_cli(*args, option).stderr


def test_check_needs_no_output_and_warns_about_a_context_window_for_non_faces(run_cli, sign_dataset, tmp_path):
    result = run_cli("train", "--positives", sign_dataset.train, "--check")
    assert result.exit_code == 0
    assert "head and shoulders" in result.stderr
    assert "add --window object" in result.stderr
    write_images(tmp_path, [load_astronaut()])
    (tmp_path / "faces.csv").write_text("image,x,y,w,h\n0.png,89,34,46,52\n")
    assert run_cli("train", "--positives", tmp_path / "faces.csv", "--check").stderr.endswith("no problems\n")
    assert run_cli("train", "--positives", sign_dataset.train).exit_code == 2


@pytest.mark.parametrize("recipe", [{"pool": "basic"}, {"boosting": "logit"}, {"chain": True}])
def test_haar_only_settings_imply_haar_features(recipe):
    settings = create_settings(recipe)
    assert settings.features == "haar"
    assert not settings.second_look


def test_checkpoint_from_the_old_default_resumes_with_haar_features(sign_dataset, tmp_path, monkeypatch):
    options = {"window": "object", "copies": 2, "candidates": 64, "checkpoint": tmp_path / "state", "progress": False}
    lcdetect.train(sign_dataset.train, features="haar", stages=1, **options)
    with pytest.raises(lcdetect.DataError, match="started with"):
        lcdetect.train(sign_dataset.train, stages=2, **options)
    state = read_checkpoint(tmp_path / "state")
    with monkeypatch.context() as patch:  # Version 0.2.0 stored fit_to_data=None for a run started by 0.1.0.
        patch.setattr("lcdetect.core.sections.FORMAT_VERSION", 2)
        replace(state, settings=state.settings.replace(fit_to_data=None)).save(tmp_path / "state")
    for stages in (2, 3):
        assert lcdetect.train(sign_dataset.train, stages=stages, **options).cascade.is_classic


@settings(max_examples=10)
@given(seeds)
def test_linear_template_matches_ridge_regression(seed):
    rng = np.random.default_rng(seed)
    table = allocate_pixel_table(6, 90)
    gains = np.array([0, 1, 1, 0.5, 1, 1]) / 16
    table[1:, :90] = rng.integers(0, 128, (5, 90))
    targets = rng.normal(0, 1, 90)
    weights, bias = fit_linear_template(table, 90, gains, HuberLoss(targets, np.ones(90), np.inf), 20.0, (2, 8))
    centered = (table[:, :90].T - table[:, :90].mean(axis=1)) * gains
    expected = np.linalg.solve(centered.T @ centered + 20 * np.eye(6), centered.T @ targets)
    assert weights @ table[:, :90] + bias == pytest.approx(centered @ expected + targets.mean(), abs=1e-3)


def test_elongated_object_on_a_plain_background_is_detected(few_synthetic_negatives):
    rng = np.random.default_rng(0)
    images = []
    for _ in range(4):
        page = cv2.GaussianBlur(rng.integers(150, 255, (70, 200), np.uint8), (0, 0), 2)
        x, y = int(rng.integers(10, 60)), int(rng.integers(10, 50))
        cv2.rectangle(page, (x, y), (x + 129, y + 9), 0)
        cv2.putText(page, "ITEM 0123456789 ABCD", (x + 3, y + 8), 0, 0.3, 0)
        images.append(TrainingImage(page, np.array([[x, y, 130, 10.0]]), np.zeros(1, bool), is_labeled=True))
    model = lcdetect.train(images[:3], window="object", look_views=12, stage_negatives=2000, progress=False)
    assert model.history["stages"][0]["false_alarm_rate"] < 0.9
    assert compute_iou_matrix(lcdetect.Detector(model).detect(images[3].source).boxes[:1], images[3].boxes).max() > 0.6


def create_arrow_images(image_count, seed):
    """Create images with a labeled left-pointing arrow and an unlabeled right-pointing arrow."""
    rng = np.random.default_rng(seed)
    images = []
    for _ in range(image_count):
        pixels = create_cluttered_image(rng, 200, 100)
        for x_offset, direction in [(0, -1), (100, 1)] if rng.random() < 0.5 else [(100, -1), (0, 1)]:
            x, y = x_offset + int(rng.integers(30, 70)), int(rng.integers(30, 70))
            cv2.circle(pixels, (x, y), 21, 40, -1)
            cv2.arrowedLine(pixels, (x - 14 * direction, y), (x + 14 * direction, y), 230, 4, tipLength=0.5)
            if direction < 0:
                boxes = np.array([[x - 21, y - 21, 42.0, 42.0]])
        images.append(TrainingImage(pixels, boxes, np.zeros(1, bool), is_labeled=True))
    return images


def test_mirror_image_of_an_asymmetric_object_is_not_detected(two_class_run, few_synthetic_negatives):
    model = lcdetect.train(create_arrow_images(12, 0), window="object", progress=False)
    assert not model.settings["mirror"]
    assert lcdetect.load_model(two_class_run.model_path).settings["mirror"]
    for image in create_arrow_images(8, 1):
        detections = lcdetect.Detector(model).detect(image.source)
        assert detections.boxes == pytest.approx(image.boxes, abs=5)
