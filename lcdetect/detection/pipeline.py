"""The detection pipeline that the API, the commands and the trainer share: proposals, then a sequence of steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from lcdetect.core.detections import Detections
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.proposals import ProposalGenerator
from lcdetect.detection.scene_protocols import FittedScene
from lcdetect.detection.scene_rescoring import FilterByScene, RescoreByScene
from lcdetect.detection.shadows import brighten_shadows
from lcdetect.detection.steps import CalibrateScores, PipelineStep
from lcdetect.io.images import ImageLike, to_image_array


@dataclass(frozen=True, eq=False)
class Pipeline:
    """An immutable, thread-safe detection pipeline, built by `Detector.build_pipeline`.

    Attributes
    ----------
    proposer : ProposalGenerator
        Scans an image for candidates.
    steps : tuple of PipelineStep
        Applied to the candidates in order.
    threshold : float
        Minimum score. Only `filter_by_threshold` applies it.
    options : dict
        The options that it was built with, keyed by their command-line names.
    scene : FittedScene or None
        A fixed camera's scene, set by `bind_scene`.
    single_class_name : str
        Class name for the boxes of a single-class model that runs together with other models.
    brightens_shadows : bool
        Apply `brighten_shadows` to each image before the scan.
    """

    proposer: ProposalGenerator
    steps: tuple[PipelineStep, ...]
    threshold: float
    options: dict[str, Any]
    scene: FittedScene | None = None
    single_class_name: str = ""
    brightens_shadows: bool = False

    @property
    def needs_color(self) -> bool:
        """Whether any step reads color pixels."""
        return any(step.needs_color for step in self.steps)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The class names of a multi-class model, or else `single_class_name` alone, which may be empty."""
        objects = self.proposer.model.objects
        return objects.class_names if objects and len(objects.class_names) > 1 else (self.single_class_name,)

    @property
    def min_box_size(self) -> float:
        """The requested minimum box size, or else the model's, in pixels."""
        return self.proposer.size_range.min_size or self.proposer.model.smallest_face

    def run(self, image: ImageLike, mask: np.ndarray | None = None) -> Detections:
        """Decode `image` and return all detections within `mask`, without applying the threshold.

        `mask` is 2-D, is stretched over the image, and is nonzero where box centers may lie.
        """
        return self.detect(self.create_image_context(image), mask)

    def create_image_context(self, image: ImageLike) -> ImageContext:
        """Decode `image`, in color if a step needs it, and compare it with the scene if one is bound."""
        pixels = to_image_array(image, self.needs_color)
        return ImageContext(pixels, self.scene.create_view(pixels) if self.scene else None)

    def detect(self, image: ImageContext, mask: np.ndarray | None = None) -> Detections:
        """Scan one `image` and apply the steps, without applying the threshold. `mask` is as in `detect_batch`."""
        return self.detect_batch([image], mask)[0]

    def detect_batch(self, images: Sequence[ImageContext], mask: np.ndarray | None = None) -> list[Detections]:
        """Scan several images, and apply the steps to their candidates.

        Parameters
        ----------
        images : sequence of ImageContext
        mask : ndarray of shape (rows, columns), optional
            Nonzero where box centers may lie. It is stretched over each image.

        Returns
        -------
        list of Detections
            One per image. The threshold is not applied.
        """
        if self.brightens_shadows:
            images = [ImageContext(brighten_shadows(image.pixels), image.scene_view) for image in images]
        batch = [
            self.proposer(image, mask, image.scene_view.compute_scan_regions() if image.scene_view else None)
            for image in images
        ]
        batch = self._apply_steps_to_batch(batch, images)
        return [
            self._finalize_detections(detections, image, mask) for detections, image in zip(batch, images, strict=True)
        ]

    def _finalize_detections(self, detections: Detections, image: ImageContext, mask: np.ndarray | None) -> Detections:
        """Set the class name and subject, and drop the boxes outside the size range or `mask`."""
        classes = np.full(len(detections), self.single_class_name) if self.single_class_name else detections.classes
        detections = replace(detections, classes=classes, subject=self.proposer.model.subject.name)
        return self.proposer.filter_by_size_and_mask(detections, image, mask)

    def apply_steps(self, detections: Detections, image: ImageContext) -> Detections:
        """Apply the steps to existing `detections` of `image`, without scanning.

        Neither the threshold nor the size range is applied.
        """
        return self._apply_steps_to_batch([detections], [image])[0]

    def _apply_steps_to_batch(self, batch: list[Detections], images: Sequence[ImageContext]) -> list[Detections]:
        """Run each step on all images before the next, so that its trees and code stay in the CPU cache."""
        for step in self.steps:
            batch = step.apply_batch(batch, images)
        return batch

    def bind_scene(self, scene: FittedScene) -> "Pipeline":
        """Return a copy that rescores by `scene` before calibration.

        If the model has refiners and the scene restricts the scan to the foreground, the copy also skips the fine
        scan, and filters the candidates by the scene before refining them.
        """
        index = next(index for index, step in enumerate(self.steps) if isinstance(step, CalibrateScores))
        rescore_step = RescoreByScene(self.proposer.model)
        pipeline = replace(self, steps=(*self.steps[:index], rescore_step, *self.steps[index:]), scene=scene)
        if not (self.proposer.model.second_look and scene.scan_foreground_only):
            return pipeline
        proposer = replace(self.proposer, fine_scan_in_regions=False)
        return replace(pipeline, proposer=proposer, steps=(FilterByScene(), *pipeline.steps))

    def filter_by_threshold(self, detections: Detections) -> Detections:
        """Return the `detections` whose score is at least the threshold."""
        return detections[detections.scores >= self.threshold]

    def disable_upscaling(self) -> "Pipeline":
        """Return a copy that scans small images from the same first scale as large ones."""
        model = self.proposer.model
        model = replace(model, scanning=model.scanning.replace(min_image_pixels=0))
        return replace(self, proposer=replace(self.proposer, model=model))

    def exclude_steps(self, *step_types: type) -> "Pipeline":
        """Return a copy without the steps of `step_types`."""
        return replace(self, steps=tuple(step for step in self.steps if not isinstance(step, step_types)))

    def select_steps(self, *step_types: type) -> "Pipeline":
        """Return a copy with only the steps of `step_types`."""
        return replace(self, steps=tuple(step for step in self.steps if isinstance(step, step_types)))


class SceneLearner(Protocol):
    """The interface of `lcdetect.Scene` that `Detector` uses."""

    def observe(self, pipeline: Pipeline, frames: Sequence[np.ndarray], mask: np.ndarray | None) -> FittedScene | None:
        """Update the scene with the next `frames`, and return the fitted scene to use for them, if there is one."""
