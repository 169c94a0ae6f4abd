"""prefetch and prefetch_to_device: a thread reads ahead of the consumer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self

from shardmill.codec.data import Integers
from shardmill.reader.context import ReadContext
from shardmill.reader.cursors import AheadCursor, Cursor
from shardmill.reader.elements.selections import Computed, Selection
from shardmill.reader.nodes import IndexedNode, Node, StreamNode
from shardmill.reader.threads import in_background


class Device(Protocol):
    def fed_by(self, node: Node) -> Device:
        """Checks that it can take this pipeline's batches, and returns the device to send them to."""

    def send(self, batches: Iterator[Any]) -> Iterator[Callable[[], Any]]:
        """Starts each batch's copy. The consumer's thread calls what this yields, to get the batch."""


class Prefetching(Node):
    """What the two types of prefetch share. With a device, the thread also starts each element's copy."""

    keeps_batches = True

    def __init__(self, parent: Node, depth: int, device: Device | None = None) -> None:
        self.name = "prefetch" if device is None else "prefetch_to_device"
        self.device = device and device.fed_by(parent)
        self._depth = depth
        super().__init__(parent)

    def describe(self) -> str:
        """Leaves this step out, so that a state can be resumed with other prefetching."""
        return self.parent.describe()

    def with_parents(self, *parents: Node) -> Self:
        clone = super().with_parents(*parents)
        clone.device = self.device and self.device.fed_by(clone.parent)
        return clone

    def _read_ahead(self, elements: Iterator[Any], context: ReadContext) -> Iterator[Any]:
        if self.device is None:
            return in_background(elements, self._depth, context.pool)
        arrivals = in_background(self.device.send(elements), self._depth, context.pool)
        return (arrive() for arrive in arrivals)


class Prefetch(Prefetching, IndexedNode):
    keeps_positions = True

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        device = self.device
        if device is None:
            return self.parent.fetch(positions, context)

        def compute(wanted: Integers) -> Iterator[Any]:
            arrivals = device.send(self.parent.fetch(wanted, context).elements())
            return (arrive() for arrive in arrivals)

        return Computed(compute, positions)

    def lengths(self, feature: str, positions: Integers, context: ReadContext) -> Integers:
        return self.parent.lengths(feature, positions, context)

    def iterate(self, context: ReadContext, start: int) -> Iterator[Any]:
        return self._read_ahead(self.parent.iterate(context, start), context)


class StreamPrefetch(Prefetching, StreamNode):
    def cursor(self, context: ReadContext) -> Cursor:
        return self.cursor_from(context, 0)

    def cursor_from(self, context: ReadContext, start: int) -> Cursor:
        return AheadCursor(
            self.parent.cursor_from(context, start), functools.partial(self._read_ahead, context=context)
        )
