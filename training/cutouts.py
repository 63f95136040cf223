"""Copy-paste augmentation: segmented people are composited onto dark and cluttered backgrounds."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import heads
import numpy as np
from pseudo_labels import PseudoLabels, load_pseudo_labels
from scipy.io import loadmat

from lcdetect.core.boxes import compute_box_sizes, compute_centers, to_inner_boxes
from lcdetect.io.images import read_image, rescale_image, write_image
from lcdetect.training.data.training_image import TrainingImage

_IMAGE_SIZE = (640, 480)
_CUTOUT_FACE_SIZE = 24  # pixels
_NEAREST_FACE_SIZE_RANGE = (11, 26)  # pixels, at the bottom of the image
_PERSON_COUNT_RANGE = (8, 26)
_ADJACENT_PROBABILITY = 0.45
_RECOLOR_PROBABILITIES = (0.4, 0.3)  # for the head and for the body
_MAX_OCCLUDERS = 5
_MIN_VISIBLE_FRACTION = 0.65  # A face that is more occluded is ignored.


class Cutout(NamedTuple):
    """A segmented person: (H, W, 4) uint8 BGRA `pixels`, and the `face_box` in them as x, y, w, h."""

    pixels: np.ndarray
    face_box: np.ndarray


def _extract_cutout(image: np.ndarray, mask: np.ndarray, pseudo_labels: PseudoLabels) -> Iterator[Cutout]:
    """Yield at most one cutout of the BGR `image`, rescaled to a face size of `_CUTOUT_FACE_SIZE` pixels.

    It requires a head with a score above 0.5 whose face center is in the top quarter of the (H, W) boolean `mask`.
    """
    x, y, w, h = cv2.boundingRect(mask.view(np.uint8))
    for face in to_inner_boxes(pseudo_labels.heads[pseudo_labels.heads[:, 4] > 0.5, :4], heads.FACE_IN_DETECTED_HEAD):
        column, row = compute_centers(face[None])[0].astype(int)
        if x <= column < x + w and y <= row < y + h / 4 and mask[row, column]:
            full_size = np.dstack([image, 255 * mask.view(np.uint8)])[y : y + h, x : x + w]
            resized = rescale_image(full_size, _CUTOUT_FACE_SIZE / compute_box_sizes(face[None])[0])
            yield Cutout(resized, (face - (x, y, 0, 0)) * len(resized) / h)
            return


def load_cutouts(data_directory: Path) -> list[Cutout]:
    """Extract the people of the clothing and Penn-Fudan datasets in `data_directory`, using their masks.

    Of Penn-Fudan, only the training split is used, and each of its cutouts is listed three times.
    """
    people: list[Cutout] = []
    for path in sorted((data_directory / "clothing/annotations/pixel-level").iterdir()):
        name = f"{path.stem}.jpg"
        image = read_image(data_directory / "clothing/photos" / name, color=True)
        if image.ndim == 3:
            people += _extract_cutout(
                image, loadmat(path)["groundtruth"] > 0, load_pseudo_labels(data_directory, "clothing/photos")[name]
            )
    for name, pseudo_labels in heads.get_training_split(
        sorted(load_pseudo_labels(data_directory, "penn/PNGImages").items())
    ):
        image = read_image(data_directory / "penn/PNGImages" / name, color=True)
        masks = read_image(data_directory / "penn/PedMasks" / name.replace(".png", "_mask.png"))
        # Oversample these: they are fewer, and face in all directions.
        for instance_id in np.unique(masks)[1:]:
            people += 3 * list(_extract_cutout(image, masks == instance_id, pseudo_labels))
    return people


def _recolor_region(pixels: np.ndarray, opacity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a copy of the BGRA `pixels` with a random color blended in, keeping their local shading.

    `opacity` has shape (H, W) and values from 0 to 1.
    """
    color = (rng.uniform(20, 255) * np.exp(rng.normal(0, rng.choice((0.04, 0.3)), 3))).astype(np.float32)
    gray = pixels[..., :3].mean(axis=2, dtype=np.float32)
    shading = 0.4 * (gray - cv2.blur(gray, (_CUTOUT_FACE_SIZE, _CUTOUT_FACE_SIZE))) + rng.normal(0, 12) * np.linspace(
        -1, 1, gray.shape[1]
    )
    recolored = pixels[..., :3] + opacity[..., None] * (color + shading[..., None] - pixels[..., :3])
    return np.dstack([recolored.clip(0, 255).astype(np.uint8), pixels[..., 3]])


