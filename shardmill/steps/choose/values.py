"""Compares rows by the values of some features."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Column, Flags, Hashes, Integers
from shardmill.validation.fitted.index import first_equals
from shardmill.validation.lists import map_values
from shardmill.validation.validated import Validated


def _one_spelling(values: pa.Array) -> pa.Array:
    """Gives equal floats equal bits: there are two zeros, and many NaNs."""
    numbers = arrow.numbers(values)
    return arrow.number_array(np.where(np.isnan(numbers), np.float32("nan"), numbers + np.float32(0)))


class RowValues:
    """The values of some features in each row of a part, before any hashing or fitting."""

    def __init__(self, part: Validated, names: Iterable[str]) -> None:
        self._size, self._arrays = part.size, []
        self._filled = np.zeros(part.size, np.bool_)
        for name in names:
            rows = part.converted[name]
            is_float = part.features[name].stored_kind == "float32"
            self._arrays.append(map_values(rows, _one_spelling) if is_float else rows)
            if "fill" in part.features[name].fit_options:
                self._filled |= part.findings.defaulted[name]
            if name in part.shapes:
                self._arrays.append(part.shapes[name])

    def _columns(self) -> list[Column]:
        return [arrow.to_column(str(index), array) for index, array in enumerate(self._arrays)]

    def are_whole(self) -> Flags:
        """Finds the rows that lack none of the values."""
        return np.logical_and.reduce([arrow.flags(array.is_valid()) for array in self._arrays]) & ~self._filled

    def hashes(self) -> Hashes:
        return codec.hash_rows(self._columns(), self._size, 0)

    def encoded(self, rows: Integers) -> pa.Array:
        """Encodes some rows, so that two have the same bytes just if they have the same values."""
        return arrow.binary_array(*codec.encode(self._columns(), self._size, rows))


def number_alike(encoded: pa.Array | None) -> Integers:
    """Numbers encoded rows from 0, with one number for all that are equal."""
    assert encoded is not None
    firsts = first_equals(encoded)
    return (np.cumsum(firsts == np.arange(len(firsts))) - 1)[firsts]
