"""Sample synthesis as in opencv_createsamples: crops of labels, or perspective warps of one image on backgrounds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.core.outputs import Output, reject_overwriting_inputs
from lcdetect.io.drawing import crop_image
from lcdetect.io.images import list_images, read_image, write_image
from lcdetect.io.labels.images import LabelledImage, iter_with_pixels
from lcdetect.io.labels.info import read_image_list


@dataclass(frozen=True)
class DistortionConfig:
    """Transparency and random distortion of the object image.

    Attributes
    ----------
    background_level, background_tolerance : int
        Gray levels within `background_tolerance` of `background_level` are transparent.
    inversion_probability : float
        Probability that the object's gray levels are inverted.
    max_brightness_shift : int
        Maximum brightness offset in gray levels.
    max_angles : (float, float, float)
        Maximum rotation about the x, y and z axes in radians.
    """

    background_level: int = 0
    background_tolerance: int = 80
    inversion_probability: float = 0.0
    max_brightness_shift: int = 40
    max_angles: tuple[float, float, float] = (1.1, 1.1, 0.5)


def _resize_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to `size` (width, height), by area averaging if no dimension grows and bilinearly otherwise."""
    is_downscale = image.shape[1] >= size[0] and image.shape[0] >= size[1]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if is_downscale else cv2.INTER_LINEAR_EXACT)


def extract_labeled_crops(images: Sequence[LabelledImage], size: tuple[int, int]) -> Iterator[np.ndarray]:
    """Yield a uint8 grayscale crop of each non-ignored label in `images`, resized to `size` (width, height).

    Edge pixels are replicated where a box extends beyond its image. A box that is entirely outside the image, or more
    than 4 times its width or height, raises `DataError`.
    """
    for image, gray in iter_with_pixels(images):
        image_size = np.array(gray.shape[::-1])
        for box in image.boxes[~image.ignore]:
            if (box[:2] >= image_size).any() or (box[:2] + box[2:] <= 0).any() or (box[2:] > 4 * image_size).any():
                raise DataError(
                    f"{image.origin}: the box {box.tolist()} lies outside the {image_size[0]}x{image_size[1]} image"
                )
            yield _resize_image(crop_image(gray, box), size)


