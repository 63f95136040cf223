"""Lines, zones, clocks, warnings and the report, on drawn boxes."""

import base64
import re
from datetime import UTC, datetime, timedelta

import cv2
import numpy as np
import pandas as pd
import pytest
from synthetic_data import generate_street_frames, write_images, write_video

import lcdetect
from lcdetect.io.labels.images import FrameRange
from lcdetect.jobs.frames import Departure, Frame
from lcdetect.jobs.places import Places
from lcdetect.jobs.sinks.report.heat import Heat
from lcdetect.jobs.sinks.report.intervals import Intervals
from lcdetect.jobs.sinks.report.sink import Report
from lcdetect.jobs.sources import Recording
from lcdetect.jobs.stages.counting import Count
from lcdetect.jobs.stages.dating import Date, parsed_start
from lcdetect.jobs.stages.plausibility import CheckPlausibility
from lcdetect.jobs.supplied import Supplied

SOURCE = Supplied([])
SQUARE = [(100, 0), (200, 0), (200, 100), (100, 100)]
PICTURE = np.zeros((100, 320, 3), np.uint8)


def walk(count=30):
    """At 2 frames a second, 1 walks 10 pixels a frame to the right, and 2 stands in the square for 10 frames."""
    for number in range(count):
        ids = np.array([1, 2] if number < 10 else [1])
        boxes = np.array([(10 * number - 5, 45, 10, 10), (175, 15, 10, 10)], float)[: len(ids)]
        gone = {9: (Departure(2, None),), count - 1: (Departure(1, None),)}.get(number, ())
        people = lcdetect.Detections(boxes, np.ones(len(ids)), ids=ids)
        yield Frame(
            number, "a", number, PICTURE, time=number / 2, rate=2, size=(320, 100), people=people, departures=gone
        )


def test_every_crossing_entry_and_exit_is_an_event_and_visits_are_timed():
    count = Count(Places.of(["in=50,0,50,100", (250, 0, 250, 100)], {"desk": SQUARE}))
    events = [tuple(event) for frame in count(SOURCE, walk()) for event in frame.events]
    assert events == [
        (0, 2, "desk", "enter"),
        (3, 1, "in", "forward"),
        (4.5, 2, "desk", "leave"),
        (5.5, 1, "desk", "enter"),
        (10.5, 1, "desk", "leave"),
        (13, 1, "line2", "forward"),
    ]
    visits = count.state.visits["desk"]
    assert (visits.count, visits.mean_dwell, visits.longest_dwell, visits.most_occupancy) == (2, 4.75, 5, 1)


@pytest.mark.parametrize("zone", [SQUARE, np.array(SQUARE), np.ravel(SQUARE).tolist(), [SQUARE], lcdetect.Zone(SQUARE)])
def test_one_zone_may_be_given_in_any_form(zone):
    (own,) = Places.of(None, zone).zones
    assert own.name == "zone" and np.array_equal(own.points, SQUARE) and own is not zone


def test_a_report_adds_up_and_keeps_names_as_text(tmp_path):
    name = "=<script>$\\x$"
    count = Count(Places.of({"in": (50, 0, 50, 100)}, {name: SQUARE}))
    report = Report(tmp_path, FrameRange(), count, "began", lambda: ["<i>beware"], False)
    for frame in count(SOURCE, Date(parsed_start("2026-03-01T08:30:02+01:00"), None)(SOURCE, walk())):
        report.write(SOURCE, frame)
    report.finish()
    counts = pd.read_csv(tmp_path / "counts.csv").set_index("place")
    desk = counts.loc[f"'{name}"]
    assert desk.clock.tolist() == [f"2026-03-01T08:30:{second:02}+01:00" for second in (0, 5, 10, 15)]
    assert desk.seconds.tolist() == [3, 5, 5, 2] and desk.mean_occupancy.tolist() == [1, 0.9, 0.5, 0]
    assert desk.mean_dwell.dropna().tolist() == [4.5, 5] and counts.loc["in"].forward.tolist() == [0, 1, 0, 0]
    heat = pd.read_csv(tmp_path / "heat.csv")
    hottest = heat.loc[heat.seconds.idxmax()]
    assert heat.seconds.sum() == 20 and hottest.seconds == 5 and abs(hottest.x - 180) < 4 and abs(hottest.y - 20) < 4
    page = (tmp_path / "index.html").read_text("utf-8")
    assert "<script>" not in page and "=&lt;script&gt;" in page and "&lt;i&gt;beware" in page and "--began" in page
    pictures = [np.frombuffer(base64.b64decode(own), np.uint8) for own in re.findall(r'base64,([^"]*)', page)]
    assert [cv2.imdecode(own, cv2.IMREAD_COLOR).std() > 0 for own in pictures] == [True] * 4


