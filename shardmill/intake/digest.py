"""The checksum by which `write` knows data that it has seen before."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.codec import arrow
from shardmill.codec.data import Array
from shardmill.sources.python.parts import Part, PartColumn
from shardmill.validation import text


class Digest:
    """Hashes values, and not Arrow's buffers, which have arbitrary bytes under nulls.

    Each aspect of each column is a stream of its own, so it does not matter how the rows are divided into parts.
    """

    def __init__(self) -> None:
        self._streams: defaultdict[tuple[str, ...], xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        self._names: dict[str, None] = {}
        self._rows = 0
        self.size = 0
        """The bytes of the values."""

    def add(self, part: Part) -> None:
        for column in part.columns:
            self._names[column.name] = None
            if column.values.null_count < len(column.values):
                self._add_column(column)
        self._rows += part.rows

    def _add_column(self, column: PartColumn) -> None:
        key: tuple[str, ...] = (column.name, column.role, str(column.values.type).replace("large_", ""))
        values = column.values
        self._update((*key, "rows"), self._rows + np.flatnonzero(arrow.flags(values.is_valid())))
        while arrow.is_list(values.type):
            values, row_splits = arrow.unpack_lists(values.drop_null())
            key = (*key, "items")
            self._update((*key, "counts"), np.diff(row_splits))
            self._update((*key, "valid"), arrow.flags(values.is_valid()))
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        values = values.drop_null()
        if not len(values):
            return
        if pa.types.is_boolean(values.type):
            content = arrow.flags(values)
        elif text.is_text(values.type):
            self._update((*key, "lengths"), np.diff(arrow.offsets(values)).astype(np.int64))
            content = arrow.content(values)
        else:
            width = values.type.byte_width
            content = np.frombuffer(values.buffers()[1] or b"", np.uint8, len(values) * width, values.offset * width)
        self._update((*key, "values"), content)
        self.size += content.nbytes

    def _update(self, key: tuple[str, ...], content: Array) -> None:
        self._streams[key].update(content.data)

    @property
    def checksum(self) -> int:
        streams = sorted((tuple(map(str, key)), stream.hexdigest()) for key, stream in self._streams.items())
        return xxhash.xxh3_128_intdigest(ascii((self._rows, list(self._names), streams)).encode())
