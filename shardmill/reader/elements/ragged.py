"""Variable-length features: one record's values, and a batch of them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.codec.data import Array, Integers, offsets_of


class VariableArray(np.ndarray):
    """An ordinary array that remembers which axis varies from record to record.

    That is how `batch` knows to make a Ragged, even of rows that happen to be equally long.
    Arithmetic, casts and slices keep the mark. A change to the other axes drops it.
    """

    varying_axis: int | None

    def __array_finalize__(self, source: Any) -> None:
        axis = getattr(source, "varying_axis", None)
        kept = axis is not None and _without(self.shape, axis) == _without(source.shape, axis)
        self.varying_axis = axis if kept and self.ndim == source.ndim else None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        return array[()] if array.ndim == 0 else super().__array_wrap__(array, context)

    def __reduce__(self) -> tuple[Any, ...]:
        return mark_varying, (np.asarray(self), self.varying_axis)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]


def mark_varying(array: Array, axis: int | None = 0) -> Array:
    """Views an array as one whose length along `axis` differs from element to element."""
    marked = array.view(VariableArray)
    marked.varying_axis = axis
    return marked


def zero_of(dtype: np.dtype[Any]) -> Any:
    return b"" if dtype.kind == "O" else 0


def expand_ranges(starts: Integers, row_splits: Integers) -> Integers:
    """Lists consecutive numbers from each start, as many as `row_splits` gives that row."""
    return np.repeat(starts - row_splits[:-1], np.diff(row_splits)) + np.arange(row_splits[-1])


@dataclass(frozen=True, eq=False)
class Ragged:
    """A batch of rows of different lengths: row `i` is `values[row_splits[i]:row_splits[i + 1]]`.

    >>> ids = Ragged(np.array([7, 8, 9]), np.array([0, 2, 2, 3]))
    >>> ids.to_dense().tolist()
    [[7, 8], [0, 0], [9, 0]]
    """

    values: Any
    """An array, a tensor, or another Ragged."""
    row_splits: Any
    axis: int = 0
    """Where the varying dimension belongs in a row's shape. In `values` it is always the first."""

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def row_lengths(self) -> Any:
        """Counts the values in each row."""
        return self.row_splits[1:] - self.row_splits[:-1]

    def __getitem__(self, index: Any) -> Any:
        """Takes one row, or a Ragged of the rows that a slice or an array selects."""
        if isinstance(index, slice):
            rows = range(len(self))[index]
            if rows and rows.step == 1:  # Consecutive rows need no copy.
                bounds = self.row_splits[rows.start : rows.stop + 1]
                return Ragged(self.values[int(bounds[0]) : int(bounds[-1])], bounds - bounds[0], self.axis)
        if isinstance(index, slice) or np.ndim(index):
            row_splits = offsets_of(self.row_lengths()[index])
            return Ragged(self.values[expand_ranges(self.row_splits[:-1][index], row_splits)], row_splits, self.axis)
        row = range(len(self))[index]
        values = self.values[int(self.row_splits[row]) : int(self.row_splits[row + 1])]
        if self.axis:
            values = _namespace(values).moveaxis(values, 0, self.axis)
        return mark_varying(values, self.axis) if isinstance(values, np.ndarray) else values

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def to_list(self) -> list[Any]:
        """Converts the rows to nested Python lists."""
        return [row.to_list() if isinstance(row, Ragged) else row.tolist() for row in self]

    def to_dense(self, default_value: Any = None) -> Any:
        """Pads the rows to the longest, with zeros or empty bytes by default. Tensors stay on their device."""
        values = self.values.to_dense(default_value) if isinstance(self.values, Ragged) else self.values
        library, lengths = _namespace(values), self.row_lengths()
        place = {"device": values.device} if library.__name__ == "torch" else {}
        if default_value is None:
            default_value = zero_of(values.dtype) if library is np else 0
        elif library is np and values.dtype.kind == "O":
            default_value = np.array(default_value, object)
        filled = library.arange(int(lengths.max()) if len(self) else 0, **place) < lengths[:, None]
        dense = library.full((*filled.shape, *values.shape[1:]), default_value, dtype=values.dtype, **place)
        if hasattr(dense, "at"):  # JAX's arrays cannot be changed.
            dense = dense.at[filled].set(values)
        else:
            dense[filled] = values
        return library.moveaxis(dense, 1, self.axis + 1)


def _namespace(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return np
    return array.__array_namespace__() if hasattr(array, "__array_namespace__") else sys.modules["torch"]
