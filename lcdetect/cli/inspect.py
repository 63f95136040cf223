"""`lcdetect inspect`: summarize a model."""

from pathlib import Path

import click

from lcdetect.cli import shared


@click.command("inspect")
@click.argument("model")
@click.option(
    "--draw",
    type=shared.PATH,
    metavar="FILE",
    help="Draw the first stage's features over the mean positive sample, as an image, a PDF or an SVG.",
)
@shared.overwrite_option
def command(model: str, draw: Path | None, overwrite: bool) -> None:
    """Print the settings and stages of a shipped model, a model file or an OpenCV XML."""
    from lcdetect.core.outputs import reject_overwriting_inputs
    from lcdetect.io.loading import load_model, resolve_model_path
    from lcdetect.io.results import format_table
    from lcdetect.training.inspection import format_model_summary, format_stage_table

    reject_overwriting_inputs([draw], [resolve_model_path(model)])
    loaded_model = load_model(model)
    click.echo("\n".join([*format_model_summary(loaded_model), "", format_table(format_stage_table(loaded_model))]))
    if draw:
        from lcdetect.training.feature_figure import save_feature_figure  # Matplotlib is slow to import.

        save_feature_figure(loaded_model, draw, overwrite)
