"""Signal handling around compiled code, so that Ctrl-C always raises a plain KeyboardInterrupt.

Python runs a signal handler in the next Python frame. That must not be a frame which Numba or LLVM calls from C,
because they drop the handler's exception, or continue with a null result.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core.pythonapi import PythonAPI

_SIGNALS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))
_deferred_handlers: dict[int, Any] = {}
_pending_signals: list[int] = []


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def defer_signals() -> Iterator[None]:
    """Queue SIGINT, SIGTERM and SIGHUP until `deliver_signals` or the end of the outermost block.

    Only signals with a Python handler are queued. Outside the main thread, this does nothing.
    """
    if _deferred_handlers or not _is_main_thread():
        yield
        return
    try:
        for signal_number in _SIGNALS:
            if callable(handler := signal.getsignal(signal_number)):
                _deferred_handlers[signal_number] = handler
                signal.signal(signal_number, lambda received_signal, _: _pending_signals.append(received_signal))
        yield
    finally:
        try:
            for signal_number, handler in _deferred_handlers.items():
                signal.signal(signal_number, handler)
            deliver_signals()
        finally:
            _deferred_handlers.clear()


def deliver_signals() -> None:
    """Run the handlers of the signals that `defer_signals` has queued."""
    if _pending_signals and _is_main_thread():
        signal_numbers = _pending_signals.copy()
        _pending_signals.clear()
        for signal_number in signal_numbers:
            _deferred_handlers[signal_number](signal_number, None)


class SignalSafePythonAPI(PythonAPI):
    """Generates a kernel's Python wrapper so that it boxes results without running Python code.

    Numba's wrapper unpickles each result's class, and calls a named tuple's `__new__`. A signal that arrived during
    the kernel would be handled there, which gives a SystemError or a segmentation fault.
    """

    def __init__(self, context: Any, builder: Any) -> None:
        super().__init__(context, builder)
        self._environment: Any = None
        self._constants: dict[Any, Any] = {}  # the Python object behind an LLVM value

    def get_env_manager(self, env: Any, env_body: Any, env_ptr: Any) -> Any:
        """Return Numba's environment manager, and store it if a Python wrapper is being generated."""
        manager = super().get_env_manager(env, env_body, env_ptr)
        if is_python_wrapper(self.builder.function.name):
            self._environment = manager
        return manager

    def serialize_object(self, obj: Any) -> Any:
        """Return the LLVM pointer to the pickled `obj`, and record `obj` for `unserialize`."""
        pointer = super().serialize_object(obj)
        self._constants[pointer] = obj
        return pointer

    def unserialize(self, structptr: Any) -> Any:
        """Emit code that gives a new reference to the object at `structptr`, in a wrapper without unpickling it."""
        if self._environment is None or structptr not in self._constants:
            return super().unserialize(structptr)
        value = self._read_constant(self._constants[structptr])
        self.incref(value)
        return value

    def call(self, callee: Any, args: Any = None, kws: Any = None) -> Any:
        """Emit a call of `callee`. A named tuple class is instantiated by `tuple.__new__`, which is C code."""
        constant = self._constants.get(callee)
        if isinstance(constant, type) and issubclass(constant, tuple):
            return self.call_function_objargs(self._read_constant(tuple.__new__), [callee, args])
        return super().call(callee, args, kws)

    def _read_constant(self, constant: Any) -> Any:
        """Emit a read of `constant` from the Numba environment, which needs no unpickling."""
        value = self._environment.read_const(self._environment.add_const(constant))
        self._constants[value] = constant
        return value


def is_python_wrapper(symbol: str) -> bool:
    """Return whether an LLVM function name is that of the wrapper through which Python calls a kernel."""
    return symbol.startswith("_ZN7cpython")
