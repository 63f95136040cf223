"""Density maps from boxes, with geometry-adaptive Gaussian kernels (Geng and others, 2021, equations 1 and 2)."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.special import ndtr

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.core.detection_fields import convert_boxes

DENSITY_CELL_PIXELS = 4  # image pixels per map cell, along each axis
_NEIGHBOR_COUNT = 3
_SIGMA_PER_DISTANCE = 0.3
_KERNEL_RADIUS_SIGMAS = 3


def compute_sigmas(boxes: np.ndarray) -> np.ndarray:
    """Compute the (N,) Gaussian sigmas, in pixels, of the (N, 4) `boxes`.

    A sigma is 0.3 times the mean distance to the 3 nearest boxes, clipped to between 1/4 and 1 times the box size,
    sqrt(w * h). A single box gets its size.
    """
    if len(boxes) < 2:
        return compute_box_sizes(boxes)
    centers, box_sizes = compute_centers(boxes), compute_box_sizes(boxes)
    distances = KDTree(centers).query(centers, min(_NEIGHBOR_COUNT + 1, len(boxes)))[0][:, 1:]
    return np.clip(_SIGMA_PER_DISTANCE * distances.mean(axis=1), box_sizes / 4, box_sizes)


def compute_map_shape(image_size: tuple[int, ...]) -> tuple[int, int]:
    """Compute the density map's (rows, columns) for an `image_size` of (width, height)."""
    return math.ceil(image_size[1] / DENSITY_CELL_PIXELS), math.ceil(image_size[0] / DENSITY_CELL_PIXELS)


def splat_gaussians(
    points: np.ndarray,
    sigmas: np.ndarray,
    weights: np.ndarray,
    image_size: tuple[int, ...],
    density_shape: tuple[int, int],
) -> np.ndarray:
    """Sum a Gaussian per point. Each is renormalized to its weight, even where the image border truncates it.

    Parameters
    ----------
    points : ndarray of shape (N, 2)
        x, y in image pixels.
    sigmas : ndarray of shape (N,)
        In image pixels.
    weights : ndarray of shape (N,)
        The sum of each point's Gaussian over the map.
    image_size : (width, height)
    density_shape : (rows, columns)

    Returns
    -------
    ndarray of shape `density_shape`, float64
    """
    density = np.zeros(density_shape)
    width, height = image_size
    for (x, y), sigma, weight in zip(np.clip(points, 0, image_size), sigmas, weights, strict=True):
        rows, row_masses = _integrate_gaussian(y, sigma, height, density_shape[0])
        columns, column_masses = _integrate_gaussian(x, sigma, width, density_shape[1])
        density[rows, columns] += weight * np.outer(row_masses, column_masses)
    return density


def _integrate_gaussian(position: float, sigma: float, length: int, cell_count: int) -> tuple[slice, np.ndarray]:
    """Return the slice of cells that a 1-D Gaussian covers, and its mass in each, normalized to a sum of 1.

    `position` and `sigma` are in pixels, on an axis of `length` pixels that is divided into `cell_count` cells.
    """
    center = position * cell_count / length
    sigma_cells = sigma * cell_count / length
    start = max(math.floor(center - _KERNEL_RADIUS_SIGMAS * sigma_cells), 0)
    stop = min(math.ceil(center + _KERNEL_RADIUS_SIGMAS * sigma_cells), cell_count)
    masses = np.diff(ndtr((np.arange(start, stop + 1) - center) / sigma_cells))
    return slice(start, stop), masses / masses.sum()


def density_from_boxes(boxes: ArrayLike, size: tuple[int, ...]) -> np.ndarray:
    """Build the ground-truth density map of labeled boxes.

    Parameters
    ----------
    boxes : array_like of shape (N, 4)
        x, y, w, h in image pixels.
    size : (width, height)
        Of the image.

    Returns
    -------
    ndarray of shape (ceil(height / 4), ceil(width / 4)), float64
        It sums to N.
    """
    faces = convert_boxes("boxes", boxes)
    return splat_gaussians(
        compute_centers(faces), compute_sigmas(faces), np.ones(len(faces)), size, compute_map_shape(size)
    )
