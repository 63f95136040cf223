"""Encoding video in short segments that are concatenated at the end, so that an interrupted job can resume."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from lcdetect.io.video.color import ColorConverter, ColorSpace, set_color_tags
from lcdetect.io.video.formats import EncoderConfig

TIME_BASE = Fraction(1, 90_000)
_MAX_SLOTS_PER_FRAME = 8  # in an AVI
_MAX_EMPTY_SLOTS = 50_000  # consecutive; FFmpeg rejects many more


def open_av_container(path: Path, mode: Any = "r", **options: Any) -> Any:
    """Call `av.open` on the local file `path`, whose name is never interpreted as a protocol."""
    import av  # after cv2: the other order is reported to hang cv2.imshow

    return av.open(f"file:{path.absolute()}", mode, **options)


class FrameEncoder:
    """Encodes BGR frames into a new video stream of a container.

    Parameters
    ----------
    container : av.container.OutputContainer
        Closed by `close`.
    encoder : EncoderConfig
    size : tuple of int
        (width, height) in pixels.
    frame_rate : float
        Nominal frames per second.
    pixel_aspect : float
        Pixel width divided by pixel height.
    color_space : ColorSpace
    """

    def __init__(
        self,
        container: Any,
        encoder: EncoderConfig,
        size: tuple[int, int],
        frame_rate: float,
        pixel_aspect: float,
        color_space: ColorSpace,
    ) -> None:
        self._container = container
        self._color_space = color_space
        self._converter = ColorConverter()
        self._frame_ticks = max(round(1 / frame_rate / TIME_BASE), 1)
        self._stream = container.add_stream(
            encoder.codec, _to_fraction(frame_rate), dict(encoder.options), time_base=TIME_BASE
        )
        codec = self._stream.codec_context
        codec.pix_fmt = encoder.pixel_format
        codec.width, codec.height = size
        codec.sample_aspect_ratio = _to_fraction(pixel_aspect)
        set_color_tags(codec, color_space)

    def write(self, bgr: np.ndarray, pts: int) -> None:
        """Encode `bgr`, uint8 of shape (height, width, 3), at `pts` in units of `TIME_BASE`."""
        frame = self._converter.to_av_frame(bgr, self._color_space, self._stream.codec_context)
        frame.time_base, frame.pts = TIME_BASE, pts
        self._encode_and_mux(frame)

    def close(self) -> None:
        """Flush the encoder, and close the container."""
        with self._container:
            self._encode_and_mux(None)

    def _encode_and_mux(self, frame: Any) -> None:
        """Encode the av.VideoFrame `frame`, and mux the resulting packets. None flushes the encoder."""
        for packet in self._stream.encode(frame):
            packet.duration = self._frame_ticks
            self._container.mux(packet)


def _to_fraction(value: float) -> Fraction:
    """Return the nearest fraction with a denominator up to 1001 (as in 30000/1001 fps), but at least 1/1001."""
    return max(Fraction(value).limit_denominator(1001), Fraction(1, 1001))


def create_segment(path: Path, start_pts: int) -> Any:
    """Open a segment for writing. It is an MP4 regardless of its suffix, because MP4 preserves timestamps.

    Its own timestamps start at 0. `start_pts`, its start in units of `TIME_BASE`, is stored in the comment tag.
    """
    container = open_av_container(path, "w", format="mp4")
    container.metadata["comment"] = str(start_pts)
    return container


def concatenate_segments(
    segment_paths: Sequence[Path], output_container: Any, has_timestamps: bool, delay_seconds: float
) -> Iterator[Any]:
    """Add a video stream to `output_container` immediately, and return a lazy iterator of its packets.

    Parameters
    ----------
    segment_paths : sequence of Path
        In playback order.
    output_container : av.container.OutputContainer
    has_timestamps : bool
        If False (AVI), frames are assigned to fixed-duration slots.
    delay_seconds : float
        The time of the first frame. Applies only with `has_timestamps`.
    """
    with open_av_container(segment_paths[0]) as first_segment:
        template = first_segment.streams.video[0]
        stream = output_container.add_stream_from_template(template)
        frame_rate = template.guessed_rate or template.average_rate
    packets = _iter_retimed_packets(segment_paths, round(delay_seconds / TIME_BASE))
    if has_timestamps:
        stream.time_base = TIME_BASE
    else:
        ticks = np.fromiter((packet.pts for packet in _iter_retimed_packets(segment_paths, 0)), np.int64)
        stream.time_base, slots = _assign_slots(ticks * float(TIME_BASE), frame_rate)
        packets = _iter_slot_packets(packets, slots, stream.time_base)

    def assign_stream(packet: Any) -> Any:
        packet.stream = stream
        return packet

    return map(assign_stream, packets)


def _iter_retimed_packets(segment_paths: Sequence[Path], first_pts: int) -> Iterator[Any]:
    """Yield the video packets of all segments on one timeline that starts at `first_pts`, in units of `TIME_BASE`.

    A segment without the `start_pts` tag of `create_segment` starts at the end of the previous one.
    """
    end = first_pts
    offset = None
    last_dts = None
    for path in segment_paths:
        with open_av_container(path) as segment:
            start = end
            if (declared_start := segment.metadata.get("comment")) is not None:
                offset = end - int(declared_start) if offset is None else offset
                start = int(declared_start) + offset
            for packet in (packet for packet in segment.demux(video=0) if packet.size):
                pts, dts, duration = (
                    round(ticks * packet.time_base / TIME_BASE) for ticks in (packet.pts, packet.dts, packet.duration)
                )
                # At a variable frame rate, a segment's first DTS could precede the previous segment's last.
                last_dts = start + dts if last_dts is None else max(start + dts, last_dts + 1)
                packet.time_base, packet.pts, packet.dts, packet.duration = (
                    TIME_BASE,
                    max(start + pts, last_dts),
                    last_dts,
                    duration,
                )
                end = max(end, packet.pts + duration)
                yield packet


def _assign_slots(times: np.ndarray, frame_rate: Fraction) -> tuple[Fraction, np.ndarray]:
    """Return an AVI's slot duration in seconds, and (N,) increasing slot indices for the (N,) `times` in seconds.

    An AVI has no timestamps: each fixed-duration slot holds one frame or is empty. The duration is the longest that
    delays no frame by more than 1 / `frame_rate`, with at most `_MAX_SLOTS_PER_FRAME` slots per frame period.
    """
    frame_indices = np.arange(len(times))
    for slots_per_frame in range(1, _MAX_SLOTS_PER_FRAME + 1):
        slot_duration = 1 / (slots_per_frame * _to_fraction(float(frame_rate)))
        slots = (
            np.maximum.accumulate(np.rint(times / float(slot_duration)).astype(np.int64) - frame_indices)
            + frame_indices
        )
        if (slots * float(slot_duration) - times).max() <= 1 / frame_rate:
            break
    return slot_duration, slots


def _iter_slot_packets(packets: Iterator[Any], slots: np.ndarray, slot_duration: Fraction) -> Iterator[Any]:
    """Yield each packet with its slot index as timestamp. During a very long pause, the frame is repeated."""
    import av

    for packet, slot, next_slot in zip(packets, slots.tolist(), [*slots[1:].tolist(), slots[-1] + 1], strict=True):
        for pts in range(slot, next_slot, _MAX_EMPTY_SLOTS):
            slot_packet = av.Packet(bytes(packet))
            slot_packet.time_base, slot_packet.pts, slot_packet.dts, slot_packet.duration, slot_packet.is_keyframe = (
                slot_duration,
                pts,
                pts,
                1,
                True,
            )
            yield slot_packet
