"""Run detectors on labeled frames at several scales, or take stored predictions, and match them to the labels."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from lcdetect.core.detections import Detections
from lcdetect.core.errors import DataError
from lcdetect.evaluation.curves import Curve, compute_curve
from lcdetect.evaluation.matching import MatchedFrame, match_detections
from lcdetect.evaluation.rules import MatchRule, get_precision_rule
from lcdetect.evaluation.sizes import SizeRange
from lcdetect.evaluation.tracking_metrics import TrackingMetrics, compute_tracking_metrics, has_track_ids
from lcdetect.io.images import correct_pixel_aspect, rescale_image
from lcdetect.io.labels.entries import ImageEntry
from lcdetect.io.labels.images import LabelledImage, iter_with_pixels
from lcdetect.io.labels.locate import PathIndex
from lcdetect.io.labels.predictions import ImagePredictions
from lcdetect.io.video.reading import read_pixel_aspect


class DetectorAdapter(NamedTuple):
    """A common interface to lcdetect's models and to user-supplied functions.

    Attributes
    ----------
    detect : callable
        Maps a BGR image, and a SizeRange in its pixels, to Detections.
    classes : sequence of str
        Each class is scored separately. The empty name stands for all labels.
    min_size : float
        Minimum box size of the scan in pixels, or 0 if unknown.
    detects_objects : bool
        Whether the boxes enclose entire objects rather than heads.
    """

    detect: Callable[[np.ndarray, SizeRange], Detections]
    classes: Sequence[str] = ("",)
    min_size: float = 0.0
    detects_objects: bool = False


@dataclass(eq=False)
class DetectorResult:
    """The matched detections of one detector, at one scale, for one class.

    Attributes
    ----------
    detector_name : str
    scale : float
        Factor by which the images were resized before detection.
    rule : MatchRule
    class_name : str
        Empty unless classes are scored separately.
    frames : list of MatchedFrame
        In the order of the ground truth, with boxes in pixels of the original images.
    detection_seconds : list of float
        Wall-clock time for each frame. Empty for stored predictions.
    tracking_metrics : TrackingMetrics, optional
        Set if both the labels and the predictions have track ids.
    """

    detector_name: str
    scale: float
    rule: MatchRule
    class_name: str = ""
    frames: list[MatchedFrame] = field(default_factory=list)
    detection_seconds: list[float] = field(default_factory=list)
    tracking_metrics: TrackingMetrics | None = None

    @property
    def name(self) -> str:
        """The detector's name, followed by the class name if there is one."""
        return f"{self.detector_name}: {self.class_name}" if self.class_name else self.detector_name

    @cached_property
    def roc(self) -> Curve:
        """The curve of `frames`, for recall at a false positive rate."""
        return compute_curve(self.frames)

    @cached_property
    def precision_frames(self) -> list[MatchedFrame]:
        """`frames`, rematched with the rule for average precision."""
        return self._rematch_frames([frame.ignore for frame in self.frames], extra_pixels=0)

    @cached_property
    def precision_curve(self) -> Curve:
        """The curve of `precision_frames`, for average precision."""
        return compute_curve(self.precision_frames)

    def compute_subset_curve(self, ignore_masks: Sequence[np.ndarray]) -> Curve:
        """Compute the precision curve of a WIDER FACE subset, from one (n_labels,) bool ignore mask per frame.

        WIDER's tools treat box corners as inclusive, so each width and height is increased by one pixel.
        """
        return compute_curve(self._rematch_frames(ignore_masks, extra_pixels=1))

    def _rematch_frames(self, ignore_masks: Sequence[np.ndarray], extra_pixels: int) -> list[MatchedFrame]:
        """Match again with the rule for average precision, adding `extra_pixels` to each width and height."""
        rule = get_precision_rule(self.rule)
        padding = np.array([0, 0, extra_pixels, extra_pixels])
        return [
            match_detections(
                frame.boxes + padding, frame.scores, frame.label_boxes + padding, ignore, rule, frame.crowd_boxes
            )
            for frame, ignore in zip(self.frames, ignore_masks, strict=True)
        ]

    @property
    def mean_milliseconds(self) -> float | None:
        """Mean detection time per frame, or None for stored predictions."""
        return 1000 * float(np.mean(self.detection_seconds)) if self.detection_seconds else None


