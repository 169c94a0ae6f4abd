"""Reads a file that was written under an earlier schema as the table's schema now is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pyarrow as pa

from shardmill.codec import arrow

_ID, _PHYSICAL_NAME = b"PARQUET:field_id", b"delta.columnMapping.physicalName"

Aliases = Mapping[str, Sequence[str]]
"""By a field's id, the names that it has in files which store no ids."""


class Finder:
    """Finds a table's fields among those that a file has at one level: by their ids, or else by their names."""

    def __init__(self, stored: Sequence[pa.Field], aliases: Aliases) -> None:
        self._by_id = {item.metadata[_ID]: n for n, item in enumerate(stored) if _ID in (item.metadata or ())}
        self._by_name = {item.name.lower(): n for n, item in enumerate(stored)}
        self._by_name |= {item.name: n for n, item in enumerate(stored)}
        self._aliases = aliases

    def index_of(self, field: pa.Field) -> int | None:
        metadata = field.metadata or {}
        if _PHYSICAL_NAME in metadata:
            return self._by_name.get(metadata[_PHYSICAL_NAME].decode())
        if self._by_id and _ID in metadata:
            return self._by_id.get(metadata[_ID])
        names = self._aliases.get(metadata.get(_ID, b"").decode(), [field.name, field.name.lower()])
        return next((self._by_name[name] for name in names if name in self._by_name), None)


def conform(array: pa.Array, kind: pa.DataType, aliases: Aliases) -> pa.Array:
    """Renames, adds, drops and widens fields at every depth. A map becomes a list of its keys and values.

    >>> conform(pa.array([{"a": 1, "gone": 2}]), pa.struct({"a": pa.float64(), "new": pa.string()}), {}).to_pylist()
    [{'a': 1.0, 'new': None}]
    """
    if pa.types.is_struct(kind) and pa.types.is_struct(array.type):
        finder, stored = Finder(list(array.type), aliases), array.flatten()
        found = (pa.nulls(len(array), f.type) if (n := finder.index_of(f)) is None else stored[n] for f in kind)
        fields = [conform(values, field.type, aliases) for values, field in zip(found, kind, strict=True)]
        return pa.StructArray.from_arrays(fields, [field.name for field in kind], mask=array.is_null())
    if arrow.is_list(kind) and arrow.is_list(array.type):
        items, splits = arrow.unpack_lists(array)
        lists = arrow.list_array(conform(items, kind.field(0).type, aliases), splits)
        return arrow.with_nulls(lists, arrow.flags(array.is_null()))
    if pa.types.is_timestamp(kind) and pa.types.is_timestamp(array.type):  # Its own unit may be finer.
        return array.cast(pa.timestamp(array.type.unit, kind.tz))
    return array.cast(kind)
