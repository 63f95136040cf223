"""`blur --covers`, `--keep` and `--region`, and the review that leads to them."""

import base64
import re
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from strategies import seeds
from synthetic_data import generate_street_frames, load_astronaut, write_images, write_video

import lcdetect
from lcdetect.io.video.reading import VideoReader
from lcdetect.jobs.given_covers import Paths
from lcdetect.redaction.hiding import covered_pixels

NOISE = np.random.default_rng(0).integers(0, 256, (5, 60, 80, 3), np.uint8)
HEADER = "image,frame,id,x,y,w,h\n"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(Path("in"), NOISE)


def changed(number, folder="out"):
    return (cv2.imread(f"{folder}/{number}.png") != NOISE[number]).any(axis=2)


def covered(*boxes):
    return covered_pixels(np.array(boxes, float).reshape(-1, 4), (80, 60))


@given(seeds)
def test_between_two_rows_of_an_id_its_cover_moves_in_a_straight_line(seed):
    rng = np.random.default_rng(seed)
    places = rng.permutation(np.mgrid[:12, -1:3].reshape(2, -1).T)[: rng.integers(12)]
    rows = np.hstack([places, rng.uniform(1, 50, (len(places), 4))])
    paths = Paths.of(rows.tolist())
    for step in range(12):
        wanted = [row[1:] for row in rows if row[0] == step and row[1] < 0]
        for number in range(3):
            own = np.array(sorted(rows[rows[:, 1] == number].tolist())).reshape(-1, 6)
            if len(own) and own[0, 0] <= step <= own[-1, 0]:
                wanted.append([np.interp(step, own[:, 0], column) for column in own.T[1:]])
        boxes, ids = paths.at(step)
        assert np.allclose(sorted(np.column_stack([ids, boxes]).tolist()), sorted(map(list, wanted)))


def test_given_covers_are_drawn_exactly_and_keeping_one_uncovers_no_other(run_cli):
    Path("c.csv").write_text(HEADER + "in/0.png,0,1,1,5,9,11\nin/2.png,2,1,21,5,9,11\nC:\\far\\1.png,,Bo,15,9,9,9\n")
    done = run_cli("blur", "in", "--out", "out", "--covers", "c.csv")
    assert done.exit_code == 0 and "2 of 5 pictures got no cover" in done.stderr.splitlines()[-1]
    assert np.array_equal(changed(1), covered((11, 5, 9, 11), (15, 9, 9, 9))) and not changed(3).any()
    done = lcdetect.blur("in", "out", covers="c.csv", keep=1, region=[(70, 50, 99, 99), "0,50,3,3"])
    assert np.array_equal(changed(1), covered((15, 9, 9, 9), (70, 50, 10, 10), (0, 50, 3, 3))) and done.uncovered == 4
    assert run_cli("blur", "in", "--out", "again", "--covers", "out.covers.csv").exit_code == 0
    assert all(np.array_equal(changed(number), changed(number, "again")) for number in range(5))


@pytest.mark.parametrize(
    ("row", "flags", "complaint"),
    [
        ("in/7.png,0,1,1,1,5,5", "", "c.csv:2: in/7.png is not among the inputs"),
        ("c.csv,0,1,1,1,5,5", "", "c.csv:2: c.csv is not among the inputs"),
        ("0.png,0,1,1,1,0,5", "", "c.csv:2: the cover has no width"),
        ("0.png,0,1,1,1,five,5", "", "c.csv:2: w is 'five'"),
        ("0.png,0,1,0.1,0.1,0.5,0.5", "", "fractions"),
        ("v.avi,,1,1,1,5,5", "", "gives no frame"),
        (",3,1,1,1,5,5", "", "several videos or folders"),
        ("0.png,0,1,1,1,5,5", "--keep 2", "no such id"),
        ("0.png,0,1,1,1,5,5\nv.avi,0,1,1,1,5,5", "--keep 1", "people who may differ"),
        ("0.png,0,1,1,1,5,5", "--threshold 0.1", "--threshold has no use"),
        ("0.png,0,1,1,1,5,5", "--region 1,1,5", "four numbers"),
        ("0.png,0,1,1,1,5,5", "--review out/look.html", "among the copies"),
    ],
)
def test_what_might_leak_is_refused_before_anything_is_written(run_cli, row, flags, complaint):
    write_video(Path("in/v.avi"), NOISE)
    Path("c.csv").write_text(f"{HEADER}{row}\n")
    done = run_cli("blur", "in", "--out", "out", "--covers", "c.csv", *flags.split())
    assert done.exit_code and complaint in done.stderr and not Path("out").exists()


