"""What --fixed-camera learns, on drawn streets."""

import itertools
import zipfile

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import seeds
from synthetic_data import create_texture, generate_street_frames, load_astronaut, write_images, write_video

import lcdetect
from lcdetect.core.boxes import compute_centers
from lcdetect.core.subjects import HEADS
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.regions import ScanRegion
from lcdetect.io.video.color import ColorConverter
from lcdetect.io.video.planes import YuvPlanes
from lcdetect.io.video.reading import read_first_frame
from lcdetect.scene.background import Background
from lcdetect.scene.blobs import blobs_of
from lcdetect.scene.cells import as_bgr, cells_of, halved
from lcdetect.scene.foreground import Foreground
from lcdetect.scene.measures import GHOST, LIKENESS
from lcdetect.scene.model import Sample, SceneModel
from lcdetect.scene.own_look import patches_of, template_of
from lcdetect.scene.perspective import Perspective
from lcdetect.scene.regions import merged
from lcdetect.scene.still_places import never_move

WALKERS = [
    lambda n: (20 + 7 * n % 280, 30, 13, (20, 20, 120)),
    lambda n: (300 - 9 * n % 280, 110, 17, (120, 40, 20)),
]
NOBODY = itertools.repeat(lcdetect.Detections([], []))


def rows(folder, **options):
    return [frame.detections for frame in lcdetect.detect_video(folder, **options)]


def is_found(found, x, y):
    return bool((np.linalg.norm(compute_centers(found.boxes) - (x, y), axis=1) < 8).any())


def are_equal(first, second):
    return all(
        np.array_equal(a.boxes, b.boxes) and np.array_equal(a.scores, b.scores)
        for a, b in zip(first, second, strict=True)
    )


def test_a_person_who_stands_and_a_child_are_found_among_walkers(tmp_path):
    def child(n):
        return (160 + 8 * (n - 33), 180, 10, (20, 120, 20)) if 33 <= n < 45 else None

    def stander(n):
        return 40, 170, 19, (90, 90, 20)

    folder = write_images(tmp_path, generate_street_frames(80, [*WALKERS, child, stander]))
    plain, fixed = rows(folder), rows(folder, fixed_camera=True)
    assert not are_equal(plain, fixed)
    for person in (child, stander, *WALKERS):
        shown = [n for n in range(80) if person(n) and is_found(plain[n], *person(n)[:2])]
        least = 0.8 if person is child else 0.95  # The child is faint, and in two frames the scene speaks against it.
        assert len(shown) > 8 and np.mean([is_found(fixed[n], *person(n)[:2]) for n in shown]) >= least


def test_the_place_where_someone_stood_for_long_is_no_person_once_they_have_left():
    empty = np.full((240, 320, 3), 190, np.uint8)
    empty[150:] = 90
    visited = cv2.rectangle(empty.copy(), (150, 52), (190, 190), (30, 30, 40), -1)
    cv2.circle(visited, (170, 42), 11, (20, 20, 20), -1)

    def suggested(usual, now):
        return len(learnt([usual] * 8).create_view(now).proposal_boxes)

    assert suggested(empty, visited) == 1 and suggested(visited, empty) == 0


def test_a_short_clip_gets_a_plain_scan_and_one_warning(tmp_path, caplog):
    folder = write_images(tmp_path, generate_street_frames(5, WALKERS))
    assert are_equal(rows(folder), rows(folder, fixed_camera=True)) and caplog.text.count("too few frames") == 1


def test_a_moving_camera_gets_a_warning_and_loses_nobody(tmp_path, caplog):
    wide = generate_street_frames(24, WALKERS, size=(320, 400))
    folder = write_images(tmp_path, [np.roll(frame, 5 * n, axis=0)[:300] for n, frame in enumerate(wide)])
    plain, fixed = rows(folder, threshold=0.7), rows(folder, fixed_camera=True)
    assert all(
        is_found(ours, *place) for sure, ours in zip(plain, fixed, strict=True) for place in compute_centers(sure.boxes)
    )
    assert sum(map(len, plain)) > 30 and caplog.text.count("the camera seems to move") == 1


