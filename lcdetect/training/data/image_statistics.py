"""Image synthesis from natural image statistics: a Gaussian mixture of color palettes, and a texton dictionary.

training/photo_statistics.py fits the statistics once, and they ship with the package.
"""

import json
from dataclasses import dataclass
from functools import cache, cached_property

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lcdetect.core.kernels import kernel
from lcdetect.io.loading import get_shipped_file_path
from lcdetect.training.data.augmentation import create_rotation_matrix

STATISTICS_FILENAME = "photo-statistics.json"
TEXTON_SIZE = 12
_COARSE_PATCH_SIZE = TEXTON_SIZE // 2
_PATCH_STRIDE = _COARSE_PATCH_SIZE // 2  # Coarse patches overlap by half.
_INITIAL_NOISE_SIZE = 6
_MATCH_NOISE_RATIO = 0.75  # noise added to a patch before it is matched, relative to its standard deviation
_DETAIL_GAIN_RANGE = (1.7, 2.7)  # A texton is a cluster mean, so it has less detail than the cluster's patches.
_MIN_COARSE_NORM_FRACTION = 0.6  # Limits the gain of textons that are mostly fine detail.
_TONE_COUNT = 8  # A palette divides the pixels into this many equal groups, from dark to light.
_ORIGINAL_LUMA_WEIGHT = 0.2  # in a recolored image
_MIN_CHROMA_VARIANCE = 2


def compute_palette(image: np.ndarray) -> np.ndarray:
    """Summarize the colors of an image as a vector.

    Parameters
    ----------
    image : (H, W, 3) uint8 ndarray
        BGR image. Its pixels are sorted by luma and divided into 8 equal groups, the tones.

    Returns
    -------
    (27,) float64 ndarray
        The tones' 8 mean Y, 8 mean Cr and 8 mean Cb values. Then the lower triangle of the Cholesky factor of the
        chroma covariance around those means.
    """
    pixels = cv2.cvtColor(image, cv2.COLOR_BGR2YCrCb).reshape(-1, 3).astype(float)
    tones = np.array_split(pixels[np.argsort(pixels[:, 0], kind="stable")], _TONE_COUNT)
    means = np.array([tone.mean(axis=0) for tone in tones])
    chroma_residuals = np.concatenate([tone - mean for tone, mean in zip(tones, means, strict=True)])[:, 1:]
    return np.append(means.T, _compute_chroma_cholesky(chroma_residuals)[np.tril_indices(2)])


def _compute_chroma_cholesky(chroma: np.ndarray) -> np.ndarray:
    """Return the (2, 2) Cholesky factor of the regularized covariance of the (N, 2) `chroma`."""
    return np.linalg.cholesky(np.cov(chroma.T) + _MIN_CHROMA_VARIANCE * np.eye(2))


