"""Checks that each row of a `--covers` table has its intended effect. They run before any output is written."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.io.images import read_image_size
from lcdetect.io.video.reading import LostFrames, VideoReader
from lcdetect.jobs.sources import Pictures, Source, files_of
from lcdetect.redaction.hiding import in_whole_pixels

NO_ID = -1


class CoverRow(NamedTuple):
    """One row of the table."""

    step: int  # the frame index in a video, or the image index in a directory
    id: float
    box: Sequence[float]  # x, y, w, h in pixels
    origin: str  # "file:line"


def check_frame_bounds(source: Source, rows: Sequence[CoverRow], problems: ErrorCollector) -> None:
    """Add a problem for each of `rows` whose box is outside its frame, or whose frame is past the end of `source`.

    A video is decoded up to the last row, since its header's frame count is an estimate and its size can change.
    Unreadable frames are not checked: the job reports them, and leaves them out.
    """
    rows_by_step = defaultdict(list)
    for row in rows:
        rows_by_step[row.step].append(row)
    if not rows_by_step:
        return
    read_sizes = _read_image_sizes if isinstance(source, Pictures) else _read_frame_sizes
    for step, size, frame_count in read_sizes(source, sorted(rows_by_step)):
        step_rows = rows_by_step[step]
        if size is None:
            for row in step_rows:
                problems.add(
                    f"{row.origin}: frame {step} is past the end of {source.name}, "
                    f"whose last frame is {frame_count - 1}"
                )
            continue
        clipped_boxes = in_whole_pixels(np.array([row.box for row in step_rows], np.float64), size)
        for index in np.flatnonzero(clipped_boxes[:, 2:].min(axis=1) <= 0):
            row = step_rows[index]
            box_text = ",".join(f"{value:g}" for value in row.box)
            problems.add(f"{row.origin}: the box x,y,w,h={box_text} covers no pixel of the {size[0]}x{size[1]} frame")


class _FrameSize(NamedTuple):
    step: int
    size: tuple[int, int] | None  # width and height, or None past the end of the source
    frame_count: int  # of the source; valid if `size` is None


def _read_image_sizes(source: Source, steps: Sequence[int]) -> Iterator[_FrameSize]:
    paths = files_of(source)
    for step in steps:
        with suppress(DataError):
            yield _FrameSize(step, read_image_size(paths[step]) if step < len(paths) else None, len(paths))


def _read_frame_sizes(source: Source, steps: Sequence[int]) -> Iterator[_FrameSize]:
    (path,) = files_of(source)
    with suppress(DataError, OSError), closing(VideoReader(path)) as video:
        for step in steps:
            frame = next(video.read(range(step, step + 1)), None)
            if frame is None:
                yield _FrameSize(step, None, video.frame_count)
            elif not isinstance(frame, LostFrames):
                height, width = (frame.planes or frame.get_image()).shape[:2]
                yield _FrameSize(step, (width, height), video.frame_count)


def check_id_reuse(rows: Sequence[CoverRow], problems: ErrorCollector) -> None:
    """Add a problem for each id that one source's `rows` use for two objects, which misdirects the interpolation."""
    rows_by_id: dict[float, dict[int, list[CoverRow]]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(rows, key=lambda row: row.step):
        if row.id != NO_ID:
            rows_by_id[row.id][row.step].append(row)
    unused_id = int(max(rows_by_id, default=0)) + 1
    for rows_by_step in rows_by_id.values():
        track = [step_rows[0] for step_rows in rows_by_step.values()]
        has_gaps = track[-1].step - track[0].step >= len(track)
        conflicts = _find_same_frame_conflicts(list(rows_by_step.values()), has_gaps)
        if has_gaps and not conflicts:
            conflicts = _find_enclosed_track_conflicts(track)
        for row, other_row in conflicts:
            problems.add(
                f"{row.origin}: its id is in use for another box at {other_row.origin}, so the frames between the rows "
                f"would not be covered; give the added rows an unused id, such as {unused_id}"
            )


def _find_same_frame_conflicts(
    rows_by_frame: Sequence[Sequence[CoverRow]], has_gaps: bool
) -> list[tuple[CoverRow, CoverRow]]:
    """Pair each row with an earlier, different one of its frame, unless all frames have equally many boxes."""
    box_counts = {len({tuple(row.box) for row in frame_rows}) for frame_rows in rows_by_frame}
    if len(box_counts) == 1 and not has_gaps:
        return []
    return [(row, first) for first, *others in rows_by_frame for row in others if tuple(row.box) != tuple(first.box)]


def _find_enclosed_track_conflicts(track: Sequence[CoverRow]) -> list[tuple[CoverRow, CoverRow]]:
    """Find two keyframes with a frame-by-frame track between them that their linear interpolation never overlaps.

    `track` has one row per step, in ascending order. A keyframe overlaps no box of an adjacent frame.
    """
    steps = np.array([row.step for row in track])
    boxes = np.array([row.box for row in track], np.float64)
    is_linked = np.pad((np.diff(steps) == 1) & _test_overlaps(boxes[:-1], boxes[1:]), 1)
    keyframe_indices = np.flatnonzero(~is_linked[:-1] & ~is_linked[1:]).tolist()
    conflicts = []
    for first, last in pairwise(keyframe_indices):
        if last - first == 1 or steps[last] - steps[first] == last - first:
            continue
        fractions = (steps[first + 1 : last] - steps[first]) / (steps[last] - steps[first])
        interpolated_boxes = boxes[first] + fractions[:, None] * (boxes[last] - boxes[first])
        if not _test_overlaps(interpolated_boxes, boxes[first + 1 : last]).any():
            conflicts += [(track[first], track[first + 1]), (track[last], track[last - 1])]
    return conflicts


def _test_overlaps(boxes: np.ndarray, other_boxes: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of the rows at which two (N, 4) arrays of x, y, w, h intersect."""
    ends = np.minimum(boxes[:, :2] + boxes[:, 2:], other_boxes[:, :2] + other_boxes[:, 2:])
    return (np.maximum(boxes[:, :2], other_boxes[:, :2]) < ends).all(axis=1)
