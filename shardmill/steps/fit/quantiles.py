"""The values that quantiles are taken from: all of them up to a million, and beyond that those of the least hashes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardmill.codec.data import Array

MOST_VALUES = 1_000_000
_LEAST_ROWS = 2_000
"""Kept of a vector, however wide it is."""


class Chunk(NamedTuple):
    hashes: Array
    matrix: Array

    def up_to(self, bound: int) -> Chunk:
        kept = self.hashes <= bound
        return self if kept.all() else Chunk(self.hashes[kept], self.matrix[kept])


class Sample(NamedTuple):
    """Rows of a matrix, each with a 32-bit hash. Chunks are joined only now and then, so that merging is cheap."""

    chunks: tuple[Chunk, ...]
    bound: int = 2**32 - 1
    """Rows with greater hashes have been discarded."""

    @property
    def _limit(self) -> int:
        return max(MOST_VALUES // self.chunks[0].matrix.shape[1], _LEAST_ROWS)

    def _up_to(self, bound: int) -> tuple[Chunk, ...]:
        return self.chunks if bound == self.bound else tuple(chunk.up_to(bound) for chunk in self.chunks)

    def merge(self, other: Sample) -> Sample:
        bound = min(self.bound, other.bound)
        merged = Sample(self._up_to(bound) + other._up_to(bound), bound)
        is_large = sum(len(chunk.hashes) for chunk in merged.chunks) > 1.25 * self._limit
        return merged.trimmed() if is_large or len(merged.chunks) > 1000 else merged

    def trimmed(self) -> Sample:
        """Joins the chunks, and keeps the least hashes. Rows that tie with the last of them stay too."""
        whole = Chunk(*(np.concatenate(arrays) for arrays in zip(*self.chunks, strict=True)))
        if len(whole.hashes) <= self._limit:
            return Sample((whole,), self.bound)
        bound = int(np.partition(whole.hashes, self._limit - 1)[self._limit - 1])
        return Sample((whole.up_to(bound),), bound)

    def quantiles(self, shares: Sequence[float]) -> list[Array | None]:
        """Interpolates as NumPy does, for each position. It gives None for one that has no values."""
        found: list[Array | None] = []
        for column in self.trimmed().chunks[0].matrix.T:
            present = np.sort(column[column == column]).astype(np.float64)
            found.append(np.quantile(present, shares) + 0 if len(present) else None)
        return found
