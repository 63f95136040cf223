"""Read positives and negatives from any supported source into training images, and validate them before training."""

import os
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from lcdetect.core.boxes import compute_intersection_matrix
from lcdetect.core.errors import DataError, ErrorCollector, require
from lcdetect.core.files import PathLike
from lcdetect.core.outputs import reject_overwriting_inputs
from lcdetect.core.threads import map_threaded
from lcdetect.engine.levels import ceil_div
from lcdetect.io.images import (
    IMAGE_SUFFIXES,
    correct_pixel_aspect,
    is_image_like,
    list_images,
    to_image_array,
)
from lcdetect.io.labels.formats import detect_label_format
from lcdetect.io.labels.images import FrameRange, LabelledImage, count_labels, iter_with_pixels
from lcdetect.io.labels.info import read_image_list
from lcdetect.io.labels.label_set import LabelSet
from lcdetect.io.labels.reading import LabelReader
from lcdetect.io.labels.splits import TRAINING_SPLIT
from lcdetect.io.labels.table import is_data_frame
from lcdetect.io.vec import read_vec
from lcdetect.io.video.reading import LostFrames, VideoReader, is_video, read_pixel_aspect
from lcdetect.training.data.duplicates import compute_fingerprint
from lcdetect.training.data.training_image import TrainingImage

# A path, an image, a DataFrame, a LabelledImage or a TrainingImage; a sequence of those; or a CropRegion.
SampleSource = Any
MAX_VIDEO_FRAMES = 300  # sampled from an unlabeled video
_DEFAULT_FRAME_STRIDE = 25  # for a video that declares no frame count
_MAX_CHANNELS = 4  # A 3-D array with a longer last axis is a stack of grayscale images.
_LABEL_ONLY_SUFFIXES = (".csv", ".xml", ".json", ".yaml", ".yml")  # never a list of image paths


class SizedImage(NamedTuple):
    """A validated image with its (width, height) and the CRC-32 of its grayscale pixels."""

    image: TrainingImage
    size: tuple[int, int]
    checksum: int


@dataclass(frozen=True)
class CropRegion:
    """A source of positives whose crops contain the training window, instead of being that window.

    Attributes
    ----------
    samples : SampleSource
        Its labeled images are unaffected. The samples of a .vec file must be square, and may have any size.
    window_region : tuple of float
        The window as (x, y, width, height), in fractions of each crop.
    """

    samples: SampleSource
    window_region: tuple[float, float, float, float]


@dataclass(frozen=True)
class DataOptions:
    """Selects which labels and frames are read.

    Attributes
    ----------
    classes : collection of str
        Class names to read. Empty selects all.
    split : str or None
        Dataset split to read in place of the training split.
    frames : path or None
        Location of the labeled images or of their video.
    frame_range : tuple
        (start, stop) frame indices. A stop of None is the end of the video.
    """

    classes: Collection[str] = ()
    split: str | None = None
    frames: PathLike | None = None
    frame_range: tuple[int, int | None] = (0, None)


