"""What became of the rows that a build read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shardmill import messages
from shardmill.versions.manifest import Manifest, Matches

_DROPPED = {
    "where": "dropped by `where`",
    "excluded": "dropped by `exclude`",
    "duplicate": "dropped as duplicates",
    "near_duplicate": "dropped as near duplicates",
    "rare": "dropped by `min_rows`",
    "no_future": "dropped since their `future` is not all there",
    "qualify": "dropped by `qualify`",
    "too_old": "dropped by `group.last`",
    "too_long": "dropped as too long",
}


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
    rows_kept: int | None = None
    """The rows in the records, if each record is a group."""
    dropped_where: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, manifest: Manifest) -> RowAccount:
        return cls(
            manifest.rows_read,
            manifest.records,
            manifest.rejected,
            manifest.dropped,
            manifest.rows_kept,
            manifest.dropped_where,
        )

    def fates(self) -> dict[str, int]:
        """Counts the rows by what became of them, in words. The counts add up to `rows_read`."""
        dropped = {_dropped_for(reason): count for reason, count in self.dropped.items()}
        if self.dropped_where:
            del dropped[_DROPPED["where"]]
            dropped = {f"dropped by `where.{name}`": count for name, count in self.dropped_where.items()} | dropped
        written = "written" if self.rows_kept is None else "written in groups"
        return {written: self.rows_kept or self.records, "rejected": self.rejected, **dropped}

    def to_json(self) -> dict[str, Any]:
        return {
            "rows_read": self.rows_read,
            "records": self.records,
            "rejected": self.rejected,
            "dropped": dict(self.dropped),
        } | ({"rows_kept": self.rows_kept} if self.rows_kept else {})

    def __str__(self) -> str:
        fates = ", ".join(f"{count:,} {fate}" for fate, count in self.fates().items())
        return f"{messages.count(self.rows_read, 'row')} read, {fates}"


def counts_of_dropping(manifest: Manifest) -> dict[str, Any]:
    """Gives the counts that a command adds to its JSON, which are none where the config had no rule that drops rows."""
    return RowAccount.of(manifest).to_json() if manifest.dropped else {}


def describe_matches(lookups: Mapping[str, Matches]) -> list[str]:
    return [f"The look-up {name!r} matched {found}." for name, found in lookups.items()]
