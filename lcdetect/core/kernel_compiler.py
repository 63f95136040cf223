"""A Numba compiler that optimizes and generates machine code only for the kernels that Python calls.

Numba does both for every function, and again inside each of its callers. Here a callee stays LLVM IR until it is
linked into the kernel that Python calls. This builds on private classes, so Numba's version has an upper bound.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from lcdetect.core.kernel_signals import SignalSafePythonAPI, deliver_signals, is_python_wrapper

_ENVIRONMENT_PREFIX = "_ZN08NumbaEnv"
_OPTIMIZATION_ROUNDS = 2  # After one, the Haar scan is 3% to 5% slower.


class _Library(JITCodeLibrary):
    """A code library that skips module optimization and code generation unless it is executable.

    It is executable if its IR loads its Numba environment, as every Python wrapper does.
    """

    _is_executable = False

    def add_ir_module(self, ir_module: Any) -> None:
        """Add `ir_module`, and mark the library as executable if it loads the environment. Runs deferred signals."""
        deliver_signals()
        self._is_executable |= any(
            getattr(instruction.operands[0], "name", "").startswith(_ENVIRONMENT_PREFIX)
            for function in ir_module.functions
            for block in function.blocks
            for instruction in block.instructions
            if instruction.opname == "load"
        )
        super().add_ir_module(ir_module)

    @property
    def codegen(self) -> Any:
        if self._finalized and not self._is_executable:  # There is no symbol in which to store the environment.
            return SimpleNamespace(set_env=lambda name, environment: None)
        return self._codegen

    def _optimize_functions(self, ll_module: Any) -> None:
        """Run the function passes on `ll_module`, except on declarations and Python wrappers.

        Numba would build a pass pipeline for each declaration, and wrappers are never inlined.
        """
        ll_module.data_layout = self._codegen._data_layout
        for function in ll_module.functions:
            if not (function.is_declaration or is_python_wrapper(function.name)):
                pass_manager, pass_builder = self._codegen._function_pass_manager()
                pass_manager.run(function, pass_builder)

    def _optimize_final_module(self) -> None:
        if self._is_executable:
            for _ in range(_OPTIMIZATION_ROUNDS):
                super()._optimize_final_module()
                deliver_signals()

    def _finalize_final_module(self) -> None:
        if self._is_executable:
            super()._finalize_final_module()
        else:
            self._finalized = True


class KernelCompiler(Compiler):
    """The `pipeline_class` of a kernel. It also governs the kernel's callees, including Numba's own."""

    def compile_extra(self, func: Any) -> Any:
        """Compile `func` with `_Library` and `SignalSafePythonAPI`, and without C wrappers."""
        context = self.state.targetctx
        self.state.targetctx = context.subtarget(get_python_api=partial(SignalSafePythonAPI, context))
        with (
            _replace_attribute(context.codegen(), "_library_class", _Library),
            # Numba gives each of its own callees a C wrapper, which no kernel calls.
            _replace_attribute(type(context), "create_cfunc_wrapper", lambda *args, **kwargs: None),
        ):
            return super().compile_extra(func)


@contextmanager
def _replace_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set the attribute `name` of `owner` to `value` until the block ends.

    The caller holds Numba's global compiler lock, so no other thread's compilation sees the replacement.
    """
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
