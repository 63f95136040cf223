"""OUT.progress: what a job was asked, how far it has got, and the state of its parts. docs/models.md describes it."""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from lcdetect.core.errors import DataError
from lcdetect.core.files import read_bytes
from lcdetect.core.outputs import Output, OutputType, read_first_bytes, retry_on_permission_error
from lcdetect.core.validation import Record
from lcdetect.io.loading import SHIPPED_MODELS
from lcdetect.io.migrations.progress import migrate_progress, migrate_progress_from_version_3
from lcdetect.io.model_file import compute_model_fingerprint
from lcdetect.jobs.manifest import Manifest
from lcdetect.jobs.sources import Source, files_of, state_of
from lcdetect.jobs.states import from_json
from lcdetect.model.model import Model

_VERSION = 4
_MAX_BYTES = 1 << 30
_PROGRESS = OutputType(
    "a job's progress", lambda path: bool(re.match(rb'\{"version": \d+, "job": ', read_first_bytes(path, 64)))
)
_Count = Annotated[int, msgspec.Meta(ge=0)]
OutputStamps = dict[str, tuple[int, int] | None]  # by option: the size in bytes and mtime in ns, or None for no file


class Place(Record, frozen=True):
    """How far a job's scan has got."""

    source: _Count = 0
    step: _Count = 0  # the next one of that source
    is_scanned: bool = False  # That source has no more frames, though stages may still hold some.
    frames: _Count = 0
    rows: _Count = 0  # boxes found
    failures: tuple[str, ...] = ()


class _ModelId(Record, frozen=True):
    fingerprint: str
    shipped_as: str | None


class Progress(Record, frozen=True):
    job: str
    options: dict[str, Any]
    models: list[_ModelId]
    sources: list[str]  # each one's state, in the job's order
    place: Place
    states: dict[str, Any]
    finished: dict[str, OutputStamps]  # by the name of each sink whose `finish` has returned
    manifest_size: _Count  # bytes

    @property
    def is_finishing(self) -> bool:
        """Whether every source is complete, so that some outputs may have their final names."""
        return self.place.frames > 0 and self.place.source >= len(self.sources)


class Journal:
    """`options` are all that decides the results, but for the `models`, which come after their names."""

    def __init__(
        self,
        out: Output,
        job: str,
        options: dict[str, Any],
        models: Sequence[tuple[object, Model]],
        sources: Sequence[Source],
    ) -> None:
        self.path = out.resolved_path.with_name(f"{out.resolved_path.name}.progress")
        self._output = Output(self.path, _PROGRESS, out.overwrite)
        self.manifest = Manifest(self._output)
        self._job = job
        self._options = json.loads(json.dumps(options))  # as they will be read back
        self._model_ids = [
            _ModelId(compute_model_fingerprint(model), str(name) if name in SHIPPED_MODELS else None)
            for name, model in models
        ]
        self._models = {own.fingerprint: model for own, (_, model) in zip(self._model_ids, models, strict=True)}
        self._sources = [(state_of(source), source) for source in sources]

    def read(self) -> Progress:
        try:
            stored = json.loads(read_bytes(self.path, _MAX_BYTES))
            version = stored.pop("version")
            if version == 1:
                files = [file for _, source in self._sources for file in files_of(source)]
                stored = migrate_progress(stored, self._models, files, [state for state, _ in self._sources])
            if version in (1, 3):
                stored = migrate_progress_from_version_3(stored)
            elif version != _VERSION:
                raise ValueError(f"version {version}")
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise self._make_damage_error(f"{type(error).__name__}: {error}") from error
        return self.decode_value(stored, Progress, "top level")

    def decode_value(self, values: Any, value_type: type, description: str) -> Any:
        """Convert stored `values` to `value_type`, or raise a DataError naming the file, `description` and field."""
        try:
            return from_json(values, value_type)
        except (DataError, RecursionError) as error:
            raise self._make_damage_error(f"{description}: {error}") from error

    def _make_damage_error(self, cause: str) -> DataError:
        return DataError(f"{self.path}: damaged, or from a later release ({cause:.200}); delete it to start again")

    def has_new_model(self, stored: Progress) -> bool:
        """Whether a release has replaced a shipped model since. Any other change to the job is refused."""
        if stored.job != self._job:
            raise DataError(f"{self.path}: belongs to a stopped `{stored.job:.20}` job; resume that, or delete it")
        changed = [name for name, value in self._options.items() if stored.options.get(name) != value]
        pairs = zip(stored.models, self._model_ids, strict=False)
        others = [(then, now) for then, now in pairs if then.fingerprint != now.fingerprint]
        is_an_upgrade = all(then.shipped_as and then.shipped_as == now.shipped_as for then, now in others)
        if len(stored.models) != len(self._model_ids) or not is_an_upgrade:
            changed.append("--model")
        if changed:
            raise DataError(
                f"{self.path}: the job was begun with other {', '.join(changed)}; repeat them, or delete it"
            )
        return bool(others)

    def sources_after(self, stored: Progress) -> list[Source]:
        """In the order to go on in: first those that the stopped job has met."""
        place = stored.place
        met = stored.sources[: place.source + bool(place.step or place.is_scanned)]
        by_state = dict(self._sources)
        if not by_state.keys() >= set(met):
            raise DataError(
                f"{self.path}: inputs that the job has read were changed or left out since; "
                "repeat them, or delete it to start again"
            )
        self._sources = [(state, by_state[state]) for state in dict.fromkeys([*met, *by_state])]
        return [source for _, source in self._sources]

    def write(self, place: Place, states: dict[str, Any], finished: dict[str, OutputStamps]) -> None:
        sources = [state for state, _ in self._sources]
        progress = Progress(
            self._job, self._options, self._model_ids, sources, place, states, finished, self.manifest.size
        )
        self._output.write(json.dumps({"version": _VERSION, **msgspec.to_builtins(progress)}).encode())

    def remove(self) -> None:
        self._output.validate_path()
        with self._output.wrap_os_errors():
            retry_on_permission_error(lambda: self.path.unlink(missing_ok=True))
        self.manifest.remove_file()
