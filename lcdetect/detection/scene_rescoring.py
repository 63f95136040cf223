"""Pipeline steps that filter and rescore candidates by a fixed camera's background and perspective model."""

from dataclasses import dataclass

import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers, to_outer_boxes
from lcdetect.core.detections import Detections
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.steps import PipelineStep, compute_log_scales
from lcdetect.model.model import Model

_RAW_SCORE_PER_LOGIT = 1.5  # the cascade's raw score that offsets one logit of negative scene evidence


@dataclass(frozen=True, eq=False)
class FilterByScene(PipelineStep):
    """Drop weak candidates with negative scene evidence before refinement, except those on static distractors."""

    needs_color = True

    def apply(self, detections: Detections, image: ImageContext) -> Detections:
        """Return the `detections` whose raw score offsets any negative scene evidence, or that lie on a distractor.

        If `image` has no scene view, return them all.
        """
        if not image.scene_view:
            return detections
        offsets = image.scene_view.compute_logit_offsets(detections.boxes)
        is_likely = np.maximum(detections.scores, 0) + _RAW_SCORE_PER_LOGIT * offsets >= 0
        return detections[is_likely | np.isfinite(image.scene_view.compute_max_logits(detections.boxes))]


@dataclass(frozen=True, eq=False)
class RescoreByScene(PipelineStep):
    """Add the scene's evidence to the raw scores, and append its foreground proposals.

    Evidence is combined as logits, and converted back to raw scores by inverting the calibration of `model`.
    """

    model: Model
    needs_color = True
    adds_boxes = True

    def apply(self, detections: Detections, image: ImageContext) -> Detections:
        """Return the rescored `detections`, followed by the proposals of `image` that match none of them."""
        if not (view := image.scene_view):
            return detections
        proposals = view.proposal_boxes
        boxes = np.concatenate([detections.boxes, proposals])
        if not len(boxes):
            return detections
        calibration = self.model.calibration
        biases = calibration.bias + calibration.size_slope * compute_log_scales(self.model, boxes)
        logits = (
            calibration.slope * detections.scores
            + biases[: len(detections)]
            + view.compute_logit_offsets(detections.boxes)
        )
        is_kept = np.ones(len(boxes), bool)
        if len(detections) and len(proposals):
            # The best candidate near a proposal has the more accurate box, and absorbs the proposal's probability.
            distances = np.linalg.norm(compute_centers(proposals)[:, None] - compute_centers(detections.boxes), axis=2)
            is_near = distances < np.minimum(
                compute_box_sizes(proposals)[:, None], 2 * compute_box_sizes(detections.boxes)
            )
            best_candidates = np.where(is_near, logits, -np.inf).argmax(axis=1)
            is_matched = is_near.any(axis=1)
            np.logaddexp.at(logits, best_candidates[is_matched], view.proposal_logits[is_matched])
            is_kept[len(detections) :] = ~is_matched
        logits = np.minimum(np.append(logits, view.proposal_logits), view.compute_max_logits(boxes))
        raw_scores = (logits - biases) / calibration.slope
        bodies = None
        if detections.body_boxes is not None:
            bodies = np.concatenate([detections.body_boxes, self.model.subject.estimate_body_boxes(proposals)])[is_kept]
        boxes = boxes[is_kept]
        return Detections(
            boxes, raw_scores[is_kept], to_outer_boxes(boxes, self.model.face), detections.classes, body_boxes=bodies
        )
