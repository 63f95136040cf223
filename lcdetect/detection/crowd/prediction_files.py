"""The co-occurrence prior and non-maximum suppression, applied to a file of another detector's predictions."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lcdetect.core.boxes import compute_centers
from lcdetect.core.detections import Detections
from lcdetect.core.errors import DataError, ErrorCollector, UsageError
from lcdetect.core.files import PathLike
from lcdetect.core.options import split_options
from lcdetect.core.outputs import Output, reject_overwriting_inputs
from lcdetect.detection.crowd.api import cooccurrence, suppress_by_rule_name
from lcdetect.detection.crowd.density import DensitySource, StoredDensityMap, density_source
from lcdetect.io.labels.images import LabelledImage, iter_with_pixels
from lcdetect.io.labels.locate import ImageLocator
from lcdetect.io.labels.predictions import ImagePredictions, format_wider_predictions, read_predictions
from lcdetect.io.output_types import REFINED_DETECTIONS
from lcdetect.io.results import CSV, FrameResult, add_class_column, encode_text
from lcdetect.io.video.reading import is_video

_RefinedImage = tuple[ImagePredictions, Detections]


@dataclass(frozen=True)
class RefineOptions:
    """The options of `refine_file`.

    Attributes
    ----------
    frames : path or None
        The images or video that the predictions refer to.
    density : path or bool
        An ONNX network, a .npy map or a directory of maps. True selects the built-in estimator; False skips the prior.
        In a directory, each map is named after its image's stem or its frame index, with the extension .npy.
    merge : {"nms", "soft-nms", "s3nms"}
    threshold : float
        Minimum score in the output, in 0..1.
    overwrite : bool
        Passed to `Output`.
    """

    frames: PathLike | None = None
    density: PathLike | bool = True
    merge: str = "s3nms"
    threshold: float = 0.0
    overwrite: bool = False


def refine_file(predictions: PathLike, out: PathLike | None = None, **options: Any) -> str:
    """Rescore and suppress the raw boxes in a predictions file.

    Parameters
    ----------
    predictions : path
        A CSV file, or a file or directory in WIDER's format.
    out : path, optional
        Receives the result, in the input's format.
    **options
        Fields of `RefineOptions`.

    Returns
    -------
    str
        The result if `out` is None, and otherwise the empty string.
    """
    (config,) = split_options(options, RefineOptions)
    if not 0 <= config.threshold <= 1:
        raise UsageError(f"threshold={config.threshold} must be in 0..1")
    source = Path(predictions)
    target = Path(out) if out else None
    density_path = None if isinstance(config.density, bool) else Path(config.density)
    reject_overwriting_inputs([target], filter(None, (source, config.frames, density_path)))
    if target and not source.is_dir():
        Output(target, REFINED_DETECTIONS, config.overwrite).validate_path()
    file_format, items = read_predictions(source, require_unit_scores=True)
    if file_format not in ("csv", "wider"):
        raise DataError(f"{source}: refine requires CSV or WIDER format, not {file_format.upper()}")
    scores = {item: item.scores.copy() for item in items}
    if config.density:
        locator = ImageLocator(source, Path(config.frames) if config.frames else None)
        nonempty_items = [item for item in items if len(item.scores)]
        for item, density, size in _iter_density_maps(nonempty_items, locator, density_path, target):
            for rows in _group_rows_by_class(item).values():
                _, scores[item][rows] = cooccurrence(item.boxes[rows], item.scores[rows], density, size)
    results = [_suppress_per_class(item, scores[item], config) for item in items]
    texts = {target: _format_csv(results)} if file_format == "csv" else _format_wider_files(results, source, target)
    outputs = {Output(path, REFINED_DETECTIONS, config.overwrite): text for path, text in texts.items() if path}
    for output in outputs:
        output.validate_path()
    for output, text in outputs.items():
        output.write(encode_text(text))
    return texts.get(None, "")


def _suppress_per_class(item: ImagePredictions, scores: np.ndarray, options: RefineOptions) -> _RefinedImage:
    """Suppress the boxes of `item` within each class by their (N,) `scores`, and apply the threshold of `options`.

    Return `item` with the remaining detections, in descending order of score.
    """
    per_class = [Detections(np.empty((0, 4)), np.empty(0))]
    for name, rows in _group_rows_by_class(item).items():
        boxes, new_scores = suppress_by_rule_name(item.boxes[rows], scores[rows], options.merge)
        per_class.append(Detections(boxes, new_scores, boxes, np.full(len(boxes), name)))
    detections = Detections.concatenate(per_class).sort_by_score()
    return item, detections[detections.scores >= options.threshold]


def _group_rows_by_class(item: ImagePredictions) -> dict[str, np.ndarray]:
    """Map each class name, as the file spells it, to its row indices."""
    spellings = {annotation.label.casefold(): annotation.label for annotation in item.entry.annotations}
    return {spellings[name]: np.flatnonzero(item.classes == name) for name in dict.fromkeys(item.classes.tolist())}


def _iter_density_maps(
    predictions: list[ImagePredictions], locator: ImageLocator, density: Path | None, out: Path | None
) -> Iterator[tuple[ImagePredictions, np.ndarray, tuple[int, ...]]]:
    """Yield each item of `predictions` with its density map and its image's (width, height).

    `density` is an ONNX network, a .npy map, a directory of maps, or None for the built-in estimator. If an image is
    missing and its stored map contains all box centers, the map's size is used. The order may differ from that of
    `predictions`. Raise UsageError if the output path `out` is one of the images.
    """
    common_source = None if density and density.is_dir() else density_source(density)

    def get_density_source(item: ImagePredictions) -> DensitySource:
        stem = (
            Path(item.entry.image_names[0].replace("\\", "/")).stem
            if item.entry.image_names
            else item.entry.frame_index
        )
        return common_source or density_source(Path(density or "", f"{stem}.npy"))

    errors = ErrorCollector()
    items_by_image = {}
    for item in predictions:
        with errors.catch_errors(item.entry.origin):
            try:
                path = (
                    locator.find_image(item.entry, has_file_per_image=False)
                    if item.entry.image_names
                    else locator.frame_source
                )
            except DataError:
                source = get_density_source(item)
                if (
                    not isinstance(source, StoredDensityMap)
                    or (compute_centers(item.boxes) > source.density.shape[::-1]).any()
                ):
                    raise
                yield item, source.density, source.density.shape[::-1]  # A full-resolution map needs no image.
                continue
            if isinstance(path, list):
                raise DataError("the row has no image name")
            frame_index = item.entry.frame_index if is_video(path) else None
            items_by_image[LabelledImage(path, frame_index, origin=item.entry.origin)] = item
    errors.raise_if_errors()
    reject_overwriting_inputs([out], (image.path for image in items_by_image))
    for image, pixels in iter_with_pixels(items_by_image, color=bool(common_source and common_source.needs_color)):
        item = items_by_image[image]
        yield item, get_density_source(item)(pixels), pixels.shape[1::-1]


def _get_image_name(item: ImagePredictions) -> str:
    return item.entry.image_names[0] if item.entry.image_names else ""


def _format_csv(results: list[_RefinedImage]) -> str:
    """Format `results` as CSV, with a class column if the input names any class."""
    has_classes = any(name for item, _ in results for name in item.classes)
    frames = (
        FrameResult(
            _get_image_name(item),
            item.entry.frame_index or 0,
            detections.boxes,
            detections.scores,
            classes=detections.classes if has_classes else None,
        )
        for item, detections in results
    )
    return (add_class_column(CSV) if has_classes else CSV).header + "".join(map(CSV.format_rows, frames))


def _format_wider_files(results: list[_RefinedImage], source: Path, out: Path | None) -> dict[Path | None, str]:
    """Map each output path to its text in WIDER's format. A `source` directory is mirrored under `out`.

    If `out` is None, so is the only key.
    """
    texts_by_path: dict[Path | None, list[str]] = {}
    for item, detections in results:
        file = Path(item.entry.origin.rpartition(":")[0])
        target = out / file.relative_to(source) if out and source.is_dir() else out
        reject_overwriting_inputs([target], [file])
        text = format_wider_predictions(_get_image_name(item), detections.boxes, detections.scores)
        texts_by_path.setdefault(target, []).append(text)
    return {path: "".join(texts) for path, texts in texts_by_path.items()}
