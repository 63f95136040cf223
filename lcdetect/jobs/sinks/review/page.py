"""The review as one HTML file, or its worst doubts as a picture."""

import base64
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from pathlib import Path
from urllib.parse import quote

import cv2
import jinja2
import numpy as np

from lcdetect import __version__
from lcdetect.core.formatting import format_count
from lcdetect.io.drawing import create_contact_sheet, draw_caption
from lcdetect.io.images import encode_image
from lcdetect.jobs.sinks.review.entries import Entry, Moment
from lcdetect.jobs.sinks.review.thumbnails import TILE

PAGE_SUFFIXES = (".html", ".htm")
_MOST_PICTURES = 2000  # of doubts, and of ids; the rest are listed without one
_LEAD_SECONDS = 1.0  # A link starts the video so much earlier.
_SHEET_COLUMNS, _SHEET_ROWS = 6, 8


@dataclass(frozen=True)
class Page:
    path: Path
    out: Path
    copies: Mapping[Path, Path]  # by input
    covers: str  # the table to edit
    kept: Collection[int]
    has_detected: bool

    def content(self, entries: Sequence[Entry], tally: str, failures: Sequence[str]) -> bytes:
        doubts = sorted((own for own in entries if own.reason), key=lambda own: -own.weight)
        ids = sorted((own for own in entries if not own.reason), key=lambda own: own.id or 0)
        if self.path.suffix.lower() not in PAGE_SUFFIXES:
            return encode_image(self._sheet([*doubts, *ids]), self.path.suffix)
        template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
        text = (
            jinja2.Environment(autoescape=True, trim_blocks=True)
            .from_string(template)
            .render(
                page=self,
                version=__version__,
                tally=tally,
                failures=failures,
                doubts=doubts,
                ids=ids,
                most_pictures=_MOST_PICTURES,
                counted=format_count,
                encoded=lambda tile: base64.b64encode(tile.tobytes()).decode(),
            )
        )
        return text.encode("utf-8", "replace")

    def link(self, moment: Moment) -> str:
        address = self._addresses[Path(moment.image)]
        return address if moment.time is None else f"{address}#t={max(moment.time - _LEAD_SECONDS, 0):.1f}"

    @cached_property
    def _addresses(self) -> dict[Path, str]:
        return {file: _address(copy.absolute(), self.path.absolute().parent) for file, copy in self.copies.items()}

    def where(self, entry: Entry) -> str:
        first, last = (self._name(moment) for moment in (entry.first, entry.last))
        return first if first == last else f"{first} to {last}"

    def when(self, entry: Entry) -> str:
        first, last = entry.first, entry.last
        if first.time is None or last.time is None:
            return ""
        if first == last:
            return f"{_clock(first.time)}, frame {first.frame}"
        return f"{_clock(first.time)} to {_clock(last.time)}, frames {first.frame} to {last.frame}"

    def _name(self, moment: Moment) -> str:
        copy = self.copies[Path(moment.image)]
        return copy.name if copy == self.out else str(copy.relative_to(self.out))

    def _sheet(self, entries: Sequence[Entry]) -> np.ndarray:
        tiles = np.zeros((min(max(len(entries), 1), _SHEET_COLUMNS * _SHEET_ROWS), *TILE[::-1], 3), np.uint8)
        for tile, entry in zip(tiles, entries, strict=False):
            assert entry.tile is not None
            picture = np.asarray(cv2.imdecode(entry.tile, cv2.IMREAD_COLOR))
            tile[: picture.shape[0], : picture.shape[1]] = picture
            draw_caption(tile, self.when(entry) or self.where(entry)[-30:], 0, 0, 0.33)
            draw_caption(tile, entry.reason or f"id {entry.id}", 0, TILE[1], 0.33)
        return create_contact_sheet(tiles, _SHEET_COLUMNS)


def _address(copy: Path, folder: Path) -> str:
    if copy.anchor != folder.anchor:  # Windows has no way from one drive to another.
        return copy.as_uri()
    return quote(os.fsencode(Path(os.path.relpath(copy, folder)).as_posix()))


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{hours}:{tenths / 10:04.1f}"
