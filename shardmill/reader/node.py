"""The steps of a pipeline.

A node is *indexed* if any of its elements can be computed from its position and the epoch alone.
Then shuffling, skipping, resuming and sharing among ranks are all arithmetic on positions. Any
other node is a *stream*, which can only be read from its start.
"""

from __future__ import annotations

import copy
import dataclasses
import itertools
import math
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import xxhash

from shardmill.codec.data import Integers
from shardmill.errors import ConfigError
from shardmill.reader.elements.blocks import Block
from shardmill.reader.threads import Scope

if TYPE_CHECKING:
    from shardmill.reader.ops.batch import Share

Size = int | float
"""A count, or `math.inf`."""

ENDLESS = 2**63 - 1
"""Stands for an infinite size where an integer is needed."""


@dataclass(frozen=True)
class Pass:
    """One reading of a pipeline."""

    epoch: int
    scope: Scope = field(default_factory=Scope)
    memo: dict[Node, Any] = field(default_factory=dict)
    """What nodes keep from one fetch to the next."""
    nesting: tuple[int, ...] = ()
    """Inside `interleave`: the position of the element that this Dataset was made from, at each level."""

    def at(self, epoch: int) -> Pass:
        return dataclasses.replace(self, epoch=epoch)


class Chance:
    """The seed of a random step, and its next epoch. Every pipeline built on the step shares them."""

    def __init__(self, seed: int | None, each_epoch: bool = True) -> None:
        self.is_drawn = seed is None
        self.seed = secrets.randbits(53) if seed is None else int(seed)  # Any JSON parser keeps 53 bits.
        self.each_epoch = each_epoch
        self.next_epoch = 0

    def key(self, run: Pass, *purpose: object) -> int:
        # A nested Dataset is made anew in each process, and ranks and workers would draw different seeds for it.
        seed = 0 if self.is_drawn and run.nesting else self.seed
        parts = (seed, run.epoch if self.each_epoch else 0, *purpose, *run.nesting)
        return xxhash.xxh64_intdigest(" ".join(map(str, parts)).encode())

    def __str__(self) -> str:
        return f"seed={None if self.is_drawn else self.seed}" + ("" if self.each_epoch else ", once")


class Node:
    name: str
    """As users call it."""
    stream_advice: ClassVar[str | None] = None
    """Set by a step that turns any input into a stream: what to do instead."""
    keeps_batches: ClassVar[bool] = False
    """Whether its elements are its parents' own, so that `distribute` can act before it."""

    makes_batches: ClassVar[bool] = False
    reorders: ClassVar[bool] = False
    """Whether it is a shuffle, whose epoch is the pipeline's."""

    passes_blocks: ClassVar[bool] = False
    """Whether fetching only maps positions to those of its parents."""

    chance: Chance | None = None

    def __init__(self, *parents: Node) -> None:
        self.parents = parents
        self.is_indexed: bool = not self.stream_advice and all(parent.is_indexed for parent in parents)
        self.size: Size = self.measure() if self.is_indexed else math.nan

    @property
    def parent(self) -> Node:
        return self.parents[0]

    def measure(self) -> Size:
        """The number of elements. Only for an indexed node."""
        return self.parent.size

    @property
    def grain(self) -> int:
        """How many elements are worth fetching at once."""
        return min(parent.grain for parent in self.parents)

    @property
    def is_sequential(self) -> bool:
        """Whether fetching out of order is slow."""
        return any(parent.is_sequential for parent in self.parents)

    @property
    def is_columnar(self) -> bool:
        """Whether any rows can be fetched and stacked together, on any thread, without running users' code."""
        return self.passes_blocks and all(parent.is_columnar for parent in self.parents)

    def fetch(self, positions: Integers, run: Pass) -> Block:
        """The elements at one or more positions. Only for an indexed node."""
        raise NotImplementedError

    def stream(self, run: Pass) -> Iterator[Any]:
        """Every element. Only for a node that is not indexed."""
        raise NotImplementedError

    def iterate(self, run: Pass, start: int = 0) -> Iterator[Any]:
        """The elements from `start` on."""
        if not self.is_indexed:
            yield from itertools.islice(self.stream(run), start, None)
            return
        grain, size = self.grain, int(min(self.size, ENDLESS))
        for first in range(start, size, grain):
            yield from self.fetch(np.arange(first, min(first + grain, size)), run).elements()

    def arguments(self) -> str | None:
        """What decides which element is at each position, or None if the step has no bearing on that."""
        return ""

    def describe(self) -> str:
        """The pipeline, as a saved state names it. A change here makes old states unusable."""
        inputs, arguments = [parent.describe() for parent in self.parents], self.arguments()
        if arguments is None:
            return inputs[0]
        if len(inputs) == 1:
            return f"{inputs[0]}.{self.name}({arguments})"
        return f"{self.name}({', '.join(filter(None, [*inputs, arguments]))})"

    def walk(self) -> Iterator[Node]:
        """Every node of the pipeline, sources first."""
        for parent in self.parents:
            yield from parent.walk()
        yield self

    def chances(self) -> list[Chance]:
        return [node.chance for node in self.walk() if node.chance]

    def epoch_counters(self) -> list[Chance]:
        """The shuffles' or, with none, other random steps'. So reading another Dataset that shares only
        a fixed shuffle or a map, as validation data may, does not move this one's epoch."""
        changing = [node for node in self.walk() if node.chance and node.chance.each_epoch]
        return [node.chance for node in [n for n in changing if n.reorders] or changing if node.chance]

    def why_not_indexed(self) -> str:
        cause = next(node for node in self.walk() if node.stream_advice)
        return f"the positions of elements are unknown after {cause.name}. {cause.stream_advice}"

    def distributed(self, share: Share) -> Node:
        """The same pipeline, with only one rank's part of each batch."""
        if not self.keeps_batches or not self.parents:
            batched = any(node.makes_batches for node in self.walk()) and self.name != "unbatch"
            fix = f"Move distribute before {self.name}." if batched else "Call batch(global_batch_size) first."
            raise ConfigError(
                f"distribute slices the batches that a batch step makes, and cannot follow {self.name}. {fix}"
            )
        clone = copy.copy(self)
        clone.rebase(*(parent.distributed(share) for parent in self.parents))
        return clone

    def rebase(self, *parents: Node) -> None:
        """Gives a copy its own parents."""
        Node.__init__(self, *parents)


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ConfigError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
