"""Counts the held-out records whose value is also in `train`, for `checks.max_overlap`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import xxhash

from shardmill.steps.choose.rows import ValidRows
from shardmill.steps.choose.splits import TRAIN
from shardmill.steps.choose.values import RowValues, number_alike
from shardmill.steps.shuffle.exchange import NoteRun, Notes, receive, send
from shardmill.steps.shuffle.layout import Layout
from shardmill.steps.shuffle.merge import Merger
from shardmill.steps.shuffle.partition import Group
from shardmill.steps.stash import Stash

_COPIES = np.dtype([("split", "<u8"), ("count", "<i8")])
"""The records of one split in one part that have a value."""


def split_id(name: str) -> int:
    """Gives a split a number that every worker agrees on, though none knows all the splits."""
    return xxhash.xxh3_64_intdigest(name.encode())


def send_values(rows: ValidRows, by: Sequence[str], stash: Stash) -> Iterator[NoteRun]:
    values = RowValues(rows.part, by)
    hashes, are_whole = values.hashes(), values.are_whole()
    for name, members in rows.splits.items():
        members = members[are_whole[members]]
        encoded = values.encoded(members)
        _, firsts, counts = np.unique(number_alike(encoded), return_index=True, return_counts=True)
        copies = np.empty(len(firsts), _COPIES)
        copies["split"], copies["count"] = split_id(name), counts
        yield from send(Notes(hashes[members[firsts]], copies, encoded.take(firsts)), stash)


def count_overlap(group: Group, layout: Layout, merger: Merger) -> Counter[int]:
    """Counts the records in a group that share their value with a training record, by `split_id`."""
    found: Counter[int] = Counter()
    for _, copies, encoded in receive(group, layout, merger, _COPIES):
        alike, is_training = number_alike(encoded), copies["split"] == split_id(TRAIN)
        shared = copies[np.isin(alike, alike[is_training]) & ~is_training]
        for split in np.unique(shared["split"]):
            found[int(split)] += int(shared["count"][shared["split"] == split].sum())
    return found
