"""The `lcdetect` command: dispatches to a subcommand, and converts errors to a message and an exit status."""

import atexit
import gc
import glob
import logging
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from lcdetect import __version__
from lcdetect.cli.shared import OpenCVStyleCommand
from lcdetect.core.credentials import is_url, redact_urls, strip_credentials
from lcdetect.core.errors import DataError, UsageError

# Summaries for --help. Each command is `command` in the module of the same name, which is imported on demand.
COMMANDS = {
    "detect": "Detect faces in images, directories, videos and cameras.",
    "track": "Track and count people in video.",
    "blur": "Copy images or video with heads redacted.",
    "train": "Train a cascade, or adapt one to a camera.",
    "eval": "Evaluate models or prediction files against labels.",
    "experiment": "Run the local-context paper's comparison.",
    "inspect": "Print a model's stages and draw its first features.",
    "export": "Write a classic cascade as OpenCV XML.",
    "refine": "Apply crowd rescoring to another detector's boxes.",
    "density": "Estimate an image's crowd density and head count.",
    "traincascade": "Train with the options of opencv_traincascade.",
    "createsamples": "Create samples with the options of opencv_createsamples.",
    "demo": "Detect and redact a face in a sample image.",
    "compile": "Precompile all kernels into the cache.",
}
_GC_THRESHOLD_ALLOCATIONS = 20_000


def _reject_repeated_options(command: click.Command, arguments: list[str], ctx: click.Context) -> None:
    """Raise `UsageError` if a single-valued path or string option is repeated: Click would keep only the last value."""
    lenient_context = click.Context(command, ctx, resilient_parsing=True)
    _, _, parsed_options = command.make_parser(lenient_context).parse_args(list(arguments))
    for option, count in Counter(parsed_options).items():
        is_path_or_string = isinstance(option.type, click.Path) or option.type is click.STRING
        if count > 1 and is_path_or_string and not option.multiple:
            raise UsageError(f"{option.opts[0]} is given {count} times, but takes only one value")


def _expand_windows_argument(argument: str) -> list[str]:
    """Expand `*` and `~` in `argument`, which Windows shells leave to the program.

    Click's expansion would also substitute `$A` and `%A%`, even inside a password.
    """
    if is_url(argument):
        return [argument]
    path = os.path.expanduser(argument) if argument[:2] in ("~", "~/", "~\\") else argument
    return sorted(glob.glob(path.replace("[", "[[]"), recursive=True)) or [path]


@contextmanager
def _interrupt_on_termination_signals() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise `KeyboardInterrupt`, unless they are ignored, as under `nohup`."""
    termination_signals = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        signum: signal.signal(signum, signal.default_int_handler)
        for signum in termination_signals
        if is_main_thread and signal.getsignal(signum) is not signal.SIG_IGN
    }
    try:
        yield
    finally:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)


class _LazyCommandGroup(click.Group):
    """Command group that imports subcommands lazily and reports errors without tracebacks or credentials."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"lcdetect.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, Any, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not isinstance(command, OpenCVStyleCommand):  # OpenCV's tools use the last value.
            _reject_repeated_options(command, arguments, ctx)
        return name, command, arguments

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def main(self, args: Sequence[str] | None = None, *extra_args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        self._arguments = list(sys.argv[1:] if args is None else args)
        if args is None and sys.platform == "win32":
            self._arguments = [name for argument in self._arguments for name in _expand_windows_argument(argument)]
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle OpenBLAS threads spin; the matrices are small.
        with _interrupt_on_termination_signals():
            return super().main(self._arguments, *extra_args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        ctx.meta["arguments"] = self._arguments
        try:
            return self._invoke_and_convert_errors(ctx)
        except click.ClickException as error:  # Click echoes arguments, and a password may contain spaces.
            for argument in filter(is_url, self._arguments):
                for url_variant in (argument, str(Path(argument))):
                    error.message = error.message.replace(url_variant, strip_credentials(argument))  # type: ignore[misc]
            error.message = redact_urls(error.message)  # type: ignore[misc]
            raise

    def _invoke_and_convert_errors(self, ctx: click.Context) -> Any:
        """Run the subcommand, converting expected errors to Click exceptions."""
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(str(error)) from error
        except DataError as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException("out of memory") from error
        except BrokenPipeError:  # The consumer, such as `head`, closed the pipe.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(1) from None
        except OSError as error:
            path_prefix = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{path_prefix}{error.strerror or error}") from error


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["--help"]})
@click.version_option(__version__, prog_name="lcdetect")
def main() -> None:
    """Train and run boosted cascade detectors; detect small faces by their head and shoulders."""


def run() -> None:
    """Run the command line; this is the console script's entry point.

    Garbage collection is made less frequent: traversing Numba's long-lived objects costs a third of the startup time.
    """
    gc.set_threshold(_GC_THRESHOLD_ALLOCATIONS)
    atexit.register(gc.freeze)
    compilation_log = logging.getLogger("lcdetect.core.kernels")
    compilation_log.setLevel(logging.INFO)
    compilation_log.addHandler(logging.StreamHandler())
    main()
