"""Click options, parameter types and output helpers shared by the commands."""

import gc
import math
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import lcdetect
from lcdetect.core.credentials import is_url, redact_urls, strip_credentials


class _LocalPath(click.Path):
    """Path parameter that rejects URLs, without echoing their credentials."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str) and is_url(value):
            self.fail(f"{strip_credentials(value)} is a URL; expected a file or directory", param, ctx)
        return super().convert(value, param, ctx)


PATH = _LocalPath(path_type=Path, readable=False)
NAME_OR_PATH = _LocalPath(readable=False)  # Yields a str, since Path would turn ./name into name.
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class FiniteFloatRange(click.FloatRange):
    """Float range that also rejects NaN and infinity."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        parsed_value = super().convert(value, param, ctx)
        if not math.isfinite(parsed_value):
            self.fail(f"{value} is not a finite number", param, ctx)
        return parsed_value


def create_choice(*names: str) -> click.Choice:
    """Create a case-insensitive choice among `names`."""
    return click.Choice(names, case_sensitive=False)


MERGE_CHOICE = create_choice("nms", "soft-nms", "s3nms")
WINDOW_CHOICE = create_choice("context", "object")
POSITIVE_FLOAT = FiniteFloatRange(0, min_open=True)
FRACTION = FiniteFloatRange(0, 1)


