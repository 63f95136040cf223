"""Whether a folder's pictures are one camera's frames, or photos that have nothing to do with one another."""

from pathlib import Path

import cv2
import numpy as np

from lcdetect.core.errors import DataError
from lcdetect.io.images import read_image, read_image_size, to_gray
from lcdetect.jobs.sources import Pictures, Source

_GLIMPSE = (24, 18)
_OTHER_VIEW = 25  # grey levels
_PAIRS = 6


def glimpse_of(picture: np.ndarray) -> np.ndarray:
    return cv2.resize(to_gray(picture), _GLIMPSE, interpolation=cv2.INTER_AREA)


def is_another_view(glimpse: np.ndarray, other: np.ndarray) -> bool:
    return bool(cv2.absdiff(glimpse, other).mean() > _OTHER_VIEW)


def are_unrelated(source: Source, base: Path = Path()) -> bool:
    """Such photos have no scene and no pace. A few pairs of neighbours decide it."""
    if not isinstance(source, Pictures):
        return False
    paths = source.paths
    firsts = np.unique(np.linspace(0, len(paths) - 2, min(_PAIRS, len(paths) - 1)).astype(int)).tolist()
    return 3 * sum(_are_alike(base / paths[first], base / paths[first + 1]) for first in firsts) <= len(firsts)


def _are_alike(*paths: Path) -> bool:
    try:
        if len(set(map(read_image_size, paths))) > 1:
            return False
        return not is_another_view(*(glimpse_of(read_image(path)) for path in paths))
    except DataError:  # The picture's own turn reports it.
        return False
