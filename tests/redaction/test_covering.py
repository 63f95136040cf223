import numpy as np
import pytest
from synthetic_data import load_astronaut

from lcdetect import Detections
from lcdetect.redaction.covering import Covering
from lcdetect.redaction.hiding import covered_pixels

PICTURE = load_astronaut(256)
EMPTY = np.full_like(PICTURE, 90)
FACE = (90, 35, 45, 50)
NOBODY = Detections([], [], ids=[])


def test_a_cover_is_held_for_as_long_as_its_head_is_there_even_if_someone_passes():
    covering = Covering()
    person = Detections([FACE], [0.9], ids=[5])
    (first,) = covering.update(person, person, PICTURE, 0, confirms=True)
    covering.update(NOBODY, Detections([FACE], [0], ids=[5]), PICTURE, 0.5, confirms=True)
    covering.release([5])
    for second in range(1, 30):
        picture = EMPTY if second == 9 else np.roll(PICTURE, 2 * second, axis=1)
        (cover,) = covering.update(NOBODY, NOBODY, picture, second, confirms=True)
        assert cover.id == first.id and abs(cover.box[0] - first.box[0] - 2 * second) < 12
    assert not len(covering.update(NOBODY, NOBODY, EMPTY, 32, confirms=True))


def test_a_wall_that_was_seen_once_is_not_held():
    covering = Covering()
    assert len(covering.update(Detections([(40, 60, 170, 180)], [0.5]), NOBODY, PICTURE, 0, confirms=True))
    assert not len(covering.update(NOBODY, NOBODY, PICTURE, 1, confirms=True))


def count_covers_per_frame(box_size, score, frame_count, confirms=True):
    """Return the number of covers in each frame of a 10 fps video that repeats one untracked detection."""
    covering, detections = Covering(), Detections([(90, 35, box_size, box_size)], [score])
    return [len(covering.update(detections, NOBODY, EMPTY, index / 10, confirms)) for index in range(frame_count)]


@pytest.mark.parametrize(("box_size", "score"), [(10, 0.13), (45, 0.1), (45, 0.25), (45, 0.4)])
def test_detection_is_covered_immediately_without_confirmation(box_size, score):
    assert count_covers_per_frame(box_size, score, frame_count=1, confirms=False) == [1]


@pytest.mark.parametrize(
    ("box_size", "score", "delay_frames"),
    [(10, 0.13, 3), (10, 0.1025, 5), (45, 0.165, 10), (45, 0.25, 3), (45, 0.4, 0)],
)
def test_detection_is_covered_from_its_confirmation_frame(box_size, score, delay_frames):
    assert count_covers_per_frame(box_size, score, frame_count=delay_frames + 5) == [0] * delay_frames + [1] * 5


def test_large_low_score_detection_is_never_confirmed():
    assert count_covers_per_frame(box_size=45, score=0.1, frame_count=300) == [0] * 300


RED, BLUE = (20, 20, 160), (160, 90, 20)


def ids_of(*moments, step=0.4):
    """Each moment has the tracker's people in order: x, clothes, and whether they are seen."""
    covering, ids = Covering(), []
    for number, people in enumerate(moments):
        picture = EMPTY.copy()
        for x, clothes, _ in people:
            picture[70:, x - 8 : x + 28] = clothes
        boxes, scores = [(x, 40, 20, 20) for x, *_ in people], [0.9 * is_seen for *_, is_seen in people]
        tracked = Detections(boxes, scores, ids=range(len(people)))
        ids.append(covering.update(NOBODY, tracked, picture, step * number, confirms=True).ids.tolist())
    return ids


@pytest.mark.parametrize(
    ("before", "after", "ids"),
    [((RED, BLUE), (RED, BLUE), [1, 2]), ((RED, BLUE), (BLUE, RED), [3, 4]), ((RED, RED), (RED, RED), [3, 4])],
)
def test_ids_outlast_a_meeting_only_if_the_clothes_show_that_they_were_not_swapped(before, after, ids):
    places = ((80, 120), before), ((95, 105), before), ((120, 80), after)
    moments = [[(x, clothes, True) for x, clothes in zip(*own, strict=True)] for own in places]
    assert ids_of(*moments, step=0.1) == [[1, 2], [1, 2], ids]


@pytest.mark.parametrize(("x", "clothes", "ids"), [(100, RED, [1, 1, 1]), (100, BLUE, [1, 1, 2]), (10, RED, [1, 2, 3])])
def test_after_a_gap_an_id_goes_on_only_in_the_same_clothes_and_away_from_the_edge(x, clothes, ids):
    assert ids_of([(x, RED, True)], [(x, RED, False)], [(x, clothes, True)]) == [[own] for own in ids]


@pytest.mark.parametrize(("other", "leap", "ids"), [(180, 40, [1, 3]), (180, 0, [1, 1]), (20, 40, [1, 1])])
def test_an_id_ends_where_it_leaps_among_others_in_the_same_clothes(other, leap, ids):
    moments = [[(x, RED, True), (other, RED, True)] for x in [100] * 6 + [100 + leap]]
    assert [own[0] for own in ids_of(*moments, step=0.1)[-2:]] == ids


def test_an_id_ends_where_its_head_is_long_lost_beside_another():
    moments = [[(90, RED, is_seen), (110, BLUE, True)] for is_seen in (True, False, False, False, True)]
    assert [ids[0] for ids in ids_of(*moments)] == [1, 1, 1, 3, 4]


@pytest.mark.parametrize(("score", "x"), [(0.9, 107), (0.0, 102)])
def test_a_faint_head_under_another_s_cover_gets_its_own_too(score, x):
    covering = Covering()
    person, faint = Detections([(100, 40, 8, 8)], [score], ids=[1]), Detections([(x, 42, 8, 8)], [0.15])
    for number in range(4):
        covers = covering.update(faint, person, EMPTY, number / 10, confirms=True)
    assert covered_pixels(covers.boxes[covers.ids != 1], (256, 256))[42:50, x : x + 8].all()


def test_in_a_crowd_no_id_outlasts_a_gap():
    others = [(x, BLUE, True) for x in (45, 145, 155)]
    moments = [[(100, RED, is_seen), *others] for is_seen in (True, False, True)]
    first, guessed, last = (ids[0] for ids in ids_of(*moments))
    assert first == guessed != last
