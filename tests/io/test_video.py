"""Frame indexing in video files. Every frame has its index drawn as bits, so a wrong index is detected."""

import csv
import http.server
import shutil
import threading
from contextlib import closing
from fractions import Fraction
from typing import NamedTuple

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from synthetic_data import load_astronaut

import lcdetect
from lcdetect.io.labels.images import FrameRange
from lcdetect.io.video.decoder import InputContainer
from lcdetect.io.video.reading import LostFrames, VideoReader
from lcdetect.jobs.area import Area
from lcdetect.jobs.cluster import _stretches
from lcdetect.jobs.scanning import ScanPlan
from lcdetect.jobs.sources import Recording

FRAME_RATE = 25
FRAME_COUNT = 200
INDEX_BITS = 8
X264_OPTIONS = {"x264-params": "keyint=20:bframes=2:b-adapt=0:scenecut=0"}
ENCODINGS = {
    "a.mp4": ("libx264", X264_OPTIONS),
    "a.mkv": ("libx264", X264_OPTIONS),
    "a.ts": ("libx264", X264_OPTIONS),
    "h264.avi": ("libx264", X264_OPTIONS),
    "a.h264": ("libx264", X264_OPTIONS),
    "open-gop.mp4": ("libx264", {"x264-params": X264_OPTIONS["x264-params"] + ":open-gop=1"}),
    "open-gop.avi": ("libx264", {"x264-params": X264_OPTIONS["x264-params"] + ":open-gop=1"}),
    "pyramid.h264": ("libx264", {"x264-params": "keyint=23:bframes=5:b-adapt=0:scenecut=0"}),
    "b-frames.avi": ("mpeg4", {"qmax": "3", "bf": "2"}),
    "interlaced.ts": ("libx264", {"x264-params": X264_OPTIONS["x264-params"] + ":tff=1"}),
    "interlaced.mkv": ("mpeg2video", {"bf": "2", "qmax": "3", "flags": "+ildct+ilme"}),
    "interlaced.avi": ("libx264", {"x264-params": X264_OPTIONS["x264-params"] + ":tff=1"}),
    "refresh.mkv": ("libx264", {"x264-params": "keyint=20:bframes=0:intra-refresh=1"}),
    "mpeg4.avi": ("mpeg4", {"qmax": "3"}),
    "mjpeg.avi": ("mjpeg", {}),
    "a.mpg": ("mpeg2video", {"bf": "2", "qmax": "3"}),
    "a.webm": ("libvpx-vp9", {"g": "20", "cpu-used": "8", "deadline": "realtime"}),
}


class ReadResult(NamedTuple):
    indices: list[int]  # as reported by the reader
    drawn_indices: list[int]  # as decoded from the pixels
    times: list[float]
    lost_indices: list[int]


def draw_frame(index):
    image = np.random.default_rng(index).integers(90, 170, (64, 128, 3), np.uint8)
    image[:16] = (255 * (index >> np.arange(INDEX_BITS) & 1)).repeat(16)[:, None]
    return image


def decode_drawn_index(image):
    return int((image[8, 8::16, 1] > 128) @ (1 << np.arange(INDEX_BITS)))


def write_video(path, codec="libx264", options=X264_OPTIONS, images=None, ticks=None, aspect=None, audio_seconds=0):
    images = images or [draw_frame(index) for index in range(FRAME_COUNT)]
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, FRAME_RATE, options=dict(options))
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        audio_stream = container.add_stream("aac", 8000, layout="mono") if audio_seconds else None
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, format="bgr24")
            frame.pts = ticks[index] if ticks else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio_stream:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * audio_seconds), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio_stream.encode(silence) + audio_stream.encode())
    return path


def read_video(path, indices=range(10**6)):
    with closing(VideoReader(path)) as video:
        items = [
            item if isinstance(item, LostFrames) else (item, decode_drawn_index(item.get_image()))
            for item in video.read(indices)
        ]
    decoded_frames = [item for item in items if not isinstance(item, LostFrames)]
    lost_indices = [index for item in items if isinstance(item, LostFrames) for index in item.indices]
    return ReadResult(
        [frame.frame_index for frame, _ in decoded_frames],
        [index for _, index in decoded_frames],
        [frame.time for frame, _ in decoded_frames],
        lost_indices,
    )


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    return {name: write_video(directory / name, *encoding) for name, encoding in ENCODINGS.items()}


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize(
    "requested", [range(FRAME_COUNT), range(137, FRAME_COUNT), range(0, FRAME_COUNT, 33), range(19, FRAME_COUNT, 20)]
)
def test_indices_and_times_are_independent_of_start_frame(videos, name, requested):
    indices, drawn_indices, times, lost_indices = read_video(
        videos[name], range(requested.start, 10**6, requested.step)
    )
    assert indices == drawn_indices == list(requested)
    assert not lost_indices
    assert times == pytest.approx(np.divide(requested, FRAME_RATE))


