"""`lcdetect detect`: run a detector on images and video."""

from pathlib import Path
from typing import Any

import click

from lcdetect.cli import shared
from lcdetect.core.formatting import format_count


@click.command("detect")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "--model", multiple=True, default=["small-face"], metavar="NAME|FILE", help=f"{shared.MODEL_HELP} Repeatable."
)
@click.option("--out", type=shared.PATH, metavar="FILE|DIR", help="Default: standard output.")
@click.option(
    "--format",
    type=click.Choice(["csv", "jsonl", "coco", "mot", "yolo", "voc", "labelme"], case_sensitive=False),
    help="Default: jsonl for .jsonl, coco for .json, else csv. The last three write a directory of editable labels.",
)
@click.option("--coco-truth", type=shared.PATH, metavar="FILE", help="COCO ground truth that supplies the result ids.")
@click.option("--coco-class", metavar="NAME", help="The model's category, if --coco-truth has several.")
@click.option("--time", is_flag=True, help="Add each frame's time in seconds, from the video's timestamps.")
@click.option("--threshold", type=shared.FRACTION, metavar="T", help="Minimum score. Default: from the model.")
@click.option("--draw", type=shared.PATH, metavar="DIR", help="Write each frame with its detections.")
@click.option("--crops", type=shared.PATH, metavar="DIR", help="Write a crop of each detection.")
@click.option("--video", type=shared.PATH, metavar="FILE", help="Write an annotated .mp4 or .avi.")
@shared.every_option
@shared.frame_range_options
@shared.region_options
@click.option("--fixed-camera", is_flag=True, help="Fit a scene model: faster, with fewer false positives.")
@click.option("--draw-scene", type=shared.PATH, metavar="FILE", help="Draw the scene model of --fixed-camera.")
@shared.pixel_aspect_option
@shared.wait_option
@shared.ca_file
@shared.job_options
@shared.detection_options
@shared.overwrite_option
def command(inputs: tuple[str, ...], out: Path | None, **options: Any) -> None:
    """Detect faces or objects in images, directories, videos, sequences (frame%04d.jpg), a camera (0) or a stream URL.

    An unreadable input is reported and skipped, the others are processed, and the exit status is 1.
    """
    shared.limit_opencv_threads(options)
    result = shared.import_without_gc("detect_files")(inputs, out, progress=True, **options)
    if out:
        from lcdetect.io.loading import NAMED_MODELS  # A top-level import would slow down --help.

        noun = "face" if set(options["model"]) <= set(NAMED_MODELS) else "object"
        shared.log_message(f"{format_count(result.rows, noun)} in {format_count(result.frames, 'frame')}")
    shared.raise_on_failures(result.failures)
