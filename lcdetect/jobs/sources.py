"""What `detect` can read: pictures, numbered frames, video files, cameras and streams."""

import hashlib
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any

from lcdetect.core.credentials import strip_credentials
from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike
from lcdetect.io.images import list_image_sequence
from lcdetect.io.media import is_still_image, list_media
from lcdetect.io.video.reading import VideoReader
from lcdetect.jobs.supplied import Supplied, names_or_pictures

Inputs = PathLike | int | Iterable[Any]  # names, or pictures
_STREAM = re.compile(r"(rtsps?|rtmps?|https?|udp|tcp|rtp|srt)://", re.IGNORECASE)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pictures:
    paths: tuple[Path, ...]
    are_frames: bool  # one camera's, numbered by their place from 0; otherwise each is frame 0 of its own

    @property
    def name(self) -> str:
        return str(self.paths[0].parent)


@dataclass(frozen=True)
class Recording:
    """A video file's Path, a stream's URL or a camera's index."""

    address: Path | str | int
    name: str  # with no password in it


@dataclass(frozen=True)
class Segment:
    recording: Recording
    passed: int  # frames before it
    length: int
    start: float  # seconds after the first one's


@dataclass(frozen=True)
class Joined:
    """One camera's video files, read as one recording."""

    segments: tuple[Segment, ...]
    began: datetime | None  # by their tags

    @property
    def name(self) -> str:
        return str(Path(self.segments[0].recording.name).parent)


Source = Pictures | Recording | Joined | Supplied


def is_live(source: Source) -> bool:
    """Whether it can be read only once."""
    if isinstance(source, Supplied):
        return source.length is None
    return isinstance(source, Recording) and not isinstance(source.address, Path)


def files_of(source: Source) -> tuple[Path, ...]:
    if isinstance(source, Pictures):
        return source.paths
    if isinstance(source, Joined):
        return tuple(file for segment in source.segments for file in files_of(segment.recording))
    return (source.address,) if isinstance(source, Recording) and isinstance(source.address, Path) else ()


def state_of(source: Source) -> str:
    """A digest that changes with any of its files."""
    statuses = [(str(file), file.stat() if file.is_file() else None) for file in files_of(source)]
    listing = [(name, status and (status.st_size, status.st_mtime_ns)) for name, status in statuses]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()[:16]


def stated_length(source: Source, base: Path = Path()) -> int:
    """0 if it is not known. A fault is left for the job to meet and report in its turn."""
    if isinstance(source, Pictures):
        return len(source.paths)
    if isinstance(source, Supplied):
        return source.length or 0
    if isinstance(source, Joined):
        return source.segments[-1].passed + source.segments[-1].length
    if isinstance(source.address, Path):
        with suppress(DataError, OSError), closing(VideoReader(base / source.address)) as video:
            return video.declared_frame_count or 0
    return 0


def find_sources(inputs: Inputs, as_frames: bool) -> tuple[list[Source], list[str]]:
    """The sources, and a complaint for each input that gives none.

    With `as_frames`, the pictures of one folder are one sequence.
    """
    names = names_or_pictures(inputs)
    if isinstance(names, Supplied):
        return [names], []
    found: list[Source | Path] = []
    complaints = []
    for text in dict.fromkeys(names):
        try:
            found += _expand(text)
        except DataError as error:
            complaints.append(str(error))
    sources: list[Source] = []
    for folder, group in groupby(dict.fromkeys(found), lambda item: item.parent if isinstance(item, Path) else None):
        items = list(group)
        pictures = tuple(item for item in items if isinstance(item, Path))
        if folder:
            sources.append(Pictures(pictures, as_frames))
        else:
            sources += [item for item in items if not isinstance(item, Path)]
    return _named_apart(sources), complaints


def _named_apart(sources: list[Source]) -> list[Source]:
    """Two streams may differ only in what is left out of their names."""
    uses = Counter[str]()
    named = []
    for source in sources:
        if isinstance(source, Recording):
            uses[source.name] += 1
            if uses[source.name] > 1:
                source = Recording(source.address, f"{source.name} ({uses[source.name]})")
        named.append(source)
    return named


def _expand(text: str) -> list[Source | Path]:
    path = Path(text)
    if os.path.isdir(path):
        media = list_media(path)
        files, recordings, _ = media
        if not files:
            raise DataError(f"{text}: holds no pictures or videos")
        if media.warning:
            _log.warning("%s: %s", text, media.warning)
        folders = {folder: place for place, folder in enumerate(dict.fromkeys(file.parent for file in files))}
        files.sort(key=lambda file: (folders[file.parent], file in recordings))
        return [Recording(file, str(file)) if file in recordings else file for file in files]
    if os.path.exists(path):
        return [path if is_still_image(path) else Recording(path, text)]
    if _STREAM.match(text):
        return [Recording(text, strip_credentials(text))]
    if re.fullmatch("[0-9]{1,3}", text):
        return [Recording(int(text), f"camera {text}")]
    if frames := list_image_sequence(path):
        return [Pictures(tuple(frames), are_frames=True)]
    raise DataError(f"{text}: no such file or folder")
