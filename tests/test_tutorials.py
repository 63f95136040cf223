"""Run the commands and code examples of the tutorials, on synthetic data and the BCCD dataset."""

import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pytest
from synthetic_data import generate_street_frames

import lcdetect
from lcdetect.core.boxes import compute_iou_matrix
from lcdetect.io.labels.writing import LABEL_WRITERS, ImageAnnotations
from lcdetect.io.video.reading import VideoReader

DOCS = Path(__file__).parent.parent / "docs"


def run_tutorial(run_cli, page, expected_count=4, after_command=lambda command: None):
    """Run every shell command of the docs page `page`, and call `after_command` after each."""
    text = (DOCS / page).read_text()
    commands = re.findall(r"```sh\nlcdetect (.*)\n```", text)
    assert len(commands) == expected_count
    assert text.count("```sh") == expected_count
    for command in commands:
        run = run_cli(*shlex.split(command))
        assert run.exit_code == 0, f"{command}\n{run.stderr}"
        after_command(command)


@pytest.mark.slow
def test_video_tutorial_counts_tracks_and_redacts(run_cli, walking_video, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("footage").mkdir()
    Path("footage/monday.avi").symlink_to(walking_video)
    run_tutorial(run_cli, "tutorial-footage.md")
    assert pd.read_csv("report/counts.csv").groupby("place").forward.sum()["door"] == 2
    assert len({line.split(",")[1] for line in Path("faces.csv").read_text().splitlines()[1:]}) == 300
    assert Path("people.csv").read_text().splitlines()[1:] == ["footage/monday.avi,1,0,299,0.0,29.9,2,1"]
    detector = lcdetect.Detector()
    scene = cv2.imread("scene.png").astype(int)
    assert not len(detector.detect("scene.png", 0.5))
    assert (scene[..., 1] > scene[..., 2] + 80).sum() > 100  # Green circles.
    assert len(detector.detect("people/monday.person-1.png", 0.5)) == 1
    pairs = list(
        zip(VideoReader(walking_video).iter_frames(), VideoReader(Path("safe.mp4")).iter_frames(), strict=True)
    )
    for (_, original), (_, copy) in pairs[::20]:
        x, y, w, h = detector.detect(original).boxes[0].astype(int)
        assert np.ptp(copy[y : y + h, x : x + w], axis=(0, 1)).max() < 25
        assert np.median(cv2.absdiff(original, copy)) < 4
    assert len(list(VideoReader(Path("tracks.mp4")).iter_frames())) == 300
    assert len(pairs) == 300


@pytest.mark.slow
def test_objects_tutorial_trains_accurate_model(run_cli, data_root, tmp_path, monkeypatch, few_synthetic_negatives):
    monkeypatch.chdir(tmp_path)
    Path("BCCD").symlink_to(data_root / "data/blood-cells")
    images = lcdetect.read_labels("BCCD", classes=["all"], split="train")[::3][:55]
    for directory, subset in (("photos", images[:5]), ("more", images[5:])):
        Path(directory).mkdir()
        for image in subset:
            shutil.copy(image.path, directory)

    def write_label(image):
        text = LABEL_WRITERS["labelme"].serialize(
            ImageAnnotations(image.path.name, (640, 480), image.boxes, image.classes.tolist(), [])
        )
        Path("photos", image.path.with_suffix(".json").name).write_text(text)

    def correct_proposed_labels(command):
        if "--format labelme" in command:
            proposed = {image.path.name: image.boxes for image in lcdetect.read_labels("photos", classes=["all"])}
            best_ious = [
                compute_iou_matrix(image.boxes, proposed[image.path.name]).max(axis=1, initial=0)
                for image in images[5:]
            ]
            assert (np.concatenate(best_ious) > 0.5).mean() > 0.6
            list(map(write_label, images[5:]))

    list(map(write_label, images[:5]))
    run_tutorial(run_cli, "tutorial-objects.md", 6, correct_proposed_labels)
    average_precisions = dict(pd.read_csv("report/summary.csv")[["model", "AP"]].values)
    assert average_precisions["cells.lcd: wbc"] > 0.93
    assert min(average_precisions.values()) > 0.75
    assert len(average_precisions) == 3
    assert set(pd.read_csv("found.csv")["class"]) == {"wbc", "rbc", "platelets"}


def run_example(example_index, people):
    """Execute a Python example of own-loop.md on synthetic frames of `people`, and return its variables."""
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "own-loop.md").read_text(), re.DOTALL)
    namespace = {
        "my_frames": ((image, frame_index / 10) for frame_index, image in enumerate(generate_street_frames(50, people)))
    }
    exec(examples[example_index], namespace)
    return SimpleNamespace(**namespace)


def test_custom_loop_example_counts_and_redacts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    variables = run_example(0, [lambda n: (40 + 4 * n, 30, 14, (20, 20, 160))])
    assert [line.split()[1:] for line in capsys.readouterr().out.splitlines()] == [
        ["1", "door", "forward"],
        ["1", "desk", "enter"],
    ]
    assert not np.ptp(variables.safe[22:38, 229:243], axis=(0, 1)).any()
    assert lcdetect.Scene.load("door.scene").step == 50


def test_supervision_example_counts_and_round_trips_detections():
    pytest.importorskip("supervision")
    variables = run_example(
        1, [lambda n: (40 + 4 * n, 30, 14, (20, 20, 160)), lambda n: (280 - 4 * n, 120, 16, (160, 40, 20))]
    )
    assert variables.gate.in_count == 1
    assert variables.gate.out_count == 1
    assert (variables.drawn != variables.picture).any()
    round_tripped = variables.from_supervision(variables.tracked)
    assert np.allclose(round_tripped.xyxy, variables.tracked.xyxy)
    assert round_tripped.ids.tolist()[:2] == [1, 2]
