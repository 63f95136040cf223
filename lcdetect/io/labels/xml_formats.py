"""Dispatch XML label files by root element, and parse the CVML (PETS) and dlib formats."""

from pathlib import Path
from xml.etree.ElementTree import Element

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.core.files import read_bytes
from lcdetect.io.labels.cvat import parse_cvat
from lcdetect.io.labels.entries import Annotation, ImageEntry, parse_integer, parse_number, parse_track_id
from lcdetect.io.labels.voc import parse_voc
from lcdetect.io.xml_tree import get_line_number, get_text, parse_xml

MAX_XML_BYTES = 256 << 20


def read_xml_labels(path: Path, problems: ErrorCollector) -> list[ImageEntry] | None:
    """Return the entries of the Pascal VOC, CVAT, dlib or CVML file at `path`, or None for any other XML."""
    root = parse_xml(read_bytes(path, MAX_XML_BYTES), path)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag == "annotation" or (root.tag == "annotations" and root.find("object") is not None):
        return [parse_voc(root, path, problems)]
    if root.tag == "annotations":
        return parse_cvat(root, path, problems)
    if root.tag == "dataset" and root.find("images") is not None:
        return _parse_dlib(root, path, problems)
    return _parse_cvml(root, path, problems) if root.tag == "dataset" and root.find("frame") is not None else None


def _parse_dlib(root: Element, path: Path, problems: ErrorCollector) -> list[ImageEntry]:
    """Return one entry per `<image>` of a dlib (imglab) document, adding invalid boxes to `problems`."""
    entries = []
    for image in root.findall("images/image"):
        entries.append(entry := ImageEntry(f"{path}:{get_line_number(image)}", [image.get("file", "")]))
        for box in image.findall("box"):
            with problems.catch_errors(origin := f"{path}:{get_line_number(box)}"):
                values = [parse_number(box.get(name, ""), name) for name in ("left", "top", "width", "height")]
                entry.annotations.append(Annotation(values, origin, get_text(box, "label"), box.get("ignore") == "1"))
    return entries


def _parse_cvml(root: Element, path: Path, problems: ErrorCollector) -> list[ImageEntry]:
    """Return one entry per `<frame>` of a CVML document, with center-based boxes converted to (x, y, w, h)."""
    entries = []
    for frame in root.findall("frame"):
        with problems.catch_errors(origin := f"{path}:{get_line_number(frame)}"):
            entries.append(
                entry := ImageEntry(origin, frame_index=parse_integer(frame.get("number", ""), "the frame's number"))
            )
            elements = frame.findall("objectlist/object")
            for element, box in ((parent, box) for parent in elements for box in parent.findall("box")):
                with problems.catch_errors(origin := f"{path}:{get_line_number(box)}"):
                    if "xc" not in box.attrib:
                        raise DataError("the box has no xc")
                    x, y, w, h = (parse_number(box.get(name, ""), name) for name in ("xc", "yc", "w", "h"))
                    entry.annotations.append(
                        Annotation((x - w / 2, y - h / 2, w, h), origin, attributes=parse_track_id(element.get("id")))
                    )
    return entries
