import ctypes
import importlib
import logging
import os
import signal
import sys
import threading
from typing import NamedTuple

import numba
import numpy as np
import pytest
from llvmlite.binding import ExecutionEngine
from numba.core import caching

from lcdetect.core import kernel_cache, kernels
from lcdetect.core.errors import DataError
from lcdetect.engine.simd import load, store

KERNEL = """
from lcdetect.core.kernels import kernel
from toy.helper import double_value


@kernel
def run():
    return double_value()
"""
HELPER = """
from lcdetect.core.kernels import inline_kernel
from toy.constants import VALUE


@inline_kernel
def double_value():
    return 2 * VALUE
"""


@pytest.fixture
def run_toy_kernel(tmp_path, monkeypatch):
    """Return a function that imports a toy package as a new process would, and returns (result, is_cache_hit)."""
    (tmp_path / "toy").mkdir()
    for name, text in {"__init__": "\n", "kernel": KERNEL, "helper": HELPER}.items():
        (tmp_path / "toy" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("numba.config.CACHE_LOCATOR_CLASSES", "")
    monkeypatch.setattr(caching.AppDirs, "user_cache_dir", str(tmp_path / "user"))

    def run_toy_kernel(value=1):
        (tmp_path / "toy/constants.py").write_text(f"VALUE = {value}\n")
        importlib.invalidate_caches()
        for function in ("_read_source", "_find_imports", "_hash_source", "_hash_source_with_imports"):
            getattr(kernel_cache, function).cache_clear()
        kernels._log_compilation_once.cache_clear()
        monkeypatch.setattr(kernel_cache, "_has_warned", False)
        try:
            run = importlib.import_module("toy.kernel").run
            return run(), bool(run.stats.cache_hits)
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
                del sys.modules[name]

    return run_toy_kernel


def raise_disk_full(*_):
    raise OSError(28, "No space left on device")


def test_cache_is_invalidated_when_transitive_import_changes(run_toy_kernel):
    assert run_toy_kernel(1) == (2, False)
    assert run_toy_kernel(1) == (2, True)
    assert run_toy_kernel(40) == (80, False)


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: bytes(len(content)),
        lambda content: content[:-60] + bytes(40) + content[-20:],
    ],
)
def test_corrupt_cache_file_is_recompiled_and_replaced(run_toy_kernel, tmp_path, suffix, corrupt):
    run_toy_kernel()
    (file,) = tmp_path.rglob(f"*{suffix}")
    file.write_bytes(corrupt(file.read_bytes()))
    assert run_toy_kernel() == (2, False)
    assert run_toy_kernel() == (2, True)


def test_full_disk_is_logged_and_stale_code_is_not_loaded(run_toy_kernel, tmp_path, monkeypatch, caplog):
    run_toy_kernel(1)
    monkeypatch.setattr(caching.IndexDataCacheFile, "_save_data", raise_disk_full)
    assert run_toy_kernel(40) == (80, False)
    assert run_toy_kernel(40) == (80, False)
    assert str(tmp_path / "cache") in caplog.text
    assert "No space left" in caplog.text


def test_missing_writable_cache_directory_is_logged(run_toy_kernel, monkeypatch, caplog):
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", raise_disk_full)
    assert run_toy_kernel() == (2, False)
    assert "NUMBA_CACHE_DIR" in caplog.text


CACHE_DIRECTORIES = ["cache", "toy/__pycache__", "user"]


def make_read_only(monkeypatch, directories):
    """File permissions would not stop root."""

    def ensure_cache_path(locator):
        if any(locator.get_cache_path().startswith(str(directory)) for directory in directories):
            raise PermissionError(13, "Permission denied")
        os.makedirs(locator.get_cache_path(), exist_ok=True)

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", ensure_cache_path)


@pytest.mark.parametrize("index", range(3), ids=CACHE_DIRECTORIES)
def test_the_first_writable_directory_is_written_and_any_directory_is_read(
    run_toy_kernel, tmp_path, monkeypatch, index
):
    directories = [tmp_path / name for name in CACHE_DIRECTORIES]
    make_read_only(monkeypatch, directories[:index])
    run_toy_kernel()
    assert [directory for directory in directories if any(directory.rglob("*.nbc"))] == [directories[index]]
    for read_only_directories in (directories, [directories[index]]):
        make_read_only(monkeypatch, read_only_directories)
        assert run_toy_kernel() == (2, True)


