"""Parse OpenCV's FileStorage formats (XML, YAML and JSON) into one XML element tree."""

import json
from itertools import count
from typing import Any
from xml.etree.ElementTree import Element, SubElement

import yaml

from lcdetect.core.errors import DataError, require
from lcdetect.core.files import PathLike
from lcdetect.io.xml_tree import MAX_ELEMENTS, MAX_NESTING_DEPTH, parse_xml, strip_comments

_MAX_YAML_BYTES = 8 << 20  # YAML parsing is slow.


def parse_storage(content: bytes, path: PathLike) -> Element:
    """Return the root element of the FileStorage `content`, whose format is detected from its first bytes.

    Raises
    ------
    DataError
        If `content` is HTML, in an unknown format, malformed or too large. The message names `path`.
    """
    head = content[:4096].lower()
    if any(marker in strip_comments(head) for marker in (b"<html", b"<!doctype html")):
        raise DataError(f"{path}: this is a web page, not a model; download the raw file")
    prefix = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if prefix.startswith(b"<"):
        return parse_xml(content, path)
    if not prefix.startswith((b"{", b"%yaml")):
        cause = "neither an lcdetect model nor an OpenCV cascade" if content else "the file is empty"
        raise DataError(f"{path}: {cause}")
    try:
        return _build_element_tree(json.loads(content) if prefix.startswith(b"{") else _parse_yaml(content))
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{path}: not a readable OpenCV cascade: {error}") from error


def _parse_yaml(content: bytes) -> Any:
    """Parse OpenCV's YAML dialect into dicts, lists and strings. Raise DataError if `content` exceeds 8 MB."""
    require(len(content) <= _MAX_YAML_BYTES, f"YAML has a limit of {_MAX_YAML_BYTES >> 20} MB")
    valid_yaml = content.replace(b"%", b"#", 1)  # Comment out OpenCV's invalid %YAML:1.0 directive.
    return yaml.load(valid_yaml, yaml.BaseLoader)  # BaseLoader builds only strings, lists and dicts.


def _build_element_tree(tree: Any) -> Element:
    """Convert a parsed YAML or JSON `tree` to elements. As in OpenCV's XML, nested list items have the tag "_"."""
    element_counter = count()

    def fill_element(element: Element, value: Any, depth: int) -> None:
        """Store `value` in `element` recursively: as children, or as space-separated text if it is scalars."""
        require(
            depth < MAX_NESTING_DEPTH and next(element_counter) < MAX_ELEMENTS,
            "nested too deeply, or too many elements",
        )
        items = value if isinstance(value, list) else [value]
        if isinstance(value, dict):
            for key, child in value.items():
                fill_element(SubElement(element, key), child, depth + 1)
        elif any(isinstance(item, dict | list) for item in items):
            for item in items:
                fill_element(SubElement(element, "_"), item, depth + 1)
        else:
            element.text = " ".join(map(str, items))

    root = Element("opencv_storage")
    fill_element(root, tree, 0)
    return root
