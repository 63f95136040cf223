"""Read labels in any supported format into labeled images."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lcdetect.core.errors import DataError, ErrorCollector, require
from lcdetect.core.files import PathLike
from lcdetect.io.labels.assembling import ImageLocation, build_labeled_image, deduplicate_annotations
from lcdetect.io.labels.classes import filter_classes
from lcdetect.io.labels.entries import ImageEntry, reject_normalized_boxes
from lcdetect.io.labels.formats import LABEL_FORMATS, SUPPORTED_FORMAT_NAMES, LabelFiles
from lcdetect.io.labels.images import LabelledImage
from lcdetect.io.labels.label_set import LabelSet
from lcdetect.io.labels.layouts import LabelFinder
from lcdetect.io.labels.locate import ImageLocator, assign_frame_indices, parse_frame_index
from lcdetect.io.labels.splits import ALL_SPLITS, SplitSelector, parse_split_name
from lcdetect.io.labels.table import DATA_FRAME_PATH, is_data_frame, read_data_frame
from lcdetect.io.video.reading import VideoReader, is_video, read_frame_size

LabelSource = Any  # a label file, a directory of them, or a pandas DataFrame with CSV columns
_MAX_FRAMES_PER_ENTRY = 1000  # limits the implied empty frames if the sequence length is unknown
_UNREACHABLE_FRAME_INDEX = 10**12  # Forces decoding to the end, since a trimmed video overstates its frame count.


def read_labels(
    labels: LabelSource,
    frames: PathLike | None = None,
    classes: Collection[str] = (),
    need_pictures: bool = True,
    split: str | None = None,
) -> list[LabelledImage]:
    """Read every image that the labels refer to, dropping zero-size and duplicate boxes.

    Parameters
    ----------
    labels : path or DataFrame
        A label file, a directory of them, or a table with the columns of a CSV file.
    frames : path, optional
        The image directory or video, if it is not next to the labels.
    classes : collection of str
        The classes to keep, or "all". Required if the labels have several.
    need_pictures : bool
        If False, a missing image keeps its name from the label file instead of causing an error. YOLO labels always
        need their images, since their boxes are fractions of the image size.
    split : str, optional
        The split to read. By default, all are read.

    Returns
    -------
    list of LabelledImage
        One per image or frame.

    Raises
    ------
    DataError
        If the labels are invalid. Errors in individual records are reported together.
    """
    problems = ErrorCollector()
    label_set = LabelReader(frames, classes, problems, ALL_SPLITS.apply_override(split), need_pictures).read(labels)
    problems.raise_if_errors()
    return label_set.images


@dataclass(frozen=True)
class LabelReader:
    """Reads labels into a `LabelSet`, collecting errors instead of stopping at the first.

    Attributes
    ----------
    frames_path : path or None
        The image directory or video, if it is not next to the labels.
    classes : collection of str
        The classes to keep.
    problems : ErrorCollector
        Receives the errors.
    split : SplitSelector
        The split to read.
    require_images : bool
        Whether a missing image is an error. With normalized (YOLO) boxes, it is one in either case.
    gaps_are_empty : bool
        Whether frames without a row between labeled frames have no objects, rather than being unlabeled and skipped.
        MOT and CVAT always treat them so.
    """

    frames_path: PathLike | None
    classes: Collection[str]
    problems: ErrorCollector
    split: SplitSelector = ALL_SPLITS
    require_images: bool = True
    gaps_are_empty: bool = False

    @property
    def finder(self) -> LabelFinder:
        """A `LabelFinder` for this reader's split and frames path."""
        return LabelFinder(self.split, Path(self.frames_path) if self.frames_path else None)

    def read(self, labels: LabelSource) -> LabelSet:
        """Find and read `labels`: a file, a directory or a DataFrame."""
        if is_data_frame(labels):
            label_set = LabelSet(DATA_FRAME_PATH, [LabelFiles("csv", [], DATA_FRAME_PATH)])
            self._add_entries(label_set, label_set.file_groups[0], read_data_frame(labels, self.problems))
            return label_set
        path = Path(labels)
        file_groups = self.finder.find_files_for_images(path) if path.is_dir() else self.finder.find_files(path)
        require(file_groups, f"{path}: holds no labels in {SUPPORTED_FORMAT_NAMES} format")
        return self.read_files(path, file_groups)

    def read_files(self, path: Path, file_groups: list[LabelFiles]) -> LabelSet:
        """Read the `file_groups` that were found for the dataset at `path`."""
        label_set = LabelSet(path, file_groups)
        for files in file_groups:
            self._add_entries(label_set, files, LABEL_FORMATS[files.label_format].read(files, self.problems))
        return label_set

    def _add_entries(self, label_set: LabelSet, files: LabelFiles, entries: list[ImageEntry]) -> None:
        """Filter `entries` by split and class, locate their images, and append them to `label_set`."""
        reject_normalized_boxes(entries)
        entries = self._filter_by_split(entries, files, label_set)
        unfiltered_count = _count_annotations(entries)
        label_set.classes |= filter_classes(entries, self.classes, files.label_format, label_set.path)
        label_set.skipped_counts["of other classes"] += unfiltered_count - _count_annotations(entries)
        label_set.skipped_counts["points and lines"] += sum(entry.skipped_shape_count for entry in entries)
        label_set.note_counts.update(entry.note for entry in entries if entry.note)
        label_set.class_ids |= {
            annotation.class_id: annotation.label
            for entry in entries
            for annotation in entry.annotations
            if annotation.class_id
        }
        has_file_per_image = LABEL_FORMATS[files.label_format].has_file_per_image
        query_names = [
            entry.origin if has_file_per_image else entry.image_names[0] for entry in entries if entry.image_names
        ]
        locator = ImageLocator(
            files.base_path, Path(self.frames_path) if self.frames_path else files.image_directory, query_names
        )
        located_by_name = self._locate_by_name(
            [entry for entry in entries if entry.image_names], locator, files, label_set
        )
        located_by_index = self._locate_by_frame_index(
            [entry for entry in entries if not entry.image_names], locator, files, label_set
        )
        groups: dict[tuple[Path, int | None], list[tuple[ImageLocation, ImageEntry]]] = {}
        for location, entry in chain(located_by_name, located_by_index):
            groups.setdefault((location.path, location.frame_index), []).append((location, entry))
        images = []
        get_frame_size = cache(read_frame_size)
        for group in groups.values():
            locations, group_entries = zip(*group, strict=True)
            with self.problems.catch_errors(group_entries[0].origin):
                annotations = deduplicate_annotations(locations[-1], group_entries, label_set.skipped_counts)
                images.append(
                    build_labeled_image(
                        locations[-1], group_entries[0], annotations, self.require_images, get_frame_size
                    )
                )
        # Group and sort the frames of each video, so that one pass decodes them.
        order_by_path = {file: rank for rank, file in enumerate(dict.fromkeys(image.path for image in images))}
        label_set.images += sorted(images, key=lambda image: (order_by_path[image.path], image.frame or 0))

    def _filter_by_split(self, entries: list[ImageEntry], files: LabelFiles, label_set: LabelSet) -> list[ImageEntry]:
        """Return the `entries` of the selected split, for files that hold several splits.

        The other entries' annotations are counted in `label_set.skipped_counts`.
        """
        splits = {entry.split or "" for entry in entries}
        can_select_split = all(map(parse_split_name, splits)) or self.split.is_explicit
        selected_split = self.split.select_split(splits, files.base_path) if any(splits) and can_select_split else None
        selected_entries = [entry for entry in entries if selected_split in (None, entry.split)]
        label_set.skipped_counts[f"outside the {selected_split} split"] += _count_annotations(
            entries
        ) - _count_annotations(selected_entries)
        return selected_entries

    def _locate_by_name(
        self, entries: list[ImageEntry], locator: ImageLocator, files: LabelFiles, label_set: LabelSet
    ) -> Iterator[tuple[ImageLocation, ImageEntry]]:
        """Yield (location, entry) for `entries`, which have image names.

        An entry that cannot be located goes to `problems`, or to `label_set.skipped_counts` if only one image directory
        of the dataset is read. Unless images are required, a missing image keeps its name from the label file.
        """
        for entry in entries:
            with self.problems.catch_errors(entry.origin):
                try:
                    image_path = locator.find_image(
                        entry, has_file_per_image=LABEL_FORMATS[files.label_format].has_file_per_image
                    )
                except DataError:
                    if files.image_directory and files.is_subset:  # The user specified one directory of a dataset.
                        label_set.skipped_counts["of images in other directories"] += len(entry.annotations)
                        continue
                    if self.require_images or entry.is_normalized:
                        raise
                    image_path = Path(entry.image_names[-1])
                if not is_video(image_path):
                    yield ImageLocation(image_path), entry
                elif (
                    frame_index := parse_frame_index(entry.image_names[0])
                    if entry.frame_index is None
                    else entry.frame_index
                ) is not None:
                    yield ImageLocation(image_path, frame_index), entry
                else:
                    raise DataError(f"{image_path} is a video, but the label has no frame index")

    def _locate_by_frame_index(
        self, entries: list[ImageEntry], locator: ImageLocator, files: LabelFiles, label_set: LabelSet
    ) -> Iterator[tuple[ImageLocation, ImageEntry]]:
        """Yield (location, entry) for `entries`, which have only frame indices, and for the empty frames they imply.

        `entries` is extended with those frames and sorted in place, and `unlabeled_frame_count` and `numbering_note` of
        `label_set` are updated.
        """
        if not entries:
            return
        try:
            sequence: Path | list[Path] = locator.frame_source
        except DataError:
            if self.require_images:
                raise
            sequence = []
        listed_indices = {entry.frame_index or 0 for entry in entries}
        covers_every_frame = LABEL_FORMATS[files.label_format].covers_every_frame
        is_by_name = not covers_every_frame
        if annotated_frames := entries[0].annotated_frames:
            # CVAT exports only a task's frames, named by their indices in the video.
            is_by_name = isinstance(sequence, list) and _names_match_frames(sequence, annotated_frames)
            all_frames = _compute_full_range(sequence, listed_indices) if sequence and not is_by_name else None
            frames = (
                annotated_frames[: _MAX_FRAMES_PER_ENTRY * len(listed_indices)]
                if all_frames is None
                else _clip_frame_range(annotated_frames, all_frames)
            )
            label_set.unlabeled_frame_count += len(
                range(annotated_frames.stop) if all_frames is None else all_frames
            ) - len(frames)
        else:
            frames = (
                _compute_full_range(sequence, listed_indices)
                if covers_every_frame
                else _infer_sampled_frames(listed_indices)
            )
        gaps = set(frames) - listed_indices
        if covers_every_frame or self.gaps_are_empty:
            entries += [ImageEntry(str(files.base_path), frame_index=frame_index) for frame_index in gaps]
        else:
            label_set.unlabeled_frame_count += len(gaps)
        entries.sort(key=lambda entry: entry.frame_index or 0)
        if isinstance(sequence, Path) or not sequence:
            video = sequence if isinstance(sequence, Path) else files.base_path
            yield from ((ImageLocation(video, entry.frame_index), entry) for entry in entries)
            return
        paths_by_index, is_by_name = assign_frame_indices(sequence, listed_indices, is_by_name)
        first_index = min(paths_by_index)
        numbering = "by file name" if is_by_name else "in order"
        label_set.numbering_note = (
            f"frames are numbered {numbering}, and {paths_by_index[first_index].name} "
            f"is frame {first_index + (files.label_format == 'mot')}"
        )
        for entry in entries:
            if entry.frame_index in paths_by_index:
                yield ImageLocation(paths_by_index[entry.frame_index], sequence_index=entry.frame_index), entry
            elif entry.annotations:
                self.problems.add(f"{entry.origin}: no frame {entry.frame_index} among the {len(sequence)} images")


