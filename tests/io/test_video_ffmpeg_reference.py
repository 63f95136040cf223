"""Timing, orientation, color and audio of decoded and transcoded video, with the ffmpeg command as reference."""

import struct
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest
from ffmpeg_cli import find_beep_times, needs_ffmpeg, probe_streams, read_first_frame, read_frame_times, run_ffmpeg

from lcdetect import DataError
from lcdetect.io.video.copying import VideoTranscoder
from lcdetect.io.video.reading import VideoReader
from lcdetect.io.video.writing import VideoWriter, create_video_output

pytestmark = needs_ffmpeg
VIDEO_INPUT = "-f lavfi -i testsrc2=s=96x64:r=25:d=2"
COLOR_BARS_INPUT = "-f lavfi -i smptebars=s=192x128:r=25:d=0.08,format=rgb24"
BEEPS_INPUT = "-f lavfi -i aevalsrc='0.5*sin(3000*t)*gte(mod(t,1),0.5)*lt(mod(t,1),0.7)':d=2"  # at 0.5 and 1.5 s
H264 = "-c:v libx264 -g 12 -bf 2"
VARIABLE_RATE = (
    "-vf settb=1/1000,setpts='if(lt(N,20),N*40,800+(N-20)*120+mod(N,3)*20)' -fps_mode passthrough -enc_time_base 1/1000"
)


def create_video(path, *arguments):
    run_ffmpeg(*arguments, path)
    return path


def read_frames(path, indices=range(10**6)):
    with closing(VideoReader(path)) as video:
        return list(video.read(indices))


def copy_video(path, suffix):
    output_path = path.with_name(f"copy{suffix}")
    with (
        VideoTranscoder(path, create_video_output(output_path, overwrite=True)) as copy,
        closing(VideoReader(path)) as video,
    ):
        for frame in video.read(range(10**6)):
            copy.write(frame.get_image(), frame.time, video.frame_rate, frame.pixel_aspect)
        copy.finish()
    return output_path


def concatenate_videos(path, *segment_options):
    segments = [create_video(path.with_name(f"part{path.suffix}"), options).read_bytes() for options in segment_options]
    path.write_bytes(b"".join(segments))
    return path


def subtract_first(times):
    return np.subtract(times, times[0])


def assert_audio_synchronized(original, copy, tolerance=0.03):
    """Assert that each beep has the same offset from the first frame in `copy` as in `original`."""
    before, after = (find_beep_times(path) - read_frame_times(path)[0] for path in (original, copy))
    assert len(before) > 1
    assert after == pytest.approx(before, abs=tolerance)


TIMING_CASES = {
    "even.mp4": [H264],
    "uneven.mp4": [f"{VARIABLE_RATE} {H264}"],
    "uneven.mkv": [f"{VARIABLE_RATE} {H264}"],
    "uneven.flv": [f"{VARIABLE_RATE} {H264}"],
    "dropped.avi": ["-vf select='not(between(n,10,19))' -fps_mode passthrough -c:v mjpeg"],
    "unstamped.mpg": ["-c:v libx264 -bf 0 -crf 45 -f vob"],
    "unstamped-b-frames.mpg": [f"{H264} -crf 45 -f vob"],
    "a.vob": ["-c:v mpeg2video -bf 2"],
    "a.mxf": ["-c:v mpeg2video -bf 2"],
    "a.m2v": ["-c:v mpeg2video -bf 2"],
    "a.wmv": ["-c:v wmv2"],
    "a.264": [f"{H264} -f h264"],
    "back.ts": [f"{H264} -output_ts_offset 30", H264],
    "far-back.ts": [f"{H264} -output_ts_offset 9000", H264],
    "twice.ts": [H264, H264, H264],
    "onwards.ts": [H264, f"{H264} -output_ts_offset 40"],
    "wraps.ts": [f"{H264} -output_ts_offset 95441.5"],
    "back.mpg": ["-c:v mpeg2video -bf 2"] * 2,
    "paused.mkv": [f"-vf setpts='PTS+gte(N,20)*100/TB' -fps_mode passthrough {H264}"],
}


