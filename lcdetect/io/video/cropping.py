"""Container-level cropping: MP4's clean aperture and Matroska's PixelCrop.

Codec-level cropping is applied by the decoder.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from lcdetect.io.video.ffmpeg_log import capture_log

_FORMATS_WITH_CROPPING = ("matroska,webm", "mov,mp4,m4a,3gp,3g2,mj2")
_STREAM_PATTERN = re.compile(r"^ +Stream #0:(\d+)", re.MULTILINE)
_MARGINS_PATTERN = re.compile(r"^ +Frame cropping: (\d+)/(\d+)/(\d+)/(\d+)$", re.MULTILINE | re.IGNORECASE)


class CropMargins(NamedTuple):
    """The margins to remove, in pixels of the stored frame before rotation."""

    left: int = 0
    right: int = 0
    top: int = 0
    bottom: int = 0

    @classmethod
    def from_stream(cls, stream: Any) -> "CropMargins":
        """Return the margins that the container declares for the video `stream`; zeros if there are none."""
        if stream.container.format.name not in _FORMATS_WITH_CROPPING:
            return cls()
        _, *fields = _STREAM_PATTERN.split(_dump_format(stream.container))
        descriptions = dict(zip(map(int, fields[::2]), fields[1::2], strict=True))
        margins = _MARGINS_PATTERN.search(descriptions.get(stream.index, ""))
        return cls(*map(int, margins.groups())) if margins else cls()

    def crop_image(self, image: np.ndarray) -> np.ndarray:
        """Return a view of `image` without the margins. Margins that would leave no pixels are ignored as invalid."""
        height, width = image.shape[:2]
        if self.left + self.right >= width or self.top + self.bottom >= height:
            return image
        return image[self.top : height - self.bottom, self.left : width - self.right]


def _dump_format(container: Any) -> str:
    """Return FFmpeg's format dump, PyAV's only access to stream side data. It is empty unless logging is on."""
    with capture_log():
        return str(container.dumps_format())
