"""The result type that the detector passes to tracking, counting and drawing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from lcdetect.core.detection_fields import convert_fields
from lcdetect.core.errors import DataError
from lcdetect.core.subjects import infer_subject

_UNSET_WINDOWS = np.empty((0, 4))
_PER_BOX_FIELDS = ("boxes", "scores", "windows", "classes", "ids", "body_boxes")


class _Row(NamedTuple):
    box: np.ndarray  # x, y, w, h
    score: float
    window: np.ndarray


class Detection(_Row):
    """One row of `Detections`. It unpacks as (box, score, window); `class_name` and `id` are attributes only."""

    class_name: str | None = None
    id: int | None = None


@dataclass(frozen=True, eq=False)
class Detections:
    """Boxes with scores. Indexing and iteration select rows, as for an array.

    Attributes
    ----------
    boxes : ndarray of float64, shape (N, 4)
        x, y, w, h in pixels.
    scores : ndarray of float64, shape (N,)
        From 0 to 1. Inside the pipeline, before calibration, any real number.
    windows : ndarray of float64, shape (N, 4)
        The detection windows that contain the boxes. Defaults to `boxes`.
    classes : ndarray of str, shape (N,), or None
        Class names, from a multi-class model.
    ids : ndarray of int64, shape (N,), or None
        Track IDs, from a tracker.
    body_boxes : ndarray of float64, shape (N, 4), or None
        Full-body x, y, w, h, from a model that regresses them. `bodies` returns these, or estimates if None.
    subject : {"heads", "bodies", "objects"} or None
        What the boxes contain.
    unconfirmed : ndarray of float64, shape (M, 4), or None
        Boxes to which a tracker has not yet assigned an ID. `hide` redacts them too.

    Examples
    --------
    >>> detections = Detections([[10, 20, 8, 10]], [0.9])  # from any detector
    >>> detections[detections.scores > 0.5].xyxy
    array([[10., 20., 18., 30.]])
    """

    boxes: np.ndarray
    scores: np.ndarray
    windows: np.ndarray = field(default_factory=lambda: _UNSET_WINDOWS)
    classes: np.ndarray | None = None
    ids: np.ndarray | None = None
    body_boxes: np.ndarray | None = None
    subject: str | None = None
    unconfirmed: np.ndarray | None = None

    def __post_init__(self) -> None:
        # The pipeline creates many instances per frame, always from arrays and with windows. Their values are not
        # checked here: each public function that takes Detections calls `validate`.
        if self.windows is _UNSET_WINDOWS:
            fields = convert_fields(vars(self) | {"windows": self.boxes})
        elif type(self.boxes) is type(self.scores) is type(self.windows) is np.ndarray:
            return
        else:
            fields = convert_fields(vars(self))
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def validate(self) -> "Detections":
        """Return a copy whose fields are checked and converted to their documented shapes and dtypes.

        Kernels do not check bounds, and the arrays are mutable, so call it on each instance that a user passes in.

        Raises
        ------
        DataError
            If a field has the wrong length, shape or dtype, a value is NaN, infinite or beyond 1e12, or a box's
            width or height is not positive.
        """
        return Detections(**convert_fields(vars(self)))

    @classmethod
    def from_xyxy(cls, corners: ArrayLike, scores: ArrayLike, **fields: Any) -> "Detections":
        """Create validated detections from (N, 4) `corners` as x1, y1, x2, y2, (N,) `scores` and other `fields`."""
        try:
            boxes = np.array(corners, np.float64, ndmin=2)
            if boxes.size:
                boxes[:, 2:] -= boxes[:, :2]
        except (TypeError, ValueError, OverflowError) as error:
            raise DataError(f"corners must be rows of four numbers x1, y1, x2, y2: {error}") from error
        return cls(boxes, scores, **fields).validate()  # type: ignore[arg-type]

    @property
    def xyxy(self) -> np.ndarray:
        """The boxes as a new (N, 4) array of left, top, right and bottom, in pixels."""
        return np.hstack([self.boxes[:, :2], self.boxes[:, :2] + self.boxes[:, 2:]])

    @property
    def bodies(self) -> np.ndarray:
        """Estimated full-body boxes, (N, 4) as x, y, w, h. They may extend beyond the image."""
        if self.body_boxes is not None:
            return self.body_boxes
        return infer_subject(self.boxes, self.subject).estimate_body_boxes(self.boxes)

    def __len__(self) -> int:
        return len(self.scores)

    @overload
    def __getitem__(self, index: int) -> Detection: ...

    @overload
    def __getitem__(self, index: slice | np.ndarray | list[int]) -> "Detections": ...

    def __getitem__(self, index: int | slice | np.ndarray | list[int]) -> "Detection | Detections":
        """Return a `Detection` for an integer `index`, or `Detections` for a slice, a mask or a list of indices."""
        if isinstance(index, int | np.integer):
            detection = Detection(self.boxes[index], float(self.scores[index]), self.windows[index])
            detection.class_name = None if self.classes is None else str(self.classes[index])
            detection.id = None if self.ids is None else int(self.ids[index])
            return detection
        return Detections(
            self.boxes[index],
            self.scores[index],
            self.windows[index],
            None if self.classes is None else self.classes[index],
            None if self.ids is None else self.ids[index],
            None if self.body_boxes is None else self.body_boxes[index],
            self.subject,
            self.unconfirmed,
        )

    def __iter__(self) -> Iterator[Detection]:
        return (self[row] for row in range(len(self)))

    @classmethod
    def concatenate(cls, batches: Sequence["Detections"]) -> "Detections":
        """Concatenate `batches`, keeping each per-box field that every non-empty batch has.

        `batches` must not be empty. The result has no `unconfirmed`, and its subject is "objects" if theirs differ.
        """
        batches = [batch for batch in batches if len(batch)] or batches[:1]
        columns = {name: [getattr(batch, name) for batch in batches] for name in _PER_BOX_FIELDS}
        common_fields: dict[str, Any] = {
            name: np.concatenate(arrays)
            for name, arrays in columns.items()
            if all(array is not None for array in arrays)
        }
        subjects = {batch.subject for batch in batches}
        return cls(**common_fields, subject=subjects.pop() if len(subjects) == 1 else "objects")

    def of_class(self, name: str) -> "Detections":
        """Return the detections of the class `name`, or all of them if `name` is empty.

        If `classes` is None, a non-empty `name` matches nothing.
        """
        return self[np.flatnonzero(self.classes == name)] if name else self

    def sort_by_score(self) -> "Detections":
        """Return the detections in order of descending score. The sort is stable."""
        return self[np.argsort(-self.scores, kind="stable")]

    def scale_boxes(self, scale_x: float, scale_y: float) -> "Detections":
        """Return a copy with `boxes`, `windows` and `body_boxes` multiplied by `scale_x` and `scale_y`.

        `unconfirmed` is not scaled.
        """
        factors = np.array([scale_x, scale_y, scale_x, scale_y])
        bodies = None if self.body_boxes is None else self.body_boxes * factors
        return replace(self, boxes=self.boxes * factors, windows=self.windows * factors, body_boxes=bodies)

    def to_dict(self) -> dict[str, list[Any]]:
        """Return the columns x, y, w, h, score and, if present, class and id, for `pandas.DataFrame` or `json.dump`."""
        columns = dict(zip("xywh", self.boxes.T.tolist(), strict=True))
        extra_columns = {"score": self.scores, "class": self.classes, "id": self.ids}
        return columns | {name: values.tolist() for name, values in extra_columns.items() if values is not None}
