"""Tests of `lcdetect.haar` against OpenCV and scikit-image."""

import dataclasses
import pickle

import cv2
import numpy as np
import pytest
from skimage.feature import haar_like_feature, haar_like_feature_coord
from skimage.transform import integral_image

import lcdetect
from lcdetect import DataError, UsageError, haar


def generate_pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (70, 1), (20, 15), (20, 16), (33, 17), (200, 31), (48, 100)])
def test_integral_images_match_opencv(shape):
    image = generate_pixels(*shape)
    expected_upright, _, expected_rotated = cv2.integral3(image)
    np.testing.assert_array_equal(haar.compute_integral_image(image), expected_upright)
    np.testing.assert_array_equal(haar.compute_rotated_integral_image(image), expected_rotated)


def test_integral_images_do_not_overflow():
    image = np.full((4000, 2600), 255, np.uint8)
    expected_upright, _, expected_rotated = cv2.integral3(image, sdepth=cv2.CV_64F)
    assert expected_rotated.max() > 2**31
    assert np.array_equal(haar.compute_integral_image(image), expected_upright)
    assert np.array_equal(haar.compute_rotated_integral_image(image), expected_rotated)


@pytest.mark.parametrize(
    ("prototype", "feature_type"),
    [
        ("edge_x", "type-2-x"),
        ("edge_y", "type-2-y"),
        ("line_x", "type-3-x"),
        ("line_y", "type-3-y"),
        ("checkerboard", "type-4"),
    ],
)
def test_basic_features_match_scikit_image(prototype, feature_type):
    window = generate_pixels(7, 9)
    features = [feature for feature in haar.enumerate_features((9, 7), "basic") if feature.prototype == prototype]
    values = haar.evaluate_features([window], features, normalize=False)[0]
    actual = {feature.rectangles[0]: value for feature, value in zip(features, values, strict=True)}
    expected = {}
    coordinates, _ = haar_like_feature_coord(9, 7, feature_type)
    expected_values = haar_like_feature(integral_image(window.astype(np.int64)), 0, 0, 9, 7, feature_type)
    for rectangles, value in zip(coordinates, expected_values, strict=True):
        (top, left), (bottom, right) = np.min(rectangles, axis=(0, 1)), np.max(rectangles, axis=(0, 1))
        if prototype.startswith("line"):  # scikit-image weights the middle cell by 1, and lcdetect by 2.
            (y0, x0), (y1, x1) = rectangles[1]
            value += int(window[y0 : y1 + 1, x0 : x1 + 1].sum())
        expected[left, top, right + 1 - left, bottom + 1 - top] = -value if prototype == "checkerboard" else value
    assert actual == expected


def compute_reference_value(feature, upright, rotated):
    value = 0
    for (x, y, w, h), weight in zip(feature.rectangles, feature.weights, strict=True):
        if feature.is_tilted:
            pixel_sum = rotated[y, x] - rotated[y + h, x - h] - rotated[y + w, x + w] + rotated[y + w + h, x + w - h]
        else:
            pixel_sum = upright[y, x] - upright[y + h, x] - upright[y, x + w] + upright[y + h, x + w]
        value += weight * pixel_sum
    return value


@pytest.mark.parametrize("source", ["pool", "stage"])
def test_normalized_values_match_opencv_integral_images(source):
    if source == "pool":
        features = haar.enumerate_features((15, 9))[::3]
    else:
        features = lcdetect.load_model("local-context").stages[0].features
    windows = generate_pixels(19, *features.patch_size[::-1])
    values = haar.evaluate_features(windows, features, threads=2)
    assert values.shape == (19, len(features))
    for index in (0, 15, 18):
        upright, _, rotated = cv2.integral3(windows[index])
        interior = windows[index, 1:-1, 1:-1]
        expected = np.array([compute_reference_value(feature, upright, rotated) for feature in features])
        np.testing.assert_allclose(values[index], expected / (interior.size * interior.std()), rtol=1e-5)


def test_constant_windows_have_zero_values():
    assert not haar.evaluate_features(np.full((2, 8, 8), 90, np.uint8), haar.enumerate_features((8, 8))).any()


def test_empty_inputs_give_empty_values():
    features = haar.enumerate_features((8, 8))
    assert haar.evaluate_features(generate_pixels(0, 8, 8), features).shape == (0, len(features))
    assert haar.evaluate_features(generate_pixels(2, 8, 8), features[:0]).shape == (2, 0)


def test_pools_have_published_sizes_and_named_prototypes():
    assert len(haar.enumerate_features((24, 24), "basic")) == 162_336
    prototypes = {feature.prototype for feature in haar.enumerate_features((8, 8))}
    assert len(prototypes) == 14
    assert "other" not in prototypes


def test_feature_sequence_supports_indexing_and_pickling():
    features = haar.enumerate_features((6, 5))
    expected = list(features)
    assert features[-1] == expected[-1]
    assert list(features[40:3:-7]) == expected[40:3:-7]
    assert list(features[5:][[3, -1]]) == [expected[8], expected[-1]]
    assert list(features[np.arange(len(features)) < 2]) == expected[:2]
    assert list(pickle.loads(pickle.dumps(features))) == expected
    with pytest.raises(IndexError):
        features[len(features)]


def test_draw_features_draws_each_rectangle():
    figure = haar.draw_features(haar.enumerate_features((8, 6))[:9], background=generate_pixels(6, 8))
    assert [len(axes.patches) for axes in figure.axes] == [2] * 9


def test_invalid_arguments_raise_errors_that_name_them():
    features, windows = haar.enumerate_features((8, 6)), generate_pixels(2, 6, 8)
    with pytest.raises(UsageError, match=r"pool must be .* not 'lbp'"):
        haar.enumerate_features((8, 8), "lbp")
    with pytest.raises(UsageError, match=r"size must be .* not 8"):
        haar.enumerate_features(8)
    with pytest.raises(DataError, match="image must be grayscale"):
        haar.compute_integral_image(generate_pixels(4, 4, 3))
    with pytest.raises(DataError, match="uint8, not float64"):
        haar.evaluate_features(windows / 255, features)
    with pytest.raises(DataError, match=r"\(window_count, 6, 8\)"):
        haar.evaluate_features(generate_pixels(2, 8, 6), features)
    with pytest.raises(DataError, match="outside the 8x6 window"):
        haar.evaluate_features(windows, [dataclasses.replace(features[0], rectangles=((7, 0, 2, 1), (8, 0, 1, 1)))])
    with pytest.raises(DataError, match="must be Haar features"):
        haar.evaluate_features(generate_pixels(1, 44, 24), lcdetect.load_model().stages[0].features)
    with pytest.raises(DataError, match="1 to 256 items"):
        haar.draw_features(features)
