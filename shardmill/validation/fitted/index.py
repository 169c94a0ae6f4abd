"""Finds values in a large table, at a cost that follows the values sought and not the table."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Hashes, Integers


def hash_values(values: pa.Array, seed: int) -> Hashes:
    return codec.hash_rows([arrow.to_column("", values)], len(values), seed)


def first_equals(values: pa.Array) -> Integers:
    """Gives for each binary value the place of the first one that equals it."""
    return codec.index_values(arrow.spans(values))[1]


def as_dictionary(values: pa.Array) -> pa.DictionaryArray:
    """Lists each binary value once. It keeps nulls, but the arbitrary value under one is listed too."""
    firsts = first_equals(values)
    distinct = np.flatnonzero(firsts == np.arange(len(firsts)))
    numbers = np.empty(len(firsts), np.int32)
    numbers[distinct] = np.arange(len(distinct))
    indices = arrow.with_nulls(arrow.number_array(numbers[firsts]), arrow.flags(values.is_null()))
    return pa.DictionaryArray.from_arrays(indices, arrow.pick(values, distinct), safe=False)


class ValueIndex:
    """An index of binary values. Arrow's own search would hash all of them again for each block."""

    def __init__(self, values: pa.Array) -> None:
        self.values = values
        self._find, _ = codec.index_values(arrow.spans(values))

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueIndex, (self.values,)

    def find(self, sought: pa.Array) -> Integers:
        """Gives the first place of each binary value, or -1 for one that is null or not there."""
        places = self._find(arrow.spans(sought))
        return np.where(arrow.flags(sought.is_null()), -1, places) if sought.null_count else places
