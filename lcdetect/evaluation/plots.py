"""Plot ROC and precision-recall curves with Matplotlib."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lcdetect.evaluation.bootstrap import bootstrap_recall
from lcdetect.evaluation.curves import Curve
from lcdetect.evaluation.scoring import DetectorResult

_MAX_CURVE_POINTS = 5000
_COMPACT_PANEL_INCHES = (3.8, 3.2)  # Without the legend. Text keeps its size on a 390 px screen.
_LEGEND_LINE_INCHES = 0.22
_LEGEND_LINE_CHARACTERS = 42
_LINE_STYLES = ("-", "--", "-.", ":")
_MIN_LOG_AXIS_RATE = 0.01  # false positives per frame
_METADATA_WITHOUT_DATE = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
# TrueType fonts, since publishers reject the default Type 3 fonts, and reproducible SVG element ids.
_RC_PARAMS = {"pdf.fonttype": 42, "svg.hashsalt": "lcdetect"}


def _create_panels(titles: Sequence[str]) -> tuple[Figure, Sequence[Axes]]:
    """Create a figure with one row of panels, one for each title, with a common y axis."""
    figure = Figure(figsize=(max(6, 4.4 * len(titles)), 4.4), layout="constrained")
    panels = figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title)
        panel.grid(alpha=0.3)
    return figure, list(panels)


def _add_legend(panel: Axes, names: Sequence[str], location: str, compact: bool) -> None:
    """Add a legend with the user's `names` verbatim: $...$ is not math text, and a leading underscore hides none.

    If `compact`, resize the figure for a narrow screen, and put the legend below the panel instead of at `location`.
    """
    placeholders = ["-"] * len(names)
    if compact:
        names = [textwrap.fill(name, _LEGEND_LINE_CHARACTERS) for name in names]
        figure = cast(Figure, panel.figure)
        width, height = _COMPACT_PANEL_INCHES
        figure.set_size_inches(width, height + _LEGEND_LINE_INCHES * sum(1 + name.count("\n") for name in names))
        legend = figure.legend(panel.get_lines(), placeholders, loc="outside lower center", fontsize=9, frameon=False)
    else:
        legend = panel.legend(panel.get_lines(), placeholders, loc=location, fontsize=8)  # type: ignore[call-overload]
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name.encode(errors="replace").decode(), parse_math=False)


def render_figure(figure: Figure, file_format: str = "png") -> bytes:
    """Encode `figure` in `file_format` ("png", "svg" or "pdf"), without a timestamp."""
    buffer = io.BytesIO()
    with rc_context(_RC_PARAMS):  # type: ignore[arg-type]
        figure.savefig(buffer, format=file_format, dpi=110, metadata=_METADATA_WITHOUT_DATE[file_format])
    return buffer.getvalue()


def plot_roc(
    results: Sequence[DetectorResult],
    blocks: np.ndarray,
    titles: Mapping[float, str],
    max_false_positive_rate: float,
    log_axis: bool,
    compact: bool = False,
) -> Figure:
    """Plot recall against false positives per frame, with 95% bootstrap intervals as bands.

    Parameters
    ----------
    results : sequence of DetectorResult
    blocks : (n_frames,) int ndarray
        Bootstrap block index of each frame.
    titles : mapping from float to str
        Panel title for each scale.
    max_false_positive_rate : float
        Upper limit of the x axis.
    log_axis : bool
        Use a logarithmic x axis.
    compact : bool
        Lay out a single panel for a narrow screen.

    Returns
    -------
    Figure
    """
    names = list(dict.fromkeys(result.name for result in results))
    figure, panels = _create_panels(list(titles.values()))
    rates = (
        np.geomspace(_MIN_LOG_AXIS_RATE, max_false_positive_rate, 401)
        if log_axis
        else np.linspace(0, max_false_positive_rate, 401)
    )
    legend_names: list[str] = []
    for panel, scale in zip(panels, titles, strict=True):
        panel_results = [result for result in results if result.scale == scale]
        for result in panel_results:
            index = names.index(result.name)
            panel.plot(rates, 100 * result.roc.recall_at(rates), _LINE_STYLES[index % 4], color=f"C{index}")
            low, high = 100 * bootstrap_recall(result.frames, blocks, rates)
            panel.fill_between(rates, low, high, color=f"C{index}", alpha=0.15, lw=0)
        panel.set(
            xlabel="false positives per frame",
            xscale="log" if log_axis else "linear",
            xlim=rates[[0, -1]],
            ylim=(0, 100),
        )
        if (panel_names := [result.name for result in panel_results]) != legend_names:
            legend_names = panel_names
            _add_legend(panel, legend_names, "best", compact)
    panels[0].set_ylabel("recall, %")
    return figure


def plot_precision_recall(groups: Mapping[str, Mapping[str, Curve]], rule_name: str, compact: bool = False) -> Figure:
    """Plot precision against recall, with each curve's average precision in the legend.

    Parameters
    ----------
    groups : mapping
        For each panel title, the curves by detector name.
    rule_name : str
        Name of the matching rule, for the axis label.
    compact : bool
        Lay out a single panel for a narrow screen.

    Returns
    -------
    Figure
    """
    figure, panels = _create_panels(list(groups))
    for panel, curves in zip(panels, groups.values(), strict=True):
        for index, curve in enumerate(curves.values()):
            step = 1 + len(curve.scores) // _MAX_CURVE_POINTS
            panel.plot(curve.recall[::step], curve.precision[::step], _LINE_STYLES[index % 4], color=f"C{index}")
        panel.set(xlabel=f"recall, matched by {rule_name}", xlim=(0, 1), ylim=(0, 1.01))
        entries = [f"{name} (AP {curve.compute_average_precision():.3f})" for name, curve in curves.items()]
        _add_legend(panel, entries, "lower left", compact)
    panels[0].set_ylabel("precision")
    return figure
