"""Picks the columns that are needed out of dicts, frames and tables. It looks at no others."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.codec.data import Integers
from shardmill.errors import ConfigError
from shardmill.serving.absences import Absences, folded
from shardmill.serving.faults import RowFault, first_value
from shardmill.sources import nesting
from shardmill.sources.python.containers import from_column, is_a
from shardmill.sources.python.needed import NeededColumns
from shardmill.sources.python.parts import Role, merge_types
from shardmill.sources.python.values import describe_type
from shardmill.sources.renaming import Renaming
from shardmill.spec.columns import absent_columns, fold, resolve_columns
from shardmill.spec.features import Features, String
from shardmill.spec.features.strings import Objects
from shardmill.steps.read.columns import cells_in

_ALL = slice(None)


class Given(NamedTuple):
    """Some rows, as columns."""

    size: int
    arrays: dict[str, list[pa.Array]]
    """Python's values need not share a type, so a column has an array for each, which is null in the other rows."""

    def column(self, name: str) -> pa.Array:
        """Joins a column's arrays into one, which is all null if no row has a value."""
        return merge_types(self.arrays[name]) if self.arrays[name] else pa.nulls(self.size)

    def take(self, rows: Integers) -> Given:
        return Given(len(rows), {name: [item.take(rows) for item in own] for name, own in self.arrays.items()})

    def row(self, index: int) -> Given:
        """Takes one row, whose columns then have one type each."""
        arrays = self.arrays.items()
        return Given(1, {name: [item.slice(index, 1) for item in own if item[index].is_valid] for name, own in arrays})


def _key_for(name: str, keys: Sequence[object]) -> object:
    """Chooses among the keys that spell a name, as a source's header is searched. Raises LookupError in doubt."""
    if name in keys or not keys:
        return name
    if len(keys) == 1:
        return keys[0]
    raise LookupError(f"has {messages.listing(keys)}, and any of them could be {messages.quote(name)}")


def _select(value: Any, path: nesting.Path) -> Any:
    """Follows a path into nested values, whatever the case of their keys."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        if not isinstance(value, Mapping):
            return None
        key = step if step in value else _key_for(step, [key for key in value if folded(key) == folded(step)])
        return _select(value.get(key), rest)
    if not isinstance(value, list | tuple | np.ndarray):
        return None
    if step is None:
        return [_select(item, rest) for item in value]
    return _select(value[step], rest) if -len(value) <= step < len(value) else None


@functools.lru_cache(1 << 14)
def _only(name: str, is_whole: bool) -> NeededColumns:
    return NeededColumns([name], [name] * is_whole)


def _arrays_of(name: str, values: Any, is_whole: bool) -> list[pa.Array]:
    """Converts one column's values. Raises RowFault for one that no feature can hold."""
    arrays = []
    for column in from_column(name, values, _ALL, _only(name, is_whole)):
        if column.values.null_count == len(column.values):
            continue
        if column.role is Role.UNFIT or column.name != name:
            row = first_value(column.values)
            what = column.values[row].as_py() if column.role is Role.UNFIT else "a dict"
            raise RowFault(row, f"the column {messages.quote(name)} has {what}, which no feature can hold.")
        arrays.append(column.values)
    return arrays


