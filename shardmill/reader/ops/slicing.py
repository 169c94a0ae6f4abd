"""repeat, take, skip and shard."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill.codec.data import Integers
from shardmill.reader.elements.blocks import Block, route
from shardmill.reader.node import ENDLESS, Node, Pass, Size

_ROUNDS_IF_ENDLESS = 2**32


class Repeat(Node):
    name = "repeat"
    keeps_batches = passes_blocks = True

    def __init__(self, parent: Node, count: Size) -> None:
        self._count = count
        super().__init__(parent)

    def measure(self) -> Size:
        return self.parent.size * self._count if self.parent.size and self._count else 0

    def arguments(self) -> str:
        return "" if self._count == math.inf else str(self._count)

    def _round(self, run: Pass, number: int) -> Pass:
        return run.at(run.epoch * int(min(self._count, _ROUNDS_IF_ENDLESS)) + number)

    def fetch(self, positions: Integers, run: Pass) -> Block:
        rounds, within = np.divmod(positions, int(min(self.parent.size, ENDLESS)))
        return route(rounds, within, lambda number, wanted: self.parent.fetch(wanted, self._round(run, number)))

    def _rounds_from(self, run: Pass, number: int, start: int) -> Iterator[Any]:
        while number < self._count:
            empty = True
            for element in self.parent.iterate(self._round(run, number), start):
                empty = False
                yield element
            if empty:
                return
            number, start = number + 1, 0

    def iterate(self, run: Pass, start: int = 0) -> Iterator[Any]:
        if self.is_indexed and self.size:
            return self._rounds_from(run, *divmod(start, int(min(self.parent.size, ENDLESS))))
        return itertools.islice(self._rounds_from(run, 0, 0), start, None)


class Take(Node):
    name = "take"
    keeps_batches = passes_blocks = True

    def __init__(self, parent: Node, count: int) -> None:
        self._count = count
        super().__init__(parent)

    def measure(self) -> Size:
        return min(self.parent.size, self._count)

    def arguments(self) -> str:
        return str(self._count)

    def fetch(self, positions: Integers, run: Pass) -> Block:
        return self.parent.fetch(positions, run)

    def iterate(self, run: Pass, start: int = 0) -> Iterator[Any]:
        return itertools.islice(self.parent.iterate(run, start), max(self._count - start, 0))


class Skip(Node):
    name = "skip"
    keeps_batches = passes_blocks = True

    def __init__(self, parent: Node, count: int) -> None:
        self._count = count
        super().__init__(parent)

    def measure(self) -> Size:
        return max(self.parent.size - self._count, 0)

    def arguments(self) -> str:
        return str(self._count)

    def fetch(self, positions: Integers, run: Pass) -> Block:
        return self.parent.fetch(positions + self._count, run)

    def iterate(self, run: Pass, start: int = 0) -> Iterator[Any]:
        return self.parent.iterate(run, start + self._count)


class Shard(Node):
    name = "shard"
    keeps_batches = passes_blocks = True

    def __init__(self, parent: Node, count: int, index: int) -> None:
        self._count, self._index = count, index
        super().__init__(parent)

    def measure(self) -> Size:
        size = self.parent.size
        return size if size == math.inf else len(range(self._index, int(size), self._count))

    def arguments(self) -> str:
        return f"{self._count}, {self._index}"

    def fetch(self, positions: Integers, run: Pass) -> Block:
        return self.parent.fetch(positions * self._count + self._index, run)

    def stream(self, run: Pass) -> Iterator[Any]:
        return itertools.islice(self.parent.iterate(run), self._index, None, self._count)
