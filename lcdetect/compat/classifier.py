"""A replacement for cv2.CascadeClassifier: OpenCV's exact sliding-window scan, on lcdetect's kernels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from lcdetect.compat.file_nodes import node_to_json
from lcdetect.compat.grouping import group_windows
from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.files import PathLike
from lcdetect.core.threads import map_threaded, resolve_thread_count
from lcdetect.engine.levels import Grid, PyramidLevel, ScanHits
from lcdetect.engine.scanner import Scanner
from lcdetect.io.images import to_gray
from lcdetect.io.loading import load_model
from lcdetect.io.opencv_reader import parse_opencv_cascade
from lcdetect.io.opencv_writer import export
from lcdetect.model.model import Model

Size = Sequence[int] | None
_PIXELS_PER_STRIPE = 32  # OpenCV uses one parallel stripe of rows per 32 window positions of image width.
_MAX_SCALE_COUNT = 100_000
_FEATURE_TYPES = {"haar": 0, "lbp": 1}


class _EmptyResult(np.ndarray):
    """An empty array that also equals ``()``, which cv2 returns for no detections and its callers test for."""

    def __eq__(self, other: object) -> Any:
        return not other if isinstance(other, tuple) else np.asarray(self) == other

    def __ne__(self, other: object) -> Any:
        return bool(other) if isinstance(other, tuple) else np.asarray(self) != other


def _wrap_if_empty(values: np.ndarray) -> np.ndarray:
    return values if len(values) else values.view(_EmptyResult)


class CascadeClassifier:
    """Detector with the interface and the results of cv2.CascadeClassifier. Threads may share an instance.

    As in cv2, a file that cannot be loaded leaves the classifier empty. Detection then raises `DataError` with the
    cause.

    Parameters
    ----------
    filename : path, optional
        Haar or LBP cascade to load.
    threads : int, optional
        Number of worker threads per detection.
    """

    def __init__(self, filename: PathLike | None = None, *, threads: int | None = None) -> None:
        self._threads = resolve_thread_count(threads)
        self._scanner: Scanner | None = None
        self._load_error = "no cascade was loaded"
        if filename is not None:
            self.load(filename)

    def load(self, filename: PathLike) -> bool:
        """Load the cascade in `filename`, and return whether that succeeded."""
        return self._load_cascade(lambda: load_model(filename), filename)

    def read(self, node: cv2.FileNode) -> bool:
        """Load the cascade in `node`, such as ``storage.getFirstTopLevelNode()``, and return whether that succeeded."""
        source_name = "the FileNode"
        return self._load_cascade(lambda: parse_opencv_cascade(node_to_json(node), source_name)[0], source_name)

    @staticmethod
    def convert(oldcascade: PathLike, newcascade: PathLike) -> bool:
        """Write `oldcascade` to `newcascade` in OpenCV's new XML format, and return whether that succeeded."""
        try:
            export(oldcascade, newcascade)
        except DataError:
            return False
        return True

    def _load_cascade(self, read_model: Callable[[], Model], source_name: PathLike) -> bool:
        """Use the cascade of ``read_model()``. On a `DataError`, become empty, store the message and return False."""
        try:
            cascade = read_model().cascade
            if not cascade.family.is_opencv_compatible:
                raise DataError(f"{source_name}: not a Haar or LBP cascade; run it with lcdetect.Detector")
        except DataError as error:
            self._scanner = None
            self._load_error = str(error)
            return False
        self._scanner = Scanner(cascade, emulate_opencv=True)
        return True

    def empty(self) -> bool:
        """Return whether no cascade is loaded."""
        return self._scanner is None

    def isOldFormatCascade(self) -> bool:
        """Return False, like cv2, which converts old-format files when it loads them."""
        return False

    def getFeatureType(self) -> int:
        """Return 0 for Haar features and 1 for LBP features."""
        return _FEATURE_TYPES[self._get_scanner().cascade.family.name]

    def getOriginalWindowSize(self) -> tuple[int, int]:
        """Return the (width, height) of the cascade's window in pixels."""
        return self._get_scanner().cascade.size

    def detectMultiScale(
        self,
        image: np.ndarray,
        scaleFactor: float = 1.1,
        minNeighbors: int = 3,
        flags: int = 0,
        minSize: Size = None,
        maxSize: Size = None,
    ) -> np.ndarray:
        """Detect objects at all scales of an image pyramid.

        Parameters
        ----------
        image : ndarray of uint8, or cv2.UMat
            Grayscale, BGR or BGRA image.
        scaleFactor : float
            Size ratio of consecutive pyramid levels, greater than 1.
        minNeighbors : int
            A detection needs more than this number of windows. 0 returns all windows without grouping.
        flags : int
            Ignored, as in OpenCV.
        minSize, maxSize : (width, height), optional
            Limits of the box size in pixels.

        Returns
        -------
        (N, 4) ndarray of int32
            Boxes as x, y, w, h. An empty result also compares equal to ``()``.
        """
        return self._detect_objects(image, scaleFactor, minNeighbors, minSize, maxSize)[0]

    def detectMultiScale2(
        self,
        image: np.ndarray,
        scaleFactor: float = 1.1,
        minNeighbors: int = 3,
        flags: int = 0,
        minSize: Size = None,
        maxSize: Size = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the boxes of `detectMultiScale`, and the (N,) int32 number of windows merged into each."""
        return self._detect_objects(image, scaleFactor, minNeighbors, minSize, maxSize)[:2]

    def detectMultiScale3(
        self,
        image: np.ndarray,
        scaleFactor: float = 1.1,
        minNeighbors: int = 3,
        flags: int = 0,
        minSize: Size = None,
        maxSize: Size = None,
        outputRejectLevels: bool = False,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Detect as `detectMultiScale` does, and also return levels and weights, regardless of `outputRejectLevels`.

        Returns
        -------
        boxes : (N, 4) ndarray of int32
            Boxes as x, y, w, h.
        reject_levels : (N,) ndarray of int32
            The cascade's stage count.
        level_weights : (N,) ndarray of float
            Highest last-stage sum among the windows of each box.
        """
        boxes, _, weights = self._detect_objects(image, scaleFactor, minNeighbors, minSize, maxSize)
        return boxes, _wrap_if_empty(np.full(len(boxes), self._get_scanner().cascade.stage_count, np.int32)), weights

    def _get_scanner(self) -> Scanner:
        """Return the scanner, or raise `DataError` with the reason that the classifier is empty."""
        if self._scanner is None:
            raise DataError(f"the classifier is empty: {self._load_error}")
        return self._scanner

    def _detect_objects(
        self, image: np.ndarray, scale_factor: float, min_neighbors: int, min_size: Size, max_size: Size
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Scan the pyramid and group the accepted windows. Return the boxes, window counts and level weights."""
        scanner = self._get_scanner()
        if isinstance(image, cv2.UMat):
            image = image.get()
        if isinstance(image, np.ndarray) and not image.size:
            image = np.zeros((1, 1), np.uint8)
        if isinstance(image, np.ndarray) and image.dtype != np.uint8:
            raise DataError(f"image must have 8-bit values (uint8), not {image.dtype}")
        gray = to_gray(image)
        window_size = scanner.cascade.size
        scales = _compute_scales(gray.shape[::-1], window_size, scale_factor, min_size, max_size)
        scaled_bands = [
            (scale, band)
            for scale, level in _create_pyramid_levels(gray, window_size, scales)
            for band in scanner.split_into_bands(level)
        ]
        bands = [band for _, band in scaled_bands]
        band_scales = np.array([scale for scale, _ in scaled_bands], np.float32)
        hits_by_band = map_threaded(lambda band: scanner.scan(band, scanner.cascade.stage_count), bands, self._threads)
        hits = ScanHits.concatenate(hits_by_band)
        hit_scales = band_scales.repeat([len(band_hits) for band_hits in hits_by_band])
        level_boxes = np.column_stack([hits.corners, np.tile(window_size, (len(hits), 1))]).astype(np.float32)
        boxes, votes, weights = group_windows(
            np.rint(level_boxes * hit_scales[:, None]), hits.stage_sums, min_neighbors
        )
        boxes[:, 2:] = np.minimum(boxes[:, 2:], gray.shape[::-1] - boxes[:, :2])
        return _wrap_if_empty(boxes.astype(np.int32)), _wrap_if_empty(votes.astype(np.int32)), _wrap_if_empty(weights)


def _compute_scales(
    image_size: Sequence[int], window_size: Sequence[int], scale_factor: float, min_size: Size, max_size: Size
) -> np.ndarray:
    """Return the float32 powers of `scale_factor` at which the window fits the image and the size limits.

    If the limits exclude every scale, OpenCV uses the one closest to `min_size`, and so does this function.
    """
    if not scale_factor > 1 or math.log(max(image_size)) > _MAX_SCALE_COUNT * math.log(scale_factor):
        raise UsageError(
            f"scaleFactor must be greater than 1 and give at most {_MAX_SCALE_COUNT} scales, not {scale_factor}"
        )
    factors = []
    factor = 1.0
    while (
        factor <= max(image_size)
        and round(window_size[0] * factor) <= image_size[0]
        and round(window_size[1] * factor) <= image_size[1]
    ):
        factors.append(factor)
        factor *= scale_factor
    scales = np.array(factors, np.float32)
    box_sizes = np.rint(scales[:, None] * np.array(window_size, np.float32))
    min_size = min_size if min_size is not None and len(min_size) else (0, 0)
    max_size = max_size if max_size is not None and len(max_size) and all(max_size) else image_size
    is_allowed = ((box_sizes >= min_size) & (box_sizes <= max_size)).all(axis=1)
    if is_allowed.any() or not factors:
        return scales[is_allowed]
    return scales[[((box_sizes - min_size) ** 2).sum(axis=1).argmin()]]


def _create_pyramid_levels(
    gray: np.ndarray, window_size: Sequence[int], scales: np.ndarray
) -> list[tuple[float, PyramidLevel]]:
    """Return (scale, level) for each of `scales` that fits a window, with OpenCV's stride and window grid."""
    level_sizes = np.rint(np.array(gray.shape[::-1], np.float32) / scales[:, None]).astype(int).tolist()
    levels = []
    for scale, (width, height) in zip(scales.tolist(), level_sizes, strict=True):
        stride = 2 if scale < 2 else 1
        x_count = width - window_size[0] + 1
        y_count = height - window_size[1] + 1
        if min(x_count, y_count) > 0:
            # OpenCV rounds down when it divides the rows into stripes, which can omit the last row.
            stripe_count = math.ceil((level_sizes[0][0] - window_size[0] + 1) / _PIXELS_PER_STRIPE)
            row_count = min(
                math.ceil(y_count / stride), stripe_count * max(math.ceil(y_count // stride / stripe_count), 1)
            )
            grid = Grid(0, 0, math.ceil(x_count / stride), row_count)
            levels.append((scale, PyramidLevel(gray, (width, height), grid, stride)))
    return levels
