"""The comparison of detectors: roc.csv, the findings, and report.html. All detections are synthetic."""

import html
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest

from lcdetect import LabelledImage
from lcdetect.evaluation.bootstrap import compute_interval
from lcdetect.evaluation.findings import (
    CONTEXT_NAME,
    CONTROL_NAME,
    LIENHART_NAME,
    OBJECT_CENTERED_NAME,
    summarize_findings,
)
from lcdetect.evaluation.matching import match_detections
from lcdetect.evaluation.report import REPORT_FILENAMES, Evaluation
from lcdetect.evaluation.rules import FACE_RULE
from lcdetect.evaluation.scoring import DetectorResult

BOX = np.array([[0.0, 0, 40, 40]])
NAMES = (CONTEXT_NAME, LIENHART_NAME, OBJECT_CENTERED_NAME, CONTROL_NAME)


def create_result(name, scale, detected_count, frame_count, seconds):
    """Return a result with one label per frame, which is detected in the first `detected_count` frames."""
    rng = np.random.default_rng(detected_count)
    frames = []
    for index in range(frame_count):
        boxes = np.vstack([BOX[: int(index < detected_count)], *[BOX + np.array([99, 0, 0, 0])] * 3])
        scores = (rng.random(len(boxes)) + 0.5 * (boxes[:, 0] == 0)).round(2)  # Rounding creates ties.
        frames.append(match_detections(boxes, scores, BOX, np.zeros(1, bool)))
    return DetectorResult(name, scale, FACE_RULE, frames=frames, detection_seconds=[seconds * scale**2])


def create_experiment(context=(90, 85), lienhart=(80, 10), scales=(1, 0.25), frame_count=100, context_seconds=0.04):
    """Return an Evaluation with findings. `context` and `lienhart` are the detected label counts at each scale."""
    results = [
        create_result(name, scale, count, frame_count, context_seconds if name == CONTEXT_NAME else 0.04)
        for name, counts in zip(NAMES, (context, lienhart, (91, 50), (91, 99)), strict=True)
        for scale, count in zip(scales, counts, strict=False)
    ]
    ground_truth = [
        LabelledImage(Path(f"{index}.jpg"), boxes=BOX, ignore=np.zeros(1, bool)) for index in range(frame_count)
    ]
    evaluation = Evaluation("faces.csv", ground_truth, results, [1, 5], {}, [], [])
    return replace(evaluation, findings=summarize_findings(evaluation))


def read_first_table(output_directory):
    table = re.search(r"<table.*?</table>", (output_directory / "report.html").read_text(), re.DOTALL)[0]
    rows = re.findall(r"<tr>(.*?)</tr>", html.unescape(table), re.DOTALL)
    return [re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row) for row in rows]


def write_feature_images(output_directory):
    for name in (CONTEXT_NAME, OBJECT_CENTERED_NAME):
        cv2.imwrite(str(output_directory / f"{name}-features.png"), np.zeros((9, 9), np.uint8))


@pytest.fixture(scope="module")
def experiment():
    return create_experiment()


