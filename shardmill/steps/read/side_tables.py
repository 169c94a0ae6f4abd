"""Reads a small table whole, such as a look-up, through the very steps that read a source."""

from __future__ import annotations

from shardmill import messages
from shardmill.errors import DataError
from shardmill.sources import format_of
from shardmill.sources.base import ChunkSize, Rows
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.spec.sources import Source
from shardmill.steps.monitor import Monitor
from shardmill.steps.places import describe_place
from shardmill.steps.read.columns import parse_all
from shardmill.steps.read.plan import require_consistent
from shardmill.steps.read.scanning import ScanResult, list_inputs, scan_inputs
from shardmill.steps.stash import Stash

_CHUNK_SIZE = ChunkSize(bytes=6 << 20, rows=1 << 16)


def as_source(table: Source, features: Features, config: Config) -> Config:
    """Makes a config that has a table for its one source, and the features that read from it."""
    return config.model_copy(update={"sources": (table,), "features": features, "lookups": {}, "split_from": None})


def read_table(subject: str, config: Config) -> list[Rows]:
    """Parses every column of the source of an `as_source` config. `subject` names it, as in "the look-up 'items'"."""
    # CSV finds its header and decimal mark by the features. Other formats would skip the columns that none reads.
    told = config.sources[0].format == "csv"
    monitor, format, limits = Monitor(""), format_of(config, 0, not told), config.limits
    parts, scans, size = [], [], 0
    for group in list_inputs((), {}, config, not told, _CHUNK_SIZE, monitor):
        for item in scan_inputs(group, config, not told, _CHUNK_SIZE, Stash(), monitor):
            if isinstance(item, ScanResult):
                scans.append(item)
                continue
            if (size := size + item.chunk.bytes) > limits.lookup_bytes:
                raise DataError(
                    f"Each worker holds {subject} in memory, and it is {limits.exceeded('lookup_bytes')}.\n"
                    "Export only the rows and columns that are needed, or raise that limit."
                )
            parts += [parse_all(config.features, format, chunk) for chunk in item.load().by_file()]
    require_consistent(subject, config.sources[0], scans, config.date)
    for rows in parts:
        if rows.unreadable:
            row, reason = min(rows.unreadable)
            raise DataError(
                f"{describe_place(rows.path(row), int(rows.lines[row]), '')}: this row of {subject} {reason.text}: "
                f"{messages.quote(rows.text(row))}\nCorrect it, since that table can have no rejects. " + reason.remedy
            )
    return parts
