"""Parse OpenCV's Haar and LBP cascades, in the new (traincascade) and old (haartraining) formats."""

from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike
from lcdetect.io.model_file import build_model_from_header
from lcdetect.io.opencv_storage import parse_storage
from lcdetect.io.xml_tree import get_line_number
from lcdetect.model.cascade import MAX_NODES, Cascade
from lcdetect.model.families import FeatureType
from lcdetect.model.model import RELATIVE_BOX_BY_WINDOW, Model, ScanConfig

Feature = tuple[FeatureType, list[list[float]]]  # The list has three rows of (x, y, width, height, weight).


class _ElementError(Exception):
    """A parse error whose message starts with the line number of the element."""

    def __init__(self, element: Element, cause: str) -> None:
        super().__init__(f"{get_line_number(element)}: {cause}")


@dataclass
class _CascadeLists:
    """The arrays of a `Cascade`, accumulated as lists during parsing."""

    features: list[Feature] = field(default_factory=list)
    splits: list[list[float]] = field(default_factory=list)  # Per node: a threshold, or eight 32-bit LBP subset words.
    children: list[list[float]] = field(default_factory=list)
    leaves: list[float] = field(default_factory=list)
    tree_sizes: list[int] = field(default_factory=list)
    stage_sizes: list[int] = field(default_factory=list)
    stage_thresholds: list[float] = field(default_factory=list)


