"""Registry of label formats, and format detection from file content."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.core.files import MAX_TEXT_BYTES, read_bytes, read_text
from lcdetect.io.images import IMAGE_SUFFIXES
from lcdetect.io.labels.coco import read_coco, read_coco_results
from lcdetect.io.labels.crowd_face import read_crowd_face
from lcdetect.io.labels.entries import ImageEntry, is_numeric, parse_number, read_text_lines, split_fields
from lcdetect.io.labels.info import read_info, split_info_line
from lcdetect.io.labels.labelme import read_labelme
from lcdetect.io.labels.mot import read_mot
from lcdetect.io.labels.table import find_header, read_table
from lcdetect.io.labels.voc import is_pascal_text, read_pascal_text
from lcdetect.io.labels.wider import is_count_line, read_wider
from lcdetect.io.labels.xml_formats import MAX_XML_BYTES, read_xml_labels
from lcdetect.io.labels.yolo import read_yolo

SUPPORTED_FORMAT_NAMES = "CSV, Pascal VOC, COCO, YOLO, MOT, CVML, WIDER, LabelMe, CVAT, dlib, Crowd Face or info.dat"
_MAX_SNIFF_BYTES = 1 << 16
_MAX_SNIFF_LINES = 12
_MAX_MOT_FIELDS = 10
_MAX_NORMALIZED_COORDINATE = 1.5  # A box may extend past the image border.


@dataclass(frozen=True)
class LabelFiles:
    """A group of label files in one format.

    Attributes
    ----------
    label_format : str
        A key of `LABEL_FORMATS`.
    paths : list of Path
        The label files.
    base_path : Path
        The file or directory from which the search for images starts.
    split : str or None
        The selected split.
    image_directory : Path or None
        The directory of the images, if known.
    config_path : Path or None
        YOLO's data.yaml or obj.data.
    is_subset : bool
        Whether the image directories may hold images that do not belong to this dataset.
    background_paths : sequence of Path
        Images of a YOLO image list that have no label file.
    """

    label_format: str
    paths: list[Path]
    base_path: Path
    split: str | None = None
    image_directory: Path | None = None
    config_path: Path | None = None
    is_subset: bool = False
    background_paths: Sequence[Path] = ()


ReadFunction = Callable[[LabelFiles, ErrorCollector], list[ImageEntry]]


def _create_group_reader(read_file: Callable[[Path, ErrorCollector], list[ImageEntry] | None]) -> ReadFunction:
    """Wrap `read_file`, which returns None for another format, to read each file of a `LabelFiles`."""

    def read(files: LabelFiles, problems: ErrorCollector) -> list[ImageEntry]:
        entries: list[ImageEntry] = []
        for path in files.paths:
            with problems.catch_errors():
                if (file_entries := read_file(path, problems)) is None:
                    raise DataError(f"{path}:1: not labels in {SUPPORTED_FORMAT_NAMES} format")
                entries += file_entries
        return entries

    return read


class LabelFormat(NamedTuple):
    """The reader and properties of a label format.

    Attributes
    ----------
    display_name : str
        The name in messages.
    read : callable
        Reads a `LabelFiles` into entries.
    has_file_per_image : bool
        Whether each image has a separate label file.
    covers_every_frame : bool
        Whether a frame without a row has no objects, rather than being unlabeled.
    """

    display_name: str
    read: ReadFunction
    has_file_per_image: bool = False
    covers_every_frame: bool = False


LABEL_FORMATS = {
    "csv": LabelFormat("CSV", _create_group_reader(read_table)),
    "coco": LabelFormat("COCO", _create_group_reader(read_coco)),
    "coco-results": LabelFormat("COCO results", _create_group_reader(read_coco_results)),
    "voc": LabelFormat("Pascal VOC", _create_group_reader(read_xml_labels), has_file_per_image=True),
    "pascal-text": LabelFormat("PASCAL 1.00 text", _create_group_reader(read_pascal_text), has_file_per_image=True),
    "cvml": LabelFormat("CVML", _create_group_reader(read_xml_labels)),
    "cvat": LabelFormat("CVAT", _create_group_reader(read_xml_labels), covers_every_frame=True),
    "dlib": LabelFormat("dlib", _create_group_reader(read_xml_labels)),
    "labelme": LabelFormat("LabelMe", _create_group_reader(read_labelme), has_file_per_image=True),
    "yolo": LabelFormat("YOLO", lambda files, problems: read_yolo(files.paths, problems, files.config_path), True),
    "crowd-face": LabelFormat("Crowd Face", _create_group_reader(read_crowd_face), has_file_per_image=True),
    "mot": LabelFormat("MOT", _create_group_reader(read_mot), covers_every_frame=True),
    "info": LabelFormat("info.dat", _create_group_reader(read_info)),
    "wider": LabelFormat("WIDER", _create_group_reader(read_wider)),
    "wider-predictions": LabelFormat("WIDER results", _create_group_reader(read_wider), has_file_per_image=True),
}


def detect_label_format(path: Path) -> str | None:
    """Return the `LABEL_FORMATS` key for the file at `path`, "empty" if it is blank, or None if unrecognized."""
    if path.suffix.lower() == ".txt" and is_pascal_text(read_bytes(path, MAX_TEXT_BYTES)[:_MAX_SNIFF_BYTES]):
        return "pascal-text"
    text = (
        read_text(path)
        if path.suffix.lower() != ".xml"
        else read_bytes(path, MAX_XML_BYTES)[:_MAX_SNIFF_BYTES].decode("latin-1")
    )
    prefix = text[:_MAX_SNIFF_BYTES].replace("\0", "").lstrip("\xef\xbb\xbf\xff\xfe \t\r\n").lower()
    if prefix.startswith("<"):
        if "<frame " in prefix and "<dataset" in prefix:
            return "cvml"
        if "<dataset" in prefix and "<images" in prefix:
            return "dlib"
        if "<annotations" in prefix and "<bndbox" not in prefix:
            return "cvat"
        return "voc" if "<annotation" in prefix else None
    if prefix.startswith("["):
        return "coco-results" if '"image_id"' in prefix or prefix[1:].strip() == "]" else None
    if prefix.startswith("{"):
        if '"shapes"' in text and '"imagePath"' in text:
            return "labelme"
        return "coco" if '"images"' in text and ('"file_name"' in text or '"coco_url"' in text) else None
    if path.suffix.lower() == ".json" and prefix:
        return None
    if (header := find_header(text)) and {"image", "frame"} & set(header.columns):
        return "csv"
    return _detect_text_format([line for _, line in islice(read_text_lines(path), _MAX_SNIFF_LINES)], path)


def _detect_text_format(lines: list[str], path: Path) -> str | None:
    """Return the `LABEL_FORMATS` key of a line-based format from the first `lines` of `path`, "empty" or None."""
    for index, line in enumerate(lines):
        next_line = lines[index + 1] if index + 1 < len(lines) else ""
        fields = split_fields(line)
        if is_count_line(next_line) and not (is_numeric(line) and len(fields) >= 4):
            first_box_lines = lines[index + 2 : index + 3]
            if first_box_lines and not is_numeric(first_box_lines[0]) and next_line != "0":
                continue
            has_score = len(split_fields(first_box_lines[0])) == 5 if first_box_lines else Path(line).stem == path.stem
            return "wider-predictions" if has_score else "wider"
        if is_numeric(line) and len(fields) >= 4:
            return _detect_numeric_format(fields)
        if (info_fields := split_info_line(line)) and Path(info_fields[0]).suffix.lower() in IMAGE_SUFFIXES:
            return "info"
    return None if lines else "empty"


def _detect_numeric_format(fields: list[str]) -> str:
    """Return "crowd-face", "yolo" or "mot", by the number and magnitude of the `fields` of one row."""
    if len(fields) == 4:
        return "crowd-face"
    with suppress(DataError):
        if all(abs(parse_number(field)) <= _MAX_NORMALIZED_COORDINATE for field in fields[1:5]):
            return "yolo"
    return "yolo" if len(fields) == 5 or len(fields) > _MAX_MOT_FIELDS else "mot"
