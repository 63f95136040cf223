"""The result of an evaluation, and its report: a summary table, curves, plots and an HTML page."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from lcdetect import __version__
from lcdetect.core.files import PathLike
from lcdetect.core.outputs import Output, reject_overwriting_inputs
from lcdetect.evaluation.bootstrap import assign_bootstrap_blocks, bootstrap_average_precision, bootstrap_recall
from lcdetect.evaluation.comparisons import RecallComparison, compare_with_baselines, select_comparison_rate
from lcdetect.evaluation.curves import Curve, compute_mean_average_precision
from lcdetect.evaluation.galleries import attach_thumbnails, find_worst_errors
from lcdetect.evaluation.rules import compute_label_sizes, get_precision_rule
from lcdetect.evaluation.scoring import DetectorResult
from lcdetect.io.labels.images import LabelledImage
from lcdetect.io.output_types import EVALUATION_REPORT
from lcdetect.io.results import encode_text, escape_formula, format_csv, format_table

_PLOT_NAMES = ("roc", "precision")
_PLOT_FORMATS = ("png", "svg", "pdf")
REPORT_FILENAMES = (
    "summary.csv",
    "roc.csv",
    *(f"{plot_name}.{file_format}" for plot_name in _PLOT_NAMES for file_format in _PLOT_FORMATS),
    "report.html",
)
# Written by `experiment`, for its first and third detector.
_FEATURE_FILENAME_BY_DETECTOR_INDEX = {0: "local-context-features.png", 2: "object-centered-features.png"}
_MIN_ROC_AXIS_LIMIT = 10  # false positives per frame
_TRACKING_COLUMNS = ("IDF1", "switches", "tracks", "people")  # in the order of TrackingMetrics
_FORMAT_BY_COLUMN_PREFIX = {
    "scale": "{:g}",
    "recall": "{:.1f}",
    "AP": "{:.3f}",
    "mean AP": "{:.3f}",
    "IDF1": "{:.3f}",
    "ms/frame": "{:.1f}",
}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `evaluate`. Its repr is the summary table.

    Attributes
    ----------
    title : str
        Title of the report.
    ground_truth : sequence of LabelledImage
        The evaluated images.
    results : sequence of DetectorResult
        One for each detector, scale and class.
    false_positive_rates : sequence of float
        False positives per frame at which the table reports recall.
    subsets : mapping
        For each subset name, one (n_labels,) bool ignore mask per image.
    notes : sequence of str
        Decisions about the data, and warnings.
    inputs : sequence of path
        Files that the report must not overwrite.
    log_axis : bool
        Plot the false positive rate on a logarithmic axis.
    command : str, optional
        Command line to quote in the report.
    findings : sequence of str
        A heading, then the conclusions that `experiment` draws from the table. Empty for `evaluate`.
    """

    title: str
    ground_truth: Sequence[LabelledImage]
    results: Sequence[DetectorResult]
    false_positive_rates: Sequence[float]
    subsets: Mapping[str, Sequence[np.ndarray]]
    notes: Sequence[str]
    inputs: Sequence[PathLike]
    log_axis: bool = False
    command: str | None = None
    findings: Sequence[str] = ()

    @property
    def table(self) -> list[dict[str, Any]]:
        """One row for each result, suitable for `pandas.DataFrame`. Recall is in percent."""
        return [self._build_table_row(result) for result in self.results]

    @property
    def curves(self) -> dict[tuple[str, float], Curve]:
        """The ROC curves, by result name and scale."""
        return {(result.name, result.scale): result.roc for result in self.results}

    @property
    def summary(self) -> str:
        """One line with the frame count, the label count and the matching rule."""
        first_result = self.results[0]
        label_count = sum(int((~image.ignore).sum()) for image in self.ground_truth)
        return f"{len(self.ground_truth)} frames, {label_count} labels counted, matched by {first_result.rule.name}"

    def __repr__(self) -> str:
        return "\n".join([format_table(self.format_cells()), *self.findings])

    def _build_table_row(self, result: DetectorResult) -> dict[str, Any]:
        row: dict[str, Any] = {"model": result.name, "scale": result.scale}
        row |= {f"recall@{rate:g}": 100 * float(result.roc.recall_at(rate)) for rate in self.false_positive_rates}
        row["AP"] = result.precision_curve.compute_average_precision()
        if self._has_multiple_classes:
            row["mean AP"] = compute_mean_average_precision(
                [class_result.precision_curve for class_result in self._get_class_results(result)]
            )
        for name, ignore_masks in self.subsets.items():
            row[f"AP {name}"] = result.compute_subset_curve(ignore_masks).compute_average_precision()
        if any(other.tracking_metrics for other in self.results):
            row |= dict(zip(_TRACKING_COLUMNS, result.tracking_metrics or [None] * 4, strict=True))
        row["ms/frame"] = result.mean_milliseconds
        return row

    def _get_class_results(self, result: DetectorResult) -> list[DetectorResult]:
        """Return the results of all classes for the detector and scale of `result`."""
        key = (result.detector_name, result.scale)
        return [other for other in self.results if (other.detector_name, other.scale) == key]

    @cached_property
    def _has_multiple_classes(self) -> bool:
        return any(len(self._get_class_results(result)) > 1 for result in self.results)

    @cached_property
    def intervals(self) -> list[dict[str, tuple[float, float]]]:
        """For each row of `table`, the 95% bootstrap interval of each recall column, of AP and of mean AP."""

        @cache
        def compute_ap_interval(*results: DetectorResult) -> tuple[float, float]:
            frames_by_class = [result.precision_frames for result in results]
            low, high = bootstrap_average_precision(frames_by_class, self._blocks).tolist()
            return low, high

        rows = []
        for result in self.results:
            recall_bounds = 100 * bootstrap_recall(result.frames, self._blocks, np.array(self.false_positive_rates)).T
            row = {
                f"recall@{rate:g}": (low, high)
                for rate, (low, high) in zip(self.false_positive_rates, recall_bounds.tolist(), strict=True)
            }
            row["AP"] = compute_ap_interval(result)
            if self._has_multiple_classes:
                row["mean AP"] = compute_ap_interval(*self._get_class_results(result))
            rows.append(row)
        return rows

    @cached_property
    def comparisons(self) -> list[list[RecallComparison]]:
        """The first detector's recall against each other one's: a list for each baseline and class, by scale."""
        return compare_with_baselines(self.results, self._blocks, select_comparison_rate(self.false_positive_rates))

    @cached_property
    def _blocks(self) -> np.ndarray:
        """The bootstrap block index of each image."""
        return assign_bootstrap_blocks(self.ground_truth)

    def format_cells(self, with_intervals: bool = False) -> list[list[str]]:
        """Format `table` as rows of strings below a header row. `with_intervals` appends "(low to high)" to cells."""
        table = self.table
        rows = [list(table[0])]
        for row_index, row in enumerate(table):
            cells = {column: _format_cell(column, value) for column, value in row.items()}
            for column, bounds in self.intervals[row_index].items() if with_intervals else ():
                interval_format = " ({:.2f} to {:.2f})" if "AP" in column else " ({:.0f} to {:.0f})"
                cells[column] += interval_format.format(*bounds)
            rows.append(list(cells.values()))
        return rows

    def roc_figure(self) -> Any:
        """Return a Matplotlib figure of the ROC curves, with one panel for each scale."""
        return self._plot_roc(self._format_panel_titles(), compact=False)

    def _plot_roc(self, titles: Mapping[float, str], compact: bool) -> Any:
        from lcdetect.evaluation.plots import plot_roc  # Matplotlib is slow to import.

        max_rate = max(_MIN_ROC_AXIS_LIMIT, *self.false_positive_rates)
        return plot_roc(self.results, self._blocks, titles, max_rate, self.log_axis, compact)

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write the report: the table and the ROC curves as CSV, two plots in three formats, and report.html.

        Parameters
        ----------
        folder : path
            Output directory.
        overwrite : bool
            Also replace files that lcdetect did not write. Input files are never replaced.
        """
        from lcdetect.evaluation.plots import plot_precision_recall, render_figure

        outputs = create_report_outputs(folder, overwrite, self.inputs)
        figures = (
            self.roc_figure(),
            plot_precision_recall(self._group_precision_curves(), get_precision_rule(self.results[0].rule).name),
        )
        roc_files, precision_files = (
            [render_figure(figure, file_format) for file_format in _PLOT_FORMATS] for figure in figures
        )
        csv_files = (encode_text(format_csv(rows)) for rows in (self._format_summary_rows(), self._format_roc_rows()))
        page = self._render_html(Path(folder)).encode(errors="replace")
        contents = (*csv_files, *roc_files, *precision_files, page)
        # In reverse order, so report.html is written first.
        for output, content in reversed(list(zip(outputs, contents, strict=True))):
            output.write(content)

    def _format_panel_titles(self) -> dict[float, str]:
        """Return a title for each scale, with the median label size at that scale unless the labels are points."""
        label_sizes = compute_label_sizes(self.ground_truth, self.results[0].rule)
        return {
            scale: f"{scale * np.median(label_sizes):.0f} px, at scale {scale:g}"
            if len(label_sizes)
            else f"scale {scale:g}"
            for scale in dict.fromkeys(result.scale for result in self.results)
        }

    def _group_precision_curves(self) -> dict[str, dict[str, Curve]]:
        """Return the curves by panel title and result name: a panel for each scale, then one for each subset."""
        titles = self._format_panel_titles()
        groups: dict[str, dict[str, Curve]] = {}
        for result in self.results:
            groups.setdefault(titles[result.scale], {})[result.name] = result.precision_curve
        first_scale_results = [result for result in self.results if result.scale == self.results[0].scale]
        for name, ignore_masks in self.subsets.items():
            groups[name] = {result.name: result.compute_subset_curve(ignore_masks) for result in first_scale_results}
        return groups

    def _format_summary_rows(self) -> list[list[str]]:
        """Return the rows of summary.csv: the columns of `table`, then the bounds of `intervals`."""
        header, *body = self.format_cells()
        rows = [header + [f"{column} {bound}" for column in self.intervals[0] for bound in ("low", "high")]]
        for (name, *cells), intervals in zip(body, self.intervals, strict=True):
            bound_cells = [_format_cell(column, bound) for column, bounds in intervals.items() for bound in bounds]
            rows.append([escape_formula(name), *cells, *bound_cells])
        return rows

    def _format_roc_rows(self) -> list[Sequence[object]]:
        """Return the rows of roc.csv: each false positive rate at which the recall increases, and the last point.

        As in the table and the plots, recall is `Curve.recall_at` that rate: the last of the points that share it.
        """
        rows: list[Sequence[object]] = [
            ("model", "scale", "threshold", "false_alarms_per_frame", "recall", "recall_low", "recall_high")
        ]
        for result in self.results:
            curve = result.roc
            is_selected = np.diff(curve.true_positive_counts, prepend=0) > 0
            is_selected[:-1] &= np.diff(curve.false_positive_counts) > 0
            is_selected[-1:] = True
            points = np.column_stack([curve.scores, curve.false_alarms, curve.recall])[is_selected]
            for score, *values in np.hstack([points, bootstrap_recall(result.frames, self._blocks, points[:, 1]).T]):
                cells = [f"{value:.6g}" for value in values]
                rows.append((escape_formula(result.name), f"{result.scale:g}", f"{score:.7g}", *cells))
        return rows

    def _read_feature_images(self, output_directory: Path) -> list[tuple[str, str, bytes]]:
        """Return (detector name, filename, PNG) for each drawing of features in an experiment's `output_directory`.

        Without `findings`, return none: any such file is then left from another run.
        """
        names = dict.fromkeys(result.detector_name for result in self.results) if self.findings else {}
        return [
            (name, filename, (output_directory / filename).read_bytes())
            for index, name in enumerate(names)
            if (filename := _FEATURE_FILENAME_BY_DETECTOR_INDEX.get(index)) and (output_directory / filename).is_file()
        ]

    def _render_html(self, output_directory: Path) -> str:
        """Render report.html, with all images embedded. Each plot panel is one image, so that the panels can wrap."""
        import jinja2

        from lcdetect.evaluation.plots import plot_precision_recall, render_figure

        precision_rule_name = get_precision_rule(self.results[0].rule).name
        roc_panels = {
            title: render_figure(self._plot_roc({scale: title}, compact=True), "svg")
            for scale, title in self._format_panel_titles().items()
        }
        precision_panels = {
            title: render_figure(plot_precision_recall({title: curves}, precision_rule_name, compact=True), "svg")
            for title, curves in self._group_precision_curves().items()
        }
        galleries = [(result, *find_worst_errors(self.ground_truth, result)) for result in self.results]
        examples = [example for _, false_positives, misses in galleries for example in false_positives + misses]
        attach_thumbnails(self.ground_truth, examples)
        environment = jinja2.Environment(autoescape=True, trim_blocks=True)
        environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
        template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
        return environment.from_string(template).render(
            title=self.title,
            summary=self.summary,
            notes=list(self.notes),
            comparisons=self.comparisons,
            comparison_rate=select_comparison_rate(self.false_positive_rates),
            findings=self.findings,
            command=self.command,
            version=__version__,
            precision_rule=precision_rule_name,
            table=self.format_cells(with_intervals=True),
            roc_panels=roc_panels,
            precision_panels=precision_panels,
            roc_filenames=[name for name in REPORT_FILENAMES if name.startswith("roc.")],
            precision_filenames=[name for name in REPORT_FILENAMES if name.startswith("precision.")],
            feature_images=self._read_feature_images(output_directory),
            galleries=galleries,
        )


def create_report_outputs(output_directory: PathLike, overwrite: bool, inputs: Sequence[PathLike]) -> list[Output]:
    """Create and validate an Output for each of REPORT_FILENAMES, without writing anything.

    Parameters
    ----------
    output_directory : path
    overwrite : bool
        Allow replacing files that lcdetect did not write.
    inputs : sequence of path
        Files that no output may replace.

    Returns
    -------
    list of Output
    """
    outputs = [Output(Path(output_directory, name), EVALUATION_REPORT, overwrite) for name in REPORT_FILENAMES]
    reject_overwriting_inputs([output.path for output in outputs], inputs)
    for output in outputs:
        output.validate_path()
    return outputs


def _format_cell(column: str, value: Any) -> str:
    """Format `value` with the precision of `column`. None gives an empty cell."""
    cell_format = next((spec for prefix, spec in _FORMAT_BY_COLUMN_PREFIX.items() if column.startswith(prefix)), "{}")
    return "" if value is None else cell_format.format(value)
