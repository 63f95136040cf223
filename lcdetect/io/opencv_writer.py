"""Export a classic Haar or LBP cascade as OpenCV XML, in the new (traincascade) or old (haartraining) format."""

from collections.abc import Iterator
from dataclasses import replace
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike
from lcdetect.core.outputs import Output, reject_overwriting_inputs
from lcdetect.core.sections import Section, format_header
from lcdetect.io.loading import ModelLike, load_detector_model, resolve_model_path
from lcdetect.io.output_types import EXPORTED_XML
from lcdetect.model.cascade import Cascade
from lcdetect.model.families import FeatureType
from lcdetect.model.model import MODEL_FORMAT, Model

_MAX_CHUNK_CHARACTERS = 200  # OpenCV limits the length of one string.
_LBP_CODE_COUNT = 256
_BOOST_TYPES = {"gentle": "GAB", "discrete": "DAB", "real": "RAB", "logit": "LB"}


def export(model: ModelLike, path: PathLike, old_format: bool = False, overwrite: bool = False) -> None:
    """Write a Haar or LBP cascade as OpenCV XML. Each stage of a soft cascade repeats the earlier stages' trees.

    Parameters
    ----------
    model : str, path or Model
    path : path
        Output file.
    old_format : bool
        Whether to write the format of OpenCV 1, which supports only Haar cascades.
    overwrite : bool
        Whether to replace an existing file that is not an exported cascade.

    Raises
    ------
    DataError
        If the format cannot represent `model`.
    """
    if not isinstance(model, Model):
        reject_overwriting_inputs([path], [resolve_model_path(model)])
    model = load_detector_model(model)
    cascade = model.cascade
    if not cascade.family.is_opencv_compatible:
        raise DataError(
            "OpenCV's XML supports only Haar and LBP cascades, and this one uses channel features, "
            "the default of `train`; train it again with --features haar"
        )
    if model.second_look:
        raise DataError("OpenCV's XML cannot store a refiner (second_look); train the model without one")
    if old_format and cascade.family.is_categorical:
        raise DataError("OpenCV's old format supports only Haar cascades, not LBP")
    model = replace(model, cascade=cascade.to_classic())
    root = Element("opencv_storage")
    root.append(_build_old_format(model.cascade) if old_format else _build_new_format(model))
    root.append(_build_header_element(model))
    ElementTree.indent(root, space=" ")  # With wider indentation, half of an old-format file is spaces.
    Output(path, EXPORTED_XML, overwrite).write(b'<?xml version="1.0"?>\n' + ElementTree.tostring(root) + b"\n")


def _build_header_element(model: Model) -> Element:
    """Store the model header, with the box offset and the calibration, in an element that OpenCV ignores."""
    sections = {name: section for name, section in model.to_sections().items() if not section.arrays}
    sections["cascade"] = Section(model.cascade.to_section().values)
    sections["training"] = Section({"settings": model.settings}, required=False)
    # Hex-encoded in chunks, since OpenCV's parser has nonstandard quoting and limits the length of a string.
    text = format_header(MODEL_FORMAT, sections).encode().hex()
    header_element = Element("lcdetect")
    for start in range(0, len(text), _MAX_CHUNK_CHARACTERS):
        _add_child(header_element, "_", f"x{text[start : start + _MAX_CHUNK_CHARACTERS]}")
    return header_element


def _add_child(parent: Element, tag: str, *values: object) -> Element:
    """Append and return a child `tag` of `parent`, whose text is the space-separated `values`."""
    child = SubElement(parent, tag)
    child.text = " ".join(f"{value:.8e}" if isinstance(value, np.floating | float) else str(value) for value in values)
    return child


def _add_feature(parent: Element, cascade: Cascade, node: int) -> None:
    """Append the elements of the feature of `node` to `parent`."""
    if cascade.kinds[node] == FeatureType.LBP:
        _add_child(parent, "rect", *cascade.rects[node, 0])
        return
    rects = SubElement(parent, "rects")
    for rect_index in range(3 if cascade.weights[node, 2] else 2):
        _add_child(rects, "_", *cascade.rects[node, rect_index], cascade.weights[node, rect_index])
    _add_child(parent, "tilted", int(cascade.kinds[node] == FeatureType.TILTED))


