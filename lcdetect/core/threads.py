"""Order-preserving parallel maps. Kernels use these because Numba's thread pool aborts under two Python threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from lcdetect.core.cpu_quota import read_cpu_quota
from lcdetect.core.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")


_MAX_WORKER_THREADS = 1024  # A thread is started only when none is idle.
_thread_state = threading.local()


def _create_shared_pool() -> None:
    """Create the shared pool. One that was inherited through fork has no threads, and would hang."""
    global _shared_pool
    _shared_pool = ThreadPoolExecutor(_MAX_WORKER_THREADS, thread_name_prefix="lcdetect")


_shared_pool: ThreadPoolExecutor
_create_shared_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_create_shared_pool)


def get_available_threads(threads: int) -> int:
    """Return `threads`, or 1 inside a parallel `map_threaded`, which already occupies the threads."""
    return 1 if getattr(_thread_state, "is_mapping", False) else threads


def resolve_thread_count(threads: int | None) -> int:
    """Return `threads`, or for None the core count that the affinity mask and CPU quota allow.

    Raise UsageError if `threads` is less than 1.
    """
    if threads is None:
        core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(core_count, read_cpu_quota() or core_count)
    if threads < 1:
        raise UsageError(f"threads must be at least 1, not {threads}")
    return threads


def imap_threaded(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """Apply a function to items lazily, in parallel.

    Parameters
    ----------
    function : callable
        Called with each item.
    items : iterable
        Consumed at most `2 * threads` items ahead, which bounds memory use.
    threads : int
        Number of worker threads. With 1, the calling thread does the work.

    Yields
    ------
    object
        The results, in the order of `items`.
    """
    if threads == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_threaded(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
    """Apply a function to all items in parallel.

    Parameters
    ----------
    function : callable
        Called with each item. Its exceptions propagate to the caller.
    items : iterable
        Consumed completely before the first call.
    threads : int
        Number of threads, including the calling one. A call nested in a parallel `map_threaded` uses only one.

    Returns
    -------
    list
        The results, in the order of `items`.
    """
    queue = deque(enumerate(items))
    if get_available_threads(threads) == 1 or len(queue) < 2:
        return [function(item) for _, item in queue]
    results: dict[int, Result] = {}

    def process_queue() -> None:
        _thread_state.is_mapping = True
        try:
            while True:
                try:
                    index, item = queue.popleft()
                except IndexError:
                    return
                results[index] = function(item)
        finally:
            _thread_state.is_mapping = False
            queue.clear()  # After an error or Ctrl-C, the other workers stop after their current item.

    futures = [_shared_pool.submit(process_queue) for _ in range(min(threads, len(queue)) - 1)]
    try:
        process_queue()
    finally:
        started_futures = [future for future in futures if not future.cancel()]
        wait(started_futures)
    for future in started_futures:
        future.result()
    return [results[index] for index in range(len(results))]
