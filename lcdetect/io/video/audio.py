"""Copying a video's audio tracks to its transcoded copy: by remuxing where possible, and otherwise as AAC."""

import heapq
import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

from lcdetect.io.video.aac import AacEncoder
from lcdetect.io.video.audio_timing import AudioTiming, AudioTrack
from lcdetect.io.video.clock import ticks_to_seconds
from lcdetect.io.video.formats import VideoFormat, open_null_container
from lcdetect.io.video.reading import open_video_file

_log = logging.getLogger(__name__)
_MAX_SYNC_ERROR_SECONDS = 0.05
_PROBE_PACKET_COUNT = 200  # muxed to test whether a track can be transcoded


@dataclass
class _TrackPlan:
    """The tracks to remux unchanged, and those to transcode to AAC."""

    copied: list[AudioTrack] = field(default_factory=list)
    encoded: list[AudioTrack] = field(default_factory=list)


class AudioCopier:
    """Copies the audio tracks of a video file into an output container.

    The constructor tests every track, so that none can fail after the frames have been processed. It omits unusable
    tracks with a warning.

    Parameters
    ----------
    source_path : Path
    video_format : VideoFormat
        The output's format.
    first_frame_time : float
        The time of the first output frame on the source's clock, in seconds.

    Attributes
    ----------
    lead_seconds : float
        The duration of the audio that precedes the first frame.
    """

    def __init__(self, source_path: Path, video_format: VideoFormat, first_frame_time: float) -> None:
        self._source_path = source_path
        self._format = video_format
        self._plan = _TrackPlan()
        timing = AudioTiming(source_path, first_frame_time)
        self._start_time = timing.start_time if video_format.has_timestamps else first_frame_time
        self.lead_seconds = first_frame_time - self._start_time
        for track in sorted(timing.tracks, key=lambda track: not track.is_enabled):
            if not track.is_enabled and not self._can_stay_disabled(track):
                _log.warning(
                    f"{source_path}: the audio track in stream {track.stream_index} is disabled and is omitted"
                )
            elif self._can_copy(track):
                self._plan.copied.append(track)
            elif self._can_encode(track):
                self._plan.encoded.append(track)
            else:
                _log.warning(
                    f"{source_path}: the audio track in stream {track.stream_index} cannot be decoded and is omitted"
                )

    def add_streams(self, container: Any) -> Iterator[Any]:
        """Add the audio streams to `container` immediately, and return a lazy iterator of their interleaved packets."""
        tracks = [(track, self._add_copied_stream) for track in self._plan.copied]
        tracks += [(track, self._add_encoded_stream) for track in self._plan.encoded]
        # Without default flags, players choose the first track.
        tracks.sort(key=lambda pair: (not (self._format.has_default_flags or pair[0].is_default), pair[0].stream_index))
        return interleave_packets([add_stream(track, container) for track, add_stream in tracks])

    def _can_stay_disabled(self, track: AudioTrack) -> bool:
        """Return whether the disabled `track` can be copied without players selecting it automatically.

        Players select the first track unless another one is flagged as the default.
        """
        has_default = any(other.is_default for other in self._plan.copied + self._plan.encoded)
        return track.is_selectable and self._format.has_default_flags and has_default

    def _can_copy(self, track: AudioTrack) -> bool:
        """Return whether `track` can be remuxed without transcoding and stay in sync. Tests muxing the whole track."""
        is_synchronized = (
            self._format.has_timestamps or abs(track.start_time - self._start_time) < _MAX_SYNC_ERROR_SECONDS
        )
        return (
            self._format.supports_audio_codec(track.codec)
            and track.has_continuous_timestamps
            and is_synchronized
            and self._can_mux(self._add_copied_stream, track)
        )

    def _can_encode(self, track: AudioTrack) -> bool:
        """Return whether the start of `track` can be transcoded to AAC and muxed."""
        return bool(track.codec) and self._can_mux(self._add_encoded_stream, track, _PROBE_PACKET_COUNT)

    def _can_mux(self, add_stream: Any, track: AudioTrack, max_packets: int | None = None) -> bool:
        """Return whether `track` has packets, and up to `max_packets` of them can be muxed into a null container.

        `add_stream` is `_add_copied_stream` or `_add_encoded_stream`.
        """
        import av

        packet_count = 0
        with suppress(av.FFmpegError, ValueError):
            with open_null_container(self._format) as container, closing(add_stream(track, container)) as packets:
                for packet_count, packet in enumerate(packets, 1):
                    container.mux(packet)
                    if packet_count == max_packets:
                        break
            return packet_count > 0
        return False

    def _add_copied_stream(self, track: AudioTrack, container: Any) -> Iterator[Any]:
        """Add a stream for `track`, and return its source packets with timestamps on the output's clock."""
        with open_video_file(self._source_path) as source:
            stream = container.add_stream_from_template(source.av_container.streams[track.stream_index], opaque=True)
        stream.disposition = _get_disposition(track)

        def iter_packets() -> Iterator[Any]:
            for packet, _ in self._iter_timed_packets(track):
                offset = round(Fraction(self._start_time) / packet.time_base)
                packet.pts = packet.dts = packet.pts - offset
                packet.stream = stream
                yield packet

        return iter_packets()

    def _add_encoded_stream(self, track: AudioTrack, container: Any) -> Iterator[Any]:
        """Add an AAC stream for `track`, and return its transcoded packets."""
        packets = AacEncoder(
            container, track.sample_rate, track.channel_count, _get_disposition(track)
        ).transcode_packets(self._iter_timed_packets(track))
        # The encoder's priming packet has a negative timestamp, which would delay an AVI's frames.
        return (packet for packet in packets if self._format.has_timestamps or packet.pts >= 0)

    def _iter_timed_packets(self, track: AudioTrack) -> Iterator[tuple[Any, float | None]]:
        """Yield each source packet of `track` with its output time in seconds, or None if it has no timestamp.

        A demuxing error ends the iteration silently, since the video reader reports it.
        """
        import av

        offset = None
        with open_video_file(self._source_path) as source, suppress(av.FFmpegError, IndexError):
            packets = source.av_container.demux(source.av_container.streams[track.stream_index])
            for packet_index, packet in enumerate(packet for packet in packets if packet.size):
                offset = track.offsets.get(packet_index, offset)
                if offset is not None:
                    yield (
                        packet,
                        None
                        if packet.pts is None
                        else ticks_to_seconds(packet.pts, packet) + offset - self._start_time,
                    )


def _get_disposition(track: AudioTrack) -> int:
    """Return FFmpeg's disposition flags for the copy of `track`: only the default flag is preserved."""
    from av.stream import Disposition

    return Disposition.default.value if track.is_default else 0


def interleave_packets(streams: Iterable[Iterator[Any]]) -> Iterator[Any]:
    """Merge `streams` by decoding time, so that the muxer need not buffer one while it waits for another."""
    return heapq.merge(*streams, key=lambda packet: ticks_to_seconds(packet.dts, packet))
