"""Figures of features, as in figures 4 and 5 of the paper."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from lcdetect.core.errors import require
from lcdetect.haar.validation import to_feature_sequence
from lcdetect.model.stages import Feature

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_FEATURES = 256


def draw_features(features: Iterable[Feature], background: ArrayLike | None = None) -> "Figure":
    """Draw each feature in its own panel: white where its weight is positive, and black where it is negative.

    Parameters
    ----------
    features : sequence of Feature
        From 1 to 256 features, from `enumerate_features` or from a stage of any model.
    background : array of shape (height, width), optional
        A grayscale window to draw on, such as the mean positive. Its contrast is stretched.

    Returns
    -------
    matplotlib.figure.Figure
        Not registered with pyplot; save it with `savefig`.
    """
    from lcdetect.training.feature_figure import plot_features  # Matplotlib is slow to import.

    sequence = to_feature_sequence(features)
    require(1 <= len(sequence) <= _MAX_FEATURES, f"features must have 1 to {_MAX_FEATURES} items, not {len(sequence)}")
    width, height = sequence.patch_size
    image = None if background is None else np.asarray(background)
    if image is not None:
        require(image.shape == (height, width), f"background must have shape {(height, width)}, not {image.shape}")
    return plot_features(sequence, image)
