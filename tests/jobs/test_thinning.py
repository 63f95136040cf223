from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from strategies import seeds
from synthetic_data import generate_street_frames, write_video

import lcdetect
from lcdetect.io.labels.images import FrameRange
from lcdetect.jobs.frames import FrameReader
from lcdetect.jobs.supplied import Supplied
from lcdetect.jobs.thinning import ThinningReader


def scanned(times, first=0):
    source = Supplied([(np.zeros((4, 4), np.uint8), time) for time in times])
    with closing(ThinningReader(FrameReader(source, FrameRange(), in_colour=False), None, 6)) as reader:
        return [frame.step for frame in reader.frames(first, None) if frame.is_scanned]


def test_slow_footage_and_frames_without_times_are_all_scanned():
    assert scanned(np.arange(30) / 30) == [0, 5, 10, 15, 20, 25]
    assert scanned(np.round(np.arange(9) / 6, 3)) == scanned([None] * 9) == list(range(9))


@given(seeds)
def test_the_same_frames_are_scanned_from_any_start_and_no_wait_is_long(seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.choice((1 / 30, 1 / 25, 1 / 5), 40))
    whole, first = scanned(times), int(rng.integers(40))
    assert scanned(times, first) == [step for step in whole if step >= first]
    assert (times - times[whole][np.searchsorted(whole, range(40), "right") - 1] < 1 / 6).all()


def test_the_frames_between_scans_get_rows_like_those_of_a_whole_scan(run_cli, tmp_path):
    people = [lambda n: (30 + 3 * n, 60, 14, (20, 20, 160))]
    video = write_video(tmp_path / "walk.avi", generate_street_frames(83, people), fps=25)
    thinned, whole = (pd.DataFrame(lcdetect.track(video, **own).to_dict()) for own in ({}, {"scan_rate": 25}))
    assert thinned.frame.tolist() == whole.frame.tolist() == list(range(83)) and (thinned.score > 0).all()
    assert thinned.x.tolist() == pytest.approx(whole.x.tolist(), abs=5)
    assert "--scan-rate must be at least 2" in run_cli("track", video, "--scan-rate", 1).stderr
