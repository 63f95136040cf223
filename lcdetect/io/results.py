"""Format detections and tracks as CSV, JSON Lines, COCO or MOT text, one frame at a time for streaming."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from lcdetect.core.errors import UsageError
from lcdetect.io.labels.formula_escaping import escape_formulas

_DETECTION_COLUMNS = ("image", "frame", "x", "y", "w", "h", "score")
TRACK_COLUMNS = ("image", "frame", "time", "id", "x", "y", "w", "h", "score")
_MOT_UNKNOWN = -1
_MOT_ORIGIN = np.array([1, 1, 0, 0])  # MOT pixel coordinates are one-based.


@dataclass(frozen=True, eq=False)
class FrameResult:
    """The detections or tracks of one image or video frame.

    Attributes
    ----------
    name : str
        Name of the image or video.
    frame_index : int
        Zero-based index of the frame.
    boxes : ndarray of shape (detections, 4)
        (x, y, width, height) in pixels.
    scores : ndarray of shape (detections,)
    image_id : int or str
        COCO image ID.
    category_ids : mapping of str to int
        COCO category ID by class name. A single-class model uses the empty name.
    time : float or None
        Timestamp of the frame in seconds.
    ids : ndarray of shape (detections,) or None
        Track IDs.
    classes : ndarray of shape (detections,) or None
        Class names.
    """

    name: str
    frame_index: int
    boxes: np.ndarray
    scores: np.ndarray
    image_id: int | str = 0
    category_ids: Mapping[str, int] = field(default_factory=dict)
    time: float | None = None
    ids: np.ndarray | None = None
    classes: np.ndarray | None = None

    @property
    def class_names(self) -> list[str]:
        """The class name of each detection; empty strings if `classes` is None."""
        return [""] * len(self.scores) if self.classes is None else self.classes.tolist()

    def to_track_rows(self) -> list[tuple[object, ...]]:
        """Return one row of `TRACK_COLUMNS` per detection. The ID is -1 if `ids` is None."""
        ids = [_MOT_UNKNOWN] * len(self.scores) if self.ids is None else self.ids.tolist()
        rows = zip(ids, self.round_detections(), strict=True)
        return [
            (self.name, self.frame_index, round_time(self.time), track_id, *box, score)
            for track_id, (box, score) in rows
        ]

    def round_detections(self) -> list[tuple[list[float], float]]:
        """Return ([x, y, w, h], score) pairs, with boxes rounded to 2 decimals and scores to 7 significant digits."""
        boxes = self.boxes.round(2) + 0.0  # Adding zero turns -0.0 into 0.0.
        return [(box, float(f"{score:.7g}")) for box, score in zip(boxes.tolist(), self.scores.tolist(), strict=True)]


@dataclass(frozen=True)
class ResultFormat:
    """A text format for results.

    Attributes
    ----------
    name : str
        Value of the --format option.
    format_rows : callable
        Returns the text for one `FrameResult`.
    header, footer : str
        Text before the first row and after the last.
    separator : str
        Prefix of every row, which the writer must remove from the first row of a file.
    """

    name: str
    format_rows: Callable[[FrameResult], str]
    header: str = ""
    footer: str = ""
    separator: str = ""


def escape_formula(text: str) -> str:
    """Escape `text` so that a spreadsheet does not evaluate it as a formula."""
    return escape_formulas(text)


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Format `rows` as CSV with LF line endings.

    The writer is configured with CRLF, since it quotes only the newline characters of its own line terminator.
    """
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(rows)
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def encode_text(text: str) -> bytes:
    """Encode `text` as UTF-8, preserving the original bytes of non-UTF-8 file names."""
    return text.encode("utf-8", "surrogateescape")


def round_time(seconds: float | None) -> float | None:
    """Round `seconds` to millisecond precision, without negative zero."""
    return None if seconds is None else round(seconds, 3) + 0.0


def _iter_records(frame: FrameResult, with_time: bool) -> Iterator[dict[str, Any]]:
    """Yield a dict of `_DETECTION_COLUMNS` per detection, plus "time" if `with_time` and "class" if `frame` has any."""
    for (box, score), name in zip(frame.round_detections(), frame.class_names, strict=True):
        record = dict(zip(_DETECTION_COLUMNS, (frame.name, frame.frame_index, *box, score), strict=True))
        yield (
            record
            | ({"time": round_time(frame.time)} if with_time else {})
            | ({} if frame.classes is None else {"class": name})
        )


def _format_csv_detections(frame: FrameResult, with_time: bool = False) -> str:
    """Format `frame` as one CSV row per detection, without a header and with spreadsheet formulas escaped."""
    rows = (record.values() for record in _iter_records(frame, with_time))
    return format_csv([escape_formula(value) if isinstance(value, str) else value for value in row] for row in rows)


