"""Enumeration and evaluation of Haar-like features."""

from collections.abc import Iterable
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from lcdetect.core.errors import UsageError, require
from lcdetect.core.threads import map_threaded, resolve_thread_count
from lcdetect.haar.validation import to_feature_sequence, validate_pixels
from lcdetect.model.cascade import MAX_PATCH_SIZE, MIN_PATCH_SIZE
from lcdetect.model.families import HAAR, is_inside_patch
from lcdetect.model.stages import Feature, FeatureSequence
from lcdetect.training.features.haar_pool import PROTOTYPES_BY_POOL, FeaturePool
from lcdetect.training.features.integral_images import evaluate_haar_features, pack_integral_images

_POOLS = [name for name, prototypes in PROTOTYPES_BY_POOL.items() if prototypes[0].feature_type in HAAR.feature_types]


def enumerate_features(size: tuple[int, int], pool: str = "extended") -> FeatureSequence:
    """List every position and scale of a pool's prototypes in a window.

    Parameters
    ----------
    size : (width, height)
        Of the window, from 3 to 256 pixels.
    pool : {"extended", "basic", "core", "all"}
        Lienhart and Maydt's 14 prototypes, or one of OpenCV's three modes. "basic" is Viola and Jones's set.

    Returns
    -------
    FeatureSequence
        Ordered by prototype, cell width, cell height, y and x. Elements are computed on access.

    Examples
    --------
    >>> len(enumerate_features((24, 24), pool="basic"))
    162336
    """
    if pool not in _POOLS:
        raise UsageError(f"pool must be one of {', '.join(_POOLS)}, not {pool!r}")
    if np.shape(size) != (2,) or not all(length in range(MIN_PATCH_SIZE, MAX_PATCH_SIZE + 1) for length in size):
        raise UsageError(f"size must be (width, height), each from {MIN_PATCH_SIZE} to {MAX_PATCH_SIZE}, not {size!r}")
    feature_pool = FeaturePool(pool, (int(size[0]), int(size[1])))
    return FeatureSequence(feature_pool.get_model_features, range(len(feature_pool)), feature_pool.size)


def evaluate_features(
    windows: ArrayLike, features: Iterable[Feature], *, normalize: bool = True, threads: int | None = None
) -> np.ndarray:
    """Compute Haar-like features of many windows.

    Parameters
    ----------
    windows : uint8 array of shape (window_count, height, width)
    features : sequence of Feature
        From `enumerate_features`, or from a stage of a Haar model.
    normalize : bool
        Divide as the detector does, by the area times the standard deviation of the window without its 1-pixel
        border. The values are 0 where that region is constant. If False, return the weighted sums of pixels.
    threads : int, optional
        By default one per core. It never changes the result.

    Returns
    -------
    float32 ndarray of shape (window_count, feature_count)
        In column-major order.
    """
    pixels = validate_pixels("windows", windows, ("window_count", "height", "width"))
    sequence = to_feature_sequence(features)
    width, height = sequence.patch_size
    require(
        pixels.shape[1:] == (height, width),
        f"windows must have shape (window_count, {height}, {width}) for these features, not {pixels.shape}",
    )
    threads = resolve_thread_count(threads)
    packs = pack_integral_images(np.require(pixels, requirements=["C", "W"]), has_tilted=True, threads=threads)
    packs.gains[:] = np.where(np.isfinite(packs.gains), packs.gains, 0) if normalize else 1
    values = np.empty((len(sequence), len(pixels)), np.float32)

    def evaluate_batch(task: tuple[int, FeatureSequence]) -> None:
        start, batch = task
        rows = batch.to_rows()
        require(
            np.isin(rows.kinds, HAAR.feature_types).all(), "features must be Haar features, not LBP or channel ones"
        )
        require(is_inside_patch(rows, (width, height)).all(), f"a feature lies outside the {width}x{height} window")
        values[start : start + len(batch)] = evaluate_haar_features(packs, rows)[:, : len(pixels)]

    batches = sequence.split_into_batches()
    map_threaded(evaluate_batch, zip(accumulate(map(len, batches), initial=0), batches, strict=False), threads)
    return values.T
