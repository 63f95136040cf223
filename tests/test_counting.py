import pytest

from lcdetect import Detections, Line, UsageError, Zone


def walk(counter, track_id, points):
    frames = (Detections([[x - 5, y - 5, 10, 10]], [1], ids=[track_id]) for x, y in points)
    return [(event.time, event.event) for time, people in enumerate(frames) for event in counter.update(people, time)]


@pytest.mark.parametrize("ends", [(50, 0, 50, 100), (50, 100, 50, 0)])
def test_a_line_counts_crossings_between_its_ends_and_not_swaying(ends):
    line = Line(*ends)
    assert walk(line, 1, [(x, 20) for x in (30, 49, 51, 49, 51, 70, 30)]) == [(5, "forward"), (6, "backward")]
    assert walk(line, 2, [(30, 150), (70, 150)]) == walk(line, 4, [(40, 9), (52, 9), (40, 9)]) == []
    assert walk(line, -1, [(40, 80), (60, 80)]) == []  # -1: an external tracker has not assigned an id yet.
    assert (line.forward, line.backward, line.directions) == (1, 1, ("right", "left"))


@pytest.mark.parametrize("ends", [(0, 50, 100, 50), (100, 50, 0, 50)])
def test_forward_is_down_across_a_flat_line_however_long_one_stands_on_it(ends):
    assert walk(Line(*ends), 1, [(10, 40), *[(10, 50)] * 99, (10, 60)]) == [(100, "forward")]


def test_a_line_forgets_those_who_have_long_gone():
    line = Line(50, 0, 50, 100)
    for track_id in range(200):
        line.update(Detections([[0, 0, 9, 9]], [1], ids=[track_id]), track_id)
    assert len(line.sides) < 40


def test_a_zone_knows_who_enters_leaves_and_vanishes():
    zone = Zone([(0, 0), (100, 0), (100, 50), (50, 50), (50, 100), (0, 100)], "hall")
    swaying = [(75, 75), (52, 75), (48, 75), (30, 75), (52, 75), (48, 75), (75, 75), (75, 25)]
    assert walk(zone, 7, swaying) == [(3, "enter"), (6, "leave"), (7, "enter")]
    assert not zone.update(Detections([], []), 8)
    assert (zone.ids, zone.occupancy) == ([7], 1)
    assert zone.update(Detections([], []), 10) == [(10, 7, "hall", "leave")]
    assert zone.occupancy == 0
    assert walk(Zone([(0, 0), (6, 0), (6, 99), (0, 99)]), 1, [(3, 50)]) == [(0, "enter")]  # narrower than a head


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Line(1, 1, 1, 1), "ends must differ"),
        (lambda: Line(0, 0, float("nan"), 1), "points of x and y"),
        (lambda: Zone([(0, 0), (5, 5), (9, 9)]), "around an area"),
        (lambda: Zone([0, 0, 5, 5, 9, 0]), "points of x and y"),
        (lambda: Line(0, 0, 9, 9).update(Detections([[0, 0, 9, 9]], [1])), "through a Tracker"),
    ],
)
def test_wrong_calls_are_named(call, cause):
    with pytest.raises(UsageError, match=cause):
        call()
