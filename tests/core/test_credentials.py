import pytest
from hypothesis import given
from hypothesis import strategies as st

import lcdetect
from lcdetect.core.credentials import redact_urls, strip_credentials


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:SECRET@cam:554/live", "rtsp://cam:554/live"),
        ("http://host/feed?user=a@b.example&password=SECRET", "http://host/feed"),
        ("http://host:8080/feed?user=a@b.example&password=SECRET", "http://host:8080/feed"),
        ("rtsp://host/user=admin_password=SEC/RET_channel=1.sdp", "rtsp://host/user="),
        ("rtsp://u:SE@CRET@host/cam?channel=2&pwd=1234", "rtsp://host/cam?channel=2"),
        ("rtsp://admin:123/SECRET@host/live", "rtsp://(hidden)"),
        ("rtsp://admin:SEC?RET@host/live", "rtsp://(hidden)"),
        ("http:/admin:SECRET@host", "http://host"),
    ],
)
def test_credentials_are_stripped_from_url(url, expected):
    assert strip_credentials(url) == expected
    expected_message = f"{expected}: cannot open it"
    assert redact_urls(f"{url}: cannot open it") == expected_message
    assert redact_urls(expected_message) == expected_message


@given(st.text("@/:?#&% !a1", max_size=4), st.text("@/:?#&% !a1", max_size=4))
def test_password_with_punctuation_is_stripped(before, after):
    assert "SECRET" not in strip_credentials(f"rtsp://admin:{before}SECRET{after}@127.0.0.1:554/live")


def test_file_paths_are_not_redacted():
    text = r"C:\data\a@b.csv:3: no image user@home/x=1.jpg"
    assert redact_urls(text) == text


@pytest.mark.parametrize(
    "command",
    [
        "train --positives {} --out m",
        "train --from {} --negatives a --out m",
        "detect a.png --model {}",
        "eval --truth a --predictions a {}",
        "export {} m.xml",
    ],
)
def test_command_output_omits_password(run_cli, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = run_cli(*(argument.format("http://admin:my SECRET word@127.0.0.1:1/") for argument in command.split()))
    assert run.exit_code
    assert "SECRET" not in run.output


def test_api_error_omits_password():
    with pytest.raises(lcdetect.DataError) as raised:
        lcdetect.train("http://admin:SECRET@127.0.0.1:1/")
    assert "127.0.0.1" in str(raised.value)
    assert "SECRET" not in str(raised.value)
