"""L2-regularized linear models over a refiner's pixels, fitted with the Newton conjugate gradient method.

Unlike a forest, such a linear template cannot memorize a small set of objects.
"""

import numpy as np

from lcdetect.core.kernels import kernel
from lcdetect.engine.refiner.features import iter_feature_planes
from lcdetect.engine.refiner.planes import GLOBAL_MAGNITUDE, INTENSITY
from lcdetect.engine.simd import cast, load, load_scalar, splat, store
from lcdetect.model.refiner import RefinerConfig
from lcdetect.training.boosting.losses import HuberLoss, Loss

_LANE_COUNT = 16
# Each iteration changes the intercept by at most Huber's delta, and an elongated object's log aspect ratio is many
# times that.
_HUBER_BIAS_ITERATIONS = 12
_PIXEL_STANDARD_DEVIATION = 16  # approximate, in gray levels
# Planes that depend on the illumination overfit small datasets, so their gain is below the default of 1. For color
# planes, 1 was best on the held-out images of every object class tested.
_GAINS_BY_PLANE = {INTENSITY: 0.4, GLOBAL_MAGNITUDE: 0.5}


def compute_pixel_gains(config: RefinerConfig) -> np.ndarray:
    """Return the scale factor of each pixel of `config` in a linear model, with shape (config.feature_count,).

    A lower gain regularizes the pixel's weight more strongly. The zero and size features have gain 0.
    """
    gains = np.zeros(config.feature_count)
    for plane in iter_feature_planes(config):
        gains[plane.first_feature :][: plane.columns * plane.rows] = (
            _GAINS_BY_PLANE.get(plane.plane_index, 1) / _PIXEL_STANDARD_DEVIATION
        )
    return gains


@kernel
def compute_weighted_sums(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute ``weights @ table``.

    Parameters
    ----------
    table : uint8 ndarray of shape (pixels, stride)
        `stride` must be a multiple of 16.
    weights : float32 ndarray of shape (pixels,)

    Returns
    -------
    float32 ndarray of shape (stride,)
    """
    pixel_count, stride = table.shape
    sums = np.zeros(stride, np.float32)
    for pixel in range(pixel_count):
        weight = load_scalar(weights, pixel)
        for sample in range(0, stride, _LANE_COUNT):
            values = cast(cast(load(table, pixel * stride + sample, _LANE_COUNT), np.int32), np.float32)
            store(sums, sample, load(sums, sample, _LANE_COUNT) + values * weight)
    return sums


@kernel
def compute_pixel_totals(table: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Compute ``table @ factors``, as partial sums per SIMD lane.

    Parameters
    ----------
    table : uint8 ndarray of shape (pixels, stride)
        `stride` must be a multiple of 16.
    factors : float32 ndarray of shape (stride,)

    Returns
    -------
    float32 ndarray of shape (pixels, 16)
        Its row sums are the product.
    """
    pixel_count, stride = table.shape
    partial_sums = np.empty((pixel_count, _LANE_COUNT), np.float32)
    for pixel in range(pixel_count):
        total = splat(np.float32(0), _LANE_COUNT)
        for sample in range(0, stride, _LANE_COUNT):
            values = cast(cast(load(table, pixel * stride + sample, _LANE_COUNT), np.int32), np.float32)
            total += values * load(factors, sample, _LANE_COUNT)
        store(partial_sums, pixel * _LANE_COUNT, total)
    return partial_sums


class _DesignMatrix:
    """The implicit matrix X of shape (samples, pixels), with ``X[s, p] = (table[p, s] - means[p]) * gains[p]``.

    Column 0 is instead the constant 1, so weight 0 is the intercept.
    """

    def __init__(self, table: np.ndarray, sample_count: int, gains: np.ndarray) -> None:
        self._gains = gains
        self._table = table
        self._sample_count = sample_count
        self.means = self._multiply_table(np.full(sample_count, 1 / sample_count))

    def _multiply_table(self, factors: np.ndarray) -> np.ndarray:
        """Return ``table @ factors``, with shape (pixels,), for `factors` of shape (samples,)."""
        padded = np.zeros(self._table.shape[1], np.float32)
        padded[: self._sample_count] = factors
        return compute_pixel_totals(self._table, padded).sum(axis=1, dtype=np.float64)

    def multiply(self, weights: np.ndarray) -> np.ndarray:
        """Return ``X @ weights``, with shape (samples,)."""
        scaled_weights = weights * self._gains
        uncentered = compute_weighted_sums(self._table, scaled_weights.astype(np.float32))[: self._sample_count]
        return uncentered - (scaled_weights * self.means).sum() + weights[0]

    def multiply_transposed(self, factors: np.ndarray) -> np.ndarray:
        """Return ``X.T @ factors``, with shape (pixels,)."""
        totals = (self._multiply_table(factors) - self.means * factors.sum()) * self._gains
        totals[0] = factors.sum()
        return totals


def fit_linear_template(
    table: np.ndarray,
    sample_count: int,
    gains: np.ndarray,
    loss: Loss,
    l2_penalty: float,
    iteration_counts: tuple[int, int],
) -> tuple[np.ndarray, float]:
    """Minimize ``loss(X @ w) + l2_penalty * sum(w**2) / 2``, where X holds the centered and scaled pixels.

    Each Newton step solves ``(X.T @ diag(h) @ X + l2_penalty * I) @ step = X.T @ g - l2_penalty * w`` approximately by
    conjugate gradients, without forming the matrix. The intercept is practically unpenalized.

    Parameters
    ----------
    table : uint8 ndarray of shape (pixels, >= sample_count)
    sample_count : int
    gains : ndarray of shape (pixels,)
        From `compute_pixel_gains`.
    loss : Loss
        Supplies the negative gradients g and the hessians h.
    l2_penalty : float
    iteration_counts : tuple of int
        The number of Newton steps, and of conjugate gradient iterations in each.

    Returns
    -------
    weights : ndarray of shape (pixels,)
    bias : float
        The prediction on raw pixels is ``weights @ table + bias``.
    """
    matrix = _DesignMatrix(table, sample_count, gains)
    penalties = np.full(len(table), l2_penalty)
    penalties[0] = 1e-3
    weights = np.zeros(len(table))
    for _ in range(_HUBER_BIAS_ITERATIONS if isinstance(loss, HuberLoss) else 0):
        gradient, hessian = loss.compute_derivatives(np.full(sample_count, weights[0])).sum(axis=0)
        weights[0] += gradient / hessian
    for _ in range(iteration_counts[0]):
        gradients, hessians = loss.compute_derivatives(matrix.multiply(weights)).T
        residual = matrix.multiply_transposed(gradients) - penalties * weights
        direction = residual.copy()
        for _ in range(iteration_counts[1]):
            squared_norm = (residual**2).sum()
            if squared_norm < 1e-12:
                break
            hessian_product = matrix.multiply_transposed(hessians * matrix.multiply(direction)) + penalties * direction
            step_size = squared_norm / (direction * hessian_product).sum()
            weights += step_size * direction
            residual -= step_size * hessian_product
            direction = residual + (residual**2).sum() / squared_norm * direction
    return weights * gains, float(weights[0] - (weights * gains * matrix.means).sum())
