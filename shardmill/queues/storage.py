"""A queue's elements, kept as columns so that a batch goes in or out with no loop over its rows."""

from __future__ import annotations

import array
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from shardmill.codec.data import Array, object_array
from shardmill.errors import DataError
from shardmill.reader.elements import collate, structure
from shardmill.reader.elements.ragged import Ragged

Slots: TypeAlias = "array.array[int]"
"""It grows like a list, and NumPy can view it."""


class _Column:
    """One array while its rows have one shape and type, and otherwise an object for each row."""

    def __init__(self) -> None:
        self._rows: Array | None = None
        self._type: type | None = None
        self.is_dense = True

    def _room(self, size: int, shape: tuple[int, ...] | None, dtype: Any) -> Array:
        """For rows of that shape, or for any with None."""
        rows = self._rows
        if rows is None:
            self.is_dense = shape is not None
            rows = np.zeros((size, *shape), dtype) if shape is not None else np.empty(size, object)
        elif self.is_dense and (shape != rows.shape[1:] or dtype != rows.dtype):
            rows, self.is_dense = object_array(list(rows)), False
        if len(rows) < size:
            rows = np.concatenate([rows, np.zeros((size - len(rows), *rows.shape[1:]), rows.dtype)])
        self._rows = rows
        return rows

    def put_one(self, slot: int, value: Any, size: int) -> None:
        rows = self._rows
        usual = type(value) is self._type and rows is not None and self.is_dense and len(rows) >= size
        if usual and rows is not None and value.shape == rows.shape[1:] and value.dtype == rows.dtype != object:
            rows[slot] = value
            return
        self._type = type(value) if type(value) is np.ndarray or isinstance(value, np.number) else None
        if isinstance(value, bytes | str):
            self._room(size, (), object)[slot] = value
        elif isinstance(value, Ragged) or getattr(value, "varying_axis", None) is not None:
            self._room(size, None, object)[slot] = collate.copy(value)
        else:
            row = collate.to_array(value)
            rows = self._room(size, row.shape, row.dtype)
            rows[slot] = row[()] if self.is_dense or not row.ndim else row.copy()

    def put_many(self, slots: Array, values: Any, size: int) -> None:
        if isinstance(values, Ragged):
            self._room(size, None, object)[slots] = object_array(list(collate.copy(values)))
        else:
            rows = self._room(size, values.shape[1:], values.dtype)
            rows[slots] = values if self.is_dense else object_array(list(values.copy()))

    def take(self, slots: Array) -> Array:
        assert self._rows is not None
        taken = self._rows[slots]
        if self._rows.dtype.kind == "O":
            self._rows[slots] = None  # Or the queue would keep them alive.
        return taken


class Storage:
    """Numbered slots. It is not thread-safe."""

    def __init__(self) -> None:
        self._outline: Any = None
        self._columns: dict[structure.Path, _Column] = {}
        self._free = array.array("q")
        self._size = 0

    def _claim(self, element: Any, count: int) -> tuple[Slots, dict[structure.Path, Any]]:
        leaves = dict(structure.leaves(element))
        if not self._size:
            self._columns = {path: _Column() for path in leaves}
            self._outline = structure.map_leaves(lambda _: None, element)
        elif leaves.keys() != self._columns.keys():
            first, other = structure.outline(self._outline), structure.outline(element)
            raise DataError(f"A queue's elements must have one structure, but one is {first}, and another {other}.")
        if len(self._free) < count:
            size = 2 * self._size + count
            self._free.extend(range(self._size, size))
            self._size = size
        slots = self._free[-count:]
        del self._free[-count:]
        return slots, leaves

    def put_one(self, element: Any) -> Slots:
        slots, leaves = self._claim(element, 1)
        for path, leaf in leaves.items():
            self._columns[path].put_one(slots[0], leaf, self._size)
        return slots

    def put_many(self, batch: Any, rows: int) -> Slots:
        slots, leaves = self._claim(batch, rows)
        places = np.frombuffer(slots, np.int64)
        for path, leaf in leaves.items():
            self._columns[path].put_many(places, leaf, self._size)
        return slots

    def take(self, slots: Slots, join: Callable[[structure.Path, Array, bool], Any]) -> Any:
        """Frees the slots. Each leaf is `join(path, its rows, whether they are one dense array)`."""
        places = np.frombuffer(slots, np.int64)
        self._free.extend(slots)
        leaves = iter([join(path, column.take(places), column.is_dense) for path, column in self._columns.items()])
        return structure.map_leaves(lambda _: next(leaves), self._outline)
