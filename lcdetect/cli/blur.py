"""`lcdetect blur`: redact heads in images and video."""

from pathlib import Path
from typing import Any

import click

from lcdetect.cli import shared


@click.command("blur")
@click.argument("source", metavar="INPUT")
@click.option("--out", type=shared.PATH, required=True, metavar="FILE|DIR", help="Path of the redacted copy.")
@click.option("--covers", type=shared.PATH, metavar="FILE", help="Redact the boxes in this CSV instead of detecting.")
@click.option("--keep", multiple=True, metavar="ID", help="Do not redact this id. Repeatable.")
@click.option("--region", multiple=True, metavar="X,Y,W,H", help="Always redact this rectangle. Repeatable.")
@click.option(
    "--review",
    type=shared.PATH,
    metavar="FILE",
    help="Review page with every id and flagged detection. Default: OUT.review.html.",
)
@click.option(
    "--model", multiple=True, default=["small-face"], metavar="NAME|FILE", help=f"{shared.MODEL_HELP} Repeatable."
)
@click.option(
    "--threshold", type=shared.FRACTION, metavar="T", help="Minimum score; lower values redact more. Default: 0.05."
)
@shared.pixel_aspect_option
@shared.job_options
@shared.detection_options
@shared.overwrite_option
def command(source: str, out: Path, **options: Any) -> None:
    """Copy a video, image or directory with every detected head redacted. A detector can miss heads.

    The redaction boxes are written to OUT.covers.csv. To correct the copy, edit that file and pass it as --covers.
    """
    shared.limit_opencv_threads(options)
    result = shared.import_without_gc("blur")(source, out, progress=True, **options)
    shared.log_message(f"wrote {out}. A detector can miss a head: check the copy before you release it")
    shared.log_message(f"{result.tally}; start the review at {result.review}")
    shared.raise_on_failures(result.failures)
