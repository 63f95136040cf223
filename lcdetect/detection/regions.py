"""Regions of interest for the scan, each with a range of box sizes."""

from typing import NamedTuple


class ScanRegion(NamedTuple):
    """Bounds on the centers and on the sizes, sqrt(w * h), of the boxes to scan for, in image pixels."""

    left: float
    top: float
    right: float
    bottom: float
    min_size: float
    max_size: float
