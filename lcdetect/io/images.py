"""Read and write images. Decoded images are uint8, grayscale or BGR, with their EXIF orientation applied.

Grayscale arrays have shape (height, width), and BGR arrays (height, width, 3).
"""

import io
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from lcdetect.core.boxes import EXIF_TRANSPOSED
from lcdetect.core.errors import DataError, UsageError, require
from lcdetect.core.files import PathLike, list_files
from lcdetect.core.outputs import Output
from lcdetect.io.bit_depth import to_uint8
from lcdetect.io.color_profiles import convert_to_srgb
from lcdetect.io.jpeg import decode_unterminated_jpeg
from lcdetect.io.output_types import DRAWING, JOB_IMAGE_PATTERN, SOFTWARE_TAG

EncodedImage = PathLike | bytes | bytearray | memoryview | BinaryIO
ImageLike = EncodedImage | Image.Image | np.ndarray
MAX_PIXELS = 150_000_000
_WHITE = 255
_PIXEL_ASPECT_TOLERANCE = 0.1  # Television pixel aspect ratios are this close to 1.
_TOO_LARGE_MESSAGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
_PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError)
# Pillow is the main decoder, because it reports truncated files and gives the size before it allocates.
_COMMON_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "JPEG2000", "AVIF")
# EPS is excluded, because decoding it runs an external program.
_RARE_FORMATS = ("TGA", "PCX", "SUN", "SGI", "QOI", "ICO", "DDS", "PSD", "DIB")
# Formats that Pillow does not support, or not in every bit depth: Radiance, PAM, PFM and TIFF.
_CV2_SIGNATURES = (b"#?RADIANCE", b"#?RGBE", b"P7", b"PF", b"II*\0", b"MM\0*")
_WRITABLE_RARE_FORMATS = ("MPO", "TGA", "PCX", "SGI", "QOI", "DIB")
_HEIF_SUFFIXES = {".heic", ".heif"}  # Listed so that these files raise an error instead of being skipped.
IMAGE_SUFFIXES = _HEIF_SUFFIXES | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".tif", ".tiff", ".webp"),
    *(".pgm", ".ppm", ".pnm", ".pbm", ".gif", ".jp2", ".avif"),
    *(".tga", ".pcx", ".ras", ".sr", ".sgi", ".qoi", ".dib", ".pam", ".pfm"),
}
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")  # MAX_PIXELS applies instead.


def list_images(directory: PathLike) -> list[Path]:
    """List the image files in and below `directory`, by suffix and in natural order (2.jpg before 10.jpg).

    Images that lcdetect wrote are omitted; see `exclude_job_images`.
    """
    return exclude_job_images(list_files(directory, IMAGE_SUFFIXES))


def list_image_sequence(pattern: Path) -> list[Path]:
    """List the files that match a printf-style `pattern` such as img%04d.jpg; none if it is not such a pattern."""
    affixes = re.split(r"%0?\d*d", pattern.name)
    if len(affixes) != 2 or not pattern.parent.is_dir():
        return []
    name_regex = re.compile(r"\d+".join(map(re.escape, affixes)))
    files = list_files(pattern.parent, IMAGE_SUFFIXES)
    return [file for file in files if file.parent == pattern.parent and name_regex.fullmatch(file.name)]


def exclude_job_images(paths: list[Path]) -> list[Path]:
    """Return `paths` without lcdetect's annotated images and crops, whose names match `JOB_IMAGE_PATTERN`.

    If `paths` holds nothing else, they are the intended input and are all kept.
    """
    return [path for path in paths if not JOB_IMAGE_PATTERN.fullmatch(path.name)] or paths


