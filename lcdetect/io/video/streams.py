"""Network video: RTSP, HLS, Motion JPEG over HTTP, and any other protocol that FFmpeg supports."""

import time
import zlib
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import chain
from typing import Any

import numpy as np

from lcdetect.core.files import PathLike
from lcdetect.io.video import live
from lcdetect.io.video.background_reader import BackgroundReader, ReceivedItem
from lcdetect.io.video.clock import LiveClock, ticks_to_seconds
from lcdetect.io.video.decoder import DecodedFrame, InputContainer, sanitize_frame_rate
from lcdetect.io.video.network import open_url

_PLAYLIST_FORMATS = ("hls", "dash")
_MAX_HISTORY_PACKETS = 4096  # Playback starts three segments before a playlist's end.
_MAX_QUEUED_PIXELS = 10**9  # in the packets that await decoding
_QUEUE_SIZE_RANGE = (64, 1024)
_RATE_PROBE_SECONDS = 1.0
_RATE_PROBE_PACKET_RANGE = (4, 16)
_MAX_BURST_SECONDS = 0.005


def _get_idle_timeout(url: str) -> float:
    """Return the timeout in seconds. It is longer for playlists, whose segments may last 10 seconds or more."""
    return live.STALL_TIMEOUT_SECONDS * (3 if url.partition("?")[0].lower().endswith((".m3u8", ".mpd")) else 1)


def open_stream(url: str, name: str, ca_file: PathLike | None, probe_frame_rate: bool = True) -> InputContainer:
    """Open `url` with a timeout that suits its type. See `open_url` for `name`, `ca_file` and the errors.

    With `probe_frame_rate`, FFmpeg buffers the first seconds to estimate the rate, which loses their arrival times.
    """
    return open_url(url, name, _get_idle_timeout(url), {} if probe_frame_rate else {"fpsprobesize": "0"}, ca_file)


def is_finite_stream(container: InputContainer) -> bool:
    """Return whether `container` has a duration or a size. A playlist's size is ignored: live ones have one too."""
    return bool(
        container.av_container.duration
        or (container.format_name not in _PLAYLIST_FORMATS and container.av_container.size)
    )