@pytest.mark.parametrize("name", sorted(set(ENCODINGS) - {"refresh.mkv", "interlaced.avi"}))
def test_skipped_frames_are_not_decoded(videos, name, monkeypatch):
    packets, decode_packet = [], InputContainer.decode_packet
    monkeypatch.setattr(
        InputContainer, "decode_packet", lambda self, packet: packets.append(1) or decode_packet(self, packet)
    )
    with av.open(str(videos[name])) as container:  # Indexing B-frames without timestamps needs lookahead.
        needs_lookahead = name.endswith((".avi", ".h264")) and container.streams.video[0].codec_context.has_b_frames
    assert read_video(videos[name], range(190, 191)).drawn_indices == [190]
    assert len(packets) < (50 if needs_lookahead else 30)


def remux_video(source, target, edit_packet):
    """Copy the video packets through `edit_packet(index, packet)`, which drops one by returning False."""
    with av.open(str(source)) as input_container, av.open(str(target), "w") as container:
        stream = container.add_stream_from_template(input_container.streams.video[0])
        for index, packet in enumerate(packet for packet in input_container.demux(video=0) if packet.size):
            if edit_packet(index, packet) is not False:
                packet.stream = stream
                container.mux(packet)
    return target


def create_timestamp_shifter(frame_count):
    def edit_packet(_, packet):
        ticks = int(frame_count / (FRAME_RATE * packet.time_base))
        packet.pts, packet.dts = packet.pts + ticks, packet.dts + ticks

    return edit_packet


def test_trimmed_delayed_and_long_audio_files_have_no_lost_frames(videos, tmp_path):
    trimmed = remux_video(videos["a.mp4"], tmp_path / "trimmed.mp4", create_timestamp_shifter(-13))
    indices, drawn_indices, _, _ = read_video(trimmed)
    assert indices == list(range(FRAME_COUNT - 13))
    assert drawn_indices == list(range(13, FRAME_COUNT))
    assert read_video(trimmed, range(150, 151)).drawn_indices == [163]
    delayed_paths = [
        remux_video(videos["a.mp4"], tmp_path / name, create_timestamp_shifter(500))
        for name in ("late.mp4", "late.mkv")
    ]
    audio_paths = [write_video(tmp_path / name, audio_seconds=12) for name in ("sound.mp4", "sound.mkv", "sound.ts")]
    for path in delayed_paths + audio_paths:
        indices, drawn_indices, times, lost_indices = read_video(path)
        assert indices == drawn_indices == list(range(FRAME_COUNT))
        assert times[0] == 0
        assert not lost_indices


@pytest.mark.parametrize("name", ["uneven.mp4", "uneven.mkv", "uneven.ts"])
def test_variable_frame_rate_has_no_lost_frames(tmp_path, name):
    ticks = np.cumsum([0] + [30 if index % 40 == 39 else 1 for index in range(FRAME_COUNT - 1)]).tolist()
    indices, drawn_indices, times, lost_indices = read_video(write_video(tmp_path / name, ticks=ticks))
    assert indices == drawn_indices == list(range(FRAME_COUNT))
    assert not lost_indices
    assert times == pytest.approx(np.divide(ticks, FRAME_RATE))


def test_interlaced_packets_that_may_be_fields_are_all_decoded(tmp_path, monkeypatch):
    ticks = np.cumsum([0] + [1 if 100 < index < 110 else 2 for index in range(FRAME_COUNT - 1)]).tolist()
    path = write_video(tmp_path / "a.ts", *ENCODINGS["interlaced.ts"], ticks=ticks)
    packets, decode_packet = [], InputContainer.decode_packet
    monkeypatch.setattr(
        InputContainer, "decode_packet", lambda self, packet: packets.append(1) or decode_packet(self, packet)
    )
    indices, drawn_indices, _, _ = read_video(path, range(190, 191))
    assert indices == [190]
    assert drawn_indices == [190]
    assert len(packets) > 190


