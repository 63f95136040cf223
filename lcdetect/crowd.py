"""Crowd post-processing for any detector: the co-occurrence prior and S3NMS (Geng and others, 2021).

Boxes are (N, 4) as x, y, w, h, and scores (N,) in 0..1. The suppression functions return boxes and scores in
descending order of score. A box whose score decays is returned with its new score: the caller applies the threshold.
"""

from lcdetect.detection.crowd.api import cooccurrence, nms, refine, s3nms, soft_nms
from lcdetect.detection.crowd.density import density_source, draw_density
from lcdetect.detection.crowd.gaussians import density_from_boxes
from lcdetect.detection.crowd.prediction_files import refine_file

__all__ = [
    "cooccurrence",
    "density_from_boxes",
    "density_source",
    "draw_density",
    "nms",
    "refine",
    "refine_file",
    "s3nms",
    "soft_nms",
]