def _open_by_content(file: BinaryIO) -> Image.Image:
    """Open `file` with Pillow, or decode it with OpenCV if only OpenCV supports its format."""
    try:
        return Image.open(file, formats=_COMMON_FORMATS + _RARE_FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        if not (signature := file.read(16)).startswith(_CV2_SIGNATURES):
            raise
        pixels = decode_with_cv2(np.frombuffer(signature + file.read(), np.uint8))
        if pixels is None:
            raise
        return Image.fromarray(_convert_array(pixels, color=True)[..., ::-1])


def decode_with_cv2(content: np.ndarray, page_index: int = 0) -> np.ndarray | None:
    """Decode one page of an image file with OpenCV.

    Parameters
    ----------
    content : uint8 ndarray of shape (bytes,)
        The encoded file.
    page_index : int
        Zero-based page of a multipage file.

    Returns
    -------
    ndarray of shape (height, width, 3) or None
        BGR pixels in the file's bit depth; None if the file is corrupt or has no such page.
    """
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
    with suppress(cv2.error):
        if not page_index:
            return cv2.imdecode(content, flags)
        pages = cv2.imdecodemulti(content, flags, None, (page_index, page_index + 1))[1]
        return pages[0] if pages else None
    return None


@contextmanager
def open_image(source: EncodedImage) -> Iterator[Image.Image]:
    """Open `source`, a path, bytes or a binary file, as a Pillow image, which is decoded lazily where possible.

    Raises
    ------
    DataError
        If `source` is unreadable, is not an image or exceeds `MAX_PIXELS`. Decoding errors inside the `with` block
        are converted too.
    """
    is_path = isinstance(source, str | os.PathLike)
    name = str(source if is_path else getattr(source, "name", "the image data"))
    try:
        with ExitStack() as stack:
            file: Any = source
            if isinstance(source, str | os.PathLike):
                file = stack.enter_context(open(source, "rb"))
            elif isinstance(source, bytes | bytearray | memoryview):
                file = io.BytesIO(source)
            image = stack.enter_context(_open_by_content(file))
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise DataError(f"{name}: {_TOO_LARGE_MESSAGE}") from error
    except UnidentifiedImageError as error:
        is_heif = Path(name).suffix.lower() in _HEIF_SUFFIXES
        cause = "HEIC is not supported; convert it to JPEG" if is_heif else "not an image, or damaged"
        raise DataError(f"{name}: {cause}") from error
    except _PILLOW_ERRORS as error:
        raise DataError(f"{name}: cannot read the image: {getattr(error, 'strerror', None) or error}") from error


def is_image_file(path: PathLike) -> bool:
    """Return whether `path` opens as an image, regardless of its suffix."""
    try:
        read_image_size(path)
    except DataError:
        return False
    return True


def is_transparent(path: Path) -> bool:
    """Return whether the image at `path` has transparency data; False if it is unreadable."""
    with suppress(DataError):
        if path.suffix.lower() not in (".jpg", ".jpeg"):
            with open_image(path) as image:
                return image.has_transparency_data
    return False


def read_image(source: EncodedImage, color: bool = False, background_level: int = _WHITE) -> np.ndarray:
    """Decode an image file and apply its EXIF orientation.

    Parameters
    ----------
    source : path, bytes or binary file
    color : bool
        Whether to return BGR instead of grayscale.
    background_level : int
        Gray level, 0 to 255, over which transparent pixels are composited.

    Returns
    -------
    uint8 ndarray of shape (height, width), or (height, width, 3) if `color`

    Raises
    ------
    DataError
        If `source` is unreadable, is corrupt or exceeds `MAX_PIXELS`.
    """
    with open_image(source) as image:
        return decode_pixels(image, color, background_level)


def decode_pixels(image: Any, color: bool, background_level: int = _WHITE) -> np.ndarray:
    """Decode the current page of an `image` from `open_image`. See `read_image` for the parameters and result."""
    if (pixels := _decode_16_bit_color(image, background_level)) is not None:
        return _convert_array(pixels, color)
    image = _load_pixels(image)
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    return _convert_pillow_image(image, color, background_level)


def _read_encoded_bytes(image: Any) -> np.ndarray:
    """Return the encoded file behind a Pillow `image` as a uint8 array."""
    if image.tell() and isinstance(image.fp, io.BufferedReader):  # Avoid reading a multipage file once per page.
        return np.memmap(image.fp.name, mode="r")
    image.fp.seek(0)
    return np.frombuffer(image.fp.read(), np.uint8)


def _load_pixels(image: Any) -> Image.Image:
    """Decode a Pillow `image`, accepting a JPEG that lacks only its end-of-image marker."""
    try:
        image.load()
    except OSError:
        repaired_image = (
            decode_unterminated_jpeg(_read_encoded_bytes(image).tobytes()) if image.format == "JPEG" else None
        )
        if repaired_image is None:
            raise
        return repaired_image
    return image


def _decode_16_bit_color(image: Any, background_level: int) -> np.ndarray | None:
    """Decode a color `image` with 16 bits per channel to BGR with OpenCV. Return None for any other image.

    Pillow keeps only the high byte of each channel, in which a 12-bit image is nearly black. The result is uint16 for
    RGB, and uint8 for RGBA, which is composited over the gray `background_level`.
    """
    if image.mode not in ("RGB", "RGBA") or not any(";16" in str(tile.args) for tile in getattr(image, "tile", ())):
        return None
    pixels = decode_with_cv2(_read_encoded_bytes(image), image.tell())
    if pixels is None or image.mode == "RGB":
        return pixels
    image_8_bit = Image.fromarray(to_uint8(pixels)[..., ::-1])
    image_8_bit.putalpha(ImageOps.exif_transpose(image).getchannel("A"))
    return _convert_pillow_image(image_8_bit, True, background_level)


def _convert_pillow_image(image: Image.Image, color: bool, background_level: int = _WHITE) -> np.ndarray:
    """Convert a Pillow `image` of any mode to a uint8 array: BGR if `color`, otherwise grayscale."""
    is_high_bit_depth = image.mode in ("I", "F") or image.mode.startswith("I;16")
    if image.has_transparency_data and not is_high_bit_depth:
        image = _composite_alpha(image.convert("RGBA"), background_level)
    elif image.mode not in ("L", "RGB") and not is_high_bit_depth:
        image = convert_to_srgb(image, image.info.get("icc_profile") if image.mode == "CMYK" else None).convert("RGB")
    pixels = to_uint8(np.asarray(image))
    if pixels.ndim == 2:
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if color else pixels
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if color else cv2.COLOR_RGB2GRAY)