def run_detectors(
    ground_truth: Sequence[LabelledImage],
    detectors: Mapping[str, DetectorAdapter],
    scales: Sequence[float],
    rule: MatchRule,
    sizes: SizeRange,
    progress: bool,
) -> list[DetectorResult]:
    """Run and time every detector at every scale, and match its detections to the labels.

    The detectors are interleaved on each frame, so that changes in system load affect all of them equally.

    Parameters
    ----------
    ground_truth : sequence of LabelledImage
    detectors : mapping from name to DetectorAdapter
    scales : sequence of float
        Factors by which each image is resized.
    rule : MatchRule
    sizes : SizeRange
        Box sizes to detect, at scale 1.
    progress : bool
        Show a progress bar.

    Returns
    -------
    list of DetectorResult
        Ordered by detector, then scale, then class.
    """
    runs = [
        (
            detector,
            scale,
            {class_name: DetectorResult(name, scale, rule, class_name) for class_name in detector.classes},
        )
        for name, detector in detectors.items()
        for scale in scales
    ]
    frames = tqdm(
        iter_with_pixels(ground_truth, color=True),
        total=len(ground_truth),
        leave=False,
        disable=None if progress else True,
    )
    get_pixel_aspect = cache(read_pixel_aspect)
    for image_index, (image, pixels) in enumerate(frames):
        square_pixels = pixels if image.frame is None else correct_pixel_aspect(pixels, get_pixel_aspect(image.path))
        scaled_images = {scale: rescale_image(square_pixels, scale) for scale in scales}
        for detector, scale, results_by_class in runs:
            if not image_index:
                detector.detect(scaled_images[scale], sizes.rescale(scale))  # Warm up: compiling is not timed.
            start_time = time.perf_counter()
            detections = detector.detect(scaled_images[scale], sizes.rescale(scale))
            seconds = time.perf_counter() - start_time
            box_scale = np.tile(np.divide(pixels.shape[1::-1], scaled_images[scale].shape[1::-1]), 2)
            for class_name, result in results_by_class.items():
                class_detections = detections.of_class(class_name)
                result.detection_seconds.append(seconds)
                result.frames.append(
                    _match_class(class_detections.boxes * box_scale, class_detections.scores, image, class_name, rule)
                )
    return [result for _, _, results_by_class in runs for result in results_by_class.values()]


def get_labeled_classes(ground_truth: Sequence[LabelledImage]) -> set[str]:
    """Return the class names that occur in `ground_truth`."""
    return {name for image in ground_truth if image.classes is not None for name in image.classes.tolist()}


def _match_class(
    boxes: np.ndarray, scores: np.ndarray, image: LabelledImage, class_name: str, rule: MatchRule
) -> MatchedFrame:
    """Match detections to the labels of `class_name` in `image`, or to all of its labels if the name is empty."""
    in_class = (
        image.classes == class_name if class_name and image.classes is not None else np.ones(len(image.boxes), bool)
    )
    is_crowd = in_class & (image.attributes.get("crowd", 0) > 0)
    return match_detections(boxes, scores, image.boxes[in_class], image.ignore[in_class], rule, image.boxes[is_crowd])


class _GroundTruthIndex:
    """Look up the labeled image that a prediction refers to: by COCO image id, file name or frame index."""

    def __init__(self, ground_truth: Sequence[LabelledImage], predicted_names: Iterable[str]) -> None:
        self._path_index = PathIndex((image.path for image in ground_truth), predicted_names)
        self._by_image_id = {image.image_id: image for image in ground_truth}
        self._by_path_and_frame = {(image.path, image.frame): image for image in ground_truth}
        self._by_frame_index = {
            image.sequence_index if image.frame is None else image.frame: image for image in ground_truth
        }
        is_single_video = len({image.path for image in ground_truth}) == 1 and ground_truth[0].frame is not None
        self._is_unnamed_video = is_single_video and not ground_truth[0].path.exists()

    def find_image(self, entry: ImageEntry) -> LabelledImage | None:
        """Return the labeled image of `entry`, or None if it has no labels."""
        if entry.image_id is not None:
            return self._by_image_id.get(entry.image_id)
        if entry.image_names and (path := self._path_index.find(entry.image_names[0])):
            if _are_in_sibling_directories(Path(entry.image_names[0]), path):
                return None
            return self._by_path_and_frame.get((path, None)) or self._by_path_and_frame.get((path, entry.frame_index))
        if not entry.image_names or self._is_unnamed_video:
            return self._by_frame_index.get(entry.frame_index)
        return None


