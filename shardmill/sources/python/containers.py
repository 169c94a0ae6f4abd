"""Reads each kind of container as parts of a spool. It imports neither pandas nor Polars."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.errors import ConfigError, DataError
from shardmill.sources.base import ChunkSize
from shardmill.sources.columnar import sizing
from shardmill.sources.python.columns import columns_of, columns_of_batch, unfit_column
from shardmill.sources.python.gathering import Gatherer
from shardmill.sources.python.needed import NeededColumns
from shardmill.sources.python.parts import WHOLE_ROW, Part, PartColumn
from shardmill.sources.python.values import as_ndarray, describe_type, for_arrow, name_of, plain_arrays

_GROWTH = 32
"""The rows of a frame's first part, and how many times longer than the last a part may be. Rows may grow."""
_OBJECT_COST = 4
"""How many times as much memory values may take as Python's objects as they will in Arrow."""
_ACCEPTED = "a pandas or Polars frame, an Arrow table or stream, a dict of arrays, or an iterable of dicts"


class Opened(NamedTuple):
    parts: Iterator[Part]
    has_header: bool = True
    notes: Sequence[str] = ()
    """What the summary should say of how the container was read."""


def is_a(value: object, library: str, name: str) -> bool:
    """Checks a value's class. If a library has not been imported, nothing is an instance of its classes."""
    return library in sys.modules and isinstance(value, getattr(sys.modules[library], name))


