"""A Kalman filter of constant velocity. It is in plain floats, which for so few are far quicker than arrays."""

import math
from dataclasses import dataclass

# Lengths are in sides of the anchor, and times in seconds. People walk at about 7 sides a second.
BOX_ERROR = 0.22
DOWN_SHARE = 0.6  # Cameras see less motion up and down than across.
_FIRST_SPEED = 6.0
_SPEED_CHANGE = 1.0  # in one second...
_TURN_SHARE = 0.25  # ...and this share of the speed


@dataclass
class Motion:
    x: float  # The centre, its velocity and the side are in pixels.
    y: float
    side: float
    across: float = 0.0
    down: float = 0.0
    place_variance: float = BOX_ERROR**2  # These three are in sides, and serve both directions.
    covariance: float = 0.0
    speed_variance: float = _FIRST_SPEED**2

    def predict(self, seconds: float) -> None:
        change = (_SPEED_CHANGE + _TURN_SHARE * math.hypot(self.across, self.down) / self.side) ** 2
        self.x += seconds * self.across
        self.y += seconds * self.down
        self.place_variance += seconds * (2 * self.covariance + seconds * self.speed_variance) + change * seconds**3 / 3
        self.covariance += seconds * self.speed_variance + change * seconds**2 / 2
        self.speed_variance += change * seconds

    def correct(self, x: float, y: float) -> None:
        variance = self.place_variance + BOX_ERROR**2
        place_gain = self.place_variance / variance
        speed_gain = self.covariance / variance
        self.across += speed_gain * (x - self.x)
        self.down += speed_gain * (y - self.y)
        self.x += place_gain * (x - self.x)
        self.y += place_gain * (y - self.y)
        self.speed_variance -= speed_gain * self.covariance
        self.covariance *= 1 - place_gain
        self.place_variance *= 1 - place_gain
