"""What the runner asks of a job's stages and sinks."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lcdetect.core.outputs import Output
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.manifest import WrittenFile
from lcdetect.jobs.sources import Source

PixelLoader = tuple[int, Callable[[np.ndarray], None]]  # a step of the current source, and a callback for its BGR image


class Part:
    name = ""  # under which its state is saved
    state: Any = None  # a dataclass of all that it takes to go on, which a resumed job gets back

    def needs_pictures(self, source: Source) -> bool:
        """Whether it must be given them, even where a cluster scans."""
        return False

    def export_state(self) -> Any:
        """Return `state` as the progress file stores it: without the pixels that can be read from the source again."""
        return self.state

    def list_pixel_loaders(self) -> list[PixelLoader]:
        """Return the callbacks that put back into a restored `state` the pixels that `export_state` left out."""
        return []


class Stage(Part):
    def __call__(self, source: Source, frames: Iterator[Frame]) -> Iterator[Frame]:
        """The frames of one source, in order. Whenever it takes or yields one, its `state` must be whole."""
        raise NotImplementedError


class Sink(Part):
    """The runner calls these in the order given. An earlier output must stay whole until `prepare_finish`.

    A job can be killed inside any method, and resumes from the last saved state. So each method must be repeatable, and
    may delete an intermediate file only once the saved state no longer needs it, in `clean_up`.
    A sink whose `outputs` the progress file records as finished gets only `clean_up` and `close`.
    """

    @cached_property
    def unsaved_files(self) -> list[WrittenFile]:
        """The files recorded since the last save. The runner moves them to the job's manifest."""
        return []

    def record_file(self, name: str) -> None:
        """Note a completed file that is not one of `outputs`. The job does not resume if it is missing or resized."""
        self.unsaved_files.append(WrittenFile(self.name, os.fsencode(name), self.locate_file(name).stat().st_size))

    def locate_file(self, name: str) -> Path:
        """Return the current path of the file that was recorded as `name`."""
        return Path(name)

    @property
    def outputs(self) -> Mapping[str, Output]:
        """By the options that name them. The runner checks and locks them."""
        return {}

    @property
    def unfinished(self) -> Path | None:
        """Where the user can see its results so far."""
        return None

    def can_go_on(self, source: Source | None) -> bool:
        """Whether its files are as its state says. The job stopped in `source`."""
        return True

    def open(self, is_resumed: bool) -> None:
        pass

    def begin(self, source: Source) -> bool:
        """False if nothing can be made of it, which it has reported."""
        return True

    def write(self, source: Source, frame: Frame) -> None:
        raise NotImplementedError

    @property
    def can_stop_here(self) -> bool:
        return True

    def flush(self) -> None:
        """Put on the disk all that its state speaks of."""

    def end(self, source: Source) -> None:
        pass

    def prepare_finish(self) -> None:
        """Do the work that cannot be repeated once `finish` has begun. The state is saved between the two."""

    def finish(self) -> None:
        """Its results take their final names."""

    def clean_up(self) -> None:
        """Delete the remaining intermediate files. The saved progress records every sink as finished."""

    def discard(self) -> None:
        """In place of `prepare_finish`, `finish` and `clean_up`, if there was no frame."""

    def close(self) -> None:
        """Whatever has happened."""
