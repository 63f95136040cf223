"""Opening a URL with FFmpeg. Every TLS server is verified before a request, and so a password, is sent to it."""

import warnings
from contextlib import ExitStack
from typing import Any

from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike
from lcdetect.io.video.decoder import InputContainer
from lcdetect.io.video.ffmpeg_log import capture_log
from lcdetect.io.video.hls import HlsClient
from lcdetect.io.video.tls import CertificateError, create_ssl_context, load_trusted_certificates, write_ca_bundle

_SCHEMES_WITH_TLS = ("http", "https", "rtsp", "rtsps", "rtmps")  # A server may redirect http and rtsp to TLS.
# Without such a redirect, the TLS options are unused.
warnings.filterwarnings("ignore", message="The demuxer did not use these options: .*tls_verify")


class _PlaylistDetected(Exception):
    """The content of a URL without the suffix .m3u8 is an HLS playlist."""


def open_url(url: str, name: str, timeout: float, options: dict[str, str], ca_file: PathLike | None) -> InputContainer:
    """Open the network stream at `url` with FFmpeg, verifying any TLS certificate. The caller closes the result.

    Parameters
    ----------
    url : str
        May contain a user name and a password.
    name : str
        The stream's name in messages.
    timeout : float
        In seconds, for opening and for each read.
    options : dict
        FFmpeg's demuxer options.
    ca_file : path or None
        Certificates to trust in place of the system's trust store.

    Raises
    ------
    DataError
        If it cannot be opened; the subclasses `CertificateError` and `AccessDeniedError` name those causes.
    """
    scheme, separator, remainder = url.partition("://")
    scheme = scheme.lower()
    url = scheme + separator + remainder
    if scheme not in _SCHEMES_WITH_TLS:
        return _open_container(url, name, timeout, options)
    certificates = load_trusted_certificates(ca_file)
    if scheme.startswith("rtsp"):
        options = options | {"rtsp_flags": "prefer_tcp"}  # Firewalls drop UDP silently, and it loses parts of frames.
    if scheme.startswith("http") and url.partition("?")[0].lower().endswith(".m3u8"):
        return _open_playlist(url, name, timeout, options, certificates)
    try:
        return _open_media(url, name, timeout, options, certificates)
    except _PlaylistDetected:
        return _open_playlist(url, name, timeout, options, certificates)


def _open_container(url: str, name: str, timeout: float, options: dict[str, str], **arguments: Any) -> InputContainer:
    return InputContainer(url, f"{name}: cannot open it", timeout=timeout, container_options=options, **arguments)


def _open_media(url: str, name: str, timeout: float, options: dict[str, str], certificates: str) -> InputContainer:
    """Open `url` with FFmpeg's network client, trusting the PEM text `certificates`.

    Raises `_PlaylistDetected` if the content is an HLS playlist, and otherwise the errors of `open_url`.
    """
    with ExitStack() as resources, capture_log() as records:
        options = options | {"tls_verify": "1", "ca_file": resources.enter_context(write_ca_bundle(certificates))}
        if url.startswith("http"):
            options["format_whitelist"] = _list_formats_except_hls()
        try:
            container = _open_container(url, name, timeout, options)
        except DataError:
            # FFmpeg's error code is a generic I/O error. Only its log names the cause.
            for _, component, message in records:
                if component == "hls":
                    raise _PlaylistDetected from None
                if component == "tls" and "certificate" in message.lower():
                    raise CertificateError.from_reason(name, message) from None
            raise
        container.resources.push(resources.pop_all())  # FFmpeg reads the bundle again whenever it seeks.
    return container


def _list_formats_except_hls() -> str:
    """Return the comma-separated names of all FFmpeg formats except HLS, for the option `format_whitelist`."""
    import av

    return ",".join(av.formats_available - {"hls"})


def _open_playlist(url: str, name: str, timeout: float, options: dict[str, str], certificates: str) -> InputContainer:
    """Open the HLS playlist at `url` through an `HlsClient` that trusts the PEM text `certificates`."""
    client = HlsClient(name, create_ssl_context(certificates), timeout)
    options = options | {"http_persistent": "0"}  # Connection reuse works only with FFmpeg's own HTTP client.
    try:
        return _open_container(url, name, timeout, options, format="hls", io_open=client.open_url)
    except DataError as error:
        raise client.last_error or error from None
