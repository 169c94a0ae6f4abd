"""The two types of node that a pipeline is made of.

An `IndexedNode` can compute any element from its position and the epoch alone. So shuffling, skipping, resuming
and sharing among ranks are all arithmetic on positions. A `StreamNode` can only be read in order, by a cursor.

The parents of an indexed node are all indexed. Those of a stream may be of either type.
"""

from __future__ import annotations

import abc
import copy
import functools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeGuard

import numpy as np

from shardmill.codec.data import Integers
from shardmill.errors import ConfigError
from shardmill.reader.context import Randomness, ReadContext
from shardmill.reader.cursors import Cursor, PositionCursor, SkipCursor
from shardmill.reader.elements.lists import stack_lists
from shardmill.reader.elements.selections import Selection

if TYPE_CHECKING:
    from shardmill.reader.ops.batch import Share
    from shardmill.shards.access import ShardReader

Size = int | float
"""A count, or `math.inf`."""

ENDLESS = 2**63 - 1
"""Stands for an infinite size where an integer is needed."""


class RecordRange(NamedTuple):
    """The records of a split from number `first` up to `end`."""

    reader: ShardReader
    first: int
    end: int

    @property
    def stored_bytes(self) -> float:
        """An estimate, from the split's average record."""
        return (self.end - self.first) * self.reader.stored_bytes / self.reader.records


class Node(abc.ABC):
    """One step of a pipeline. Subclass `IndexedNode` or `StreamNode`, and not this."""

    name: str
    """The step's name, as users call it."""
    keeps_batches: ClassVar[bool] = False
    """Whether its elements are its parents' own, so that `distribute` can act before it."""
    makes_batches: ClassVar[bool] = False
    hides_shuffles: ClassVar[bool] = False
    """Whether a position after it is a step of training, or stays the same record, whatever shuffles came before."""
    randomness: Randomness | None = None

    def __init__(self, *parents: Node) -> None:
        self.parents = parents

    @property
    def parent(self) -> Node:
        return self.parents[0]

    @abc.abstractmethod
    def cursor(self, context: ReadContext) -> Cursor:
        """Makes a cursor that is before the first element."""

    def cursor_from(self, context: ReadContext, start: int) -> Cursor:
        """Makes a cursor that is before element `start`. Override it to pass elements without computing them."""
        cursor = self.cursor(context)
        return SkipCursor(cursor, start) if start else cursor

    def arguments(self) -> str:
        """Spells out, for `describe`, the arguments that decide which element is at each position."""
        return ""

    def describe(self) -> str:
        """Names the pipeline as a saved state does. A change to the text makes users' states unusable."""
        parts = [parent.describe() for parent in self.parents]
        arguments = self.arguments()
        if len(parts) == 1:
            return f"{parts[0]}.{self.name}({arguments})"
        if arguments:
            parts.append(arguments)
        return f"{self.name}({', '.join(parts)})"

    def walk(self) -> Iterator[Node]:
        """Yields every node of the pipeline, sources first."""
        for parent in self.parents:
            yield from parent.walk()
        yield self

    def all_randomness(self) -> list[Randomness]:
        """Lists the randomness of each random step in the pipeline, sources first."""
        return [node.randomness for node in self.walk() if node.randomness]

    def epoch_counters(self) -> list[Randomness]:
        """Finds the steps that count the pipeline's epochs: its shuffles or, with none, its other random steps.

        So reading another Dataset that shares only a fixed shuffle or a map, as validation data may, does not
        move this one's epoch.
        """
        changing = [randomness for randomness in self.all_randomness() if randomness.each_epoch]
        shuffles = [randomness for randomness in changing if randomness.is_shuffle]
        return shuffles or changing

    def changing_shuffle(self) -> Node | None:
        """Finds a shuffle that puts another record at each position in each epoch, unless a later step hides that."""
        if self.makes_batches or self.hides_shuffles:
            return None
        if self.randomness and self.randomness.is_shuffle and self.randomness.each_epoch:
            return self
        return next(filter(None, (parent.changing_shuffle() for parent in self.parents)), None)

    def parent_count(self, count: int) -> int | None:
        """Finds how far its parent has come when it has given `count` elements, if it takes all of those in order."""
        return None

    def with_parents(self, *parents: Node) -> Self:
        """Copies the node onto other parents, of the same types as its own."""
        clone = copy.copy(self)
        clone.parents = parents
        return clone

    def distributed(self, share: Share) -> Node:
        """Copies the pipeline, so that it gives only one rank's part of each batch."""
        if self.keeps_batches:
            return self.with_parents(*(parent.distributed(share) for parent in self.parents))
        is_batched = any(node.makes_batches for node in self.walk()) and self.name != "unbatch"
        fix = f"Move distribute before {self.name}." if is_batched else "Call batch(global_batch_size) first."
        raise ConfigError(
            f"distribute slices the batches that a batch step makes, and cannot follow {self.name}. {fix}"
        )


