"""Arrow arrays as codec columns and NumPy arrays, sharing their memory where they can."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import codec
from shardmill.codec.data import Array, Buffer, Column, Flags, Integers, Kind, Spans, offsets_of

DTYPES = {pa.from_numpy_dtype(np.dtype(code)): np.dtype(code) for code in "bBhHiIqQefd"}


def numbers(array: pa.Array) -> Array:
    """Views the values of a numeric array. Those under nulls are arbitrary."""
    dtype = DTYPES[array.type]
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def flags(array: pa.Array) -> Flags:
    """Unpacks a boolean array, with False for null."""
    array = array.fill_null(False) if array.null_count else array
    bits = np.unpackbits(
        np.frombuffer(array.buffers()[1] or b"", np.uint8), count=array.offset + len(array), bitorder="little"
    )
    return bits[array.offset :].view(np.bool_)


def offsets(array: pa.Array) -> Array:
    """Views the offsets of a string, binary or list array."""
    large = array.type.id in (pa.large_binary().id, pa.large_string().id) or pa.types.is_large_list(array.type)
    dtype: np.dtype[Any] = np.dtype(np.int64 if large else np.int32)
    if not len(array):
        return np.zeros(1, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + 1, array.offset * dtype.itemsize)


def _data(array: pa.Array) -> Array:
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)


def content(array: pa.Array) -> Array:
    """Views the bytes of all the values of a string or binary array, end to end."""
    bounds = offsets(array)
    return _data(array)[bounds[0] : bounds[-1]]


def spans(array: pa.Array) -> Spans:
    """Views the values of a string or binary array as spans."""
    bounds = offsets(array).astype(np.int64, copy=False)
    return Spans.between(content(array), bounds - bounds[0])


def binary_array(data: Buffer, bounds: Integers) -> pa.Array:
    """Makes a binary array of the bytes between each offset and the next."""
    type = pa.binary() if bounds.dtype == np.int32 else pa.large_binary()
    return pa.Array.from_buffers(type, len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(data)])


def pick(array: pa.Array, indices: Integers) -> pa.Array:
    """Takes some values of a binary array that has no nulls. Unlike Arrow's `take`, it reads ahead."""
    chosen = spans(array).select(indices)
    return binary_array(codec.join(chosen), offsets_of(chosen.ends - chosen.starts))


def number_array(values: Array) -> pa.Array:
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def list_array(values: pa.Array, row_splits: Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(number_array(row_splits.astype(np.int64, copy=False)), values)


def from_ndarray(array: Array, kind: pa.DataType | None = None) -> pa.Array:
    """Makes a row of each slice along the first axis, with a level of lists for each other axis."""
    column = pa.array(array.reshape(-1), kind)
    column = whole(column) if isinstance(column, pa.ChunkedArray) else column
    for axis in range(array.ndim - 1, 0, -1):
        column = list_array(column, np.arange(math.prod(array.shape[:axis]) + 1) * array.shape[axis])
    return column


def from_ndarrays(arrays: Sequence[Array]) -> pa.Array:
    """Makes a row of nested lists of each array. They have one rank, and any sizes."""
    column = from_ndarray(np.concatenate([array.reshape(-1) for array in arrays]))
    shapes = np.array([array.shape for array in arrays])
    for axis in range(shapes.shape[1] - 1, -1, -1):
        column = list_array(column, offsets_of(np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))))
    return column


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType)


def unpack_lists(array: pa.Array) -> tuple[pa.Array, Integers]:
    """Unpacks any kind of lists into their values, and where each list starts. A null list is empty."""
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(array.type.field(0)))
    return array.flatten(), offsets_of(numbers(pc.list_value_length(array).fill_null(0)))


def with_nulls(array: pa.Array, null: Flags) -> pa.Array:
    """Makes the flagged elements null, as well as those that already are."""
    if not null.any():
        return array
    valid = ~null & flags(array.is_valid()) if array.null_count else ~null
    bitmap = pa.py_buffer(np.packbits(np.append(np.zeros(array.offset, np.bool_), valid), bitorder="little"))
    buffers = [bitmap, *array.buffers()[1 : array.type.num_buffers]]
    children = [array.values] if array.type.num_fields else None
    return pa.Array.from_buffers(array.type, len(array), buffers, offset=array.offset, children=children)


def whole(column: pa.ChunkedArray) -> pa.Array:
    """Joins a column into one array. Arrow's own `combine_chunks` would copy even a single one."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def as_batch(table: pa.RecordBatch | pa.Table) -> pa.RecordBatch:
    if isinstance(table, pa.RecordBatch):
        return table
    return pa.RecordBatch.from_arrays(list(map(whole, table.columns)), schema=table.schema)


def to_column(name: str, array: pa.Array) -> Column:
    """Views int64, float32, string or binary values, or lists of them, as a Column. A null row lacks the feature."""
    present = flags(array.is_valid()) if array.null_count else None
    row_splits = None
    if pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
        row_splits, array = offsets(array).astype(np.int64, copy=False), array.values
    if array.type in (pa.int64(), pa.float32()):
        kind = Kind.INT64 if array.type == pa.int64() else Kind.FLOAT
        return Column(name.encode(), kind, numbers(array), None, row_splits, present)
    value_offsets = offsets(array).astype(np.int64, copy=False)
    return Column(name.encode(), Kind.BYTES, _data(array), value_offsets, row_splits, present)


def union_members(union: pa.UnionArray) -> tuple[Integers, list[pa.Array]]:
    """Takes a sparse union apart: the member that each row's value is in, and the members."""
    codes = (pa.concat_arrays([union]) if union.offset else union).type_codes  # `type_codes` ignores an offset.
    return numbers(codes).astype(np.int64), [union.field(index) for index in range(union.type.num_fields)]


def to_buffer(batch: pa.RecordBatch) -> pa.Buffer:
    """Writes a batch as an Arrow IPC file."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def to_file(batch: pa.RecordBatch) -> bytes:
    return bytes(to_buffer(batch))


def from_file(content: bytes) -> pa.RecordBatch:
    return as_batch(pa.ipc.open_file(content).read_all())