def _composite_alpha(image: Image.Image, background_level: int) -> Image.Image:
    """Composite an RGBA `image` over the gray `background_level`, since editors keep the colors of erased pixels.

    An alpha channel that is 0 everywhere, as in some screenshots, is unused and is ignored.
    """
    if image.getchannel("A").getbbox():
        image = Image.alpha_composite(Image.new("RGBA", image.size, (background_level,) * 3), image)
    return image.convert("RGB")


def read_size_and_orientation(path: PathLike) -> tuple[tuple[int, int], int]:
    """Return the upright (width, height) and the EXIF orientation (1 to 8) from the header of the image at `path`."""
    with open_image(path) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        orientation = orientation if orientation in range(1, 9) else 1
        # For TIFF, Pillow already reports the upright size.
        is_transposed = orientation in EXIF_TRANSPOSED and image.format != "TIFF"
        return (image.height, image.width) if is_transposed else image.size, orientation


def read_image_size(path: PathLike) -> tuple[int, int]:
    """Return the (width, height) in pixels of the image at `path`, after EXIF orientation."""
    return read_size_and_orientation(path)[0]


def is_image_like(value: object) -> bool:
    """Return whether `value` has a type that `to_image_array` accepts."""
    is_decoded = isinstance(value, np.ndarray | Image.Image)
    return is_decoded or isinstance(value, str | os.PathLike | bytes | bytearray | memoryview) or hasattr(value, "read")


def to_image_array(image: ImageLike, color: bool) -> np.ndarray:
    """Convert any supported image input to a contiguous uint8 array.

    Parameters
    ----------
    image : path, bytes, binary file, PIL image or ndarray
        An array must be grayscale, BGR or BGRA; its alpha channel is dropped.
    color : bool
        Whether to keep color. A grayscale array stays grayscale in either case.

    Returns
    -------
    uint8 ndarray of shape (height, width) or (height, width, 3)

    Raises
    ------
    DataError
        If `image` has an unsupported type or shape, is empty, exceeds `MAX_PIXELS` or cannot be decoded.
    """
    if not is_image_like(image):
        accepted_types = "a path, bytes, an open file, a PIL image or a NumPy array"
        raise DataError(f"an image must be {accepted_types}, not {type(image).__name__}")
    if isinstance(image, np.ndarray):
        return _convert_array(image, color)
    if not isinstance(image, Image.Image):
        return read_image(image, color)
    _validate_size(*image.size)
    try:
        return _convert_pillow_image(ImageOps.exif_transpose(image), color)
    except _PILLOW_ERRORS as error:
        raise DataError(f"cannot read the PIL image: {error}") from error


def to_gray(image: ImageLike) -> np.ndarray:
    """Convert `image` to a contiguous uint8 array of shape (height, width). See `to_image_array`."""
    return to_image_array(image, color=False)


