"""`lcdetect compile`: precompile the Numba kernels."""

import click

from lcdetect.cli import shared


@click.command("compile")
def command() -> None:
    """Precompile all kernels into the cache, for example when building a container image.

    The cache is the first writable one of NUMBA_CACHE_DIR, the package's directory and the user's cache directory.
    Later commands compile nothing, so it may then be read-only. It is valid only for this CPU model.
    """
    from lcdetect.precompile import fill_kernel_cache

    shared.limit_opencv_threads({})
    fill_kernel_cache()
    shared.log_message("the kernel cache is complete")
