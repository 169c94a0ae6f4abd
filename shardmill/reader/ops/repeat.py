"""repeat: the same step read again and again. Each round is an epoch of its own to the steps before it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill.codec.data import Integers
from shardmill.reader.context import ReadContext
from shardmill.reader.cursors import END, Cursor, Place
from shardmill.reader.elements.lists import route_lengths
from shardmill.reader.elements.selections import Selection, route
from shardmill.reader.nodes import IndexedNode, Node, Size, StreamNode

_ROUNDS_IF_ENDLESS = 2**32


def _in_round(context: ReadContext, number: int, rounds: Size) -> ReadContext:
    """Gives round `number` an epoch that no other round of any epoch has."""
    return context.at_epoch(context.epoch * int(min(rounds, _ROUNDS_IF_ENDLESS)) + number)


class Repeat(IndexedNode):
    name = "repeat"
    hides_shuffles = True
    keeps_batches = True
    keeps_columnar = True

    def __init__(self, parent: IndexedNode, rounds: Size) -> None:
        self._rounds = rounds
        super().__init__(parent)

    def measure(self) -> Size:
        if self.parent.size == 0 or self._rounds == 0:  # The other may be infinite.
            return 0
        return self.parent.size * self._rounds

    def arguments(self) -> str:
        return "" if self._rounds == math.inf else str(self._rounds)

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        def from_round(number: int, wanted: Integers) -> Selection:
            return self.parent.fetch(wanted, _in_round(context, number, self._rounds))

        numbers, within = np.divmod(positions, self.parent.limit)
        return route(numbers, within, from_round)

    def lengths(self, feature: str, positions: Integers, context: ReadContext) -> Integers:
        def from_round(number: int, wanted: Integers) -> Integers:
            return self.parent.lengths(feature, wanted, _in_round(context, number, self._rounds))

        numbers, within = np.divmod(positions, self.parent.limit)
        return route_lengths(numbers, within, from_round)

    def iterate(self, context: ReadContext, start: int) -> Iterator[Any]:
        if self.size == 0:
            return
        number, within = divmod(start, self.parent.limit)
        while number < self._rounds:
            yield from self.parent.iterate(_in_round(context, number, self._rounds), within)
            number, within = number + 1, 0


class StreamRepeat(StreamNode):
    name = "repeat"
    hides_shuffles = True
    keeps_batches = True

    def __init__(self, parent: Node, rounds: Size) -> None:
        super().__init__(parent)
        self.rounds = rounds

    def arguments(self) -> str:
        return "" if self.rounds == math.inf else str(self.rounds)

    def cursor(self, context: ReadContext) -> Cursor:
        return _RepeatCursor(self.parent, self.rounds, context)


class _RepeatCursor(Cursor):
    """Ends after the last round, or after an empty one, since repeating that could go on for ever."""

    def __init__(self, parent: Node, rounds: Size, context: ReadContext) -> None:
        self._parent = parent
        self._rounds = rounds
        self._context = context
        self._source: Cursor | None = None
        self._start_round(0)

    def _start_round(self, number: int) -> None:
        self._number = number
        self._is_round_empty = True
        if number < self._rounds:
            self._source = self._parent.cursor(_in_round(self._context, number, self._rounds))

    def __next__(self) -> Any:
        while self._source is not None:
            element = next(self._source, END)
            if element is not END:
                self._is_round_empty = False
                return element
            self._source = None
            if not self._is_round_empty:
                self._start_round(self._number + 1)
        raise StopIteration

    def read(self, count: int) -> list[Any]:
        if self._source is None:
            return []
        elements = self._source.read(count)
        if elements:
            self._is_round_empty = False
        return elements + super().read(count - len(elements))

    def place(self) -> Place:
        return self._number, self._is_round_empty, self._source and self._source.place()

    def restore(self, place: Place) -> None:
        number, is_round_empty, source = place
        self._source = None
        if source is not None:
            self._source = self._parent.cursor(_in_round(self._context, number, self._rounds))
            self._source.restore(source)
        self._number, self._is_round_empty = number, is_round_empty
