"""`lcdetect eval`: evaluate detections against ground truth."""

from pathlib import Path
from typing import Any

import click

import lcdetect
from lcdetect.cli import shared


@click.command("eval")
@click.option("--model", "models", multiple=True, metavar="NAME|FILE", help="Model to evaluate. Repeatable.")
@click.option(
    "--predictions", multiple=True, metavar="PATH", help="Results in CSV, WIDER, COCO or MOT format. Repeatable."
)
@click.option(
    "--name", "names", multiple=True, metavar="TEXT", help="Display name of each model, then of each predictions file."
)
@click.option("--counts", is_flag=True, help="Evaluate density-based counts instead of detections.")
@shared.create_evaluation_options(None)
@click.option(
    "--subsets", type=shared.PATH, metavar="DIR", help="Directory of WIDER's easy, medium and hard .mat files."
)
@shared.detection_options
@shared.overwrite_option
def command(truth: Path, models: tuple[str, ...], predictions: tuple[str, ...], counts: bool, **options: Any) -> None:
    """Evaluate models or prediction files: recall versus false positives per frame, and average precision."""
    if not counts:
        evaluation = lcdetect.evaluate(
            truth, models, predictions, command=shared.get_command_line(), progress=True, **options
        )
        return shared.print_evaluation(evaluation, options["out"])
    if models or predictions or options["out"]:
        raise click.UsageError("--counts cannot be combined with --model, --predictions or --out")
    count_option_names = ("frames", "classes", "split", "start", "stop", "every", "density", "threads")
    click.echo(lcdetect.evaluate_counts(truth, progress=True, **{name: options[name] for name in count_option_names}))
