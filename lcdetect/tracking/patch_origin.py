"""A reference to a patch of a frame, which a progress file stores in place of its pixels."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class PatchOrigin:
    """Where a patch was cut from its source.

    Attributes
    ----------
    step : int
        Index of the frame among those that the job reads from the source.
    box : ndarray of shape (4,)
        The x, y, width and height around which the patch was cut, in pixels.
    """

    step: int
    box: np.ndarray
