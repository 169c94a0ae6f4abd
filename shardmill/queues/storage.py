"""A queue's elements, kept as columns so that a batch goes in or out with no loop over its elements."""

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
    """One leaf of every element: a dense array while they have one shape and type, and otherwise objects."""

    def __init__(self) -> None:
        self._cells: Array | None = None
        self._type: type | None = None
        self.is_dense = True

    def _room(self, size: int, shape: tuple[int, ...] | None, dtype: Any) -> Array:
        """Grows the array to `size` slots that can hold values of that shape, or any with None, and returns it."""
        cells = self._cells
        if cells is None:
            self.is_dense = shape is not None
            cells = np.zeros((size, *shape), dtype) if shape is not None else np.empty(size, object)
        elif self.is_dense and (shape != cells.shape[1:] or dtype != cells.dtype):
            cells, self.is_dense = object_array(list(cells)), False
        if len(cells) < size:
            cells = np.concatenate([cells, np.zeros((size - len(cells), *cells.shape[1:]), cells.dtype)])
        self._cells = cells
        return cells

    def put_one(self, slot: int, value: Any, size: int) -> None:
        cells = self._cells
        usual = type(value) is self._type and cells is not None and self.is_dense and len(cells) >= size
        if usual and cells is not None and value.shape == cells.shape[1:] and value.dtype == cells.dtype != object:
            cells[slot] = value
            return
        self._type = type(value) if type(value) is np.ndarray or isinstance(value, np.number) else None
        if isinstance(value, bytes | str):
            self._room(size, (), object)[slot] = value
        elif isinstance(value, Ragged) or getattr(value, "varying_axis", None) is not None:
            self._room(size, None, object)[slot] = collate.copy(value)
        else:
            cell = collate.to_array(value)
            cells = self._room(size, cell.shape, cell.dtype)
            cells[slot] = cell[()] if self.is_dense or not cell.ndim else cell.copy()

    def put_many(self, slots: Array, values: Any, size: int) -> None:
        if isinstance(values, Ragged):
            self._room(size, None, object)[slots] = object_array(list(collate.copy(values)))
        else:
            cells = self._room(size, values.shape[1:], values.dtype)
            cells[slots] = values if self.is_dense else object_array(list(values.copy()))

    def take(self, slots: Array) -> Array:
        assert self._cells is not None
        taken = self._cells[slots]
        if self._cells.dtype.kind == "O":
            self._cells[slots] = None  # Or the queue would keep them alive.
        return taken


class Storage:
    """Numbered slots. It is not thread-safe."""

    def __init__(self) -> None:
        self._template: Any = None
        self._columns: dict[structure.Path, _Column] = {}
        self._free = array.array("q")
        self._size = 0

    def _claim(self, element: Any, count: int) -> tuple[Slots, dict[structure.Path, Any]]:
        leaves = dict(structure.leaves(element))
        if not self._size:
            self._columns = {path: _Column() for path in leaves}
            self._template = structure.template_of(element)
        elif leaves.keys() != self._columns.keys():
            first, other = structure.outline(self._template), structure.outline(element)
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

    def put_many(self, batch: Any, count: int) -> Slots:
        slots, leaves = self._claim(batch, count)
        places = np.frombuffer(slots, np.int64)
        for path, leaf in leaves.items():
            self._columns[path].put_many(places, leaf, self._size)
        return slots

    def take(self, slots: Slots, join: Callable[[structure.Path, Array, bool], Any]) -> Any:
        """Removes the elements in those slots. Each leaf is `join(path, values, whether they are a dense array)`."""
        places = np.frombuffer(slots, np.int64)
        self._free.extend(slots)
        leaves = [join(path, column.take(places), column.is_dense) for path, column in self._columns.items()]
        return structure.unflatten(self._template, leaves)
