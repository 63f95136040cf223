"""Dataset loaders of the default model. models/small-face.md gives the layout of `data_directory`.

All loaders return face boxes as x, y, w, h in pixels. Where a dataset labels no heads, or only some, the neural
detectors of `pseudo_labels` add them. Their low-confidence detections become ignore regions.
"""

from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from pseudo_labels import PseudoLabels, load_pseudo_labels, networks
from scipy.io import loadmat
from scipy.spatial import KDTree
from scipy.stats import siegelslopes

from lcdetect import read_labels
from lcdetect.core.boxes import (
    compute_box_sizes,
    compute_centers,
    compute_intersection_matrix,
    compute_iou_matrix,
    to_inner_boxes,
)
from lcdetect.io.images import list_images, read_image, read_image_size
from lcdetect.training.data.training_image import TrainingImage

_Item = TypeVar("_Item")

# The face as x, y, w, h in fractions of a head box.
FACE_IN_LABELED_HEAD = (0.15, 0.18, 0.7, 0.76)  # for the labels of SCUT-HEAD
FACE_IN_DETECTED_HEAD = (0.225, 0.28, 0.55, 0.6)  # for the boxes of the neural head detector
FACE_IN_HELMET = (0.22, 0.36, 0.56, 0.58)
_MIN_CONFIDENT_HEAD_SCORE = 0.6
_MIN_HEAD_SCORE = 0.22
_MIN_BODY_IOU = 0.7  # between the two detectors' boxes
_BOTTOM_EDGE_FRACTION = 0.02  # of the image height; a body that ends in this band counts as truncated
_UPPER_BODY = (0, 0, 1, 0.5)
_MIN_PERSON_SCORE = 0.35
_FACE_SHAPE = np.array([1 / 1.13, 1.13])  # width and height of WIDER's boxes, divided by sqrt(w * h)
_MIN_SIZE_SAMPLES = 8
_MAX_SIZE_TO_NEIGHBOR_DISTANCE = 0.55  # relative to the mean distance of the three nearest heads
_BRT_IMAGE_SIZE = (360, 640)
_CAMVID_PERSON_CLASSES = (9, 10)
_MAX_REFLECTION_DIFFERENCE = 0.45  # relative to the median over all candidate axes
_MIN_REFLECTED_ROWS = 20  # A thinner border cannot contain a head.
NO_BOXES = np.empty((0, 4))


