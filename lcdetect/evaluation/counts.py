"""`lcdetect.evaluate_counts`: compare a density estimator's count with the number of labels in each image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from lcdetect.core.errors import ErrorCollector, require
from lcdetect.core.files import PathLike
from lcdetect.core.options import split_options
from lcdetect.detection.crowd.density import density_source
from lcdetect.io.labels.images import FrameRange, iter_with_pixels
from lcdetect.io.labels.reading import LabelReader
from lcdetect.io.labels.splits import EVALUATION_SPLIT


@dataclass(frozen=True)
class CountOptions:
    """Options of `evaluate_counts`. `density` and `threads` are as for Detector, and the others as for `evaluate`."""

    frames: PathLike | None = None
    classes: tuple[str, ...] = ()
    split: str | None = None
    density: PathLike | None = None
    threads: int | None = None
    progress: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class CountEvaluation:
    """The result of `evaluate_counts`. Its repr summarizes the errors.

    Attributes
    ----------
    labelled : (n_images,) float ndarray
        Number of labels in each image.
    estimated : (n_images,) float ndarray
        Sum of each image's density map.
    """

    labelled: np.ndarray
    estimated: np.ndarray

    @property
    def mean_error(self) -> float:
        """Mean absolute error of the count per image."""
        return float(abs(self.estimated - self.labelled).mean())

    def __repr__(self) -> str:
        errors = self.estimated - self.labelled
        return (
            f"{len(errors)} images, with a mean of {self.labelled.mean():.1f} labels. "
            f"Mean count error {self.mean_error:.1f}, "
            f"root mean square {np.sqrt((errors**2).mean()):.1f}, bias {errors.mean():+.1f}. "
            f"Always predicting the mean gives {abs(self.labelled - self.labelled.mean()).mean():.1f}."
        )


def evaluate_counts(truth: Any, **options: Any) -> CountEvaluation:
    """Score a density estimator's counts against the number of labels in each image.

    Parameters
    ----------
    truth : path or DataFrame
        Point or box labels. Ignored labels count too, since a density map cannot exclude them.
    **options
        Fields of CountOptions and FrameRange.

    Returns
    -------
    CountEvaluation
    """
    config, frame_range = split_options(options, CountOptions, FrameRange)
    estimate_density = density_source(config.density, config.threads)
    errors = ErrorCollector()
    split = EVALUATION_SPLIT.apply_override(config.split)
    labels = LabelReader(config.frames, config.classes, errors, split).read(truth)
    errors.raise_if_errors()
    images = frame_range.select_images(labels.images)
    require(images, f"{labels.path}: has no image in the selected frame range")
    frames = tqdm(
        iter_with_pixels(images, color=True), total=len(images), leave=False, disable=None if config.progress else True
    )
    counts = [(len(image.boxes), estimate_density(pixels).sum()) for image, pixels in frames]
    return CountEvaluation(*np.transpose(counts))
