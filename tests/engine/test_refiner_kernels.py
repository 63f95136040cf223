"""Tests of the refiner's kernels against their reference implementations."""

import cv2
import numpy as np
import pytest
import reference_kernels
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates
from strategies import seeds, sizes
from synthetic_data import create_random_forest, create_random_refiner, create_texture, load_astronaut

from lcdetect.detection.image_context import ImageContext
from lcdetect.engine.levels import to_read_only
from lcdetect.engine.octaves import build_octaves
from lcdetect.engine.refiner.cropping import GROUP_SIZE, extract_color_crops, extract_gray_crops, transpose_to_lanes
from lcdetect.engine.refiner.forests import build_forest_plan, evaluate_forests
from lcdetect.engine.refiner.linear import evaluate_linear_model
from lcdetect.engine.refiner.planes import (
    CELL_FEATURE_COUNT,
    FIRST_COLOR,
    FLOAT_PLANE_COUNT,
    CropScratch,
    fill_features,
)
from lcdetect.engine.refiner.refiner import Refiner
from lcdetect.engine.trees import LANES
from lcdetect.model.refiner import CropConfig
from lcdetect.training.refiner.store import SampleStore


@given(seeds, sizes(1, 60))
def test_crops_match_reference_inside_and_outside_image(seed, shape):
    rng = np.random.default_rng(seed)
    bgr = rng.integers(0, 256, (*shape, 3), np.uint8)
    rects = np.hstack([rng.uniform(-40, 60, (9, 2)), rng.uniform(1, 90, (9, 2))])
    gray, colors = np.zeros((9, 7, GROUP_SIZE), np.uint8), np.zeros((2, 7, 5, GROUP_SIZE), np.int16)
    octaves = build_octaves(bgr)
    gray_rows, color_rows = np.zeros((GROUP_SIZE, 200), np.uint8), np.zeros((GROUP_SIZE, 200), np.int16)
    extract_gray_crops(octaves, rects, (9, 7), gray_rows, 3)
    extract_color_crops(to_read_only(bgr), rects, (7, 5), color_rows, 5)
    transpose_to_lanes(gray_rows, 3, gray)
    transpose_to_lanes(color_rows, 5, colors)
    for lane, (x, y, w, h) in enumerate(rects):
        ys, xs = np.meshgrid(y + (np.arange(9) - 0.5) * h / 7, x + (np.arange(7) - 0.5) * w / 5, indexing="ij")
        octave = octaves.get_image(max(0, int(np.floor(np.log2(np.sqrt(w * h / 35)) + 0.36))))
        coordinates = [ys * octave.shape[0] / shape[0] - 0.5, xs * octave.shape[1] / shape[1] - 0.5]
        expected_gray = map_coordinates(octave.astype(float), coordinates, order=1, mode="nearest")
        assert abs(gray[..., lane] - expected_gray).max() <= 2.5
        rows, columns = ys.clip(0, shape[0] - 1).astype(int), xs.clip(0, shape[1] - 1).astype(int)
        nearest = bgr[rows, columns].astype(int)[1:-1, 1:-1]
        assert np.array_equal(colors[..., lane], [nearest @ (0, -1, 1), nearest @ (-2, 1, 1)])