class IndexedNode(Node):
    """A step with a size and random access. A subclass defines `fetch`, and `measure` if it changes the size.

    `__init__` calls `measure`, so a subclass sets its own attributes first.
    """

    parents: tuple[IndexedNode, ...]
    keeps_columnar: ClassVar[bool] = False
    """Whether it is columnar if its parents are, as when it only maps positions to theirs."""
    keeps_positions: ClassVar[bool] = False
    """Whether each element is made from those at the same position in its parents."""

    def __init__(self, *parents: IndexedNode) -> None:
        super().__init__(*parents)
        self.size = self.measure()

    @property
    def parent(self) -> IndexedNode:
        return self.parents[0]

    def measure(self) -> Size:
        """Counts the elements."""
        return self.parent.size

    @abc.abstractmethod
    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        """Selects the elements at one or more positions, which may repeat and be in any order."""

    def lengths(self, feature: str, positions: Integers, context: ReadContext) -> Integers:
        """Measures a list feature of the elements at one or more positions, which may repeat and be in any order.

        This reads them, in order. Override it where the lengths are stored, or are those of the parents' elements.
        """
        distinct, places = np.unique(positions, return_inverse=True)
        lengths, step = np.empty(len(distinct), np.int64), self.fetch_size
        for first in range(0, len(distinct), step):
            selection = self.fetch(distinct[first : first + step], context)
            lengths[first : first + step] = stack_lists(selection, [feature], self.is_columnar)[feature].row_lengths()
        return lengths[places]

    @property
    def limit(self) -> int:
        """The size as an integer, with ENDLESS for infinity."""
        return int(min(self.size, ENDLESS))

    @property
    def fetch_size(self) -> int:
        """How many elements are worth fetching at once."""
        return min(parent.fetch_size for parent in self.parents)

    @property
    def is_sequential(self) -> bool:
        """Whether fetching out of order is slow."""
        return any(parent.is_sequential for parent in self.parents)

    @property
    def is_columnar(self) -> bool:
        """Whether any elements can be fetched and stacked together, on any thread, without running users' code."""
        return self.keeps_columnar and all(parent.is_columnar for parent in self.parents)

    @property
    def lanes(self) -> int:
        """How many lanes take turns to give its elements. It is 1 unless a shuffle has made some."""
        return max((parent.lanes for parent in self.parents), default=1)

    @property
    def least_run(self) -> int:
        """How many consecutive elements must be read together, so that few of their records are read twice."""
        return max((parent.least_run for parent in self.parents), default=1)

    def record_ranges(self, start: int, end: int) -> list[RecordRange]:
        """Finds the stored records behind the elements from `start` up to `end`. Scattered ones are left out."""
        if not self.keeps_positions:
            return []
        return [found for parent in self.parents for found in parent.record_ranges(start, end)]

    def parent_count(self, count: int) -> int | None:
        return count if self.keeps_positions and len(self.parents) == 1 else None

    def for_lanes(self) -> Self:
        """Copies the pipeline for a shuffle with lanes, which holds the records that the copy asks for."""
        return self.with_parents(*(parent.for_lanes() for parent in self.parents)) if self.parents else self

    def position_ranges(self, start: int = 0) -> Iterator[Integers]:
        """Yields the positions from `start` on, `fetch_size` at a time."""
        step, limit = self.fetch_size, self.limit
        for first in range(start, limit, step):
            yield np.arange(first, min(first + step, limit))

    def iterate(self, context: ReadContext, start: int) -> Iterator[Any]:
        """Yields the elements from `start` on. Override it where reading in order can beat fetching."""
        for positions in self.position_ranges(start):
            yield from self.fetch(positions, context).elements()

    def cursor(self, context: ReadContext) -> Cursor:
        return self.cursor_from(context, 0)

    def cursor_from(self, context: ReadContext, start: int) -> Cursor:
        return PositionCursor(functools.partial(self.iterate, context), start)

    def with_parents(self, *parents: Node) -> Self:
        clone = super().with_parents(*parents)
        clone.size = clone.measure()
        return clone


class IndexedView(IndexedNode):
    """An indexed step that only chooses among its parent's elements. A subclass defines `parent_positions`."""

    keeps_batches = True
    keeps_columnar = True

    @abc.abstractmethod
    def parent_positions(self, positions: Integers, context: ReadContext) -> Integers:
        """Maps its own positions to its parent's."""

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        return self.parent.fetch(context.stopwatch(self).call(self.parent_positions, positions, context), context)

    def lengths(self, feature: str, positions: Integers, context: ReadContext) -> Integers:
        return self.parent.lengths(feature, self.parent_positions(positions, context), context)

    @property
    def keeps_order(self) -> bool:
        """Whether its parent's positions rise with its own, and are the same in every epoch."""
        return True

    def record_ranges(self, start: int, end: int) -> list[RecordRange]:
        if not self.keeps_order:
            return []
        first, last = self.parent_positions(np.array([start, end - 1]), ReadContext(epoch=0)).tolist()
        return self.parent.record_ranges(first, last + 1)


class StreamNode(Node):
    """A step that can only be read in order. A subclass defines `cursor`."""

    advice: ClassVar[str | None] = None
    """How users can keep positions instead. A step that is a stream only because its parent is has none."""
    looks_at_elements: ClassVar[bool] = False
    """Whether its place depends on what its parent's elements hold, and so differs among ranks after `distribute`."""


def all_indexed(nodes: Sequence[Node]) -> TypeGuard[Sequence[IndexedNode]]:
    return all(isinstance(node, IndexedNode) for node in nodes)


def why_not_indexed(stream: Node) -> str:
    """Names the first step that made the pipeline a stream, and what to do instead."""
    cause = next(node for node in stream.walk() if isinstance(node, StreamNode) and node.advice)
    return f"the positions of elements are unknown after {cause.name}. {cause.advice}"


def require_indexed(node: Node, problem: str, error: type[Exception] = ConfigError) -> IndexedNode:
    """Checks that the node is indexed, and returns it. For a stream, the error gives `problem` and its cause."""
    if not isinstance(node, IndexedNode):
        raise error(f"{problem}: {why_not_indexed(node)}")
    return node


def known_length(node: Node) -> int | None:
    """Counts the elements of an indexed pipeline that ends. Returns None for any other."""
    if isinstance(node, IndexedNode) and node.size != math.inf:
        return int(node.size)
    return None
