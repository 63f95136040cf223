"""Zip archives of named arrays and a JSON header, in the layout of `numpy.savez`. Nothing is ever unpickled."""

import io
import math
import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np

from lcdetect.core.errors import DataError
from lcdetect.core.outputs import Output

ZIP_MAGIC = b"PK\x03\x04"
_HEADER_NAME = "header.json"
_MAX_MEMBER_COUNT = 1000
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, OSError, RuntimeError, OverflowError)
_NPY_HEADER_ERRORS = (tokenize.TokenError, SyntaxError, TypeError)


def write_archive(output: Output, header: str, arrays: dict[str, np.ndarray]) -> None:
    """Write the JSON text `header` and `arrays` to `output` atomically. Equal content gives identical bytes."""
    with output.replace_atomically() as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER_NAME), header, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            buffer = io.BytesIO()
            np.save(buffer, np.ascontiguousarray(array), allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), buffer.getvalue(), zipfile.ZIP_DEFLATED)


def read_header_prefix(path: Path) -> bytes:
    """Return the first MiB of the header of the archive at `path`, or b"" if it is not an lcdetect archive."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(_HEADER_NAME) as header:
            return header.read(1 << 20)
    except _ARCHIVE_ERRORS:
        return b""


def read_archive(content: bytes, max_bytes: int) -> tuple[bytes, dict[str, np.ndarray]]:
    """Unpack an archive from memory.

    Parameters
    ----------
    content : bytes
        The zip file.
    max_bytes : int
        Limit on the total uncompressed size.

    Returns
    -------
    header : bytes
        JSON text.
    arrays : dict of str to ndarray
        Read-only arrays by name.

    Raises
    ------
    DataError
        If the archive is corrupt or exceeds the limit.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            if len(members) > _MAX_MEMBER_COUNT or sum(member.file_size for member in members) > max_bytes:
                raise ValueError(f"it unpacks to more than {max_bytes >> 20} MB or {_MAX_MEMBER_COUNT} members")
            if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
                raise ValueError("it uses an unsupported compression method")
            member_contents = {member.filename: archive.open(member).read(member.file_size + 1) for member in members}
        header = member_contents.pop(_HEADER_NAME)
        return header, {name.removesuffix(".npy"): parse_array(data) for name, data in member_contents.items()}
    except _ARCHIVE_ERRORS as error:
        raise DataError(f"damaged, truncated or not from lcdetect: {error}") from error


def parse_array(content: bytes) -> np.ndarray:
    """Parse the .npy file `content` into a read-only numeric array, or raise DataError.

    Unlike `numpy.load`, it never allocates memory for the shape that an untrusted header declares.
    """
    file = io.BytesIO(content)
    try:
        np.lib.format.read_magic(file)
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    except (ValueError, *_NPY_HEADER_ERRORS) as error:
        raise DataError(f"not a NumPy array: {error}") from error
    if dtype.kind not in "buif" or min(shape, default=0) < 0:
        raise DataError(f"an array holds {dtype}, not numbers")
    if math.prod(shape) * dtype.itemsize != len(content) - file.tell():
        raise DataError(f"an array's length does not match its shape {shape}")
    return np.frombuffer(content, dtype, offset=file.tell()).reshape(shape, order="F" if is_fortran_order else "C")
