"""Multi-scale test-time augmentation, then box size smoothing: what helps most in crowds of small heads."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from lcdetect.core.boxes import compute_box_sizes
from lcdetect.core.detections import Detections
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.pipeline import Pipeline
from lcdetect.detection.size_smoothing import SmoothBoxSizes
from lcdetect.detection.steps import PipelineStep
from lcdetect.detection.voting import NO_NESTING_RATIO, GroupingConfig, merge_box_groups
from lcdetect.io.images import MAX_PIXELS

_MIN_CONFIDENT_SCORE = 0.5
_MAX_SMALL_HEAD_RATIO = 3  # A head is small up to this multiple of the model's smallest box size.
_MIN_GROUPING_IOU = 0.4
_MISSING_VOTE_LOGIT = -3.0  # the vote of a scan that misses a head


class RescanConfig(NamedTuple):
    """Which images are rescanned, and at which scales.

    Attributes
    ----------
    min_head_count : int
        Minimum number of small, confident heads.
    min_area_fraction : float
        Minimum total area of their boxes, as a fraction of the image.
    upscale_factors : tuple of float
        One per extra scan, chosen so that its pyramid levels fall between those of the first scan.
    """

    min_head_count: int
    min_area_fraction: float
    upscale_factors: tuple[float, ...]


DENSE_CROWD_CONFIG = RescanConfig(min_head_count=80, min_area_fraction=0.01, upscale_factors=(1.68,))
ANY_CROWD_CONFIG = RescanConfig(min_head_count=15, min_area_fraction=0.0, upscale_factors=(1.19, 1.68))


@dataclass(frozen=True, eq=False)
class RescanCrowd(PipelineStep):
    """Run `base_pipeline` on upscaled copies of a crowded image, and merge all scans by box voting.

    The merged boxes then go through `SmoothBoxSizes`. Scores must be calibrated.
    """

    base_pipeline: Pipeline
    config: RescanConfig
    needs_color = True

    def apply(self, detections: Detections, image: ImageContext) -> Detections:
        """Return the merged detections of all scans, or `detections` unchanged if `image` has no crowd."""
        if len(detections) < self.config.min_head_count or not self._has_crowd(detections, image):
            return detections
        scans = [(detections.boxes, detections.scores)]
        for zoom in (
            zoom for zoom in self.config.upscale_factors if zoom**2 * image.width * image.height <= MAX_PIXELS
        ):
            rescan = self.base_pipeline.run(
                cv2.resize(image.pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
            )
            scans.append((rescan.boxes / zoom, rescan.scores))
        boxes, scores = map(np.concatenate, zip(*scans, strict=True))
        scores = scores.clip(1e-9, 1 - 1e-9)  # Importing SciPy for logit and expit would slow every startup.
        grouping = GroupingConfig(
            _MIN_GROUPING_IOU, len(scans), _MISSING_VOTE_LOGIT, NO_NESTING_RATIO, NO_NESTING_RATIO
        )
        boxes, logits = merge_box_groups(boxes, np.log(scores / (1 - scores)), grouping)
        merged_detections = Detections(boxes, 1 / (1 + np.exp(-logits)), boxes)
        return SmoothBoxSizes(self.base_pipeline.proposer.model).apply(merged_detections, image).sort_by_score()

    def _has_crowd(self, detections: Detections, image: ImageContext) -> bool:
        """Return whether the small, confident `detections` reach the configured count and area."""
        sizes = compute_box_sizes(detections.boxes[detections.scores >= _MIN_CONFIDENT_SCORE])
        sizes = sizes[sizes <= _MAX_SMALL_HEAD_RATIO * self.base_pipeline.proposer.model.smallest_face]
        area_fraction = (sizes**2).sum() / (image.width * image.height)
        return len(sizes) >= self.config.min_head_count and area_fraction >= self.config.min_area_fraction
