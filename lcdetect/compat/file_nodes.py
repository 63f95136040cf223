"""Serialization of a cv2.FileNode as a JSON cascade file."""

import json
from typing import Any

import cv2


def node_to_json(node: cv2.FileNode) -> bytes:
    """Return a UTF-8 JSON document with the contents of `node` under the key "cascade"."""
    return json.dumps({"cascade": _convert_node(node)}).encode()


def _convert_node(node: cv2.FileNode) -> Any:
    """Convert `node` recursively to dicts, lists, strings and numbers."""
    if node.isMap():
        keys = node.keys()
        return {key: _convert_node(node.getNode(key)) for key in keys}
    if node.isSeq():
        return [_convert_node(node.at(index)) for index in range(node.size())]
    if node.isString():
        return node.string()
    return int(node.real()) if node.isInt() else node.real()
