"""Compatibility tests with files of each released format version, made from synthetic signs and never regenerated."""

import json
import os
import shutil
import zipfile
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest

import lcdetect
from lcdetect.io.video.reading import VideoReader
from lcdetect.training.settings import create_settings
from lcdetect.training.stages.checkpoint import read_checkpoint, resume_checkpoint

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("name", ["haar", "lbp", "channels"])
def test_version_1_model_reproduces_stored_detections(name):
    detections = lcdetect.Detector(STORED_DIRECTORY / f"{name}-1.lcd").detect(
        STORED_DIRECTORY / "signs.png", threshold=0
    )
    expected = json.loads((STORED_DIRECTORY / "found.json").read_text())[name]
    assert np.column_stack([detections.boxes, detections.scores])[:2] == pytest.approx(np.array(expected), abs=1e-3)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", ["haar", "objects", "heads"])
def test_version_2_and_3_models_reproduce_stored_detections_after_resaving(name, version, tmp_path):
    original = STORED_DIRECTORY / f"{name}-{version}.lcd"
    lcdetect.load_model(original).save(tmp_path / "resaved")
    expected = json.loads((STORED_DIRECTORY / f"found-{version}.json").read_text())[name]
    for path in (original, tmp_path / "resaved"):
        detections = lcdetect.Detector(path).detect(STORED_DIRECTORY / "signs.png", threshold=0)
        assert np.column_stack([detections.boxes, detections.scores])[:2] == pytest.approx(np.array(expected), abs=1e-3)
    with np.load(original) as stored, np.load(tmp_path / "resaved") as resaved:
        assert all(np.array_equal(stored[key], resaved[key]) for key in stored if key != "header.json")
        sections = json.loads(stored["header.json"])["sections"]
    model = lcdetect.load_model(tmp_path / "resaved")
    assert {"settings": model.settings, "history": model.history} == sections["training"]["values"]


@pytest.mark.parametrize("name", ["haar-2", "objects-2", "haar-3", "objects-3"])
def test_version_2_and_3_checkpoints_load_without_loss(name):
    checkpoint = read_checkpoint(STORED_DIRECTORY / f"{name}.checkpoint")
    with np.load(STORED_DIRECTORY / f"{name}.checkpoint") as arrays:
        run = json.loads(arrays["header.json"])["sections"]["run"]["values"]
        assert np.array_equal(checkpoint.window_locations, arrays["run/addresses"])
        assert len(checkpoint.window_locations)
        assert all(
            np.array_equal(array, arrays[f"cascade/{key}"]) for key, array in checkpoint.cascade.to_arrays().items()
        )
    assert checkpoint.settings.to_dict().items() >= run["settings"].items()
    assert not checkpoint.defaults
    assert [record.to_dict() for record in checkpoint.stage_records] == run["stages"]
    assert checkpoint.data_digest == run["data"]
    assert checkpoint.checksum == run["checksum"]
    assert checkpoint.next_mining_pass == run["next_visit"]
    assert checkpoint.acceptance == run["acceptance"]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(("suffix", "flags"), [("csv", ["--time", "--fixed-camera"]), ("json", [])])
def test_version_2_and_3_detect_jobs_resume(run_cli, tmp_path, monkeypatch, version, suffix, flags):
    name = f"job-{version}.{suffix}"
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()
    for frame_index in range(8):
        os.utime(shutil.copy(STORED_DIRECTORY / "signs.png", f"frames/{frame_index}.png"), ns=(10**18, 10**18))
    shutil.copy(STORED_DIRECTORY / f"{name}.progress", tmp_path)
    partial_rows = (STORED_DIRECTORY / f"{name}.partial").read_text().replace(".png", ".old")
    Path(f"{name}.partial").write_text(partial_rows)
    if version == 3:  # Version 3 verifies the partial output by its checksum.
        progress = json.loads(Path(f"{name}.progress").read_text())
        progress["states"]["rows"]["checksum"] = zlib.crc32(partial_rows.encode())
        Path(f"{name}.progress").write_text(json.dumps(progress))
    command = ["detect", "frames", "--model", STORED_DIRECTORY / "objects-2.lcd", *flags, "--out"]
    assert run_cli(*command, name, "--resume").exit_code == 0
    assert run_cli(*command, f"whole-{name}").exit_code == 0
    assert Path(name).read_text().splitlines()[:7] == (partial_rows + "," * name.endswith("json")).splitlines()
    uninterrupted_rows = Path(f"whole-{name}").read_text()
    assert Path(name).read_text().splitlines()[7:] == uninterrupted_rows.splitlines()[7:]
    assert "7.png" in uninterrupted_rows


