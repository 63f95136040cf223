"""Gradient magnitude and six soft orientation bins, as in HOG, scaled so that a 2x2 cell's sum fits int16.

Stored models depend on every constant here.
"""

from typing import Any

import numpy as np

from lcdetect.core.kernels import inline_kernel
from lcdetect.engine.simd import absolute, maximum, view

_FIXED_POINT_ONE = 64
_COS_30 = 55  # in units of 1 / _FIXED_POINT_ONE
_SIN_30 = 32


@inline_kernel
def _subtract_saturating(projection: Any, cutoff: Any) -> Any:
    """Return max(projection - cutoff, 0) for non-negative int16 vectors. As unsigned, this is one instruction."""
    return view(maximum(view(projection, np.uint16), view(cutoff, np.uint16)) - view(cutoff, np.uint16), np.int16)


@inline_kernel
def compute_orientation_bins(dx: Any, dy: Any) -> Any:
    """Compute a gradient's magnitude and its response in six unsigned orientation bins.

    Parameters
    ----------
    dx, dy : vector of int16
        Central differences in gray levels.

    Returns
    -------
    tuple of 7 vectors of int16
        The magnitude, then the bins at 0, 30, ..., 150 degrees, in 1/16 gray levels. The magnitude is approximated
        by the largest of the six projections.
    """
    projection_0 = absolute(dx * _FIXED_POINT_ONE)
    projection_30 = absolute(dx * _COS_30 + dy * _SIN_30)
    projection_60 = absolute(dx * _SIN_30 + dy * _COS_30)
    projection_90 = absolute(dy * _FIXED_POINT_ONE)
    projection_120 = absolute(dx * _SIN_30 - dy * _COS_30)
    projection_150 = absolute(dx * _COS_30 - dy * _SIN_30)
    magnitude = maximum(
        maximum(maximum(projection_0, projection_30), maximum(projection_60, projection_90)),
        maximum(projection_120, projection_150),
    )
    cutoff = magnitude - (magnitude >> 2)  # A bin's response falls to zero at acos(3/4) = 41 degrees from its center.
    return (
        magnitude >> 2,
        _subtract_saturating(projection_0, cutoff),
        _subtract_saturating(projection_30, cutoff),
        _subtract_saturating(projection_60, cutoff),
        _subtract_saturating(projection_90, cutoff),
        _subtract_saturating(projection_120, cutoff),
        _subtract_saturating(projection_150, cutoff),
    )


@inline_kernel
def add_orientation_bins(first: Any, second: Any) -> Any:
    """Add two results of `compute_orientation_bins`, tuples of 7 int16 vectors, element by element."""
    return (
        first[0] + second[0],
        first[1] + second[1],
        first[2] + second[2],
        first[3] + second[3],
        first[4] + second[4],
        first[5] + second[5],
        first[6] + second[6],
    )
