import csv
import io
import re
import subprocess
import sys

import motmetrics
import numpy as np
import pandas as pd
import pytest
from synthetic_data import generate_street_frames, write_images, write_video

import lcdetect
from lcdetect.io.video.reading import VideoReader

RED, BLUE = (20, 20, 160), (160, 40, 20)


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    people = [lambda n: (30 + 4 * n, 30, 14, RED), lambda n: (290 - 4 * n, 120, 16, BLUE)]
    return write_video(tmp_path_factory.mktemp("street") / "street.avi", generate_street_frames(60, people))


def test_the_command_writes_every_output(run_cli, street, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = run_cli(
        "track", street, "--line", "160,0,160,240", "--people", "people.csv", "--best", "best", "--video", "v.mp4"
    )
    assert (
        run.stdout.startswith("image,frame,time,id,x,y,w,h,score\n")
        and "2 people; crossings: 1 right and 1 left" in run.stderr
    )
    people = [list(row.values())[2:] for row in csv.DictReader((tmp_path / "people.csv").read_text().splitlines())]
    assert sorted(people) == [["0", "59", "0.0", "5.9", *crossings] for crossings in ("01", "10")]
    assert sorted(path.name for path in (tmp_path / "best").glob("*.png")) == [
        "street.person-1.png",
        "street.person-2.png",
    ]
    assert len(list(VideoReader(tmp_path / "v.mp4").iter_frames())) == 60
    tracks = lcdetect.track(street)
    assert pd.DataFrame(tracks.to_dict()).equals(pd.read_csv(io.StringIO(run.stdout))) and len(tracks.people) == 2


def test_tracking_loads_none_of_scipy_s_slow_parts(street):
    lcdetect.track(street)  # Compiling does.
    code = "import sys, lcdetect; lcdetect.track(sys.argv[1]); assert 'scipy.linalg' not in sys.modules"
    assert subprocess.run([sys.executable, "-P", "-c", code, street]).returncode == 0


def test_a_folder_has_times_only_with_a_rate_and_wrong_calls_are_named(run_cli, tmp_path):
    folder = write_images(tmp_path / "frames", generate_street_frames(30, [lambda n: (30 + 4 * n, 30, 14, RED)]))
    assert (
        lcdetect.track(folder).people[0].last_time is None
        and lcdetect.track(folder, rate=10).people[0].last_time == 2.9
    )
    for words, cause in (
        (["--line", "1,1,1,1"], "ends must differ"),
        (["--out", tmp_path / "x.json"], "no field for track ids"),
    ):
        run = run_cli("track", folder, *words)
        assert run.exit_code == 2 and cause in run.stderr
    assert (
        run_cli("track", folder, "--start", 99, "--out", tmp_path / "x.csv").exit_code == 1
        and not (tmp_path / "x.csv").exists()
    )


def test_motmetrics_scores_our_mot_results_as_eval_does(run_cli, street, tmp_path):
    assert run_cli("track", street, "--format", "mot", "--out", tmp_path / "tracks.txt").exit_code == 0
    ours = np.loadtxt(tmp_path / "tracks.txt", delimiter=",")
    labels = ours[(ours[:, 0] % 7 > 0) | (ours[:, 1] == 1)]  # Some boxes become false alarms...
    labels[labels[:, 0] > 40, 1] = 3 - labels[labels[:, 0] > 40, 1]  # ...and the two people swap.
    labels[:, 6] = 1
    np.savetxt(tmp_path / "gt.txt", labels, "%g", ",")
    (row,) = lcdetect.evaluate(tmp_path / "gt.txt", predictions=tmp_path / "tracks.txt", frames=street).table
    truth, results = (motmetrics.io.loadtxt(str(tmp_path / name)) for name in ("gt.txt", "tracks.txt"))
    events = motmetrics.utils.compare_to_groundtruth(truth, results, "euc", ["X", "Y"], 9)
    theirs = motmetrics.metrics.create().compute(events, metrics=["idf1", "num_switches"]).iloc[0]
    assert 0.5 < row["IDF1"] == pytest.approx(theirs["idf1"]) and row["switches"] == theirs["num_switches"] == 2


@pytest.mark.parametrize("every", [2, 4])
def test_a_real_folder_s_rate_is_judged_by_its_walkers(data_root, tmp_path, caplog, every):
    """PETS was filmed at 7 frames a second."""
    frames = VideoReader(data_root / "data/pets2009/vtest.avi").iter_frames(0, 40 * every, every)
    lcdetect.track([picture for _, picture in frames], fixed_camera=False, region=(250, 120, 500, 250))
    judged = float(re.search(r"about ([\d.]+) frames a second", caplog.text)[1])
    assert judged == pytest.approx(7 / every, rel=0.45)


def test_a_folder_of_few_frames_a_second_is_followed_at_its_own_pace(tmp_path, caplog):
    people = [lambda n: (30 + 15 * n, 60, 12, RED), lambda n: (610 - 15 * n, 110, 12, BLUE)]
    frames = list(generate_street_frames(40, people, size=(640, 240)))
    for every in (1, 2):
        folder = write_images(tmp_path / str(every), frames[::every])
        assert lcdetect.track(folder, line=(320, 0, 320, 240)).crossings == {"right": 1, "left": 1}
    whole, half = map(float, re.findall(r"about ([\d.]+) frames a second", caplog.text))
    assert whole == pytest.approx(2 * half, rel=0.1)


def test_a_list_of_pictures_is_tracked_as_their_file_is(street):
    shown = [(own.get_image(), own.time) for own in VideoReader(street).read(range(60))]
    expected = lcdetect.track(street).to_dict() | {"image": None}
    for pictures, options in ((shown, {}), (np.array([picture for picture, _ in shown]), {"rate": 10})):
        # A file's scene is learnt from its decoder's planes, which are rounded otherwise.
        found = lcdetect.track(pictures, **options).to_dict()
        assert all(found[name] == pytest.approx(expected[name], abs=0.1) for name in expected if name != "image")
    with pytest.raises(lcdetect.UsageError, match="not one ndarray"):
        lcdetect.track(shown[0][0])
    with pytest.raises(lcdetect.UsageError, match="only files can be resumed"):
        lcdetect.track(shown, "unused.csv", resume=True)


def test_an_iterator_s_rows_are_written_before_its_next_picture_is_asked_for(street, tmp_path):
    def pictures():
        for number, picture in VideoReader(street).iter_frames():
            if number > 8:
                last_row = (tmp_path / "t.csv.partial").read_text().splitlines()[-1]
                assert last_row.startswith(f"pictures,{number - 1},")
            yield picture

    outputs = {"people": tmp_path / "p.csv", "best": tmp_path / "best", "video": tmp_path / "v.mp4"}
    line = lcdetect.Line(160, 0, 160, 240)
    tracks = lcdetect.track(pictures(), tmp_path / "t.csv", rate=10, line=line, threshold=0.3, **outputs)
    assert (tracks.count, tracks.crossings) == (2, {"right": 1, "left": 1})
    assert pd.read_csv(tmp_path / "p.csv")[["last_frame", "last_time"]].values.tolist() == [[59, 5.9]] * 2
    assert not pd.read_csv(tmp_path / "t.csv").duplicated(["frame", "id"]).any()
    assert (
        len(list((tmp_path / "best").glob("*.png"))) == 2
        and len(list(VideoReader(tmp_path / "v.mp4").iter_frames())) == 60
    )


def test_detect_video_takes_any_iterable_and_names_what_is_no_picture(street):
    pictures = [picture for _, picture in VideoReader(street).iter_frames(0, 9)]
    frames = list(lcdetect.detect_video(iter(pictures), start=1, every=3, rate=10))
    assert [(frame.number, frame.time) for frame in frames] == [(1, 0.1), (4, 0.4), (7, 0.7)]
    assert np.array_equal(frames[1].detections.boxes, lcdetect.Detector().detect(pictures[4]).boxes)
    with pytest.raises(lcdetect.DataError, match="pictures, frame 1: an image must be"):
        list(lcdetect.detect_video([pictures[0], None]))
