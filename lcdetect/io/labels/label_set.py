"""A loaded dataset and its one-line summary."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from lcdetect.io.labels.formats import LABEL_FORMATS, LabelFiles
from lcdetect.io.labels.images import LabelledImage, count_labels

DUPLICATE_REASON = "repeated"


@dataclass
class LabelSet:
    """The labeled images of a dataset, and statistics on how they were read.

    Attributes
    ----------
    path : Path
        The path that the user specified.
    file_groups : list of LabelFiles
        The label files.
    images : list of LabelledImage
        The images and frames.
    classes : set of str
        The selected class names, in lower case.
    class_ids : dict of str to str
        The selected class names by COCO category ID.
    numbering_note : str
        Text for `summary` on how frame indices were assigned to an image sequence, or empty.
    unlabeled_frame_count : int
        Number of frames in gaps between labeled frames, or outside a CVAT task.
    skipped_counts : Counter
        Number of dropped labels by reason.
    note_counts : Counter
        Number of files by `ImageEntry.note`.
    """

    path: Path
    file_groups: list[LabelFiles]
    images: list[LabelledImage] = field(default_factory=list)
    classes: set[str] = field(default_factory=set)
    class_ids: dict[str, str] = field(default_factory=dict)
    numbering_note: str = ""
    unlabeled_frame_count: int = 0
    skipped_counts: Counter[str] = field(default_factory=Counter)
    note_counts: Counter[str] = field(default_factory=Counter)

    @property
    def unlisted_are_empty(self) -> bool:
        """Whether an image without a label file has no objects, as YOLO defines."""
        return all(files.label_format == "yolo" and not files.is_subset for files in self.file_groups)

    @property
    def has_prediction_scores(self) -> bool:
        """Whether the labels look like predictions: a score is neither 0 nor 1, the values in MOT ground truth."""
        scores = (score for image in self.images for score in image.attributes.get("score", ()))
        return any(score not in (0, 1) for score in scores)

    @property
    def summary(self) -> str:
        """One line with the format, split, classes, label counts and reading notes."""
        first_group = self.file_groups[0]
        label_count = count_labels(self.images)
        ignored_count = sum(int(image.ignore.sum()) for image in self.images)
        are_frames = any(image.frame is not None or image.sequence_index is not None for image in self.images)
        line = f"{self.path}: {LABEL_FORMATS[first_group.label_format].display_name}"
        line += f", split {first_group.split}" if first_group.split else ""
        line += f", class {', '.join(sorted(self.classes))}" if self.classes else ""
        line += f"; {label_count} labels in {len(self.images)} {'frames' if are_frames else 'images'}"
        skip_reasons = ", ".join(f"{count} {reason}" for reason, count in self.skipped_counts.items() if count)
        notes = [
            ignored_count and f"{ignored_count} more are ignored",
            skip_reasons and f"skipped: {skip_reasons}",
            *(f"{count} of the files {note}" for note, count in self.note_counts.items()),
            self.numbering_note,
            self.unlabeled_frame_count and f"{self.unlabeled_frame_count} other frames are unlabeled and skipped",
            self.has_prediction_scores
            and "these have scores, so they look like a detector's predictions and not labels",
        ]
        return "; ".join([line, *(note for note in notes if isinstance(note, str) and note)])
