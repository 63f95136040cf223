"""From a directory of crops to the paper's comparison: recipes, the baseline's name, figures and the report."""

import cv2
import numpy as np
import pytest
from synthetic_data import create_cluttered_image, load_gray_astronaut, write_images, write_sign_dataset

import lcdetect
from lcdetect.io.vec import write_vec
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.recipes import RECIPES, load_recipe
from lcdetect.training.training_report import create_training_report

SMALL_RECIPE = 'features = "haar"\nstages = 2\ncandidates = 32\ncopies = 1\nstage_negatives = 200\n'


@pytest.fixture
def crops():
    """48x48 crops whose face region is bright on the left and dark on the right, in random surroundings."""
    rng = np.random.default_rng(0)
    samples = np.array([create_cluttered_image(rng, 48, 48) for _ in range(40)])
    samples[:, 4:30, 12:24] = 230
    samples[:, 4:30, 24:36] = 20
    return samples


@pytest.fixture
def experiment_arguments(tmp_path, sign_dataset):
    (tmp_path / "recipe.toml").write_text(SMALL_RECIPE + "mirror = false\n")
    return [
        *("experiment", "--negatives", sign_dataset.backgrounds, "--recipe", tmp_path / "recipe.toml"),
        *("--truth", write_sign_dataset(tmp_path / "truth", 2, 0), "--scales", 1, "--threads", 1),
        *("--out", tmp_path / "report"),
    ]


@pytest.mark.parametrize("source_type", ["directory", "vec"])
def test_experiment_trains_object_centered_model_on_the_face_of_each_crop(
    run_cli, tmp_path, crops, experiment_arguments, source_type
):
    write_vec(tmp_path / "crops.vec", crops)
    positives = tmp_path / "crops.vec" if source_type == "vec" else write_images(tmp_path / "crops", crops)
    assert run_cli(*experiment_arguments, "--positives", positives).exit_code == 0
    faces = lcdetect.load_model(tmp_path / "report/object-centered.lcd").prototypes
    assert faces[:, :, :12].min() == 230
    assert faces[:, :, 12:].max() == 20
    assert lcdetect.load_model(tmp_path / "report/local-context.lcd").prototypes[:, :, :4].min() < 200
    assert (tmp_path / "report/local-context-features.png").exists()
    assert (tmp_path / "report/object-centered-features.png").exists()
    assert not list(tmp_path.glob("report/*.checkpoint"))


def test_experiment_reports_faces_that_are_upscaled(run_cli, tmp_path, crops, experiment_arguments):
    write_vec(tmp_path / "crops.vec", crops[:, ::2, ::2])
    run_cli(*experiment_arguments, "--positives", tmp_path / "crops.vec")
    assert "40 windows are cut from crops at under 19.2 px" in (tmp_path / "report/report.html").read_text()


def test_experiment_rejects_invalid_size_range_before_training(run_cli, tmp_path, crops, experiment_arguments):
    positives = write_images(tmp_path / "crops", crops)
    result = run_cli(*experiment_arguments, "--positives", positives, "--min-face", 40, "--max-face", 20)
    assert result.exit_code == 2
    assert not list(tmp_path.glob("report/*.lcd"))


def test_experiment_min_face_removes_the_warning_that_advises_it(run_cli, tmp_path):
    arguments = ["experiment", "--truth", write_sign_dataset(tmp_path, 2, 0), "--scales", 0.35]
    assert "--min-face upscales" in run_cli(*arguments).stderr
    result = run_cli(*arguments, "--min-face", 9)
    assert result.exit_code == 0
    assert "--min-face upscales" not in result.stderr


@pytest.mark.parametrize("name", RECIPES)
def test_train_accepts_named_recipe(run_cli, sign_dataset, name):
    result = run_cli("train", "--positives", sign_dataset.test, "--window", "object", "--recipe", name, "--check")
    assert "no problems" in result.stderr


def test_recipe_name_has_priority_over_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "paper").write_text("stages = 3\n")
    assert load_recipe("paper") == RECIPES["paper"]
    assert load_recipe("./paper") == {"stages": 3}


def test_unknown_recipe_error_lists_the_names():
    with pytest.raises(lcdetect.DataError, match=r"papr: no such file.*paper, shipped"):
        load_recipe("papr")


def test_lienhart_names_opencv_frontal_cascade():
    image = load_gray_astronaut()
    expected = lcdetect.Detector(cv2.data.haarcascades + "haarcascade_frontalface_default.xml").detect(image)
    assert len(expected)
    assert np.array_equal(lcdetect.Detector("lienhart").detect(image).boxes, expected.boxes)


@pytest.mark.parametrize(("suffix", "signature"), [("pdf", b"%PDF"), ("SVG", b"<svg"), ("png", b"PNG")])
def test_inspect_draws_in_the_format_of_the_suffix(run_cli, tmp_path, suffix, signature):
    path = tmp_path / f"features.{suffix}"
    assert run_cli("inspect", "lienhart", "--draw", path).exit_code == 0
    assert signature in path.read_bytes()[:400]


def test_inspect_does_not_replace_a_foreign_pdf(run_cli, tmp_path):
    (tmp_path / "paper.pdf").write_text("%PDF")
    assert run_cli("inspect", "lienhart", "--draw", tmp_path / "paper.pdf").exit_code == 2
    assert (tmp_path / "paper.pdf").read_text() == "%PDF"


@pytest.mark.parametrize(("max_trees", "is_missed"), [(1, True), (200, False)])
def test_stages_that_miss_false_alarm_rate_are_named(sign_dataset, capsys, max_trees, is_missed):
    settings = {"features": "haar", "window": "object", "stages": 1, "candidates": 32, "copies": 1}
    lcdetect.train(sign_dataset.test, max_trees=max_trees, false_alarm_rate=0.002, threads=1, **settings)
    log, report = capsys.readouterr().err.split("training report")
    assert ("reached max_trees and missed false_alarm_rate=0.002" in log) == is_missed
    assert ("missed false_alarm_rate=0.002: stage 0 (" in report) == is_missed


def create_report_without_detections(label_count, label_size, are_composites=False):
    boxes = np.tile([5.0, 5, label_size, label_size], (label_count, 1))
    image = TrainingImage(np.zeros((64, 64), np.uint8), boxes, np.zeros(label_count, bool), is_labeled=True)
    model = lcdetect.load_model("lienhart")
    return "\n".join(create_training_report(model, [image], "images", not are_composites, None, are_composites))


def test_report_does_not_judge_a_model_on_composites():
    report = create_report_without_detections(50, 30, are_composites=True)
    assert "AP is below" not in report
    assert "Accuracy on real images was not measured" in report


def test_report_states_low_ap_only_if_its_interval_is_low():
    assert "AP is below" not in create_report_without_detections(1, 30)
    assert "Recall is low at every threshold" in create_report_without_detections(50, 30)


def test_report_attributes_low_ap_to_undersized_labels():
    assert "100% of the labels are below the scan's minimum size" in create_report_without_detections(50, 10)
