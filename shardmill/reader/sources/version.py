"""One split of a dataset that Shardmill built."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from shardmill import messages
from shardmill.codec.data import BadRecord, Integers, Spans
from shardmill.errors import DataError
from shardmill.reader.elements import collate
from shardmill.reader.elements.blocks import Block
from shardmill.reader.elements.decoders import Decoder
from shardmill.reader.node import Node, Pass
from shardmill.reader.sources.memory import grain_for
from shardmill.shards.access import SplitReader, are_intact
from shardmill.versions.sizes import check_sizes


class Load(Node):
    name = "load"

    def __init__(self, reader: SplitReader, decoder: Decoder, checksums: bool, skip_damaged: bool) -> None:
        self.reader, self.decoder, self._checksums = reader, decoder, checksums
        self.damaged: Integers = np.empty(0, np.int64)
        if skip_damaged:  # Found now, so that the length and every position are known.
            self.damaged = np.concatenate([self.damaged, *reader.find_damaged(self.grain)])
        else:
            check_sizes(reader.version, reader.split)
        if len(self.damaged):
            count, (path, _) = messages.count(len(self.damaged), "damaged record"), reader.locate(self.damaged[0])
            warnings.warn(f"Skipped {count}, the first in {messages.path(path)}.", stacklevel=3)
        self._intact_before = self.damaged - np.arange(len(self.damaged))
        super().__init__()

    def measure(self) -> int:
        return self.reader.records - len(self.damaged)

    @property
    def grain(self) -> int:
        return grain_for(self.reader.stored_bytes, self.reader.records)

    @property
    def is_sequential(self) -> bool:
        return self.reader.is_sequential

    @property
    def is_columnar(self) -> bool:
        return not self.is_sequential and not self.decoder.decodes_images

    def arguments(self) -> str:
        skipped = f", without {xxhash.xxh64_hexdigest(self.damaged.tobytes())}" if len(self.damaged) else ""
        return f"{self.reader.version.manifest.fingerprint}, {self.reader.split}{skipped}"

    def fetch(self, positions: Integers, run: Pass) -> Block:
        numbers = (
            positions + np.searchsorted(self._intact_before, positions, "right") if len(self.damaged) else positions
        )
        frames = self.reader.gather(numbers)
        intact = are_intact(frames, self._checksums)
        if not intact.all():
            raise self.reader.damage_error(int(numbers[intact.argmin()]))
        return _Records(self, frames.payloads(), numbers)


@dataclass(frozen=True)
class _Records(Block):
    source: Load
    records: Spans
    numbers: Integers

    def select(self, rows: Integers) -> Block:
        return _Records(self.source, self.records.select(rows), self.numbers[rows])

    def _decode(self, stacked: bool) -> dict[str, Any]:
        try:
            return self.source.decoder(self.records, stacked)
        except BadRecord as bad:
            path, record = self.source.reader.locate(int(self.numbers[bad.index]))
            raise DataError(f"{messages.path(path)}, record {record}: {bad.problem}") from None

    def elements(self) -> Iterator[Any]:
        return collate.unstack(self._decode(stacked=False))

    def stack(self) -> Any:
        return self._decode(stacked=True)
