"""Takes each split's sample for the statistics, while its shards are written."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from shardmill import codec
from shardmill.codec.data import Hashes, Spans
from shardmill.statistics.sample import FEW_RECORDS, sample_size
from shardmill.steps.hashing import hash_numbers
from shardmill.steps.shuffle.layout import SplitLayout
from shardmill.steps.shuffle.runs import ENTRY, Run, offsets_in, read_runs
from shardmill.steps.stash import Stash

_SPARE = 12
"""Of large records few are wanted, and chance could give none. So more are taken, and the surplus is left unread."""


def take_sample(keys: Hashes, frames: Spans, split: SplitLayout, is_shuffled: bool, stash: Stash) -> Run | None:
    """Keeps those of some records that are at the head of their split.

    In source order the keys are row numbers, so they are hashed first.
    """
    if not is_shuffled:
        keys = hash_numbers(keys, 0)
    wanted = sample_size(split.records, split.bytes)
    if wanted < FEW_RECORDS:
        wanted = 2 * wanted + _SPARE
    if wanted < split.records:
        chosen = np.flatnonzero(keys < np.uint64(2**64 * wanted // split.records))
        keys, frames = keys[chosen], frames.select(chosen)
    if not len(keys):
        return None
    entries = np.empty(len(keys), ENTRY)
    entries["key"], entries["size"] = keys, frames.ends - frames.starts
    return Run("", 0, *stash.put(entries.view(np.uint8), codec.join(frames)))


def read_sample(runs: Sequence[Run], split: SplitLayout) -> Spans:
    """Reads the frames that `take_sample` kept of one split, without the surplus."""
    wanted = sample_size(split.records, split.bytes)
    if wanted < FEW_RECORDS:
        singles = []
        for run in runs:
            entries = run.read_entries()
            offsets = offsets_in(entries).tolist()
            for index, key in enumerate(entries["key"].tolist()):
                singles.append((key, run.part((index, offsets[index]), (index + 1, offsets[index + 1]))))
        runs = [run for _, run in sorted(singles, key=lambda single: single[0])[:wanted]]
    return read_runs(runs)[1]
