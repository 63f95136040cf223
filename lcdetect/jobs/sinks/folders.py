"""A folder that takes a job's pictures, named after their sources."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.files import PathLike, read_text
from lcdetect.core.outputs import MAX_STEM_CHARS, Output, OutputType
from lcdetect.io.images import encode_image
from lcdetect.io.output_types import JOB_IMAGE, JOB_IMAGE_PATTERN
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.parts import Sink
from lcdetect.jobs.sinks.release import refuse_inside_a_release
from lcdetect.jobs.sinks.tables import earlier_name
from lcdetect.jobs.sources import Pictures, Source, files_of, is_live

_OWNERS_FILE = ".lcdetect-sources.json"
_OWNERS = OutputType("a list of sources", lambda _: True)  # Its name is the mark.
PicturesOf = Callable[[Frame], Iterable[tuple[str, np.ndarray]]]  # each after the end of its name

_log = logging.getLogger(__name__)


@dataclass
class _State:
    is_staged: bool = False
    is_pruned: bool = False  # Stale images are deleted, and staged ones may have been moved to their final names.


class PictureFolder(Sink):
    """Where it holds an earlier run's pictures of the same sources, the new ones wait in NAME.partial inside it.

    `name` is how the pictures' endings begin. With `by_frame`, they are named after their frames, and show them.
    """

    state: _State

    def __init__(
        self,
        name: str,
        path: PathLike,
        sources: Sequence[Source],
        pictures: PicturesOf,
        by_frame: bool,
        overwrite: bool,
    ) -> None:
        refuse_inside_a_release(path)
        self.name = name
        self.state = _State()
        self._path = Path(path)
        self._staging = self._path / f"{name}.partial"
        self._sources = sources
        self._pictures = pictures
        self._by_frame = by_frame
        self._overwrite = overwrite
        self._stems: dict[str, str] = {}  # by the name of a source or picture
        for file in (file for source in sources for file in files_of(source)):
            if JOB_IMAGE_PATTERN.fullmatch(file.name) and file.parent.resolve() == self._path.resolve():
                raise UsageError(f"{file}: is an input, and drawing into its folder could overwrite it")

    def needs_pictures(self, source: Source) -> bool:
        return self._by_frame

    @property
    def unfinished(self) -> Path | None:
        return self._staging if self.state.is_staged else None

    def open(self, is_resumed: bool) -> None:
        names = {name: bool(files_of(source)) for source in self._sources for name in self._names_in(source)}
        self._stems = _assigned_stems(self._path, names)
        if is_resumed:
            return
        earlier = self._own_in(self._path)
        for path in earlier:
            self._output(path).validate_path()
        self.state.is_staged = bool(earlier)
        left_over = self._own_in(self._staging)
        if left_over and any(map(is_live, self._sources)):  # They cannot be taken again.
            kept = earlier_name(self._path / self.name)
            kept.mkdir()
            for path in left_over:
                path.rename(kept / path.name)
            _log.warning("%s: the pictures of an earlier run that stopped are kept in %s", self._staging, kept)
        for path in self._own_in(self._staging):
            path.unlink()

    def _names_in(self, source: Source) -> list[str]:
        return list(map(str, source.paths)) if self._by_frame and isinstance(source, Pictures) else [source.name]

    def write(self, source: Source, frame: Frame) -> None:
        for ending, picture in self._pictures(frame):
            stem = self._stems[frame.name if self._by_frame else source.name]
            number = f"-{frame.number:06}" if self._by_frame and not isinstance(source, Pictures) else ""
            path = (self.unfinished or self._path) / f"{stem}{number}.{ending}"
            self._output(path).write(encode_image(picture, path.suffix))
            self.record_file(path.name)

    def locate_file(self, name: str) -> Path:
        staged_path = self._staging / name
        if self.state.is_staged and (staged_path.exists() or not self.state.is_pruned):
            return staged_path
        return self._path / name

    def prepare_finish(self) -> None:
        """Delete the earlier run's images that no staged one replaces, so that the directory matches the rows."""
        if self.state.is_staged and not self.state.is_pruned:
            staged_names = {path.name for path in self._own_in(self._staging)}
            for path in self._own_in(self._path):
                if path.name not in staged_names:
                    path.unlink()
            self.state.is_pruned = True

    def finish(self) -> None:
        if self.state.is_staged:
            for path in self._own_in(self._staging):
                self._output(self._path / path.name).commit_file(path)

    def clean_up(self) -> None:
        self.discard()

    def discard(self) -> None:
        with suppress(OSError):  # Another job may be using it.
            self._staging.rmdir()

    def _output(self, path: Path) -> Output:
        return Output(path, JOB_IMAGE, self._overwrite)

    def _own_in(self, folder: Path) -> list[Path]:
        """The pictures of this kind and of these sources."""
        stems = set(self._stems.values())
        matches = {
            path: JOB_IMAGE_PATTERN.fullmatch(path.name) for path in (folder.iterdir() if folder.is_dir() else ())
        }
        return [
            path
            for path, found in matches.items()
            if found
            and found["ending"].startswith(self.name)
            and {found["stem"], re.sub(r"-\d{6,}$", "", found["stem"])} & stems
        ]


def _assigned_stems(folder: Path, names: Mapping[str, bool]) -> dict[str, str]:
    """The folder remembers which source each stem stands for, so that namesakes stay apart from one run to the next.

    `names` says of each whether it is a path.
    """
    owners_file = Output(folder / _OWNERS_FILE, _OWNERS)
    stems = {}
    with owners_file.acquire_lock():
        owners: dict[str, str] = {}
        with suppress(DataError, ValueError, TypeError):
            owners = dict(json.loads(read_text(owners_file.path)))
        known = {owner: stem for stem, owner in owners.items()}
        taken = {stem.casefold() for stem in owners}
        for name, is_path in names.items():
            owner = hashlib.sha256(os.fsencode(os.path.realpath(name) if is_path else name)).hexdigest()[:16]
            if owner not in known:
                known[owner] = _free_stem(name, taken)
                taken.add(known[owner].casefold())
            stems[name] = known[owner]
        owners_file.write(json.dumps({stem: owner for owner, stem in known.items()}).encode())
    return stems


def _free_stem(name: str, taken: set[str]) -> str:
    stem = re.sub(r'[<>:"/\\|?*~\x00-\x1f]', "_", Path(name).stem[:MAX_STEM_CHARS]) or "frames"
    choices = (stem if number == 1 else f"{stem}~{number}" for number in count(1))
    return next(choice for choice in choices if choice.casefold() not in taken)
