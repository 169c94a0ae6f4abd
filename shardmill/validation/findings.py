"""What validation has to say about rows."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from shardmill.codec.data import Flags, Integers
from shardmill.reasons import Reason


class Fault(NamedTuple):
    """Rows, or values, that are wrong for one reason."""

    where: Flags
    reason: Reason


class Notice(NamedTuple):
    """A warning about a feature's values, such as a change that was made to them."""

    feature: str
    text: str
    """It has a place for {count}."""
    needs_every_row: bool = False
    """Whether it is shown only if it is true of every record of the dataset."""
    file: str = ""
    """A file that the warning must name. Notices that differ in this alone make one warning."""


class Findings:
    """The first fault of each row, and the notices about rows."""

    def __init__(self, rows: int) -> None:
        self.accepted = np.ones(rows, np.bool_)
        self.defaulted: dict[str, Flags] = {}
        """For each feature with a `default`, the rows that took it."""
        self.defaulted_at: dict[str, tuple[Integers, Integers]] = {}
        """For each vector of fixed shape, the row and the position of each single value that took it."""
        self._causes: list[tuple[str, Reason]] = []
        self._cause_of = np.zeros(rows, np.int32)
        self._notices: list[tuple[Notice, Flags]] = []

    def reject(self, feature: str, fault: Fault) -> None:
        if fault.where.any():
            self._cause_of[fault.where & self.accepted] = len(self._causes)
            self._causes.append((feature, fault.reason))
            self.accepted &= ~fault.where

    def notice(self, notice: Notice, rows: Flags) -> None:
        if rows.any():
            self._notices.append((notice, rows))

    def rejects(self) -> list[tuple[int, str, Reason]]:
        """Lists each rejected row, with the feature and the reason of its first fault."""
        rows: list[int] = np.flatnonzero(~self.accepted).tolist()
        return [(row, *self._causes[int(self._cause_of[row])]) for row in rows]

    def notices(self) -> Counter[Notice]:
        """Counts each notice over the accepted rows."""
        counts: Counter[Notice] = Counter()
        for notice, rows in self._notices:
            counts[notice] += int(np.count_nonzero(rows & self.accepted))
        return +counts
