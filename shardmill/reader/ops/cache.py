"""cache: keeps the first epoch in memory. It hands out copies, since later steps may change elements in place."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shardmill.codec.data import Integers
from shardmill.reader.context import ReadContext
from shardmill.reader.cursors import END, Cursor, Place, PositionCursor, TimedCursor, pass_over
from shardmill.reader.elements import collate
from shardmill.reader.elements.selections import Selection
from shardmill.reader.nodes import IndexedNode, Node, StreamNode


class Cache(IndexedNode):
    """Keeps each element from the first time that it is fetched."""

    name = "cache"
    hides_shuffles = True
    keeps_batches = True

    def __init__(self, parent: IndexedNode) -> None:
        super().__init__(parent)
        self._by_position: dict[int, Any] = {}

    def with_parents(self, *parents: Node) -> Self:
        clone = super().with_parents(*parents)
        clone._by_position = {}
        return clone

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        return _Cached(self, positions, context)

    def elements_at(self, positions: list[int], context: ReadContext) -> Iterator[Any]:
        """Yields copies of some elements, and first fetches those that it does not have."""
        copy = context.stopwatch(self).timed(collate.copy)
        absent = [position for position in dict.fromkeys(positions) if position not in self._by_position]
        fresh: Iterator[Any] = iter(())
        if absent:
            fresh = self.parent.fetch(np.array(absent), context.at_epoch(0)).elements()
        awaited = set(absent)
        for position in positions:
            if position in awaited:
                awaited.remove(position)
                self._by_position[position] = next(fresh)
            yield copy(self._by_position[position])


@dataclass(frozen=True)
class _Cached(Selection):
    cache: Cache
    positions: Integers
    context: ReadContext

    def select(self, indices: Integers) -> Selection:
        return _Cached(self.cache, self.positions[indices], self.context)

    def elements(self) -> Iterator[Any]:
        return self.cache.elements_at(self.positions.tolist(), self.context)

    def origin(self) -> Selection:
        return self.cache.parent.fetch(self.positions, self.context.at_epoch(0)).origin()


class StreamCache(StreamNode):
    """Keeps the elements once a cursor has read all of them."""

    name = "cache"
    hides_shuffles = True
    keeps_batches = True

    def __init__(self, parent: Node) -> None:
        super().__init__(parent)
        self.elements: list[Any] | None = None

    def with_parents(self, *parents: Node) -> Self:
        clone = super().with_parents(*parents)
        clone.elements = None
        return clone

    def cursor(self, context: ReadContext) -> Cursor:
        cursor: Cursor
        if self.elements is None:
            cursor = _FillCursor(self.parent.cursor(context.at_epoch(0)), self)
        else:
            cursor = PositionCursor(functools.partial(_copies, self.elements))
        return TimedCursor(cursor, context.stopwatch(self))


class _FillCursor(Cursor):
    """Its place is a position, as in a full cache. Restoring it reads from the start, since the cache needs all."""

    def __init__(self, source: Cursor, cache: StreamCache) -> None:
        self._source = source
        self._cache = cache
        self._seen: list[Any] = []

    def __next__(self) -> Any:
        element = next(self._source, END)
        if element is END:
            self._cache.elements = self._seen
            raise StopIteration
        self._seen.append(collate.copy(element))
        return element

    def place(self) -> Place:
        return len(self._seen)

    def restore(self, place: Place) -> None:
        pass_over(self, place)


def _copies(elements: list[Any], start: int) -> Iterator[Any]:
    return (collate.copy(elements[position]) for position in range(start, len(elements)))
