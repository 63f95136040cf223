"""Tests of Haar soft cascades: training, and export to OpenCV."""

import cv2
import numpy as np
import pytest

import lcdetect
from lcdetect.engine.haar.oblivious import find_oblivious_trees
from lcdetect.io.images import read_image

OPTIONS = {
    "features": "haar",
    "soft_cascade": True,
    "depth": 3,
    "window": "object",
    "size": (16, 16),
    "stages": 8,
    "max_trees": 8,
    "copies": 3,
    "stage_negatives": 600,
    "candidates": 100,
    "min_contrast": 5,
    "progress": False,
}


@pytest.fixture(scope="module")
def model(sign_dataset):
    return lcdetect.train(sign_dataset.train, sign_dataset.backgrounds, **OPTIONS)


def test_stages_carry_the_sums_of_oblivious_trees(model):
    assert model.cascade.stage_carries.all()
    assert find_oblivious_trees(model.cascade) is not None


def test_min_contrast_is_stored_in_the_cascade(model):
    assert model.cascade.min_contrast == 5


def test_signs_are_detected(model, sign_dataset):
    assert lcdetect.evaluate(sign_dataset.test, model).table[0]["recall@1"] >= 85


def test_exported_xml_gives_the_same_detections(model, sign_dataset, tmp_path):
    lcdetect.export(model, tmp_path / "soft.xml")
    image = lcdetect.read_labels(sign_dataset.test)[0].path
    expected, actual = (lcdetect.Detector(source).detect(image) for source in (model, tmp_path / "soft.xml"))
    assert len(expected) > 0
    assert np.array_equal(actual.boxes, expected.boxes)
    assert np.array_equal(actual.scores, expected.scores)


@pytest.mark.skipif(not hasattr(cv2, "CascadeClassifier"), reason="needs OpenCV's cascade classifier")
def test_cv2_accepts_the_same_windows_of_the_exported_xml(model, sign_dataset, tmp_path):
    lcdetect.export(model, tmp_path / "soft.xml")
    model.save(tmp_path / "soft.lcd")
    gray = read_image(lcdetect.read_labels(sign_dataset.test)[0].path)
    expected = cv2.CascadeClassifier(str(tmp_path / "soft.xml")).detectMultiScale(gray, 1.1, 0)
    assert len(expected) > 0
    for name in ("soft.xml", "soft.lcd"):
        actual = lcdetect.CascadeClassifier(tmp_path / name).detectMultiScale(gray, 1.1, 0)
        assert sorted(actual.tolist()) == sorted(expected.tolist())


@pytest.mark.parametrize("settings", [{"depth": 1}, {"chain": True}])
def test_conflicting_settings_are_rejected(sign_dataset, settings):
    with pytest.raises(lcdetect.UsageError, match="soft_cascade needs"):
        lcdetect.train(sign_dataset.train, **OPTIONS | settings)


def test_checkpoint_of_a_soft_cascade_rejects_other_settings(sign_dataset, tmp_path):
    options = OPTIONS | {"stages": 1, "checkpoint": tmp_path / "state"}
    lcdetect.train(sign_dataset.train, **options)
    with pytest.raises(lcdetect.DataError, match="soft_cascade = True, not False"):
        lcdetect.train(sign_dataset.train, **options | {"soft_cascade": False})
