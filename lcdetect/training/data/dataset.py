"""Validate a run's images and split them into training positives, a held-out set and backgrounds for mining."""

import hashlib
import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from lcdetect.core.boxes import compute_box_sizes
from lcdetect.core.errors import ErrorCollector, UsageError, require
from lcdetect.core.formatting import format_count
from lcdetect.io.labels.label_set import LabelSet
from lcdetect.training.data.compositing import composite_crops
from lcdetect.training.data.duplicates import assign_duplicate_groups, get_duplicate_groups
from lcdetect.training.data.inputs import SizedImage
from lcdetect.training.data.label_statistics import subsample_labels
from lcdetect.training.data.layout import SampleLayout
from lcdetect.training.data.positives import MAX_UPSCALE_FACTOR, count_objects, extract_positives, find_usable_labels
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.seeds import RandomStream, create_rng
from lcdetect.training.settings import Settings

MAX_SAMPLE_BYTES = 8 << 30
_MIN_OBJECTS_FOR_HOLDOUT = 20  # With fewer, training needs every object.
_MAX_HOLDOUT_FACTOR = 2.5  # by which one group of near-duplicates may exceed `Settings.holdout`
_MAX_CALIBRATION_CROPS = 300
_MAX_COPIES = 20
_MAX_COPIES_FIT_TO_DATA = 100  # with `Settings.fit_to_data`, where there may be few objects


@dataclass(frozen=True, eq=False)
class Dataset:
    """The validated data of one training run.

    Attributes
    ----------
    layout : SampleLayout
    positives : (N, height, width) uint8 ndarray
        Training samples. The first `object_count` show each object once, without jitter.
    object_count : int
    held_out_samples : (M, height, width) uint8 ndarray
        Positive samples that are never trained on.
    held_out_images : list of TrainingImage
        The labeled images that `held_out_samples` come from. They are never mined.
    held_out_crops : list of TrainingImage
        The crops that `held_out_samples` come from.
    backgrounds : list of TrainingImage
        Images for hard negative mining.
    training_images : list of TrainingImage
        All labeled images that are not held out, and all negatives.
    summary : str
        How the labels are used, for the log.
    digest : str
        SHA-256 that identifies the data in checkpoints.
    checksum : int
        CRC-32 of the backgrounds' pixel checksums.
    seed : int
    descriptions : tuple of str
        What was read. They name the user's directories, so they are never stored in a model.
    label_sets : tuple of LabelSet
        The labels that the data was read from.
    image_paths : tuple of Path
        The image and video files that the data was read from.
    synthetic_negative_count : int
        Number of synthetic negatives to generate for the refiners.
    scale : float
        Size of these images divided by the size of the user's originals.
    has_crops : bool
        Whether the user's positives include crops, composited or not.
    has_leaked_duplicates : bool
        Whether the held-out split ignores near-duplicates, in order to match a checkpoint that did.
    """

    layout: SampleLayout
    positives: np.ndarray
    object_count: int
    held_out_samples: np.ndarray
    held_out_images: list[TrainingImage]
    held_out_crops: list[TrainingImage]
    backgrounds: list[TrainingImage]
    training_images: list[TrainingImage]
    summary: str
    digest: str
    checksum: int
    seed: int
    descriptions: tuple[str, ...] = ()
    label_sets: tuple[LabelSet, ...] = ()
    image_paths: tuple[Path, ...] = ()
    synthetic_negative_count: int = 0
    scale: float = 1.0
    has_crops: bool = False
    has_leaked_duplicates: bool = False

    @property
    def labeled_images(self) -> list[TrainingImage]:
        """The training images with at least one label that is not ignored."""
        return [image for image in self.training_images if not image.ignore.all()]

    @property
    def median_box_size(self) -> float:
        """Median sqrt(width * height), in pixels, of the training labels that are not ignored."""
        box_sizes = [compute_box_sizes(image.boxes[~image.ignore]) for image in self.training_images]
        return float(np.median(np.concatenate(box_sizes)))

    @cached_property
    def composite_images(self) -> list[TrainingImage]:
        """The held-out crops pasted onto backgrounds, for calibration. Empty if every background has labels."""
        backgrounds = [image for image in self.backgrounds if not len(image.boxes)]
        crops = self.held_out_crops[:_MAX_CALIBRATION_CROPS] if backgrounds else []
        return composite_crops(
            crops, backgrounds, self.layout.object_region, create_rng(self.seed, RandomStream.CALIBRATION)
        )


