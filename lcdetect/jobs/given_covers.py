"""A table of covers that the user gives, matched to a job's inputs. A row that fits none would be a leak."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from lcdetect.core.errors import DataError, ErrorCollector, require
from lcdetect.core.files import PathLike, get_file_identity, read_text
from lcdetect.io.labels.entries import Annotation, ImageEntry, reject_normalized_boxes
from lcdetect.io.labels.predictions import read_predictions
from lcdetect.io.labels.table import find_header, read_table
from lcdetect.jobs.cover_validation import NO_ID, CoverRow, check_frame_bounds, check_id_reuse
from lcdetect.jobs.sources import Pictures, Source, files_of

_MOST_ID = 2**53
_Place = tuple[int, int]  # a source's number, and a step or a file's place in it


@dataclass(frozen=True, eq=False)
class Paths:
    """One source's rows by rising step, and the gaps between those of one id."""

    steps: np.ndarray
    ids: np.ndarray
    boxes: np.ndarray
    gaps: np.ndarray  # (N, 2): the rows before and after each
    gap_steps: np.ndarray  # (2, N): their steps

    @classmethod
    def of(cls, rows: Sequence[Sequence[float]]) -> "Paths":
        """From rows of step, id, x, y, w and h."""
        table = np.reshape(rows, (-1, 6))
        table = table[table[:, 0].argsort(kind="stable")]
        steps, ids = table[:, :2].T.astype(np.int64)
        by_id = ids.argsort(kind="stable")
        pairs = np.column_stack([by_id[:-1], by_id[1:]])
        gaps = pairs[(ids[pairs] != NO_ID).all(axis=1) & (np.diff(ids[pairs]) == 0)[:, 0]]
        gaps = gaps[np.diff(steps[gaps])[:, 0] > 1]
        return cls(steps, ids, table[:, 2:], gaps, steps[gaps].T.copy())

    def at(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The boxes and their ids. Between two rows of an id, its box moves in a straight line."""
        rows = slice(*self.steps.searchsorted([step, step + 1]))
        before, after = self.gaps[(self.gap_steps[0] < step) & (step < self.gap_steps[1])].T
        shares = (step - self.steps[before]) / (self.steps[after] - self.steps[before])
        moving = self.boxes[before] + shares[:, None] * (self.boxes[after] - self.boxes[before])
        return np.vstack([self.boxes[rows], moving]), np.concatenate([self.ids[rows], self.ids[before]])


def read_covers(path: PathLike, sources: Sequence[Source]) -> dict[Source, Paths]:
    """Read a `--covers` table, and assign its rows to the sources.

    Parameters
    ----------
    path : path-like
        A CSV, MOT or COCO results file, with boxes in pixels.
    sources : sequence of Source
        The job's image directories and video files.

    Returns
    -------
    dict
        The rows of each source.

    Raises
    ------
    DataError
        With the line number of each row that is malformed or would cover nothing.
    """
    problems = ErrorCollector()
    inputs = _Inputs(sources)
    rows_by_source: list[list[CoverRow]] = [[] for _ in sources]
    for entry in _entries(Path(path), problems):
        with problems.catch_errors(entry.origin):
            source_index, step = inputs.step_of(entry)
            for mark in entry.annotations:
                with problems.catch_errors(mark.origin):
                    rows_by_source[source_index].append(CoverRow(step, _id_of(mark), _box_of(mark), mark.origin))
    for rows in rows_by_source:
        check_id_reuse(rows, problems)
    problems.raise_if_errors()  # before the slower check, which decodes video
    for source, rows in zip(sources, rows_by_source, strict=True):
        check_frame_bounds(source, rows, problems)
    problems.raise_if_errors()
    return {
        source: Paths.of([(row.step, row.id, *row.box) for row in rows])
        for source, rows in zip(sources, rows_by_source, strict=True)
    }


def _entries(path: Path, problems: ErrorCollector) -> list[ImageEntry]:
    text = read_text(path)
    require(text.strip(), f"{path}: is empty; a table of covers begins with the header image,frame,id,x,y,w,h")
    if find_header(text) or text.lstrip()[0].isalpha():
        entries = read_table(path, problems, requires_box=True)
    else:
        entries = [own.entry for own in read_predictions(path, require_unit_scores=False)[1]]
    reject_normalized_boxes(entries)
    return [entry for entry in entries if entry.annotations]


def _id_of(mark: Annotation) -> float:
    number = float(mark.attributes.get("id", NO_ID))
    require(number.is_integer() and number < _MOST_ID, f"the id {number:g} is not a whole number of up to 15 digits")
    return max(number, NO_ID)


def _box_of(mark: Annotation) -> Sequence[float]:
    require("point" not in mark.attributes, "a cover must be a box, with w and h")
    require(min(mark.box[2:]) > 0, "the cover has no width or no height")
    return mark.box


class _Inputs:
    """A row names its file by a path, or by the end of one if the file was elsewhere when the table was made."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._by_identity: dict[object, list[_Place]] = defaultdict(list)
        self._by_ending: dict[tuple[str, ...], list[_Place]] = defaultdict(list)
        for number, source in enumerate(sources):
            for place, file in enumerate(files_of(source)):
                if file.exists():
                    self._by_identity[get_file_identity(file)].append((number, place))
                for ending in _endings(os.path.abspath(file)):
                    self._by_ending[ending].append((number, place))

    def step_of(self, entry: ImageEntry) -> _Place:
        if not entry.image_names:
            require(len(self._sources) == 1, "the row names no image, and there are several videos or folders")
            if entry.frame_index is None:
                raise DataError("the row has no file_name; an image_id alone does not identify an input")
            return 0, entry.frame_index
        found = self._called(entry.image_names[0])
        if isinstance(self._sources[found[0]], Pictures):
            return found
        if entry.frame_index is None:
            raise DataError(f"{entry.image_names[0]} is a video, and the row gives no frame")
        return found[0], entry.frame_index

    def _called(self, name: str) -> _Place:
        places = next((self._by_ending[ending] for ending in _endings(name) if ending in self._by_ending), [])
        if os.path.isfile(name):
            same = self._by_identity.get(get_file_identity(name), [])
            require(same, f"{name} is not among the inputs; delete its rows, or correct the name")
            places = places if len(same) > 1 else same  # Several inputs may be links to one file.
        require(places, f"{name} is not among the inputs; give the name of one, or for a single video none")
        require(len(places) == 1, f"{name} may be any of {len(places)} inputs; give its folder too")
        return places[0]


def _endings(path: str) -> list[tuple[str, ...]]:
    """The longest first. Either slash parts them."""
    parts = PureWindowsPath(path).parts
    return [parts[first:] for first in range(len(parts))]
