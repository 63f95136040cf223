"""The dead leaves model: images of occluding shapes of all sizes.

Such images share many statistics of natural images (Lee, Mumford and Huang, 2001). Here each shape, or leaf, is
textured with a rotated, stretched and recolored region of a source image.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from lcdetect.training.data.augmentation import create_rotation_matrix

_LEAF_COUNT_RANGE = (2, 30)
_LEAF_RADIUS_RANGE = (6, 90)  # pixels
_TEXTURE_SCALE_RANGE = (0.45, 1.8)
_LOG_STRETCH_STD = 0.35
_AXIS_ALIGNED_PROBABILITY = 0.7  # Many edges in real scenes are vertical or horizontal.
_ORIGINAL_COLOR_PROBABILITY = 0.4
_LOW_CONTRAST_PROBABILITY = 0.3


def draw_dead_leaves(sources: Sequence[np.ndarray], image_size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw textured leaves, from largest to smallest, over a textured background.

    Parameters
    ----------
    sources : sequence of (H, W, 3) uint8 ndarray
        BGR images to take textures from.
    image_size : int
        Width and height of the result, in pixels.
    rng : numpy.random.Generator

    Returns
    -------
    (image_size, image_size, 3) uint8 ndarray
    """
    canvas = sample_texture(sources, (image_size, image_size), rng)
    generate_polygon = generate_quadrilateral if rng.random() < 0.5 else generate_blob_polygon
    leaf_count = int(np.exp(rng.uniform(*np.log(_LEAF_COUNT_RANGE))))
    radii = np.exp(rng.uniform(np.log(_LEAF_RADIUS_RANGE[0]), np.log(_LEAF_RADIUS_RANGE[1]), leaf_count))
    for radius in np.sort(radii)[::-1]:
        blend_polygon(
            canvas,
            generate_polygon(rng) * radius + rng.uniform(0, image_size, 2),
            lambda size: sample_texture(sources, size, rng),
        )
    return canvas


def sample_texture(sources: Sequence[np.ndarray], size: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Return a randomly warped and recolored region, of `size` (width, height), from one of the BGR `sources`."""
    source = sources[int(rng.integers(len(sources)))]
    angle = rng.integers(4) * np.pi / 2 if rng.random() < _AXIS_ALIGNED_PROBABILITY else rng.uniform(0, 2 * np.pi)
    steps = np.exp(rng.normal(0, _LOG_STRETCH_STD, 2) - rng.uniform(*np.log(_TEXTURE_SCALE_RANGE))).clip(max=2.5)
    linear = create_rotation_matrix(angle) * steps
    warp = np.column_stack([linear, rng.uniform(0.2, 0.8, 2) * source.shape[1::-1] - linear @ size / 2])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return _randomize_colors(cv2.warpAffine(source, warp, size, flags=flags, borderMode=cv2.BORDER_REFLECT), rng)


def blend_polygon(canvas: np.ndarray, corners: np.ndarray, create_fill: Callable[[Sequence[int]], np.ndarray]) -> None:
    """Fill an anti-aliased polygon with a texture.

    Parameters
    ----------
    canvas : (H, W, 3) uint8 ndarray
        Modified in place.
    corners : (N, 2) ndarray
        Vertices as (x, y) in pixels. They may lie outside `canvas`.
    create_fill : callable
        Takes the (width, height) of the polygon's clipped bounding box, and returns a texture of that size.
    """
    max_coordinates = np.subtract(canvas.shape[1::-1], 1)
    left, top = corners.min(axis=0).clip(0, max_coordinates).astype(int).tolist()
    right, bottom = (corners.max(axis=0).clip(0, max_coordinates).astype(int) + 1).tolist()
    region = canvas[top:bottom, left:right]
    mask = np.zeros(region.shape[:2], np.uint8)
    cv2.fillPoly(mask, [np.rint(corners - (left, top)).astype(np.int32)], 255, cv2.LINE_AA)
    alpha = mask.astype(np.float32) / 255
    region[:] = cv2.blendLinear(create_fill(mask.shape[::-1]), region, alpha, 1 - alpha)


def generate_blob_polygon(rng: np.random.Generator) -> np.ndarray:
    """Return the (32, 2) vertices of a unit circle that is perturbed by random harmonics, stretched and rotated."""
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    frequencies = np.arange(2, 7)[:, None]
    log_radii = (
        rng.normal(0, rng.uniform(0, 0.5), frequencies.shape)
        / frequencies
        * np.cos(frequencies * angles + rng.uniform(0, 7, frequencies.shape))
    ).sum(axis=0)
    vertices = np.exp(log_radii)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return vertices * np.exp(rng.normal(0, 0.3, 2)) @ create_rotation_matrix(rng.normal(0, 0.7))


def generate_quadrilateral(rng: np.random.Generator) -> np.ndarray:
    """Return the (4, 2) vertices of a sheared rectangle around the origin, like a door or a shelf in perspective."""
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * np.exp(rng.normal(-0.3, 0.7, 2))
    corners[:, 1] += corners[:, 0] * rng.normal(0, 0.15)
    return corners


def _randomize_colors(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the BGR `pixels` either unchanged or with a random contrast, hue, saturation and mean color."""
    if rng.random() < _ORIGINAL_COLOR_PROBABILITY:
        return pixels
    contrast = (
        rng.uniform(0.1, 0.5)
        if rng.random() < _LOW_CONTRAST_PROBABILITY
        else rng.uniform(0.6, 1.5) * rng.choice((1, 1, -1))
    )
    gray_matrix = np.full((3, 3), 1 / 3)
    chroma_matrix = np.eye(3) - gray_matrix
    color_matrix = contrast * gray_matrix + rng.uniform(0, 1.5) * chroma_matrix[rng.permutation(3)] * abs(contrast)
    tint = rng.normal(0.3, 1) * np.array([-1, 0, 1]) + rng.normal(0, 0.5, 3)
    mean = rng.uniform(30, 220) + rng.exponential(15) * tint
    return cv2.transform(pixels, np.column_stack([color_matrix, mean - color_matrix @ cv2.mean(pixels)[:3]]))