def test_the_rows_depend_on_neither_threads_nor_where_a_scan_begins(tmp_path):
    from lcdetect.detection.options import DetectOptions
    from lcdetect.io.labels.images import FrameRange
    from lcdetect.jobs.options import SceneOptions, scan_plan
    from lcdetect.jobs.scanning import SourceScan
    from lcdetect.jobs.sources import find_sources

    folder = write_images(tmp_path, generate_street_frames(31, WALKERS))
    whole = rows(folder, fixed_camera=True, threads=1, threshold=0)
    plan = scan_plan(DetectOptions(threads=3, threshold=0), FrameRange(), SceneOptions(fixed_camera=True))
    (source,), _ = find_sources(folder, as_frames=True)
    assert are_equal(whole[23:], [frame.detections for frame in SourceScan(plan, source, False).results(23, None)])


def test_a_stream_learns_as_it_goes_and_follows_a_new_view():
    detector, scene = lcdetect.Detector(), lcdetect.Scene()
    views = [list(generate_street_frames(40, WALKERS, seed)) for seed in (0, 1)]
    fits = []
    for step in range(0, 800, 16):
        frame = views[step >= 400][step // 16 % 40]
        scene.step = step
        detector.detect(frame, scene=scene)
        fits.append(bool(scene.model and scene.model.create_view(frame)))
    assert [is_fit for is_fit, _ in itertools.groupby(fits)] == [False, True, False, True] and fits[8]


def test_a_saved_scene_goes_on_as_an_unbroken_one_does(tmp_path):
    detector, scene = lcdetect.Detector(), lcdetect.Scene()
    frames = list(generate_street_frames(34, WALKERS))
    with pytest.raises(lcdetect.DataError, match="too few frames"):
        scene.draw()
    for scene.step in range(0, 192, 16):  # Only these are samples.
        detector.detect(frames[scene.step // 16], scene=scene)
    scene.save(tmp_path / "door.scene")
    loaded = lcdetect.Scene.load(tmp_path / "door.scene")
    unbroken, again, plain = ([detector.detect(f, scene=own) for f in frames[12:]] for own in (scene, loaded, None))
    assert are_equal(unbroken, again) and not are_equal(unbroken, plain) and loaded.is_learnt
    assert np.median(cv2.absdiff(loaded.draw(), next(generate_street_frames(1, [])))) < 4


def test_a_file_that_is_no_sound_scene_is_refused(tmp_path):
    scene = lcdetect.Scene()
    lcdetect.Detector().detect(load_astronaut(), scene=scene)
    scene.save(tmp_path / "a")
    with zipfile.ZipFile(tmp_path / "a") as sound, zipfile.ZipFile(tmp_path / "b", "w") as edited:
        for name in sound.namelist():
            edited.writestr(name, sound.read(name).replace(b"[256, 256]", b"[999, 256]"))
    lcdetect.load_model().save(tmp_path / "c")
    (tmp_path / "d").write_bytes((tmp_path / "a").read_bytes()[:999])
    for name, cause in (("b", "wrong shape"), ("c", "not an lcdetect scene"), ("d", "damaged")):
        with pytest.raises(lcdetect.DataError, match=f"{name}: .*{cause}"):
            lcdetect.Scene.load(tmp_path / name)
    with pytest.raises(lcdetect.UsageError, match="--overwrite"):
        scene.save(tmp_path / "c")


def learnt(frames, found=NOBODY):
    """`found` gives each frame's detections."""
    samples = [Sample.of(frame, own, 8) for frame, own in zip(frames, found, strict=False)]
    return SceneModel.learnt(samples, HEADS, is_brief=False)


@given(seeds)
def test_the_background_is_the_weighted_median(seed):
    rng = np.random.default_rng(seed)
    samples, weights = rng.integers(0, 256, (7, 3, 2, 37), np.uint8), rng.integers(1, 9, (7, 2, 37), np.uint8)
    cells = Background.of(list(samples), list(weights), 1).cells
    for plane, row, column in itertools.product(range(3), range(2), range(0, 37, 6)):
        values = np.sort(samples[:, plane, row, column].repeat(weights[:, row, column]))
        assert cells[plane, row, column] == values[len(values) // 2]


def test_someone_who_stands_for_most_of_the_time_stays_out_of_the_background():
    frames = list(generate_street_frames(16, [lambda n: (160, 40, 19, (90, 90, 20)) if n > 2 else None]))
    head = lcdetect.Detections([(151, 30, 18, 20)], [0.15])
    scene = learnt(frames, [head[: int(n > 2)] for n in range(16)])
    assert not len(scene.create_view(frames[0]).blobs) and len(scene.create_view(frames[-1]).proposal_boxes) == 1
    assert len(learnt(frames).create_view(frames[0]).blobs)  # a ghost, where nobody was seen


@pytest.mark.parametrize("is_bare", [False, True])
def test_a_change_of_exposure_is_neither_foreground_nor_a_moving_camera(is_bare):
    rng = np.random.default_rng(0)
    empty = np.full((240, 320, 3), 120.0) if is_bare else next(generate_street_frames(1, []))
    gains = rng.uniform(0.5, 1.2, (17, 1)) * rng.uniform(0.96, 1.04, (17, 3))
    *frames, last = ((empty * gain + rng.normal(0, 2, empty.shape)).clip(0, 255).astype(np.uint8) for gain in gains)
    scene = learnt(frames)
    assert scene.is_steady and scene.create_view(last).is_empty


@pytest.mark.parametrize("shake", [0, 0.3])
def test_a_sway_of_half_a_pixel_tells_a_sitter_from_a_poster_even_if_the_camera_shakes(shake):
    rng = np.random.default_rng(0)
    usual = cv2.GaussianBlur(create_texture(rng, 160, 120), (0, 0), 1)

    def shifted(picture, cells):
        warp = np.column_stack([np.eye(2), rng.normal(0, cells, 2)])
        return cv2.warpAffine(picture, warp, (160, 120), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)

    lumas = []
    for _ in range(16):
        luma = usual.copy()
        luma[30:50, 40:60] = shifted(usual, 0.25)[30:50, 40:60]
        lumas.append(shifted(luma, shake) + rng.normal(0, 2, luma.shape))
    assert never_move(np.array([(46.0, 36, 8, 8), (106, 36, 8, 8)]), usual, lumas).tolist() == [False, True]


def test_a_poster_is_never_counted_and_someone_who_sits_is(tmp_path):
    people = [lambda n: (60, 60, 19, (90, 90, 20)), lambda n: (250 + np.sin(n / 3), 60, 19, (20, 90, 20))]
    folder = write_images(tmp_path, generate_street_frames(32, people))
    tracks = lcdetect.track(folder, rate=5)
    assert tracks.count == 1 and all(is_found(frame, 250, 60) for frame in tracks.frames[2:])


def test_likeness_and_contrast_match_their_definitions():
    usual, other = (next(generate_street_frames(1, [], seed)) for seed in (0, 1))
    now = usual.copy()
    now[80:130, 80:130] = cv2.addWeighted(usual, 0.4, other, 0.2, 50)[80:130, 80:130]
    view = learnt([usual] * 8).create_view(now)
    (measures,) = view.measures(np.array([(97.0, 97, 16, 16)]))
    now, then = (cells_of(own, 1)[0, 44:61:2, 44:61:2].ravel() for own in (now, usual))
    (now_variance, shared), (_, then_variance) = np.cov(now, then, bias=True) + 4
    assert measures[LIKENESS] == pytest.approx(shared**2 / now_variance / then_variance)
    assert measures[GHOST] == pytest.approx(np.log(then_variance / now_variance) / 2)


def test_a_template_prefers_what_looks_like_this_camera_s_sure_heads():
    rng = np.random.default_rng(0)
    cells = rng.integers(100, 156, (3, 60, 400), np.uint8)
    cells[2, :, :200] += 20
    boxes = np.column_stack([rng.uniform(0, 780, 300), rng.uniform(20, 80, 300), np.full((300, 2), 10.0)])
    patches, is_red = patches_of(boxes, cells, 2), boxes[:, 0] < 395
    template = template_of([patches[:200]], np.where(is_red[:200], 0.9, 0.05))
    assert np.mean((patches[200:] @ template > 0) == is_red[200:]) > 0.95


@given(seeds)
def test_blobs_are_the_connected_components(seed):
    is_set = cv2.dilate((np.random.default_rng(seed).random((20, 30)) < 0.04).view(np.uint8), np.ones((2, 3), np.uint8))
    levels = 255 * is_set.repeat(2, axis=0).repeat(2, axis=1)
    stats = cv2.connectedComponentsWithStats(cv2.morphologyEx(is_set, cv2.MORPH_CLOSE, np.ones((3, 1))))[2][1:, :4]
    assert sorted(blobs_of(Foreground(levels, 2))[:, :4].tolist()) == sorted((4 * stats[stats[:, 3] >= 3]).tolist())


@pytest.mark.parametrize("halvings", [1, 2])
def test_a_decoder_s_planes_give_the_cells_of_its_picture(tmp_path, halvings):
    video = tmp_path / "a.mp4"
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"mp4v"), 10, (250, 250))
    writer.write(load_astronaut(250))
    writer.release()
    shown = read_first_frame(video)
    cells = cells_of(shown.planes, halvings)
    assert cv2.absdiff(cells, cells_of(shown.get_image(), halvings)).mean() < 1.5
    assert cv2.absdiff(as_bgr(cells), halved(shown.planes.to_bgr(), halvings)).mean() < 3


@pytest.mark.parametrize("smallest_face", [4, 8])
def test_a_glance_sees_even_the_smallest_walker(smallest_face):
    def planes(picture):
        frame = av.VideoFrame.from_ndarray(picture, "bgr24").reformat(format="yuv420p")
        return YuvPlanes(frame, lambda: picture)

    empty = np.full((720, 1282, 3), 150, np.uint8)
    scene = SceneModel.learnt([Sample.of(planes(empty), next(NOBODY), smallest_face)] * 8, HEADS, is_brief=False)
    assert scene.shows_nothing(planes(empty))
    for top in range(300, 316, 3):
        visited = cv2.rectangle(
            empty.copy(), (top, top), (top + 2 * smallest_face, top + 4 * smallest_face), (110,) * 3, -1
        )
        assert len(scene.create_view(planes(visited)).blobs) and not scene.shows_nothing(planes(visited))


def test_an_empty_scene_is_hardly_converted_or_scanned(tmp_path, monkeypatch):
    video = write_video(tmp_path / "a.avi", generate_street_frames(96, []))
    converted, as_bgr = [], ColorConverter.to_bgr
    monkeypatch.setattr(ColorConverter, "to_bgr", lambda *given: converted.append(1) or as_bgr(*given))
    assert lcdetect.track(video).count == 0 and len(converted) <= 6


@given(seeds)
def test_the_foreground_around_a_box_matches_a_plain_mean(seed):
    rng = np.random.default_rng(seed)
    levels = rng.integers(0, 256, (30, 40), np.uint8)
    x, y = rng.integers(0, 20, 2)
    (parts,) = Foreground(levels, 2).around(np.array([[2.0 * x, 2 * y, 12, 12]]), np.array([(-0.5, -0.5, 0.5, 0.5)]))
    assert parts == pytest.approx([levels[y : y + 6, x : x + 6].mean() / 255])


@pytest.mark.parametrize("rise", [0, 8, 40])
def test_the_perspective_is_found_among_stray_boxes(rise):
    rng = np.random.default_rng(0)

    def heads(head_sides, rows):
        return np.column_stack([rng.uniform(0, 700, len(rows)), rows - head_sides / 2, head_sides, head_sides])

    sizes = rng.uniform(8, 20, 60)
    true = heads(sizes, 50 + rise * sizes + rng.normal(0, 3, 60))
    perspective = Perspective.fitted(
        np.vstack([true, heads(rng.uniform(8, 40, 12), rng.uniform(0, 800, 12))]), np.ones(72)
    )
    assert np.median(perspective.log_odds(true)) > -0.5 and perspective.is_sure
    assert -4 < perspective.log_odds(heads(np.array([10.0]), np.array([150 + 25 * rise])))[0] < -2.7


@given(st.lists(st.tuples(*[st.integers(0, 50)] * 2, *[st.integers(1, 20)] * 2), max_size=12))
def test_merged_regions_cover_the_given_ones_and_lie_apart(rects):
    regions = np.array([(x, y, x + w, y + h, w, w + h) for x, y, w, h in rects], float).reshape(-1, 6)
    apart = merged(regions.copy())
    starts, ends = [0, 1, 4], [2, 3, 5]
    assert not any((a[:2] < b[2:4]).all() and (b[:2] < a[2:4]).all() for a, b in itertools.combinations(apart, 2))
    assert all(((apart[:, starts] <= own[starts]) & (apart[:, ends] >= own[ends])).all(axis=1).any() for own in regions)


@pytest.mark.parametrize("model", ["small-face", "local-context"])
def test_a_region_around_a_face_proposes_it_as_a_whole_scan_does(model):
    propose, picture = lcdetect.Detector(model).build_pipeline().proposer, ImageContext(load_astronaut(128))
    whole = propose(picture).sort_by_score()
    part = propose(picture, None, [ScanRegion(31, 11, 83, 53, 9, 50)]).sort_by_score()
    assert np.isclose(whole.boxes, part.boxes[0], atol=0.5).all(axis=1).any() and len(part) < len(whole)
    assert not len(propose(picture, None, []))
