"""Copies of the inputs, from frames that are already painted. Only frames that were examined get into one."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.outputs import Output, is_disk_error, reject_duplicate_outputs, reject_overwriting_inputs
from lcdetect.io.images import apply_color_profile, create_image_output, encode_image
from lcdetect.io.video.copying import VideoTranscoder
from lcdetect.io.video.writing import WRITABLE_VIDEO_SUFFIXES, VideoWriter, create_video_output
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.parts import Sink
from lcdetect.jobs.reporting import Reporter
from lcdetect.jobs.sinks.destination import Destination
from lcdetect.jobs.sinks.release import find_release_directory
from lcdetect.jobs.sources import Recording, Source, files_of


@dataclass
class _State:
    frames: int = 0  # in finished copies
    covers: int = 0
    frames_in_video: int = 0  # of the one under way
    has_failed: bool = False  # that one
    run_id: str = ""  # also in the destination's manifest; empty in a progress file of version 0.3.0
    copy_count: int = 0  # finished copies, which are the manifest's first entries


class Copies(Sink):
    """Writes one copy for each input file. One that cannot be made is reported and left out.

    Parameters
    ----------
    destination : Destination
        The output file or directory.
    by_input : mapping of Path to Output
        The output in `destination` for each input file.
    report : Reporter
        Receives the failures.
    on_open : callable
        Called before the first change to `destination`.
    """

    name = "copies"
    state: _State

    def __init__(
        self, destination: Destination, by_input: Mapping[Path, Output], report: Reporter, on_open: Callable[[], None]
    ) -> None:
        self.state = _State()
        self._destination = destination
        self._by_input = by_input
        self._report = report
        self._on_open = on_open
        self._lock = ExitStack()
        self._video: VideoTranscoder | None = None
        # Whether the resumed video was finished after the last checkpoint, so that its frames are only counted.
        self._is_video_published = False

    def needs_pictures(self, source: Source) -> bool:
        return True

    def can_go_on(self, source: Source | None) -> bool:
        state = self.state
        if not self._destination.has_copies(state.run_id, state.copy_count) or (state.frames and not state.copy_count):
            return False
        if not (source and state.frames_in_video):
            return True
        copy_path = Path(self._by_input[files_of(source)[0]].path)
        self._is_video_published = self._destination.is_copy_at(state.copy_count, copy_path)
        if self._is_video_published:
            return True
        with suppress(DataError), self._copy_of(source) as video:
            return video.resume_after(state.frames_in_video)
        return False

    def open(self, is_resumed: bool) -> None:
        self._lock.enter_context(self._destination.lock())
        self._on_open()
        state = self.state
        if not is_resumed:
            self._is_video_published = False
            for output in self._by_input.values():
                shutil.rmtree(output.get_sidecar_path(".parts"), ignore_errors=True)
            state.run_id = secrets.token_hex(8)
        self._destination.roll_back(state.run_id, state.copy_count + self._is_video_published)

    def begin(self, source: Source) -> bool:
        if isinstance(source, Recording) and not (self.state.has_failed or self._is_video_published):
            with self._sparing_the_others(files_of(source)[0]):
                self._video = self._copy_of(source)
                self._video.resume_after(self.state.frames_in_video)
            self.state.has_failed = False
            return self._video is not None
        return True

    def _copy_of(self, source: Source) -> VideoTranscoder:
        (file,) = files_of(source)
        return VideoTranscoder(file, self._by_input[file], keep_segments=True)

    def write(self, source: Source, frame: Frame) -> None:
        assert frame.picture is not None and frame.covers is not None
        if isinstance(source, Recording) and self._video is None:
            if self._is_video_published:
                self.state.frames_in_video += 1
                self.state.covers += len(frame.covers)
            return
        file = files_of(source)[0] if isinstance(source, Recording) else Path(frame.name)
        with self._sparing_the_others(file):
            if self._video is not None:
                self._video.write(frame.picture, frame.time or 0.0, frame.rate, frame.pixel_aspect)
                self.state.frames_in_video += 1
            else:
                output = self._by_input[file]
                output.write(_encoded(apply_color_profile(frame.picture, file), output))
                self.state.frames += 1
                self.state.copy_count += 1
            self.state.covers += len(frame.covers)

    @property
    def can_stop_here(self) -> bool:
        return self._video is None or self._video.is_at_segment_boundary

    def end(self, source: Source) -> None:
        if self._video is not None:
            with self._sparing_the_others(files_of(source)[0]):
                self._video.finish()
        self._close_video()
        if self._is_video_published:
            VideoWriter(self._by_input[files_of(source)[0]]).close(keep_segments=False)
        if self.state.frames_in_video:
            self.state.frames += self.state.frames_in_video
            self.state.copy_count += 1
        self.state.frames_in_video = 0
        self.state.has_failed = self._is_video_published = False

    def finish(self) -> None:
        self._destination.clean_up()

    def discard(self) -> None:
        self._destination.clean_up()

    def close(self) -> None:
        with self._lock:
            self._close_video()

    def _close_video(self) -> None:
        if self._video is not None:
            self._video.close()
            self._video = None

    @contextmanager
    def _sparing_the_others(self, file: Path) -> Iterator[None]:
        try:
            yield
        except (DataError, UsageError) as error:
            if is_disk_error(error):
                raise
            self._report.skipped(str(error) if str(error).startswith(str(file)) else f"{file}: {error}")
            if self._video is not None:
                self._close_video()
                VideoWriter(self._by_input[file]).close(keep_segments=False)
            self.state.frames_in_video = 0
            self.state.has_failed = True


def _encoded(picture: np.ndarray, output: Output) -> bytes:
    try:
        return encode_image(picture, Path(output.path).suffix)
    except (OSError, ValueError) as error:  # Some formats have a largest size.
        raise DataError(f"{output.path}: cannot write: {error}") from error


def copies_of(
    named: Path, sources: Sequence[Source], out: Path, overwrite: bool
) -> tuple[Destination, dict[Path, Output]]:
    """Return the validated destination, and its output for each input file."""
    files = {file: isinstance(source, Recording) for source in sources for file in files_of(source)}
    if named.is_file():
        if out.is_dir():
            raise UsageError(f"{out}: is a folder; for one file, --out names a file")
        paths = {
            file: Path((create_video_output if is_video else create_image_output)(out, overwrite).path)
            for file, is_video in files.items()
        }
    else:
        folder = named if named.is_dir() else named.parent
        _refuse_mixing(folder, files, out)
        paths = {file: _writable(out / file.relative_to(folder), is_video) for file, is_video in files.items()}
    if directory := find_release_directory(Path(os.path.abspath(out)).parent):
        raise UsageError(
            f"{out}: is inside {directory}, the output of another run of blur, which would then also hold this run's "
            "table and review page; choose an --out outside it"
        )
    reject_duplicate_outputs({f"the copy of {file}": path for file, path in paths.items()})
    reject_overwriting_inputs(paths.values(), paths)
    destination = Destination(out, not named.is_file(), paths.values(), overwrite)
    destination.validate()
    return destination, {file: destination.outputs[path] for file, path in paths.items()}


def _writable(path: Path, is_video: bool) -> Path:
    """A copy in a format that cannot be written gains a suffix."""
    if is_video:
        return path if path.suffix.lower() in WRITABLE_VIDEO_SUFFIXES else Path(f"{path}.mp4")
    with suppress(UsageError):
        return Path(create_image_output(path).path)
    return Path(f"{path}.png")


def _refuse_mixing(folder: Path, files: Iterable[Path], out: Path) -> None:
    """The folder to release must hold no original, however it is linked."""
    place = out.resolve()
    if place.is_relative_to(folder.resolve()):
        raise UsageError(f"{out}: lies in {folder}, where copies would mix with the originals; choose another folder")
    if folder.resolve().is_relative_to(place) or any(file.resolve().is_relative_to(place) for file in files):
        raise UsageError(f"{out}: holds originals of {folder}, which would mix with the copies; choose another folder")
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out}: is a file; for a folder, --out names a folder")
