"""What a file hides from players must stay hidden: transparent pixels and disabled tracks."""

import sys
from contextlib import closing

import numpy as np
import pytest
from ffmpeg_cli import needs_ffmpeg, probe_streams, run_ffmpeg
from PIL import Image

from lcdetect import DataError
from lcdetect.io.video.copying import VideoTranscoder
from lcdetect.io.video.reading import VideoReader
from lcdetect.io.video.writing import create_video_output

pytestmark = needs_ffmpeg
GRAY_LEVEL = 60
VIDEO_INPUT = "-f lavfi -i testsrc2=s=96x64:r=10:d=0.5"
AUDIO_INPUTS = "-f lavfi -i sine=r=44100:d=0.5 -f lavfi -i sine=r=48000:d=0.5"  # The sample rate identifies each.
ALPHA_ENCODINGS = [
    ("prores.mov", "-c:v prores_ks -profile:v 4444 -pix_fmt yuva444p10le"),
    ("png.mov", "-c:v png -pix_fmt rgba"),
    ("png16.mov", "-c:v png -pix_fmt rgba64be"),
    ("gray.mov", "-c:v png -pix_fmt ya8"),
    ("rle.mov", "-c:v qtrle -pix_fmt argb"),
    ("vp9.webm", "-c:v libvpx-vp9 -pix_fmt yuva420p -lossless 1"),
    ("vp8.webm", "-c:v libvpx -pix_fmt yuva420p -auto-alt-ref 0 -crf 4"),
    ("ffv1.mkv", "-c:v ffv1 -pix_fmt yuva420p"),
    ("planar.avi", "-c:v utvideo -pix_fmt gbrap"),
    ("raw.avi", "-c:v rawvideo -pix_fmt bgra"),
    ("animation.apng", "-pix_fmt rgba"),
]


def build_rgba_frames():
    """Return a transparent frame, one with transparent, translucent and opaque thirds, and a transparent one."""
    frames = np.full((3, 32, 96, 4), GRAY_LEVEL, np.uint8)
    frames[..., 3] = 0
    frames[1, :, 32:64, 3] = 128
    frames[1, :, 64:, 3] = 255
    return frames


def encode_rgba(path, frames, options):
    raw_path = path.with_suffix(".rgba")
    frames.tofile(raw_path)
    run_ffmpeg("-f rawvideo -pix_fmt rgba -s 96x32 -r 10 -i", raw_path, options, path)
    return path


def read_levels(path, start=0):
    """Return each frame's gray level at the center of each third."""
    with closing(VideoReader(path)) as video:
        return np.array([image[16, 16::32, 1] for _, image in video.iter_frames(start)], int)


def copy_video(path, suffix):
    output_path = path.with_name(f"copy{suffix}")
    with (
        VideoTranscoder(path, create_video_output(output_path, overwrite=True)) as copy,
        closing(VideoReader(path)) as video,
    ):
        for frame in video.read(range(sys.maxsize)):
            copy.write(frame.get_image(), frame.time, video.frame_rate, frame.pixel_aspect)
        copy.finish()
    return output_path


def list_audio_tracks(path):
    audio_streams = [stream for stream in probe_streams(path) if stream["codec_type"] == "audio"]
    return [(int(stream["sample_rate"]), bool(stream["disposition"]["default"])) for stream in audio_streams]


def disable_matroska_track(path, track_index):
    """Replace the track's FlagLacing=0, which FFmpeg always writes, with FlagEnabled=0."""
    parts = path.read_bytes().split(b"\x9c\x81\x00")
    before, after = (b"\x9c\x81\x00".join(half) for half in (parts[: track_index + 1], parts[track_index + 1 :]))
    path.write_bytes(before + b"\xb9\x81\x00" + after)


def disable_mp4_track(path, track_index):
    content = bytearray(path.read_bytes())
    offset = content.rindex(b"moov")
    for _ in range(track_index + 1):
        offset = content.index(b"tkhd", offset + 1)
    content[offset + 7] &= ~1
    path.write_bytes(content)


DISABLE_TRACK = {".mp4": disable_mp4_track, ".mkv": disable_matroska_track}


@pytest.mark.parametrize(("name", "options"), ALPHA_ENCODINGS)
def test_alpha_is_composited_on_white(tmp_path, name, options):
    path = encode_rgba(tmp_path / name, build_rgba_frames(), options)
    expected = np.array([[255, 255, 255], [255, 157, GRAY_LEVEL], [255, 255, 255]])
    assert read_levels(path) == pytest.approx(expected, abs=3)
    assert read_levels(path, start=2) == pytest.approx(expected[2:], abs=3)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp", "a.tif", "palette.mov"])
