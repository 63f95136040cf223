"""Recognize and select dataset splits (train, val, test) from directory and file names."""

import re
from collections.abc import Collection
from pathlib import Path, PurePath
from typing import NamedTuple

from lcdetect.core.errors import DataError

ALL_SPLITS_NAME = "all"
_SPLIT_ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_SPLITS = ("trainval", "train", "val", "test")


def parse_split_name(path: PurePath | str) -> str | None:
    """Return the last split that `path` names, as in val2017, WIDER_train or images/valid, or None.

    The result is "train", "trainval", "val" or "test".
    """
    words = (_SPLIT_ALIASES.get(word, word) for word in reversed(re.findall("[a-z]+", str(path).lower())))
    return next((word for word in words if word in _SPLITS), None)


class SplitSelector(NamedTuple):
    """Selects the split to read.

    Attributes
    ----------
    names : tuple of str
        Acceptable splits, in order of preference. Empty selects the entire dataset.
    is_explicit : bool
        Whether the user requested the split, rather than it being the command's default.
    """

    names: tuple[str, ...] = ()
    is_explicit: bool = False

    def apply_override(self, split_name: str | None) -> "SplitSelector":
        """Return a selector for the user's `split_name`, which may be "all", or this selector if it is None."""
        if split_name is None:
            return self
        name = split_name.lower()
        return (
            SplitSelector()
            if name == ALL_SPLITS_NAME
            else SplitSelector((_SPLIT_ALIASES.get(name, name),), is_explicit=True)
        )

    def select_split(self, available_splits: Collection[str], dataset_path: Path) -> str | None:
        """Choose one of the available splits.

        Parameters
        ----------
        available_splits : collection of str
            The splits in the dataset.
        dataset_path : Path
            The dataset, for the error message.

        Returns
        -------
        str or None
            The first of `names` that is available, or None to read everything.

        Raises
        ------
        DataError
            If none is available, and the request is explicit or the dataset has several splits.
        """
        selected_split = next((name for name in self.names if name in available_splits), None)
        if selected_split or not self.names or (len(available_splits) < 2 and not self.is_explicit):
            return selected_split
        split_summary = ", ".join(sorted(available_splits)) or "none"
        raise DataError(
            f"{dataset_path}: has no {self.names[0]} split; its splits are: {split_summary}. Choose with --split"
        )


ALL_SPLITS = SplitSelector()
TRAINING_SPLIT = SplitSelector(("train", "trainval"))
EVALUATION_SPLIT = SplitSelector(("val", "test"))
