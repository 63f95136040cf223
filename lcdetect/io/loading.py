"""Load a model by name or path. The file format is detected from the content, not the suffix."""

import dataclasses
import gzip
import io
import os
import zlib
from pathlib import Path

import cv2

from lcdetect.core.archive import ZIP_MAGIC
from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.files import PathLike, read_bytes
from lcdetect.io.migrations.models import is_density_estimator
from lcdetect.io.model_file import parse_model
from lcdetect.io.opencv_reader import parse_opencv_cascade
from lcdetect.model.model import RELATIVE_BOX_BY_WINDOW, Model

ModelLike = PathLike | Model
DEFAULT_MODEL = "small-face"
SHIPPED_MODELS = (DEFAULT_MODEL, "local-context", "object-centered")
LIENHART_MODEL = "lienhart"  # the local-context paper's baseline, which OpenCV ships
NAMED_MODELS = (*SHIPPED_MODELS, LIENHART_MODEL)
MAX_FILE_BYTES = 64 << 20
_GZIP_MAGIC = b"\x1f\x8b"


def get_shipped_file_path(name: str) -> Path:
    """Return the path of the file `name` in the directory of shipped models.

    That directory is inside an installed package. In a source checkout, whose package Python imports first when run
    from there, it is next to the package.
    """
    package = Path(__file__).parents[1]
    return (package / "models" if (package / "models").is_dir() else package.parent / "models") / name


def resolve_model_path(model: PathLike) -> Path:
    """Return the path for `model`. A name in `NAMED_MODELS` has priority; use ./name for a file of that name."""
    if model == LIENHART_MODEL:
        return Path(cv2.data.haarcascades, "haarcascade_frontalface_default.xml")  # type: ignore[attr-defined]
    return get_shipped_file_path(f"{model}.lcd") if model in SHIPPED_MODELS else Path(model)


def load_model(model: PathLike = DEFAULT_MODEL, window: str | None = None) -> Model:
    """Load a shipped model, a model file or an OpenCV cascade.

    Parameters
    ----------
    model : str or path
        One of `NAMED_MODELS`, or a file. An OpenCV cascade may be XML, YAML or JSON, and may be gzipped.
    window : {"context", "object"}, optional
        Whether the window includes context around the object or equals its box (the default). Applies only to an
        OpenCV cascade that does not store the box's offset in the window.

    Returns
    -------
    Model

    Raises
    ------
    UsageError
        If `window` is invalid.
    DataError
        If the file is missing, too large or invalid.
    """
    if window is not None and window not in RELATIVE_BOX_BY_WINDOW:
        raise UsageError(f"window must be context or object, not {window!r}")
    path = resolve_model_path(model)
    if not os.path.exists(path):
        if model == LIENHART_MODEL:
            raise DataError(f"{model}: the installed OpenCV does not include {path}")
        raise DataError(f"{model}: no such file, and not one of the shipped models ({', '.join(NAMED_MODELS)})")
    content = read_bytes(path, MAX_FILE_BYTES)
    if content.startswith(ZIP_MAGIC):
        try:
            return parse_model(content)
        except DataError as error:
            raise DataError(f"{path}: {error}") from error

    loaded_model, has_offset = parse_opencv_cascade(_decompress_gzip(content, path), path)
    return (
        loaded_model
        if has_offset or window is None
        else dataclasses.replace(loaded_model, face=RELATIVE_BOX_BY_WINDOW[window])
    )


def load_detector_model(model: ModelLike, window: str | None = None) -> Model:
    """Return `model`, loaded by `load_model` unless it is a Model. Raise DataError if it is a density estimator."""
    loaded_model = model if isinstance(model, Model) else load_model(model, window)
    if is_density_estimator(loaded_model):
        name = "this model" if isinstance(model, Model) else model
        raise DataError(f"{name}: is a density estimator, not a detector")
    return loaded_model


def _decompress_gzip(content: bytes, path: Path) -> bytes:
    """Decompress `content` up to `MAX_FILE_BYTES`, or return it unchanged if it is not gzip data."""
    if not content.startswith(_GZIP_MAGIC):
        return content
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path}: damaged gzip data: {error}") from error
    if len(content) > MAX_FILE_BYTES:
        raise DataError(f"{path}: unpacks to more than the limit of {MAX_FILE_BYTES >> 20} MB")
    return content
