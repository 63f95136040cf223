"""Both ways of tracking, on true boxes at 10 frames a second."""

import json
from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given
from scipy.linalg import expm
from scipy.optimize import linear_sum_assignment
from strategies import seeds

import lcdetect
from lcdetect import Detections, Tracker
from lcdetect.core.boxes import compute_intersection_matrix
from lcdetect.core.subjects import HEADS
from lcdetect.io.loading import get_shipped_file_path
from lcdetect.scene.measures import MEASURES
from lcdetect.tracking.appearance import appearance_distances, appearances_of, colours_of
from lcdetect.tracking.association import PAIR_MEASURES, Association
from lcdetect.tracking.hindsight import Hindsight
from lcdetect.tracking.linking import LINK_MEASURES
from lcdetect.tracking.matching import best_pairs
from lcdetect.tracking.motion import Motion
from lcdetect.tracking.tracklets import CENTRE, SCORE, SIDE, TIME, Tracklet
from lcdetect.tracking.trails import Trails, _spread
from lcdetect.tracking.verdict import TRACK_MEASURES

RED, BLUE = (20, 20, 160), (160, 40, 20)
PASSERS = [lambda n: (100 + 4 * n, 50, RED), lambda n: (500 - 4 * n, 52, BLUE)]
TURNERS = [lambda n: (295 - 3 * abs(n - 50), 50, RED), lambda n: (305 + 3 * abs(n - 50), 50, BLUE)]


def frames(count, people, hidden=lambda x: False):
    for number in range(count):
        picture = np.full((240, 640, 3), 128, np.uint8)
        seen = [own for own in (person(number) for person in people) if own and not hidden(own[0])]
        for x, y, coat in seen:
            picture[round(y) + 8 : round(y) + 70, max(round(x) - 10, 0) : round(x) + 10] = coat
        yield Detections([(x - 5, y - 5, 10, 10) for x, y, _ in seen], [0.9] * len(seen)), picture, number / 10


def at_once(frames):
    tracker = Tracker()
    return [tracker.update(*frame) for frame in frames]


def answers(frames, hindsight):
    for found, picture, time in frames:
        hindsight.association.clock.tick(time)
        hindsight.association.step(found.boxes, found.scores, appearances_of(picture, found.boxes, HEADS))
        yield from hindsight.settle((640, 240))
    yield from hindsight.finish()


def in_hindsight(frames):
    return [answer.people for answer in answers(frames, Hindsight())]


def paths(frames):
    places = {}
    for people in frames:
        for person in people:
            places.setdefault(person.id, []).append(person.box[0] + person.box[2] / 2)
    return places


@pytest.mark.parametrize("follow", [at_once, in_hindsight])
def test_two_people_who_pass_behind_a_pillar_keep_their_ids(follow):
    found = paths(follow(frames(100, PASSERS, hidden=lambda x: 260 < x < 340)))
    assert {number: (path[0] < 120, path[-1] < 120) for number, path in found.items()} == {
        1: (True, False),
        2: (False, True),
    }


def test_hindsight_bridges_the_gap():
    people = in_hindsight(frames(100, PASSERS, hidden=lambda x: 260 < x < 340))
    assert all(own.scores.tolist() == [0, 0] for own in people[42:58])
    assert paths(people)[1] == pytest.approx(100 + 4 * np.arange(100), abs=4)


@pytest.mark.parametrize("follow", [at_once, in_hindsight])
def test_appearance_decides_between_two_who_turn_back_out_of_sight(follow):
    found = paths(follow(frames(100, TURNERS, hidden=lambda x: 275 < x < 325)))
    assert len(found) == 2 and max(found[1]) < min(found[2])


@pytest.mark.parametrize("follow", [at_once, in_hindsight])
def test_neither_a_shape_alone_nor_a_faint_thing_that_stays_is_counted(follow):
    def found(n):
        return Detections([(100 + 4 * n, 50, 10, 10), (300, 150, 10, 10)], [0.19, 0.4 if n % 5 == 0 else 0.19])

    assert not paths(follow((found(n), None, n / 10) for n in range(100)))


