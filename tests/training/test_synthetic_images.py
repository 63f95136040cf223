"""Synthetic negatives and composited crops."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from strategies import seeds
from synthetic_data import create_cluttered_image, load_astronaut

from lcdetect.core.boxes import clip_boxes
from lcdetect.training.data.compositing import composite_crops
from lcdetect.training.data.image_statistics import compute_palette, find_nearest_atoms, load_image_statistics
from lcdetect.training.data.object_removal import remove_objects
from lcdetect.training.data.synthetic_negatives import SyntheticNegativeGenerator
from lcdetect.training.data.training_image import TrainingImage, has_color
from lcdetect.training.false_positive_rate import FalsePositiveProfile

FULL_CROP_REGION = (0, 0, 1, 1)


def test_remove_objects_erases_small_objects_without_modifying_the_source():
    pixels = np.zeros((100, 120), np.uint8)
    pixels[10:30, 20:35] = pixels[90:, 110:] = 255
    image = TrainingImage(pixels, np.array([[20, 10, 15, 20], [110, 90, 30, 30.0]]), np.array([False, True]))
    assert not remove_objects(image, np.random.default_rng(0)).any()
    assert pixels.any()


def create_labeled_image(pixels, box=(5, 10, 40, 70)):
    return TrainingImage(pixels, np.array([box], float), np.zeros(1, bool), is_labeled=True)


def test_synthetic_negatives_have_color_only_if_the_source_images_do():
    gray_generator, color_generator = (
        SyntheticNegativeGenerator([create_labeled_image(pixels)], 0)
        for pixels in (create_cluttered_image(np.random.default_rng(0)), load_astronaut())
    )
    assert not any(has_color(gray_generator.generate_image(index).source) for index in range(12))
    assert sum(has_color(color_generator.generate_image(index).source) for index in range(12)) > 6
    assert np.array_equal(
        color_generator.generate_image(3).source,
        SyntheticNegativeGenerator([create_labeled_image(load_astronaut())], 0).generate_image(3).source,
    )


@pytest.mark.parametrize("box", [(10, 5, 380, 290), (-20, 0, 420, 1), (399, 299, 30, 30)])
def test_synthetic_negative_contains_a_distractor_of_the_label_size(box):
    image = create_labeled_image(create_cluttered_image(np.random.default_rng(0), 400, 300), box)
    for negative in map(SyntheticNegativeGenerator([image], 0).generate_image, range(6)):
        assert negative.has_distractors
        assert np.array_equal(negative.boxes[:, 2:], clip_boxes(image.boxes, (400, 300))[:, 2:])
        assert clip_boxes(negative.boxes, negative.read_pixels().shape[::-1]) == pytest.approx(negative.boxes, abs=1)


@settings(max_examples=10, deadline=None)
@given(seeds)
def test_find_nearest_atoms_equals_argmax_of_matrix_product(seed):
    patches, atoms = (
        np.random.default_rng(seed).integers(-99, 99, shape).astype(np.float32) for shape in [(9, 7), (7, 37)]
    )
    assert np.array_equal(find_nearest_atoms(patches, atoms), (patches @ atoms).argmax(axis=1))


def test_synthesized_image_has_the_sampled_palette():
    rng = np.random.default_rng(0)
    expected = compute_palette(load_astronaut())
    single_palette_statistics = replace(
        load_image_statistics(),
        palette_shares=np.ones(1),
        palette_means=expected[None],
        palette_axes=np.zeros((1, 1, 27)),
    )
    assert np.median(abs(compute_palette(single_palette_statistics.synthesize_image(100, rng)) - expected)) < 8
    assert np.median(abs(compute_palette(load_image_statistics().synthesize_image(100, rng)) - expected)) > 8


def test_false_positive_threshold_rises_with_negatives_per_image():
    scores = np.linspace(0.001, 0.999, 500)
    assert FalsePositiveProfile(scores, 1).find_threshold(0.2) == pytest.approx(0.8, abs=0.02)
    assert FalsePositiveProfile(scores, 4).find_threshold(0.2) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("background", [load_astronaut(), load_astronaut()[..., 1].copy(), np.zeros((3, 2), np.uint8)])
def test_composited_crop_fills_its_label_and_has_color_only_if_the_background_does(background):
    rng = np.random.default_rng(0)
    crops = [TrainingImage(np.full((30 + 9 * index, 20, 3), (40, 40, 200), np.uint8)) for index in range(7)]
    composites = composite_crops(crops, [TrainingImage(background)], FULL_CROP_REGION, rng)
    assert sum(len(composite.boxes) for composite in composites) == 7
    expected_color = (40, 40, 200) if background.ndim == 3 else 88
    for composite in composites:
        for pixels in (composite.read_pixels(color=True), composite.read_with_random_background(rng)):
            assert pixels.ndim == background.ndim
            for x, y, w, h in composite.boxes.astype(int):
                assert (pixels[y : y + h, x : x + w] == expected_color).all()
