"""The report at the end of training: average precision, recall, speed, and advice if the model is inaccurate."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lcdetect.core.boxes import compute_box_sizes
from lcdetect.core.formatting import format_count
from lcdetect.core.subjects import HEADS, OBJECTS
from lcdetect.detection.detector import Detector
from lcdetect.evaluation.bootstrap import bootstrap_average_precision
from lcdetect.evaluation.curves import compute_curve
from lcdetect.evaluation.matching import MatchedFrame, match_detections
from lcdetect.evaluation.rules import FACE_RULE, OVERLAP_RULE
from lcdetect.evaluation.sizes import MIN_DETECTABLE_SIZE_FRACTION
from lcdetect.model.cascade import Cascade
from lcdetect.model.model import Model
from lcdetect.model.objects import UNBOUNDED_BOX_SIZE
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.false_positive_rate import FalsePositiveProfile

_MATCHING_RULES = {HEADS: FACE_RULE, OBJECTS: OVERLAP_RULE}
_MAX_IMAGES = 100
_MIN_OBJECTS_FOR_RELIABLE_ESTIMATE = 30
_MIN_IMAGES_FOR_BOOTSTRAP = 5
_Z_SCORE_95 = 1.96
_MAX_ACCEPTABLE_FALSE_POSITIVE_RATE = 0.08  # fraction of unrelated images with a detection
_MIN_ACCEPTABLE_AP = 0.6
_MIN_ACCEPTABLE_RECALL = 0.75  # at the lowest threshold
_MIN_UNDERSIZED_FRACTION = 0.2  # of the labels, from which their size is reported as the cause of a low AP
_MAX_FACE_CHECK_IMAGES = 24
_MIN_MEDIAN_FACE_SCORE = 0.3


def create_training_report(
    model: Model,
    images: Sequence[TrainingImage],
    source_description: str,
    is_held_out: bool,
    false_positive_profile: FalsePositiveProfile | None = None,
    are_composites: bool = False,
) -> list[str]:
    """Evaluate a model, and format the results per class.

    Parameters
    ----------
    model : Model
        Finalized model.
    images : sequence of TrainingImage
        Labeled images at their original scale. The first `_MAX_IMAGES` are used.
    source_description : str
        Description of `images` for the heading, such as "held-out images".
    is_held_out : bool
        Whether the images are real (not composited) and were not used for training.
    false_positive_profile : FalsePositiveProfile, optional
        Adds a line on the false positive rate on unrelated images.
    are_composites : bool
        Whether `images` are composited crops. Their AP does not predict that on real images, so no advice follows.

    Returns
    -------
    list of str
        Lines of the report.
    """
    images = images[:_MAX_IMAGES]
    pipeline = Detector(model, threads=1).build_pipeline()
    rule = _MATCHING_RULES[model.subject]
    frames_by_class: dict[str, list[MatchedFrame]] = {name: [] for name in pipeline.class_names}
    scan_seconds = []
    for image in images:
        pixels = image.read_pixels(color=True)
        start_time = time.thread_time()
        all_detections = pipeline.run(pixels)
        scan_seconds.append(time.thread_time() - start_time)
        for name, frames in frames_by_class.items():
            detections = all_detections.of_class(name)
            in_class = image.class_names == name if name else np.ones(len(image.boxes), bool)
            frames.append(
                match_detections(
                    detections.boxes, detections.scores, image.boxes[in_class], image.ignore[in_class], rule
                )
            )
    curves = {name: compute_curve(frames) for name, frames in frames_by_class.items()}
    lines = [f"training report, on {source_description}:"]
    low_ap_curves = []
    for name, curve in curves.items():
        false_positives_per_image, recall = curve.at_threshold(pipeline.threshold)
        lower, upper = _compute_wilson_interval(curve.compute_average_precision(), curve.label_count)
        if len(images) >= _MIN_IMAGES_FOR_BOOTSTRAP:
            bootstrap_interval = bootstrap_average_precision([frames_by_class[name]], np.arange(len(images)))
            lower, upper = min(lower, bootstrap_interval[0]), max(upper, bootstrap_interval[1])
        if curve.label_count and upper < _MIN_ACCEPTABLE_AP:
            low_ap_curves.append(curve)
        metrics = (
            f"AP {curve.compute_average_precision():.2f} (likely {lower:.2f} to {upper:.2f}); "
            f"at the default threshold of {pipeline.threshold:g}, "
            f"recall is {recall:.0%} of {format_count(curve.label_count, 'object')}, "
            f"with {false_positives_per_image:.1f} false positives per image"
        )
        lines.append(f"  {name and name + ': '}{metrics if curve.label_count else 'no labels were held out'}")
    lines.append(
        f"  a scan takes about {1000 * np.median(scan_seconds):.0f} ms per image on one core, "
        f"for sizes {_format_size_range(model)}"
    )
    if false_positive_profile:
        lines.append(f"  {_format_false_positive_rate(false_positive_profile, pipeline.threshold)}")
    if are_composites:
        return [
            *lines,
            "  Accuracy on real images was not measured, and may be higher or lower: measure it with `lcdetect eval`.",
        ]
    if not is_held_out or any(curve.label_count < _MIN_OBJECTS_FOR_RELIABLE_ESTIMATE for curve in curves.values()):
        lines.append(
            f"  These estimates are {'imprecise' if is_held_out else 'optimistic'}: "
            "evaluate the model on other images with `lcdetect eval`."
        )
    if low_ap_curves:
        has_low_recall = any(
            curve.true_positive_counts.max(initial=0) < _MIN_ACCEPTABLE_RECALL * curve.label_count
            for curve in low_ap_curves
        )
        lines.append(f"  AP is below {_MIN_ACCEPTABLE_AP}. {_get_advice(model, images, has_low_recall)}")
    return lines


def has_missed_target(cascade: Cascade, stage: int, false_alarm_rate: float, settings: Mapping[str, Any]) -> bool:
    """Return whether `stage` of a classic `cascade` reached max_trees with a `false_alarm_rate` above its target."""
    return bool(
        cascade.is_classic
        and settings["features"] in ("haar", "lbp")
        and not settings.get("soft_cascade")  # Its stages have a fixed number of trees.
        and cascade.stage_sizes[stage] >= settings["max_trees"]
        and false_alarm_rate > settings["false_alarm_rate"]
    )


def describe_missed_stages(model: Model) -> list[str]:
    """Return a line that names the stages of a newly trained `model` that missed false_alarm_rate, or no line."""
    rates = {
        stage: record["false_alarm_rate"]
        for stage, record in enumerate(model.history["stages"][: model.cascade.stage_count])
        if has_missed_target(model.cascade, stage, record["false_alarm_rate"], model.settings)
    }
    if not rates:
        return []
    return [
        f"{len(rates)} of {model.cascade.stage_count} stages reached max_trees={model.settings['max_trees']} "
        f"and missed false_alarm_rate={model.settings['false_alarm_rate']:g}: "
        + ", ".join(f"stage {stage} ({rate:.3f})" for stage, rate in rates.items())
        + ". They reject less background than planned; a recipe can raise max_trees or depth, or lower hit_rate."
    ]


def _compute_wilson_interval(proportion: float, sample_count: float) -> tuple[float, float]:
    """Return the 95% Wilson score interval. Unlike the bootstrap, it is wide for a perfect score on few objects."""
    z_squared = _Z_SCORE_95**2
    center = (proportion * sample_count + z_squared / 2) / (sample_count + z_squared)
    half_width = (
        _Z_SCORE_95
        * math.sqrt(sample_count * proportion * max(1 - proportion, 0) + z_squared / 4)
        / (sample_count + z_squared)
    )
    return max(center - half_width, 0), center + half_width


def _format_false_positive_rate(profile: FalsePositiveProfile, threshold: float) -> str:
    """State the false positive rate at `threshold`, and suggest a higher threshold if the rate is too high."""
    (rate,) = profile.compute_rates(np.array([threshold]))
    line = f"about {rate:.0%} of synthetic negative images get a false positive"
    if rate <= _MAX_ACCEPTABLE_FALSE_POSITIVE_RATE:
        return f"{line}; real images may be harder, so add images of the target environment with --negatives"
    return (
        f"{line}, so the model suits only images like yours. For other images, add examples with --negatives, "
        f"or detect with --threshold {profile.find_threshold(_MAX_ACCEPTABLE_FALSE_POSITIVE_RATE):g} at a lower recall"
    )


def _format_size_range(model: Model) -> str:
    has_max_size = model.objects is not None and model.objects.max_size < UNBOUNDED_BOX_SIZE
    return f"from {model.smallest_face:.0f} " + (
        f"to {model.objects.max_size:.0f} px" if model.objects and has_max_size else "px"
    )


def _get_advice(model: Model, images: Sequence[TrainingImage], has_low_recall: bool) -> str:
    """Return the measured cause of a low average precision on `images`, and its remedy."""
    label_sizes = np.concatenate([compute_box_sizes(image.boxes[~image.ignore]) for image in images])
    undersized_fraction = (label_sizes < MIN_DETECTABLE_SIZE_FRACTION * model.smallest_face).mean()
    if undersized_fraction >= _MIN_UNDERSIZED_FRACTION:
        return (
            f"{undersized_fraction:.0%} of the labels are below the scan's minimum size of "
            f"{model.smallest_face:.3g} px; `lcdetect detect --min-face` upscales the images."
        )
    if has_low_recall:
        return "Recall is low at every threshold: label more images, and use one class per distinct viewpoint."
    return (
        "False positives outscore objects: view the highest-scoring ones with `lcdetect eval --out DIR`. "
        "Label those that are objects, and add images of the others with --negatives."
    )


def get_non_face_warning(images: Sequence[TrainingImage], are_crops: bool) -> str | None:
    """Check with the default model that labels for a head-and-shoulders window are faces.

    Parameters
    ----------
    images : sequence of TrainingImage
        Training images. Up to 3 labels in each of at most `_MAX_FACE_CHECK_IMAGES` are scored.
    are_crops : bool
        Whether the images were composited from crops, which selects the wording.

    Returns
    -------
    str or None
        A warning if the median score is below `_MIN_MEDIAN_FACE_SCORE`.
    """
    labeled_images = [image for image in images if image.is_labeled and not image.ignore.all()]
    if not labeled_images:
        return None
    detector = Detector(threads=1)
    subsample = labeled_images[:: 1 + len(labeled_images) // _MAX_FACE_CHECK_IMAGES]
    scores = [detector.score(image.read_pixels(color=True), image.boxes[~image.ignore][:3]) for image in subsample]
    if np.median(np.concatenate(scores)) >= _MIN_MEDIAN_FACE_SCORE:
        return None
    if are_crops:
        return (
            "warning: these crops do not look like head and shoulders, so boxes would cover only their upper center; "
            "if each crop is the object itself, run `lcdetect train` and add --window object"
        )
    return (
        "warning: these labels do not look like faces, but get a head-and-shoulders window; "
        "for other objects, run `lcdetect train` and add --window object"
    )
