"""A job that is killed at any step of finishing resumes to the outputs of an uninterrupted run."""

import base64
import json
import os
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from synthetic_data import write_video

import lcdetect
from lcdetect.io.video.reading import VideoReader
from lcdetect.jobs.reporting import Reporter
from lcdetect.jobs.runner import Job
from lcdetect.jobs.sinks.tables import Table
from lcdetect.jobs.states import as_json

STORED = Path(__file__).parents[1] / "stored"
FRAME_COUNT = 18
COMMANDS = {
    "detect": "detect ../in/a.avi --out rows.json --every 3 --fixed-camera --crops crops --draw drawn --video v.avi "
    "--draw-scene scene.png",
    "track": "track ../in/a.avi --out rows.csv --line 60,0,60,119 --people people.csv --events events.csv "
    "--best best --video v.avi --report report",
    "track directory": "track ../in --out rows.csv --people people.csv --best best",
    "blur": "blur ../in --out safe",
    "blur video": "blur ../in/a.avi --out safe.avi --review review.png",
}


def generate_frames(count, shift):
    image = cv2.imread(str(STORED / "signs.png"))
    return [np.roll(image, shift * index, axis=1) for index in range(count)]


@pytest.fixture
def run_job(run_cli, tmp_path, monkeypatch):
    """Return a function that runs one of COMMANDS in a directory of `tmp_path`."""
    (tmp_path / "in").mkdir()
    write_video(tmp_path / "in/a.avi", generate_frames(FRAME_COUNT, shift=1), fps=5)
    shutil.copy(STORED / "signs.png", tmp_path / "in/b.png")
    monkeypatch.setattr("lcdetect.io.video.writing._FRAMES_PER_SEGMENT", 4)
    monkeypatch.setattr("lcdetect.jobs.runner._SAVE_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    # Plotting takes most of a second, and writes no file.
    monkeypatch.setattr("lcdetect.jobs.sinks.report.page.page", lambda *values: json.dumps(as_json(values)))

    def run_in_directory(directory_name, job, *options):
        (tmp_path / directory_name).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / directory_name)
        return run_cli(*COMMANDS[job].split(), "--model", STORED / "haar-3.lcd", "--threads", 1, *options)

    return run_in_directory


