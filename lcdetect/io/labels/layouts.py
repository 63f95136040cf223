"""Discover the label files of a dataset from any of its files or directories."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lcdetect.core.errors import DataError
from lcdetect.core.files import list_files, read_text
from lcdetect.io.images import list_images
from lcdetect.io.labels import yolo_datasets
from lcdetect.io.labels.cvat import has_subsets
from lcdetect.io.labels.entries import read_text_lines
from lcdetect.io.labels.formats import LABEL_FORMATS, SUPPORTED_FORMAT_NAMES, LabelFiles, detect_label_format
from lcdetect.io.labels.locate import IMAGE_DIRECTORY_NAMES, ImageLocator
from lcdetect.io.labels.splits import SplitSelector, parse_split_name
from lcdetect.io.labels.table import find_header
from lcdetect.io.labels.unsupported import detect_unsupported_format, is_binary_table, reject_unsupported_labels

_LABEL_SUFFIXES = {".txt", ".xml", ".json", ".csv", ".tsv", ".dat", ".lst"}
_FORMATS_BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".json": "coco", ".xml": "voc", ".dat": "info"}
_LABEL_DIRECTORY_NAMES = ("labels", "Annotations", "annotations", "Annotation", "annotation", "gt", "wider_face_split")
_PREFERRED_NAMES = ("gt.txt", "instances")  # to skip MOT's detections and COCO's captions
_MAX_SAMPLED_IMAGES = 20


@dataclass(frozen=True)
class LabelFinder:
    """Finds label files in the directory layouts of common datasets and labeling tools.

    Attributes
    ----------
    split : SplitSelector
        The split to select.
    frames_path : Path or None
        The image directory or video, if the user specified one.
    accept_scores : bool
        Whether files with scores (predictions) in a directory are accepted.
    """

    split: SplitSelector
    frames_path: Path | None = None
    accept_scores: bool = False

    def find_files(self, path: Path) -> list[LabelFiles]:
        """Return the groups of label files for `path`: a label file, YOLO config, image list or directory.

        A directory without labels gives an empty list. DataError is raised for an unrecognized file, an unavailable
        split or an ambiguous directory.
        """
        if path.is_dir():
            return self._find_in_directory(path)
        if path.suffix.lower() in yolo_datasets.CONFIG_SUFFIXES:
            return self._find_from_config(path)
        if "ImageSets" in path.absolute().parts:
            return [_read_voc_image_set(path)]
        label_format = None if is_binary_table(path) else detect_label_format(path)
        if label_format is None and (unsupported_format := detect_unsupported_format(path)):
            raise DataError(f"{path}:1: is {unsupported_format}")
        label_format = label_format or _FORMATS_BY_SUFFIX.get(path.suffix.lower())
        if label_format is None and yolo_datasets.is_image_list(path):
            return [_find_yolo_files(path, path, parse_split_name(path.name))]
        if label_format in (None, "empty"):
            raise DataError(
                f"{path}:1: {'the file is empty' if label_format else f'not labels in {SUPPORTED_FORMAT_NAMES} format'}"
            )
        if self.split.is_explicit and not (label_format == "cvat" and has_subsets(path)):
            self.split.select_split([parse_split_name(path.name) or ""], path)
        return [LabelFiles(label_format, [path], path)]

    def find_files_for_images(self, directory: Path) -> list[LabelFiles]:
        """Return the label files in the image `directory` or, if there are none, in neighboring directories.

        If none is found, return an empty list, or raise DataError if a file looks like labels in an unsupported format.
        """
        file_groups = self.find_files(directory)
        image_paths = [] if file_groups else list_images(directory)
        if image_paths:
            file_groups = self._find_near_images(directory, image_paths)
        if image_paths and not file_groups:
            reject_unsupported_labels(
                directory, [directory, *find_label_directories(Path(os.path.abspath(directory)))], image_paths
            )
        return file_groups

    def _find_in_directory(self, directory: Path) -> list[LabelFiles]:
        """Return the label files in and below `directory`, preferring a YOLO config or split list if a split is set."""
        if self.split.names:
            for path in yolo_datasets.list_config_files(directory):
                with suppress(DataError):  # Its paths are often stale; directory names also give the splits.
                    return self._find_from_config(path)
            with suppress(DataError):  # The lists may belong to a dataset in another format.
                yolo_lists = yolo_datasets.find_split_lists(directory)
                if selected_split := self.split.select_split(yolo_lists, directory):
                    return [_find_yolo_files(yolo_lists[selected_split], yolo_lists[selected_split], selected_split)]
            voc_lists = {path.stem: path for path in directory.glob("ImageSets/Main/*.txt") if "_" not in path.stem}
            if voc_lists.keys() >= {"trainval", "test"} and not self.split.is_explicit:
                voc_lists.pop("val", None)  # Models are often trained on trainval, which includes val.
            if selected_split := self.split.select_split(voc_lists, directory) if voc_lists else None:
                return [_read_voc_image_set(voc_lists[selected_split])]
        files = [
            path
            for path in list_files(directory, _LABEL_SUFFIXES)
            if path.name.lower() not in yolo_datasets.CLASS_LIST_FILENAMES
        ]
        return self._select_label_files(files, directory)

    def _select_label_files(self, files: list[Path], directory: Path) -> list[LabelFiles]:
        """Detect the formats of `files`, which are below `directory`, and return those of the selected split.

        A format with one file per image gives one group. Otherwise each file is a group, and several files raise
        DataError unless all are MOT's gt.txt.
        """
        formats_by_path = {path: self._detect_format(path) for path in files}
        format_counts = Counter(
            label_format for label_format in formats_by_path.values() if label_format in LABEL_FORMATS
        )
        if not format_counts:
            for path in files:  # Raise on undecodable labels, so that their images are not taken for object crops.
                if path.suffix.lower() in (".csv", ".tsv", ".json"):
                    read_text(path)
            return []
        label_format = str(format_counts.most_common(1)[0][0])
        matching_paths = [path for path in files if formats_by_path[path] == label_format]
        if LABEL_FORMATS[label_format].has_file_per_image and (len(matching_paths) > 1 or len(format_counts) == 1):
            paths = self._add_files_named_after_images(matching_paths, formats_by_path, directory)
            paths, split = self._filter_by_split(
                paths, [path.relative_to(directory).parent for path in paths], directory
            )
            return [LabelFiles(label_format, paths, directory, split)] if paths else []
        dataset_files = [path for path in files if formats_by_path[path] in LABEL_FORMATS]
        for name in _PREFERRED_NAMES:
            dataset_files = [path for path in dataset_files if path.name.startswith(name)] or dataset_files
        if len(dataset_files) == 1 and formats_by_path[dataset_files[0]] == "cvat" and has_subsets(dataset_files[0]):
            return [LabelFiles("cvat", dataset_files, directory)]
        dataset_files, split = self._filter_by_split(
            dataset_files, [path.relative_to(directory) for path in dataset_files], directory
        )
        if len(dataset_files) > 1 and any(path.name != "gt.txt" for path in dataset_files):
            raise DataError(
                f"{directory}: holds several label files ({', '.join(map(str, dataset_files[:5]))}); specify one"
            )
        return [
            LabelFiles(
                str(formats_by_path[path]), [path], directory if len(dataset_files) == 1 and not split else path, split
            )
            for path in dataset_files
        ]

    def _detect_format(self, path: Path) -> str | None:
        """Return `detect_label_format(path)`, or "unreadable" if that raises DataError.

        A file of predictions gives None unless `accept_scores`.
        """
        try:
            label_format = detect_label_format(path)
        except DataError:
            return "unreadable"
        header = find_header(read_text(path)) if label_format == "csv" else None
        has_scores = label_format == "coco-results" or (header and "score" in header.columns)
        return None if has_scores and not self.accept_scores else label_format

    def _add_files_named_after_images(
        self, matching_paths: list[Path], formats_by_path: dict[Path, str | None], directory: Path
    ) -> list[Path]:
        """Return `matching_paths`, the files in the detected format, plus others that are named after an image.

        The added files have the same suffix, and may be empty or too corrupt to recognize. If none of `matching_paths`
        is named after an image, the empty and unreadable files are added instead; but YOLO or Crowd Face files in a
        `directory` with images are then considered unrelated, and the result is empty.
        """
        locator = None if self.accept_scores else ImageLocator(directory, self.frames_path)
        stems = {path.stem.casefold() for path in formats_by_path if locator and locator.has_matching_stem(path.name)}
        if not any(path.stem.casefold() in stems for path in matching_paths):
            if formats_by_path[matching_paths[0]] in ("yolo", "crowd-face") and list_images(directory):
                return []  # These are unrelated numeric files among the images.
            stems = {
                path.stem.casefold()
                for path, label_format in formats_by_path.items()
                if label_format in ("empty", "unreadable")
            }
        suffix = matching_paths[0].suffix.lower()
        return [
            path
            for path, label_format in formats_by_path.items()
            if label_format == formats_by_path[matching_paths[0]]
            or (path.stem.casefold() in stems and path.suffix.lower() == suffix)
        ]

    def _filter_by_split(
        self, paths: list[Path], relative_paths: list[Path], dataset_path: Path
    ) -> tuple[list[Path], str | None]:
        """Return the `paths` in the selected split, inferred from `relative_paths`, and that split's name.

        If no split is selected, the result is all `paths` and None.
        """
        splits = list(map(parse_split_name, relative_paths))
        selected_split = self.split.select_split(
            {split for split in splits if split} if all(splits) else (), dataset_path
        )
        return [
            path for path, split in zip(paths, splits, strict=True) if selected_split in (None, split)
        ], selected_split

    def _find_from_config(self, path: Path) -> list[LabelFiles]:
        """Find the label files of the images that the data.yaml or obj.data at `path` lists for the split."""
        config = yolo_datasets.read_dataset_config(path)
        selected_split = self.split.select_split(config.splits, path)
        file_groups = [
            replace(
                _find_yolo_files(
                    yolo_datasets.resolve_split_path(path, config.root, declared_path), path, selected_split
                ),
                config_path=path,
            )
            for name in ([selected_split] if selected_split else config.splits)
            for declared_path in config.splits[name]
        ]
        if not file_groups:
            raise DataError(f"{path}: lists no train, val or test images")
        return file_groups

    def _find_near_images(self, directory: Path, image_paths: list[Path]) -> list[LabelFiles]:
        """Return the label files for the `image_paths` of `directory` that are stored outside it.

        Parallel label directories are searched first, then nearby files that mention one of the images.
        """
        absolute_directory = Path(os.path.abspath(directory))
        for label_directory in find_label_directories(absolute_directory):
            if file_groups := self._find_in_directory(label_directory):
                return [replace(files, image_directory=directory) for files in file_groups]
        if absolute_directory.name not in IMAGE_DIRECTORY_NAMES and not parse_split_name(absolute_directory.name):
            return []
        search_directories = [
            ancestor / name for ancestor in absolute_directory.parents[:2] for name in _LABEL_DIRECTORY_NAMES
        ] + [absolute_directory.parent]
        files = [
            file
            for search_directory in search_directories
            for file in sorted(search_directory.glob("*"))
            if file.suffix.lower() in _LABEL_SUFFIXES
        ]
        referencing_files = [file for file in files if _mentions_any_image(file, image_paths)]
        file_groups = LabelFinder(SplitSelector())._select_label_files(
            referencing_files, Path(absolute_directory.anchor)
        )
        return [
            replace(files, base_path=files.paths[0], image_directory=directory, is_subset=True) for files in file_groups
        ]


def find_label_directories(image_directory: Path) -> Iterator[Path]:
    """Yield the existing label directories parallel to `image_directory`, as labels/train is to images/train."""
    for depth in range(1, min(3, len(image_directory.parts))):
        if image_directory.parts[-depth] in IMAGE_DIRECTORY_NAMES:
            for name in _LABEL_DIRECTORY_NAMES:
                label_directory = Path(
                    *image_directory.parts[:-depth],
                    name,
                    *image_directory.parts[len(image_directory.parts) - depth + 1 :],
                )
                if label_directory.is_dir():
                    yield label_directory


def _mentions_any_image(file: Path, image_paths: Sequence[Path]) -> bool:
    """Return whether `file` contains the name of any image in an evenly spaced sample of `image_paths`."""
    with suppress(DataError):
        text = read_text(file)
        return any(
            image_path.name in text for image_path in image_paths[:: 1 + len(image_paths) // _MAX_SAMPLED_IMAGES]
        )
    return False


def _read_voc_image_set(path: Path) -> LabelFiles:
    """Return the XML label files of the images in the Pascal VOC ImageSets list at `path`.

    Images marked -1 (class absent) in a per-class list are included.
    """
    root = next(ancestor for ancestor in path.absolute().parents if ancestor.name == "ImageSets").parent
    files = [root / "Annotations" / f"{line.split()[0]}.xml" for _, line in read_text_lines(path)]
    return LabelFiles("voc", files, root / "Annotations", path.stem, is_subset=True)


def _find_yolo_files(source: Path, base_path: Path, split: str | None) -> LabelFiles:
    """Return the YOLO label files for `source`, an image directory or image list. Raise DataError if there are none.

    `base_path` and `split` are stored in the result.
    """
    label_paths, image_paths, background_paths = yolo_datasets.list_split_files(source)
    if not label_paths:
        raise DataError(f"{base_path}: no image in {source} has a label file")
    directory = (
        Path(os.path.commonpath([image_path.absolute().parent for image_path in image_paths])) if image_paths else None
    )
    is_image_list = source.is_file()
    return LabelFiles(
        "yolo",
        label_paths,
        base_path,
        split,
        directory,
        is_subset=is_image_list,
        background_paths=background_paths * is_image_list,
    )
