"""Decides from the sizes of the runs how many shards each split has."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.spec.config import MAX_SHARDS, Config
from shardmill.steps.monitor import Monitor, Phase
from shardmill.steps.rows.splits import check_split_count
from shardmill.steps.shuffle.runs import RunSize
from shardmill.steps.tuning import Tuning

NOTES = "(notes)"
"""Stands for the split in a run of a rule's notes. No split has this name."""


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
    """When the encoding ended."""


def _ceiling(amount: int, unit: int) -> int:
    return -(-amount // unit)


def _divide(runs: Sequence[RunSize], shards: int, tuning: Tuning, run_offsets: dict[int, int] | None) -> SplitLayout:
    size = sum(run.bytes for run in runs)
    ranges = _ceiling(max(size, sum(run.stashed_bytes for run in runs)), shards * tuning.merge_bytes)
    groups = min(tuning.groups, _ceiling(size, tuning.merge_bytes // 4))
    return SplitLayout(sum(run.records for run in runs), size, shards, ranges, _ceiling(shards, groups), run_offsets)


def _lay_out_split(name: str, runs: list[RunSize], config: Config, tuning: Tuning) -> SplitLayout:
    size = sum(run.bytes for run in runs)
    shards = config.shards or _ceiling(size, config.shard_size)
    if shards > MAX_SHARDS:
        raise ConfigError(
            f"Split {name!r} has {messages.size(size)}, which would make {shards:,} shards, and the most "
            f"is {MAX_SHARDS:,}.\nRaise `shard_size`, and check that it has a unit, as in 128MB."
        )
    run_offsets = None
    if not config.shuffle:
        offsets = itertools.accumulate((run.bytes for run in runs), initial=0)
        run_offsets = {run.first_row: offset for run, offset in zip(runs, offsets, strict=False)}
    return _divide(runs, shards, tuning, run_offsets)


def lay_out_notes(runs: Sequence[RunSize], tuning: Tuning, monitor: Monitor) -> Layout:
    """Divides a rule's notes into ranges that fit in memory. Their entries count too, since notes may be tiny."""
    sizes = [run._replace(bytes=run.stashed_bytes) for run in runs]
    ranges = _ceiling(sum(run.bytes for run in sizes), tuning.merge_bytes)
    monitor.expect_more(Phase.COMPARE, sum(run.records for run in runs))
    return Layout({NOTES: _divide(sizes, ranges, tuning, None)} if runs else {}, time.time())


def lay_out(runs: Sequence[RunSize], config: Config, tuning: Tuning, monitor: Monitor) -> Layout:
    """Lays out each split that has records."""
    by_split = itertools.groupby(sorted(runs), lambda run: run.split)
    splits = {name: _lay_out_split(name, list(of_split), config, tuning) for name, of_split in by_split}
    check_split_count(len(splits))
    monitor.expect(Phase.WRITE, sum(split.records for split in splits.values()))
    return Layout(splits, time.time())
