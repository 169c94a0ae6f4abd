"""batch, padded_batch and unbatch, and each rank's share of a batch."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill import machine
from shardmill.codec.data import Flags, Integers
from shardmill.errors import ConfigError
from shardmill.reader.elements import collate
from shardmill.reader.elements.blocks import Block, Computed
from shardmill.reader.elements.padding import Padding
from shardmill.reader.node import ENDLESS, Node, Pass, Size
from shardmill.reader.threads import map_in_order

MASK = "batch_mask"

_MOST_THREADS = 4
"""With more, they wait for the GIL."""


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

    def _bounds(self, rows: int) -> tuple[int, int]:
        return -(-rows * self.rank // self.world_size), -(-rows * (self.rank + 1) // self.world_size)

    def rows_of(self, rows: int, full_size: int) -> Integers:
        """Which rows of a global batch to stack. There is always one, to show what an empty batch looks like."""
        start, end = self._bounds(rows)
        if self.remainder == "pad":
            return (start + np.arange(-(-full_size // self.world_size))) % rows
        return np.arange(start, end) if start < end else np.arange(1)

    def finish(self, batch: Any, rows: int, full_size: int) -> Any:
        """From those rows, stacked."""
        start, end = self._bounds(rows)
        if self.remainder == "pad":
            return _with_mask(batch, np.arange(-(-full_size // self.world_size)) < end - start)
        return batch if start < end else collate.select(batch, slice(0))


WHOLE = Share(0, 1, "keep")


class Batching(Node):
    """A step that makes batches."""

    makes_batches = True
    share = WHOLE
    is_distributed = False
    drop_remainder: bool
    padding: Padding | None

    def from_list(self, elements: list[Any], full_size: int, join: Callable[[Sequence[Any]], Any]) -> Any:
        if not self.is_distributed:
            return join(elements)
        chosen = [elements[row] for row in self.share.rows_of(len(elements), full_size).tolist()]
        return self.share.finish(join(chosen), len(elements), full_size)

    def distributed(self, share: Share) -> Node:
        if rank_of(self) is not None:
            raise ConfigError("This dataset is already distributed. Call distribute once.")
        clone = copy.copy(self)
        clone.share, clone.is_distributed = share, True
        clone.drop_remainder = self.drop_remainder or share.remainder == "drop"
        clone.rebase(*self.parents)
        return clone


def rank_of(node: Node) -> int | None:
    """None unless the pipeline is distributed."""
    return next((step.share.rank for step in node.walk() if isinstance(step, Batching) and step.is_distributed), None)


class Batch(Batching):
    name = "batch"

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

    @property
    def _fuses(self) -> bool:
        """Whether several batches can be parsed as one and then cut apart, which spreads Python's cost per call."""
        return self.is_indexed and self.parent.is_columnar and not self.padding

    @property
    def grain(self) -> int:
        return max(self.parent.grain * self.share.world_size // self._batch_size, 1) if self._fuses else 1

    def _batches_at(self, positions: Sequence[int], run: Pass) -> list[Any]:
        full_size, share = self._batch_size, self.share
        sizes = [int(min(full_size, self.parent.size - position * full_size)) for position in positions]
        rows = [share.rows_of(size, full_size) + at * full_size for size, at in zip(sizes, positions, strict=True)]
        block = self.parent.fetch(np.concatenate(rows), run)
        batches = [self.padding(list(block.elements())) if self.padding else block.stack()]
        if len(rows) > 1:
            bounds = itertools.pairwise(itertools.accumulate(map(len, rows), initial=0))
            batches = [collate.select(batches[0], slice(*pair)) for pair in bounds]
        return [share.finish(batch, size, full_size) for batch, size in zip(batches, sizes, strict=True)]

    def fetch(self, positions: Integers, run: Pass) -> Block:
        def compute(wanted: Integers) -> Iterator[Any]:
            grain = self.grain
            for start in range(0, len(wanted), grain):
                yield from self._batches_at(wanted[start : start + grain].tolist(), run)

        return Computed(compute, positions)

    def iterate(self, run: Pass, start: int = 0) -> Iterator[Any]:
        if not self._fuses or self.size - start <= self.grain:
            return super().iterate(run, start)
        size, grain = int(min(self.size, ENDLESS)), self.grain
        groups = (range(first, min(first + grain, size)) for first in range(start, size, grain))
        machine.expect_large_buffers()
        threads = min(machine.cores() + 1, _MOST_THREADS)  # One is mostly waiting for the GIL.
        parsed = map_in_order(lambda group: self._batches_at(group, run), groups, threads, run.scope)
        return itertools.chain.from_iterable(parsed)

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