@given(seeds, sizes(1, 90))
def test_octaves_match_repeated_opencv_resize(seed, shape):
    bgr = np.random.default_rng(seed).integers(0, 256, (*shape, 3), np.uint8)
    octaves, expected = build_octaves(bgr), cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    for octave_index in range(9):
        assert np.array_equal(octaves.get_image(octave_index), expected)
        half_size = [(length + 1) // 2 for length in expected.shape[::-1]]
        expected = cv2.resize(expected, half_size, interpolation=cv2.INTER_LINEAR_EXACT)


@settings(max_examples=10)
@given(seeds, sizes(2, 8))
def test_feature_planes_match_reference(seed, half_size):
    rng = np.random.default_rng(seed)
    crop = CropConfig(2 * half_size[0], 2 * half_size[1], 1, 1, 0.5)
    plane_shape = crop.rows, crop.columns, GROUP_SIZE
    gray = np.zeros((2 * crop.rows + 2, 2 * crop.columns + 2, GROUP_SIZE), np.uint8)
    scratch = CropScratch(
        gray,
        np.zeros((CELL_FEATURE_COUNT, *plane_shape), np.int16),
        np.zeros((FLOAT_PLANE_COUNT, *plane_shape), np.float32),
    )
    colors = scratch.cell_features[FIRST_COLOR:]
    height, width, _ = scratch.gray.shape
    images = [
        create_texture(rng, width, height),
        255 * rng.integers(0, 2, (height, width)),
        np.full((height, width), 9),
    ]
    lanes = (0, 9, 15)
    scratch.gray[..., lanes] = np.stack(images, axis=2)
    colors[:] = rng.integers(-255, 256, colors.shape)
    block = np.zeros((crop.feature_count, LANES), np.uint8)
    fill_features(scratch, block, 32)
    for lane, image in zip(lanes, images, strict=True):
        truncation_errors = reference_kernels.extract_crop_features(image, colors[..., lane]) - block[:, 32 + lane]
        assert truncation_errors.min() > -0.01
        assert truncation_errors.max() < 1.01


@given(seeds, st.integers(1, 6), st.sampled_from([1, 7, 300]), st.booleans(), st.sampled_from([70, 101]))
def test_forest_sums_match_reference(seed, depth, tree_count, is_oblivious, box_count):
    rng = np.random.default_rng(seed)
    forests = [create_random_forest(rng, 50), create_random_forest(rng, 50, tree_count, depth, is_oblivious)]
    blocks = rng.integers(0, 128, (2, 50, LANES), np.uint8)
    for forest, sums in zip(forests, evaluate_forests(build_forest_plan(forests), blocks, box_count), strict=True):
        for sample in (0, 63, 64, box_count - 1):
            assert sums[sample] == reference_kernels.evaluate_forest(forest, blocks[sample // LANES, :, sample % LANES])


@given(seeds, st.integers(49, 50))
def test_linear_model_matches_matrix_product(seed, feature_count):
    rng = np.random.default_rng(seed)
    weights = rng.integers(-30000, 30000, (3, feature_count), np.int16)
    blocks = rng.integers(0, 128, (2, feature_count, LANES), np.uint8)
    expected = weights.astype(int) @ np.hstack(list(blocks))
    assert np.array_equal(evaluate_linear_model(weights, blocks, 2 * LANES), expected)


def test_forest_sum_beyond_int16_does_not_overflow():
    forest = create_random_forest(np.random.default_rng(0), 5, tree_count=1000)
    forest.leaves[:] = -127
    assert (evaluate_forests(build_forest_plan([forest]), np.zeros((1, 5, LANES), np.uint8), LANES) == -127_000).all()


def test_mirror_averaging_makes_refiner_equivariant_to_horizontal_flip():
    image, boxes = load_astronaut(256), np.array([[88.0, 32, 48, 48], [30, 120, 24, 24], [150, 150, 12, 12]])
    boxes[:, 0] += 0.25  # No color sample may lie exactly between two pixels.
    flipped_boxes = boxes * (-1, 1, 1, 1) + np.outer(256 - boxes[:, 2], (1, 0, 0, 0))

    def compute_max_difference(average_with_mirror):
        refiner = Refiner(create_random_refiner(np.random.default_rng(0), average_with_mirror))
        predictions = refiner(ImageContext(image).get_crop_source(), boxes)
        flipped_predictions = refiner(ImageContext(cv2.flip(image, 1)).get_crop_source(), flipped_boxes)
        return abs(predictions - flipped_predictions * (1, -1, 1, 1, 1)).max()

    assert compute_max_difference(True) == pytest.approx(0, abs=1e-4)
    assert compute_max_difference(False) > 0.1


@given(seeds, st.lists(st.integers(0, 150), min_size=1, max_size=4))
def test_sample_store_round_trips_samples_and_rejects_overflow(seed, sample_counts):
    rng, store, samples = np.random.default_rng(seed), SampleStore(700, 300, threads=2), []
    for sample_count in [*sample_counts, 1]:
        blocks = rng.integers(0, 128, (3, 300, LANES), np.uint8)
        assert store.add_samples(blocks, sample_count)
        samples += list(blocks.transpose(0, 2, 1).reshape(-1, 300)[:sample_count])
    indices = np.flatnonzero(rng.random(len(samples)) < 0.5)
    assert np.array_equal(store.gather_pixel_table(indices)[:, : len(indices)].T, np.array(samples)[indices])
    forest = create_random_forest(rng, 300)
    assert store.evaluate_forest(forest)[-1] == reference_kernels.evaluate_forest(forest, samples[-1])
    assert not store.add_samples(blocks, 700)