def _format_mot_rows(frame: FrameResult) -> str:
    """Format `frame` as MOTChallenge rows, with one-based frame numbers and pixel coordinates."""
    world_coordinates = [_MOT_UNKNOWN] * 3
    one_based_rows = replace(frame, boxes=frame.boxes + _MOT_ORIGIN).to_track_rows()
    return format_csv((frame.frame_index + 1, *values, *world_coordinates) for _, _, _, *values in one_based_rows)


def _format_csv_tracks(frame: FrameResult) -> str:
    """Format `frame` as CSV rows of `TRACK_COLUMNS`, without a header and with spreadsheet formulas escaped."""
    return format_csv((escape_formula(frame.name), *values) for _, *values in frame.to_track_rows())


def _format_jsonl_tracks(frame: FrameResult) -> str:
    return "".join(json.dumps(dict(zip(TRACK_COLUMNS, row, strict=True))) + "\n" for row in frame.to_track_rows())


def _format_jsonl_detections(frame: FrameResult, with_time: bool = False) -> str:
    return "".join(json.dumps(record) + "\n" for record in _iter_records(frame, with_time))


def _format_coco_detections(frame: FrameResult) -> str:
    """Format `frame` as elements of a COCO results array, each preceded by a comma and a newline."""
    rows = []
    for (box, score), name in zip(frame.round_detections(), frame.class_names, strict=True):
        record: dict[str, Any] = {
            "image_id": frame.image_id,
            "category_id": frame.category_ids[name],
            "file_name": frame.name,
        }
        record |= {"frame": frame.frame_index} | ({"class": name} if name else {}) | {"bbox": box, "score": score}
        rows.append(",\n" + json.dumps(record))
    return "".join(rows)


CSV = ResultFormat("csv", _format_csv_detections, header=",".join(_DETECTION_COLUMNS) + "\n")
JSON_LINES = ResultFormat("jsonl", _format_jsonl_detections)
COCO = ResultFormat("coco", _format_coco_detections, header="[", footer="\n]\n", separator=",")
MOT = ResultFormat("mot", _format_mot_rows)
_FORMATS_WITH_TIME = {
    CSV: ResultFormat(
        "csv", partial(_format_csv_detections, with_time=True), header=",".join(_DETECTION_COLUMNS) + ",time\n"
    ),
    JSON_LINES: ResultFormat("jsonl", partial(_format_jsonl_detections, with_time=True)),
}
_TRACK_FORMATS = {
    CSV: ResultFormat("csv", _format_csv_tracks, header=",".join(TRACK_COLUMNS) + "\n"),
    JSON_LINES: ResultFormat("jsonl", _format_jsonl_tracks),
    MOT: MOT,
}
_FORMATS_BY_NAME = {result_format.name: result_format for result_format in (CSV, JSON_LINES, COCO, MOT)}
_FORMATS_BY_SUFFIX = {".jsonl": JSON_LINES, ".ndjson": JSON_LINES, ".json": COCO}


def get_result_format(name: str | None, path: Path | None, with_time: bool = False) -> ResultFormat:
    """Select the format for detections.

    Parameters
    ----------
    name : {"csv", "jsonl", "coco", "mot"} or None
    path : Path or None
        Output file, whose suffix selects the format if `name` is None. The fallback is CSV.
    with_time : bool
        Whether to add a time column.

    Raises
    ------
    UsageError
        If `name` is unknown, or `with_time` is set and the format has no time field.
    """
    if name is not None and name not in _FORMATS_BY_NAME:
        raise UsageError(f"the format must be one of {', '.join(_FORMATS_BY_NAME)}, not {name!r}")
    result_format = _FORMATS_BY_NAME[name] if name else _FORMATS_BY_SUFFIX.get(path.suffix.lower() if path else "", CSV)
    if with_time and result_format not in _FORMATS_WITH_TIME:
        raise UsageError(f"--time needs CSV or JSON lines: {result_format.name} has no time field")
    return _FORMATS_WITH_TIME[result_format] if with_time else result_format


def add_class_column(base_format: ResultFormat) -> ResultFormat:
    """Return a copy of `base_format` whose CSV header, if any, ends in a class column. Raise UsageError for MOT."""
    if base_format is MOT:
        raise UsageError("MOT results have no class field, and the model has several classes")
    return replace(base_format, header=base_format.header.replace("\n", ",class\n"))


def get_track_format(name: str | None, path: Path | None) -> ResultFormat:
    """Select the format for tracks by `name` or `path`, as `get_result_format` does. Raise UsageError for COCO."""
    result_format = get_result_format(name, path)
    if result_format not in _TRACK_FORMATS:
        raise UsageError("COCO results have no field for track ids: write tracks as .csv, .jsonl or --format mot")
    return _TRACK_FORMATS[result_format]


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Format `rows` for a terminal, with the first column left-aligned and the others right-aligned."""
    first_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([first.ljust(first_width), *map(str.rjust, values, widths)]) for first, *values in rows)
    return "\n".join(line.rstrip() for line in lines)
