"""Adaptation of a model to one camera, by inserting a gate: extra stages trained on that scene's false positives.

The gate does not change the score of a window that passes it. Its positive class is made as broad as possible, so that
it rejects only the false positives that it was trained on. That class consists of the user's labels, the model's
prototypes blended with scene texture, random windows of the scene, and mirror images of the false positives.
"""

from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lcdetect.core.errors import UsageError, require
from lcdetect.core.files import PathLike
from lcdetect.core.options import split_options
from lcdetect.core.outputs import reject_overwriting_inputs
from lcdetect.core.sections import create_sections_output
from lcdetect.core.threads import map_threaded, resolve_thread_count
from lcdetect.detection.detector import Detector
from lcdetect.evaluation.matching import FALSE_POSITIVE, match_detections
from lcdetect.io.loading import ModelLike, load_detector_model, resolve_model_path
from lcdetect.model.cascade import Cascade
from lcdetect.model.model import MODEL_FORMAT, Model
from lcdetect.training.data.inputs import DataOptions, SampleReader, SampleSource
from lcdetect.training.data.layout import SampleLayout
from lcdetect.training.data.mining import HardNegativeMiner, MiningRequest, NegativeSamples
from lcdetect.training.data.moving_objects import ignore_moving_objects
from lcdetect.training.data.positives import count_objects, extract_positives
from lcdetect.training.data.samples import ScoredSamples, evaluate_cascade
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.families import TRAINING_METHODS
from lcdetect.training.progress import ProgressReporter
from lcdetect.training.seeds import RandomStream, create_rng
from lcdetect.training.settings import create_settings
from lcdetect.training.stages.assembly import create_accept_all_cascade
from lcdetect.training.stages.protocol import TrainingContext

_TARGET_SAMPLE_COUNT = 12_000  # false positives; also the approximate count of each type of sample that must pass
_MAX_COPIES = 20  # jittered copies per label
_MAX_MINING_PASSES = 300
_HOLDOUT_DIVISOR = 5  # The last 1/5 of the frames is held out.
_MAX_EVALUATED_FRAMES = 60
_PROTOTYPE_CONTRAST_RANGE = (0.8, 2.2)
_TEXTURE_WEIGHT_RANGE = (0.2, 0.8)


@dataclass(frozen=True)
class AdaptOptions:
    """Options of `adapt` other than those for reading the data.

    Attributes
    ----------
    out : path or None
        Model file to write.
    overwrite : bool
        Allow `out` to replace an existing file.
    seed : int
        Random seed.
    threads : int or None
        Number of worker threads. None selects the default.
    progress : bool
        Report progress on standard error.
    """

    out: PathLike | None = None
    overwrite: bool = False
    seed: int = 0
    threads: int | None = None
    progress: bool = True


