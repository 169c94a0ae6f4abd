"""Turns Arrow columns into one binary value for each row, and back, so that rows can be sorted and shuffled whole.

A row's bytes are its part of each of the columns' buffers, in order: validity, then any lengths, then content.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Array, Integers, Spans, offsets_of
from shardmill.validation import text

_Piece = tuple[Array, Integers]
"""Some bytes, and the offsets between those of each row."""


def _fixed(items: Array) -> _Piece:
    return np.ascontiguousarray(items).view(np.uint8), np.arange(len(items) + 1) * items.itemsize


def _pieces(array: pa.Array) -> Iterator[_Piece]:
    yield _fixed(arrow.flags(array.is_valid()))
    if arrow.is_list(array.type):
        values, splits = arrow.unpack_lists(array)
        yield _fixed(np.diff(splits))
        yield from ((data, bounds[splits]) for data, bounds in _pieces(values))
    elif text.is_text(array.type):
        bounds = arrow.offsets(array).astype(np.int64)
        yield _fixed(np.diff(bounds))
        yield arrow.content(array), bounds - bounds[0]
    elif pa.types.is_boolean(array.type):
        yield _fixed(arrow.flags(array))
    else:
        width = array.type.byte_width
        yield _fixed(np.frombuffer(array.buffers()[1] or b"", f"V{width}", len(array), array.offset * width))


def to_rows(columns: Sequence[pa.Array]) -> pa.Array:
    """Joins one column or more.

    >>> columns = [pa.array([1, None]), pa.array([["a", "b"], []])]
    >>> [item.to_pylist() for item in from_rows(arrow.spans(to_rows(columns)), [item.type for item in columns])]
    [[1, None], [['a', 'b'], []]]
    """
    pieces = [arrow.binary_array(*piece) for column in columns for piece in _pieces(column)]
    return pc.binary_join_element_wise(*pieces, pa.scalar(b"", pa.large_binary()))


class _Reader:
    def __init__(self, rows: Spans) -> None:
        self._data, self._places = rows.data, rows.starts

    def _next(self, sizes: Integers) -> bytes:
        starts, self._places = self._places, self._places + sizes
        return codec.join(Spans(self._data, starts, self._places))

    def read(self, kind: pa.DataType, counts: Integers) -> pa.Array:
        """Reads so many values from each row."""
        is_valid = np.frombuffer(self._next(counts), np.bool_)
        if arrow.is_list(kind) or text.is_text(kind):
            bounds = offsets_of(np.frombuffer(self._next(8 * counts), np.int64))
            inner = np.diff(bounds[offsets_of(counts)])
            if arrow.is_list(kind):
                array = arrow.list_array(self.read(kind.value_type, inner), bounds)
            else:
                is_string = kind in (pa.string(), pa.large_string())
                array = arrow.binary_array(self._next(inner), bounds).view(
                    pa.large_string() if is_string else pa.large_binary()
                )
        elif pa.types.is_boolean(kind):
            array = pa.array(np.frombuffer(self._next(counts), np.bool_))
        else:
            array = pa.Array.from_buffers(
                kind, len(is_valid), [None, pa.py_buffer(self._next(counts * kind.byte_width))]
            )
        return arrow.with_nulls(array, ~is_valid)


def from_rows(rows: Spans, types: Iterable[pa.DataType]) -> list[pa.Array]:
    """Undoes `to_rows`. Lists and strings come back with 64-bit offsets."""
    reader = _Reader(rows)
    return [reader.read(kind, np.ones(rows.size, np.int64)) for kind in types]
