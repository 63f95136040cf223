"""Recognize the auxiliary files that `blur` of version 0.3.0 wrote inside its output directory."""

import re
from pathlib import Path

from lcdetect.core.manifest import MANIFEST_DIRECTORY
from lcdetect.core.outputs import read_first_bytes

_MANIFEST_RECORD_PATTERN = re.compile(rb"(\d+ [0-9a-f]{64} [^\r\n]+\r?\n)*")
_VIDEO_SEGMENT_PATTERN = re.compile(r"\..+\.parts/\d+\.(mp4|avi)", re.DOTALL)


def is_legacy_auxiliary_file(path: Path) -> bool:
    """Return whether the regular file `path` is a manifest record or a segment of an unfinished video."""
    if path.parent.name == MANIFEST_DIRECTORY:
        return bool(_MANIFEST_RECORD_PATTERN.fullmatch(read_first_bytes(path)))
    return bool(_VIDEO_SEGMENT_PATTERN.fullmatch(f"{path.parent.name}/{path.name}"))
