"""Runs: the blocks of records, sorted by key, that pass through the shuffle."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardmill import codec
from shardmill.codec.data import Array, Column, Hashes, Integers
from shardmill.steps.stash import Stash, Stashed

ENTRY = np.dtype([("key", "<u8"), ("size", "<i8")])


class RunTotals(NamedTuple):
    split: str
    first_row: int
    """Of the rows that the run was made from. It orders runs, and tells them apart."""
    records: int
    bytes: int


@dataclass(frozen=True)
class Run:
    split: str
    first_row: int
    entries: Stashed
    """An ENTRY for each record."""
    frames: Stashed

    @property
    def totals(self) -> RunTotals:
        return RunTotals(self.split, self.first_row, self.entries.size // ENTRY.itemsize, self.frames.size)

    def read_entries(self) -> Array:
        return np.frombuffer(self.entries.read(), ENTRY)

    def part(self, start: Sequence[int], end: Sequence[int]) -> Run:
        """Between two positions, each a record and its offset."""
        entries = self.entries.part(start[0] * ENTRY.itemsize, end[0] * ENTRY.itemsize)
        return dataclasses.replace(self, entries=entries, frames=self.frames.part(start[1], end[1]))


def key_order(keys: Hashes) -> Integers:
    """An argsort. NumPy sorts values several times as fast, so each one's place takes its lowest bits."""
    if len(keys) < 2:
        return np.arange(len(keys))
    low, bits = keys.min(), np.uint64(len(keys).bit_length())
    packed = keys - low
    packed <<= np.uint64(63 - (int(keys.max() - low) >> 1).bit_length())
    packed &= ~(mask := (np.uint64(1) << bits) - np.uint64(1))
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    if (packed[1:] ^ packed[:-1]).min() <= mask:  # Those bits were needed to tell two keys apart.
        return np.argsort(keys)
    packed &= mask
    return packed.view(np.int64)


def _sorted_rows(keys: Hashes, rows: Integers) -> Integers:
    return key_order(keys) if len(rows) == len(keys) else rows[key_order(keys[rows])]


def make_runs(
    columns: Sequence[Column], keys: Hashes, splits: Mapping[str, Integers], first_row: int, stash: Stash
) -> Iterator[Run]:
    """Encodes the rows that `splits` names, as a run for each split that has any."""
    orders = {name: _sorted_rows(keys, rows) for name, rows in splits.items() if len(rows)}
    if not orders:
        return
    order = np.concatenate(list(orders.values()))
    frames, offsets = codec.encode(columns, len(keys), order)
    entries = np.empty(len(order), ENTRY)
    entries["key"], entries["size"] = keys.take(order), np.diff(offsets)
    start = 0
    for name, rows in orders.items():
        end = start + len(rows)
        stashed = stash.put(entries[start:end].view(np.uint8), memoryview(frames)[offsets[start] : offsets[end]])
        yield Run(name, first_row, *stashed)
        start = end
