"""Resolve image names and frame indices in label files to local files, even if the dataset was moved."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from lcdetect.core.errors import DataError, require
from lcdetect.core.files import list_files
from lcdetect.io.images import IMAGE_SUFFIXES, list_image_sequence, list_images
from lcdetect.io.labels.entries import ImageEntry
from lcdetect.io.labels.splits import parse_split_name
from lcdetect.io.video.reading import VIDEO_SUFFIXES

IMAGE_DIRECTORY_NAMES = ("images", "JPEGImages", "PNGImages", "img1", "img")
_KNOWN_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".txt", ".xml", ".json"}
# These only separate images from labels, so path matching ignores them.
_LAYOUT_DIRECTORY_NAMES = {"images", "jpegimages", "labels", "annotations", "annotation"}
_FRAME_NAME = re.compile(r"frame_(\d{6,8})")  # CVAT's name for a video frame
_UPLOAD_PREFIX = re.compile(r"(?<![^/\\])[0-9a-f]{8}(-|__)(?=[^/\\]*$)")


def split_normalized_path(name: str) -> tuple[str, ...]:
    """Split the POSIX or Windows path `name` into case-folded components, last first, without a known suffix."""
    path = PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/").casefold())
    return (path.stem if path.suffix in _KNOWN_SUFFIXES else path.name, *path.parts[-2::-1])


def parse_frame_index(name: str) -> int | None:
    """Return the index in a CVAT frame `name` such as frame_000007, or None for any other name."""
    match = _FRAME_NAME.fullmatch(split_normalized_path(name)[0])
    return int(match[1]) if match else None


def _guess_original_names(name: str) -> list[str]:
    """Return the paths, other than `name`, that an image may have had before Label Studio made it the URL `name`.

    An upload adds a prefix to the file name, and replaces spaces with underscores.
    """
    path = unquote(name.partition("?d=")[2] or name.partition("?")[0])
    unprefixed = _UPLOAD_PREFIX.sub("", path)
    return [
        candidate for candidate in dict.fromkeys([path, unprefixed, unprefixed.replace("_", " ")]) if candidate != name
    ]


def _compute_match_key(name: str) -> tuple[str, ...]:
    """Return the stem and nearest parent directories of `name`, last first, without `_LAYOUT_DIRECTORY_NAMES`.

    For example, "Cam1/images/7.jpg" gives ("7", "cam1").
    """
    stem, *directories = split_normalized_path(name)
    return stem, *(directory for directory in directories[:8] if directory not in _LAYOUT_DIRECTORY_NAMES)


def _collect_directories_by_depth(names: Iterable[str]) -> set[tuple[int, str]]:
    """Return the (depth, directory name) pairs in the match keys of `names`. Depth 1 is the nearest directory."""
    return {component for name in names for component in enumerate(_compute_match_key(name)) if component[0]}


class PathIndex:
    """Looks up paths by file name. Among equal names, the longest common path suffix wins.

    Directory names may differ, since datasets get moved and renamed, unless they are known to be distinct: the
    query cam1/1.jpg does not match cam2/1.jpg if cam1 is also in `paths`, or cam2 is also in `query_names`.

    Parameters
    ----------
    paths : iterable of Path
        The files to index.
    query_names : iterable of str
        All names that will be looked up.
    """

    def __init__(self, paths: Iterable[Path], query_names: Iterable[str] = ()) -> None:
        self._paths_by_key_prefix: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)
        unique_paths = dict.fromkeys(paths)
        for path in unique_paths:
            key = _compute_match_key(str(path))
            for length in range(1, len(key) + 1):
                self._paths_by_key_prefix[key[:length]].append(path)
        self._indexed_directories = _collect_directories_by_depth(map(str, unique_paths))
        self._queried_directories = _collect_directories_by_depth(query_names)

    def get_stems(self) -> set[str]:
        """Return the normalized stems of the indexed files."""
        return {key_prefix[0] for key_prefix in self._paths_by_key_prefix}

    def find(self, name: str) -> Path | None:
        """Return the path that matches `name`, or None. Raise DataError if several match equally well."""
        key = _compute_match_key(name)
        common_length = next(
            (length for length in range(len(key), 0, -1) if key[:length] in self._paths_by_key_prefix), 0
        )
        matches = [
            path
            for path in self._paths_by_key_prefix.get(key[:common_length], [])
            if not self._has_directory_conflict(key, path, common_length)
        ]
        if len(matches) > 1:
            matches = [path for path in matches if name.casefold().endswith(path.suffix.casefold())] or matches
        if len(matches) > 1:
            raise DataError(f"the image name {name} is ambiguous: it matches {matches[0]} and {matches[1]}")
        return matches[0] if matches else None

    def _has_directory_conflict(self, key: tuple[str, ...], path: Path, depth: int) -> bool:
        """Return whether `key` and `path` diverge at `depth` into directories that are known to be distinct."""
        path_key = _compute_match_key(str(path))
        if depth >= min(len(key), len(path_key)):
            return False
        return (depth, key[depth]) in self._indexed_directories or (depth, path_key[depth]) in self._queried_directories


class ImageLocator:
    """Finds the image, video or image sequence to which labels refer.

    Parameters
    ----------
    labels_path : Path
        The label file or directory. By default, its directory and the conventional image directories near it are
        searched.
    frames_path : Path or None
        A directory, video or sequence pattern to search instead.
    query_names : sequence of str
        All names that will be looked up; see `PathIndex`.
    """

    def __init__(self, labels_path: Path, frames_path: Path | None, query_names: Sequence[str] = ()) -> None:
        self._pattern_paths: list[Path] = []
        if frames_path is not None and not frames_path.exists():
            self._pattern_paths = list_image_sequence(frames_path)
            require(self._pattern_paths, f"{frames_path}: no such file or directory")
            frames_path = frames_path.parent
        self._labels_path = labels_path
        self._frames_path = frames_path
        self._base_directory = base_directory = labels_path if labels_path.is_dir() else labels_path.parent
        ancestors = [Path(os.path.normpath(base_directory / relative_path)) for relative_path in ("..", "../..")]
        nearby_directories = [
            directory / name for directory in (base_directory, *ancestors) for name in IMAGE_DIRECTORY_NAMES
        ]
        if split := None if labels_path.is_dir() else parse_split_name(labels_path.name):  # val2017/, WIDER_val/
            nearby_directories = [
                sibling for sibling in sorted(ancestors[0].glob("*")) if parse_split_name(sibling.name) == split
            ] + nearby_directories
        self._roots = (
            [frames_path] if frames_path else [base_directory, *filter(Path.is_dir, nearby_directories), ancestors[0]]
        )
        self._indexed_roots = self._roots if frames_path else self._roots[:-1]
        self._query_names = query_names
        self._indexes: dict[Path, PathIndex] = {}

    def find_image(self, entry: ImageEntry, has_file_per_image: bool) -> Path:
        """Find the image or video of `entry`.

        Parameters
        ----------
        entry : ImageEntry
            An entry with at least one image name.
        has_file_per_image : bool
            Whether the first name of `entry` is that of its label file.

        Returns
        -------
        Path
            An existing image or video.

        Raises
        ------
        DataError
            If no file matches, or the name is ambiguous.
        """
        if self._frames_path and self._frames_path.is_file():
            return self._frames_path
        for name_index, name in enumerate(entry.image_names):
            is_label_file_name = has_file_per_image and name_index == 0
            bases = self._roots if self._frames_path else [*self._roots, Path()]
            for root in [] if is_label_file_name else bases:
                if os.path.isfile(path := root / name.replace("\\", "/")):
                    return path
            for root in self._indexed_roots:
                match = self._get_index(root).find(entry.origin if is_label_file_name else name)
                if match and (is_label_file_name or not _is_in_wrong_directory(name, match)):
                    return match
        for name in _guess_original_names(entry.image_names[0]):
            for root in self._indexed_roots:
                if (match := self._get_index(root).find(name)) and not _is_in_wrong_directory(name, match):
                    return match
        if parse_frame_index(entry.image_names[0]) is not None:
            with suppress(DataError):
                if isinstance(self.frame_source, Path):
                    return self.frame_source
        raise DataError(f"no image {entry.image_names[-1][:200]} in {self._roots[0]}")

    def has_matching_stem(self, name: str) -> bool:
        """Return whether an image or video in the searched directories has the same stem as `name`."""
        return any(
            split_normalized_path(candidate)[0] in self._stems for candidate in (name, *_guess_original_names(name))
        )

    @cached_property
    def _stems(self) -> set[str]:
        """The normalized stems of all images and videos in the indexed directories."""
        return {stem for root in self._indexed_roots for stem in self._get_index(root).get_stems()}

    def _get_index(self, root: Path) -> PathIndex:
        """Return the cached index of the images and videos under `root`."""
        if root not in self._indexes:
            self._indexes[root] = PathIndex(list_files(root, IMAGE_SUFFIXES | VIDEO_SUFFIXES), self._query_names)
        return self._indexes[root]

    @cached_property
    def frame_source(self) -> Path | list[Path]:
        """The video path or the list of image paths for entries that have only a frame index.

        DataError is raised if there is none, or the choice is ambiguous.
        """
        if self._pattern_paths:
            return self._pattern_paths
        if self._frames_path:
            return self._frames_path if self._frames_path.is_file() else self._find_frame_source(self._frames_path)
        for root in self._roots[1:-1]:
            if root.name == "img1":
                return self._find_frame_source(root)
        return self._find_frame_source(self._base_directory)

    def _find_frame_source(self, directory: Path) -> Path | list[Path]:
        """Return the only video in and below `directory`, or its images.

        Images take precedence if `frames_path` was specified. DataError is raised if there is neither, or the choice is
        ambiguous.
        """
        videos = list_files(directory, VIDEO_SUFFIXES)
        image_paths = list_images(directory)
        if len(videos) == 1 and not (self._frames_path and image_paths):
            return videos[0]
        if not image_paths or (videos and not self._frames_path):
            raise DataError(
                f"{self._labels_path}: has only frame indices; specify their video or directory with --frames"
            )
        return image_paths


def _is_in_wrong_directory(name: str, candidate: Path) -> bool:
    """Return whether `name` refers to an existing sibling of the directory of `candidate`, which is thus no match."""
    directory = PurePosixPath(name.replace("\\", "/")).parent.name
    is_different = directory.casefold() not in ("", "..", candidate.parent.name.casefold(), *_LAYOUT_DIRECTORY_NAMES)
    return is_different and os.path.isdir(candidate.absolute().parent.parent / directory)


class IndexedFrames(NamedTuple):
    """Image paths by frame index, and whether the indices come from file names rather than positions."""

    paths_by_index: dict[int, Path]
    is_by_name: bool


def assign_frame_indices(image_paths: list[Path], required_indices: set[int], by_name: bool) -> IndexedFrames:
    """Assign a frame index to each image of a sequence.

    An unrelated image, such as a mask, is excluded if it has no number or a unique name pattern.

    Parameters
    ----------
    image_paths : list of Path
        The images, in order.
    required_indices : set of int
        The frame indices in the labels.
    by_name : bool
        Whether to use the last number in each file name, provided that these cover `required_indices`. Otherwise, the
        indices are zero-based positions.

    Returns
    -------
    IndexedFrames
        The paths by frame index.

    Raises
    ------
    DataError
        If the images form more than one sequence.
    """
    sequences: defaultdict[tuple[str, str], list[Path]] = defaultdict(list)
    indices_by_path = {}
    for path in image_paths:
        if match := re.fullmatch(r"(.*?)(\d+)(\D*)", path.stem):
            sequences[re.sub(r"\d", "", match[1]), match[3]].append(path)
            indices_by_path[path] = int(match[2])
    multi_image_sequences = [members for members in sequences.values() if len(members) > 1]
    if len(multi_image_sequences) > 1:
        first, second = multi_image_sequences[0][0], multi_image_sequences[1][0]
        pattern = first.with_name(re.sub(r"\d+(?=\D*$)", "%d", first.stem) + first.suffix)
        raise DataError(
            f"{first} and {second} belong to different image sequences; specify one, as in --frames {pattern}"
        )
    frames = multi_image_sequences[0] if multi_image_sequences else image_paths
    paths_by_index = {indices_by_path[path]: path for path in frames if path in indices_by_path}
    if by_name and len(paths_by_index) == len(frames) and required_indices <= paths_by_index.keys():
        return IndexedFrames(paths_by_index, is_by_name=True)
    return IndexedFrames(dict(enumerate(frames)), is_by_name=False)
