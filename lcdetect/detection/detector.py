"""`lcdetect.Detector`, the public interface to the cascade detection pipeline."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from lcdetect.core.boxes import to_box_array
from lcdetect.core.detections import Detections
from lcdetect.core.errors import UsageError
from lcdetect.core.files import PathLike
from lcdetect.core.threads import resolve_thread_count
from lcdetect.detection.bodies import EstimateBodyBoxes
from lcdetect.detection.builder import PipelineBuilder
from lcdetect.detection.crowd.rescan import ANY_CROWD_CONFIG, DENSE_CROWD_CONFIG, RescanCrowd
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.pipeline import Pipeline, SceneLearner
from lcdetect.detection.steps import CalibrateScores, PipelineStep, SuppressOverlaps
from lcdetect.io.images import ImageLike, to_image_array
from lcdetect.io.loading import DEFAULT_MODEL, ModelLike, load_detector_model
from lcdetect.model.model import Model


class Detector:
    """Detect faces, heads or other objects with one model. Instances are thread-safe.

    Parameters
    ----------
    model : str, path or Model
        The name of a shipped model, a model file, an OpenCV XML cascade or a loaded model.
    threads : int, optional
        Defaults to the number of cores. Results do not depend on it.
    window : {"context", "object"}, optional
        How to interpret the window of an XML cascade that stores no face offset.
    crowd : bool
        Optimize for crowds. A single-class model with refiners rescans crowded images at larger scales. With other
        models, or with `density`, boxes are rescored by the co-occurrence prior instead.
    density : path, optional
        An ONNX density estimator or a .npy density map. Requires `crowd`.
    """

    def __init__(
        self,
        model: ModelLike = DEFAULT_MODEL,
        threads: int | None = None,
        window: str | None = None,
        *,
        crowd: bool = False,
        density: PathLike | None = None,
    ) -> None:
        if density and not crowd:
            raise UsageError(f"--density {density} requires --crowd")
        self.threads = resolve_thread_count(threads)
        self.model: Model = load_detector_model(model, window)
        self._builder = PipelineBuilder(self.model, self.threads)
        self._crowd_step: PipelineStep | None = None
        self._default_merge = "s3nms" if crowd else "nms"
        self._density_name = "built-in" if crowd else None
        if self.model.second_look and self.model.class_count == 1 and not density:
            if crowd or self.model.context:
                self._crowd_step = RescanCrowd(
                    self._builder.build_pipeline().exclude_steps(EstimateBodyBoxes),
                    ANY_CROWD_CONFIG if crowd else DENSE_CROWD_CONFIG,
                )
        elif crowd:
            from lcdetect.detection.crowd.rescoring import RescoreByDensity  # Deferred: SciPy is slow to import.

            self._crowd_step = density_step = RescoreByDensity.from_path(density, self.threads)
            self._density_name = density_step.density.name

    def detect(
        self,
        image: ImageLike,
        threshold: float | None = None,
        min_face: float | None = None,
        max_face: float | None = None,
        mask: np.ndarray | None = None,
        merge: str | None = None,
        *,
        scene: SceneLearner | None = None,
    ) -> Detections:
        """Detect the objects in an image.

        Parameters
        ----------
        image : path, bytes, open file, PIL image or ndarray
            An array is grayscale, BGR or BGRA.
        threshold : float, optional
            Minimum score, in 0..1. Defaults to the model's. It only filters the result.
        min_face, max_face : float, optional
            Range of box sizes, sqrt(w * h), in image pixels. A `min_face` below the model's upscales the image.
        mask : ndarray of shape (rows, columns), optional
            Only boxes centered on a nonzero element are detected. It is stretched over the image, so it may be smaller.
        merge : {"nms", "soft-nms", "s3nms"}, optional
            Suppression rule. Defaults to "s3nms" with `crowd`, and to "nms" otherwise.
        scene : Scene, optional
            Pass the same one with every frame of a fixed camera. It is updated online, and makes the scan faster and
            more accurate.

        Returns
        -------
        Detections
            In descending order of score.
        """
        pipeline = self.build_pipeline(threshold, min_face, max_face, merge)
        if scene is not None:
            image = to_image_array(image, color=True)
            if fitted_scene := scene.observe(pipeline, [image], mask):
                pipeline = pipeline.bind_scene(fitted_scene)
        return pipeline.filter_by_threshold(pipeline.run(image, mask))

    def candidates(
        self,
        image: ImageLike,
        min_face: float | None = None,
        max_face: float | None = None,
        mask: np.ndarray | None = None,
    ) -> Detections:
        """Return all scored boxes before suppression, for `lcdetect.crowd`. The parameters are those of `detect`."""
        pipeline = self.build_pipeline(min_face=min_face, max_face=max_face)
        return pipeline.exclude_steps(SuppressOverlaps, EstimateBodyBoxes).run(image, mask)

    def score(self, image: ImageLike, boxes: ArrayLike) -> np.ndarray:
        """Score the caller's boxes, from a few windows around each.

        Parameters
        ----------
        image : path, bytes, open file, PIL image or ndarray
        boxes : array_like of shape (N, 4)
            x, y, w, h in image pixels.

        Returns
        -------
        ndarray of shape (N,), float64
            Scores on the scale of `detect`. A box scores 0 if it is centered outside the image, or if its size is
            beyond the scales that can be scanned.

        Raises
        ------
        DataError
            If a box is not finite, or its width or height is not positive.
        """
        pipeline = self.build_pipeline()
        context = ImageContext(to_image_array(image, pipeline.needs_color))
        candidates = pipeline.proposer.score_boxes(context, to_box_array(boxes))
        if refine_step := self._builder.refine_step:
            candidates = replace(candidates, scores=refine_step.compute_raw_scores(candidates, context))
        return CalibrateScores(self.model).compute_scores(candidates)

    def build_pipeline(
        self,
        threshold: float | None = None,
        min_face: float | None = None,
        max_face: float | None = None,
        merge: str | None = None,
    ) -> Pipeline:
        """Validate these options of `detect`, and build the pipeline that it runs with them."""
        pipeline = self._builder.build_pipeline(
            threshold, min_face, max_face, merge or self._default_merge, self._crowd_step
        )
        return replace(pipeline, options=pipeline.options | {"--density": self._density_name})
