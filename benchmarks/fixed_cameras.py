"""Benchmark fixed cameras: people counts, tracking, recall, and CPU time against Intel's detector and video decoding.

The arguments select tables; the default is all of them: rooms, tracks, scene, own-loop, time, empty.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pandas as pd
from common import build_lcdetect_command, get_data_path, get_machine_description, measure_cpu_seconds, networks

import lcdetect
from lcdetect.io.labels.images import iter_with_pixels
from lcdetect.io.video.reading import VideoReader

CAMERAS = {  # video path and frame size
    "PETS 2009": (get_data_path("data/pets2009/vtest.avi"), (768, 576)),
    "station": (get_data_path("data/station/station.mp4"), (960, 540)),
    "street": (get_data_path("data/street/frames"), (320, 240)),
}
FRAME_RATES = {"PETS 2009": 10, "station": 25, "street": 25}  # as the files declare them
FIRST_TEST_FRAME = 400  # of PETS 2009
# These counts are model-labeled.
PERSON_COUNT_BY_ROOM = {"visitors": 6, "hall": 2, "shop-window": 2, "bottles": 0, "cars": 0, "highway": 0}
EMPTY_FRAME_COUNT = 8000
# Arguments: the video, and any second argument to skip color conversion.
DECODING_SCRIPT = """
import sys, cv2
cv2.setNumThreads(1)
capture = cv2.VideoCapture(sys.argv[1], cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
while capture.grab() if sys.argv[2:] else capture.read()[0]:
    pass
"""
# Arguments: the directory of networks.py, and the video.
INTEL_SCRIPT = """
import sys, cv2
sys.path.append(sys.argv[1])
import networks
cv2.setNumThreads(1)
capture = cv2.VideoCapture(sys.argv[2])
while (frame := capture.read()[1]) is not None:
    networks.detect_intel_bodies(frame, 512)
"""


def read_body_labels(video_path: Path) -> list[lcdetect.LabelledImage]:
    """Read the body boxes and person ids from the people.csv next to `video_path`, one item per frame."""
    return lcdetect.read_labels(video_path.with_name("people.csv"), video_path)


def benchmark_scene(work_directory: Path) -> None:
    """Print the recall on each camera without and with --fixed-camera. CSV files are written to `work_directory`."""
    print("| recall at 1 / 5 | plain scan | --fixed-camera | by default: recall, false alarms |\n|---|---|---|---|")
    for name, (video_path, _) in CAMERAS.items():
        csv_paths = [work_directory / "plain.csv", work_directory / "fixed.csv"]
        for csv_path, is_fixed in zip(csv_paths, (False, True), strict=True):
            lcdetect.detect_files(video_path, csv_path, threshold=0, stop=10**6, fixed_camera=is_fixed)
        for start in (0, FIRST_TEST_FRAME) if name == "PETS 2009" else (0,):
            evaluation = lcdetect.evaluate(
                read_body_labels(video_path), predictions=csv_paths, match="body", start=start
            )
            recalls = " | ".join(f"{row['recall@1']:.1f} / {row['recall@5']:.1f}" for row in evaluation.table)
            false_positive_rate, recall = evaluation.curves["fixed.csv", 1].at_threshold(0.2)
            print(f"| {name}, from {start} | {recalls} | {100 * recall:.1f}, {false_positive_rate:.2f} |")


def count_labeled_crossings(labels: list[lcdetect.LabelledImage], line_x: float) -> list[int]:
    """Return the number of [rightward, leftward] crossings of the vertical line at `line_x` by labeled box centers."""
    was_left: dict[float, bool] = {}
    counts = [0, 0]
    for image in labels:
        for person_id, (x, _, w, _) in zip(image.attributes["id"], image.boxes, strict=True):
            is_left = bool(x + w / 2 < line_x)
            counts[is_left] += was_left.get(person_id, is_left) != is_left
            was_left[person_id] = is_left
    return counts


def benchmark_offline_tracking(work_directory: Path) -> None:
    """Print the tracking metrics of `track`, and its crossings of the vertical center line."""
    print("\n| | IDF1 | switches | tracks | people | right and left | labelled |\n|---|---|---|---|---|---|---|")
    for name, (video_path, (width, height)) in CAMERAS.items():
        tracks = lcdetect.track(video_path, work_directory / "tracks.csv", line=(width / 2, 0, width / 2, height))
        labels = read_body_labels(video_path)
        (row,) = lcdetect.evaluate(labels, predictions=work_directory / "tracks.csv", match="body").table
        crossings = " | ".join(
            "{} and {}".format(*counts)
            for counts in (tracks.crossings.values(), count_labeled_crossings(labels, width / 2))
        )
        print(f"| {name} | {row['IDF1']:.3f} | {row['switches']} | {row['tracks']} | {row['people']} | {crossings} |")


def benchmark_online_tracking() -> None:
    """Print the tracking metrics and CPU time of a per-frame loop over Detector, Scene, Tracker and Line."""
    print("\n| at once | IDF1 | tracks | right and left | ms in Tracker.update |\n|---|---|---|---|---|")
    for name, (video_path, (width, height)) in CAMERAS.items():
        detector, scene, tracker = lcdetect.Detector(), lcdetect.Scene(), lcdetect.Tracker()
        line = lcdetect.Line(width / 2, 0, width / 2, height)
        labels = read_body_labels(video_path)
        frame_rate = FRAME_RATES[name]
        tables = []
        seconds = 0.0
        for frame_index, (image, pixels) in enumerate(iter_with_pixels(labels, color=True)):
            detections = detector.detect(pixels, scene=scene)
            start_time = time.process_time()
            people = tracker.update(detections, pixels, frame_index / frame_rate)
            seconds += time.process_time() - start_time
            line.update(people, frame_index / frame_rate)
            tables.append(pd.DataFrame(people.to_dict() | {"image": str(image.path), "frame": frame_index}))
        (row,) = lcdetect.evaluate(labels, predictions=pd.concat(filter(len, tables)), match="body").table
        crossings = f"{line.forward} and {line.backward}"
        print(f"| {name} | {row['IDF1']:.3f} | {row['tracks']} | {crossings} | {1000 * seconds / len(labels):.1f} |")


def benchmark_room_counts() -> None:
    """Print the number of people that `track` counts in each room, and the expected number."""
    print("\n| room | counted | people |\n|---|---|---|")
    for name, expected_count in PERSON_COUNT_BY_ROOM.items():
        print(f"| {name} | {lcdetect.track(get_data_path(f'data/rooms/{name}.mp4')).count} | {expected_count} |")


def benchmark_cpu_time() -> None:
    """Print the CPU time of Intel's detector, `detect --fixed-camera` and `track` on PETS 2009."""
    video_path, _ = CAMERAS["PETS 2009"]
    intel_command = [sys.executable, "-c", INTEL_SCRIPT, str(Path(networks.__file__).parent), str(video_path)]
    lcdetect_commands = [
        build_lcdetect_command(*arguments, video_path, "--threads", 1)
        for arguments in (("detect", "--fixed-camera"), ("track",))
    ]
    intel_seconds, detect_seconds, track_seconds = np.min(
        [[measure_cpu_seconds(command) for command in (intel_command, *lcdetect_commands)] for _ in range(3)], axis=0
    )
    print(f"\n{get_machine_description()}")
    print("| Intel's, CPU seconds | --fixed-camera | ratio | track | ratio |\n|---|---|---|---|---|")
    print(
        f"| {intel_seconds:.1f} | {detect_seconds:.1f} | {intel_seconds / detect_seconds:.1f} | "
        f"{track_seconds:.1f} | {intel_seconds / track_seconds:.1f} |"
    )


def write_empty_room(path: Path) -> None:
    """Write an H.264 video that loops, forward and backward, the 40 empty frames at the start of visitors.mp4."""
    with closing(VideoReader(get_data_path("data/rooms/visitors.mp4"))) as video:
        images = [image for _, image in video.iter_frames(0, 40)]
    frames = [av.VideoFrame.from_ndarray(image, "bgr24") for image in images + images[::-1]]
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", 25, {"preset": "veryfast", "crf": "20", "g": "80"}, width=768, height=432
        )
        assert isinstance(stream, av.VideoStream)
        packets = [packet for frame in (*frames, None) for packet in stream.encode(frame)]
        timestamps = [(packet.pts or 0, packet.dts or 0) for packet in packets]
        for repeat in range(EMPTY_FRAME_COUNT // len(packets)):
            for packet, (pts, dts) in zip(packets, timestamps, strict=True):
                packet.pts, packet.dts = pts + repeat * len(packets), dts + repeat * len(packets)
                packet.time_base = Fraction(1, 25)
                container.mux(packet)


def benchmark_empty_scene(work_directory: Path) -> None:
    """Print the CPU time of `track` on an empty room, against decoding with and without color conversion."""
    write_empty_room(video_path := work_directory / "empty.mp4")
    read_command = [sys.executable, "-c", DECODING_SCRIPT, str(video_path)]
    track_command = build_lcdetect_command("track", video_path, "--threads", 1)
    commands = (read_command, [*read_command, "grab"], track_command)
    rounds = [[measure_cpu_seconds(command) for command in commands] for _ in range(2)]
    read_seconds, grab_seconds, track_seconds = np.min(rounds, axis=0)
    print("\n| an empty room: track, CPU seconds | decoding | ratio | without colours | ratio |\n|---|---|---|---|---|")
    print(
        f"| {track_seconds:.1f} | {read_seconds:.1f} | {track_seconds / read_seconds:.1f} | "
        f"{grab_seconds:.1f} | {track_seconds / grab_seconds:.1f} |"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        benchmarks: dict[str, Callable[[], None]] = {
            "rooms": benchmark_room_counts,
            "tracks": lambda: benchmark_offline_tracking(work_directory),
            "scene": lambda: benchmark_scene(work_directory),
            "own-loop": benchmark_online_tracking,
            "time": benchmark_cpu_time,
            "empty": lambda: benchmark_empty_scene(work_directory),
        }
        for name in sys.argv[1:] or benchmarks:
            benchmarks[name]()
