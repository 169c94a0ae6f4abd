"""zip and concatenate: several datasets side by side, or end to end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardmill.codec.data import Integers
from shardmill.reader.context import ReadContext
from shardmill.reader.cursors import END, Cursor, Place
from shardmill.reader.elements import structure
from shardmill.reader.elements.lists import route_lengths
from shardmill.reader.elements.selections import Selection, Zipped, route
from shardmill.reader.nodes import IndexedNode, Node, RecordRange, Size, StreamNode


class Zip(IndexedNode):
    """`template` is the structure of an element, with a leaf for each parent."""

    name = "zip"
    keeps_batches = True
    keeps_columnar = True
    keeps_positions = True

    def __init__(self, parents: Sequence[IndexedNode], template: Any) -> None:
        self._template = template
        super().__init__(*parents)

    def measure(self) -> Size:
        return min(parent.size for parent in self.parents)

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        selections = [parent.fetch(positions, context) for parent in self.parents]
        return Zipped(structure.unflatten(self._template, selections))


class StreamZip(StreamNode):
    name = "zip"
    keeps_batches = True

    def __init__(self, parents: Sequence[Node], template: Any) -> None:
        super().__init__(*parents)
        self._template = template

    def cursor(self, context: ReadContext) -> Cursor:
        return _ZipCursor([parent.cursor(context) for parent in self.parents], self._template)


class _ZipCursor(Cursor):
    def __init__(self, sources: list[Cursor], template: Any) -> None:
        self._sources = sources
        self._template = template

    def __next__(self) -> Any:
        if not self._sources:
            raise StopIteration
        try:
            leaves = [next(source) for source in self._sources]
        except StopIteration:
            self._sources = []  # Dropping the longer ones stops their background work.
            raise
        return structure.unflatten(self._template, leaves)

    def place(self) -> Place:
        return tuple([source.place() for source in self._sources])

    def restore(self, place: Place) -> None:
        if not place:
            self._sources = []
        for source, saved in zip(self._sources, place, strict=True):
            source.restore(saved)


class Concatenate(IndexedNode):
    name = "concatenate"
    keeps_batches = True
    keeps_columnar = True

    def measure(self) -> Size:
        return sum(parent.size for parent in self.parents)

    def _locate(self, positions: Integers) -> tuple[Integers, Integers]:
        """Finds each element's parent, and its position there."""
        first_size = self.parent.limit
        which = (positions >= first_size).astype(np.int64)
        return which, positions - which * first_size

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        which, within = self._locate(positions)
        return route(which, within, lambda index, wanted: self.parents[index].fetch(wanted, context))

    def lengths(self, feature: str, positions: Integers, context: ReadContext) -> Integers:
        which, within = self._locate(positions)
        return route_lengths(which, within, lambda index, wanted: self.parents[index].lengths(feature, wanted, context))

    def record_ranges(self, start: int, end: int) -> list[RecordRange]:
        seam = self.parent.limit
        parts = zip(self.parents, [(start, min(end, seam)), (max(start - seam, 0), end - seam)], strict=True)
        return [found for parent, (first, stop) in parts if first < stop for found in parent.record_ranges(first, stop)]


class StreamConcatenate(StreamNode):
    name = "concatenate"
    keeps_batches = True

    def cursor(self, context: ReadContext) -> Cursor:
        return _ConcatenateCursor(self.parents, context)


class _ConcatenateCursor(Cursor):
    def __init__(self, parents: Sequence[Node], context: ReadContext) -> None:
        self._parents = parents
        self._context = context
        self._open(0)

    def _open(self, index: int) -> None:
        self._index = index
        self._source = self._parents[index].cursor(self._context)

    def __next__(self) -> Any:
        while (element := next(self._source, END)) is END:
            if self._index + 1 == len(self._parents):
                raise StopIteration
            self._open(self._index + 1)
        return element

    def read(self, count: int) -> list[Any]:
        elements = self._source.read(count)
        return elements + super().read(count - len(elements))

    def place(self) -> Place:
        return self._index, self._source.place()

    def restore(self, place: Place) -> None:
        index, source = place
        self._open(index)
        self._source.restore(source)
