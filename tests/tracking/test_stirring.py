import cv2
import numpy as np
import pytest
from hypothesis import given
from strategies import seeds

from lcdetect.scene.shifts import shift_between
from lcdetect.tracking.stirring import STILL, STIRRED, change_between, snapshots_of


def blotches(rng, size, blur):
    smooth = cv2.GaussianBlur(rng.normal(size=(size, size)), (0, 0), blur)
    return 128 + 35 * smooth / smooth.std()


@given(seeds)
def test_a_shift_is_the_least_squares_on_the_patch_and_its_slopes(seed):
    rng = np.random.default_rng(seed)
    before = blotches(rng, 14, 1.5)
    after = rng.uniform(0.6, 1.4) * cv2.warpAffine(before, np.float64([[1, 0, 0.25], [0, 1, -0.125]]), (14, 14))
    down, across = np.gradient(before)
    terms = np.column_stack([own[1:-1, 1:-1].ravel() for own in (before, -across, -down, np.ones_like(before))])
    gain, *shift, _ = np.linalg.lstsq(terms, after[1:-1, 1:-1].ravel())[0]
    assert shift_between(before, after) == pytest.approx(np.divide(shift, gain), abs=0.01)
    assert np.isnan(shift_between(before, 255 - after)).all()


@given(seeds)
def test_a_snapshot_holds_the_means_of_its_lattice_s_squares(seed):
    rng = np.random.default_rng(seed)
    picture = rng.integers(0, 256, (120, 120, 3), np.uint8)
    side = rng.uniform(3, 36)
    ((pitch, left, top, *patch),) = snapshots_of(picture, np.array([[*rng.uniform(30, 50, 2), side, side]]))
    pitch, left, top = int(pitch), int(left), int(top)
    means = picture[..., 1].reshape(120 // pitch, pitch, -1, pitch).mean(axis=(1, 3))
    assert patch == pytest.approx(means[top : top + 12, left : left + 12].ravel())


@pytest.mark.parametrize("side", [8, 16, 60])
def test_a_sway_is_a_stir_and_neither_noise_nor_light_nor_a_jittering_box_is(side):
    rng = np.random.default_rng(side)
    scene = blotches(rng, 240, side / 6)

    def snapshot(sway, gain=1.0):
        moved = cv2.warpAffine(scene, np.float64([[1, 0, sway * side], [0, 1, 0]]), scene.shape)
        picture = (gain * moved + rng.normal(0, 3, scene.shape)).clip(0, 255).astype(np.uint8)
        return snapshots_of(picture[..., None], np.array([[*rng.normal(90, 0.06 * side, 2), side, side]]))[0]

    assert {change_between(snapshot(0), snapshot(0, 0.8), side) for _ in range(10)} == {STILL}
    assert {change_between(snapshot(0), snapshot(0.04), side) for _ in range(10)} == {STIRRED}