@kernel
def find_nearest_atoms(patches: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """Compute ``(patches @ atoms).argmax(axis=1)``. Unlike BLAS, use one thread and round alike on every processor.

    Parameters
    ----------
    patches : (N, D) float32 ndarray
    atoms : (D, K) float32 ndarray

    Returns
    -------
    (N,) int64 ndarray
        For each patch, the index of the atom with the largest dot product.
    """
    atom_indices = np.empty(len(patches), np.int64)
    dot_products = np.empty(atoms.shape[1], np.float32)
    for patch_index, patch in enumerate(patches):
        dot_products[:] = 0
        for pixel_index, value in enumerate(patch):
            for atom_index in range(len(dot_products)):
                dot_products[atom_index] += value * atoms[pixel_index, atom_index]
        atom_indices[patch_index] = dot_products.argmax()
    return atom_indices


@dataclass(frozen=True, eq=False)
class ImageStatistics:
    """A generative model of the colors and textures of natural images. Field names are the keys of the stored file.

    Attributes
    ----------
    palette_shares : (K,) ndarray
        Unnormalized weights of a Gaussian mixture over palettes (see `compute_palette`).
    palette_means : (K, 27) ndarray
        Mean of each component.
    palette_axes : (K, A, 27) ndarray
        Principal axes of each component, each scaled by its standard deviation.
    textons : (N, TEXTON_SIZE, TEXTON_SIZE) ndarray
        Cluster means of grayscale patches.
    """

    palette_shares: np.ndarray
    palette_means: np.ndarray
    palette_axes: np.ndarray
    textons: np.ndarray

    def recolor_image(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the (H, W, 3) uint8 BGR `image` with its colors transferred to a palette sampled from the mixture."""
        component = rng.choice(len(self.palette_shares), p=self.palette_shares / self.palette_shares.sum())
        palette = (
            self.palette_means[component] + rng.normal(0, 1, self.palette_axes.shape[1]) @ self.palette_axes[component]
        )

        # Histogram matching: map each luma value, by its rank, to a YCrCb color of the palette.
        tone_y, tone_cr, tone_cb = palette[: 3 * _TONE_COUNT].reshape(3, -1)
        luma, *chroma_planes = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2YCrCb))
        histogram = np.bincount(luma.ravel(), minlength=256)
        tones = _TONE_COUNT * (histogram.cumsum() - histogram / 2) / luma.size - 0.5
        tone_y = np.pad(np.sort(tone_y), 1, "reflect", reflect_type="odd")
        luma_table = (1 - _ORIGINAL_LUMA_WEIGHT) * np.interp(
            tones, np.r_[-0.5, :_TONE_COUNT, _TONE_COUNT - 0.5], tone_y
        )
        luma_table += _ORIGINAL_LUMA_WEIGHT * np.arange(256)
        lookup_table = np.column_stack(
            [luma_table, *(np.interp(tones, range(_TONE_COUNT), channel) for channel in (tone_cr, tone_cb))]
        )

        # Whiten the image's chroma, rotate it at random, and give it the palette's covariance.
        chroma = np.dstack(chroma_planes).astype(np.float32)
        chroma_subset = chroma.reshape(-1, 2)[::7]
        target_cholesky = np.zeros((2, 2))
        target_cholesky[np.tril_indices(2)] = palette[3 * _TONE_COUNT :]
        chroma_matrix = np.zeros((3, 2))
        chroma_matrix[1:] = (
            target_cholesky
            @ create_rotation_matrix(rng.uniform(0, 2 * np.pi))
            @ np.linalg.inv(_compute_chroma_cholesky(chroma_subset))
        )
        lookup_table -= chroma_matrix @ chroma_subset.mean(axis=0)
        base_colors = lookup_table.astype(np.float32).take(np.asarray(luma, np.uint8), axis=0)
        pixels = base_colors + cv2.transform(chroma, chroma_matrix)
        return cv2.cvtColor(pixels.clip(0, 255).astype(np.uint8), cv2.COLOR_YCrCb2BGR)

    def synthesize_image(self, image_size: int, rng: np.random.Generator) -> np.ndarray:
        """Synthesize an (image_size, image_size, 3) uint8 BGR image from noise, coarse to fine.

        Each step upsamples by one octave and adds the detail of the best-matching textons.
        """
        noise = rng.standard_normal((_INITIAL_NOISE_SIZE, _INITIAL_NOISE_SIZE), np.float32)
        luma = cv2.GaussianBlur(noise, (0, 0), 0.6)
        detail_gain = rng.uniform(*_DETAIL_GAIN_RANGE)
        while len(luma) < image_size:
            luma = _upsample_by_octave(luma) + detail_gain * self._synthesize_detail(luma, rng)
        luma = (luma[:image_size, :image_size] - luma.mean()) / luma.std()
        edge_aligned_chroma = np.sin(cv2.blur(luma, (5, 5)) + rng.uniform(0, 2 * np.pi))
        smooth_chroma = cv2.resize(
            rng.standard_normal((4, 4), np.float32), (image_size, image_size), interpolation=cv2.INTER_CUBIC
        )
        pixels = np.dstack([50 * luma, 20 * edge_aligned_chroma, 15 * smooth_chroma]) + 128
        return self.recolor_image(cv2.cvtColor(pixels.clip(0, 255).astype(np.uint8), cv2.COLOR_YCrCb2BGR), rng)

    def _synthesize_detail(self, luma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return high-frequency detail for the square `luma`, at twice its size, by overlap-add of texton details."""
        atoms, details = self._atoms_and_details
        size, stride = _COARSE_PATCH_SIZE, _PATCH_STRIDE
        patches = sliding_window_view(np.pad(luma, stride, "symmetric"), (size, size))[::stride, ::stride]
        grid_size = len(patches)
        patches = patches.reshape(grid_size * grid_size, -1)
        patches = patches - patches.mean(axis=1, keepdims=True)
        noise = _MATCH_NOISE_RATIO * patches.std(axis=1, keepdims=True) * rng.standard_normal(patches.shape, np.float32)
        atom_indices = find_nearest_atoms(patches + noise, atoms)
        coefficients = (patches * atoms.T[atom_indices]).sum(axis=1)
        quadrants = (coefficients[:, None, None] * details[atom_indices]).reshape(
            grid_size, grid_size, 2, size, 2, size
        )
        rows = quadrants[1:, :, 0] + quadrants[:-1, :, 1]
        cells = rows[:, 1:, :, 0] + rows[:, :-1, :, 1]
        return cells.transpose(0, 2, 1, 3).reshape(2 * len(luma), -1)

    @cached_property
    def _atoms_and_details(self) -> tuple[np.ndarray, np.ndarray]:
        """Each texton at half size as a unit column vector (atom), and its Hann-windowed residual (detail)."""
        textons = (self.textons / np.linalg.norm(self.textons, axis=(1, 2), keepdims=True)).astype(np.float32)
        coarse = textons.reshape(-1, _COARSE_PATCH_SIZE, 2, _COARSE_PATCH_SIZE, 2).mean(axis=(2, 4))
        norms = np.linalg.norm(coarse, axis=(1, 2), keepdims=True)
        hann = np.sin(np.pi * (np.arange(TEXTON_SIZE, dtype=np.float32) + 0.5) / TEXTON_SIZE) ** 2
        details = (textons - list(map(_upsample_by_octave, coarse))) / np.maximum(norms, _MIN_COARSE_NORM_FRACTION / 2)
        return (coarse / norms).reshape(len(coarse), -1).T.copy(), details * np.outer(hann, hann)


def _upsample_by_octave(luma: np.ndarray) -> np.ndarray:
    return cv2.resize(luma, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)


@cache
def load_image_statistics() -> ImageStatistics:
    """Load the statistics that ship with the package. The result is cached."""
    stored = json.loads(get_shipped_file_path(STATISTICS_FILENAME).read_bytes())
    return ImageStatistics(**{name: np.array(values, float) for name, values in stored.items()})
