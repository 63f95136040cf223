"""Live sources on this machine: mock cameras over HTTP, and RTSP from MediaMTX."""

import http.server
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice, takewhile

import cv2
import numpy as np
import pytest
from ffmpeg_cli import needs_ffmpeg, run_ffmpeg

from lcdetect import DataError
from lcdetect.io.video.clock import LiveClock
from lcdetect.io.video.reading import VideoReader

VIDEO_INPUT = "-f lavfi -i testsrc2=s=96x64:r=10"
GRAY_IMAGE = np.full((48, 64, 3), 128, np.uint8)


@pytest.fixture(autouse=True)
def shorten_retry_delay(monkeypatch):
    monkeypatch.setattr("lcdetect.io.video.live._MIN_RETRY_DELAY_SECONDS", 0.05)


@contextmanager
def serve_http(get_response):
    """Yield the URL of a local server. `get_response(path)` returns a status code or the chunks of the body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            chunks = get_response(self.path)
            self.send_response(chunks if isinstance(chunks, int) else 200)
            if self.path.endswith("mjpg"):
                self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=b")
            if isinstance(chunks, list):
                self.send_header("Content-Length", str(sum(map(len, chunks))))
            self.end_headers()
            with suppress(OSError):
                for chunk in () if isinstance(chunks, int) else chunks:
                    self.wfile.write(chunk)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def generate_motion_jpeg(frame_count, interval_seconds=0.0, send_times=None):
    jpeg = cv2.imencode(".jpg", GRAY_IMAGE)[1].tobytes()
    for _ in range(frame_count):
        if send_times is not None:
            send_times.append(time.monotonic())
        yield b"--b\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)
        time.sleep(interval_seconds)


@pytest.mark.parametrize(
    ("timestamps", "arrival_times", "expected_times"),
    [
        ([7, 7.1, 7.2, 7.9], [0, 5, 5, 5], [0, 0.1, 0.2, 0.9]),  # Network delay has no effect.
        ([7, 7.1, 0, 0.1], [0, 0.1, 3.1, 3.2], [0, 0.1, 3.1, 3.2]),
        ([7, 7.1, 9000, 9000.1], [0, 0.1, 0.1, 0.2], [0, 0.1, 0.2, 0.3]),
        ([7, 7.1, 67.1], [0, 0.1, 59], [0, 0.1, 60.1]),
        ([7, 7, 7.1], [0, 0, 0], [0, 0.001, 0.1]),
        ([None] * 4, [3, 3.5, 3.5, 4.5], [0, 0.5, 0.51, 1.5]),
    ],
)
def test_live_clock_uses_timestamps_and_falls_back_to_arrival_times(timestamps, arrival_times, expected_times):
    clock = LiveClock()
    assert [
        clock.compute_time(*pair, frame_rate=10) for pair in zip(timestamps, arrival_times, strict=True)
    ] == pytest.approx(expected_times)


def test_stream_without_timestamps_uses_arrival_times_when_read_late():
    send_times = []
    with (
        serve_http(lambda _: generate_motion_jpeg(14, 0.15, send_times)) as url,
        closing(VideoReader(f"{url}/a.mjpg")) as video,
    ):
        while len(send_times) < 14:
            time.sleep(0.05)
        times = [frame.time for frame in video.read(range(13))]
    assert times == pytest.approx(np.subtract(send_times[:13], send_times[0]), abs=0.4)
    assert 3 < video.frame_rate < 10


def test_capture_time_matches_send_time_when_read_late():
    send_times = []
    with (
        serve_http(lambda _: generate_motion_jpeg(6, 0.05, send_times)) as server,
        closing(VideoReader(f"{server}/a.mjpg")) as video,
    ):
        time.sleep(1)
        capture_times = [
            frame.capture_time.timestamp() - time.time() + time.monotonic() for frame in video.read(range(5))
        ]
    assert capture_times == sorted(capture_times) == pytest.approx(send_times[:5], abs=0.7)


def test_initial_connection_is_retried_only_with_reconnect_timeout():
    responses = [503, 503, 503, generate_motion_jpeg(5)]
    with serve_http(lambda _: responses.pop(0)) as url:
        with pytest.raises(DataError, match="cannot open it: Server returned 5"):
            VideoReader(f"{url}/a.mjpg")
        with closing(VideoReader(f"{url}/a.mjpg", reconnect_timeout=60)) as video:
            assert len(list(video.iter_frames(0, 4))) == 4


def test_wrong_password_is_reported_without_retry():
    requested_paths = []
    with (
        serve_http(lambda path: requested_paths.append(path) or 403) as url,
        pytest.raises(DataError, match="password"),
    ):
        VideoReader(f"{url}/a.mjpg", reconnect_timeout=60)
    assert len(requested_paths) == 1


@pytest.fixture(scope="module")
def segment_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hls")
    run_ffmpeg(VIDEO_INPUT, "-t 6 -c:v libx264 -g 10 -f hls -hls_time 1 -hls_list_size 0", directory / "s.m3u8")
    return directory


def build_playlist(start, stop, footer=""):
    entries = "".join(f"#EXTINF:0.05,\ns{index}.ts\n" for index in range(start, stop))
    return [f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:{start}\n{entries}{footer}".encode()]


@needs_ffmpeg
@pytest.mark.parametrize("resumed_playlist", [(2, 5), (0, 5, "#EXT-X-ENDLIST\n")])
def test_playlist_reconnects_without_duplicate_frames(segment_directory, resumed_playlist):
    playlist_responses = [
        build_playlist(0, 3),
        *[503] * 4,
        build_playlist(*resumed_playlist),
        *[build_playlist(*resumed_playlist)] * (len(resumed_playlist) - 2),
    ]

    def get_response(path):
        return (
            [(segment_directory / path[1:]).read_bytes()]
            if path.endswith(".ts")
            else playlist_responses.pop(0)
            if playlist_responses
            else 503
        )

    times = []
    with (
        serve_http(get_response) as url,
        closing(VideoReader(f"{url}/live.m3u8", reconnect_timeout=1.5)) as video,
        ExitStack() as stack,
    ):
        if len(resumed_playlist) == 2:
            stack.enter_context(pytest.raises(DataError, match="stopped after 50 frames"))
        for frame in video.read(range(99)):
            times.append(frame.time)
    assert times == pytest.approx(np.arange(50) / 10)


def test_stalled_camera_is_reopened(monkeypatch):
    monkeypatch.setattr("lcdetect.io.video.live.STALL_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr("lcdetect.io.video.background_reader._JOIN_TIMEOUT_SECONDS", 0.01)
    captures, test_finished = [], threading.Event()

    class MockCapture:
        def __init__(self, _):
            self.remaining_count = 3
            captures.append(self)

        def isOpened(self):
            return len(captures) in (1, 3)

        def get(self, _):
            return 30

        def read(self):
            self.remaining_count -= 1
            return (True, GRAY_IMAGE) if self.remaining_count >= 0 else (test_finished.wait(), None)

        def release(self):
            pass

    monkeypatch.setattr(cv2, "VideoCapture", MockCapture)
    with (
        closing(VideoReader(0, "camera 0", reconnect_timeout=1)) as video,
        pytest.raises(DataError, match="stopped after 6 frames"),
    ):
        list(video.iter_frames())
    test_finished.set()


@contextmanager
def run_process(*arguments, **options):
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def run_rtsp_camera(directory, port):
    disabled_protocols = "".join(f"{name}: false\n" for name in ("rtmp", "hls", "webrtc", "srt"))
    (directory / "server.yml").write_text(
        f"rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\n{disabled_protocols}paths:\n  a:\n"
    )
    with run_process("mediamtx", "server.yml", cwd=directory) as server:
        while server.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.02)
        publisher_options = (
            f"-nostdin -re {VIDEO_INPUT} -c:v libx264 -g 5 -tune zerolatency -f rtsp -rtsp_transport tcp"
        )
        with run_process("ffmpeg", *publisher_options.split(), f"rtsp://127.0.0.1:{port}/a") as publisher:
            yield publisher


@needs_ffmpeg
@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs the command mediamtx")
@pytest.mark.slow
def test_rtsp_reconnects_after_server_outage(tmp_path, caplog):
    with socket.socket() as port_probe:
        port_probe.bind(("127.0.0.1", 0))
        port = port_probe.getsockname()[1]
    with ExitStack() as stack:
        with run_rtsp_camera(tmp_path, port):
            video = stack.enter_context(closing(VideoReader(f"rtsp://127.0.0.1:{port}/a", reconnect_timeout=20)))
            frames = video.read(range(10**6))
            times = [frame.time for frame in islice(frames, 5)]
        with run_rtsp_camera(tmp_path, port):
            times += [frame.time for frame in takewhile(lambda _: "reconnected" not in caplog.text, frames)]
            times += [frame.time for frame in islice(frames, 5)]
    steps = np.diff(times)
    assert video.frame_rate == pytest.approx(10)
    assert np.median(steps) == pytest.approx(0.1)
    assert steps.min() > 0
