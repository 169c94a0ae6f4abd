"""take, skip and shard: the steps that keep some of the elements, by their positions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

from shardmill.codec.data import Integers
from shardmill.reader.context import ReadContext
from shardmill.reader.cursors import Cursor, IteratorCursor
from shardmill.reader.nodes import IndexedNode, IndexedView, Node, Size, StreamNode


class Take(IndexedView):
    name = "take"

    def __init__(self, parent: IndexedNode, count: int) -> None:
        self._count = count
        super().__init__(parent)

    def measure(self) -> Size:
        return min(self.parent.size, self._count)

    def arguments(self) -> str:
        return str(self._count)

    def parent_positions(self, positions: Integers, context: ReadContext) -> Integers:
        return positions

    def iterate(self, context: ReadContext, start: int) -> Iterator[Any]:
        return itertools.islice(self.parent.iterate(context, start), max(self._count - start, 0))


class StreamTake(StreamNode):
    name = "take"
    keeps_batches = True

    def __init__(self, parent: Node, count: int) -> None:
        super().__init__(parent)
        self._count = count

    def cursor(self, context: ReadContext) -> Cursor:
        return self.cursor_from(context, 0)

    def cursor_from(self, context: ReadContext, start: int) -> Cursor:
        return _TakeCursor(self.parent.cursor_from(context, start), max(self._count - start, 0))


class _TakeCursor(Cursor):
    def __init__(self, source: Cursor, count: int) -> None:
        self._source = source
        self._left = count

    def __next__(self) -> Any:
        if not self._left:
            self._source = IteratorCursor(iter(()))  # Dropping the source stops its background work.
            raise StopIteration
        self._left -= 1
        return next(self._source)


class Skip(IndexedView):
    name = "skip"

    def __init__(self, parent: IndexedNode, count: int) -> None:
        self._count = count
        super().__init__(parent)

    def measure(self) -> Size:
        return max(self.parent.size - self._count, 0)

    def arguments(self) -> str:
        return str(self._count)

    def parent_positions(self, positions: Integers, context: ReadContext) -> Integers:
        return positions + self._count

    def iterate(self, context: ReadContext, start: int) -> Iterator[Any]:
        return self.parent.iterate(context, start + self._count)


class StreamSkip(StreamNode):
    name = "skip"
    keeps_batches = True

    def __init__(self, parent: Node, count: int) -> None:
        super().__init__(parent)
        self._count = count

    def cursor(self, context: ReadContext) -> Cursor:
        return self.cursor_from(context, 0)

    def cursor_from(self, context: ReadContext, start: int) -> Cursor:
        return self.parent.cursor_from(context, start + self._count)


class Shard(IndexedView):
    name = "shard"

    def __init__(self, parent: IndexedNode, count: int, index: int) -> None:
        self._count = count
        self._index = index
        super().__init__(parent)

    def measure(self) -> Size:
        size = self.parent.size
        return size if size == math.inf else len(range(self._index, int(size), self._count))

    def arguments(self) -> str:
        return f"{self._count}, {self._index}"

    def parent_positions(self, positions: Integers, context: ReadContext) -> Integers:
        return positions * self._count + self._index


class StreamShard(StreamNode):
    name = "shard"
    keeps_batches = True

    def __init__(self, parent: Node, count: int, index: int) -> None:
        super().__init__(parent)
        self._count = count
        self._index = index

    def cursor(self, context: ReadContext) -> Cursor:
        return _ShardCursor(self.parent.cursor(context), self._count, self._index)


class _ShardCursor(Cursor):
    def __init__(self, source: Cursor, count: int, index: int) -> None:
        self._source = source
        self._count = count
        self._to_skip = index

    def __next__(self) -> Any:
        for _ in range(self._to_skip):
            next(self._source)
        self._to_skip = self._count - 1
        return next(self._source)
