"""Pictures that a program hands over, in place of a file's name."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from lcdetect.core.errors import UsageError


@dataclass(frozen=True, eq=False)
class Supplied:
    """Each item is a picture, or a picture and its time in seconds."""

    items: Sequence[Any] | np.ndarray | Iterator[Any]
    name: str = "pictures"

    @property
    def length(self) -> int | None:
        """None for an iterator, which like a camera can be read only once."""
        return None if isinstance(self.items, Iterator) else len(self.items)

    def numbered(self, numbers: range) -> Iterator[tuple[int, Any, float | None]]:
        items = self.items
        if isinstance(items, Iterator):
            wanted = islice(items, numbers.start, numbers.stop, numbers.step)
        else:
            wanted = (items[number] for number in range(numbers.start, min(numbers.stop, len(items)), numbers.step))  # type: ignore[assignment]
        for number, item in zip(numbers, wanted, strict=False):
            yield (number, *item) if isinstance(item, tuple) and len(item) == 2 else (number, item, None)


def names_or_pictures(inputs: Any) -> list[str] | Supplied:
    """The first item says which they are."""
    if _is_a_name(inputs):
        return [str(inputs)]
    is_one_picture = isinstance(inputs, np.ndarray) and (inputs.ndim < 3 or (inputs.ndim == 3 and inputs.shape[2] <= 4))
    if is_one_picture or isinstance(inputs, bytes) or not isinstance(inputs, Iterable):
        raise UsageError(f"footage is a name, several names or several pictures, and not one {type(inputs).__name__}")
    if isinstance(inputs, Sequence | np.ndarray):
        first = list(inputs[:1] if isinstance(inputs, np.ndarray) else islice(inputs, 1))
    else:
        rest = iter(inputs)
        first = list(islice(rest, 1))
        inputs = chain(first, rest)
    return Supplied(inputs) if first and not _is_a_name(first[0]) else list(map(str, inputs))


def _is_a_name(thing: object) -> bool:
    return isinstance(thing, str | os.PathLike | int)