def _iter_stages(cascade: Cascade) -> Iterator[list[tuple[range, np.ndarray]]]:
    """Yield, for each stage, a list of (node indices, leaf values) with one entry per tree."""
    tree_starts = cascade.tree_starts
    stage_starts = cascade.stage_starts
    for stage in range(cascade.stage_count):
        yield [
            (
                range(tree_starts[tree], tree_starts[tree + 1]),
                cascade.leaves[tree_starts[tree] + tree : tree_starts[tree + 1] + tree + 1],
            )
            for tree in range(stage_starts[stage], stage_starts[stage + 1])
        ]


def _build_new_format(model: Model) -> Element:
    """Build the <cascade> element in the traincascade format."""
    cascade = model.cascade
    is_lbp = cascade.family.is_categorical
    root = Element("cascade", type_id="opencv-cascade-classifier")
    _add_child(root, "stageType", "BOOST")
    _add_child(root, "featureType", "LBP" if is_lbp else "HAAR")
    _add_child(root, "height", cascade.size[1])
    _add_child(root, "width", cascade.size[0])
    parameters = SubElement(root, "stageParams")
    _add_child(parameters, "boostType", _BOOST_TYPES.get(str(model.settings.get("boosting")), "GAB"))
    _add_child(parameters, "maxDepth", cascade.compute_node_depths().max() + 1)
    _add_child(parameters, "maxWeakCount", cascade.stage_sizes.max())
    parameters = SubElement(root, "featureParams")
    _add_child(parameters, "maxCatCount", _LBP_CODE_COUNT if is_lbp else 0)
    _add_child(parameters, "featSize", 1)
    _add_child(root, "stageNum", cascade.stage_count)
    stages = SubElement(root, "stages")
    features = SubElement(root, "features")
    feature_indices: dict[bytes, int] = {}  # Chained stages share most features; write each once.
    for trees, threshold in zip(_iter_stages(cascade), cascade.stage_thresholds, strict=True):
        stage = SubElement(stages, "_")
        _add_child(stage, "maxWeakCount", len(trees))
        _add_child(stage, "stageThreshold", threshold)
        classifiers = SubElement(stage, "weakClassifiers")
        for nodes, leaves in trees:
            values = []
            for node in nodes:
                split = cascade.subsets[node].view(np.int32) if is_lbp else [cascade.thresholds[node]]
                feature_key = b"".join(
                    array[node].tobytes() for array in (cascade.kinds, cascade.rects, cascade.weights)
                )
                if feature_key not in feature_indices:
                    feature_indices[feature_key] = len(feature_indices)
                    _add_feature(SubElement(features, "_"), cascade, node)
                values += [*cascade.children[node], feature_indices[feature_key], *split]
            if len(nodes) == 1:  # OpenCV ignores a stump's children and reads its leaves as (left, right).
                values[:2] = 0, -1
                leaves = leaves[-cascade.children[nodes[0]]]
            tree = SubElement(classifiers, "_")
            _add_child(tree, "internalNodes", *values)
            _add_child(tree, "leafValues", *leaves)
    return root


def _build_old_format(cascade: Cascade) -> Element:
    """Build the <cascade> element in the haartraining format."""
    root = Element("cascade", type_id="opencv-haar-classifier")
    _add_child(root, "size", *cascade.size)
    stages = SubElement(root, "stages")
    for stage_index, trees in enumerate(_iter_stages(cascade)):
        stage = SubElement(stages, "_")
        tree_list = SubElement(stage, "trees")
        for nodes, leaves in trees:
            tree = SubElement(tree_list, "_")
            for node in nodes:
                node_element = SubElement(tree, "_")
                _add_feature(SubElement(node_element, "feature"), cascade, node)
                _add_child(node_element, "threshold", cascade.thresholds[node])
                for branch, child in zip(("left", "right"), cascade.children[node], strict=True):
                    if child > 0:
                        _add_child(node_element, f"{branch}_node", child)
                    else:
                        _add_child(node_element, f"{branch}_val", leaves[-child])
        _add_child(stage, "stage_threshold", cascade.stage_thresholds[stage_index])
        _add_child(stage, "parent", stage_index - 1)
        _add_child(stage, "next", -1)
    return root
