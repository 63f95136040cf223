"""Tests of the scan kernels against OpenCV and the reference implementations."""

import dataclasses
import itertools
import pickle

import cv2
import numpy as np
import pytest
import reference_kernels
from hypothesis import given
from numpy.lib.stride_tricks import sliding_window_view
from strategies import seeds, sizes
from synthetic_data import create_random_cascade, create_texture

from lcdetect.engine.channels.plan import STAGE_IS_OBLIVIOUS, build_channel_plan
from lcdetect.engine.channels.registry import CHANNEL_CONFIGS, fill_channels
from lcdetect.engine.haar.integral import IntegralImageOptions, compute_corner_indices, fill_integral_images
from lcdetect.engine.haar.plan import build_integral_plan
from lcdetect.engine.haar.rectangles import build_rectangles
from lcdetect.engine.levels import Grid, PyramidLevel, to_read_only
from lcdetect.engine.resample import extract_patches
from lcdetect.engine.scanner import Scanner
from lcdetect.model.cascade import concatenate_cascades
from lcdetect.model.families import CELLS, CHANNEL_PADDING, FeatureType
from lcdetect.training.boosting.trees import Splits, Tree
from lcdetect.training.features.channels import ChannelFeatureSpace
from lcdetect.training.features.haar_pool import PROTOTYPES_BY_POOL, FeaturePool
from lcdetect.training.features.integral_images import HaarFeatureSpace
from lcdetect.training.stages.assembly import create_stage
from lcdetect.training.stages.classic import chain_stages


@given(seeds, sizes(1, 300), sizes(1, 400))
def test_resampling_matches_opencv_linear_exact_with_edge_replication(seed, source_shape, size):
    source = np.random.default_rng(seed).integers(0, 256, source_shape, np.uint8)
    expected = np.pad(cv2.resize(source, size, interpolation=cv2.INTER_LINEAR_EXACT), 5, "edge")
    patches = extract_patches(to_read_only(source), size, np.array([[-5, -5]]), (size[0] + 10, size[1] + 10))
    assert np.array_equal(patches[0], expected)


def compute_integral_images(image):
    """Return the upright, tilted and squared integral images, (3, height + 1, width + 1) int32."""
    height, width = image.shape
    row_stride = (width + 16) // 16 * 16
    tile, planes = np.full((height + 2, row_stride), 77, np.uint8), np.zeros((4, height + 1, row_stride), np.int32)
    tile[1:-1, :width] = image
    options = IntegralImageOptions(has_tilted=True, has_moments=True, is_deinterleaved=False)
    fill_integral_images(tile, width, height, planes[:2], planes[2:], options)
    assert np.array_equal(planes[0], planes[2])
    return planes[[0, 1, 3], :, : width + 1]


def test_integral_images_match_direct_sums_and_opencv_integral3():
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (37, 48), np.uint8)
    integral_images, (sums, squares, tilted) = compute_integral_images(image), cv2.integral3(image)
    assert np.array_equal(integral_images[0], sums)
    assert np.array_equal(integral_images[2], squares)
    pool = FeaturePool("extended", (48, 37))
    features = pool.to_model_features(pool.sample_features(rng, 400))
    corners = compute_corner_indices(features)
    rect_sums, opencv_rect_sums = (
        np.array(planes)[corners].reshape(-1, 3, 4) @ [1, -1, -1, 1] for planes in (integral_images, [sums, tilted])
    )
    expected = [
        [
            image[reference_kernels.compute_rect_mask(image.shape, rect, feature_type == FeatureType.TILTED)].sum()
            for rect in rects
        ]
        for feature_type, rects in zip(features.kinds, features.rects, strict=True)
    ]
    assert np.array_equal(rect_sums, expected)
    assert np.array_equal(opencv_rect_sums, expected)


def test_window_sums_are_exact_when_integral_images_overflow():
    squares = compute_integral_images(np.full((400, 400), 255, np.uint8))[2]
    sums = (squares[254:, 254:] - squares[254:, :-254] - squares[:-254, 254:] + squares[:-254, :-254]).view(np.uint32)
    assert squares.min() < 0
    assert (sums == 254 * 254 * 255**2).all()


@pytest.mark.parametrize(
    ("pool_name", "patch_size", "expected_count"),
    [
        ("basic", (24, 24), 162_336),
        ("core", (22, 20), 122_705),
        ("all", (20, 24), 179_910),
        ("lbp", (24, 24), 8_464),
        ("extended", (20, 20), 116_144),
    ],
)
def test_feature_pool_sizes_match_opencv(pool_name, patch_size, expected_count):
    assert len(FeaturePool(pool_name, patch_size)) == expected_count