@dataclass(frozen=True, eq=False)
class TrainingSources:
    """The input images of a run.

    Attributes
    ----------
    positives : list of SizedImage
        Labeled images, and crops of one window each.
    negatives : list of SizedImage
        Images that are used only as background.
    problems : ErrorCollector
        Errors from reading the images, not yet raised.
    """

    positives: list[SizedImage]
    negatives: list[SizedImage]
    problems: ErrorCollector

    @property
    def has_crops(self) -> bool:
        """Whether any positive is an unlabeled crop."""
        return not all(image.is_labeled for image, *_ in self.positives)

    @property
    def aspect_ratio(self) -> float:
        """Median width / height of the labels and crops, or 1 if there are none."""
        sizes = [image.boxes[~image.ignore, 2:] if image.is_labeled else [size] for image, size, _ in self.positives]
        widths, heights = np.concatenate([np.empty((0, 2)), *sizes]).T
        return float(np.median(widths / heights)) if len(widths) else 1.0

    @property
    def duplicate_count(self) -> int:
        """Number of positive images that have a near-duplicate. It is 0 before `group_duplicates`."""
        return sum(image.duplicate_group is not None for image, *_ in self.positives)

    def group_duplicates(self) -> "TrainingSources":
        """Return a copy whose positives have their `duplicate_group` set."""
        images = assign_duplicate_groups([image for image, *_ in self.positives])
        positives = [source._replace(image=image) for source, image in zip(self.positives, images, strict=True)]
        return replace(self, positives=positives)