def _recolor_cutout(person: Cutout, rng: np.random.Generator) -> Cutout:
    """Return `person`, randomly recolored to simulate a different coat, and a cap, hood or fair hair.

    The hair in the source datasets is mostly dark.
    """
    pixels, (x, y, w, h) = person
    rows, columns = np.indices(pixels.shape[:2], np.float32)
    relative_y, relative_x = (rows - y) / h, (columns - x) / w - 0.5
    if rng.random() < _RECOLOR_PROBABILITIES[0]:
        is_recolored = relative_y < rng.uniform(0.1, 0.35) + rng.normal(0, 0.2) * relative_x
        if rng.random() < 0.6:  # A hood occludes most of the face, and all of it from behind.
            is_face = np.hypot(relative_x - rng.uniform(-0.8, 0.8), relative_y - 0.6) < rng.uniform(0, 0.45)
            is_recolored = (relative_y < rng.uniform(0.9, 1.3)) & ~is_face
        pixels = _recolor_region(pixels, cv2.blur(is_recolored.astype(np.float32), (3, 3)), rng)
    if rng.random() < _RECOLOR_PROBABILITIES[1]:
        pixels = _recolor_region(
            pixels, cv2.blur(((relative_y > 1.15) & (relative_y < rng.uniform(3, 5))).astype(np.float32), (5, 5)), rng
        )
    return Cutout(pixels, person.face_box)


def _warp_cutout(
    person: Cutout, center: np.ndarray, face_size: float, body_scale: float, rng: np.random.Generator
) -> Cutout:
    """Warp `person` onto a transparent layer of the image's size, with a face of `face_size` pixels at `center`.

    `center` is (x, y) in pixels. `body_scale` multiplies the height of the body but not of the head, to simulate an
    elevated camera. The person is also randomly rotated and mirrored.
    """
    pixels, face = person
    chin = int(face[1] + 1.2 * face[3])
    body = cv2.resize(pixels[chin:], None, fx=1, fy=body_scale, interpolation=cv2.INTER_AREA)
    full_size = np.vstack([pixels[:chin], body])
    resized = rescale_image(full_size, face_size / _CUTOUT_FACE_SIZE)
    face = face * len(resized) / len(full_size)
    source_center = compute_centers(face[None])[0]
    angle = np.radians(rng.normal(0, 4 + 8 * (1 - body_scale)))
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * (rng.choice((-1, 1)), 1)
    warp = np.column_stack([linear, center - 0.5 - linear @ (source_center - 0.5)])
    layer = cv2.warpAffine(cv2.copyMakeBorder(resized, 0, 1, 0, 1, cv2.BORDER_CONSTANT), warp, _IMAGE_SIZE)
    return Cutout(layer, np.append(center - face[2:] / 2, face[2:]))


def _get_even_slices(x: float, y: float, w: float, h: float) -> tuple[slice, slice]:
    """Return a box's row and column slices, rounded outward to even coordinates and clipped at 0."""
    left, top = (max(2 * math.floor(start / 2), 0) for start in (x, y))
    right, bottom = (max(2 * math.ceil(end / 2), 0) for end in (x + w, y + h))
    return slice(top, bottom), slice(left, right)


