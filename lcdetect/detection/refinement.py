"""Second-stage rescoring and bounding-box regression of candidates, with box voting after each refiner."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from lcdetect.core.boxes import clip_boxes, compute_box_sizes, compute_centers, to_outer_boxes
from lcdetect.core.detections import Detections
from lcdetect.core.threads import get_available_threads, map_threaded
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.steps import PipelineStep
from lcdetect.detection.voting import NO_NESTING_RATIO, GroupingConfig, merge_box_groups
from lcdetect.engine.levels import ceil_div
from lcdetect.engine.refiner.cropping import GROUP_SIZE
from lcdetect.engine.refiner.refiner import Refiner
from lcdetect.model.model import Model
from lcdetect.model.objects import ObjectClass

_MAX_BOX_DELTA = 1.5  # in box sizes for dx and dy, and as a logarithm for width and height
_MIN_GROUPING_IOU = 0.5
_SIZE_PENALTY = 20  # raw score per unit of log size outside a class's size range
# A box does not suppress one that is this many times its size, since the smaller may be only an eye or an ear.
_MAX_OUTER_RATIO = 2.0

_Candidates = tuple[np.ndarray, np.ndarray]  # boxes and raw scores


def apply_box_deltas(boxes: np.ndarray, box_deltas: np.ndarray) -> np.ndarray:
    """Move and resize boxes by regression outputs.

    Parameters
    ----------
    boxes : ndarray of shape (N, 4)
        x, y, w, h.
    box_deltas : ndarray of shape (N, 4)
        dx / s, dy / s, log(new w / s), log(new h / s), where s = sqrt(w * h) and dx, dy shift the center.

    Returns
    -------
    ndarray of shape (N, 4)
        The new x, y, w, h.
    """
    box_sizes = compute_box_sizes(boxes)[:, None]
    extents = box_sizes * np.exp(box_deltas[:, 2:])
    return np.hstack([compute_centers(boxes) + box_sizes * box_deltas[:, :2] - extents / 2, extents])


def compute_box_deltas(boxes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Compute the (N, 4) deltas with which `apply_box_deltas` maps the (N, 4) `boxes` onto `targets`."""
    box_sizes = compute_box_sizes(boxes)[:, None]
    return np.hstack(
        [(compute_centers(targets) - compute_centers(boxes)) / box_sizes, np.log(targets[:, 2:] / box_sizes)]
    )