@pytest.mark.parametrize("name", TIMING_CASES)
def test_frame_times_match_ffmpeg_in_source_and_copy(tmp_path, monkeypatch, name):
    monkeypatch.setattr("lcdetect.io.video.writing._FRAMES_PER_SEGMENT", 21)
    path = concatenate_videos(tmp_path / name, *(f"{VIDEO_INPUT} {options}" for options in TIMING_CASES[name]))
    times = [frame.time for frame in read_frames(path)]
    assert times == pytest.approx(subtract_first(read_frame_times(path)), abs=0.002)
    assert [frame.time for frame in read_frames(path, range(30, 10**6, 17))] == times[30::17]
    assert subtract_first(read_frame_times(copy_video(path, ".mp4"))) == pytest.approx(times, abs=0.002)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".mov", ".avi"])
@pytest.mark.parametrize("declared_rate", [5, 100])
def test_writer_preserves_times_and_aspect_at_any_declared_rate(tmp_path, monkeypatch, suffix, declared_rate):
    monkeypatch.setattr("lcdetect.io.video.writing._FRAMES_PER_SEGMENT", 7)
    times = np.cumsum([60] + [1 / 15] * 12 + [0.9] * 3 + [1 / 30] * 14)
    writer = VideoWriter(create_video_output(path := tmp_path / f"a{suffix}", overwrite=False))
    for time in times:
        writer.write(np.full((33, 47, 3), 99, np.uint8), declared_rate, time, pixel_aspect=2)
    writer.finish()
    assert read_frame_times(path) == pytest.approx(
        subtract_first(times), abs=1 / declared_rate if suffix == ".avi" else 0.002
    )
    stream = probe_streams(path)[0]
    assert (stream["width"], stream["height"]) == (48, 34)
    assert stream["sample_aspect_ratio"] == "2:1"


@pytest.mark.parametrize("suffix", [".mp4", ".avi"])
def test_writer_preserves_eleven_hour_pause(tmp_path, suffix):
    times = [0, 0.04, 0.08, 40_000, 40_000.04]
    writer = VideoWriter(create_video_output(path := tmp_path / f"a{suffix}", overwrite=False))
    for time in times:
        writer.write(np.full((32, 32, 3), 99 if time < 1 else 200, np.uint8), 25, time)
    writer.finish()
    assert [frame.time for frame in read_frames(path) if frame.get_image().mean() > 150] == pytest.approx(times[3:])


@pytest.mark.parametrize("mirror", ["", "-display_hflip"])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270, 30])
def test_frames_and_copies_are_upright_for_every_display_matrix(tmp_path, degrees, mirror):
    stored = create_video(tmp_path / "stored.mp4", f"{VIDEO_INPUT} -frames:v 2 -vf setsar=2 -pix_fmt yuv444p")
    path = create_video(
        tmp_path / ("a.mkv" if degrees == 90 else "a.mp4"),
        f"-display_rotation {degrees} {mirror} -i",
        stored,
        "-c copy",
    )
    expected, (first, _) = read_first_frame(path).astype(int), read_frames(path)
    assert np.abs(first.get_image() - expected).mean() < (1 if degrees % 90 == 0 else 5)
    assert first.pixel_aspect == (0.5 if degrees in (90, 270) else 2)
    assert np.abs(read_first_frame(copy_video(path, ".mp4")) - expected).mean() < 15


