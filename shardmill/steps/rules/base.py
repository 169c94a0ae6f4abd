"""The interface of a rule: a decision that needs all of the rows, such as `dedupe` or a vocabulary.

The rows stay where they are. Each part of them sends small notes, the shuffle brings the notes with one hash together,
and the rule decides from those. `transforms/rules.py` runs any rule.
"""

from __future__ import annotations

import abc
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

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
    """What a rule does to the rows of one part. It may also reject some, through the part's findings."""

    dropped: Mapping[str, Integers] = {}
    """The indices of the rows to drop, for each reason. A row counts under its first."""
    splits: Splits | None = None
    """The rows of every split, if any have moved."""
    columns: Collection[str] = ()
    """What it has set in the part: features, or columns with a name in brackets that a later rule `needs`."""
    merged: Integers | None = None
    """The rows that have become part of another row's record."""
    pairs: Sequence[tuple[int, int, int, float]] = ()
    """As in a RowReport."""


@dataclass(frozen=True)
class Rule(abc.ABC):
    """A rule that only gives results. The bytes of a dataset must not depend on how its notes are partitioned."""

    note: ClassVar[np.dtype[Any]]
    """The type of the notes that it sends."""

    config: Config

    @classmethod
    def all_for(cls, config: Config) -> list[Self]:
        """Makes the rules of this kind that a config asks for."""
        return [rule] if (rule := cls(config)).is_needed else []

    @property
    def label(self) -> str:
        """Its name in the pipeline's graph."""
        return type(self).__name__

    @property
    def summarizes(self) -> bool:
        """Whether deciding about one partition needs facts of the others, which `summarize` then finds first."""
        return False

    def summarize(self, partition: Partition) -> Any:
        return None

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
    """A rule that changes rows. What `decide` yields are replies, each of which names a `part`."""

    reply: ClassVar[np.dtype[Any] | None] = ROW
    """The type of its arrays of replies. With None, they are Arrow batches that are sorted by part."""
    follows_fitting: ClassVar[bool] = False
    answers_every_part: ClassVar[bool] = False
    """Whether getting no reply is itself an answer, so that `apply` is called for such a part too."""

    @property
    def drop_reasons(self) -> Sequence[str]:
        """The names under which the manifest counts the rows that it drops."""
        return ()

    @abc.abstractmethod
    def apply(self, rows: ValidRows, replies: Any) -> Changes:
        """Works out what one array of replies, or a list of batches, means for a part."""


class LocalRule(RowRule):
    """A rule that decides about each row by itself, but only after other rules. It needs no shuffle."""

    def send(self, rows: ValidRows) -> Iterator[Notes]:
        yield from ()

    def decide(self, partition: Partition) -> Iterator[Any]:
        yield from ()
