"""The values behind a version's ids, looked up without a Python object for each value of a vocabulary."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shardmill import codec
from shardmill.codec.data import Array, Column, Hashes, Integers, Kind
from shardmill.spec.features import AnyFeature
from shardmill.versions.vocabularies import NUMBER, read_values

UNKNOWN = 0
"""The id of every value that a vocabulary lacks."""


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """One feature's vocabulary, held as the bytes of its file."""

    data: Array
    offsets: Integers
    holds_numbers: bool

    @classmethod
    def read(cls, folder: str, feature: AnyFeature) -> Vocabulary:
        """Reads it from a version's folder. Raises DataLossError."""
        data, offsets = read_values(folder, feature)
        return cls(np.frombuffer(data, np.uint8), offsets, feature.stored_as == "int64")

    def __len__(self) -> int:
        """Counts its values, which is its largest id."""
        return len(self.offsets) - 1

    def value_of(self, number: int) -> str | int | None:
        """Gives the value that an id stands for, or None if it stands for none."""
        if not UNKNOWN < number <= len(self):
            return None
        value = self.data[self.offsets[number - 1] : self.offsets[number]]
        return int(value.view(NUMBER)[0]) if self.holds_numbers else value.tobytes().decode()

    def known_texts(self, ids: Integers) -> Array:
        """Spells out the values of some ids as bytes objects, and leaves out the unknown ones."""
        distinct, places = np.unique(ids[ids != UNKNOWN], return_inverse=True)
        return np.array([str(self.value_of(number)).encode() for number in distinct.tolist()], object)[places]

    def hashes(self) -> Hashes:
        """Hashes the value of each id, so that two vocabularies agree on the values that they share."""
        values = Column(b"value", Kind.BYTES, self.data, self.offsets)
        return np.append(np.uint64(UNKNOWN), codec.hash_rows([values], len(self), 0))

    def starts_with(self, other: Vocabulary) -> bool:
        """Tells whether each of another's ids stands for the same value here."""
        return (
            self.holds_numbers == other.holds_numbers
            and np.array_equal(self.offsets[: len(other.offsets)], other.offsets)
            and self.data[: len(other.data)].data == other.data.data
        )
