"""What validation has to say about rows."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from shardmill.codec.data import Flags, Hashes, Integers
from shardmill.reasons import Reason


class Fault(NamedTuple):
    """Rows, or values, that are wrong for one reason."""

    where: Flags
    reason: Reason


class Least(enum.IntEnum):
    """How many of a dataset's records a notice must be true of, for it to count."""

    ONE = enum.auto()
    MOST = enum.auto()
    """Over half of them, and at least three."""
    ALL = enum.auto()

    def is_met(self, count: int, records: int) -> bool:
        return {Least.ONE: count > 0, Least.MOST: count > max(records / 2, 2), Least.ALL: count == records}[self]


class Notice(NamedTuple):
    """A warning about a feature's values, such as a change that was made to them, or a doubt that stops the build."""

    feature: str
    text: str
    """It has a place for {count}."""
    least: Least = Least.ONE
    stops_build: bool = False


class Findings:
    """What became of each row, and the notices about rows. A row is accepted, rejected or dropped."""

    def __init__(self, rows: int) -> None:
        self.accepted = np.ones(rows, np.bool_)
        self.dropped = np.zeros(rows, np.bool_)
        self.defaulted: dict[str, Flags] = {}
        """For each feature with a `default`, the rows that took it."""
        self.defaulted_at: dict[str, tuple[Integers, Integers]] = {}
        """For each vector of fixed shape, the row and the position of each single value that took it."""
        self.truncated: dict[str, Flags] = {}
        """For each feature with `too_long: truncate`, the rows that it cut short."""
        self.lost: dict[str, Hashes] = {}
        """For each feature that rounded a time or a whole number, what tells apart the rows that became equal."""
        self._faults: dict[str, Flags] = {}
        self._causes: list[tuple[str, Reason]] = []
        self._cause_of = np.zeros(rows, np.int32)
        self._notices: list[tuple[Notice, Flags]] = []

    def reject(self, feature: str, fault: Fault) -> None:
        """Rejects rows. Each keeps the reason of its first fault."""
        if fault.where.any():
            self._faults[feature] = self.faulty([feature]) | fault.where
            self._cause_of[fault.where & self.accepted] = len(self._causes)
            self._causes.append((feature, fault.reason))
            self.accepted &= ~fault.where

    def drop(self, rows: Flags) -> None:
        """Leaves rows out by a rule of the config. They are then no rejects, whatever their faults."""
        self.accepted = self.accepted & ~rows
        self.dropped = self.dropped | rows

    def faulty(self, features: Iterable[str]) -> Flags:
        """Finds the rows that have a fault in any of some features."""
        found = np.zeros(len(self.accepted), np.bool_)
        for name in features:
            if name in self._faults:
                found |= self._faults[name]
        return found

    @property
    def rejected(self) -> Flags:
        return ~self.accepted & ~self.dropped

    def notice(self, notice: Notice, rows: Flags) -> None:
        if rows.any():
            self._notices.append((notice, rows))

    def adopt(self, stacked: Findings, places: Mapping[str, int]) -> None:
        """Takes the defaults and notices of some features from the findings of a column that has each at a place."""
        rows = len(self.accepted)
        for flags in stacked.defaulted.values():
            by_place = flags.reshape(-1, rows)
            self.defaulted |= {name: by_place[place] for name, place in places.items()}
        for lost in stacked.lost.values():
            self.lost |= {name: lost.reshape(-1, rows)[place] for name, place in places.items()}
        for notice, flags in stacked._notices:
            by_place = flags.reshape(-1, rows)
            for name, place in places.items():
                self.notice(notice._replace(feature=name), by_place[place])

    def rejects(self) -> list[tuple[int, str, Reason]]:
        """Lists each rejected row, with the feature and the reason of its first fault."""
        rows: list[int] = np.flatnonzero(self.rejected).tolist()
        return [(row, *self._causes[int(self._cause_of[row])]) for row in rows]

    def notices(self, among: Flags | None = None) -> Counter[Notice]:
        """Counts each notice over some rows, by default the accepted ones."""
        among = self.accepted if among is None else among
        counts: Counter[Notice] = Counter()
        for notice, rows in self._notices:
            counts[notice] += int(np.count_nonzero(rows & among))
        return +counts

    def of_accepted(self) -> Findings:
        """Makes the findings of a table that has only the accepted rows."""
        kept, new_rows = self.accepted, np.cumsum(self.accepted) - 1
        findings = Findings(int(np.count_nonzero(kept)))
        findings.defaulted = {name: rows[kept] for name, rows in self.defaulted.items()}
        findings.lost = {name: rows[kept] for name, rows in self.lost.items()}
        findings.truncated = {name: rows[kept] for name, rows in self.truncated.items()}
        for name, (rows, positions) in self.defaulted_at.items():
            findings.defaulted_at[name] = new_rows[rows[kept[rows]]], positions[kept[rows]]
        for notice, flags in self._notices:
            findings.notice(notice, flags[kept])
        return findings
