"""`lcdetect density`: estimate a crowd density map."""

from pathlib import Path

import click

from lcdetect.cli import shared


@click.command("density")
@click.argument("image", type=shared.PATH)
@shared.density_option
@click.option("--draw", type=shared.PATH, metavar="FILE", help="Draw the density map over the image.")
@click.option("--out", type=shared.PATH, metavar="FILE.npy", help="Save the density map.")
@shared.threads_option
@shared.overwrite_option
def command(
    image: Path, density: Path | None, draw: Path | None, out: Path | None, threads: int | None, overwrite: bool
) -> None:
    """Print the estimated head count of an image: the sum of its density map."""
    from lcdetect.core.outputs import reject_overwriting_inputs
    from lcdetect.detection.crowd.density import density_source, draw_density, write_density_map
    from lcdetect.io.images import create_image_output, read_image, write_image

    reject_overwriting_inputs([draw, out], filter(None, (image, density)))
    if draw:
        create_image_output(draw, overwrite).validate_path()
    pixels = read_image(image, color=True)
    density_map = density_source(density, threads)(pixels)
    if out:
        write_density_map(out, density_map, overwrite)
    if draw:
        write_image(draw, draw_density(pixels, density_map), overwrite)
    click.echo(f"{density_map.sum():.1f}")
