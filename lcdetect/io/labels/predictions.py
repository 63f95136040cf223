"""Read predicted boxes and scores from CSV, MOT, WIDER or COCO results files."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lcdetect.core.errors import DataError, ErrorCollector, require
from lcdetect.io.labels.entries import Annotation, ImageEntry, reject_normalized_boxes
from lcdetect.io.labels.formats import LABEL_FORMATS
from lcdetect.io.labels.layouts import LabelFinder
from lcdetect.io.labels.splits import ALL_SPLITS
from lcdetect.io.labels.table import is_data_frame, read_data_frame

_PREDICTION_FORMATS = {
    "csv": "csv",
    "mot": "mot",
    "wider": "wider",
    "wider-predictions": "wider",
    "coco-results": "coco",
}


@dataclass(frozen=True, eq=False)
class ImagePredictions:
    """The N predictions for one image or frame.

    Attributes
    ----------
    entry : ImageEntry
        Identifies the image or frame.
    boxes : ndarray of shape (N, 4), float64
        (x, y, w, h) in pixels.
    scores : ndarray of shape (N,), float64
        Confidence scores.
    track_ids : ndarray of shape (N,), float64
        Track IDs, or -1 for none.
    classes : ndarray of shape (N,), str
        Lower-case class names, or empty strings.
    """

    entry: ImageEntry
    boxes: np.ndarray
    scores: np.ndarray
    track_ids: np.ndarray
    classes: np.ndarray


def read_predictions(
    source: Any, require_unit_scores: bool, classes: Collection[str] = (), class_ids: Mapping[str, str] | None = None
) -> tuple[str, list[ImagePredictions]]:
    """Read predictions, dropping zero-size boxes.

    Parameters
    ----------
    source : path or DataFrame
        A prediction file, a directory of them, or a table.
    require_unit_scores : bool
        Whether a score outside [0, 1] is an error.
    classes : collection of str
        Lower-case ground truth classes. If the predictions have several classes, only these are kept.
    class_ids : mapping of str to str, optional
        Ground truth class names by COCO category ID.

    Returns
    -------
    prediction_format : str
        "csv", "mot", "wider" or "coco".
    predictions : list of ImagePredictions
        One per image or frame.
    """
    problems = ErrorCollector()
    prediction_format, entries = _read_entries(source, problems)
    reject_normalized_boxes(entries)
    if class_ids:
        for entry in entries:
            entry.annotations = [
                replace(annotation, label=class_ids.get(annotation.class_id, annotation.label))
                for annotation in entry.annotations
            ]
    if classes:
        _keep_classes(entries, classes)
    predictions = []
    for entry in entries:
        for annotation in entry.annotations:
            _validate_prediction(annotation, require_unit_scores, problems)
        # Published results contain a few zero-size boxes.
        annotations = [annotation for annotation in entry.annotations if min(annotation.box[2:]) > 0]
        boxes = np.array([annotation.box for annotation in annotations], np.float64).reshape(-1, 4)
        scores, track_ids = (
            np.array([annotation.attributes.get(name, -1) for annotation in annotations], np.float64)
            for name in ("score", "id")
        )
        predictions.append(
            ImagePredictions(
                entry,
                boxes,
                scores,
                track_ids,
                np.array([annotation.label.casefold() for annotation in annotations], str),
            )
        )
    problems.raise_if_errors()
    return prediction_format, predictions


def _read_entries(source: Any, problems: ErrorCollector) -> tuple[str, list[ImageEntry]]:
    """Return the format ("csv", "mot", "wider" or "coco") and the entries of `source`, a path or DataFrame."""
    if is_data_frame(source):
        return "csv", read_data_frame(source, problems)
    file_groups = LabelFinder(ALL_SPLITS, accept_scores=True).find_files(Path(source))
    error_message = (
        f"{source}: predictions must be CSV with a score column, in MOT's or WIDER's format, or COCO results"
    )
    require(file_groups, error_message)
    require(len(file_groups) == 1, f"{source}: holds {len(file_groups)} sets of predictions; name one of them")
    files = file_groups[0]
    require(
        files.label_format in _PREDICTION_FORMATS,
        f"{error_message}, not {LABEL_FORMATS[files.label_format].display_name}",
    )
    return _PREDICTION_FORMATS[files.label_format], LABEL_FORMATS[files.label_format].read(files, problems)


def _keep_classes(entries: list[ImageEntry], classes: Collection[str]) -> None:
    """Remove the annotations of classes other than `classes` from `entries`, in place.

    Single-class predictions are all kept, whatever their class name. Otherwise, DataError is raised if none of
    `classes` is predicted.
    """
    annotations = [annotation for entry in entries for annotation in entry.annotations]
    predicted_classes = {annotation.label.casefold() or annotation.class_id for annotation in annotations}
    if len(predicted_classes) < 2:
        return
    requested = set(classes)
    if not requested & predicted_classes:
        class_summary = ", ".join(sorted(predicted_classes)[:30])
        raise DataError(
            f"{annotations[0].origin}: none of the predictions' classes ({class_summary}) "
            f"is {', '.join(sorted(classes))}"
        )
    for entry in entries:
        entry.annotations = [
            annotation
            for annotation in entry.annotations
            if (annotation.label.casefold() or annotation.class_id) in requested
        ]


def _validate_prediction(annotation: Annotation, require_unit_score: bool, problems: ErrorCollector) -> None:
    """Raise DataError if `annotation` has no score or is a point.

    If `require_unit_score`, a score outside [0, 1] is added to `problems`.
    """
    score = annotation.attributes.get("score")
    if score is None:
        raise DataError(f"{annotation.origin}: the box has no score")
    if "point" in annotation.attributes:
        raise DataError(f"{annotation.origin}: a prediction must be a box, with w and h")
    if require_unit_score and not 0 <= score <= 1:
        problems.add(f"{annotation.origin}: the score {score:g} is not in 0..1")


def format_wider_predictions(name: str, boxes: np.ndarray, scores: np.ndarray) -> str:
    """Return the WIDER results text of the image `name`: (N, 4) `boxes` as (x, y, w, h), and (N,) `scores`."""
    rows = (f"{x:.2f} {y:.2f} {w:.2f} {h:.2f} {score:.7g}\n" for (x, y, w, h), score in zip(boxes, scores, strict=True))
    return f"{name}\n{len(scores)}\n{''.join(rows)}"
