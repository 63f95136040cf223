"""A `--covers` row that would cover nothing is rejected with its line number."""

from pathlib import Path

import numpy as np
import pytest
from synthetic_data import write_images, write_video

from lcdetect import DataError
from lcdetect.jobs.given_covers import read_covers
from lcdetect.jobs.sources import find_sources

FRAMES = np.zeros((10, 60, 80, 3), np.uint8)
# Lines 1 to 4. Id 1 is in frames 3 to 5.
TABLE = "image,frame,id,x,y,w,h\n" + "".join(f"day.avi,{frame},1,60,40,10,10\n" for frame in (3, 4, 5))


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(Path("day.avi"), FRAMES)
    write_images(Path("images"), FRAMES[:2])


def read_table_text(text, input_path="day.avi", file_name="covers.csv"):
    Path(file_name).write_text(text)
    sources, _ = find_sources(input_path, as_frames=True)
    (paths,) = read_covers(file_name, sources).values()
    return paths


@pytest.mark.parametrize(
    ("added_rows", "message"),
    [
        ("day.avi,4,9,,,,", ":5: the row has no box"),
        ("day.avi", ":5: the row has no box"),
        ("day.avi,0,9,5,5,0,9", ":5: the cover has no width"),
        ("day.avi,0,9,80,5,9,9", ":5: the box x,y,w,h=80,5,9,9 covers no pixel of the 80x60 frame"),
        ("day.avi,0,9,5,-9,9,9", ":5: .* covers no pixel"),
        ("day.avi,10,9,5,5,9,9", ":5: frame 10 is past the end of day.avi, whose last frame is 9"),
        ("day.avi,900,9,5,5,9,9", ":5: frame 900 is past the end of day.avi, whose last frame is 9"),
        ("images/0.png,0,9,5,5,9,9", ":5: images/0.png is not among the inputs"),
        ("day.avi;0;9;5;5;9;9", ":5: .* is a single cell"),
        ("day.avi,3,1,5,5,9,9\nday.avi,5,1,5,5,9,9", ":6: its id is in use .* covers.csv:4, .* such as 2"),
        ("day.avi,4,1,5,5,9,9\nday.avi,9,1,5,5,9,9", ":5: its id is in use"),
        ("day.avi,0,1,5,5,9,9\nday.avi,9,1,5,5,9,9", ":5: its id is in use"),
        ("day.avi,2,1,5,5,9,9\nday.avi,9,1,5,5,9,9", ":5: its id is in use"),
    ],
)
def test_row_without_effect_is_rejected(added_rows, message):
    with pytest.raises(DataError, match=f"covers.csv{message}"):
        read_table_text(f"{TABLE}{added_rows}\n")


@pytest.mark.parametrize(
    ("added_rows", "expected_counts"),
    [
        ("day.avi,0,2,5,5,9,9\nday.avi,9,2,75,55,9,9", [1, 1, 1, 2, 2, 2, 1, 1, 1, 1]),
        ("day.avi,0,1,45,40,10,10\nday.avi,9,1,75,40,10,10", [1] * 10),
        ("day.avi,4,1,60,40,10,10", [0, 0, 0, 1, 2, 1, 0, 0, 0, 0]),
        ("day.avi,0,2,5,5,9,9\nday.avi,0,2,25,5,9,9", [2, 0, 0, 1, 1, 1, 0, 0, 0, 0]),
    ],
    ids=["new id", "track extended at both ends", "repeated row", "one id twice in its only frame"],
)
def test_effective_rows_are_accepted(added_rows, expected_counts):
    paths = read_table_text(f"{TABLE}{added_rows}\n")
    assert [len(paths.at(frame)[0]) for frame in range(10)] == expected_counts


@pytest.mark.parametrize(
    ("file_name", "text", "message"),
    [
        ("covers.csv", "image,x,y,w,h\n1.png,5,60,9,9\n", "covers.csv:2: .* covers no pixel"),
        ("covers.csv", "frame,x,y,w,h\n2,5,5,9,9\n", "covers.csv:2: frame 2 is past the end"),
        ("mot.txt", "1,1,5,5,9,9\n2,1,5,5,0,9\n", "mot.txt:2: the cover has no width"),
        ("coco.json", '[{"image_id": 1, "bbox": [5, 5, 9, 9], "score": 1}]', r"\[0\]: the row has no file_name"),
    ],
)
def test_row_without_effect_on_images_is_rejected(file_name, text, message):
    with pytest.raises(DataError, match=message):
        read_table_text(text, "images", file_name)


def test_rejected_table_leaves_no_output(run_cli):
    Path("covers.csv").write_text(f"{TABLE}day.avi,9,2,800,5,9,9\n")
    result = run_cli("blur", "day.avi", "--out", "safe.avi", "--covers", "covers.csv")
    assert result.exit_code == 1
    assert "covers.csv:5" in result.stderr
    assert list(Path().glob("*safe*")) == []
