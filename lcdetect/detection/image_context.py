"""An image and its lazily built octave pyramid, shared by the pipeline's steps."""

import math

import numpy as np

from lcdetect.detection.scene_protocols import SceneEvidence
from lcdetect.engine.levels import to_read_only
from lcdetect.engine.octaves import Octaves, build_octaves
from lcdetect.engine.refiner.cropping import NO_COLOR, CropSource

_OCTAVE_TOLERANCE = 0.1  # In octaves. A level may be slightly larger than the octave that it is resampled from.


class ImageContext:
    """An image with its octaves: grayscale copies, each half as wide and high as the previous one.

    A pyramid level is resampled from the smallest octave that is about as large or larger, to limit aliasing.

    Parameters
    ----------
    pixels : ndarray of shape (height, width) or (height, width, 3), uint8
        Grayscale or BGR.
    scene_view : SceneEvidence, optional
        The comparison of this frame with a fixed camera's scene.
    """

    def __init__(self, pixels: np.ndarray, scene_view: SceneEvidence | None = None) -> None:
        self.pixels = pixels
        self.scene_view = scene_view
        self.height, self.width = pixels.shape[:2]
        self._octaves: Octaves | None = None
        self._crop_source: CropSource | None = None

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) in pixels."""
        return self.width, self.height

    @property
    def octaves(self) -> Octaves:
        """The octaves, built on first use. There is no lock: concurrent callers at worst build them twice."""
        if self._octaves is None:
            self._octaves = build_octaves(self.pixels)
        return self._octaves

    def get_crop_source(self) -> CropSource:
        """Return the octaves and color pixels from which refiners sample their crops."""
        if self._crop_source is None:
            self._crop_source = CropSource(
                self.octaves, to_read_only(self.pixels) if self.pixels.ndim == 3 else NO_COLOR
            )
        return self._crop_source

    def get_octave_for_scale(self, scale: float) -> np.ndarray:
        """Return the uint8 octave from which to resample the level that is downscaled by `scale`."""
        return self.octaves.get_image(max(0, math.floor(math.log2(scale) + _OCTAVE_TOLERANCE)))

    def compute_level_size(self, scale: float) -> tuple[int, int]:
        """Compute (width, height) of the level that is downscaled by `scale`."""
        return max(1, round(self.width / scale)), max(1, round(self.height / scale))
