"""Remove labeled objects from an image by patch copying or tile shuffling, so that it can serve as background."""

import cv2
import numpy as np

from lcdetect.core.boxes import clip_boxes, compute_intersection_matrix
from lcdetect.io.images import rescale_image
from lcdetect.training.data.training_image import TrainingImage

_TILES_PER_AXIS = 3
_MIN_SHUFFLED_AREA_FRACTION = 0.08  # of the image. A smaller object would still be recognizable after shuffling.
_CANDIDATE_PATCH_COUNT = 30
_MAX_SHORT_EDGE_PIXELS = 400


def remove_objects(image: TrainingImage, rng: np.random.Generator) -> np.ndarray:
    """Overwrite every labeled box of `image`, including the ignored ones.

    A large box has its tiles shuffled. A small one is replaced by the random patch that overlaps the labels least,
    which is itself shuffled if it overlaps any.

    Returns
    -------
    (H, W) or (H, W, 3) uint8 ndarray
        A copy of the pixels, downscaled to a shorter edge of at most 400 pixels.
    """
    original = image.read_pixels(color=True)
    pixels = original.copy()
    size = pixels.shape[1::-1]
    boxes = clip_boxes(image.boxes, size).round().astype(int)
    for x, y, w, h in boxes.tolist():
        region = pixels[y : y + h, x : x + w]
        h, w = region.shape[:2]
        corners = rng.integers(np.subtract(size, (w, h)) + 1, size=(_CANDIDATE_PATCH_COUNT, 2))
        candidates = np.hstack([corners, [(w, h)] * _CANDIDATE_PATCH_COUNT])
        overlap_areas = compute_intersection_matrix(candidates, boxes).sum(axis=1)
        left, top, _, _ = candidates[overlap_areas.argmin()]
        if w * h >= _MIN_SHUFFLED_AREA_FRACTION * size[0] * size[1]:
            region[:] = shuffle_tiles(region, rng)
        else:
            patch = original[top : top + h, left : left + w]
            region[:] = shuffle_tiles(patch, rng) if overlap_areas.min() else patch
    return rescale_image(pixels, min(1, _MAX_SHORT_EDGE_PIXELS / min(size)))


def shuffle_tiles(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a copy of `pixels` with its 3x3 tiles permuted, and each rotated by a random multiple of 90 degrees."""
    height, width = (length // _TILES_PER_AXIS for length in pixels.shape[:2])
    result = pixels.copy()
    slices = [
        np.s_[row * height :, column * width :] for row in range(_TILES_PER_AXIS) for column in range(_TILES_PER_AXIS)
    ]
    for target, source_index in zip(slices, rng.permutation(len(slices)), strict=True) if width and height else ():
        tile = np.rot90(pixels[slices[source_index]][:height, :width], int(rng.integers(4)))
        result[target][:height, :width] = cv2.resize(np.ascontiguousarray(tile), (width, height))
    return result