def combine_options(*options: Decorator) -> Decorator:
    """Combine the decorators `options` into one, keeping their order in --help."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


threads_option = click.option(
    "--threads", type=click.IntRange(1, 1024), metavar="N", help="Thread count. Default: all cores."
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Also replace files that lcdetect did not write.")
class_option = click.option("--class", "classes", multiple=True, metavar="NAME", help="Label class to use. Repeatable.")
split_option = click.option(
    "--split",
    metavar="NAME",
    help="train, val, test or all, if the dataset has splits. Default: train, or val for eval.",
)
frames_option = click.option(
    "--frames", type=PATH, help="Directory or video of the labeled images, if not next to the labels."
)
density_option = click.option(
    "--density",
    type=PATH,
    help="built-in-faces (faces only), an ONNX network or a .npy map. Default: the built-in head density estimator.",
)
every_option = click.option("--every", type=click.IntRange(1), default=1, metavar="N", help="Process every Nth frame.")
frame_range_options = combine_options(
    click.option("--start", type=click.IntRange(0), default=0, metavar="N", help="Index of the first frame (0-based)."),
    click.option("--stop", type=click.IntRange(1), metavar="N", help="Stop before this frame index."),
)
MODEL_HELP = "small-face (the default), local-context, object-centered, lienhart, a model file or an OpenCV XML."
model_option = click.option("--model", default="small-face", metavar="NAME|FILE", help=MODEL_HELP)
region_options = combine_options(
    click.option("--region", metavar="X,Y,W,H", help="Detect only faces centered in this rectangle."),
    click.option("--mask", type=PATH, metavar="FILE", help="Mask image: detect faces only where it is white."),
)
pixel_aspect_option = click.option(
    "--pixel-aspect", type=POSITIVE_FLOAT, metavar="R", help="Pixel width / height. Default: from the file."
)
wait_option = click.option(
    "--wait",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Timeout for reconnecting to a stream; inf for no timeout. Default: 30.",
)
ca_file = click.option(
    "--ca-file",
    type=PATH,
    metavar="FILE",
    help="Trust this certificate for streams, instead of the system trust store.",
)
job_options = combine_options(
    click.option("--resume", is_flag=True, help="Resume an interrupted job."),
    click.option("--scheduler", metavar="ADDRESS", help="Distribute the job over this Dask cluster."),
)
face_size_options = combine_options(
    click.option(
        "--min-face",
        type=POSITIVE_FLOAT,
        metavar="PX",
        help="Minimum face size. Default: from the model; smaller values upscale the frame.",
    ),
    click.option("--max-face", type=POSITIVE_FLOAT, metavar="PX", help="Maximum face size."),
)
detection_options = combine_options(
    face_size_options,
    click.option("--window", type=WINDOW_CHOICE, help="Window type of an XML without a face offset. Default: object."),
    click.option("--crowd", is_flag=True, help="Increase recall in crowds, at the cost of speed."),
    click.option("--merge", type=MERGE_CHOICE, help="Suppression method. Default: nms, or s3nms with --crowd."),
    density_option,
    threads_option,
)


def _parse_float_list(context: click.Context, parameter: click.Parameter, text: str | None) -> list[float] | None:
    """Parse comma-separated finite floats, dropping duplicates."""
    return (
        None
        if text is None
        else list(dict.fromkeys(FiniteFloatRange().convert(token, parameter, context) for token in text.split(",")))
    )


def create_evaluation_options(default_scales: str | None) -> Decorator:
    """Create the options shared by `eval` and `experiment`, with `default_scales` as the default of --scales."""
    return combine_options(
        click.option(
            "--truth",
            type=PATH,
            required=True,
            metavar="LABELS",
            help="Label file or directory, in any supported format.",
        ),
        frames_option,
        click.option(
            "--match",
            type=create_choice("face", "overlap", "body", "point"),
            help="Matching rule: distance for faces, IoU for objects (their default), heads in body boxes, or points.",
        ),
        click.option(
            "--scales",
            default=default_scales,
            callback=_parse_float_list,
            metavar="1,0.5,0.25",
            help="Scale factors applied to the frames before detection.",
        ),
        click.option(
            "--sizes",
            type=create_choice("labels", "all"),
            help="Scan only the labels' size range (the default with --scales), or all sizes that the model supports.",
        ),
        click.option(
            "--at",
            default="1,5,7",
            callback=_parse_float_list,
            metavar="1,5,7",
            help="False positives per frame at which to report recall.",
        ),
        click.option("--out", type=PATH, metavar="DIR", help="Write CSV, plots and report.html here."),
        click.option("--log-axis", is_flag=True, help="Plot false positives on a logarithmic axis."),
        click.option(
            "--unlisted",
            type=click.Choice(["empty", "skip"]),
            help="How to treat images and frames that have no labels. Default: skip; for YOLO, empty.",
        ),
        class_option,
        split_option,
        every_option,
        frame_range_options,
    )


def get_command_line() -> str:
    """Return the current command line, shell-quoted and with URL credentials redacted."""
    return redact_urls(shlex.join(["lcdetect", *click.get_current_context().meta["arguments"]]))


def print_evaluation(evaluation: Any, output_directory: Path | None) -> None:
    """Print the table of `evaluation` to stdout, and its notes and the report path in `output_directory` to stderr."""
    for line in (*evaluation.notes, evaluation.summary):
        log_message(line)
    click.echo(evaluation)
    if output_directory:
        log_message(f"wrote {output_directory / 'report.html'}")


def log_message(message: str) -> None:
    """Print `message` to stderr."""
    click.echo(message, err=True)


def limit_opencv_threads(options: dict[str, Any]) -> None:
    """Default OpenCV to one thread, unless `options["density"]` is set and may name a network that needs more.

    OpenCV's threads spin between a job's many small calls, so they cost more than they save.
    """
    if not options.get("density"):
        os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")


def import_without_gc(name: str) -> Any:
    """Import and return `lcdetect.<name>`, excluding the import's many long-lived objects from garbage collection."""
    gc.disable()
    try:
        return getattr(lcdetect, name)
    finally:
        gc.freeze()
        gc.enable()


def raise_on_failures(failures: list[str]) -> None:
    """Raise `click.ClickException` (exit status 1) if `failures` contains any error message."""
    if failures:
        raise click.ClickException(f"{len(failures)} inputs were fully or partly skipped; first error: {failures[0]}")


class OpenCVStyleCommand(click.Command):
    """Command with OpenCV's single-dash options, which reports unknown options by their full name.

    Click would parse the misspelled -wdith as -w with the value "dith", and report an invalid value.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known_flags = [flag for parameter in self.get_params(ctx) for flag in parameter.opts]
        for token in args:
            if token.startswith("-") and token[1:2].isalpha() and token not in known_flags:
                raise click.NoSuchOption(token, possibilities=known_flags, ctx=ctx)
        return super().parse_args(ctx, args)
