"""The cursor that takes elements from several others in turn."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from shardmill.reader.cursors import END, Cursor, Place, changed_error, reread

_READ_AHEAD = 64

OpenElement = Callable[[Any, int], tuple[str, Cursor]]
"""Makes a cursor from an element and its position. The text names what it reads, to check a saved place against."""


class _Slot(NamedTuple):
    """The cursor that was made from the element at `position`."""

    position: int
    before: Place
    """The source's place before that element."""
    outline: str
    cursor: Cursor


class InterleaveCursor(Cursor):
    """Opens a cursor for each element of `source`, and takes turns among `cycle` of them.

    The order is tf.data's: a cursor that ends gives up its turn, and the next one takes its slot.
    Restoring reads the source again from the oldest element that has a slot, and opens only those that have one.
    """

    def __init__(self, source: Cursor, open_element: OpenElement, cycle: int, turn_length: int) -> None:
        self._source = source
        self._open_element = open_element
        self._cycle = cycle
        self._turn_length = turn_length
        self._opened = 0
        self._slots: list[_Slot | None] = []
        self._turn = 0
        self._taken_in_turn = 0

    def _open_next(self) -> _Slot | None:
        before = self._source.place()
        element = next(self._source, END)
        if element is END:
            return None
        position, self._opened = self._opened, self._opened + 1
        return _Slot(position, before, *self._open_element(element, position))

    def _end_turn(self) -> None:
        self._turn = (self._turn + 1) % self._cycle
        self._taken_in_turn = 0

    def __next__(self) -> Any:
        if not self._slots:
            self._slots = [self._open_next() for _ in range(self._cycle)]
        while True:
            slot = self._slots[self._turn]
            if slot is not None:
                element = next(slot.cursor, END)
                if element is not END:
                    self._taken_in_turn += 1
                    if self._taken_in_turn == self._turn_length:
                        self._end_turn()
                    return element
                self._slots[self._turn] = self._open_next()
            elif not any(self._slots):
                raise StopIteration
            self._end_turn()

    def read(self, count: int) -> list[Any]:
        if self._cycle > 1:
            return super().read(count)
        elements: list[Any] = []
        while len(elements) < count and (first := next(self, END)) is not END:  # With one slot, turns do not matter.
            [slot] = self._slots
            assert slot is not None
            elements += [first, *slot.cursor.read(count - len(elements) - 1)]
        return elements

    def place(self) -> Place:
        slots = tuple([slot and (slot.position, slot.outline, slot.cursor.place()) for slot in self._slots])
        oldest = min(filter(None, self._slots), default=None)  # Positions differ, so only they are compared.
        source = self._source.place() if oldest is None else oldest.before
        return self._opened, self._turn, self._taken_in_turn, slots, source

    def restore(self, place: Place) -> None:
        self._opened, self._turn, self._taken_in_turn, slots, source = place
        self._source.restore(source)
        self._slots = [None] * len(slots)
        indices = {saved[0]: index for index, saved in enumerate(slots) if saved}
        for position in range(min(indices, default=self._opened), self._opened):
            before = self._source.place()
            [element] = reread(self._source, 1)
            if position in indices:
                _, saved_outline, saved_place = slots[indices[position]]
                outline, cursor = self._open_element(element, position)
                if outline != saved_outline:
                    raise changed_error(f"element {position:,} was expanded to {saved_outline}, and now to {outline}")
                cursor.restore(saved_place)
                self._slots[indices[position]] = _Slot(position, before, outline, cursor)