def test_transparent_colors_of_animations_become_white(tmp_path, name):
    indexes = np.zeros((2, 32, 96), np.uint8)
    indexes[1, :, 64:] = 1
    images = [Image.fromarray(frame).convert("P") for frame in indexes]
    for image in images:
        image.putpalette([20] * 3 + [GRAY_LEVEL] * 3)
        image.info["transparency"] = 0
    if name == "palette.mov":
        for index, image in enumerate(images):
            image.save(tmp_path / f"{index}.png")
        run_ffmpeg("-i", tmp_path / "%d.png", "-c copy", tmp_path / name)
    else:
        images = images if name == "a.gif" else [image.convert("RGBA") for image in images]
        images[0].save(tmp_path / name, save_all=True, append_images=images[1:], duration=100, lossless=True)
    assert read_levels(tmp_path / name).tolist() == [[255, 255, 255], [255, 255, GRAY_LEVEL]]


@pytest.mark.parametrize(("name", "options"), [("a.avi", "-c:v rawvideo -pix_fmt bgra"), ("a.apng", "-pix_fmt rgba")])
def test_rgb_alpha_that_is_zero_in_every_frame_is_unused(tmp_path, name, options):
    frames = build_rgba_frames()
    frames[..., 3] = 0
    assert (read_levels(encode_rgba(tmp_path / name, frames, options)) == GRAY_LEVEL).all()


def test_frame_with_webm_alpha_exposes_no_raw_planes(tmp_path):
    path = encode_rgba(tmp_path / "a.webm", build_rgba_frames(), "-c:v libvpx-vp9 -pix_fmt yuva420p")
    with closing(VideoReader(path)) as video:
        assert [frame.planes for frame in video.read(range(3))] == [None] * 3


@pytest.mark.parametrize("audio_codec", ["aac", "mp2"])  # copied, and re-encoded
@pytest.mark.parametrize(
    ("input_suffix", "output_suffix", "expected"),
    [
        (".mp4", ".mp4", [(44100, False), (48000, True)]),
        (".mp4", ".mov", [(44100, False), (48000, True)]),
        (".mp4", ".mkv", [(44100, False), (48000, True)]),
        (".mp4", ".avi", [(48000, False)]),
        (".mkv", ".mp4", [(44100, False), (48000, True)]),
        (".mkv", ".avi", [(48000, False), (44100, False)]),
    ],
)
def test_copy_plays_the_same_audio_track(tmp_path, audio_codec, input_suffix, output_suffix, expected):
    path = tmp_path / f"a{input_suffix}"
    options = f"-map 0 -map 1 -map 2 -c:a {audio_codec} -disposition:a:0 0 -disposition:a:1 default"
    run_ffmpeg(VIDEO_INPUT, AUDIO_INPUTS, options, path)
    assert list_audio_tracks(copy_video(path, output_suffix)) == expected


@pytest.mark.parametrize("suffix", DISABLE_TRACK)
def test_only_audio_track_is_omitted_if_disabled(tmp_path, suffix, caplog):
    run_ffmpeg(VIDEO_INPUT, AUDIO_INPUTS, "-map 0 -map 1 -c:a aac", path := tmp_path / f"a{suffix}")
    DISABLE_TRACK[suffix](path, 1)
    assert list_audio_tracks(copy_video(path, ".mp4")) == []
    assert "stream 1 is disabled" in caplog.text


def test_disabled_matroska_track_is_omitted_beside_enabled_track(tmp_path):
    run_ffmpeg(VIDEO_INPUT, AUDIO_INPUTS, "-map 0 -map 1 -map 2 -c:a aac", path := tmp_path / "a.mkv")
    disable_matroska_track(path, 1)
    assert list_audio_tracks(copy_video(path, ".mp4")) == [(48000, True)]


def test_flags_are_ignored_if_no_track_is_enabled(tmp_path):
    run_ffmpeg(VIDEO_INPUT, AUDIO_INPUTS, "-map 0 -map 1", path := tmp_path / "a.mp4")
    for track_index in (0, 1):
        disable_mp4_track(path, track_index)
    assert list_audio_tracks(copy_video(path, ".mp4")) == [(44100, True)]


@pytest.mark.parametrize("suffix", DISABLE_TRACK)
def test_enabled_video_track_is_read(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    run_ffmpeg(VIDEO_INPUT, "-f lavfi -i color=s=32x16:r=10:d=0.5 -map 0 -map 1 -disposition:v default", path)
    DISABLE_TRACK[suffix](path, 0)
    with closing(VideoReader(path)) as video:
        assert next(video.iter_frames())[1].shape == (16, 32, 3)


@pytest.mark.parametrize("suffix", DISABLE_TRACK)
def test_file_whose_only_video_track_is_disabled_is_rejected(tmp_path, suffix):
    run_ffmpeg(VIDEO_INPUT, AUDIO_INPUTS, "-map 0 -map 1", path := tmp_path / f"a{suffix}")
    DISABLE_TRACK[suffix](path, 0)
    with pytest.raises(DataError, match=r"video track \(stream 0\) is disabled"):
        copy_video(path, ".mp4")
