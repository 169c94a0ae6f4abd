"""Blocks: the rows that pass from reading to writing, with where each came from."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec.data import Flags, Integers
from shardmill.errors import DataError
from shardmill.reasons import Reason
from shardmill.sources import SOURCE_NAME, SPLIT_FROM, format_of, join_columns, to_read
from shardmill.sources.base import Format, Rows, Unreadable
from shardmill.sources.nesting import paths_by_name
from shardmill.sources.python.spool import SpoolFormat
from shardmill.spec.base import rejects_allowed
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.steps.places import describe_place
from shardmill.steps.read.columns import cells_in, parse_all, parse_for
from shardmill.steps.read.lookups import Lookups
from shardmill.steps.read.plan import Plan
from shardmill.steps.read.reading import ranges_in, value_types
from shardmill.steps.read.scanning import PlacedChunk
from shardmill.steps.usercode.calling import call_on_rows, require_same_rows
from shardmill.steps.usercode.transform import UserTransform, own_traceback
from shardmill.validation.table import Cells
from shardmill.versions.stored_config import MOST_COLUMNS, Reading


def _without(rows: Rows, failed: tuple[Unreadable, ...]) -> Rows:
    """Makes some rows unreadable."""
    if not failed:
        return rows
    kept = ~np.isin(rows.positions, [item.row for item in failed])
    columns = {name: column.filter(kept) for name, column in rows.columns.items()}
    unreadable = [*rows.unreadable, *failed]
    return dataclasses.replace(rows, columns=columns, positions=rows.positions[kept], unreadable=unreadable)


@dataclass(frozen=True, repr=False)
class Block:
    """Consecutive rows of a source, as `ReadSources` gives them.

    Read `batch`, and pass on `replace(another_batch)`. The block remembers each row's number, file and
    line, so the shards are reproducible and each reject has its place.
    """

    _chunk: PlacedChunk
    _first_row: int
    _total_rows: int
    _split: str | None
    _name: pa.Scalar | None
    """The `name` of its source, which may be null, if any source has one."""
    _parser: tuple[Features, Format[Any, Any]] | None = None
    """What parses every column, for a user's code. Without such code, rows are parsed only as they are encoded."""
    _batch: pa.RecordBatch | None = None
    _failed: tuple[Unreadable, ...] = ()
    """The rows that the config's `transform` failed on."""
    _parsed: list[Rows] = field(default_factory=list, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parsed": []}

    def __repr__(self) -> str:
        return f"<Block of {messages.count(self._chunk.chunk.rows, 'row')} from row {self._first_row:,}>"

    @property
    def _rows(self) -> Rows:
        assert self._parser is not None
        if not self._parsed:
            rows = parse_all(*self._parser, self._chunk.load())
            if self._name is not None:
                rows.columns[SOURCE_NAME] = pa.repeat(self._name, len(rows.positions))
            self._parsed.append(_without(rows, self._failed))
        return self._parsed[0]

    @property
    def batch(self) -> pa.RecordBatch:
        """Every column of the rows that could be read. From a text format, each value is a string."""
        return pa.record_batch(self._rows.columns) if self._batch is None else self._batch

    @property
    def row_numbers(self) -> Integers:
        """The number of each row of `batch`, counted from 0 across all sources."""
        return self._first_row + self._rows.positions

    @property
    def unreadable(self) -> int:
        """The number of rows that are not in `batch`. `WriteDataset` rejects them."""
        return len(self._rows.unreadable)

    def replace(self, batch: pa.RecordBatch | pa.Table) -> Block:
        """Makes a Block of the same rows, in the same order, with other columns."""
        rows = self._rows
        checked = require_same_rows(batch, len(rows.positions), "A step", rows.describe())
        return dataclasses.replace(self, _batch=checked)


@dataclass(frozen=True)
class ParsedRows:
    """The rows of one element, ready to be validated."""

    rows: Rows
    cells: Cells
    first_row: int = 0
    split: str | None = None
    """The split that their source names."""
    reading: Reading = field(default_factory=Reading)
    unseen: frozenset[tuple[str, str]] = frozenset()
    """Each feature with a column that none of the rows has, and that column."""
    is_from_file: bool = False
    """Whether they were read from a source's file, which someone else may have written."""
    source_name: str | None = None
    matched: dict[str, Flags] = field(default_factory=dict)
    """The rows that found a match in each look-up."""


def make_block(chunk: PlacedChunk, plan: Plan, config: Config, has_user_step: bool) -> Block:
    parser = None
    if has_user_step or config.transform:
        features = to_read(config.features, config) | join_columns(config, config.lookups)
        parser = features, format_of(config, chunk.source, has_user_step=True)
    first_row = plan.first_rows[chunk.input] + chunk.rows_before
    source = config.sources[chunk.source]
    name = pa.scalar(source.name, pa.string()) if any(item.name for item in config.sources) else None
    return Block(chunk, first_row, plan.rows, source.split, name, parser)


def position_of(block: Block) -> tuple[int, int]:
    """Gives the number of a block's first row, and the number of rows in all sources."""
    return block._first_row, block._total_rows


def chunk_of(block: Block) -> PlacedChunk:
    """Gives what a block's rows are parsed from."""
    return block._chunk


def _transform_failure(row: int, error: Exception) -> Unreadable:
    text = f"makes the transform fail with {type(error).__name__}"
    return Unreadable(row, Reason(text, detail=messages.shorten(str(error), 500)))


def apply_transform(block: Block, transform: UserTransform, lookups: Lookups, max_rejects: str) -> Block:
    """Passes a block through the config's `transform`. A row that it fails on is rejected, if that is allowed."""
    rows = block._rows
    if not len(rows.positions):
        return block
    doer, place = f"The transform {transform.name}", rows.describe()
    batch = lookups.joined_to(block.batch, place)
    called = call_on_rows(transform.load(), batch, rejects_allowed(max_rejects, block._total_rows), doer, place)
    errors = {int(rows.positions[index]): error for index, error in called.failures.items()}
    if called.gave_up:
        row, error = errors.popitem()
        others = f", and on {messages.count(len(errors), 'row')} before it" if errors else ""
        raise DataError(
            f"{doer} failed on {describe_place(rows.path(row), int(rows.lines[row]), '')}{others}:\n"
            f"{own_traceback(error)}\nCorrect the row or the transform, or raise `max_rejects`."
        ) from error
    failed = tuple(_transform_failure(row, error) for row, error in errors.items())
    batch = called.joined(doer, place) if called.results else batch.slice(0, 0)
    return dataclasses.replace(block, _batch=batch, _failed=block._failed + failed, _parsed=[_without(rows, failed)])


def _reads_files(format: Format[Any, Any]) -> bool:
    return not isinstance(format, SpoolFormat)


def parse_block(
    block: Block, features: Features, config: Config, transform: UserTransform | None, lookups: Lookups
) -> ParsedRows:
    """Parses a block, passes it through `transform`, and finds each feature's columns."""
    if block._split is not None:
        features = {name: feature for name, feature in features.items() if name != SPLIT_FROM}
    chunk = block._chunk
    if block._parser is None:
        format, detail = format_of(config, chunk.source), chunk.chunk.detail
        rows, cells, unseen = parse_for(features, format, chunk.load(), chunk.place)
        names = format.renaming.new_names(format.columns(detail))
        reading = Reading(ranges_in(names, features), format.decimal_mark(detail), columns=names[:MOST_COLUMNS])
        return ParsedRows(rows, cells, block._first_row, block._split, reading, unseen, _reads_files(format))
    format = block._parser[1]
    block = dataclasses.replace(block, _parsed=list(block._parsed))  # So that the waiting element stays small.
    if transform:
        block = apply_transform(block, transform, lookups, config.max_rejects)
    place = f"The result of {config.transform or 'the steps before WriteDataset'}"
    cells = cells_in(block.batch, features, place) if len(block._rows.positions) else {}
    reading = Reading(
        ranges=ranges_in(list(paths_by_name(block.batch.schema)), features) if cells else {},
        decimal=format.decimal_mark(chunk.chunk.detail),
        columns=format.renaming.new_names(format.columns(chunk.chunk.detail))[:MOST_COLUMNS],
        transform_columns=value_types(block._rows.columns, format) if config.transform else {},
    )
    return ParsedRows(block._rows, cells, block._first_row, block._split, reading, is_from_file=_reads_files(format))
