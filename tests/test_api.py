"""Tests of the public_names API, and of its agreement with docs/api.md."""

import dataclasses
import inspect
import io
import re
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from synthetic_data import load_astronaut

import lcdetect
from lcdetect.detection.crowd.prediction_files import RefineOptions
from lcdetect.detection.options import DetectOptions
from lcdetect.evaluation.api import EvaluationOptions
from lcdetect.evaluation.counts import CountOptions
from lcdetect.io.labels.images import FrameRange
from lcdetect.jobs.blur import BlurOptions
from lcdetect.jobs.detect import DetectOutputs
from lcdetect.jobs.options import JobOptions, SceneOptions
from lcdetect.jobs.track import TrackOptions
from lcdetect.training.adaptation import AdaptOptions
from lcdetect.training.data.inputs import DataOptions
from lcdetect.training.settings import Settings
from lcdetect.training.trainer import RunOptions

DOCS = Path(__file__).parent.parent / "docs"
REFERENCE = (DOCS / "api.md").read_text()
SECTIONS = dict(re.findall(r"^### (.*)\n((?:(?!^##).*\n)*)", REFERENCE, re.MULTILINE))
FACE = {"x": [89], "y": [34], "w": [46], "h": [52]}


def format_signature(name, member):
    """Format the signature of `member` as the reference does: without annotations or `self`."""
    parameters = [
        p.replace(annotation=p.empty) for p in inspect.signature(member).parameters.values() if p.name != "self"
    ]
    return name + str(inspect.Signature(parameters)).replace("'", '"')


def test_api_reference_lists_exactly_the_public_names():
    documented_names = {re.match(r"`([\w.]+)", heading)[1] for heading in SECTIONS if heading.startswith("`")}
    submodules = {"crowd", "haar"}
    public_names = set(lcdetect.__all__) - submodules
    public_names |= {f"{module}.{name}" for module in submodules for name in getattr(lcdetect, module).__all__}
    assert {name for name in documented_names if not re.match(r"[A-Z]\w+\.", name)} == public_names


@pytest.mark.parametrize("heading", [heading for heading in SECTIONS if "(" in heading])
def test_api_reference_signatures_match_code(heading):
    name = heading.strip("`").partition("(")[0]
    member = lcdetect
    for attribute in name.split("."):
        member = getattr(member, attribute)
    assert heading.strip("`") == format_signature(name, member)


@pytest.mark.parametrize(
    ("heading", "option_classes"),
    [
        ("Detection options", [DetectOptions, FrameRange]),
        ("`detect_video", [SceneOptions]),
        ("`detect_files", [DetectOutputs, JobOptions]),
        ("`track", [TrackOptions, JobOptions]),
        ("`blur", [BlurOptions, JobOptions]),
        ("`evaluate(", [EvaluationOptions]),
        ("`evaluate_counts", [CountOptions]),
        ("`crowd.refine_file", [RefineOptions]),
        ("`train", [RunOptions, DataOptions]),
        ("`adapt", [AdaptOptions, DataOptions]),
    ],
)
def test_api_reference_lists_every_option(heading, option_classes):
    (text,) = [text for title, text in SECTIONS.items() if title.startswith(heading)]
    documented_options = {
        name for cell in re.findall(r"^\| (`.*?) \|", text, re.MULTILINE) for name in re.findall(r"`(\w+)`", cell)
    }
    assert documented_options == {
        field.name for option_class in option_classes for field in dataclasses.fields(option_class)
    }


def test_training_docs_list_every_setting():
    text = (DOCS / "training.md").read_text()
    assert [
        name for name in Settings.__struct_fields__ if not re.search(rf"^\| [^|]*`{name}`", text, re.MULTILINE)
    ] == []


def test_detect_accepts_bytes_file_object_and_pil_image():
    content = cv2.imencode(".png", load_astronaut())[1].tobytes()
    detector = lcdetect.Detector()
    expected = detector.detect(load_astronaut())
    assert len(expected)
    for source in (
        content,
        io.BytesIO(content),
        Image.open(io.BytesIO(content)),
        Image.fromarray(load_astronaut()[..., ::-1]),
    ):
        assert np.array_equal(detector.detect(source).boxes, expected.boxes)
    with pytest.raises(lcdetect.DataError, match="not an image"):
        detector.detect(b"junk")


def test_detections_support_slicing_iteration_and_dataframe_conversion():
    detections = lcdetect.Detector("local-context").detect(load_astronaut(512), threshold=0)
    assert len(detections[detections.scores > detections.scores[3]]) == 3
    assert len(detections[:3]) == 3
    assert [detection.score for detection in detections] == detections.scores.tolist()
    assert np.array_equal(detections[-1].window, detections.windows[-1])
    table = pd.DataFrame(detections.to_dict())
    assert list(table) == ["x", "y", "w", "h", "score"]
    assert np.array_equal(table.iloc[:, :4], detections.boxes)
    assert list(pd.DataFrame(detections[:0].to_dict())) == list(table)


def test_evaluate_accepts_dataframes_labels_models_and_callables(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), load_astronaut())
    ground_truth = pd.DataFrame({"image": ["a.png"], **FACE})
    predictions = pd.DataFrame(lcdetect.Detector().detect(load_astronaut()).to_dict()).assign(image="a.png")
    result = lcdetect.evaluate(ground_truth, ["small-face"], predictions, frames=tmp_path, scales=[1, 0.5], at=[1])
    assert [(row["model"], row["scale"], row["recall@1"]) for row in result.table] == [
        ("small-face", 1, 100),
        ("small-face", 0.5, 100),
        ("predictions 1", 1, 100),
    ]
    assert result.curves["small-face", 0.5].recall[-1] == 1
    assert "recall@1" in str(result)
    labels = lcdetect.read_labels(ground_truth, tmp_path)
    lcdetect.evaluate(labels, {"blind": lambda image: ([], [])}).save(tmp_path / "report")
    assert "blind,1,0.0" in (tmp_path / "report/summary.csv").read_text()
    with pytest.raises(lcdetect.UsageError, match="no option called scale;"):
        lcdetect.evaluate(labels, "small-face", scale=2)


def test_check_data_accepts_dataframe(sign_dataset):
    table = pd.read_csv(sign_dataset.train)
    from_table = lcdetect.check_data(table, frames=sign_dataset.train.parent)
    assert from_table == lcdetect.check_data(sign_dataset.train).replace(str(sign_dataset.train), "DataFrame")


def test_detect_video_matches_cli_and_returns_timestamps_and_images(run_cli, walking_video):
    frames = list(lcdetect.detect_video(walking_video, start=2, stop=9, every=3, fixed_camera=True))
    assert [(frame.number, round(frame.time, 3)) for frame in frames] == [(2, 0.2), (5, 0.5), (8, 0.8)]
    assert frames[0].picture.shape == (160, 320, 3)
    rows = pd.read_csv(
        io.StringIO(run_cli("detect", walking_video, "--start", 2, "--stop", 9, "--every", 3, "--fixed-camera").stdout)
    )
    assert np.allclose(np.vstack([frame.detections.boxes for frame in frames]), rows[list("xywh")], atol=0.01)
    with pytest.raises(lcdetect.DataError, match="no such file"):
        lcdetect.detect_video("gone.mp4")
