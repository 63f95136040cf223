"""Detect and reject unsupported label formats, so that their images are not mistaken for cropped positive samples."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from lcdetect.core.errors import DataError
from lcdetect.core.files import list_files
from lcdetect.io.labels.formats import SUPPORTED_FORMAT_NAMES, detect_label_format

_TEXT_SUFFIXES = {".txt", ".csv", ".tsv", ".dat", ".lst", ".idl"}
_STRUCTURED_SUFFIXES = {".json", ".xml", ".jsonl", ".ndjson", ".odgt", ".manifest"}
_BINARY_FORMATS = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet; save it as CSV"),
    **dict.fromkeys((".mat", ".parquet", ".tfrecord"), "a binary table; export it as CSV or COCO"),
}
_SIGNATURES = [  # identifying keywords, and the format's description
    (("region_shape_attributes",), "VIA's CSV; export the project as COCO"),
    (('"shape_attributes"',), "VIA's (VGG) JSON; export the project as COCO"),
    (('"original_width"',), "Label Studio's native format; export the project as COCO, YOLO or Pascal VOC"),
    (('"coordinates"', '"annotations"', '"image"'), "CreateML's JSON; export the set as COCO"),
    (('"classTitle"',), "Supervisely's JSON; export the project as COCO"),
    (('"gtboxes"',), "CrowdHuman's ODGT; convert it to COCO"),
]
_NO_HEADER_CAUSE = "a table with no header that names its columns, such as image,x,y,w,h"
_MAX_SEARCH_BYTES = 4 << 20
_WORD = re.compile(r"""[^\s/\\,;:"'<>|=]+""")
_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?![\w.])")
_MIN_NUMBERS_WITH_STEM = 4  # per line, not counting a numeric stem
_MIN_NUMBERS_WITH_NAME = 2  # per line with coordinates; a plain image list has none


def _read_prefix(path: Path) -> str:
    """Return the first 4 MB of `path` as text, without NUL bytes so that UTF-16 is searchable too."""
    with path.open("rb") as file:
        return os.fsdecode(file.read(_MAX_SEARCH_BYTES).replace(b"\0", b""))


def is_binary_table(path: Path) -> bool:
    """Return whether the suffix of `path` is that of a spreadsheet or another binary table."""
    return path.suffix.lower() in _BINARY_FORMATS


def detect_unsupported_format(path: Path) -> str | None:
    """Return the name of the known but unsupported format of `path`, with conversion advice, or None."""
    if is_binary_table(path):
        return _BINARY_FORMATS[path.suffix.lower()]
    text = _read_prefix(path).replace('""', '"')
    return next((cause for keywords, cause in _SIGNATURES if all(keyword in text for keyword in keywords)), None)


def reject_unsupported_labels(
    image_directory: Path, label_directories: Iterable[Path], image_paths: Sequence[Path]
) -> None:
    """Raise DataError if a file appears to label the images, but is not in a supported format.

    Parameters
    ----------
    image_directory : Path
        The directory of the images, for the error message.
    label_directories : iterable of Path
        The directories to search.
    image_paths : sequence of Path
        The images.
    """
    stems = {image_path.stem for image_path in image_paths}
    name_tokens = {word for image_path in image_paths for word in _WORD.findall(image_path.name)[-1:]}
    for label_directory in label_directories:
        for file in list_files(label_directory, {*_TEXT_SUFFIXES, *_STRUCTURED_SUFFIXES, *_BINARY_FORMATS}):
            refers_to_images = (
                is_binary_table(file) or file.stem in stems or _has_labels_for_images(file, name_tokens, stems)
            )
            if file.stat().st_size and refers_to_images and (is_binary_table(file) or not _is_prediction_file(file)):
                cause = (
                    _NO_HEADER_CAUSE
                    if file.suffix.lower() in (".csv", ".tsv")
                    else f"not in {SUPPORTED_FORMAT_NAMES} format"
                )
                raise DataError(
                    f"{file}:1: looks like labels for the images in {image_directory}, but is "
                    f"{detect_unsupported_format(file) or cause}. "
                    "If the images are crops, move the file out of the directory"
                )


def _has_labels_for_images(file: Path, names: set[str], stems: set[str]) -> bool:
    """Return whether `file` refers to the images with the file `names` and `stems`.

    JSON or XML must contain a name. Plain text must have a line with a name and two numbers, or a stem and four.
    """
    text = _read_prefix(file)
    if file.suffix.lower() in _STRUCTURED_SUFFIXES:
        return not names.isdisjoint(_WORD.findall(text))
    for line in text.splitlines():
        words, number_count = _WORD.findall(line), len(_NUMBER.findall(line))
        has_box = any(number_count - stem.isdigit() >= _MIN_NUMBERS_WITH_STEM for stem in stems.intersection(words))
        if has_box or (number_count >= _MIN_NUMBERS_WITH_NAME and names.intersection(words)):
            return True
    return False


def _is_prediction_file(file: Path) -> bool:
    """Return whether `file`, which `LabelFinder` did not select, is CSV or COCO results and so holds predictions.

    DataError is raised if `file` cannot be read.
    """
    return detect_label_format(file) in ("csv", "coco-results")
