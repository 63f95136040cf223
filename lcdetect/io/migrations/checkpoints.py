"""Migrate training checkpoints of format versions 1 and 2 to the current sections."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lcdetect.core.errors import DataError
from lcdetect.core.files import read_text
from lcdetect.core.sections import Section, parse_sections
from lcdetect.io.images import is_transparent, open_image
from lcdetect.io.labels.formats import LabelFiles
from lcdetect.io.labels.label_set import DUPLICATE_REASON, LabelSet
from lcdetect.io.migrations.models import read_v1_cascade_section
from lcdetect.io.video.reading import is_video

# Settings that an earlier release lacked, with the values that reproduce its behavior.
_LEGACY_SETTING_VALUES = {
    "max_per_photo": None,
    "second_look": False,
    "look_views": None,
    "look_trees": 2000,
    "look_samples": 900_000,
    "fit_to_data": False,
    "one_class": False,
    "size_slope": None,
    "hard_views": False,
    "turn": "none",
}
_V1_DEFAULTS = {"features": "haar", "second_look": False, "fit_to_data": False}
_V3_FIELD_PATTERNS = {"coco": '"attributes"', "labelme": '"difficult"', "csv": r"iscrowd|(image|img).?width"}
_V1_RUN_KEYS = ("settings", "data", "next_visit", "acceptance", "stages")


def migrate_checkpoint(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Section]:
    """Convert the JSON `header` and the `arrays` of a version 1 or 2 checkpoint to "cascade" and "run" sections."""
    if header["version"] == 1:
        run = Section({name: header.get(name) for name in _V1_RUN_KEYS}, dict(arrays))
        sections = {"cascade": read_v1_cascade_section(header, arrays), "run": run}
    else:
        sections = parse_sections(header, arrays, known_names=("cascade", "run"))
    run = sections.get("run", Section())
    settings = run.values.get("settings")
    if not isinstance(settings, dict):  # The checkpoint reader reports the error.
        return sections
    changes: dict[str, Any] = {"settings": _LEGACY_SETTING_VALUES | settings}
    if settings.get("fit_to_data") is None:  # Missing in 0.1.0 runs, and None if 0.2.0 resumed one.
        changes["settings"]["fit_to_data"] = False
        changes["defaults"] = _V1_DEFAULTS
    return sections | {"run": replace(run, values=run.values | changes)}


def has_changed_defaults(version: int, settings: Mapping[str, Any], from_crops: bool) -> bool:
    """Return whether the current defaults differ from those with which a training run started.

    Since version 3, channel models get a refiner if trained on crops, and more augmentations and rotations if fitted to
    objects.

    Parameters
    ----------
    version : int
        Format version in which the run started.
    settings : mapping
        The run's settings, by stored key.
    from_crops : bool
        Whether the positives are crops instead of labeled images.
    """
    if version > 2 or settings["features"] != "channels":
        return False
    return from_crops or bool(settings["fit_to_data"] and settings["window"] == "object")


def has_changed_input_parsing(version: int, label_sets: Sequence[LabelSet], image_paths: Sequence[Path]) -> bool:
    """Return whether an earlier release may have read other samples from the same inputs, changing the data digest.

    Parameters
    ----------
    version : int
        Format version in which the run started.
    label_sets : sequence of LabelSet
        The run's labels.
    image_paths : sequence of Path
        The run's image and video files.
    """
    if version > 2:
        return False
    if any(map(_has_parsing_changed_since_v2, label_sets)) or any(
        is_video(path) or _is_cmyk(path) for path in image_paths
    ):
        return True
    return version == 1 and (
        any(map(_has_parsing_changed_since_v1, label_sets)) or any(map(is_transparent, image_paths))
    )


def _has_parsing_changed_since_v1(labels: LabelSet) -> bool:
    return bool(labels.unlabeled_frame_count) or any(
        files.label_format in ("voc", "mot", "yolo") or files.split for files in labels.file_groups
    )


def _has_parsing_changed_since_v2(labels: LabelSet) -> bool:
    label_formats = {files.label_format for files in labels.file_groups}
    has_new_split = any(files.label_format == "yolo" and files.split for files in labels.file_groups)
    has_new_fields = any(map(_has_v3_fields, labels.file_groups))
    return bool(
        labels.skipped_counts[DUPLICATE_REASON]
        or labels.note_counts
        or "cvat" in label_formats
        or has_new_split
        or has_new_fields
    )


def _has_v3_fields(files: LabelFiles) -> bool:
    """Return whether `files` contain label fields that are read only since version 3."""
    pattern = _V3_FIELD_PATTERNS.get(files.label_format)
    return bool(pattern and any(re.search(pattern, read_text(path), re.IGNORECASE) for path in files.paths))


def _is_cmyk(path: Path) -> bool:
    with suppress(DataError), open_image(path) as image:
        return image.mode == "CMYK"
    return False
