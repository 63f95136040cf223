"""Restrict every detector, at every scale, to the same range of object sizes in the original image.

Without this, a detector with a smaller minimum size incurs false positives at sizes that no object has, and so
appears to improve as the images are downscaled.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lcdetect.core.boxes import compute_box_sizes
from lcdetect.detection.pipeline import Pipeline
from lcdetect.detection.pyramid import BoxSizeRange

# The sizes of correct boxes vary: a scan still detects objects at this fraction of its minimum size.
MIN_DETECTABLE_SIZE_FRACTION = 0.8
# Maximum size over the size of the largest label. Large windows are few, so a loose bound costs little.
_MAX_SIZE_FACTOR = 2.0


class SizeRange(NamedTuple):
    """A range of box sizes, sqrt(w * h), in pixels. The default is unbounded."""

    min_size: float = 0.0
    max_size: float = math.inf

    @classmethod
    def from_label_sizes(cls, label_sizes: np.ndarray) -> "SizeRange":
        """Return the range from the smallest of `label_sizes` to twice the largest; unbounded if there are none."""
        if not len(label_sizes):
            return cls()
        return cls(float(label_sizes.min()), _MAX_SIZE_FACTOR * float(label_sizes.max()))

    def rescale(self, scale: float) -> "SizeRange":
        """Return the same range in an image that is resized by the factor `scale`."""
        return SizeRange(scale * self.min_size, scale * self.max_size)

    def contains(self, boxes: np.ndarray) -> np.ndarray:
        """Return a mask of the (n, 4) `boxes` with a size from MIN_DETECTABLE_SIZE_FRACTION * min_size to max_size."""
        return ~(
            (compute_box_sizes(boxes) < MIN_DETECTABLE_SIZE_FRACTION * self.min_size)
            | (compute_box_sizes(boxes) > self.max_size)
        )

    def restrict_pipeline(self, pipeline: Pipeline, image_size: tuple[int, int]) -> Pipeline:
        """Intersect the size range of a pipeline with this one.

        Parameters
        ----------
        pipeline : Pipeline
        image_size : (width, height)
            In pixels. A model's default minimum size depends on it.

        Returns
        -------
        Pipeline
            A copy, which never upscales the image more than `pipeline` does.
        """
        model, size_range = pipeline.proposer.model, pipeline.proposer.size_range
        effective_range = size_range.apply_model_defaults(model)
        effective_min_size = effective_range.min_size or model.base_box_size * model.compute_first_scale(image_size)
        # A refiner regresses the boxes, and discards those that end up below the minimum, so it needs a tolerance.
        min_size = self.min_size * (MIN_DETECTABLE_SIZE_FRACTION if model.second_look else 1)
        size_range = BoxSizeRange(
            min_size if min_size > effective_min_size else size_range.min_size,
            self.max_size if self.max_size < (effective_range.max_size or math.inf) else size_range.max_size,
        )
        return replace(pipeline, proposer=replace(pipeline.proposer, size_range=size_range))

    @property
    def notes(self) -> list[str]:
        """A line for the report that states the range, or none if it is unbounded."""
        if self == SizeRange():
            return []
        return [
            f"at every scale, detection is restricted to sizes of {self.min_size:.3g} to {self.max_size:.0f} px in the "
            f"full frame: from the smallest label to {_MAX_SIZE_FACTOR:g} times the largest (--sizes all disables this)"
        ]
