"""Training checkpoints: the state needed to resume after a stage and produce the same model.

docs/models.md describes the file format.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from lcdetect.core.archive import read_archive
from lcdetect.core.errors import DataError, require
from lcdetect.core.files import read_bytes
from lcdetect.core.sections import FORMAT_VERSION, Section, parse_header, parse_sections, write_sections
from lcdetect.core.validation import Record, limit_range
from lcdetect.io.labels.label_set import LabelSet
from lcdetect.io.migrations.checkpoints import has_changed_defaults, has_changed_input_parsing, migrate_checkpoint
from lcdetect.model.cascade import Cascade
from lcdetect.training.data.layout import infer_window_size
from lcdetect.training.data.mining import LOCATION_COLUMN_COUNT
from lcdetect.training.settings import UNUSED_SETTINGS_BY_FAMILY, Settings

CHECKPOINT_FORMAT = "lcdetect checkpoint"
_MAX_CHECKPOINT_BYTES = 512 << 20


class StageRecord(Record, frozen=True):
    """The statistics of one trained stage. The field names are keys in stored files.

    Attributes
    ----------
    positives, negatives : int
        Numbers of training samples.
    hit_rate, false_alarm_rate : float
        Fractions of those positives and negatives that pass this stage.
    acceptance : float
        Estimated fraction of all background windows that pass the cascade up to this stage.
    held_out_hit_rate : float or None
        Fraction of the held-out positives that pass the cascade up to this stage, if there are any.
    """

    positives: int
    negatives: int
    hit_rate: float
    false_alarm_rate: float
    acceptance: float
    held_out_hit_rate: float | None


class _RunRecord(Record, frozen=True, rename={"data_digest": "data", "next_mining_pass": "next_visit"}):
    """The JSON fields of a checkpoint's "run" section. `rename` maps field names to stored keys."""

    settings: Settings
    data_digest: str
    next_mining_pass: Annotated[int, msgspec.Meta(ge=0)]
    acceptance: Annotated[float, limit_range(0, 1)]
    stages: list[StageRecord]
    checksum: int | None = None
    defaults: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)