def test_a_picture_that_a_region_misses_is_left_out(run_cli):
    Path("c.csv").write_text(HEADER)
    cv2.imwrite("in/5.png", NOISE[0, :9, :9])
    done = run_cli("blur", "in", "--out", "out", "--covers", "c.csv", "--region", "20,20,9,9")
    assert done.exit_code == 1 and "5.png: it is 9x9" in done.stderr and not Path("out/5.png").exists()
    assert np.array_equal(changed(4), covered((20, 20, 9, 9)))


def test_a_table_is_edited_where_it_lies_and_one_of_two_who_pass_is_kept(run_cli):
    people = [lambda n: (40 + 8 * n, 60, 16, (20, 20, 160)), lambda n: (280 - 8 * n, 72, 16, (160, 90, 20))]
    write_video(Path("in.avi"), generate_street_frames(30, people), fps=10)
    assert run_cli("blur", "in.avi", "--out", "a.avi").exit_code == 0
    table = pd.read_csv("a.avi.covers.csv")
    kept = [f"--keep={own}" for own in table.query("frame == 2 and x < 56 < x + w and y < 60 < y + h").id]
    first_copy = Path("a.avi").read_bytes()
    table.to_csv("a.avi.covers.csv", sep=";", index=False)
    edited = Path("a.avi.covers.csv").read_bytes()
    assert run_cli("blur", "in.avi", "--out", "a.avi", "--covers", "a.avi.covers.csv").exit_code == 0
    assert Path("a.avi").read_bytes() == first_copy and Path("a.avi.covers.csv").read_bytes() == edited
    assert run_cli("blur", "in.avi", "--out", "b.avi", *kept).exit_code == 0
    are_flat = np.array(
        [
            [
                np.ptp(picture[y - 6 : y + 6, x - 6 : x + 6], axis=(0, 1)).max() < 25
                for x, y, *_ in (p(n) for p in people)
            ]
            for n, picture in VideoReader(Path("b.avi")).iter_frames()
        ]
    )
    assert are_flat[:, 1].all() and not are_flat[:8, 0].any()
    assert "no cover has that id" in run_cli("blur", "in/0.png", "--out", "c.png", "--keep", 999).stderr


@pytest.mark.parametrize(("command", "rows"), [("detect", "r.csv"), ("detect", "r.json"), ("track", "r.csv")])
def test_the_rows_of_other_jobs_are_covers(run_cli, command, rows):
    walking = [
        np.roll(load_astronaut(128), step - 1, axis=1) for step in range(30)
    ]  # A still picture is never tracked.
    write_images(Path("faces"), walking if command == "track" else [NOISE[0], load_astronaut(128)])
    assert run_cli(command, "faces", "--out", rows).exit_code == 0
    assert run_cli("blur", "faces", "--out", "out", "--covers", rows).exit_code == 0
    assert not np.ptp(cv2.imread("out/1.png")[24:36, 50:62], axis=(0, 1)).any()


def test_the_review_names_every_bare_photo_and_id_and_shows_only_the_copy():
    face = np.full((60, 80, 3), 90, np.uint8)
    face[20:40, 30:50] = (0, 0, 255)
    write_images(Path("many"), [face] * 60)
    Path("many/59.png").rename("many/<b>&.png")
    Path("c.csv").write_text(HEADER + "".join(f"{n}.png,0,{n + 1},28,18,24,24\n" for n in range(5)))
    done = lcdetect.blur("many", "out", covers="c.csv")
    doubts, ids = done.review.read_text().split('id="doubts"')[1].split('id="ids"')
    assert done.uncovered == doubts.count("Nothing is covered") == 55
    assert all(f">{number}.png<" in doubts for number in range(5, 59))
    assert ">&lt;b&gt;&amp;.png<" in doubts and 'href="out/%3Cb%3E%26.png"' in doubts
    assert re.findall(r'id="id-(\d+)"', ids) == list("12345")
    tiles = [cv2.imdecode(np.frombuffer(base64.b64decode(own), np.uint8), 1) for own in re.findall('64,(.*?)"', ids)]
    assert len(tiles) == 5 and not any(((tile[..., 2] > 200) & (tile[..., 1] < 60)).any() for tile in tiles)
    assert lcdetect.blur("many", "out", covers="c.csv", review="sheet.png").review.exists()


def test_a_cover_that_drops_off_inside_the_picture_is_the_worst_doubt():
    write_video(Path("v.avi"), [NOISE[0]] * 20, fps=10)
    Path("c.csv").write_text("frame,id,x,y,w,h\n0,4,30,20,9,9\n9,4,35,20,9,9\n0,5,30,40,9,9\n14,5,70,40,9,9\n")
    page = lcdetect.blur("v.avi", "safe.avi", covers="c.csv").review.read_text()
    assert re.findall("<b>(.*?)</b>", page) == [
        '<a href="#id-4">id 4</a>: its cover ends inside the picture',
        "Nothing is covered",
        "id 4",
        "id 5",
    ]
    assert "0:00.0 to 0:01.4, frames 0 to 14" in page and 'href="safe.avi#t=0.5"' in page
