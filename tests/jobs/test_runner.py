"""What the runner promises of every job."""

import errno
import os
import shutil
import signal
from pathlib import Path

import cv2
import pytest
from synthetic_data import generate_street_frames, load_astronaut, write_images, write_video

import lcdetect
from lcdetect.io.video.copying import VideoTranscoder
from lcdetect.io.video.reading import VideoReader
from lcdetect.jobs.reporting import Reporter
from lcdetect.jobs.sinks.tables import Table

QUICK = ["--threads", "1", "--min-face", "12", "--max-face", "20"]
JOBS = {
    "detect": "detect ../in/b.avi --out rows.csv --crops crops --video v.avi --every 2",
    "track": "track ../in/b.avi --out rows.csv --line 80,0,80,99 --people people.csv --best best --video v.avi",
    "track a folder": "track ../in --out rows.csv --line 80,0,80,99 --people people.csv",
    "track one camera": "track ../in --out rows.csv --one-camera --line 80,0,80,99 --zone 40,0,120,0,120,90,40,90 "
    "--began 2026-03-01T08:30Z --events events.csv --report report",
    "blur": "blur ../in --out safe",
}
FRAMES = 64


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """At 2 frames a second, so that tracks are settled, and rows come, well before the end."""
    folder = tmp_path_factory.mktemp("runner")
    people = [lambda n: (20 + 5 * (n % 40), 25, 15, (20, 20, 160)) if n % 40 < 25 else None]
    frames = list(generate_street_frames(FRAMES, people, size=(160, 96)))
    (folder / "in").mkdir()
    write_video(folder / "in/a.avi", frames[:8], fps=2)
    write_video(folder / "in/b.avi", frames, fps=2)
    return folder / "in"


@pytest.fixture
def run(run_cli, recordings, tmp_path, monkeypatch):
    """Runs a job in a folder of the given name."""
    (tmp_path / "in").symlink_to(recordings)
    monkeypatch.setattr("lcdetect.io.video.writing._FRAMES_PER_SEGMENT", 4)
    monkeypatch.setattr("lcdetect.jobs.runner._SAVE_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", lambda _: None)

    hang_up = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup ignores it, and so would a job.

    def in_folder(name, job, *more):
        (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / name)
        return run_cli(*JOBS[job].split(), *QUICK, *more)

    yield in_folder
    signal.signal(signal.SIGHUP, hang_up)


