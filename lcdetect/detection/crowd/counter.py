"""The built-in density estimator: log-linear regression of the number of heads that each detection represents."""

from functools import cached_property

import msgspec
import numpy as np
from scipy.spatial import KDTree

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.core.detections import Detections
from lcdetect.core.threads import resolve_thread_count
from lcdetect.detection.bodies import EstimateBodyBoxes
from lcdetect.detection.builder import PipelineBuilder
from lcdetect.detection.crowd.gaussians import compute_map_shape, compute_sigmas, splat_gaussians
from lcdetect.io.images import ImageLike, to_image_array
from lcdetect.io.loading import get_shipped_file_path, load_model

WEIGHTS_FILENAME = "crowd-density.json"
BUILT_IN_HEADS, BUILT_IN_FACES = "built-in", "built-in-faces"  # keys of the weight vectors in that file
_MIN_BOX_SIZE_PIXELS = 5
_MIN_SCORE = 0.01
_MAX_NEIGHBORS = 40
_NEIGHBOR_SIGMA_BOX_SIZES = 4
_RESOLVED_SIZE_RANGE_PIXELS = (10, 30)  # The uncertainty of a box of score 1 falls from 1 to 0 over this range.
# The range of each feature in the training images. Features are clipped to it, so that the fit is not extrapolated.
_FEATURE_RANGES = {
    "log_score": (np.log(_MIN_SCORE), 0),
    "log_size": (np.log(4), np.log(30)),
    "mean_score": (0.2, 0.9),
    "log_score_sum": (0, np.log(1500)),
    "neighbor_density": (0, np.log(10)),
    "neighbor_dy": (-2, 2),
}


def _extract_features(detections: Detections) -> dict[str, np.ndarray]:
    """Return the features of N `detections` that predict missed heads, as (N,) arrays keyed like `_FEATURE_RANGES`."""
    centers, box_sizes, scores = (
        compute_centers(detections.boxes),
        compute_box_sizes(detections.boxes),
        detections.scores,
    )
    distances, neighbors = KDTree(centers).query(centers, range(1, min(_MAX_NEIGHBORS, len(detections)) + 1))
    weights = scores[neighbors] * np.exp(-0.5 * (distances / (_NEIGHBOR_SIGMA_BOX_SIZES * box_sizes[:, None])) ** 2)
    center_y = centers[:, 1]
    return {
        "log_score": np.log(scores),
        "log_size": np.log(box_sizes),
        "mean_score": np.full(len(detections), np.average(scores, weights=scores)),  # High scores mean few misses.
        "log_score_sum": np.full(len(detections), np.log1p(scores.sum())),
        "neighbor_density": np.log1p(weights[:, 1:].sum(axis=1)),
        # If the neighbors lie below the box, the crowd continues above it with heads that are too small to detect.
        "neighbor_dy": (np.average(center_y[neighbors], axis=1, weights=weights) - center_y) / box_sizes,
    }


def extract_polynomial_features(detections: Detections) -> np.ndarray:
    """Extract the (N, 28) monomials, up to degree 2, of the six features of `detections`, each scaled to -1..1.

    Each row is multiplied by the box's uncertainty, which is 0 for a large box of score 1.
    """
    factors = np.ones((len(detections), 1 + len(_FEATURE_RANGES)))
    if len(detections):
        for column, (name, values) in enumerate(_extract_features(detections).items(), 1):
            factors[:, column] = np.interp(values, _FEATURE_RANGES[name], (-1, 1))
    first_columns, second_columns = np.triu_indices(factors.shape[1])
    box_sizes = compute_box_sizes(detections.boxes)
    uncertainties = 1 - detections.scores * np.interp(box_sizes, _RESOLVED_SIZE_RANGE_PIXELS, (0, 1))
    return uncertainties[:, None] * factors[:, first_columns] * factors[:, second_columns]


def estimate_head_counts(scores: np.ndarray, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Estimate the (N,) number of heads that each box represents, as `scores * exp(features @ weights)`.

    `scores` is (N,) in 0..1, `features` is (N, F) from `extract_polynomial_features`, and `weights` is (F,).
    """
    return scores * np.exp(features @ weights)


class HeadCounter:
    """A `DensitySource` that is based on the default model's detections.

    Parameters
    ----------
    threads : int or None
        None uses every core.
    name : {"built-in", "built-in-faces"}
        Count all heads, or only visible faces.
    """

    needs_color = True

    def __init__(self, threads: int | None, name: str = BUILT_IN_HEADS) -> None:
        self.name = name
        self._pipeline = (
            PipelineBuilder(load_model(), resolve_thread_count(threads))
            .build_pipeline(_MIN_SCORE, _MIN_BOX_SIZE_PIXELS)
            .exclude_steps(EstimateBodyBoxes)
        )

    @cached_property
    def _weights(self) -> np.ndarray:
        """The (28,) regression weights of the estimator `name`, read from the shipped file on first use."""
        by_name = msgspec.json.decode(get_shipped_file_path(WEIGHTS_FILENAME).read_bytes(), type=dict[str, list[float]])
        return np.array(by_name[self.name])

    def __call__(self, image: ImageLike) -> np.ndarray:
        """Estimate the float64 density map of `image`, at a quarter of its width and height."""
        pixels = to_image_array(image, color=True)
        size = pixels.shape[1::-1]
        heads = self.detect_heads(pixels)
        counts = estimate_head_counts(heads.scores, extract_polynomial_features(heads), self._weights)
        return splat_gaussians(
            compute_centers(heads.boxes), compute_sigmas(heads.boxes), counts, size, compute_map_shape(size)
        )

    def detect_heads(self, pixels: np.ndarray) -> Detections:
        """Detect the heads with a score of at least `_MIN_SCORE` in the uint8 grayscale or BGR image `pixels`.

        Unlike `Pipeline.run`, this keeps the boxes that refinement shrinks below the scan's minimum size.
        """
        image = self._pipeline.create_image_context(pixels)
        return self._pipeline.filter_by_threshold(self._pipeline.apply_steps(self._pipeline.proposer(image), image))
