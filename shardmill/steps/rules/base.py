"""The interface of a rule: a decision that needs all of the rows, such as `dedupe` or a vocabulary.

The rows stay where they are. Each part of them sends small notes, the shuffle brings the notes with one hash together,
and the rule decides from those. `transforms/rules.py` runs any rule.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.codec.data import Array, Hashes, Integers
from shardmill.spec.config import Config
from shardmill.steps.rows.splits import Splits
from shardmill.steps.rows.valid import ROW, ValidRows


class Notes(NamedTuple):
    """Notes of a fixed size, each with the hash that decides where it goes, and perhaps with a binary value."""

    hashes: Hashes
    notes: Array
    values: pa.Array | None = None


class Partition(NamedTuple):
    """The notes that one worker decides about. Partitions are numbered in the order of their hashes."""

    number: int
    ranges: Iterator[Notes]
    """The notes of each range of hashes, in order. One range fits in memory, and is not sorted."""
    summaries: Sequence[Any] = ()
    """What `Rule.summarize` gave for every partition."""


class Changes(NamedTuple):
    """What a rule does to the rows of one part."""

    dropped: Integers | None = None
    """The indices of the rows to drop."""
    splits: Splits | None = None
    """The rows of every split, if any have moved."""
    columns: Mapping[str, pa.Array] = {}
    """New values for every row, by the name of a feature, or by a name in brackets that a later rule `needs`."""


@dataclass(frozen=True)
class Rule(abc.ABC):
    """A rule that only gives results. The bytes of a dataset must not depend on how its notes are partitioned."""

    note: ClassVar[np.dtype[Any]]
    """The type of the notes that it sends."""
    summarize: ClassVar[Callable[[Any, Partition], Any] | None] = None
    """A method for a first pass over each partition, if deciding about one needs facts of the others."""

    config: Config

    @property
    @abc.abstractmethod
    def is_needed(self) -> bool:
        """Whether the config asks for it."""

    @property
    @abc.abstractmethod
    def needs(self) -> Collection[str]:
        """The features whose values it looks at."""

    @abc.abstractmethod
    def send(self, rows: ValidRows) -> Iterator[Notes]:
        """Makes the notes of one part. Notes with one hash meet in one worker's memory, so send few of them."""

    @abc.abstractmethod
    def decide(self, partition: Partition) -> Iterator[Any]:
        """Yields its results."""


class RowRule(Rule):
    """A rule that changes rows. What `decide` yields are arrays of replies, each of which names a `part`."""

    reply: ClassVar[np.dtype[Any]] = ROW
    drop_reason: ClassVar[str | None] = None
    """The name under which the manifest counts the rows that it drops."""

    @abc.abstractmethod
    def apply(self, rows: ValidRows, replies: Array) -> Changes:
        """Works out what the replies mean for a part. It is not called for a part that has none."""
