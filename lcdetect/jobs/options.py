"""The options about the camera, which the jobs share, and the plan that they give."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lcdetect.core.errors import UsageError
from lcdetect.core.files import PathLike
from lcdetect.detection.options import DetectOptions
from lcdetect.detection.pipeline import Pipeline
from lcdetect.io.images import ImageLike
from lcdetect.io.labels.images import FrameRange
from lcdetect.io.loading import resolve_model_path
from lcdetect.io.video.tls import load_trusted_certificates
from lcdetect.jobs.area import Area
from lcdetect.jobs.scanning import ScanPlan

_MOST_ASPECT = 8


@dataclass(frozen=True, eq=False)
class SceneOptions:
    mask: ImageLike | None = None
    region: Sequence[float] | None = None
    fixed_camera: bool = False
    pixel_aspect: float | None = None
    rate: float | None = None
    wait: float | None = None
    ca_file: PathLike | None = None

    def __post_init__(self) -> None:
        if self.pixel_aspect is not None and not 1 / _MOST_ASPECT <= self.pixel_aspect <= _MOST_ASPECT:
            raise UsageError(f"--pixel-aspect must be 1/{_MOST_ASPECT} to {_MOST_ASPECT}, not {self.pixel_aspect}")
        if self.rate is not None and not 0 < self.rate < math.inf:
            raise UsageError(f"--rate must be above 0, not {self.rate}")
        if self.wait is not None and not self.wait >= 0:
            raise UsageError(f"--wait must be at least 0 seconds, not {self.wait}")
        if self.ca_file is not None:
            load_trusted_certificates(self.ca_file)  # An invalid file fails here, and is not retried during `wait`.


@dataclass(frozen=True)
class JobOptions:
    resume: bool = False
    scheduler: str | None = None
    overwrite: bool = False
    progress: bool = False

    def fitted(self, detecting: DetectOptions) -> DetectOptions:
        """On a cluster, the workers' own threads run tasks side by side."""
        return replace(detecting, threads=detecting.threads or 1) if self.scheduler else detecting


def scan_plan(detecting: DetectOptions, frames: FrameRange, scene: SceneOptions) -> ScanPlan:
    area = Area.of(scene.mask, scene.region)
    return ScanPlan(
        _pipelines(detecting),
        frames,
        area,
        scene.fixed_camera,
        scene.pixel_aspect,
        scene.rate,
        scene.wait,
        ca_file=scene.ca_file,
        model_names=tuple(model if isinstance(model, str) else None for model in _models_of(detecting)),
        files=tuple(_files_read(detecting, scene)),
    )


def _models_of(detecting: DetectOptions) -> list[Any]:
    return list(detecting.model) if isinstance(detecting.model, list | tuple) else [detecting.model]


def _pipelines(detecting: DetectOptions) -> tuple[Pipeline, ...]:
    """Beside others, a model of one class calls its boxes by that class, or else by its file."""
    models = _models_of(detecting)
    pipelines = [replace(detecting, model=model).build_pipeline() for model in models]
    if not pipelines:
        raise UsageError("give at least one model")
    if len(pipelines) == 1:
        return tuple(pipelines)
    for place, (model, pipeline) in enumerate(zip(models, pipelines, strict=True)):
        objects = pipeline.proposer.model.objects
        if len(pipeline.class_names) == 1:
            own_name = Path(model).stem if isinstance(model, str | os.PathLike) else f"model {place + 1}"
            pipelines[place] = replace(pipeline, single_class_name=(objects and objects.class_names[0]) or own_name)
    name, count = Counter(name for pipeline in pipelines for name in pipeline.class_names).most_common(1)[0]
    if count > 1:
        raise UsageError(f"{count} of the models find {name!r}, so their rows could not be told apart; run them apart")
    return tuple(pipelines)


def _files_read(detecting: DetectOptions, scene: SceneOptions) -> list[PathLike]:
    models = [resolve_model_path(model) for model in _models_of(detecting) if isinstance(model, str | os.PathLike)]
    paths = (scene.mask, scene.ca_file, detecting.density, *models)
    return [path for path in paths if isinstance(path, str | os.PathLike)]
