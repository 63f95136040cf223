"""Text summaries of a model's structure, and a contact sheet of its training samples."""

import numpy as np

from lcdetect.io.drawing import create_contact_sheet, upscale_image
from lcdetect.model.model import Model
from lcdetect.model.refiner import RefinerModel
from lcdetect.training.data.layout import SampleLayout

_MAX_SHEET_SAMPLES = 294
_SAMPLE_TILE_HEIGHT_PIXELS = 60
# Key in a stage record -> (column header, format string).
_STAGE_COLUMNS = {
    "negatives": ("negatives", "{:d}"),
    "hit_rate": ("hit rate", "{:.4f}"),
    "false_alarm_rate": ("false alarms", "{:.3f}"),
    "acceptance": ("acceptance", "{:.1e}"),
    "held_out_hit_rate": ("held-out hits", "{:.3f}"),
}


def format_model_summary(model: Model) -> list[str]:
    """Return the ``name value`` lines that `lcdetect inspect` prints for `model`, omitting empty values."""
    cascade = model.cascade
    box_fractions = ", ".join(f"{fraction:g}" for fraction in model.face)
    classes = model.objects.classes if model.objects else ()
    properties = {
        "finds": model.subject.name,
        "window": "{}x{}".format(*model.window_size) + (f", margin {model.margin}" if any(model.margin) else ""),
        model.subject.object_name: f"x, y, w, h = {box_fractions} of the window; smallest {model.smallest_face:.3g} px",
        "classes": "; ".join(
            f"{object_class.name or 'object'}, {object_class.min_size:.0f} to {object_class.max_size:.0f} px"
            for object_class in classes
        ),
        "cascade": f"{cascade.stage_count} stages, {len(cascade.tree_sizes)} trees, {len(cascade.kinds)} "
        f"{cascade.family.display_name}; {'classic' if cascade.is_classic else 'soft cascade'}",
        "refiners": "; ".join(map(_format_refiner_summary, model.second_look.refiners)) if model.second_look else "",
        "threshold": f"{model.calibration.threshold:g}",
        "settings": ", ".join(f"{name}={value}" for name, value in model.settings.items()),
    }
    properties |= {name: model.history.get(name, "") for name in ("data", "stopped", "adapted")}
    return [f"{name:9} {value}" for name, value in properties.items() if value]


def _format_refiner_summary(refiner: RefinerModel) -> str:
    crop_sizes = " and ".join(f"{2 * crop.columns}x{2 * crop.rows}" for crop in refiner.config.crops)
    box_tree_count = sum(len(forest.leaves) for forest in refiner.box_regressors)
    score_tree_count = sum(len(forest.leaves) for forest in refiner.score_forests)
    return (
        f"{'a linear model, ' if refiner.linear_model else ''}{score_tree_count} scoring trees and "
        f"{box_tree_count} box regression trees, on crops of {crop_sizes}"
    )


def format_stage_table(model: Model) -> list[list[str]]:
    """Return a header row and one row per stage, with the training metrics if the history of `model` has them."""
    cascade = model.cascade
    records = model.history.get("stages")
    rows = [["stage", "trees", "threshold"]]
    for stage, (tree_count, threshold) in enumerate(zip(cascade.stage_sizes, cascade.stage_thresholds, strict=True)):
        rows.append([str(stage), str(tree_count), f"{threshold:.3f}"])
    if isinstance(records, list) and len(records) == cascade.stage_count:
        for key, (header, format_string) in _STAGE_COLUMNS.items():
            values = [record.get(key) if isinstance(record, dict) else None for record in records]
            if all(type(value) is (int if key == "negatives" else float) for value in values):
                for row, cell in zip(rows, [header, *map(format_string.format, values)], strict=True):
                    row.append(cell)
    return rows


def draw_sample_sheet(samples: np.ndarray, layout: SampleLayout) -> np.ndarray:
    """Draw a contact sheet of the windows of up to `_MAX_SHEET_SAMPLES` evenly spaced samples.

    Parameters
    ----------
    samples : (N, height, width) ndarray of uint8
        Training samples.
    layout : SampleLayout
        Position and size of the window within a sample.

    Returns
    -------
    ndarray of uint8
        The contact sheet.
    """
    x, y = layout.window_origin
    width, height = layout.window_size
    zoom = max(1, _SAMPLE_TILE_HEIGHT_PIXELS // height)
    selected = samples[np.linspace(0, len(samples) - 1, min(len(samples), _MAX_SHEET_SAMPLES)).astype(int)]
    return create_contact_sheet([upscale_image(sample[y : y + height, x : x + width], zoom) for sample in selected])
