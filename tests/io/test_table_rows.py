"""Every row of a table is read or rejected with its line number, and names stay text."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcdetect import DataError
from lcdetect.core.errors import ErrorCollector
from lcdetect.io.labels.formula_escaping import escape_formulas, unescape_formulas
from lcdetect.io.labels.predictions import read_predictions
from lcdetect.io.labels.table import read_table
from lcdetect.io.labels.wider import read_wider
from lcdetect.io.results import escape_formula, format_csv

HEADER = "image,x,y,w,h\n"
ROW = "zoe.png,1,2,3,4\n"
NAMES = st.text("a1=+-@,;|\t\r\n \"'", max_size=8)


@pytest.fixture
def read_boxes(tmp_path):
    def read(text):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode())
        problems = ErrorCollector()
        entries = read_table(path, problems)
        problems.raise_if_errors()
        return {
            (*entry.image_names, entry.frame_index)[0]: [list(annotation.box) for annotation in entry.annotations]
            for entry in entries
        }

    return read


def test_rows_above_sorted_header_are_read(read_boxes):
    boxes = read_boxes(f"My labels\n\nanna.png,5,6,7,8\nbob.png\ncity hall.png,,,,\n{HEADER}{ROW}")
    assert boxes == {"anna.png": [[5, 6, 7, 8]], "bob.png": [], "city hall.png": [], "zoe.png": [[1, 2, 3, 4]]}


def test_header_below_many_rows_is_found(read_boxes):
    boxes = read_boxes("".join(f"{frame},1,2,3,4\n" for frame in range(200)) + "200,,,,\nframe,x,y,w,h\n")
    assert list(boxes) == list(range(201))


def test_predictions_above_sorted_header_are_read(tmp_path):
    path = tmp_path / "predictions.csv"
    path.write_text("anna.png,1,2,3,4,0.5\nimage,x,y,w,h,score\nzoe.png,1,2,3,4,0.25\n")
    assert [prediction.scores.tolist() for prediction in read_predictions(path, True)[1]] == [[0.5], [0.25]]


@pytest.mark.parametrize(
    "title",
    [
        "Faces of 3 May 2024 at 10 30",
        "Covers for day.mp4,,,,",
        "day.mp4",
        "Labels of anna.png",
        "Exported,2024-05-03,10:30,,",
        "Size,640,480",
        "2024",
        '"Camera 3, 2024"',
        "# 1, 2, 3, 4",
        "sep=,",
    ],
)
def test_title_is_skipped(read_boxes, title):
    assert read_boxes(f"{title}\n,,,,\n\n{HEADER}{ROW}") == {"zoe.png": [[1, 2, 3, 4]]}


@pytest.mark.parametrize("line_number", [1, 2])
@pytest.mark.parametrize(
    "row",
    [
        "a.png;5;6;7;8",
        "a.png\t5\t6\t7\t8",
        "a.png|5|6|7|8",
        "a.png 5 6 7 8",
        "#1.png;5;6;7;8",
        '"a.png,5,6,7,8",,,,',
        "a.png;5,5;6;7;8",
        "a.png,5,six,7,8",
        "a.png,5,6",
    ],
)
def test_malformed_row_is_rejected_above_and_below_header(read_boxes, row, line_number):
    lines = [HEADER, ROW]
    lines.insert(line_number - 1, f"{row}\n")
    with pytest.raises(DataError, match=rf"table\.csv:{line_number}: "):
        read_boxes("".join(lines))


def test_unclosed_quote_is_rejected(read_boxes):
    with pytest.raises(DataError, match=r"table\.csv:2: a quote"):
        read_boxes(f'image,x,y,w,h,note\na.png,5,6,7,8,"left\n{ROW}')


def test_file_name_with_numbers_is_not_an_unsplit_row(read_boxes):
    assert read_boxes(f"{HEADER}IMG 2024 05 03 10 30.png,,,,\n") == {"IMG 2024 05 03 10 30.png": []}


def test_wider_box_above_first_image_is_rejected(tmp_path):
    path = tmp_path / "predictions.txt"
    path.write_text("a.png\n1x\n1 2 3 4 0.5\nb.png\n1\n1 2 3 4 0.5\n")
    problems = ErrorCollector()
    read_wider(path, problems)
    with pytest.raises(DataError, match=r"predictions\.txt:3: the box has no image name"):
        problems.raise_if_errors()


def test_coco_results_of_one_video_keep_their_frames(tmp_path):
    path = tmp_path / "results.json"
    record = {"image_id": 1, "file_name": "day.mp4", "bbox": [1, 2, 3, 4], "score": 0.5}
    path.write_text(json.dumps([record | {"frame": frame} for frame in (0, 5)]))
    assert [prediction.entry.frame_index for prediction in read_predictions(path, True)[1]] == [0, 5]


@given(NAMES, st.sampled_from(",;|\t"))
def test_no_cell_is_a_formula_with_any_delimiter(name, delimiter):
    text = format_csv([(escape_formula(name), 1, escape_formula(name))])
    cells = [cell for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) for cell in row]
    assert [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))] == []


@given(NAMES)
def test_escaping_is_reversible(name):
    assert unescape_formulas(escape_formulas(name)) == name


@pytest.mark.parametrize(
    "name", ["a;=1+1;.png", "=a.png", "'=a.png", "a\t@b.png", "a,-1.png", "a\r+b.png", 'a;"=b.png']
)
def test_escaped_name_is_read_back(read_boxes, name):
    assert list(read_boxes(HEADER + format_csv([(escape_formula(name), 1, 2, 3, 4)]))) == [name]


@pytest.mark.parametrize("name", ["a - b.png", "a-1;b.png", "'a.png", "me@home/a+b=c.png"])
def test_ordinary_name_is_not_escaped(name):
    assert escape_formula(name) == name
