"""The co-occurrence prior as a pipeline step."""

from dataclasses import dataclass, replace

from lcdetect.core.detections import Detections
from lcdetect.core.files import PathLike
from lcdetect.detection.crowd.density import DensitySource, density_source
from lcdetect.detection.crowd.prior import CooccurrenceConfig, apply_cooccurrence_prior
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.steps import PipelineStep


@dataclass(frozen=True, eq=False)
class RescoreByDensity(PipelineStep):
    """Apply the co-occurrence prior. It follows calibration, since the prior is defined on scores in 0..1."""

    density: DensitySource

    @classmethod
    def from_path(cls, path: PathLike | None, threads: int) -> "RescoreByDensity":
        """Create the step with `density_source(path, threads)`."""
        return cls(density_source(path, threads))

    @property
    def needs_color(self) -> bool:
        """Whether the density source reads color pixels."""
        return self.density.needs_color

    def apply(self, detections: Detections, image: ImageContext) -> Detections:
        """Return `detections` rescored by the density map of `image`."""
        scores = apply_cooccurrence_prior(
            detections.boxes, detections.scores, self.density(image.pixels), image.size, CooccurrenceConfig()
        )
        return replace(detections, scores=scores)