class SampleGenerator:
    """Composites random perspective warps of one object image onto backgrounds, in grayscale.

    Parameters
    ----------
    image_path : Path
        Image of the object.
    background_paths : sequence of Path
        Background images. May be empty if only `generate_sample` is used.
    distortion : DistortionConfig
        Transparency and distortion limits.
    seed : int
        Random seed.
    """

    def __init__(
        self, image_path: Path, background_paths: Sequence[Path], distortion: DistortionConfig, seed: int
    ) -> None:
        self._object_image = read_image(image_path, background_level=distortion.background_level)
        self._background_paths = background_paths
        self._distortion = distortion
        self._alpha = (
            abs(self._object_image.astype(int) - distortion.background_level) > distortion.background_tolerance
        ).astype(np.float32)
        self._rng = np.random.default_rng(seed)
        if not self._alpha.any():
            raise DataError(f"{image_path}: every pixel is transparent; lower -bgthresh or change -bgcolor")

    def generate_sample(self, size: tuple[int, int]) -> np.ndarray:
        """Return a uint8 sample of `size` (width, height), on a random background crop or else `background_level`."""
        canvas = np.full(size[::-1], self._distortion.background_level, np.uint8)
        if self._background_paths:
            background = self._read_random_background(size)
            canvas = _resize_image(crop_image(background, self._sample_box(background, size, 1.0, np.inf)), size)
        return self._composite_object(canvas)

    def generate_scene(self, size: tuple[int, int], max_scale: float) -> tuple[np.ndarray, tuple[int, int, int, int]]:
        """Return a full uint8 background that contains the object, and the object's box as x, y, w, h.

        The box is from 1 to `max_scale` times `size` (width, height).
        """
        scene = self._read_random_background(size).copy()
        x, y, w, h = box = self._sample_box(scene, size, 0.7, max_scale)
        scene[y : y + h, x : x + w] = self._composite_object(scene[y : y + h, x : x + w])
        return scene, box

    def _read_random_background(self, min_size: tuple[int, int]) -> np.ndarray:
        """Return a random uint8 gray background of at least `min_size` (width, height), or raise `DataError`."""
        for index in self._rng.permutation(len(self._background_paths)):
            background = read_image(self._background_paths[index])
            if background.shape[1] >= min_size[0] and background.shape[0] >= min_size[1]:
                return background
        raise DataError(f"every background is smaller than {min_size[0]}x{min_size[1]}")

    def _sample_box(
        self, image: np.ndarray, size: tuple[int, int], max_fraction: float, max_scale: float
    ) -> tuple[int, int, int, int]:
        """Return a random box (x, y, w, h) inside `image`, of `size` (width, height) times a random scale.

        The scale is at least 1, and otherwise limited by `max_scale` and by `max_fraction` of each image dimension.
        """
        height, width = image.shape
        scale = self._rng.uniform(
            1, max(1, min(max_scale, max_fraction * width / size[0], max_fraction * height / size[1]))
        )
        w = int(size[0] * scale)
        h = int(size[1] * scale)
        return int(self._rng.integers(width - w + 1)), int(self._rng.integers(height - h + 1)), w, h

    def _composite_object(self, canvas: np.ndarray) -> np.ndarray:
        """Return a copy of the uint8 gray `canvas` with the object alpha-blended onto it, scaled to fill it.

        The object gets a random 3D rotation, inversion and brightness shift.
        """
        rng = self._rng
        distortion = self._distortion
        height, width = self._object_image.shape
        corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
        rotation = Rotation.from_rotvec(rng.uniform(-1, 1, 3) * distortion.max_angles)
        corners_3d = rotation.apply(np.column_stack([corners - corners.mean(axis=0), np.zeros(4)]))
        projected = corners_3d[:, :2] / (1 + corners_3d[:, 2:] / (3 * max(width, height)))
        projected = (projected - projected.min(axis=0)) * (width, height) / np.maximum(np.ptp(projected, axis=0), 1)
        homography = cv2.getPerspectiveTransform(corners - 0.5, (projected - 0.5).astype(np.float32))
        gray = 255.0 - self._object_image if rng.random() < distortion.inversion_probability else self._object_image
        gray = np.clip(gray + rng.uniform(-1, 1) * distortion.max_brightness_shift, 0, 255).astype(np.float32)
        layers = cv2.warpPerspective(np.dstack([gray * self._alpha, self._alpha]), homography, (width, height))
        premultiplied, alpha = np.moveaxis(cv2.resize(layers, canvas.shape[::-1], interpolation=cv2.INTER_AREA), 2, 0)
        return np.rint(premultiplied + (1 - alpha) * canvas).clip(0, 255).astype(np.uint8)


def list_background_files(path: Path) -> list[Path]:
    """Return the image paths in the directory or list file `path`. Raise `DataError` if there are none."""
    errors = ErrorCollector()
    image_paths = list_images(path) if path.is_dir() else read_image_list(path, errors)
    errors.raise_if_errors()
    if not image_paths:
        raise DataError(f"{path}: contains no images")
    return image_paths


def write_scenes(
    generator: SampleGenerator,
    info_output: Output,
    scene_count: int,
    size: tuple[int, int],
    max_scale: float,
    inputs: Sequence[Path],
) -> None:
    """Write generated scenes and their label file.

    Parameters
    ----------
    generator : SampleGenerator
        Source of the scenes.
    info_output : Output
        Label file. Scenes are written to its directory as ``INDEX_X_Y_W_H.jpg``, as in opencv_createsamples.
    scene_count : int
        Number of scenes.
    size, max_scale
        See `SampleGenerator.generate_scene`.
    inputs : sequence of Path
        Files that must not be overwritten.
    """
    info_output.validate_path()
    lines = []
    for index in range(1, scene_count + 1):
        scene, box = generator.generate_scene(size, max_scale)
        path = Path(info_output.path).with_name("_".join(f"{value:04}" for value in (index, *box)) + ".jpg")
        reject_overwriting_inputs([path], inputs)
        write_image(path, scene, info_output.overwrite)
        lines.append(f"{path.name} 1 {' '.join(map(str, box))}\n")
    info_output.write("".join(lines).encode())
