"""Assembly of a detection pipeline from the components of a model."""

from dataclasses import replace

from lcdetect.core.errors import UsageError
from lcdetect.detection.bodies import EstimateBodyBoxes
from lcdetect.detection.neighbor_rescoring import RescoreByNeighbors
from lcdetect.detection.pipeline import Pipeline
from lcdetect.detection.proposals import ProposalGenerator
from lcdetect.detection.pyramid import BoxSizeRange
from lcdetect.detection.refinement import RefineDetections
from lcdetect.detection.size_smoothing import SmoothBoxSizes
from lcdetect.detection.steps import CalibrateScores, PipelineStep, SuppressOverlaps
from lcdetect.detection.suppression import get_suppression_rule
from lcdetect.engine.refiner.forests import build_forest_plan
from lcdetect.engine.refiner.refiner import Refiner
from lcdetect.engine.scanner import Scanner
from lcdetect.model.model import Model


class PipelineBuilder:
    """Prepare a model's scanner and refiners once, and share them among the pipelines that it builds.

    Parameters
    ----------
    model : Model
    threads : int
        Maximum number of threads that process one image.
    """

    def __init__(self, model: Model, threads: int) -> None:
        self.model = model
        self.threads = threads
        self.scanner = Scanner(model.cascade)
        self.refine_step = None
        if model.second_look:
            refiners = [Refiner(refiner_model) for refiner_model in model.second_look.refiners]
            self.refine_step = RefineDetections(refiners, model, threads)
        self._neighbor_step = None
        if model.second_look and (model.second_look.neighbor_weight or model.context):
            forest = build_forest_plan([model.context]) if model.context else None
            self._neighbor_step = RescoreByNeighbors(model.second_look.neighbor_weight, forest)
        self._body_step = EstimateBodyBoxes(Refiner(model.body_refiner)) if model.body_refiner else None

    def build_pipeline(
        self,
        threshold: float | None = None,
        min_face: float | None = None,
        max_face: float | None = None,
        merge: str = "nms",
        crowd_step: PipelineStep | None = None,
    ) -> Pipeline:
        """Validate the options, and build a pipeline of the steps that the model supports.

        Parameters
        ----------
        threshold : float, optional
            Minimum score, in 0..1. Defaults to the model's.
        min_face, max_face : float, optional
            Range of box sizes, sqrt(w * h), in image pixels. Defaults to the model's.
        merge : {"nms", "soft-nms", "s3nms"}
            Suppression rule.
        crowd_step : PipelineStep, optional
            Runs after calibration and before suppression.

        Raises
        ------
        UsageError
            If an option is out of range.
        """
        model = self.model
        if threshold is not None and not 0 <= threshold <= 1:
            raise UsageError(f"threshold={threshold} must be in 0..1")
        size_range = BoxSizeRange(min_face, max_face)
        size_range.validate_sizes(model)
        steps: list[PipelineStep] = []
        if self.refine_step:
            steps.append(replace(self.refine_step, enforce_class_sizes=size_range == BoxSizeRange()))
        if self._neighbor_step:
            steps.append(self._neighbor_step)
        steps.append(CalibrateScores(model))
        if model.context:
            steps.append(SmoothBoxSizes(model))
        if crowd_step:
            steps.append(crowd_step)
        rule = get_suppression_rule(merge)
        if model.objects and rule.iou_limit:
            rule = rule._replace(iou_limit=model.objects.nms_iou)
            if model.objects.soft_nms_delta and merge == "nms":
                rule = rule._replace(score_limit=0.0, delta=model.objects.soft_nms_delta)
        steps.append(SuppressOverlaps(rule))
        if self._body_step:
            steps.append(self._body_step)
        return Pipeline(
            ProposalGenerator(model, self.scanner, self.threads, size_range),
            tuple(steps),
            model.calibration.threshold if threshold is None else threshold,
            options={"--threshold": threshold, "--min-face": min_face, "--max-face": max_face, "--merge": merge},
        )
