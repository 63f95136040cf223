from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from synthetic_data import generate_street_frames, load_astronaut, write_images

import lcdetect
from lcdetect.io.images import read_image
from lcdetect.io.video.reading import VideoReader

STORED = Path(__file__).parents[1] / "stored"
TIMES = np.cumsum([0] + [100, 40] * 12) / 1000


def walker(n):
    return 40 + 6 * n, 60, 16, (20, 20, 160)


def large_and_small_head():
    return np.hstack([load_astronaut(256), np.pad(load_astronaut(64), ((96, 96), (32, 32), (0, 0)), "edge")])


def is_flat(picture, x, y, side):
    return (
        np.ptp(
            picture[round(y - side / 2) : round(y + side / 2), round(x - side / 2) : round(x + side / 2)], axis=(0, 1)
        ).max()
        < 25
    )


def record(path, frames, sound):
    """With uneven times, sound, a second picture stream and a location."""
    with av.open(str(path), "w") as file:
        file.metadata["location"] = "+48.8577+002.2950/"
        file.metadata["title"] = "Secret street"
        streams = [
            file.add_stream("mpeg4", 25, width=w, height=h, bit_rate=4_000_000) for w, h in ((320, 240), (64, 48))
        ]
        voice = file.add_stream(sound, rate=16000, layout="mono", bit_rate=32000)
        for stream in streams:
            stream.codec_context.time_base = Fraction(1, 1000)
        for stream in streams:
            for time, picture in zip(TIMES, frames, strict=True):
                frame = av.VideoFrame.from_ndarray(picture, format="bgr24")
                frame.pts, frame.time_base = round(1000 * time), Fraction(1, 1000)
                file.mux(stream.encode(frame))
            file.mux(stream.encode())
        tone = av.AudioFrame.from_ndarray((9000 * np.sin(np.arange(32000) / 5)).astype(np.int16)[None], layout="mono")
        tone.rate, tone.pts = 16000, 0
        file.mux(voice.encode(tone) + voice.encode())
    return path


@pytest.mark.parametrize(("name", "sound"), [("in.mp4", "aac"), ("in.mov", "adpcm_ima_qt")])
def test_a_video_keeps_its_timing_and_sound_and_nothing_else(run_cli, tmp_path, name, sound):
    frames = list(generate_street_frames(25, [walker]))
    for frame in frames[10:13]:  # The head is lost for a moment, and must stay covered.
        frame[40:80] = frame[79:39:-1]
    run = run_cli("blur", record(tmp_path / name, frames, sound), "--out", tmp_path / "safe.mp4")
    assert run.exit_code == 0 and "can miss" in run.stderr and (tmp_path / "safe.mp4.review.html").exists()
    shown = list(VideoReader(tmp_path / "safe.mp4").read(range(99)))
    assert [own.time for own in shown] == pytest.approx(TIMES, abs=0.002)
    assert all(is_flat(own.get_image(), *walker(own.frame_index)[:3]) for own in shown)
    assert np.median(cv2.absdiff(shown[5].get_image(), list(VideoReader(tmp_path / name).iter_frames())[5][1])) < 4
    with av.open(str(tmp_path / "safe.mp4")) as copy:
        assert [stream.type for stream in copy.streams] == ["video", "audio"]
        assert sum(frame.samples / frame.rate for frame in copy.decode(audio=0)) == pytest.approx(2, abs=0.2)
    content = (tmp_path / "safe.mp4").read_bytes()
    assert b"Secret" not in content and b"48.8577" not in content and b"loci" not in content


