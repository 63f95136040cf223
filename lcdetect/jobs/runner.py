"""The one runner. Whatever a job's stages and sinks are, it survives broken files, signals, kills and a full disk."""

import logging
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any

from lcdetect.core.errors import DataError, UsageError, require
from lcdetect.core.files import PathLike
from lcdetect.core.formatting import format_count
from lcdetect.core.outputs import reject_duplicate_outputs, reject_overwriting_inputs
from lcdetect.detection.bodies import EstimateBodyBoxes
from lcdetect.jobs.cluster import ClusterScan
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.journal import Journal, OutputStamps, Place, Progress
from lcdetect.jobs.one_camera import joined
from lcdetect.jobs.options import JobOptions
from lcdetect.jobs.parts import Part, Sink, Stage
from lcdetect.jobs.reporting import Reporter
from lcdetect.jobs.resuming import check_written_files, load_pixels, stamp_outputs
from lcdetect.jobs.scanning import ScanPlan, SourceScan
from lcdetect.jobs.signals import HeldSignals
from lcdetect.jobs.sinks.tables import Table
from lcdetect.jobs.sources import Inputs, Source, files_of, find_sources, is_live
from lcdetect.jobs.stages.rereading import Reread
from lcdetect.jobs.states import as_json
from lcdetect.jobs.supplied import Supplied

_SAVE_SECONDS = 1.0
_USUAL_SAVING = 0.02  # seconds; a larger state is saved less often...
_MOST_WAITS = 30  # ...up to this many times

_log = logging.getLogger(__name__)


