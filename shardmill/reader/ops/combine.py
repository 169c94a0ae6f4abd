"""zip and concatenate."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill.codec.data import Integers
from shardmill.reader.elements import structure
from shardmill.reader.elements.blocks import Block, Zipped, route
from shardmill.reader.node import ENDLESS, Node, Pass, Size


class Zip(Node):
    name = "zip"
    keeps_batches = passes_blocks = True

    def __init__(self, nodes: Any) -> None:
        self._shape = structure.map_leaves(lambda _: None, nodes)
        super().__init__(*(node for _, node in structure.leaves(nodes)))

    def _arrange(self, items: Any) -> Any:
        remaining = iter(items)
        return structure.map_leaves(lambda _: next(remaining), self._shape)

    def measure(self) -> Size:
        return min(parent.size for parent in self.parents)

    def fetch(self, positions: Integers, run: Pass) -> Block:
        return Zipped(self._arrange([parent.fetch(positions, run) for parent in self.parents]))

    def stream(self, run: Pass) -> Iterator[Any]:
        return map(self._arrange, zip(*(parent.iterate(run) for parent in self.parents), strict=False))


class Concatenate(Node):
    name = "concatenate"
    keeps_batches = passes_blocks = True

    def measure(self) -> Size:
        return sum(parent.size for parent in self.parents)

    def fetch(self, positions: Integers, run: Pass) -> Block:
        first_size = int(min(self.parent.size, ENDLESS))
        which = (positions >= first_size).astype(np.int64)
        return route(which, positions - which * first_size, lambda part, wanted: self.parents[part].fetch(wanted, run))

    def stream(self, run: Pass) -> Iterator[Any]:
        for parent in self.parents:
            yield from parent.iterate(run)
