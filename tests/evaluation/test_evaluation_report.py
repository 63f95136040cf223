"""The contents of a report: plots, bootstrap intervals, mean AP and count errors."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from synthetic_data import load_astronaut

import lcdetect
from lcdetect import LabelledImage
from lcdetect.evaluation.bootstrap import assign_bootstrap_blocks, bootstrap_recall
from lcdetect.evaluation.matching import match_detections

BOX = np.array([[0.0, 0, 9, 9]])


@pytest.fixture
def labels_path(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), load_astronaut())
    (tmp_path / "truth.csv").write_text("image,x,y,w,h\na.png,89,34,46,52\n")
    return tmp_path / "truth.csv"


def create_frame(is_detected):
    """Return a MatchedFrame with one label, and either one true positive or no detection."""
    return match_detections(BOX[: int(is_detected)], np.ones(int(is_detected)), BOX, np.zeros(1, bool))


def test_report_contains_vector_plots_intervals_names_and_command(run_cli, labels_path, tmp_path):
    output_directory = tmp_path / "out"
    arguments = ["eval", "--truth", labels_path, "--model", "object-centered", "--scales", "1,0.25"]
    arguments += ["--out", output_directory]
    for _ in range(2):  # The second run replaces the first report.
        result = run_cli(*arguments, "--name", "face <only>", "--log-axis")
        assert result.exit_code == 0
        assert "at scale 0.25: 100% of the labels are smaller than the 24 px" in result.stderr
    assert "at scale 1:" not in result.stderr
    assert (output_directory / "precision.pdf").read_bytes().startswith(b"%PDF")
    assert "12 px, at scale 0.25" in (output_directory / "roc.svg").read_text()
    summary = pd.read_csv(output_directory / "summary.csv")
    assert list(summary["model"]) == ["face <only>"] * 2
    assert {"AP low", "recall@5 high"} < set(summary)
    assert list(pd.read_csv(output_directory / "roc.csv"))[-2:] == ["recall_low", "recall_high"]
    page = (output_directory / "report.html").read_text()
    assert f"lcdetect {lcdetect.__version__}" in page
    assert "lcdetect eval --truth" in page
    assert "<only>" not in page
    assert run_cli(*arguments, "--name", "a", "--name", "b").exit_code == 2


def test_correlated_misses_give_wider_interval_for_video_than_for_still_images():
    frames = [create_frame(index // 100 % 2) for index in range(1000)]
    video_blocks = assign_bootstrap_blocks([LabelledImage(Path("v.avi"), index) for index in range(1000)])
    still_blocks = assign_bootstrap_blocks([LabelledImage(Path(f"{index}.jpg")) for index in range(1000)])
    assert video_blocks.max() == 9
    assert still_blocks.max() == 999
    assert np.ptp(bootstrap_recall(frames, still_blocks, np.ones(1))) < 0.1
    assert np.ptp(bootstrap_recall(frames, video_blocks, np.ones(1))) > 0.5


def test_mean_ap_includes_class_without_predictions(tmp_path):
    rows = ["a.png,0,0,9,9,cat", "a.png,20,0,9,9,dog", "a.png,40,0,9,9,dog", "a.png,60,0,9,9,owl"]
    (tmp_path / "truth.csv").write_text("\n".join(["image,x,y,w,h,class", *rows]))
    predictions_path = tmp_path / "predictions.csv"
    predictions_path.write_text("\n".join(["image,x,y,w,h,class,score", *(f"{row},1" for row in rows[:2])]))
    evaluation = lcdetect.evaluate(tmp_path / "truth.csv", predictions=predictions_path, classes=["cat", "dog", "owl"])
    assert [row["AP"] for row in evaluation.table] == [1, 0.5, 0]
    assert [row["mean AP"] for row in evaluation.table] == [0.5] * 3
    assert evaluation.intervals[0]["mean AP"] == (0.5, 0.5)
    assert "mean AP" in str(evaluation)


def test_counts_are_scored_against_point_labels(run_cli, labels_path, tmp_path):
    labels_path.write_text("image,x,y\na.png,5,5\na.png,50,50\na.png,90,90\n")
    np.save(tmp_path / "map.npy", np.full((10, 10), 0.05))
    result = run_cli("eval", "--truth", labels_path, "--counts", "--density", tmp_path / "map.npy")
    assert "Mean count error 2.0" in result.stdout


@pytest.mark.slow
def test_experiment_trains_both_models_and_scores_them_with_baselines(run_cli, sign_dataset, tmp_path, monkeypatch):
    from lcdetect.training.recipes import RECIPES

    monkeypatch.setitem(RECIPES, "paper", RECIPES["paper"] | {"stages": 4, "candidates": 200})
    arguments = ["experiment", "--positives", sign_dataset.train, "--recipe", "paper", "--out", tmp_path, "--truth"]
    assert run_cli(*arguments, tmp_path / "missing.csv").exit_code == 1
    assert not list(tmp_path.glob("*.lcd"))
    assert run_cli(*arguments, sign_dataset.test, "--scales", "1,0.35").exit_code == 0
    recalls = pd.read_csv(tmp_path / "summary.csv").set_index(["model", "scale"])["recall@5"]
    assert recalls["object-centered", 0.35] + 30 < recalls["object-centered, enlarged", 0.35]
    assert len(recalls) == 8
    assert "Lienhart's frontal" in recalls
    assert "<h2>Findings" in (tmp_path / "report.html").read_text()
    context_settings, object_settings = (
        lcdetect.load_model(tmp_path / f"{name}.lcd").settings for name in ("local-context", "object-centered")
    )
    assert {name for name in context_settings if context_settings[name] != object_settings[name]} == {"window", "size"}
