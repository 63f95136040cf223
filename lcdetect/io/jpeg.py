"""Decode JPEG files that lack the end-of-image marker, as some cameras and downloads produce."""

import io

from PIL import Image

_START_OF_SCAN = b"\xff\xda"
_END_OF_IMAGE = b"\xff\xd9"
_NOISE = bytes(range(37, 250, 7))
_RESTART_MARKERS = [bytes([0xFF, 0xD0 + index]) for index in range(8)]


def decode_unterminated_jpeg(content: bytes) -> Image.Image | None:
    """Decode the JPEG `content` with an end-of-image marker appended. Return None if pixel data is missing too.

    The decoder silently fills missing pixels from the bytes that follow. So `content` is decoded twice, with and
    without noise before the marker, and is complete if both results are equal.
    """
    content = content.removesuffix(_END_OF_IMAGE[:1])
    scan = content[content.rfind(_START_OF_SCAN) :]
    # Index -1 wins the tie if the scan has no restart marker, so that the next marker is RST0.
    last_restart = max(range(-1, len(_RESTART_MARKERS)), key=lambda index: scan.rfind(_RESTART_MARKERS[index]))
    padding = _NOISE + _RESTART_MARKERS[(last_restart + 1) % len(_RESTART_MARKERS)] + _NOISE
    image, padded_image = (
        Image.open(io.BytesIO(content + tail), formats=["JPEG"]) for tail in (_END_OF_IMAGE, padding + _END_OF_IMAGE)
    )
    return image if image.tobytes() == padded_image.tobytes() else None
