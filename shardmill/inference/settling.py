"""Reads every row of the detected sources, and settles the options that only all of the rows can show."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.inference.layout import Source, format_for
from shardmill.inference.table import TableProfile, chunks_of
from shardmill.sources.base import ChunkSize, Wanted
from shardmill.sources.textual.lines import QuoteError

Profiler = Callable[[list[Source]], TableProfile]
_WIDEST_DENSE = 4096


def _with(sources: list[Source], format: str, **options: object) -> list[Source]:
    return [source | options if source["format"] == format else source for source in sources]


def _with_index_range(sources: list[Source]) -> list[Source]:
    """Finds whether LIBSVM's indices count from 0, and the width that they need if that is small."""
    ends: list[int] = []
    for source in _with(sources, "libsvm", first_index=0):
        format = format_for(source)
        for chunk in chunks_of(format, ChunkSize(16 << 20, 1 << 16), []) if source["format"] == "libsvm" else ():
            indices = format.parse(chunk, Wanted(indices=None)).columns["indices"].flatten()
            ends += pc.min_max(indices).as_py().values() if len(indices) else ()
    if ends and min(ends) == 0:
        sources = _with(sources, "libsvm", first_index=0)
    width = max(ends, default=0) + (0 in ends)
    return _with(sources, "libsvm", width=width) if 0 < width <= _WIDEST_DENSE else sources


def _other_readings(sources: list[Source], faulty_row: bytes) -> Iterator[list[Source]]:
    """Yields the sources with other options, which might explain a row that could not be read."""
    if any("pattern" in source for source in sources):  # Then they are plain lines.
        yield [{key: value for key, value in source.items() if key != "pattern"} for source in sources]
    if b'"' in faulty_row and any(source["format"] == "csv" for source in sources):
        if b"\\" in faulty_row:
            yield _with(sources, "csv", escapes="quoted")
        yield _with(sources, "csv", quote="none")


def _is_likely(sources: list[Source], table: TableProfile) -> bool:
    """Checks that a reading with no quotes is of a kind that is often written so, as tab-separated text is."""
    if not any(source.get("quote") == "none" for source in sources):
        return not table.unreadable
    delimiters = {source.get("delimiter", ",") for source in _with_dialects(sources, table)}
    return delimiters.isdisjoint(",;") and not any(name.startswith('"') for name in table.columns)


def _with_dialects(sources: list[Source], table: TableProfile) -> list[Source]:
    """Writes down what all files of a source were found to have in common."""
    completed = []
    for source, scans in zip(sources, table.scans, strict=True):
        shared = set.intersection(*(set(scan.options.items()) for scan in scans)) if scans else set()
        # Without a header, nothing would show that another night's file lacks the lines to skip.
        found = {key: value for key, value in sorted(shared) if key != "skip_rows" or "columns" not in source}
        completed.append(source | found | source)
    return _with(completed, "csv", decimal=".") if table.has_doubtful_points else completed


def settle(sources: list[Source], profile: Profiler) -> tuple[list[Source], TableProfile]:
    """Profiles the sources, with other options if those leave fewer rows unreadable. Returns them completed."""
    sources, table, failure = _with_index_range(sources), None, None
    try:
        table = profile(sources)
    except QuoteError as error:
        failure = error
    for other in _other_readings(sources, table.first_unreadable_row if table else b'\\"'):
        with contextlib.suppress(DataError):
            if table is None or table.unreadable:
                found = profile(other)
                if _is_likely(other, found) and (table is None or found.unreadable < table.unreadable):
                    sources, table = other, found
    if table is None:
        assert failure is not None
        raise failure
    if all(source["format"] == "libsvm" for source in sources):
        unused = ["indices", "values"] * ("dense" in table.columns) + ["qid"] * (not table.columns["qid"].filled)
        table.columns = {name: column for name, column in table.columns.items() if name not in unused}
    return _with_dialects(sources, table), table
