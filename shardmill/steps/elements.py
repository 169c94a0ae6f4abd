"""Whatever a user's PCollection holds, as rows to write: Blocks, Arrow batches or dicts."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.errors import DataError
from shardmill.sources import nesting
from shardmill.sources.base import Rows, Unreadable, describe_row
from shardmill.sources.objects import Irregular, as_cell, to_column
from shardmill.spec.columns import resolve_columns
from shardmill.spec.features import Features
from shardmill.steps.blocks import Block, Opened, cells_in, open_block
from shardmill.steps.job import Job
from shardmill.validation.table import reads_files

_PLACE = "The PCollection"


@dataclass(frozen=True)
class _Dicts:
    rows: list[Mapping[str, Any]]


def _weight(value: Any) -> int:
    return (
        value.nbytes
        if isinstance(value, np.ndarray)
        else 8 + len(value)
        if isinstance(value, bytes | str | list)
        else 8
    )


class Batcher:
    """Collects dicts, and passes anything else on."""

    def __init__(self, job: Job) -> None:
        has_images = any(map(reads_files, job.config.features.values()))
        self._most_rows = job.tuning.image_chunk_rows if has_images else min(job.tuning.chunk_rows, 1 << 14)
        self._most_bytes = job.tuning.chunk_bytes
        self._rows: list[Mapping[str, Any]] = []
        self._bytes = 0

    def add(self, element: Any) -> Iterator[Any]:
        if isinstance(element, Mapping):
            self._rows.append(element)
            self._bytes += sum(map(_weight, element.values()))
            if len(self._rows) >= self._most_rows or self._bytes >= self._most_bytes:
                yield from self.flush()
        elif isinstance(element, pa.Table):
            yield from element.to_batches()
        elif isinstance(element, Block | pa.RecordBatch):
            yield element
        else:
            raise DataError(f"WriteDataset takes dicts, Arrow batches or Blocks, and not {type(element).__name__}.")

    def flush(self) -> Iterator[Any]:
        rows, self._rows, self._bytes = self._rows, [], 0
        if rows:
            yield _Dicts(rows)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.astype(str).tolist() if value.dtype.kind == "M" else value.tolist()
    return value.isoformat() if isinstance(value, datetime.date) else value


def _types_in(values: list[Any]) -> set[type]:
    kinds = set(map(type, values)) - {type(None)}
    return {list} | _types_in([item for value in values for item in value or ()]) if kinds == {list} else kinds


def _to_array(values: list[Any]) -> tuple[pa.Array, list[int]]:
    """A row must mean the same whichever rows are beside it, so values of several types are taken as their text.

    Also returns the rows that no column can hold.
    """
    pixels = (isinstance(value, np.ndarray) and value.dtype == np.uint8 for value in values if value is not None)
    is_uint8, values = all(pixels), list(map(_plain, values))
    if _types_in(values) - {list} in ({bool}, {int}, {float}, {str}, {bytes}):
        try:
            array = pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass
        else:
            return (array.cast(arrow.with_leaves(array.type, pa.uint8())) if is_uint8 else array), []
    cells, irregular = [], []
    for row, value in enumerate(values):
        try:
            cells.append(as_cell(value, _plain))
        except Irregular:
            cells.append((None, 0))
            irregular.append(row)
    return to_column(cells), irregular


def _open_dicts(dicts: list[Mapping[str, Any]], features: Features, job: Job) -> Opened:
    """A key that a dict lacks is a missing value."""
    keys = {key: (key,) for row in dicts for key in row if isinstance(key, str)}
    resolved = resolve_columns(features, list(keys), _PLACE, any_absent=True)
    columns: dict[str, pa.Array] = {}
    faults: dict[int, str] = {}
    for name in dict.fromkeys(name for names in resolved.values() for name in names):
        path = nesting.find_path(name, keys)
        columns[name], irregular = _to_array([nesting.select_json(dict(row), path) for row in dicts])
        faults |= dict.fromkeys(irregular, f"has dicts or unevenly nested lists in {name!r}")
    positions = np.delete(np.arange(len(dicts)), list(faults))
    columns = {name: column.take(positions) for name, column in columns.items()} if faults else columns

    def text(row: int) -> bytes:
        return messages.shorten(repr(dicts[row]), 500).encode(errors="replace")

    unreadable = [Unreadable(*fault) for fault in faults.items()]
    rows = Rows(columns, positions, lambda _: "", np.zeros(len(dicts), np.int64), text, job.config.folder, unreadable)
    return Opened(rows, {name: [columns[item] for item in names] for name, names in resolved.items()}, 0, None)


def _open_batch(batch: pa.RecordBatch, features: Features, job: Job) -> Opened:
    columns, lines = dict(zip(batch.schema.names, batch.columns, strict=True)), np.zeros(len(batch), np.int64)
    rows = Rows(
        columns, np.arange(len(batch)), lambda _: "", lines, lambda n: describe_row(columns, n), job.config.folder
    )
    return Opened(rows, cells_in(batch, features, _PLACE) if len(batch) else {}, 0, None)


def open_element(element: Block | _Dicts | pa.RecordBatch, features: Features, job: Job) -> Opened:
    if isinstance(element, Block):
        return open_block(element, features, job)
    return (
        _open_dicts(element.rows, features, job) if isinstance(element, _Dicts) else _open_batch(element, features, job)
    )
