"""The audio and video tracks that a container tells players not to play."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

MP4_FORMAT = "mov,mp4,m4a,3gp,3g2,mj2"
_MATROSKA_FORMAT = "matroska,webm"
# Matroska's element IDs and track types, from RFC 9559.
_SEGMENT = 0x18538067
_TRACKS = 0x1654AE6B
_TRACK_ENTRY = 0xAE
_TRACK_TYPE = 0x83
_CODEC_ID = 0x86
_FLAG_ENABLED = 0xB9
_VIDEO_TYPE = 1
_AUDIO_TYPE = 2
_MAX_INTEGER_BYTES = 8


def find_disabled_streams(container: Any, file: BinaryIO | None) -> set[int]:
    """Return the indexes of the disabled audio and video streams.

    Parameters
    ----------
    container : av.container.InputContainer
    file : binary file or None
        What `container` reads, or None for a URL. Its position is preserved. FFmpeg ignores Matroska's FlagEnabled,
        so that is read from here.

    Returns
    -------
    set of int
        Empty if no track is enabled: such a file was written by a recorder that does not set the flag.
    """
    from av.stream import Disposition

    videos = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    audios = list(container.streams.audio)
    disabled = set()
    if container.format.name == MP4_FORMAT:  # FFmpeg reports the track header's "enabled" flag as "default".
        disabled = {stream.index for stream in videos + audios if not stream.disposition & Disposition.default}
    elif container.format.name == _MATROSKA_FORMAT and file is not None:
        entries = _read_track_entries(file)
        for track_type, streams in ((_VIDEO_TYPE, videos), (_AUDIO_TYPE, audios)):
            flags = [entry.get(_FLAG_ENABLED, 1) for entry in entries if entry.get(_TRACK_TYPE) == track_type]
            disabled |= {stream.index for stream, is_enabled in zip(streams, flags, strict=False) if not is_enabled}
    return disabled if len(disabled) < len(videos + audios) else set()


def _read_track_entries(file: BinaryIO) -> list[dict[int, int]]:
    """Return the integer fields, by element ID, of each Matroska track that FFmpeg makes a stream for."""
    position = file.tell()
    entries = []
    with suppress(StopIteration):
        span = (0, file.seek(0, 2))
        for parent_id in (_SEGMENT, _TRACKS):
            span = next(child for element_id, child in _iterate_elements(file, *span) if element_id == parent_id)
        for element_id, entry_span in _iterate_elements(file, *span):
            if element_id == _TRACK_ENTRY:
                fields = {
                    field_id: int.from_bytes(file.read(min(end - start, _MAX_INTEGER_BYTES)), "big")
                    for field_id, (start, end) in _iterate_elements(file, *entry_span)
                    if end > start  # An empty element has its default value.
                }
                entries += [fields] if _CODEC_ID in fields else []
    file.seek(position)
    return entries


def _iterate_elements(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, tuple[int, int]]]:
    """Yield each EBML element's ID and content span from byte `start` to `end`, with `file` at the content."""
    while start < end:
        file.seek(start)
        element_id, size = _read_variable_integer(file), _read_variable_integer(file)
        if not (element_id and size):
            return
        content_start = file.tell()
        start = min(content_start + size - (1 << (size.bit_length() - 1)), end)
        yield element_id, (content_start, start)


def _read_variable_integer(file: BinaryIO) -> int:
    """Return an EBML variable-size integer with its length marker bit, or 0 if it is invalid."""
    first = file.read(1)
    if not any(first):
        return 0
    return int.from_bytes(first + file.read(_MAX_INTEGER_BYTES - first[0].bit_length()), "big")
