"""The account of a build's rows."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from shardmill.validation.findings import Notice


@dataclass(frozen=True)
class RowCounts:
    """What became of some rows. Each row that was read is a record, a reject, or dropped by a rule of the config."""

    read: int = 0
    rejected: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    """Their number for each reason."""

    @property
    def records(self) -> int:
        return self.read - self.rejected - self.dropped.total()

    def __add__(self, other: RowCounts) -> RowCounts:
        return RowCounts(self.read + other.read, self.rejected + other.rejected, self.dropped + other.dropped)


@dataclass(frozen=True)
class RowReport:
    """What a later step adds to the reports of the blocks."""

    counts: RowCounts = field(default_factory=RowCounts)
    notices: Counter[Notice] = field(default_factory=Counter)