def read_files(directory):
    paths = (path for path in sorted(directory.rglob("*")) if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_outputs(directory):
    """Return every file but the ownership records. Videos are decoded, since encoders need not repeat their bytes."""
    return {
        name: [frame.tobytes() for _, frame in VideoReader(directory / name).iter_frames()]
        if name.endswith(".avi")
        else content
        for name, content in read_files(directory).items()
        if ".lcdetect/" not in name
    }


def record_kill_states(patch, directory):
    """Copy `directory` before each file-system mutation after the first source's last row, as a kill would leave it.

    Unlike an injected exception, a copy is untouched by `finally` blocks. Returns the growing list of distinct copies.
    """
    copies = []
    previous_files = None
    is_recording = False

    def read_files_without_locks():
        return {name: content for name, content in read_files(directory).items() if not name.endswith(".lock")}

    def wrap_mutation(mutate):
        def copy_and_mutate(*arguments, **options):
            nonlocal is_recording, previous_files
            if is_recording and (files := read_files_without_locks()) != previous_files:
                is_recording, previous_files = False, files
                copies.append(shutil.copytree(directory, directory.with_name(f"killed-{len(copies)}")))
                is_recording = True
            return mutate(*arguments, **options)

        return copy_and_mutate

    for name in ("replace", "rename", "unlink", "remove", "rmdir", "mkdir", "fsync"):
        patch.setattr(os, name, wrap_mutation(getattr(os, name)))
    write_row = Table.write

    def write_and_start_recording(table, source, frame):
        nonlocal is_recording
        write_row(table, source, frame)
        is_recording |= frame.name.endswith("a.avi") and frame.number >= FRAME_COUNT - 3

    patch.setattr(Table, "write", write_and_start_recording)
    return copies


def interrupt_at_frame(patch, frame_index):
    write_row = Table.write

    def write_or_interrupt(table, source, frame):
        if table.name == "rows" and frame.number == frame_index:
            raise KeyboardInterrupt
        write_row(table, source, frame)

    patch.setattr(Table, "write", write_or_interrupt)


def interrupt_before_removing_progress(patch):
    def interrupt(journal):
        if journal.path.exists():
            raise KeyboardInterrupt

    patch.setattr("lcdetect.jobs.journal.Journal.remove", interrupt)


@pytest.mark.slow
@pytest.mark.parametrize("job", COMMANDS)
def test_kill_at_each_step_of_finishing_resumes_to_the_same_outputs(run_job, job, tmp_path, monkeypatch, caplog):
    assert run_job("whole", job).exit_code == 0
    expected = read_outputs(tmp_path / "whole")
    for name, ending in (("crops", "face-9.png"), ("best", "person-9.png")):  # stale images of an earlier run
        if Path(name).exists():
            shutil.copy(min(Path(name).glob("*.png")), f"{name}/a.{ending}")
    with monkeypatch.context() as patch:
        killed_directories = record_kill_states(patch, tmp_path / "whole")
        assert run_job("whole", job).exit_code == 0
    assert read_outputs(tmp_path / "whole") == expected
    assert len(killed_directories) >= 20

    scanned_frames = []
    monkeypatch.setattr(Reporter, "__call__", lambda _, frame: scanned_frames.append((frame.name, frame.number)))
    for directory in killed_directories:
        has_progress = any(directory.glob("*.progress"))
        if not has_progress:  # The job was complete.
            assert read_outputs(directory).items() >= expected.items(), directory.name
            continue
        result = run_job(directory.name, job, "--resume")
        assert result.exit_code == 0, (directory.name, result.stderr)
        assert "starts again" not in caplog.text, directory.name
        assert ("../in/a.avi", 0) not in scanned_frames, directory.name
        actual = read_outputs(directory)
        assert actual.keys() == expected.keys(), directory.name
        assert [name for name in expected if actual[name] != expected[name]] == [], directory.name


@pytest.mark.parametrize(
    ("job", "name"),
    [
        *[("track", name) for name in ("rows.csv", "people.csv", "v.avi", "report/heat.csv")],
        ("detect", "scene.png"),
        ("blur", "safe.review.html"),
        ("blur", "safe/a.avi"),
    ],
)
def test_deleted_finished_output_is_written_again(run_job, job, name, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        interrupt_before_removing_progress(patch)
        assert run_job("job", job).exit_code == 1
    expected = read_outputs(tmp_path / "job")[name]
    Path(name).unlink()
    assert run_job("job", job, "--resume").exit_code == 0
    assert read_outputs(tmp_path / "job")[name] == expected


@pytest.mark.parametrize("is_rerun", [False, True])
def test_deleted_crop_is_an_error_until_it_is_restored(run_job, is_rerun, tmp_path, monkeypatch):
    assert run_job("job" if is_rerun else "whole", "detect").exit_code == 0
    expected = read_outputs(Path.cwd())
    with monkeypatch.context() as patch:
        interrupt_at_frame(patch, 15)
        run_job("job", "detect")
    crop = min(Path("crops/face.partial" if is_rerun else "crops").glob("*.png"))
    crop.rename(tmp_path / "moved.png")
    result = run_job("job", "detect", "--resume")
    assert result.exit_code == 1
    assert f"{crop}: the stopped job wrote this file, and it is missing" in result.stderr
    (tmp_path / "moved.png").rename(crop)
    assert run_job("job", "detect", "--resume").exit_code == 0
    assert read_outputs(tmp_path / "job") == expected


def test_recording_added_after_finishing_began_is_included(run_job, tmp_path, monkeypatch, caplog):
    (tmp_path / "in/b.png").unlink()
    with monkeypatch.context() as patch:
        interrupt_before_removing_progress(patch)
        run_job("job", "track directory")
    shutil.copy(tmp_path / "in/a.avi", tmp_path / "in/c.avi")
    assert run_job("job", "track directory", "--resume").exit_code == 0
    assert "starts again" not in caplog.text
    assert run_job("whole", "track directory").exit_code == 0
    assert read_outputs(tmp_path / "job") == read_outputs(tmp_path / "whole")


def iterate_objects(value, path=()):
    """Yield the path and value of each JSON object within `value`."""
    if isinstance(value, dict):
        yield path, value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iterate_objects(child, (*path, key))


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ((), "finished"),
        (("place",), "is_scanned"),
        (("states", "rows"), "checksum"),
        (("states", "counts", "places", "lines", 0), "forward"),
        (("states", "tracks", "hindsight", "association", "clock"), "step"),
    ],
)
@pytest.mark.parametrize("change", ["missing", "unknown"])
def test_missing_or_unknown_field_is_an_error(run_job, monkeypatch, path, field, change):
    with monkeypatch.context() as patch:
        interrupt_at_frame(patch, 6)
        run_job("job", "track")
    progress = json.loads(Path("rows.csv.progress").read_text())
    fields = dict(iterate_objects(progress))[path]
    if change == "missing":
        del fields[field]
    else:
        fields[f"{field}_renamed"] = fields[field]
    Path("rows.csv.progress").write_text(json.dumps(progress))
    files_before = read_files(Path())
    result = run_job("job", "track", "--resume")
    assert result.exit_code == 1
    assert re.search(rf"rows.csv.progress: .*{change}.* field `{field}", result.stderr)
    assert read_files(Path()) == files_before


