"""Train the refiner with which `blur` rescores both its models' large boxes and regresses them to whole heads."""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import close_up
import heads
import numpy as np
from pseudo_labels import load_pseudo_labels
from recipe import MODELS_DIRECTORY

import lcdetect
from lcdetect.core.boxes import compute_box_sizes, compute_iou_matrix, to_inner_boxes, to_outer_boxes
from lcdetect.core.detections import Detections
from lcdetect.core.threads import resolve_thread_count
from lcdetect.detection.bodies import EstimateBodyBoxes
from lcdetect.detection.head_refinement import (
    FACE_BOX_IN_HEAD,
    HEAD_REFINER_FILENAME,
    MIN_FACE_RAW_SCORE,
    MIN_HEAD_SCORE,
    MIN_LARGE_BOX_SIZE,
    write_refiner,
)
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.pipeline import Pipeline
from lcdetect.detection.refinement import RefineDetections
from lcdetect.detection.steps import PipelineStep
from lcdetect.model.refiner import MAX_DEPTH, CropConfig, RefinerConfig, RefinerModel
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.progress import ProgressReporter
from lcdetect.training.refiner.examples import ExampleCollector
from lcdetect.training.refiner.fitting import TrainingBudget
from lcdetect.training.refiner.plans import RefinerPlan
from lcdetect.training.refiner.targets import DistanceCriterion
from lcdetect.training.refiner.trainer import RefinerChainTrainer
from lcdetect.training.settings import create_settings

_HEAD_CROP = CropConfig(20, 22, width=2.1, height=2.3, top_offset=1.25)
_HEAD_AND_CHEST_CROP = CropConfig(14, 16, width=4.2, height=4.8, top_offset=1.6)
PLAN = RefinerPlan(
    RefinerConfig(
        (_HEAD_CROP, _HEAD_AND_CHEST_CROP),
        input_score_weight=0.0,
        min_raw_score=-1e6,
        min_center_distance=0,
        average_with_mirror=True,
    ),
    DistanceCriterion(0.5, 0.5),
    augmentation_factor=1,
    classifier_budget=TrainingBudget(6000, MAX_DEPTH, 0.08, 60_000, True),
    regressor_budget=TrainingBudget(1000, MAX_DEPTH, 0.1, 30_000, True),
)
AUGMENTATION_COUNT = 4
SAMPLE_COUNT = 420_000
MIN_LABEL_SIZE = 19  # pixels
_RAW_SCORE_OFFSET = 2.0  # Every candidate that reaches this refiner is a hard example.
_FACE_IN_PADDED_BOX = (0.15, 0.18, 0.7, 0.75)  # A profile's nose is at the very edge of its head.
_TRIMMED_HEAD_BOX = (0.05, 0.05, 0.9, 0.88)
_MIN_FACE_IOU = 0.3  # to match a labeled face with a detected head
_MIN_DETECTED_HEAD_SCORE = 0.4


def compute_head_boxes(faces: np.ndarray, detected_heads: np.ndarray) -> np.ndarray:
    """Compute the regression target of each face: a box that encloses the padded face and its trimmed head.

    Parameters
    ----------
    faces : (N, 4) ndarray
        Labeled faces as x, y, w, h.
    detected_heads : (M, 5) ndarray
        Pseudo-labeled heads with scores. A face that matches none gets a head of average proportions.

    Returns
    -------
    (N, 4) ndarray
        Head boxes as x, y, w, h.
    """
    head_boxes = to_outer_boxes(faces, heads.FACE_IN_DETECTED_HEAD)
    detected_heads = detected_heads[detected_heads[:, 4] >= _MIN_DETECTED_HEAD_SCORE, :4]
    if len(detected_heads):
        ious = compute_iou_matrix(faces, to_inner_boxes(detected_heads, heads.FACE_IN_DETECTED_HEAD))
        head_boxes = np.where(
            ious.max(axis=1, keepdims=True) >= _MIN_FACE_IOU, detected_heads[ious.argmax(axis=1)], head_boxes
        )
    enclosed_boxes = np.stack(
        [to_outer_boxes(faces, _FACE_IN_PADDED_BOX), to_inner_boxes(head_boxes, _TRIMMED_HEAD_BOX)]
    )
    top_left = enclosed_boxes[..., :2].min(axis=0)
    return np.hstack([top_left, (enclosed_boxes[..., :2] + enclosed_boxes[..., 2:]).max(axis=0) - top_left])