def parse_opencv_cascade(content: bytes, path: PathLike) -> tuple[Model, bool]:
    """Parse an OpenCV cascade.

    Parameters
    ----------
    content : bytes
        XML, YAML or JSON.
    path : path
        File name for error messages.

    Returns
    -------
    model : Model
    has_offset : bool
        Whether the file stores the position of the object's box in the window. Only lcdetect's exports can.

    Raises
    ------
    DataError
        If `content` is not a valid Haar or LBP cascade.
    """
    root = parse_storage(content, path)
    try:
        if root.tag != "opencv_storage" or not len(root):
            raise _ElementError(
                root, f"not an OpenCV cascade: the root is <{root.tag}>, not a non-empty <opencv_storage>"
            )
        cascade = _parse_old_format(root[0]) if root[0].find("size") is not None else _parse_new_format(root[0])
        if chunks := root.findall("lcdetect/_"):
            header = bytes.fromhex("".join((chunk.text or "").strip().strip('"x') for chunk in chunks))
            model = build_model_from_header(cascade, header)
            return model, model.face != RELATIVE_BOX_BY_WINDOW["object"] or model.settings.get("window") == "object"
    except _ElementError as error:
        raise DataError(f"{path}:{error}") from error
    except ValueError as error:
        raise DataError(f"{path}: {error}") from error
    # With a third of the stages optional, a low score threshold extends the ROC curves of OpenCV's stock cascades to
    # ten false positives in a small frame.
    return Model(cascade, scanning=ScanConfig(min_dense_scale=2.0, optional_stages=cascade.stage_count // 3)), False


def _get_child(element: Element, tag: str) -> Element:
    """Return the first child `tag` of `element`, or raise _ElementError if there is none."""
    if (child := element.find(tag)) is None:
        raise _ElementError(element, f"<{tag}> is missing")
    return child


def _parse_numbers(element: Element, count: int | None = None) -> list[float]:
    """Parse the text of `element` as numbers of magnitude below 1e38, exactly `count` unless that is None."""
    try:
        values = [float(token) for token in (element.text or "").split()]
    except ValueError as error:
        raise _ElementError(element, f"<{element.tag}> must contain numbers: {str(error)[:80]}") from error
    if count is not None and len(values) != count:
        raise _ElementError(element, f"<{element.tag}> contains {len(values)} numbers, expected {count}")
    if not all(abs(value) < 1e38 for value in values):
        raise _ElementError(element, f"<{element.tag}> contains a number that is not finite")
    return values


def _parse_child_number(element: Element, tag: str) -> float:
    """Parse the single number in the child `tag` of `element`."""
    return _parse_numbers(_get_child(element, tag), 1)[0]


def _parse_haar_feature(element: Element) -> Feature:
    """Parse an upright or tilted Haar feature, zero-padded to three rectangles."""
    rects = [_parse_numbers(rect, 5) for rect in _get_child(element, "rects")]
    if not 1 <= len(rects) <= 3:
        raise _ElementError(element, f"a feature has {len(rects)} rectangles, not 1 to 3")
    tilted = element.find("tilted") is not None and _parse_child_number(element, "tilted") != 0
    return FeatureType.TILTED if tilted else FeatureType.HAAR, rects + [[0.0] * 5] * (3 - len(rects))


def _parse_lbp_feature(element: Element) -> Feature:
    """Parse an LBP feature, zero-padded to three rectangles."""
    return FeatureType.LBP, [[*_parse_numbers(_get_child(element, "rect"), 4), 0.0], [0.0] * 5, [0.0] * 5]


def _parse_new_format(element: Element) -> Cascade:
    """Parse a cascade in the traincascade format, whose nodes index a shared list of features."""
    feature_type = (_get_child(element, "featureType").text or "").strip().strip('"').upper()
    if feature_type not in ("HAAR", "LBP"):
        raise _ElementError(element, f"{feature_type[:20]} cascades are not supported, only HAAR and LBP")
    feature_pool = [
        (_parse_lbp_feature if feature_type == "LBP" else _parse_haar_feature)(feature)
        for feature in _get_child(element, "features")
    ]
    # Each node has two children and a feature index, then an LBP subset or a threshold.
    node_length = 3 + (8 if feature_type == "LBP" else 1)
    lists = _CascadeLists()
    for stage in _get_child(element, "stages"):
        trees = _get_child(stage, "weakClassifiers")
        for tree in trees:
            values = _parse_numbers(_get_child(tree, "internalNodes"))
            nodes = [values[start : start + node_length] for start in range(0, len(values), node_length)]
            if len(values) % node_length or not all(
                node[2].is_integer() and 0 <= node[2] < len(feature_pool) for node in nodes
            ):
                raise _ElementError(tree, "a node is incomplete, or its feature index is out of range")
            lists.features += [feature_pool[int(node[2])] for node in nodes]
            lists.splits += [node[3:] for node in nodes]
            lists.children += [node[:2] for node in nodes]
            lists.leaves += _parse_numbers(_get_child(tree, "leafValues"), len(nodes) + 1)
            lists.tree_sizes.append(len(nodes))
            if len(lists.features) > MAX_NODES:
                raise _ElementError(tree, f"more than {MAX_NODES} nodes")
        lists.stage_sizes.append(len(trees))
        lists.stage_thresholds.append(_parse_child_number(stage, "stageThreshold"))
    if set(lists.tree_sizes) == {1}:  # OpenCV ignores the children of stumps.
        lists.children = [[0, -1]] * len(lists.children)
    return _build_cascade([_parse_child_number(element, "width"), _parse_child_number(element, "height")], lists)


def _parse_old_format(element: Element) -> Cascade:
    """Parse a cascade in the haartraining format, whose nodes contain their features.

    The stages' parent and next links are ignored, as in OpenCV: a tree of stages is evaluated as one chain.
    """
    lists = _CascadeLists()
    for stage in _get_child(element, "stages"):
        trees = _get_child(stage, "trees")
        for tree in trees:
            leaves: list[float] = []
            for node in tree:
                children = []
                for branch in ("left", "right"):
                    if node.find(f"{branch}_val") is None:
                        children.append(_parse_child_number(node, f"{branch}_node"))
                        if children[-1] <= 0:
                            raise _ElementError(node, "a tree is cyclic: a node points to the root")
                    else:
                        children.append(-len(leaves))
                        leaves.append(_parse_child_number(node, f"{branch}_val"))
                lists.features.append(_parse_haar_feature(_get_child(node, "feature")))
                lists.splits.append([_parse_child_number(node, "threshold")])
                lists.children.append(children)
            if len(leaves) != len(tree) + 1:
                raise _ElementError(tree, f"a tree of {len(tree)} nodes has {len(leaves)} leaves")
            lists.leaves += leaves
            lists.tree_sizes.append(len(tree))
        lists.stage_sizes.append(len(trees))
        lists.stage_thresholds.append(_parse_child_number(stage, "stage_threshold"))
    return _build_cascade(_parse_numbers(_get_child(element, "size"), 2), lists)


def _to_integers(values: Any, description: str, limit: int = 2**31 - 1) -> np.ndarray:
    """Convert `values` to an int64 array.

    Raise a DataError naming `description` if a value is fractional or its magnitude exceeds `limit`.
    """
    array = np.array(values, np.float64)
    if ((array != array.round()) | (abs(array) > limit)).any():
        raise DataError(f"{description} must be an integer between {-limit} and {limit}")
    return array.astype(np.int64)


def _build_cascade(size: list[float], lists: _CascadeLists) -> Cascade:
    """Build a cascade from the window `size` (width, height) and the parsed `lists`."""
    if not lists.features:
        raise DataError("the cascade has no stages, or no trees")
    feature_types = np.array([feature_type for feature_type, _ in lists.features])
    rects = np.array([rects for _, rects in lists.features])
    is_lbp = feature_types[0] == FeatureType.LBP
    width, height = _to_integers(size, "the window size").tolist()
    return Cascade(
        size=(width, height),
        kinds=feature_types,
        rects=_to_integers(rects[..., :4], "a rectangle's position or size"),
        weights=rects[..., 4],
        channels=np.zeros((len(feature_types), 3)),
        thresholds=np.zeros(len(feature_types)) if is_lbp else np.ravel(lists.splits),
        subsets=_to_integers(lists.splits, "an LBP subset", 2**32 - 1) % 2**32 if is_lbp else np.empty((0, 8)),
        children=_to_integers(lists.children, "a node's child index"),
        leaves=np.array(lists.leaves),
        tree_sizes=np.array(lists.tree_sizes),
        stage_sizes=np.array(lists.stage_sizes),
        stage_thresholds=np.array(lists.stage_thresholds),
        stage_carries=np.zeros(len(lists.stage_sizes)),
    )
