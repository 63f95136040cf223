"""Entry point of `python -m lcdetect`."""

from lcdetect.cli.main import run

run()
