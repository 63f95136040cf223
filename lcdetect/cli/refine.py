"""`lcdetect refine`: apply crowd rescoring and suppression to another detector's boxes."""

from pathlib import Path
from typing import Any

import click

import lcdetect
from lcdetect.cli import shared


@click.command("refine")
@click.argument("predictions", type=shared.PATH)
@click.option(
    "--frames", type=shared.PATH, help="Image directory or video, if the paths in the predictions do not resolve."
)
@click.option(
    "--out", type=shared.PATH, help="Output file, or directory if PREDICTIONS is one. Default: standard output."
)
@click.option("--merge", type=shared.MERGE_CHOICE, default="s3nms", show_default=True, help="Suppression method.")
@click.option(
    "--density",
    type=shared.PATH,
    help="built-in-faces, an ONNX network, a .npy map, or a directory with a map named after each image.",
)
@click.option("--prior/--no-prior", default=True, help="Apply the co-occurrence prior, which needs the images.")
@click.option("--threshold", type=shared.FRACTION, default=0.0, metavar="T", help="Minimum score. Default: 0.")
@shared.overwrite_option
def command(predictions: Path, out: Path | None, density: Path | None, prior: bool, **options: Any) -> None:
    """Apply the co-occurrence prior and S3NMS to any detector's raw boxes, in CSV or WIDER's format.

    The output has the same format as the input.
    """
    from lcdetect.io.results import encode_text

    if density and not prior:
        raise click.UsageError("--density cannot be combined with --no-prior")
    click.echo(encode_text(lcdetect.crowd.refine_file(predictions, out, density=density or prior, **options)), nl=False)
