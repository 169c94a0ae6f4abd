"""Nested values that a feature takes whole, such as a chat's messages, as cells of bytes."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

MARK = b"\xff"
"""It starts a cell that holds JSON. No UTF-8 text has this byte, so no string can pass for objects."""


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def spell_objects(value: Any) -> bytes:
    return MARK + json.dumps(value, default=_plain, skipkeys=True).encode()


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_without_nulls, value))
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def as_cells(column: pa.Array) -> pa.Array:
    """Spells a column of structs or lists. A null field is left out, since a struct has every row's fields."""
    if pa.types.is_union(column.type) or not pa.types.is_nested(column.type):
        return column
    rows = column.to_pylist(maps_as_pydicts="lossy")
    return pa.array([None if row is None else spell_objects(_without_nulls(row)) for row in rows], pa.large_binary())
