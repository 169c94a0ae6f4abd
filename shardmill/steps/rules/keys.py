"""Checks that `key` is unique across all splits."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardmill import messages
from shardmill.codec.data import Array, Hashes, Integers
from shardmill.errors import DataError
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.steps import hashing
from shardmill.steps.places import describe_place
from shardmill.steps.rows.held import HeldRows
from shardmill.steps.rows.valid import ROW, ValidRows
from shardmill.steps.rows.values import equals_earlier, repeated
from shardmill.steps.rules.base import Notes, Partition, Rule
from shardmill.validation.handlers import identity_of

_SIGHTING = np.dtype([*ROW.descr, ("check", "<u8")])
"""A row, and a second hash of its key. Two keys are taken to be equal if all 128 bits of their hashes are."""


class Repeat(NamedTuple):
    """Two rows that have one key. The least Repeat is the one whose second row comes first."""

    second_row: int
    parts: tuple[int, int]
    check: int


def _in_order(hashes: Hashes, sightings: Array, among: Integers) -> tuple[Integers, Hashes]:
    """Sorts some sightings by key and then by row. It also numbers their keys, so that equal ones have one number."""
    order = among[np.lexsort([sightings["row"][among], sightings["check"][among], hashes[among]])]
    is_repeat = equals_earlier(hashes[order]) & equals_earlier(sightings["check"][order])
    return order, np.cumsum(~is_repeat).astype(np.uint64)


class CheckKeys(Rule):
    """Its results are the earliest Repeat in each range."""

    note = _SIGHTING

    @property
    def is_needed(self) -> bool:
        return bool(self.config.key)

    @property
    def needs(self) -> Collection[str]:
        return self.config.key

    def send(self, rows: ValidRows) -> Iterator[Notes]:
        """Sends each key at most twice, which is enough to show a repeat."""
        kept = np.flatnonzero(rows.part.findings.accepted)
        hashes, checks = (item[kept] for item in hashing.hash_twice(rows.part, self.needs))
        sightings = rows.identify(kept, _SIGHTING)
        sightings["check"] = checks
        order, keys = _in_order(hashes, sightings, repeated(hashes))
        surplus = order[equals_earlier(keys, 2)]
        yield Notes(np.delete(hashes, surplus), np.delete(sightings, surplus))

    def decide(self, partition: Partition) -> Iterator[Repeat]:
        for hashes, sightings, _ in partition.ranges:
            order, keys = _in_order(hashes, sightings, repeated(hashes))
            if len(seconds := np.flatnonzero(equals_earlier(keys))):
                earliest = seconds[np.argmin(sightings["row"][order[seconds]])]
                (first_part, _, _), (part, row, check) = sightings[order[[earliest - 1, earliest]]].tolist()
                yield Repeat(row, (first_part, part), check)


def describe_values(rows: ValidRows, index: int, names: Iterable[str], config: Config) -> Iterator[str]:
    for name in names:
        if config.features[name].reads_files or config.features[name].packed_type:
            yield f"the same {messages.printable(name)}"
        else:
            value = identity_of(name, rows.part)[index].as_py()
            yield f"{messages.printable(name)} = {messages.listing(value if isinstance(value, list) else [value])}"


def require_unique(repeats: Sequence[Repeat], held: Sequence[HeldRows], features: Features, config: Config) -> None:
    """Raises DataError for the earliest repeat, with the places of its two rows."""
    if not repeats:
        return
    repeat, places = min(repeats), []
    for item in sorted((item for item in held if item.first_row in repeat.parts), key=lambda item: item.first_row):
        rows = item.load(features, config.key)
        _, checks = hashing.hash_twice(rows.part, config.key)
        for index in np.flatnonzero((checks == repeat.check) & rows.part.findings.accepted)[:2]:
            places.append(describe_place(rows.source_of(index), int(rows.lines[index]), config.folder))
            shared = ", ".join(describe_values(rows, index, config.key, config))
    raise DataError(
        f"`key` must be unique, but these rows both have {shared}:\n  {places[0]}\n  {places[1]}\n"
        "Remove one of them, or add a feature to `key` that tells them apart."
    )
