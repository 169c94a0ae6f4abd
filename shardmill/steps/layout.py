"""Decides from the totals how many shards each split has."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.spec.config import MAX_SHARDS
from shardmill.steps.job import Job
from shardmill.steps.runs import RunTotals

KEYS = "(keys)"
"""Stands for a split in the runs that check `key`. No real split can have this name."""

_MOST_SPLITS = 100
_KEY_GROUP_BYTES = 64 << 20


@dataclass(frozen=True)
class SplitLayout:
    records: int
    bytes: int
    shards: int
    ranges: int
    """The parts of each shard that are sorted one at a time."""
    group_size: int
    """The consecutive shards that one worker writes."""
    run_offsets: dict[int, int] | None
    """Where source order is kept: the bytes before each run, by its first row."""

    @property
    def groups(self) -> int:
        return _ceiling(self.shards, self.group_size)

    def shards_of(self, group: int) -> range:
        return range(self.shards)[group * self.group_size : (group + 1) * self.group_size]


@dataclass(frozen=True)
class Layout:
    splits: dict[str, SplitLayout]
    finished: float


def _ceiling(amount: int, unit: int) -> int:
    return -(-amount // unit)


def _lay_out_split(name: str, runs: list[RunTotals], job: Job) -> SplitLayout:
    config, size = job.config, sum(run.bytes for run in runs)
    if name == KEYS:
        shards = _ceiling(size, _KEY_GROUP_BYTES)
    else:
        shards = config.shards or _ceiling(size, config.shard_size)
        if shards > MAX_SHARDS:
            raise ConfigError(
                f"Split {name!r} has {messages.size(size)}, which would make {shards:,} shards, and the most "
                f"is {MAX_SHARDS:,}.\nRaise `shard_size`, and check that it has a unit, as in 128MB."
            )
    run_offsets = None
    if not config.shuffle and name != KEYS:
        offsets = itertools.accumulate((run.bytes for run in runs), initial=0)
        run_offsets = {run.first_row: offset for run, offset in zip(runs, offsets, strict=False)}
    ranges = _ceiling(size, shards * job.tuning.merge_bytes)
    groups = min(job.tuning.groups, _ceiling(size, job.tuning.merge_bytes // 4))
    return SplitLayout(sum(run.records for run in runs), size, shards, ranges, _ceiling(shards, groups), run_offsets)


def check_split_count(count: int) -> None:
    if count > _MOST_SPLITS:
        raise ConfigError(f"There are over {_MOST_SPLITS} splits. Check that `split_from` names the right column.")


def lay_out(runs: Sequence[RunTotals], job: Job) -> Layout:
    """A split with no records is left out."""
    groups = itertools.groupby(sorted(runs), lambda run: run.split)
    splits = {name: _lay_out_split(name, list(group), job) for name, group in groups}
    check_split_count(len(splits.keys() - {KEYS}))
    job.monitor.expect("Checking keys", sum(split.records for name, split in splits.items() if name == KEYS))
    job.monitor.expect("Writing", sum(split.records for name, split in splits.items() if name != KEYS))
    return Layout(splits, time.time())