def test_version_3_track_job_resumes_with_same_ids(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()
    signs = cv2.imread(str(STORED_DIRECTORY / "signs.png"), cv2.IMREAD_GRAYSCALE)
    for frame_index in range(60):
        cv2.imwrite(
            f"frames/{frame_index}.bmp", np.pad(signs, ((0, 0), (2 * frame_index, 120 - 2 * frame_index)), "edge")
        )
        os.utime(f"frames/{frame_index}.bmp", ns=(10**18, 10**18))
    for suffix in ("partial", "progress"):
        shutil.copy(STORED_DIRECTORY / f"track-3.csv.{suffix}", tmp_path)
    command = [
        "track",
        "frames",
        "--model",
        STORED_DIRECTORY / "haar-3.lcd",
        "--rate",
        2,
        "--moving-camera",
        "--scan-rate",
        5,
    ]
    assert run_cli(*command, "--out", "track-3.csv", "--resume").exit_code == 0
    rows = Path("track-3.csv").read_text()
    assert rows.startswith((STORED_DIRECTORY / "track-3.csv.partial").read_text())
    ids = [row.split(",")[3] for row in rows.splitlines()[1:]]
    assert ids.count("1") == ids.count("2") == 60


def test_version_3_scene_round_trips_without_loss(tmp_path):
    lcdetect.Scene.load(STORED_DIRECTORY / "signs-3.scene").save(tmp_path / "resaved.scene")
    with np.load(STORED_DIRECTORY / "signs-3.scene") as stored, np.load(tmp_path / "resaved.scene") as resaved:
        assert json.loads(resaved["header.json"])["sections"] == json.loads(stored["header.json"])["sections"]
        assert sorted(resaved) == sorted(stored)
        for key in set(stored) - {"header.json"}:
            np.testing.assert_array_equal(resaved[key], stored[key], err_msg=key)


def test_version_3_scene_reproduces_stored_detections():
    scene = lcdetect.Scene.load(STORED_DIRECTORY / "signs-3.scene")
    image = np.roll(cv2.imread(str(STORED_DIRECTORY / "signs.png")), 40, axis=1)
    detections = lcdetect.Detector(STORED_DIRECTORY / "haar-3.lcd").detect(image, scene=scene, threshold=0)
    expected = [[55.5759, 28.5147, 48.1091, 48.1227, 0.9687], [9.2572, 19.8551, 29.5289, 29.5844, 0.2936]]
    assert np.column_stack([detections.boxes, detections.scores])[:2] == pytest.approx(np.array(expected), abs=1e-3)
    assert scene.is_learnt
    assert scene.step == 141


def test_version_3_blur_job_resumes_to_the_outputs_of_an_uninterrupted_run(run_cli, tmp_path, monkeypatch, caplog):
    """The job stopped after 250 of 300 frames, with open tracks, templates, and open and spooled review entries."""
    monkeypatch.chdir(shutil.copytree(STORED_DIRECTORY / "blur-3", tmp_path / "job"))
    os.utime("signs.mp4", ns=(10**18, 10**18))
    spooled_tiles = [
        json.loads(line)["tile"]["data"] for line in Path(".safe.mp4.review.html.entries").read_text().splitlines()
    ]
    command = ["blur", "signs.mp4", "--model", STORED_DIRECTORY / "haar-3.lcd", "--threads", 1, "--out"]
    assert run_cli(*command, "safe.mp4", "--resume").exit_code == 0
    assert "starts again" not in caplog.text
    assert run_cli(*command, "whole.mp4").exit_code == 0
    assert Path("safe.mp4.covers.csv").read_text() == Path("whole.mp4.covers.csv").read_text()
    assert len(list(VideoReader(Path("safe.mp4")).iter_frames())) == 300
    review = Path("safe.mp4.review.html").read_text()
    assert review.count("<img") == Path("whole.mp4.review.html").read_text().count("<img")
    assert [tile for tile in spooled_tiles if tile not in review] == []


@pytest.mark.parametrize("version", [1, 2, 3])
def test_exported_xml_preserves_calibration_and_settings(version):
    from_xml, from_model = (
        lcdetect.load_model(STORED_DIRECTORY / f"haar-{version}.{suffix}") for suffix in ("xml", "lcd")
    )
    assert from_xml.calibration == from_model.calibration
    assert from_xml.scanning == from_model.scanning
    assert from_xml.settings == from_model.settings
    assert from_xml.scanning.min_dense_scale == 1
    assert from_xml.cascade.min_contrast == from_model.cascade.min_contrast == (10 if version == 3 else 2)


@pytest.mark.parametrize("name", ["haar", "lbp", "channels"])
def test_version_1_model_round_trips_without_loss(name, tmp_path):
    with zipfile.ZipFile(STORED_DIRECTORY / f"{name}-1.lcd") as archive:
        header = json.loads(archive.read("header.json"))
    lcdetect.load_model(STORED_DIRECTORY / f"{name}-1.lcd").save(tmp_path / "resaved")
    resaved = lcdetect.load_model(tmp_path / "resaved")
    assert resaved.settings == header["settings"]
    assert resaved.history == header["history"]
    added_defaults = {"refines": True, "least_pixels": 0, "overhang": 0, "lenient_stages": 0}
    assert resaved.scanning.to_dict() == header["scanning"] | added_defaults
    assert resaved.calibration.to_dict() == header["calibration"]
    with np.load(STORED_DIRECTORY / f"{name}-1.lcd") as arrays:
        assert np.array_equal(resaved.prototypes, arrays["prototypes"])
        assert all(np.array_equal(array, arrays[key]) for key, array in resaved.cascade.to_arrays().items())


@pytest.mark.parametrize("name", ["haar", "channels"])
def test_version_1_checkpoint_loads_without_loss(name):
    path = STORED_DIRECTORY / f"{name}-1.checkpoint"
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read("header.json"))
    checkpoint = resume_checkpoint(path, create_settings(header["settings"] | {"second_look": False}), header["data"])
    assert [record.to_dict() for record in checkpoint.stage_records] == header["stages"]
    assert checkpoint.next_mining_pass == header["next_visit"]
    assert checkpoint.acceptance == header["acceptance"]
    with np.load(path) as arrays:
        assert np.array_equal(checkpoint.window_locations, arrays["addresses"])
        assert len(checkpoint.window_locations)
        assert all(np.array_equal(array, arrays[key]) for key, array in checkpoint.cascade.to_arrays().items())


