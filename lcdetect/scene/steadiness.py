"""Whether the camera itself moves. Fine detail is compared block by block, which a change of light leaves alike."""

from collections.abc import Sequence

import cv2
import numpy as np

from lcdetect.scene.cells import halved

_BLOCK = 8  # halved cells
_LEAST_DETAIL = 6.0  # grey levels; a block with less shows only noise
_LEAST_BLOCKS = 0.05  # of all. With fewer that have detail, a move would change too little to matter.
_STEADIEST_SHARE = 0.25  # of those; the others may be passers-by
_LEAST_CORRELATION = 0.8
_MOST_SHARE = 0.6  # of foreground...
_MOST_BARE_SHARE = 0.25  # ...and where the background has no detail, which a fast pan may have smeared


def is_moving(usual: np.ndarray, lumas: Sequence[np.ndarray], share: float) -> bool:
    """From the luma of the background and of its samples, and their usual share of foreground."""
    background, *details = (cv2.Laplacian(halved(luma), cv2.CV_32F) for luma in (usual, *lumas[:: len(lumas) // 5]))
    if share > _MOST_SHARE:
        return True
    correlations = [own for detail in details if (own := _correlation(background, detail)) is not None]
    if 2 * len(correlations) < len(details):
        return share > _MOST_BARE_SHARE
    return bool(np.median(correlations) < _LEAST_CORRELATION)


def _correlation(before: np.ndarray, after: np.ndarray) -> float | None:
    size = [max(1, extent // _BLOCK) for extent in before.shape[::-1]]
    first, second, shared = (
        cv2.resize(product, size, interpolation=cv2.INTER_AREA) for product in (before**2, after**2, before * after)
    )
    has_detail = np.minimum(first, second) > _LEAST_DETAIL**2
    if has_detail.mean() < _LEAST_BLOCKS:
        return None
    return float(np.quantile(shared[has_detail] / np.sqrt(first * second)[has_detail], 1 - _STEADIEST_SHARE))
