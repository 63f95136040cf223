"""Rotation augmentation: the distribution of in-plane angles at which objects are trained."""

from dataclasses import dataclass

import numpy as np

_TILT_STD_RADIANS = np.radians(7)
_MAX_FULL_TILT_ELONGATION = 3  # More elongated objects are tilted less, since they would leave their boxes.
_RIGHT_ANGLE_PROBABILITY = 0.4  # of a rotation near a multiple of 90 degrees, in mode "any"


@dataclass(frozen=True)
class RotationPolicy:
    """The rotations to apply to training images.

    Attributes
    ----------
    mode : {"none", "quarter", "any"}
        A small tilt only; also multiples of 90 degrees; or arbitrary angles.
    aspect_ratio : float
        Median width / height of the labels.
    """

    mode: str = "none"
    aspect_ratio: float = 1.0

    @property
    def tilt_factor(self) -> float:
        """The fraction of the default tilt to apply: 1, or less for elongated objects."""
        return min(1, _MAX_FULL_TILT_ELONGATION / max(self.aspect_ratio, 1 / self.aspect_ratio)) ** 2

    def sample_rotation(self, rng: np.random.Generator) -> tuple[int, float]:
        """Sample a rotation, as a number of quarter turns (0 to 3) and an additional tilt in radians."""
        quarter_turns = 0 if self.mode == "none" else int(rng.integers(4))
        if self.mode == "any" and rng.random() >= _RIGHT_ANGLE_PROBABILITY:
            return quarter_turns, rng.uniform(-np.pi / 4, np.pi / 4)
        return quarter_turns, rng.normal(0, _TILT_STD_RADIANS * self.tilt_factor)
