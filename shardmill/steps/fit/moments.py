"""Exact sums of numbers and of their squares. Unlike sums of floats, they are the same in any order."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from shardmill.codec.data import Array, Integers

_UNIT_BITS = 149
"""Every float32 is a whole multiple of 2**-149, and so sums are counted in that unit."""


class Moments(NamedTuple):
    """Each array has an item for each position of a vector."""

    counts: Integers
    sums: Array
    """Python's integers, in units."""
    squares: Array
    """Python's integers, in squared units."""
    lows: Array
    highs: Array

    def merge(self, other: Moments) -> Moments:
        return Moments(
            self.counts + other.counts,
            self.sums + other.sums,
            self.squares + other.squares,
            np.fmin(self.lows, other.lows),
            np.fmax(self.highs, other.highs),
        )

    def means(self) -> tuple[float, ...]:
        return tuple(
            total / (count << _UNIT_BITS) for total, count in zip(self.sums, self.counts.tolist(), strict=True)
        )

    def deviations(self) -> tuple[float, ...]:
        """Gives the population's standard deviation."""
        return tuple(
            math.sqrt(Fraction(count * squares - total**2, count**2 << 2 * _UNIT_BITS))
            for total, squares, count in zip(self.sums, self.squares, self.counts.tolist(), strict=True)
        )


def _sums_of_floats(matrix: Array) -> tuple[Array, Array]:
    """Adds up the mantissas that share an exponent, which is exact in float64, and then shifts those sums."""
    bits = matrix.view(np.uint32).astype(np.int64)
    exponents = bits >> 23 & 0xFF
    mantissas = bits & 0x7FFFFF | np.minimum(exponents, 1) << 23
    used = np.flatnonzero(np.bincount(exponents.ravel()))
    width = matrix.shape[1]
    bins = (np.searchsorted(used, np.arange(256))[exponents] + np.arange(width) * len(used)).ravel()

    def add_up(numbers: Integers) -> Array:
        sums = np.bincount(bins, numbers.ravel(), width * len(used))
        return sums.astype(np.int64).astype(object).reshape(width, len(used))

    shifts = (np.maximum(used, 1) - 1).astype(object)
    squares = mantissas * mantissas
    sums = add_up(np.where(matrix < 0, -mantissas, mantissas)) << shifts
    sums_of_squares = (add_up(squares >> 24) << 24) + add_up(squares & 0xFFFFFF) << 2 * shifts
    return sums.sum(axis=1), sums_of_squares.sum(axis=1)


def _sums_of_integers(matrix: Array) -> tuple[Array, Array]:
    largest = max(-int(matrix.min()), int(matrix.max()))
    if largest**2 * len(matrix) >= 2**63:
        matrix = matrix.astype(object)
    sums, squares = matrix.sum(axis=0).astype(object), (matrix * matrix).sum(axis=0).astype(object)
    return sums << _UNIT_BITS, squares << 2 * _UNIT_BITS


def moments_of(matrix: Array) -> Moments:
    """Measures each column of a matrix of int64 or float32 that has rows. NaN is a missing value."""
    if matrix.dtype.kind == "f":
        missing = np.isnan(matrix)
        counts, sums = len(matrix) - missing.sum(axis=0), _sums_of_floats(np.where(missing, np.float32(0), matrix))
    else:
        counts, sums = np.full(matrix.shape[1], len(matrix)), _sums_of_integers(matrix)
    lows, highs = (extreme.reduce(matrix, axis=0).astype(np.float64) for extreme in (np.fmin, np.fmax))
    return Moments(counts, *sums, lows, highs)
