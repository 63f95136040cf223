"""Perturb labeled face images for robustness tests: occlusion, lighting, truncation, rotation and close-up crops."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from common import get_data_path

import lcdetect
from lcdetect.core.boxes import compute_box_sizes, compute_centers, orient_boxes
from lcdetect.io.images import read_image, rescale_image

_TYPICAL_FACE_WIDTH_PIXELS = 48  # as in indoor/
_MIN_FACE_WIDTH_PIXELS = 37
# The outline of a face mask, in fractions of the face box.
_MASK_POLYGON = np.array([(0, 0.5), (0.5, 0.45), (1, 0.5), (0.9, 0.88), (0.5, 1.03), (0.1, 0.88)])
_MASK_COLORS = ((230, 200, 150), (245, 245, 245), (25, 25, 25))


class Case(NamedTuple):
    """A BGR uint8 `image`, and the (n, 4) boxes of its non-ignored `faces` as x, y, w, h in pixels."""

    image: np.ndarray
    faces: np.ndarray


def load_indoor_cases() -> list[Case]:
    """Load the test set indoor/, without its ignored faces."""
    labels = lcdetect.read_labels(get_data_path("data/indoor/faces.csv"))
    return [Case(read_image(image.path, color=True), image.boxes[~image.ignore]) for image in labels]


def load_validation_cases(data_directory: Path) -> list[Case]:
    """Load the held-out tenth of WIDER FACE, scaled like indoor/, without its small and heavily occluded faces."""
    cases = []
    for image in lcdetect.read_labels(data_directory / "wider")[5::10]:
        is_counted = ~image.ignore & (image.attributes["occlusion"] < 2) & (image.boxes[:, 2] >= _MIN_FACE_WIDTH_PIXELS)
        faces = image.boxes[is_counted]
        if len(faces):
            scale = min(1, _TYPICAL_FACE_WIDTH_PIXELS / np.median(faces[:, 2]))
            faces = faces[faces[:, 2] * scale >= _MIN_FACE_WIDTH_PIXELS] * scale
            cases.append(Case(rescale_image(read_image(image.path, color=True), scale), faces))
    return cases


def _keep_unchanged(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    yield case


def _draw_face_masks(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """Draw a surgical mask, as a filled polygon of a random color, over the lower half of each face."""
    image = case.image.copy()
    for face in case.faces:
        cv2.fillPoly(image, [(face[:2] + face[2:] * _MASK_POLYGON).astype(np.int32)], _MASK_COLORS[rng.integers(3)])
    yield Case(image, case.faces)


def _add_shadow(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """Reduce the brightness to 1/6, except in a strip at the left, and add sensor noise."""
    height, width = case.image.shape[:2]
    gain = np.interp(np.linspace(0, 1, width), (0.1, 0.2), (1, 1 / 6))[:, None]
    image = case.image * gain + rng.normal(0, 1.5, (height, width, 1))
    yield Case(image.clip(0, 255).astype(np.uint8), case.faces)


def _add_color_cast(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """Multiply two of the three channels by random gains in 0.4..1."""
    yield Case((case.image * rng.permutation([1, *rng.uniform(0.4, 1, 2)])).astype(np.uint8), case.faces)


def _crop_case(case: Case, face: np.ndarray, corners: np.ndarray) -> Case:
    """Crop to `corners`, ((left, top), (right, bottom)), and keep `face`, (x, y, w, h), as the only label."""
    (left, top), (right, bottom) = corners.clip(0).astype(int)
    return Case(case.image[top:bottom, left:right].copy(), face[None] - (left, top, 0, 0))


def _truncate_faces(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """For each of up to two faces, crop the image so that 30 to 50% of the face is beyond one random edge."""
    for face in rng.permutation(case.faces)[:2]:
        corners = np.array([(0, 0), case.image.shape[1::-1]], float)
        corner, axis = rng.integers(2, size=2)
        corners[corner, axis] = face[axis] + face[2 + axis] * abs(corner - rng.uniform(0.3, 0.5))
        yield _crop_case(case, face, corners)


def _crop_close_up(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """Crop the largest face with a padding of 5 to 40% of its size, and upscale it 3 times."""
    face = case.faces[compute_box_sizes(case.faces).argmax()]
    padding = rng.uniform(0.05, 0.4)
    image, faces = _crop_case(case, face, face[:2] + face[2:] * [[-padding], [1 + padding]])
    yield Case(cv2.resize(image, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC), 3 * faces)


def _rotate_90_degrees(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """Rotate clockwise or counterclockwise, at random."""
    rotation_count, exif_orientation = ((1, 8), (3, 6))[rng.integers(2)]
    faces = orient_boxes(case.faces, case.image.shape[1::-1], exif_orientation)
    yield Case(np.rot90(case.image, rotation_count).copy(), faces)


def _rotate_180_degrees(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    yield Case(np.rot90(case.image, 2).copy(), orient_boxes(case.faces, case.image.shape[1::-1], 3))


def _rotate_obliquely(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """Rotate by 30 to 60 degrees in either direction, and keep the faces that stay inside the image, as squares."""
    size = np.array(case.image.shape[1::-1])
    transform = cv2.getRotationMatrix2D(tuple(size / 2), rng.uniform(30, 60) * rng.choice((-1, 1)), 1)
    centers = compute_centers(case.faces) @ transform[:, :2].T + transform[:, 2]
    box_sizes = compute_box_sizes(case.faces)[:, None]
    is_inside = ((centers > box_sizes / 2) & (centers < size - box_sizes / 2)).all(axis=1)
    image = cv2.warpAffine(case.image, transform, size.tolist(), borderMode=cv2.BORDER_REPLICATE)
    yield Case(image, np.hstack([centers - box_sizes / 2, box_sizes, box_sizes])[is_inside])


# The keys are the row names that redaction.py prints.
PERTURBATIONS: dict[str, Callable[[Case, np.random.Generator], Iterator[Case]]] = {
    "as they are": _keep_unchanged,
    "with a drawn mask": _draw_face_masks,
    "in deep shade": _add_shadow,
    "under coloured light": _add_color_cast,
    "cut by the edge": _truncate_faces,
    "tilted": _rotate_obliquely,
    "on their side": _rotate_90_degrees,
    "upside down": _rotate_180_degrees,
    "filling the picture": _crop_close_up,
}


def perturb_cases(cases: list[Case], perturbation: str) -> list[Case]:
    """Apply `perturbation`, a key of PERTURBATIONS, with a fixed seed to each of `cases` that has a face.

    A perturbation may yield more than one case per input.
    """
    rng = np.random.default_rng(0)
    return [result for case in cases if len(case.faces) for result in PERTURBATIONS[perturbation](case, rng)]
