"""All that is learnt from a few whole scans of one camera, with no labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lcdetect.core.detections import Detections
from lcdetect.core.subjects import Subject
from lcdetect.io.video.planes import Pixels, YuvPlanes
from lcdetect.scene.background import Background, difference, emptiness
from lcdetect.scene.cells import cells_of, halved, halvings_for
from lcdetect.scene.light import in_the_light_of
from lcdetect.scene.measures import HEAD, IDEAL, PARTS, lie_at
from lcdetect.scene.own_look import NO_TEMPLATE, patches_of, template_of
from lcdetect.scene.perspective import Perspective
from lcdetect.scene.regions import ROW_STEP
from lcdetect.scene.steadiness import is_moving
from lcdetect.scene.still_places import SAME_PLACE, never_move, places_of
from lcdetect.scene.view import Knowledge, SceneView

LEAST_SAMPLES = 6
_LEAST_SCORE = 0.02  # of the boxes that a sample keeps...
MOST_BOXES = 300  # ...and their number
_UNCHANGED = 14  # grey levels...
_CHANGED_CELLS = 3  # ...in fewer than so many halved cells
_CONFIDENT = 0.35
_SHARE_ROOM = 0.4  # A frame with twice the usual foreground and this much more shows another scene.
_STILL_SCORE = 0.05
_STILL = 0.35  # A head with less foreground has not moved.
_WATCHED_SCORE = 0.1  # A place is scanned in every frame if two samples have a still box of this score there...
_WATCHED_DUMMY_SCORE = 0.5  # ...or of this, if it never moves: that may be someone who came, and is asleep.
_MOST_STILL_SHARE = 0.25  # With more of the people standing, the foreground cannot say where to scan.
_FULL_AGREEMENT = 0.8  # A part is trusted wholly where the confident heads agree with the ideal so well...
_NO_AGREEMENT = 0.3  # ...and not at all here: in a crowd that stands, the foreground means nothing.
_BODY = (-2, -1.3, 2, 9)  # what a box hides of the background, in sides from its centre
_OBJECT = (-0.8, -0.8, 0.8, 0.8)


class Sample(NamedTuple):
    size: tuple[int, int]
    halvings: int
    cells: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, pixels: Pixels, found: Detections, smallest_face: float) -> "Sample":
        size = pixels.shape[1], pixels.shape[0]
        halvings = halvings_for(size, smallest_face)
        kept = found[found.scores >= _LEAST_SCORE][:MOST_BOXES]
        return cls(size, halvings, cells_of(pixels, halvings), kept.boxes, kept.scores)

    def repeated_in(self, pixels: Pixels) -> "Sample | None":
        """Where nothing has changed, a frame takes these boxes and is spared its scan."""
        if pixels.shape[1::-1] != self.size:
            return None
        cells = cells_of(pixels, self.halvings)
        change = halved(difference(self.cells, in_the_light_of(self.cells, cells)))
        return self._replace(cells=cells) if np.count_nonzero(change > _UNCHANGED) < _CHANGED_CELLS else None


@dataclass(frozen=True, eq=False)
class SceneModel(Knowledge):
    @classmethod
    def learnt(cls, samples: Sequence[Sample], subject: Subject, is_brief: bool) -> "SceneModel | None":
        """None if there are too few samples. `is_brief`: they span so little time that slow walkers are background."""
        samples = [sample for sample in samples if sample[:2] == samples[-1][:2]]
        if len(samples) < LEAST_SAMPLES:
            return None
        size, halvings = samples[-1][:2]
        cell = 1 << halvings
        background = _background_of(samples, subject)
        lumas = [sample.cells[0] for sample in samples]
        foregrounds = [background.foreground(sample.cells) for sample in samples]
        share = float(np.median([foreground.share for foreground in foregrounds]))
        is_steady = not is_moving(background.cells[0], lumas, share)

        boxes = np.concatenate([sample.boxes for sample in samples])
        scores = np.concatenate([sample.scores for sample in samples])
        parts = np.concatenate([own.around(s.boxes, PARTS) for s, own in zip(samples, foregrounds, strict=True)])
        is_still = (parts[:, HEAD] < _STILL) & (scores >= _STILL_SCORE) & is_steady
        places = places_of(boxes, is_still)
        repeats = np.bincount(places, minlength=len(boxes))
        is_a_dummy = np.zeros(len(boxes), bool)
        is_asked = (repeats >= 2) & subject.is_upright
        is_a_dummy[is_asked] = never_move(boxes[is_asked] / cell, background.cells[0], lumas, is_brief)

        is_alive = ~lie_at(boxes, boxes[is_a_dummy], SAME_PLACE)
        weights = np.where((scores >= _CONFIDENT) & is_alive, scores**2, 0)
        perspective = Perspective.fitted(boxes[weights > 0], (weights / repeats[places])[weights > 0])
        size_odds = np.exp(perspective.log_odds(boxes) / 2)
        weights = weights * size_odds
        agreement = np.average(np.vstack([1 - abs(parts - IDEAL), [_FULL_AGREEMENT] * len(PARTS)]), 0, [*weights, 1])
        trust = np.clip((agreement - _NO_AGREEMENT) / (_FULL_AGREEMENT - _NO_AGREEMENT), 0, 1)
        trust[HEAD + 1 :] *= subject.is_upright
        is_clear = np.where(is_alive, scores * size_odds >= _WATCHED_SCORE, scores >= _WATCHED_DUMMY_SCORE)
        is_watched = np.bincount(places, is_still & is_clear, len(boxes)) >= 2
        template = NO_TEMPLATE
        if perspective.certainty:
            template = template_of([patches_of(own.boxes, own.cells, cell) for own in samples], scores * is_alive)
        few_stand = weights[is_still].sum() <= _MOST_STILL_SHARE * (weights.sum() + 1)
        return cls(
            size=size,
            subject=subject,
            background=background,
            most_share=2 * share + _SHARE_ROOM,
            is_steady=is_steady,
            scan_foreground_only=bool(is_steady and few_stand and not is_brief),
            perspective=perspective,
            row_sizes=perspective.sizes_at(np.arange(0, size[1] + ROW_STEP, ROW_STEP)),
            trust=trust * is_steady,
            template=template,
            watched=boxes[is_watched],
            sitters=boxes[is_watched & ~is_a_dummy],
            dummies=boxes[is_a_dummy],
        )

    def scanning_all(self) -> "SceneModel":
        """One that has the whole frame scanned. It weighs only if it is steady, as unrelated photos are not."""
        return replace(self, weighs=self.is_steady, scan_foreground_only=False, dummies=np.empty((0, 4)))

    def shows_nothing(self, pixels: Pixels) -> bool:
        """A quick test, which spares most of an empty scene's frames their view."""
        if not (self.scan_foreground_only and isinstance(pixels, YuvPlanes) and pixels.shape[1::-1] == self.size):
            return False
        return not len(self.watched) and self.background.is_all_of(pixels)

    def create_view(self, pixels: Pixels) -> SceneView | None:
        """None if the frame does not show this scene."""
        return SceneView.of(self, pixels)


def _background_of(samples: Sequence[Sample], subject: Subject) -> Background:
    last = samples[-1]
    extent = _BODY if subject.is_upright else _OBJECT
    weights = [emptiness(last.cells.shape[1:], own.boxes / (1 << last.halvings), own.scores, extent) for own in samples]
    # The usual light, since the last sample may be dazzled or dark.
    usual = sorted(samples, key=lambda own: own.cells[0, ::8, ::8].mean())[len(samples) // 2]
    return Background.of([in_the_light_of(usual.cells, own.cells) for own in samples], weights, last.halvings)
