"""The base class of pipeline steps, and the two that every model has: Platt scaling and non-maximum suppression."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lcdetect.core.boxes import compute_box_sizes
from lcdetect.core.detections import Detections
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.suppression import SuppressionRule, suppress_boxes
from lcdetect.model.model import Model

# Above a logit of 12, sigmoid values would be indistinguishable at a CSV's precision. Logits above the knee are
# therefore compressed monotonically toward twice the knee.
_KNEE_LOGIT = 6
_COMPRESSION_WIDTH_LOGITS = 24
_MIN_SCALE = 1e-3


class PipelineStep(ABC):
    """A transformation of an image's detections that runs after the scan.

    Attributes
    ----------
    adds_boxes : bool
        Whether the step can create detections. If not, `apply_batch` skips the images that have none.
    """

    adds_boxes: ClassVar[bool] = False

    @property
    @abstractmethod
    def needs_color(self) -> bool:
        """Whether the step reads color pixels."""

    @abstractmethod
    def apply(self, detections: Detections, image: ImageContext) -> Detections:
        """Return the transformed `detections` of `image`."""

    def apply_batch(
        self, detections_per_image: Sequence[Detections], images: Sequence[ImageContext]
    ) -> list[Detections]:
        """Apply the step to each of `images`. An override may be faster, but must give the same results."""
        return [
            self.apply(detections, image) if len(detections) or self.adds_boxes else detections
            for detections, image in zip(detections_per_image, images, strict=True)
        ]


def compute_log_scales(model: Model, boxes: np.ndarray) -> np.ndarray:
    """Compute the (N,) natural logarithms of the pyramid scales at which `model` detects the (N, 4) `boxes`.

    A box's scale is its size, sqrt(w * h), divided by `model.base_box_size`.
    """
    return np.log(np.maximum(compute_box_sizes(boxes) / model.base_box_size, _MIN_SCALE))


@dataclass(frozen=True, eq=False)
class CalibrateScores(PipelineStep):
    """Map raw scores to 0..1 by Platt scaling, with a term for the box size."""

    model: Model
    needs_color = False

    def apply(self, detections: Detections, image: ImageContext) -> Detections:
        """Return `detections` with calibrated scores, in descending order."""
        return replace(detections, scores=self.compute_scores(detections)).sort_by_score()

    def compute_scores(self, detections: Detections) -> np.ndarray:
        """Compute the (N,) calibrated scores of `detections`, in their order."""
        calibration = self.model.calibration
        size_terms = calibration.size_slope * compute_log_scales(self.model, detections.boxes)
        logits = calibration.slope * detections.scores + size_terms + calibration.bias
        excess = np.maximum(logits - _KNEE_LOGIT, 0)
        compressed_logits = np.minimum(logits, _KNEE_LOGIT) + _KNEE_LOGIT * np.tanh(excess / _COMPRESSION_WIDTH_LOGITS)
        return np.exp(-np.logaddexp(0, -compressed_logits))


@dataclass(frozen=True)
class SuppressOverlaps(PipelineStep):
    """Apply non-maximum suppression by `rule`, within each class."""

    rule: SuppressionRule
    needs_color = False

    def apply(self, detections: Detections, image: ImageContext) -> Detections:
        """Return the `detections` that the rule keeps, with their possibly decayed scores, in descending order."""
        boxes = detections.boxes
        if detections.classes is not None:  # Offset each class in x, so that different classes never overlap.
            _, class_indices = np.unique(detections.classes, return_inverse=True)
            boxes = boxes + np.outer(class_indices, (2 * image.width, 0, 0, 0))
        kept_indices, scores = suppress_boxes(boxes, detections.scores, self.rule)
        return replace(detections[kept_indices], scores=scores)
