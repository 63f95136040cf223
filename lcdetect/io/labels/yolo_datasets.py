"""Read Darknet and Ultralytics dataset configs: class names, and the images of each split."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml

from lcdetect.core.errors import DataError, ErrorCollector
from lcdetect.core.files import read_text
from lcdetect.io.images import IMAGE_SUFFIXES, list_images
from lcdetect.io.labels.entries import read_text_lines
from lcdetect.io.labels.json_parsing import read_json, validate_records
from lcdetect.io.labels.splits import parse_split_name

CONFIG_SUFFIXES = (".yaml", ".yml", ".data")
CLASS_LIST_FILENAMES = ("notes.json", "classes.txt", "obj.names", "labels.txt", "_darknet.labels")  # by priority
_STANDARD_CONFIG_STEMS = ("data", "dataset", "obj")
_SPLIT_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_MAX_YAML_CHARACTERS = 100_000


class DatasetConfig(NamedTuple):
    """The content of a data.yaml or obj.data.

    Attributes
    ----------
    class_names : dict of int to str
        Names by class index.
    splits : dict of str to list of str
        The image directories and image lists of each split.
    root : str
        The declared dataset root (`path`).
    has_landmarks : bool
        Whether label rows have keypoints after the box: the config has `kpt_shape`.
    has_polygons : bool
        Whether label rows are polygons: the config has `task: segment`.
    """

    class_names: dict[int, str]
    splits: dict[str, list[str]]
    root: str = ""
    has_landmarks: bool = False
    has_polygons: bool = False


def read_dataset_config(path: Path) -> DatasetConfig:
    """Read the data.yaml or Darknet obj.data at `path`. Raise DataError if it declares no classes."""
    content: Any
    try:
        if path.suffix.lower() == ".data":
            pairs = (line.partition("=") for _, line in read_text_lines(path))
            content = {key.strip(): value.strip() for key, _, value in pairs}
            content["nc"] = content.get("classes")
        else:
            content = _parse_yaml(read_text(path)[:_MAX_YAML_CHARACTERS])
        splits = {
            split: list(map(str, content[key] if isinstance(content[key], list) else [content[key]]))
            for key, split in _SPLIT_KEYS.items()
            if content.get(key)
        }
        if not (content.get("names") or content.get("nc")):
            raise ValueError
        class_names = _parse_class_names(content.get("names") or [], path)
    except DataError:
        raise
    except (yaml.YAMLError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise DataError(f"{path}: has neither a class list (`names`) nor a class count") from error
    return DatasetConfig(
        class_names, splits, str(content.get("path") or ""), "kpt_shape" in content, content.get("task") == "segment"
    )


def _parse_yaml(text: str) -> Any:
    """Parse `text`, keeping class names verbatim: YAML would convert `no` to False, and `010` to 8."""
    content = yaml.safe_load(text)
    if content.get("names"):
        content["names"] = yaml.load(text, yaml.BaseLoader).get("names", content["names"])
    return content


def _parse_class_names(declared_names: Any, config_path: Path) -> dict[int, str]:
    """Return class names by index from a config's `names`: a list, a mapping, or the path of a class list."""
    if isinstance(declared_names, str):
        class_list_path = next(
            filter(os.path.isfile, _iter_path_candidates(declared_names, [config_path.parent])), None
        )
        return _read_class_list(class_list_path) if class_list_path else {}
    pairs = declared_names.items() if isinstance(declared_names, dict) else enumerate(declared_names)
    return {int(key): str(name) for key, name in pairs if isinstance(name, str | int | float)}


def _read_class_list(path: Path) -> dict[int, str]:
    """Return class names by index from a text file with one name per line, or from Label Studio's notes.json."""
    if path.suffix != ".json":
        return dict(enumerate(line for _, line in read_text_lines(path)))
    notes = read_json(path)  # Label Studio's notes.json, with arbitrary class IDs
    categories = validate_records(notes.get("categories") if isinstance(notes, dict) else None, "categories", path)
    return {
        int(category["id"]): str(category.get("name")) for category in categories if str(category.get("id")).isdecimal()
    }


def list_config_files(directory: Path) -> list[Path]:
    """Return the config files in `directory` named data, dataset or obj or, failing that, its only valid config."""
    candidates = sorted(path for suffix in CONFIG_SUFFIXES for path in directory.glob(f"[!.]*{suffix}"))
    standard_configs = [path for path in candidates if path.stem in _STANDARD_CONFIG_STEMS]
    other_configs = [path for path in candidates if not standard_configs and _is_dataset_config(path)]
    return standard_configs or (other_configs if len(other_configs) == 1 else [])


def _is_dataset_config(path: Path) -> bool:
    """Return whether `path` is a readable config that declares classes and at least one split."""
    try:
        return bool(read_dataset_config(path).splits)
    except DataError:
        return False


