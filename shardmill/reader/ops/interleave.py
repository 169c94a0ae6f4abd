"""interleave, and flat_map, which is its simplest case: each element is expanded to a Dataset."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from shardmill.reader.context import Randomness, ReadContext
from shardmill.reader.cursors import END, Cursor
from shardmill.reader.nodes import ENDLESS, Node, StreamNode
from shardmill.reader.threads import in_background

_READ_AHEAD = 64


class InterleaveCursor(Cursor):
    """Opens an iterator for each element of `source`, and takes turns among `cycle` of them.

    The order is tf.data's: an iterator that ends gives up its turn, and the next one takes its slot.
    `open_element` is given an element and its position.
    """

    def __init__(
        self, source: Cursor, open_element: Callable[[Any, int], Iterator[Any]], cycle: int, turn_length: int
    ) -> None:
        self._source = source
        self._open_element = open_element
        self._cycle = cycle
        self._turn_length = turn_length
        self._opened = 0
        self._slots: list[Iterator[Any] | None] = []
        self._turn = 0
        self._taken_in_turn = 0

    def _open_next(self) -> Iterator[Any] | None:
        element = next(self._source, END)
        if element is END:
            return None
        self._opened += 1
        return self._open_element(element, self._opened - 1)

    def _end_turn(self) -> None:
        self._turn = (self._turn + 1) % self._cycle
        self._taken_in_turn = 0

    def __next__(self) -> Any:
        if not self._slots:
            self._slots = [self._open_next() for _ in range(self._cycle)]
        while True:
            slot = self._slots[self._turn]
            if slot is not None:
                element = next(slot, END)
                if element is not END:
                    self._taken_in_turn += 1
                    if self._taken_in_turn == self._turn_length:
                        self._end_turn()
                    return element
                self._slots[self._turn] = self._open_next()
            elif not any(self._slots):
                raise StopIteration
            self._end_turn()


class Interleave(StreamNode):
    name = "interleave"
    advice = "Join datasets with concatenate or sample_from_datasets, which keep positions."

    def __init__(
        self, parent: Node, expand: Callable[[Any], Node], cycle: int, turn_length: int, threaded: bool
    ) -> None:
        super().__init__(parent)
        self._expand = expand
        self._cycle = cycle
        self._turn_length = turn_length
        self._threaded = threaded
        self.randomness = Randomness(0)  # It counts epochs for any shuffles inside.

    def _open(self, context: ReadContext, element: Any, position: int) -> Iterator[Any]:
        inner = self._expand(element).cursor(context.nested(position))
        if self._threaded:
            return in_background(inner, max(_READ_AHEAD, self._turn_length), context.pool)
        return inner

    def cursor(self, context: ReadContext) -> Cursor:
        open_element = functools.partial(self._open, context)
        return InterleaveCursor(self.parent.cursor(context), open_element, self._cycle, self._turn_length)


class FlatMap(Interleave):
    name = "flat_map"

    def __init__(self, parent: Node, expand: Callable[[Any], Node]) -> None:
        super().__init__(parent, expand, cycle=1, turn_length=ENDLESS, threaded=False)