def _count_annotations(entries: Sequence[ImageEntry]) -> int:
    return sum(len(entry.annotations) for entry in entries)


def _names_match_frames(image_paths: list[Path], frames: range) -> bool:
    """Return whether the CVAT frame names of `image_paths` give exactly the indices `frames`."""
    return len(image_paths) == len(frames) and [
        parse_frame_index(image_path.name) for image_path in image_paths
    ] == list(frames)


def _clip_frame_range(frames: range, all_frames: range) -> range:
    """Return `frames` without the indices at or above `all_frames.stop`."""
    return range(frames.start, min(frames.stop, all_frames.stop), frames.step)


def _compute_full_range(sequence: Path | list[Path], listed_indices: set[int]) -> range:
    """Return all frame indices of `sequence`: a list of images, or a video, which is decoded to count its frames.

    For an empty list, the range is estimated from `listed_indices`, the frame indices in the labels.
    """
    if isinstance(sequence, list):
        return range(len(sequence) or min(max(listed_indices), _MAX_FRAMES_PER_ENTRY * len(listed_indices)))
    with closing(VideoReader(sequence)) as video:
        for _ in video.read(range(_UNREACHABLE_FRAME_INDEX, _UNREACHABLE_FRAME_INDEX + 1)):
            pass
        return range(video.frame_count)


def _infer_sampled_frames(listed_indices: set[int]) -> range:
    """Return the evenly spaced range from which `listed_indices` were sampled: range(0, 20, 5) for 0, 5, 10, 20.

    It excludes the last index. It is empty for a single index, or if it would exceed 1000 frames per listed index.
    """
    sampled_frames = (
        range(min(listed_indices), max(listed_indices), int(np.gcd.reduce(np.diff(sorted(listed_indices)))) or 1)
        if len(listed_indices) > 1
        else None
    )
    return (
        sampled_frames
        if sampled_frames and len(sampled_frames) <= _MAX_FRAMES_PER_ENTRY * len(listed_indices)
        else range(0)
    )
