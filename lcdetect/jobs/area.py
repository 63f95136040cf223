"""The part of the frame that the user wants: a painted mask, a rectangle, or what both allow."""

import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from lcdetect.core.errors import UsageError, require
from lcdetect.io.images import ImageLike, to_gray

_SHAPE_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False)
class Area:
    mask: np.ndarray | None = None  # 1 where faces are wanted
    region: tuple[float, ...] | None = None  # x, y, w, h

    @classmethod
    def of(cls, painted: ImageLike | None, region: Sequence[float] | None) -> "Area":
        mask = None
        if painted is not None:
            grey = to_gray(painted)
            name = painted if isinstance(painted, str | os.PathLike) else "mask"
            require(grey.any(), f"{name}: the mask is all black, so nothing would be scanned")
            mask = (grey > grey.max() // 2).view(np.uint8)
        if region is None:
            return cls(mask)
        x, y, w, h = four_numbers(region, "--region", "X,Y,W,H")
        if min(w, h) < 1:
            raise UsageError(f"--region is X,Y,W,H, and its width and height must be at least 1, not {w:g} and {h:g}")
        return cls(mask, (x, y, w, h))

    def mask_for(self, width: int, height: int) -> np.ndarray | None:
        mask = self.mask
        if mask is not None:
            is_alike = abs(mask.shape[1] * height / (mask.shape[0] * width) - 1) <= _SHAPE_TOLERANCE
            require(is_alike, f"it is {width}x{height}, and the {mask.shape[1]}x{mask.shape[0]} mask has another shape")
        if self.region is None:
            return mask
        x, y, w, h = self.region
        inside = np.zeros((height, width), np.uint8)
        inside[max(round(y), 0) : max(round(y + h), 0), max(round(x), 0) : max(round(x + w), 0)] = 1
        require(inside.any(), f"it is {width}x{height}, and --region {x:g},{y:g},{w:g},{h:g} lies outside it")
        if mask is not None:
            inside[cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST) == 0] = 0
        return inside

    def identity(self) -> dict[str, Any]:
        digest = None if self.mask is None else hashlib.sha256(self.mask.tobytes()).hexdigest()
        return {"--mask": digest, "--region": self.region}


def four_numbers(given: Sequence[float] | str, option: str, form: str) -> tuple[float, ...]:
    """From a sequence, or from text with commas."""
    try:
        numbers = tuple(map(float, given.split(",") if isinstance(given, str) else given))
    except (TypeError, ValueError):
        numbers = ()
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise UsageError(f"{option} must be four numbers in pixels, {form}, not {given!r}")
    return numbers
