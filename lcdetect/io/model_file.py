"""Parse lcdetect model files of any released format version. docs/models.md describes the format."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from lcdetect import __version__
from lcdetect.core.archive import read_archive
from lcdetect.core.errors import DataError
from lcdetect.core.sections import FORMAT_VERSION, Section, parse_header, parse_sections
from lcdetect.io.migrations.models import migrate_model
from lcdetect.model.cascade import Cascade
from lcdetect.model.model import KNOWN_SECTIONS, MODEL_FORMAT, Model

MAX_UNPACKED_BYTES = 256 << 20


def parse_model(content: bytes) -> Model:
    """Parse `content`, the bytes of a model file. Raise DataError if it is invalid."""
    header, arrays = read_archive(content, MAX_UNPACKED_BYTES)
    return _build_model(parse_header(header, MODEL_FORMAT), arrays)


def build_model_from_header(cascade: Cascade, header: bytes) -> Model:
    """Build a model from the `cascade` of an exported XML file and the model `header` (JSON) embedded in it."""
    return _build_model(parse_header(header, MODEL_FORMAT), {}, cascade)


def _build_model(header: dict[str, Any], arrays: Mapping[str, np.ndarray], cascade: Cascade | None = None) -> Model:
    """Build a model from `header` and `arrays`, migrating older versions. `cascade` overrides the stored cascade."""
    is_current = header["version"] == FORMAT_VERSION
    sections = parse_sections(header, arrays, KNOWN_SECTIONS) if is_current else migrate_model(header, arrays)
    if cascade is not None:
        cascade_section, header_section = cascade.to_section(), sections.get("cascade", Section())
        sections["cascade"] = Section({**header_section.values, **cascade_section.values}, cascade_section.arrays)
    try:
        return Model.from_sections(sections)
    except DataError as error:
        release = header.get("release", __version__)
        if release == __version__:
            raise
        raise DataError(f"{error} (lcdetect {release:.40} wrote it, and this is {__version__})") from error


def compute_model_fingerprint(model: Model) -> str:
    """Return the SHA-256 hex digest of the required sections of `model`, which determine its detections."""
    digest = hashlib.sha256()
    for name, section in model.to_sections().items():
        if section.required:
            digest.update(json.dumps([name, section.values]).encode())
            for array in section.arrays.values():
                digest.update(array.tobytes())
    return digest.hexdigest()
