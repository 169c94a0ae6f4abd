"""take, skip, shard, slices and select: the steps that keep some of the elements, by their positions."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from shardmill.codec.data import Array, Integers
from shardmill.errors import ConfigError
from shardmill.reader.context import ReadContext
from shardmill.reader.cursors import Cursor, Place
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

    def parent_count(self, count: int) -> int:
        return count

    def parent_positions(self, positions: Integers, context: ReadContext) -> Integers:
        return positions

    def iterate(self, context: ReadContext, start: int) -> Iterator[Any]:
        return itertools.islice(self.parent.iterate(context, start), max(self._count - start, 0))


class _CountedStream(StreamNode):
    keeps_batches = True

    def __init__(self, parent: Node, count: int) -> None:
        super().__init__(parent)
        self._count = count

    def arguments(self) -> str:
        return str(self._count)

    def cursor(self, context: ReadContext) -> Cursor:
        return self.cursor_from(context, 0)


class StreamTake(_CountedStream):
    name = "take"

    def cursor_from(self, context: ReadContext, start: int) -> Cursor:
        return _TakeCursor(self.parent.cursor_from(context, start), max(self._count - start, 0))


class _TakeCursor(Cursor):
    def __init__(self, source: Cursor, count: int) -> None:
        self._source: Cursor | None = source
        self._left = count

    def __next__(self) -> Any:
        if self._source is None or not self._left:
            self._source = None  # Dropping the source stops its background work.
            raise StopIteration
        self._left -= 1
        return next(self._source)

    def place(self) -> Place:
        return self._left, self._source.place() if self._source and self._left else None

    def restore(self, place: Place) -> None:
        self._left, source = place
        if self._source and self._left:
            self._source.restore(source)


class Skip(IndexedView):
    name = "skip"

    def __init__(self, parent: IndexedNode, count: int) -> None:
        self._count = count
        super().__init__(parent)

    def measure(self) -> Size:
        return max(self.parent.size - self._count, 0)

    def arguments(self) -> str:
        return str(self._count)

    def parent_count(self, count: int) -> int:
        return count + self._count

    def parent_positions(self, positions: Integers, context: ReadContext) -> Integers:
        return positions + self._count

    def iterate(self, context: ReadContext, start: int) -> Iterator[Any]:
        return self.parent.iterate(context, start + self._count)


class StreamSkip(_CountedStream):
    name = "skip"

    def cursor_from(self, context: ReadContext, start: int) -> Cursor:
        return self.parent.cursor_from(context, start + self._count)


class Shard(IndexedView):
    name = "shard"

    def __init__(self, parent: IndexedNode, count: int, index: int) -> None:
        self.count = count
        self._index = index
        super().__init__(parent)

    def measure(self) -> Size:
        size = self.parent.size
        return size if size == math.inf else len(range(self._index, int(size), self.count))

    def arguments(self) -> str:
        return f"{self.count}, {self._index}"

    def parent_positions(self, positions: Integers, context: ReadContext) -> Integers:
        return positions * self.count + self._index


class StreamShard(StreamNode):
    name = "shard"
    keeps_batches = True

    def __init__(self, parent: Node, count: int, index: int) -> None:
        super().__init__(parent)
        self.count = count
        self._index = index

    def arguments(self) -> str:
        return f"{self.count}, {self._index}"

    def cursor(self, context: ReadContext) -> Cursor:
        return _ShardCursor(self.parent.cursor(context), self.count, self._index)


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

    def place(self) -> Place:
        return self._to_skip, self._source.place()

    def restore(self, place: Place) -> None:
        self._to_skip, source = place
        self._source.restore(source)


class Slice(IndexedView):
    name = "slice"

    def __init__(self, parent: IndexedNode, bounds: slice) -> None:
        try:
            numbers = [None if n is None else operator.index(n) for n in (bounds.start, bounds.stop, bounds.step)]
        except TypeError:
            raise TypeError(f"The bounds of a slice are whole numbers, not those of {bounds}.") from None
        if parent.size == math.inf and any(number and number < 0 for number in numbers):
            raise ConfigError("This dataset repeats for ever, so a slice cannot count from its end. Slice first.")
        self._bounds = slice(*numbers)
        super().__init__(parent)
        if self._range and 0 not in self._range:
            require_fixed_order(parent, "A slice that skips the start")

    @property
    def _range(self) -> range:
        return range(self.parent.limit)[self._bounds]

    def measure(self) -> Size:
        return math.inf if self.parent.size == math.inf and self._bounds.stop is None else len(self._range)

    def arguments(self) -> str:
        return f"{self._range.start}, {self._range.stop}, {self._range.step}"

    def parent_positions(self, positions: Integers, context: ReadContext) -> Integers:
        return self._range.start + positions * self._range.step

    @property
    def keeps_order(self) -> bool:
        return self._range.step > 0

    def iterate(self, context: ReadContext, start: int) -> Iterator[Any]:
        rest = self._range[start:]
        if rest.step != 1:
            return super().iterate(context, start)
        return itertools.islice(self.parent.iterate(context, rest.start), len(rest))


class Select(IndexedView):
    """The elements at some listed positions. It also serves the steps that work such a list out, such as `where`."""

    def __init__(self, parent: IndexedNode, positions: Array, name: str = "select", reason: str = "") -> None:
        self.name = name
        self._needed = int(positions.max()) + 1 if len(positions) else 0
        self._positions = positions.astype(np.min_scalar_type(self._needed).newbyteorder("<"))
        checksum = xxhash.xxh3_64_hexdigest(self._positions.data, seed=len(positions))
        self._arguments = f"{reason}, {checksum}" if reason else checksum
        super().__init__(parent)

    def measure(self) -> Size:
        if self._needed > self.parent.size:  # As when distribute drops the last batch.
            raise ConfigError(
                f"There is no element {self._needed - 1:,} to select in a dataset of {self.parent.size:,}."
            )
        return len(self._positions)

    def arguments(self) -> str:
        return self._arguments

    def parent_positions(self, positions: Integers, context: ReadContext) -> Integers:
        return self._positions.take(positions).astype(np.int64)

    @functools.cached_property
    def keeps_order(self) -> bool:
        return bool((self._positions[1:] >= self._positions[:-1]).all())


def select(parent: IndexedNode, positions: Any) -> Select:
    """Selects by a user's positions, which may count from the end, or by a flag for each element."""
    wanted = np.asarray(list(positions) if isinstance(positions, Iterator) else positions)
    if wanted.ndim != 1 or (wanted.size and wanted.dtype.kind not in "iub"):
        raise ConfigError("select takes a list of whole numbers, or a boolean for each element. For one, use [].")
    if wanted.dtype.kind == "b":
        if len(wanted) != parent.size:
            raise ConfigError(f"select has {len(wanted):,} booleans for {parent.size:,} elements. Give one for each.")
        wanted = np.flatnonzero(wanted)
    outside = (wanted >= parent.limit) | (wanted < (0 if parent.size == math.inf else -parent.limit))
    if outside.any():
        raise ConfigError(f"There is no element {wanted[outside][0]:,} to select in a dataset of {parent.size:,}.")
    require_fixed_order(parent, "select")
    return Select(parent, wanted.astype(np.int64) % max(parent.limit, 1))


def require_fixed_order(parent: Node, step: str) -> None:
    """Refuses a step that users take for a way to hold rows out, where it would keep other rows in each epoch."""
    if shuffle := parent.changing_shuffle():
        fixed = "Choose the rows first" + (", or pass reshuffle_each_iteration=False" * (shuffle.name == "shuffle"))
        raise ConfigError(
            f"{step} follows a {shuffle.name} that changes each epoch, so it would keep other rows each time, and "
            f"held-out rows would reach training. {fixed}. To pass over steps of training, put it after batch."
        )


def require_seeds(node: Node, of_order_alone: bool = False) -> None:
    """Refuses a random step with no seed, since each rank would draw its own."""
    for step in node.walk():
        is_exempt = of_order_alone and step.name == "crop"
        if step.randomness and step.randomness.is_drawn and not is_exempt:
            raise ConfigError(f"Ranks must agree on the order, but {step.name} has no seed. Give it one.")


def is_sharded(node: Node) -> bool:
    """Tells whether a pipeline has a `shard` that leaves some elements to others."""
    return any(isinstance(step, Shard | StreamShard) and step.count > 1 for step in node.walk())
