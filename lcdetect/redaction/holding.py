"""Following a head by its pixels, where the detector has lost it. Whoever stands still scores least."""

from dataclasses import dataclass

import cv2
import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.io.images import to_gray
from lcdetect.tracking.patch_origin import PatchOrigin

_SIDE = 12  # pixels of a face in a template
_TEMPLATE = 20  # It holds the head's outline too.
_REACH = 4  # from one frame to the next
_LEAST_CORRELATION = 0.75
_LEAST_CONTRAST = 3.0  # grey levels; a flatter patch would match any wall
_MOST_CONTRAST_CHANGE = 1.6


@dataclass(eq=False)
class Template:
    """It is never updated from its own matches, so it cannot drift onto the background."""

    box: np.ndarray
    pixels: np.ndarray
    origin: PatchOrigin | None = None  # of `pixels`; set by a job that can read the frame again

    @classmethod
    def of(cls, picture: np.ndarray, box: np.ndarray) -> "Template":
        return cls(box, _patch(picture, box, _TEMPLATE))

    def follow(self, picture: np.ndarray) -> bool:
        """Whether the head is still at or near its box, which then moves there."""
        around = _patch(picture, self.box, _TEMPLATE + 2 * _REACH)
        _, best, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(around, self.pixels, cv2.TM_CCOEFF_NORMED))
        least, most = sorted([self.pixels.std(), around[y : y + _TEMPLATE, x : x + _TEMPLATE].std()])
        if best < _LEAST_CORRELATION or least < _LEAST_CONTRAST or most > _MOST_CONTRAST_CHANGE * least:
            return False
        self.box = self.box + np.array([x - _REACH, y - _REACH, 0, 0]) * compute_box_sizes(self.box[None])[0] / _SIDE
        return True


def _patch(picture: np.ndarray, box: np.ndarray, size: int) -> np.ndarray:
    """Grey and square, around the box. Past the picture's edge, that repeats."""
    fineness = 3  # samples a pixel, against aliasing
    step = compute_box_sizes(box[None])[0] / (_SIDE * fineness)
    x, y = compute_centers(box[None])[0] - step * (size * fineness - 1) / 2 - 0.5
    warp = np.array([[step, 0, x], [0, step, y]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    fine = cv2.warpAffine(picture, warp, (size * fineness,) * 2, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(to_gray(fine), (size, size), interpolation=cv2.INTER_AREA)