@dataclass
class Checkpoint:
    """The mutable state of a cascade training run.

    Attributes
    ----------
    settings : Settings
    data_digest : str
        Hash that identifies the positives and backgrounds.
    cascade : Cascade or None
        The stages so far; None before the first.
    window_locations : int64 ndarray of shape (negatives, LOCATION_COLUMN_COUNT)
        Locations of the negatives that pass the cascade, from which their patches are extracted again.
    next_mining_pass : int
        Index of the mining pass at which mining continues.
    acceptance : float
        Estimated fraction of background windows that pass the cascade.
    stage_records : list of StageRecord
    checksum : int or None
        Checksum of the backgrounds' pixels.
    defaults : dict
        The run's values of the settings whose defaults have changed since it started.
    version : int
        Format version of the file from which the state was read.
    """

    settings: Settings
    data_digest: str
    cascade: Cascade | None = None
    window_locations: np.ndarray = field(default_factory=lambda: np.empty((0, LOCATION_COLUMN_COUNT), np.int64))
    next_mining_pass: int = 0
    acceptance: float = 1.0
    stage_records: list[StageRecord] = field(default_factory=list)
    checksum: int | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    version: int = FORMAT_VERSION

    def pin_legacy_settings(
        self, label_sets: Sequence[LabelSet], image_paths: Sequence[Path], from_crops: bool
    ) -> "Checkpoint | None":
        """Fix the derived settings of a run whose release had other defaults or parsed its inputs differently.

        Parameters
        ----------
        label_sets, image_paths : sequence
            The run's inputs.
        from_crops : bool
            Whether the positives are cropped images.

        Returns
        -------
        Checkpoint or None
            A copy with its settings recorded in `defaults`, or None if no such change affects the run.
        """
        version = 1 if self.checksum is None else self.version  # Only runs started in format 1 lack a checksum.
        defaults_differ = has_changed_defaults(version, self.settings.to_dict(), from_crops)
        if self.cascade is None or not (defaults_differ or has_changed_input_parsing(version, label_sets, image_paths)):
            return None
        settings = self.settings.replace(size=infer_window_size(self.cascade.size, self.settings, from_crops))
        pinned_values = {
            name: value for name, value in settings.to_dict().items() if name != "stages" or settings.fit_to_data
        }
        return replace(self, settings=settings, defaults=self.defaults | pinned_values)

    def save(self, path: Path) -> None:
        """Write the checkpoint to `path`. It must have at least one stage."""
        assert self.cascade is not None
        run = _RunRecord(
            self.settings,
            self.data_digest,
            self.next_mining_pass,
            self.acceptance,
            self.stage_records,
            self.checksum,
            self.defaults,
        )
        sections = {
            "cascade": self.cascade.to_section(),
            "run": Section(run.to_dict(), {"addresses": self.window_locations}),
        }
        write_sections(path, CHECKPOINT_FORMAT, sections)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read the checkpoint file at `path`, migrating it if its format is older.

    Raises
    ------
    DataError
        If the file is not a valid checkpoint.
    """
    content = read_bytes(path, _MAX_CHECKPOINT_BYTES)
    try:
        text, arrays = read_archive(content, _MAX_CHECKPOINT_BYTES)
        header = parse_header(text, CHECKPOINT_FORMAT)
        is_current_version = header["version"] == FORMAT_VERSION
        sections = (
            parse_sections(header, arrays, ("cascade", "run"))
            if is_current_version
            else migrate_checkpoint(header, arrays)
        )
        cascade = Cascade.from_section(sections.get("cascade", Section()))
        run = sections.get("run", Section()).to_record(_RunRecord)
        window_locations = sections["run"].get_array("addresses", np.int64)
        require(
            window_locations.shape[1:] == (LOCATION_COLUMN_COUNT,),
            f"the array 'addresses' has shape {window_locations.shape}, expected (N, {LOCATION_COLUMN_COUNT})",
        )
        require(
            len(run.stages) == cascade.stage_count,
            f"it has {len(run.stages)} stage records for {cascade.stage_count} stages",
        )
    except DataError as error:
        raise DataError(f"{path}: not a valid checkpoint ({error}); delete it to restart training") from error
    return Checkpoint(
        run.settings,
        run.data_digest,
        cascade,
        window_locations,
        run.next_mining_pass,
        run.acceptance,
        run.stages,
        run.checksum,
        run.defaults,
        header["version"],
    )


def resume_checkpoint(
    path: Path,
    settings: Settings,
    data_digest: str,
    checksum: int | None = None,
    label_sets: Sequence[LabelSet] = (),
    image_paths: Sequence[Path] = (),
    from_crops: bool = False,
) -> Checkpoint:
    """Read a checkpoint, and verify that it belongs to the requested training run.

    If the release that wrote it parsed the inputs differently, its stages are kept and its negatives are mined again.

    Parameters
    ----------
    path : Path
    settings : Settings
        Must equal the stored settings, except for those that the feature family ignores, and for `stages`, which may
        be any count not below the number already trained.
    data_digest, checksum
        Identify the current training data, as in `Checkpoint`.
    label_sets, image_paths, from_crops
        See `Checkpoint.pin_legacy_settings`.

    Raises
    ------
    DataError
        If the file is invalid, or the settings or data differ.
    """
    stored = read_checkpoint(path)
    if pinned := stored.pin_legacy_settings(label_sets, image_paths, from_crops):
        is_same_data = pinned.data_digest == data_digest and pinned.checksum in (None, checksum)
        stored = (
            pinned
            if is_same_data
            else replace(
                pinned, data_digest=data_digest, checksum=checksum, window_locations=pinned.window_locations[:0]
            )
        )
    if settings.stages >= len(stored.stage_records):
        stored.settings = stored.settings.replace(stages=settings.stages)
    requested = msgspec.structs.asdict(settings)
    mismatches = [
        f"{name} = {value}, not {requested[name]}"
        for name, value in msgspec.structs.asdict(stored.settings).items()
        if value != requested[name] and name not in UNUSED_SETTINGS_BY_FAMILY[settings.features]
    ]
    if mismatches or stored.data_digest != data_digest or stored.checksum not in (None, checksum):
        cause = "; ".join(mismatches) or "other positives or negatives"
        if mismatches and settings.fit_to_data and stored.data_digest != data_digest:
            # fit_to_data derives settings from the data, so changed data can explain the mismatches.
            cause = f"other positives or negatives, or with {cause}"
        raise DataError(
            f"{path}: this run was started with {cause}. Use the same settings and data, "
            "or delete the file to restart training"
        )
    return stored