def test_a_required_cache_is_filled_although_another_directory_has_the_kernel(run_toy_kernel, tmp_path, monkeypatch):
    make_read_only(monkeypatch, [tmp_path / "cache"])
    run_toy_kernel()
    make_read_only(monkeypatch, [])
    with kernel_cache.require_writable_cache():
        run_toy_kernel()
    assert any((tmp_path / "cache").rglob("*.nbc"))


def test_a_required_cache_that_is_read_only_is_an_error(run_toy_kernel, tmp_path, monkeypatch):
    make_read_only(monkeypatch, [tmp_path])
    with pytest.raises(DataError, match="NUMBA_CACHE_DIR"), kernel_cache.require_writable_cache():
        run_toy_kernel()


def test_compilation_is_logged_only_on_a_cache_miss(run_toy_kernel, caplog):
    caplog.set_level(logging.INFO, "lcdetect")
    run_toy_kernel()
    assert caplog.text.count("compiling kernels") == 1
    run_toy_kernel()
    assert caplog.text.count("compiling kernels") == 1


def create_uncached_kernel(function):
    dispatcher = kernels.kernel(function)
    dispatcher._cache = caching.NullCache()
    return dispatcher


def test_a_helper_is_compiled_once_for_all_constants_unless_it_needs_their_values():
    add = kernels.inline_kernel(lambda first, second: first + second)
    copy = kernels.inline_kernel(lambda array, count: store(array, 4, load(array, 0, count)))

    @create_uncached_kernel
    def run(array):
        copy(array, 2)
        return add(1, 2) + add(3, 4)

    array = np.arange(8)
    assert run(array) == 10
    assert array.tolist() == [0, 1, 2, 3, 0, 1, 6, 7]
    assert len(add.signatures) == 1


def test_kernel_compilation_does_not_affect_other_numba_code():
    create_uncached_kernel(lambda count: np.zeros(max(count, 1)))(2)
    assert numba.njit(lambda count: np.zeros(max(count, 1)))(2).tolist() == [0, 0]
    assert numba.cfunc("int64(int64)")(lambda value: value + 1).ctypes(1) == 2


class Result(NamedTuple):
    values: np.ndarray
    count: int


@pytest.fixture
def interrupt_handler():
    """A shell's background job starts with SIGINT ignored."""
    original = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, original)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="there is no pthread_kill")
@pytest.mark.parametrize(
    "create_result",
    [lambda: np.empty(1), lambda: (np.empty(1), np.empty(2)), lambda: [Result(np.empty(1), 1)]],
    ids=["array", "arrays", "named tuples"],
)
def test_a_signal_inside_a_kernel_raises_keyboard_interrupt(interrupt_handler, create_result):
    create_result = kernels.kernel(create_result)
    get_process_id = ctypes.CDLL(None).getpid
    get_process_id.argtypes = []

    @create_uncached_kernel
    def wait_for_signal(flags):
        flags[0] = 1
        while not flags[1]:
            get_process_id()  # An opaque call, so that the flag is loaded again.
        return create_result()

    def interrupt():
        while not flags[0]:
            pass
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        flags[1] = 1

    wait_for_signal(np.ones(2, np.int64))
    flags = np.zeros(2, np.int64)
    thread = threading.Thread(target=interrupt)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        wait_for_signal(flags)
        thread.join()
    thread.join()


def test_a_signal_during_code_generation_raises_keyboard_interrupt(interrupt_handler, monkeypatch):
    create_uncached_kernel(lambda: 0)()
    find_module = ExecutionEngine._find_module_ptr

    def interrupt_callback(engine, pointer):
        signal.raise_signal(signal.SIGINT)
        return find_module(engine, pointer)

    increment = create_uncached_kernel(lambda value: value + 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ExecutionEngine, "_find_module_ptr", interrupt_callback)
        increment(1)
    assert increment(1) == 2
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
