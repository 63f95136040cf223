"""`lcdetect demo`: detect and redact a face in a sample image."""

from pathlib import Path

import click

from lcdetect.cli import shared


@click.command("demo")
@click.option("--out", type=shared.PATH, default="lcdetect-demo.png", show_default=True, metavar="FILE")
@shared.overwrite_option
def command(out: Path, overwrite: bool) -> None:
    """Detect and redact a face in a sample image at decreasing resolutions, and write a contact sheet."""
    from lcdetect.io.images import write_image
    from lcdetect.io.results import format_table
    from lcdetect.jobs.demo import run_demo

    contact_sheet, count_table = run_demo()
    write_image(out, contact_sheet, overwrite)
    click.echo(format_table(count_table))
    shared.log_message(f"wrote {out}")
