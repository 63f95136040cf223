import numpy as np
import pytest
from synthetic_data import load_astronaut

from lcdetect.detection.shadows import _apply_gains, brighten_shadows
from lcdetect.engine.levels import to_read_only


@pytest.mark.parametrize("seed", range(3))
def test_gain_kernel_matches_reference(seed):
    rng = np.random.default_rng(seed)
    values, extra_gains, black_level = rng.integers(0, 256, 999), rng.integers(0, 193, 999), int(rng.integers(100))
    result = extra_gains.astype(np.uint8)
    _apply_gains(to_read_only(values), black_level, result)
    assert np.array_equal(result, ((values - black_level) * (1 + extra_gains / 64)).clip(0, 255).astype(int))


def test_shadow_is_brightened_and_bright_region_is_unchanged():
    noise = np.random.default_rng(0).integers(0, 256, (200, 600), np.uint8)
    image = np.hstack([noise[:, :300], noise[:, 300:] // 8])
    result = brighten_shadows(image)
    assert np.array_equal(result[:, :200], image[:, :200])
    assert np.array_equal(result[:, 400:], 4 * image[:, 400:])


def test_result_is_invariant_to_brightness_offset():
    dim_image = load_astronaut(256) // 4
    assert np.array_equal(brighten_shadows(dim_image + 100), brighten_shadows(dim_image))


@pytest.mark.parametrize("shape", [(1, 1), (1, 1, 3), (4, 1), (3, 700, 3)])
def test_image_shape_is_preserved(shape):
    assert brighten_shadows(np.full(shape, 9, np.uint8)).shape == shape
