"""Aligning a file's audio with its frames across timestamp discontinuities."""

import math
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from lcdetect.io.video.clock import MAX_BACKWARD_STEP_SECONDS, MAX_FORWARD_STEP_SECONDS, ticks_to_seconds
from lcdetect.io.video.decoder import InputContainer
from lcdetect.io.video.disabled_tracks import MP4_FORMAT
from lcdetect.io.video.packets import PacketReader
from lcdetect.io.video.reading import open_video_file

_MAX_INTERLEAVE_SECONDS = 1.0  # maximum time difference between audio and video packets stored together
_MICROSECONDS_PER_SECOND = 1e6


@dataclass
class _PacketRun:
    """Consecutive audio packets with continuous timestamps.

    Attributes
    ----------
    first_packet_index : int
        Within the track.
    start, end : float
        In seconds, before any offset.
    discontinuity_count : int
        The number of the video clock's discontinuities before the run.
    video_time : float
        The latest video time when the run starts, in seconds.
    """

    first_packet_index: int
    start: float
    end: float
    discontinuity_count: int
    video_time: float


@dataclass
class AudioTrack:
    """The properties and the timing of one audio stream.

    Attributes
    ----------
    stream_index : int
        In the source container.
    codec : str
        FFmpeg's canonical name, or "" if there is no decoder.
    sample_rate : int
        In Hz.
    is_default : bool
        Whether players choose it over the other tracks.
    is_enabled : bool
        False if the container marks it as disabled.
    is_selectable : bool
        Whether players offer it. MP4 also disables alternate languages, which remain selectable.
    start_time : float
        In seconds on the video clock.
    has_continuous_timestamps : bool
        Whether its timestamps can be copied without repair.
    offsets : dict
        Maps a packet index to the seconds to add to the timestamps from that packet on.
    runs : list of _PacketRun
        Its packets, split at timestamp discontinuities.
    """

    stream_index: int
    codec: str
    sample_rate: int
    channel_count: int
    is_default: bool = False
    is_enabled: bool = True
    is_selectable: bool = True
    start_time: float = 0.0
    has_continuous_timestamps: bool = True
    offsets: dict[int, float] = field(default_factory=dict)
    runs: list[_PacketRun] = field(default_factory=list)
    packet_count: int = 0


class AudioTiming:
    """Aligns a file's audio tracks with its video clock, by demuxing the whole file without decoding.

    Parameters
    ----------
    path : Path
    first_frame_time : float
        In seconds on the video clock.

    Attributes
    ----------
    tracks : list of AudioTrack
        Tracks without packets are omitted.
    start_time : float
        The start of the copy, in seconds on the video clock.
    """

    def __init__(self, path: Path, first_frame_time: float) -> None:
        with open_video_file(path) as container:
            start_microseconds = container.av_container.start_time
            self._declared_start = (
                first_frame_time if start_microseconds is None else start_microseconds / _MICROSECONDS_PER_SECOND
            )
            self._tracks = {
                stream.index: _create_track(stream, container) for stream in container.av_container.streams.audio
            }
            self._packets = PacketReader(container, self._record_packet)
            for _ in self._packets if self._tracks else ():
                pass
            has_separate_clock = (
                container.has_flag("ts_discont") and first_frame_time - self._declared_start > MAX_FORWARD_STEP_SECONDS
            )
        self.tracks = [track for track in self._tracks.values() if track.runs]
        self.start_time = (
            first_frame_time if has_separate_clock or not self.tracks else min(self._declared_start, first_frame_time)
        )
        for track in self.tracks:
            self._align_track(track)

    def _record_packet(self, packet: Any) -> None:
        """Extend the last run of the packet's track, or start a new run at a discontinuity."""
        track = self._tracks.get(packet.stream_index)
        if track is None:
            return
        track.packet_count += 1
        duration = ticks_to_seconds(packet.duration or 0, packet)
        if packet.pts is None:
            track.has_continuous_timestamps = False
            time = track.runs[-1].end if track.runs else self._declared_start
        else:
            time = ticks_to_seconds(packet.pts, packet)
        if track.runs and abs(time - track.runs[-1].end) <= MAX_BACKWARD_STEP_SECONDS:
            track.runs[-1].end = time + duration
        elif (
            track.runs or time + duration > self._declared_start - MAX_BACKWARD_STEP_SECONDS
        ):  # Earlier audio was trimmed.
            clock = self._packets.clock
            track.runs.append(
                _PacketRun(track.packet_count - 1, time, time + duration, len(clock.offsets) - 1, clock.max_time)
            )

    def _align_track(self, track: AudioTrack) -> None:
        """Set `offsets`, `start_time` and `has_continuous_timestamps` of `track`.

        Each run gets the video clock's offset for the frames stored near it. If that gives an implausible time, the
        run starts at the end of the previous run.
        """
        clock = self._packets.clock
        end = self.start_time
        previous_video_offset = 0.0
        for run, next_run in zip_longest(track.runs, track.runs[1:]):
            candidates = clock.offsets[max(run.discontinuity_count - 1, 0) : run.discontinuity_count + 2]
            target = max(end, run.video_time - _MAX_INTERLEAVE_SECONDS)
            video_offset = candidates[
                min(range(len(candidates)), key=lambda index: abs(run.start + candidates[index] - target))
            ]
            start = run.start + video_offset
            is_early = start < end - _MAX_INTERLEAVE_SECONDS and video_offset == previous_video_offset
            is_late = start > max(end, clock.max_time) + MAX_FORWARD_STEP_SECONDS
            is_glitch = (
                next_run
                and run.end - run.start < _MAX_INTERLEAVE_SECONDS
                and abs(next_run.start + video_offset - end) < start - end
            )
            offset = end - run.start if is_early or is_late or is_glitch else video_offset
            track.offsets[run.first_packet_index] = offset
            end, previous_video_offset = run.end + offset, video_offset
        first_offset = track.offsets[track.runs[0].first_packet_index]
        track.start_time = track.runs[0].start + first_offset
        track.has_continuous_timestamps &= len(track.runs) == len(clock.offsets) == 1 and math.isclose(first_offset, 0)


def _create_track(stream: Any, container: InputContainer) -> AudioTrack:
    """Return an `AudioTrack` with the header properties of `stream`, and no timing yet."""
    from av.stream import Disposition

    codec = stream.codec_context
    if codec is None:
        return AudioTrack(stream.index, "", 0, 0)
    is_enabled = stream.index not in container.disabled_streams
    return AudioTrack(
        stream.index,
        codec.codec.canonical_name,
        codec.sample_rate,
        codec.channels,
        is_default=is_enabled and bool(stream.disposition & Disposition.default),
        is_enabled=is_enabled,
        is_selectable=is_enabled or container.format_name == MP4_FORMAT,
    )
