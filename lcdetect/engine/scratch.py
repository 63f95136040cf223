"""An object pool of scratch buffers, which threads reuse so that a scan need not allocate them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

ScratchT = TypeVar("ScratchT")


class ScratchPool(Generic[ScratchT]):
    """A thread-safe pool that calls `allocate` whenever it has no idle buffer."""

    def __init__(self, allocate: Callable[[], ScratchT]) -> None:
        self._allocate = allocate
        self._idle_buffers: list[ScratchT] = []

    @contextmanager
    def acquire(self) -> Iterator[ScratchT]:
        """Yield a buffer for exclusive use. After an exception it is discarded, as its state may be inconsistent."""
        try:
            scratch = self._idle_buffers.pop()
        except IndexError:
            scratch = self._allocate()
        yield scratch
        self._idle_buffers.append(scratch)
