"""Indexing a file's frames from its packets alone, so that skipping frames needs no decoding."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lcdetect.io.video.clock import MAX_FORWARD_STEP_SECONDS, FileClock, ensure_increasing, ticks_to_seconds
from lcdetect.io.video.decoder import InputContainer

_MAX_REORDER_PACKETS = 32  # No codec reorders frames by more.
_MAX_STORED_TIMES = 512  # more than any decoder's delay
_UNINDEXED_FORMATS = ("matroska,webm", "mpegts", "flv")  # Their demuxers skip damaged bytes silently.
_CONTAINER_OVERHEAD = 1.03  # container bytes per packet byte
_MIN_GAP_BYTES = 4096  # More bytes than this outside any packet indicate damage.
_MAX_LOSS_SECONDS = 60.0  # A longer gap is a pause in the recording.
_MAX_FIELD_INTERVAL_FRACTION = 0.75  # of the first frame interval; a frame's second field follows sooner
_FORMATS_WITHOUT_PTS = ("avi", "h264", "hevc", "m4v")
_MAX_PLACEHOLDER_BYTES = 8  # MPEG-4 Part 2 stores "no frame here" as a tiny packet.


@dataclass(eq=False)
class IndexedPacket:
    """A video packet and the position of its frame in presentation order.

    Attributes
    ----------
    packet : av.Packet
    packet_index : int
        The position in decoding order.
    presentation_time, decoding_time : float
        In seconds. The presentation time is None if it is unknown.
    follows_discontinuity : bool
        Whether the timestamps jump just before this packet.
    is_displayed : bool
        False for placeholders, and for packets that a trimmed file keeps only as references.
    rank : int or None
        The position in presentation order, counting lost frames. None if the packet is not displayed.
    lost_frame_count : int
        The total number of lost frames before this one.
    """

    packet: Any
    packet_index: int
    presentation_time: float | None
    decoding_time: float
    follows_discontinuity: bool
    is_displayed: bool
    rank: int | None = None
    lost_frame_count: int = 0


class _ByteGapDetector:
    """Detects byte ranges of a file that belong to no packet, which indicate damage."""

    def __init__(self, container: InputContainer) -> None:
        self._is_enabled = container.format_name in _UNINDEXED_FORMATS
        self._expected_position: float | None = None
        self.last_gap_index = -2 * _MAX_REORDER_PACKETS  # of the packet after the latest gap

    def detect_gap(self, packet: Any, packet_index: int) -> bool:
        """Return whether a gap precedes `packet`. Call it for each video packet, before `add_packet`."""
        if not self._is_enabled or packet.pos is None:
            return False
        follows_gap = bool(self._expected_position and packet.pos - self._expected_position > _MIN_GAP_BYTES)
        if packet.is_corrupt or follows_gap:
            self.last_gap_index = packet_index
        self._expected_position = packet.pos
        return follows_gap

    def add_packet(self, packet: Any) -> None:
        """Advance the expected file position past `packet`, of any stream."""
        if self._expected_position is not None:
            self._expected_position += _CONTAINER_OVERHEAD * packet.size


class PacketReader:
    """Iterates over a container's video packets, and ranks them in presentation order.

    Parameters
    ----------
    container : InputContainer
    on_other_packet : callable
        Called with each packet of another stream.

    Attributes
    ----------
    clock : FileClock
    has_timestamps : bool
        Whether the format has usable presentation times. Otherwise packets are ranked in stored order.
    next_rank : int
        The number of frames ranked so far, including lost ones.
    decoding_times : dict of int to float
        Recent decoding times in seconds. Key n holds the nth time in decoding order, which is the presentation time
        of rank n minus the decoder's delay.
    is_reordered : bool
        Whether presentation order has differed from decoding order.
    has_missing_timestamps : bool
        Whether some packets lack a presentation time, so that only decoding gives their order.
    may_contain_fields : bool
        Whether packets may be single fields, if the video is interlaced.
    may_contain_packed_frames : bool
        Whether a packet may hold two frames and be followed by a placeholder, as in DivX.
    end_time : float
        The latest end of a packet of any stream, in seconds.
    error_message : str or None
        FFmpeg's error, if demuxing failed.
    """

    def __init__(self, container: InputContainer, on_other_packet: Callable[[Any], object] = id) -> None:
        self._container = container
        self._on_other_packet = on_other_packet
        self._has_b_frames = bool(container.codec.has_b_frames)
        self.clock = FileClock(container.frame_rate, container.has_flag("ts_discont"), self._has_b_frames)
        self.has_timestamps = not (container.format_name in _FORMATS_WITHOUT_PTS and self._has_b_frames)
        self.next_rank = 0
        self.decoding_times: dict[int, float] = {}
        self.is_reordered = False
        self.has_missing_timestamps = False
        self.may_contain_fields = False
        self.may_contain_packed_frames = False
        self.end_time = 0.0
        self.error_message: str | None = None
        self._lost_frame_count = 0
        self._last_time: float | None = None
        self._first_interval: float | None = None
        self._gap_detector = _ByteGapDetector(container)

    def __iter__(self) -> Iterator[IndexedPacket]:
        """Yield the packets in decoding order, each once its rank is known."""
        pending: deque[IndexedPacket] = deque()
        unranked: list[tuple[float, int, IndexedPacket]] = []
        decoding_times: deque[float] = deque()

        def rank_until(remaining_count: int) -> None:
            while len(unranked) > remaining_count:
                self._assign_rank(heapq.heappop(unranked)[2])
                self.decoding_times[self.next_rank - 1] = decoding_times.popleft()
                self.decoding_times.pop(self.next_rank - _MAX_STORED_TIMES, None)

        for indexed in self._iter_unranked_packets():
            if indexed.follows_discontinuity or indexed.presentation_time is None:
                rank_until(0)
            pending.append(indexed)
            if indexed.is_displayed:
                heapq.heappush(unranked, (indexed.presentation_time or 0.0, indexed.packet_index, indexed))
                decoding_times.append(indexed.decoding_time)
            is_queue_full = len(pending) > 4 * _MAX_REORDER_PACKETS
            rank_until(0 if indexed.presentation_time is None or is_queue_full else _MAX_REORDER_PACKETS)
            while pending and (pending[0].rank is not None or not pending[0].is_displayed):
                yield pending.popleft()
        rank_until(0)
        yield from pending

    def _assign_rank(self, indexed: IndexedPacket) -> None:
        """Set `rank` and `lost_frame_count` of `indexed`, the next packet in presentation order.

        Its presentation time is made strictly increasing. Frame rates may vary, so a time gap counts as lost frames
        only near a byte gap.
        """
        if indexed.presentation_time is not None and self._last_time is not None:
            interval = indexed.presentation_time - self._last_time
            self._first_interval = self._first_interval or interval
            self.may_contain_fields |= 0 <= interval < _MAX_FIELD_INTERVAL_FRACTION * self._first_interval
            if (
                self._gap_detector.last_gap_index > indexed.packet_index - _MAX_REORDER_PACKETS
                and interval < _MAX_LOSS_SECONDS
            ):
                lost_count = max(round(interval * self._container.frame_rate) - 1, 0)
                self._lost_frame_count += lost_count
                self.next_rank += lost_count
            indexed.presentation_time = ensure_increasing(indexed.presentation_time, self._last_time)
        self._last_time = indexed.presentation_time
        indexed.rank = self.next_rank
        indexed.lost_frame_count = self._lost_frame_count
        self.next_rank += 1

    def _iter_unranked_packets(self) -> Iterator[IndexedPacket]:
        """Yield the video packets in decoding order, with times but no rank. Pass the rest to `on_other_packet`."""
        container = self._container
        placeholder_size = _MAX_PLACEHOLDER_BYTES if container.codec.name == "mpeg4" else 0
        packet_index = 0
        for packet in self._demux_packets():
            if packet.stream_index == container.stream.index:
                follows_gap = self._gap_detector.detect_gap(packet, packet_index)
                self.may_contain_packed_frames |= packet.size <= placeholder_size and not self.has_timestamps
                timing = self._compute_timing(packet, _MAX_LOSS_SECONDS if follows_gap else MAX_FORWARD_STEP_SECONDS)
                yield IndexedPacket(
                    packet, packet_index, *timing, is_displayed=packet.size > placeholder_size and not packet.is_discard
                )
                packet_index += 1
            else:
                self._on_other_packet(packet)
            self._gap_detector.add_packet(packet)

    def _compute_timing(self, packet: Any, max_step_seconds: float) -> tuple[float | None, float, bool]:
        """Return the presentation and decoding time in seconds, and whether `packet` follows a discontinuity.

        Advances `clock` with `max_step_seconds`, and updates `may_contain_fields`, `is_reordered` and
        `has_missing_timestamps`.
        """
        offset_count, max_time = len(self.clock.offsets), self.clock.max_time
        decoding_time, presentation_time = self.clock.compute_times(packet, max_step_seconds)
        self.may_contain_fields |= presentation_time is None or not self.has_timestamps
        if not self.has_timestamps:
            presentation_time = None
        elif presentation_time is not None:
            self.is_reordered |= presentation_time < max_time
        elif self._has_b_frames:
            self.has_missing_timestamps = True
        else:
            presentation_time = decoding_time
        return presentation_time, decoding_time, len(self.clock.offsets) > offset_count

    def _demux_packets(self) -> Iterator[Any]:
        """Yield the nonempty packets of all streams, and update `end_time` and `error_message`."""
        import av

        try:
            for packet in self._container.av_container.demux():
                if not packet.size:
                    continue
                if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    self.end_time = max(self.end_time, ticks_to_seconds(timestamp + (packet.duration or 0), packet))
                yield packet
        except av.FFmpegError as error:
            self.error_message = error.strerror
        except IndexError:  # PyAV raises this at the end of the file if a stream appeared after the header.
            return
