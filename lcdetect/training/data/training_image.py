"""A training image with its labels. Files are decoded lazily, so memory use does not grow with their number."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from lcdetect.io.images import rescale_image, to_image_array

_MIN_CHANNEL_SPREAD = 2  # mean of max(B, G, R) - min(B, G, R) in a color image, in gray levels


class Fingerprint(NamedTuple):
    """A summary of an image and its labels, from which near-duplicates are found.

    Attributes
    ----------
    thumbnails : (2, size, size) float32 ndarray
        Of the image and of its mean object, each with unit norm.
    label_moments : (4,) ndarray
        Mean (x, y) of the labels' centers relative to the image's center, and their standard deviation in x and y.
    label_size : (2,) ndarray
        Mean (width, height) of the labels. Like `label_moments`, it is in fractions of the image's size.
    """

    thumbnails: np.ndarray
    label_moments: np.ndarray
    label_size: np.ndarray


@dataclass(frozen=True, eq=False)
class TrainingImage:
    """An image and its annotations. The fields `has_approximate_boxes` to `faces_only` serve refiner training.

    Attributes
    ----------
    source : Path or ndarray
        An image file, or grayscale or BGR pixels.
    boxes : (N, 4) ndarray
        Labels as (x, y, width, height), in the coordinates of `read_pixels`, so with `scale` already applied.
    ignore : (N,) bool ndarray
        True for labels that are neither positives nor background.
    origin : str
        Where the image was listed, for error messages.
    is_labeled : bool
        Whether all objects are labeled, so that the rest of the image may be mined.
    classes : (N,) str ndarray or None
        Class name of each label.
    scale : float
        Resize factor that is applied to `source` when it is read.
    original : TrainingImage or None
        The image of which this is a downscaled copy.
    is_grayscale : bool
        Whether to read `source` as grayscale even when color is requested.
    render_composite : callable or None
        For composited crops: takes a random generator, and renders the same crops onto a new background.
    oriented_boxes : (N, 4) ndarray or None
        Each object's angle and shape, if objects occur at arbitrary angles. See the module `oriented_boxes`.
    has_approximate_boxes : bool
        Whether `boxes` give the objects' positions, but not their exact sizes.
    has_distractors : bool
        Whether `boxes` contain no objects, but mark where objects could be.
    unlabeled_fraction : float
        Estimated fraction of the objects that have no label.
    body_boxes : (N, 4) ndarray or None
        The body box of each label, or NaN where it is unknown.
    faces_only : TrainingImage or None
        The same image without the labels of heads that show no face.
    window_region : tuple of float
        For a crop: the training window as (x, y, width, height), in fractions of the crop.
    fingerprint : Fingerprint or None
        Set when a positive is validated.
    duplicate_group : int or None
        An identifier that near-duplicates share, or None if the image has no near-duplicate.
    """

    source: Path | np.ndarray
    boxes: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    ignore: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    origin: str = ""
    is_labeled: bool = False
    classes: np.ndarray | None = None
    scale: float = 1.0
    original: "TrainingImage | None" = None
    is_grayscale: bool = False
    render_composite: Callable[[np.random.Generator], np.ndarray] | None = None
    oriented_boxes: np.ndarray | None = None
    has_approximate_boxes: bool = False
    has_distractors: bool = False
    unlabeled_fraction: float = 0.0
    body_boxes: np.ndarray | None = None
    faces_only: "TrainingImage | None" = None
    window_region: tuple[float, float, float, float] = (0.0, 0.0, 1.0, 1.0)
    fingerprint: Fingerprint | None = None
    duplicate_group: int | None = None

    def read_pixels(self, color: bool = False) -> np.ndarray:
        """Decode and rescale the image to uint8: (H, W, 3) BGR if `color` is requested and available, else (H, W)."""
        return rescale_image(to_image_array(self.source, color and not self.is_grayscale), self.scale)

    def read_with_random_background(self, rng: np.random.Generator) -> np.ndarray:
        """Read the image in color, or render a composite onto a new background. Only a composite draws from `rng`."""
        pixels = self.read_pixels(color=True)
        return (
            cv2.resize(self.render_composite(rng), pixels.shape[1::-1], interpolation=cv2.INTER_AREA)
            if self.render_composite
            else pixels
        )

    @property
    def class_names(self) -> np.ndarray:
        """The (N,) class names of the labels, which are empty strings if `classes` is None."""
        return np.full(len(self.boxes), "") if self.classes is None else self.classes


def has_color(pixels: np.ndarray) -> bool:
    """Return whether `pixels` has color channels that differ noticeably on average."""
    return pixels.ndim == 3 and np.ptp(pixels[::4, ::4], axis=2).mean() >= _MIN_CHANNEL_SPREAD
