"""What a pipeline is read with: the epoch, the threads, and the seeds of its random steps."""

from __future__ import annotations

import dataclasses
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import xxhash

from shardmill.reader.threads import ThreadPool
from shardmill.reader.timing import Stopwatch
from shardmill.shards.blocks import Blocks


@dataclass(frozen=True)
class ReadContext:
    """What the nodes share while one iterator reads them. Its maker closes it, which ends its threads."""

    epoch: int
    pool: ThreadPool = field(default_factory=ThreadPool)
    memo: dict[object, Any] = field(default_factory=dict)
    """What each node keeps from one fetch to the next. Iterators share nodes, so it cannot be kept on them."""
    nesting: tuple[int, ...] = ()
    """Inside `interleave`: the position of the element that this Dataset was made from, at each level."""
    stopwatches: dict[object, Stopwatch] = field(default_factory=dict)
    """By node. Nested Datasets are made anew for each element, so theirs are by the step's name."""

    reads_on: bool = False
    """Whether more fetches will follow, so that it pays to download ahead. They do not for `data[i]`."""
    is_resumed: bool = False
    """Whether the pass starts partway, so that the start of a run may not be worth downloading."""
    blocks: Mapping[object, Blocks] = field(default_factory=dict)
    """Beneath a shuffle with lanes: the records that it has downloaded, by the reader of their split."""
    origins: Mapping[object, Any] = field(default_factory=dict)
    """For a `mix` that was resumed with other weights: the place from which they apply."""

    def stopwatch(self, node: Any) -> Stopwatch:
        key = node.name if self.nesting else node
        return self.stopwatches.get(key) or self.stopwatches.setdefault(key, Stopwatch())

    def at_epoch(self, epoch: int) -> ReadContext:
        return dataclasses.replace(self, epoch=epoch)

    def nested(self, position: int) -> ReadContext:
        """Makes the context of a Dataset that was made from the element at `position`."""
        return dataclasses.replace(self, memo={}, nesting=(*self.nesting, position))

    def reopened(self) -> ReadContext:
        """Makes a context that takes over from this one, once it is closed."""
        return dataclasses.replace(self, pool=ThreadPool(), memo={})

    def close(self) -> None:
        self.pool.close()
        self.memo.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Randomness:
    """The seed of a random step, and its next epoch. Every pipeline built on the step shares them."""

    def __init__(self, seed: int | None, each_epoch: bool = True, is_shuffle: bool = False) -> None:
        self.is_drawn = seed is None
        self.seed = secrets.randbits(53) if seed is None else int(seed)  # Any JSON parser keeps 53 bits.
        self.each_epoch = each_epoch
        self.is_shuffle = is_shuffle
        self.next_epoch = 0

    def key(self, context: ReadContext, *purpose: object) -> int:
        """Derives 64 random bits from the seed, the epoch and what they are for."""
        # A nested Dataset is made anew in each process, and ranks and workers would draw different seeds for it.
        seed = 0 if self.is_drawn and context.nesting else self.seed
        epoch = context.epoch if self.each_epoch else 0
        parts = (seed, epoch, *purpose, *context.nesting)
        return xxhash.xxh64_intdigest(" ".join(map(str, parts)).encode())

    def describe(self) -> str:
        """Names the seed as a saved state does."""
        seed = None if self.is_drawn else self.seed
        return f"seed={seed}" if self.each_epoch else f"seed={seed}, once"


class EpochCounter(Protocol):
    next_epoch: int


class EpochClaim:
    """A pass's use of an epoch. One that is dropped by its first element was only a look, and gives the epoch back.

    So a rank that prints a batch before training stays in step with the others.
    """

    def __init__(self, counters: Sequence[EpochCounter] = (), epoch: int = 0) -> None:
        self._counters, self._following = counters, epoch + 1
        self._before = [counter.next_epoch for counter in counters]
        self._is_given_back = self.is_final = False
        for counter in counters:
            counter.next_epoch = self._following

    def give_back(self) -> None:
        """Lets the next pass read this epoch, unless it is final, or a later pass has already begun."""
        if not self.is_final and not self._is_given_back:
            self._is_given_back = all(counter.next_epoch == self._following for counter in self._counters)
            for counter, before in zip(self._counters, self._before, strict=True) if self._is_given_back else ():
                counter.next_epoch = before

    def make_final(self) -> None:
        for counter, before in zip(self._counters, self._before, strict=True) if self._is_given_back else ():
            counter.next_epoch = self._following if counter.next_epoch == before else counter.next_epoch
        self.is_final = True
