"""Commands replace their earlier outputs, but never a user's file without --overwrite."""

import os
import shutil
import stat
from pathlib import Path

import cv2
import numpy as np
import pytest
from synthetic_data import generate_walking_frames, load_astronaut, write_images, write_video

from lcdetect import DataError
from lcdetect.core.outputs import Output
from lcdetect.io.output_types import DETECTIONS

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
LABELS = b"image,x,y,w,h\na.png,89,34,46,52\n"
QUICK_TRAINING_OPTIONS = "--positives truth.csv --window object --features haar --stages 1"
# A command, its output file, and the user's file that is copied to that path beforehand.
COMMANDS = [
    ("detect a.png --out x.csv", "x.csv", "truth.csv"),
    ("detect a.png --out x.jpg", "x.jpg", "a.png"),
    ("detect a.png --out x.jsonl", "x.jsonl", "truth.csv"),
    ("detect a.png --out x.json", "x.json", "truth.csv"),
    ("detect a.png --format mot --out x.txt", "x.txt", "det.txt"),
    ("detect a.png --out x.lcd", "x.lcd", STORED_DIRECTORY / "haar-1.lcd"),
    ("detect a.png --video x.avi", "x.avi", "recording.avi"),
    ("detect a.png --video x.mp4", "x.mp4", "recording.avi"),
    ("track recording.avi --out x.csv", "x.csv", "truth.csv"),
    ("track recording.avi --format mot --out x.txt", "x.txt", "det.txt"),
    ("track recording.avi --people x.csv", "x.csv", "truth.csv"),
    ("blur a.png --out x.jpg", "x.jpg", "a.png"),
    ("blur recording.avi --out x.avi", "x.avi", "recording.avi"),
    ("refine raw.csv --no-prior --out x.csv", "x.csv", "truth.csv"),
    ("refine raw.txt --no-prior --out x.txt", "x.txt", "wider.txt"),
    (f"export {STORED_DIRECTORY / 'haar-1.lcd'} x.xml", "x.xml", cv2.data.haarcascades + "haarcascade_eye.xml"),
    (f"train {QUICK_TRAINING_OPTIONS} --out x.lcd", "x.lcd", "truth.csv"),
    (f"train {QUICK_TRAINING_OPTIONS} --out m --check --sheet x.jpg", "x.jpg", "a.png"),
    (f"inspect {STORED_DIRECTORY / 'haar-1.lcd'} --draw x.png", "x.png", "a.png"),
    ("density a.png --draw x.png", "x.png", "a.png"),
    ("density a.png --out x.npy", "x.npy", "other.npy"),
    ("eval --truth truth.csv --predictions raw.csv --out .", "summary.csv", "truth.csv"),
    ("eval --truth truth.csv --predictions raw.csv --out .", "roc.png", "a.png"),
    ("createsamples -info truth.csv -vec x.vec", "x.vec", "truth.csv"),
    ("createsamples -img a.png -bg scenes -num 1 -info x.dat", "x.dat", "truth.csv"),
]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("a.png", load_astronaut())
    write_images(Path("scenes"), [load_astronaut(96)])
    write_video("recording.avi", generate_walking_frames(9))
    np.save("other.npy", np.ones((3, 3), np.float32))
    Path("truth.csv").write_bytes(LABELS)
    Path("raw.csv").write_text("image,x,y,w,h,score\na.png,89,34,46,52,0.9\n")
    Path("raw.txt").write_text("a\n1\n89 34 46 52 0.9\n")
    Path("wider.txt").write_text("a\n1\n89 34 46 52 0 0 0 0 0 0\n")
    Path("det.txt").write_text("1,-1,1359.1,413.27,120.26,362.77,2.3092,-1,-1,-1\n")
    return tmp_path


@pytest.mark.parametrize(("command", "name", "user_file"), COMMANDS, ids=range(len(COMMANDS)))
def test_user_file_requires_overwrite_but_earlier_output_does_not(run_cli, working_directory, command, name, user_file):
    shutil.copy(user_file, name)
    os.chmod(name, 0o600)
    before = sorted(os.listdir())
    rejected_run = run_cli(*command.split())
    assert rejected_run.exit_code == 2
    assert name in rejected_run.stderr
    assert "--overwrite" in rejected_run.stderr
    assert Path(name).read_bytes() == Path(user_file).read_bytes()
    assert sorted(os.listdir()) == before
    assert run_cli(*command.split(), "--overwrite").exit_code == 0
    assert Path(name).read_bytes() != Path(user_file).read_bytes()
    assert run_cli(*command.split()).exit_code == 0
    assert stat.S_IMODE(os.stat(name).st_mode) == 0o600
    assert {path.name for path in working_directory.glob(".*")} <= {".lcdetect"}


def test_overwrite_does_not_replace_input(run_cli, working_directory):
    assert run_cli("refine", "raw.csv", "--out", "raw.csv", "--overwrite").exit_code == 2