def load_training_images(data_directory: Path) -> list[TrainingImage]:
    """Load images whose labels are fitted to whole heads, repeating those with many faces, and backgrounds."""
    images = []
    for subdirectory, dataset in (
        ("wider/images", heads.load_wider(data_directory)),
        ("clothing/photos", heads.load_clothing(data_directory)[::2]),
        ("penn/PNGImages", heads.load_penn(data_directory)),
        ("imagen/imagen", heads.load_imagen(data_directory)),
    ):
        for image in heads.get_training_split(dataset):
            faces = image.boxes.clip(min=(-np.inf, -np.inf, 1, 1))  # A few labels have no size.
            target_heads = compute_head_boxes(
                faces, load_pseudo_labels(data_directory, subdirectory)[Path(str(image.source)).name].heads
            )
            images.append(replace(image, boxes=to_inner_boxes(target_heads, FACE_BOX_IN_HEAD), unlabeled_fraction=0.02))
    images += (
        heads.get_training_split(heads.load_classroom(data_directory))
        + heads.get_training_split(heads.load_hard_hats(data_directory))[::2]
    )
    repeated = []
    for image in images:
        ignore = image.ignore | (compute_box_sizes(image.boxes) < MIN_LABEL_SIZE)
        repeated += [replace(image, ignore=ignore)] * int(np.clip(round(1.2 * (~ignore).sum() ** 0.5), 1, 5))
    return repeated + [
        TrainingImage(path, is_labeled=True)
        for path in heads.get_training_split(heads.list_backgrounds(data_directory))[1::2]
    ]


@dataclass(frozen=True, eq=False)
class _AddHeadDetections(PipelineStep):
    """A step that appends the default model's large heads to the close-up model's faces."""

    head_pipeline: Pipeline
    needs_color = True
    adds_boxes = True

    def apply(self, detections: Detections, image: ImageContext) -> Detections:
        """Return the close-up model's `detections` and the heads in `image`, with offset logits as scores."""
        faces = detections[detections.scores >= MIN_FACE_RAW_SCORE]
        head_detections = self.head_pipeline.filter_by_threshold(self.head_pipeline.detect(image))
        raw_scores = (
            np.append(faces.scores, np.log(head_detections.scores / (1 - head_detections.scores))) + _RAW_SCORE_OFFSET
        )
        boxes = np.vstack([faces.boxes, head_detections.boxes])
        return Detections(boxes, raw_scores, boxes)


class _WholeHeadTrainer(RefinerChainTrainer):
    """A refiner trainer that collects its examples from the candidates of both models."""

    def _create_collector(
        self, model: lcdetect.Model, plan: RefinerPlan, refiner_index: int, augmentation_count: int
    ) -> ExampleCollector:
        """Create a collector with strong face augmentation, whose pipeline runs `model` and the default model."""
        head_pipeline = (
            lcdetect.Detector(threads=1)
            .build_pipeline(MIN_HEAD_SCORE, MIN_LARGE_BOX_SIZE)
            .exclude_steps(EstimateBodyBoxes)
        )
        face_pipeline = lcdetect.Detector(model, threads=1).build_pipeline().select_steps(RefineDetections)
        combined_pipeline = replace(face_pipeline, steps=(*face_pipeline.steps, _AddHeadDetections(head_pipeline)))
        return replace(
            super()._create_collector(model, plan, refiner_index, augmentation_count),
            pipeline=combined_pipeline,
            augmenter=close_up.AUGMENTER,
        )

    def train_head_refiner(self) -> RefinerModel:
        """Train the refiner as if it followed those of models/close-up.lcd."""
        return self._train_refiner(
            lcdetect.load_model(MODELS_DIRECTORY / "close-up.lcd"),
            PLAN,
            len(close_up.REFINER_PLANS),
            AUGMENTATION_COUNT,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="directory of the training datasets; models/small-face.md gives its layout"
    )
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    settings = create_settings(close_up.SETTINGS | {"look_samples": SAMPLE_COUNT})
    trainer = _WholeHeadTrainer(
        load_training_images(arguments.data), settings, resolve_thread_count(arguments.threads), ProgressReporter(True)
    )
    write_refiner(MODELS_DIRECTORY / HEAD_REFINER_FILENAME, trainer.train_head_refiner())
