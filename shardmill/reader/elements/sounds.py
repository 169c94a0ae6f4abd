"""Decodes an audio feature of some records: whole, or cropped."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from shardmill import machine
from shardmill.codec.data import Array, BadRecord, Integers, Parsed, offsets_of
from shardmill.errors import DataError
from shardmill.media import sound_files
from shardmill.reader import threads
from shardmill.reader.elements.ragged import Ragged
from shardmill.spec import features as spec

_PARALLEL_BYTES = 1 << 17


class StoredSounds:
    """One feature's files, with an entry for each record. An absent recording has no samples."""

    def __init__(self, name: str, feature: spec.Audio, stored: Parsed, pool: threads.ThreadPool) -> None:
        self._name, self._feature, self._pool = name, feature, pool
        self._files = dict(zip(np.flatnonzero(stored.counts > 0).tolist(), stored.values, strict=True))
        self.lengths = np.zeros(len(stored.counts), np.int64)
        for record, file in self._files.items():
            with self._blaming(record):
                self.lengths[record] = sound_files.measure(file).samples

    def _fill(self, rows: Sequence[Array], starts: Integers) -> None:
        def fill(record: int) -> None:
            with self._blaming(record):
                sound_files.decode_into(
                    rows[record].reshape(-1, self._feature.channels), self._files[record], int(starts[record])
                )

        is_large = len(self._files) > 1 and sum(map(len, self._files.values())) > _PARALLEL_BYTES
        list(threads.map_in_order(fill, self._files, machine.cores() if is_large else 1, self._pool))

    def decoded(self) -> Ragged:
        splits = offsets_of(self.lengths)
        values = np.empty((splits[-1], *cast(list[int], self._feature.dimensions[1:])), np.float32)
        self._fill(np.split(values, splits[1:-1]), np.zeros_like(self.lengths))
        return Ragged(values, splits)

    def cropped(self, starts: Integers, size: int) -> Array:
        """Decodes so many samples from each start. A recording that is too short is followed by silence."""
        batch = np.zeros((len(starts), size, *cast(list[int], self._feature.dimensions[1:])), np.float32)
        self._fill([row[:length] for row, length in zip(batch, self.lengths.tolist(), strict=True)], starts)
        return batch

    @contextlib.contextmanager
    def _blaming(self, record: int) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise BadRecord(record, f"feature {self._name!r} cannot be decoded: {error}") from None
