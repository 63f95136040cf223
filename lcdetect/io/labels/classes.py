"""Filter annotations by class name."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from lcdetect.core.errors import DataError
from lcdetect.io.labels.entries import ImageEntry

ALL_CLASSES = "all"  # selects every class, unless a class has this name
_MOT_PEDESTRIAN = "1"
_MOT_DISTRACTORS = {"2", "7", "8", "12"}  # person on a vehicle, static person, distractor, reflection
_MOT20_DISTRACTOR = "6"  # non-motorized vehicle, such as a stroller or bicycle


def filter_classes(entries: list[ImageEntry], classes: Collection[str], label_format: str, path: Path) -> set[str]:
    """Remove the annotations of unselected classes from `entries`, in place.

    Parameters
    ----------
    entries : list of ImageEntry
        The entries to filter.
    classes : collection of str
        Case-insensitive class names, or "all". May be empty if the labels have at most one class.
    label_format : str
        A key of `LABEL_FORMATS`. For "mot", pedestrians are the default class, and selecting only them converts
        the distractor classes to ignored pedestrians.
    path : Path
        The dataset path, for error messages and to recognize MOT20.

    Returns
    -------
    set of str
        The selected class names, case-folded. If `classes` is empty, the default or only class, if any.

    Raises
    ------
    DataError
        If `classes` is empty although the labels have several classes, or if it names an absent class. Labels
        without any class names are neither validated nor filtered.
    """
    class_counts = Counter(
        annotation.label.casefold() for entry in entries for annotation in entry.annotations if annotation.label
    )
    class_summary = ", ".join(f"{name} ({count})" for name, count in class_counts.most_common(30))
    selected = {name.casefold() for name in ([classes] if isinstance(classes, str) else classes)}
    selects_all = ALL_CLASSES in selected and ALL_CLASSES not in class_counts
    if selects_all:
        selected = set(class_counts)
    if not class_counts:
        return selected
    if label_format == "mot" and _MOT_PEDESTRIAN in class_counts and selected <= {_MOT_PEDESTRIAN, "pedestrian"}:
        selected = {_MOT_PEDESTRIAN}
        _ignore_distractors(entries, path)
    if not selected and len(class_counts) > 1:
        raise DataError(f"{path}: holds several classes: {class_summary}; choose with --class NAME, or --class all")
    if missing := selected - class_counts.keys():
        raise DataError(f"{path}: has no class {', '.join(sorted(missing))}; its classes are: {class_summary}")
    if selected:
        for entry in entries:
            entry.annotations = [
                annotation for annotation in entry.annotations if annotation.label.casefold() in selected
            ]
    return selected or set(class_counts)


def _ignore_distractors(entries: list[ImageEntry], path: Path) -> None:
    """Convert MOT's distractor classes to ignored pedestrians, as the MOTChallenge evaluation does."""
    distractors = _MOT_DISTRACTORS | ({_MOT20_DISTRACTOR} if "mot20" in str(path.absolute()).lower() else set())
    for entry in entries:
        entry.annotations = [
            replace(annotation, label=_MOT_PEDESTRIAN, ignore=True) if annotation.label in distractors else annotation
            for annotation in entry.annotations
        ]
