"""Photometric augmentation: random blur, lighting, saturation, noise and JPEG compression. Labels are unaffected."""

import cv2
import numpy as np

from lcdetect.core.boxes import compute_box_sizes
from lcdetect.io.images import to_gray

_BLUR_PROBABILITY = 0.3
_BLUR_SIGMA_RANGE = (0.4, 1.0)  # pixels
_LIGHTING_PROBABILITY = 0.6
_LOG_GAMMA_STD = 0.3
_LOG_GAIN_STD = 0.35
_MAX_HAZE_FRACTION = 0.3  # of the intensity range that dimming leaves unused
_LOG_COLOR_CAST_STD = 0.06
_GRAYSCALE_PROBABILITY = 0.2  # equal for images with and without objects, so that grayscale predicts neither
_SATURATION_PROBABILITY = 0.5
_SATURATION_RANGE = (0.25, 1.4)
_NOISE_PROBABILITY = 0.2
_NOISE_AMPLITUDE_RANGE = (2, 9)  # gray levels
_JPEG_PROBABILITY = 0.4
_JPEG_QUALITY_RANGE = (30, 90)
# Vertices as (x, y), in fractions of the face box.
_FACE_MASK_POLYGON = np.array([(0.5, 0.46), (0.98, 0.56), (0.9, 0.86), (0.5, 1.03), (0.1, 0.86), (0.02, 0.56)])
_FACE_MASK_COLORS = ((230, 200, 150), (240, 240, 240), (30, 30, 30))  # BGR
_MIN_MASKED_FACE_PIXELS = 8
_SUBPIXEL_BITS = 4


def apply_random_blur_and_lighting(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the uint8 image `pixels` with a Gaussian blur and a lighting change, each applied at random."""
    if rng.random() < _BLUR_PROBABILITY:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(*_BLUR_SIGMA_RANGE))
    return _randomize_lighting(pixels, rng) if rng.random() < _LIGHTING_PROBABILITY else pixels


def degrade_image(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random subset of grayscale conversion, saturation, blur, lighting, noise and JPEG compression.

    Parameters
    ----------
    pixels : (H, W) or (H, W, 3) uint8 ndarray
        Grayscale or BGR image. It is not modified.
    rng : numpy.random.Generator

    Returns
    -------
    (H, W) or (H, W, 3) uint8 ndarray
        May be grayscale even if `pixels` is BGR.
    """
    if rng.random() < _GRAYSCALE_PROBABILITY:
        pixels = to_gray(pixels)
    if pixels.ndim == 3 and rng.random() < _SATURATION_PROBABILITY:
        saturation = rng.uniform(*_SATURATION_RANGE)
        pixels = cv2.addWeighted(
            pixels, saturation, cv2.cvtColor(to_gray(pixels), cv2.COLOR_GRAY2BGR), 1 - saturation, 0
        )
    pixels = apply_random_blur_and_lighting(pixels, rng)
    if rng.random() < _NOISE_PROBABILITY:
        amplitude = int(rng.integers(*_NOISE_AMPLITUDE_RANGE))
        noise = rng.integers(-amplitude, amplitude + 1, pixels.shape[:2], np.int16)
        pixels = cv2.add(pixels, noise if pixels.ndim == 2 else cv2.merge([noise] * 3), dtype=cv2.CV_8U)
    if rng.random() < _JPEG_PROBABILITY:
        _, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(*_JPEG_QUALITY_RANGE))])
        pixels = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_UNCHANGED))
    return pixels


def draw_face_masks(pixels: np.ndarray, faces: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a copy of `pixels` with a mask drawn over the nose and mouth of each face.

    Parameters
    ----------
    pixels : (H, W) or (H, W, 3) uint8 ndarray
    faces : (N, 4) ndarray
        Boxes as (x, y, width, height). Faces smaller than 8 pixels are skipped.
    rng : numpy.random.Generator
    """
    pixels = pixels.copy()
    for face in faces[compute_box_sizes(faces) >= _MIN_MASKED_FACE_PIXELS]:
        colors = np.vstack([_FACE_MASK_COLORS, rng.integers(0, 256, 3)])
        color = rng.choice(colors) * rng.uniform(0.6, 1)
        polygon = face[:2] + face[2:] * (_FACE_MASK_POLYGON + rng.normal(0, 0.03, _FACE_MASK_POLYGON.shape)) - 0.5
        fixed_point_polygon = np.rint(polygon * (1 << _SUBPIXEL_BITS)).astype(np.int32)
        cv2.fillPoly(pixels, [fixed_point_polygon], color.tolist(), cv2.LINE_AA, _SUBPIXEL_BITS)
    return pixels


def _randomize_lighting(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random gamma, dimming, haze and color cast through one lookup table."""
    gamma = np.exp(rng.normal(0, _LOG_GAMMA_STD))
    gain = np.exp(-abs(rng.normal(0, _LOG_GAIN_STD)))
    haze = rng.uniform(0, _MAX_HAZE_FRACTION) * (1 - gain)
    color_cast = np.exp(rng.normal(0, _LOG_COLOR_CAST_STD, 1 if pixels.ndim == 2 else 3))
    lookup_table = haze + gain * np.linspace(0, 1, 256)[:, None] ** gamma * color_cast
    return cv2.LUT(pixels, np.rint(255 * lookup_table.clip(0, 1)).astype(np.uint8)[None])
