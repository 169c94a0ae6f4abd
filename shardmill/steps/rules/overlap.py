"""Counts the held-out records whose value is also in `train`, for `checks.max_overlap`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np
import xxhash

from shardmill.steps.rows.splits import TRAIN
from shardmill.steps.rows.valid import ValidRows
from shardmill.steps.rows.values import RowValues, number_alike
from shardmill.steps.rules.base import Notes, Partition, Rule

_COPIES = np.dtype([("split", "<u8"), ("count", "<i8")])
"""The records of one split in one part that have a value."""


def split_id(name: str) -> int:
    """Gives a split a number that every worker agrees on, though none knows all the splits."""
    return xxhash.xxh3_64_intdigest(name.encode())


class CountOverlap(Rule):
    """Its results count the records that share their value with a training record, by `split_id`."""

    note = _COPIES

    @property
    def is_needed(self) -> bool:
        return bool(self.needs)

    @property
    def needs(self) -> Collection[str]:
        checks = self.config.checks
        return checks.max_overlap.by if checks and checks.max_overlap else ()

    def send(self, rows: ValidRows) -> Iterator[Notes]:
        values = RowValues(rows.part, self.needs)
        hashes, are_whole = values.hashes(), values.are_whole()
        for name, members in rows.splits.items():
            members = members[are_whole[members]]
            encoded = values.encoded(members)
            _, firsts, counts = np.unique(number_alike(encoded), return_index=True, return_counts=True)
            copies = np.empty(len(firsts), _COPIES)
            copies["split"], copies["count"] = split_id(name), counts
            yield Notes(hashes[members[firsts]], copies, encoded.take(firsts))

    def decide(self, partition: Partition) -> Iterator[Counter[int]]:
        found: Counter[int] = Counter()
        for _, copies, encoded in partition.ranges:
            alike, is_training = number_alike(encoded), copies["split"] == split_id(TRAIN)
            shared = copies[np.isin(alike, alike[is_training]) & ~is_training]
            for split in np.unique(shared["split"]):
                found[int(split)] += int(shared["count"][shared["split"] == split].sum())
        yield found
