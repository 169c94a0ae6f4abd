"""Blocks: many elements, in whichever form is cheapest until they are needed.

Records stay unparsed and functions stay uncalled until a block is stacked or iterated. So a batch
is parsed in one call, and rows that another rank takes cost nothing.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.codec.data import Integers
from shardmill.reader.elements import collate, structure


class Block(abc.ABC):
    @abc.abstractmethod
    def select(self, rows: Integers) -> Block: ...

    @abc.abstractmethod
    def elements(self) -> Iterator[Any]: ...

    def stack(self) -> Any:
        """The elements as one batch."""
        return collate.stack(list(self.elements()))


@dataclass(frozen=True)
class Slices(Block):
    """Rows of a batch that is already in memory."""

    batch: Any
    rows: Integers

    def select(self, rows: Integers) -> Block:
        return Slices(self.batch, self.rows[rows])

    def elements(self) -> Iterator[Any]:
        return collate.unstack(self.stack())

    def stack(self) -> Any:
        return collate.select(self.batch, self.rows)


@dataclass(frozen=True)
class Computed(Block):
    """Elements that a function makes from their positions."""

    compute: Callable[[Integers], Iterator[Any]]
    positions: Integers

    def select(self, rows: Integers) -> Block:
        return Computed(self.compute, self.positions[rows])

    def elements(self) -> Iterator[Any]:
        return self.compute(self.positions)


@dataclass(frozen=True)
class Zipped(Block):
    blocks: Any
    """A structure of them."""

    def select(self, rows: Integers) -> Block:
        return Zipped(structure.map_leaves(lambda block: block.select(rows), self.blocks))

    def elements(self) -> Iterator[Any]:
        return collate.unstack(structure.map_leaves(lambda block: block.elements(), self.blocks))

    def stack(self) -> Any:
        return structure.map_leaves(lambda block: block.stack(), self.blocks)


@dataclass(frozen=True)
class _Woven(Block):
    """Element `i` is the next one of `blocks[which[i]]`."""

    blocks: list[Block]
    which: Integers

    def _places(self) -> Integers:
        """Of each element, were the blocks laid end to end."""
        return np.argsort(np.argsort(self.which, kind="stable"))

    def select(self, rows: Integers) -> Block:
        counts = np.bincount(self.which)
        within = self._places() - (np.cumsum(counts) - counts)[self.which]
        return route(self.which[rows], within[rows], lambda block, wanted: self.blocks[block].select(wanted))

    def elements(self) -> Iterator[Any]:
        iterators = [block.elements() for block in self.blocks]
        return (next(iterators[block]) for block in self.which.tolist())

    def stack(self) -> Any:
        return collate.select(collate.concatenate([block.stack() for block in self.blocks]), self._places())


def route(groups: Integers, positions: Integers, fetch: Callable[[int, Integers], Block]) -> Block:
    """A block whose element `i` is at `positions[i]` in group `groups[i]`. Each group is fetched once."""
    if (groups == groups[0]).all():
        return fetch(int(groups[0]), positions)
    distinct, which = np.unique(groups, return_inverse=True)
    return _Woven([fetch(group, positions[groups == group]) for group in distinct.tolist()], which)
