"""Reads sources with no features declared, and profiles every column."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pydantic

from shardmill import messages
from shardmill.codec import arrow
from shardmill.errors import DataError
from shardmill.inference.profile import Profile
from shardmill.sources import FORMATS, decimals
from shardmill.sources.base import Chunk, ChunkSize, Format, Rows, Wanted
from shardmill.sources.chunking import Lines
from shardmill.sources.listing import list_files
from shardmill.spec.columns import fold
from shardmill.spec.sources import Source
from shardmill.validation import text

_CHUNK = ChunkSize(64 << 20, 1 << 16)
"""Large, since each column of each chunk has a fixed cost, and a table may have thousands."""


def _is_quoted(name: str, column: pa.Array, rows: Rows) -> bool:
    """Whether JSON has a field's first value as a string, which its text alone does not show."""
    filled = np.flatnonzero(arrow.flags(column.is_valid()))
    key = re.escape(name.rpartition(".")[2].encode(errors="replace"))
    return bool(len(filled) and re.search(rb'"%s"\s*:[\s\[]*"' % key, rows.text(rows.positions[filled[0]])))


def _has_doubtful_points(column: pa.Array) -> bool:
    return text.is_text(column.type) and bool(
        text.matches(column[:200], r"\A\s*[+-]?[1-9][0-9]{0,2}\.[0-9]{3}\s*\z").any()
    )


@dataclass
class Survey:
    profiles: dict[str, Profile] = field(default_factory=dict)
    rows: int = 0
    unreadable: int = 0
    first_unreadable: str = ""
    left_out: dict[str, str] = field(default_factory=dict)
    has_doubtful_points: bool = False
    detected: list[str] = field(default_factory=list)
    _spellings: dict[str, str] = field(default_factory=dict)

    def add(self, rows: Rows, mark: str | None, format: str, delimiter: str | None) -> None:
        if rows.unreadable and not self.unreadable:
            row, reason = min(rows.unreadable)
            self.first_unreadable = f"{messages.path(rows.path(row))}:{rows.lines[row]} {reason}"
        self.unreadable += len(rows.unreadable)
        columns = {
            self._spellings.setdefault(fold(name), name) if format == "csv" else name: c
            for name, c in rows.columns.items()
        }
        columns = columns if len(columns) == len(rows.columns) else rows.columns  # Some differ only in case.
        for name in columns:
            if name not in self.profiles:
                self.profiles[name] = Profile(
                    format in ("parquet", "numpy", "tfrecord"), format == "tfrecord", self.rows
                )
        for name, profile in self.profiles.items():
            if name not in columns and format not in ("jsonl", "tfrecord"):
                profile.problem = f"{messages.path(rows.path(0))} does not have it"
            elif name in columns and profile.came_late and format not in ("jsonl", "tfrecord"):
                profile.problem = "only some files have it"
            column = columns.get(name, pa.nulls(len(rows.positions)))
            if format == "jsonl" and _is_quoted(name, column, rows):
                profile.rule_out_numbers()
            self.has_doubtful_points |= delimiter == ";" and mark is None and _has_doubtful_points(column)
            profile.update(self._as_numbers(column, profile, mark) if format == "csv" else column, rows.folder)
        self.rows += len(rows.positions)

    def _as_numbers(self, column: pa.Array, profile: Profile, mark: str | None) -> pa.Array:
        """As the build reads it for a numeric feature, if that makes numbers of it."""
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


def _chunks(format: Format[Any, Any], size: ChunkSize, detected: list[str]) -> Iterator[Chunk[Any]]:
    for files in format.group(list_files(format, format.folder, os.devnull).files, size):
        for item in format.scan(files, size):
            if isinstance(item, Chunk):
                yield item
            else:
                detected += [found for found in item.detected if found not in detected]


def survey_sources(sources: list[dict[str, Any]], most_rows: int | None, on_progress: Callable[[int], None]) -> Survey:
    """`most_rows` is for each source."""
    survey, size = Survey(), _CHUNK._replace(rows=min(_CHUNK.rows, most_rows or _CHUNK.rows))
    for options in sources:
        format, start = (
            FORMATS[options["format"]](pydantic.TypeAdapter(Source).validate_python(options), folder=os.getcwd()),
            survey.rows,
        )
        for chunk in _chunks(format, size, survey.detected):
            names = list(format.discover(chunk))
            repeated = {name for name in names if names.count(name) > 1} if len(set(names)) < len(names) else set()
            survey.left_out |= dict.fromkeys(repeated, "two columns have this name")
            rows = format.parse(chunk, Wanted({name: None for name in names if name not in repeated}))
            lines = chunk.detail if isinstance(chunk.detail, Lines) else None
            survey.add(
                rows, lines.decimal if lines else None, options["format"], lines.syntax.delimiter if lines else None
            )
            on_progress(survey.rows)
            if most_rows and survey.rows - start >= most_rows:
                break
    if not survey.rows or not survey.profiles:
        raise DataError(f"There are no rows to learn from. {survey.first_unreadable}".strip())
    return survey