@pytest.fixture(scope="module")
def output_directory(experiment, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    write_feature_images(directory)
    experiment.save(directory)
    return directory


def test_roc_csv_recall_is_within_its_interval(output_directory):
    rows = pd.read_csv(output_directory / "roc.csv")
    assert len(rows) > 100
    assert rows["recall"].between(rows["recall_low"], rows["recall_high"]).all()


def test_roc_csv_rows_agree_with_both_their_rate_and_their_threshold(experiment, output_directory):
    for row in pd.read_csv(output_directory / "roc.csv").itertuples():
        curve = experiment.curves[row.model, row.scale]
        assert curve.recall_at(row.false_alarms_per_frame) == pytest.approx(row.recall)
        assert curve.at_threshold(row.threshold - 1e-9) == pytest.approx((row.false_alarms_per_frame, row.recall))


def test_interval_is_extended_to_its_estimate():
    assert compute_interval(np.array([[0.1, 0.9]] + [[0.5, 0.5]] * 200)).tolist() == [[0.1, 0.5], [0.5, 0.9]]


def test_page_opens_with_both_recalls_their_difference_and_its_interval(output_directory):
    header, full_scale_row, quarter_scale_row = read_first_table(output_directory)
    assert header == ["scale", CONTEXT_NAME, LIENHART_NAME, "difference", "95% interval"]
    assert full_scale_row[:4] == ["1", "90.0%", "80.0%", "+10.0"]
    assert quarter_scale_row[:4] == ["0.25", "85.0%", "10.0%", "+75.0"]
    # The paired difference is binomial with p = 0.1 and n = 100: its standard deviation is 3 percentage points.
    assert [float(bound) for bound in full_scale_row[4].split(" to ")] == pytest.approx([4, 16], abs=1.5)


def test_page_links_every_file_of_the_report(output_directory):
    links = set(re.findall(r'<a href="([^"]*)"', (output_directory / "report.html").read_text()))
    feature_filenames = {"local-context-features.png", "object-centered-features.png"}
    assert links == set(REPORT_FILENAMES) - {"report.html"} | feature_filenames


def test_page_names_detectors_only_as_the_legend_does(output_directory):
    page = (output_directory / "report.html").read_text()
    assert not re.search(r"\b(twin|control|local context)\b|% to \d", re.sub(r"<[^>]*>", "", page), re.IGNORECASE)


def test_page_of_one_detector_opens_with_results_and_omits_stale_features(experiment, tmp_path):
    write_feature_images(tmp_path)
    replace(experiment, results=experiment.results[:1], findings=()).save(tmp_path)
    assert read_first_table(tmp_path)[0][:4] == ["model", "scale", "recall@1", "recall@5"]
    assert "features.png" not in (tmp_path / "report.html").read_text()


def test_only_results_of_equal_scale_and_class_are_compared(experiment):
    keys = [("a", 1, "cat"), ("a", 1, "dog"), ("a", 0.5, "dog"), ("b", 1, "dog"), ("b", 1, "owl")]
    results = [
        replace(experiment.results[0], detector_name=name, scale=scale, class_name=class_name)
        for name, scale, class_name in keys
    ]
    [[comparison]] = replace(experiment, results=results).comparisons
    assert comparison.result is results[1]
    assert comparison.baseline is results[3]


def test_findings_report_only_significant_differences(experiment):
    _, lienhart, _, speed, object_centered, enlarged = experiment.findings
    assert "higher at scale 1 (90.0% against 80.0%); higher at scale 0.25 (85.0% against 10.0%)" in lienhart
    assert "16.0 times as fast: 2.5 ms per frame for 85.0% at scale 0.25" in speed
    assert object_centered.startswith("Holds at some scales only:")
    assert "not significantly different at scale 1" in object_centered
    assert enlarged.startswith("Does not hold:")
    assert "lower at scale 0.25" in enlarged


@pytest.mark.parametrize(
    ("options", "expected_conclusions"),
    [
        ({}, ["Holds", "Holds", "Holds"]),
        ({"context_seconds": 0.05}, ["Holds", "Holds", "Does not hold"]),
        ({"context": (90, 20), "lienhart": (30, 10)}, ["Holds", "Does not hold", "Does not hold"]),
        ({"context": (10, 40), "lienhart": (80, 60)}, ["Does not hold", "Does not hold", "Does not hold"]),
        ({"context": (81, 81), "lienhart": (80, 80)}, ["Inconclusive", "Inconclusive", "Holds"]),
        ({"scales": [1]}, ["Holds", "Not tested", "Not tested"]),
        ({"lienhart": (0, 0), "frame_count": 1}, ["Inconclusive", "Inconclusive", "Not tested"]),
    ],
)
def test_findings_state_a_conclusion_for_recall_resolution_and_speed(options, expected_conclusions):
    assert [line.split(":")[0] for line in create_experiment(**options).findings[1:4]] == expected_conclusions


@pytest.mark.slow
def test_printed_page_has_every_column_of_a_wide_table(experiment, tmp_path):
    if not (shutil.which("chromium") and shutil.which("pdftotext")):
        pytest.skip("chromium or pdftotext is not on the PATH")
    evaluation = replace(experiment, results=experiment.results[:1], false_positive_rates=range(10, 24), findings=())
    evaluation.save(tmp_path)
    flags = "--headless --disable-gpu --disable-quic --no-first-run"
    flags += " --disable-background-networking --disable-component-update --disable-sync"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    paths = [f"--user-data-dir={tmp_path / 'profile'}", f"--print-to-pdf={tmp_path / 'page.pdf'}"]
    subprocess.run(["chromium", *flags.split(), *paths, (tmp_path / "report.html").as_uri()], check=True, timeout=120)
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "page.pdf", "-"], encoding="utf-8")
    assert set(evaluation.table[0]) <= set(text.split())
