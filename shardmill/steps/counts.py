"""The account of a build's rows."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from shardmill.steps.rejects import SavedRejects
from shardmill.validation.findings import Notice


@dataclass(frozen=True)
class RowCounts:
    """What became of some rows. Each row that was read is a record, a reject, or dropped by a rule of the config."""

    read: int = 0
    rejected: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    """Their number for each reason."""
    merged: int = 0
    """The rows that `group` has put into another row's record."""

    @property
    def records(self) -> int:
        return self.read - self.rejected - self.dropped.total() - self.merged

    def __add__(self, other: RowCounts) -> RowCounts:
        return RowCounts(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class RowReport:
    """What a later step adds to the reports of the blocks."""

    counts: RowCounts = field(default_factory=RowCounts)
    notices: Counter[Notice] = field(default_factory=Counter)
    first_row: int = 0
    rejects: SavedRejects | None = None
    pairs: list[tuple[int, int, int, float]] = field(default_factory=list)
    """Some rows that were dropped as near duplicates: each with its match, that one's part, and their similarity."""
