"""What became of the rows that a build read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardmill import messages
from shardmill.versions.manifest import Manifest

_DROPPED = {"where": "dropped by `where`", "duplicate": "dropped as duplicates", "too_long": "dropped as too long"}


def _dropped_for(reason: str) -> str:
    """Words a reason for dropping rows, even one that only a later release knows."""
    return _DROPPED.get(reason, f"dropped as {messages.quote(reason)}")


@dataclass(frozen=True)
class RowAccount:
    """A version's rows. Each that was read is a record, a reject, or dropped by a rule of the config."""

    rows_read: int
    records: int
    rejected: int
    dropped: Mapping[str, int]
    """The rows for each reason that the config has, even where there were none."""

    @classmethod
    def of(cls, manifest: Manifest) -> RowAccount:
        return cls(manifest.rows_read, manifest.records, manifest.rejected, manifest.dropped)

    def fates(self) -> dict[str, int]:
        """Counts the rows by what became of them, in words. The counts add up to `rows_read`."""
        dropped = {_dropped_for(reason): count for reason, count in self.dropped.items()}
        return {"written": self.records, "rejected": self.rejected, **dropped}

    def to_json(self) -> dict[str, Any]:
        return {
            "rows_read": self.rows_read,
            "records": self.records,
            "rejected": self.rejected,
            "dropped": dict(self.dropped),
        }

    def __str__(self) -> str:
        fates = ", ".join(f"{count:,} {fate}" for fate, count in self.fates().items())
        return f"{messages.count(self.rows_read, 'row')} read, {fates}"


def counts_of_dropping(manifest: Manifest) -> dict[str, Any]:
    """Gives the counts that a command adds to its JSON, which are none where the config had no rule that drops rows."""
    return RowAccount.of(manifest).to_json() if manifest.dropped else {}
