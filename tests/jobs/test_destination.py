"""The output of `blur` holds the current run's redacted files and nothing else."""

import errno
import hashlib
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from synthetic_data import load_astronaut, write_images, write_video

import lcdetect
from lcdetect import DataError, UsageError
from lcdetect.io.images import read_image
from lcdetect.io.video.reading import VideoReader
from lcdetect.jobs.sinks.copies import Copies
from lcdetect.jobs.sinks.destination import Destination

IMAGE_NAMES = ["0.png", "1.png", "sub/0.png"]
SMALL_REGION = (0, 0, 8, 8)
FULL_REGION = (0, 0, 64, 64)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    write_images(tmp_path / "in", [load_astronaut(64)] * 2)
    write_images(tmp_path / "in/sub", [load_astronaut(64)])
    (tmp_path / "covers.csv").write_text("image,id,x,y,w,h\n")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr("lcdetect.io.video.writing._FRAMES_PER_SEGMENT", 2)
    monkeypatch.setattr("lcdetect.jobs.runner._SAVE_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", lambda _: None)


def run_blur(source="../in", out="safe", region=FULL_REGION, **options):
    return lcdetect.blur(source, out, covers="../covers.csv", region=region, threads=1, **options)


def run_interrupted_blur(monkeypatch, written_frame_count, **arguments):
    original_write = Copies.write
    frames = []

    def write(sink, source, frame):
        if len(frames) == written_frame_count:
            raise KeyboardInterrupt
        frames.append(frame)
        original_write(sink, source, frame)

    with monkeypatch.context() as patch:
        patch.setattr(Copies, "write", write)
        with pytest.raises(KeyboardInterrupt):
            run_blur(**arguments)


def list_files(directory="safe"):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if not path.is_dir())


def read_files(directory="."):
    return {name: Path(directory, name).read_bytes() for name in list_files(directory)}


def is_fully_redacted(path):
    images = [image for _, image in VideoReader(path).iter_frames()] if path.suffix == ".avi" else [read_image(path)]
    return all(np.ptp(image) < 10 for image in images)


def test_directory_holds_only_copies():
    run_blur()
    assert sorted(path.relative_to("safe").as_posix() for path in Path("safe").rglob("*")) == sorted(
        [*IMAGE_NAMES, "sub"]
    )
    assert [path.name for path in Path().glob(".*")] == [".lcdetect"]


def test_rerun_removes_copy_of_unreadable_input():
    run_blur(region=SMALL_REGION)
    Path("../in/sub/0.png").write_bytes(b"damaged")
    assert len(run_blur().failures) == 1
    assert sorted(os.listdir("safe")) == ["0.png", "1.png"]


def test_rerun_moves_copy_of_removed_input_out_of_directory(caplog):
    run_blur(region=SMALL_REGION)
    earlier_copy = Path("safe/sub/0.png").read_bytes()
    shutil.rmtree("../in/sub")
    run_blur()
    assert sorted(os.listdir("safe")) == ["0.png", "1.png"]
    assert read_files("safe.earlier-1") == {"sub/0.png": earlier_copy}
    assert "safe.earlier-1" in caplog.text


def test_interrupted_rerun_keeps_no_earlier_copy(monkeypatch):
    run_blur(region=SMALL_REGION)
    run_interrupted_blur(monkeypatch, 1)
    assert list_files() == ["0.png"]
    assert is_fully_redacted(Path("safe/0.png"))


def test_failed_rerun_removes_single_output_file():
    run_blur("../in/0.png", "safe.png", SMALL_REGION)
    Path("../in/0.png").write_bytes(b"damaged")
    with pytest.raises(DataError, match=r"0\.png"):
        run_blur("../in/0.png", "safe.png")
    assert not Path("safe.png").exists()


def test_failed_run_keeps_user_file_despite_overwrite():
    Path("safe.png").write_bytes(b"user data")
    Path("../in/0.png").write_bytes(b"damaged")
    with pytest.raises(DataError):
        run_blur("../in/0.png", "safe.png", overwrite=True)
    assert Path("safe.png").read_bytes() == b"user data"


def test_rejected_rerun_reports_earlier_output():
    run_blur("../in/0.png", "safe.png")
    with pytest.raises(DataError, match=r"safe\.png is unchanged, and still holds the output of an earlier run"):
        run_blur("../in/missing.png", "safe.png")
    assert Path("safe.png").exists()


@pytest.mark.parametrize("name", ["notes.txt", "Thumbs.db", ".hidden", "sub/extra.png", ".lcdetect/a.png", "1.png"])
def test_user_file_is_an_error_before_any_change(name):
    run_blur(region=SMALL_REGION)
    Path("safe", name).parent.mkdir(exist_ok=True)
    Path("safe", name).write_bytes(b"user data")
    files_before = read_files()
    with pytest.raises(UsageError, match=name):
        run_blur()
    assert read_files() == files_before


