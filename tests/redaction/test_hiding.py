import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage
from strategies import seeds

import lcdetect
from lcdetect.redaction.hiding import covered_pixels, hidden


@given(seeds)
def test_the_copy_does_not_depend_on_any_hidden_pixel(seed):
    rng = np.random.default_rng(seed)
    picture = rng.integers(0, 256, (40, 50, 3), np.uint8)
    covers = np.hstack([rng.uniform(-20, 55, (4, 2)), rng.uniform(1, 40, (4, 2))])
    other = picture.copy()
    other[covered_pixels(covers, (50, 40))] = rng.integers(0, 256)
    assert np.array_equal(hidden(picture, covers), hidden(other, covers))


@pytest.mark.parametrize("box", [(90, 40, 16, 20), (90, 40, 30, 85)])
def test_someone_who_has_no_id_yet_is_hidden_too_and_the_rest_is_not(box):
    picture = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    before = picture.copy()
    people = lcdetect.Tracker().update(lcdetect.Detections([box], [0.9]), picture, 0)
    safe = lcdetect.hide(picture, people[people.ids != 5])
    x, y, w, h = box
    assert not len(people) and not np.ptp(safe[y - 3 : y + h, x : x + w], axis=(0, 1)).any()
    assert np.array_equal(picture, before) and (safe != picture).any(axis=2).mean() < 0.12


@given(seeds)
def test_covers_that_touch_share_the_colour_around_them(seed):
    rng = np.random.default_rng(seed)
    picture = rng.integers(0, 256, (40, 50, 3), np.uint8)
    covers = np.hstack([rng.integers(-9, 45, (6, 2)), rng.integers(1, 15, (6, 2))]).astype(float)
    is_covered = covered_pixels(covers, (50, 40))
    wanted = picture.copy()
    patches, _ = ndimage.label(is_covered, np.ones((3, 3)))
    for number, extent in enumerate(ndimage.find_objects(patches), 1):
        around = tuple(slice(max(own.start - 2, 0), own.stop + 2) for own in extent)
        wanted[patches == number] = picture[around][~is_covered[around]].mean(axis=0)
    assert abs(hidden(picture, covers).astype(int) - wanted).max() <= 1