@pytest.mark.parametrize(("sway", "people"), [(0, 0), (1, 1)])
def test_a_doubtful_head_that_stays_is_counted_only_if_it_stirs(sway, people):
    rng = np.random.default_rng(0)
    room = cv2.resize(rng.integers(0, 256, (30, 80, 3), np.uint8), (640, 240), interpolation=cv2.INTER_CUBIC)

    def frame(n):
        found = Detections([(*rng.normal(100, 0.8, 2), 20, 20)], [0.4])
        return found, np.roll(room, sway * (n // 8 % 2), axis=1), n / 10

    assert len(paths(in_hindsight(map(frame, range(100))))) == people


def test_a_clear_head_that_never_moves_is_counted_only_if_it_walked_there():
    room = np.random.default_rng(0).integers(0, 256, (240, 640, 3), np.uint8)

    def frame(n):
        return Detections([(100, 100, 20, 20), (300 + 8 * min(n, 15), 100, 20, 20)], [0.6, 0.6]), room, n / 10

    (path,) = paths(in_hindsight(map(frame, range(100)))).values()
    assert path[-1] == pytest.approx(430)


@pytest.mark.parametrize(("start", "blob_stays", "people"), [(200, True, 1), (200, False, 2), (12, True, 2)])
def test_whoever_turns_up_in_the_blob_of_someone_lost_is_that_person_but_at_the_edge(start, blob_stays, people):
    def person(n):  # Stooping for five seconds, they shift aside and take off their coat.
        return (start, 50, RED) if n < 30 else (start + 40, 60, BLUE) if n >= 80 else None

    hindsight = Hindsight(least_support=1)
    for number, (found, picture, time) in enumerate(frames(110, [person])):
        hindsight.association.clock.tick(time)
        hindsight.association.step(found.boxes, found.scores, appearances_of(picture, found.boxes, HEADS))
        blobs = np.array([[start - 15 + 0.8 * np.clip(number - 30, 0, 50), 45, 30, 85], [500, 45, 30, 85]])
        hindsight.settle((640, 240), blobs if blob_stays or len(found) else blobs[1:])
    hindsight.finish()
    assert hindsight.last_id == people


def test_a_trail_is_shared_between_the_blobs_into_which_one_parts():
    trails, association, opened = Trails(), Association(), []
    for lefts in ([100], [85, 115], [70, 130, 300]):
        boxes = np.array([(left, 50, 10, 10) for left in lefts], float)
        trails.add(association.clock.tick(None, 2), boxes * (1, 1, 3, 8) - (10, 0, 0, 0))
        association.tracklets = []
        opened.append(association.step(boxes, np.ones(len(boxes)), appearances_of(None, boxes, HEADS)))
    assert trails.chances(opened[0], opened[-1], (640, 240))[0] == pytest.approx([0.5, 0.5, 0])


@given(seeds)
def test_a_trail_matches_its_twin(seed):
    rng = np.random.default_rng(seed)
    by_frame = [rng.uniform((0, 0, 10, 30), (80, 20, 40, 60), (rng.integers(1, 4), 4)) for _ in range(6)]
    trails = Trails()
    for number, boxes in enumerate(by_frame):
        trails.add(number / 4, boxes)
    chances = [np.eye(len(by_frame[0]))[0]]
    for before, after in pairwise(by_frame):
        widened = np.add(before, (-5, 0, 10, 0))
        passed = chances[-1] / before[:, 2:].prod(axis=1) @ compute_intersection_matrix(widened, after)
        chances.append(passed / (passed.sum() or 1))
    assert np.allclose(_spread(trails.blobs, 0, 5.0), np.concatenate(chances))


@pytest.mark.parametrize(("together", "people"), [(False, 1), (True, 2)])
def test_faint_boxes_that_take_turns_on_one_walker_are_one_person(together, people):
    def found(n):
        both = Detections([(100 + 2 * n, 50, 10, 10), (122 + 2 * n, 50, 10, 10)], [0.3, 0.3])
        return both if together else both[[n // 2 % 2]]

    assert len(paths(in_hindsight((found(n), None, n / 10) for n in range(100)))) == people


def test_a_faint_box_beside_the_way_does_not_take_a_walker_s_head():
    def found(n):
        boxes = [(100 + n, 50, 10, 10), (160, 51, 10, 10)]
        return Detections(boxes, [0.95, 0.16])[: 1 if abs(n - 60) < 8 else 2]

    (path,) = paths(in_hindsight((found(n), None, n / 10) for n in range(100))).values()
    assert path == pytest.approx(105 + np.arange(100), abs=2)


def compute_uniform_features(bgr):
    """Return the four color features of a region whose pixels all have the value `bgr`."""
    return colours_of(np.full((1, 1, 3), bgr, np.uint8), np.array([[0, 0, 1, 1]]), HEADS)[0, :4]


def compute_color_distance(first_bgr, second_bgr):
    distances = np.empty(4)
    first_features, second_features = (np.tile(compute_uniform_features(bgr), 4) for bgr in (first_bgr, second_bgr))
    # A compiled inline kernel cannot be called from Python. With NUMBA_DISABLE_JIT it has no `py_func`.
    getattr(appearance_distances, "py_func", appearance_distances)(first_features, second_features, distances)
    return distances[0]


@given(seeds)
def test_color_features_encode_opencv_lab_quartiles(seed):
    # The feature scales are calibrated on uniform gray images, whose a and b are 128.
    gray_ramp = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3)
    ramp_lightness = cv2.cvtColor(gray_ramp, cv2.COLOR_BGR2LAB)[0, :, 0]
    ramp_features = np.array([compute_uniform_features(bgr) for bgr in gray_ramp[0]])

    rng = np.random.default_rng(seed)
    bgr_image = rng.integers(0, rng.integers(1, 257, 3), (60, 40, 3), np.uint8)
    x, y, size = rng.uniform(-10, 50), rng.uniform(-10, 50), rng.uniform(2, 20)
    bgr_image, input_image = (bgr_image, bgr_image) if seed % 2 else (bgr_image[..., [0, 0, 0]], bgr_image[..., 0])
    lab_image = cv2.cvtColor(bgr_image, cv2.COLOR_BGR2LAB)
    anchors = np.array([[x - size / 2, y - size / 2, size, size]])
    body_features = colours_of(input_image, anchors, HEADS).reshape(4, 4)[1:]
    for (left, top, right, bottom), features in zip(HEADS.appearance_regions, body_features, strict=True):
        rows, columns = y + size * np.linspace(top, bottom, 7), x + size * np.linspace(left, right, 7)
        samples = lab_image[np.ix_(rows.clip(0, 59).astype(int), columns.clip(0, 39).astype(int))].reshape(-1, 3)
        lower_quartile, median, upper_quartile = np.percentile(samples, (25, 50, 75), axis=0)
        lightness = [np.interp(features[index], ramp_features[:, index], ramp_lightness) for index in (0, 1)]
        assert lightness == pytest.approx([lower_quartile[0], upper_quartile[0]], abs=2.01)
        assert 128 * features[2:] / ramp_features[128, 2:] == pytest.approx(median[1:], abs=2.01)


@pytest.mark.parametrize("bgr", [(30, 30, 30), (200, 200, 200), (40, 40, 140), (140, 90, 40), (60, 120, 60)])
def test_color_distance_is_small_after_5_percent_exposure_change(bgr):
    assert compute_color_distance(bgr, np.rint(1.05 * np.array(bgr))) < 0.3


@pytest.mark.parametrize(
    ("first_bgr", "second_bgr"),
    [
        pytest.param((20, 20, 20), (110, 110, 110), id="lightness"),
        pytest.param((120, 100, 160), (118, 128, 60), id="a_axis"),
        pytest.param((170, 116, 90), (66, 118, 130), id="b_axis"),
    ],
)
def test_color_distance_is_large_between_distinct_colors(first_bgr, second_bgr):
    assert compute_color_distance(first_bgr, second_bgr) > 1


@given(seeds)
def test_a_tracklet_s_end_matches_its_twin(seed):
    rng = np.random.default_rng(seed)
    rows = rng.uniform(0.1, 1, (rng.integers(2, 30), 24))
    rows[:, TIME] = np.cumsum(rows[:, TIME]) / 4
    end = Tracklet(rows, Motion(0, 0, 1), rows[0], 1, rows[0]).end(is_last=True)
    offsets, trusts = rows[:, TIME] - rows[-1, TIME], rows[:, SCORE] + 0.1
    design = np.column_stack([np.ones(len(rows)), offsets])
    weighed = design.T * trusts * (1 + offsets).clip(0)
    line = np.linalg.solve(weighed @ design + np.diag([0, 0.002]), weighed @ rows[:, CENTRE])
    assert np.allclose([end.place, end.velocity], line) and np.allclose(end.appearance, np.median(rows[:, 8:], axis=0))
    assert np.log(end.side) == pytest.approx(np.average(np.log(rows[:, SIDE]), weights=trusts / (1 - offsets)))


@given(seeds)
def test_the_best_pairs_gain_as_much_as_any(seed):
    rng = np.random.default_rng(seed)
    gains = rng.normal(-0.3, 1, rng.integers(0, 12, 2)).round(rng.integers(3))
    pairs = best_pairs(gains)
    assert all(len(set(own)) == len(pairs) for own in zip(*pairs, strict=True))
    most = gains.clip(0)[linear_sum_assignment(gains.clip(0), maximize=True)].sum()
    assert sum(gains[pair] for pair in pairs) == pytest.approx(most)


def test_the_shipped_weights_are_of_measures_that_exist():
    scene, tracker = (json.loads(get_shipped_file_path(f"{name}.json").read_text()) for name in ("scene", "tracker"))
    assert all(set(own) <= set(MEASURES) for own in scene.values())
    for judged, names in (("pair", PAIR_MEASURES), ("link", LINK_MEASURES), ("track", TRACK_MEASURES)):
        assert set(tracker[judged]) <= set(names)
    assert tracker["pair"]["distance"] < 0  # It is what refuses a pair that is out of reach.


def test_a_long_recording_is_answered_in_order_with_little_held():
    def stream(n):
        return (30 + 6 * (n % 150), 50 + 60 * (n // 150 % 2), RED) if n % 150 < 95 else None

    people = [lambda n: (40 + n // 8 % 2, 200, BLUE), stream]
    hindsight, tracker, count, ended = Hindsight(), Tracker(lost_seconds=3), 0, 0
    for answer in answers(frames(900, people), hindsight):
        count += 1
        ended += len(answer.ended)
        assert answer.people.ids[0] == 1 and all(len(own.observations) < 300 for own in hindsight.association.tracklets)
    assert count == 900 and ended == 7
    for frame in frames(900, people):
        tracker.update(*frame)
        assert len(tracker.tracks) <= 2 and all(len(own.observations) < 100 for own in tracker.tracks)
    assert tracker.count == 7


def test_a_tracker_answers_with_the_detector_s_own_rows_and_guesses_through_a_miss():
    tracker = Tracker()
    for number in range(10):
        boxes = [[100 + 4 * number, 50, 10, 10]] * 2
        found = Detections(boxes, [0.8, 0.9], classes=["head", "hat"], body_boxes=[[4 * number, 0, 9, 9]] * 2)
        people = tracker.update(found[:1] if number < 5 else found[::-1], time=number / 10)
    assert people.classes[0] == "head" and people.ids[0] == 1 and people.boxes[0].tolist() == boxes[0]
    assert people.scores[0] == 0.8 and people.bodies[0].tolist() == [36, 0, 9, 9]
    guess = tracker.update(Detections([], []), time=1.0)
    assert guess.scores[0] == 0 and guess.boxes[0] == pytest.approx([140, 50, 10, 10], abs=0.5)
    tracker.reset()
    assert not len(tracker.update(found)) and tracker.count == 0


def test_whole_bodies_from_another_detector_are_tracked_side_by_side():
    tracker = Tracker()
    pair = [lambda n: (100 + 4 * n, 50, RED), lambda n: (125 + 4 * n, 50, BLUE)]
    for found, picture, time in frames(30, pair):
        people = tracker.update(Detections(found.bodies, found.scores), picture, time)
    assert people.ids.tolist() == [1, 2] and people.subject == "bodies" and np.array_equal(people.boxes, found.bodies)


@given(seeds)
def test_any_boxes_and_any_clock_give_distinct_ids_and_lose_no_box(seed):
    rng, tracker = np.random.default_rng(seed), Tracker(confirm_seconds=0)
    for _ in range(15):
        count = rng.integers(6)
        found = Detections(rng.uniform(5, 30, (count, 4)), rng.random(count))
        picture = rng.integers(0, 256, (40, 40), np.uint8) if rng.random() < 0.7 else None
        people = tracker.update(found, picture, rng.choice([None, 0, rng.normal(0, 0.3)]))
        assert (np.diff(people.ids) > 0).all() and np.isfinite(people.boxes).all()
        answered = np.vstack([people.boxes[people.scores > 0], people.unconfirmed])
        assert sorted(answered.tolist()) == sorted(found.boxes.tolist())


def discretize_constant_velocity_model(noise_density, seconds):
    """Return the transition and process noise matrices for white-noise acceleration, by Van Loan's method."""
    dynamics = np.array([[0, 1], [0, 0]])
    exponential = expm(seconds * np.block([[-dynamics, np.diag([0, noise_density])], [np.zeros((2, 2)), dynamics.T]]))
    transition = exponential[2:, 2:].T
    return transition, transition @ exponential[:2, 2:]


@given(seeds)
def test_motion_matches_matrix_kalman_filter(seed):
    # The reference reads nothing from `motion`. Its state is in pixels, and its covariance in box sizes.
    box_size, measurement_variance = 10, 0.22**2
    state, covariance = np.zeros((2, 2)), np.diag([measurement_variance, 6.0**2])
    rng, motion = np.random.default_rng(seed), Motion(0, 0, box_size)
    for seconds, measurement in zip(rng.uniform(0.01, 0.5, 6), rng.normal(0, 9, (6, 2)), strict=True):
        speed = np.linalg.norm(state[1]) / box_size
        transition, process_noise = discretize_constant_velocity_model((1 + speed / 4) ** 2, seconds)
        state, covariance = transition @ state, transition @ covariance @ transition.T + process_noise
        gain = covariance[:, :1] / (covariance[0, 0] + measurement_variance)
        state, covariance = state + gain * (measurement - state[:1]), covariance - gain * covariance[:1]

        motion.predict(seconds)
        motion.correct(*measurement)
        assert np.allclose([[motion.x, motion.y], [motion.across, motion.down]], state)
        assert np.allclose(
            [[motion.place_variance, motion.covariance], [motion.covariance, motion.speed_variance]], covariance
        )


def test_wrong_calls_are_named():
    for call, cause in (
        (lambda: Tracker().update([[0, 0, 9, 9]]), "takes lcdetect.Detections"),
        (lambda: Tracker().update(Detections([], []), time="noon"), "number of seconds"),
        (lambda: Tracker(rate=0), "rate above 0"),
    ):
        with pytest.raises(lcdetect.UsageError, match=cause):
            call()