class SampleReader:
    """Reads sample sources and collects their errors, so that all can be reported at once.

    Video frames are extracted to a temporary directory for random access, and remain there until `close`.

    Parameters
    ----------
    options : DataOptions
    vec_size : tuple of int or None
        (width, height) of the samples in OpenCV .vec files.
    output_paths : sequence of path or None
        Files that the run will write. None of them may be an input.
    threads : int

    Attributes
    ----------
    problems : ErrorCollector
        Data errors so far. The caller raises them.
    descriptions : list of str
        Log lines that describe what was read.
    label_sets : list of LabelSet
        The labels that were read.
    image_paths : list of Path
        The image and video files that were read.
    """

    def __init__(
        self,
        options: DataOptions,
        vec_size: tuple[int, int] | None,
        output_paths: Sequence[PathLike | None],
        threads: int,
    ) -> None:
        self.problems = ErrorCollector()
        self._label_reader = LabelReader(
            options.frames, options.classes, self.problems, TRAINING_SPLIT.apply_override(options.split)
        )
        self.descriptions: list[str] = []
        self.label_sets: list[LabelSet] = []
        self.image_paths: list[Path] = []
        self._frame_range = FrameRange(*options.frame_range)
        self._vec_size = vec_size
        self._output_paths = output_paths
        self._threads = threads
        self._frame_directory = tempfile.TemporaryDirectory()
        self._saved_frame_count = 0
        reject_overwriting_inputs(output_paths, filter(None, [options.frames]))

    def close(self) -> None:
        """Delete the extracted video frames."""
        self._frame_directory.cleanup()

    def read_samples(self, samples: SampleSource, as_negatives: bool) -> list[SizedImage]:
        """Read and validate the images of a source.

        Parameters
        ----------
        samples : SampleSource or None
        as_negatives : bool
            If true, unlabeled images are backgrounds, and a text file may be a list of image paths. Otherwise
            unlabeled images are crops of one window each.

        Returns
        -------
        list of SizedImage
            The images that decode and overlap all their labels. Each other image adds an error to `problems`.
        """
        if isinstance(samples, CropRegion):
            images = self._read_images(samples.samples, as_negatives, vec_size=None)
            images = [replace(image, window_region=samples.window_region) for image in images]
        else:
            images = self._read_images(samples, as_negatives, self._vec_size)
        paths = [image.source for image in images if isinstance(image.source, Path)]
        reject_overwriting_inputs(self._output_paths, paths)
        self.image_paths += paths
        valid_images = []
        for result in map_threaded(partial(_validate_image, adds_fingerprint=not as_negatives), images, self._threads):
            if isinstance(result, str):
                self.problems.add(result)
            else:
                valid_images.append(result)
        return valid_images

    def _read_images(
        self, samples: SampleSource, as_negatives: bool, vec_size: tuple[int, int] | None
    ) -> list[TrainingImage]:
        """Convert every item of `samples` to training images, without decoding image files."""
        images = []
        labeled_images = []
        for item in _to_items(samples):
            with self.problems.catch_errors():
                if isinstance(item, LabelledImage):
                    labeled_images.append(item)
                elif isinstance(item, str | os.PathLike):
                    reject_overwriting_inputs(self._output_paths, [item])
                    images += self._read_path(Path(item), as_negatives, vec_size)
                elif is_data_frame(item):
                    labeled_images += self._register_labels(self._label_reader.read(item))
                else:
                    images.append(
                        item if isinstance(item, TrainingImage) else TrainingImage(to_image_array(item, color=True))
                    )
        with self.problems.catch_errors():
            images += self._load_labeled_images(labeled_images)
        return images

    def _read_path(self, path: Path, as_negatives: bool, vec_size: tuple[int, int] | None) -> list[TrainingImage]:
        """Read a directory, an image, a .vec file, a video, a list of image paths or a label file."""
        require(path.exists(), f"{path}: no such file or directory")
        suffix = path.suffix.lower()
        if path.is_dir():
            finder = self._label_reader.finder
            if file_groups := finder.find_files(path) if as_negatives else finder.find_files_for_images(path):
                return self._load_labeled_images(
                    self._register_labels(self._label_reader.read_files(path, file_groups))
                )
            image_paths = list_images(path)
            require(image_paths, f"{path}: contains no images")
            if not as_negatives:
                self.descriptions.append(
                    f"{path}: no labels, so its {len(image_paths)} images are crops of one window each"
                )
            return [TrainingImage(image_path) for image_path in image_paths]
        if suffix in IMAGE_SUFFIXES:
            return [TrainingImage(path)]
        if suffix == ".vec":
            return [TrainingImage(sample) for sample in read_vec(path, vec_size)]
        if is_video(path):
            self.image_paths.append(path)
            return [TrainingImage(self._save_frame(frame)) for frame in _sample_video_frames(path, self._frame_range)]
        if as_negatives and suffix not in _LABEL_ONLY_SUFFIXES and detect_label_format(path) in (None, "empty"):
            return [TrainingImage(image_path, origin=str(path)) for image_path in read_image_list(path, self.problems)]
        return self._load_labeled_images(self._register_labels(self._label_reader.read(path)))

    def _register_labels(self, labels: LabelSet) -> list[LabelledImage]:
        """Record `labels` as an input of the run, and return its images."""
        reject_overwriting_inputs(self._output_paths, (path for group in labels.file_groups for path in group.paths))
        self.descriptions.append(labels.summary)
        self.label_sets.append(labels)
        return labels.images

    def _load_labeled_images(self, images: Sequence[LabelledImage]) -> list[TrainingImage]:
        """Convert the `images` within the frame range to training images: still images first, then video frames."""
        total_label_count = count_labels(images)
        images = self._frame_range.select_images(images)
        if out_of_range_count := total_label_count - count_labels(images):
            self.descriptions.append(f"{out_of_range_count} labels are outside the selected frame range")
        if occluded_count := sum(int((image.ignore_in_training & ~image.ignore).sum()) for image in images):
            self.descriptions.append(f"{occluded_count} labels are heavily occluded, and are excluded")
        self.image_paths += {image.path for image in images if image.frame is not None}
        for image in images:
            require(not image.has_points, f"{image.origin}: the labels are points, and training needs boxes")
        reject_overwriting_inputs(self._output_paths, {image.path for image in images})
        still_images = [_to_training_image(image, image.path) for image in images if image.frame is None]
        frames = iter_with_pixels((image for image in images if image.frame is not None), color=True)
        get_pixel_aspect = cache(read_pixel_aspect)
        return still_images + [
            self._extract_labeled_frame(image, pixels, get_pixel_aspect(image.path)) for image, pixels in frames
        ]

    def _extract_labeled_frame(
        self, image: LabelledImage, raw_pixels: np.ndarray, pixel_aspect: float
    ) -> TrainingImage:
        """Resample a frame and its labels to square pixels, and save the frame."""
        pixels = correct_pixel_aspect(raw_pixels, pixel_aspect)
        box_scale = np.tile(np.divide(pixels.shape[1::-1], raw_pixels.shape[1::-1]), 2)
        return _to_training_image(replace(image, boxes=image.boxes * box_scale), self._save_frame(pixels))

    def _save_frame(self, bgr: np.ndarray) -> Path:
        """Write a frame to the temporary directory, and return its path."""
        self._saved_frame_count += 1
        # The content is PPM, but the suffix must stay: the file name is hashed into a checkpoint's data digest.
        path = Path(self._frame_directory.name, f"{self._saved_frame_count}.pgm")
        path.write_bytes(cv2.imencode(".ppm", bgr)[1].tobytes())
        return path


