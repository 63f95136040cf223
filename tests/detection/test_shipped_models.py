"""Accuracy floors of the shipped models, 2 to 3 points below the measured recall.

They use validation data only, so that the sets reserved for scoring do not influence development.
"""

import pytest

import lcdetect


@pytest.fixture(scope="module")
def wider_validation_images(data_root):
    """Every fifth image of the tenth of WIDER that is held out from training."""
    return lcdetect.read_labels(data_root / "data/wider-train")[5::10][::5]


@pytest.mark.parametrize(
    ("name", "min_recall_at_1", "min_recall_at_5"),
    [("small-face", 0.55, 0.71), ("local-context", 0.30, 0.47), ("object-centered", 0.14, 0.18)],
)
def test_recall_on_held_out_wider_images(wider_validation_images, name, min_recall_at_1, min_recall_at_5):
    (curve,) = lcdetect.evaluate(wider_validation_images, name).curves.values()
    assert curve.recall_at(1) >= min_recall_at_1
    assert curve.recall_at(5) >= min_recall_at_5


def test_default_threshold_has_high_recall_and_few_false_positives_on_pets_validation_frames(data_root):
    evaluation = lcdetect.evaluate(
        data_root / "data/pets2009/people.csv", "small-face", match="body", every=10, stop=400
    )
    (curve,) = evaluation.curves.values()
    false_positives_per_frame, recall = curve.at_threshold(lcdetect.load_model().calibration.threshold)
    assert false_positives_per_frame < 0.75
    assert recall > 0.92
    assert curve.recall_at(1) > 0.92