def test_version_1_detect_job_resumes(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()
    for frame_index in range(4):
        shutil.copy(STORED_DIRECTORY / "signs.png", f"frames/{frame_index}.png")
    for suffix in ("partial", "progress"):
        shutil.copy(STORED_DIRECTORY / f"job-1.csv.{suffix}", tmp_path)
    Path("job-1.csv.partial").write_text(Path("job-1.csv.partial").read_text().replace("0.png", "0.old"))
    command = ["detect", "frames", "--model", STORED_DIRECTORY / "channels-1.lcd"]
    assert run_cli(*command, "--out", "job-1.csv", "--resume").exit_code == 0
    assert Path("job-1.csv").read_text() == run_cli(*command).stdout.replace("0.png", "0.old")


def test_job_with_replaced_shipped_model_restarts_and_backs_up_rows(run_cli, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()
    for frame_index in range(4):
        shutil.copy(STORED_DIRECTORY / "signs.png", f"frames/{frame_index}.png")
    progress = json.loads((STORED_DIRECTORY / "job-1.csv.progress").read_text())
    progress["job"] |= {
        "--model": "8b4fd3ad7d1fe278b3b89f84898338de6d4e20a4a4a1bfbf3aca314ad47ddf89",
        "--threshold": 0.0,
    }
    Path("job.csv.progress").write_text(json.dumps(progress))
    shutil.copy(STORED_DIRECTORY / "job-1.csv.partial", "job.csv.partial")
    command = ["detect", "frames", "--threshold", 0, "--out", "job.csv", "--resume"]
    assert "other --model" in run_cli(*command, "--model", "local-context").stderr
    assert run_cli(*command).exit_code == 0
    assert Path("job.csv").read_text() == run_cli("detect", "frames", "--threshold", 0).stdout
    assert Path("job.earlier-1.csv").read_text() == (STORED_DIRECTORY / "job-1.csv.partial").read_text()
    assert "starts again, since its model has been replaced" in caplog.text
    assert "job.earlier-1.csv" in caplog.text


def test_version_1_mot_job_rewrites_rows_with_one_based_coordinates(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()
    for frame_index in range(4):
        shutil.copy(STORED_DIRECTORY / "signs.png", f"frames/{frame_index}.png")
    Path("job.progress").write_text((STORED_DIRECTORY / "job-1.csv.progress").read_text().replace('"csv"', '"mot"'))
    Path("job.partial").write_text("1,-1,106.89,3.16,25.42,25.43,0.982016,-1,-1,-1\n" * 8)
    command = ["detect", "frames", "--model", STORED_DIRECTORY / "channels-1.lcd", "--format", "mot"]
    assert run_cli(*command, "--out", "job", "--resume").exit_code == 0
    assert Path("job").read_text() == run_cli(*command).stdout