@pytest.mark.parametrize(
    ("command", "name", "_"), [case for case in COMMANDS if case[1] not in ("x.lcd", "x.xml")][::3]
)
def test_edited_or_unrecorded_output_is_not_replaced(run_cli, working_directory, command, name, _):
    assert run_cli(*command.split()).exit_code == 0
    written = Path(name).read_bytes()
    Path(name).write_bytes(written[:-1] + bytes([written[-1] ^ 1]))
    assert run_cli(*command.split()).exit_code == 2
    Path(name).write_bytes(written)
    shutil.rmtree(".lcdetect")
    assert run_cli(*command.split()).exit_code == 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("blur recording.avi --out x.mp4", "track recording.avi --video x.mp4"),
        ("blur recording.avi --out x.mp4", "detect recording.avi --video x.mp4"),
        ("blur a.png --out x.png", "density a.png --draw x.png"),
        ("track recording.avi --out x.csv", "detect recording.avi --out x.csv"),
        ("track recording.avi --people x.csv", "track recording.avi --out x.csv"),
        ("detect a.png --out x.csv", "refine raw.csv --no-prior --out x.csv"),
    ],
)
def test_output_of_another_type_is_not_replaced(run_cli, working_directory, first, second):
    output = Path(first.split()[-1])
    assert run_cli(*first.split()).exit_code == 0
    before = output.read_bytes()
    rejected_run = run_cli(*second.split())
    assert rejected_run.exit_code == 2
    assert "from lcdetect, not a" in rejected_run.stderr
    assert output.read_bytes() == before


def test_replace_is_retried_after_transient_permission_error(working_directory, monkeypatch):
    output = Output("x.csv", DETECTIONS)
    output.write(b"old")
    pending_errors = [PermissionError(13, "Access is denied")] * 2
    replace = Path.replace

    def replace_or_raise(path, target):
        if pending_errors and Path(target) == output.resolved_path:
            raise pending_errors.pop()
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_or_raise)
    output.write(b"new")
    assert Path("x.csv").read_bytes() == b"new"
    assert not pending_errors


def test_models_of_earlier_releases_are_recognized_by_signature(run_cli, working_directory):
    shutil.copy(STORED_DIRECTORY / "haar-1.xml", "old.xml")
    shutil.copy(STORED_DIRECTORY / "lbp-1.lcd", "old.lcd")
    assert run_cli("export", "old.lcd", "old.xml").exit_code == 0
    assert run_cli("train", *QUICK_TRAINING_OPTIONS.split(), "--out", "old.lcd").exit_code == 0


def test_second_run_is_rejected_while_output_is_locked(run_cli, working_directory):
    with Output("x.csv", DETECTIONS).acquire_lock():
        run = run_cli("detect", "a.png", "--out", "x.csv", "--resume")
        assert run.exit_code == 1
        assert "another run" in run.stderr
        with pytest.raises(DataError, match="another run"), Output("x.csv", DETECTIONS).acquire_lock():
            pass
    assert run_cli("detect", "a.png", "--out", "x.csv", "--resume").exit_code == 0


def test_start_past_end_of_video_fails_and_keeps_earlier_results(run_cli, working_directory):
    run_cli("detect", "recording.avi", "--out", "x.csv", "--crops", "faces")
    csv_text = Path("x.csv").read_text()
    crop_names = os.listdir("faces")
    run = run_cli("detect", "recording.avi", "--start", 50, "--out", "x.csv", "--crops", "faces")
    assert run.exit_code == 1
    assert "--start (50)" in run.stderr
    assert Path("x.csv").read_text() == csv_text
    assert os.listdir("faces") == crop_names
    assert csv_text.count("\n") > 1


def test_crops_match_rows_and_duplicate_names_stay_distinct_between_runs(run_cli, working_directory):
    for camera in ("one", "two"):
        write_images(Path(camera), [np.hstack([load_astronaut(96)] * 2)])
        run_cli("detect", camera, "--crops", "faces")
    assert len(list(Path("faces").glob("*.png"))) == 4
    write_images(Path("two"), [load_astronaut(96)])
    run_cli("detect", "two", "--crops", "two/faces")
    assert run_cli("detect", "two", "--crops", "faces").stdout.count("\n") == 2  # Crops are not read as inputs.
    assert sorted(path.name for path in Path("faces").glob("*.png")) == [
        "0.face-0.png",
        "0.face-1.png",
        "0~2.face-0.png",
    ]


def test_formula_after_carriage_return_in_file_name_is_escaped(run_cli, working_directory):
    shutil.copy("a.png", "a\r=1+1.png")
    run_cli("detect", "a\r=1+1.png", "--out", "x.csv")
    assert Path("x.csv").read_bytes().split(b"\n")[1].startswith(b'"a\r\'=1+1.png",')
