"""Temporary files that do not accumulate when their process is killed.

The writer of ``.TOKEN.partial.SUFFIX`` holds a lock on ``.TOKEN.partial.lock``. The operating system releases the lock
when the process dies, so a temporary file whose lock is free is stale.
"""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import filelock

TEMPORARY_NAME = re.compile(r"(?P<stem>\.[0-9a-f]{12}\.partial)(\.[^.]*)?")


@contextmanager
def try_lock(lock_path: Path) -> Iterator[bool]:
    """Yield whether the lock was acquired, without blocking. An acquired lock's file is removed on exit."""
    lock = filelock.FileLock(lock_path, blocking=False, thread_local=False)
    with suppress(filelock.Timeout):
        lock.acquire()
    if not lock.is_locked:
        yield False
        return
    try:
        yield True
    finally:
        with suppress(OSError):
            lock_path.unlink()
        lock.release()


@contextmanager
def reserve_temporary_path(directory: Path, suffix: str = "") -> Iterator[Path]:
    """Yield an unused hidden path, and remove its file on exit.

    Parameters
    ----------
    directory : Path
        An existing directory. The first call of a process for it removes its stale temporary files.
    suffix : str
        The file name extension, with its dot. ".lock" is replaced by ".tmp", since the lock file has that name.
    """
    _remove_stale_files_once(directory)
    stem = f".{secrets.token_hex(6)}.partial"
    path = directory / f"{stem}{'.tmp' if suffix.lower() == '.lock' else suffix}"
    with ExitStack() as stack:
        with suppress(OSError):  # On a file system without locks, no file is removed as stale either.
            stack.enter_context(try_lock(directory / f"{stem}.lock"))
        try:
            yield path
        finally:
            with suppress(OSError):
                path.unlink()


def remove_stale_temporary_files(directory: Path) -> None:
    """Remove the temporary files that killed processes left in `directory`. Those of running processes stay."""
    with suppress(OSError):
        for match in filter(None, map(TEMPORARY_NAME.fullmatch, os.listdir(directory))):
            lock_path = directory / f"{match['stem']}.lock"
            with suppress(OSError), try_lock(lock_path) as is_stale:
                if is_stale and match.string != lock_path.name:
                    (directory / match.string).unlink()


# Listing the directory for each file would take quadratic time.
_remove_stale_files_once = lru_cache(maxsize=1024)(remove_stale_temporary_files)