def prepare_dataset(
    sources: TrainingSources, layout: SampleLayout, settings: Settings, target_positive_count: int, threads: int
) -> Dataset:
    """Split off the held-out images, extract the positive samples and select the backgrounds.

    Parameters
    ----------
    sources : TrainingSources
    layout : SampleLayout
    settings : Settings
    target_positive_count : int
        Approximate number of positive samples. It determines the copies per object, unless `settings.copies` is set,
        and with `layout.objects` also the maximum number of labels per class.
    threads : int

    Raises
    ------
    DataError
        A single error that lists every problem in the data.
    UsageError
        If the positive samples would exceed `MAX_SAMPLE_BYTES`.
    """
    images = [image for image, *_ in sources.positives]
    object_counts = np.array([count_objects(image, layout, settings.max_per_photo) for image in images], np.int64)
    is_held_out = _select_held_out_images(object_counts, get_duplicate_groups(images), settings)
    is_mined = ~is_held_out & (
        create_rng(settings.seed, RandomStream.MINED_IMAGES).random(len(images)) < settings.mined_share
    )
    mining_sources = sources.negatives + [
        positive for positive in compress(sources.positives, is_mined) if positive.image.is_labeled
    ]
    width, height = layout.window_size
    backgrounds = [image for image, size, _ in mining_sources if size[0] >= width and size[1] >= height]
    min_label_height = layout.object_size[1] / MAX_UPSCALE_FACTOR
    if images and not object_counts.any():
        sources.problems.add(
            f"no label is usable: each must be at least {min_label_height:.3g} px high for this window, and not ignored"
        )
    if mining_sources and not backgrounds:
        first_size = "{}x{}".format(*mining_sources[0].size)
        sources.problems.add(f"every background is smaller than the {width}x{height} window; the first is {first_size}")
    sources.problems.raise_if_errors()
    require(images, "there are no positives")
    require(mining_sources, "there are no negatives: provide images without the object")

    train_images = list(compress(images, ~is_held_out))
    usable_count = sum(len(find_usable_labels(image, layout)) for image in images if image.is_labeled)
    if layout.objects:
        max_per_class = target_positive_count // (2 * len(layout.objects.classes))
        train_images = subsample_labels(
            train_images, max_per_class, create_rng(settings.seed, RandomStream.LABEL_SUBSAMPLING)
        )
    object_count = sum(count_objects(image, layout, settings.max_per_photo) for image in train_images)
    samples_per_copy = 2 * object_count if settings.mirror else object_count
    max_copies = _MAX_COPIES_FIT_TO_DATA if settings.fit_to_data else _MAX_COPIES
    copy_count = settings.copies or int(np.clip(target_positive_count // samples_per_copy, 1, max_copies))
    if samples_per_copy * copy_count * math.prod(layout.sample_size) > MAX_SAMPLE_BYTES:
        raise UsageError(
            f"the positives would take more than {MAX_SAMPLE_BYTES >> 30} GB with copies={copy_count} and "
            f"size={width}x{height}; use fewer copies or a smaller size"
        )
    held_out_images = list(compress(images, is_held_out))
    positives = extract_positives(train_images, layout, settings, copy_count, threads)
    held_out_samples = extract_positives(held_out_images, layout, settings.replace(mirror=False), 1, threads)

    content = "the head and shoulders around each label" if settings.window == "context" else "the object itself"
    summary = [
        f"{format_count(object_count, 'object')}, as {len(positives)} positives of {width}x{height}, showing {content}"
    ]
    summary.append(f"{len(held_out_samples)} more are held out")
    if too_small_count := sum((~image.ignore).sum() - len(find_usable_labels(image, layout)) for image in images):
        summary.append(f"{too_small_count} labels under {min_label_height:.3g} px high are excluded")
    selected_count = sum(count for count, image in zip(object_counts, images, strict=True) if image.is_labeled)
    if excess_count := usable_count - selected_count:
        summary.append(f"{excess_count} beyond the {settings.max_per_photo} tallest of an image are excluded")
    if dropped_count := object_counts[~is_held_out].sum() - object_count:
        summary.append(f"{dropped_count} of common classes train only the refiners")
    if upscaled_count := sum(_is_upscaled_region(image, size, layout) for image, size, _ in sources.positives):
        summary.append(f"{upscaled_count} windows are cut from crops at under {min_label_height:.3g} px, and upscaled")
    summary.append(f"{len(backgrounds)} images to mine")
    return Dataset(
        layout,
        positives,
        object_count,
        held_out_samples,
        held_out_images=[image for image in held_out_images if image.is_labeled],
        held_out_crops=[image for image in held_out_images if not image.is_labeled],
        backgrounds=backgrounds,
        training_images=[image for image in compress(images, ~is_held_out) if image.is_labeled]
        + [image for image, *_ in sources.negatives],
        summary="; ".join(summary),
        digest=_compute_digest(positives, mining_sources),
        checksum=zlib.crc32(np.array([source.checksum for source in mining_sources], "<u4").data),
        seed=settings.seed,
    )


def _is_upscaled_region(image: TrainingImage, size: tuple[int, int], layout: SampleLayout) -> bool:
    """Return whether `image` is a crop of `size` whose window is only a region of it, and too small for `layout`."""
    relative_height = image.window_region[3]
    is_region = not image.is_labeled and relative_height < 1
    return is_region and relative_height * size[1] * MAX_UPSCALE_FACTOR < layout.window_size[1]


def _select_held_out_images(object_counts: np.ndarray, groups: list[list[int]], settings: Settings) -> np.ndarray:
    """Return a boolean mask of random images that hold about the fraction `settings.holdout` of the objects.

    The split is by `groups`, which partition the image indices, so that no held-out object has a neighbor, a mirrored
    copy or a near-duplicate in the training set.
    """
    is_held_out = np.zeros(len(object_counts), bool)
    if object_counts.sum() < _MIN_OBJECTS_FOR_HOLDOUT or settings.holdout == 0:
        return is_held_out
    target_count = settings.holdout * object_counts.sum()
    order = create_rng(settings.seed, RandomStream.HOLDOUT).permutation(len(groups))
    group_counts = np.array([object_counts[groups[index]].sum() for index in order])
    has_duplicates = len(groups) < len(object_counts)
    if has_duplicates:
        # A large group must not end the selection. If all are too large, the smallest may exceed the target.
        min_count = group_counts[group_counts > 0].min()
        if min_count <= min(_MAX_HOLDOUT_FACTOR * target_count, object_counts.sum() / 2):
            target_count = max(target_count, min_count)
        order, group_counts = order[group_counts <= target_count], group_counts[group_counts <= target_count]
    for index in order[np.cumsum(group_counts) <= target_count]:
        is_held_out[groups[index]] = True
    return is_held_out


def _compute_digest(positives: np.ndarray, mining_sources: list[SizedImage]) -> str:
    """Hash the positives, and each background's size, file name and boxes. Checkpoints store the result."""
    digest = hashlib.sha256(positives.data)
    for image, size, _ in mining_sources:
        digest.update(repr((size, getattr(image.source, "name", ""))).encode() + image.boxes.tobytes())
    return digest.hexdigest()