class Job:
    """Make it, build its parts from its `sources` and `report`, and `run` them once."""

    def __init__(
        self, name: str, inputs: Inputs, as_frames: bool, plan: ScanPlan, options: JobOptions, one_camera: bool = False
    ) -> None:
        self.sources, self._complaints = find_sources(inputs, as_frames)
        if one_camera:
            self.sources, unreadable = joined(self.sources)
            self._complaints += unreadable
        require(self.sources, "\n".join(self._complaints) or "there are no inputs")
        self.is_live = any(map(is_live, self.sources))
        self._is_repeatable = not (self.is_live or isinstance(self.sources[0], Supplied))
        if not self._is_repeatable and (options.resume or options.scheduler):
            raise UsageError("only files can be resumed or spread over a cluster, and not a camera, stream or iterable")
        self.report = Reporter(self.sources, plan.frames, options.progress)
        self.place = Place()
        self._name = name
        # No job's output has bodies.
        self._plan = replace(plan, pipelines=tuple(own.exclude_steps(EstimateBodyBoxes) for own in plan.pipelines))
        self._options = options
        self._signals = HeldSignals()
        self._stages: Sequence[Stage] = ()
        self._sinks: Sequence[Sink] = ()
        self._finished: dict[str, OutputStamps] = {}  # by sink name
        self._journal: Journal | None = None
        self._cluster: ClusterScan | None = None
        self._next_save = 0.0
        self._is_ended = False  # by the user, as a live job usually is

    @property
    def failures(self) -> list[str]:
        return [*self._complaints, *self.report.failures]

    def run(
        self, stages: Sequence[Stage], sinks: Sequence[Sink], rows: Table | None, identity: Mapping[str, Any]
    ) -> None:
        """The progress file lies beside `rows`, which is one of the sinks. `identity` holds the parts' own options."""
        self._stages = stages
        self._sinks = sinks
        if rows and rows.output and self._is_repeatable:
            options = self._plan.identity() | dict(identity)
            self._journal = Journal(rows.output, self._name, options, self._plan.models, self.sources)
        elif self._options.resume:
            raise UsageError("--resume needs the --out of the job that stopped")
        with ExitStack() as stack:
            stack.enter_context(self.report)
            self._claim(stack)
            is_resumed = bool(rows and self._take_up(rows))
            stack.enter_context(self._signals)
            if self._journal and not is_resumed:
                self._journal.remove()  # It describes files that the sinks are about to replace.
            for sink in sinks:
                stack.callback(sink.close)
                if sink.name not in self._finished:
                    sink.open(is_resumed)
            self._save()
            self._announce()
            if self._options.scheduler:
                cluster = ClusterScan(self._options.scheduler, self._plan, self.sources, self.place)
                self._cluster = stack.enter_context(closing(cluster))
            self._work_and_say_what_is_kept()
        if not self.is_live:
            if self._signals.is_waiting:
                self.report.tell("the job finished before the signal could stop it: all outputs are complete")
            self._signals.deliver()
        if not (self.place.frames or self.report.failures):
            raise DataError(f"no frame was read: the inputs end before --start ({self._plan.frames.start})")

    @property
    def _stateful(self) -> list[Part]:
        return [part for part in (*self._stages, *self._sinks) if part.state is not None]

    @property
    def _pending_sinks(self) -> list[Sink]:
        return [sink for sink in self._sinks if sink.name not in self._finished]

    def _claim(self, stack: ExitStack) -> None:
        outputs = {option: output for sink in self._sinks for option, output in sink.outputs.items()}
        written: dict[str, PathLike | None] = {option: output.path for option, output in outputs.items()}
        written |= {f"the unfinished {sink.name}": sink.unfinished for sink in self._sinks}
        written["the progress file"] = self._journal.path if self._journal else None
        reject_duplicate_outputs(written)
        inputs = [file for source in self.sources for file in files_of(source)]
        reject_overwriting_inputs(written.values(), [*inputs, *self._plan.files])
        for output in outputs.values():
            output.validate_path()
        for output in outputs.values():
            stack.enter_context(output.acquire_lock())

    def _take_up(self, rows: Table) -> bool:
        """Whether it goes on with a job that stopped. If not, the sinks keep that one's rows under other names."""
        journal = self._journal
        if not (journal and journal.path.exists()):
            return False
        has_partial_rows = bool(rows.unfinished and rows.unfinished.exists())
        if not (has_partial_rows or self._options.resume):
            return False
        stored = journal.read()
        if not (has_partial_rows or stored.is_finishing):
            return False
        if not self._options.resume:
            if stored.place.frames:
                raise DataError(
                    f"{journal.path}: a job stopped here after {format_count(stored.place.frames, 'frame')}, "
                    f"and its rows are in {rows.unfinished}. Add --resume; or move the rows away to start again"
                )
            return False
        cause = "its model has been replaced by a later release" if journal.has_new_model(stored) else None
        if cause := cause or self._restore(journal, stored):
            _log.warning("%s: the job starts again, since %s", journal.path, cause)
        return not cause

    def _restore(self, journal: Journal, stored: Progress) -> str | None:
        """Returns the reason if it cannot."""
        self.sources = journal.sources_after(stored)
        parts = self._stateful
        if any(part.name not in stored.states for part in parts):
            return "it was begun with other outputs, or by a release that worked otherwise"
        states = [
            journal.decode_value(stored.states[part.name], type(part.state), f"state `{part.name}`") for part in parts
        ]
        fresh = [part.state for part in parts]
        for part, state in zip(parts, states, strict=True):
            part.state = state
        source = self.sources[stored.place.source] if stored.place.source < len(self.sources) else None
        # A sink is finished again if there is a new source, or unless its outputs show that it is unchanged.
        finished = {
            sink.name: stamps
            for sink in self._sinks
            if source is None and (stamps := stamp_outputs(sink)) and stamps == stored.finished.get(sink.name)
        }
        if broken := [sink.name for sink in self._sinks if not (sink.name in finished or sink.can_go_on(source))]:
            for part, state in zip(parts, fresh, strict=True):
                part.state = state
            return f"what it had written of its {broken[0]} is missing or was changed"
        check_written_files(journal, stored, self._sinks)
        if source is not None:
            load_pixels(parts, source, self._plan.frames)
        self._finished = finished
        self.place = stored.place
        self.report.go_on_after(stored.place.frames, stored.place.failures)
        return None

    def _unfinished(self) -> str:
        return " and ".join(str(sink.unfinished) for sink in self._pending_sinks if sink.unfinished)

    def _announce(self) -> None:
        for complaint in self._complaints:
            self.report.tell(f"skipped {complaint}")
        if self._unfinished() and self.report.total != 1:
            self.report.tell(f"until the job ends, its results are in {self._unfinished()}")

    def _work_and_say_what_is_kept(self) -> None:
        def kept() -> str:
            advice = ", and --resume goes on" if self._journal else ""
            return f"the results so far are in {self._unfinished()}{advice}"

        try:
            self._work()
        except DataError as error:
            if not (self._unfinished() and self.place.frames):
                raise
            raise DataError(f"{error}; {kept()}") from error
        except BaseException:
            if self._unfinished() and self.place.frames:
                _log.warning("stopped: %s", kept())
            raise

    def _work(self) -> None:
        while self.place.source < len(self.sources) and not self._is_ended:
            source = self.sources[self.place.source]
            if all(sink.begin(source) for sink in self._sinks):
                self._work_on(source)
            self.place = self.place.replace(source=self.place.source + 1, step=0, is_scanned=False)
            self._save()
        if self.place.frames:
            self._finish_sinks()
        else:
            for sink in self._sinks:
                sink.discard()
        if self._journal:
            self._journal.remove()

    def _finish_sinks(self) -> None:
        """Finish each sink and record it, and only then delete the files from which finishing could be repeated."""
        for sink in self._pending_sinks:
            sink.prepare_finish()
            self._save()
            sink.finish()
            self._finished[sink.name] = stamp_outputs(sink)
        self._save()
        for sink in self._sinks:
            sink.clean_up()

    def _work_on(self, source: Source) -> None:
        stages = list(self._stages)
        needs_pictures = any(part.needs_pictures(source) for part in stages)
        if self._cluster and needs_pictures:
            stages.insert(0, Reread(self._plan.frames, self.report))
        draws = any(sink.needs_pictures(source) for sink in self._sinks)
        if draws:  # Neither a cluster nor a stage that holds frames back keeps their pictures.
            stages.append(Reread(self._plan.frames, self.report))
        with ExitStack() as stack:
            frames: Any = stack.enter_context(closing(self._scanned(source, in_colour=needs_pictures or draws)))
            for stage in stages:
                frames = stack.enter_context(closing(stage(source, frames)))  # type: ignore[type-var]
            for frame in frames:
                for sink in self._sinks:
                    sink.write(source, frame)
                self._pause()
        for sink in self._sinks:
            sink.end(source)

    def _scanned(self, source: Source, in_colour: bool) -> Generator[Frame, None, None]:
        """The sound frames. While it waits for one, every part's state is whole, and so the job may be stopped."""
        if self.place.is_scanned:
            return
        with ExitStack() as stack:
            if self._cluster:
                frames: Iterator[Frame] = self._cluster.frames_of(self.place.source)
            else:
                scan = stack.enter_context(closing(SourceScan(self._plan, source, in_colour)))
                frames = stack.enter_context(closing(scan.results(self.place.step, None)))
            while (frame := self._next(frames)) is not None:
                self.report(frame)
                place = self.place = self.place.replace(step=frame.step + 1, is_scanned=frame.is_last)
                if frame.detections is not None:
                    self.place = place.replace(frames=place.frames + 1, rows=place.rows + len(frame.detections))
                    yield frame.but(ordinal=self.place.frames + len(self.report.failures))
                self._save(if_due=True)
        self.place = self.place.replace(is_scanned=True)

    def _next(self, frames: Iterator[Frame]) -> Frame | None:
        """Signals get through only here."""
        try:
            with self._signals.let_through():
                return next(frames, None)
        except BaseException as error:
            if self.is_live and isinstance(error, KeyboardInterrupt):
                self._is_ended = True
                return None
            with suppress(DataError):
                self._save()
            raise

    def _pause(self) -> None:
        """Between two frames that are written, of which a stage may give many at once."""
        if self._signals.is_waiting and not self.is_live:
            self._next(iter(()))
        self._save(if_due=True)

    def _save(self, if_due: bool = False) -> None:
        began = time.monotonic()
        if (if_due and began < self._next_save) or not all(sink.can_stop_here for sink in self._sinks):
            return
        for sink in self._pending_sinks:
            sink.flush()
        for sink in self._sinks:
            if self._journal:
                self._journal.manifest.append_files(sink.unsaved_files)
            sink.unsaved_files.clear()
        if self._journal:
            states = {part.name: as_json(part.export_state()) for part in self._stateful}
            place = self.place.replace(failures=tuple(self.report.failures))
            try:
                self._journal.write(place, states, self._finished)
            except DataError as error:
                # On Windows, another program may hold the file for long. The one before it is still sound.
                if not (self.place.frames and isinstance(error.__cause__, PermissionError)):
                    raise
        ended = time.monotonic()
        self._next_save = ended + _SAVE_SECONDS * min(max(1, (ended - began) / _USUAL_SAVING), _MOST_WAITS)
