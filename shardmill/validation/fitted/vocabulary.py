"""Turns values into the ids of a vocabulary."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.spec.features.base import BaseFeature
from shardmill.validation.fitted.index import ValueIndex
from shardmill.versions.vocabularies import NUMBER, read_values


def as_bytes(values: pa.Array) -> pa.Array:
    """Spells strings or integers as a vocabulary's file does."""
    if not pa.types.is_integer(values.type):
        return values
    return arrow.binary_array(arrow.numbers(values), np.arange(len(values) + 1) * NUMBER.itemsize)


def read_vocabulary(folder: str, feature: BaseFeature) -> pa.Array:
    """Reads the values of the ids from 1 on."""
    return arrow.binary_array(*read_values(folder, feature))


class Vocabulary:
    def __init__(self, values: pa.Array) -> None:
        self.values, self._index = values, ValueIndex(values)

    def ids(self, values: pa.Array) -> pa.Array:
        """Gives each value's id, and 0 for an unknown one."""
        if pa.types.is_dictionary(values.type):
            return self.ids(values.dictionary).take(values.indices)
        return arrow.number_array(self._index.find(as_bytes(values)) + 1)


class Vocabularies:
    """The vocabularies in a version's folder. Each is read when it is first needed, and kept."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._loaded: dict[str | None, Vocabulary] = {}
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {"_folder": self._folder, "_loaded": self._loaded}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def of(self, feature: BaseFeature) -> Vocabulary:
        checksum = feature.fitted_values.checksum
        with self._lock:
            if checksum not in self._loaded:
                self._loaded[checksum] = Vocabulary(read_vocabulary(self._folder, feature))
            return self._loaded[checksum]