class ColumnPicker:
    """Finds columns by name, as a build does in a source. One that is not there has missing values."""

    def __init__(
        self, names: Iterable[str], renamings: Sequence[Renaming], absences: Absences, objects: Collection[str] = ()
    ) -> None:
        self._objects = objects
        self._renamings, self._absences = renamings, absences
        self._paths = {name: nesting.find_path(name, {}) for name in names}
        self._folds = {name: fold(name) for name in self._paths}
        self._stand_ins: Features = {
            name: (Objects if name in objects else String)(type="string", column=name, optional=True)
            for name in self._paths
        }

    def pick(self, rows: Any) -> Given:
        """Reads a pandas frame, anything with an Arrow stream, or an iterable of dicts."""
        if is_a(rows, "pandas", "DataFrame"):
            rows = rows.set_axis(self._new_names(rows.columns), axis=1) if self._renamings else rows
            size, values = len(rows), self._from_frame(rows)
        elif hasattr(rows, "__arrow_c_stream__"):
            table = rows if isinstance(rows, pa.Table | pa.RecordBatch) else pa.table(rows)
            table = table.rename_columns(self._new_names(table.schema.names)) if self._renamings else table
            size, values = len(table), self._from_table(arrow.as_batch(table))
        elif isinstance(rows, Iterable) and not isinstance(rows, Mapping | str | bytes):
            rows = list(rows)
            size, values = len(rows), self._from_dicts(rows)
        else:
            raise ConfigError(
                f"batch takes a list of dicts, a DataFrame or an Arrow table, and not {describe_type(rows)}. "
                "To encode one row, call the encoder itself."
            )
        return Given(
            size,
            {
                name: _arrays_of(name, values[name], name in self._objects) if name in values else []
                for name in self._paths
            },
        )

    def _new_name(self, key: Any) -> Any:
        """Applies the sources' `rename`, unless the name is itself one that is read."""
        if not isinstance(key, str) or key in self._paths:
            return key
        return next((new for item in self._renamings if (new := item.new_name(key)) != key), key)

    def _new_names(self, header: Collection[Any]) -> list[Any]:
        for key in header:
            if (new := self._new_name(key)) != key and new in header:
                raise RowFault(0, f"it has both {messages.listing([key, new])}, which are one column. Remove one.")
        return list(map(self._new_name, header))

    def _spellings(self, keys: Iterable[object]) -> dict[str, list[object]]:
        """Finds the keys that could stand for each name. One that is exactly another name does not."""
        by_fold: dict[str, list[object]] = {}
        for key in keys:
            by_fold.setdefault(folded(key), []).append(key)
        return {
            name: [key for key in by_fold.get(spelling, ()) if key == name or key not in self._paths]
            for name, spelling in self._folds.items()
        }

    def _cells(self, rows: Sequence[Mapping[Any, Any]], name: str, spellings: Sequence[object]) -> list[Any]:
        """Finds a column's value in each row by itself, since rows may spell or nest it differently."""
        cells, path = [], self._paths[name]
        for index, row in enumerate(rows):
            try:
                if keys := [key for key in spellings if key in row]:
                    cells.append(row[_key_for(name, keys)])
                else:
                    cells.append(_select(row, path) if len(path) > 1 else None)
            except LookupError as doubt:
                raise RowFault(index, f"it {doubt}. Remove all but one.") from None
        return cells

    def _from_dicts(self, rows: list[Any]) -> dict[str, Any]:
        if set(map(type, rows)) - {dict}:
            for index, row in enumerate(rows):
                if not isinstance(row, Mapping):
                    raise RowFault(index, f"it is {describe_type(row)}, and not a dict of columns.")
        if self._renamings:
            rows = [{self._new_name(key): value for key, value in row.items()} | dict(row) for row in rows]
        self._absences.check_dicts(rows)
        values, keys = {}, {}
        for name, spellings in self._spellings(set().union(*rows)).items():
            if len(spellings) > 1 or len(self._paths[name]) > 1:
                values[name] = self._cells(rows, name, sorted(spellings, key=str))
            elif spellings:
                keys[name] = spellings[0]
        cells: list[Any] = []
        for row in rows:  # A pass for each column would fetch every dict from memory again.
            cells += map(row.get, keys.values())
        return values | {name: cells[index :: len(keys)] for index, name in enumerate(keys)}

    def _from_frame(self, frame: Any) -> dict[str, Any]:
        levels = {key: frame.index.get_level_values(key) for key in frame.index.names if key is not None}
        columns, values = levels | dict(frame.items()), {}
        if len(frame):
            self._absences.check_table(columns)
        for name, spellings in self._spellings(columns).items():
            if name in spellings or len(spellings) == 1:
                values[name] = columns[_key_for(name, spellings)]
            elif keys := spellings or [key for key in columns if folded(key) == folded(self._paths[name][0])]:
                rows = zip(*(columns[key] for key in keys), strict=True)
                values[name] = self._cells([dict(zip(keys, row, strict=True)) for row in rows], name, spellings)
        return values

    def _from_table(self, batch: pa.RecordBatch) -> dict[str, Any]:
        header = list(nesting.paths_by_name(batch.schema))
        if len(batch):
            self._absences.check_table(header)
        absent = set(
            absent_columns(resolve_columns(self._stand_ins, header, "The table", partial=True), header, self._stand_ins)
        )
        present = {name: feature for name, feature in self._stand_ins.items() if name not in absent}
        return {name: columns[0] for name, columns in cells_in(batch, present, "The table").items()}
