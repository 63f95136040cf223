import csv
import functools
import http.server
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import cv2
import motmetrics
import numpy as np
import pytest
from synthetic_data import generate_walking_frames, load_astronaut, write_images, write_video

import lcdetect
from lcdetect.io.video.reading import VideoReader

LCDETECT = [sys.executable, "-m", "lcdetect"]


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def frames_of(run):
    return sorted({int(row["frame"]) for row in rows_of(run.stdout)})


def wait_for(condition, process):
    deadline = time.monotonic() + 400
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)


def test_ranges_apply_to_videos_folders_and_patterns(run_cli, walking_video, tmp_path):
    write_images(tmp_path, generate_walking_frames(25))
    for source in (walking_video, tmp_path, tmp_path / "%d.png"):
        run = run_cli("detect", source, "--start", 3, "--stop", 21, "--every", 6)
        assert run.stdout.startswith("image,frame,x,y,w,h,score\n") and frames_of(run) == [3, 9, 15]


def test_all_formats_hold_the_same_boxes(run_cli, walking_video, tmp_path):
    for name, flags in [("a.csv", []), ("a.jsonl", []), ("a.json", []), ("a.txt", ["--format", "mot"])]:
        assert run_cli("detect", walking_video, "--stop", 4, "--out", tmp_path / name, *flags).exit_code == 0
    table = [[float(value) for value in list(row.values())[1:]] for row in rows_of((tmp_path / "a.csv").read_text())]
    lines = [list(json.loads(line).values())[1:] for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    coco = [[row["image_id"] - 1, *row["bbox"], row["score"]] for row in json.loads((tmp_path / "a.json").read_text())]
    mot = np.loadtxt(tmp_path / "a.txt", delimiter=",")[:, [0, 2, 3, 4, 5, 6]] - (1, 1, 1, 0, 0, 0)
    assert len(table) >= 4 and table == lines == coco and mot == pytest.approx(np.array(table))
    assert len(list(tmp_path.glob("[!.]*"))) == 4


def test_pictures_crops_and_video_are_written(run_cli, walking_video, tmp_path):
    run = run_cli(
        "detect",
        walking_video,
        "--stop",
        6,
        "--draw",
        tmp_path / "d",
        "--crops",
        tmp_path / "c",
        "--video",
        tmp_path / "v.mp4",
    )
    assert len(list((tmp_path / "d").glob("*.jpg"))) == len(list(VideoReader(tmp_path / "v.mp4").iter_frames())) == 6
    assert len(list((tmp_path / "c").glob("*.png"))) == len(rows_of(run.stdout))
    assert 12 < len(cv2.imread(str(tmp_path / "c/walk-000000.face-0.png"))) < 28


def test_a_mask_limits_the_region(run_cli, walking_video, tmp_path):
    cv2.imwrite(str(tmp_path / "right.png"), np.uint8([[0, 255]]).repeat(160, 0).repeat(160, 1))
    for flags in ([], ["--fixed-camera"]):
        rows = rows_of(run_cli("detect", walking_video, "--stop", 100, "--mask", tmp_path / "right.png", *flags).stdout)
        assert 25 < len(rows) < 55 and min(float(row["x"]) for row in rows) > 145


def test_a_region_limits_the_scan_as_a_mask_does(run_cli, walking_video):
    for command in ("detect", "track"):
        rows = rows_of(run_cli(command, walking_video, "--stop", 100, "--region", "160,0,999,999").stdout)
        assert 25 < len(rows) < 55 and min(float(row["x"]) for row in rows) > 145
    for region, status, cause in (
        ("1,2,3", 2, "four numbers"),
        ("0,0,0,9", 2, "at least 1"),
        ("400,0,9,9", 1, "outside"),
    ):
        run = run_cli("detect", walking_video, "--region", region)
        assert run.exit_code == status and cause in run.stderr


def test_no_output_overwrites_an_input_and_namesakes_stay_apart(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("=a", "b"):
        write_images(tmp_path / folder, [load_astronaut(96)])
    before = (tmp_path / "b/0.png").read_bytes()
    os.link("b/0.png", "link.csv")
    assert run_cli("detect", "b", "--out", "link.csv").exit_code == 2
    runs = [run_cli("detect", "=a", "b", "--draw", "b").stdout for _ in range(2)]
    assert (
        runs[0] == runs[1]
        and rows_of(runs[0])[0]["image"] == "'=a/0.png"
        and (tmp_path / "b/0.png").read_bytes() == before
    )
    assert sorted(path.name for path in (tmp_path / "b").glob("0*")) == ["0.boxes.jpg", "0.png", "0~2.boxes.jpg"]


def test_broken_inputs_are_named_and_the_rest_is_done(run_cli, walking_video, tmp_path):
    write_images(tmp_path / "in", [load_astronaut(96)] * 3)
    (tmp_path / "in/1.png").write_bytes(b"")
    (tmp_path / "in/cut.avi").write_bytes(walking_video.read_bytes()[: walking_video.stat().st_size // 10])
    (tmp_path / "in/junk.mp4").write_bytes(b"junk" * 99)
    run = run_cli("detect", tmp_path / "gone.jpg", tmp_path / "in", "--out", tmp_path / "out.csv")
    assert run.exit_code == 1 and all(
        name in run.stderr for name in ("gone.jpg", "1.png", "junk.mp4", "but declares 300")
    )
    done = (tmp_path / "out.csv").read_text()
    assert {os.path.basename(row["image"]) for row in rows_of(done)} == {"0.png", "2.png", "cut.avi"}
    assert run_cli("detect", tmp_path / "in/1.png", "--out", tmp_path / "out.csv").exit_code == 1
    assert (tmp_path / "out.csv").read_text() == done


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_a_clear_error(run_cli, walking_video):
    run = run_cli("detect", walking_video, "--out", "/dev/full")
    assert run.exit_code == 1 and "No space left" in run.stderr


def test_a_stream_is_read_and_its_password_is_not_repeated(run_cli, walking_video):
    quiet = type("Quiet", (http.server.SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
    handler = functools.partial(quiet, directory=walking_video.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://admin:secret@127.0.0.1:{server.server_port}"
        good, bad = (
            run_cli("detect", f"{address}/{name}?token=secret", "--stop", 5) for name in ("walk.avi", "gone.avi")
        )
        server.shutdown()
    assert frames_of(good) == [0, 1, 2, 3, 4] and bad.exit_code == 1 and "secret" not in good.output + bad.output


@pytest.mark.parametrize("command", ["detect", "track"])
def test_a_job_waits_for_a_stream_as_long_as_it_is_told(run_cli, caplog, command):
    with socket.socket() as silent:  # Bound and not listening, it refuses every connection.
        silent.bind(("127.0.0.1", 0))
        run = run_cli(command, f"http://127.0.0.1:{silent.getsockname()[1]}/a.mjpg", "--wait", 0.3)
    assert run.exit_code == 1 and "trying again for up to 0.3 s" in caplog.text


def test_a_camera_runs_until_ctrl_c_and_keeps_its_rows(run_cli, walking_video, tmp_path, monkeypatch):
    open_capture, frames = cv2.VideoCapture, VideoReader.read
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: open_capture(str(walking_video)) if index == 0 else None)

    def interrupted(video, numbers):
        yield from frames(video, range(5))
        raise KeyboardInterrupt

    monkeypatch.setattr(VideoReader, "read", interrupted)
    assert run_cli("detect", "0", "--out", tmp_path / "live.csv").exit_code == 0
    assert {(row["image"], row["frame"]) for row in rows_of((tmp_path / "live.csv").read_text())} == {
        ("camera 0", n) for n in "01234"
    }


@pytest.mark.parametrize(("name", "flags"), [("out.csv", []), ("out.json", ["--fixed-camera"])])
@pytest.mark.slow
def test_a_killed_job_resumes_to_the_same_bytes(run_cli, walking_video, tmp_path, name, flags):
    words = ["detect", str(walking_video), "--threshold", "0.01", "--threads", "1", *flags, "--out"]
    assert run_cli(*words, tmp_path / f"whole-{name}").exit_code == 0
    progress = tmp_path / f"{name}.progress"
    # Saving more often than once a second lets the kill land in the middle of so short a job.
    eager = "import lcdetect.jobs.runner as j; j._SAVE_SECONDS = 0.02; import lcdetect.__main__"
    with subprocess.Popen([sys.executable, "-c", eager, *words, tmp_path / name]) as job:
        wait_for(lambda: progress.exists() and json.loads(progress.read_text())["place"]["frames"] > 40, job)
        job.kill()
    assert job.returncode == -signal.SIGKILL and not (tmp_path / name).exists()
    with open(tmp_path / f"{name}.partial", "a") as partial:
        partial.write("half a row")
    assert "Add --resume" in run_cli(*words, tmp_path / name).stderr
    assert "other --every" in run_cli(*words, tmp_path / name, "--resume", "--every", 2).stderr
    assert run_cli(*words, tmp_path / name, "--resume").exit_code == 0
    assert (tmp_path / name).read_bytes() == (tmp_path / f"whole-{name}").read_bytes() and not progress.exists()


@pytest.fixture
def cluster(tmp_path):
    def start(*words):
        command = [
            sys.executable,
            "-m",
            "dask",
            *words,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--scheduler-file",
            file,
        ]
        processes.append(subprocess.Popen([*command, "--dashboard-address", "127.0.0.1:0"], stderr=subprocess.DEVNULL))

    file, processes = tmp_path / "scheduler.json", []
    try:
        start("scheduler", "--port", "0")
        wait_for(lambda: file.exists() and file.read_text().endswith("}"), processes[0])
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path / "scratch")
        yield json.loads(file.read_text())["address"], processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_a_cluster_gives_the_local_output_though_a_worker_is_killed(
    run_cli, cluster, walking_video, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "in", generate_walking_frames(40))
    (tmp_path / "in/32.png").write_bytes(b"")
    (tmp_path / "in/cut.avi").write_bytes(walking_video.read_bytes()[: walking_video.stat().st_size // 2])
    for number in range(3):
        os.link(walking_video, f"in/walk{number}.avi")
    monkeypatch.setattr("lcdetect.jobs.cluster._STEPS_IN_A_SCENE", 100)
    address, (_, *workers) = cluster
    words = ["detect", "in", "--fixed-camera", "--threshold", "0.01"]
    local = run_cli(*words, "--out", "local.csv")
    with subprocess.Popen(
        [*LCDETECT, *words, "--out", "far.csv", "--scheduler", address], stderr=subprocess.PIPE, text=True
    ) as job:
        wait_for(
            lambda: os.path.exists("far.csv.partial") and "walk0" in (tmp_path / "far.csv.partial").read_text(), job
        )
        workers[0].kill()
        assert not os.path.exists("far.csv")
        assert job.communicate(timeout=400)[1].splitlines()[-1] == local.stderr.splitlines()[-1]
    assert job.returncode == local.exit_code == 1
    assert (tmp_path / "far.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()
    near, far = (
        run_cli("detect", walking_video, "--stop", 9, "--crops", name, *flags)
        for name, flags in [("n", []), ("f", ["--scheduler", address])]
    )
    assert (
        run_cli("detect", walking_video, "--fixed-camera").stdout
        == run_cli("detect", walking_video, "--fixed-camera", "--scheduler", address).stdout
    )
    assert near.stdout == far.stdout and sorted(os.listdir("n")) == sorted(os.listdir("f"))


@pytest.mark.slow
def test_a_cluster_tracks_and_blurs_as_one_machine_does_and_its_loss_is_one_line(
    run_cli, cluster, walking_video, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lcdetect.jobs.cluster._STEPS_IN_A_SCENE", 20)
    address, processes = cluster
    write_video(tmp_path / "short.avi", generate_walking_frames(45))
    for name, flags in (("near", []), ("far", ["--scheduler", address])):
        assert run_cli("track", "short.avi", "--out", f"{name}.csv", "--best", name, *flags).exit_code == 0
        assert run_cli("blur", "short.avi", "--out", f"{name}.avi", "--max-face", 40, *flags).exit_code == 0
    for ending in (".csv", "/short.person-1.png", ".avi.covers.csv", ".avi"):
        assert Path(f"near{ending}").read_bytes() == Path(f"far{ending}").read_bytes()
    words = ["detect", walking_video, "--min-face", "3", "--out", "lost.csv", "--scheduler", address]
    with subprocess.Popen([*LCDETECT, *words], stderr=subprocess.PIPE, text=True) as job:
        wait_for(lambda: os.path.exists("lost.csv.partial") and os.path.getsize("lost.csv.partial") > 999, job)
        processes[0].kill()
        said = job.communicate(timeout=100)[1]
    assert job.returncode == 1 and "Traceback" not in said and "--resume goes on" in said.splitlines()[-1]


@pytest.mark.slow
def test_sigterm_ends_a_job_as_ctrl_c_does(run_cli, walking_video, tmp_path):
    words = ["detect", str(walking_video), "--threads", "1", "--min-face", "4", "--out", str(tmp_path / "out.csv")]
    progress = tmp_path / "out.csv.progress"
    with subprocess.Popen([*LCDETECT, *words], stderr=subprocess.PIPE, text=True) as job:
        wait_for(lambda: progress.exists() and (tmp_path / "out.csv.partial").stat().st_size > 200, job)
        job.terminate()
        assert "Traceback" not in job.communicate()[1] and job.returncode > 0
    assert json.loads(progress.read_text())["place"]["frames"] > 0
    assert run_cli(*words, "--resume").exit_code == 0
    assert (tmp_path / "out.csv").read_text() == run_cli(*words[:-2]).stdout


def test_a_cluster_without_workers_says_so_and_gives_up(run_cli, walking_video, monkeypatch, caplog):
    from distributed import LocalCluster

    monkeypatch.setattr("lcdetect.jobs.cluster._WORKER_PATIENCE_SECONDS", 1.5)
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty:
        run = run_cli("detect", walking_video, "--scheduler", empty.scheduler_address)
    assert run.exit_code == 1 and "no workers" in run.stderr and "waiting up to" in caplog.text


@pytest.mark.parametrize("words", ["track a.png --model a --model b", "train --positives a --out m --out n"])
def test_a_second_name_is_not_dropped_in_silence(run_cli, words):
    run = run_cli(*words.split())
    assert run.exit_code == 2 and "is given 2 times" in run.stderr


@pytest.mark.parametrize("options", [[], ["--fixed-camera"]])
def test_several_models_give_each_one_s_rows_under_its_name(run_cli, walking_video, options):
    def rows(*names):
        words = [word for name in names for word in ("--model", name)]
        return run_cli("detect", walking_video, "--stop", 12, *options, *words).stdout.splitlines()

    names = ["small-face", "local-context"]
    header, *both = rows(*names)
    assert header.endswith(",score,class") and all(len(rows(name)) > 1 for name in names)
    assert sorted(both) == sorted(f"{row},{name}" for name in names for row in rows(name)[1:])
    assert "could not be told apart" in run_cli("detect", walking_video, *["--model", "small-face"] * 2).stderr


def test_a_resume_notices_changed_frames_and_takes_in_a_new_recording(run_cli, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    videos = [write_video(tmp_path / f"in/{name}.avi", generate_walking_frames(12)) for name in "bc"]
    words = ["detect", tmp_path / "in", "--out", tmp_path / "out.csv"]
    read = VideoReader.read

    def interrupted(video, numbers):
        yield from read(video, numbers[:9] if video.name.endswith("c.avi") else numbers)
        if video.name.endswith("c.avi"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(VideoReader, "read", interrupted)
        assert run_cli(*words).exit_code
    written = videos[0].stat().st_mtime_ns
    os.utime(videos[0], ns=(written, written + 10**9))
    assert "were changed" in run_cli(*words, "--resume").stderr
    os.utime(videos[0], ns=(written, written))
    write_video(tmp_path / "in/a.avi", generate_walking_frames(6))
    assert run_cli(*words, "--resume").exit_code == 0
    assert (tmp_path / "out.csv").read_text() == run_cli("detect", *videos, tmp_path / "in/a.avi").stdout


def test_motmetrics_reads_our_mot_rows_as_we_do(run_cli, walking_video, tmp_path):
    assert run_cli("detect", walking_video, "--stop", 4, "--format", "mot", "--out", tmp_path / "gt.txt").exit_code == 0
    theirs = motmetrics.io.loadtxt(str(tmp_path / "gt.txt"))[["X", "Y", "Width", "Height"]].to_numpy()
    ours = np.concatenate([image.boxes for image in lcdetect.read_labels(tmp_path / "gt.txt", walking_video)])
    found = [
        [float(row[name]) for name in "xywh"] for row in rows_of(run_cli("detect", walking_video, "--stop", 4).stdout)
    ]
    assert len(ours) and theirs == pytest.approx(ours) == np.array(found)


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.avi"])
def test_an_annotated_video_resumes_from_its_last_part(run_cli, walking_video, tmp_path, monkeypatch, name):
    monkeypatch.setattr("lcdetect.io.video.writing._FRAMES_PER_SEGMENT", 8)
    words = ["detect", walking_video, "--stop", 30, "--out", tmp_path / "out.csv", "--video", tmp_path / name]
    read, starts = VideoReader.read, []

    def interrupted_once(video, numbers):
        starts.append(numbers.start)
        yield from read(video, numbers if starts[1:] else numbers[:19])
        if not starts[1:]:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(VideoReader, "read", interrupted_once)
        assert run_cli(*words).exit_code and run_cli(*words, "--resume").exit_code == 0
    assert starts == [0, 16] and sorted(path.name for path in tmp_path.iterdir()) == [".lcdetect", "out.csv", name]
    assert (tmp_path / "out.csv").read_text() == run_cli(*words[:4]).stdout
    resumed = list(VideoReader(tmp_path / name).read(range(99)))
    assert [shown.time for shown in resumed] == pytest.approx(np.arange(30) / 10)
    assert run_cli(*words).exit_code == 0
    for shown, (_, whole) in zip(resumed, VideoReader(tmp_path / name).iter_frames(), strict=True):
        assert cv2.absdiff(shown.get_image(), whole).mean() < 1.5  # The encoder does not always repeat its own bytes.
