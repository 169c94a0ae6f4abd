"""Blocks: the rows that pass from reading to writing, with where each came from."""

from __future__ import annotations

import contextlib
import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.codec.data import Integers
from shardmill.errors import ConfigError, DataError
from shardmill.reasons import NOT_UTF8
from shardmill.sources import SPLIT_FROM, format_of, nesting
from shardmill.sources.base import Format, Rows, Unreadable, Wanted
from shardmill.spec.base import rejects_allowed
from shardmill.spec.columns import resolve_columns
from shardmill.spec.features import Features
from shardmill.steps.custom import call_transform
from shardmill.steps.job import Reading
from shardmill.steps.plan import Plan, Task
from shardmill.validation import text
from shardmill.validation.lists import Items, flatten_levels
from shardmill.validation.table import Cells


def _as_strings(column: pa.Array) -> tuple[pa.Array, Any]:
    """Text as strings, with null for an empty cell, and which rows are not UTF-8."""
    values, levels = flatten_levels(column)
    if not text.is_text(values.type):
        return column, False
    bad, strings = text.is_not_utf8(values), text.as_string(values)
    if not levels:
        return arrow.with_nulls(strings, text.is_empty(values)), bad
    for splits in reversed(levels):
        strings, bad = arrow.list_array(strings, splits), Items(values, splits, []).any_in_row(bad)
    return arrow.with_nulls(strings, arrow.flags(column.is_null())), bad


def _read_everything(format: Format[Any, Any], task: Task, features: Features) -> Rows:
    chunk = task.load()
    names = list(dict.fromkeys([*format.columns(chunk.detail), *format.discover(chunk)]))
    direct: dict[str, list[str]] = {}
    for name, feature in features.items():
        with contextlib.suppress(ConfigError):  # The user's step may be what adds its column.
            direct |= resolve_columns({name: feature}, names, "")
    wanted = Wanted.of(direct, features)
    wanted.update({name: None for name in names if name not in wanted})
    wanted.as_written = True
    rows = format.parse(chunk, wanted)
    rows.columns = {name: rows.columns[name] for name in (*names, *wanted)}
    if not format.gives_text:
        return rows
    bad, columns = np.zeros(len(rows.positions), np.bool_), {}
    for name, column in rows.columns.items():
        columns[name], invalid = _as_strings(column)
        bad |= invalid
    unreadable = rows.unreadable + [Unreadable(row, NOT_UTF8) for row in rows.positions[bad].tolist()]
    columns = {name: column.filter(~bad) for name, column in columns.items()} if bad.any() else columns
    return dataclasses.replace(rows, columns=columns, positions=rows.positions[~bad], unreadable=unreadable)


def cells_in(batch: pa.RecordBatch, features: Features, place: str) -> Cells:
    known = {nesting.name_of(path): path for path in nesting.leaf_paths(batch.schema)}

    def column(name: str) -> pa.Array:
        first, *steps = nesting.find_path(name, known)
        return nesting.select(batch.column(batch.schema.get_all_field_indices(first)[-1]), tuple(steps))

    return {name: list(map(column, names)) for name, names in resolve_columns(features, list(known), place).items()}


def same_rows(result: Any, count: int, doer: str, place: str) -> pa.RecordBatch:
    if not isinstance(result, pa.RecordBatch | pa.Table):
        raise DataError(f"{doer} returned {type(result).__name__}. Return an Arrow RecordBatch.")
    if result.num_rows != count:
        raise DataError(
            f"{doer} made {result.num_rows:,} rows of {count:,} in {place}.\n"
            "It must return the same rows, in the same order."
        )
    return arrow.as_batch(result)


@dataclass(frozen=True, repr=False)
class Block:
    """Consecutive rows of a source, as `ReadSources` gives them.

    Read `batch`, and pass on `replace(another_batch)`. The block remembers each row's number, file and
    line, so the shards are reproducible and each reject has its place.
    """

    _task: Task
    _first_row: int
    _total_rows: int
    _split: str | None
    _reader: tuple[Format[Any, Any], Features] | None = None
    """None in `shardmill build`, whose rows are parsed only as they are encoded."""
    _batch: pa.RecordBatch | None = None
    _parsed: list[Rows] = field(default_factory=list, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parsed": []}

    def __repr__(self) -> str:
        return f"<Block of {messages.count(self._task.chunk.rows, 'row')} from row {self._first_row:,}>"

    @property
    def _rows(self) -> Rows:
        assert self._reader is not None
        if not self._parsed:
            self._parsed.append(_read_everything(self._reader[0], self._task, self._reader[1]))
        return self._parsed[0]

    @property
    def batch(self) -> pa.RecordBatch:
        """Every column of the rows that could be read. From a text format, each value is a string."""
        return pa.record_batch(self._rows.columns) if self._batch is None else self._batch

    @property
    def row_numbers(self) -> Integers:
        """Of the rows of `batch`, from 0, across all sources."""
        return self._first_row + self._rows.positions

    @property
    def unreadable(self) -> int:
        """The rows that are not in `batch`. `WriteDataset` rejects them."""
        return len(self._rows.unreadable)

    def replace(self, batch: pa.RecordBatch | pa.Table) -> Block:
        """The same rows, in the same order, with other columns."""
        rows = self._rows
        return dataclasses.replace(self, _batch=same_rows(batch, len(rows.positions), "A step", rows.describe()))


@dataclass(frozen=True)
class Opened:
    """Any element that is to be written."""

    rows: Rows
    cells: Cells
    first_row: int
    split: str | None
    """The one that its source names."""


def to_block(task: Task, plan: Plan, job: Reading) -> Block:
    config, first_row = job.config, plan.first_rows[task.input] + task.rows_before
    reader = (format_of(config, task.source, True), config.features) if job.has_user_step or config.transform else None
    return Block(task, first_row, plan.rows, config.sources[task.source].split, reader)


def apply_transform(block: Block, job: Reading) -> Block:
    """The config's own `transform`."""
    if not job.config.transform or not len(block._rows.positions):
        return block
    batch, place = block.batch, block._rows.describe()
    result = same_rows(call_transform(batch, place, job), len(batch), f"The transform {job.config.transform}", place)
    return dataclasses.replace(block, _batch=result)


def open_block(block: Block, features: Features, job: Reading) -> Opened:
    """Parses only the columns that the features read, unless a user's step needed them all."""
    task, features = block._task, features if block._split is None else without_split(features)
    if block._reader is None:
        format = format_of(job.config, task.source)
        resolved = format.resolve(features, format.columns(task.chunk.detail), task.place)
        rows = format.parse(task.load(), Wanted.of(resolved, features))
        cells = {name: [rows.columns[column] for column in columns] for name, columns in resolved.items()}
        return Opened(rows, cells, block._first_row, block._split)
    block = dataclasses.replace(block, _parsed=list(block._parsed))  # So that a waiting element stays small.
    if not job.has_user_step:
        block = apply_transform(block, job)
    place = f"The result of {job.config.transform or 'the steps before WriteDataset'}"
    cells = cells_in(block.batch, features, place) if len(block._rows.positions) else {}
    return Opened(block._rows, cells, block._first_row, block._split)


def without_split(features: Features) -> Features:
    return {name: feature for name, feature in features.items() if name != SPLIT_FROM}


def is_moot(block: Block, job: Reading) -> bool:
    """Whether the build is sure to fail on the rejects of earlier rows alone."""
    return job.monitor.rejects_before(block._first_row) > rejects_allowed(job.config.max_rejects, block._total_rows)
