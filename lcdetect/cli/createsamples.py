"""`lcdetect createsamples`: a replacement for opencv_createsamples."""

import math
from typing import Any

import click

from lcdetect.cli import shared

_GRAY_LEVEL = click.IntRange(0, 255)
_WINDOW_SIZE = click.IntRange(1, 1024)
_ANGLE_RADIANS = shared.FiniteFloatRange(0, math.pi)


@click.command("createsamples", cls=shared.OpenCVStyleCommand)
@click.option(
    "-info",
    type=shared.PATH,
    help="Labels to crop (info.dat or any supported format); with -img, the label file to write.",
)
@click.option("-img", type=shared.PATH, help="Single image of the object to warp.")
@click.option("-vec", type=shared.PATH)
@click.option("-bg", type=shared.PATH, help="List file or directory of background images.")
@click.option("-num", type=click.IntRange(1, 1_000_000), default=1000)
@click.option("-w", type=_WINDOW_SIZE, help="Default: 24.")
@click.option("-h", type=_WINDOW_SIZE, help="Default: 24.")
@click.option("-bgcolor", type=_GRAY_LEVEL, default=0)
@click.option("-bgthresh", type=_GRAY_LEVEL, default=80)
@click.option("-inv", is_flag=True)
@click.option("-randinv", is_flag=True)
@click.option("-maxidev", type=_GRAY_LEVEL, default=40)
@click.option("-maxxangle", type=_ANGLE_RADIANS, default=1.1)
@click.option("-maxyangle", type=_ANGLE_RADIANS, default=1.1)
@click.option("-maxzangle", type=_ANGLE_RADIANS, default=0.5)
@click.option("-maxscale", type=float, default=-1.0)
@click.option("-rngseed", type=click.IntRange(0), default=12345)
@click.option(
    "-show",
    type=shared.FiniteFloatRange(0.1, 32),
    is_flag=False,
    flag_value=4.0,
    metavar="[ZOOM]",
    help="Also write the contact sheet.",
)
@shared.overwrite_option
def command(**flags: Any) -> None:
    """Create training samples, with the options of opencv_createsamples.

    \b
    -info -vec       crop labeled images
    -img -vec [-bg]  warp one image
    -img -bg -info   paste it into backgrounds, to create test images
    -vec             draw a contact sheet, as FILE.vec.png
    """
    from lcdetect.compat.createsamples import CreateSamplesFlags, create_samples

    for line in create_samples(CreateSamplesFlags(**flags)):
        shared.log_message(line)