def _check_names(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(f"The data has {count} columns named {messages.quote(name)}. Rename or remove one.")


# Arrow streams


def _batches(stream: object) -> pa.RecordBatchReader:
    if isinstance(stream, pa.RecordBatchReader):  # Through the C interface, its errors would lose their types.
        return stream
    try:
        return pa.RecordBatchReader.from_stream(stream)
    except pa.ArrowException as error:
        raise DataError(
            f"This {type(stream).__name__} cannot be read as an Arrow table: {error}.\n"
            "Pass a table with named columns, and cast any of a type that Arrow lacks, such as a 128-bit integer."
        ) from None


def _from_batches(batches: Iterable[pa.RecordBatch], size: ChunkSize, needed: NeededColumns | None) -> Iterator[Part]:
    for batch in sizing.even_out(batches, size):
        for start in range(0, len(batch), size.rows):
            rows = batch.slice(start, size.rows)
            columns = columns_of_batch(rows, needed)
            _check_names([column.name for column in columns])
            yield Part(len(rows), columns)


# Columns that are in memory


def _from_objects(name: str, values: Iterable[Any], rows: int, needed: NeededColumns | None) -> list[PartColumn]:
    values = values if isinstance(values, list) else list(values)
    if arrays := plain_arrays(values):
        return [PartColumn(name, array) for array in arrays]
    gatherer = Gatherer(needed)
    for row, value in enumerate(values):
        gatherer.add(row, name, value)
    return gatherer.finish(rows).columns or [PartColumn(name, pa.nulls(rows))]


def _from_arrow(name: str, array: pa.Array | pa.ChunkedArray, needed: NeededColumns | None = None) -> list[PartColumn]:
    array = arrow.whole(array) if isinstance(array, pa.ChunkedArray) else array
    return list(columns_of(pa.field(name, array.type), array, needed))


def _from_series(name: str, series: Any, needed: NeededColumns | None) -> list[PartColumn]:
    if series.dtype == object:
        return _from_objects(name, series, len(series), needed)
    if hasattr(series, "sparse"):
        return _from_series(name, series.sparse.to_dense(), needed)
    if hasattr(series, "cat") and series.cat.categories.inferred_type not in ("string", "integer", "boolean"):
        series = series.cat.rename_categories(str)  # Such as the intervals of pandas.cut.
    try:
        return _from_arrow(name, pa.array(series, from_pandas=True), needed)
    except (pa.ArrowException, UnicodeError):
        return [unfit_column(name, f"a value of type {series.dtype}", len(series))]


def from_column(name: str, column: Any, rows: slice, needed: NeededColumns | None) -> list[PartColumn]:
    """Converts some rows of an array, a series or a list."""
    if is_a(column, "pandas", "Series"):
        return _from_series(name, column.iloc[rows], needed)
    if isinstance(column, list):
        return _from_objects(name, values := column[rows], len(values), needed)
    values = column[rows]
    if is_a(values, "polars", "Series"):
        return columns_of_batch(arrow.as_batch(_batches(values.to_frame(name)).read_all()), needed)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(name, values, needed)
    if is_a(values, "pandas", "Index") or is_a(values, "pandas", "Categorical"):
        return _from_series(name, sys.modules["pandas"].Series(values), needed)
    if (array := as_ndarray(values)) is not None and (typed := for_arrow(array)) is not None:
        return _from_arrow(name, arrow.from_ndarray(typed))
    return _from_objects(name, values, len(values), needed)


def _length_of(name: str, column: Any) -> int:
    is_sliced = hasattr(column, "__getitem__") and not isinstance(column, str | bytes | Mapping)
    if not is_sliced or not hasattr(column, "__len__") or getattr(column, "ndim", 1) == 0:
        raise ConfigError(
            f"In a dict of arrays, {messages.quote(name)} is {describe_type(column)}, and not an array or a list.\n"
            "To write one row, put the dict in a list."
        )
    return len(column)


def _count_rows(columns: dict[str, Any]) -> int:
    names = {_length_of(name, column): name for name, column in reversed(columns.items())}
    if len(names) > 1:
        found = ", and ".join(f"{messages.quote(name)} has {rows:,}" for rows, name in reversed(names.items()))
        raise DataError(f"Every column needs the same number of rows, but {found}. Make them equally long.")
    return next(iter(names), 0)


def _from_columns(named: Sequence[tuple[str, Any]], size: ChunkSize, needed: NeededColumns | None) -> Iterator[Part]:
    _check_names([name for name, _ in named])
    total, start, step = _count_rows(dict(named)), 0, _GROWTH
    while start < total:
        rows = slice(start, min(start + step, total))
        converted = [from_column(name, column, rows, needed) for name, column in named]
        _check_names([name for columns in converted for name in {column.name for column in columns}])
        part = Part(rows.stop - start, [column for columns in converted for column in columns])
        yield part
        part_bytes = sum(sizing.decoded_bytes(column.values) for column in part.columns)
        start, step = rows.stop, min(size.rows_of(part_bytes // part.rows), step * _GROWTH)


def _arrays_in(data: Mapping[Any, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for key, column in data.items():
        if isinstance(column, Mapping):
            yield from _arrays_in(column, f"{above}{name_of(key)}.")
        else:
            yield above + name_of(key), column


def _from_frame(frame: Any, size: ChunkSize, needed: NeededColumns | None) -> Opened:
    """Reads a pandas frame. Its index is stored too, unless it only numbers the rows or repeats a column."""
    named = [(name_of(key), series) for key, series in frame.items()]
    levels, notes = [], []
    for number, key in enumerate(frame.index.names):
        level = frame.index.get_level_values(number)
        if key is None and frame.index.nlevels == 1 and level.dtype.kind in "iu":
            if not np.array_equal(level, np.arange(len(level))):
                notes.append("The frame's index has no name, and was taken for row numbers. Name it to store it.")
            continue
        name = name_of(key) if key is not None else "index" if frame.index.nlevels == 1 else f"level_{number}"
        if not any(name == other and level.to_series(index=frame.index).equals(series) for other, series in named):
            levels.append((name, level))
    return Opened(_from_columns(levels + named, size, needed), notes=notes)


# Dicts


def _from_dicts(items: Iterable[Any], size: ChunkSize, needed: NeededColumns | None) -> Iterator[Part]:
    gatherer, rows = Gatherer(needed), 0
    for number, item in enumerate(items):
        if isinstance(item, Mapping):
            for key, value in item.items():
                gatherer.add(rows, key if type(key) is str else name_of(key), value)
        elif number:
            gatherer.add_unfit(rows, WHOLE_ROW, describe_type(item))
        else:
            raise ConfigError(f"write takes {_ACCEPTED}, but the first item is {describe_type(item)}.")
        rows += 1
        if rows == size.rows or gatherer.bytes >= _OBJECT_COST * size.bytes:
            yield gatherer.finish(rows)
            gatherer, rows = Gatherer(needed), 0
    if rows:
        yield gatherer.finish(rows)


def open_container(data: object, size: ChunkSize, needed: NeededColumns | None = None) -> Opened:
    """Prepares to read data once, in its order, as parts of about that size."""
    if is_a(data, "pandas", "DataFrame"):  # Its own Arrow stream would copy it whole, and fail on one odd value.
        return _from_frame(data, size, needed)
    if is_a(data, "polars", "LazyFrame"):
        return Opened(
            _from_batches(
                (batch for frame in cast(Any, data).collect_batches() for batch in _batches(frame)), size, needed
            )
        )
    if hasattr(data, "__arrow_c_stream__"):
        return Opened(_from_batches(_batches(data), size, needed))
    if isinstance(data, Mapping):
        return Opened(_from_columns(list(_arrays_in(data)), size, needed))
    if isinstance(data, str | bytes | os.PathLike):
        raise ConfigError(f"write takes {_ACCEPTED}, and not a path. To read files, use shardmill.build.")
    if not isinstance(data, Iterable):
        raise ConfigError(f"write takes {_ACCEPTED}, and not {describe_type(data)}.")
    return Opened(_from_dicts(data, size, needed), has_header=False)