@pytest.mark.parametrize("name", ["open-gop.avi", "pyramid.h264", "b-frames.avi", "interlaced.ts"])
def test_reading_may_start_at_any_frame(videos, name):
    for start in (*range(0, 50), *range(175, FRAME_COUNT)):
        assert read_video(videos[name], range(start, start + 3)).drawn_indices == list(
            range(start, min(start + 3, FRAME_COUNT))
        )


def test_wrong_timestamps_and_mid_gop_start_give_consecutive_indices(videos, tmp_path):
    def set_pts_to_dts(_, packet):
        packet.pts = packet.dts = packet.dts + 4 * packet.duration

    indices, drawn_indices, _, lost_indices = read_video(
        remux_video(videos["a.mp4"], tmp_path / "wrong.mkv", set_pts_to_dts)
    )
    assert indices == drawn_indices == list(range(FRAME_COUNT))
    assert not lost_indices
    mid_gop_path = remux_video(videos["a.ts"], tmp_path / "cut.ts", lambda index, _: index > 6)
    indices, drawn_indices, _, _ = read_video(mid_gop_path)
    assert indices == list(range(FRAME_COUNT - 20))
    assert drawn_indices == list(range(20, FRAME_COUNT))


def copy_with_zeroed_bytes(source, target, start, size):
    content = bytearray(source.read_bytes())
    content[start : start + size] = bytes(size)
    target.write_bytes(content)
    return target


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.mp4"])
@pytest.mark.parametrize("fraction", [0.13, 0.5, 0.61])
def test_zeroed_bytes_are_reported_and_later_frames_keep_indices_and_times(videos, name, fraction, tmp_path):
    path = copy_with_zeroed_bytes(videos[name], tmp_path / name, int(fraction * videos[name].stat().st_size), 16_000)
    indices, drawn_indices, times, lost_indices = read_video(path)
    assert 0 < len(lost_indices) < 45
    assert sorted(indices + lost_indices) == list(range(FRAME_COUNT))
    assert drawn_indices[-25:] == list(range(FRAME_COUNT - 25, FRAME_COUNT))
    assert times == pytest.approx(np.divide(indices, FRAME_RATE))
    assert read_video(path, range(180, FRAME_COUNT)).drawn_indices == list(range(180, FRAME_COUNT))


@pytest.mark.parametrize("damaged_index", [0, 70, FRAME_COUNT - 1])
def test_damaged_frame_is_reported_and_other_frames_are_scanned(run_cli, videos, tmp_path, damaged_index):
    with av.open(str(videos["mjpeg.avi"])) as container:
        packet = list(container.demux())[damaged_index]
        path = copy_with_zeroed_bytes(videos["mjpeg.avi"], tmp_path / "bad.avi", packet.pos, packet.size)
    indices, drawn_indices, _, lost_indices = read_video(path)
    assert indices == drawn_indices
    assert lost_indices == [damaged_index]
    assert len(indices) == FRAME_COUNT - 1
    run = run_cli("detect", path, "--out", tmp_path / "out.csv")
    assert run.exit_code == 1
    assert f"frame {damaged_index} is damaged" in run.stderr
    assert f"in {FRAME_COUNT - 1} frames" in run.stderr


@pytest.mark.parametrize("name", ["a.mkv", "mpeg4.avi"])
def test_truncated_file_raises_with_declared_frame_count(videos, name, tmp_path):
    content = videos[name].read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(lcdetect.DataError, match=f"but declares {FRAME_COUNT}"):
        read_video(tmp_path / name)


def test_special_file_names_are_read_and_local_playlists_are_rejected(videos, tmp_path):
    assert len(read_video(shutil.copy(videos["a.ts"], tmp_path / "rtsp:%d \udcff.ts")).indices) == FRAME_COUNT
    shutil.copy(videos["a.ts"], tmp_path / "a.ts")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.ts\n")
    with pytest.raises(lcdetect.DataError):
        read_video(tmp_path / "list.mp4")