def test_a_week_is_counted_by_the_hour_and_nothing_is_lost():
    intervals, start = Intervals(), datetime.fromisoformat("2026-03-01T08:30+05:30")
    for time in range(0, 7 * 86400, 60):
        intervals.at(time, start + timedelta(seconds=time)).of("door").count("forward")
    counts = [own.of("door").events["forward"] for own in intervals.by_number.values()]
    assert counts == [30, *[60] * 167, 30]
    assert intervals.clock_of(min(intervals.by_number)).isoformat() == "2026-03-01T08:00:00+05:30"


def test_the_backdrop_keeps_no_detail_of_a_head_that_never_moves():
    picture = np.full((240, 320, 3), 100, np.uint8)
    picture[60:160, 100:200] = 255
    people = lcdetect.Detections(np.array([(100.0, 60, 100, 100)]), np.ones(1), ids=np.array([1]))
    heat = Heat.over((320, 240))
    for _ in range(1000):
        if heat.wants_sample:
            heat.sample(picture, people)
        heat.add(people, (320, 240), 1)
    assert len(heat.samples) <= 16 and heat.backdrop().shape == (7, 10) and heat.backdrop().max() < 110


def test_a_stream_has_the_wall_clock():
    told = []
    now = datetime.now(UTC)
    (first,) = Date(None, told.append)(Recording(0, "camera 0"), (own.but(clock=now) for own in walk(1)))
    assert first.clock == now and "this computer's clock" in told[0]


@pytest.mark.parametrize(
    ("rate", "headless", "causes"), [(2, 1, []), (1, 1, ["frames a second"]), (25, 3, ["75% of the moving shapes"])]
)
def test_counts_that_cannot_be_right_get_one_warning(rate, headless, causes):
    check = CheckPlausibility(Places.of(None, None))
    frames = [Frame(n, "a", n, time=n / rate, size=(9, 9), shapes=4, headless_shapes=headless) for n in range(40)]
    assert len(list(check(SOURCE, iter(frames)))) == 40
    assert len(check.warnings) == len(causes) and all(map(str.__contains__, check.warnings, causes))


def test_a_stream_s_events_are_written_at_once(tmp_path):
    def pictures():
        for number, picture in enumerate(generate_street_frames(40, [lambda n: (30 + 4 * n, 30, 14, (20, 20, 160))])):
            if number == 39:  # under two seconds after the head was on the line
                assert (tmp_path / "e.csv.partial").read_text().endswith(",1,'@door,forward\n")
            yield picture

    options = {"line": "@door=110,0,110,240", "began": "2026-03-01T08:30Z", "rate": 10, "threads": 1}
    tracks = lcdetect.track(pictures(), events=tmp_path / "e.csv", **options)
    (event,) = tracks.events
    assert tracks.lines == {"@door": {"right": 1, "left": 0}} and tracks.clock == "began"
    assert event["clock"] == f"2026-03-01T08:30:{event['time']:06.3f}+00:00"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("a.avi --line 400,0,400,240", "it is 320x240, and --line 'line' lies outside it"),
        ("a.avi --zone q=0,300,90,300,0,400", "--zone 'q' lies outside it"),
        ("a.avi --line 0.5,0,0.5,1", "in pixels"),
        ("a.avi --zone 1,2,3,4,5", "must be corners"),
        ("a.avi --line a=1,1,9,9 --zone a=0,0,9,0,0,9", "'a' is taken"),
        ("a.avi --events e.csv", "needs a --line or a --zone"),
        ("a.avi --began noon", "must be a date and time"),
        ("a.avi --report a.avi", "names a folder"),
        ("a.avi frames --report r", "add --one-camera"),
        ("a.avi frames --one-camera", "joins video files"),
        ("frames --report r", "add --rate"),
    ],
)
def test_a_wrong_call_is_named_before_anything_is_written(run_cli, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    write_video("a.avi", generate_street_frames(2, []))
    write_images(tmp_path / "frames", generate_street_frames(2, []))
    run = run_cli("track", *words.split(), "--out", "t.csv")
    assert run.exit_code == 2 and cause in run.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.avi", "frames"]
