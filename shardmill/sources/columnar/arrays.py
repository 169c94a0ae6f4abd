"""Arrays of fixed-size rows, for the formats that hold them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec.data import Array
from shardmill.errors import DataError
from shardmill.sources.base import ChunkSize
from shardmill.spec.limits import Limits


def cut_error(path: str) -> DataError:
    return DataError(f"{messages.path(path)} is shorter than its header says.\nCopy or export it again.")


class ArrayStream(NamedTuple):
    """An array whose rows can be read in turn."""

    path: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    read: Callable[[int], bytes]

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    def take(self, rows: int) -> Array:
        """Reads the next rows. Raises DataError if the file ends first."""
        data = self.read(rows * self.row_bytes)
        if len(data) != rows * self.row_bytes:
            raise cut_error(self.path)
        return np.frombuffer(data, self.dtype).reshape(rows, *self.shape[1:])


def to_arrow(array: Array) -> pa.Array:
    """Converts an array's rows to Arrow. Fields become structs, and further axes become nested lists."""
    if array.dtype.names:
        return pa.StructArray.from_arrays([to_arrow(array[name]) for name in array.dtype.names], array.dtype.names)
    flat = array.astype(array.dtype.newbyteorder("="), copy=False).ravel()
    if flat.dtype.kind in "SU":  # Arrow would stop at a value's first zero byte.
        result = pa.array(flat.tolist(), pa.binary() if flat.dtype.kind == "S" else pa.string())
    elif flat.dtype.kind == "M" and np.datetime_data(flat.dtype)[0] not in ("ms", "us", "ns"):
        result = pa.array(flat.astype("M8[s]"))
    else:
        result = pa.array(flat)
    for size in reversed(array.shape[1:]):
        result = pa.FixedSizeListArray.from_arrays(result, size)
    return result


def check_row_bytes(path: str, row_bytes: int, limits: Limits) -> None:
    if row_bytes > limits.row_bytes:
        raise DataError(f"{messages.path(path)} has rows of {row_bytes:,} bytes: {limits.exceeded('row_bytes')}.")


def zip_arrays(arrays: Mapping[str, ArrayStream], size: ChunkSize, limits: Limits) -> Iterator[pa.RecordBatch]:
    """Reads arrays side by side, a chunk at a time. They must have equally many rows."""
    first = next(iter(arrays.values()))
    lengths = {name: array.shape[0] for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{messages.quote(name)} has {length:,}" for name, length in lengths.items())
        raise DataError(
            f"The arrays of {messages.path(first.path)} differ in their rows: {found}.\n"
            "Save those that belong together in a file for each split."
        )
    row_bytes = sum(array.row_bytes for array in arrays.values())
    check_row_bytes(first.path, row_bytes, limits)
    step = size.rows_of(row_bytes)
    for start in range(0, first.shape[0], step):
        rows = min(step, first.shape[0] - start)
        yield pa.record_batch({name: to_arrow(array.take(rows)) for name, array in arrays.items()})