def test_modified_copy_of_removed_input_is_an_error_despite_overwrite():
    run_blur()
    Path("safe/1.png").write_bytes(b"user data")
    Path("../in/1.png").unlink()
    with pytest.raises(UsageError, match=r"1\.png"):
        run_blur(overwrite=True)


def test_overwrite_moves_modified_copy_out_of_directory():
    run_blur()
    Path("safe/1.png").write_bytes(b"user data")
    run_blur(overwrite=True)
    assert is_fully_redacted(Path("safe/1.png"))
    assert read_files("safe.earlier-1") == {"1.png": b"user data"}


def test_symbolic_link_in_directory_is_an_error():
    Path("safe").mkdir()
    Path("safe/originals").symlink_to("../../in")
    with pytest.raises(UsageError, match="originals"):
        run_blur()


def test_output_inside_another_output_directory_is_an_error():
    run_blur()
    with pytest.raises(UsageError, match="another run of blur"):
        run_blur("../in/0.png", "safe/0.png")
    assert list_files() == IMAGE_NAMES


def test_rerun_keeps_file_mode_across_interruption(monkeypatch):
    run_blur()
    Path("safe/1.png").chmod(0o600)
    run_interrupted_blur(monkeypatch, 1)
    run_blur(resume=True)
    assert stat.S_IMODE(Path("safe/1.png").stat().st_mode) == 0o600


def test_directory_of_version_0_3_0_is_recognized():
    for name in [*IMAGE_NAMES, "removed.png"]:
        path = Path("safe", name)
        (path.parent / ".lcdetect").mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"copy")
        record = f"4 {hashlib.sha256(b'copy').hexdigest()} a copy with its heads hidden\n"
        (path.parent / ".lcdetect" / path.name).write_text(record)
    Path("safe/.a.mp4.parts").mkdir()
    Path("safe/.a.mp4.parts/250.mp4").write_bytes(b"video part")
    Path("safe/.0123456789ab.partial.png").write_bytes(b"truncated")
    run_blur()
    assert list_files() == IMAGE_NAMES
    assert sorted(os.listdir("safe")) == ["0.png", "1.png", "sub"]


def test_directory_on_another_file_system(monkeypatch):
    original_replace = Path.replace

    def replace(path, target):
        if path.parent.suffix == ".staging":
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return original_replace(path, target)

    monkeypatch.setattr(Path, "replace", replace)
    run_blur(region=SMALL_REGION)
    run_blur()
    assert list_files() == IMAGE_NAMES


def test_concurrent_run_is_an_error():
    with Destination(Path("safe"), True, [], False).lock(), pytest.raises(DataError, match="safe: another run"):
        run_blur()


def test_resume_writes_deleted_copy_again(monkeypatch):
    run_interrupted_blur(monkeypatch, 2)
    Path("safe/0.png").unlink()
    run_blur(resume=True)
    assert list_files() == IMAGE_NAMES


def test_resume_keeps_no_copy_of_an_intervening_run(monkeypatch):
    run_interrupted_blur(monkeypatch, 2)
    shutil.copy("../covers.csv", "safe.covers.csv")  # With this table as input, a run has another progress file.
    lcdetect.blur("../in", "safe", covers="safe.covers.csv", region=SMALL_REGION, review="other.html")
    Path("safe.covers.csv").unlink()
    run_blur(resume=True)
    assert [name for name in IMAGE_NAMES if not is_fully_redacted(Path("safe", name))] == []


@pytest.mark.slow
def test_kill_at_each_step_leaves_only_copies_and_resume_completes(tmp_path, monkeypatch):
    shutil.rmtree("../in/sub")
    write_video(Path("../in/v.avi"), [load_astronaut(64)] * 3)
    expected_names = ["0.png", "1.png", "v.avi"]
    run_blur(region=SMALL_REGION)
    snapshots = []

    def take_snapshot_before(function):
        def wrapper(path, *arguments, **keywords):
            if not str(path).endswith(".lock") and os.path.basename(path) != ".lcdetect":
                snapshots.append(shutil.copytree(tmp_path / "work", tmp_path / f"snapshot-{len(snapshots)}"))
            return function(path, *arguments, **keywords)

        return wrapper

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "rmdir"):
            patch.setattr(os, name, take_snapshot_before(getattr(os, name)))
        run_blur()
    assert len(snapshots) > 20
    for snapshot in snapshots:
        monkeypatch.chdir(snapshot)
        assert set(list_files()) <= set(expected_names), snapshot
        assert len({is_fully_redacted(path) for path in Path("safe").iterdir()}) <= 1, snapshot
        assert run_blur(resume=True).frames == 5, snapshot
        assert list_files() == expected_names, snapshot
        assert all(map(is_fully_redacted, Path("safe").iterdir())), snapshot
        assert len(list(VideoReader(Path("safe/v.avi")).iter_frames())) == 3, snapshot
        assert [path.name for path in Path().glob(".*")] == [".lcdetect"], snapshot
