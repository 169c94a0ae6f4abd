"""Columns inside structs and lists: `a.b`, across a list `a[].b`, and one element `a[0]` or `a[-1]`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.sources.columnar.logical import is_list_view
from shardmill.spec.columns import without_indices

Step = str | int | None
"""A field, one element of a list, or None for each of its elements."""
Path = tuple[Step, ...]


def name_of(path: Path) -> str:
    """Spells a path as the name of its column, such as `a[].b`."""
    return without_indices("".join("[]" if step is None else f".{step}" for step in path)[1:])


def _storage_of(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def leaf_paths(fields: Iterable[pa.Field], above: Path = ()) -> Iterator[Path]:
    """Yields the path of each column in an Arrow schema. A map is a list of structs with a `key` and a `value`."""
    for field in fields:
        kind, path = field.type, (*above, field.name)
        while arrow.is_list(kind := _storage_of(kind)) or is_list_view(kind):
            kind, path = kind.field(0).type, (*path, None)
        if pa.types.is_struct(kind):
            yield from leaf_paths(kind, path)
        else:
            yield path


def paths_by_name(fields: Iterable[pa.Field]) -> dict[str, Path]:
    """Finds the path of each column in an Arrow schema, by its name."""
    return {name_of(path): path for path in leaf_paths(fields)}


def json_paths(value: Any, above: Path = ()) -> Iterator[Path]:
    """Yields the path of each column in a JSON value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from json_paths(item, (*above, key))
    elif isinstance(value, list) and value and isinstance(value[0], dict | list):
        for item in value:
            yield from json_paths(item, (*above, None))
    else:
        yield above


def find_path(name: str, known: Mapping[str, Path]) -> Path:
    """Turns a column's name into its path. Known names come first, since a field's may hold dots or brackets."""
    if name in known:
        path = known[name]
        while path[-1] is None:
            path = path[:-1]
        return path
    steps: list[Step] = []
    for index, field in re.findall(r"\[(-?\d+|)\]|([^.\[]+)", name):
        if field:
            steps.append(field)
        else:
            steps.append(int(index) if index else None)
    return tuple(steps) or (name,)


def select(array: pa.Array, path: Path) -> pa.Array:
    """Follows a path into each row. The result is null wherever something on the way is absent."""
    if not path:
        return array
    step = path[0]
    if isinstance(step, str):
        if not pa.types.is_struct(array.type) or array.type.get_field_index(step) < 0:
            return pa.nulls(len(array))
        return select(pc.struct_field(array, [array.type.get_field_index(step)]), path[1:])
    if not arrow.is_list(array.type):
        return pa.nulls(len(array))
    values, row_splits = arrow.unpack_lists(array)
    if step is None:
        return arrow.with_nulls(arrow.list_array(select(values, path[1:]), row_splits), arrow.flags(array.is_null()))
    origins, needed = (row_splits[:-1], step + 1) if step >= 0 else (row_splits[1:], -step)
    places = arrow.with_nulls(arrow.number_array(origins + step), np.diff(row_splits) < needed)
    return select(values.take(places), path[1:])


def select_json(value: Any, path: Path) -> Any:
    """Follows a path into one row of Python values, as `select` does."""
    for depth, step in enumerate(path):
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        elif not isinstance(value, list):
            return None
        elif step is None:
            return [select_json(item, path[depth + 1 :]) for item in value]
        else:
            value = value[step] if -len(value) <= step < len(value) else None
    return value
