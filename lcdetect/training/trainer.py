"""`lcdetect.train`: validate the data, boost cascade stages with a checkpoint after each, and finalize the model."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike
from lcdetect.core.options import split_options
from lcdetect.core.outputs import reject_overwriting_inputs
from lcdetect.core.sections import create_sections_output
from lcdetect.core.threads import resolve_thread_count
from lcdetect.io.images import create_image_output, write_image
from lcdetect.io.labels.classes import ALL_CLASSES
from lcdetect.model.model import MODEL_FORMAT, Calibration, Model
from lcdetect.training.data.dataset import Dataset, TrainingSources
from lcdetect.training.data.duplicates import get_duplicate_groups
from lcdetect.training.data.inputs import DataOptions, SampleReader, SampleSource
from lcdetect.training.false_positive_rate import FalsePositiveProfile
from lcdetect.training.families import TRAINING_METHODS
from lcdetect.training.finalization import ModelFinalizer
from lcdetect.training.inspection import draw_sample_sheet
from lcdetect.training.progress import ProgressReporter
from lcdetect.training.prototypes import compute_prototypes
from lcdetect.training.recipes import load_recipe
from lcdetect.training.seeds import RandomStream, create_rng
from lcdetect.training.settings import Settings, create_settings
from lcdetect.training.stages.checkpoint import Checkpoint, read_checkpoint, resume_checkpoint
from lcdetect.training.stages.loop import StageLoop
from lcdetect.training.stages.protocol import TrainedCascade, TrainingContext, TrainingStopped, count_coarse_stages
from lcdetect.training.training_budget import create_dataset_and_settings
from lcdetect.training.training_report import (
    create_training_report,
    describe_missed_stages,
    get_non_face_warning,
    has_missed_target,
)

_MIN_WINDOW_SIZE_WITHOUT_FINE_SCAN = 14  # pixels; the coarse scan's stride is too large for a smaller window
# Estimates of work for progress reporting, in arbitrary units that are proportional to time.
_MAX_STAGE_WORK = 16  # The first stage has 2.
_FITTED_FIRST_STAGE_WORK = 3  # With `fit_to_data`, every stage has few trees.
_FITTED_REFINER_WORK_RATIO = 5  # relative to all planned stages, even if stage training stops early
_FINALIZATION_WORK_RATIO = 0.08  # relative to the refiners
_ROTATION_MESSAGES = {
    "none": "objects are trained at their labeled angles; `--turn any` adds all rotations",
    "quarter": "objects are also trained in 90-degree rotations; `--turn none` uses only the labeled angles",
    "any": "objects are trained at any angle; `--turn none` uses only the labeled angles",
}


@dataclass(frozen=True)
class RunOptions:
    """Options of `train` that are neither settings nor data options.

    Attributes
    ----------
    out : path or None
        Model file to write.
    checkpoint : path or None
        Checkpoint to resume from and to keep. By default, ``<out>.checkpoint`` is used and deleted on success.
    recipe : {"paper", "shipped"}, path or None
        A named recipe, or a TOML file of settings. Keyword arguments override it.
    sheet : path or None
        Image file for a contact sheet of the positives.
    overwrite : bool
        Allow outputs to replace existing files.
    threads : int or None
        Number of worker threads. None selects the default.
    progress : bool
        Report progress and the training report on standard error.
    """

    out: PathLike | None = None
    checkpoint: PathLike | None = None
    recipe: PathLike | None = None
    sheet: PathLike | None = None
    overwrite: bool = False
    threads: int | None = None
    progress: bool = True

    @property
    def checkpoint_path(self) -> Path | None:
        """`checkpoint`, or else ``<out>.checkpoint``, or None if neither option is set."""
        path = self.checkpoint or (self.out and f"{self.out}.checkpoint")
        return Path(path) if path else None


def train(positives: SampleSource, negatives: SampleSource = None, **options: Any) -> Model:
    """Train a model. A seed gives the same model at any thread count and across interruptions.

    Parameters
    ----------
    positives : SampleSource
        A directory of crops, labels in any supported format, a .vec file, images, or a list of these.
    negatives : SampleSource, optional
        A directory, list or video of images without the object. Labeled images are also mined for negatives.
    **options
        Fields of `RunOptions` and `DataOptions` (see docs/api.md), and of `Settings` (see docs/training.md).

    Returns
    -------
    Model
        The trained model, which is also saved if `out` is set.

    Raises
    ------
    UsageError
        If an option is invalid.
    DataError
        If the data is invalid, does not match the checkpoint, or is insufficient for one stage.
    """
    with _prepare_run(positives, negatives, options) as (dataset, settings, run_options):
        with closing(ProgressReporter(run_options.progress)) as progress:
            if run_options.progress:
                progress.log_message(_format_data_summary(dataset, settings))
            model, false_positive_profile = _train_model(
                dataset, settings, run_options.checkpoint_path, resolve_thread_count(run_options.threads), progress
            )
        if run_options.out:
            model.save(run_options.out, run_options.overwrite)
            if not run_options.checkpoint:
                Path(f"{run_options.out}.checkpoint").unlink(missing_ok=True)
        if run_options.progress:
            report = _create_final_report(model, dataset, false_positive_profile)
            progress.log_message("\n".join([*report, *(f"  {line}" for line in describe_missed_stages(model))]))
    return model


def check_data(positives: SampleSource, negatives: SampleSource = None, **options: Any) -> str:
    """Validate the data and options as `train` does before its first stage, and return a summary of the data.

    The parameters and exceptions are those of `train`. The contact sheet is written if `sheet` is set.
    """
    with _prepare_run(positives, negatives, options) as (dataset, settings, _):
        return _format_data_summary(dataset, settings)


def _format_data_summary(dataset: Dataset, settings: Settings) -> str:
    """Describe the dataset and its augmentation, with a warning if the window type does not suit the labels."""
    warning = None
    if settings.window == "context":
        warning = get_non_face_warning(dataset.composite_images or dataset.training_images, dataset.has_crops)
    rotation_message = _ROTATION_MESSAGES[settings.turn] if dataset.layout.objects else None
    mirror_message = None
    if settings.fit_to_data and not settings.mirror:
        mirror_message = "mirror images are not used for training; `mirror = true` in a recipe adds them"
    return "\n".join(filter(None, [*dataset.descriptions, dataset.summary, mirror_message, rotation_message, warning]))


@contextmanager
def _prepare_run(
    positives: SampleSource, negatives: SampleSource, options: dict[str, Any]
) -> Iterator[tuple[Dataset, Settings, RunOptions]]:
    """Validate `options` and load the dataset. The output stays locked and the reader open until the block exits."""
    option_names = {field.name for group in (RunOptions, DataOptions) for field in fields(group)}
    run_options, data_options = split_options(
        {name: options[name] for name in options.keys() & option_names}, RunOptions, DataOptions
    )
    overrides = {name: value for name, value in options.items() if name not in option_names}
    overrides = (load_recipe(run_options.recipe) if run_options.recipe else {}) | overrides
    settings = create_settings(overrides)
    if settings.one_class and not data_options.classes:
        data_options = replace(data_options, classes=[ALL_CLASSES])
    checkpoint = read_checkpoint(path) if (path := run_options.checkpoint_path) and path.exists() else None
    output_paths = [run_options.out, run_options.sheet]
    reject_overwriting_inputs(output_paths, filter(None, [run_options.recipe]))
    if run_options.sheet:
        create_image_output(run_options.sheet, run_options.overwrite).validate_path()
    threads = resolve_thread_count(run_options.threads)
    with (
        create_sections_output(run_options.out, MODEL_FORMAT, run_options.overwrite).acquire_lock()
        if run_options.out
        else nullcontext(),
        closing(SampleReader(data_options, settings.size, output_paths, threads)) as reader,
    ):
        sources = TrainingSources(
            reader.read_samples(positives, as_negatives=False),
            reader.read_samples(negatives, as_negatives=True),
            reader.problems,
        )
        if checkpoint:
            pinned_checkpoint = checkpoint.pin_legacy_settings(reader.label_sets, reader.image_paths, sources.has_crops)
            overrides = (pinned_checkpoint or checkpoint).defaults | overrides
        dataset, settings = _create_dataset(sources, overrides, checkpoint, threads)
        dataset = replace(
            dataset,
            descriptions=(*reader.descriptions, *dataset.descriptions),
            has_crops=sources.has_crops,
            label_sets=tuple(reader.label_sets),
            image_paths=tuple(reader.image_paths),
        )
        if run_options.sheet:
            write_image(run_options.sheet, draw_sample_sheet(dataset.positives, dataset.layout), run_options.overwrite)
        yield dataset, settings, run_options


def _create_dataset(
    sources: TrainingSources, overrides: dict[str, Any], checkpoint: Checkpoint | None, threads: int
) -> tuple[Dataset, Settings]:
    """Split `sources` by groups of near-duplicates, unless `checkpoint` was trained on a split by image."""
    grouped_sources = sources.group_duplicates()
    dataset, settings = create_dataset_and_settings(grouped_sources, overrides, threads)
    if not grouped_sources.duplicate_count:
        return dataset, settings
    description = f"{grouped_sources.duplicate_count} images have near-duplicates"
    if checkpoint and checkpoint.data_digest != dataset.digest:
        stored_dataset, stored_settings = create_dataset_and_settings(sources, overrides, threads)
        if stored_dataset.digest == checkpoint.data_digest:
            description += ", which the checkpoint's held-out split separates; delete the checkpoint for a new split"
            return replace(stored_dataset, descriptions=(description,), has_leaked_duplicates=True), stored_settings
    return replace(dataset, descriptions=(f"{description}; each group stays on one side of the split",)), settings


def _train_model(
    dataset: Dataset, settings: Settings, checkpoint_path: Path | None, threads: int, progress: ProgressReporter
) -> tuple[Model, FalsePositiveProfile | None]:
    """Train or resume the cascade and finalize it. Return the model and, if measured, its false positive profile."""
    state = Checkpoint(settings, dataset.digest, checksum=dataset.checksum)
    if checkpoint_path and checkpoint_path.exists():
        inputs = dataset.label_sets, dataset.image_paths, dataset.has_crops
        state = resume_checkpoint(checkpoint_path, settings, dataset.digest, dataset.checksum, *inputs)
        progress.log_message(f"resuming from {checkpoint_path}, after {len(state.stage_records)} stages")

    def report_status(status: str) -> None:
        progress.set_status(f"stage {len(state.stage_records)}: {status}")

    method = TRAINING_METHODS[settings.features]
    context = TrainingContext(method.create_feature_space(dataset.layout, settings), settings, threads, report_status)
    trainer = method.create_stage_trainer(context)
    loop = StageLoop(dataset, context, trainer, state)
    stage_work = _estimate_stage_work(settings)
    refiner_work = settings.second_look * sum(stage_work[: _estimate_stage_count(settings)])
    if settings.fit_to_data:
        refiner_work = _FITTED_REFINER_WORK_RATIO * sum(stage_work)
    work_after_stages = (1 + _FINALIZATION_WORK_RATIO) * refiner_work
    progress.start(sum(stage_work[: len(state.stage_records)]), sum(stage_work) + work_after_stages)
    stop_reason = _add_stages(loop, checkpoint_path, progress, work_after_stages)
    progress.set_remaining_work(work_after_stages)

    model = _create_cascade_model(loop.finalize_cascade(), dataset, settings, stop_reason)
    del loop  # Its samples would double the memory use of refiner training.
    finalizer = ModelFinalizer(dataset, settings, threads, progress)
    if settings.second_look:
        model = finalizer.add_refiners(model, refiner_work)
    model, profile = finalizer.adjust_threshold(finalizer.calibrate_scores(model, trainer.uses_size_prior))
    return finalizer.restore_original_scale(model), profile


def _create_cascade_model(
    trained: TrainedCascade, dataset: Dataset, settings: Settings, stop_reason: str | None
) -> Model:
    """Create a model without refiners from the `trained` cascade, and select its coarse-to-fine scan parameters."""
    coarse_stage_count = min(count_coarse_stages(trained.stage_records), trained.required_stage_count)
    if settings.second_look:  # Refiners regress the boxes, so even a short cascade can use the coarse scan.
        coarse_stage_count = coarse_stage_count or trained.required_stage_count
    # A multi-class cascade accepts so many windows that the fine scan would take half of the scan time.
    is_multi_class = dataset.layout.objects is not None and len(dataset.layout.objects.classes) > 1
    use_fine_scan = not is_multi_class or min(dataset.layout.window_size) < _MIN_WINDOW_SIZE_WITHOUT_FINE_SCAN
    if dataset.layout.family.cell_size > 1:  # The window stride already equals that of the coarse scan.
        coarse_stage_count, use_fine_scan = 0, False
    return replace(
        dataset.layout.create_model(trained.cascade),
        scanning=dataset.layout.scanning.replace(
            optional_stages=trained.cascade.stage_count - trained.required_stage_count,
            coarse_stages=coarse_stage_count,
            use_fine_scan=use_fine_scan,
            max_skipped_stages=trained.required_stage_count // 3 if settings.hard_views else 0,
        ),
        calibration=Calibration(bias=trained.bias),
        settings=settings.to_dict(),
        prototypes=compute_prototypes(
            dataset.positives[: dataset.object_count], create_rng(settings.seed, RandomStream.PROTOTYPES)
        ),
        history={
            "data": dataset.summary,
            "stages": [record.to_dict() for record in trained.stage_records],
            "stopped": stop_reason,
        },
    )


def _create_final_report(model: Model, dataset: Dataset, profile: FalsePositiveProfile | None) -> list[str]:
    """Return the training report on the first of the held-out, composited and training images that has labels."""
    labeled_images = dataset.labeled_images
    composite_description = "held-out crops, composited onto backgrounds"
    for images, description in (
        (dataset.held_out_images, composite_description if dataset.has_crops else "held-out images"),
        (dataset.composite_images, composite_description),
        (labeled_images, "the training images, since there are too few distinct objects to hold any out"),
    ):
        if any(not image.ignore.all() for image in images):
            is_held_out = images is not labeled_images and not dataset.has_crops and not dataset.has_leaked_duplicates
            if is_held_out:  # Near-duplicates are not independent samples, and would narrow the interval.
                images = [images[indices[0]] for indices in get_duplicate_groups(images)]
            originals = [image.original or image for image in images]
            return create_training_report(model, originals, description, is_held_out, profile, dataset.has_crops)
    return ["no training report, since no data was held out: evaluate the model with `lcdetect eval`"]


def _estimate_stage_work(settings: Settings) -> list[int]:
    """Return the relative training time of each planned stage. Later stages take longer."""
    if settings.fit_to_data:
        return [_FITTED_FIRST_STAGE_WORK + stage // 3 for stage in range(settings.stages)]
    return [min(stage + 2, _MAX_STAGE_WORK) for stage in range(settings.stages)]


def _estimate_stage_count(settings: Settings, completed_count: int = 0, acceptance: float = 1.0) -> int:
    """Estimate the final stage count, if each further stage multiplies `acceptance` by `false_alarm_rate`."""
    if not settings.min_acceptance:
        return settings.stages
    remaining_count = math.log(
        settings.min_acceptance / max(acceptance, settings.min_acceptance), settings.false_alarm_rate
    )
    return min(settings.stages, completed_count + 1 + math.ceil(remaining_count))


def _add_stages(
    loop: StageLoop, checkpoint_path: Path | None, progress: ProgressReporter, work_after_stages: float
) -> str | None:
    """Train the remaining stages, saving a checkpoint after each. Return the reason if training stops early."""
    state = loop.state
    stage_work = _estimate_stage_work(state.settings)
    try:
        for stage in range(len(state.stage_records), len(stage_work)):
            expected_stage_count = _estimate_stage_count(state.settings, stage, state.acceptance)
            progress.set_remaining_work(sum(stage_work[stage:expected_stage_count]) + work_after_stages)
            with progress.track_step(stage_work[stage]):
                loop.add_stage()
            if checkpoint_path:
                state.save(checkpoint_path)
            progress.log_message(_format_last_stage(state))
    except TrainingStopped as stop:
        if not state.stage_records:
            raise DataError(f"no stage could be trained: {stop}") from stop
        progress.log_message(f"stopped after {len(state.stage_records)} stages: {stop}")
        return str(stop)
    return None


def _format_last_stage(state: Checkpoint) -> str:
    """Return the log line with the metrics of the most recent stage."""
    assert state.cascade is not None
    record = state.stage_records[-1]
    line = (
        f"stage {len(state.stage_records) - 1:2}: {state.cascade.stage_sizes[-1]:3} trees, {record.negatives} negatives"
    )
    if round(record.false_alarm_rate, 3) == 1:
        return f"{line}; this stage improves the scores, and need not reject any window"
    line += f", hit rate {record.hit_rate:.4f}, false positive rate {record.false_alarm_rate:.3f}"
    line += f"; cumulative background acceptance {record.acceptance:.1e}"
    if record.held_out_hit_rate is not None:
        line += f", held-out hit rate {record.held_out_hit_rate:.3f}"
    if has_missed_target(state.cascade, -1, record.false_alarm_rate, state.settings.to_dict()):
        line += f"; reached max_trees and missed false_alarm_rate={state.settings.false_alarm_rate:g}"
    return line
