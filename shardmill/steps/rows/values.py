"""Compares rows by the values of some features."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Self

import numpy as np
import pyarrow as pa

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Column, Flags, Hashes, Integers
from shardmill.spec.choosing.dependencies import with_inputs
from shardmill.steps.hashing import hash_numbers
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
        self._part, self._names = part, list(names)
        for name in self._names:
            rows = part.converted[name]
            is_float = part.features[name].stored_kind == "float32"
            self._arrays.append(map_values(rows, _one_spelling) if is_float else rows)
            if "shape" in part.extras.get(name, ()):
                self._arrays.append(part.extras[name]["shape"])

    def _columns(self) -> list[Column]:
        return [arrow.to_column(str(index), array) for index, array in enumerate(self._arrays)]

    def _took_default(self, name: str) -> Flags:
        """Finds the rows in which a feature is a `default` or a `fill`, or was computed from nothing but those."""
        features, defaulted = self._part.features, self._part.findings.defaulted
        never = np.zeros(self._part.size, np.bool_)
        read = [item for item in with_inputs([name], features) if item in features and not features[item].expression]
        from_defaults = np.logical_and.reduce([defaulted.get(item, never) for item in read or [name]])
        return defaulted.get(name, never) | from_defaults

    def are_whole(self) -> Flags:
        """Finds the rows whose source had all of the values."""
        present = [arrow.flags(array.is_valid()) for array in self._arrays]
        return np.logical_and.reduce([*present, *(~self._took_default(name) for name in self._names)])

    def with_losses(self) -> Self:
        """Also tells apart rows that only became equal by rounding, or by taking a `default`."""
        findings, digest = self._part.findings, np.zeros(self._part.size, np.uint64)
        for index, name in enumerate(self._names):
            for losses in (findings.lost.get(name), findings.defaulted.get(name)):
                if losses is not None and (rows := np.flatnonzero(losses)).size:
                    digest[rows] += hash_numbers(losses[rows].astype(np.uint64), 2 * index + (losses.dtype == np.bool_))
        self._arrays.append(arrow.with_nulls(arrow.number_array(digest.view(np.int64)), digest == 0))
        return self

    def hashes(self) -> Hashes:
        return codec.hash_rows(self._columns(), self._size, 0)

    def encoded(self, rows: Integers) -> pa.Array:
        """Encodes some rows, so that two have the same bytes just if they have the same values."""
        return arrow.binary_array(*codec.encode(self._columns(), self._size, rows))


def number_alike(encoded: pa.Array | None) -> Integers:
    """Numbers encoded rows from 0, with one number for all that are equal.

    >>> number_alike(pa.array([b"b", b"a", b"b"])).tolist()
    [0, 1, 0]
    """
    assert encoded is not None
    firsts = first_equals(encoded)
    return (np.cumsum(firsts == np.arange(len(firsts))) - 1)[firsts]


def equals_earlier(ordered: Hashes, distance: int = 1) -> Flags:
    """Finds the items of a sorted array that equal the one so many places before them.

    >>> equals_earlier(np.array([5, 5, 5, 7]), 2).tolist()
    [False, False, True, False]
    """
    equal = np.zeros(len(ordered), np.bool_)
    equal[distance:] = ordered[distance:] == ordered[:-distance]
    return equal


def repeated(hashes: Hashes) -> Integers:
    """Gives the places of all the hashes that occur more than once.

    >>> sorted(repeated(np.array([7, 5, 7, 9], np.uint64)).tolist())
    [0, 2]
    """
    order = codec.key_order(hashes)
    is_repeat = equals_earlier(hashes[order])
    return order[is_repeat | np.append(is_repeat[1:], False)]


def first_alike(hashes: Hashes, checks: Hashes) -> Integers:
    """Gives for each pair of hashes the place of the first pair that equals it."""
    pairs = np.column_stack([hashes, checks]).reshape(-1).view(np.uint8)
    return first_equals(arrow.binary_array(pairs, np.arange(len(hashes) + 1) * 16))
