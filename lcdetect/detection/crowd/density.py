"""Sources of crowd density maps: the built-in estimator, a user's ONNX network, or a .npy file."""

import io
import threading
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import ArrayLike

from lcdetect.core.archive import parse_array
from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike, read_bytes
from lcdetect.core.outputs import Output
from lcdetect.detection.crowd.counter import BUILT_IN_FACES, BUILT_IN_HEADS, HeadCounter
from lcdetect.io.drawing import draw_caption, to_bgr
from lcdetect.io.images import rescale_image, to_gray, to_image_array
from lcdetect.io.output_types import DENSITY_MAP

MAX_DENSITY_FILE_BYTES = 1 << 30
_MAX_NETWORK_PIXELS = 4_000_000  # Larger images are downscaled: VGG-sized networks would need gigabytes of memory.
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)
_ASPECT_RATIO_TOLERANCE = 0.05


class DensitySource(Protocol):
    """A function from an image to its density map, with a `name` for messages and reports."""

    name: str
    needs_color: bool

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Return a 2-D map of any resolution that spans `image` and sums to the number of faces in it."""


def to_density_map(values: ArrayLike) -> np.ndarray:
    """Convert `values` to a finite 2-D float64 map, or raise DataError.

    Negative values, which networks produce in small amounts, are clipped to zero.
    """
    try:
        density = np.asarray(values, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"a density map must be an array of numbers: {error}") from error
    density = density.squeeze() if density.ndim > 2 else density
    if density.ndim != 2 or not density.size:
        raise DataError(f"a density map must be non-empty and two-dimensional, but has shape {np.shape(values)}")
    if not np.isfinite(density).all():
        raise DataError("the density map contains NaN or infinity")
    return np.maximum(density, 0)


class StoredDensityMap:
    """A `DensitySource` that returns one precomputed map, parsed from the `content` of the .npy file `name`."""

    needs_color = False

    def __init__(self, content: bytes, name: str) -> None:
        self.name = name
        try:
            self.density = to_density_map(parse_array(content))
        except DataError as error:
            raise DataError(f"{name}: {error}") from error

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Return the map, or raise DataError if its aspect ratio differs from that of `image`."""
        rows, columns = self.density.shape
        height, width = image.shape[:2]
        max_rounding_error = 1 + width / height
        if abs(columns - rows * width / height) > max_rounding_error + _ASPECT_RATIO_TOLERANCE * columns:
            raise DataError(
                f"{self.name}: the {columns}x{rows} density map and the {width}x{height} image differ in aspect ratio"
            )
        return self.density


class OnnxDensityEstimator:
    """A `DensitySource` that runs a network, parsed from the `content` of the ONNX file `name`.

    The network maps (1, 3, H, W) RGB with ImageNet normalization to (1, 1, h, w), as CAN and CSRNet do.
    """

    needs_color = True

    def __init__(self, content: bytes, name: str) -> None:
        self.name = name
        self._content = content
        self._lock = threading.Lock()
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        try:
            self._network = cv2.dnn.readNetFromONNX(np.frombuffer(content, np.uint8))
        except cv2.error as error:
            raise DataError(f"{name}: neither a .npy map nor an ONNX network that OpenCV reads: {error.err}") from error
        if self._network.empty():
            raise DataError(f"{name}: neither a .npy map nor an ONNX network that OpenCV reads")

    def __reduce__(self) -> tuple[type, tuple[bytes, str]]:
        return OnnxDensityEstimator, (self._content, self.name)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Run the network on the grayscale or BGR `image`, and return its (h, w) float64 density map.

        An image of more than `_MAX_NETWORK_PIXELS` is downscaled first. Raise DataError if inference fails.
        """
        bgr = to_bgr(to_image_array(image, color=True))
        bgr = rescale_image(bgr, min(1, (3 * _MAX_NETWORK_PIXELS / bgr.size) ** 0.5))
        normalized_rgb = (bgr[..., ::-1] / np.float32(255) - _IMAGENET_MEAN) / _IMAGENET_STD
        try:
            with self._lock:
                self._network.setInput(np.ascontiguousarray(normalized_rgb.transpose(2, 0, 1)[None]))
                return to_density_map(self._network.forward())
        except (cv2.error, DataError) as error:
            raise DataError(f"{self.name}: inference failed on this image: {getattr(error, 'err', error)}") from error


def density_source(path: PathLike | None = None, threads: int | None = None) -> DensitySource:
    """Load a density estimator.

    Parameters
    ----------
    path : path, "built-in" or "built-in-faces", optional
        An ONNX network or a .npy map. The default, "built-in", counts heads in any orientation, and "built-in-faces"
        counts visible faces.
    threads : int, optional
        For the built-in estimators. Defaults to the number of cores.

    Returns
    -------
    DensitySource
        A function from a grayscale or BGR array to its density map.
    """
    path = BUILT_IN_HEADS if path is None else path
    if str(path) in (BUILT_IN_HEADS, BUILT_IN_FACES):
        return HeadCounter(threads, str(path))
    content = read_bytes(path, MAX_DENSITY_FILE_BYTES)
    is_map = content.startswith(np.lib.format.MAGIC_PREFIX) or Path(path).suffix.lower() == ".npy"
    return (StoredDensityMap if is_map else OnnxDensityEstimator)(content, str(path))


def write_density_map(path: PathLike, density: np.ndarray, overwrite: bool) -> None:
    """Write `density` to `path` as a float32 .npy file. `overwrite` is passed to `Output`."""
    file = io.BytesIO()
    np.save(file, density.astype(np.float32))
    Output(path, DENSITY_MAP, overwrite).write(file.getvalue())


def draw_density(picture: np.ndarray, density: np.ndarray) -> np.ndarray:
    """Return a BGR uint8 image that overlays `picture` with a heat map of `density`, captioned with its sum."""
    density = to_density_map(density)
    gray = to_gray(picture)
    heat = cv2.resize(np.sqrt(density / max(density.max(), 1e-12)), gray.shape[::-1], interpolation=cv2.INTER_LINEAR)
    colors = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)
    canvas = cv2.addWeighted(to_bgr(gray), 0.45, colors, 0.7, 0)
    draw_caption(canvas, f"count {density.sum():.1f}", 0, 0, 0.6)
    return canvas
