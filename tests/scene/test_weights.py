"""The fitted weights in models/*.json match the features in the code."""

import importlib
import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from lcdetect import DataError, Detections
from lcdetect.detection.crowd import counter
from lcdetect.io.loading import get_shipped_file_path
from lcdetect.scene import weights
from lcdetect.training.data import image_statistics


@pytest.fixture
def logistic(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "training")
    return importlib.import_module("logistic")


@pytest.fixture
def weights_path(tmp_path, monkeypatch):
    path = tmp_path / "example.json"
    path.write_text('{"model": {"size": 2, "bias": -1}}')
    monkeypatch.setattr(weights, "get_shipped_file_path", tmp_path.joinpath)
    yield path
    weights.fitted_weights.cache_clear()


def read_shipped_json(file_name):
    return json.loads(get_shipped_file_path(file_name).read_text())


def test_weights_are_in_feature_order(weights_path):
    assert weights.fitted_weights("example", "model", ("bias", "size")).tolist() == [-1, 2]


@pytest.mark.parametrize(
    ("key", "names", "message"),
    [
        ("model", ("size", "speed", "bias"), r"example\.json: 'model' has no weight for the features \['speed'\]"),
        ("model", ("bias",), r"example\.json: 'model' has the weights \['size'\], which no feature uses"),
        ("other", ("bias",), r"example\.json: 'other' has no weight"),
    ],
)
def test_missing_or_unused_weight_is_an_error(weights_path, key, names, message):
    with pytest.raises(DataError, match=message):
        weights.fitted_weights("example", key, names)


def test_shipped_logistic_weights_match_their_features(logistic):
    for recipe, expected_names in logistic.FEATURE_NAMES.items():
        stored_names = {key: set(values) for key, values in read_shipped_json(f"{recipe}.json").items()}
        assert stored_names == {key: set(names) for key, names in expected_names.items()}


def test_shipped_density_weights_match_their_terms():
    term_count = counter.extract_polynomial_features(Detections(np.empty((0, 4)), np.empty(0))).shape[1]
    weight_counts = {name: len(values) for name, values in read_shipped_json(counter.WEIGHTS_FILENAME).items()}
    assert weight_counts == {counter.BUILT_IN_HEADS: term_count, counter.BUILT_IN_FACES: term_count}


def test_shipped_photo_statistics_match_their_fields():
    expected_names = {field.name for field in fields(image_statistics.ImageStatistics)}
    assert set(read_shipped_json(image_statistics.STATISTICS_FILENAME)) == expected_names


def test_recipe_starts_from_stored_weights_after_features_change(logistic, weights_path, monkeypatch):
    names = ("speed", "bias")
    monkeypatch.setattr(logistic, "MODELS_DIRECTORY", weights_path.parent)
    monkeypatch.setitem(logistic.FEATURE_NAMES, "example", {"model": names})
    original_content = weights_path.read_bytes()
    with logistic.pad_stored_weights("example"):
        assert weights.fitted_weights("example", "model", names).tolist() == [0, -1]
    assert weights_path.read_bytes() == original_content
    logistic.write_weights("example", {"model": logistic.to_weight_dict(names, np.array([0.001, 3]))})
    assert json.loads(weights_path.read_text()) == {"model": {"speed": 0, "bias": 3}}