def _validate_size(width: int, height: int) -> None:
    """Raise DataError if an image of `width` x `height` pixels is empty or exceeds `MAX_PIXELS`."""
    require(width * height > 0, f"the image is empty: {width}x{height}")
    require(width * height <= MAX_PIXELS, f"the image of {width}x{height} pixels is {_TOO_LARGE_MESSAGE}")


def _convert_array(image: np.ndarray, color: bool) -> np.ndarray:
    """Validate a grayscale, BGR or BGRA array, and convert it to contiguous uint8, in grayscale unless `color`."""
    if image.ndim == 3 and image.shape[2] == 1:
        image = image[..., 0]
    is_valid_shape = image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (3, 4))
    require(is_valid_shape, f"an image must be grayscale, BGR or BGRA, not of shape {image.shape}")
    _validate_size(image.shape[1], image.shape[0])
    pixels = np.ascontiguousarray(to_uint8(image))
    if pixels.ndim == 2:
        return pixels
    return np.ascontiguousarray(pixels[..., :3]) if color else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)


def rescale_image(image: np.ndarray, scale: float) -> np.ndarray:
    """Resize `image` by the factor `scale`, with area averaging to shrink and bilinear interpolation to enlarge.

    The result is at least 1x1. If the size does not change, it is `image` itself.
    """
    size = (max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale)))
    if size == image.shape[1::-1]:
        return image
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def correct_pixel_aspect(image: np.ndarray, pixel_aspect: float) -> np.ndarray:
    """Resample `image`, whose pixels have a width-to-height ratio of `pixel_aspect`, to square pixels.

    One axis is enlarged and none is shrunk, so no detail is lost. A ratio within 0.1 of 1 is left uncorrected.
    """
    if abs(pixel_aspect - 1) < _PIXEL_ASPECT_TOLERANCE:
        return image
    size = (round(image.shape[1] * max(pixel_aspect, 1)), round(image.shape[0] / min(pixel_aspect, 1)))
    _validate_size(*size)
    return cv2.resize(image, size, interpolation=cv2.INTER_CUBIC)


def apply_color_profile(bgr: np.ndarray, source_path: PathLike) -> np.ndarray:
    """Convert `bgr` to sRGB from the ICC profile of `source_path`, the file from which it was read.

    The result looks the same when saved without a profile. A grayscale array is returned unchanged.
    """
    with open_image(source_path) as image:
        profile = image.info.get("icc_profile")
    if not profile or bgr.ndim == 2:
        return bgr
    return np.ascontiguousarray(np.asarray(convert_to_srgb(Image.fromarray(bgr[..., ::-1]), profile))[..., ::-1])


def _get_writable_format(suffix: str) -> str:
    """Return Pillow's format name for `suffix`, or raise UsageError if that format is not written."""
    image_format = Image.registered_extensions().get(suffix.lower())
    if image_format not in _COMMON_FORMATS + _WRITABLE_RARE_FORMATS:
        raise UsageError(f"cannot write an image with the suffix {suffix!r}: use .png or .jpg")
    return str(image_format)


def encode_image(image: np.ndarray, suffix: str) -> bytes:
    """Encode a uint8 grayscale or BGR `image` in the format of `suffix`, such as ".png".

    The only metadata is `SOFTWARE_TAG`, in the formats that can store it.
    """
    image_format = _get_writable_format(suffix)
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Software", SOFTWARE_TAG)
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = SOFTWARE_TAG
    options: dict[str, Any] = {
        "PNG": {"pnginfo": png_info, "compress_level": 3},
        "JPEG": {"comment": SOFTWARE_TAG, "quality": 95},
        "WEBP": {"lossless": True, "exif": exif},
        "TIFF": {"exif": exif},
        "AVIF": {"exif": exif, "quality": 90},
        "GIF": {"comment": SOFTWARE_TAG},
    }
    file = io.BytesIO()
    rgb = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
    Image.fromarray(rgb).save(file, image_format, **options.get(image_format, {}))
    return file.getvalue()


def create_image_output(path: PathLike, overwrite: bool = False) -> Output:
    """Return the `Output` for an image at `path`, or raise UsageError if its suffix is not a writable format."""
    _get_writable_format(Path(path).suffix)
    return Output(path, DRAWING, overwrite)


def write_image(path: PathLike, image: np.ndarray, overwrite: bool = False) -> None:
    """Write a uint8 grayscale or BGR `image` to `path`, in the format of its suffix. See `Output` for `overwrite`."""
    create_image_output(path, overwrite).write(encode_image(image, Path(path).suffix))
