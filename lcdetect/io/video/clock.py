"""Converting timestamps, which may jump or be missing, to strictly increasing frame times."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

# The ffmpeg command treats larger steps as timestamp discontinuities.
MAX_BACKWARD_STEP_SECONDS = 0.1
MAX_FORWARD_STEP_SECONDS = 10.0
_MIN_STEP_SECONDS = 0.001  # between frames whose timestamps are equal or slightly out of order
_MIN_LIVE_STEP_SECONDS = 0.01  # between frames that the network delivers together


def ticks_to_seconds(ticks: int, packet: Any) -> float:
    """Convert `ticks` in the time base of `packet` to seconds."""
    time_base = packet.time_base
    return ticks * time_base.numerator / time_base.denominator


def ensure_increasing(time: float, previous_time: float | None) -> float:
    """Return `time` if `previous_time` is None or earlier, and otherwise `previous_time` + 0.001. All in seconds."""
    return time if previous_time is None or time > previous_time else previous_time + _MIN_STEP_SECONDS


class PacketTimes(NamedTuple):
    """A packet's times in seconds, with discontinuities removed.

    Attributes
    ----------
    decoding_time : float
        Extrapolated from the previous packet if there is no timestamp.
    presentation_time : float or None
        None if the packet has no presentation timestamp.
    """

    decoding_time: float
    presentation_time: float | None


class FileClock:
    """Removes timestamp discontinuities from a file's video packets, as the ffmpeg command does.

    Parameters
    ----------
    frame_rate : float
        Frames per second, for packets without a duration.
    allows_discontinuities : bool
        Whether the format is designed for concatenation, like MPEG-TS. Otherwise a forward jump is a pause, and is
        preserved.
    has_b_frames : bool
        Whether presentation order may differ from decoding order.

    Attributes
    ----------
    offsets : list of float
        The seconds added to timestamps: initially, and after each discontinuity.
    max_time : float
        The latest time so far, in seconds.
    """

    def __init__(self, frame_rate: float, allows_discontinuities: bool, has_b_frames: bool) -> None:
        self._frame_rate = frame_rate
        self._allows_discontinuities = allows_discontinuities
        # With B-frames in other formats, FFmpeg derives decoding times from presentation times, so they are
        # monotonic only from one keyframe to the next.
        self._has_monotonic_timestamps = allows_discontinuities or not has_b_frames
        self._last_decoding_time: float | None = None
        self._packet_duration = 1 / frame_rate
        self.offsets = [0.0]
        self.max_time = -math.inf

    def compute_times(self, packet: Any, max_step_seconds: float = MAX_FORWARD_STEP_SECONDS) -> PacketTimes:
        """Advance the clock to `packet`, and return its times. Call it once per packet, in decoding order.

        If the format allows discontinuities, a forward gap of more than `max_step_seconds` is removed.
        """
        presentation_time, decoding_time = (
            None if ticks is None else ticks_to_seconds(ticks, packet) for ticks in (packet.pts, packet.dts)
        )
        timestamp = presentation_time if decoding_time is None else decoding_time
        expected = 0.0 if self._last_decoding_time is None else self._last_decoding_time + self._packet_duration
        if timestamp is not None and self._last_decoding_time is not None:
            step = timestamp + self.offsets[-1] - self._last_decoding_time
            is_reset = step < -MAX_BACKWARD_STEP_SECONDS and (self._has_monotonic_timestamps or packet.is_keyframe)
            if is_reset or (self._allows_discontinuities and step - self._packet_duration > max_step_seconds):
                min_offset = (
                    self.max_time + self._packet_duration - presentation_time
                    if packet.is_keyframe and presentation_time is not None
                    else -math.inf
                )
                self.offsets.append(max(expected - timestamp, min_offset))
        self._last_decoding_time = expected if timestamp is None else timestamp + self.offsets[-1]
        self._packet_duration = ticks_to_seconds(packet.duration or 0, packet) or 1 / self._frame_rate
        presentation_time = None if presentation_time is None else presentation_time + self.offsets[-1]
        self.max_time = max(self.max_time, self._last_decoding_time if presentation_time is None else presentation_time)
        return PacketTimes(self._last_decoding_time, presentation_time)


class FrameClock:
    """Gives seconds since a file's frame 0, from presentation times or, if those are unusable, decoding times.

    Parameters
    ----------
    decoding_times : mapping of int to float
        Seconds by rank (position in presentation order), as in `PacketReader.decoding_times`.
    frame_rate : float
        Frames per second, for frames that have neither time.
    first_rank : int
        The rank of frame 0.
    start_time : float or None
        The presentation time of frame 0. None selects its decoding time.
    """

    def __init__(
        self, decoding_times: Mapping[int, float], frame_rate: float, first_rank: int, start_time: float | None
    ) -> None:
        self._decoding_times = decoding_times
        self._frame_rate = frame_rate
        self._first_rank = first_rank
        self._decoding_start = decoding_times.get(first_rank, 0.0)
        self.start_time = self._decoding_start if start_time is None else start_time
        self._last_index = 0
        self._last_time: float | None = None

    def compute_time(self, frame_index: int, presentation_time: float | None, is_single_packet: bool) -> float:
        """Return the time of the next frame in seconds since frame 0. Successive results strictly increase.

        Uses `presentation_time` (seconds on the file's clock) if it is not None; else the decoding time if
        `is_single_packet`, meaning that each frame has exactly one packet; else extrapolates at the frame rate.
        """
        decoding_time = self._decoding_times.get(self._first_rank + frame_index)
        if presentation_time is not None:
            time = presentation_time - self.start_time
        elif decoding_time is not None and is_single_packet:
            time = decoding_time - self._decoding_start
        else:
            time = (self._last_time or 0.0) + (frame_index - self._last_index) / self._frame_rate
        self._last_index, self._last_time = frame_index, ensure_increasing(time, self._last_time)
        return self._last_time


class LiveClock:
    """Times live frames by their timestamps, or by their arrival where timestamps are missing or discontinuous."""

    def __init__(self) -> None:
        self._first_arrival: float | None = None
        self._last_arrival = 0.0
        self._offset: float | None = None
        self._time = 0.0

    def reset_offset(self) -> None:
        """Discard the timestamp offset, since a new connection has an arbitrary time origin."""
        self._offset = None

    def compute_time(self, timestamp: float | None, arrival_time: float, frame_rate: float) -> float:
        """Return the time of the next frame, in seconds since the first.

        Parameters
        ----------
        timestamp : float or None
            In seconds on the source's clock.
        arrival_time : float
            From `time.monotonic`.
        frame_rate : float
            Frames per second. Sets the minimum step across a discontinuity.
        """
        if self._first_arrival is None:
            self._first_arrival = arrival_time
        elif (step := self._compute_step(timestamp, arrival_time)) is not None:
            self._time = ensure_increasing(self._time + step, self._time)
        else:
            self._time = max(
                arrival_time - self._first_arrival,
                self._time + (_MIN_LIVE_STEP_SECONDS if timestamp is None else 1 / frame_rate),
            )
            self._offset = None
        if self._offset is None and timestamp is not None:
            self._offset = self._time - timestamp
        self._last_arrival = arrival_time
        return self._time

    def _compute_step(self, timestamp: float | None, arrival_time: float) -> float | None:
        """Return the seconds since the previous frame, or None if `timestamp` is missing or implausible."""
        if timestamp is None or self._offset is None:
            return None
        step = timestamp + self._offset - self._time
        return (
            step
            if -MAX_BACKWARD_STEP_SECONDS <= step <= arrival_time - self._last_arrival + MAX_FORWARD_STEP_SECONDS
            else None
        )
