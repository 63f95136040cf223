"""A folder with a label file for each picture, to be corrected in a labelling tool and then trained on."""

import filecmp
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lcdetect.core.boxes import clip_boxes
from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.files import PathLike, read_bytes
from lcdetect.core.formatting import format_count
from lcdetect.core.outputs import MAX_STEM_CHARS, Output, OutputType
from lcdetect.io.images import encode_image
from lcdetect.io.labels.formats import detect_label_format
from lcdetect.io.labels.layouts import find_label_directories
from lcdetect.io.labels.writing import LABEL_WRITERS, ImageAnnotations
from lcdetect.io.labels.yolo_datasets import find_dataset_config
from lcdetect.io.results import encode_text
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.parts import Sink
from lcdetect.jobs.sinks.release import refuse_inside_a_release
from lcdetect.jobs.sources import Pictures, Source, files_of

# Someone may have checked a file and found it right, so not even an unchanged one is ours to replace.
_PART = OutputType("a part of a labelled set", lambda _: False)
_CLASS_LIST = "classes.txt"

_log = logging.getLogger(__name__)


class LabelFolder(Sink):
    """Pictures are copied beside their labels, unless they lie in the folder, or in its twin as `images` to `labels`.

    A label file that exists is kept. `names` are the classes that may be found, and the first stands for boxes of none.
    """

    name = "labels"

    def __init__(
        self, path: PathLike, kind: str, sources: Sequence[Source], names: Sequence[str], overwrite: bool
    ) -> None:
        refuse_inside_a_release(path)
        self._path = Path(os.path.realpath(path))
        if self._path.is_file():
            raise UsageError(f"{path}: is a file; with --format {kind}, --out names a folder")
        self._kind = kind
        self._writer = LABEL_WRITERS[kind]
        self._sources = sources
        self._names = names
        self._overwrite = overwrite
        self._files: dict[str, Path] = {}  # by the name of a picture or recording, whose frames add their numbers
        self._numbers: dict[Path, dict[str, int]] = {}  # of YOLO's classes, in each folder
        self._kept = 0

    def needs_pictures(self, source: Source) -> bool:
        return not isinstance(source, Pictures)

    def open(self, is_resumed: bool) -> None:
        with Output(self._path, _PART).wrap_os_errors():
            self._path.mkdir(parents=True, exist_ok=True)
        folders = {_whole(file).parent for source in self._sources for file in files_of(source)}
        outside = [folder for folder in folders if not folder.is_relative_to(self._path)]
        root = Path(os.path.commonpath(outside)) if outside else self._path
        places = {folder: self._place_for(folder, root) for folder in folders}
        owners: dict[str, str] = {}
        for source in self._sources:
            for name in map(str, files_of(source) or [source.name]):
                if files_of(source):
                    file = places[_whole(name).parent] / (Path(name).stem + self._writer.suffix)
                else:
                    file = self._path / (re.sub(r"\W+", "_", name)[:MAX_STEM_CHARS] + self._writer.suffix)
                if (other := owners.setdefault(str(file).casefold(), name)) != name:
                    raise UsageError(f"{other} and {name} would share the label file {file.name}; rename one")
                self._files[name] = file
                if isinstance(source, Pictures):
                    self._check(_whole(name), file)

    def _place_for(self, folder: Path, root: Path) -> Path:
        """Of the labels of the pictures in `folder`."""
        if folder.is_relative_to(self._path):
            return folder
        place = self._path / folder.relative_to(root)
        return next((twin for twin in find_label_directories(folder) if twin.is_relative_to(self._path)), place)

    def _shown(self, picture: Path, file: Path) -> Path:
        """Where a tool will find the picture."""
        return picture if file.parent in find_label_directories(picture.parent) else file.with_name(picture.name)

    def _check(self, picture: Path, file: Path) -> None:
        shown = self._shown(picture, file)
        if shown.exists() and not self._overwrite and not filecmp.cmp(picture, shown):
            raise UsageError(f"{shown}: is another picture than {picture}; rename one, or choose another folder")
        if file.name.casefold() == _CLASS_LIST:
            raise UsageError(f"{picture}: its labels would take the name of the list of classes; rename it")
        for kind, writer in LABEL_WRITERS.items():
            other = file.with_suffix(writer.suffix)
            if kind != self._kind and other.is_file() and detect_label_format(other) == kind:
                raise UsageError(f"{other}: the labels here are in another format; use --format {kind}")

    def write(self, source: Source, frame: Frame) -> None:
        found = frame.detections
        assert found is not None
        file = self._files[frame.name]
        if not isinstance(source, Pictures):
            file = file.with_stem(f"{file.stem}-{frame.number:06}")
        if file.exists() and not self._overwrite:
            self._kept += 1
            return
        shown = self._placed(source, frame, file)
        names = (np.full(len(found), self._names[0]) if found.classes is None else found.classes).tolist()
        numbers = [*map(self._numbers_in(file.parent).__getitem__, names)] if self._kind == "yolo" else []
        address = Path(os.path.relpath(shown, file.parent)).as_posix()
        text = self._writer.serialize(
            ImageAnnotations(address, frame.size, clip_boxes(found.boxes, frame.size), names, numbers)
        )
        Output(file, _PART, self._overwrite).write(encode_text(text))

    def _placed(self, source: Source, frame: Frame, file: Path) -> Path:
        """Puts the frame's picture where a tool will find it."""
        if isinstance(source, Pictures):
            picture = _whole(frame.name)
            shown = self._shown(picture, file)
            if shown.exists() and filecmp.cmp(picture, shown):
                return shown
            content = read_bytes(picture, picture.stat().st_size)
        else:
            assert frame.picture is not None
            shown, content = file.with_suffix(".jpg"), encode_image(frame.picture, ".jpg")
        if not (shown.is_file() and shown.read_bytes() == content):
            Output(shown, _PART, self._overwrite).write(content)
        return shown

    def _numbers_in(self, folder: Path) -> dict[str, int]:
        """The classes keep the numbers that the labels there have given them."""
        if folder in self._numbers:
            return self._numbers[folder]
        listed = find_dataset_config(folder).class_names
        if not listed and all(name.isdecimal() for name in self._names):  # The model learnt bare numbers.
            listed = {number: str(number) for number in range(max(map(int, self._names)) + 1)}
        known = {name.casefold(): number for number, name in listed.items()}
        missing = [name for name in self._names if name.casefold() not in known]
        if missing and known:
            raise DataError(f"{folder}: its list of classes lacks {', '.join(missing)}; add that at the end")
        listed = listed or dict(enumerate(self._names))
        if not (folder / _CLASS_LIST).exists():
            lines = (listed.get(number, str(number)) for number in range(max(listed) + 1))
            Output(folder / _CLASS_LIST, _PART).write(encode_text("".join(f"{line}\n" for line in lines)))
        self._numbers[folder] = {name: known.get(name.casefold(), place) for place, name in enumerate(self._names)}
        return self._numbers[folder]

    def finish(self) -> None:
        if self._kept:
            _log.warning("%s: kept the %s that it had already", self._path, format_count(self._kept, "label file"))


def _whole(picture: PathLike) -> Path:
    """A link to a picture keeps its own name and place."""
    return Path(os.path.realpath(Path(picture).parent), Path(picture).name)
