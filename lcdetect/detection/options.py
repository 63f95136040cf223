"""The detection options that `evaluate`, `detect_video` and `detect_files` share with the commands."""

from dataclasses import dataclass

from lcdetect.core.errors import UsageError
from lcdetect.core.files import PathLike
from lcdetect.detection.detector import Detector
from lcdetect.detection.pipeline import Pipeline
from lcdetect.io.loading import DEFAULT_MODEL, ModelLike


@dataclass(frozen=True)
class DetectOptions:
    """The parameters of `Detector` and `Detector.detect`. `model` may also be an existing `Detector`."""

    model: ModelLike | Detector = DEFAULT_MODEL
    threads: int | None = None
    window: str | None = None
    crowd: bool = False
    density: PathLike | None = None
    threshold: float | None = None
    min_face: float | None = None
    max_face: float | None = None
    merge: str | None = None

    def build_pipeline(self) -> Pipeline:
        """Load the model, unless it is a `Detector`, and build the pipeline for these options."""
        if not isinstance(self.model, Detector):
            detector = Detector(self.model, self.threads, self.window, crowd=self.crowd, density=self.density)
        elif self.window or self.crowd or self.density:
            raise UsageError(
                f"window={self.window!r}, crowd={self.crowd} and density={self.density!r} cannot be applied to an "
                "existing Detector; pass them to its constructor"
            )
        else:
            detector = self.model
        return detector.build_pipeline(self.threshold, self.min_face, self.max_face, self.merge)