class StreamConnection:
    """A `live.Connection` to a network stream.

    Parameters
    ----------
    container : InputContainer
        The open stream. The connection closes it.
    url, name, ca_file
        Passed to `open_stream` on reconnection.
    previous : StreamConnection, optional
        The connection that this one replaces. Playlist frames that it delivered are not repeated.
    """

    def __init__(
        self,
        container: InputContainer,
        url: str,
        name: str,
        ca_file: PathLike | None,
        previous: "StreamConnection | None" = None,
    ) -> None:
        self._ca_file = ca_file
        self._container = container
        self._url = url
        self._name = name
        self._is_playlist = container.format_name in _PLAYLIST_FORMATS
        # For these formats, FFmpeg synthesizes timestamps at 25 frames per second.
        self._has_timestamps = not (
            container.has_flag("no_timestamps") or container.format_name.endswith(("mpjpeg", "_pipe"))
        )
        self._history: deque[tuple[int, int]] = previous._history if previous else deque(maxlen=_MAX_HISTORY_PACKETS)
        self.is_last = self._is_playlist and is_finite_stream(container)
        # A finished playlist is read from its start.
        self._last_delivered_pts = self._history[-1][0] if self.is_last and self._history else None
        pixel_count = max(container.codec.width * container.codec.height, 1)
        self._reader = BackgroundReader(
            _demux_packets(container), int(np.clip(_MAX_QUEUED_PIXELS // pixel_count, *_QUEUE_SIZE_RANGE))
        )
        self._received_packets = self._reader.iter_items(_get_idle_timeout(url))
        self.frame_rate: float = previous.frame_rate if previous else container.frame_rate
        if not previous or not self._has_timestamps:
            self._measure_frame_rate()

    def _measure_frame_rate(self) -> None:
        """Set `frame_rate` from the first packets, since a declared rate is often wrong or synthesized.

        Blocks until they arrive. They remain available to `iter_frames`.
        """
        start_time = time.monotonic()
        samples: list[ReceivedItem] = []
        buffered_count = 0  # Packets that FFmpeg read while it opened the stream all arrive at once.
        for received in self._received_packets:
            samples.append(received)
            buffered_count += (
                not self._has_timestamps
                and buffered_count < _RATE_PROBE_PACKET_RANGE[1]
                and received.time - start_time < _MAX_BURST_SECONDS
            )
            is_enough = (
                received.time - start_time > _RATE_PROBE_SECONDS
                and len(samples) - buffered_count >= _RATE_PROBE_PACKET_RANGE[0]
            )
            if is_enough or len(samples) - buffered_count >= _RATE_PROBE_PACKET_RANGE[1]:
                break
        if self._has_timestamps:
            intervals = np.diff(
                sorted({ticks_to_seconds(packet.pts, packet) for _, packet in samples if packet.pts is not None})
            )
            measured_rate = 1 / np.median(intervals) if len(intervals) else self.frame_rate
            self.frame_rate = (
                self.frame_rate
                if abs(measured_rate / self.frame_rate - 1) < 0.1
                else sanitize_frame_rate(measured_rate)
            )
        elif len(unbuffered := samples[buffered_count:]) > 1:
            self.frame_rate = sanitize_frame_rate(
                (len(unbuffered) - 1) / max(unbuffered[-1].time - unbuffered[0].time, 1e-6)
            )
            samples[:buffered_count] = [
                ReceivedItem(unbuffered[0].time - (buffered_count - index) / self.frame_rate, samples[index].item)
                for index in range(buffered_count)
            ]
        self._received_packets = chain(samples, self._received_packets)

    def iter_frames(self, clock: LiveClock) -> Iterator[DecodedFrame]:
        """Yield frames, timed by `clock`, until the stream ends or stalls. Every `frame_index` is 0.

        Playlist frames that an earlier connection delivered are omitted.
        """
        if not self._is_playlist:
            clock.reset_offset()
        previous_keys = set(self._history)
        duplicate_pts = set()
        pending_arrivals: deque[float] = deque(maxlen=_RATE_PROBE_PACKET_RANGE[1])  # of the packets in the decoder
        for arrival_time, packet in chain(self._received_packets, [ReceivedItem(0.0, None)]):
            if packet is not None:
                pending_arrivals.append(arrival_time)
                if self._is_playlist and packet.pts is not None and self._check_duplicate(packet, previous_keys):
                    duplicate_pts.add(packet.pts)
            for frame in self._container.decode_packet(packet) or ():
                frame_arrival = pending_arrivals.popleft() if pending_arrivals else time.monotonic()
                if frame.pts not in duplicate_pts:
                    timestamp = (
                        frame.pts * self._container.time_base
                        if self._has_timestamps and frame.pts is not None
                        else None
                    )
                    yield self._container.wrap_frame(
                        frame, 0, clock.compute_time(timestamp, frame_arrival, self.frame_rate)
                    )

    def _check_duplicate(self, packet: Any, previous_keys: set[tuple[int, int]]) -> bool:
        """Return whether an earlier connection delivered `packet`. Otherwise add it to the history."""
        key = packet.pts, zlib.crc32(packet)
        if key in previous_keys or (self._last_delivered_pts is not None and packet.pts <= self._last_delivered_pts):
            return True
        self._history.append(key)
        return False

    def reconnect(self) -> "StreamConnection":
        """Open a new connection to the same URL."""
        container = open_stream(self._url, self._name, self._ca_file, probe_frame_rate=False)
        return StreamConnection(container, self._url, self._name, self._ca_file, self)

    def close(self) -> None:
        """Stop the reader thread, which closes the container."""
        self._reader.close()


def _demux_packets(container: InputContainer) -> Generator[Any, None, None]:
    """Yield the nonempty video packets until the stream ends or fails. Close `container` on exit."""
    import av

    with closing(container), suppress(av.FFmpegError, IndexError):
        yield from (packet for packet in container.av_container.demux(container.stream) if packet.size)
