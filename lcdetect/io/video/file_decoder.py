"""Frame-accurate decoding of finite videos. Frame indices do not depend on the start frame, or on earlier damage.

A rank is a packet's position in presentation order (see `packets`). Where ranks are reliable, a frame's index is its
rank minus that of frame 0, so unneeded GOPs (groups of pictures) are skipped without decoding.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple

from lcdetect.core.errors import DataError
from lcdetect.io.video.alpha import extract_alpha, has_alpha
from lcdetect.io.video.clock import FrameClock
from lcdetect.io.video.decoder import DecodedFrame, InputContainer
from lcdetect.io.video.packets import IndexedPacket, PacketReader

# These decode one frame per packet. Frames of other codecs can be counted only by decoding them all.
_ONE_FRAME_PER_PACKET_CODECS = {
    *("h264", "hevc", "vp9", "av1", "libdav1d", "mpeg1video", "mpeg2video", "mpeg4", "msmpeg4", "msmpeg4v2"),
    *("mjpeg", "ffv1", "huffyuv", "prores", "png", "rawvideo"),
}
_FORMATS_WITH_DURATION = ("matroska,webm", "mov,mp4,m4a,3gp,3g2,mj2")  # Others only estimate it.
_END_TOLERANCE_SECONDS = 0.5
_AVI_END_TOLERANCE_FRAMES = 3  # An AVI's declared length is exact.
_MAX_BUFFERED_BYTES = 256 << 20
_MAX_PENDING_PACKETS = 256
_MAX_REORDERED_FRAMES = 17
_MAX_LEADING_FRAMES = 4  # stored after a keyframe, but displayed before it
_B_FRAME = 3  # FFmpeg's AV_PICTURE_TYPE_B
_MICROSECONDS_PER_SECOND = 1e6


class _InvalidKeyframeError(Exception):
    """Decoding could not restart at a packet that the file marks as a keyframe."""


class _DecodeResult(NamedTuple):
    """An FFmpeg frame and its origin.

    Attributes
    ----------
    indexed : IndexedPacket or None
        The packet that produced the frame, if known.
    error_count : int
        Packets that failed to decode since the previous frame.
    rank : int or None
        The frame's position in presentation order, if known.
    """

    frame: Any
    indexed: IndexedPacket | None
    error_count: int
    rank: int | None


def _contains_nonzero_alpha(open_container: Callable[[], InputContainer]) -> bool:
    """Return whether any frame of the video has a nonzero alpha value.

    Decodes a new container from its start, so that the result does not depend on which frames a job reads.
    """
    with closing(open_container()) as container:
        packets = chain((indexed.packet for indexed in PacketReader(container)), [None])
        frames = (frame for packet in packets for frame in container.decode_packet(packet) or ())
        return any(has_alpha(frame) and extract_alpha(frame).any() for frame in frames)


class FileDecoder:
    """A `Decoder` for files and finite streams.

    Seeking is inexact in some containers, so it always demuxes sequentially, and decodes from the last keyframe
    before `requested_index`.

    Parameters
    ----------
    open_container : callable
        Opens the source at its start. May be called several times.
    name : str
        The source's name in messages.

    Attributes
    ----------
    start_time : float
        The time of frame 0 on the file's clock, in seconds. Valid once a frame has been read.
    """

    def __init__(self, open_container: Callable[[], InputContainer], name: str) -> None:
        self._container = container = open_container()
        self._open_container = open_container
        self._uses_alpha = cache(partial(_contains_nonzero_alpha, open_container))
        self._name = name
        self._packets = PacketReader(container)
        self._can_skip = True
        self._first_rank: int | None = None  # the rank of frame 0, while ranks can be trusted
        self._restart_index: int | None = None  # index of the keyframe skipped to, until it is decoded
        self._is_interlaced = False
        # Without timestamps, a keyframe's index is uncertain by this many frames until it is decoded.
        self._index_tolerance = 0 if self._packets.has_timestamps else _MAX_LEADING_FRAMES
        self.frame_rate = container.frame_rate
        self.requested_index = 0
        self.frame_count = 0
        self.start_time = 0.0
        stream = container.stream
        self._format_name = container.format_name
        if self._format_name == "avi":
            self._declared_end = float(stream.frames * stream.time_base)
        else:
            self._declared_end = (container.av_container.duration or 0) / _MICROSECONDS_PER_SECOND
        self.declared_frame_count = stream.frames or round(self._declared_end * self.frame_rate) or None

    def iter_frames(self) -> Generator[DecodedFrame, None, None]:
        """Yield the intact frames in order. After an invalid keyframe, start over without skipping."""
        try:
            yield from self._decode_frames()
        except _InvalidKeyframeError:
            self._rewind()
            self._can_skip = False
            self._first_rank = self._restart_index = None
            self.frame_count = 0
            yield from self._decode_frames()

    def _rewind(self) -> None:
        """Reopen the source, so that demuxing restarts at its first packet."""
        self._container.close()
        self._container = self._open_container()
        self._packets = PacketReader(self._container)

    def _decode_frames(self) -> Iterator[DecodedFrame]:
        """Assign an index and a time to each decoded frame, and yield those that are not corrupt."""
        has_timestamps = self._packets.has_timestamps
        clock = None
        lost_count = 0
        for frame, indexed, error_count, rank in (
            self._decode_packets() if has_timestamps else self._decode_without_timestamps()
        ):
            if (
                has_timestamps and frame.pict_type == _B_FRAME and not self._packets.is_reordered
            ):  # The timestamps are wrong.
                has_timestamps = False
                self._first_rank = None
            self._is_interlaced |= frame.interlaced_frame
            if rank is not None:
                self._update_first_rank(rank, error_count)
            if self._first_rank is not None and rank is not None:
                frame_index = rank - self._first_rank
                if frame_index < self.frame_count:
                    continue
            else:
                new_lost_count = max(indexed.lost_frame_count - lost_count, 0) if indexed else 0
                frame_index = self.frame_count + error_count + new_lost_count
            lost_count = max(lost_count, indexed.lost_frame_count) if indexed else lost_count
            self._check_restart(frame_index, frame)
            self.frame_count = frame_index + 1
            if clock is None:
                first_time = (
                    None
                    if indexed is None or indexed.presentation_time is None
                    else indexed.presentation_time - frame_index / self.frame_rate
                )
                clock = FrameClock(self._packets.decoding_times, self.frame_rate, (rank or 0) - frame_index, first_time)
                self.start_time = clock.start_time
            is_single_packet = not self._has_uneven_packets
            use_timestamp = has_timestamps and not (self._packets.has_missing_timestamps and is_single_packet)
            time = clock.compute_time(
                frame_index, indexed.presentation_time if indexed and use_timestamp else None, is_single_packet
            )
            if not frame.is_corrupt:
                yield self._container.wrap_frame(frame, frame_index, time, self._uses_alpha)
        if self._restart_index is not None:
            raise _InvalidKeyframeError
        if self._first_rank is not None and has_timestamps:
            self.frame_count = self._packets.next_rank - self._first_rank

    def _update_first_rank(self, rank: int, error_count: int) -> None:
        """Set `_first_rank` at the first frame if ranks can give frame indices, and verify it at the second.

        `rank` and `error_count` are those of the frame's `_DecodeResult`.
        """
        if not self.frame_count and self._container.codec.name in _ONE_FRAME_PER_PACKET_CODECS:
            self._first_rank = None if self._packets.has_missing_timestamps else rank - error_count
        elif self.frame_count == 1 and self._is_interlaced and rank - 1 != self._first_rank:
            self._first_rank = None  # Each field has a packet.

    def _check_restart(self, frame_index: int, frame: Any) -> None:
        """Raise `_InvalidKeyframeError` unless decoding restarted with the expected, intact keyframe."""
        if self._restart_index is not None and frame_index >= self._restart_index:
            if frame_index > self._restart_index + self._index_tolerance or frame.is_corrupt or not frame.key_frame:
                raise _InvalidKeyframeError
            self._restart_index = None

    def _decode_without_timestamps(self) -> Iterator[_DecodeResult]:
        """Decode packets without timestamps, ranking frames by counting from the keyframe where decoding started."""
        results = self._decode_packets()
        rank = None
        for first in results:
            batch = [first]
            if self._restart_index is not None and not first.frame.key_frame:
                continue
            if rank is None or self._restart_index is not None:
                batch += islice(results, _MAX_REORDERED_FRAMES)
                # Packets stored between the keyframe and the next output frame are displayed before the keyframe.
                next_rank = min(
                    (result.rank for result in batch[1:] if result.rank is not None), default=self._packets.next_rank
                )
                rank = next_rank - 2 - first.error_count
            for result in batch:
                rank += 1 + result.error_count
                yield result._replace(rank=rank)

    def _decode_packets(self) -> Iterator[_DecodeResult]:
        """Decode the selected packets, and match each frame with its packet."""
        pending: dict[int, IndexedPacket] = {}
        error_count = 0
        has_seen_keyframe = False  # A capture may start in the middle of a GOP, which is not damage.
        for indexed in self._select_packets():
            if indexed:
                has_seen_keyframe |= indexed.packet.is_keyframe
                indexed.packet.pts = indexed.packet_index  # The decoder copies it to the frame.
                pending[indexed.packet_index] = indexed
                if len(pending) > _MAX_PENDING_PACKETS:
                    del pending[next(iter(pending))]
            frames = self._container.decode_packet(indexed.packet if indexed else None)
            if frames is None and indexed and indexed.is_displayed and has_seen_keyframe:
                error_count += 1
            for frame in frames or ():
                source_packet = pending.pop(frame.pts, None)
                yield _DecodeResult(frame, source_packet, error_count, source_packet.rank if source_packet else None)
                error_count = 0

    def _select_packets(self) -> Iterator[IndexedPacket | None]:
        """Yield the packets from the last keyframe before each requested frame, and then None to flush."""
        buffered: list[IndexedPacket] = []
        buffered_bytes = 0
        for indexed in self._packets:
            frame_index = self._predict_frame_index(indexed)
            if (
                buffered
                and frame_index is not None
                and frame_index + self._index_tolerance <= self.requested_index
                and indexed.packet.is_keyframe
            ):
                buffered.clear()
                buffered_bytes = 0
                self._container.codec.flush_buffers()
                self._restart_index = frame_index
            buffered.append(indexed)
            buffered_bytes += indexed.packet.size
            if frame_index is None or frame_index >= self.requested_index or buffered_bytes > _MAX_BUFFERED_BYTES:
                yield from buffered
                buffered.clear()
                buffered_bytes = 0
        yield from buffered
        yield None

    @property
    def _has_uneven_packets(self) -> bool:
        """Whether a packet may contain a single field, or two frames."""
        return self._packets.may_contain_packed_frames or (self._is_interlaced and self._packets.may_contain_fields)

    @property
    def _has_unreliable_ranks(self) -> bool:
        """Whether packet ranks may differ from frame positions, so that frames must be counted by decoding."""
        return self._has_uneven_packets or self._packets.has_missing_timestamps

    def _predict_frame_index(self, indexed: IndexedPacket) -> int | None:
        """Return the index of the packet's frame, or None if only decoding can determine it.

        If ranks have become unreliable, clears `_first_rank`, or raises `_InvalidKeyframeError` during a restart.
        """
        if self._has_unreliable_ranks:
            if self._restart_index is not None:
                raise _InvalidKeyframeError
            self._first_rank = None
        # In interlaced video, only the second frame's rank shows whether a packet is a frame or a single field.
        is_verified = self.frame_count > 1 or not self._is_interlaced
        if self._can_skip and is_verified and self._first_rank is not None and indexed.rank is not None:
            return indexed.rank - self._first_rank
        return None

    def iter_keyframe_indices(self) -> Iterator[int]:
        """Yield the frame indices at which decoding can start, if ranks are reliable. This exhausts the decoder."""
        list(islice(self.iter_frames(), 2))
        if self._first_rank is not None and not self._has_unreliable_ranks:
            self._rewind()
            keyframes = (indexed for indexed in self._packets if indexed.packet.is_keyframe)
            yield from (
                indexed.rank - self._first_rank + self._index_tolerance
                for indexed in keyframes
                if indexed.rank is not None
            )

    def check_complete(self) -> None:
        """Raise DataError if no frame was decoded, demuxing failed, or the file is shorter than it declares."""
        if not self.frame_count:
            raise DataError(f"{self._name}: contains no frame that can be decoded")
        if self._packets.error_message:
            raise DataError(
                f"{self._name}: cannot be read past frame {self.frame_count - 1}: {self._packets.error_message}"
            )
        tolerance = (
            _AVI_END_TOLERANCE_FRAMES / self.frame_rate
            if self._format_name == "avi"
            else max(_END_TOLERANCE_SECONDS, 2 / self.frame_rate)
        )
        has_exact_duration = self._format_name == "avi" or self._format_name in _FORMATS_WITH_DURATION
        if has_exact_duration and self._packets.end_time < self._declared_end - tolerance:
            raise DataError(
                f"{self._name}: ends after {self.frame_count} frames, but declares {self.declared_frame_count}"
            )

    def close(self) -> None:
        """Close the container."""
        self._container.close()
