"""Read MOT text: `frame, id, x, y, w, h, confidence, class, visibility`, with one-based frames and pixels."""

from pathlib import Path

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.io.labels.entries import (
    Annotation,
    ImageEntry,
    parse_integer,
    parse_number,
    read_numeric_rows,
    read_text_lines,
)


def read_mot(path: Path, problems: ErrorCollector) -> list[ImageEntry]:
    """Read a MOT file, with class names from a labels.txt in the same directory, if there is one.

    Parameters
    ----------
    path : Path
        The label file.
    problems : ErrorCollector
        Collects the errors of individual records, so that reading continues.

    Returns
    -------
    list of ImageEntry
        One per frame that has a row, with zero-based frames and pixels. Rows with confidence 0 are marked as ignored.
    """
    class_list_path = path.with_name("labels.txt")
    has_class_list = class_list_path.is_file() and class_list_path != path
    class_names = dict(enumerate((line for _, line in read_text_lines(class_list_path)), 1)) if has_class_list else {}
    entries: dict[int, ImageEntry] = {}
    field_count = 0
    for origin, fields in read_numeric_rows(path):
        with problems.catch_errors(origin):
            if len(fields) != (field_count := field_count or len(fields)):
                raise DataError(f"{len(fields)} numbers, where the first row has {field_count}")
            if not 6 <= len(fields) <= 10:
                raise DataError(f"{len(fields)} numbers, not MOT's frame, id, x, y, w, h and up to four more")
            frame_index = parse_integer(fields[0], "the frame (MOT counts from 1)", min_value=1) - 1
            values = [parse_number(text) for text in fields]
            confidence = values[6] if len(values) > 6 else 1.0
            class_id = int(values[7]) if len(values) in (8, 9) else -1  # Ten fields end in world coordinates.
            label = class_names.get(class_id, str(class_id)) if class_id >= 0 else ""
            x, y, w, h = values[2:6]
            annotation = Annotation(
                (x - 1, y - 1, w, h), origin, label, confidence == 0, {"score": confidence, "id": values[1]}
            )
            entries.setdefault(frame_index, ImageEntry(origin, frame_index=frame_index)).annotations.append(annotation)
    return list(entries.values())
