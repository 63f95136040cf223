"""Demo of detection and redaction at decreasing resolutions, on scikit-image's astronaut (NASA, public domain)."""

import cv2
import numpy as np
from skimage.data import astronaut

from lcdetect.core.detections import Detections
from lcdetect.core.kernel_process import compile_in_background
from lcdetect.detection.detector import Detector
from lcdetect.io.drawing import create_contact_sheet, draw_caption, draw_detections
from lcdetect.io.images import rescale_image
from lcdetect.io.loading import DEFAULT_MODEL
from lcdetect.redaction.hiding import hide

_IMAGE_SIZES_PX = (256, 128, 80, 56)
_TINY_IMAGE_SIZE_PX = 32
_FACE_SIZE_FRACTION = 0.19  # Face size / image size.
_PANEL_SIZE_PX = 256
# Both were trained on the same images with the same settings, so their rows differ only because of the window.
_HAAR_MODEL_TITLES = {"object-centered": "Haar, face alone", "local-context": "Haar, with context"}


def run_demo() -> tuple[np.ndarray, list[list[str]]]:
    """Run the shipped models on downscaled images of the sample image.

    Returns
    -------
    contact_sheet : (H, W, 3) uint8 ndarray
        BGR image with one row per Haar model, and a last column for the default model.
    count_table : list of list of str
        A header row, then each model's detection count at each face size.
    """
    original = cv2.cvtColor(astronaut(), cv2.COLOR_RGB2BGR)
    images = {
        image_size: rescale_image(original, image_size / len(original))
        for image_size in (*_IMAGE_SIZES_PX, _TINY_IMAGE_SIZE_PX)
    }
    detectors = {name: Detector(name) for name in (*_HAAR_MODEL_TITLES, DEFAULT_MODEL)}
    with compile_in_background(_compile_default_model):
        detections = {
            (name, image_size): detectors[name].detect(images[image_size])
            for name in _HAAR_MODEL_TITLES
            for image_size in images
        }
    detections |= {
        (DEFAULT_MODEL, image_size): detectors[DEFAULT_MODEL].detect(images[image_size]) for image_size in images
    }

    def create_panel(name: str, image_size: int, title: str) -> np.ndarray:
        return _add_caption(
            _draw_panel(images[image_size], detections[name, image_size]), f"{title}: {_format_face_size(image_size)}"
        )

    last_column = (
        create_panel(DEFAULT_MODEL, _TINY_IMAGE_SIZE_PX, "the default model"),
        _add_caption(
            hide(images[_PANEL_SIZE_PX], detections[DEFAULT_MODEL, _PANEL_SIZE_PX]), "the default model hides it"
        ),
    )
    panels = []
    for (name, title), last_panel in zip(_HAAR_MODEL_TITLES.items(), last_column, strict=True):
        panels += [*(create_panel(name, image_size, title) for image_size in _IMAGE_SIZES_PX), last_panel]
    count_rows = [
        [name, *(str(len(detections[name, image_size])) for image_size in _IMAGE_SIZES_PX)] for name in detectors
    ]
    return create_contact_sheet(panels, len(_IMAGE_SIZES_PX) + 1), [
        ["faces found at", *map(_format_face_size, _IMAGE_SIZES_PX)],
        *count_rows,
    ]


def _compile_default_model() -> None:
    """Compile the kernels that only the default model needs: `score` calls those, and few of the Haar models'."""
    Detector(DEFAULT_MODEL, threads=1).score(np.zeros((64, 64, 3), np.uint8), np.array([[16.0, 16, 32, 32]]))


def _format_face_size(image_size: int) -> str:
    """Format the face size in the copy that is `image_size` pixels wide."""
    return f"{_FACE_SIZE_FRACTION * image_size:.0f} px"


def _draw_panel(image: np.ndarray, detections: Detections) -> np.ndarray:
    """Upscale `image` to the panel size with nearest-neighbor interpolation, and draw `detections` on it."""
    scale = _PANEL_SIZE_PX / len(image)
    upscaled = cv2.resize(image, (_PANEL_SIZE_PX, _PANEL_SIZE_PX), interpolation=cv2.INTER_NEAREST_EXACT)
    return draw_detections(upscaled, detections.scale_boxes(scale, scale))


def _add_caption(panel: np.ndarray, text: str) -> np.ndarray:
    draw_caption(panel, text, 0, _PANEL_SIZE_PX, 0.5)
    return panel
