"""The local-context paper's experiment: two cascades that differ only in their window, at decreasing resolutions."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.files import PathLike
from lcdetect.core.options import split_options
from lcdetect.core.outputs import reject_overwriting_inputs
from lcdetect.detection.detector import Detector
from lcdetect.detection.options import DetectOptions
from lcdetect.evaluation.api import EvaluationOptions, evaluate, run_evaluation
from lcdetect.evaluation.findings import (
    CONTEXT_NAME,
    CONTROL_NAME,
    LIENHART_NAME,
    OBJECT_CENTERED_NAME,
    summarize_findings,
)
from lcdetect.evaluation.report import Evaluation, create_report_outputs
from lcdetect.io.images import IMAGE_SUFFIXES, create_image_output
from lcdetect.io.labels.images import FrameRange
from lcdetect.io.labels.layouts import LabelFinder
from lcdetect.io.labels.reading import read_labels
from lcdetect.io.labels.splits import TRAINING_SPLIT
from lcdetect.io.labels.table import is_data_frame
from lcdetect.io.loading import LIENHART_MODEL, load_model
from lcdetect.io.video.reading import VIDEO_SUFFIXES
from lcdetect.model.model import RELATIVE_BOX_BY_WINDOW, Model
from lcdetect.training.data.inputs import CropRegion, SampleSource
from lcdetect.training.feature_figure import save_feature_figure
from lcdetect.training.recipes import load_recipe
from lcdetect.training.trainer import train
from lcdetect.training.training_report import describe_missed_stages

WINDOW_SETTINGS: dict[str, dict[str, Any]] = {
    CONTEXT_NAME: {"window": "context", "size": (20, 20)},
    OBJECT_CENTERED_NAME: {"window": "object", "size": (24, 24)},
}
# A crop shows head and shoulders, so the object-centered window is the face within it.
_WINDOW_REGIONS = {
    CONTEXT_NAME: RELATIVE_BOX_BY_WINDOW["object"],
    OBJECT_CENTERED_NAME: RELATIVE_BOX_BY_WINDOW["context"],
}
_NON_LABEL_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".vec"}
_DEFAULT_SCALES = (1.0, 0.5, 0.25)


def experiment(
    truth: Any,
    positives: SampleSource = None,
    negatives: SampleSource = None,
    recipe: PathLike = "shipped",
    **options: Any,
) -> Evaluation:
    """Compare a local-context cascade with an object-centered one, a baseline and a control.

    The baseline is the paper's: Lienhart's frontal face cascade, which ships with OpenCV. The control is not in the
    paper. It is the object-centered cascade on frames upscaled until its minimum face size equals the local-context
    cascade's.

    Parameters
    ----------
    truth
        Ground truth labels, as for `evaluate`.
    positives, negatives : SampleSource, optional
        Training data for both cascades. A crop shows head and shoulders, with the face at (W/4, H/10, W/2, H/2).
        Without `positives`, the shipped models are used.
    recipe : {"shipped", "paper"} or path
        Training settings, as for `train`. Its `window` and `size` are replaced by `WINDOW_SETTINGS`.
    **options
        Options of `evaluate`. The directory `out` also gets the trained cascades, and ``<model>-features.png``.

    Returns
    -------
    Evaluation
        Results of the four detectors, with their findings.
    """
    settings = load_recipe(recipe)
    if positives is None and (negatives is not None or recipe != "shipped"):
        raise UsageError("training the two cascades needs --positives")
    options = {"scales": _DEFAULT_SCALES} | options
    config, _, detect_options = split_options(options, EvaluationOptions, FrameRange, DetectOptions)
    figure_paths = [Path(config.out, f"{name}-features.png") for name in WINDOW_SETTINGS] if config.out else []
    if config.out:
        create_report_outputs(config.out, config.overwrite, [])
    for path in figure_paths:
        create_image_output(path, config.overwrite).validate_path()
    # A dry run with an empty detector reports errors in `truth` and `options` before training starts.
    evaluate(truth, {"nothing": lambda _: ([], [])}, **options | {"out": None, "scales": [1], "progress": False})
    baseline = Detector(LIENHART_MODEL, threads=1)
    replace(detect_options, model=baseline).build_pipeline()

    if positives is None:
        models, notes = {name: load_model(name) for name in WINDOW_SETTINGS}, []
    else:
        models = _train_models(positives, negatives, settings, options)
        notes = [
            f"{name}: {line}"
            for name, model in models.items()
            for line in (f"trained on {model.history['data']}", *describe_missed_stages(model))
        ]
    context_model, object_model = models.values()
    first_scale = context_model.smallest_face / object_model.base_box_size
    control = replace(object_model, scanning=object_model.scanning.replace(first_scale=first_scale))
    detectors = {
        CONTEXT_NAME: Detector(context_model, threads=1),
        LIENHART_NAME: baseline,
        OBJECT_CENTERED_NAME: Detector(object_model, threads=1),
        CONTROL_NAME: Detector(control, threads=1),
    }
    evaluation = run_evaluation(truth, detectors, (), options)
    evaluation = replace(evaluation, findings=summarize_findings(evaluation), notes=[*notes, *evaluation.notes])
    if config.out:
        reject_overwriting_inputs(figure_paths, evaluation.inputs)
        for model, path in zip(models.values(), figure_paths, strict=True):
            save_feature_figure(model, path, config.overwrite)
        evaluation.save(config.out, config.overwrite)
        for name in models if positives is not None else ():
            _get_checkpoint_path(config.out, name).unlink(missing_ok=True)
    return evaluation


def _needs_frames_option(positives: SampleSource, options: dict[str, Any]) -> bool:
    """Return whether any labels in `positives` cannot be read without the `frames` option.

    `frames` may refer to the ground truth only, so it is not applied to labels that locate their images without it.
    """
    sources = positives if isinstance(positives, list | tuple) else [positives]
    try:
        for source in sources:
            if is_data_frame(source) or (isinstance(source, str | os.PathLike) and _contains_labels(Path(source))):
                read_labels(source, classes=options.get("classes", ()))
    except DataError:
        return True
    return False


def _contains_labels(path: Path) -> bool:
    """Return whether `path` is a label file or a directory with label files."""
    finder = LabelFinder(TRAINING_SPLIT)
    return bool(finder.find_files_for_images(path)) if path.is_dir() else path.suffix.lower() not in _NON_LABEL_SUFFIXES


def _get_checkpoint_path(output_directory: PathLike, name: str) -> Path:
    return Path(output_directory, f"{name}.lcd.checkpoint")


def _train_models(
    positives: SampleSource, negatives: SampleSource, settings: dict[str, Any], options: dict[str, Any]
) -> dict[str, Model]:
    """Train a cascade for each of `WINDOW_SETTINGS`, and keep its checkpoint so that a rerun repeats no stage."""
    shared: dict[str, Any] = {key: options[key] for key in ("classes", "overwrite", "threads") if key in options}
    shared["progress"] = options.get("progress", False)
    if options.get("frames") and _needs_frames_option(positives, options):
        shared["frames"] = options["frames"]
    models = {}
    for name, window_settings in WINDOW_SETTINGS.items():
        if output_directory := options.get("out"):
            shared["out"] = Path(output_directory, f"{name}.lcd")
            shared["checkpoint"] = _get_checkpoint_path(output_directory, name)
        samples = CropRegion(positives, _WINDOW_REGIONS[name])
        models[name] = train(samples, negatives, **shared, **settings | window_settings)
    return models
