"""Parses a chunk into Arrow columns, and finds the columns that each feature reads."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.codec.data import Flags
from shardmill.errors import ConfigError
from shardmill.reasons import NOT_UTF8
from shardmill.sources import nesting
from shardmill.sources.base import Chunk, Format, Rows, Unreadable, Wanted
from shardmill.sources.columnar.logical import plain_for
from shardmill.sources.python.parts import merge_types
from shardmill.spec.columns import absent_columns, object_columns, resolve_columns
from shardmill.spec.features import AnyFeature, Features
from shardmill.validation import text
from shardmill.validation.lists import Items, flatten_levels
from shardmill.validation.table import Cells


def _lacking_notice(column: str) -> str:
    name = messages.quote(column).replace("{", "{{").replace("}", "}}")
    return f"some files have no column {name}, so it is missing in {{count}}."


def _with_nulls(rows: Rows, lacking: Sequence[str], kind: pa.DataType) -> Rows:
    """Adds the columns that the rows' file lacks, with a warning."""
    count = len(rows.positions)
    columns = rows.columns | {name: pa.nulls(count, kind) for name in lacking}
    notices = rows.notices + [(_lacking_notice(name), count) for name in lacking]
    return dataclasses.replace(rows, columns=columns, notices=notices)


class Parsed(NamedTuple):
    rows: Rows
    cells: Cells
    unseen: frozenset[tuple[str, str]]
    """Each feature with a column that none of the rows has, and that column."""


def _parse_renamed(format: Format[Any, Any], chunk: Chunk[Any], wanted: Wanted) -> Rows:
    """Parses columns under all of their names, where one row may have a column's old name and the next its new one."""
    renaming = format.renaming
    if not renaming or not format.samples_columns:
        return format.parse(chunk, wanted)
    names = {name: list(dict.fromkeys([name, *renaming.old_names(renaming.new_name(name))])) for name in wanted}
    every = copy.copy(wanted)
    every.update({old: wanted[name] for name, olds in names.items() for old in olds})
    rows = format.parse(chunk, every)
    for name, olds in names.items():
        if filled := [rows.columns[old] for old in olds if rows.columns[old].null_count < len(rows.positions)]:
            rows.columns[name] = merge_types(filled)
    return rows


def parse_for(features: Features, format: Format[Any, Any], chunk: Chunk[Any], place: str) -> Parsed:
    """Parses only the columns that some features read."""
    available = format.columns(chunk.detail)
    resolved = format.resolve(features, available, place)
    wanted, absent = Wanted.of(resolved, features), absent_columns(resolved, available, features)
    lacking = [] if format.samples_columns else absent
    for name in lacking:
        del wanted[name]
    rows = _with_nulls(_parse_renamed(format, chunk, wanted), lacking, pa.null())
    empty = {column for column in absent if _is_empty(rows.columns[column])}
    unseen = frozenset((name, item) for name, columns in resolved.items() for item in columns if item in empty)
    return Parsed(rows, {name: [rows.columns[item] for item in columns] for name, columns in resolved.items()}, unseen)


def _is_empty(column: pa.Array) -> bool:
    return bool(column.null_count == len(column))


def _as_strings(column: pa.Array) -> tuple[pa.Array, Flags]:
    """Turns text into strings, with null for an empty cell. It also says which rows are not UTF-8."""
    if pa.types.is_union(column.type):
        which, members = arrow.union_members(column)
        strings, flags = zip(*map(_as_strings, members), strict=True)
        return pa.UnionArray.from_sparse(pa.array(which, pa.int8()), list(strings)), np.choose(which, flags)
    values, levels = flatten_levels(column)
    if not text.is_text(values.type):
        return column, np.zeros(len(column), np.bool_)
    invalid, strings = text.is_not_utf8(values), text.as_string(values)
    if not levels:
        return arrow.with_nulls(strings, text.is_empty(values)), invalid
    for splits in reversed(levels):
        strings = arrow.list_array(strings, splits)
        invalid = Items(values, splits, []).any_in_row(invalid)
    return arrow.with_nulls(strings, arrow.flags(column.is_null())), invalid


def _with_strings(rows: Rows, format: Format[Any, Any], objects: Collection[str]) -> Rows:
    """Turns every column of text into strings. A row that is not UTF-8 becomes unreadable."""
    columns, invalid = dict(rows.columns), np.zeros(len(rows.positions), np.bool_)
    for name, column in rows.columns.items():
        if not format.is_binary(name) and name not in objects:
            columns[name], invalid_here = _as_strings(column)
            invalid |= invalid_here
    if invalid.any():
        columns = {name: column.filter(~invalid) for name, column in columns.items()}
    unreadable = rows.unreadable + [Unreadable(row, NOT_UTF8) for row in rows.positions[invalid].tolist()]
    return dataclasses.replace(rows, columns=columns, positions=rows.positions[~invalid], unreadable=unreadable)


def parse_all(features: Features, format: Format[Any, Any], chunk: Chunk[Any]) -> Rows:
    """Parses every column, for a user's code. The features only add the nested columns that they name."""
    olds, renaming = list(dict.fromkeys([*format.columns(chunk.detail), *format.discover(chunk)])), format.renaming
    direct: dict[str, list[str]] = {}
    for name, feature in features.items():
        with contextlib.suppress(ConfigError):  # The user's code may be what adds its column.
            resolve_columns({name: feature}, renaming.new_names(olds), "")
            direct |= format.resolve({name: feature}, olds, "")
    wanted = Wanted.of(direct, features)
    wanted.update({name: None for name in olds if name not in wanted})
    wanted.as_written = True
    rows = _parse_renamed(format, chunk, wanted)
    if not format.samples_columns:
        renaming.require_distinct(olds, rows.describe())
    rows.columns = {renaming.new_name(name): rows.columns[name] for name in (*olds, *wanted)}
    lacking = [name for name in chunk.lacks if name not in rows.columns]
    if format.gives_text:
        return _with_nulls(
            _with_strings(rows, format, renaming.new_names(object_columns(direct, features))), lacking, pa.string()
        )
    return _with_nulls(rows, lacking, pa.null())


def cells_in(batch: pa.RecordBatch, features: Features, place: str) -> Cells:
    """Finds each feature's columns in an Arrow batch. `place` names the batch, for an error."""
    known = nesting.paths_by_name(batch.schema)

    def column(name: str, feature: AnyFeature) -> pa.Array:
        first, *steps = nesting.find_path(name, known)
        stored = batch.column(batch.schema.get_all_field_indices(first)[-1])
        return nesting.select(plain_for(feature, stored), tuple(steps))

    resolved = resolve_columns(features, list(known), place)
    return {name: [column(item, features[name]) for item in names] for name, names in resolved.items()}
