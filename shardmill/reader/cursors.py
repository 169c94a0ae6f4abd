"""Cursors: the iterators that read a node's elements in order."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

END: Any = object()
"""The default for `next`, where None could be an element."""


class Cursor(abc.ABC):
    """One iterator's place in one node's elements.

    A node is a recipe that iterators share, and all that changes as it is read belongs to its cursor: counts,
    buffers, random generators, and the cursors of its parents. They are attributes, and not the locals of a
    generator, so that the place can be read from outside.

    Every cursor keeps three rules:

    - Making it reads nothing, since another thread may be the one to advance it.
    - Once it has ended, it stays ended.
    - It is in no reference cycle, since dropping it is what stops the background work behind it.
    """

    def __iter__(self) -> Self:
        return self

    @abc.abstractmethod
    def __next__(self) -> Any:
        """Moves past the next element, and returns it."""

    def read(self, count: int) -> list[Any]:
        """Moves past the next `count` elements, and returns them. There are fewer only at the end.

        Override it where that can be done without a Python call for each element.
        """
        return list(itertools.islice(self, count))


class IteratorCursor(Cursor):
    """Reads an iterator that keeps its own place, such as a user's generator or a thread's buffer."""

    def __init__(self, elements: Iterator[Any]) -> None:
        self._elements = elements

    def __next__(self) -> Any:
        return next(self._elements)

    def read(self, count: int) -> list[Any]:
        return list(itertools.islice(self._elements, count))


class ChainCursor(Cursor):
    """Reads elements that come in parts, such as the records of one file after another."""

    def __init__(self) -> None:
        self._part: Iterator[Any] = iter(())

    @abc.abstractmethod
    def next_part(self) -> Iterable[Any]:
        """Opens the next part, which may be empty. Raises StopIteration after the last."""

    def __next__(self) -> Any:
        while True:
            try:
                return next(self._part)
            except StopIteration:
                pass
            self._part = iter(self.next_part())

    def read(self, count: int) -> list[Any]:
        elements = list(itertools.islice(self._part, count))
        while len(elements) < count:
            try:
                self._part = iter(self.next_part())
            except StopIteration:
                break
            elements.extend(itertools.islice(self._part, count - len(elements)))
        return elements


class SkipCursor(Cursor):
    """Reads and discards the first `count` elements of another cursor, and passes on the rest."""

    def __init__(self, source: Cursor, count: int) -> None:
        self._source = source
        self._to_skip = count

    def __next__(self) -> Any:
        while self._to_skip:
            next(self._source)
            self._to_skip -= 1
        return next(self._source)

    def read(self, count: int) -> list[Any]:
        return super().read(count) if self._to_skip else self._source.read(count)


def call_user(function: Callable[..., Any], element: Any, *extra: Any) -> Any:
    """Calls a user's function on an element. As in a generator, its StopIteration cannot pass for the end."""
    try:
        if type(element) is tuple:  # As in tf.data, a plain tuple is passed as separate arguments.
            return function(*element, *extra)
        return function(element, *extra)
    except StopIteration as error:
        raise RuntimeError("generator raised StopIteration") from error
