import dataclasses

import numpy as np
import pytest
from synthetic_data import load_astronaut

import lcdetect
from lcdetect import DataError, Detections, UsageError


def test_detections_from_lists_keep_fields_when_sliced_or_iterated():
    detections = Detections([[10, 20, 8, 10], [0, 0, 4, 4]], [0.5, 1], classes=["head", "hat"], ids=[7, 3])
    assert detections.xyxy.tolist() == [[10, 20, 18, 30], [0, 0, 4, 4]]
    assert np.array_equal(Detections.from_xyxy(detections.xyxy, detections.scores).boxes, detections.boxes)
    assert [(detection.class_name, detection.id) for detection in detections.sort_by_score()] == [
        ("hat", 3),
        ("head", 7),
    ]
    box, score, window = detections[0]
    assert box.tolist() == [10, 20, 8, 10]
    assert window.tolist() == [10, 20, 8, 10]
    assert score == 0.5
    assert detections[[1]].to_dict() == {
        "x": [0],
        "y": [0],
        "w": [4],
        "h": [4],
        "score": [1],
        "class": ["hat"],
        "id": [3],
    }
    assert Detections([], []).bodies.shape == (0, 4)
    assert Detections.from_xyxy([], []).xyxy.shape == (0, 4)


def test_bodies_are_stored_boxes_or_estimated_from_subject():
    head = [[95, 50, 10, 10]]
    x, y, w, h = Detections(head, [1]).bodies[0]
    assert x + w / 2 == 100
    assert 45 < y < 50
    assert 70 < h < 100
    assert 2 < h / w < 4
    assert Detections(head, [1], body_boxes=[[1, 2, 3, 4]])[:1].bodies.tolist() == [[1, 2, 3, 4]]
    assert Detections(head, [1], subject="objects").bodies.tolist() == head
    assert Detections([[0, 0, 30, 80]], [1]).bodies.tolist() == [[0, 0, 30, 80]]
    assert lcdetect.Detector().detect(load_astronaut()).subject == "heads"


@pytest.mark.parametrize(
    ("boxes", "scores", "fields", "error", "cause"),
    [
        ([[0, 0, 4]], [1], {}, DataError, "shape"),
        ([[0, 0, 4, -4]], [1], {}, DataError, "negative size"),
        ([[0, 0, 4, 4]], [1, 1], {}, DataError, "one value for each of the 1 boxes"),
        ([[0, 0, 4, 4]], [np.nan], {}, DataError, "NaN"),
        ([[0, 0, 4, 4]], [1], {"subject": "cats"}, UsageError, "heads, bodies, objects"),
    ],
)
def test_invalid_detections_are_rejected(boxes, scores, fields, error, cause):
    with pytest.raises(error, match=cause):
        Detections(boxes, scores, **fields)


BOXES = np.array([[50.0, 50, 30, 30], [120, 50, 30, 30]])
INVALID_BOXES = [
    *(BOXES * [1, 1, factor, 1] for factor in (np.nan, np.inf, -1, 0, 1e300, 1e-300)),
    BOXES[:, :3],
    BOXES[None],
    BOXES + 1j,
    np.full((2, 4), "text"),
    [[10**400, 0, 1, 1]] * 2,
]
INVALID_FIELDS = [
    *((name, value) for name in ("boxes", "windows", "body_boxes", "unconfirmed") for value in INVALID_BOXES),
    *((name, BOXES[:1]) for name in ("boxes", "windows", "body_boxes")),
    *((name, None) for name in ("boxes", "scores", "windows")),
    *((name, np.ones(3)) for name in ("scores", "classes", "ids")),
    *((name, np.array([1, value])) for name in ("scores", "ids") for value in (np.nan, np.inf, 1e300, 1j, "text")),
    ("ids", np.array([1, 1.5])),
    ("ids", [1, 2**70]),
]


@pytest.mark.parametrize(("name", "value"), INVALID_FIELDS)
def test_validate_names_invalid_field(name, value):
    with pytest.raises(DataError, match=name):
        dataclasses.replace(Detections(BOXES, [1, 1]), **{name: value}).validate()


def test_validate_converts_dtypes_and_copies_arrays():
    original = Detections(BOXES.astype(np.int32), np.ones(2, np.float32), BOXES, ["a", "b"], [1.0, 2.0])
    validated = original.validate()
    assert validated.boxes.dtype == np.float64
    assert validated.scores.dtype == np.float64
    assert validated.ids.dtype == np.int64
    assert validated.classes.tolist() == ["a", "b"]
    assert not np.shares_memory(validated.windows, original.windows)


def test_lists_are_converted_with_explicit_windows():
    assert Detections([[5, 5, 3, 3]], [1], windows=[[4, 4, 6, 6]]).xyxy.tolist() == [[5, 5, 8, 8]]
