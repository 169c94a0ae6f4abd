"""Parses every field of JSON Lines at once, for `init`, where a sample of the rows shows all fields and their types."""

from __future__ import annotations

import contextlib
import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from shardmill.codec import arrow
from shardmill.codec.data import Spans
from shardmill.sources import nesting
from shardmill.sources.textual.objects import Irregular

_SAMPLE_ROWS, _MOST_FIELDS = 400, 1000
_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


def _type_of(values: list[Any]) -> pa.DataType:
    """Raises Irregular unless the values have one type, or are all numbers."""
    values = [value for value in values if value is not None]
    kinds = set(map(type, values))
    if kinds == {dict} and len(keys := dict.fromkeys(key for value in values for key in value)) <= _MOST_FIELDS:
        return pa.struct({key: _type_of([value.get(key) for value in values]) for key in keys})
    if kinds == {list}:
        return pa.list_(_type_of([item for value in values for item in value]))
    if len(kinds := kinds - {int} if float in kinds else kinds) > 1 or dict in kinds:
        raise Irregular
    return _TYPES[kinds.pop()] if kinds else pa.null()


def _as_if_text(values: pa.Array) -> pa.Array:
    """Makes integers of floats that are all whole, as their text would be read. Raises Irregular for a huge one."""
    if arrow.is_list(values.type):
        items, splits = arrow.unpack_lists(values)
        return arrow.with_nulls(arrow.list_array(_as_if_text(items), splits), arrow.flags(values.is_null()))
    if pa.types.is_floating(values.type):
        if not (pc.max(pc.abs(values)).as_py() or 0) < 2**53:
            raise Irregular
        return values.cast(pa.int64()) if pc.all(pc.equal(pc.floor(values), values)).as_py() else values
    return values


def read_table(rows: Spans, schema: pa.Schema, other_fields: str) -> pa.Table:
    """Has Arrow parse rows that are each one object. Raises Irregular or ArrowInvalid."""
    codes = np.frombuffer(rows.data, np.uint8)
    if not ((codes[rows.starts] == ord("{")) & (codes[rows.ends - 1] == ord("}"))).all():
        raise Irregular
    table = pyarrow.json.read_json(
        pa.BufferReader(rows.data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(rows.data) + 1),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=other_fields),
    )
    if table.num_rows != rows.size:
        raise Irregular
    return table


def survey(rows: Spans) -> dict[str, pa.Array] | None:
    """Gives each column by its name, with the type that its values have, or None if the rows are irregular."""
    with contextlib.suppress(Irregular, ValueError, RecursionError, pa.ArrowException):
        sample = rows.select(slice(None, None, rows.size // _SAMPLE_ROWS + 1)).tolist()
        kind = _type_of([json.loads(row) for row in sample])
        if pa.types.is_struct(kind):
            table = read_table(rows, pa.schema(list(kind)), "error")
            paths = nesting.paths_by_name(table.schema)
            found = {name: nesting.find_path(name, paths) for name in paths}
            return {name: _as_if_text(nesting.select(arrow.whole(table[at[0]]), at[1:])) for name, at in found.items()}
    return None
