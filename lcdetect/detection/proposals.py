"""Proposal generation: a sliding-window scan of the cascade over an image pyramid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lcdetect.core.boxes import compute_box_sizes, compute_centers, to_outer_boxes
from lcdetect.core.detections import Detections
from lcdetect.core.errors import DataError
from lcdetect.core.threads import map_threaded
from lcdetect.detection.image_context import ImageContext
from lcdetect.detection.pyramid import (
    MAX_UPSCALE_FACTOR,
    BoxSizeRange,
    build_pyramid,
    compute_box_in_patch,
    compute_image_boxes,
    compute_window_mask,
)
from lcdetect.detection.regions import ScanRegion
from lcdetect.detection.voting import compute_raw_scores, merge_windows
from lcdetect.engine.levels import Grid, PyramidLevel, ScanHits
from lcdetect.engine.scanner import Scanner
from lcdetect.model.model import Model

_OCTAVE_TOLERANCE = 0.25  # in octaves
# The radii, in position and in pyramid levels, within which `score_boxes` evaluates windows around each box:
_SEARCH_RADIUS_FRACTION = 0.15  # of the box size
_SEARCH_RADIUS_LEVELS = 2


@dataclass(frozen=True, eq=False)
class ProposalGenerator:
    """Generate candidate boxes with the cascade's raw scores.

    Attributes
    ----------
    model : Model
    scanner : Scanner
        Evaluates the model's cascade.
    threads : int
    size_range : BoxSizeRange
    fine_scan_in_regions : bool
        Whether the fine scan also runs when regions are passed. It can be skipped in foreground regions, which contain
        mostly heads, because a refiner needs only one window of the coarse scan to detect a head.
    """

    model: Model
    scanner: Scanner
    threads: int
    size_range: BoxSizeRange
    fine_scan_in_regions: bool = True

    def __call__(
        self, image: ImageContext, mask: np.ndarray | None = None, regions: Sequence[ScanRegion] | None = None
    ) -> Detections:
        """Scan an image, and merge the accepted windows into candidates.

        Parameters
        ----------
        image : ImageContext
        mask : ndarray of shape (rows, columns), optional
            Nonzero where box centers may lie. It is stretched over the image.
        regions : sequence of ScanRegion, optional
            Restricts the scan. None scans the entire image.

        Returns
        -------
        Detections
            Boxes in image pixels, with raw scores.
        """
        model = self.model
        binary_mask = None if mask is None else _to_binary_mask(mask)
        required_stages = model.cascade.stage_count - model.scanning.optional_stages
        use_fine_scan = model.scanning.use_fine_scan and (regions is None or self.fine_scan_in_regions)

        def scan_band(band: PyramidLevel) -> ScanHits:
            window_mask = None if binary_mask is None else compute_window_mask(model, band, binary_mask)
            octave = max(int(math.log2(image.width / band.size[0]) + _OCTAVE_TOLERANCE), 0)
            min_passed_stages = required_stages - min(octave, model.scanning.max_skipped_stages)
            return self.scanner.scan(band, min_passed_stages, window_mask, model.scanning.coarse_stages, use_fine_scan)

        bands = [
            band
            for level in build_pyramid(model, image, self.size_range, regions)
            for band in self.scanner.split_into_bands(level)
        ]
        hits_per_band = map_threaded(scan_band, bands, self.threads)
        hits = ScanHits.concatenate(hits_per_band)
        level_sizes = np.reshape([band.size for band in bands], (-1, 2)).repeat(list(map(len, hits_per_band)), axis=0)
        hit_boxes = compute_image_boxes(model, image, level_sizes, hits.corners)
        boxes, raw_scores = merge_windows(
            model, hit_boxes, compute_raw_scores(model, hits), model.scanning.vote_count if use_fine_scan else 1
        )
        return Detections(boxes, raw_scores, to_outer_boxes(boxes, model.face))

    def filter_by_size_and_mask(
        self, detections: Detections, image: ImageContext, mask: np.ndarray | None
    ) -> Detections:
        """Drop the `detections` outside the size range or centered on a zero of `mask`.

        The scan already respects both, but refiners move boxes and a scene adds new ones.
        """
        if not (self.model.second_look or image.scene_view) or (mask is None and self.size_range == BoxSizeRange()):
            return detections
        box_sizes = compute_box_sizes(detections.boxes)
        is_kept = (box_sizes >= (self.size_range.min_size or 0)) & (box_sizes <= (self.size_range.max_size or np.inf))
        if mask is not None:
            columns, rows = (compute_centers(detections.boxes) * np.shape(mask)[::-1] / image.size).astype(int).T
            is_kept &= np.asarray(mask)[rows, columns] != 0
        return detections[is_kept]

    def score_boxes(self, image: ImageContext, boxes: np.ndarray) -> Detections:
        """Return `boxes`, (N, 4) as x, y, w, h in image pixels, as candidates with raw scores, in the same order.

        The raw score is -inf for a box that is centered outside `image`, needs upscaling by more than
        `MAX_UPSCALE_FACTOR`, or needs downscaling of `image` to less than a pixel.
        """
        raw_scores = np.array([self._score_box(image, box[None]) for box in boxes])
        return Detections(boxes, raw_scores, to_outer_boxes(boxes, self.model.face))

    def _score_box(self, image: ImageContext, box: np.ndarray) -> float:
        """Average the best raw scores of the windows near the (1, 4) `box` in position and scale."""
        model = self.model
        center = compute_centers(box)[0]
        box_scale = float(compute_box_sizes(box)[0]) / model.base_box_size
        is_inside = (center >= 0).all() and (center <= image.size).all()
        if not (is_inside and 1 / MAX_UPSCALE_FACTOR <= box_scale <= max(image.size)):
            return -np.inf
        stride = model.cascade.family.cell_size
        radius = max(1, round(_SEARCH_RADIUS_FRACTION * model.base_box_size / stride))
        center_in_patch = compute_centers(compute_box_in_patch(model)[None])[0]
        level_offsets = np.arange(-_SEARCH_RADIUS_LEVELS, _SEARCH_RADIUS_LEVELS + 1.0)
        hits = []
        for scale in box_scale * model.scanning.scale_step**level_offsets:
            size = image.compute_level_size(scale)
            x, y = np.rint(center * size / image.size - center_in_patch).astype(int).tolist()
            grid = Grid(x - radius * stride, y - radius * stride, 2 * radius + 1, 2 * radius + 1)
            level = PyramidLevel(image.get_octave_for_scale(scale), size, grid, stride)
            hits.append(self.scanner.scan(level, min_passed_stages=0))
        top_scores = np.sort(compute_raw_scores(model, ScanHits.concatenate(hits)))[-model.scanning.vote_count :]
        return float(top_scores.mean()) if len(top_scores) else -np.inf


def _to_binary_mask(mask: np.ndarray) -> np.ndarray:
    """Validate `mask`, and convert it to a contiguous uint8 array of 0 and 1."""
    if np.ndim(mask) != 2 or not np.size(mask):
        raise DataError(f"mask must be a non-empty two-dimensional array, but has shape {np.shape(mask)}")
    return np.ascontiguousarray(np.not_equal(mask, 0)).view(np.uint8)
