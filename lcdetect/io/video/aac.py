"""AAC transcoding that fills gaps with silence, so that audio stays synchronized in every container and player."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

_SAMPLE_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_CHANNEL_LAYOUTS = {1: "mono", 6: "5.1", 8: "7.1"}  # Others are mixed to stereo.
_BITS_PER_SAMPLE = 2  # At a much higher bit rate, a packet can exceed its slot in an AVI.
_MAX_DRIFT_SECONDS = 0.1  # A larger timestamp error is trimmed or padded, as in FFmpeg's resampler.


class AacEncoder:
    """Adds an AAC stream to a container, and transcodes one audio track for it.

    Parameters
    ----------
    container : av.container.OutputContainer
    sample_rate : int
        Of the source, in Hz. Unsupported rates are resampled to 48 kHz.
    channel_count : int
        Of the source. Mono, 5.1 and 7.1 are preserved; the rest becomes stereo.
    disposition : int
        FFmpeg's disposition flags for the new stream.
    """

    def __init__(self, container: Any, sample_rate: int, channel_count: int, disposition: int) -> None:
        self._sample_rate = sample_rate if sample_rate in _SAMPLE_RATES else _SAMPLE_RATES[-1]
        self._layout = _CHANNEL_LAYOUTS.get(channel_count, "stereo")
        self._stream = container.add_stream("aac", self._sample_rate, layout=self._layout)
        self._stream.disposition = disposition
        codec = self._stream.codec_context
        codec.bit_rate = codec.channels * _BITS_PER_SAMPLE * self._sample_rate
        self._sample_count = 0
        self._resampler: Any = None
        self._input_format: tuple[object, ...] = ()

    def transcode_packets(self, timed_packets: Iterable[tuple[Any, float | None]]) -> Iterator[Any]:
        """Yield AAC packets for `timed_packets`: source packets, each with its output time in seconds or None.

        Gaps are filled with silence, and overlaps are trimmed. The encoder is flushed at the end.
        """
        for packet, time in timed_packets:
            samples = self._decode_packet(packet)
            if not samples.size:
                continue
            gap = 0 if time is None else round(time * self._sample_rate) - self._sample_count
            if self._sample_count and abs(gap) < _MAX_DRIFT_SECONDS * self._sample_rate:
                gap = 0
            for padded_count in range(0, gap, self._sample_rate):
                yield from self._encode_samples(
                    np.zeros((len(samples), min(gap - padded_count, self._sample_rate)), np.float32)
                )
            yield from self._encode_samples(samples[:, max(-gap, 0) :])
        if self._sample_count:
            yield from self._stream.encode()

    def _decode_packet(self, packet: Any) -> np.ndarray:
        """Return float32 samples of shape (channels, samples), or an empty array if `packet` is damaged."""
        import av

        chunks = []
        with suppress(av.FFmpegError, ValueError):
            for frame in packet.decode():
                input_format = frame.format.name, frame.layout.name, frame.sample_rate
                if input_format != self._input_format:
                    self._input_format, self._resampler = (
                        input_format,
                        av.AudioResampler("fltp", self._layout, self._sample_rate),
                    )
                frame.pts = None
                chunks += [resampled.to_ndarray() for resampled in self._resampler.resample(frame)]
        return np.nan_to_num(np.hstack(chunks), posinf=0, neginf=0) if chunks else np.empty((0, 0))

    def _encode_samples(self, samples: Any) -> list[Any]:
        """Encode float32 `samples` of shape (channels, samples) after the previous ones; return completed packets."""
        import av

        if not samples.size:
            return []
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", self._layout)
        frame.sample_rate, frame.time_base, frame.pts = (
            self._sample_rate,
            Fraction(1, self._sample_rate),
            self._sample_count,
        )
        self._sample_count += frame.samples
        return self._stream.encode(frame)
