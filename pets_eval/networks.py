"""Run the neural baselines, Intel's person-detection-0202, YOLOX and YuNet, each on one thread.

Each takes an (H, W, 3) uint8 BGR image, and returns detections as an (n, 5) array of x, y, w, h in pixels and score.
"""

import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np

YOLOX_CLASSES = ("body", "head", "hand")
_STRIDES = (8, 16, 32)
_MAX_RAW_BOXES = 5000
_SINGLE_THREAD_CONFIG = {
    "INFERENCE_NUM_THREADS": 1,
    "NUM_STREAMS": 1,
    "ENABLE_CPU_PINNING": False,
    "INFERENCE_PRECISION_HINT": "f32",
}
Network = Callable[[np.ndarray], list[np.ndarray]]  # from a BGR image to the outputs, without their batch axis


def get_data_path(relative_path: str = "") -> Path:
    """Resolve `relative_path` against the directory LCDETECT_DATA. Exit if that variable is not set."""
    if not (directory := os.environ.get("LCDETECT_DATA")):
        sys.exit("Set LCDETECT_DATA to the directory of external data: see docs/development.md.")
    return Path(directory).resolve() / relative_path


def _read_xml_without_nms(path: Path) -> bytes:
    """Return an OpenVINO model's XML, with non-maximum suppression disabled in its output layer."""
    root = ElementTree.parse(path).getroot()
    for settings in root.iterfind(".//layer[@type='DetectionOutput']/data"):
        settings.attrib |= {"nms_threshold": "1.0", "top_k": str(_MAX_RAW_BOXES), "keep_top_k": str(_MAX_RAW_BOXES)}
    return ElementTree.tostring(root)


@cache
def _load_openvino_network(filename: str, height: int, width: int, is_raw: bool = False) -> Network:
    """Compile a model in peers/ for one input size. `is_raw` disables its non-maximum suppression."""
    import openvino

    core = openvino.Core()
    path = get_data_path("peers") / filename
    if is_raw:
        model = core.read_model(_read_xml_without_nms(path), path.with_suffix(".bin").read_bytes())
    else:
        model = core.read_model(path)
    model.reshape([1, 3, height, width])
    processor = openvino.preprocess.PrePostProcessor(model)
    processor.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    processor.input().model().set_layout(openvino.Layout("NCHW"))
    processor.input().preprocess().convert_element_type(openvino.Type.f32)
    request = core.compile_model(processor.build(), "CPU", _SINGLE_THREAD_CONFIG).create_infer_request()
    return lambda image: [output[0] for output in request.infer(image[None], share_inputs=True).values()]