def test_display_matrix_rotates_frames(videos, tmp_path):
    content = videos["a.mp4"].read_bytes()
    identity = np.array([1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30], ">i4").tobytes()
    rotation = np.array([0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30], ">i4").tobytes()
    start, _, end = content.rpartition(identity)
    (tmp_path / "turned.mp4").write_bytes(start + rotation + end)
    with closing(VideoReader(tmp_path / "turned.mp4")) as video:
        ((_, image),) = video.iter_frames(5, 6)
    assert image.shape == (128, 64, 3)
    assert decode_drawn_index(np.rot90(image)) == 5


def test_detection_corrects_pixel_aspect_ratio(run_cli, tmp_path):
    image = cv2.resize(load_astronaut(128), (128, 128))
    anamorphic_images = [cv2.resize(image, (64, 128), interpolation=cv2.INTER_AREA)] * 2
    expected = lcdetect.Detector().detect(image).boxes[0] / (2, 1, 2, 1)
    tagged = write_video(tmp_path / "tagged.mp4", images=anamorphic_images, aspect=Fraction(2))
    untagged = write_video(tmp_path / "plain.mp4", images=anamorphic_images)
    runs = [run_cli("detect", tagged, "--time"), run_cli("detect", untagged, "--time", "--pixel-aspect", 2)]
    for run in runs:
        rows = list(csv.DictReader(run.stdout.splitlines()))
        assert [float(rows[0][name]) for name in "xywh"] == pytest.approx(expected, abs=2.5)
        assert rows[0]["time"] == "0.0"
        assert rows[-1]["time"] == "0.04"


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_output_with_time_column_is_replaced_by_second_run(run_cli, walking_video, tmp_path, name):
    for _ in range(2):
        assert run_cli("detect", walking_video, "--stop", 3, "--time", "--out", tmp_path / name).exit_code == 0


def test_dropped_stream_reconnects_and_then_times_out(run_cli, videos, tmp_path, monkeypatch):
    monkeypatch.setattr("lcdetect.io.video.live.RECONNECT_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr("lcdetect.io.video.live._MIN_RETRY_DELAY_SECONDS", 0.05)
    responses = [videos["a.ts"].read_bytes(), None, videos["a.ts"].read_bytes()]

    class CameraHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content = responses.pop(0) if responses else None
            self.send_response(200 if content else 503)
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), CameraHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        run = run_cli("detect", f"http://u:SECRET@127.0.0.1:{server.server_port}/live", "--out", tmp_path / "out.csv")
        server.shutdown()
    assert run.exit_code == 1
    assert f"stopped after {2 * FRAME_COUNT} frames" in run.stderr
    assert "SECRET" not in run.output


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.webp"])
def test_multipage_image_is_read_as_video(run_cli, tmp_path, name):
    pages = [Image.fromarray(np.roll(load_astronaut(96)[..., 1], 3 * index, axis=1)) for index in range(3)]
    pages[0].save(tmp_path / name, save_all=True, append_images=pages[1:], duration=100)
    rows = list(csv.DictReader(run_cli("detect", tmp_path, "--time").stdout.splitlines()))
    step = 0.04 if name == "a.tif" else 0.1
    assert sorted({(int(row["frame"]), float(row["time"])) for row in rows}) == [(0, 0), (1, step), (2, 2 * step)]


def test_cluster_tasks_start_at_keyframes(videos, monkeypatch):
    monkeypatch.setattr("lcdetect.jobs.cluster._STEPS_A_TASK", 50)
    plan = ScanPlan((lcdetect.Detector().build_pipeline(),), FrameRange(), Area())
    assert list(_stretches(plan, Recording(videos["a.mkv"], "a"), 7)) == [(7, 60), (60, 120), (120, 180), (180, None)]
    assert list(_stretches(plan, Recording(videos["h264.avi"], "a"), 90)) == [(90, 144), (144, None)]
    assert list(_stretches(plan, Recording(videos["interlaced.ts"], "a"), 90)) == [(90, 140), (140, None)]
    assert list(_stretches(plan, Recording(videos["interlaced.avi"], "a"), 100)) == [(100, 150), (150, None)]


def test_metadata_that_is_not_utf_8_is_accepted(run_cli, tmp_path):
    path = tmp_path / "latin-1.avi"
    with av.open(str(path), "w") as container:
        container.metadata["title"] = "cafe?"
        stream = container.add_stream("mpeg4", FRAME_RATE, width=64, height=64)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8), format="bgr24")))
        container.mux(stream.encode())
    path.write_bytes(path.read_bytes().replace(b"cafe?", b"caf\xe9?"))
    assert run_cli("detect", path).exit_code == 0
