"""HTTP requests for FFmpeg's HLS demuxer.

The demuxer does not pass `ca_file` on to its requests for segments, keys and playlist updates, so it would reject
every https server that its built-in trust store lacks. It therefore makes all requests through `HlsClient.open_url`.
"""

import base64
import http.client
import io
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from lcdetect.core.errors import DataError
from lcdetect.io.video.decoder import AccessDeniedError
from lcdetect.io.video.tls import CertificateError

_REQUEST_ERRORS = (OSError, ValueError, http.client.HTTPException)
_PLAYLIST_SIGNATURE = b"#EXTM3U"
_PLAYLIST_URI = re.compile(r'^[^#\s][^\r\n]*|(?<=[:,]URI=")[^"\r\n]+', re.MULTILINE)
_ENCRYPTED_PREFIX = "crypto+"
_URL_PUNCTUATION = "%/:?#[]@!$&'()*+,;="


class HlsClient:
    """Fetches the resources of one HLS stream.

    Parameters
    ----------
    name : str
        The stream's name in messages.
    ssl_context : ssl.SSLContext
        Verifies every https server.
    timeout : float
        In seconds, for each socket operation.

    Attributes
    ----------
    last_error : DataError or None
        The error of the most recent failed request.
    """

    def __init__(self, name: str, ssl_context: ssl.SSLContext, timeout: float) -> None:
        self.last_error: DataError | None = None
        self._name = name
        self._timeout = timeout
        self._passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        self._opener = urllib.request.OpenerDirector()  # `build_opener` would let a playlist name local files.
        for handler in (
            urllib.request.ProxyHandler(),
            urllib.request.HTTPHandler(),
            urllib.request.HTTPSHandler(context=ssl_context),
            urllib.request.DataHandler(),
            urllib.request.UnknownHandler(),
            urllib.request.HTTPCookieProcessor(),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPBasicAuthHandler(self._passwords),
            _SingleAttemptDigestHandler(self._passwords),
            urllib.request.HTTPDefaultErrorHandler(),
            urllib.request.HTTPErrorProcessor(),
        ):
            self._opener.add_handler(handler)

    def open_url(self, url: str, flags: int, options: Mapping[str, str]) -> Any:
        """Return a binary file with the content of `url`. This is the `io_open` callback of `av.open`.

        `options` holds the demuxer's byte range and AES key, if any, and `flags` is ignored. A failed request sets
        `last_error` and returns an empty file, so that the demuxer skips the segment.

        Raises
        ------
        CertificateError
            If the server's certificate fails verification.
        """
        try:
            response = self._send_request(url.removeprefix(_ENCRYPTED_PREFIX), options)
            if url.startswith(_ENCRYPTED_PREFIX):
                with response:
                    return io.BytesIO(_decrypt_segment(response.read(), options["key"], options["iv"]))
            prefix = response.read(len(_PLAYLIST_SIGNATURE))
            if prefix != _PLAYLIST_SIGNATURE:
                return _ResponseReader(prefix, response)
            with response:
                return io.BytesIO(_resolve_uris(prefix + response.read(), response.url))
        except _REQUEST_ERRORS as error:
            self.last_error = self._convert_error(error)
        if isinstance(self.last_error, CertificateError):
            raise self.last_error
        return io.BytesIO()

    def _send_request(self, url: str, options: Mapping[str, str]) -> Any:
        """GET `url`, and return the open response. Credentials in `url` are stored for later requests to its origin.

        "offset" and "end_offset" (exclusive) in `options` select a byte range.
        """
        parts = urlsplit(url)
        if parts.username is not None:
            url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
            # With an explicit port, a redirect from https to http does not match these credentials.
            default_port = "" if parts.port else ":443" if parts.scheme == "https" else ":80"
            origin = f"{parts.scheme}://{urlsplit(url).netloc}{default_port}"
            self._passwords.add_password(None, origin, unquote(parts.username), unquote(parts.password or ""))
        request = urllib.request.Request(quote(url, _URL_PUNCTUATION), headers={"User-Agent": "lcdetect"})
        if end_offset := int(options.get("end_offset", 0)):
            request.add_header("Range", f"bytes={options['offset']}-{end_offset - 1}")
        response = self._opener.open(request, timeout=self._timeout)
        if end_offset and response.status != HTTPStatus.PARTIAL_CONTENT:
            response.close()
            raise OSError("the server does not support byte ranges")
        return response

    def _convert_error(self, error: Exception) -> DataError:
        """Return a `CertificateError`, `AccessDeniedError` or `DataError` for the failed request's `error`."""
        cause = getattr(error, "reason", error) if isinstance(error, urllib.error.URLError) else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            return CertificateError.from_reason(self._name, cause.verify_message)
        if isinstance(error, urllib.error.HTTPError):
            error.close()
            if error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                return AccessDeniedError(f"{self._name}: cannot open it: the user or the password is refused")
            cause = f"Server returned {error.code} {error.reason}"
        elif isinstance(error, ValueError | http.client.InvalidURL):  # Its text may quote part of a password.
            cause = "invalid URL or response"
        return DataError(f"{self._name}: cannot open it: {getattr(cause, 'strerror', None) or cause}")


class _SingleAttemptDigestHandler(urllib.request.HTTPDigestAuthHandler):
    """Digest authentication with one attempt. The base class makes six, after which cameras lock the account."""

    def http_error_401(self, request: Any, response: Any, code: int, message: str, headers: Any) -> Any:
        if not headers.get("WWW-Authenticate", "").lower().startswith("digest"):
            return None
        is_first_attempt = not request.has_header("Authorization")
        if is_first_attempt and (retry := super().http_error_401(request, response, code, message, headers)):
            return retry
        raise urllib.error.HTTPError(request.full_url, code, message, headers, response)


class _ResponseReader:
    """Streams a response whose first bytes, `prefix`, have been read. A network error is the end of the file."""

    def __init__(self, prefix: bytes, response: Any) -> None:
        self._prefix = io.BytesIO(prefix)
        self._response = response

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes, or no bytes at the end of the response or after a network error."""
        with suppress(*_REQUEST_ERRORS):
            return self._prefix.read(size) or self._response.read1(size)
        return b""

    def close(self) -> None:
        self._response.close()


def _resolve_uris(playlist: bytes, base_url: str) -> bytes:
    """Make the playlist's URIs absolute, because the demuxer does not learn `base_url` after a redirect."""
    return _PLAYLIST_URI.sub(lambda uri: urljoin(base_url, uri[0]), playlist.decode(errors="replace")).encode()


def _decrypt_segment(content: bytes, key: str, iv: str) -> bytes:
    """Decrypt AES-128 with FFmpeg's crypto protocol. `key` and `iv` are hexadecimal."""
    import av

    url = f"crypto:data:application/octet-stream;base64,{base64.b64encode(content).decode()}"
    try:
        with av.open(url, format="data", container_options={"key": key, "iv": iv}) as container:
            return b"".join(map(bytes, container.demux()))
    except av.FFmpegError:
        raise OSError("a segment cannot be decrypted") from None
