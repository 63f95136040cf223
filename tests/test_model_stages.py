"""Tests of `Model.stages` and `Model.truncate`."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic_data import load_astronaut

import lcdetect
from lcdetect.io.loading import SHIPPED_MODELS
from lcdetect.model.cascade import concatenate_cascades
from lcdetect.model.model import Calibration, Model, ScanConfig
from lcdetect.training.boosting.trees import Splits, Tree
from lcdetect.training.features.integral_images import HaarFeatureSpace
from lcdetect.training.stages.assembly import create_stage


@pytest.fixture(scope="module")
def soft_model():
    """Six carried stages, each of two oblivious trees of depth 3 on the features 2, 0, 1 and 0, 4, 3."""
    space = HaarFeatureSpace("extended", (12, 12))

    def create_tree(columns):
        levels = [Splits(np.array([[0, x, 0, 1, 1]]), np.zeros(1), np.ones(1, bool)) for x in columns]
        return Tree(levels, np.arange(8, dtype=np.float32))

    trees = [create_tree([2, 0, 1]), create_tree([0, 4, 3])]
    return Model(
        concatenate_cascades([create_stage(space, trees, index, carries_sum=True) for index in range(6)]),
        scanning=ScanConfig(coarse_stages=3, optional_stages=2, max_skipped_stages=2),
        calibration=Calibration(slope=2.0, bias=-4.0),
        history={"stages": [{"index": index} for index in range(6)], "calibrated": True, "data": "synthetic"},
    )


def test_stages_list_each_feature_once_in_order_of_first_use(soft_model):
    assert [stage.threshold for stage in soft_model.stages] == [0, 1, 2, 3, 4, 5]
    assert [stage.carries_sum for stage in soft_model.stages] == [False] + [True] * 5
    assert soft_model.stages[1].tree_count == 2
    assert [feature.rectangles[0][0] for feature in soft_model.stages[1].features] == [2, 0, 1, 4, 3]


@pytest.mark.parametrize(
    ("stage_count", "expected"), [(1, (1, 0, 0)), (2, (2, 0, 0)), (3, (3, 0, 1)), (4, (3, 0, 2)), (5, (3, 1, 2))]
)
def test_truncate_keeps_the_role_of_each_remaining_stage(soft_model, stage_count, expected):
    scanning = soft_model.truncate(stage_count).scanning
    assert (scanning.coarse_stages, scanning.optional_stages, scanning.max_skipped_stages) == expected


def test_truncate_updates_history_and_calibration(soft_model, tmp_path):
    soft_model.truncate(np.int64(2)).save(tmp_path / "truncated.lcd")
    model = lcdetect.load_model(tmp_path / "truncated.lcd")
    assert model.history == {
        "stages": [{"index": 0}, {"index": 1}],
        "calibrated": False,
        "data": "synthetic",
        "stopped": "truncated from 6 to 2 stages",
    }
    assert model.calibration == Calibration()
    assert model.stages[1].carries_sum
    assert len(soft_model.history["stages"]) == 6
    assert soft_model.truncate(6) is soft_model


def test_truncate_drops_stage_records_that_do_not_match_the_stages(soft_model):
    assert "stages" not in replace(soft_model, history={"stages": [{}] * 5}).truncate(2).history


@pytest.mark.parametrize("stage_count", [0, -1, 7, 2.5])
def test_truncate_rejects_invalid_stage_count(soft_model, stage_count):
    with pytest.raises(lcdetect.UsageError, match=f"from 1 to 6, not {stage_count}"):
        soft_model.truncate(stage_count)


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_truncated_model_detects_the_face_at_its_default_threshold(name):
    model = lcdetect.load_model(name)
    boxes = lcdetect.Detector(model.truncate(len(model.stages) * 2 // 3)).detect(load_astronaut(128)).boxes
    assert np.linalg.norm(boxes[:, :2] + boxes[:, 2:] / 2 - (56, 30), axis=1).min() < 8
