"""Integral images and Haar-like features, computed by the kernels of the detector and the trainer."""

from lcdetect.haar.drawing import draw_features
from lcdetect.haar.features import enumerate_features, evaluate_features
from lcdetect.haar.integral import compute_integral_image, compute_rotated_integral_image

__all__ = [
    "compute_integral_image",
    "compute_rotated_integral_image",
    "draw_features",
    "enumerate_features",
    "evaluate_features",
]
