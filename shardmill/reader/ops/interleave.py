"""interleave, and flat_map, which is its simplest case: each element is expanded to a Dataset."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from shardmill.reader.context import Randomness, ReadContext
from shardmill.reader.cursors import AheadCursor, Cursor, TimedCursor
from shardmill.reader.interleaving import InterleaveCursor
from shardmill.reader.nodes import ENDLESS, Node, StreamNode
from shardmill.reader.ops.batch import share_of
from shardmill.reader.ops.prefetch import Prefetching
from shardmill.reader.threads import in_background

_READ_AHEAD = 64

OpenElement = Callable[[Any, int], tuple[str, Cursor]]
"""Makes a cursor from an element and its position. The text names what it reads, to check a saved place against."""


def _outline(node: Node) -> str:
    """Names a nested pipeline's steps. Their arguments are left out, since describing data means hashing it."""
    steps = ".".join(step.name for step in node.walk() if not isinstance(step, Prefetching))
    share = share_of(node)
    return steps if share is None else f"{steps} for {share.describe()}"


class Interleave(StreamNode):
    name = "interleave"
    looks_at_elements = True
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

    def arguments(self) -> str:
        return f"{self._cycle}, {self._turn_length}" if self._cycle > 1 else ""

    def _open(self, context: ReadContext, element: Any, position: int) -> tuple[str, Cursor]:
        node = self._expand(element)
        cursor = node.cursor(context.nested(position))
        if self._threaded:
            depth = max(_READ_AHEAD, self._turn_length)
            cursor = AheadCursor(cursor, functools.partial(in_background, capacity=depth, pool=context.pool))
        return _outline(node), cursor

    def cursor(self, context: ReadContext) -> Cursor:
        open_element = functools.partial(self._open, context)
        cursor = InterleaveCursor(self.parent.cursor(context), open_element, self._cycle, self._turn_length)
        return TimedCursor(cursor, context.stopwatch(self))


class FlatMap(Interleave):
    name = "flat_map"

    def __init__(self, parent: Node, expand: Callable[[Any], Node]) -> None:
        super().__init__(parent, expand, cycle=1, turn_length=ENDLESS, threaded=False)
