"""Checking a stopped job's files, and reloading the pixels that its progress file leaves out."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from lcdetect.core.errors import DataError
from lcdetect.core.formatting import format_count
from lcdetect.io.labels.images import FrameRange
from lcdetect.jobs.frames import FrameReader
from lcdetect.jobs.journal import Journal, OutputStamps, Progress
from lcdetect.jobs.parts import Part, Sink
from lcdetect.jobs.sources import Source


def stamp_outputs(sink: Sink) -> OutputStamps:
    """Return the size and modification time of each of `sink.outputs`, or None for one that does not exist."""
    return {option: _stamp_file(output.resolved_path) for option, output in sink.outputs.items()}


def _stamp_file(path: Path) -> tuple[int, int] | None:
    if not path.is_file():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def check_written_files(journal: Journal, stored: Progress, sinks: Sequence[Sink]) -> None:
    """Raise a DataError if a file that one of `sinks` completed before `stored` was saved is missing or resized."""
    sinks_by_name = {sink.name: sink for sink in sinks}
    invalid_paths = []
    for file in journal.manifest.read_files(stored.manifest_size):
        if sink := sinks_by_name.get(file.sink_name):
            path = sink.locate_file(os.fsdecode(file.name))
            if not (path.is_file() and path.stat().st_size == file.size):
                invalid_paths.append(path)
    if invalid_paths:
        raise DataError(
            f"{invalid_paths[0]}: the stopped job wrote this file, and it is missing or was changed "
            f"({format_count(len(invalid_paths), 'such file')} in all); "
            f"restore it, or delete {journal.path} to start again"
        )


def load_pixels(parts: Sequence[Part], source: Source, frame_range: FrameRange) -> None:
    """Call the pixel loaders of `parts`, reading each frame that they need once, from `frame_range` of `source`."""
    callbacks_by_step = defaultdict(list)
    for part in parts:
        for step, callback in part.list_pixel_loaders():
            callbacks_by_step[step].append(callback)
    with closing(FrameReader(source, frame_range, in_colour=True)) as reader:
        for step, callbacks in sorted(callbacks_by_step.items()):
            frame = next(reader.frames(step, step + 1), None)
            if frame is None or frame.picture is None:
                cause = frame.failure if frame else "the source ends before it"
                raise DataError(f"{source.name}: cannot read step {step} again to resume: {cause}")
            for callback in callbacks:
                callback(frame.picture)
