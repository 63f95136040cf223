"""CascadeClassifier's support for FileStorage formats, UMat input and empty results."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from synthetic_data import load_astronaut

import lcdetect
from lcdetect.compat.file_nodes import node_to_json

STOCK_DIRECTORY = Path(cv2.data.haarcascades)
STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("path", [STOCK_DIRECTORY / "haarcascade_frontalface_alt2.xml", STORED_DIRECTORY / "lbp-1.lcd"])
def test_cascade_read_from_a_file_node_matches_cv2(path, tmp_path):
    xml_path = str(tmp_path / "new.xml")
    assert lcdetect.CascadeClassifier.convert(path, xml_path)
    assert not lcdetect.CascadeClassifier.convert("missing.xml", xml_path)
    storage = cv2.FileStorage(xml_path, cv2.FILE_STORAGE_READ)
    classifier = lcdetect.CascadeClassifier()
    reference = cv2.CascadeClassifier(xml_path)
    assert not classifier.read(storage.getNode("absent"))
    assert classifier.read(storage.getFirstTopLevelNode())
    assert classifier.getFeatureType() == reference.getFeatureType()
    assert classifier.isOldFormatCascade() == reference.isOldFormatCascade()
    image = load_astronaut(256) if path.suffix == ".xml" else cv2.imread(str(STORED_DIRECTORY / "signs.png"))
    expected = sorted(reference.detectMultiScale(cv2.UMat(image), 1.2, 0).tolist())
    assert expected
    assert sorted(classifier.detectMultiScale(cv2.UMat(image), 1.2, 0).tolist()) == expected


@pytest.mark.parametrize("shape", [(0, 0), (0, 40, 3), (40, 40)])
def test_empty_result_is_an_array_that_equals_an_empty_tuple(shape):
    boxes = lcdetect.CascadeClassifier(STORED_DIRECTORY / "haar-1.xml").detectMultiScale(np.zeros(shape, np.uint8))
    assert (boxes == ()) is True
    assert (boxes != ()) is False
    assert boxes.shape == (0, 4)


@pytest.mark.parametrize("name", ["c.yml", "c.json"])
def test_cascade_saved_by_opencv_as_yaml_or_json_matches_cv2(tmp_path, name):
    path = str(tmp_path / name)
    storage = cv2.FileStorage(path, cv2.FILE_STORAGE_WRITE)

    def write_node(key, value):
        if not isinstance(value, dict | list):
            return storage.write(key, value)
        storage.startWriteStruct(key, cv2.FileNode_MAP if isinstance(value, dict) else cv2.FileNode_SEQ)
        for item in value.items() if isinstance(value, dict) else (("", item) for item in value):
            write_node(*item)
        storage.endWriteStruct()

    source = cv2.FileStorage(str(STORED_DIRECTORY / "haar-1.xml"), cv2.FILE_STORAGE_READ)
    write_node("cascade", json.loads(node_to_json(source.getFirstTopLevelNode()))["cascade"])
    storage.release()
    image = cv2.imread(str(STORED_DIRECTORY / "signs.png"))
    expected = sorted(cv2.CascadeClassifier(path).detectMultiScale(image).tolist())
    assert expected
    assert sorted(lcdetect.CascadeClassifier(path).detectMultiScale(image).tolist()) == expected
