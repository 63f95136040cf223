"""Remove the credentials in URLs from messages and output files."""

import re
from urllib.parse import parse_qsl, urlencode

# Path() folds a URL's two slashes into one. A drive letter is not a scheme.
_URL_PREFIX = re.compile(r"(?:\b(?:rtsps?|rtmps?|https?|ftp|udp|tcp|tls|rtp|srt)(?::/{1,2}|:\\)|\b[a-z]{2,}://)", re.I)
_USERINFO_WITH_SPACES = r"(?:[^\s/@:]+:(?:(?!: )[^@\n]){0,200}@)?"  # A password may hold spaces.
_URL_IN_TEXT = re.compile(_URL_PREFIX.pattern + _USERINFO_WITH_SPACES + r"\S*[^\s:;,.'\")]", re.I)
_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[\w.-]+)(:\d+)?", re.I)
# These query keys select a camera of a video recorder, so they are kept to distinguish its streams.
_ALLOWED_QUERY_KEYS = {"channel", "chn", "ch", "camera", "cam", "stream", "subtype", "track", "trackid", "profile"}
_ALLOWED_QUERY_VALUE = re.compile(r"\d{1,4}")


def is_url(text: str) -> bool:
    """Return whether `text` starts with a URL scheme."""
    return bool(_URL_PREFIX.match(text))


def strip_credentials(url: str) -> str:
    """Return `url` without credentials, or "SCHEME://(hidden)" if its host cannot be identified safely.

    Cameras accept a password before the host, in the query, or as key=value in the path. So this removes the user
    info, the path after its first "=", the fragment, and all query parameters but numeric stream selectors.
    """
    scheme, _, rest = url.partition(":")
    rest = rest.lstrip("/\\")
    authority = re.split(r"[/\\?#]", rest, maxsplit=1)[0]
    tail = rest[len(authority) :]
    host = authority.rpartition("@")[2]
    # A password may hold a slash or a question mark. So a later @ may end it, unless it lies in some key's value.
    before_last_at, at_sign, _ = tail.rpartition("@")
    is_inside_value = re.match(r"[/\\][^@]*=", before_last_at) or (
        before_last_at.startswith("?") and ":" not in authority
    )
    if (at_sign and not is_inside_value) or not _HOST.fullmatch(host):
        return f"{scheme}://(hidden)"
    path, _, query = tail.partition("#")[0].partition("?")
    path = re.sub(r"=.*", "=", path)
    pairs = parse_qsl(query)
    allowed_pairs = [
        (key, value)
        for key, value in pairs
        if key.lower() in _ALLOWED_QUERY_KEYS and _ALLOWED_QUERY_VALUE.fullmatch(value)
    ]
    return f"{scheme}://{host}{path}" + (f"?{urlencode(allowed_pairs)}" if allowed_pairs else "")


def redact_urls(text: str) -> str:
    """Return `text` with `strip_credentials` applied to every URL in it."""
    return _URL_IN_TEXT.sub(lambda match: match[0] if "(hidden" in match[0] else strip_credentials(match[0]), text)