def add_clean_aperture(path, left, right, top, bottom):
    """Insert a `clap` box into a 96x64 MP4 whose `moov` box is last, so only the parent boxes' sizes change."""
    content = bytearray(path.read_bytes())
    box = struct.pack(
        ">I4s8i", 40, b"clap", 96 - left - right, 1, 64 - top - bottom, 1, left - right, 2, top - bottom, 2
    )
    offset = content.rindex(b"avcC") - 4
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        start = content.rindex(name, 0, offset) - 4
        struct.pack_into(">I", content, start, struct.unpack_from(">I", content, start)[0] + len(box))
    path.write_bytes(content[:offset] + box + content[offset:])
    return path


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv"])
@pytest.mark.parametrize("degrees", [0, 90])
def test_container_cropping_applies_to_frames_and_copies(tmp_path, name, degrees):
    stored = create_video(
        tmp_path / "stored.mp4", f"{BEEPS_INPUT} {VIDEO_INPUT} -map 0 -map 1 -t 0.08 -pix_fmt yuv444p"
    )
    uncut = read_first_frame(stored).astype(int)
    path = create_video(
        tmp_path / name, f"-display_rotation {degrees} -i", add_clean_aperture(stored, 30, 6, 4, 20), "-map 0 -c copy"
    )
    expected = np.rot90(uncut[4:-20, 30:-6], degrees // 90)
    assert np.abs(read_first_frame(path) - expected).mean() < 1
    assert np.abs(read_frames(path)[0].get_image() - expected).mean() < 1
    assert np.abs(read_first_frame(copy_video(path, ".mp4")) - expected).mean() < 15
    assert av.logging.get_level() is None


@pytest.mark.parametrize(
    ("codec", "tag"),
    [
        (H264, "h264_metadata=crop_left=30:crop_bottom=10"),
        ("-c:v libx265 -x265-params keyint=12", "hevc_metadata=crop_left=8:crop_top=2"),
        (H264, "h264_metadata=display_orientation=insert:flip=horizontal"),
        (H264, "h264_metadata=display_orientation=insert:rotate=180"),
    ],
)
def test_codec_cropping_and_orientation_apply_to_every_frame(tmp_path, codec, tag):
    path = create_video(
        tmp_path / "a.mp4", COLOR_BARS_INPUT.replace("0.08", "1"), f"-pix_fmt yuv420p {codec} -bsf:v {tag}"
    )
    expected = read_first_frame(path).astype(int)
    for frame in read_frames(path) + read_frames(path, range(17, 18)):
        assert np.abs(frame.get_image() - expected).mean() < 3


def build_color_options(pixel_format, matrix, primaries="unknown", transfer="unknown", color_range="tv"):
    scale_matrix = "bt601" if matrix == "unknown" else matrix
    conversion_filter = f"scale=out_color_matrix={scale_matrix}:out_range={color_range},format={pixel_format}"
    tag_filter = f"setparams=colorspace={matrix}:color_primaries={primaries}:color_trc={transfer}"
    return f"-vf {conversion_filter},{tag_filter} -c:v libx264"


COLOR_CASES = {
    "untagged": build_color_options("yuv420p", "unknown"),
    "601": build_color_options("yuv420p", "smpte170m", "smpte170m", "smpte170m"),
    "709": build_color_options("yuv420p", "bt709", "bt709", "bt709"),
    "full range": build_color_options("yuv420p", "bt709", color_range="pc"),
    "P3": build_color_options("yuv422p", "bt709", "smpte432", "iec61966-2-1"),
    "HLG": build_color_options("yuv420p10le", "bt2020nc", "bt2020", "arib-std-b67"),
    "PQ": build_color_options("yuv420p10le", "bt2020nc", "bt2020", "smpte2084"),
    "JPEG": "-c:v mjpeg -pix_fmt yuvj420p -q:v 2",
    "RGB": "-c:v libx264rgb",
    "gray": "-c:v ffv1 -pix_fmt gray",
}


@pytest.mark.parametrize("name", COLOR_CASES)
def test_colors_match_ffmpeg_and_copy_preserves_color_tags(tmp_path, name):
    path = create_video(tmp_path / "a.mkv", COLOR_BARS_INPUT, COLOR_CASES[name])
    expected = read_first_frame(path).astype(int)
    assert np.abs(read_frames(path)[0].get_image() - expected)[20:60].mean() < 3.5  # FFmpeg rounds 10 bits down.
    copy = copy_video(path, ".mov" if name == "HLG" else ".mp4")
    assert np.median(np.abs(read_first_frame(copy) - expected).max(axis=2)) <= 3
    tags = ["color_primaries", "color_transfer"] + ["color_space"] * (name != "RGB")
    assert [probe_streams(copy)[0].get(tag) for tag in tags] == [probe_streams(path)[0].get(tag) for tag in tags]


def test_hdr_is_tone_mapped_for_avi(tmp_path):
    path = create_video(tmp_path / "a.mkv", COLOR_BARS_INPUT, COLOR_CASES["HLG"])
    reference_path = create_video(
        tmp_path / "seen.mkv", "-i", path, "-vf scale=out_primaries=bt709:out_transfer=bt709 -c:v ffv1"
    )
    actual, converted, unconverted = (
        read_first_frame(video_path).astype(int) for video_path in (copy_video(path, ".avi"), reference_path, path)
    )
    assert np.median(np.abs(actual - converted)[20:60].max(axis=2)) < 6
    assert np.abs(actual - unconverted)[20:60].mean() > 6


@pytest.mark.parametrize("matrix", [0, 3, 8, 10, 14])
def test_unsupported_color_matrix_is_readable(tmp_path, matrix):
    path = create_video(
        tmp_path / "a.264",
        COLOR_BARS_INPUT,
        f"-pix_fmt yuv420p -bsf:v h264_metadata=matrix_coefficients={matrix} -f h264",
    )
    assert len(read_frames(copy_video(path, ".mp4"))) == 2


AUDIO_CASES = [  # source name, its audio options, output suffix, expected audio codec
    ("a.mp4", "-c:a aac", ".mp4", "aac"),
    ("a.avi", "-c:a pcm_s16le -ac 2", ".mp4", "aac"),
    ("a.avi", "-c:a pcm_s16le -ac 2", ".avi", "pcm_s16le"),
    ("a.avi", "-c:a pcm_mulaw -ar 8000", ".mov", "pcm_mulaw"),
    ("a.avi", "-c:a adpcm_ima_wav", ".m4v", "aac"),
    ("a.mkv", "-c:a libopus", ".mov", "aac"),
    ("a.mkv", "-c:a libopus", ".mp4", "opus"),
    ("a.mkv", "-c:a libmp3lame -ar 8000", ".mp4", "aac"),
    ("a.mkv", "-c:a libmp3lame", ".mp4", "mp3"),
    ("a.mkv", "-c:a flac -ar 96000 -ac 4", ".mov", "aac"),
    ("a.mkv", "-c:a aac -af asetpts=PTS+0.3/TB", ".avi", "aac"),
    ("a.mkv", "-c:a aac -af asetpts=PTS+0.3/TB", ".mp4", "aac"),
    ("a.mkv", "-c:a pcm_s16le -af aselect='not(between(t,0.8,1.3))'", ".mov", "aac"),
    ("a.mkv", "-c:a aac -vf setpts=PTS+0.4/TB", ".mp4", "aac"),
    ("a.mkv", "-c:a aac -vf setpts=PTS+0.4/TB", ".avi", "aac"),
    ("a.ts", "-c:a aac -ar 16000", ".avi", "aac"),
    ("a.ts", "-c:a aac", ".mkv", "aac"),
    ("a.ts", "-c:a ac3 -ac 6", ".mp4", "ac3"),
    ("a.avi", "-c:a ac3", ".avi", "aac"),
    ("a.mpg", "-c:a mp2", ".mp4", "aac"),
    ("a.wmv", "-c:a wmav2", ".mp4", "aac"),
]


@pytest.mark.parametrize(("name", "audio_options", "suffix", "expected_codec"), AUDIO_CASES)
def test_audio_is_remuxed_or_transcoded_and_stays_synchronized(tmp_path, name, audio_options, suffix, expected_codec):
    path = create_video(tmp_path / name, VIDEO_INPUT, BEEPS_INPUT, audio_options, "-fps_mode passthrough")
    copy = copy_video(path, suffix)
    assert probe_streams(copy)[1]["codec_name"] == expected_codec
    assert_audio_synchronized(path, copy)
    assert subtract_first(read_frame_times(copy)) == pytest.approx(subtract_first(read_frame_times(path)), abs=0.002)


@pytest.mark.parametrize("second_options", ["", "-output_ts_offset 500", "-ar 16000 -ac 2"])
def test_audio_follows_timestamp_discontinuities(tmp_path, second_options):
    options = f"{VIDEO_INPUT} {BEEPS_INPUT} {H264} -c:a aac"
    copy = copy_video(
        concatenate_videos(
            tmp_path / "a.ts", f"{options} -output_ts_offset 20", f"{options} {second_options}", options
        ),
        ".mp4",
    )
    assert find_beep_times(copy) - read_frame_times(copy)[0] == pytest.approx(np.arange(6) + 0.5, abs=0.11)


def test_mid_gop_capture_and_trimmed_file_stay_synchronized(tmp_path):
    uncut = create_video(tmp_path / "whole.ts", VIDEO_INPUT, BEEPS_INPUT, "-c:v libx264 -g 10 -bf 0 -c:a aac")
    trimmed = create_video(
        tmp_path / "trimmed.mp4", "-ss 0.2 -i", create_video(tmp_path / "whole.mp4", "-i", uncut), "-c copy"
    )
    for path in (create_video(tmp_path / "cut.ts", "-i", uncut, "-ss 0.1 -c copy -copyinkf"), trimmed):
        assert_audio_synchronized(path, copy_video(path, ".mkv"))


@pytest.mark.parametrize(
    "rewrite_time",
    [
        lambda index, time: time + 5 * (index == 20),
        lambda index, time: time + 3000 * (index > 20),
        lambda index, time: time + 3000,
        lambda index, time: time - (index % 2) * 1024 / 44100,
    ],
    ids=["outlier", "discontinuity", "separate clock", "duplicate pairs"],
)
def test_invalid_audio_timestamps_are_repaired(tmp_path, rewrite_time):
    source_path = create_video(tmp_path / "sound.mkv", VIDEO_INPUT, BEEPS_INPUT, "-c:a pcm_s16le")
    with av.open(str(source_path)) as source, av.open(str(path := tmp_path / "odd.mkv"), "w") as output:
        output_streams = [output.add_stream_from_template(stream) for stream in source.streams]
        packets = [packet for packet in source.demux() if packet.size]
        for index, packet in enumerate(packet for packet in packets if packet.stream_index):
            time = float(packet.pts * packet.time_base)
            packet.pts = round(Fraction(rewrite_time(index, time)) / packet.time_base)
            packet.dts = min(packet.dts, packet.pts)
        for packet in packets:
            packet.stream = output_streams[packet.stream_index]
            output.mux(packet)
    assert find_beep_times(copy_video(path, ".mp4")) == pytest.approx([0.5, 1.5], abs=0.05)


def test_undecodable_audio_track_is_reported_early_and_others_are_kept(tmp_path, caplog):
    path = create_video(
        tmp_path / "a.mkv", VIDEO_INPUT, BEEPS_INPUT, "-map 0 -map 1 -map 1 -map 1 -c:a:0 flac -c:a:1 ac3 -c:a:2 aac"
    )
    path.write_bytes(path.read_bytes().replace(b"A_AC3", b"A_XYZ"))
    VideoTranscoder(path, create_video_output(tmp_path / "never.mov", overwrite=False))
    assert "stream 2 cannot be decoded" in caplog.text
    assert not (tmp_path / "never.mov").exists()
    copy = copy_video(path, ".mov")
    assert len(probe_streams(copy)) == 3
    assert find_beep_times(copy, 1) == pytest.approx(find_beep_times(copy, 0), abs=0.03)


def test_unencodable_frame_size_is_rejected_on_construction(tmp_path):
    path = create_video(tmp_path / "a.mkv", "-f lavfi -i color=s=16400x16:d=0.08 -c:v ffv1")
    with pytest.raises(DataError, match="cannot write frames of 16400x16"):
        VideoTranscoder(path, create_video_output(tmp_path / "a.mp4", overwrite=False))
