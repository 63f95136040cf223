"""`lcdetect track`: track and count people."""

from pathlib import Path
from typing import Any

import click

from lcdetect.cli import shared
from lcdetect.core.formatting import format_count
from lcdetect.core.options import DEFAULT_SCAN_RATE_FPS


@click.command("track")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@shared.model_option
@click.option("--out", type=shared.PATH, metavar="FILE", help="Default: standard output.")
@click.option("--format", type=shared.create_choice("csv", "jsonl", "mot"), help="Default: jsonl for .jsonl, else csv.")
@click.option(
    "--line", multiple=True, metavar="[NAME=]X1,Y1,X2,Y2", help="Count heads that cross this line. Repeatable."
)
@click.option(
    "--zone",
    multiple=True,
    metavar="[NAME=]X1,Y1,X2,Y2,X3,Y3...",
    help="Count visits and dwell time in this polygon. Repeatable.",
)
@click.option("--one-camera", is_flag=True, help="Treat the video files as one recording, in order.")
@click.option(
    "--began",
    metavar="TIME",
    help="Time of frame 0, such as 2026-03-01T08:30. Default: from the file's metadata; for a stream, now.",
)
@click.option("--events", type=shared.PATH, metavar="FILE", help="Write a row for each crossing, entry and exit.")
@click.option(
    "--report", type=shared.PATH, metavar="DIR", help="Write HTML and CSV: counts by interval, and a heat map."
)
@click.option("--people", type=shared.PATH, metavar="FILE", help="Write one row per person: times and crossings.")
@click.option("--best", type=shared.PATH, metavar="DIR", help="Write each person's best crop.")
@click.option(
    "--video", type=shared.PATH, metavar="FILE", help="Write an .mp4 or .avi with ids, trajectories and counts."
)
@click.option(
    "--rate",
    type=shared.POSITIVE_FLOAT,
    metavar="FPS",
    help="Frame rate. Default: from the video; for a directory, estimated from motion.",
)
@click.option(
    "--scan-rate",
    type=shared.POSITIVE_FLOAT,
    default=DEFAULT_SCAN_RATE_FPS,
    metavar="FPS",
    help="Maximum frames per second to scan in a recording; the others are interpolated. "
    f"Default: {DEFAULT_SCAN_RATE_FPS:g}.",
)
@click.option("--threshold", type=shared.FRACTION, metavar="T", help="Minimum score of a tracked box. Default: 0.04.")
@shared.every_option
@shared.frame_range_options
@shared.region_options
@click.option("--fixed-camera/--moving-camera", default=True, help="Default: fixed, until camera motion is detected.")
@shared.pixel_aspect_option
@shared.wait_option
@shared.ca_file
@shared.job_options
@shared.detection_options
@shared.overwrite_option
def command(inputs: tuple[str, ...], out: Path | None, **options: Any) -> None:
    """Track and count people in a video, a directory of frames or a stream. No face recognition is used."""
    shared.limit_opencv_threads(options)
    tracks = shared.import_without_gc("track")(inputs, out or "-", progress=True, **options)
    person_summary = f"{tracks.count} {'person' if tracks.count == 1 else 'people'}"
    region_summaries = [
        f"{'crossings' if name == 'line' else name}: "
        + " and ".join(f"{count} {direction}" for direction, count in counts_by_direction.items())
        for name, counts_by_direction in tracks.lines.items()
    ]
    for name, visits in tracks.zones.items():
        dwell = "" if visits.mean_dwell is None else f", {visits.mean_dwell:.1f} s on average"
        region_summaries.append(
            f"{name}: {format_count(visits.count, 'visit')}{dwell}, at most {visits.most_occupancy} at once"
        )
    shared.log_message("; ".join([person_summary, *region_summaries]))
    shared.raise_on_failures(tracks.failures)
