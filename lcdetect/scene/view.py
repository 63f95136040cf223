"""One frame against what is known of its scene."""

from dataclasses import dataclass

import numpy as np

from lcdetect.core.subjects import Subject
from lcdetect.detection.regions import ScanRegion
from lcdetect.io.video.planes import Pixels
from lcdetect.scene.background import Background
from lcdetect.scene.blobs import FACE, FACE_WIDTH, NO_BLOBS, blobs_of
from lcdetect.scene.cells import cells_of
from lcdetect.scene.foreground import Foreground
from lcdetect.scene.measures import DUMMY, GHOST, LIKENESS, MEASURES, PARTS, lie_at, measured
from lcdetect.scene.perspective import Perspective
from lcdetect.scene.regions import regions_of
from lcdetect.scene.still_places import SAME_PLACE
from lcdetect.scene.weights import UNPROVEN_SCORE, log_odds_of

_LEAST_EVIDENCE = -2.6  # So a clear head stays above the default threshold, wherever it is.
_LEAST_FOR_A_DUMMY = -1.3  # It may be someone who is asleep.
_MOST_FOR_A_DUMMY = float(np.log(UNPROVEN_SCORE / (1 - UNPROVEN_SCORE)))  # in log odds
_MOST_FOR_A_SHAPE = -1.45  # just below the default threshold
_GHOST_CONTRAST = 0.7  # as a logarithm: a head with so much less than the background has there is one that left
_MOST_BLOBS = 60
_NO_FOREGROUND = Foreground(np.zeros((1, 1), np.uint8), 1)
_NO_LUMA = np.zeros((0, 0), np.uint8)
_NO_BOXES = np.empty((0, 4))


@dataclass(frozen=True, eq=False)
class Knowledge:
    size: tuple[int, int]
    subject: Subject
    background: Background
    most_share: float  # of foreground
    is_steady: bool  # A moving camera has no background, but heads may still keep their sizes.
    scan_foreground_only: bool  # so clearly that the rest of the frame need not be scanned
    perspective: Perspective
    row_sizes: np.ndarray  # the perspective's, every ROW_STEP pixels
    trust: np.ndarray  # in the foreground of each part of a person, by how this camera's own people show
    template: np.ndarray  # of how they look
    watched: np.ndarray  # still places that are scanned in every frame
    sitters: np.ndarray  # those of them that stir
    dummies: np.ndarray  # places where something like a head never moves
    weighs: bool = True


class SceneView:
    def __init__(self, scene: Knowledge, cells: np.ndarray, foreground: Foreground, blobs: np.ndarray) -> None:
        self.scene = scene
        self.foreground = foreground
        self.blobs = blobs
        self.proposal_boxes = _NO_BOXES  # the faces of the blobs that have a person's shape
        self.proposal_logits = np.empty(0)
        self._cells = cells
        if len(blobs):
            self._suggest()

    @classmethod
    def of(cls, scene: Knowledge, pixels: Pixels) -> "SceneView | None":
        if pixels.shape[1::-1] != scene.size:
            return None
        background = scene.background
        cells = cells_of(pixels, background.halvings)
        if not scene.is_steady:
            return cls(scene, cells, _NO_FOREGROUND, NO_BLOBS)
        foreground = background.foreground(cells)
        blobs = blobs_of(foreground)
        if len(blobs) and foreground.share > scene.most_share:
            return None
        return cls(scene, cells, foreground, blobs)

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to scan."""
        return self.scene.scan_foreground_only and not len(self.blobs) + len(self.scene.watched)

    def measures(self, boxes: np.ndarray) -> np.ndarray:
        scene = self.scene
        boxes = np.ascontiguousarray(boxes)
        return measured(
            boxes,
            scene.perspective.log_odds(boxes),
            scene.perspective.certainty,
            self.foreground.around(boxes, PARTS),
            self._cells,
            scene.background.cells[0] if scene.is_steady else _NO_LUMA,
            1 << scene.background.halvings,
            scene.template,
            scene.perspective.heads,
            scene.trust,
            self.proposal_boxes,
            scene.sitters,
            scene.dummies,
        )

    def compute_logit_offsets(self, boxes: np.ndarray) -> np.ndarray:
        if not self.scene.weighs:
            return np.zeros(len(boxes))
        measures = self.measures(boxes)
        if self.scene.is_steady:
            evidence = log_odds_of("scene", "fixed camera", MEASURES, measures)
        else:  # All that is known comes from the heads seen so far.
            evidence = self.scene.perspective.certainty * log_odds_of("scene", "moving camera", MEASURES, measures)
        return np.maximum(evidence, np.where(measures[:, DUMMY] > 0, _LEAST_FOR_A_DUMMY, _LEAST_EVIDENCE))

    def compute_background_similarity(self, boxes: np.ndarray) -> np.ndarray:
        """Of the frame to the background around each box, in 0..1. It is 0 for a camera that moves."""
        return self.measures(boxes)[:, LIKENESS]

    def compute_max_logits(self, boxes: np.ndarray) -> np.ndarray | float:
        if not len(self.scene.dummies):
            return np.inf
        return np.where(lie_at(np.ascontiguousarray(boxes), self.scene.dummies, SAME_PLACE), _MOST_FOR_A_DUMMY, np.inf)

    def compute_scan_regions(self) -> list[ScanRegion]:
        scene = self.scene
        if not scene.scan_foreground_only:
            return [ScanRegion(0, 0, *scene.size, 0, np.inf)]
        if len(self.blobs) + len(scene.watched) > _MOST_BLOBS:
            return [ScanRegion(0, 0, *scene.size, min(filter(None, scene.row_sizes[:, 0]), default=0), np.inf)]
        perspective = scene.perspective
        regions = regions_of(
            self.blobs,
            perspective.certainty * perspective.likelihoods(self.proposal_boxes),
            scene.watched,
            scene.row_sizes,
            perspective.largest,
            scene.size,
            2 << scene.background.halvings,
            scene.subject.is_upright,
        )
        return list(map(ScanRegion._make, regions.tolist()))

    def _suggest(self) -> None:
        blobs = self.blobs
        figures = np.flatnonzero(blobs[:, FACE_WIDTH])
        if not len(figures):
            return
        faces = blobs[figures, FACE]
        measures = self.measures(faces)
        is_real = (measures[:, GHOST] < _GHOST_CONTRAST) & self.scene.subject.is_upright
        blobs[figures[~is_real], FACE_WIDTH] = 0
        self.proposal_boxes = faces[is_real]
        self.proposal_logits = log_odds_of("scene", "shape", MEASURES, measures[is_real]).clip(max=_MOST_FOR_A_SHAPE)