@cache
def _load_onnxruntime_network(relative_path: str) -> Network:
    """Load the ONNX model at `relative_path` under LCDETECT_DATA, to run on one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(get_data_path(relative_path), options)
    input_name = session.get_inputs()[0].name
    return lambda image: [output[0] for output in session.run(None, {input_name: cv2.dnn.blobFromImage(image)})]


def _pad_to_multiple(image: np.ndarray, multiple: int, fill_value: int) -> np.ndarray:
    """Pad the bottom and the right of `image`, so that its height and width are divisible by `multiple`."""
    height, width = image.shape[:2]
    return cv2.copyMakeBorder(
        image, 0, -height % multiple, 0, -width % multiple, cv2.BORDER_CONSTANT, value=(fill_value,) * 3
    )


@cache
def _create_anchors(height: int, width: int) -> np.ndarray:
    """Return the (cells, 3) column, row and stride of each output cell, for a `height` by `width` pixel input."""
    grids = [np.mgrid[: height // stride, : width // stride, stride : stride + 1] for stride in _STRIDES]
    return np.vstack([grid.reshape(3, -1).T[:, [1, 0, 2]] for grid in grids])


def _decode_detections(
    offsets: np.ndarray, scores: np.ndarray, anchors: np.ndarray, min_score: float, iou_threshold: float
) -> np.ndarray:
    """Decode center offsets and log sizes, in strides, of the cells above `min_score`, and apply NMS.

    `offsets` has shape (cells, >= 4), `scores` (cells,), and `anchors` is from `_create_anchors`. Return (n, 5) rows of
    x, y, w, h in pixels and score.
    """
    offsets, scores, anchors = (array[scores > min_score] for array in (offsets, scores, anchors))
    sizes = np.exp(offsets[:, 2:4]) * anchors[:, 2:]
    boxes = np.hstack([(anchors[:, :2] + offsets[:, :2]) * anchors[:, 2:] - sizes / 2, sizes])
    kept_indices = np.array(cv2.dnn.NMSBoxes(boxes.tolist(), scores.tolist(), 0, iou_threshold), int)
    return np.column_stack([boxes[kept_indices], scores[kept_indices]])


def detect_intel_bodies(
    image: np.ndarray, input_size: int = 384, min_score: float = 0.02, is_raw: bool = False
) -> np.ndarray:
    """Detect bodies with Intel's person-detection-0202, in int8.

    Parameters
    ----------
    image : (H, W, 3) uint8 ndarray
    input_size : int
        The image is resized to a square of this many pixels, regardless of its aspect ratio.
    min_score : float
        Only detections with a higher score are returned.
    is_raw : bool
        Skip non-maximum suppression.

    Returns
    -------
    (n, 5) float64 ndarray
        Rows of x, y, w, h in pixels of `image`, and score.
    """
    network = _load_openvino_network("person-detection-0202-int8.xml", input_size, input_size, is_raw)
    rows = network(cv2.resize(image, (input_size, input_size)))[0][0]
    # A row is image id, class, score and relative corners. A negative image id ends the list.
    rows = rows[np.logical_and.accumulate(rows[:, 0] >= 0) & (rows[:, 2] > min_score)].astype(float)
    corners = rows[:, 3:] * np.tile(image.shape[1::-1], 2)
    return np.column_stack([corners[:, :2], corners[:, 2:] - corners[:, :2], rows[:, 2]])


def estimate_heads_from_bodies(bodies: np.ndarray) -> np.ndarray:
    """Convert (n, 5) body detections to heads, so that they can be scored like lcdetect's boxes.

    A head is a square of size h / 8 on the body's vertical axis, centered h / 12 below its top.
    """
    x, y, w, h, score = bodies.T
    return np.column_stack([x + w / 2 - h / 16, y + h / 12 - h / 16, h / 8, h / 8, score])


def detect_yolox(image: np.ndarray, min_score: float = 0.1) -> dict[str, np.ndarray]:
    """Return the detections of YOLOX-Body-Head-Hand above `min_score`, for each of YOLOX_CLASSES.

    `image` is not resized, and heads must be at least about 16 px.
    """
    image = _pad_to_multiple(image, 128, 114)
    levels = _load_openvino_network("yolox_n_body_head_hand.onnx", *image.shape[:2])(image)
    rows = np.hstack([level.reshape(8, -1) for level in sorted(levels, key=np.size, reverse=True)]).T
    anchors = _create_anchors(*image.shape[:2])
    return {
        class_name: _decode_detections(rows, rows[:, 4] * rows[:, 5 + class_index], anchors, min_score, 0.45)
        for class_index, class_name in enumerate(YOLOX_CLASSES)
    }


def detect_yunet(image: np.ndarray, min_score: float = 0.05, iou_threshold: float = 0.3) -> np.ndarray:
    """Return YuNet's faces above `min_score`, using onnxruntime. An `iou_threshold` of 1 disables NMS."""
    image = _pad_to_multiple(image, 32, 0)
    outputs = _load_onnxruntime_network("yunet/yunet_n_dynamic.onnx")(image)
    class_scores, objectness, offsets = (np.vstack(outputs[start : start + 3]) for start in (0, 3, 6))
    scores = np.sqrt(class_scores.clip(0, 1) * objectness.clip(0, 1))[:, 0]
    return _decode_detections(offsets, scores, _create_anchors(*image.shape[:2]), min_score, iou_threshold)