def test_a_folder_keeps_names_and_formats_and_copies_nothing_unexamined(run_cli, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "Secret"
    exif[ExifTags.Base.Orientation] = 3
    names = ["a.jpg", "b.webp", "c.tif", "deep/d.png"]
    for name in names:
        Image.fromarray(load_astronaut(512)[::-1, ::-1, ::-1]).save(tmp_path / "in" / name, exif=exif)
    (tmp_path / "in/broken.jpg").write_bytes((tmp_path / "in/a.jpg").read_bytes()[:9000])
    (tmp_path / "in/notes.txt").write_text("Secret")
    for _ in range(2):
        run = run_cli("blur", tmp_path / "in", "--out", tmp_path / "out")
        assert run.exit_code == 1 and "broken.jpg" in run.stderr
    assert sorted(str(path.relative_to(tmp_path / "out")) for path in (tmp_path / "out").rglob("*.*")) == names
    for name in names:
        copy = tmp_path / "out" / name
        assert (
            b"Secret" not in copy.read_bytes() and Image.open(copy).format == Image.open(tmp_path / "in" / name).format
        )
        assert is_flat(read_image(copy, color=True), 224, 120, 110)
    for out in ("in", "in/safe"):
        assert run_cli("blur", tmp_path / "in", "--out", tmp_path / out, "--overwrite").exit_code == 2


def test_a_close_up_and_a_tilted_head_are_hidden_and_no_track_runs_on_to_other_photos(tmp_path):
    close = cv2.resize(load_astronaut(512)[55:190, 160:290], None, fx=4, fy=4)
    tilted = cv2.warpAffine(load_astronaut(512), cv2.getRotationMatrix2D((224, 120), 40, 1), (512, 512))
    blank = np.full((512, 512, 3), 250, np.uint8)
    blank[::8] = 230
    write_images(tmp_path / "in", [close, tilted, tilted, tilted, blank])
    assert lcdetect.blur(tmp_path / "in", tmp_path / "out").frames == 5
    copies = [read_image(tmp_path / f"out/{number}.png", color=True) for number in (0, 1, 4)]
    for copy, original, (x, y, side) in zip(copies, (close, tilted), ((256, 260, 280), (224, 120, 70)), strict=False):
        face = np.s_[y - side // 2 : y + side // 2, x - side // 2 : x + side // 2]
        assert (copy[face] == original[face]).all(axis=2).mean() < 0.01
    assert np.array_equal(copies[2], blank)


def test_hard_faces_are_hidden(tmp_path):
    face = np.zeros((256, 256), np.uint8)
    face[42:82, 94:130] = 1
    masked = load_astronaut(256)
    masked[62:88, 92:132] = (230, 200, 150)
    changes = (np.rot90, lambda own: np.rot90(own, 2), lambda own: own[:, 108:], lambda own: own[:68])
    cases = [(masked, face), *((change(load_astronaut(256)), change(face)) for change in changes)]
    write_images(tmp_path / "in", [picture for picture, _ in cases])
    assert lcdetect.blur(tmp_path / "in", tmp_path / "out").uncovered == 0
    for number, (picture, is_face) in enumerate(cases):
        copy = read_image(tmp_path / f"out/{number}.png", color=True)
        assert not np.ptp(copy[is_face > 0], axis=0).any() and (copy == picture).all(axis=2).mean() > 0.25


@pytest.mark.parametrize("light", [lambda own: own // 9, lambda own: own // 6 + 120, lambda own: own // (1, 3, 3)])
def test_heads_are_hidden_in_shade_in_haze_and_under_a_coloured_lamp(tmp_path, light):
    picture = light(large_and_small_head()).astype(np.uint8)
    write_images(tmp_path / "in", [picture])
    lcdetect.blur(tmp_path / "in", tmp_path / "out")
    copy = read_image(tmp_path / "out/0.png", color=True)
    for face in (np.s_[42:82, 94:130], np.s_[107:116, 312:320]):
        assert not np.ptp(copy[face], axis=(0, 1)).any()
    assert (copy == picture).all(axis=2).mean() > 0.5


def test_a_small_head_is_hidden_too_in_a_photo_that_lies_on_its_side(tmp_path):
    picture = large_and_small_head()
    write_images(tmp_path / "in", [np.rot90(picture).copy()])
    lcdetect.blur(tmp_path / "in", tmp_path / "out")
    copy = np.rot90(read_image(tmp_path / "out/0.png", color=True), -1)
    assert is_flat(copy, 112, 60, 40) and is_flat(copy, 316, 111, 10) and (copy == picture).all(axis=2).mean() > 0.4


def test_a_second_model_s_objects_are_hidden_too(run_cli, tmp_path):
    picture = np.full((256, 420, 3), 128, np.uint8)
    picture[:, :256] = load_astronaut(256)
    picture[:120, 260:] = cv2.imread(str(STORED / "signs.png"))[:120, :160]
    model = STORED / "objects-2.lcd"
    best = lcdetect.Detector(model).detect(picture)[0]
    cv2.imwrite(str(tmp_path / "a.png"), picture)
    models = ("--model", "small-face", "--model", model)
    assert run_cli("blur", tmp_path / "a.png", "--out", tmp_path / "b.png", *models).exit_code == 0
    copy = read_image(tmp_path / "b.png", color=True)
    assert is_flat(copy, 112, 60, 40) and is_flat(copy, *(best.box[:2] + best.box[2:] / 2), min(best.box[2:]))
