"""Fit the cost-sensitive logistic regression that scores large boxes in `blur`, and write models/large-faces.json.

It is fitted on validation images, which no model is trained on, and on the validation cameras.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import heads
import numpy as np
from cameras import Camera, load_cameras, read_frames
from close_up import AUGMENTER
from logistic import LogisticExamples, fit_logistic_regression, pad_stored_weights, to_weight_dict, write_weights
from room_labels import FRAME_STRIDE

from lcdetect.core.boxes import clip_boxes, compute_box_sizes
from lcdetect.core.detections import Detections
from lcdetect.detection.bodies import EstimateBodyBoxes
from lcdetect.detection.detector import Detector
from lcdetect.detection.head_refinement import HeadCandidates
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.large_box_rescoring import (
    FEATURE_NAMES,
    compute_best_head_confidence,
    compute_truncation,
    extract_large_box_features,
)
from lcdetect.detection.shadows import brighten_shadows
from lcdetect.evaluation.matching import FALSE_POSITIVE
from lcdetect.io.images import rescale_image
from lcdetect.jobs.blur import large_faces_step
from lcdetect.jobs.sources import find_sources, stated_length
from lcdetect.scene.scene import RecordedScene
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.refiner.targets import LOOSE_CRITERION, assign_targets

_FRAMES_PER_CAMERA = 100
_IMAGE_SIZE_RANGE_PX = (350, 800)
_AUGMENTATION_COUNT = 6
_ROTATION_PROBABILITY = 0.15
_L2_PENALTY = 2e-5

# A false positive costs more the more it redacts: (box size / image size / reference fraction) ** exponent.
_REFERENCE_SIZE_FRACTION = 0.07
_MAX_SIZE_RATIO = 5
# Without and with a confident head in the image: a false positive near a person may redact their activity.
_COST_EXPONENTS = (0.9, 2.1)
# A video false positive costs more, because its track keeps it over many frames.
_IMAGE_FALSE_POSITIVE_COST, _VIDEO_FALSE_POSITIVE_COST = 0.6, 4.0

# A false negative costs more the more recognizable the face is. It is the product of three factors:
_MISS_COST_BY_SIZE_PX = ((16, 100), (0.9, 5.6))  # (box sizes, costs), interpolated linearly.
_MISS_COST_BY_SIZE_FRACTION = ((0.25, 0.6), (1, 5))  # (box size / image size, costs), likewise.
_MAX_TRUNCATION_COST = 3.0  # Faces cut by a still image's edge have low scores and small redaction boxes.


class LabeledCandidates(NamedTuple):
    """The large-head candidates of one image, with their labels.

    Attributes
    ----------
    context : ImageContext
        The image, and its scene view if it is a video frame.
    detections : Detections
        Output of the default detector.
    candidates : HeadCandidates
        N candidates from the large-face search.
    labels : (N,) ndarray
        1 for a head, -1 for a false positive, and 0 if ambiguous.
    """

    context: ImageContext
    detections: Detections
    candidates: HeadCandidates
    labels: np.ndarray


class CandidateCollector:
    """Run the large-face search of `blur`, and label its candidates from the ground truth."""

    def __init__(self) -> None:
        self._pipeline = Detector(threads=1).build_pipeline().exclude_steps(EstimateBodyBoxes)
        step = large_faces_step(self._pipeline)
        assert step
        self._large_face_step = step

    def collect_from_image(
        self, training_image: TrainingImage, rng: np.random.Generator
    ) -> Iterator[LabeledCandidates]:
        """Yield the candidates of a rescaled, sometimes rotated `training_image`, then of its strong augmentations."""
        original = training_image.read_pixels(color=True)
        scale = min(1, rng.uniform(*_IMAGE_SIZE_RANGE_PX) / np.sqrt(np.prod(original.shape[:2])))
        pixels, true_boxes = brighten_shadows(rescale_image(original, scale)), training_image.boxes * scale
        for _ in range(rng.choice((1, 1, 2, 3, 3)) if rng.random() < _ROTATION_PROBABILITY else 0):
            x, y, w, h = true_boxes.T
            pixels, true_boxes = np.rot90(pixels).copy(), np.column_stack([y, pixels.shape[1] - x - w, h, w])
        variants = [(pixels, true_boxes, training_image.ignore)]
        if not training_image.ignore.all():
            variants += [AUGMENTER.augment_image(training_image, original, rng)[:3] for _ in range(_AUGMENTATION_COUNT)]
        for pixels, true_boxes, ignore in variants:
            context = ImageContext(pixels)
            detections = self._pipeline.detect(context)
            _, candidates = self._large_face_step.search(detections, context)
            yield LabeledCandidates(context, detections, candidates, _label_candidates(candidates, true_boxes, ignore))

    def collect_from_video(self, camera: Camera) -> Iterator[LabeledCandidates]:
        """Yield the candidates of evenly spaced frames of `camera`, detected with its scene model."""
        (source,), _ = find_sources(camera.video_path, as_frames=True)
        frame_count = camera.stop_frame or stated_length(source)
        scene = RecordedScene(frame_count, partial(read_frames, source))
        for frame_index, pixels, _ in read_frames(
            source, range(0, frame_count, FRAME_STRIDE * max(1, frame_count // (FRAME_STRIDE * _FRAMES_PER_CAMERA)))
        ):
            scene.step = frame_index
            if model := scene.observe(self._pipeline, [pixels], None):
                pipeline = self._pipeline.bind_scene(model.scanning_all())
                context = ImageContext(brighten_shadows(pixels), pipeline.create_image_context(pixels).scene_view)
                detections = pipeline.detect(context)
                _, candidates = self._large_face_step.search(detections, context)
                is_best_match = camera.match_person_ids(frame_index, candidates.boxes, candidates.looks) >= 0
                individual_matches = np.array(
                    [camera.match_person_ids(frame_index, box[None], np.ones(1))[0] for box in candidates.boxes]
                )
                yield LabeledCandidates(
                    context,
                    detections,
                    candidates,
                    np.select([is_best_match, individual_matches == FALSE_POSITIVE], [1, -1], 0),
                )


def _label_candidates(candidates: HeadCandidates, true_boxes: np.ndarray, ignore: np.ndarray) -> np.ndarray:
    """Return (N,) labels: 1 for the best-scoring match of each head, -1 for a false positive, and otherwise 0.

    `true_boxes` is (M, 4) as (x, y, w, h), and `ignore` holds their (M,) ignore flags.
    """
    labels, _, _, nearest_indices = assign_targets(candidates.boxes, true_boxes, ignore, LOOSE_CRITERION)
    positive_indices = np.flatnonzero(labels > 0)
    positive_indices = positive_indices[np.argsort(-candidates.looks[positive_indices], kind="stable")]
    labels[np.delete(positive_indices, np.unique(nearest_indices[positive_indices], return_index=True)[1])] = 0
    return labels


def iter_labeled_candidates(data_directory: Path) -> Iterator[LabeledCandidates]:
    """Yield the labeled candidates of the validation images in `data_directory`, and then of the real cameras."""
    collector, rng = CandidateCollector(), np.random.default_rng(0)
    for training_images in (
        heads.load_wider(data_directory),
        heads.load_imagen(data_directory),
        list(map(TrainingImage, heads.list_backgrounds(data_directory))),
    ):
        for training_image in heads.get_validation_split(training_images):
            yield from collector.collect_from_image(training_image, rng)
    for camera in load_cameras(data_directory):
        if camera.weight == 1:  # The synthetic rooms show people from the models' training data.
            yield from collector.collect_from_video(camera)


def create_examples(sample: LabeledCandidates) -> LogisticExamples:
    """Convert the unambiguous candidates of `sample` to examples, weighted by their misclassification cost.

    An image's total weight grows as the square root of its head count, so that crowds do not dominate.
    """
    box_sizes = compute_box_sizes(sample.candidates.boxes)
    size_fractions = compute_box_sizes(clip_boxes(sample.candidates.boxes, sample.context.size)) / np.sqrt(
        np.prod(sample.context.size)
    )
    miss_costs = np.interp(box_sizes, *_MISS_COST_BY_SIZE_PX) * np.interp(size_fractions, *_MISS_COST_BY_SIZE_FRACTION)
    if not sample.context.scene_view:
        miss_costs *= _MAX_TRUNCATION_COST ** compute_truncation(sample.candidates.boxes, sample.context.size)
    exponent = np.interp(compute_best_head_confidence(sample.candidates), (0, 1), _COST_EXPONENTS)
    false_positive_costs = np.minimum(size_fractions / _REFERENCE_SIZE_FRACTION, _MAX_SIZE_RATIO) ** exponent
    false_positive_costs *= _VIDEO_FALSE_POSITIVE_COST if sample.context.scene_view else _IMAGE_FALSE_POSITIVE_COST
    is_head = sample.labels > 0
    weights = np.where(is_head, miss_costs, false_positive_costs) / np.sqrt(1 + is_head.sum() / 4)
    examples = LogisticExamples(
        extract_large_box_features(sample.candidates, sample.detections, sample.context),
        is_head,
        np.zeros(len(size_fractions)),
        weights,
    )
    return LogisticExamples(*(column[sample.labels != 0] for column in examples))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory of the training datasets")
    with pad_stored_weights("large-faces"):
        examples = LogisticExamples.concatenate(
            [create_examples(sample) for sample in iter_labeled_candidates(parser.parse_args().data)]
        )
    write_weights(
        "large-faces",
        {
            "whole head": to_weight_dict(
                FEATURE_NAMES, fit_logistic_regression(examples, [0] * len(FEATURE_NAMES), _L2_PENALTY)
            )
        },
    )
