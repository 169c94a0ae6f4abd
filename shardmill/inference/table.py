"""Reads sources with no features declared, and profiles every column."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from shardmill import messages
from shardmill.errors import DataError
from shardmill.inference.column import ColumnProfile
from shardmill.inference.layout import format_for
from shardmill.sources.base import Chunk, ChunkSize, Format, Rows, Scanned, Wanted
from shardmill.sources.listing import list_files
from shardmill.sources.textual import decimals
from shardmill.sources.textual.chunking import Lines
from shardmill.spec.columns import fold
from shardmill.validation import text

_CHUNK = ChunkSize(64 << 20, 1 << 16)
"""Large, since each column of each chunk has a fixed cost, and a table may have thousands."""


_MOST_LATE_KEYS = 1000


def _has_doubtful_points(column: pa.Array) -> bool:
    """Looks for numbers such as 1.250, in which the point may group thousands."""
    if not text.is_text(column.type):
        return False
    return bool(text.matches(column[:200], r"\A\s*[+-]?[1-9][0-9]{0,2}\.[0-9]{3}\s*\z").any())


@dataclass
class TableProfile:
    """What the rows so far have shown about the sources, and about each of their columns."""

    columns: dict[str, ColumnProfile] = field(default_factory=dict)
    rows: int = 0
    unreadable: int = 0
    first_unreadable: str = ""
    first_unreadable_row: bytes = b""
    left_out: dict[str, str] = field(default_factory=dict)
    has_doubtful_points: bool = False
    scans: list[list[Scanned]] = field(default_factory=list)
    """Those of each source."""
    _spellings: dict[str, str] = field(default_factory=dict)
    _lacked: dict[str, str] = field(default_factory=dict)
    """The columns that some file lacks, each with words that say so."""

    @property
    def detected(self) -> list[str]:
        return list(dict.fromkeys(found for scans in self.scans for scan in scans for found in scan.detected))

    def leave_out_lacked(self) -> None:
        """Leaves out every column if none is in all files, since those are not one table. Else such are `optional`."""
        if self._lacked.keys() >= self.columns.keys():
            for name, column in self.columns.items():
                column.problem = self._lacked[name]

    def _one_spelling(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """Unifies names that differ from file to file in case or spaces, unless one file has both."""
        respelt = {self._spellings.setdefault(fold(name), name): column for name, column in columns.items()}
        return respelt if len(respelt) == len(columns) else columns

    def add(self, rows: Rows, format: Format[Any, Any], delimited: Lines | None) -> None:
        """Takes in a parsed chunk. `delimited` describes the chunk if it is delimited text."""
        if rows.unreadable and not self.unreadable:
            row, reason = min(rows.unreadable)
            self.first_unreadable = f"{messages.path(rows.path(row))}:{rows.lines[row]} {reason.text}"
            self.first_unreadable_row = rows.text(row)
        self.unreadable += len(rows.unreadable)
        columns = self._one_spelling(rows.columns) if delimited else rows.columns
        for name in columns:
            if name not in self.columns:
                self.columns[name] = ColumnProfile(not format.gives_text, format.wraps_scalars, self.rows)
        for name, profile in self.columns.items():
            if name not in columns and not format.samples_columns:
                self._lacked.setdefault(name, f"{messages.path(rows.path(0))} does not have it")
            elif profile.came_late and not format.samples_columns:
                self._lacked.setdefault(name, "only some files have it")
            if name in rows.columns and format.is_string(name, rows):
                profile.rule_out_numbers()
            column = columns.get(name, pa.nulls(len(rows.positions)))
            if delimited:
                if delimited.syntax.delimiter == ";" and delimited.decimal is None:
                    self.has_doubtful_points |= _has_doubtful_points(column)
                column = self._as_numbers(column, profile, delimited.decimal)
            profile.update(column, rows.folder)
        self.rows += len(rows.positions)

    def _as_numbers(self, column: pa.Array, profile: ColumnProfile, mark: str | None) -> pa.Array:
        """Rewrites a column as the build would for a numeric feature, if that makes numbers of it."""
        if pa.types.is_null(column.type) or "float64" not in profile.fits:
            return column
        standard, wrong = decimals.standardize(column, mark)
        if wrong.any():
            profile.rule_out_numbers()
        if standard is column or standard.equals(column) or wrong.any():
            return column
        plain = text.matches(standard, r"\A\s*[-+0-9.eE]*\s*\z") | text.is_among(text.trim(standard), text.NO_NUMBER)
        profile.had_commas |= text.holds_any(column, b",")
        return standard if plain.all() else column


def chunks_of(format: Format[Any, Any], size: ChunkSize, scans: list[Scanned]) -> Iterator[Chunk[Any]]:
    """Scans a source's files, and adds what each scan finds to `scans`."""
    for files in format.group(list_files(format, format.folder, os.devnull).files, size):
        for item in format.scan(files, size):
            if isinstance(item, Chunk):
                yield item
            else:
                scans.append(item)


