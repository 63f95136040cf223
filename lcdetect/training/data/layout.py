"""The geometry of a training sample: the detection window, the object's box in it, and the margin around it."""

import math
from dataclasses import dataclass, field

import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers, set_aspect_ratio, to_outer_boxes
from lcdetect.core.errors import UsageError
from lcdetect.model.cascade import MAX_PATCH_SIZE, Cascade
from lcdetect.model.families import FAMILIES, FeatureFamily
from lcdetect.model.model import RELATIVE_BOX_BY_WINDOW, Model, ScanConfig
from lcdetect.model.objects import Objects
from lcdetect.training.data.augmentation import Augmenter
from lcdetect.training.data.rotation import RotationPolicy
from lcdetect.training.settings import Settings

_DEFAULT_WINDOW_SIZES = {"context": 20, "object": 24}  # sqrt(width * height) in pixels, by `Settings.window`
# (left, top, right, bottom) in fractions of the window. For "context" they include the top of the head and the chest.
_RELATIVE_MARGINS = {"context": (0.1, 0.2, 0.1, 0.4), "object": (0.1, 0.1, 0.1, 0.1)}
# Cell features are cheap enough to extend to the waist.
_RELATIVE_CELL_MARGINS = _RELATIVE_MARGINS | {"context": (0.17, 0.22, 0.17, 1.2)}
_MIN_IMAGE_PIXELS = 768 * 576  # With strong augmentation, the scan upscales smaller images.
_STRONG_MAX_OVERHANG = 0.3
# The window's aspect ratio is fixed, so the window of an object that fills the image may extend beyond it.
_OBJECT_MAX_OVERHANG = 0.15
_MAX_SQUARE_ASPECT_RATIO = 1.5  # Objects up to this elongation get a square window.
_PROPOSAL_WINDOW_SIZE_RANGE = (10, 22)  # pixels. A cascade that only proposes regions needs little resolution.
_MIN_WINDOW_EDGE_PIXELS = 6
_MAX_ASPECT_RATIO = 24


@dataclass(frozen=True)
class SampleLayout:
    """The nested regions of a sample: object box, window, patch (window plus margin) and sample (patch plus padding).

    Attributes
    ----------
    family : FeatureFamily
    window_size : tuple of int
        (width, height) in pixels.
    object_region : tuple of float
        The object's box as (x, y, width, height), in fractions of the window.
    margin : tuple of int
        (left, top, right, bottom) pixels around the window that features may also read.
    scanning : ScanConfig
    from_crops : bool
        Whether the positives are crops. The pixels around a crop are extrapolated, so no feature may depend on them.
    objects : Objects or None
        Classes and size ranges, if they were estimated from the labels.
    rotation_policy : RotationPolicy
    """

    family: FeatureFamily
    window_size: tuple[int, int]
    object_region: tuple[float, float, float, float]
    margin: tuple[int, int, int, int] = (0, 0, 0, 0)
    scanning: ScanConfig = field(default_factory=ScanConfig)
    from_crops: bool = False
    objects: Objects | None = None
    rotation_policy: RotationPolicy = field(default_factory=RotationPolicy)

    @classmethod
    def from_model(cls, model: Model) -> "SampleLayout":
        """Return the layout of `model`, with a fine scan that has no coarse, optional or skipped stages."""
        scanning = model.scanning.replace(coarse_stages=0, optional_stages=0, max_skipped_stages=0, use_fine_scan=True)
        return cls(model.cascade.family, model.window_size, model.face, model.margin, scanning, objects=model.objects)

    @property
    def patch_size(self) -> tuple[int, int]:
        """(width, height) of the region that features may read: the window and its margin."""
        left, top, right, bottom = self.margin
        width, height = self.window_size
        return left + width + right, top + height + bottom

    @property
    def sample_size(self) -> tuple[int, int]:
        """(width, height) of the region extracted from an image: the patch and the padding its features depend on."""
        width, height = self.patch_size
        return width + 2 * self.family.padding, height + 2 * self.family.padding

    @property
    def window_origin(self) -> tuple[int, int]:
        """(x, y) of the window's top-left corner within a sample."""
        left, top, _, _ = self.margin
        return left + self.family.padding, top + self.family.padding

    @property
    def object_size(self) -> tuple[float, float]:
        """(width, height) of the object's box within a sample, in pixels."""
        _, _, relative_width, relative_height = self.object_region
        width, height = self.window_size
        return relative_width * width, relative_height * height

    def create_strong_augmenter(self, settings: Settings) -> Augmenter | None:
        """Return the augmenter for the cascade's training images, or None unless `settings.hard_views` is set."""
        min_box_size = math.sqrt(math.prod(self.object_size)) * self.scanning.first_scale
        return Augmenter(min_box_size, allows_flip=False, is_strong=True) if settings.hard_views else None

    def allocate_samples(self, count: int) -> np.ndarray:
        """Return an uninitialized (count, height, width) uint8 array of samples."""
        width, height = self.sample_size
        return np.empty((count, height, width), np.uint8)

    def compute_object_boxes(self, labels: np.ndarray) -> np.ndarray:
        """Reshape the (N, 4) `labels` to the aspect ratio of `object_size`, around their centers.

        Each keeps its height. With `objects` it keeps its area instead, since a refiner regresses the shape.
        """
        width, height = self.object_size
        if self.objects:
            sizes = compute_box_sizes(labels)[:, None] * np.array([width, height]) / np.sqrt(width * height)
            return np.hstack([compute_centers(labels) - sizes / 2, sizes])
        return set_aspect_ratio(labels, width / height)

    def compute_windows(self, labels: np.ndarray) -> np.ndarray:
        """Return the (N, 4) detection windows around the (N, 4) `labels`, in image coordinates."""
        return to_outer_boxes(self.compute_object_boxes(labels), self.object_region)

    def create_model(self, cascade: Cascade) -> Model:
        """Return a model that scans with `cascade` in this layout."""
        return Model(cascade, self.object_region, self.margin, self.scanning, objects=self.objects)


