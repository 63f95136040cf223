"""Files made of named sections: the layout of models and checkpoints. See docs/models.md."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from lcdetect import __version__
from lcdetect.core.archive import read_header_prefix, write_archive
from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike
from lcdetect.core.outputs import Output, OutputType
from lcdetect.core.validation import RecordT, validate_record

FORMAT_VERSION = 3
MAX_HEADER_BYTES = 4 << 20


@dataclass(frozen=True, eq=False)
class Section:
    """One named component of a model or checkpoint file.

    Attributes
    ----------
    values : dict
        JSON values, stored in the header.
    arrays : dict of str to ndarray
        Arrays, stored as SECTION/NAME.npy.
    required : bool
        Whether a reader that skipped the section would get wrong results.
    """

    values: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    required: bool = True

    def to_record(self, record_type: type[RecordT]) -> RecordT:
        """Return `values` as a `record_type`, or raise a DataError that names the first invalid field."""
        return validate_record(self.values, record_type)

    def get_array(self, name: str, dtype: type) -> np.ndarray:
        """Return the array `name`. Raise DataError if it is missing or its dtype is not `dtype`."""
        if name not in self.arrays or self.arrays[name].dtype != dtype:
            raise DataError(f"array {name} is missing, or its dtype is not {np.dtype(dtype)}")
        return self.arrays[name]


class _SectionEntry(msgspec.Struct):
    """A `Section` without its arrays, as the JSON header stores it."""

    required: bool
    values: dict[str, Any]


class _Header(msgspec.Struct):
    """The schema of the JSON header. `release` is the lcdetect version that wrote the file."""

    release: str
    sections: dict[str, _SectionEntry]


def format_header(format_name: str, sections: Mapping[str, Section]) -> str:
    """Return the JSON header of a file of format `format_name` that contains `sections`."""
    entries = {name: {"required": section.required, "values": section.values} for name, section in sections.items()}
    return json.dumps({"format": format_name, "version": FORMAT_VERSION, "release": __version__, "sections": entries})


def create_sections_output(path: PathLike, format_name: str, overwrite: bool = False) -> Output:
    """Return an `Output` for `path` that recognizes existing files by the `format_name` in their header."""
    signature = f'"format": "{format_name}"'.encode()
    return Output(path, OutputType(f"an {format_name}", lambda file: signature in read_header_prefix(file)), overwrite)


def write_sections(path: PathLike, format_name: str, sections: Mapping[str, Section], overwrite: bool = False) -> None:
    """Write `sections` to `path` atomically, as an archive of format `format_name`."""
    arrays = {f"{name}/{key}": array for name, section in sections.items() for key, array in section.arrays.items()}
    write_archive(create_sections_output(path, format_name, overwrite), format_header(format_name, sections), arrays)


def parse_header(text: bytes, format_name: str) -> dict[str, Any]:
    """Parse the JSON `text`. Raise DataError unless its format is `format_name`, version 1 to `FORMAT_VERSION`."""
    try:
        header = json.loads(text) if len(text) <= MAX_HEADER_BYTES else None
    except (ValueError, RecursionError) as error:
        raise DataError(f"its header is damaged: {error}") from error
    if not isinstance(header, dict) or header.get("format") != format_name:
        raise DataError(f"not an {format_name}")
    if header.get("version") not in range(1, FORMAT_VERSION + 1):
        raise DataError(f"its format version is {header.get('version')!r:.20}; {format_upgrade_hint(header)}")
    return header


def format_upgrade_hint(header: Mapping[str, Any]) -> str:
    """Return a message that names the release in `header` and asks the user to upgrade."""
    return f"lcdetect {header.get('release', 'of a later release')!s:.40} wrote it, and this is {__version__}: upgrade"


def parse_sections(
    header: dict[str, Any], arrays: Mapping[str, np.ndarray], known_names: Collection[str]
) -> dict[str, Section]:
    """Assemble the sections of a file.

    Parameters
    ----------
    header : dict
        The result of `parse_header`.
    arrays : mapping of str to ndarray
        The archive's arrays, keyed by SECTION/NAME.
    known_names : collection of str
        The sections that the caller supports.

    Returns
    -------
    dict of str to Section
        All sections by name, including unknown optional ones.

    Raises
    ------
    DataError
        If the header is invalid, or a required section is not in `known_names`.
    """
    try:
        entries = msgspec.convert(header, _Header).sections
    except msgspec.ValidationError as error:
        raise DataError(f"its header is damaged: {error}") from error
    sections = {}
    for name, entry in entries.items():
        if entry.required and name not in known_names:
            raise DataError(f"it needs the section {name!r:.60}; {format_upgrade_hint(header)}")
        prefix = f"{name}/"
        section_arrays = {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
        sections[name] = Section(entry.values, section_arrays, entry.required)
    return sections