def _surveyed(format: Format[Any, Any], chunks: Iterator[Chunk[Any]]) -> Iterator[tuple[Chunk[Any], Rows | None]]:
    """Surveys the next chunk in a thread, while this one is profiled."""
    with ThreadPoolExecutor(1) as thread:
        coming = ((chunk, thread.submit(format.survey, chunk)) for chunk in chunks)
        held = list(itertools.islice(coming, 1))
        while held:
            (chunk, survey), held = held[0], list(itertools.islice(coming, 1))
            yield chunk, survey.result()


def _keyed_by_data(names: Collection[str], first: Collection[str]) -> set[str]:
    """Finds the objects whose keys are data, such as ratings by item: they have many, and later rows bring most.

    >>> _keyed_by_data(["id", *(f"ratings.{n}.stars" for n in range(2000))], first=["id", "ratings.0.stars"])
    {'ratings'}
    """
    children: dict[str, set[str]] = {}
    for name in set(names).difference(first):
        parts = name.split(".")
        for depth, part in enumerate(parts):
            children.setdefault(".".join(parts[:depth]), set()).add(part)
    return {parent for parent, new in children.items() if len(new) > _MOST_LATE_KEYS}


def _columns_to_profile(format: Format[Any, Any], chunk: Chunk[Any], table: TableProfile) -> list[str]:
    """Lists a chunk's columns, but for those that it leaves out of the table."""
    counts = Counter(format.discover(chunk))
    table.left_out |= {name: "two columns have this name" for name, count in counts.items() if count > 1}
    for parent in _keyed_by_data(counts, format.columns(chunk.detail)):
        if not parent:
            raise DataError(
                f"The rows have over {_MOST_LATE_KEYS:,} different keys that the first ones lack.\n"
                "Write the config by hand, with the columns that you need."
            )
        table.left_out[parent] = f"it has over {_MOST_LATE_KEYS:,} keys, which differ from row to row"
    inside = tuple(f"{name}." for name in table.left_out)
    table.columns = {name: column for name, column in table.columns.items() if not name.startswith(inside)}
    return [name for name, count in counts.items() if count == 1 and not name.startswith(inside)]


def profile_sources(
    sources: list[dict[str, Any]], most_rows: int | None, on_progress: Callable[[int], None]
) -> TableProfile:
    """Reads each source, up to about `most_rows` of it, and profiles its columns."""
    table = TableProfile()
    size = _CHUNK._replace(rows=min(_CHUNK.rows, most_rows or _CHUNK.rows))
    for options in sources:
        format = format_for(options)
        rows_before = table.rows
        table.scans.append([])
        for chunk, surveyed in _surveyed(format, chunks_of(format, size, table.scans[-1])):
            if table.left_out or not (rows := surveyed):
                rows = format.parse(chunk, Wanted(dict.fromkeys(_columns_to_profile(format, chunk, table))))
            is_delimited = isinstance(chunk.detail, Lines) and chunk.detail.syntax.delimiter
            table.add(rows, format, chunk.detail if is_delimited else None)
            on_progress(table.rows)
            if most_rows and table.rows - rows_before >= most_rows:
                break
    table.leave_out_lacked()
    if not table.rows or not table.columns:
        raise DataError(f"There are no rows to learn from. {table.first_unreadable}".strip())
    return table