def _is_separate_from(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of the `boxes` that overlap each of `others` by under a quarter of the smaller area."""
    smaller_areas = np.minimum(compute_box_sizes(boxes)[:, None], compute_box_sizes(others)) ** 2
    return (compute_intersection_matrix(boxes, others) < 0.25 * smaller_areas).all(axis=1)


def add_pseudo_labels(image: TrainingImage, pseudo_labels: PseudoLabels, adds_heads: bool = True) -> TrainingImage:
    """Return `image` with the detected heads that its labels lack.

    Confident heads become positives if `adds_heads` is true. All other new heads become ignore regions, as do the
    estimated heads of detected people who have no box on their upper body.
    """
    faces = to_inner_boxes(pseudo_labels.heads[:, :4], FACE_IN_DETECTED_HEAD)
    is_new = _is_separate_from(faces, image.boxes) & (pseudo_labels.heads[:, 4] > _MIN_HEAD_SCORE)
    boxes = np.vstack([image.boxes, faces[is_new]])
    ignore = np.append(image.ignore, (pseudo_labels.heads[is_new, 4] < _MIN_CONFIDENT_HEAD_SCORE) | (not adds_heads))
    people = pseudo_labels.people[pseudo_labels.people[:, 4] > _MIN_PERSON_SCORE]
    estimated_heads = networks.estimate_heads_from_bodies(
        people[_is_separate_from(to_inner_boxes(people[:, :4], _UPPER_BODY), boxes)]
    )[:, :4]
    return replace(
        image, boxes=np.vstack([boxes, estimated_heads]), ignore=np.append(ignore, np.ones(len(estimated_heads), bool))
    )


def add_body_boxes(image: TrainingImage, pseudo_labels: PseudoLabels) -> TrainingImage:
    """Return `image` with `body_boxes` for the faces whose body is known, and NaN for the others.

    A body is used if both detectors agree on it, the bottom edge does not truncate it, and exactly one face lies at
    its top.
    """
    ious = (
        compute_iou_matrix(pseudo_labels.bodies[:, :4], pseudo_labels.people[:, :4])
        * (pseudo_labels.bodies[:, 4:] > 0.5)
        * (pseudo_labels.people[:, 4] > 0.5)
    )
    bodies = np.full(image.boxes.shape, np.nan)
    assert isinstance(image.source, Path)
    max_bottom = read_image_size(image.source)[1] * (1 - _BOTTOM_EDGE_FRACTION)
    for body_index, person_index in np.argwhere(ious > _MIN_BODY_IOU):
        x, y, w, h = body = (pseudo_labels.bodies[body_index, :4] + pseudo_labels.people[person_index, :4]) / 2
        columns, rows = compute_centers(image.boxes).T
        is_on_top = (
            ~image.ignore & (abs(columns - x - w / 2) < w / 2) & (abs(rows - y) < 1.3 * compute_box_sizes(image.boxes))
        )
        if is_on_top.sum() == 1 and y + h < max_bottom:
            bodies[is_on_top] = body
    return image if np.isnan(bodies).all() else replace(image, body_boxes=bodies)


def _create_approximate_image(
    source: Path | np.ndarray, boxes: np.ndarray = NO_BOXES, unlabeled_fraction: float = 0.05
) -> TrainingImage:
    """Create a training image whose `boxes` are approximate and not ignored."""
    ignore = np.zeros(len(boxes), bool)
    return TrainingImage(
        source, boxes, ignore, is_labeled=True, has_approximate_boxes=True, unlabeled_fraction=unlabeled_fraction
    )


def _load_pseudo_labeled_images(
    data_directory: Path, subdirectory: str, unlabeled_fraction: float
) -> list[TrainingImage]:
    """Load the images in `subdirectory`, with all heads and bodies taken from the pseudo-labels.

    `unlabeled_fraction` is passed to each `TrainingImage`.
    """
    pseudo_labels = load_pseudo_labels(data_directory, subdirectory)
    return [
        add_body_boxes(
            add_pseudo_labels(
                _create_approximate_image(path, unlabeled_fraction=unlabeled_fraction), pseudo_labels[path.name]
            ),
            pseudo_labels[path.name],
        )
        for path in list_images(data_directory / subdirectory)
    ]


def _create_face_boxes(points: np.ndarray, face_sizes: np.ndarray) -> np.ndarray:
    """Return (N, 4) boxes of WIDER's aspect ratio, centered on the (N, 2) `points`, with sqrt(w * h) `face_sizes`."""
    sizes = face_sizes[:, None] * _FACE_SHAPE
    return np.hstack([points - sizes / 2, sizes])


def _sample_face_sizes(points: np.ndarray, pseudo_labels: PseudoLabels) -> np.ndarray:
    """Return (M, 2) rows of center y and face size, for the detected heads that lie at one of the labeled `points`."""
    faces = to_inner_boxes(pseudo_labels.heads[pseudo_labels.heads[:, 4] > 0.4, :4], FACE_IN_DETECTED_HEAD)
    distances, _ = KDTree(points).query(compute_centers(faces))
    return np.column_stack([compute_centers(faces)[:, 1], compute_box_sizes(faces)])[
        distances < 0.7 * compute_box_sizes(faces)
    ]


def load_wider_faces(data_directory: Path) -> list[TrainingImage]:
    """Load WIDER FACE with its own labels. The boxes are exact, but heads seen from behind are unlabeled."""
    return [
        TrainingImage(
            labeled_image.path,
            labeled_image.boxes,
            labeled_image.ignore_in_training,
            is_labeled=True,
            unlabeled_fraction=0.15,
        )
        for labeled_image in read_labels(data_directory / "wider")
    ]


def load_wider(data_directory: Path) -> list[TrainingImage]:
    """Load WIDER FACE with pseudo-labeled heads and bodies added."""
    images = []
    for faces in load_wider_faces(data_directory):
        pseudo_labels = load_pseudo_labels(data_directory, "wider/images")[Path(str(faces.source)).name]
        images.append(
            replace(
                add_body_boxes(add_pseudo_labels(faces, pseudo_labels), pseudo_labels),
                unlabeled_fraction=0.08,
                faces_only=faces,
            )
        )
    return images


def load_shanghaitech(data_directory: Path) -> list[TrainingImage]:
    """Load ShanghaiTech part B: heads from above and from all directions, with model-labeled box sizes."""
    return [
        _create_approximate_image(labeled_image.path, labeled_image.boxes)
        for labeled_image in read_labels(data_directory / "shanghaitech/train/faces.csv")
    ]


def load_shanghaitech_a(data_directory: Path) -> list[TrainingImage]:
    """Load ShanghaiTech part A: dense crowds with point labels.

    In each image, face size is a robust linear function of y, fitted to the detected heads. Images with fewer than
    `_MIN_SIZE_SAMPLES` such heads are omitted.
    """
    subdirectory = "shanghaitech-a/part_A/train_data/images"
    images = []
    for name, pseudo_labels in sorted(load_pseudo_labels(data_directory, subdirectory).items()):
        labels = loadmat((data_directory / subdirectory).with_name("ground-truth") / f"GT_{Path(name).stem}.mat")
        points = labels["image_info"][0, 0][0, 0][0].astype(float)
        rows, face_sizes = _sample_face_sizes(points, pseudo_labels).T
        if len(rows) >= _MIN_SIZE_SAMPLES:
            slope, intercept = siegelslopes(face_sizes, rows)
            neighbor_distances = KDTree(points).query(points, [2, 3, 4])[0].mean(axis=1)
            fitted_sizes = np.minimum(
                intercept + slope * points[:, 1], _MAX_SIZE_TO_NEIGHBOR_DISTANCE * neighbor_distances
            ).clip(2)
            images.append(
                _create_approximate_image(
                    data_directory / subdirectory / name,
                    _create_face_boxes(points, fitted_sizes),
                    unlabeled_fraction=0.1,
                )
            )
    return images


def load_brt(data_directory: Path) -> list[TrainingImage]:
    """Load BRT: bus platforms from steeply above, with point labels. One linear function of y gives all face sizes."""
    pseudo_labels = load_pseudo_labels(data_directory, "brt/train/frame")
    paths = list_images(data_directory / "brt/train/frame")
    points = [
        loadmat(data_directory / f"brt/train/ground_truth/{path.stem}.mat")["loc"].reshape(-1, 2) for path in paths
    ]
    points = [
        image_points[((image_points >= 0) & (image_points < _BRT_IMAGE_SIZE)).all(axis=1)] for image_points in points
    ]
    size_samples = np.vstack(
        [
            _sample_face_sizes(image_points, pseudo_labels[path.name])
            for path, image_points in zip(paths, points, strict=True)
        ]
    )
    size_at_row = np.polynomial.Polynomial.fit(size_samples[:, 0], size_samples[:, 1], 1)
    images = [
        _create_approximate_image(path, _create_face_boxes(image_points, size_at_row(image_points[:, 1]).clip(4)))
        for path, image_points in zip(paths, points, strict=True)
    ]
    return [
        add_body_boxes(add_pseudo_labels(image, pseudo_labels[path.name], adds_heads=False), pseudo_labels[path.name])
        for path, image in zip(paths, images, strict=True)
    ]


def load_classroom(data_directory: Path) -> list[TrainingImage]:
    """Load the classroom images: seated people indoors. The labels are heads, so each is shrunk to its face."""
    return [
        _create_approximate_image(labeled_image.path, to_inner_boxes(labeled_image.boxes, FACE_IN_LABELED_HEAD))
        for labeled_image in read_labels(data_directory / "classroom")
    ]


def _count_reflected_rows(pixels: np.ndarray) -> int:
    """Return the number of rows of reflection padding at the top of the BGR `pixels`, or 0 if there is none."""
    green = cv2.blur(pixels[:, ::4, 1], (1, 3)).astype(np.int16)
    row_counts = range(_MIN_REFLECTED_ROWS, len(green) // 3)
    differences = [
        abs(green[:row_count][::-1] - green[row_count : 2 * row_count])[:40].mean() for row_count in row_counts
    ]
    is_mirrored = min(differences) < _MAX_REFLECTION_DIFFERENCE * np.median(differences)
    return row_counts[int(np.argmin(differences))] if is_mirrored else 0


def load_hard_hats(data_directory: Path) -> list[TrainingImage]:
    """Load the images of workers in helmets, cropping off the dataset's reflection padding."""
    images = []
    for labeled_image in read_labels(data_directory / "hard-hats", classes=["helmet", "head"]):
        image = _create_approximate_image(labeled_image.path, to_inner_boxes(labeled_image.boxes, FACE_IN_HELMET))
        image = add_pseudo_labels(
            image, load_pseudo_labels(data_directory, "hard-hats/images")[labeled_image.path.name]
        )
        pixels = read_image(labeled_image.path, color=True)
        top, left = _count_reflected_rows(pixels), _count_reflected_rows(pixels.swapaxes(0, 1))
        left = 0 if top else left  # Only one axis was padded.
        pixels = pixels[top : len(pixels) - top, left : pixels.shape[1] - left].copy()
        boxes = image.boxes - (left, top, 0, 0)
        is_inside = ((compute_centers(boxes) > 0) & (compute_centers(boxes) < pixels.shape[1::-1])).all(axis=1)
        images.append(replace(image, source=pixels, boxes=boxes[is_inside], ignore=image.ignore[is_inside]))
    return images


def load_inria(data_directory: Path) -> list[TrainingImage]:
    """Load INRIA Person: standing people at eye level.

    Every image has the same approximate face label, which is kept only if no confident detected head overlaps it.
    """
    images = []
    for labeled_image in read_labels(data_directory / "inria/faces.csv"):
        path, box = labeled_image.path, labeled_image.boxes
        pseudo_labels = load_pseudo_labels(data_directory, "inria/images")[path.name]
        is_missed = _is_separate_from(
            box, pseudo_labels.heads[pseudo_labels.heads[:, 4] >= _MIN_CONFIDENT_HEAD_SCORE, :4]
        )
        images.append(
            add_body_boxes(
                add_pseudo_labels(
                    _create_approximate_image(path, box[is_missed], unlabeled_fraction=0.1), pseudo_labels
                ),
                pseudo_labels,
            )
        )
    return images


def load_penn(data_directory: Path) -> list[TrainingImage]:
    """Load the Penn-Fudan pedestrians, with pseudo-labels."""
    return _load_pseudo_labeled_images(data_directory, "penn/PNGImages", 0.1)


def load_clothing(data_directory: Path) -> list[TrainingImage]:
    """Load street portraits, with long hair, bare hands and bags. The first 1000 are left for `cutouts`."""
    return _load_pseudo_labeled_images(data_directory, "clothing/photos", 0.03)[1000:]


def load_imagen(data_directory: Path) -> list[TrainingImage]:
    """Load objects and animals, with pseudo-labels.

    The head detector also detects animals' heads, so heads are positives only in images with a detected person.
    """
    images = []
    for name, pseudo_labels in sorted(load_pseudo_labels(data_directory, "imagen/imagen").items()):
        path = data_directory / "imagen/imagen" / name
        has_person = (pseudo_labels.people[:, 4] > _MIN_PERSON_SCORE).any()
        images.append(
            add_pseudo_labels(
                _create_approximate_image(path, unlabeled_fraction=0.03), pseudo_labels, adds_heads=bool(has_person)
            )
        )
    return images


def load_camvid(data_directory: Path) -> list[TrainingImage]:
    """Load every second image of CamVid: streets from a car. Its few people are tiny, and become ignore regions."""
    images = []
    for path in sorted((data_directory / "camvid/CamVid").glob("*annot/*.png"))[::2]:
        is_person = np.isin(read_image(path), _CAMVID_PERSON_CLASSES).view(np.uint8)
        regions = cv2.connectedComponentsWithStats(cv2.dilate(is_person, np.ones((9, 9))))[2][1:, :4].astype(float)
        source = path.parent.with_name(path.parent.name.removesuffix("annot")) / path.name
        images.append(TrainingImage(source, regions, np.ones(len(regions), bool), is_labeled=True))
    return images


def list_backgrounds(data_directory: Path) -> list[Path]:
    """List the images without people in houses/ and scenes/."""
    return list_images(data_directory / "houses") + list_images(data_directory / "scenes")


DATASET_LOADERS = (
    load_wider,
    load_shanghaitech,
    load_shanghaitech_a,
    load_brt,
    load_classroom,
    load_hard_hats,
    load_inria,
    load_penn,
    load_clothing,
    load_imagen,
    load_camvid,
)


def get_validation_split(images: list[_Item]) -> list[_Item]:
    """Return every tenth of `images`: the held-out split on which settings are tuned."""
    return images[5::10]


def get_training_split(images: list[_Item]) -> list[_Item]:
    """Return the `images` that are not in the validation split."""
    return [image for index, image in enumerate(images) if index % 10 != 5]
