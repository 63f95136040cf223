"""`lcdetect export`: convert a cascade to OpenCV XML."""

from pathlib import Path

import click

import lcdetect
from lcdetect.cli import shared


@click.command("export")
@click.argument("model")
@click.argument("file", type=shared.PATH, metavar="FILE.xml")
@click.option("--old-format", is_flag=True, help="Write the OpenCV 1 format. Haar cascades only.")
@shared.overwrite_option
def command(model: str, file: Path, old_format: bool, overwrite: bool) -> None:
    """Write a classic Haar or LBP cascade as OpenCV XML."""
    lcdetect.export(model, file, old_format, overwrite)
