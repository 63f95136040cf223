"""`lcdetect experiment`: compare local-context and object-centered cascades."""

from pathlib import Path
from typing import Any

import click

import lcdetect
from lcdetect.cli import shared


@click.command("experiment")
@click.option(
    "--positives",
    type=shared.PATH,
    multiple=True,
    help="Head-and-shoulders crops (a directory or .vec file), or labels. Default: use the two shipped Haar models.",
)
@click.option("--negatives", type=shared.PATH, multiple=True, help="Images without people. Repeatable.")
@click.option(
    "--recipe",
    type=shared.NAME_OR_PATH,
    metavar="paper|shipped|FILE",
    default="shipped",
    help="The paper's stumps, the shipped models' shallow trees (the default), or a TOML file of settings.",
)
@shared.create_evaluation_options("1,0.5,0.25")
@shared.face_size_options
@shared.threads_option
@shared.overwrite_option
def command(truth: Path, positives: tuple[Path, ...], negatives: tuple[Path, ...], **options: Any) -> None:
    """Train a head-and-shoulders cascade and a face-only baseline, and compare them at decreasing resolutions."""
    options["command"] = shared.get_command_line()
    shared.print_evaluation(
        lcdetect.experiment(truth, positives or None, negatives or None, progress=True, **options), options["out"]
    )
