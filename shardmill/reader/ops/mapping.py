"""map and filter: the steps that call a user's function on each element."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.codec.data import Integers
from shardmill.errors import CancelledError
from shardmill.reader.context import Randomness, ReadContext
from shardmill.reader.cursors import AheadCursor, Cursor, Place, RelayCursor, call_user
from shardmill.reader.elements.selections import Selection
from shardmill.reader.nodes import IndexedNode, Node, StreamNode
from shardmill.reader.ops.batch import rank_of
from shardmill.reader.threads import ThreadPool, map_in_order

_Call = Callable[[tuple[Any, int]], Any]
"""Maps an element, given with its position."""


def _list_to_element(result: list[Any]) -> Any:
    """Makes a list a tuple of components, as tf.data does, unless it is Python values of one type, such as tokens."""
    kinds = set(map(type, result))
    is_array = type(result) is list and len(kinds) <= 1 and kinds <= {bool, int, float, str, bytes, list}
    return result if is_array else tuple(result)


class _Mapping(Node):
    """What the two types of map share."""

    name = "map"

    def __init__(self, parent: Node, function: Callable[..., Any], threads: int, randomness: Randomness | None) -> None:
        self._function = function
        self._threads = threads
        self._rank = rank_of(parent)  # Ranks hold different elements at the same position.
        self.randomness = randomness
        super().__init__(parent)

    def arguments(self) -> str:
        return self.randomness.describe() if self.randomness else ""

    def _bind(self, context: ReadContext) -> _Call:
        """Binds the user's function to this epoch's random numbers."""
        function = self._function
        key = self.randomness.key(context, self._rank) if self.randomness else None

        def call(item: tuple[Any, int]) -> Any:
            element, position = item
            if key is None:
                result = call_user(function, element)
            else:
                result = call_user(function, element, np.random.default_rng([key, position]))
            return _list_to_element(result) if isinstance(result, list) else result

        return context.stopwatch(self).timed(call)

    def apply(self, elements: Iterator[Any], positions: Iterable[int], context: ReadContext) -> Iterator[Any]:
        """Maps the elements, which are at those positions, in order."""
        return map_in_order(self._bind(context), zip(elements, positions, strict=False), self._threads, context.pool)


class Map(_Mapping, IndexedNode):
    keeps_positions = True

    @property
    def fetch_size(self) -> int:
        if self._threads == 1:
            return self.parent.fetch_size
        return max(self.parent.fetch_size, 4 * self._threads)

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        return _Mapped(self, self.parent.fetch(positions, context), positions, context)

    def iterate(self, context: ReadContext, start: int) -> Iterator[Any]:
        return self.apply(self.parent.iterate(context, start), itertools.count(start), context)


@dataclass(frozen=True)
class _Mapped(Selection):
    """Elements on which the function has yet to be called."""

    node: Map
    arguments: Selection
    positions: Integers
    context: ReadContext

    def select(self, indices: Integers) -> Selection:
        return _Mapped(self.node, self.arguments.select(indices), self.positions[indices], self.context)

    def origin(self) -> Selection:
        return self.arguments.origin()

    def elements(self) -> Iterator[Any]:
        return self.node.apply(self.arguments.elements(), self.positions.tolist(), self.context)


class StreamMap(_Mapping, StreamNode):
    def cursor(self, context: ReadContext) -> Cursor:
        return self.cursor_from(context, 0)

    def cursor_from(self, context: ReadContext, start: int) -> Cursor:
        source = self.parent.cursor_from(context, start)
        call = self._bind(context)
        if self._threads == 1:
            return _MapCursor(source, call, start)
        numbered = _MapCursor(source, lambda item: item, start)
        return AheadCursor(numbered, functools.partial(map_in_order, call, threads=self._threads, pool=context.pool))


class _MapCursor(Cursor):
    def __init__(self, source: Cursor, call: _Call, position: int) -> None:
        self._source = source
        self._call = call
        self._position = position

    def __next__(self) -> Any:
        result = self._call((next(self._source), self._position))
        self._position += 1
        return result

    def place(self) -> Place:
        return self._position, self._source.place()

    def restore(self, place: Place) -> None:
        self._position, source = place
        self._source.restore(source)


class Filter(StreamNode):
    name = "filter"
    looks_at_elements = True
    advice = "Use where on loaded records, or select, which keep positions."

    def __init__(self, parent: Node, predicate: Callable[..., Any]) -> None:
        super().__init__(parent)
        self._predicate = predicate

    def cursor(self, context: ReadContext) -> Cursor:
        predicate = context.stopwatch(self).timed(self._predicate)
        return _FilterCursor(self.parent.cursor(context), predicate, context.pool)


class _FilterCursor(RelayCursor):
    def __init__(self, source: Cursor, predicate: Callable[..., Any], pool: ThreadPool) -> None:
        super().__init__(source)
        self._predicate = predicate
        self._pool = pool

    def __next__(self) -> Any:
        while True:
            element = next(self._source)
            if call_user(self._predicate, element):
                return element
            if self._pool.is_closed:  # A thread in this loop may never get as far as its own check.
                raise CancelledError("The iterator was closed.")
