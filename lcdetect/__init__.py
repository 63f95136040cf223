"""Train and run boosted cascade detectors, and detect small faces from their head-and-shoulders context."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

__version__ = "0.3.0"

# Resolved on first use, so that `lcdetect --help` loads neither Numba nor OpenCV. docs/api.md describes each.
_MODULES = {
    "CascadeClassifier": "lcdetect.compat.classifier",
    "DataError": "lcdetect.core.errors",
    "Detections": "lcdetect.core.detections",
    "Detector": "lcdetect.detection.detector",
    "Evaluation": "lcdetect.evaluation.report",
    "GentleBoostClassifier": "lcdetect.training.boosting.classifier",
    "LabelledImage": "lcdetect.io.labels.images",
    "Line": "lcdetect.counting",
    "Model": "lcdetect.model.model",
    "Scene": "lcdetect.scene.scene",
    "Tracker": "lcdetect.tracking.tracker",
    "UsageError": "lcdetect.core.errors",
    "Zone": "lcdetect.counting",
    "adapt": "lcdetect.training.adaptation",
    "blur": "lcdetect.jobs.blur",
    "check_data": "lcdetect.training.trainer",
    "detect_files": "lcdetect.jobs.detect",
    "detect_video": "lcdetect.jobs.detect",
    "evaluate": "lcdetect.evaluation.api",
    "evaluate_counts": "lcdetect.evaluation.counts",
    "experiment": "lcdetect.training.experiment",
    "export": "lcdetect.io.opencv_writer",
    "hide": "lcdetect.redaction.hiding",
    "load_model": "lcdetect.io.loading",
    "read_labels": "lcdetect.io.labels.reading",
    "track": "lcdetect.jobs.track",
    "train": "lcdetect.training.trainer",
}
_SUBMODULES = ("crowd", "haar")
__all__ = [*_MODULES, *_SUBMODULES]
if find_spec("sklearn") is None:  # `from lcdetect import *` and `help` resolve every listed name.
    __all__.remove("GentleBoostClassifier")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"lcdetect.{name}")
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(f"module 'lcdetect' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
