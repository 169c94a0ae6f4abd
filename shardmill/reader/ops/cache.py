"""cache."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill.codec.data import Integers
from shardmill.reader.elements import collate
from shardmill.reader.elements.blocks import Block, Computed
from shardmill.reader.node import Node, Pass


class Cache(Node):
    """Keeps the first epoch. It hands out copies, since later steps may change elements in place."""

    name = "cache"
    keeps_batches = True

    def __init__(self, parent: Node) -> None:
        self.rebase(parent)

    def rebase(self, *parents: Node) -> None:
        super().rebase(*parents)
        self._by_position: dict[int, Any] = {}
        self._whole: list[Any] | None = None

    def fetch(self, positions: Integers, run: Pass) -> Block:
        def compute(wanted: Integers) -> Iterator[Any]:
            absent = [position for position in dict.fromkeys(wanted.tolist()) if position not in self._by_position]
            fresh = self.parent.fetch(np.array(absent), run.at(0)).elements() if absent else iter(())
            waiting = set(absent)
            for position in wanted.tolist():
                if position in waiting:
                    waiting.remove(position)
                    self._by_position[position] = next(fresh)
                yield collate.copy(self._by_position[position])

        return Computed(compute, positions)

    def stream(self, run: Pass) -> Iterator[Any]:
        if self._whole is not None:
            yield from map(collate.copy, self._whole)
            return
        seen = []
        for element in self.parent.iterate(run.at(0)):
            seen.append(collate.copy(element))
            yield element
        self._whole = seen
