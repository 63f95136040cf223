"""Serialize the boxes of one image in the formats of labeling tools: YOLO, Pascal VOC and LabelMe."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from lcdetect.core.boxes import compute_centers


class ImageAnnotations(NamedTuple):
    """The N boxes of one image, for writing.

    Attributes
    ----------
    image_path : str
        The image path, relative to the directory of the label file.
    image_size : tuple of int
        (width, height) in pixels.
    boxes : ndarray of shape (N, 4)
        (x, y, w, h) in pixels, inside the image.
    class_names : sequence of str
        The class name of each box.
    class_indices : sequence of int
        The class index of each box.
    """

    image_path: str
    image_size: tuple[int, int]
    boxes: np.ndarray
    class_names: Sequence[str]
    class_indices: Sequence[int]


class LabelWriter(NamedTuple):
    """The file suffix of a label format, and the function that serializes an image's labels to it."""

    suffix: str
    serialize: Callable[[ImageAnnotations], str]


def _serialize_yolo(labels: ImageAnnotations) -> str:
    """Serialize `labels` as rows of `class cx cy w h`, in fractions of the image size."""
    normalized_boxes = np.hstack([compute_centers(labels.boxes), labels.boxes[:, 2:]]) / np.tile(labels.image_size, 2)
    rows = zip(labels.class_indices, normalized_boxes.tolist(), strict=True)
    return "".join(f"{class_index} {' '.join(f'{value:.6f}' for value in box)}\n" for class_index, box in rows)


def _serialize_voc(labels: ImageAnnotations) -> str:
    """Serialize `labels` with one-based pixel indices and inclusive xmax and ymax."""

    def add_children(parent: Element, **children: object) -> None:
        """Append one element to `parent` per keyword argument, with the name as its tag and the value as its text."""
        for tag, value in children.items():
            SubElement(parent, tag).text = str(value)

    root = Element("annotation")
    add_children(root, filename=labels.image_path.rpartition("/")[2])
    add_children(SubElement(root, "size"), width=labels.image_size[0], height=labels.image_size[1], depth=3)
    add_children(root, segmented=0)
    for name, (x, y, w, h) in zip(labels.class_names, labels.boxes.tolist(), strict=True):
        element = SubElement(root, "object")
        add_children(element, name=name, pose="Unspecified", truncated=0, difficult=0)
        left, top = round(x) + 1, round(y) + 1
        right, bottom = max(round(x + w), left), max(round(y + h), top)
        add_children(SubElement(element, "bndbox"), xmin=left, ymin=top, xmax=right, ymax=bottom)
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _serialize_labelme(labels: ImageAnnotations) -> str:
    """Serialize `labels` as LabelMe JSON, with each box as its top left and bottom right corners in pixels."""
    shapes: list[dict[str, object]] = [
        {
            "label": name,
            "points": [[round(x, 2), round(y, 2)], [round(x + w, 2), round(y + h, 2)]],
            "group_id": None,
            "description": "",
            "shape_type": "rectangle",
            "flags": {},
        }
        for name, (x, y, w, h) in zip(labels.class_names, labels.boxes.tolist(), strict=True)
    ]
    width, height = labels.image_size
    document: dict[str, object] = {
        "version": "5.0.1",
        "flags": {},
        "shapes": shapes,
        "imagePath": labels.image_path,
        "imageData": None,
    }
    return json.dumps(document | {"imageHeight": height, "imageWidth": width}, indent=2) + "\n"


LABEL_WRITERS = {
    "yolo": LabelWriter(".txt", _serialize_yolo),
    "voc": LabelWriter(".xml", _serialize_voc),
    "labelme": LabelWriter(".json", _serialize_labelme),
}
