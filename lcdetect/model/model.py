"""A complete detection model: cascade, window geometry, scan settings, refiners, and Platt score calibration."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from lcdetect.core.errors import UsageError, require
from lcdetect.core.files import PathLike
from lcdetect.core.sections import Section, write_sections
from lcdetect.core.subjects import HEADS, OBJECTS, Subject
from lcdetect.core.validation import Record, limit_range, validate_record
from lcdetect.model.cascade import MAX_PATCH_SIZE, MAX_STAGES, MIN_PATCH_SIZE, Cascade
from lcdetect.model.objects import Objects
from lcdetect.model.refiner import CONTEXT_FEATURE_COUNT, Forest, RefinerChain, RefinerConfig, RefinerModel
from lcdetect.model.stages import Stage, list_stages

MODEL_FORMAT = "lcdetect model"
KNOWN_SECTIONS = (
    "cascade",
    "window",
    "scanning",
    "second_look",
    "context",
    "bodies",
    "objects",
    "calibration",
    "training",
    "prototypes",
)
# The object's box for each value of the `window` setting, as x, y, w, h in fractions of the window.
RELATIVE_BOX_BY_WINDOW = {"context": (0.25, 0.1, 0.5, 0.5), "object": (0.0, 0.0, 1.0, 1.0)}
MAX_SMALL_IMAGE_UPSCALE = 2
NEVER_DENSE_SCALE = 1e6  # `ScanConfig.min_dense_scale` that disables dense scanning

FirstScale = Annotated[float, limit_range(0.25, 4)]
ScaleStep = Annotated[float, limit_range(1.01, 4)]
_Fraction = Annotated[float, limit_range(0, 1)]
_RelativeLength = Annotated[float, limit_range(0.05, 1)]
_PixelCount = Annotated[int, limit_range(0, MAX_PATCH_SIZE)]
_StageCount = Annotated[int, limit_range(0, MAX_STAGES)]
_Weight = Annotated[float, limit_range(-1e6, 1e6)]


# A field missing from a file gets its default. In the records below, a new field's default must therefore match the
# behavior before the field was added, and no default may ever change.
class ScanConfig(
    Record,
    frozen=True,
    rename={
        "min_dense_scale": "dense_from",
        "optional_stages": "spare_stages",
        "vote_count": "voters",
        "use_fine_scan": "refines",
        "min_image_pixels": "least_pixels",
        "max_overhang": "overhang",
        "max_skipped_stages": "lenient_stages",
    },
):
    """Settings of the sliding-window scan over the image pyramid. `rename` maps field names to stored keys.

    Attributes
    ----------
    first_scale : float
        Downscaling factor of the first pyramid level. A value below 1 upscales the image.
    scale_step : float
        Ratio between the scales of consecutive levels.
    min_dense_scale : float
        Levels with a smaller scale are scanned at the family's `max_stride` instead of its `cell_size`.
    coarse_stages : int
        Number of stages that run on a quarter of the windows. The fine scan then runs around those that pass.
    optional_stages : int
        A window that fails only within this many final stages is kept, with a lower score.
    vote_count : int
        A candidate's raw score is the mean over this many of its best windows.
    use_fine_scan : bool
        If false, only the coarse scan's quarter of the windows is evaluated, and `vote_count` is taken as 1.
    min_image_pixels : int
        Images with fewer pixels are upscaled, by at most `MAX_SMALL_IMAGE_UPSCALE`.
    max_overhang : float
        Fraction of an object's box that may lie outside the image.
    max_skipped_stages : int
        Each coarser octave skips one more final stage, up to this many, so that large heads are detected.
    """

    first_scale: FirstScale = 1.0
    scale_step: ScaleStep = 1.1
    min_dense_scale: Annotated[float, limit_range(1, NEVER_DENSE_SCALE)] = 1.0
    coarse_stages: _StageCount = 0
    optional_stages: _StageCount = 0
    vote_count: Annotated[int, limit_range(1, 64)] = 4
    use_fine_scan: bool = True
    min_image_pixels: Annotated[int, limit_range(0, 10**7)] = 0
    max_overhang: Annotated[float, limit_range(0, 0.5)] = 0.0
    max_skipped_stages: _StageCount = 0


class Calibration(Record, frozen=True):
    """Platt scaling of raw scores to the range 0 to 1.

    score = sigmoid(slope * raw_score + size_slope * log(pyramid_scale) + bias). `threshold` is the default minimum
    score of a detection.
    """

    slope: Annotated[float, limit_range(1e-9, 1e6)] = 1.0
    size_slope: _Weight = 0.0
    bias: _Weight = 0.0
    threshold: _Fraction = 0.5


class _WindowSection(Record, frozen=True):
    """Values of the "window" section; see `Model.face` and `Model.margin`."""

    face: tuple[_Fraction, _Fraction, _RelativeLength, _RelativeLength]
    margin: tuple[_PixelCount, _PixelCount, _PixelCount, _PixelCount]


class _TrainingSection(Record, frozen=True, forbid_unknown_fields=False):
    """Values of the "training" section; see `Model.settings` and `Model.history`."""

    settings: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)
    history: dict[str, Any] = {}  # noqa: RUF012


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model as immutable, validated data. `Detector` runs it.

    The cascade reads a *patch*. The *window* is the patch without `margin`, and `face` locates the object in it.

    Attributes
    ----------
    cascade : Cascade
        Classifier that proposes candidate windows.
    face : tuple of float
        The object's box as x, y, w, h in fractions of the window.
    margin : tuple of int
        Pixels that the cascade reads beyond the window: left, top, right, bottom.
    scanning : ScanConfig
        Pyramid and sliding-window settings.
    calibration : Calibration
        Mapping from raw scores to scores, and the default threshold.
    settings, history : dict
        Training settings and training measurements, as JSON values.
    prototypes : (K, rows, columns) uint8 or None
        Padded patches, each the mean of many positives.
    second_look : RefinerChain or None
        Refiners that rescore and regress the candidates.
    objects : Objects or None
        Classes, size ranges and suppression settings.
    context : Forest or None
        Forest that adjusts each raw score, from features of the neighboring boxes.
    body_refiner : RefinerModel or None
        Refiner that regresses a body box from each head.
    unknown_sections : mapping of str to Section
        Optional file sections that this version does not read. `save` writes them back.

    Raises
    ------
    DataError
        If a value is out of range or the components are inconsistent.
    """

    cascade: Cascade
    face: tuple[float, float, float, float] = RELATIVE_BOX_BY_WINDOW["object"]
    margin: tuple[int, int, int, int] = (0, 0, 0, 0)
    scanning: ScanConfig = field(default_factory=ScanConfig)
    calibration: Calibration = field(default_factory=Calibration)
    settings: dict[str, Any] = field(default_factory=dict)
    history: dict[str, Any] = field(default_factory=dict)
    prototypes: np.ndarray | None = None
    second_look: RefinerChain | None = None
    objects: Objects | None = None
    context: Forest | None = None
    body_refiner: RefinerModel | None = None
    unknown_sections: Mapping[str, Section] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for record in (_WindowSection(self.face, self.margin), self.scanning, self.calibration):
            validate_record(record.to_dict(), type(record))
        stage_count = self.cascade.stage_count
        require(
            min(self.window_size) >= MIN_PATCH_SIZE,
            f"margin={self.margin} leaves no window of at least {MIN_PATCH_SIZE} pixels"
            f" in a patch of size {self.cascade.size}",
        )
        require(
            self.scanning.coarse_stages <= stage_count,
            f"coarse_stages={self.scanning.coarse_stages} exceeds the stage count {stage_count}",
        )
        require(
            self.scanning.optional_stages < stage_count,
            f"spare_stages={self.scanning.optional_stages} must be below the stage count {stage_count}",
        )
        require(
            self.scanning.optional_stages + self.scanning.max_skipped_stages < stage_count,
            f"lenient_stages={self.scanning.max_skipped_stages} plus spare_stages={self.scanning.optional_stages}"
            f" must be below the stage count {stage_count}",
        )
        if self.objects:
            validate_record(self.objects.to_dict(), Objects)
            require(
                self.objects.min_size >= self.base_box_size / 16,
                f"the minimum object size {self.objects.min_size:g} is too small for the window:"
                f" it must be at least {self.base_box_size / 16:g}",
            )
            require(
                all(object_class.min_size <= object_class.max_size for object_class in self.objects.classes),
                "a class's min_size exceeds its max_size",
            )
        score_forest_counts = (
            [len(refiner.score_forests) for refiner in self.second_look.refiners] if self.second_look else [1]
        )
        require(
            set(score_forest_counts[:-1]) <= {1} and score_forest_counts[-1] in (1, self.class_count),
            f"the refiners have {score_forest_counts} score forests: each must have 1,"
            f" but the last may have one for each of the {self.class_count} classes",
        )
        if self.context:
            require(
                self.context.feature_indices.max() <= CONTEXT_FEATURE_COUNT,
                f"the context forest reads a feature index above {CONTEXT_FEATURE_COUNT}",
            )
        require(
            not self.body_refiner or len(self.body_refiner.score_forests) == 1,
            "the body refiner must have exactly one score forest",
        )
        if self.prototypes is not None:
            width, height = np.add(self.cascade.size, 2 * self.cascade.family.padding)
            require(
                self.prototypes.dtype == np.uint8 and self.prototypes.shape[1:] == (height, width),
                f"prototypes must be uint8 of shape (K, {height}, {width}),"
                f" not {self.prototypes.dtype} of shape {self.prototypes.shape}",
            )
            require(len(self.prototypes), "the prototypes array is empty")

    @property
    def window_size(self) -> tuple[int, int]:
        """Width and height of the window in pixels: the patch without `margin`."""
        left, top, right, bottom = self.margin
        width, height = self.cascade.size
        return width - left - right, height - top - bottom

    @property
    def base_box_size(self) -> float:
        """Size, sqrt(w * h) in pixels, of the object's box in an unscaled window."""
        width, height = self.window_size
        _, _, relative_width, relative_height = self.face
        return math.sqrt(relative_width * width * relative_height * height)

    @property
    def subject(self) -> Subject:
        """`HEADS` if the window extends below the box, to include the shoulders; otherwise `OBJECTS`."""
        _, top, _, height = self.face
        return HEADS if top + height < 1 else OBJECTS

    @property
    def smallest_face(self) -> float:
        """Smallest box size, in pixels, that a default scan detects, apart from the upscaling of small images."""
        return self.objects.min_size if self.objects else self.base_box_size * self.scanning.first_scale

    def compute_first_scale(self, image_size: tuple[int, int]) -> float:
        """Compute the first pyramid level's default downscaling factor for `image_size` (width, height)."""
        upscale = math.sqrt(self.scanning.min_image_pixels / math.prod(image_size))
        return self.scanning.first_scale / min(max(upscale, 1), MAX_SMALL_IMAGE_UPSCALE)

    @property
    def class_count(self) -> int:
        """Number of object classes."""
        return len(self.objects.classes) if self.objects else 1

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """The cascade's stages, each with its `threshold`, `tree_count` and distinct `features`."""
        return list_stages(self.cascade)

    def truncate(self, stage_count: int) -> "Model":
        """Return a model with only the first stages, which accepts more windows (the paper's stage cropping).

        A remaining stage that was optional, or skipped for large objects, stays so. The calibration was fitted to the
        last stage's sums, so it is reset: scores rank the detections, and are at least 0.5 where all stages pass.
        A model with refiners keeps its calibration, because they compute its scores.

        Parameters
        ----------
        stage_count : int
            Number of stages to keep, from 1 to ``len(self.stages)``.

        Returns
        -------
        Model
        """
        original_count = self.cascade.stage_count
        if not isinstance(stage_count, int | np.integer) or not 1 <= stage_count <= original_count:
            raise UsageError(f"stage_count must be an integer from 1 to {original_count}, not {stage_count!r}")
        if stage_count == original_count:
            return self
        stage_count = int(stage_count)
        original_required_count = original_count - self.scanning.optional_stages
        required_count = min(original_required_count, stage_count)
        unskipped_count = min(original_required_count - self.scanning.max_skipped_stages, stage_count)
        scanning = self.scanning.replace(
            coarse_stages=min(self.scanning.coarse_stages, stage_count),
            optional_stages=stage_count - required_count,
            max_skipped_stages=required_count - unskipped_count,
        )
        history = {key: value for key, value in self.history.items() if key not in ("stages", "adapted")}
        history |= {"stopped": f"truncated from {original_count} to {stage_count} stages", "calibrated": False}
        records = self.history.get("stages")
        if isinstance(records, list) and len(records) == original_count:  # Adaptation inserts unrecorded stages.
            history["stages"] = records[:stage_count]
        return replace(
            self,
            cascade=self.cascade.slice_stages(0, stage_count),
            scanning=scanning,
            calibration=self.calibration if self.second_look else Calibration(),
            history=history,
        )

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the model to a file atomically.

        Parameters
        ----------
        path : path-like
            Output path, used exactly as given: no suffix is added.
        overwrite : bool
            Allow replacing an existing file that is not a model.
        """
        write_sections(path, MODEL_FORMAT, self.to_sections(), overwrite)

    def to_sections(self) -> dict[str, Section]:
        """Convert to the sections of a model file, by section name."""
        sections = {
            "cascade": self.cascade.to_section(),
            "window": Section(_WindowSection(self.face, self.margin).to_dict()),
            "scanning": Section(self.scanning.to_dict()),
            "calibration": Section(self.calibration.to_dict()),
            "training": Section({"settings": self.settings, "history": self.history}, required=False),
        }
        if self.second_look is not None:
            sections["second_look"] = self.second_look.to_section()
        if self.context is not None:
            sections["context"] = Section(arrays=self.context.to_arrays("score"))
        if self.body_refiner is not None:
            sections["bodies"] = self.body_refiner.to_section()
        if self.objects is not None:
            sections["objects"] = Section(self.objects.to_dict())
        if self.prototypes is not None:
            sections["prototypes"] = Section(arrays={"pictures": self.prototypes}, required=False)
        return sections | dict(self.unknown_sections)

    @classmethod
    def from_sections(cls, sections: Mapping[str, Section]) -> "Model":
        """Create a model from the `sections` of a model file. Raise DataError if they are invalid."""

        def get_section(name: str) -> Section:
            return sections.get(name, Section())

        window = get_section("window").to_record(_WindowSection)
        body_section = sections.get("bodies")
        training = get_section("training").to_record(_TrainingSection)
        return cls(
            Cascade.from_section(get_section("cascade")),
            face=window.face,
            margin=window.margin,
            scanning=get_section("scanning").to_record(ScanConfig),
            calibration=get_section("calibration").to_record(Calibration),
            settings=training.settings,
            history=training.history,
            prototypes=sections["prototypes"].get_array("pictures", np.uint8) if "prototypes" in sections else None,
            second_look=RefinerChain.from_section(sections["second_look"]) if "second_look" in sections else None,
            objects=sections["objects"].to_record(Objects) if "objects" in sections else None,
            context=Forest.from_section(sections["context"], "score") if "context" in sections else None,
            body_refiner=RefinerModel.from_section(body_section, 0, body_section.to_record(RefinerConfig))
            if body_section
            else None,
            unknown_sections={name: section for name, section in sections.items() if name not in KNOWN_SECTIONS},
        )
