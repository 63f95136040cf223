"""Decoding multipage TIFFs and animated images as videos."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, ImageSequence

from lcdetect.core.errors import DataError
from lcdetect.io.images import decode_pixels, decode_with_cv2, open_image, to_image_array
from lcdetect.io.video.decoder import DecodedFrame, sanitize_frame_rate

_MULTIPAGE_FORMATS = ("TIFF", "GIF", "WEBP", "PNG", "AVIF")  # A JPEG's additional images are previews.
_SINGLE_PAGE_SUFFIXES = {".jpg", ".jpeg", ".bmp", ".pgm", ".ppm"}
_WHITE = 255
_THUMBNAIL_FLAG = 1  # a bit of TIFF's NewSubfileType
_DEFAULT_GIF_DELAY_MS = 100  # Players substitute this for a delay of 0.


def is_multipage_image(path: Path) -> bool:
    """Return whether `path` is a readable image with a second page or frame that is not a thumbnail."""
    if path.suffix.lower() not in _SINGLE_PAGE_SUFFIXES:
        with suppress(DataError), open_image(path) as image:
            if _is_unsupported_by_pillow(image):
                return _decode_page_with_cv2(path, 1) is not None
            if image.format in _MULTIPAGE_FORMATS and getattr(image, "is_animated", False):
                image.seek(1)
                return not image.getexif().get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_FLAG
    return False


def _is_unsupported_by_pillow(image: Any) -> bool:
    return image.format is None


def _decode_page_with_cv2(path: Path, page_index: int) -> np.ndarray | None:
    """Return the pixels of page `page_index` as `decode_with_cv2` does, or None if it cannot be decoded."""
    return decode_with_cv2(np.memmap(path, mode="r"), page_index)


def _get_duration_seconds(image: Any) -> float:
    """Return the display duration of the Pillow `image`'s current page. If it has none: 0.1 for GIF, otherwise 0."""
    return (image.info.get("duration") or (_DEFAULT_GIF_DELAY_MS if image.format == "GIF" else 0)) / 1000


def _is_fully_transparent(image: Any) -> bool:
    return bool(image.has_transparency_data and not image.convert("RGBA").getchannel("A").getbbox())


class MultipageDecoder:
    """A `Decoder` for the multipage or animated image at `path`. Its frame rate is that of the first page."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with open_image(path) as image:
            self._first_page = int(image.info.get("default_image", False))  # An APNG may start with a fallback image.
            page_count = getattr(image, "n_frames", None)
            self.declared_frame_count: int | None = page_count and page_count - self._first_page
            image.seek(self._first_page)
            image.load()
            self.frame_rate = sanitize_frame_rate(1 / (_get_duration_seconds(image) or np.inf))
        self.requested_index = 0
        self.frame_count = 0

    def iter_frames(self) -> Generator[DecodedFrame, None, None]:
        """Yield every page as a frame. A page without a duration lasts one frame period."""
        time = 0.0
        for frame_index, (image, duration) in enumerate(self._iter_pages()):
            self.frame_count = frame_index + 1
            yield DecodedFrame(frame_index, time, partial(np.asarray, image))
            time += duration or 1 / self.frame_rate

    def _iter_pages(self) -> Iterator[tuple[np.ndarray, float]]:
        """Yield each page's BGR image and its duration in seconds, or 0 if it has none."""
        if self.declared_frame_count is None:
            pages = (_decode_page_with_cv2(self._path, page_index) for page_index in count())
            while (pixels := next(pages)) is not None:
                yield to_image_array(pixels, color=True), 0
            return
        with open_image(self._path) as image:
            for page_index in range(self._first_page, self._first_page + self.declared_frame_count):
                image.seek(page_index)
                pixels = decode_pixels(image, color=True)
                # `decode_pixels` ignores an alpha that is 0 throughout, which is right only if no other page uses it.
                if _is_fully_transparent(image) and self._uses_alpha:
                    pixels = np.full_like(pixels, _WHITE)
                yield pixels, _get_duration_seconds(image)

    @cached_property
    def _uses_alpha(self) -> bool:
        """Whether any page has a pixel that is not fully transparent."""
        with open_image(self._path) as image:
            return not all(map(_is_fully_transparent, ImageSequence.Iterator(image)))

    def check_complete(self) -> None:
        """Do nothing: Pillow raises at a truncated page."""

    def close(self) -> None:
        """Do nothing: the file is open only while `iter_frames` runs."""
