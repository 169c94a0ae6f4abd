"""Variable-length features: one record's values, and a batch of them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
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


@dataclass(eq=False)  # Not frozen, since Lightning sets the fields of a copy when it changes a batch's precision.
class Ragged:
    """A batch of rows of different lengths: row `i` is `values[row_splits[i]:row_splits[i + 1]]`.

    `Dataset.batch` gives one for each variable-length feature. `values` is an array, a tensor or another Ragged.
    It has `len`, and can be indexed, sliced and iterated by row.

    Examples:
        >>> ids = Ragged(np.array([7, 8, 9]), np.array([0, 2, 2, 3]))
        >>> ids.to_dense().tolist()
        [[7, 8], [0, 0], [9, 0]]
    """

    values: Any
    """An array, a tensor, or another Ragged."""
    row_splits: Any
    axis: int = 0
    """The axis of a row whose length varies. `values` always holds that axis first."""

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
            return self._take(index)
        row = range(len(self))[index]
        values = self.values[int(self.row_splits[row]) : int(self.row_splits[row + 1])]
        if self.axis:
            values = _namespace(values).moveaxis(values, 0, self.axis)
        return mark_varying(values, self.axis) if isinstance(values, np.ndarray) else values

    def _take(self, rows: Any) -> Ragged:
        """Copies some rows. Their places are worked out in NumPy, and tensors stay on their device."""
        old_splits, rows = np.asarray(_on_host(self.row_splits)), _on_host(rows)
        row_splits = offsets_of(old_splits[1:][rows] - old_splits[:-1][rows])
        values = self.values[expand_ranges(old_splits[:-1][rows], row_splits)]
        library = _namespace(self.row_splits)
        return Ragged(values, library.asarray(row_splits, **_place_of(self.row_splits)), self.axis)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def to_list(self) -> list[Any]:
        """Converts the rows to nested Python lists."""
        return [row.to_list() if isinstance(row, Ragged) else row.tolist() for row in self]

    def to_dense(self, default_value: Any = None) -> Any:
        """Pads the rows to the longest, with zeros or empty bytes by default. Tensors stay on their device."""
        values = self.values.to_dense(default_value) if isinstance(self.values, Ragged) else self.values
        library, lengths = _namespace(values), self.row_lengths()
        place = _place_of(values)
        if default_value is None:
            default_value = zero_of(values.dtype) if library is np else 0
        elif library is np and values.dtype.kind == "O":
            default_value = np.array(default_value, object)
        filled = library.arange(int(lengths.max()) if len(self) else 0, **place) < lengths[:, None]
        dense = library.full((*filled.shape, *values.shape[1:]), default_value, dtype=values.dtype, **place)
        if hasattr(dense, "at"):  # JAX's arrays cannot be changed.
            dense = dense.at[filled].set(values)
        else:
            _assignable(dense)[filled] = _assignable(values)
        return library.moveaxis(dense, 1, self.axis + 1)

    def to(self, *args: Any, **kwargs: Any) -> Ragged:
        """Moves or casts the values, with the arguments of PyTorch's `Tensor.to`. The row splits only move.

        NumPy's arrays become tensors. A Ragged of strings stays as it is.
        """

        def move_splits(row_splits: Any, values: Any) -> Any:
            return row_splits.to(values.device, non_blocking=kwargs.get("non_blocking", False))

        return self._map_tensors(lambda values: values.to(*args, **kwargs), move_splits)

    def pin_memory(self) -> Ragged:
        """Copies the tensors to pinned memory. `DataLoader(pin_memory=True)` calls this."""
        return self._map_tensors(lambda values: values.pin_memory(), lambda row_splits, _: row_splits.pin_memory())

    @property
    def _flat_values(self) -> Any:
        return self.values._flat_values if isinstance(self.values, Ragged) else self.values

    def _map_tensors(self, on_values: Callable[[Any], Any], on_splits: Callable[[Any, Any], Any]) -> Ragged:
        """Replaces the innermost values, and each level's row splits. `on_splits` is also given the new values."""
        if not _fits_a_tensor(self._flat_values):
            return self
        if isinstance(self.values, Ragged):
            inner = self.values._map_tensors(on_values, on_splits)
            return Ragged(inner, on_splits(as_tensor(self.row_splits), inner._flat_values), self.axis)
        values = on_values(as_tensor(self.values))
        return Ragged(values, on_splits(as_tensor(self.row_splits), values), self.axis)


def _fits_a_tensor(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return values.dtype.kind in "biufc"
    return hasattr(values, "dtype")


def as_tensor(array: Any) -> Any:
    """Makes a PyTorch tensor, which shares the array's memory if it can."""
    import torch

    if isinstance(array, torch.Tensor):
        return array
    if array.dtype.type.__module__ == "ml_dtypes":  # PyTorch has bfloat16 and its kin, but takes none from NumPy.
        return as_tensor(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W", "E"]))


def _assignable(array: Any) -> Any:
    """Views a tensor of unsigned integers as signed, since PyTorch cannot assign to the wider ones by a mask."""
    library = _namespace(array)
    if library is np or array.dtype.is_signed or array.dtype.itemsize == 1:
        return array
    return array.view(getattr(library, f"int{8 * array.dtype.itemsize}"))


def _on_host(value: Any) -> Any:
    """Turns a PyTorch tensor into a NumPy array. Anything else stays as it is."""
    return value.cpu().numpy() if hasattr(value, "cpu") else value


def _place_of(array: Any) -> dict[str, Any]:
    """Gives the arguments that put a new array on the same device."""
    return {"device": array.device} if _namespace(array).__name__ == "torch" else {}


def _namespace(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return np
    return array.__array_namespace__() if hasattr(array, "__array_namespace__") else sys.modules["torch"]
