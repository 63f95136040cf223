"""Draw features over a window, as in figures 4 and 5 of the local-context paper."""

import io
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from PIL import Image

from lcdetect.core.files import PathLike
from lcdetect.core.outputs import Output
from lcdetect.evaluation.plots import render_figure
from lcdetect.io.images import to_image_array, write_image
from lcdetect.io.output_types import DRAWING
from lcdetect.model.families import get_feature_family
from lcdetect.model.model import Model
from lcdetect.model.stages import FeatureSequence

_MAX_DRAWN_FEATURES = 60
_COLUMN_COUNT = 7
_PANEL_WIDTH_INCHES = 1.4
_TITLE_HEIGHT_INCHES = 0.35
_OVERLAY_OPACITY = 0.75
_VECTOR_FORMATS = ("pdf", "svg")


def save_feature_figure(model: Model, path: PathLike, overwrite: bool = False) -> None:
    """Write the figure of `plot_first_stage`.

    Parameters
    ----------
    model : Model
    path : path
        Its suffix selects the format: .pdf, .svg, or that of a raster image.
    overwrite : bool
        Also replace a file that lcdetect did not write.
    """
    figure = plot_first_stage(model)
    file_format = Path(path).suffix.lower().removeprefix(".")
    if file_format in _VECTOR_FORMATS:
        Output(path, DRAWING, overwrite).write(render_figure(figure, file_format))
    else:
        write_image(path, to_image_array(Image.open(io.BytesIO(render_figure(figure))), color=True), overwrite)


def plot_first_stage(model: Model) -> Figure:
    """Plot the first stage's features, up to _MAX_DRAWN_FEATURES, over the mean of the model's prototypes."""
    mean_positive = None
    if model.prototypes is not None:
        (width, height), padding = model.cascade.size, model.cascade.family.padding
        mean_positive = model.prototypes.mean(axis=0)[padding : padding + height, padding : padding + width]
    return plot_features(model.stages[0].features[:_MAX_DRAWN_FEATURES], mean_positive)


def plot_features(features: FeatureSequence, background: np.ndarray | None) -> Figure:
    """Plot each feature in its own panel: white where its weight is positive, and black where it is negative.

    `background` is a grayscale window of shape (height, width), whose contrast is stretched, or None.
    """
    width, height = features.patch_size
    column_count = min(len(features), _COLUMN_COUNT)
    row_count = math.ceil(len(features) / column_count)
    panel_height = _PANEL_WIDTH_INCHES * height / width + _TITLE_HEIGHT_INCHES
    figure = Figure((column_count * _PANEL_WIDTH_INCHES, row_count * panel_height), layout="constrained")
    rows = features.to_rows()
    for index, feature in enumerate(features):
        axes = figure.add_subplot(row_count, column_count, index + 1, facecolor="0.6")
        if background is not None:
            axes.imshow(background, cmap="gray", extent=(0, width, height, 0))
        polygons = get_feature_family(feature.feature_type).get_polygons(rows, index)
        for polygon in polygons:
            color = "white" if polygon.weight > 0 else "black"
            axes.add_patch(
                Polygon(polygon.corners, color=color, alpha=1 if background is None else _OVERLAY_OPACITY, lw=0)
            )
        axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[], aspect="equal")
        channels = [int(polygon.channel) for polygon in polygons if polygon.channel is not None]
        axes.set_title(f"f{index + 1}: " + (f"channels {channels}" if channels else feature.prototype), fontsize=7)
    return figure
