"""On-disk cache of compiled kernels. It subclasses Numba's private classes, so Numba's version has an upper bound."""

import hashlib
import io
import logging
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import Any

from numba.core import config
from numba.core.caching import (
    CompileResultCacheImpl,
    FunctionCache,
    IndexDataCacheFile,
    InTreeCacheLocator,
    NullCache,
    UserProvidedCacheLocator,
    UserWideCacheLocator,
)
from numba.core.environment import Environment
from numba.core.runtime import rtsys
from numba.core.serialize import NumbaPickler

from lcdetect.core.errors import DataError

_log = logging.getLogger(__name__)
_has_warned = False
_is_write_required = False
_IMPORT_PATTERN = re.compile(r"\n(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))")


@cache
def _read_source(module: str) -> str:
    """Return the source of `module` with a leading newline, so that every top-level import follows one."""
    module_object: Any = sys.modules[module]
    if not getattr(module_object, "__file__", "").endswith(".py"):
        raise OSError(f"{module} has no source")
    return "\n" + module_object.__loader__.get_data(module_object.__file__).decode()


@cache
def _find_imports(module: str) -> frozenset[str]:
    """Return the modules of the same package that `module` imports at its top level."""
    names = set()
    for origin, members, imported_module in _IMPORT_PATTERN.findall(_read_source(module)):
        names.add(origin or imported_module)
        names.update(f"{origin}.{member}" for member in re.findall(r"\w+", members))
    package = module.partition(".")[0]
    return frozenset(name for name in names if name in sys.modules and name.partition(".")[0] == package)


@cache
def _hash_source(module: str) -> bytes:
    return hashlib.sha256(_read_source(module).encode()).digest()


@cache
def _hash_source_with_imports(module: str) -> str:
    """Return a hash of the source of `module` and of its transitive imports from the same package."""
    visited: set[str] = set()
    pending = {module}
    while pending:
        visited.add(name := pending.pop())
        pending |= _find_imports(name) - visited
    return hashlib.sha256(b"".join(map(_hash_source, sorted(visited)))).hexdigest()


def _report_write_error(cause: str) -> None:
    """Raise DataError inside `require_writable_cache`; otherwise log a warning, once per process."""
    global _has_warned
    if _is_write_required:
        raise DataError(f"the kernel cache cannot be written ({cause}); set NUMBA_CACHE_DIR to a writable directory")
    if not _has_warned:
        _has_warned = True
        _log.warning(f"kernels cannot be cached, so every run starts slowly ({cause}); set NUMBA_CACHE_DIR")


class _Pickler(NumbaPickler):
    def reducer_override(self, pickled: Any) -> Any:
        """Pickle the environment of a Numba-internal function under the module name "numba".

        Loading then skips the import of that function's module, whose globals the machine code never reads.
        """
        if isinstance(pickled, Environment) and pickled.globals["__name__"].startswith("numba."):
            rebuild, (_, *rest) = pickled.__reduce__()
            return rebuild, ("numba", *rest)
        return super().reducer_override(pickled)


