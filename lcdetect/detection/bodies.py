"""Bounding-box regression from each detected head to its body."""

from dataclasses import dataclass, replace

from lcdetect.core.detections import Detections
from lcdetect.core.subjects import HEADS
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.refinement import apply_box_deltas
from lcdetect.detection.steps import PipelineStep
from lcdetect.engine.refiner.refiner import Refiner


@dataclass(frozen=True, eq=False)
class EstimateBodyBoxes(PipelineStep):
    """Set `body_boxes`: extend each head box to a standing adult's, and apply the deltas that `refiner` predicts."""

    refiner: Refiner
    needs_color = True

    def apply(self, detections: Detections, image: ImageContext) -> Detections:
        """Return `detections` with `body_boxes`, (N, 4) as x, y, w, h. They are not clipped to `image`."""
        deltas = self.refiner(image.get_crop_source(), detections.boxes)[:, 1:]
        return replace(detections, body_boxes=apply_box_deltas(HEADS.estimate_body_boxes(detections.boxes), deltas))
