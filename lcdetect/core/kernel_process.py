"""Compiling in a second process. Numba's global lock allows only one compilation at a time in each."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from numba.core import event

from lcdetect.core.threads import resolve_thread_count

_PROGRAM = """
import gc, importlib, sys
gc.set_threshold(20_000)
from lcdetect.core.kernel_cache import require_writable_cache
with require_writable_cache():
    getattr(importlib.import_module(sys.argv[1]), sys.argv[2])()
gc.freeze()
"""


class _Launcher(event.Listener):
    """Starts `workload` in a subprocess at the first compilation, so that a run with a warm cache starts none."""

    def __init__(self, workload: Callable[[], None]) -> None:
        self._command = [sys.executable, "-P", "-c", _PROGRAM, workload.__module__, workload.__name__]
        self.process: subprocess.Popen[bytes] | None = None

    def on_start(self, _: Any) -> None:
        if self.process is None and resolve_thread_count(None) > 1:
            with suppress(OSError):
                self.process = subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                )

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def compile_in_background(workload: Callable[[], None]) -> Iterator[None]:
    """If the block compiles anything, run `workload` in a second process, and wait for it at the block's end.

    That process only fills the kernel cache. If it fails, or if there is only one core, this process compiles the
    same kernels when it calls them.

    Parameters
    ----------
    workload : callable
        A module-level function without parameters, which calls kernels that are needed after the block.
    """
    launcher = _Launcher(workload)
    try:
        with event.install_listener("numba:compile", launcher):
            yield
        if launcher.process:
            launcher.process.wait()
    finally:
        if launcher.process:
            launcher.process.kill()
            launcher.process.wait()
