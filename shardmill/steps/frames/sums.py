"""Sums of ranges of numbers, at a cost that does not depend on their lengths.

A running sum of floats would give results that depend on the values before the range, and so on which keys share a
worker. So each number is cut into digits of 32 bits at fixed places, and those are added exactly, as integers.
"""

from __future__ import annotations

import math

import numpy as np
import pyarrow as pa

from shardmill.codec.data import Array, Integers, offsets_of

_BITS = 32


def range_sums(numbers: Array, starts: Integers, stops: Integers) -> Integers:
    """Adds up integers or flags whose totals fit an int64."""
    before = offsets_of(numbers.astype(np.int64, copy=False))
    return before[stops] - before[starts]


def sum_floats(numbers: Array, starts: Integers, stops: Integers) -> Array:
    """Gives float64 sums. One is NaN if its range has a value that is not finite.

    >>> sum_floats(np.array([1e30, 0.5, 0.25]), np.array([1]), np.array([3])).tolist()
    [0.75]
    """
    is_finite = np.isfinite(numbers)
    rest, terms = np.where(is_finite, numbers, 0).astype(np.float64), []
    while largest := np.abs(rest).max(initial=0):
        place = (math.frexp(largest)[1] - 1) // _BITS * _BITS
        digits = np.trunc(np.ldexp(rest, -place))
        rest -= np.ldexp(digits, place)
        terms.append((range_sums(digits, starts, stops), place))
    total = np.where(range_sums(~is_finite, starts, stops), np.nan, 0)
    with np.errstate(over="ignore", invalid="ignore"):
        for sums, place in reversed(terms):
            total += np.ldexp(sums.astype(np.float64), place)
    return total


def sum_integers(numbers: Integers, starts: Integers, stops: Integers) -> pa.Array:
    """Gives sums of 128 bits, as DuckDB does."""
    high, low = (range_sums(digits, starts, stops) for digits in (numbers >> _BITS, numbers & (2**_BITS - 1)))
    words = np.column_stack([(high << _BITS) + low, (high + (low >> _BITS)) >> _BITS])
    return pa.Array.from_buffers(pa.decimal128(38, 0), len(words), [None, pa.py_buffer(words)])
