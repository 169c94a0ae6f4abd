"""Rows whose features have been converted and checked."""

from __future__ import annotations

from dataclasses import dataclass, field

import pyarrow as pa

from shardmill.spec.features import Features
from shardmill.validation.files.loading import FileColumn
from shardmill.validation.findings import Findings


@dataclass
class Validated:
    """Consecutive rows of a table. A rejected or dropped row keeps its place, with arbitrary values."""

    start: int
    features: Features
    findings: Findings
    converted: dict[str, pa.Array] = field(default_factory=dict)
    """The rows of each feature as its handler converted them, before any hashing or fitting, or its files' bytes."""
    extras: dict[str, dict[str, pa.Array]] = field(default_factory=dict)
    """For each feature, the other columns that its handler keeps, such as the digests of its files."""
    files: dict[str, FileColumn] = field(default_factory=dict)
    """What was loaded for each feature that reads files. Like `computed`, it is only there during validation."""
    computed: dict[str, pa.Array] = field(default_factory=dict)
    """What the `sql` of each such feature gave, before it was validated."""

    @property
    def size(self) -> int:
        return len(self.findings.accepted)

    def columns_of(self, name: str, cells: dict[str, list[pa.Array]]) -> list[pa.Array]:
        """Gives what a feature was converted from: its part of the table's `cells`, and the result of its `sql`."""
        read = [column.slice(self.start, self.size) for column in cells.get(name, ())]
        return [*read, self.computed[name]] if name in self.computed else read
