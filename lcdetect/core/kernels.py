"""Decorators that compile functions with Numba."""

import logging
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from numba.core import config, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError
from numba.core.registry import CPUDispatcher

from lcdetect.core.kernel_cache import KernelCache
from lcdetect.core.kernel_compiler import KernelCompiler
from lcdetect.core.kernel_signals import defer_signals

_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_log = logging.getLogger(__name__)


@cache
def _log_compilation_once() -> None:
    _log.info("compiling kernels for this processor; later runs load them from the cache")


class _LoggingCompiler(KernelCompiler):
    def compile_extra(self, func: Any) -> Any:
        _log_compilation_once()
        return super().compile_extra(func)


class _Callee(CPUDispatcher):
    """A function that only compiled code calls."""

    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        super().__init__(function, {}, _OPTIONS | options | {"no_cpython_wrapper": True}, KernelCompiler)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Type a call with integer and boolean literals as plain types, or as literals if that fails.

        One compilation then serves all constant arguments, which LLVM folds after inlining.
        """
        constants = (types.IntegerLiteral, types.BooleanLiteral)
        general_args = tuple(arg.literal_type if isinstance(arg, constants) else arg for arg in args)
        try:
            return super().get_call_template(general_args, kws)
        except NumbaError:
            return super().get_call_template(args, kws)


class Kernel(CPUDispatcher):
    """The dispatcher of a compiled function that Python calls. A kernel that calls it links in a separate copy."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, {}, dict(_OPTIONS), _LoggingCompiler)
        self._cache = KernelCache(function)

    @cached_property
    def _callee(self) -> Any:  # A dispatcher is a descriptor, so mypy would type a `_Callee` here as a bound method.
        return _Callee(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        """The type that Numba uses when compiled code calls this kernel: that of its copy without a wrapper."""
        return self._callee._numba_type_

    def compile(self, sig: Any) -> Any:
        """Compile for the signature `sig`, or load the result from the cache, with signals deferred."""
        with global_compiler_lock, defer_signals():
            return super().compile(sig)


def kernel(function: Callable[..., Any]) -> Any:
    """Make `function` a kernel: it compiles on first call, releases the GIL and is cached on disk.

    There are no bounds checks, so callers must validate the arguments.
    """
    return function if config.DISABLE_JIT else Kernel(function)  # type: ignore[attr-defined]


def inline_kernel(function: Callable[..., Any]) -> Any:
    """Make `function` a compiled function that is inlined into kernels, and that Python cannot call.

    It is compiled without reference counting, so it cannot allocate arrays.
    """
    return function if config.DISABLE_JIT else _Callee(function, forceinline=True, _nrt=False)  # type: ignore[attr-defined]