def _are_in_sibling_directories(predicted_path: Path, labeled_path: Path) -> bool:
    """Return whether the paths are two existing files in sibling directories, such as cam1/1.jpg and cam2/1.jpg."""
    if not (os.path.isfile(predicted_path) and labeled_path.is_file()) or predicted_path.samefile(labeled_path):
        return False
    directory, other_directory = predicted_path.absolute().parent, labeled_path.absolute().parent
    return not directory.samefile(other_directory) and directory.parent.samefile(other_directory.parent)


def score_predictions(
    ground_truth: Sequence[LabelledImage],
    predictions: Sequence[ImagePredictions],
    name: str,
    rule: MatchRule,
    sizes: SizeRange,
) -> tuple[list[DetectorResult], int]:
    """Match stored predictions to the labels.

    Parameters
    ----------
    ground_truth : sequence of LabelledImage
    predictions : sequence of ImagePredictions
    name : str
        Detector name of the results.
    rule : MatchRule
    sizes : SizeRange
        Predicted boxes outside this range are discarded.

    Returns
    -------
    results : list of DetectorResult
        One for each labeled class if the predictions have several classes, all of them labeled. Otherwise one.
    unlabeled_frame_count : int
        Number of predicted frames that were skipped because they are not in `ground_truth`.

    Raises
    ------
    DataError
        If there are predictions, but none for an image of `ground_truth`.
    """
    index = _GroundTruthIndex(
        ground_truth, (item.entry.image_names[0] for item in predictions if item.entry.image_names)
    )
    predictions_by_image = defaultdict(list)
    for item in predictions:
        predictions_by_image[index.find_image(item.entry)].append(item)
    unlabeled_frames = predictions_by_image.pop(None, [])
    if predictions and not predictions_by_image:
        origin = predictions[0].entry.origin
        raise DataError(f"{origin}: none of the images or frames in this file is in the ground truth")
    predicted_classes = {class_name for item in predictions for class_name in item.classes.tolist()}
    labeled_classes = get_labeled_classes(ground_truth)
    is_per_class = len(predicted_classes) > 1 and predicted_classes <= labeled_classes
    class_names = sorted(labeled_classes) if is_per_class else [""]  # A class without predictions counts in mean AP.
    results = [
        _fill_result(ground_truth, predictions_by_image, DetectorResult(name, 1.0, rule, class_name), sizes)
        for class_name in class_names
    ]
    return results, len(unlabeled_frames)


def _fill_result(
    ground_truth: Sequence[LabelledImage],
    predictions_by_image: Mapping[Any, list[ImagePredictions]],
    result: DetectorResult,
    sizes: SizeRange,
) -> DetectorResult:
    """Add the matched predictions of its class to the empty `result`, and tracking metrics if there are track ids."""
    class_name = result.class_name
    track_ids = []
    for image in ground_truth:
        tables = [
            np.column_stack([item.boxes, item.scores, item.track_ids])[
                ((item.classes == class_name) | (not class_name)) & sizes.contains(item.boxes)
            ]
            for item in predictions_by_image[image]
        ]
        boxes, scores, frame_track_ids = np.split(np.concatenate([np.empty((0, 6)), *tables]), [4, 5], axis=1)
        result.frames.append(_match_class(boxes, scores[:, 0], image, class_name, result.rule))
        track_ids.append(frame_track_ids[np.argsort(-scores[:, 0], kind="stable"), 0])  # in MatchedFrame's order
    if (
        not class_name
        and has_track_ids(track_ids)
        and has_track_ids([image.attributes.get("id") for image in ground_truth])
    ):
        result.tracking_metrics = compute_tracking_metrics(ground_truth, result.frames, track_ids, result.rule)
    return result
