"""Parse CVAT XML, in its image and video variants."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.core.files import MAX_TEXT_BYTES, read_bytes
from lcdetect.io.labels.entries import (
    Annotation,
    ImageEntry,
    compute_bounding_box,
    compute_rotated_bounds,
    parse_image_size,
    parse_integer,
    parse_number,
    parse_track_id,
)
from lcdetect.io.labels.splits import parse_split_name
from lcdetect.io.xml_tree import get_line_number

_AREA_SHAPES = ("box", "polygon", "ellipse", "mask")
_ZERO_AREA_SHAPES = ("points", "polyline", "skeleton", "cuboid")


def has_subsets(path: Path) -> bool:
    """Return whether the CVAT file at `path` assigns its images to subsets (splits)."""
    return bool(re.search(rb"<image [^>]*subset=", read_bytes(path, MAX_TEXT_BYTES)))


def parse_cvat(root: Element, path: Path, problems: ErrorCollector) -> list[ImageEntry]:
    """Parse the images and tracks of a CVAT document.

    Parameters
    ----------
    root : Element
        The `<annotations>` element.
    path : Path
        The label file.
    problems : ErrorCollector
        Collects the errors of individual records, so that reading continues.

    Returns
    -------
    list of ImageEntry
        One per image, then one per video frame that has a shape or is the first of the task.
    """
    entries = []
    for image in root.findall("image"):
        with problems.catch_errors(origin := f"{path}:{get_line_number(image)}"):
            name, subset = image.get("name", ""), image.get("subset", "")  # Projects have subset directories.
            entry = ImageEntry(origin, [f"{subset}/{name}", name] if subset else [name])
            entry.split = parse_split_name(subset) or subset.lower()
            entry.image_size = parse_image_size(image.get("width"), image.get("height"))
            entries.append(entry)
            for shape in image:
                with problems.catch_errors(origin := f"{path}:{get_line_number(shape)}"):
                    _add_shape(entry, shape, origin, shape.get("label", ""), {})
    return entries + (_parse_tracks(root, path, problems) if root.find("track") is not None or not entries else [])


def _parse_tracks(root: Element, path: Path, problems: ErrorCollector) -> list[ImageEntry]:
    """Convert the `<track>` elements of a single video task to per-frame entries."""
    tasks = [*root.findall("meta/task"), *root.findall("meta/job"), *root.findall("meta/project/tasks/task")]
    if len(tasks) > 1:
        raise DataError(
            f"{path}:{get_line_number(tasks[1])}: holds the videos of {len(tasks)} tasks; export each task alone"
        )
    entries_by_frame: dict[int, ImageEntry] = {}
    annotated_frames = None
    with problems.catch_errors(origin := f"{path}:{get_line_number(tasks[0] if tasks else root)}"):
        if annotated_frames := _parse_task_frames(tasks[0]) if tasks else None:
            entries_by_frame[annotated_frames[0]] = ImageEntry(origin, frame_index=annotated_frames[0])
    for track in root.findall("track"):
        for shape in (shape for shape in track if shape.get("outside") != "1" and shape.tag != "attribute"):
            with problems.catch_errors(origin := f"{path}:{get_line_number(shape)}"):
                frame_index = parse_integer(shape.get("frame", ""), "frame")
                entry = entries_by_frame.setdefault(frame_index, ImageEntry(origin, frame_index=frame_index))
                _add_shape(entry, shape, origin, track.get("label", ""), parse_track_id(track.get("id")))
    image_size = parse_image_size(
        *(root.findtext(f"meta//original_size/{dimension}") for dimension in ("width", "height"))
    )
    for entry in entries_by_frame.values():
        entry.annotated_frames, entry.image_size = annotated_frames, image_size
    return list(entries_by_frame.values())


def _parse_task_frames(task: Element) -> range | None:
    """Return the frame indices of `task`, or None if it has no stop_frame. A frame filter sets the range's step."""
    stop = (task.findtext("stop_frame") or "").strip()
    if not stop:
        return None
    step = re.search(r"step\s*=\s*(\d+)", task.findtext("frame_filter") or "")
    start = parse_integer((task.findtext("start_frame") or "").strip() or "0", "start_frame")
    return range(start, parse_integer(stop, "stop_frame", start) + 1, parse_integer(step[1], "step", 1) if step else 1)


def _add_shape(entry: ImageEntry, shape: Element, origin: str, label: str, attributes: dict[str, float]) -> None:
    """Append the bounding box of `shape` to `entry`, or count it as skipped if it is in `_ZERO_AREA_SHAPES`."""
    if shape.tag in _AREA_SHAPES:
        entry.annotations.append(Annotation(_parse_box(shape), origin, label, attributes=attributes))
    entry.skipped_shape_count += shape.tag in _ZERO_AREA_SHAPES


def _parse_box(shape: Element) -> tuple[float, float, float, float]:
    """Return the axis-aligned bounds (x, y, w, h) of a mask, polygon, box or ellipse."""

    def parse_attributes(*names: str) -> list[float]:
        return [parse_number(shape.get(name, ""), name) for name in names]

    if shape.tag == "mask":
        x, y, w, h = parse_attributes("left", "top", "width", "height")
        return x, y, w, h
    if shape.tag == "polygon":
        pairs = [pair.split(",") for pair in shape.get("points", "").split(";")]
        if any(len(pair) != 2 for pair in pairs):
            raise DataError("its points are not pairs of x,y")
        return compute_bounding_box([(parse_number(x), parse_number(y)) for x, y in pairs])
    angle = math.radians(parse_number(shape.get("rotation", "0"), "rotation"))
    if shape.tag == "box":
        left, top, right, bottom = parse_attributes("xtl", "ytl", "xbr", "ybr")
        return compute_rotated_bounds(
            (left + right) / 2, (top + bottom) / 2, abs(right - left), abs(bottom - top), angle
        )
    cos, sin = math.cos(angle), math.sin(angle)
    x, y, radius_x, radius_y = parse_attributes("cx", "cy", "rx", "ry")
    w, h = 2 * math.hypot(radius_x * cos, radius_y * sin), 2 * math.hypot(radius_x * sin, radius_y * cos)
    return x - w / 2, y - h / 2, w, h
