"""The handlers of strings and bytes."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from shardmill import codec
from shardmill.codec import arrow
from shardmill.reasons import NOT_UTF8
from shardmill.spec.features import Bytes, String
from shardmill.validation import text
from shardmill.validation.findings import Fault
from shardmill.validation.handlers.values import Scalars, ValueHandler
from shardmill.validation.lists import map_values


class BytesHandler(ValueHandler[Bytes]):
    def parse(self, cells: pa.Array) -> Scalars:
        cells = text.from_any(cells)
        return Scalars(cells, text.is_empty(cells), [])


def as_utf8(cells: pa.Array) -> Scalars:
    return Scalars(cells, text.is_empty(cells), [Fault(text.is_not_utf8(cells), NOT_UTF8)])


class StringHandler(ValueHandler[String]):
    def parse(self, cells: pa.Array) -> Scalars:
        return as_utf8(text.from_any(cells))

    def _hash(self, strings: pa.Array) -> pa.Array:
        """Takes XXH64 with seed 0, modulo `hash_buckets`."""
        assert self.feature.hash_buckets is not None
        hashes = codec.hash_rows([arrow.to_column("", strings)], len(strings), 0) - np.uint64(1)
        return arrow.number_array((hashes % np.uint64(self.feature.hash_buckets)).view(np.int64))

    def encoded(self, rows: pa.Array) -> pa.Array:
        return map_values(rows, self._hash) if self.feature.is_hashed else rows

    def for_sql(self, rows: pa.Array) -> pa.Array:
        return map_values(rows, text.as_string)
