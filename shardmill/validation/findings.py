"""What validation has to say about rows."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from shardmill.codec.data import Flags


class Fault(NamedTuple):
    """Rows, or values, that are wrong for one reason. The reason is a predicate: "is missing"."""

    where: Flags
    reason: str


class Notice(NamedTuple):
    """A change made to a feature's values. `text` has a place for {count}."""

    feature: str
    text: str


class Findings:
    """The first fault of each row, and the notices about rows."""

    def __init__(self, rows: int) -> None:
        self.accepted = np.ones(rows, np.bool_)
        self.defaulted: dict[str, Flags] = {}
        """For each feature with a `default`, the rows that took it."""
        self._causes: list[tuple[str, str]] = []
        self._cause_of = np.zeros(rows, np.int32)
        self._notices: list[tuple[Notice, Flags]] = []

    def reject(self, feature: str, fault: Fault) -> None:
        if fault.where.any():
            self._cause_of[fault.where & self.accepted] = len(self._causes)
            self._causes.append((feature, fault.reason))
            self.accepted &= ~fault.where

    def notice(self, feature: str, text: str, rows: Flags) -> None:
        if rows.any():
            self._notices.append((Notice(feature, text), rows))

    def rejects(self) -> list[tuple[int, str, str]]:
        """(row, feature, reason)"""
        rows: list[int] = np.flatnonzero(~self.accepted).tolist()
        return [(row, *self._causes[int(self._cause_of[row])]) for row in rows]

    def notices(self) -> Counter[Notice]:
        """Counted over the accepted rows."""
        counts: Counter[Notice] = Counter()
        for notice, rows in self._notices:
            counts[notice] += int(np.count_nonzero(rows & self.accepted))
        return +counts
