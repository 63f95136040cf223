"""A scene's file. It holds the samples and not what was learnt from them, so it serves later ways of learning too."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
import numpy as np

from lcdetect.core.archive import read_archive
from lcdetect.core.boxes import to_box_array
from lcdetect.core.errors import DataError, require
from lcdetect.core.files import PathLike, read_bytes
from lcdetect.core.sections import Section, parse_header, parse_sections, write_sections
from lcdetect.core.validation import Record, limit_range
from lcdetect.scene.model import MOST_BOXES, Sample

FORMAT = "lcdetect scene"
_MAX_BYTES = 1 << 30
_Step = Annotated[int, limit_range(0, 2**53)]
_Side = Annotated[int, limit_range(1, 1 << 20)]


class _Frame(Record, frozen=True):
    step: _Step
    size: tuple[_Side, _Side]
    halvings: Annotated[int, limit_range(1, 20)]


class _Samples(Record, frozen=True):
    next_step: _Step
    stride: Annotated[int, limit_range(1, 1024)]
    frames: Annotated[list[_Frame], msgspec.Meta(max_length=64)]


def write_scene(path: PathLike, next_step: int, stride: int, samples: Mapping[int, Sample], overwrite: bool) -> None:
    frames = [_Frame(step, sample.size, sample.halvings) for step, sample in samples.items()]
    arrays = {
        f"{step}-{name}": getattr(sample, name)
        for step, sample in samples.items()
        for name in ("cells", "boxes", "scores")
    }
    write_sections(path, FORMAT, {"samples": Section(_Samples(next_step, stride, frames).to_dict(), arrays)}, overwrite)


def read_scene(path: PathLike) -> tuple[int, int, dict[int, Sample]]:
    """The next step, the stride, and the samples by step."""
    content = read_bytes(path, _MAX_BYTES)
    try:
        header, arrays = read_archive(content, _MAX_BYTES)
        section = parse_sections(parse_header(header, FORMAT), arrays, known_names=("samples",)).get(
            "samples", Section()
        )
        stored = section.to_record(_Samples)
        return stored.next_step, stored.stride, {frame.step: _sample(frame, section) for frame in stored.frames}
    except DataError as error:
        raise DataError(f"{path}: {error}") from error


def _sample(frame: _Frame, section: Section) -> Sample:
    cells = section.get_array(f"{frame.step}-cells", np.uint8)
    boxes = to_box_array(section.get_array(f"{frame.step}-boxes", np.float64))
    scores = section.get_array(f"{frame.step}-scores", np.float64)
    columns, rows = (max(1, side >> frame.halvings) for side in frame.size)
    require(cells.shape == (3, rows, columns), f"the sample of step {frame.step} has the wrong shape")
    require(
        scores.shape == (len(boxes),) and len(boxes) <= MOST_BOXES and ((scores >= 0) & (scores <= 1)).all(),
        f"the sample of step {frame.step} has wrong scores",
    )
    return Sample(frame.size, frame.halvings, np.ascontiguousarray(cells), boxes, scores)
