"""`lcdetect.evaluate`: read the ground truth, run the models, match their detections, and build an Evaluation."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from lcdetect.core.detections import Detections
from lcdetect.core.errors import DataError, ErrorCollector, UsageError
from lcdetect.core.files import PathLike
from lcdetect.core.options import split_options
from lcdetect.detection.options import DetectOptions
from lcdetect.evaluation.report import Evaluation, create_report_outputs
from lcdetect.evaluation.rules import (
    BODY_RULE,
    FACE_RULE,
    compute_label_sizes,
    get_body_aspect_warning,
    reject_face_body_mismatch,
    select_match_rule,
)
from lcdetect.evaluation.scoring import DetectorAdapter, get_labeled_classes, run_detectors, score_predictions
from lcdetect.evaluation.sizes import MIN_DETECTABLE_SIZE_FRACTION, SizeRange
from lcdetect.evaluation.subsets import read_subsets
from lcdetect.io.images import list_images
from lcdetect.io.labels.images import FrameRange, LabelledImage, count_labels
from lcdetect.io.labels.label_set import LabelSet
from lcdetect.io.labels.predictions import read_predictions
from lcdetect.io.labels.reading import LabelReader
from lcdetect.io.labels.splits import EVALUATION_SPLIT
from lcdetect.io.labels.table import is_data_frame

_MIN_SCALE = 0.01
_MAX_SCALE = 16
_MIN_UNDERSIZED_FRACTION = 0.05  # Warn when at least this fraction of the labels is too small for a model.


@dataclass(frozen=True)
class EvaluationOptions:
    """Options of `evaluate`, apart from those of FrameRange and DetectOptions.

    Attributes
    ----------
    frames, classes, split
        As for `read_labels`. By default, the classes are those of the models and the split is "val".
    match : {"face", "overlap", "body", "point"}, optional
        Matching rule. By default, it is selected from the labels and the models.
    scales : sequence of float, optional
        Factors by which each image is resized before detection.
    sizes : {"labels", "all"}, optional
        Whether to restrict detections to the size range of the labels. Default: "labels" if `scales` is set.
    at : sequence of float
        False positives per frame at which the table reports recall.
    subsets : path, optional
        Directory with WIDER FACE's easy, medium and hard lists.
    unlisted : {"empty", "skip"}, optional
        How to treat images and frames that the labels do not mention.
    names : sequence of str
        Display names: one for each model, then one for each prediction file.
    log_axis : bool
        Plot the false positive rate on a logarithmic axis.
    command : str, optional
        Command line to quote in the report.
    out : path, optional
        Output directory of the report.
    overwrite : bool
        Also replace files that lcdetect did not write.
    progress : bool
        Show a progress bar.
    """

    frames: PathLike | None = None
    classes: Collection[str] = ()
    split: str | None = None
    match: str | None = None
    scales: Sequence[float] | None = None
    sizes: str | None = None
    at: Sequence[float] = (1.0, 5.0, 7.0)
    subsets: PathLike | None = None
    unlisted: str | None = None
    names: Sequence[str] = ()
    log_axis: bool = False
    command: str | None = None
    out: PathLike | None = None
    overwrite: bool = False
    progress: bool = False

    def __post_init__(self) -> None:
        if not self.distinct_scales or not all(_MIN_SCALE <= scale <= _MAX_SCALE for scale in self.distinct_scales):
            raise UsageError(f"scales={self.scales} must be one or more factors in {_MIN_SCALE}..{_MAX_SCALE}")
        if not len(self.at) or not all(0 <= rate < np.inf for rate in self.at):
            raise UsageError(f"at={self.at} must be one or more finite, non-negative rates (false positives per frame)")
        if self.unlisted not in (None, "empty", "skip"):
            raise UsageError(f"unlisted must be empty or skip, not {self.unlisted!r}")
        if self.sizes not in (None, "labels", "all"):
            raise UsageError(f"sizes must be labels or all, not {self.sizes!r}")

    @property
    def distinct_scales(self) -> list[float]:
        """`scales` without duplicates, or [1.0] if it is not set."""
        return [1.0] if self.scales is None else list(dict.fromkeys(self.scales))

    @property
    def restricts_sizes(self) -> bool:
        """Whether detections are restricted to the size range of the labels."""
        return self.sizes == "labels" if self.sizes else self.scales is not None


def evaluate(truth: Any, models: Any = (), predictions: Any = (), **options: Any) -> Evaluation:
    """Score models, or stored predictions, against ground truth labels.

    Parameters
    ----------
    truth : path, DataFrame or sequence of LabelledImage
        Ground truth, in any format that `read_labels` accepts.
    models : model, list of models, or mapping from name to model
        Each is a model name or path, a Model, a Detector, or a function from a BGR image to (boxes, scores).
    predictions : source, list of sources, or mapping from name to source
        Each is a path or a DataFrame.
    **options
        Fields of EvaluationOptions, FrameRange and DetectOptions; see docs/api.md. With `out`, the report is saved.

    Returns
    -------
    Evaluation
        One result for each detector, scale and class.

    Raises
    ------
    UsageError
        If an option is invalid, or there is nothing to score.
    DataError
        If an input cannot be read, or the selected frames have no counted label.
    """
    evaluation = run_evaluation(truth, models, predictions, options)
    if options.get("out"):
        evaluation.save(options["out"], options.get("overwrite", False))
    return evaluation


def run_evaluation(ground_truth: Any, models: Any, predictions: Any, options: dict[str, Any]) -> Evaluation:
    """Run `evaluate` with the same arguments, but do not save the report.

    The output directory, `options["out"]`, is still validated before any detector runs.
    """
    config, frame_range, detect_options = split_options(options, EvaluationOptions, FrameRange, DetectOptions)
    named_models, named_predictions = _override_names(_assign_names(models, predictions), config.names)
    if not named_models and not named_predictions:
        raise UsageError("at least one --model or --predictions is required")
    detectors = {name: _create_adapter(model, detect_options) for name, model in named_models.items()}
    model_classes = sorted({name for detector in detectors.values() for name in detector.classes if name})
    config = replace(config, classes=config.classes or model_classes)

    # Read the labels and select the images to evaluate on.
    is_loaded = isinstance(ground_truth, Sequence) and all(isinstance(image, LabelledImage) for image in ground_truth)
    labels = (
        LabelSet(Path(), [], list(ground_truth))
        if is_loaded
        else _read_label_set(ground_truth, config, bool(detectors))
    )
    images = labels.images
    inputs = [item for item in (ground_truth, *named_models.values(), *named_predictions.values()) if _is_path(item)]
    inputs += [image.path for image in images]
    outputs = create_report_outputs(config.out, config.overwrite, inputs) if config.out else []
    output_paths = [Path(output.path) for output in outputs]
    notes = [] if is_loaded else [labels.summary]
    unlisted_are_empty = config.unlisted == "empty" if config.unlisted else not is_loaded and labels.unlisted_are_empty
    images = images + _get_background_images(labels, config.unlisted)
    images = frame_range.select_images(images + _find_empty_images(images, unlisted_are_empty, output_paths, notes))
    if excluded_label_count := count_labels(labels.images) - count_labels(images):
        notes.append(f"{excluded_label_count} labels are outside the selected frames")
    if not any((~image.ignore).any() for image in images):
        source_name = ground_truth if _is_path(ground_truth) else "the ground truth"
        raise DataError(f"{source_name}: the selected frames have no labels, or only ignored ones")

    labeled_classes = get_labeled_classes(images)
    detectors = {name: _restrict_classes(detector, labeled_classes, name) for name, detector in detectors.items()}
    detects_objects = bool(detectors) and all(detector.detects_objects for detector in detectors.values())
    rule = select_match_rule(config.match, images, detects_objects)
    notes += filter(None, [get_body_aspect_warning(images) if rule is BODY_RULE else None])
    subsets = read_subsets(Path(config.subsets), images) if config.subsets else {}
    if outputs:
        with outputs[-1].acquire_lock():  # Fail before detection if the output directory is not writable.
            pass

    # Score the predictions and the models.
    sizes = SizeRange.from_label_sizes(compute_label_sizes(images, rule)) if config.restricts_sizes else SizeRange()
    notes += sizes.notes
    prediction_results = []
    for name, source in named_predictions.items():
        _, image_predictions = read_predictions(source, False, labels.classes, labels.class_ids)
        class_results, unlabeled_frame_count = score_predictions(images, image_predictions, name, rule, sizes)
        prediction_results += class_results
        if unlabeled_frame_count:
            notes.append(f"{name}: {unlabeled_frame_count} frames have no labels and are skipped")
    scales = config.distinct_scales
    model_results = run_detectors(images, detectors, scales, rule, sizes, config.progress) if detectors else []
    results = model_results + prediction_results

    # Check for the usual causes of a misleading score.
    if rule is FACE_RULE and config.match is None:
        for result in results:
            counted_boxes = [frame.label_boxes[~frame.ignore] for frame in result.frames]
            reject_face_body_mismatch(result.name, [frame.boxes for frame in result.frames], counted_boxes)
    for result in results:
        has_detections = any(len(frame.boxes) for frame in result.frames)
        if has_detections and not any((frame.label_indices >= 0).any() for frame in result.frames):
            notes.append(f"{result.name}: no detection matches a label; check that both are x, y, w, h at one scale")
    notes += _get_undersized_label_warnings(compute_label_sizes(images, rule), detectors, scales)
    title = Path(ground_truth).absolute().name if _is_path(ground_truth) else "evaluation"
    return Evaluation(title, images, results, tuple(config.at), subsets, notes, inputs, config.log_axis, config.command)


def _read_label_set(source: Any, options: EvaluationOptions, require_images: bool) -> LabelSet:
    """Read the evaluation split of `source`, and raise all of its errors together."""
    errors = ErrorCollector()
    split = EVALUATION_SPLIT.apply_override(options.split)
    reader = LabelReader(options.frames, options.classes, errors, split, require_images, options.unlisted == "empty")
    labels = reader.read(source)
    errors.raise_if_errors()
    return labels


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _assign_names(*groups: Any) -> list[dict[str, Any]]:
    """Convert each group of sources (a single one, a list or a mapping) to a mapping from display name to source.

    Files are named by their base names, or by their full paths if any two names collide.
    """
    named_groups = []
    for group in groups:
        if isinstance(group, Mapping):
            named_groups.append([(str(name), source, False) for name, source in group.items()])
            continue
        sources = group if isinstance(group, list | tuple) else [group]
        named_groups.append(
            [
                (_get_default_name(source, position), source, _is_path(source))
                for position, source in enumerate(sources, 1)
            ]
        )
    names = [name for group in named_groups for name, _, _ in group]
    are_distinct = len(set(names)) == len(names)
    return [
        {str(source) if is_file and not are_distinct else name: source for name, source, is_file in group}
        for group in named_groups
    ]


def _override_names(groups: list[dict[str, Any]], names: Sequence[str]) -> list[dict[str, Any]]:
    """Replace the keys of all `groups`, in order, with `names`, unless `names` is empty."""
    if not names:
        return groups
    if not len(names) == len(set(names)) == sum(map(len, groups)):
        raise UsageError(f"one distinct --name is required for each model and each prediction file, not {list(names)}")
    remaining_names = iter(names)
    return [{next(remaining_names): source for source in group.values()} for group in groups]


def _get_undersized_label_warnings(
    label_sizes: np.ndarray, detectors: Mapping[str, DetectorAdapter], scales: Sequence[float]
) -> list[str]:
    """Return a warning for each detector and scale at which many labels are below the minimum detectable size.

    Low recall from this cause is easily mistaken for a weak model.
    """
    warnings = []
    for (name, detector), scale in product(detectors.items(), scales if len(label_sizes) else ()):
        undersized_fraction = (scale * label_sizes < MIN_DETECTABLE_SIZE_FRACTION * detector.min_size).mean()
        if undersized_fraction >= _MIN_UNDERSIZED_FRACTION:
            warnings.append(
                f"{name}, at scale {scale:g}: {undersized_fraction:.0%} of the labels are smaller than the "
                f"{detector.min_size:.3g} px minimum size of the scan, which limits recall; "
                "--min-face upscales the frames"
            )
    return warnings


def _get_default_name(source: Any, position: int) -> str:
    """Return the base name of a path, or else a name with the 1-based `position` of `source` in its list."""
    if _is_path(source):
        return Path(source).name
    return f"predictions {position}" if is_data_frame(source) else f"model {position}"


def _create_adapter(model: Any, options: DetectOptions) -> DetectorAdapter:
    """Wrap an lcdetect model, or a function from a BGR image to (boxes, scores), in a DetectorAdapter."""
    if not callable(model):
        pipeline = replace(options, model=model).build_pipeline()

        def run_pipeline(image: np.ndarray, sizes: SizeRange) -> Detections:
            return sizes.restrict_pipeline(pipeline, (image.shape[1], image.shape[0])).run(image)

        return DetectorAdapter(
            run_pipeline, pipeline.class_names, pipeline.min_box_size, pipeline.proposer.model.objects is not None
        )

    def run_function(image: np.ndarray, sizes: SizeRange) -> Detections:
        output = model(image)
        boxes, scores = (output.boxes, output.scores) if isinstance(output, Detections) else output
        boxes = np.reshape(boxes, (-1, 4)).astype(np.float64)
        return Detections(boxes, np.ravel(scores).astype(np.float64), boxes)[sizes.contains(boxes)]

    return DetectorAdapter(run_function)


def _restrict_classes(detector: DetectorAdapter, labeled_classes: Collection[str], name: str) -> DetectorAdapter:
    """Return `detector` with only those of its classes that are in `labeled_classes`."""
    classes = [class_name for class_name in detector.classes if not class_name or class_name in labeled_classes]
    if not classes:
        raise DataError(f"{name}: detects {', '.join(detector.classes)}, but the labels have none of these classes")
    return detector._replace(classes=classes)


def _get_background_images(labels: LabelSet, unlisted: str | None) -> list[LabelledImage]:
    """Return the images that a YOLO list names and that have no label file.

    If `unlisted` is set, return none: that option then applies to them as to every other unlabeled image.
    """
    return [] if unlisted else [LabelledImage(path) for files in labels.file_groups for path in files.background_paths]


def _find_empty_images(
    images: Sequence[LabelledImage], unlisted_are_empty: bool, output_paths: Sequence[Path], notes: list[str]
) -> list[LabelledImage]:
    """Return the unlabeled images in the directories of `images`, or none unless `unlisted_are_empty`.

    The report's plots, `output_paths`, are excluded. The count and the decision are appended to `notes`.
    """
    labeled_paths = {
        image.path for image in images if image.frame is None and image.sequence_index is None and image.path.is_file()
    }
    sibling_paths: set[Path] = set()
    for directory in {path.parent for path in labeled_paths}:
        sibling_paths.update(path for path in list_images(directory) if path.parent == directory)
    unlabeled_paths = sorted(sibling_paths - labeled_paths - set(output_paths))
    if unlabeled_paths:
        outcome = "count as empty" if unlisted_are_empty else "are skipped"
        notes.append(f"{len(unlabeled_paths)} images without labels {outcome} (--unlisted)")
    return [LabelledImage(path) for path in unlabeled_paths] if unlisted_are_empty else []
