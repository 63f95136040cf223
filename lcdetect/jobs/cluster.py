"""Spreading a job over a Dask cluster. Workers read the footage themselves, so they must see the same paths."""

import logging
import time
import uuid
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

from lcdetect.core.errors import DataError
from lcdetect.io.video.reading import iter_keyframe_indices
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.journal import Place
from lcdetect.jobs.scanning import ScanPlan, SourceScan
from lcdetect.jobs.sources import Pictures, Recording, Source, stated_length
from lcdetect.scene.scene import MEMORY

_STEPS_A_TASK = 128
_STEPS_IN_A_SCENE = 3 * MEMORY  # A task must first read the samples before it.
_MOST_STEPS_A_TASK = 2000
_PICTURES_A_TASK = 8
_TASKS_A_THREAD = 2
_MOST_IDLE = 32
_CONNECT_SECONDS = 10
_WORKER_PATIENCE_SECONDS = 120  # Workers may still be starting, or restarting.
_POLL_SECONDS = 1

_log = logging.getLogger(__name__)
# On a worker: its open sources. Tasks come in order, so it reads each video forwards only once.
_idle: deque[tuple[str, SourceScan]] = deque()


@dataclass(frozen=True, eq=False)
class _Task:
    """Steps `first` to `stop` - 1 of one source."""

    token: str  # names the job and the source
    plan: ScanPlan
    source: Source
    base: Path
    first: int
    stop: int | None

    def run(self) -> list[Frame]:
        scan = self._idle_scan() or SourceScan(self.plan, self.source, in_colour=False, base=self.base)
        frames = [replace(frame, picture=None) for frame in scan.results(self.first, self.stop)]
        if self.stop is None or any(frame.is_last for frame in frames):
            scan.close()
        else:
            _idle.append((self.token, scan))
            if len(_idle) > _MOST_IDLE:
                _, oldest = _idle.popleft()
                oldest.close()
        return frames

    def _idle_scan(self) -> SourceScan | None:
        for token, scan in reversed(list(_idle)):
            if token == self.token and scan.next_step <= self.first:
                try:
                    _idle.remove((token, scan))
                except ValueError:  # Another thread took it.
                    continue
                return scan
        return None


def _stretches(plan: ScanPlan, source: Source, first: int) -> Iterator[tuple[int, int | None]]:
    """The last is open, since a video may be longer than it says."""
    size = _PICTURES_A_TASK if isinstance(source, Pictures) else _STEPS_A_TASK
    if plan.fixed_camera:
        size = _STEPS_IN_A_SCENE
    end = plan.frames.count_frames(stated_length(source))
    entries = _entries(plan, source)
    entry = next(entries, None)
    while first + size < end:
        cut = first + size
        while entry is not None and entry < cut:
            entry = next(entries, end)
        if entry is not None:  # A task that begins at a keyframe decodes nothing twice.
            cut = min(entry, first + _MOST_STEPS_A_TASK)
        if cut >= end:
            break
        yield first, cut
        first = cut
    yield first, None


def _entries(plan: ScanPlan, source: Source) -> Iterator[int]:
    """The first step at or after each keyframe."""
    if isinstance(source, Recording) and isinstance(source.address, Path):
        yield from map(plan.frames.count_frames, iter_keyframe_indices(source.address))


def _result(client: Any, future: Any, address: str) -> list[Frame]:
    last_worker = time.monotonic()
    is_told = False
    while True:
        with suppress(TimeoutError):
            return future.result(timeout=_POLL_SECONDS)
        if future.done():  # The task itself timed out.
            return future.result()
        if client.nthreads():
            last_worker = time.monotonic()
        elif time.monotonic() - last_worker > _WORKER_PATIENCE_SECONDS:
            raise DataError(f"{address}: the cluster has no workers; start one with `dask worker`")
        elif not is_told:
            _log.warning("%s: the cluster has no workers; waiting up to %d s", address, _WORKER_PATIENCE_SECONDS)
            is_told = True


class ClusterScan:
    def __init__(self, address: str, plan: ScanPlan, sources: Sequence[Source], place: Place) -> None:
        self._results = _results(address, plan, sources, place)
        self._waiting: tuple[int, Frame] | None = None

    def frames_of(self, source: int) -> Iterator[Frame]:
        """Ask for the sources in order."""
        while result := self._waiting or next(self._results, None):
            number, frame = result
            if number > source:
                self._waiting = result
                return
            self._waiting = None
            if number == source:
                yield frame

    def close(self) -> None:
        self._results.close()


@contextmanager
def _dask_silenced() -> Iterator[None]:
    """Its client logs tracebacks when it loses the scheduler, which we report in a line."""
    names = [name for name in list(logging.root.manager.loggerDict) if name.partition(".")[0] == "distributed"]
    loggers = [logger for logger in map(logging.getLogger, names) if not logger.disabled]
    for logger in loggers:
        logger.disabled = True
    try:
        yield
    finally:
        for logger in loggers:
            logger.disabled = False


def _results(
    address: str, plan: ScanPlan, sources: Sequence[Source], place: Place
) -> Generator[tuple[int, Frame], None, None]:
    """Each source's number and its frames, without their pictures, in the order of a local run."""
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise DataError("--scheduler needs Dask: install lcdetect with its `cluster` extra") from error
    job = uuid.uuid4().hex
    ended: set[int] = set()  # recordings that have failed

    def all_tasks() -> Iterator[tuple[int, _Task]]:
        for number in range(place.source + place.is_scanned, len(sources)):
            for first, stop in _stretches(plan, sources[number], place.step if number == place.source else 0):
                if number in ended:
                    break
                yield number, _Task(f"{job}-{number}", plan, sources[number], Path.cwd(), first, stop)

    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(f"{address}: cannot reach a Dask scheduler: {error}") from error
    tasks = all_tasks()
    pending: deque[tuple[int, Any]] = deque()
    with _dask_silenced(), client:
        for turn in count():
            try:
                room = _TASKS_A_THREAD * max(sum(client.nthreads().values()), 1) - len(pending)
                for number, task in islice(tasks, max(room, 0)):
                    future = client.submit(task.run, key=f"lcdetect-{task.token}-{task.first}", priority=-turn)
                    pending.append((number, future))
                if not pending:
                    return
                number, future = pending.popleft()
                frames = _result(client, future, address)
            except Exception as error:  # A client that has lost its scheduler raises all kinds, even a plain one.
                if client.status != "running":
                    raise DataError(f"{address}: the connection to the scheduler was lost") from error
                if isinstance(error, KilledWorker | CancelledError | OSError | ImportError):
                    raise DataError(f"{address}: the cluster failed: {error}") from error
                raise
            if number not in ended:
                yield from ((number, frame) for frame in frames)
            if any(frame.is_last for frame in frames):
                ended.add(number)