def find_dataset_config(directory: Path) -> DatasetConfig:
    """Return the nearest config in `directory` or up to two levels above it, or one without splits if there is none.

    The nearest class list, such as classes.txt, overrides the names unless it is above the config.
    """
    class_names: dict[int, str] = {}
    for search_directory in (directory, *directory.absolute().parents[:2]):
        names_files = sorted(search_directory.glob("[!.]*.names"))
        class_lists = [
            *filter(Path.is_file, (search_directory / name for name in CLASS_LIST_FILENAMES)),
            *(names_files if len(names_files) == 1 else []),
        ]
        class_names = class_names or next(filter(None, map(_read_class_list, class_lists)), {})
        if config_paths := list_config_files(search_directory):
            config = read_dataset_config(config_paths[0])
            return config._replace(class_names=class_names or config.class_names)
    return DatasetConfig(class_names, {})


def find_split_lists(directory: Path) -> dict[str, Path]:
    """Return Darknet's image lists in `directory`, such as train.txt, by split name."""
    candidates = (path for path in sorted(directory.glob("*.txt")) if path.stem.lower() in _SPLIT_KEYS)
    return {str(parse_split_name(path.name)): path for path in candidates if is_image_list(path)}


def is_image_list(path: Path) -> bool:
    """Return whether the file at `path` is a non-empty list of image paths."""
    lines = [line for _, line in read_text_lines(path)]
    return bool(lines) and all(os.path.splitext(line.strip('"'))[1].lower() in IMAGE_SUFFIXES for line in lines)


class SplitFiles(NamedTuple):
    """The files of one image directory or image list.

    Attributes
    ----------
    label_paths : list of Path
        The label files.
    image_paths : list of Path
        The existing images. An export may omit them.
    background_paths : list of Path
        The images without a label file.
    """

    label_paths: list[Path]
    image_paths: list[Path]
    background_paths: list[Path]


def list_split_files(source: Path) -> SplitFiles:
    """List the labels and images of `source`, a directory or image list. Raise DataError if a line has neither."""
    split_files = SplitFiles([], [], [])
    problems = ErrorCollector()
    image_candidates = (
        [(str(source), [image_path]) for image_path in list_images(source)]
        if source.is_dir()
        else _iter_listed_images(source)
    )
    for origin, candidates in image_candidates:
        image_path = next(filter(os.path.isfile, candidates), None)
        label_candidates = (
            label_candidate
            for candidate in ([image_path] if image_path else candidates)
            for label_candidate in _iter_label_candidates(candidate)
        )
        label_path = next(filter(os.path.isfile, label_candidates), None)
        split_files.label_paths.extend([label_path] if label_path else [])
        split_files.image_paths.extend([image_path] if image_path else [])
        split_files.background_paths.extend([image_path] if image_path and not label_path else [])
        if not (image_path or label_path):
            problems.add(
                f"{origin}: no image {candidates[0].name[:200]} relative to the list file or the working directory"
            )
    problems.raise_if_errors()
    return split_files._replace(label_paths=list(dict.fromkeys(split_files.label_paths)))


def _iter_listed_images(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield "file:line" and the candidate paths for each line of the image list at `path`."""
    for origin, line in read_text_lines(path):
        yield origin, list(_iter_path_candidates(line, [path.parent, Path()]))


def _iter_path_candidates(declared_path: str, bases: list[Path]) -> Iterator[Path]:
    """Yield the possible locations of `declared_path`, which may come from another machine.

    First it is joined to each of `bases`, then to `bases[0]` with one more leading component removed each time.
    """
    components = PurePosixPath(declared_path.strip('"').replace("\\", "/")).parts
    yield from (base.joinpath(*components) for base in bases)
    yield from (bases[0].joinpath(*components[start:]) for start in range(1, len(components)))


def resolve_split_path(config_path: Path, root: str, declared_path: str) -> Path:
    """Find the image directory or image list that a config declares for a split.

    Parameters
    ----------
    config_path : Path
        The config file.
    root : str
        Its declared root, which is often a directory on another machine.
    declared_path : str
        The split's path, to which some exporters prepend a spurious `../`.

    Returns
    -------
    Path
        The first candidate that exists. If none does, DataError is raised.
    """
    config_directory = config_path.parent
    split = parse_split_name(declared_path)
    shortened = (
        candidate
        for candidate in _iter_path_candidates(declared_path, [config_directory, Path()])
        if split in (None, parse_split_name(candidate))
    )
    candidates = [config_directory / root / declared_path, config_directory / declared_path, *shortened]
    if existing_path := next(filter(os.path.exists, candidates), None):
        return existing_path
    raise DataError(f"{config_path}: no directory or image list {declared_path[:200]}")


def _iter_label_candidates(image_path: Path) -> Iterator[Path]:
    """Yield the possible label files of `image_path`: in a parallel labels directory, then next to it."""
    absolute_path = Path(os.path.abspath(image_path))
    for directory in ("/images/", "/JPEGImages/"):
        before, separator, after = absolute_path.as_posix().rpartition(directory)
        if separator:
            yield Path(f"{before}/labels/{after}").with_suffix(".txt")
    if absolute_path.name:
        yield absolute_path.with_suffix(".txt")