@pytest.mark.slow
@pytest.mark.parametrize("input_name", ["video.avi", "frames"])
def test_blur_saves_no_pixels_and_restores_them_from_its_input(input_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lcdetect.io.video.writing._FRAMES_PER_SEGMENT", 4)
    monkeypatch.setattr("lcdetect.jobs.runner._SAVE_SECONDS", 0)
    monkeypatch.setattr("lcdetect.tracking.hindsight._BATCH_SECONDS", 0)
    monkeypatch.setattr("lcdetect.jobs.stages.pace._judged_rate", lambda *_: 1.0)
    frames = generate_frames(30, shift=1)
    write_video(Path("video.avi"), frames, fps=1)
    Path("frames").mkdir()
    for index, frame in enumerate(frames):
        cv2.imwrite(f"frames/{index:02}.png", frame)
    output_name = input_name.replace("video", "safe").replace("frames", "safe")
    options = {"model": STORED / "haar-3.lcd", "threads": 1}
    review_path = lcdetect.blur(input_name, output_name, **options).review
    expected_review = review_path.read_text()
    assert "data:image/jpeg" in expected_review

    states = []  # as they are in memory at each save
    save_progress = Job._save

    def save_and_record(job, if_due=False):
        save_progress(job, if_due)
        if all(sink.can_stop_here for sink in job._sinks):
            states.append(json.loads(json.dumps({part.name: as_json(part.state) for part in job._stages})))

    monkeypatch.setattr(Job, "_save", save_and_record)
    with monkeypatch.context() as patch:
        interrupt_at_frame(patch, 8)
        with pytest.raises(KeyboardInterrupt):
            lcdetect.blur(input_name, output_name, **options)
    live_state = states[-1]
    pixel_fields = {"pixels", "snapshot", *(["glimpse"] if input_name == "frames" else [])}
    assert {path[-1] for path, fields in iterate_objects(live_state) if fields.get("data")} >= pixel_fields

    progress = json.loads(Path(f"{output_name}.covers.csv.progress").read_text())
    spool = [json.loads(line) for line in Path(f".{review_path.name}.entries").read_text().splitlines()]
    assert progress["states"]["review"]["tracks"]
    arrays = [(path, fields) for path, fields in iterate_objects([progress, spool]) if "dtype" in fields]
    assert {path[-1] for path, array in arrays if base64.b64decode(array["data"])} <= {
        *("box", "boxes", "windows", "redaction_boxes", "blobs", "scores", "ids", "classes"),
        *("observations", "appearance", "clothes"),  # These hold quartiles of color, four values for each body part.
    }

    states.clear()
    lcdetect.blur(input_name, output_name, resume=True, **options)
    for state in (states[0], live_state):
        for tracklet in state["tracks"]["hindsight"]["association"]["tracklets"]:
            if not tracklet["is_open"]:  # A closed tracklet never uses its snapshot again.
                del tracklet["snapshot"]
    assert states[0] == live_state
    assert review_path.read_text() == expected_review
