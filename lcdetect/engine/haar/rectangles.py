"""List the rectangles that a scan sums, and split them to fit 16-bit integral images, which halve memory traffic."""

from typing import NamedTuple

import numpy as np

from lcdetect.engine.haar.features import RECT_CORNER_COUNT
from lcdetect.engine.haar.integral import CornerIndices, compute_corner_indices
from lcdetect.model.families import Features, FeatureType

_MAX_16_BIT_AREA_PIXELS = 0xFFFF // 255
_MAX_EXACT_FLOAT32_INTEGER = 1 << 24
_MAX_MEAN_STRIPS_PER_RECT = 1.3
_INNER_WEIGHTS = (2, 3, 9)  # of edge, line and center-surround features


class Rectangles(NamedTuple):
    """The rectangles of all nodes of a cascade, in node order."""

    corners: CornerIndices  # (rects, 4) for Haar features, (nodes, 16) for LBP
    node_starts: np.ndarray  # (nodes + 1,) int64: each node's first Haar rectangle
    weights: np.ndarray  # (rects,) float32; empty for LBP
    inner_weights: np.ndarray  # (nodes,) int16 for `compute_narrow_haar_value`, or 0 where that does not apply
    fits_16_bits: bool  # whether every rectangle's pixel sum fits uint16


def build_rectangles(features: Features) -> Rectangles:
    """List the rectangles of Haar or LBP `features`.

    Haar rectangles whose sum can exceed 16 bits are split into strips, provided that this adds few rectangles and
    leaves every feature value bit-identical.
    """
    if features.kinds[0] == FeatureType.LBP:
        fits_16_bits = bool(features.rects[:, 0, 2:].prod(axis=1).max() <= _MAX_16_BIT_AREA_PIXELS)
        return Rectangles(
            compute_corner_indices(features),
            np.zeros(1, np.int64),
            np.zeros(0, np.float32),
            np.zeros(0, np.int16),
            fits_16_bits,
        )
    nodes, slots = np.nonzero((features.weights != 0) | (np.arange(3) < 2))
    types, rects, weights = features.kinds[nodes], features.rects[nodes, slots], features.weights[nodes, slots]
    is_tilted = types == FeatureType.TILTED
    widths = rects[:, 2]
    column_areas = np.maximum(rects[:, 3] * (1 + is_tilted), 1)
    strip_widths = np.maximum(_MAX_16_BIT_AREA_PIXELS // column_areas, 1)
    strip_counts = np.maximum(-(-widths // strip_widths), 1)
    max_values = np.bincount(nodes, 255 * abs(weights.astype(float)) * widths * column_areas)
    is_exact = strip_counts.max() == 1 or (
        (weights == weights.round()).all() and max_values.max() < _MAX_EXACT_FLOAT32_INTEGER
    )
    fits_16_bits = bool(
        is_exact and column_areas.max() <= _MAX_16_BIT_AREA_PIXELS and strip_counts.mean() <= _MAX_MEAN_STRIPS_PER_RECT
    )
    if fits_16_bits:
        parents = np.arange(len(nodes)).repeat(strip_counts)  # the index of each strip's rectangle
        shifts = (np.arange(len(parents)) - (strip_counts.cumsum() - strip_counts)[parents]) * strip_widths[parents]
        nodes, types, rects, weights = nodes[parents], types[parents], rects[parents], weights[parents]
        rects[:, 0] += shifts
        rects[:, 1] += shifts * is_tilted[parents]
        rects[:, 2] = np.minimum(strip_widths[parents], widths[parents] - shifts)
    # A feature has three rectangles, so pass each rectangle three times and keep the first four corners.
    corners = compute_corner_indices(Features(types, rects[:, None].repeat(3, axis=1), weights, weights))
    node_starts = np.searchsorted(nodes, np.arange(len(features.kinds) + 1))
    return Rectangles(
        CornerIndices(*(indices[:, :RECT_CORNER_COUNT] for indices in corners)),
        node_starts,
        weights,
        _find_inner_weights(features),
        fits_16_bits,
    )


def _find_inner_weights(features: Features) -> np.ndarray:
    """Return the weight of each feature's second rectangle as int16, or 0 if its value may not fit int16.

    It fits if the first rectangle has weight -1 and contains the second, there is no third, and neither the positive
    nor the negative pixels can add up to 2**15.
    """
    x, y, w, h = np.moveaxis(features.rects[:, :2].astype(np.int64), -1, 0)
    is_tilted = (features.kinds == FeatureType.TILTED)[:, None]
    # A tilted rectangle is upright in the coordinates (y + x, y - x), where its size doubles.
    starts = np.where(is_tilted, (y + x, y - x), (x, y))
    ends = starts + (1 + is_tilted) * np.stack([w, h])
    is_nested = ((starts[..., 0] <= starts[..., 1]) & (ends[..., 1] <= ends[..., 0])).all(axis=0)
    outer_areas, inner_areas = ((1 + is_tilted) * w * h).T
    outer_weights, inner_weights, third_weights = features.weights.T
    is_integer = (outer_weights == -1) & (third_weights == 0) & np.isin(inner_weights, _INNER_WEIGHTS)
    max_values = 255 * np.maximum((inner_weights - 1) * inner_areas, outer_areas - inner_areas)
    is_narrow = is_nested & is_integer & (max_values < 2**15) & (outer_areas <= _MAX_16_BIT_AREA_PIXELS)
    return np.where(is_narrow, inner_weights, 0).astype(np.int16)
