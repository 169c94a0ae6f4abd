"""batch, padded_batch and unbatch, and each rank's share of a batch."""

from __future__ import annotations

import abc
import contextlib
import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from shardmill import machine
from shardmill.codec.data import Flags, Integers
from shardmill.errors import ConfigError
from shardmill.reader.context import ReadContext
from shardmill.reader.cursors import ChainCursor, Cursor, Place, RelayCursor, TimedCursor
from shardmill.reader.elements import collate, structure
from shardmill.reader.elements.padding import Padding
from shardmill.reader.elements.selections import Computed, Selection
from shardmill.reader.nodes import IndexedNode, Node, Size, StreamNode
from shardmill.reader.ops import stored
from shardmill.reader.threads import map_in_order

MASK = "batch_mask"

_MOST_THREADS = 4
"""With more, they wait for the GIL."""

_MOST_PADDED_BYTES = 32 << 20
"""How much one thread pads ahead of the consumer. Padding can make a few records very large."""


def _divide_up(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def _with_mask(batch: Any, mask: Flags) -> Any:
    if not isinstance(batch, Mapping):
        return (*batch, mask) if type(batch) is tuple else (batch, mask)
    if MASK in batch:
        raise ConfigError(f'remainder="pad" adds {MASK!r}, but the elements have that feature. Rename it in a map.')
    return {**batch, MASK: mask}


@dataclass(frozen=True)
class Share:
    """One rank's part of every global batch. A batch has `size` elements, which is `full_size` in all but the last."""

    rank: int
    world_size: int
    remainder: str
    lanes: int = 1
    """Element `i` of a batch is in lane `i % lanes`. A rank gets the elements of as few lanes as it can."""

    def describe(self) -> str:
        """Names the share as a saved state does."""
        return f"rank {self.rank} of {self.world_size}" + (", padded" if self.remainder == "pad" else "")

    def _own(self, size: int) -> Integers:
        if self.lanes % self.world_size == 0:
            return np.arange(self.rank, size, self.world_size)
        start, end = (_divide_up(size * rank, self.world_size) for rank in (self.rank, self.rank + 1))
        if self.lanes == 1:
            return np.arange(start, end)
        return np.sort(np.argsort(np.arange(size) % self.lanes, kind="stable")[start:end])

    def indices(self, size: int, full_size: int) -> Integers:
        """Chooses the elements to stack. There is always one, to show what an empty batch looks like."""
        own = self._own(size)
        if self.remainder != "pad":
            return own if len(own) else np.arange(1)
        count = _divide_up(full_size, self.world_size)
        if self.lanes > 1 and len(own):  # Filling from other lanes would download their runs.
            return np.resize(own, count)
        return (_divide_up(size * self.rank, self.world_size) + np.arange(count)) % size

    def finish(self, batch: Any, size: int, full_size: int) -> Any:
        """Takes those elements, stacked, and masks or removes any that are not this rank's."""
        if self.remainder == "pad":
            return _with_mask(batch, np.arange(_divide_up(full_size, self.world_size)) < len(self._own(size)))
        return batch if size >= self.world_size or len(self._own(size)) else collate.select(batch, slice(0))


WHOLE = Share(0, 1, "keep")


class Batching(Node):
    """What the steps that make batches share, whether they are indexed or streams. `distribute` acts here."""

    makes_batches = True
    pads_alike = False
    """Whether every rank pads a batch to the same shape, even where `padded_shapes` leaves it free."""

    def __init__(self, parent: Node, drop_remainder: bool, padding: Padding | None) -> None:
        self.drop_remainder = drop_remainder
        self.padding = padding
        self.share = WHOLE
        self.is_distributed = False
        super().__init__(parent)

    def join_share(self, elements: list[Any], full_size: int, join: Callable[[Sequence[Any]], Any]) -> Any:
        """Joins this rank's part of a global batch's elements."""
        if not self.is_distributed:
            return join(elements)
        chosen = [elements[index] for index in self.share.indices(len(elements), full_size).tolist()]
        return self.share.finish(join(chosen), len(elements), full_size)

    def distributed(self, share: Share) -> Node:
        if rank_of(self) is not None:
            raise ConfigError("This dataset is already distributed. Call distribute once.")
        clone = copy.copy(self)
        clone.share = share
        clone.is_distributed = True
        clone.drop_remainder = self.drop_remainder or share.remainder == "drop"
        return clone.with_parents(*self.parents)  # An indexed node measures itself again.


def share_of(node: Node) -> Share | None:
    """Finds the share that the pipeline is distributed to. Returns None if it is not distributed."""
    for step in node.walk():
        if isinstance(step, Batching) and step.is_distributed:
            return step.share
    return None


def rank_of(node: Node) -> int | None:
    """Finds the rank that the pipeline is distributed to. Returns None if it is not distributed."""
    share = share_of(node)
    return None if share is None else share.rank


class Members(NamedTuple):
    """What one rank reads of one batch."""

    positions: Integers
    """The parent's positions of the elements to stack."""
    size: int
    """The elements in the global batch."""
    full_size: int


def _made_ahead(batches: Iterator[Any]) -> Iterator[Any]:
    """Makes batches now, up to a limit on their bytes. The rest are made as they are taken."""
    made, total = [], 0
    for batch in batches:
        made.append(batch)
        total += sum(getattr(leaf, "nbytes", 0) for _, leaf in structure.leaves(batch))
        if total > _MOST_PADDED_BYTES:
            break
    return itertools.chain(made, batches)


class IndexedBatching(Batching, IndexedNode):
    """Makes batches from positions. A subclass defines `members`, `mean_batch_size` and `measure`."""

    lanes = 1

    @abc.abstractmethod
    def members(self, positions: Integers, context: ReadContext) -> list[Members]:
        """Chooses this rank's elements of the batches at some positions."""

    @property
    @abc.abstractmethod
    def mean_batch_size(self) -> int:
        """About how many elements a global batch has."""

    @property
    def _fuses(self) -> bool:
        """Whether several batches can be parsed as one and then sliced, which spreads Python's cost per call."""
        return self.parent.is_columnar

    @property
    def fetch_size(self) -> int:
        if not self._fuses:
            return 1
        return max(self.parent.fetch_size * self.share.world_size // self.mean_batch_size, 1)

    def _join(self, selection: Selection, parts: list[slice]) -> Iterator[Any]:
        """Makes a batch of each part of a selection."""
        if not self.padding:
            return _sliced(selection.stack(), parts)
        if self._fuses or stored.is_parsed_at_once(self.parent):
            with contextlib.suppress(collate.ShapeMismatch):  # Joined datasets may have different fixed shapes.
                return map(self.padding.pad_stacked, _sliced(selection.stack(), parts))
        elements = list(selection.elements())
        return map(self.padding, (elements[part] for part in parts))

    def batches_at(self, positions: Integers, context: ReadContext) -> Iterator[Any]:
        """Makes up to `fetch_size` batches from one fetch of the parent."""
        return context.stopwatch(self).call(self._make_batches, positions, context)

    def _make_batches(self, positions: Integers, context: ReadContext) -> Iterator[Any]:
        members = self.members(positions, context)
        selection = self.parent.fetch(np.concatenate([item.positions for item in members]), context)
        bounds = itertools.accumulate((len(item.positions) for item in members), initial=0)
        joined = self._join(selection, [slice(start, end) for start, end in itertools.pairwise(bounds)])
        batches = (
            self.share.finish(batch, item.size, item.full_size) for batch, item in zip(joined, members, strict=True)
        )
        return _made_ahead(batches) if self.padding else iter(list(batches))

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        def compute(wanted: Integers) -> Iterator[Any]:
            step = self.fetch_size
            for start in range(0, len(wanted), step):
                yield from self.batches_at(wanted[start : start + step], context)

        return Computed(compute, positions)

    def iterate(self, context: ReadContext, start: int) -> Iterator[Any]:
        if not self._fuses or self.size - start <= self.fetch_size:
            return super().iterate(context, start)
        threads = min(machine.cores() + 1, _MOST_THREADS)  # One is mostly waiting for the GIL.
        ranges = self.position_ranges(start)
        parsed = map_in_order(lambda positions: self.batches_at(positions, context), ranges, threads, context.pool)
        return itertools.chain.from_iterable(parsed)


def _sliced(batch: Any, parts: list[slice]) -> Iterator[Any]:
    return iter([batch]) if len(parts) == 1 else (collate.select(batch, part) for part in parts)


class Batch(IndexedBatching):
    name = "batch"

    def __init__(self, parent: IndexedNode, batch_size: int, drop_remainder: bool, padding: Padding | None) -> None:
        self.batch_size = batch_size
        super().__init__(parent, drop_remainder, padding)

    def measure(self) -> Size:
        if self.parent.size == math.inf:
            return math.inf
        if self.drop_remainder:
            return self.parent.size // self.batch_size
        return _divide_up(int(self.parent.size), self.batch_size)

    def arguments(self) -> str:
        return f"{self.batch_size}, drop_remainder" if self.drop_remainder else str(self.batch_size)

    def parent_count(self, count: int) -> int:
        return int(min(count * self.batch_size, self.parent.size))

    def distributed(self, share: Share) -> Node:
        return super().distributed(replace(share, lanes=self.parent.lanes))

    @property
    def mean_batch_size(self) -> int:
        return self.batch_size

    def members(self, positions: Integers, context: ReadContext) -> list[Members]:
        full_size = self.batch_size
        starts = [position * full_size for position in positions.tolist()]
        sizes = [int(min(full_size, self.parent.size - start)) for start in starts]
        return [
            Members(start + self.share.indices(size, full_size), size, full_size)
            for start, size in zip(starts, sizes, strict=True)
        ]


class StreamBatch(Batching, StreamNode):
    name = "batch"

    def __init__(self, parent: Node, batch_size: int, drop_remainder: bool, padding: Padding | None) -> None:
        super().__init__(parent, drop_remainder, padding)
        self.batch_size = batch_size

    def arguments(self) -> str:
        return f"{self.batch_size}, drop_remainder" if self.drop_remainder else str(self.batch_size)

    def cursor(self, context: ReadContext) -> Cursor:
        cursor = _BatchCursor(self.parent.cursor(context), self)
        return TimedCursor(cursor, context.stopwatch(self))


class _BatchCursor(RelayCursor):
    def __init__(self, source: Cursor, node: StreamBatch) -> None:
        super().__init__(source)
        self._node = node

    def __next__(self) -> Any:
        node = self._node
        elements = self._source.read(node.batch_size)
        if not elements or (node.drop_remainder and len(elements) < node.batch_size):
            raise StopIteration
        return node.join_share(elements, node.batch_size, node.padding or collate.stack)


class Unbatch(StreamNode):
    name = "unbatch"
    looks_at_elements = True
    advice = "Map single elements, so that there are no batches to undo."

    def cursor(self, context: ReadContext) -> Cursor:
        cursor = _UnbatchCursor(self.parent.cursor(context))
        return TimedCursor(cursor, context.stopwatch(self))


class _UnbatchCursor(ChainCursor):
    def __init__(self, source: Cursor) -> None:
        super().__init__()
        self._source = source

    def seek(self, start: Place) -> None:
        self._source.restore(start)

    def next_part(self) -> tuple[Place, Iterable[Any]]:
        start = self._source.place()
        batch = collate.as_batch(next(self._source))
        collate.count_elements(batch)  # It raises if the first dimensions differ.
        return start, collate.unstack(batch)
