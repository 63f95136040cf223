"""Read WIDER FACE's easy, medium and hard subsets from the .mat files of its evaluation tools."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from lcdetect.core.errors import DataError
from lcdetect.core.files import list_files
from lcdetect.io.labels.images import LabelledImage

SUBSET_NAMES = ("easy", "medium", "hard")


def read_subsets(directory: Path, ground_truth: Sequence[LabelledImage]) -> dict[str, list[np.ndarray]]:
    """Read the subsets in `directory` as ignore masks for the labels of `ground_truth`.

    Returns
    -------
    dict
        For each subset that has a file, one (n_labels,) bool array per image: True for labels outside the subset.

    Raises
    ------
    DataError
        If there is no subset file, or one is invalid or omits an image that has labels.
    """
    paths = {
        name: path for path in list_files(directory, {".mat"}) for name in SUBSET_NAMES if name in path.stem.lower()
    }
    if not paths:
        raise DataError(f"{directory}: contains no wider_easy_val.mat, wider_medium_val.mat or wider_hard_val.mat")
    subsets = {}
    for name in filter(paths.__contains__, SUBSET_NAMES):
        indices_by_stem = _read_label_indices(paths[name])
        if missing_image := next(
            (image for image in ground_truth if len(image.boxes) and image.path.stem not in indices_by_stem), None
        ):
            raise DataError(f"{paths[name]}: does not list {missing_image.path.name}")
        # "row" is a label's index in the label file, before invalid labels were removed.
        subsets[name] = [
            ~np.isin(image.attributes.get("row", np.arange(len(image.boxes))), indices_by_stem.get(image.path.stem, []))
            for image in ground_truth
        ]
    return subsets


def _read_label_indices(path: Path) -> dict[str, np.ndarray]:
    """Return the 0-based indices of the labels in one subset, by the stem of the image's file name."""
    try:
        content = loadmat(path)
        return {
            str(stem.item()): indices.ravel().astype(np.int64) - 1
            for stems, index_lists in zip(content["file_list"].ravel(), content["gt_list"].ravel(), strict=True)
            for stem, indices in zip(stems.ravel(), index_lists.ravel(), strict=True)
        }
    except Exception as error:  # SciPy raises many different exception types for corrupt files.
        raise DataError(f"{path}: not a WIDER FACE subset file with file_list and gt_list: {error}") from error