def contents(folder):
    """All but the records. A video counts by its frames, since an encoder need not repeat its bytes."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.parent.name != ".lcdetect")
    return {
        str(path.relative_to(folder)): [frame.tobytes() for _, frame in VideoReader(path).iter_frames()]
        if path.suffix == ".avi" and ".parts" not in str(path)
        else path.read_bytes()
        for path in files
        if path.name != ".lcdetect-sources.json"
    }


def at_row(monkeypatch, number, happen):
    """Just before the rows of this frame of b.avi are written, and so after its other outputs."""
    write = Table.write

    def patched(table, source, frame):
        if table.name == "rows" and frame.number == number and frame.name.endswith("b.avi"):
            happen()
        write(table, source, frame)

    monkeypatch.setattr(Table, "write", patched)


def fill_the_disk():
    raise lcdetect.DataError("cannot write") from OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_a_job_that_is_stopped_twice_keeps_earlier_outputs_and_resumes_to_the_same(
    run, job, tmp_path, monkeypatch, caplog
):
    assert run("whole", job).exit_code == 0
    whole = contents(tmp_path / "whole")
    shutil.copytree(tmp_path / "whole", tmp_path / "cut")
    with monkeypatch.context() as patch:
        at_row(patch, 10, lambda: signal.raise_signal(signal.SIGHUP))
        stopped = run("cut", job)
    (partial,) = set(Path().glob("*.partial")) - {Path("people.csv.partial"), Path("events.csv.partial")}
    assert stopped.exit_code == 1 and str(partial) in stopped.stderr and "--resume goes on" in caplog.text
    assert partial.read_text().splitlines()[-1].split(",")[1] == "10"
    assert "Add --resume" in run("cut", job).stderr
    with monkeypatch.context() as patch:
        at_row(patch, 46, fill_the_disk)
        stopped = run("cut", job, "--resume")
    assert stopped.exit_code == 1 and f"{partial}, and --resume goes on" in stopped.stderr
    # A run of blur removes the earlier copies when it starts.
    earlier_outputs = {name: content for name, content in whole.items() if Path(name).parts[0] != "safe"}
    assert contents(tmp_path / "cut").items() >= earlier_outputs.items()

    scanned = []
    monkeypatch.setattr(Reporter, "__call__", lambda _, frame: scanned.append(frame.number))
    assert run("cut", job, "--resume").exit_code == 0
    assert contents(tmp_path / "cut") == whole and min(scanned, default=FRAMES) >= 40


def test_a_job_whose_files_are_gone_starts_again_and_keeps_its_rows(run, tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        at_row(patch, 20, fill_the_disk)
        run("cut", "track")
    rows = Path("rows.csv.partial").read_text()
    shutil.rmtree(".v.avi.parts")
    assert "other --rate" in run("cut", "track", "--resume", "--rate", 9).stderr
    assert "a stopped `track` job" in run("cut", "detect", "--resume").stderr
    assert (
        run("cut", "track", "--resume").exit_code == 0
        and "starts again, since what it had written of its video" in caplog.text
    )
    assert Path("rows.earlier-1.csv").read_text() == rows and Path("rows.csv").read_text().startswith(rows)


def test_rows_that_were_changed_since_are_not_built_on(run, monkeypatch):
    with monkeypatch.context() as patch:
        at_row(patch, 20, fill_the_disk)
        run("cut", "detect")
    rows = Path("rows.csv.partial").read_text()
    Path("rows.csv.partial").write_text(rows.replace("b.avi", "c.avi"))
    assert run("cut", "detect", "--resume").exit_code == 0
    assert Path("rows.csv").read_text().startswith(rows) and "c.avi" in Path("rows.earlier-1.csv").read_text()


@pytest.mark.parametrize(
    "damage", [lambda old: old[:99], lambda old: old.replace('"version": 4', '"version": 9'), "[]".format]
)
def test_a_damaged_progress_file_is_named_and_costs_no_rows(run, monkeypatch, damage):
    with monkeypatch.context() as patch:
        at_row(patch, 4, fill_the_disk)
        run("cut", "detect")
    progress, rows = Path("rows.csv.progress"), Path("rows.csv.partial").read_text()
    progress.write_text(damage(progress.read_text()))
    assert "rows.csv.progress: damaged, or from a later release" in run("cut", "detect", "--resume").stderr
    progress.unlink()
    assert run("cut", "detect", "--stop", 2).exit_code == 0 and Path("rows.earlier-1.csv").read_text() == rows


def test_a_progress_file_that_another_program_holds_does_not_end_the_job(run, monkeypatch):
    replace = Path.replace

    def held(path, target):
        if Path(target).suffix == ".progress" and Path(target).exists():
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr("lcdetect.core.outputs._RETRY_DELAYS_SECONDS", ())
    assert run("held", "detect").exit_code == 0 and not Path("rows.csv.progress").exists()


def walkers():
    return generate_street_frames(20, [lambda n: (20 + 4 * n, 25, 15, (20, 20, 160))], size=(160, 96))


def test_ctrl_c_in_the_middle_of_a_live_frame_ends_the_job_with_all_its_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write = Table.write

    def interrupted(table, source, frame):
        if frame.number == 12:
            signal.raise_signal(signal.SIGINT)  # Both tables send it, as a shell and its parent may.
        write(table, source, frame)

    monkeypatch.setattr(Table, "write", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert lcdetect.track(walkers(), "t.csv", rate=10, people="p.csv", video="v.avi").count == 1
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert Path("t.csv").read_text().splitlines()[-1].startswith("pictures,12,1.2,1,")
    assert ",12," in Path("p.csv").read_text() and len(list(VideoReader(Path("v.avi")).iter_frames())) == 13


def test_a_live_job_that_fails_keeps_its_results_and_the_next_one_sets_them_aside(tmp_path, monkeypatch, caplog):
    def failing():
        yield from walkers()
        raise RuntimeError("the camera's driver")

    monkeypatch.chdir(tmp_path)
    lcdetect.detect_files(walkers(), "d.csv", crops="crops", video="v.mp4", stop=1)
    with pytest.raises(RuntimeError):
        lcdetect.detect_files(failing(), "d.csv", crops="crops", video="v.mp4")
    rows = Path("d.csv.partial").read_text()
    assert "\npictures,19," in rows and "d.csv.partial" in caplog.text
    lcdetect.detect_files(walkers(), "d.csv", crops="crops", video="v.mp4", stop=1)
    assert Path("d.earlier-1.csv").read_text() == rows
    assert len(list(Path("crops/face.earlier-1").iterdir())) == rows.count("\n") - 1
    assert [len(list(VideoReader(Path(name)).iter_frames())) for name in ("v.earlier-1.mp4", "v.mp4")] == [20, 1]


def test_no_bad_file_ends_a_folder_s_blur(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    frames = list(walkers())[:3]
    for name in "abcd":
        write_video(Path(f"in/{name}.avi"), frames)
    Path("in/a.avi").write_bytes(b"junk" * 99)
    latin_1 = os.fsdecode(b"caf\xe9.jpg")
    for name in ("e.bmp", "f.pam", "g.jpg"):
        cv2.imwrite(f"in/{name}", load_astronaut(128))
    shutil.copy("in/g.jpg", "in/h.mpo")
    os.rename("in/g.jpg", f"in/{latin_1}")
    finish = VideoTranscoder.finish

    def failing(copy):
        if not failing.count:
            failing.count += 1
            raise lcdetect.DataError("out/b.avi: cannot write: Invalid argument")
        finish(copy)

    monkeypatch.setattr(VideoTranscoder, "finish", failing)
    for _ in range(2):
        failing.count = 0
        done = lcdetect.blur("in", "out")
        assert [failure.split(":")[0] for failure in done.failures] == ["in/a.avi", "in/b.avi"] and done.frames == 10
    assert sorted(os.listdir("out")) == ["c.avi", latin_1, "d.avi", "e.bmp", "f.pam.png", "h.mpo"]


def test_the_folder_to_release_never_holds_an_original(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(Path("photos/raw"), [load_astronaut(64)])
    Path("linked").mkdir()
    Path("linked/other.png").symlink_to("../photos/raw/0.png")
    for source, out in (
        ("photos/raw", "photos"),
        ("photos/raw", "."),
        ("photos/raw/%d.png", "photos"),
        ("linked", "photos"),
    ):
        refused = run_cli("blur", source, "--out", out, "--overwrite")
        assert refused.exit_code == 2 and "mix with the copies" in refused.stderr