def _composite_people(background: np.ndarray, people: Sequence[Cutout], rng: np.random.Generator) -> TrainingImage:
    """Paste random `people` onto `background` from back to front, add occluders, and label the faces.

    The BGR `background` is resized to `_IMAGE_SIZE` and randomly darkened. Faces with a visible fraction below
    `_MIN_VISIBLE_FRACTION` are marked as ignored.
    """
    image = cv2.resize(background, _IMAGE_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
    gain = min(rng.uniform(0.3, 1.5), 1)
    image *= gain
    occluder_texture = image[::-1].copy()
    nearest_face_size, body_scale, perspective = (
        rng.uniform(*_NEAREST_FACE_SIZE_RANGE),
        rng.uniform(0.55, 1.15),
        rng.uniform(0.2, 0.6),
    )
    positions = [rng.uniform(0, 1, 2) * _IMAGE_SIZE]
    for _ in range(rng.integers(*_PERSON_COUNT_RANGE)):
        is_adjacent = rng.random() < _ADJACENT_PROBABILITY
        positions.append(
            positions[-1] + nearest_face_size * rng.normal(0, (1.8, 1.2))
            if is_adjacent
            else rng.uniform(0, 1, 2) * _IMAGE_SIZE
        )
    instance_map = np.full(image.shape[:2], -1)
    faces = []
    for person_index, position in enumerate(sorted(positions, key=lambda position: position[1])):
        face_size = nearest_face_size * (1 - perspective * (1 - position[1] / _IMAGE_SIZE[1])) * rng.uniform(0.9, 1.1)
        layer, face = _warp_cutout(
            _recolor_cutout(people[int(rng.integers(len(people)))], rng), position, face_size, min(body_scale, 1), rng
        )
        x, y, w, h = cv2.boundingRect(layer[..., 3].copy())
        region = np.s_[y : y + h, x : x + w]
        alpha = layer[region][..., 3:] / np.float32(255)
        person_gain = rng.uniform(0.45, 1.25) * gain**0.5
        image[region] += alpha * (person_gain * layer[region][..., :3] - image[region])
        instance_map[region][alpha[..., 0] > 0.5] = person_index
        faces.append(face)
    # Occlude bodies with rectangles of background, as desks, signs and posts do.
    for x, y, w, h in rng.permutation(faces)[: rng.integers(_MAX_OCCLUDERS + 1)]:
        left, top = x + w * rng.uniform(-3, 1), y + h * rng.uniform(0.9, 3)
        region = _get_even_slices(left, top, w * rng.uniform(1, 6), h * rng.uniform(2, 6))
        image[region] = occluder_texture[region]
        instance_map[region] = -1
    visible_fractions = [
        (instance_map[max(y, 0) : max(y + h, 0), max(x, 0) : max(x + w, 0)] == person_index).sum() / (w * h)
        for person_index, (x, y, w, h) in enumerate(np.rint(faces).astype(int))
    ]
    ignore = np.array(visible_fractions) < _MIN_VISIBLE_FRACTION
    return TrainingImage(
        np.rint(image.clip(0, 255)).astype(np.uint8),
        np.array(faces),
        ignore,
        is_labeled=True,
        has_approximate_boxes=True,
    )


def write_composite_images(
    data_directory: Path, background_paths: Sequence[Path], count: int, output_directory: Path
) -> list[TrainingImage]:
    """Generate labeled composite images, with a fixed seed, and write them as JPEG files.

    Parameters
    ----------
    data_directory : Path
        Directory of the training datasets.
    background_paths : sequence of Path
        Images without people. Grayscale ones are skipped, so that color does not predict a person.
    count : int
        Number of images.
    output_directory : Path
        Existing directory for the files.

    Returns
    -------
    list of TrainingImage
        The written images, with approximate face boxes.
    """
    rng = np.random.default_rng(0)
    people = load_cutouts(data_directory)
    composites: list[TrainingImage] = []
    while len(composites) < count:
        background = read_image(background_paths[int(rng.integers(len(background_paths)))], color=True)
        if background.ndim == 3 and np.ptp(background[::8, ::8], axis=2).mean() > 3:
            composite = _composite_people(background, people, rng)
            path = output_directory / f"pasted-{len(composites)}.jpg"
            write_image(path, composite.read_pixels(color=True))
            composites.append(
                TrainingImage(path, composite.boxes, composite.ignore, is_labeled=True, has_approximate_boxes=True)
            )
    return composites