def _to_items(samples: SampleSource) -> Iterable[Any]:
    """Normalize `samples` to an iterable of single sources."""
    if samples is None:
        return []
    if isinstance(samples, np.ndarray) and samples.ndim > 2:
        is_stack = samples.ndim > 3 or samples.shape[2] > _MAX_CHANNELS
        return samples if is_stack else [samples]
    is_single = is_image_like(samples) or is_data_frame(samples) or isinstance(samples, LabelledImage | TrainingImage)
    return [samples] if is_single else samples


def _sample_video_frames(path: Path, frame_range: FrameRange) -> Iterator[np.ndarray]:
    """Yield up to `MAX_VIDEO_FRAMES` evenly spaced frames of `frame_range`, with square pixels."""
    with closing(VideoReader(path)) as video:
        default_stop = frame_range.start + _DEFAULT_FRAME_STRIDE * MAX_VIDEO_FRAMES
        stop = min(filter(None, (frame_range.stop, video.declared_frame_count)), default=default_stop)
        stride = max(1, ceil_div(stop - frame_range.start, MAX_VIDEO_FRAMES))
        for frame in video.read(range(frame_range.start, stop, stride)):
            if not isinstance(frame, LostFrames):  # No particular frame is required.
                yield correct_pixel_aspect(frame.get_image(), frame.pixel_aspect)


def _to_training_image(image: LabelledImage, path: Path) -> TrainingImage:
    return TrainingImage(
        path, image.boxes, image.ignore_in_training, image.origin, is_labeled=True, classes=image.classes
    )


def _validate_image(image: TrainingImage, adds_fingerprint: bool) -> SizedImage | str:
    """Return `image` with its size and checksum, or an error message if it is unreadable or a label lies outside it."""
    try:
        pixels = image.read_pixels()
    except DataError as error:
        return f"{image.origin}: {error}" if image.origin else str(error)
    height, width = pixels.shape
    boxes = image.boxes[~image.ignore]
    is_outside = compute_intersection_matrix(boxes, np.array([[0, 0, width, height]]))[:, 0] == 0
    if is_outside.any():
        box = boxes[is_outside.argmax()].round(1).tolist()
        return f"{image.origin}: the box {box} lies outside the {width}x{height} image {image.source}"
    if adds_fingerprint:
        image = replace(image, fingerprint=compute_fingerprint(pixels, boxes))
    return SizedImage(image, (width, height), zlib.crc32(pixels.data))
