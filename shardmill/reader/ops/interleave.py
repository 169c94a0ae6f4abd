"""interleave, and flat_map, which is its simplest case."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from shardmill.reader.node import Chance, Node, Pass
from shardmill.reader.threads import in_background

_READ_AHEAD = 64


def take_turns(sources: Iterator[Iterator[Any]], cycle: int, block: int) -> Iterator[Any]:
    """In tf.data's order: a source that ends gives up its turn, and the next one takes its place."""
    slots: list[Iterator[Any] | None] = [next(sources, None) for _ in range(cycle)]
    while any(slots):
        for index, slot in enumerate(slots):
            taken = 0
            for element in itertools.islice(slot or (), block):
                taken += 1
                yield element
            if slot and taken < block:
                slots[index] = next(sources, None)


class Interleave(Node):
    name = "interleave"
    stream_advice = "Join datasets with concatenate or sample_from_datasets, which keep positions."

    def __init__(self, parent: Node, expand: Callable[[Any], Node], cycle: int, block: int, threaded: bool) -> None:
        super().__init__(parent)
        self._expand, self._cycle, self._block, self._threaded = expand, cycle, block, threaded
        self.chance = Chance(0)  # It counts epochs for any shuffles inside.

    def _open(self, element: Any, position: int, run: Pass) -> Iterator[Any]:
        inner = self._expand(element).iterate(Pass(run.epoch, run.scope, nesting=(*run.nesting, position)))
        return in_background(inner, max(_READ_AHEAD, self._block), run.scope) if self._threaded else inner

    def stream(self, run: Pass) -> Iterator[Any]:
        opened = (self._open(element, position, run) for position, element in enumerate(self.parent.iterate(run)))
        return take_turns(opened, self._cycle, self._block)


class FlatMap(Interleave):
    name = "flat_map"

    def __init__(self, parent: Node, expand: Callable[[Any], Node]) -> None:
        super().__init__(parent, expand, cycle=1, block=2**62, threaded=False)
