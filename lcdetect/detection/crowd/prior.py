"""The face co-occurrence prior (Geng and others, 2021). docs/crowds.md explains what the paper leaves open."""

from typing import Annotated

import msgspec
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.special import expit

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.core.validation import Record, limit_range
from lcdetect.detection.suppression import SUPPRESSION_RULES, suppress_boxes

_KNEE_SCORE = 0.9  # Scores up to this are not compressed, so that thresholds keep their meaning.
_MAX_BOOSTED_SCORE = 2.0
_BLOCKS_PER_BOX = 4  # Blocks overlap by half along each axis.
_NonNegative = Annotated[float, limit_range(0, 1e9)]
_BlockSizes = Annotated[tuple[Annotated[float, limit_range(1, 1e6)], ...], msgspec.Meta(min_length=1)]


class CooccurrenceConfig(Record, frozen=True):
    """Parameters of the co-occurrence prior. A block is a square image region in which box sizes are compared.

    Attributes
    ----------
    score_limit : float
        Minimum score of a confident box.
    gamma : float
        A box is boosted if its size is within this fraction of the mean size of a block's confident boxes.
    by_area : bool
        Apply `gamma` to areas, as the paper does. A tolerance of 10% in area is below the noise in box sizes.
    blocks : tuple of float
        Block sizes, in multiples of the image's median confident box size.
    min_total_count : float
        No block is dense unless the entire map sums to at least this.
    min_block_count : float
        A dense block also needs this count in a block of the largest size around its center.
    gain : float
        Factor inside the sigmoid of equation 5, which sets the density's units.
    """

    score_limit: Annotated[float, limit_range(0, 1)] = 0.5
    gamma: _NonNegative = 0.1
    by_area: bool = False
    blocks: _BlockSizes = (2, 3, 4, 6, 8, 12, 16, 32)
    min_total_count: _NonNegative = 15.0
    min_block_count: _NonNegative = 1.5
    gain: _NonNegative = 100_000.0


class _DensityIntegral:
    """The summed-area table of a density map, queried in image pixels with bilinear interpolation."""

    def __init__(self, density: np.ndarray, image_size: tuple[int, ...]) -> None:
        self._integral = np.pad(density.cumsum(axis=0, dtype=np.float64).cumsum(axis=1), ((1, 0), (1, 0)))
        self._scale = np.divide(density.shape[::-1], image_size)
        self.total = self._integral[-1, -1]

    def sum_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return the (N,) integrals of the density over the (N, 4) `boxes`, as (x, y, w, h) in image pixels."""
        left, top = (boxes[:, :2] * self._scale).T
        right, bottom = ((boxes[:, :2] + boxes[:, 2:]) * self._scale).T
        corners = np.array([[top, top, bottom, bottom], [left, right, left, right]])
        sums = map_coordinates(self._integral, corners, order=1, mode="nearest")
        return sums[0] - sums[1] - sums[2] + sums[3]

    def sum_squares(self, centers: np.ndarray, size: float) -> np.ndarray:
        """Return the (N,) integrals over squares of width `size` around the (N, 2) `centers`."""
        return self.sum_boxes(np.hstack([centers - size / 2, np.full(centers.shape, size)]))


def apply_cooccurrence_prior(
    boxes: np.ndarray, scores: np.ndarray, density: np.ndarray, image_size: tuple[int, ...], config: CooccurrenceConfig
) -> np.ndarray:
    """Multiply each score by 1 + the greatest boost of any block that contains its box (equation 5).

    Parameters
    ----------
    boxes : ndarray of shape (N, 4)
        x, y, w, h in image pixels.
    scores : ndarray of shape (N,)
        In 0..1.
    density : ndarray of shape (rows, columns)
        Stretched over the image.
    image_size : (width, height)
    config : CooccurrenceConfig

    Returns
    -------
    ndarray of shape (N,), float64
        The new scores, compressed monotonically into 0..1.
    """
    confident = np.flatnonzero(scores >= config.score_limit)
    # NMS makes each face count once.
    distinct, _ = suppress_boxes(boxes[confident], scores[confident], SUPPRESSION_RULES["nms"])
    integral = _DensityIntegral(density, image_size)
    boosts = np.zeros(len(boxes))
    if len(distinct) and integral.total >= config.min_total_count:
        for block_factor in config.blocks:
            boosts = np.maximum(boosts, _compute_boosts(boxes, confident[distinct], integral, block_factor, config))
    boosted_scores = scores * (1 + boosts)
    compressed_scores = _KNEE_SCORE + (boosted_scores - _KNEE_SCORE) * (1 - _KNEE_SCORE) / (
        _MAX_BOOSTED_SCORE - _KNEE_SCORE
    )
    return np.where(boosted_scores <= _KNEE_SCORE, boosted_scores, np.minimum(compressed_scores, 1))


def _compute_boosts(
    boxes: np.ndarray,
    confident: np.ndarray,
    integral: _DensityIntegral,
    block_factor: float,
    config: CooccurrenceConfig,
) -> np.ndarray:
    """Compute the (N,) boosts in 0..1 of the (N, 4) `boxes` for one block size.

    `confident` holds the indices of the confident boxes. A block is a square of `block_factor` times their median size.
    A box's boost is 0 unless it lies in a dense block whose confident boxes have a similar mean size.
    """
    box_sizes = compute_box_sizes(boxes)
    median_size = float(np.median(box_sizes[confident]))
    block_size = block_factor * median_size
    block_centers, blocks = _assign_blocks(compute_centers(boxes), block_size)
    is_dense = integral.sum_squares(block_centers, max(config.blocks) * median_size) >= config.min_block_count

    memberships = blocks[confident].ravel()
    member_counts = np.bincount(memberships, minlength=len(block_centers))
    power = 2 if config.by_area else 1
    magnitudes = box_sizes**power
    magnitude_sums = np.bincount(memberships, magnitudes[confident].repeat(_BLOCKS_PER_BOX), len(block_centers))
    mean_magnitudes = magnitude_sums / np.maximum(member_counts, 1)
    is_similar = abs(magnitudes[:, None] - mean_magnitudes[blocks]) <= config.gamma * mean_magnitudes[blocks]
    mean_sizes = mean_magnitudes ** (1 / power)

    face_area_fractions = integral.sum_squares(block_centers, block_size) * (mean_sizes / block_size) ** 2
    boosts = expit(config.gain * integral.sum_boxes(boxes)[:, None] * face_area_fractions[blocks])
    return np.where(is_dense[blocks] & is_similar, boosts, 0).max(axis=1)


def _assign_blocks(points: np.ndarray, block_size: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the (B, 2) centers of the blocks that contain any of `points`, and each point's (N, 4) block indices.

    `points` is (N, 2) as x, y. Blocks are squares of `block_size` pixels that overlap by half, so four contain each
    point.
    """
    cells = np.floor(points / (block_size / 2))[:, None] + [(0, 0), (0, 1), (1, 0), (1, 1)]
    # np.unique is much faster on complex keys than on rows.
    keys, blocks = np.unique(cells[..., 0] + 1j * cells[..., 1], return_inverse=True)
    return np.column_stack([keys.real, keys.imag]) * block_size / 2, blocks.reshape(-1, _BLOCKS_PER_BOX)