def test_all_fourteen_prototypes_sum_to_zero_and_have_nested_rectangles():
    pool = FeaturePool("extended", (10, 10))
    features = pool.sample_features(np.random.default_rng(0), 10**6)
    assert len(np.unique(features, axis=0)) == len(pool)
    assert len(set(features[:, 0])) == 14
    assert len(PROTOTYPES_BY_POOL["extended"]) == 14
    for feature_type, rects, weights, _ in zip(*pool.to_model_features(features), strict=True):
        outer, inner = (
            reference_kernels.compute_rect_mask((10, 10), rect, feature_type == FeatureType.TILTED)
            for rect in rects[:2]
        )
        assert outer.sum() * weights[0] + inner.sum() * weights[1] == 0
        assert outer[inner].all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("family", "compute_reference"),
    [("channels", reference_kernels.compute_pixel_channels), ("cells", reference_kernels.compute_cell_channels)],
)
def test_channels_match_reference(seed, family, compute_reference):
    rng = np.random.default_rng(seed)
    image = [
        create_texture(rng, 150, 62),
        rng.integers(0, 2, (62, 150), np.uint8) * 255,
        create_texture(rng, 150, 62) // 30,
    ][seed]
    config = CHANNEL_CONFIGS[family]
    planes = config.planes_type.allocate(config.create_layout((20, 20)))
    planes.tile[:62, :150] = image
    fill_channels(planes, 150, 62)
    expected, border = compute_reference(image), CHANNEL_PADDING // config.family.cell_size
    interior = np.s_[:18, border : expected.shape[1] - border, border : expected.shape[2] - border]
    assert np.array_equal(planes.channels[interior], expected[interior])


def create_oblivious_cascade(rng, patch_size):
    """Return a cell cascade with six stages of oblivious trees, of depths 3 to 6."""
    space = ChannelFeatureSpace(CELLS, patch_size)

    def create_tree(depth):
        levels = [Splits(space.sample_features(rng, 1), rng.normal(5, 9, 1), np.ones(1, bool)) for _ in range(depth)]
        return Tree(levels, rng.integers(-127, 128, 2**depth) / 64)

    stages = [
        create_stage(space, [create_tree(depth) for _ in range(3)], 0, carries_sum=True) for depth in (3, 4, 5, 6, 4, 6)
    ]
    plan = build_channel_plan(concatenate_cascades(stages), CHANNEL_CONFIGS["cells"].create_layout(patch_size))
    assert plan.stages[:, STAGE_IS_OBLIVIOUS].tolist() == [0, 1, 1, 1, 1, 1]
    return concatenate_cascades(stages)


def create_oblivious_haar_cascade(rng, patch_size):
    """Return a Haar cascade with six stages of oblivious trees, of depths 1 to 6."""
    space = HaarFeatureSpace("all", patch_size)

    def create_tree(depth):
        levels = [Splits(space.sample_features(rng, 1), rng.normal(0, 0.01, 1), np.ones(1, bool)) for _ in range(depth)]
        return Tree(levels, rng.integers(-127, 128, 2**depth) / 128)

    cascade = concatenate_cascades(
        [create_stage(space, [create_tree(depth) for _ in range(9)], 0, carries_sum=True) for depth in range(1, 7)]
    )
    assert len(build_integral_plan(cascade, 1).thresholds) == 9 * 21
    return cascade


def create_scan_case(seed, feature_type, max_nodes, is_cumulative, stride, image_size=(290, 30), patch_size=(13, 11)):
    """Return a cascade whose stages each pass about 60% of the windows, a pyramid level, and the reference result.

    The result has one row per window: x, y, passed stages and last sum. max_nodes=0 selects oblivious trees.
    The default level spans several tiles.
    """
    rng = np.random.default_rng(seed)
    if max_nodes:
        cascade = create_random_cascade(rng, feature_type, patch_size, [2, 3, 5, 20, 30, 30], max_nodes, is_cumulative)
    elif feature_type == FeatureType.HAAR:
        cascade = create_oblivious_haar_cascade(rng, patch_size)
    else:
        cascade = create_oblivious_cascade(rng, patch_size)
    image = create_texture(rng, *image_size)
    padded = np.pad(image, CHANNEL_PADDING + 3, "edge")
    planes = padded[None]
    if feature_type == FeatureType.PAIR:
        planes = reference_kernels.compute_pixel_channels(padded)
    elif feature_type == FeatureType.CELL_PAIR:
        planes = reference_kernels.compute_cell_channels(padded).repeat(2, axis=1).repeat(2, axis=2)
    planes = planes[:, CHANNEL_PADDING:-CHANNEL_PADDING, CHANNEL_PADDING:-CHANNEL_PADDING].astype(np.uint8)
    windows = sliding_window_view(planes, patch_size[::-1], axis=(1, 2))[:, ::stride, ::stride]
    patches = np.moveaxis(windows, 0, 2).reshape(-1, len(planes), *patch_size[::-1])
    sums = reference_kernels.compute_stage_sums(cascade, patches)
    is_active, thresholds = np.ones(sums.shape[1], bool), []
    for stage_sums in sums:
        thresholds.append(np.quantile(stage_sums[is_active], 0.4, method="lower"))
        is_active &= stage_sums >= thresholds[-1]
    cascade = dataclasses.replace(cascade, stage_thresholds=thresholds)
    ys, xs = np.indices(windows.shape[1:3]).reshape(2, -1) * stride - 3
    level = PyramidLevel(image, image_size, Grid(-3, -3, windows.shape[2], windows.shape[1]), stride)
    return cascade, level, np.column_stack([xs, ys, *reference_kernels.compute_scan_results(cascade, sums)])


