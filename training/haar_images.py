"""Training images of the two Haar cascades, with labels cleaned by the default model.

AdaBoost is sensitive to wrong labels, and a rigid Haar window to imprecise boxes, so both are corrected.
"""

import tempfile
from pathlib import Path

import cv2
import heads
import numpy as np
from cutouts import write_composite_images

import lcdetect
from lcdetect.core.boxes import compute_box_sizes, set_aspect_ratio
from lcdetect.detection.bodies import EstimateBodyBoxes
from lcdetect.evaluation.matching import FALSE_POSITIVE, match_detections
from lcdetect.io.images import rescale_image, to_gray
from lcdetect.training.data.training_image import TrainingImage

DATASET_LOADERS = (
    heads.load_wider_faces,
    heads.load_shanghaitech,
    heads.load_brt,
    heads.load_classroom,
    heads.load_hard_hats,
    heads.load_inria,
    heads.load_penn,
    heads.load_clothing,
    heads.load_imagen,
    heads.load_camvid,
)
COMPOSITE_IMAGE_COUNT = 500
_MAX_IMAGE_PIXELS = 800_000
# Pixels; successive images cycle through these. Large faces slow down mining, but only they supply eyes as negatives.
_MAX_MEDIAN_FACE_SIZES = (28, 28, 28, 64)
_MINING_FACE_HEIGHT_RATIO = 1.3
_MIN_LABEL_SCORES = {"approximate": 0.5, "exact": 0.25}  # A label whose detection scores less is ignored.
_MIN_UNLABELED_HEAD_SCORE = 0.3  # An unmatched detection above this becomes an ignore region.
_MIN_TRUNCATED_FACE_HEIGHT = 12
_MAX_EDGE_GAP = 0.35  # from the face to a truncating edge, in face sizes
_TRUNCATION_PROBABILITIES = {"left": 0.45, "top": 0.1, "right": 0.45, "bottom": 0.3}
_UNTRUNCATED_GAP = 1.5  # from the face to the other edges, in face sizes


def load_training_images(data_directory: Path, temporary_directory: Path) -> list[TrainingImage]:
    """Load each dataset's training split, plus composite images that are written to `temporary_directory`."""
    images = [image for load in DATASET_LOADERS for image in heads.get_training_split(load(data_directory))]
    return images + write_composite_images(
        data_directory, heads.list_backgrounds(data_directory), COMPOSITE_IMAGE_COUNT, temporary_directory
    )


def load_validation_images(data_directory: Path) -> list[TrainingImage]:
    """Load the validation splits of WIDER, the hard-hat dataset and Penn-Fudan from `data_directory`."""
    return [
        image
        for load in (heads.load_wider_faces, heads.load_hard_hats, heads.load_penn)
        for image in heads.get_validation_split(load(data_directory))
    ]


def write_cleaned_copies(images: list[TrainingImage], temporary_directory: Path) -> list[TrainingImage]:
    """Write grayscale, downscaled copies of `images` under `temporary_directory`; return them with cleaned labels."""
    output_directory = Path(tempfile.mkdtemp(dir=temporary_directory))
    pipeline = lcdetect.Detector().build_pipeline().exclude_steps(EstimateBodyBoxes).disable_upscaling()
    copies = []
    for index, image in enumerate(images):
        original = image.read_pixels(color=True)
        scale = min(1, (_MAX_IMAGE_PIXELS / original.shape[0] / original.shape[1]) ** 0.5)
        if not image.ignore.all():
            max_median_size = _MAX_MEDIAN_FACE_SIZES[index % len(_MAX_MEDIAN_FACE_SIZES)]
            scale = min(scale, max_median_size / np.median(compute_box_sizes(image.boxes[~image.ignore])))
        downscaled, path = rescale_image(original, scale), output_directory / f"tidied-{index}.jpg"
        cv2.imwrite(str(path), to_gray(downscaled))
        boxes = image.boxes * len(downscaled) / len(original)
        copy = TrainingImage(
            path, boxes, image.ignore, is_labeled=True, has_approximate_boxes=image.has_approximate_boxes
        )
        copies.append(copy if image.ignore.all() else clean_labels(copy, pipeline.run(downscaled)))
    return copies


def clean_labels(image: TrainingImage, detections: lcdetect.Detections) -> TrainingImage:
    """Return `image` with its labels checked against the default model's `detections`.

    Labels without a confident detection, and detections without a label, become ignore regions. A confirmed
    approximate label is replaced by the detected box.
    """
    matches = match_detections(detections.boxes, detections.scores, image.boxes, image.ignore)
    is_confirmed = (matches.label_indices >= 0) & (
        matches.scores >= _MIN_LABEL_SCORES["approximate" if image.has_approximate_boxes else "exact"]
    )
    unlabeled_heads = matches.boxes[
        (matches.label_indices == FALSE_POSITIVE) & (matches.scores > _MIN_UNLABELED_HEAD_SCORE)
    ]
    boxes = np.vstack([image.boxes, unlabeled_heads])
    ignore = np.ones(len(boxes), bool)
    ignore[matches.label_indices[is_confirmed]] = False
    if image.has_approximate_boxes:
        boxes[matches.label_indices[is_confirmed]] = matches.boxes[is_confirmed]
    return TrainingImage(image.source, boxes, ignore, is_labeled=True)


def downscale_to_face_height(
    face_height: int, images: list[TrainingImage], temporary_directory: Path
) -> list[TrainingImage]:
    """Write copies of `images` for hard negative mining, with median faces slightly taller than `face_height` pixels.

    Most of an image's windows are far smaller than its faces, but the hardest false positives are hands and knees
    of a face's size. Images that need no downscaling, or have no usable label, are skipped.
    """
    copies = []
    for index, image in enumerate(images):
        if image.ignore.all():
            continue
        scale = _MINING_FACE_HEIGHT_RATIO * face_height / np.median(image.boxes[~image.ignore, 3])
        if scale < 1:
            original = image.read_pixels()
            downscaled, path = rescale_image(original, scale), temporary_directory / f"shrunk-{index}.png"
            cv2.imwrite(str(path), downscaled)
            copies.append(
                TrainingImage(path, image.boxes * len(downscaled) / len(original), image.ignore, is_labeled=True)
            )
    return copies


def create_truncated_crops(images: list[TrainingImage]) -> list[TrainingImage]:
    """Crop at most one head from each of `images`, truncating a shoulder or the chest as a frame edge would."""
    rng = np.random.default_rng(0)
    crops = []
    for image in images:
        usable_indices = np.flatnonzero(~image.ignore & (image.boxes[:, 3] >= _MIN_TRUNCATED_FACE_HEIGHT))
        if not len(usable_indices):
            continue
        face_index = rng.choice(usable_indices)
        x, y, face_size, _ = set_aspect_ratio(image.boxes[[face_index]], 1)[0]
        gaps = np.where(
            rng.random(4) < list(_TRUNCATION_PROBABILITIES.values()), rng.uniform(0, _MAX_EDGE_GAP, 4), _UNTRUNCATED_GAP
        )
        left, top, right, bottom = (
            np.rint((x, y, x + face_size, y + face_size) + face_size * gaps * (-1, -1, 1, 1)).clip(0).astype(int)
        )
        pixels = image.read_pixels()[top:bottom, left:right].copy()
        if pixels.size and gaps.min() < _UNTRUNCATED_GAP:
            ignore = np.arange(len(image.boxes)) != face_index
            crops.append(TrainingImage(pixels, image.boxes - (left, top, 0, 0), ignore, is_labeled=True))
    return crops
