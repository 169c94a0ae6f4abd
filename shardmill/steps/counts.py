"""The account of a build's rows."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class RowCounts:
    """What became of some rows. Each row that was read is a record or a reject."""

    read: int = 0
    rejected: int = 0

    @property
    def records(self) -> int:
        return self.read - self.rejected

    def __add__(self, other: RowCounts) -> RowCounts:
        return RowCounts(self.read + other.read, self.rejected + other.rejected)
