"""One split of a dataset that Shardmill built."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xxhash

from shardmill import messages
from shardmill.codec.data import BadRecord, Integers, Spans
from shardmill.errors import DataError
from shardmill.reader.context import ReadContext
from shardmill.reader.elements import collate
from shardmill.reader.elements.crops import Crops
from shardmill.reader.elements.decoders import Decoder
from shardmill.reader.elements.selections import Selection
from shardmill.reader.nodes import IndexedNode, Node, RecordRange
from shardmill.reader.sources.memory import fetch_size_for
from shardmill.reader.threads import ThreadPool
from shardmill.reader.timing import Stopwatch
from shardmill.shards.access import ShardReader, SplitReader, are_intact
from shardmill.spec.features import record_keys
from shardmill.versions.leases import lease

POSITION = "_position"

_SHARDS_IN_A_FETCH = 16
_VARINT_WEIGHT = 2
"""Varints grow as they are parsed, so their stored bytes count double. A first epoch then maps half the memory."""


def gather(reader: ShardReader, numbers: Integers, context: ReadContext) -> Spans:
    """Reads frames by number, from what has been downloaded ahead if they are there."""
    blocks = context.blocks.get(reader)
    return reader.gather(numbers) if blocks is None else blocks.gather(numbers, reader.gather)


class Load(IndexedNode):
    """With a `first_position`, each element has a `_position`, which counts from that."""

    name = "load"

    def __init__(
        self,
        reader: SplitReader,
        decoder: Decoder,
        checksums: bool,
        skip_damaged: bool,
        first_position: int | None = None,
    ) -> None:
        self._lease = lease(reader.version.folder)
        self.first_position = first_position
        self.reader, self.decoder, self._checksums = reader, decoder, checksums
        self.damaged: Integers = np.empty(0, np.int64)
        if skip_damaged:  # Found now, so that the length and every position are known.
            self.damaged = np.concatenate([self.damaged, *reader.find_damaged(self.fetch_size)])
        else:
            reader.check_sizes()
        if len(self.damaged):
            count = messages.count(len(self.damaged), "damaged record")
            path, _ = reader.locate(self.damaged[0])
            warnings.warn(f"Skipped {count}, the first in {messages.path(path)}.", stacklevel=3)
        self._is_in_lanes = False
        self._intact_before = self.damaged - np.arange(len(self.damaged))
        super().__init__()

    def measure(self) -> int:
        return self.reader.records - len(self.damaged)

    @property
    def fetch_size(self) -> int:
        decoded_bytes = self.decoder.pixel_bytes * self.reader.records
        weighted_bytes = self.reader.stored_bytes * (_VARINT_WEIGHT if self.decoder.is_mostly_varints else 1)
        size = fetch_size_for(max(weighted_bytes, decoded_bytes), self.reader.records)
        return min(size, _SHARDS_IN_A_FETCH * self.reader.shard_records) if self.reader.is_remote else size

    @property
    def is_sequential(self) -> bool:
        return not self._is_in_lanes and self.reader.is_sequential

    @property
    def is_columnar(self) -> bool:
        return not self.is_sequential and (not self.decoder.decodes_images or self.decoder.pixel_bytes > 0)

    def arguments(self) -> str:
        arguments = f"{self.reader.version.manifest.fingerprint}, {self.reader.split}"
        if len(self.damaged):
            arguments += f", without {xxhash.xxh64_hexdigest(self.damaged.tobytes())}"
        return arguments

    def _numbers(self, positions: Integers) -> Integers:
        """Finds the elements' numbers among the split's records, which count the damaged ones too."""
        if len(self.damaged):
            return positions + np.searchsorted(self._intact_before, positions, "right")
        return positions

    def record_ranges(self, start: int, end: int) -> list[RecordRange]:
        first, last = self._numbers(np.array([start, end - 1])).tolist()
        return [RecordRange(self.reader, first, last + 1)]

    def for_lanes(self) -> Self:
        clone = copy.copy(self)
        clone._is_in_lanes = True
        return clone

    def place_of(self, position: int) -> dict[str, Any]:
        """Looks up the `source` and the `line` of an element."""
        return self.reader.place_of(int(self._numbers(np.array([position]))[0]))

    def decode(
        self, records: Spans, positions: Integers, stacked: bool, pool: ThreadPool, crops: tuple[Crops, ...] = ()
    ) -> dict[str, Any]:
        """Turns the records that are at some positions into a batch. Unless it is `stacked`, images are in lists."""
        try:
            batch = self.decoder(records, stacked, pool, crops)
        except BadRecord as bad:
            path, record = self.reader.locate(int(self._numbers(positions)[bad.index]))
            raise DataError(f"{messages.path(path)}, record {record}: {bad.problem}") from None
        if self.first_position is not None:
            batch[POSITION] = positions + self.first_position
        return batch

    def lengths(self, feature: str, positions: Integers, context: ReadContext) -> Integers:
        stored = self.reader.lengths(feature) if feature in self.decoder.features else None
        if stored is None:
            return super().lengths(feature, positions, context)
        return stored[self._numbers(positions)].astype(np.int64)

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        numbers = self._numbers(positions)
        stopwatch = context.stopwatch(self)
        frames = stopwatch.call(gather, self.reader, numbers, context)
        intact = stopwatch.call(are_intact, frames, self._checksums)
        if not intact.all():
            raise self.reader.damage_error(int(numbers[intact.argmin()]))
        return Records(self, frames.payloads(), positions, context.pool, stopwatch)


@dataclass(frozen=True)
class Records(Selection):
    """Records that have been read and checked, but not yet parsed."""

    source: Load
    records: Spans
    positions: Integers
    pool: ThreadPool
    stopwatch: Stopwatch
    crops: tuple[Crops, ...] = ()

    def select(self, indices: Integers) -> Selection:
        crops = tuple(each.select(indices) for each in self.crops)
        return replace(self, records=self.records.select(indices), positions=self.positions[indices], crops=crops)

    def cropped(self, crops: Crops) -> Selection:
        return replace(self, crops=(*self.crops, crops))

    def _decode(self, stacked: bool) -> dict[str, Any]:
        return self.stopwatch.call(self.source.decode, self.records, self.positions, stacked, self.pool, self.crops)

    def elements(self) -> Iterator[Any]:
        return collate.unstack(self._decode(stacked=False))

    def stack(self) -> Any:
        return self._decode(stacked=True)


def fixed_features(node: Node) -> set[str]:
    """Names what a pipeline loads that is no list of varying length."""
    features = [step.reader.version.manifest.features for step in node.walk() if isinstance(step, Load)]
    lists = {name for own in features for name, feature in own.items() if feature.has_length}
    return {name for own in features for name in record_keys(own)} - lists
