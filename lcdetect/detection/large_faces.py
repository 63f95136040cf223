"""A step that looks again for large faces, whichever way up. They are the easiest to recognise."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from lcdetect.core.boxes import compute_box_sizes, orient_boxes
from lcdetect.core.detections import Detections
from lcdetect.detection.detector import Detector
from lcdetect.detection.head_refinement import MIN_LARGE_BOX_SIZE, HeadCandidates, find_head_candidates
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.large_box_rescoring import rescore_large_boxes
from lcdetect.detection.pipeline import Pipeline
from lcdetect.detection.steps import CalibrateScores, PipelineStep, SuppressOverlaps
from lcdetect.model.model import Model

# Each turn of the picture, and the EXIF orientation that undoes it.
_QUARTER_TURNS = ((cv2.ROTATE_90_CLOCKWISE, 8), (cv2.ROTATE_90_COUNTERCLOCKWISE, 6))
_HALF_TURN = (cv2.ROTATE_180, 3)
_LEAST_TURNED = 34  # pixels; from here on, the scan reads only the picture's halvings
_LEAST_TURNED_MARGIN = -0.5  # Fainter faces that lie so hardly ever earn a cover.
_CLEAR_MARGIN = 2.0  # of a face, which then tells which way is up
_SURELY_UPRIGHT = 5.0
_RISING_STAGES = 4


@dataclass(frozen=True)
class _Haste:
    """What the model of close-ups gives up, in return for time."""

    stricter_by: float  # its stages' thresholds
    overhang: float
    floor: float  # of its first look

    def applied_to(self, model: Model) -> Model:
        assert model.second_look
        cascade = model.cascade
        shares = np.minimum(np.arange(1, cascade.stage_count + 1) / _RISING_STAGES, 1)
        quick, close = model.second_look.refiners
        looks = (
            replace(quick, config=quick.config.replace(min_raw_score=self.floor)),
            replace(close, config=close.config.replace(average_with_mirror=False)),
        )
        return replace(
            model,
            cascade=replace(cascade, stage_thresholds=cascade.stage_thresholds + self.stricter_by * shares),
            scanning=model.scanning.replace(max_overhang=self.overhang),
            second_look=replace(model.second_look, refiners=looks),
        )


_THOROUGH = _Haste(0.3, 0.5, -3.0)
_HASTY = _Haste(1.2, 0.15, -1.0)


@dataclass(frozen=True, eq=False)
class DetectLargeFaces(PipelineStep):
    """It adds the faces that a model of close-ups finds, and judges them and the large heads as whole heads.

    Turned copies get a hasty scan. One that shows a clearer face than the picture did is then searched in full.
    """

    heads: Pipeline
    thorough: Pipeline  # These two give margins.
    hasty: Pipeline
    weights: np.ndarray  # of the measures
    needs_color = True
    adds_boxes = True

    @classmethod
    def of(cls, heads: Pipeline, close_ups: Model, weights: np.ndarray) -> "DetectLargeFaces | None":
        """None if only smaller faces are wanted."""
        least, most = heads.proposer.size_range
        if most is not None and most < _LEAST_TURNED:
            return None

        def pipeline(haste: _Haste, smallest: float) -> Pipeline:
            detector = Detector(haste.applied_to(close_ups), heads.proposer.threads)
            return detector.build_pipeline(min_face=max(least or 0, smallest), max_face=most).exclude_steps(
                CalibrateScores, SuppressOverlaps
            )

        return cls(heads, pipeline(_THOROUGH, close_ups.smallest_face), pipeline(_HASTY, _LEAST_TURNED), weights)

    def apply(self, detections: Detections, image: ImageContext) -> Detections:
        small, large = self.search(detections, image)
        return Detections.concatenate(
            [rescore_large_boxes(large, detections, image, self.weights), small]
        ).sort_by_score()

    def search(self, heads: Detections, picture: ImageContext) -> tuple[Detections, HeadCandidates]:
        """The small heads, and the candidates for large ones, of all turns."""
        faces = self.thorough.detect(ImageContext(picture.pixels) if picture.scene_view else picture)
        clearest = faces.scores.max(initial=_CLEAR_MARGIN)
        small, large = [_small(heads)], [find_head_candidates(picture, heads, faces, 0)]
        for turn, back in _QUARTER_TURNS if clearest >= _SURELY_UPRIGHT else (*_QUARTER_TURNS, _HALF_TURN):
            turned = ImageContext(cv2.rotate(picture.pixels, turn))
            heads, faces = heads[:0], self.hasty.detect(turned)
            faces = faces[faces.scores >= _LEAST_TURNED_MARGIN]
            if faces.scores.max(initial=-np.inf) > clearest:
                heads, faces = self.heads.detect(turned), self.thorough.detect(turned)
                boxes = orient_boxes(_small(heads).boxes, turned.size, back)
                small.append(Detections(boxes, _small(heads).scores, boxes))
            if len(faces) or len(heads):
                own = find_head_candidates(turned, heads, faces, back)
                large.append(own._replace(boxes=orient_boxes(own.boxes, turned.size, back)))
        return Detections.concatenate(small), HeadCandidates.joined(large)


def _small(heads: Detections) -> Detections:
    return heads[compute_box_sizes(heads.boxes) < MIN_LARGE_BOX_SIZE]