class _ChecksummedCacheFile(IndexDataCacheFile):
    """Checksummed cache files. A corrupt entry is a cache miss, where Numba would raise or run corrupt code."""

    def save(self, key: Any, data: Any) -> None:
        """Save `data` under `key`, with the Numba version, the source hash and a SHA-256 checksum."""
        with io.BytesIO() as file:
            _Pickler(file).dump((self._version, self._source_stamp, key, data))
            content = file.getvalue()
        super().save(key, (hashlib.sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        """Return the data saved under `key`, or None if it is missing, corrupt or stale."""
        with suppress(Exception):  # Unpickling damaged bytes can raise anything.
            checksum, content = super().load(key)
            if checksum == hashlib.sha256(content).digest():
                *identity, data = pickle.loads(content)
                # The index is written first, so after a failed write it points to another kernel's code.
                if identity == [self._version, self._source_stamp, key]:
                    return data
        return None

    def _load_index(self) -> dict[Any, str]:
        """Return the data file name for each key, without other kernels' files. A corrupt index gives {}."""
        with suppress(Exception):
            return {key: name for key, name in super()._load_index().items() if self._is_data_file_name(name)}
        return {}

    def _is_data_file_name(self, name: str) -> bool:
        """Return whether `name` is the name of one of this kernel's data files."""
        return name == self._data_name(int(name.split(".")[-2]))


class _LocatedCacheImpl(CompileResultCacheImpl):
    """A cache implementation for the directory of `locator`, even if it is read-only, which Numba's would skip."""

    def __init__(self, function: Callable[..., Any], locator: Any) -> None:
        self._lineno = function.__code__.co_firstlineno
        self._locator = locator
        name = f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}"
        self._filename_base = self.get_filename_base(name, getattr(sys, "abiflags", ""))


class _DirectoryCache(FunctionCache):
    """One kernel's cache files in the directory of `locator`, valid only for the source hash `stamp`."""

    def __init__(self, function: Callable[..., Any], stamp: str, locator: Any) -> None:
        self._name = repr(function)
        self._py_func = function
        self._impl = _LocatedCacheImpl(function, locator)
        self._cache_path = locator.get_cache_path()
        self._cache_file = _ChecksummedCacheFile(self._cache_path, self._impl.filename_base, stamp)
        self.enable()

    def is_writable(self) -> bool:
        """Create the cache directory if it is missing, and return whether it is writable."""
        try:
            self._impl.locator.ensure_cache_path()
        except OSError:
            return False
        return True


def _list_locator_classes() -> list[Any]:
    """List the locators that Numba's configuration allows: NUMBA_CACHE_DIR, __pycache__, the user cache."""
    settings: Any = config
    classes = [UserProvidedCacheLocator] if settings.CACHE_DIR else []
    return [
        locator_class
        for locator_class in (*classes, InTreeCacheLocator, UserWideCacheLocator)
        if not settings.CACHE_LOCATOR_CLASSES or locator_class.__name__ in settings.CACHE_LOCATOR_CLASSES
    ]


class KernelCache(NullCache):
    """Loads a kernel from any cache directory, and saves it in the first writable one.

    An entry is invalidated when the source of the kernel's module, or of its imports from the package, changes. Numba
    checks only the kernel's file, though functions and constants from other modules are compiled into it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._stamp: str | None = None
        with suppress(OSError):
            # Hash at import time, because the source files may change while the program runs.
            self._stamp = _hash_source_with_imports(function.__module__)

    @cached_property
    def _directories(self) -> list[_DirectoryCache]:
        """The caches to search, in order of priority. Empty if the package is installed without its source."""
        if self._stamp is None:
            return []
        source_path = self._function.__code__.co_filename
        locators = (locator_class(self._function, source_path) for locator_class in _list_locator_classes())
        return [_DirectoryCache(self._function, self._stamp, locator) for locator in locators]

    def _find_writable_directory(self) -> _DirectoryCache | None:
        return next((directory for directory in self._directories if directory.is_writable()), None)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached result for the signature `sig`, or None.

        Numba's implementation first loads the whole compiler, which takes a third of a short command's run time.
        """
        rtsys.initialize(target_context)
        # Precompilation must complete one directory, because the others may be absent at run time.
        directories = [self._find_writable_directory()] if _is_write_required else self._directories
        results = (directory._load_overload(sig, target_context) for directory in directories if directory)
        return next((result for result in results if result is not None), None)

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Save the compile result `cres` for the signature `sig` in the first writable directory."""
        if self._stamp is None:
            _report_write_error("the package is installed without its source")
        elif (directory := self._find_writable_directory()) is None:
            _report_write_error("neither the package's directory nor the user's cache directory is writable")
        else:
            try:
                directory._save_overload(sig, cres)
            except OSError as error:
                _report_write_error(f"{directory.cache_path}: {error.strerror}")


@contextmanager
def require_writable_cache() -> Iterator[None]:
    """In the block, use only the first writable cache directory, and raise DataError if a kernel is not saved."""
    global _is_write_required
    _is_write_required = True
    try:
        yield
    finally:
        _is_write_required = False
