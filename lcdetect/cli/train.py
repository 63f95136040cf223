"""`lcdetect train`: train a cascade, or adapt one to a camera."""

from pathlib import Path
from typing import Any

import click

import lcdetect
from lcdetect.cli import shared


@click.command("train")
@click.option(
    "--positives",
    type=shared.PATH,
    multiple=True,
    help="Directory of crops, labels in any supported format, or a .vec file. Repeatable.",
)
@click.option(
    "--negatives",
    type=shared.PATH,
    multiple=True,
    help="Directory, list file or video without the object. Repeatable. Labeled images are also mined.",
)
@click.option("--out", type=shared.PATH, metavar="FILE", help="Model file to write.")
@click.option(
    "--window",
    type=shared.WINDOW_CHOICE,
    help="Head and shoulders around each label (the default), or the label alone.",
)
@click.option("--size", metavar="WxH", help="Window size in pixels. Default: from the labels.")
@click.option(
    "--turn",
    type=shared.create_choice("none", "quarter", "any"),
    help="Also train on objects rotated by multiples of 90 degrees, or by any angle. Default: from the labels.",
)
@click.option("--stages", type=int, metavar="N", help="Number of stages.")
@click.option(
    "--features",
    type=shared.create_choice("haar", "lbp", "channels", "cells"),
    help="channels (the default) is the most accurate; haar and lbp export to OpenCV.",
)
@click.option(
    "--second-look/--no-second-look",
    default=None,
    help="Train refiners that rescore the cascade's proposals. Default: on with --features channels.",
)
@click.option(
    "--boosting",
    type=shared.create_choice("gentle", "discrete", "real", "logit"),
    help="Boosting variant; implies --features haar.",
)
@click.option(
    "--pool",
    type=shared.create_choice("extended", "basic", "core", "all"),
    help="Haar prototype set; implies --features haar.",
)
@click.option("--depth", type=int, metavar="N", help="Depth of each tree.")
@click.option("--seed", type=int, metavar="N", help="Random seed.")
@click.option(
    "--recipe",
    type=shared.NAME_OR_PATH,
    metavar="paper|shipped|FILE",
    help="The paper's Haar settings, the shipped Haar models' settings, or a TOML file. Options override it.",
)
@click.option(
    "--sheet", type=shared.PATH, metavar="FILE", help="Draw a contact sheet of the positives before training."
)
@click.option("--check", is_flag=True, help="Validate the data, write --sheet if set, and exit.")
@click.option("--from", "base", metavar="MODEL", help="Adapt this model to the camera that recorded the input video.")
@shared.frames_option
@shared.class_option
@click.option("--one-class", is_flag=True, default=None, help="Merge the selected classes into one.")
@shared.split_option
@shared.frame_range_options
@shared.threads_option
@shared.overwrite_option
def command(
    positives: tuple[Path, ...], negatives: tuple[Path, ...], base: str | None, check: bool, **options: Any
) -> None:
    """Train a cascade. If interrupted, the same command resumes from OUT.checkpoint and produces the same model."""
    frame_range = (options.pop("start"), options.pop("stop"))
    provided_options = {name: value for name, value in options.items() if value is not None} | {
        "frame_range": frame_range
    }
    if not (check or options["out"]):
        raise click.UsageError("Missing option '--out'.")
    if base:
        if check:
            raise click.UsageError("--from cannot be combined with --check")
        lcdetect.adapt(base, positives or None, negatives or None, **provided_options)
    elif not positives:
        raise click.UsageError("Missing option '--positives'.")
    elif check:
        data_report = lcdetect.check_data(positives, negatives, **provided_options)
        return shared.log_message(data_report if "\nwarning: " in data_report else f"{data_report}\nno problems")
    else:
        try:
            lcdetect.train(positives, negatives, **provided_options)
        except KeyboardInterrupt:
            raise click.ClickException(
                "interrupted; rerun the command to resume from the last completed stage"
            ) from None
    shared.log_message(f"wrote {options['out']}")