@dataclass(frozen=True, eq=False)
class RefineDetections(PipelineStep):
    """Run a chain of refiners, each of which rescores and regresses the boxes, and merge them to one per object.

    Attributes
    ----------
    refiners : sequence of Refiner
        In the order in which they run.
    model : Model
    threads : int
    enforce_class_sizes : bool
        In a multi-class model, penalize a class's score for boxes outside the sizes that it was trained on.
    """

    refiners: Sequence[Refiner]
    model: Model
    threads: int
    enforce_class_sizes: bool = True
    needs_color = True

    def apply(self, detections: Detections, image: ImageContext) -> Detections:
        """Return the `detections` of `image` regressed, merged and clipped, with new raw scores."""
        return self.apply_batch([detections], [image])[0]

    def apply_batch(
        self, detections_per_image: Sequence[Detections], images: Sequence[ImageContext]
    ) -> list[Detections]:
        """Refine `detections_per_image`, passing the boxes of all `images` through each refiner together."""
        candidates = [(detections.boxes, detections.scores) for detections in detections_per_image]
        for refiner in self.refiners[:-1]:
            predictions = self._run_refiner(refiner, images, candidates)
            candidates = [
                self._group_boxes(refiner, boxes, raw_scores[:, 0], is_last=False) for boxes, raw_scores in predictions
            ]
        predictions = self._run_refiner(self.refiners[-1], images, candidates)
        return [
            self._build_detections(*prediction, image) for prediction, image in zip(predictions, images, strict=True)
        ]

    def _group_boxes(self, refiner: Refiner, boxes: np.ndarray, raw_scores: np.ndarray, is_last: bool) -> _Candidates:
        """Drop the boxes below the refiner's `min_raw_score`, and merge the rest by box voting.

        `boxes` is (N, 4) and `raw_scores` is (N,). In a model with `objects`, nested boxes are dropped only if
        `refiner` is the last one (`is_last`) and has one score forest per class.
        """
        config = refiner.model.config
        grouping = GroupingConfig(
            _MIN_GROUPING_IOU,
            max_inner_ratio=np.inf,
            max_outer_ratio=_MAX_OUTER_RATIO,
            min_center_distance=config.min_center_distance,
        )
        objects = self.model.objects
        if objects:
            min_iou = max(objects.grouping_iou, objects.nms_iou)
            grouping = grouping._replace(min_iou=min_iou, max_outer_ratio=objects.max_outer_ratio)
            if not (is_last and len(refiner.model.score_forests) == len(objects.classes)):
                grouping = grouping._replace(max_inner_ratio=NO_NESTING_RATIO, max_outer_ratio=NO_NESTING_RATIO)
        is_kept = raw_scores >= config.min_raw_score
        return merge_box_groups(boxes[is_kept], raw_scores[is_kept], grouping)

    def _build_detections(self, boxes: np.ndarray, raw_scores: np.ndarray, image: ImageContext) -> Detections:
        """Group the last refiner's boxes, whose `raw_scores` are (N, forests), and clip them to `image`."""
        if self.model.objects and raw_scores.shape[1] > 1:
            boxes, raw_scores, class_names = self._group_by_class(boxes, raw_scores, self.model.objects.classes)
        else:
            boxes, raw_scores = self._group_boxes(self.refiners[-1], boxes, raw_scores[:, 0], is_last=True)
            class_names = None
        boxes = clip_boxes(boxes, image.size)
        return Detections(boxes, raw_scores, to_outer_boxes(boxes, self.model.face), class_names)

    def _group_by_class(
        self, boxes: np.ndarray, raw_scores: np.ndarray, classes: Sequence[ObjectClass]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Assign each box to its best class and group within classes. Return boxes, raw scores and class names.

        The input `raw_scores` is (N, len(classes)). The results have shapes (K, 4), (K,) and (K,).
        """
        if self.enforce_class_sizes:
            box_sizes = compute_box_sizes(boxes)[:, None]
            excess_ratios = np.maximum(
                [object_class.min_size for object_class in classes] / box_sizes,
                box_sizes / [object_class.max_size for object_class in classes],
            )
            raw_scores = raw_scores - _SIZE_PENALTY * np.log(np.maximum(excess_ratios, 1))
        best_classes = raw_scores.argmax(axis=1)
        groups = [
            self._group_boxes(
                self.refiners[-1], boxes[best_classes == index], raw_scores[best_classes == index, index], is_last=True
            )
            for index in range(raw_scores.shape[1])
        ]
        boxes, raw_scores = map(np.concatenate, zip(*groups, strict=True))
        class_names = [object_class.name for object_class in classes]
        return boxes, raw_scores, np.repeat(class_names, [len(class_boxes) for class_boxes, _ in groups])

    def compute_raw_scores(self, candidates: Detections, image: ImageContext) -> np.ndarray:
        """Return the (N,) refined raw scores of `candidates`, in order and without grouping. -inf stays -inf."""
        is_valid = np.isfinite(candidates.scores)
        boxes, valid_scores = candidates.boxes[is_valid], candidates.scores[is_valid]
        for refiner in self.refiners:
            ((boxes, scores_per_forest),) = self._run_refiner(refiner, [image], [(boxes, valid_scores)])
            valid_scores = scores_per_forest.max(axis=1)
        raw_scores = candidates.scores.copy()
        raw_scores[is_valid] = valid_scores
        return raw_scores

    def _run_refiner(
        self, refiner: Refiner, images: Sequence[ImageContext], candidates: Sequence[_Candidates]
    ) -> list[_Candidates]:
        """Return each image's regressed (N, 4) boxes and new (N, score forests) raw scores.

        `candidates` holds the (N, 4) boxes and (N,) raw scores of each of `images`. No box is dropped or merged.
        """
        forest_count = len(refiner.model.score_forests)
        ends = list(accumulate(len(boxes) for boxes, _ in candidates))
        if not any(ends):
            return [(boxes, np.empty((0, forest_count))) for boxes, _ in candidates]
        spans = list(pairwise([0, *ends]))
        boxes, raw_scores = map(np.concatenate, zip(*candidates, strict=True))
        chunk_size = GROUP_SIZE * ceil_div(len(boxes), GROUP_SIZE * get_available_threads(self.threads))
        chunks = [
            [
                (image.get_crop_source(), image_boxes)
                for image, (start, end) in zip(images, spans, strict=True)
                if len(image_boxes := boxes[max(start, chunk_start) : min(end, chunk_start + chunk_size)])
            ]
            for chunk_start in range(0, len(boxes), chunk_size)
        ]
        outputs = np.concatenate(map_threaded(refiner.predict_batch, chunks, self.threads))
        config = refiner.model.config
        forest_sums, deltas = outputs[:, :forest_count], outputs[:, forest_count:]
        # A sigmoid gates the deltas, so that a box that the refiner does not recognize is not moved.
        confidence = 0.5 + 0.5 * np.tanh((forest_sums.max(axis=1) - config.min_forest_sum) / 2)
        boxes = apply_box_deltas(boxes, confidence[:, None] * deltas.clip(-_MAX_BOX_DELTA, _MAX_BOX_DELTA))
        raw_scores = np.maximum(forest_sums, config.min_forest_sum) + config.input_score_weight * raw_scores[:, None]
        return [(boxes[start:end], raw_scores[start:end]) for start, end in spans]
