"""Migrate model files of format versions 1 and 2 to the current sections."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from lcdetect.core.sections import Section, parse_sections
from lcdetect.model.cascade import ARRAY_SCHEMA
from lcdetect.model.model import KNOWN_SECTIONS, MODEL_FORMAT, Model

_V1_SCANNING_KEYS = ("first_scale", "scale_step", "dense_from", "coarse_stages", "spare_stages", "voters")
_V2_KEYS_BY_SECTION = {"second_look": ("looks", "neighbour_weight"), "objects": ("classes", "overlap")}
_V1_CALIBRATION_KEYS = ("slope", "size_slope", "bias", "threshold")


def migrate_model(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Section]:
    """Convert the JSON `header` and the `arrays` of a version 1 or 2 model file to sections by name."""
    if header["version"] == 1:
        return _migrate_v1_model(header, arrays)
    sections = parse_sections(header, arrays, known_names=(*KNOWN_SECTIONS, "purpose"))
    sections.pop("purpose", None)  # Redundant with the setting that `is_density_estimator` reads.
    return sections


def is_density_estimator(model: Model) -> bool:
    """Return whether `model` is a density estimator of 0.1.0, which loads but whose windows are not detections."""
    return model.settings.get("task") == "density"


def read_v1_cascade_section(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Section:
    """Extract the cascade from the flat `header` and unprefixed `arrays` of a version 1 model or checkpoint."""
    return Section({"size": header.get("size")}, {name: arrays[name] for name in ARRAY_SCHEMA if name in arrays})


def _migrate_v1_model(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Section]:
    """Split the flat `header` and `arrays` of version 1 into sections."""

    def select_values(*names: str) -> dict[str, Any]:
        return {name: header.get(name) for name in names}

    sections = {
        "cascade": read_v1_cascade_section(header, arrays),
        "window": Section(select_values("face", "margin")),
        "scanning": Section(header.get("scanning")),  # type: ignore[arg-type]
        "calibration": Section(header.get("calibration")),  # type: ignore[arg-type]
        "training": Section(select_values("settings", "history"), required=False),
    }
    if "prototypes" in arrays:
        sections["prototypes"] = Section(arrays={"pictures": arrays["prototypes"]}, required=False)
    return sections


def compute_legacy_fingerprint(model: Model) -> str:
    """Return the SHA-256 hex digest by which the progress files of 0.1.0 and 0.2.0 identify `model`."""
    stored_scanning = model.scanning.to_dict()
    scanning = {name: stored_scanning[name] for name in _V1_SCANNING_KEYS}
    header = {
        "format": MODEL_FORMAT,
        "version": 1,
        "size": model.cascade.size,
        "face": model.face,
        "margin": model.margin,
        "scanning": scanning if model.scanning.use_fine_scan else scanning | {"refines": False},
        "calibration": {name: getattr(model.calibration, name) for name in _V1_CALIBRATION_KEYS},
        "settings": model.settings,
        "history": model.history,
    }
    digest = hashlib.sha256(json.dumps(header, default=float).encode())
    arrays = list(model.cascade.to_arrays().values())
    for name, section in model.to_sections().items():
        if name in _V2_KEYS_BY_SECTION:
            values = {key: value for key, value in section.values.items() if key in _V2_KEYS_BY_SECTION[name]}
            digest.update(json.dumps([name, values]).encode())
            arrays += section.arrays.values()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()
