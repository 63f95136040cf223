"""Wrappers of the ffmpeg and ffprobe commands, which create test videos and inspect outputs independently."""

import json
import re
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest

MIN_FFMPEG_VERSION = 8  # as in PyAV's wheels


@cache
def _get_ffmpeg_version():
    """Return ffmpeg's major version: 0 if a command is missing, MIN_FFMPEG_VERSION if the build reports none."""
    if not (shutil.which("ffmpeg") and shutil.which("ffprobe")):
        return 0
    match = re.search(r"version n?(\d+)\.", subprocess.check_output(["ffmpeg", "-version"], text=True))
    return int(match[1]) if match else MIN_FFMPEG_VERSION


needs_ffmpeg = pytest.mark.skipif(
    _get_ffmpeg_version() < MIN_FFMPEG_VERSION, reason=f"requires ffmpeg {MIN_FFMPEG_VERSION} or later"
)


def run_ffmpeg(*arguments):
    """Run ffmpeg and return its stdout as bytes. String `arguments` are split at whitespace; paths are not."""
    tokens = [
        token
        for argument in arguments
        for token in (argument.split() if isinstance(argument, str) else [str(argument)])
    ]
    result = subprocess.run(["ffmpeg", "-v", "error", "-nostdin", "-y", *tokens], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def probe_streams(path):
    """Return ffprobe's dictionary for each stream of `path`."""
    return json.loads(subprocess.check_output(["ffprobe", "-v", "0", "-show_streams", "-of", "json", path]))["streams"]


def read_frame_times(path):
    """Return the timestamp of each video frame of `path`, in seconds from the start of the file."""
    options = "-map 0:v -map 0:a? -fps_mode passthrough -enc_time_base:v 1/90000 -f framecrc -"
    lines = run_ffmpeg("-i", path, options).decode().splitlines()
    return np.array([int(line.split(",")[2]) / 90_000 for line in lines if line.startswith("0,")])


def read_first_frame(path):
    """Return the first frame of `path` in display orientation, as (height, width, 3) uint8 BGR."""
    _, size, _, pixels = run_ffmpeg("-i", path, "-frames:v 1 -pix_fmt rgb24 -c:v ppm -f rawvideo -").split(b"\n", 3)
    return np.frombuffer(pixels, np.uint8).reshape(*map(int, size.split()[::-1]), 3)[..., ::-1]


def find_beep_times(path, audio_stream_index=0):
    """Return the onset of each beep in an audio stream of `path`, in seconds from the start of the file."""
    sync_filter = "-af aresample=8000:async=1:first_pts=0:min_hard_comp=0.02"
    pcm = run_ffmpeg("-i", path, f"-map 0:v -f null - -map 0:a:{audio_stream_index} {sync_filter} -ac 1 -f s16le -")
    beep_sample_times = np.flatnonzero(np.abs(np.frombuffer(pcm, np.int16)) > 3000) / 8000
    return beep_sample_times[np.diff(beep_sample_times, prepend=-1) > 0.2]
