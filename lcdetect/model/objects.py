"""Object statistics derived from the training labels: classes, size ranges, and non-maximum suppression settings."""

from typing import Annotated

import msgspec

from lcdetect.core.validation import Record, limit_range

MAX_CLASSES = 32
UNBOUNDED_BOX_SIZE = 1e5  # `ObjectClass.max_size` of a class with no upper size limit
_BoxSize = Annotated[float, limit_range(0.25, 1e6)]


class ObjectClass(Record, frozen=True, rename={"min_size": "least", "max_size": "most"}):
    """One object class. `rename` maps field names to stored keys.

    Attributes
    ----------
    name : str
        Class name; empty if the labels had none.
    min_size, max_size : float
        Range of box sizes, sqrt(w * h) in pixels, that a scan covers by default.
    """

    name: Annotated[str, msgspec.Meta(max_length=200)]
    min_size: _BoxSize
    max_size: _BoxSize


# A field missing from a file gets its default, so each default must match the behavior before the field was added.
class Objects(
    Record,
    frozen=True,
    rename={
        "nms_iou": "overlap",
        "soft_nms_delta": "softness",
        "grouping_iou": "agreement",
        "max_outer_ratio": "most_around",
    },
):
    """A model's object classes and how their boxes are merged. `rename` maps field names to stored keys.

    Attributes
    ----------
    classes : tuple of ObjectClass
        Classes, in the order of their indices.
    nms_iou : float
        IoU at which two boxes of one class count as the same object.
    soft_nms_delta : float
        If nonzero, the "nms" rule becomes Gaussian Soft-NMS: where the IoU reaches `nms_iou`, the lower score is
        multiplied by exp(-IoU ** 2 / soft_nms_delta).
    grouping_iou : float
        Minimum IoU of the boxes that are averaged after each refiner. `nms_iou` is used instead if it is larger.
    max_outer_ratio : float
        A box suppresses lower-scoring boxes that enclose it, up to this multiple of its size.
    """

    classes: Annotated[tuple[ObjectClass, ...], msgspec.Meta(min_length=1, max_length=MAX_CLASSES)]
    nms_iou: Annotated[float, limit_range(0.05, 1)] = 0.3
    soft_nms_delta: Annotated[float, limit_range(0, 10)] = 0.0
    grouping_iou: Annotated[float, limit_range(0.05, 1)] = 0.6
    max_outer_ratio: Annotated[float, limit_range(1, 100)] = 2.0

    @property
    def class_names(self) -> tuple[str, ...]:
        """Names of the classes, in index order."""
        return tuple(object_class.name for object_class in self.classes)

    @property
    def min_size(self) -> float:
        """Smallest box size of any class, in pixels."""
        return min(object_class.min_size for object_class in self.classes)

    @property
    def max_size(self) -> float:
        """Largest box size of any class, in pixels."""
        return max(object_class.max_size for object_class in self.classes)

    def scale_sizes(self, factor: float) -> "Objects":
        """Return a copy with each class's size range multiplied by `factor` and rounded to three decimals."""
        classes = (
            object_class.replace(
                min_size=round(object_class.min_size * factor, 3), max_size=round(object_class.max_size * factor, 3)
            )
            for object_class in self.classes
        )
        return self.replace(classes=tuple(classes))
