"""`min_rows`: drops the rows whose value occurs in too few."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from shardmill.codec.data import Array, Hashes, Integers
from shardmill.spec.config import Config
from shardmill.steps import hashing
from shardmill.steps.rows.valid import ValidRows
from shardmill.steps.rows.values import RowValues, first_alike
from shardmill.steps.rules.base import Changes, Notes, Partition, RowRule

_COUNT = np.dtype([("part", "<i8"), ("hash", "<u8"), ("check", "<u8"), ("count", "<i8")])
"""How many of one part's rows have a value."""


@dataclass(frozen=True)
class DropRare(RowRule):
    """There is one for each feature, since each counts the rows that those before it have left."""

    note = reply = _COUNT
    feature: str = ""

    @classmethod
    def all_for(cls, config: Config) -> list[Self]:
        return [cls(config, name) for name in config.min_rows]

    @property
    def label(self) -> str:
        return f"DropRare{list(self.config.min_rows).index(self.feature)}"

    @property
    def is_needed(self) -> bool:
        return self.feature in self.config.min_rows

    @property
    def needs(self) -> Collection[str]:
        return [self.feature]

    @property
    def drop_reasons(self) -> Sequence[str]:
        return ["rare"]

    def _values(self, rows: ValidRows) -> tuple[Integers, Hashes, Hashes]:
        """Gives the rows that have a value, with its two hashes."""
        counted = np.flatnonzero(rows.part.findings.accepted & RowValues(rows.part, self.needs).are_whole())
        hashes, checks = hashing.hash_twice(rows.part, self.needs)
        return counted, hashes[counted], checks[counted]

    def send(self, rows: ValidRows) -> Iterator[Notes]:
        _, hashes, checks = self._values(rows)
        counts = np.bincount(first_alike(hashes, checks))
        distinct = np.flatnonzero(counts)
        notes = np.empty(len(distinct), _COUNT)
        notes["part"], notes["count"] = rows.first_row, counts[distinct]
        notes["hash"], notes["check"] = hashes[distinct], checks[distinct]
        yield Notes(hashes[distinct], notes)

    def decide(self, partition: Partition) -> Iterator[Array]:
        for hashes, notes, _ in partition.ranges:
            values = first_alike(hashes, notes["check"])
            yield notes[np.bincount(values, notes["count"])[values] < self.config.min_rows[self.feature]]

    def apply(self, rows: ValidRows, replies: Array) -> Changes:
        counted, hashes, checks = self._values(rows)
        firsts = first_alike(np.append(replies["hash"], hashes), np.append(replies["check"], checks))
        return Changes({"rare": counted[firsts[len(replies) :] < len(replies)]})