def adapt(model: ModelLike, positives: SampleSource = None, negatives: SampleSource = None, **options: Any) -> Model:
    """Adapt a model to one camera, so that it rejects the false positives of that scene.

    The last fifth of the frames is held out to measure the effect. The model keeps its window and feature family.

    Parameters
    ----------
    model : Model, path or name
        Model to adapt.
    positives : SampleSource, optional
        Labeled frames of the scene.
    negatives : SampleSource, optional
        Video or images of the empty scene. At least one of `positives` and `negatives` is required.
    **options
        Fields of `AdaptOptions` and `DataOptions`.

    Returns
    -------
    Model
        The adapted model. ``history["adapted"]`` describes the measured effect.
    """
    adapt_options, data_options = split_options(options, AdaptOptions, DataOptions)
    if positives is None and negatives is None:
        raise UsageError("adaptation requires negatives (video of the empty scene), positives (labeled video), or both")
    if not isinstance(model, Model):
        reject_overwriting_inputs([adapt_options.out], [resolve_model_path(model)])
    base_model = load_detector_model(model)
    threads = resolve_thread_count(adapt_options.threads)
    output_path, overwrite = adapt_options.out, adapt_options.overwrite
    with (
        create_sections_output(output_path, MODEL_FORMAT, overwrite).acquire_lock() if output_path else nullcontext(),
        closing(SampleReader(data_options, base_model.window_size, [output_path], threads)) as reader,
        closing(ProgressReporter(adapt_options.progress)) as progress,
    ):
        all_positives = [sample.image for sample in reader.read_samples(positives, as_negatives=False)]
        all_negatives = [sample.image for sample in reader.read_samples(negatives, as_negatives=True)]
        reader.problems.raise_if_errors()
        for line in reader.descriptions:
            progress.log_message(line)
        all_negatives = ignore_moving_objects(all_negatives, base_model, threads)
        if moving_frame_count := sum(len(image.boxes) > 0 and not image.is_labeled for image in all_negatives):
            progress.log_message(
                f"{moving_frame_count} frames of the empty scene contain moving detections; these are not mined"
            )
        held_out = _select_held_out(all_negatives) + [
            image for image in _select_held_out(all_positives) if image.is_labeled
        ]
        positive_images = [image for image in all_positives if image not in held_out]
        scene_images = [image for image in all_negatives if image not in held_out]
        scene_images += [image for image in positive_images if image.is_labeled]
        require(scene_images, "positives and negatives contain no frames of the scene to mine")
        adapted_model = _train_gate(base_model, positive_images, scene_images, adapt_options, progress)
        evaluated_images = held_out[:: 1 + len(held_out) // _MAX_EVALUATED_FRAMES]
        summary = _summarize_adaptation(base_model, adapted_model, evaluated_images, threads)
        progress.log_message(summary)
        adapted_model = replace(adapted_model, history=base_model.history | {"adapted": summary})
        if output_path:
            adapted_model.save(output_path, overwrite)
    return adapted_model


def _select_held_out(images: list[TrainingImage]) -> list[TrainingImage]:
    """Return the last ``1 / _HOLDOUT_DIVISOR`` of `images`."""
    return images[len(images) - len(images) // _HOLDOUT_DIVISOR :]


def _train_gate(
    base_model: Model,
    positive_images: list[TrainingImage],
    scene_images: list[TrainingImage],
    options: AdaptOptions,
    progress: ProgressReporter,
) -> Model:
    """Return `base_model` with a gate against its false positives in `scene_images`, or unchanged if it has none."""
    cascade = base_model.cascade
    layout = SampleLayout.from_model(base_model)
    threads = resolve_thread_count(options.threads)
    overrides: dict[str, Any] = {"features": cascade.family.name, "seed": options.seed}
    if cascade.family.is_opencv_compatible and not cascade.is_classic:
        overrides |= {"soft_cascade": True, "depth": 4}
    settings = create_settings(overrides)
    method = TRAINING_METHODS[settings.features]
    feature_space = method.create_feature_space(layout, settings)
    miner = HardNegativeMiner(scene_images, layout, options.seed, threads, rotates_images=False)
    gate_index = cascade.stage_count - base_model.scanning.optional_stages

    def mine_windows(stages: Cascade, count: int, acceptance: float) -> NegativeSamples:
        return miner.mine_negatives(
            stages, MiningRequest(count, 0, acceptance), lambda _, pass_count: pass_count >= _MAX_MINING_PASSES
        ).negatives

    progress.log_message(f"mining false positives in {len(scene_images)} frames")
    false_positives = mine_windows(cascade.slice_stages(0, gate_index), _TARGET_SAMPLE_COUNT, acceptance=0)
    if not len(false_positives):
        progress.log_message("the model has no false positives in these frames, so it is unchanged")
        return base_model
    random_windows = mine_windows(create_accept_all_cascade(feature_space), _TARGET_SAMPLE_COUNT // 2, acceptance=1)
    scene_samples = np.concatenate([random_windows.samples, false_positives.samples[::2, :, ::-1]])
    object_count = sum(count_objects(image, layout) for image in positive_images)
    copy_count = min(_MAX_COPIES, 1 + _TARGET_SAMPLE_COUNT // (2 * object_count + 1))
    sample_groups = [scene_samples, extract_positives(positive_images, layout, settings, copy_count, threads)]
    if base_model.prototypes is not None:
        rng = create_rng(options.seed, RandomStream.SYNTHETIC_POSITIVES)
        sample_groups.append(_synthesize_positives(base_model.prototypes, scene_samples, rng))
    else:
        require(object_count, "the model stores no prototypes of its positives, so adaptation requires some labels")
    accepted_samples = np.concatenate(sample_groups)
    progress.log_message(
        f"training a gate to reject {len(false_positives)} false positives and accept {len(accepted_samples)} samples"
    )
    progress.start(0, 1)
    trainer = method.create_stage_trainer(TrainingContext(feature_space, settings, threads, progress.set_status))
    rejected: ScoredSamples = false_positives
    if base_model.scanning.max_skipped_stages:  # Large windows may skip these stages, so the gate must precede them.
        gate_index -= base_model.scanning.max_skipped_stages
        rejected = ScoredSamples(
            rejected.samples, evaluate_cascade(cascade.slice_stages(0, gate_index), rejected.samples, threads)[1]
        )
    return replace(
        base_model, cascade=trainer.insert_gate(cascade, gate_index, accepted_samples, rejected, options.seed)
    )


def _synthesize_positives(prototypes: np.ndarray, scene_samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Blend random `prototypes` with random `scene_samples` into (_TARGET_SAMPLE_COUNT, height, width) uint8 samples.

    Prototypes are averages, so they are smooth and have low contrast. Each gets a random contrast gain, and the mean
    brightness and a fraction of the texture of a scene sample.
    """
    patterns = prototypes[rng.integers(len(prototypes), size=_TARGET_SAMPLE_COUNT)].astype(np.float32)
    patterns -= patterns.mean(axis=(1, 2), keepdims=True)
    textures = scene_samples[rng.integers(len(scene_samples), size=_TARGET_SAMPLE_COUNT)].astype(np.float32)
    brightness = textures.mean(axis=(1, 2), keepdims=True)
    contrasts = rng.uniform(*_PROTOTYPE_CONTRAST_RANGE, (_TARGET_SAMPLE_COUNT, 1, 1))
    texture_weights = rng.uniform(*_TEXTURE_WEIGHT_RANGE, (_TARGET_SAMPLE_COUNT, 1, 1))
    blended = brightness + contrasts * patterns + texture_weights * (textures - brightness)
    return np.clip(blended, 0, 255).astype(np.uint8)


def _summarize_adaptation(base_model: Model, adapted_model: Model, held_out: list[TrainingImage], threads: int) -> str:
    """Compare both models' false and true positives on `held_out`. The text is stored in the model's history."""
    if not held_out:
        return "too few frames to keep any back; measure the effect with `lcdetect eval`"

    def compute_label_indices(model: Model) -> np.ndarray:
        detector = Detector(model, threads=1)

        def match_image(image: TrainingImage) -> np.ndarray:
            detections = detector.detect(image.source)
            return match_detections(detections.boxes, detections.scores, image.boxes, image.ignore).label_indices

        return np.concatenate(map_threaded(match_image, held_out, threads))

    before = compute_label_indices(base_model)
    after = compute_label_indices(adapted_model)
    summary = f"on {len(held_out)} held-out frames, at the default threshold: "
    summary += f"false alarms {(before == FALSE_POSITIVE).sum()} -> {(after == FALSE_POSITIVE).sum()}"
    if label_count := sum(int((~image.ignore).sum()) for image in held_out):
        summary += f"; labels found {(before >= 0).sum()} -> {(after >= 0).sum()} of {label_count}"
    return summary
