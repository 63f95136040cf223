"""Certificate verification and HLS requests, against servers on 127.0.0.1."""

import base64
import http.server
import shutil
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing, suppress
from urllib.parse import unquote

import cv2
import numpy as np
import pytest
from ffmpeg_cli import needs_ffmpeg, run_ffmpeg

from lcdetect import DataError, detect_video
from lcdetect.io.video.reading import VideoReader

pytestmark = [
    needs_ffmpeg,
    pytest.mark.skipif(not shutil.which("openssl"), reason="needs the command openssl"),
    pytest.mark.filterwarnings("error::av.error.UnusedOptionWarning"),
    pytest.mark.filterwarnings("ignore:.*tls_verify"),  # pytest resets the package's own filter.
]
FRAME_COUNT = 20
SUBJECT_NAMES = {"trusted": "IP:127.0.0.1", "untrusted": "IP:127.0.0.1", "wrong_host": "DNS:other.example"}
BASIC_CREDENTIALS = "Basic " + base64.b64encode(b"user:p@ss").decode()


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Certificates, and one video in several formats."""
    directory = tmp_path_factory.mktemp("tls")
    for name, subject in SUBJECT_NAMES.items():
        command = f"openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN={name} -keyout {name}.key"
        command += f" -out {name}.pem -addext subjectAltName={subject} -addext basicConstraints=CA:FALSE"
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    certificates = [(directory / f"{name}.pem").read_text() for name in ("wrong_host", "trusted")]
    (directory / "store.pem").write_text("".join(certificates))
    (directory / "aes.key").write_bytes(bytes(range(16)))
    (directory / "key_info").write_text(f"aes.key\n{directory / 'aes.key'}\n")
    run_ffmpeg("-f lavfi -i testsrc2=s=96x64:r=10:d=2 -c:v libx264 -g 10", directory / "clip.mp4")
    for name, options in {
        "plain": ["-master_pl_name master.m3u8 -b:v 100k"],
        "ranges": ["-hls_flags single_file"],
        "fragments": ["-hls_segment_type fmp4"],
        "encrypted": ["-hls_key_info_file", directory / "key_info"],
    }.items():
        run_ffmpeg("-i", directory / "clip.mp4", "-c copy -hls_time 1", *options, directory / f"{name}.m3u8")
    shutil.copy(directory / "plain.m3u8", directory / "no_suffix")
    return directory


@pytest.fixture(autouse=True)
def use_test_trust_store(directory, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(directory / "store.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("lcdetect.io.video.live._MIN_RETRY_DELAY_SECONDS", 0.05)


class RequestHandler(http.server.BaseHTTPRequestHandler):
    def parse_request(self):
        self.server.request_lines.append(self.raw_requestline)
        return super().parse_request()

    def do_GET(self):
        server, name = self.server, unquote(self.path[1:])
        authorization = self.headers["Authorization"]
        server.authorizations += [authorization] if authorization else []
        if server.challenge and authorization != BASIC_CREDENTIALS:
            return self.send_content(401, b"", {"WWW-Authenticate": server.challenge})
        if name in server.redirects:
            return self.send_content(302, b"", {"Location": server.redirects[name], "Set-Cookie": "session=1"})
        if name == "live.mjpg":
            jpeg = cv2.imencode(".jpg", np.zeros((48, 64, 3), np.uint8))[1].tobytes()
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=b")
            self.end_headers()
            return self.wfile.write(b"--b\r\nContent-Type: image/jpeg\r\n\r\n%s\r\n" % jpeg * 5)
        if name not in server.contents and not (server.directory / name).exists():
            return self.send_content(404, b"", {})
        content = server.contents.get(name) or (server.directory / name).read_bytes()
        headers = {"Content-Type": "application/vnd.apple.mpegurl"} if content.startswith(b"#EXTM3U") else {}
        if not self.headers["Range"]:
            return self.send_content(200, content, headers)
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        first, last = int(first), int(last or len(content) - 1)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        return self.send_content(206, content[first : last + 1], headers)

    def send_content(self, status, content, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    def __init__(self, directory, certificate_name):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.directory, self.certificate_name = directory, certificate_name
        self.url = f"{'https' if certificate_name else 'http'}://127.0.0.1:{self.server_port}"
        self.request_lines, self.authorizations, self.redirects, self.contents = [], [], {}, {}
        self.challenge = None

    def finish_request(self, connection, address):
        with suppress(OSError), ExitStack() as stack:
            if name := self.certificate_name:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self.directory / f"{name}.pem", self.directory / f"{name}.key")
                connection = stack.enter_context(context.wrap_socket(connection, server_side=True))
            super().finish_request(connection, address)


@pytest.fixture
def start_server(directory):
    with ExitStack() as stack:

        def start_server(certificate_name):
            server = stack.enter_context(Server(directory, certificate_name))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start_server


def read_frames(source, **options):
    with closing(VideoReader(source, **options)) as video:
        return [image for _, image in video.iter_frames()]


def add_credentials(url, password="p%40ss"):
    return url.replace("://", f"://user:{password}@")


def build_playlist(*segment_urls):
    segments = "".join(f"#EXTINF:1,\n{url}\n" for url in segment_urls)
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n{segments}#EXT-X-ENDLIST\n".encode()


@pytest.mark.parametrize("certificate_name", ["trusted", None])
@pytest.mark.parametrize(
    "name", ["clip.mp4", "plain.m3u8", "master.m3u8", "ranges.m3u8", "fragments.m3u8", "encrypted.m3u8", "no_suffix"]
)
def test_trusted_server_gives_every_frame(start_server, directory, certificate_name, name):
    server = start_server(certificate_name)
    server.challenge = 'Basic realm="camera"'
    frames = read_frames(add_credentials(f"{server.url}/{name}"))
    assert np.array_equal(frames, read_frames(directory / "clip.mp4"))


@pytest.mark.parametrize("certificate_name", ["untrusted", "wrong_host"])
@pytest.mark.parametrize("url", ["https://{}/clip.mp4", "https://{}/plain.m3u8", "rtsps://{}/a", "rtmps://{}/a/b"])
def test_rejected_server_receives_no_request(start_server, certificate_name, url):
    server = start_server(certificate_name)
    with pytest.raises(DataError, match="TLS certificate is rejected"):
        VideoReader(url.format(f"user:secret@127.0.0.1:{server.server_port}"), reconnect_timeout=float("inf"))
    assert not server.request_lines


@pytest.mark.parametrize("scheme", ["rtsps", "rtmps"])
def test_trusted_server_completes_handshake(start_server, scheme, monkeypatch):
    server = start_server("trusted")
    monkeypatch.setattr("lcdetect.io.video.live.STALL_TIMEOUT_SECONDS", 2)
    with pytest.raises(DataError, match="cannot open it"):  # The server speaks only HTTP.
        VideoReader(f"{scheme}://127.0.0.1:{server.server_port}/a/b")
    assert server.request_lines


@pytest.mark.parametrize("origin_certificate", ["trusted", None])
@pytest.mark.parametrize("name", ["clip.mp4", "plain.m3u8"])
def test_redirect_target_is_verified(start_server, origin_certificate, name):
    origin, target = start_server(origin_certificate), start_server("untrusted")
    origin.redirects[name] = f"{target.url}/{name}"
    with pytest.raises(DataError, match="TLS certificate is rejected"):
        VideoReader(f"{origin.url}/{name}")
    assert not target.request_lines
    target.certificate_name = "trusted"
    assert len(read_frames(f"{origin.url}/{name}")) == FRAME_COUNT


@pytest.mark.parametrize("trusted_segment_count", [0, 1, 30])
@pytest.mark.parametrize("certificate_name", ["untrusted", "wrong_host"])
def test_segment_server_is_verified(start_server, certificate_name, trusted_segment_count):
    origin, target = start_server("trusted"), start_server(certificate_name)
    origin.contents["a.m3u8"] = build_playlist(*["plain0.ts"] * trusted_segment_count, f"{target.url}/plain1.ts")
    with pytest.raises(DataError, match="TLS certificate is rejected"):
        read_frames(f"{origin.url}/a.m3u8")
    assert not target.request_lines


def test_password_is_not_sent_to_another_segment_server(start_server):
    origin, target = start_server("trusted"), start_server(None)
    origin.challenge = target.challenge = 'Basic realm="camera"'
    origin.contents["a.m3u8"] = build_playlist(f"{target.url}/plain0.ts")
    with pytest.raises(DataError, match="password is refused"):
        VideoReader(add_credentials(f"{origin.url}/a.m3u8"))
    assert not target.authorizations


@pytest.mark.parametrize("challenge", ['Basic realm="camera"', 'Digest realm="camera", nonce="1", qop="auth"'])
def test_wrong_playlist_password_is_sent_once(start_server, challenge):
    server = start_server("trusted")
    server.challenge = challenge
    with pytest.raises(DataError, match="password is refused"):
        VideoReader(add_credentials(f"{server.url}/plain.m3u8", "wrong"), reconnect_timeout=60)
    assert len(server.authorizations) == 1


def test_playlist_cannot_name_local_file(start_server, directory):
    server = start_server("trusted")
    server.contents["a.m3u8"] = build_playlist((directory / "plain0.ts").as_uri())
    with pytest.raises(DataError, match="cannot open it"):
        VideoReader(f"{server.url}/a.m3u8")


def test_missing_playlist_error_names_status(start_server):
    with pytest.raises(DataError, match="cannot open it: Server returned 404"):
        VideoReader(f"{start_server('trusted').url}/missing.m3u8")


@pytest.mark.parametrize("name", ["clip.mp4", "plain.m3u8"])
@pytest.mark.parametrize("encoding", ["pem", "der", "pem with BOM and CRLF"])
def test_ca_file_replaces_trust_store(start_server, directory, tmp_path, name, encoding):
    pem = (directory / "untrusted.pem").read_text()
    contents = {"pem": pem.encode(), "der": ssl.PEM_cert_to_DER_cert(pem)}
    ca_file = tmp_path / "camera.crt"
    ca_file.write_bytes(contents.get(encoding) or pem.replace("\n", "\r\n").encode("utf-8-sig"))
    assert len(read_frames(f"{start_server('untrusted').url}/{name}", ca_file=ca_file)) == FRAME_COUNT
    with pytest.raises(DataError, match="TLS certificate is rejected"):
        VideoReader(f"{start_server('trusted').url}/{name}", ca_file=ca_file)


def test_certificate_directory_is_trusted(start_server, directory, tmp_path):
    shutil.copy(directory / "untrusted.pem", tmp_path / "0123abcd.0")
    assert len(read_frames(f"{start_server('untrusted').url}/clip.mp4")) == FRAME_COUNT


def test_reconnection_uses_ca_file_and_reports_changed_certificate(start_server, directory):
    server = start_server("untrusted")
    with closing(
        VideoReader(f"{server.url}/live.mjpg", reconnect_timeout=0.5, ca_file=directory / "untrusted.pem")
    ) as video:
        assert len(list(video.iter_frames(0, 8))) == 8
        server.certificate_name = "trusted"
        with pytest.raises(DataError, match="TLS certificate is rejected"):
            list(video.iter_frames(8))


@pytest.mark.parametrize("command", ["detect", "track"])
def test_commands_take_ca_file(start_server, directory, run_cli, command):
    url = f"{start_server('untrusted').url}/clip.mp4"
    assert run_cli(command, url, "--stop", 2, "--ca-file", directory / "untrusted.pem").exit_code == 0
    rejected = run_cli(command, url, "--stop", 2)
    assert rejected.exit_code == 1
    assert "TLS certificate is rejected" in rejected.stderr


@pytest.mark.parametrize(
    ("name", "message"), [("missing.pem", "No such file"), ("trusted.key", "not a certificate in PEM or DER format")]
)
def test_invalid_ca_file_is_rejected_before_connecting(start_server, directory, name, message):
    with pytest.raises(DataError, match=f"--ca-file .*{name}: {message}"):
        detect_video(f"{start_server('trusted').url}/clip.mp4", ca_file=directory / name)
