"""Lower bounds on the results for real cameras. benchmarks/fixed_cameras.py measures the published figures.

Only the guiding sets of docs/test-sets.md are used, since CI must not gate on the sets reserved for scoring.
"""

import cv2
import numpy as np
import pandas as pd
import pytest

import lcdetect
from lcdetect.io.video.reading import VideoReader

pytestmark = pytest.mark.slow
PETS_LINE = (384, 0, 384, 576)
PETS_STOP_FRAME = 400  # Frames from this index on are reserved for scoring.
PETS_CROSSINGS = (6, 8)  # rightward and leftward, by the 10 labeled people before PETS_STOP_FRAME


@pytest.fixture
def pets(data_root):
    return data_root / "data/pets2009/vtest.avi"


def scores(footage, rows, **options):
    labels = lcdetect.read_labels(footage.with_name("people.csv"), footage)
    return lcdetect.evaluate(labels, predictions=rows, match="body", stop=PETS_STOP_FRAME, **options).table[0]


def test_a_fixed_camera_finds_nearly_everyone(pets, tmp_path):
    lcdetect.detect_files(pets, tmp_path / "rows.csv", fixed_camera=True, threshold=0, stop=PETS_STOP_FRAME, every=2)
    assert scores(pets, tmp_path / "rows.csv", every=2)["recall@1"] > 94  # measured: 96.6


def test_track_keeps_ids_and_counts_crossings(pets, tmp_path):
    tracks = lcdetect.track(pets, tmp_path / "rows.csv", line=PETS_LINE, stop=PETS_STOP_FRAME)
    assert scores(pets, tmp_path / "rows.csv")["IDF1"] > 0.93  # measured: 0.968
    assert 10 <= tracks.count <= 13  # measured: 11
    assert list(tracks.crossings.values()) == pytest.approx(PETS_CROSSINGS, abs=1)


@pytest.mark.parametrize(("room", "people"), [("hall", 2), ("shop-window", 2), ("cars", 0), ("bottles", 0)])
def test_the_people_in_a_room_are_counted(data_root, caplog, room, people):
    assert lcdetect.track(data_root / f"data/rooms/{room}.mp4").count == people and "seems to move" not in caplog.text


def test_one_s_own_loop_keeps_ids_and_counts_crossings(pets):
    detector, scene, tracker, door = (
        lcdetect.Detector(),
        lcdetect.Scene(),
        lcdetect.Tracker(),
        lcdetect.Line(*PETS_LINE),
    )
    rows = []
    for number, picture in VideoReader(pets).iter_frames(stop=PETS_STOP_FRAME):
        people = tracker.update(detector.detect(picture, scene=scene), picture, number / 10)
        door.update(people, number / 10)
        rows.append(pd.DataFrame(people.to_dict() | {"frame": number}))
    table = pd.concat(filter(len, rows)).assign(image=str(pets))
    assert scores(pets, table)["IDF1"] > 0.75  # measured: 0.793
    assert 10 <= tracker.count <= 17  # measured: 14
    assert (door.forward, door.backward) == pytest.approx(PETS_CROSSINGS, abs=2)


def test_blur_hides_nearly_every_head_and_leaves_most_of_the_picture(data_root, tmp_path):
    street = data_root / "data/street/frames"
    labels = lcdetect.read_labels(street.with_name("people.csv"), street)[:50]
    (tmp_path / "in").mkdir()
    for image in labels:
        (tmp_path / "in" / image.path.name).symlink_to(image.path)
    assert lcdetect.blur(tmp_path / "in", tmp_path / "out").frames == 50
    are_flat, changed = [], []
    for image in labels:
        original, copy = (cv2.imread(str(tmp_path / folder / image.path.name)) for folder in ("in", "out"))
        changed.append((cv2.absdiff(original, copy).max(axis=2) > 12).mean())
        for x, y, w, h in image.boxes[~image.ignore]:
            left, top, right, bottom = np.rint([x + w / 2 - h / 30, y + h / 20, x + w / 2 + h / 30, y + h / 8]).astype(
                int
            )
            are_flat.append(copy[top:bottom, max(left, 0) : right].std(axis=(0, 1)).max() < 4)
    assert np.mean(are_flat) > 0.95 and 0.01 < np.mean(changed) < 0.3