def _get_relative_margin(settings: Settings, from_crops: bool) -> tuple[float, float, float, float]:
    """Return (left, top, right, bottom) in fractions of the window."""
    margins = _RELATIVE_MARGINS if FAMILIES[settings.features].cell_size == 1 else _RELATIVE_CELL_MARGINS
    return margins[settings.window] if settings.margin and not from_crops else (0, 0, 0, 0)


def infer_window_size(patch_size: tuple[int, int], settings: Settings, from_crops: bool) -> tuple[int, int]:
    """Return the window (width, height) that, with the margin of `create_layout`, is closest to `patch_size`."""
    left, top, right, bottom = _get_relative_margin(settings, from_crops)
    width, height = (
        min(
            range(1, patch_length + 1),
            key=lambda length: abs(length + round(before * length) + round(after * length) - patch_length),
        )
        for patch_length, before, after in ((patch_size[0], left, right), (patch_size[1], top, bottom))
    )
    return width, height


def create_layout(
    settings: Settings, aspect_ratio: float, from_crops: bool, fits_label_shape: bool, objects: Objects | None = None
) -> SampleLayout:
    """Choose the window size, object region, margin and scan configuration of a training run.

    Parameters
    ----------
    settings : Settings
    aspect_ratio : float
        Median width / height of the positives.
    from_crops : bool
        Whether the positives are crops, which have no margin.
    fits_label_shape : bool
        Whether to narrow the object region to `aspect_ratio`, by up to half.
    objects : Objects, optional
        Classes and size ranges, if they were estimated from the labels.

    Raises
    ------
    UsageError
        If the window and its margin exceed `MAX_PATCH_SIZE`.
    """
    rotation_policy = RotationPolicy(settings.turn, aspect_ratio if objects else 1.0)
    if settings.turn != "none":
        aspect_ratio = 1.0
    stretch = float(np.clip(aspect_ratio, 1 / _MAX_ASPECT_RATIO, _MAX_ASPECT_RATIO)) ** 0.5
    size: float = _DEFAULT_WINDOW_SIZES[settings.window]
    if objects and settings.window == "object":
        size = float(np.clip(objects.min_size, *_PROPOSAL_WINDOW_SIZE_RANGE))
    elif 1 / _MAX_SQUARE_ASPECT_RATIO <= aspect_ratio <= _MAX_SQUARE_ASPECT_RATIO:
        stretch = 1.0
    width, height = settings.size or (
        max(round(size * stretch), _MIN_WINDOW_EDGE_PIXELS),
        max(round(size / stretch), _MIN_WINDOW_EDGE_PIXELS),
    )
    x, y, w, h = RELATIVE_BOX_BY_WINDOW[settings.window]
    if fits_label_shape and not from_crops and not (objects and settings.window == "object"):
        fitted_width = round(float(np.clip(aspect_ratio * h * height / width, w / 2, w)), 3)
        x = round(x + (w - fitted_width) / 2, 4)
        w = fitted_width
    family = FAMILIES[settings.features]
    relative_margin = _get_relative_margin(settings, from_crops)
    left, top, right, bottom = (
        round(fraction * length) for fraction, length in zip(relative_margin, 2 * (width, height), strict=True)
    )
    margin = (
        left,
        top,
        right + (left + width + right) % family.cell_size,
        bottom + (top + height + bottom) % family.cell_size,
    )
    scanning = ScanConfig(settings.first_scale, settings.scale_step)
    if objects:
        scanning = scanning.replace(max_overhang=_OBJECT_MAX_OVERHANG)
    if settings.hard_views:
        scanning = scanning.replace(min_image_pixels=_MIN_IMAGE_PIXELS, max_overhang=_STRONG_MAX_OVERHANG)
    layout = SampleLayout(family, (width, height), (x, y, w, h), margin, scanning, from_crops, objects, rotation_policy)
    if max(layout.patch_size) > MAX_PATCH_SIZE:
        raise UsageError(f"size={width}x{height} and margin={margin} exceed the limit of {MAX_PATCH_SIZE} pixels")
    return layout
