"""Finds values in a large table, at a cost that follows the values sought and not the table."""

from __future__ import annotations

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Hashes, Integers

_MANY = 1000


def hash_values(values: pa.Array, seed: int) -> Hashes:
    return codec.hash_rows([arrow.to_column("", values)], len(values), seed)


class ValueIndex:
    """An index of distinct binary values. Arrow's own search would hash all of them again for each block."""

    def __init__(self, values: pa.Array) -> None:
        self.values = values
        for seed in itertools.count():  # Another seed parts two values that have one hash.
            self._seed = seed
            hashes = hash_values(values, self._seed)
            self._places = np.argsort(hashes)
            self._hashes = hashes[self._places]
            if np.all(self._hashes[1:] != self._hashes[:-1]):
                break

    def _find_each(self, sought: pa.Array) -> Integers:
        nearest = np.minimum(np.searchsorted(self._hashes, hash_values(sought, self._seed)), len(self._hashes) - 1)
        places = self._places[nearest]
        return np.where(arrow.flags(pc.equal(self.values.take(arrow.number_array(places)), sought)), places, -1)

    def find(self, sought: pa.Array) -> Integers:
        """Gives the place of each binary value, or -1 for one that is null or not there."""
        if not len(self._hashes):
            return np.full(len(sought), -1)
        if len(sought) < _MANY:
            return self._find_each(sought)
        distinct = sought.dictionary_encode(null_encoding="encode")
        return self._find_each(distinct.dictionary)[arrow.numbers(distinct.indices)]
