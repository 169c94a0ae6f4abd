"""batch, padded_batch and unbatch, and each rank's share of a batch."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.codec.data import Flags, Integers
from shardmill.errors import ConfigError
from shardmill.reader import collate
from shardmill.reader.blocks import Block, Computed
from shardmill.reader.node import Node, Pass, Size
from shardmill.reader.padding import Padding

MASK = "batch_mask"


def _with_mask(batch: Any, mask: Flags) -> Any:
    if not isinstance(batch, Mapping):
        return (*batch, mask) if type(batch) is tuple else (batch, mask)
    if MASK in batch:
        raise ConfigError(f'remainder="pad" adds {MASK!r}, but the elements have that feature. Rename it in a map.')
    return {**batch, MASK: mask}


@dataclass(frozen=True)
class Share:
    """One rank's part of every global batch."""

    rank: int
    world_size: int
    remainder: str

    def take(self, rows: int, full_size: int, make: Callable[[Integers], Any]) -> Any:
        """From a global batch of `rows` rows. `make` gives a batch of some of them."""
        start, end = (-(-rows * rank // self.world_size) for rank in (self.rank, self.rank + 1))
        if self.remainder == "pad":
            places = start + np.arange(-(-full_size // self.world_size))
            return _with_mask(make(places % rows), places < end)
        if start == end:  # One row shows what an empty batch looks like.
            return collate.select(make(np.arange(1)), slice(0))
        return make(np.arange(start, end))


class Batching(Node):
    """A step that makes batches."""

    share: Share | None = None
    drop_remainder: bool
    padding: Padding | None

    def cut(self, rows: int, full_size: int, make: Callable[[Integers], Any]) -> Any:
        return self.share.take(rows, full_size, make) if self.share else make(np.arange(rows))

    def from_list(self, elements: list[Any], full_size: int, join: Callable[[Sequence[Any]], Any]) -> Any:
        if not self.share:
            return join(elements)
        return self.cut(len(elements), full_size, lambda rows: join([elements[row] for row in rows.tolist()]))

    def distributed(self, share: Share) -> Node:
        if rank_of(self) is not None:
            raise ConfigError("This dataset is already distributed. Call distribute once.")
        clone = copy.copy(self)
        clone.share, clone.drop_remainder = share, self.drop_remainder or share.remainder == "drop"
        clone.rebase(*self.parents)
        return clone


def rank_of(node: Node) -> int | None:
    """None unless the pipeline is distributed."""
    return next((step.share.rank for step in node.walk() if isinstance(step, Batching) and step.share), None)


class Batch(Batching):
    name = "batch"
    grain = 1

    def __init__(self, parent: Node, batch_size: int, drop_remainder: bool, padding: Padding | None = None) -> None:
        self._batch_size, self.drop_remainder, self.padding = batch_size, drop_remainder, padding
        super().__init__(parent)

    def measure(self) -> Size:
        size = self.parent.size
        if size == math.inf:
            return size
        return size // self._batch_size if self.drop_remainder else -(-size // self._batch_size)

    def arguments(self) -> str:
        return f"{self._batch_size}, drop_remainder" if self.drop_remainder else str(self._batch_size)

    def _batch_at(self, position: int, run: Pass) -> Any:
        first = position * self._batch_size

        def make(rows: Integers) -> Any:
            block = self.parent.fetch(rows + first, run)
            return self.padding(list(block.elements())) if self.padding else block.stack()

        return self.cut(int(min(self._batch_size, self.parent.size - first)), self._batch_size, make)

    def fetch(self, positions: Integers, run: Pass) -> Block:
        return Computed(lambda wanted: (self._batch_at(position, run) for position in wanted.tolist()), positions)

    def stream(self, run: Pass) -> Iterator[Any]:
        source = self.parent.iterate(run)
        while elements := list(itertools.islice(source, self._batch_size)):
            if len(elements) == self._batch_size or not self.drop_remainder:
                yield self.from_list(elements, self._batch_size, self.padding or collate.stack)


class Unbatch(Node):
    name = "unbatch"
    stream_advice = "Map single elements, so that there are no batches to undo."

    def stream(self, run: Pass) -> Iterator[Any]:
        for batch in map(collate.as_batch, self.parent.iterate(run)):
            collate.count_rows(batch)
            yield from collate.unstack(batch)