def to_sorted_rows(hits):
    """Return rows of x, y, passed stages and last sum, sorted by y and then x."""
    return np.column_stack([hits.corners, hits.passed_stages, hits.stage_sums])[np.lexsort(hits.corners.T)]


@pytest.mark.parametrize(
    ("feature_type", "max_nodes", "is_cumulative", "stride", "image_size"),
    [
        (FeatureType.HAAR, 1, False, 1, (290, 30)),
        (FeatureType.HAAR, 1, True, 2, (290, 30)),
        (FeatureType.HAAR, 4, False, 2, (40, 170)),
        (FeatureType.HAAR, 0, True, 1, (40, 170)),
        (FeatureType.HAAR, 0, True, 2, (290, 30)),
        (FeatureType.LBP, 1, False, 2, (290, 30)),
        (FeatureType.LBP, 3, True, 1, (40, 170)),
        (FeatureType.PAIR, 6, True, 1, (290, 30)),
        (FeatureType.PAIR, 3, False, 1, (40, 170)),
        (FeatureType.CELL_PAIR, 6, False, 2, (20, 430)),
        (FeatureType.CELL_PAIR, 0, True, 2, (800, 20)),
    ],
)
def test_scan_matches_reference(feature_type, max_nodes, is_cumulative, stride, image_size):
    patch_size = (14, 10) if feature_type == FeatureType.CELL_PAIR else (13, 11)
    cascade, level, reference = create_scan_case(
        1, feature_type, max_nodes, is_cumulative, stride, image_size, patch_size
    )
    scanner = pickle.loads(pickle.dumps(Scanner(cascade)))
    for min_passed_stages in (0, 3, 6):
        expected = reference[reference[:, 2] >= min_passed_stages]
        assert len(expected) > 0
        assert np.array_equal(to_sorted_rows(scanner.scan(level, min_passed_stages)), expected)
    _, _, columns, rows = level.grid
    mask = (np.random.default_rng(2).random((rows, columns)) < 0.3).view(np.uint8)
    mask[:5], mask[:, : min(20, columns // 2)] = 0, 0
    expected = reference[mask.ravel().view(bool) & (reference[:, 2] >= 2)]
    assert np.array_equal(to_sorted_rows(scanner.scan(level, 2, mask)), expected)


@pytest.mark.parametrize(
    ("feature_type", "patch_size", "is_16_bit"),
    [(FeatureType.HAAR, (40, 40), True), (FeatureType.HAAR, (110, 90), False), (FeatureType.LBP, (90, 90), False)],
)
def test_scan_with_large_rectangles_matches_reference(feature_type, patch_size, is_16_bit):
    image_size = (patch_size[0] + 40, patch_size[1] + 4)
    cascade, level, reference = create_scan_case(5, feature_type, 2, False, 2, image_size, patch_size)
    assert cascade.rects[..., 2:].prod(axis=2).max() > 300
    assert build_integral_plan(cascade, 2).is_16_bit == is_16_bit
    assert np.array_equal(to_sorted_rows(Scanner(cascade).scan(level, 2)), reference[reference[:, 2] >= 2])


@given(seeds)
def test_features_evaluated_in_16_bits_cannot_overflow(seed):
    rng = np.random.default_rng(seed)
    pool = FeaturePool("all", (32, 32))
    features = pool.to_model_features(pool.sample_features(rng, 40))
    features.rects[:10, 1] = features.rects[10:20, 0] * (features.kinds[:10] == features.kinds[10:20])[:, None]
    narrow_nodes = np.flatnonzero(build_rectangles(features).inner_weights)
    assert len(narrow_nodes) > 0
    for node in narrow_nodes:
        is_tilted = features.kinds[node] == FeatureType.TILTED
        pixel_weights = sum(
            weight * reference_kernels.compute_rect_mask((32, 32), rect, is_tilted)
            for rect, weight in zip(features.rects[node], features.weights[node], strict=True)
        )
        assert 255 * pixel_weights.clip(min=0).sum() < 2**15
        assert 255 * pixel_weights.clip(max=0).sum() >= -(2**15)


@pytest.mark.parametrize("min_contrast", [2.0, 10.0])
def test_haar_windows_below_min_contrast_are_rejected(min_contrast):
    rng = np.random.default_rng(0)
    cascade = dataclasses.replace(
        create_random_cascade(rng, FeatureType.HAAR, (13, 11), [1, 1]), min_contrast=min_contrast
    )
    image = (128 + rng.normal(0, np.linspace(0, 20, 200), (11, 200))).astype(np.uint8)
    contrasts = sliding_window_view(image[1:-1, 1:-1], (9, 11))[0].std(axis=(1, 2))
    concatenated = concatenate_cascades([cascade.slice_stages(0, 1), cascade.slice_stages(1, 2)])
    level = PyramidLevel(image, (200, 11), Grid(0, 0, len(contrasts), 1))
    hits = Scanner(concatenated).scan(level, min_passed_stages=0)
    assert sorted(hits.corners[:, 0]) == np.flatnonzero(contrasts > min_contrast).tolist()
    assert 50 < len(hits) < 185


def test_stage_decision_is_exact_when_float32_sum_loses_precision():
    cascade = create_random_cascade(np.random.default_rng(0), FeatureType.HAAR, (13, 11), [3, 1])
    level = PyramidLevel(create_texture(np.random.default_rng(0), 60, 20), (60, 20), Grid(0, 0, 40, 5))
    for small_leaf, threshold, expected_count in ((0.25, 0.125, 200), (-0.25, -0.125, 0)):
        leaves = np.repeat([2**24, small_leaf, -(2**24), 1], 2)  # In float32, 2 ** 24 +/- 0.25 rounds to 2 ** 24.
        modified_cascade = dataclasses.replace(cascade, leaves=leaves, stage_thresholds=[threshold, 0])
        assert len(Scanner(modified_cascade).scan(level, 2)) == expected_count


@pytest.mark.parametrize(("feature_type", "is_staggered"), [(FeatureType.PAIR, 1), (FeatureType.HAAR, 0)])
def test_coarse_to_fine_scan_evaluates_neighbors_of_lattice_hits(feature_type, is_staggered):
    cascade, level, reference = create_scan_case(3, feature_type, 4, True, 1, (150, 40))
    ys, xs = np.indices((level.grid.rows, level.grid.columns))
    is_seed = (ys % 2 == 0) & ((xs + is_staggered * ys // 2) % 2 == 0) & (reference[:, 2].reshape(ys.shape) >= 4)
    is_neighbor = cv2.dilate(is_seed.view(np.uint8), np.ones((3, 3))).ravel().view(bool)
    fine_hits = Scanner(cascade).scan(level, 6, coarse_stages=4)
    assert np.array_equal(to_sorted_rows(fine_hits), reference[is_neighbor & (reference[:, 2] == 6)])
    coarse_hits = Scanner(cascade).scan(level, 4, use_fine_scan=False)
    assert np.array_equal(to_sorted_rows(coarse_hits), reference[is_seed.ravel()])


def test_trees_repeated_from_previous_stage_are_evaluated_once():
    cascade, level, reference = create_scan_case(4, FeatureType.HAAR, 3, True, 1, (90, 30))
    stages = [dataclasses.replace(cascade.slice_stages(index, index + 1), stage_carries=[False]) for index in range(6)]
    classic = concatenate_cascades(list(itertools.accumulate(stages, chain_stages)))
    plan = build_integral_plan(classic, 1)
    assert classic.is_classic
    assert (plan.end_trees - plan.first_trees).sum() == len(cascade.tree_sizes)
    assert np.array_equal(to_sorted_rows(Scanner(classic).scan(level, 0)), reference)


def test_concatenating_stage_slices_restores_cascade():
    cascade = create_random_cascade(np.random.default_rng(0), FeatureType.LBP, (12, 12), [2, 3, 4], 3)
    concatenated = concatenate_cascades([cascade.slice_stages(0, 1), cascade.slice_stages(1, 3)])
    for name, array in cascade.to_arrays().items():
        assert np.array_equal(array, concatenated.to_arrays()[name]), name
