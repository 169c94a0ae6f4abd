"""Checks that `key` is unique across all splits.

Each row's key and place make a small record of their own. Those go through the same shuffle as
the dataset's records, which brings equal keys together.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardmill import codec, messages
from shardmill.codec import arrow, reference
from shardmill.codec.data import Column, Flags, Hashes, Kind, Spans
from shardmill.errors import DataError
from shardmill.spec.config import Config
from shardmill.steps import hashing
from shardmill.steps.choose.rows import ValidRows
from shardmill.steps.monitor import Monitor, Phase
from shardmill.steps.places import describe_place
from shardmill.steps.shuffle.layout import KEYS, Layout
from shardmill.steps.shuffle.merge import Merger
from shardmill.steps.shuffle.partition import Group
from shardmill.steps.shuffle.runs import Run, make_runs
from shardmill.steps.stash import Stash


class Occurrence(NamedTuple):
    row: int
    source: str
    line: int
    values: list[list[object]]
    """The values of each feature of the key."""


class Repeat(NamedTuple):
    second: Occurrence
    """It comes first here, so that the earliest repeat is the least."""
    first: Occurrence


def _equals_earlier(ordered: Hashes, distance: int) -> Flags:
    equal = np.zeros(len(ordered), np.bool_)
    equal[distance:] = ordered[distance:] == ordered[:-distance]
    return equal


def key_runs(rows: ValidRows, key: Sequence[str], stash: Stash) -> Iterator[Run]:
    """Encodes each accepted row's key and place."""
    part = rows.part
    hashes = hashing.hash_features(part, key, 0)
    kept = np.flatnonzero(part.findings.accepted)
    kept = kept[np.argsort(hashes[kept], kind="stable")]
    kept = kept[~_equals_earlier(hashes[kept], 2)]  # Two of a kind prove it, and no range overfills.
    columns = [arrow.to_column(str(index), part.identity(name)) for index, name in enumerate(key)]
    columns += [
        Column(b"row", Kind.INT64, rows.row_numbers),
        Column(b"line", Kind.INT64, rows.lines),
        arrow.to_column("source", rows.sources),
    ]
    yield from make_runs(columns, hashes, {KEYS: kept}, rows.first_row, stash)


def _occurrence(record: Spans, index: int, key: Sequence[str]) -> Occurrence:
    entries = reference.entries(record.select(slice(index, index + 1)).tolist()[0])
    found = {name.decode(): reference.feature_values(value)[1] for name, value in entries.items()}
    values = [found[str(position)] for position in range(len(key))]
    return Occurrence(found["row"][0], found["source"][0].decode(), found["line"][0], values)


def _first_repeat(hashes: Hashes, frames: Spans, key: Sequence[str]) -> Repeat | None:
    if not _equals_earlier(np.sort(hashes), 1).any():
        return None
    records = frames.payloads()
    row_numbers = codec.parse(records, {"row": Kind.INT64})["row"].values
    order = np.lexsort([row_numbers, hashes])
    suspects = np.flatnonzero(_equals_earlier(hashes[order], 1))
    for suspect in suspects[np.argsort(row_numbers[order[suspects]])]:
        second = _occurrence(records, order[suspect], key)
        for index in order[np.searchsorted(hashes[order], hashes[order[suspect]]) : suspect]:
            first = _occurrence(records, index, key)
            if repr(first.values) == repr(second.values):  # Not a mere collision. By repr, NaN equals NaN.
                return Repeat(second, first)
    return None


def find_repeats(
    group: Group, layout: Layout, key: Sequence[str], merger: Merger, monitor: Monitor
) -> Iterator[Repeat]:
    """Yields the earliest repeat in each range of a group."""
    (_, number), pieces = group
    for hashes, frames in merger.read_ranges(pieces, layout.splits[KEYS], number):
        monitor.advance(Phase.CHECK_KEYS, len(hashes))
        if repeat := _first_repeat(hashes, frames, key):
            yield repeat


def require_unique(repeats: Sequence[Repeat], config: Config) -> None:
    if not repeats:
        return
    second, first = min(repeats)
    shared = []
    for name, values in zip(config.key, first.values, strict=True):
        feature = config.features[name]
        if feature.reads_files or feature.packed_type:
            shared.append(f"the same {messages.printable(name)}")
        else:
            shared.append(f"{messages.printable(name)} = {messages.listing(values)}")
    places = "\n".join(f"  {describe_place(item.source, item.line, config.folder)}" for item in (first, second))
    raise DataError(
        f"`key` must be unique, but these rows both have {', '.join(shared)}:\n{places}\n"
        "Remove one of them, or add a feature to `key` that tells them apart."
    )
