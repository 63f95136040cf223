"""The protocols through which the pipeline uses a fixed camera's scene model. `lcdetect.scene` implements them."""

from typing import Protocol

import numpy as np

from lcdetect.detection.regions import ScanRegion


class SceneEvidence(Protocol):
    """The comparison of one frame with the scene. Boxes are (N, 4) as x, y, w, h in image pixels."""

    @property
    def proposal_boxes(self) -> np.ndarray:
        """(M, 4) boxes where the shape of the foreground suggests a head."""

    @property
    def proposal_logits(self) -> np.ndarray:
        """(M,) logits of `proposal_boxes`, without any evidence from the scan."""

    def compute_scan_regions(self) -> list[ScanRegion]:
        """Compute the regions and box sizes that need to be scanned."""

    def compute_logit_offsets(self, boxes: np.ndarray) -> np.ndarray:
        """Compute the (N,) terms that the scene adds to the logits of `boxes`."""

    def compute_background_similarity(self, boxes: np.ndarray) -> np.ndarray:
        """Compute the (N,) similarities, in 0..1, of the frame to the background around `boxes`."""

    def compute_max_logits(self, boxes: np.ndarray) -> np.ndarray | float:
        """Compute upper bounds on the logits of `boxes`, as (N,) or a scalar: finite only on static distractors."""


class FittedScene(Protocol):
    """A scene model that was fitted to a camera's earlier frames."""

    @property
    def scan_foreground_only(self) -> bool:
        """Whether the foreground is reliable enough that the rest of the frame need not be scanned."""

    def create_view(self, pixels: np.ndarray) -> SceneEvidence | None:
        """Compare the frame `pixels` with the scene. Return None if it does not show this scene."""
