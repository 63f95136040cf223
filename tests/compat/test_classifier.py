"""lcdetect.CascadeClassifier, with cv2.CascadeClassifier as the reference implementation."""

import dataclasses
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data
from strategies import seeds
from synthetic_data import create_random_cascade, create_texture, load_astronaut, load_gray_astronaut

import lcdetect
from lcdetect.compat.grouping import group_windows
from lcdetect.core.boxes import compute_iou_matrix
from lcdetect.model.families import FeatureType

STOCK_CASCADES = sorted(Path(cv2.data.haarcascades).glob("*.xml"))
EXTERNAL_CASCADES = [
    "cascades/mcs_upperbody.xml",
    "cascades/kruppa_upperbody_old.xml",
    "cascades/frontalface_alt_tree_old.xml",
    "cascades/lbp_frontalface_improved.xml",
    "cascades/cars_old.xml",
    "samples/depth2.xml",
    "samples/haar.xml",
    "samples/haar_old_format.xml",
]
# (image, positional arguments, keyword arguments) of detectMultiScale.
CALLS = [
    (load_astronaut(300), (), {}),
    (load_gray_astronaut(257)[:201], (1.07, 0), {}),
    (cv2.resize(data.camera(), (331, 203)), (1.3, 0, 0, (30, 30), (120, 120)), {}),
    (cv2.cvtColor(cv2.resize(data.chelsea(), (240, 161)), cv2.COLOR_RGB2BGRA), (), {"minNeighbors": 1}),
    (load_gray_astronaut(200) // 4, (), {"scaleFactor": 1.2, "minNeighbors": 0, "maxSize": (70, 70)}),
    (load_gray_astronaut(220), (1.1, 0), {"minSize": (95, 95), "maxSize": (30, 30)}),
]


def create_license_plate_image():
    image = np.full((90, 260), 110, np.uint8)
    cv2.rectangle(image, (40, 25), (220, 65), 240, -1)
    cv2.rectangle(image, (40, 25), (220, 65), 0, 2)
    cv2.putText(image, "A123BC 77", (47, 56), cv2.FONT_HERSHEY_SIMPLEX, 0.95, 0, 2)
    return image


# Additional images for the stock cascades that detect nothing in the first two of CALLS.
EXTRA_IMAGES = {
    "haarcascade_license_plate_rus_16stages": create_license_plate_image(),
    "haarcascade_russian_plate_number": create_license_plate_image(),
    "haarcascade_lowerbody": data.page(),
}


def sort_rows(*columns):
    return sorted(np.column_stack(columns).tolist()) if len(columns[0]) else []


def assert_matches_cv2(path, calls=CALLS):
    """Compare all three detectMultiScale methods with cv2's, each on at least one call that returns boxes."""
    classifier = lcdetect.CascadeClassifier(path)
    reference = cv2.CascadeClassifier(str(path))
    assert not classifier.empty()
    assert not reference.empty()
    box_count = 0
    for index, (image, args, kwargs) in enumerate(calls):
        boxes = classifier.detectMultiScale(image, *args, **kwargs)
        assert boxes.dtype == np.int32
        assert sort_rows(boxes) == sort_rows(reference.detectMultiScale(image, *args, **kwargs))
        is_first_with_boxes = len(boxes) > 0 and box_count == 0
        box_count += len(boxes)
        if index < 2 or is_first_with_boxes:
            expected = sort_rows(*reference.detectMultiScale2(image, *args, **kwargs))
            assert sort_rows(*classifier.detectMultiScale2(image, *args, **kwargs)) == expected
            expected = sort_rows(*reference.detectMultiScale3(image, *args, **kwargs, outputRejectLevels=True))
            assert sort_rows(*classifier.detectMultiScale3(image, *args, **kwargs, outputRejectLevels=True)) == expected
    assert box_count > 0, "only empty results were compared"


@pytest.mark.parametrize("name", ["frontalface_default", "frontalface_alt2", "frontalface_alt_tree", "eye"])
def test_detector_finds_the_cv2_box_with_the_most_votes(name):
    path = f"{cv2.data.haarcascades}haarcascade_{name}.xml"
    image = load_astronaut(512)[:256, 100:356]
    reference_boxes, votes = cv2.CascadeClassifier(path).detectMultiScale2(image)
    boxes = lcdetect.Detector(path).detect(image).boxes
    assert compute_iou_matrix(boxes[:2], reference_boxes[[votes.argmax()]]).max() > 0.7


@pytest.mark.parametrize("path", STOCK_CASCADES, ids=lambda path: path.stem)
def test_stock_cascade_matches_cv2(path):
    extra_calls = [(EXTRA_IMAGES[path.stem], (1.1, 0), {})] if path.stem in EXTRA_IMAGES else []
    assert_matches_cv2(path, CALLS + extra_calls)


@pytest.mark.parametrize("name", EXTERNAL_CASCADES)
def test_external_cascade_matches_cv2(data_root, name):
    # The sample cascades accept most windows, and cv2's grouping takes quadratic time, so they get smaller images.
    calls = [(image[::3, ::3].copy(), *rest) for image, *rest in CALLS] if "samples" in name else CALLS
    assert_matches_cv2(data_root / "opencv" / name, calls)


@pytest.mark.parametrize("seed", range(12))
def test_exported_random_cascade_matches_cv2_at_any_image_size(tmp_path, seed):
    rng = np.random.default_rng(seed)
    feature_type = FeatureType.LBP if seed % 3 == 0 else FeatureType.HAAR
    window_size = tuple(rng.integers(9, 30, 2).tolist())
    cascade = create_random_cascade(rng, feature_type, window_size, [3, 4, 5], max_nodes=1 + 2 * (seed % 2))
    cascade = dataclasses.replace(cascade, stage_thresholds=[-1, -1.5, -1.5])
    lcdetect.export(lcdetect.Model(cascade), tmp_path / "random.xml", old_format=seed % 3 == 1)
    calls = [
        (create_texture(rng, *rng.integers(30, 110, 2)), (rng.uniform(1.1, 1.6), index % 3), {}) for index in range(8)
    ]
    assert_matches_cv2(tmp_path / "random.xml", [*calls, (create_texture(rng, 600, 45), (1.5, 0), {})])


@given(seeds, st.integers(1, 3), st.integers(1, 4))
def test_group_windows_matches_cv2_group_rectangles(seed, aspect_ratio, min_neighbors):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(10, 70, (300, 1)) * (1, aspect_ratio)
    windows = np.hstack([rng.integers(0, 90, (300, 2)), sizes])
    boxes, votes, _ = group_windows(windows, np.zeros(300), min_neighbors)
    assert sort_rows(boxes, votes) == sort_rows(*cv2.groupRectangles(windows.tolist(), min_neighbors, 0.2))


def test_load_and_empty_behave_as_in_cv2():
    classifier = lcdetect.CascadeClassifier()
    assert classifier.empty()
    assert not classifier.load("missing.xml")
    with pytest.raises(lcdetect.DataError, match=r"missing\.xml: no such file"):
        classifier.detectMultiScale(load_astronaut())
    assert classifier.load(STOCK_CASCADES[0])
    assert not classifier.empty()
    assert classifier.detectMultiScale(np.zeros((5, 5), np.uint8)).shape == (0, 4)
    with pytest.raises(lcdetect.UsageError, match="scaleFactor"):
        classifier.detectMultiScale(load_astronaut(), 1.0)
